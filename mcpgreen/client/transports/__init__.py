"""The client's ways to move frames: a child, memory, HTTP, or a user's own transport."""
