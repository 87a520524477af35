"""Offers another server's tools, resources and prompts as this server's own."""
