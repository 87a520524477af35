"""One JSON-RPC endpoint for both sides."""
