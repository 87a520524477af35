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
from typing import Any, NamedTuple

from gevent import monkey

from mcpgreen.runtime.internals import listed_threads, module_of_target
from mcpgreen.runtime.scope import Scope, current_scope

_ORIGIN_ATTRIBUTE = "mcpgreen_origin"


class _Origin(NamedTuple):
    """The call that made a thread. The thread may outlive it, and then only its label is left."""

    label: str
    call: weakref.ref[Scope]


@functools.cache
def track() -> None:
    """Note, from now on, which call makes each thread."""
    thread_class = monkey.get_original("threading", "Thread")
    original_init = thread_class.__init__

    @functools.wraps(original_init)
    def init(thread: threading.Thread, *args: Any, **options: Any) -> None:
        call = current_scope.get()
        inherits_daemon = options.get("daemon") is None
        if call is not None and inherits_daemon:
            options["daemon"] = False
        original_init(thread, *args, **options)
        if call is not None and not thread.name.startswith(("mcpgreen-", "Dummy-")):
            setattr(thread, _ORIGIN_ATTRIBUTE, _Origin(call.label, weakref.ref(call)))
        # A Thread that `current_thread()` makes gives `daemon`, so this cannot recurse.
        elif inherits_daemon and not _is_in_a_pool(threading.current_thread()):
            setattr(thread, _ORIGIN_ATTRIBUTE, _origin(threading.current_thread()))

    thread_class.__init__ = init


def origin_of(thread: threading.Thread) -> str | None:
    """Return the label of the call that made a thread, if one did."""
    origin = _origin(thread)
    return None if origin is None else origin.label


def describe(thread: threading.Thread) -> str:
    """Name a thread, and the call that made it, for the operator."""
    label = origin_of(thread)
    return f"the thread {thread.name}" + (f" that {label} started" if label else "")


def call_of_this_thread() -> Scope | None:
    """Return the call that this thread works for. A pool's thread may work for any."""
    thread = threading.current_thread()
    origin = _origin(thread)
    return None if origin is None or _is_in_a_pool(thread) else origin.call()


def unfinished(daemons_too: bool = False) -> list[threading.Thread]:
    """Return the running threads that calls made, except a pool's, which only wait for work."""
    return [
        thread
        for thread in listed_threads()
        if origin_of(thread) and (daemons_too or not thread.daemon) and not _is_in_a_pool(thread)
    ]


def holding_up_exit() -> list[threading.Thread]:
    """Return the threads that the interpreter waits for before it exits."""
    return [
        thread
        for thread in listed_threads()
        if thread is not threading.main_thread()
        and (not thread.daemon or module_of_target(thread).startswith("concurrent.futures"))
    ]


def _origin(thread: threading.Thread) -> _Origin | None:
    return getattr(thread, _ORIGIN_ATTRIBUTE, None)


def _is_in_a_pool(thread: threading.Thread) -> bool:
    return module_of_target(thread).startswith(("concurrent.futures", "multiprocessing"))
