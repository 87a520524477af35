"""Makes a patched process behave as plain Python does, for greenlets and native threads alike.

gevent's patching assumes one thread. Its locks, queues, sockets and child processes each belong to
one hub, and fail or hang when another thread uses them. A server with `thread=True` tools has many
threads, and old code shares such things freely. Each module here patches one kind of thing again,
over gevent's patches, and `apply.py` applies them all. Nothing happens on import.
"""
