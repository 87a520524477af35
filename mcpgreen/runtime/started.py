"""Keeps track of the threads that calls start.

A thread is a daemon if its starter is, and the threads and greenlets that run calls all are. So a
tool's background thread would be cut off at exit, though in plain Python it is waited for. Once
`track` has run, such a thread is no daemon unless it asks to be, and it is known by the call that
started it, so that shutdown can wait for it and stderr can name it.

Any thread may call anything here.
"""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from gevent import monkey

from mcpgreen.runtime.internals import listed_threads, module_of_target
from mcpgreen.runtime.scope import Scope, current_scope

_ORIGIN = "mcpgreen_origin"


@functools.cache
def track() -> None:
    """Note, from now on, which call makes each thread."""
    base = monkey.get_original("threading", "Thread")
    initialise = base.__init__

    @functools.wraps(initialise)
    def tracking(thread: Any, *args: Any, **options: Any) -> None:
        scope, asks_for_daemon = current_scope.get(), options.get("daemon")
        if scope is not None and asks_for_daemon is None:
            options["daemon"] = False
        initialise(thread, *args, **options)
        if scope is not None and not thread.name.startswith(("mcpgreen-", "Dummy-")):
            setattr(thread, _ORIGIN, (scope.label, weakref.ref(scope)))
        elif asks_for_daemon is None and not _is_of_a_pool(starter := threading.current_thread()):
            setattr(thread, _ORIGIN, getattr(starter, _ORIGIN, None))

    base.__init__ = tracking


def origin_of(thread: threading.Thread) -> str | None:
    """Name the call that made a thread, if one did."""
    origin = getattr(thread, _ORIGIN, None)
    return None if origin is None else str(origin[0])


def describe(thread: threading.Thread) -> str:
    """Name a thread, and the call that made it, for the operator."""
    origin = origin_of(thread)
    return f"the thread {thread.name}" + (f" that {origin} started" if origin else "")


def call_of_this_thread() -> Scope | None:
    """Return the call that this thread works for. A pool's thread may work for any."""
    thread = threading.current_thread()
    origin = getattr(thread, _ORIGIN, None)
    return None if origin is None or _is_of_a_pool(thread) else origin[1]()


def unfinished(daemons_too: bool = False) -> list[threading.Thread]:
    """Return the running threads that calls made, except a pool's, which only wait for work."""
    return [
        thread
        for thread in listed_threads()
        if origin_of(thread) and (daemons_too or not thread.daemon) and not _is_of_a_pool(thread)
    ]


def holding_up_exit() -> list[threading.Thread]:
    """Return the threads that the interpreter waits for before it exits."""
    return [
        thread
        for thread in listed_threads()
        if thread is not threading.main_thread()
        and (not thread.daemon or module_of_target(thread).startswith("concurrent.futures"))
    ]


def _is_of_a_pool(thread: threading.Thread) -> bool:
    return module_of_target(thread).startswith(("concurrent.futures", "multiprocessing"))
