"""`process=True`: the pool of worker processes, their wire, and in `child/` what they run."""
