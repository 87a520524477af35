"""After a fork, the child lets go of what belongs to the parent.

A child inherits our descriptors and objects, but none of our threads. If it kept a pipe open, the
other end would never see it close; if it used one, it would take the parent's messages. So each
such object registers here, and the package's only at-fork hook tells them all. What is too
short-lived to register remembers `generation`, and compares it later.

Until the hook has run, the child also has the server's signal handlers. A `terminate()` in that
moment would be lost to the child, and stop the parent through the wake-up descriptor that they
share. So in a server a fork returns only once the child has let go. Blocking the signals would not
do: another library's hook may yield, and what started meanwhile would inherit the mask.

Any thread may register. The hook runs on the child's only thread, where a lock that another thread
held at the fork stays held for ever.
"""

from __future__ import annotations

import _socket
import contextlib
import os
import sys
import weakref
from typing import Callable, NoReturn, Protocol

from greenlet import getcurrent, greenlet

_CHILD_WAIT_SECONDS = 1.0


class Inherited(Protocol):
    """Something that a forked child must not go on using."""

    def after_fork(self) -> None:
        """Let go, in the child, without disturbing the parent. No lock may be taken."""


# Rises in each forked child, so that what was made earlier can tell.
generation = 0
_inherited: weakref.WeakSet[Inherited] = weakref.WeakSet()
_child_callbacks: list[Callable[[], None]] = []
_waits_for_children = False
# For each greenlet that is now forking, the parent's end and the child's of a socket pair.
_socket_pairs: dict[greenlet, tuple[_socket.socket, _socket.socket]] = {}


def release_in_child(resource: Inherited) -> None:
    """Have `resource.after_fork()` called in any child, for as long as `resource` lives."""
    _inherited.add(resource)


def run_in_child(callback: Callable[[], None]) -> None:
    """Have a module's `callback` called in any child, after every object has let go."""
    _child_callbacks.append(callback)


def wait_for_each_child() -> None:
    """From now on, let no fork return until its child has given up our signal handlers."""
    global _waits_for_children
    _waits_for_children = True


def end_child(error: BaseException | None) -> NoReturn:
    """End a child that has left a handler, with the status that a script would have.

    What lies further up the stack is the parent's: its transaction, its hooks and its answer.
    """
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            sys.stderr.write(f"{error.code}\n")
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
    finally:
        os._exit(status)


def _before_fork() -> None:
    if _waits_for_children:
        with contextlib.suppress(OSError):
            _socket_pairs[getcurrent()] = _socket.socketpair()


def _after_fork_in_parent() -> None:
    if getcurrent() in _socket_pairs:
        parents_end, childs_end = _socket_pairs.pop(getcurrent())
        with contextlib.closing(parents_end), contextlib.suppress(OSError):
            childs_end.close()
            parents_end.settimeout(_CHILD_WAIT_SECONDS)
            parents_end.recv(1)


def _after_fork_in_child() -> None:
    global generation, _waits_for_children
    generation += 1
    _waits_for_children = False
    try:
        for resource in list(_inherited):
            resource.after_fork()
        for callback in _child_callbacks:
            callback()
    finally:
        # Each parent goes on when the last copy of its child's end is closed.
        while _socket_pairs:
            for end in _socket_pairs.popitem()[1]:
                end.close()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
