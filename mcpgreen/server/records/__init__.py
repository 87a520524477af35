"""What became of each request, for `on_call` hooks, the access log and traces."""
