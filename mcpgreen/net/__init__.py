"""The one outbound HTTP client: its pool, proxies, cookies and bounded fetches."""
