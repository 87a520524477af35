"""The museum's own app."""
