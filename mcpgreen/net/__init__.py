"""Outbound HTTP: a pool with tokens and cookies, proxies, bounded fetches and single requests."""
