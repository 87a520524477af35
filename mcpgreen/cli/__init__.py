"""The `mcpgreen-serve` and `mcpgreen` commands."""
