"""From what a function returns to the JSON that a client gets."""
