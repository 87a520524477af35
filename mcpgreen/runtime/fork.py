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

_LONGEST_WAIT_SECONDS = 1.0


class Inherited(Protocol):
    """Something that a forked child must not go on using."""

    def after_fork(self) -> None:
        """Let go, in the child, without disturbing the parent. No lock may be taken."""


# Rises in each forked child, so that what was made earlier can tell.
generation = 0
_inherited: weakref.WeakSet[Inherited] = weakref.WeakSet()
_last_steps: list[Callable[[], None]] = []
_waits_for_children = False
# For each greenlet that is now forking, the parent's end and the child's.
_socket_pairs: dict[greenlet, tuple[_socket.socket, _socket.socket]] = {}


def release_in_child(thing: Inherited) -> None:
    """Have `thing.after_fork()` called in any child, for as long as `thing` lives."""
    _inherited.add(thing)


def run_in_child(step: Callable[[], None]) -> None:
    """Have a module's `step` called in any child, after every object has let go."""
    _last_steps.append(step)


def wait_for_each_child() -> None:
    """From now on, let no fork return until its child has given up our signal handlers."""
    global _waits_for_children
    _waits_for_children = True


def end_child(error: BaseException | None) -> NoReturn:
    """End a child that has left a handler, with the status that a script would have.

    What lies further up the stack is the parent's: its transaction, its hooks and its answer.
    """
    code = error.code if isinstance(error, SystemExit) else int(error is not None)
    try:
        if error is not None and not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif not isinstance(code, (int, type(None))):
            sys.stderr.write(f"{code}\n")
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
    finally:
        os._exit(code & 0xFF if isinstance(code, int) else int(code is not None))


def _before() -> None:
    if _waits_for_children:
        with contextlib.suppress(OSError):
            _socket_pairs[getcurrent()] = _socket.socketpair()


def _in_parent() -> None:
    if pair := _socket_pairs.pop(getcurrent(), None):
        parents_end, childs_end = pair
        with contextlib.closing(parents_end), contextlib.suppress(OSError):
            childs_end.close()
            parents_end.settimeout(_LONGEST_WAIT_SECONDS)
            parents_end.recv(1)


def _in_child() -> None:
    global generation, _waits_for_children
    generation += 1
    _waits_for_children = False
    try:
        for thing in list(_inherited):
            thing.after_fork()
        for step in _last_steps:
            step()
    finally:
        # Each parent goes on when the last copy of its child's end is closed.
        while _socket_pairs:
            for end in _socket_pairs.popitem()[1]:
                end.close()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
