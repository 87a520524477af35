"""Checks values against JSON Schemas, and the schemas themselves."""
