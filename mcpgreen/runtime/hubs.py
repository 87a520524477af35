"""Destroys the hub of a thread that is ending, and keeps the interpreter's exit from cutting in.

Patched code makes a hub in any thread that it waits on, and a hub holds descriptors. Destroying it
switches greenlets. If the exiting interpreter ends a thread in the middle of that, the process may
crash. So the exit waits up to a second for the threads that are destroying theirs, and a thread
that ends later does not destroy its hub.

Any thread but the main one may call anything here.
"""

from __future__ import annotations

import atexit
import threading

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.internals import existing_hub, listed_threads

# By native ident: the Thread after which the hub will be destroyed, or None once that has begun.
_ending: dict[int, threading.Thread | None] = {}
_is_exiting = False
fork.run_in_child(_ending.clear)


def ends_with(thread: threading.Thread) -> None:
    """Note that this native thread will call `destroy_ours` as soon as `thread` has ended."""
    _ending[native.get_ident()] = thread


def destroy_ours() -> None:
    """Destroy this thread's hub, if it has one."""
    _ending[native.get_ident()] = None
    try:
        if (hub := existing_hub()) is not None and not _is_exiting:
            hub.destroy(destroy_loop=True)
    finally:
        _ending.pop(native.get_ident(), None)


@atexit.register
def _wait_for_ending_threads() -> None:
    global _is_exiting
    _is_exiting = True
    native.delay_exit_while(_is_any_ending)


def _is_any_ending() -> bool:
    running = set(map(id, listed_threads()))
    return any(id(thread) not in running for thread in _ending.copy().values())
