"""The benchmark. `scripts/bench` sets up its environments and runs it."""
