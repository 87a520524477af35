"""What both ends share: the JSON-RPC endpoint, routes, pipes, children and the Extension."""
