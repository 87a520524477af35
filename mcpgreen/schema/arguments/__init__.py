"""From a function's signature to a JSON Schema, and from JSON to its arguments."""
