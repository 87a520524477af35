"""Hubs, native threads, forks and waiting, in patched and unpatched programs alike.

A greenlet is a call stack that can be paused. A hub is the greenlet that runs one thread's event
loop: the others switch to it when they wait, and it switches back when their wait is over. Patching
is gevent replacing the standard library's blocking calls with ones that switch. A native thread is
a real one, even where patching has turned `threading.Thread` into a greenlet.

Start with `reactor.py` and `waiting.py`. `patching/` makes a patched process safe for threads, and
`databases/` cleans up after a call. Only `internals.py` uses other libraries' private names.
"""
