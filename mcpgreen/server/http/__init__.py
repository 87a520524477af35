"""Streamable HTTP as a WSGI application."""
