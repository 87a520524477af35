"""Hubs, native threads, forks and waiting, in patched and unpatched programs alike."""
