"""Makes tools of code that was not written for MCP: functions, OpenAPI operations and commands."""
