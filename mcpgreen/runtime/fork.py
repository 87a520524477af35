"""After a fork, the child lets go of what belongs to the parent.

A child inherits our descriptors and objects, but none of our threads. If it kept a pipe open, the
other end would never see it close; if it used one, it would take the parent's messages. So each
such object registers here, and the package's only at-fork hook tells them all. What is too
short-lived to register remembers `generation`, and compares it later.

Until the hook has run, the child also has the server's signal handlers. A `terminate()` in that
moment would be lost to the child, and stop the parent through the wake-up descriptor that they
share. So the forking thread blocks those signals, and the child takes them once it has let go.

Any thread may register. The hook runs on the child's only thread, where a lock that another thread
held at the fork stays held for ever.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import weakref
from typing import Callable, NoReturn, Protocol

from gevent import monkey


class Inherited(Protocol):
    """Something that a forked child must not go on using."""

    def after_fork(self) -> None:
        """Let go, in the child, without disturbing the parent. No lock may be taken."""


# Rises in each forked child, so that what was made earlier can tell.
generation = 0
_inherited: weakref.WeakSet[Inherited] = weakref.WeakSet()
_last_steps: list[Callable[[], None]] = []
_delayed_signals: set[int] = set()
# What each thread that is now forking has blocked for that alone.
_blocked_by_thread: dict[int, set[int]] = {}
_get_ident: Callable[[], int] = monkey.get_original("_thread", "get_ident")


def release_in_child(thing: Inherited) -> None:
    """Have `thing.after_fork()` called in any child, for as long as `thing` lives."""
    _inherited.add(thing)


def run_in_child(step: Callable[[], None]) -> None:
    """Have a module's `step` called in any child, after every object has let go."""
    _last_steps.append(step)


def delay_in_child(*numbers: int) -> None:
    """Keep these signals from any child until it has let go of the parent's handlers."""
    _delayed_signals.update(numbers)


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


def _block_signals() -> None:
    if _delayed_signals:
        # Noted first, since a handler that is due may raise from the call that blocks.
        numbers = _delayed_signals - signal.pthread_sigmask(signal.SIG_BLOCK, ())
        _blocked_by_thread.setdefault(_get_ident(), set()).update(numbers)
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _unblock_signals() -> None:
    if numbers := _blocked_by_thread.pop(_get_ident(), None):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


def _in_child() -> None:
    global generation
    generation += 1
    try:
        for thing in list(_inherited):
            thing.after_fork()
        for step in _last_steps:
            step()
    finally:
        _unblock_signals()


os.register_at_fork(
    before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_in_child
)
