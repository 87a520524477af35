"""Signatures to JSON Schema, arguments to Python, results to JSON."""
