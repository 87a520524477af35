"""Serves a Django site's own API, of REST framework or Ninja, as tools. Start at `sender.py`."""
