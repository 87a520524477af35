"""Lets several processes that share a Redis act as one server."""
