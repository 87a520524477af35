"""Makes gevent's patched `threading.Lock` safe to share with native threads.

A thread that waits for one is woken through whichever hub the lock last saw, which may be that of
a thread that has gone idle, and then it waits for ever. Imports and logging take such locks. So
before a patched process first uses our threads, we replace `acquire` and `release`: a waiter
queues an Event of ours on the lock, and each release sets the first one in the queue.

Any thread may call `make_locks_thread_safe`, any number of times.
"""

from __future__ import annotations

import contextlib
from collections import deque
from time import monotonic
from typing import Any

from gevent import monkey
from gevent.lock import BoundedSemaphore

from mcpgreen.runtime.internals import patched_lock_class, tell_conditions_if_locked
from mcpgreen.runtime.waiting import FOREVER, Event

_WAITERS = "mcpgreen_waiters"
_PatchedLock = patched_lock_class()
_gevent_acquire = _PatchedLock.acquire


def make_locks_thread_safe() -> None:
    """Have every patched lock, old or new, wait as an Event does."""
    if monkey.is_module_patched("threading"):
        _PatchedLock.acquire, _PatchedLock.release = _acquire, _release
        # A failed try yields, and `Event.set` must not: gevent calls it in a newly forked child,
        # where the parent's greenlets would then run.
        tell_conditions_if_locked(_PatchedLock)


def _acquire(lock: Any, blocking: bool = True, timeout: float | None = -1) -> bool:
    patience = FOREVER if timeout in (-1, None) else timeout or 0
    if not blocking or patience < 0:
        return _gevent_acquire(lock, blocking, timeout)  # type: ignore[no-any-return]
    if BoundedSemaphore.acquire(lock, False):
        return True
    deadline, waiters = monotonic() + patience, vars(lock).setdefault(_WAITERS, deque())
    try:
        while True:
            waiters.append(turn := Event())
            try:
                if BoundedSemaphore.acquire(lock, False):
                    return True
                if not turn.wait(deadline - monotonic()):
                    return False
            finally:
                if not turn.is_set:
                    with contextlib.suppress(ValueError, IndexError, RuntimeError):
                        waiters.remove(turn)
    finally:
        # A waiter that gives up may have been woken in another's place.
        if not lock.locked():
            _wake_next(lock)


def _release(lock: Any) -> Any:
    count = BoundedSemaphore.release(lock)
    _wake_next(lock)
    return count


def _wake_next(lock: Any) -> None:
    if waiters := vars(lock).get(_WAITERS):
        with contextlib.suppress(IndexError):
            waiters.popleft().set()
