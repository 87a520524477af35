"""Makes the locks and threads of a patched `threading` work across native threads.

**Locks.** A thread that waits for gevent's lock is woken through whichever hub the lock last saw.
That may be the hub of a thread that has gone idle, and then it waits for ever. Imports and logging
take such locks. So we replace `acquire` and `release`: a waiter queues an Event of ours on the
lock, and each release sets the first one in the queue.

**Threads.** Patched, a new thread is a greenlet on the thread that started it. On the main thread
that works, since its hub always runs. On any other, the greenlet would run only while its starter
waits, and not at all once the starter has returned. So there it gets a native thread of its own. So
do the threads of `multiprocessing`, which block on pipes and semaphores that gevent does not patch.

Any thread may call `make_locks_thread_safe`, any number of times. Call `patch` on the main thread.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import sys
import threading
from collections import deque
from time import monotonic
from typing import Any

import gevent
from gevent import monkey
from gevent.lock import BoundedSemaphore

from mcpgreen.runtime import internals, native
from mcpgreen.runtime.waiting import FOREVER, Event, Outcome, poll

_BLOCKING_MODULES = ("multiprocessing.", "concurrent.futures.process")
_WAITERS_ATTRIBUTE = "mcpgreen_waiters"
_PatchedLock = internals.patched_lock_class()
_gevent_acquire = _PatchedLock.acquire


def make_locks_thread_safe() -> None:
    """Have every patched lock, old or new, wait as an Event does."""
    if monkey.is_module_patched("threading"):
        _PatchedLock.acquire, _PatchedLock.release = _acquire, _release
        # A failed try yields, and `Event.set` must not: gevent calls it in a newly forked child,
        # where the parent's greenlets would then run.
        internals.tell_conditions_if_locked(_PatchedLock)


def _acquire(lock: Any, blocking: bool = True, timeout: float | None = -1) -> bool:
    """Take a patched lock, with the arguments and the result of `threading.Lock.acquire`."""
    seconds = FOREVER if timeout is None or timeout == -1 else timeout
    if not blocking or seconds < 0:
        # Neither waits: the second is an error, which gevent words as Python does.
        return bool(_gevent_acquire(lock, blocking, timeout))
    if BoundedSemaphore.acquire(lock, False):
        return True
    deadline = monotonic() + seconds
    waiters: deque[Event] = vars(lock).setdefault(_WAITERS_ATTRIBUTE, deque())
    try:
        while True:
            # Queue before trying again, so that a release in between is not missed.
            released = Event()
            waiters.append(released)
            try:
                if BoundedSemaphore.acquire(lock, False):
                    return True
                if not released.wait(deadline - monotonic()):
                    return False
            finally:
                if not released.is_set:
                    # Another thread may be changing the queue.
                    with contextlib.suppress(ValueError, IndexError, RuntimeError):
                        waiters.remove(released)
    finally:
        # A waiter that gives up may have been woken in another's place.
        if not lock.locked():
            _wake_next(lock)


def _release(lock: Any) -> Any:
    count = BoundedSemaphore.release(lock)
    _wake_next(lock)
    return count


def _wake_next(lock: Any) -> None:
    waiters = vars(lock).get(_WAITERS_ATTRIBUTE)
    if waiters:
        with contextlib.suppress(IndexError):
            waiters.popleft().set()


def patch() -> None:
    """Replace `start` on the class that every Thread derives from, and let any thread join."""
    thread_class = monkey.get_original("threading", "Thread")
    start, join = thread_class.start, thread_class.join
    start_greenlet = _thread.start_new_thread
    start_native_thread = monkey.get_original("_thread", "start_new_thread")

    @functools.wraps(start)
    def patched_start(thread: threading.Thread) -> None:
        if native.is_main_thread() and not internals.calling_module().startswith(_BLOCKING_MODULES):
            start(thread)
            return
        if thread.ident is not None:
            raise RuntimeError("threads can only be started once")
        hub: Outcome[Any] = Outcome()

        def host() -> None:
            """Run the Thread as the one greenlet of a new native thread."""
            hub.capture(gevent.get_hub)
            if hub.error is None:
                native.expect_hub_to_end(thread)
                start(thread)
                join(thread)
                native.destroy_hub()

        native.start_thread(host, thread.name)
        hub.get()
        # The host's `start` returns only once the new thread yields, which it may never do.
        internals.wait_until_started(thread)

    def patched_start_new_thread(*arguments: Any) -> Any:
        start_new = start_greenlet if native.is_main_thread() else start_native_thread
        return start_new(*arguments)

    thread_class.start = patched_start
    _thread.start_new_thread = patched_start_new_thread
    # Before 3.13, joining takes a lock. Since then it waits on the greenlet, in its own hub.
    if sys.version_info >= (3, 13):
        internals.share_thread_handles(poll)
