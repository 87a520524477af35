"""Glue for Django and Flask, imported only when asked for."""
