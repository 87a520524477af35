"""Checks values against JSON Schemas, and the schemas themselves. Start at `validator.py`."""
