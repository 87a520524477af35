"""A bounded pool of native threads.

gevent's pool belongs to one hub, and the standard library's runs greenlets once patched. This one
works from any thread of any program. A job wakes the thread that went to sleep last, or starts a
new one, or waits in the queue if the pool is full. A thread that stays idle ends.

A job may have an owner. A thread runs the jobs of one owner only, so nothing in a thread-local
passes between owners. When the next job is another's, it ends and a new thread takes its place.

Any thread may call any method, and only `join` waits. `on_load` is called on the pool's threads
with its lock held, so it must be quick and must not use the pool.
"""

from __future__ import annotations

import contextlib
import sys
import time
from _thread import LockType
from collections import deque
from collections.abc import Iterator
from typing import Callable, NamedTuple

from mcpgreen.runtime import native

_IDLE_SECONDS = 10


class _QueuedJob(NamedTuple):
    run: Callable[[], object]
    owner: str


class ThreadPool:
    """Runs jobs on at most `size` threads, started as needed. Callers bound the backlog."""

    def __init__(self, size: int, name: str) -> None:
        # Told how many threads are at work, whenever that changes.
        self.on_load: Callable[[int], None] | None = None
        self._size = size
        self._name = name
        self._lock = native.allocate_lock()
        self._jobs: deque[_QueuedJob] = deque()
        # By the lock that wakes it, the owner of each idle thread, or None if it has run no job.
        # The thread that went to sleep last is last.
        self._idle: dict[LockType, str | None] = {}
        # A thread is counted from just before it starts until it takes no more jobs.
        self._thread_count = 0
        # A thread is listed from when it begins to run until it has destroyed its hub.
        self._thread_idents: set[int] = set()
        # How many threads are inside `not_counting_this_thread`.
        self._uncounted = 0
        self._reported_load = 0
        self._closed = False

    @property
    def backlog(self) -> int:
        """How many jobs are waiting for a thread."""
        return len(self._jobs)

    def submit(
        self,
        job: Callable[[], object],
        if_no_thread: Callable[[Callable[[], object]], object] | None = None,
        owner: str = "",
    ) -> None:
        """Queue `job` for `owner`. If no thread can be started, `if_no_thread(job)` takes it."""
        queued = _QueuedJob(job, owner)
        with self._lock:
            self._jobs.append(queued)
        if not self._wake_or_start_thread(owner) and if_no_thread is not None:
            with self._lock:
                if queued not in self._jobs:
                    return
                self._jobs.remove(queued)
            if_no_thread(job)

    @contextlib.contextmanager
    def not_counting_this_thread(self, limit: int) -> Iterator[None]:
        """Let another thread work while this one waits for long, as for the user's answer.

        It does nothing off the pool's threads, or if `limit` threads are uncounted already.
        """
        with self._lock:
            is_uncounted = native.get_ident() in self._thread_idents and self._uncounted < limit
            if is_uncounted:
                self._uncounted += 1
        try:
            if is_uncounted:
                self._find_thread_for_next_job()
            yield
        finally:
            if is_uncounted:
                with self._lock:
                    self._uncounted -= 1

    def close(self) -> None:
        """Let each thread end as soon as it has nothing to do."""
        with self._lock:
            self._closed = True
            for wakeup in list(self._idle):
                self._wake(wakeup)

    def join(self, timeout: float) -> None:
        """Do `close`, and wait up to `timeout` for the threads to end.

        A thread that is inside patched code when the interpreter exits may crash the process.
        """
        self.close()
        deadline = time.monotonic() + timeout
        while (self._thread_count or self._thread_idents) and time.monotonic() < deadline:
            # It yields where the program is patched.
            time.sleep(0.005)

    def _wake(self, wakeup: LockType) -> None:
        """Wake an idle thread. The caller holds `_lock`."""
        del self._idle[wakeup]
        wakeup.release()

    def _find_thread_for_next_job(self) -> None:
        with self._lock:
            if not self._jobs:
                return
            owner = self._jobs[0].owner
        self._wake_or_start_thread(owner)

    def _wake_or_start_thread(self, owner: str) -> bool:
        """Have a thread come for a job of `owner`. Returns False if one failed to start."""
        with self._lock:
            for wakeup in reversed(self._idle):
                if self._idle[wakeup] in (owner, None):
                    self._wake(wakeup)
                    return True
            if self._thread_count - self._uncounted >= self._size:
                if self._idle:
                    # The longest idle thread is another owner's. It will end, and start a new one.
                    self._wake(next(iter(self._idle)))
                return True
            self._thread_count += 1
        try:
            native.start_thread(self._work, self._name)
        except RuntimeError:
            # Out of threads, or the interpreter is exiting.
            with self._lock:
                self._thread_count -= 1
            return False
        return True

    def _work(self) -> None:
        self._thread_idents.add(native.get_ident())
        wakeup = native.acquired_lock()
        owner = None
        while job := self._next_job(wakeup, owner):
            owner = job.owner
            try:
                job.run()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            # An idle thread must not keep its last job's objects alive.
            del job
        self._find_thread_for_next_job()
        try:
            native.destroy_hub()
        finally:
            self._thread_idents.discard(native.get_ident())

    def _next_job(self, wakeup: LockType, owner: str | None) -> _QueuedJob | None:
        """Wait for a job of `owner`, and take it. Returns None if this thread should end."""
        has_timed_out = False
        while True:
            with self._lock:
                must_end = self._thread_count - self._uncounted > self._size
                if self._jobs and owner not in (None, self._jobs[0].owner):
                    must_end = True
                others_at_work = self._thread_count - len(self._idle) - 1
                if self._jobs and not must_end:
                    self._report_load(others_at_work + 1)
                    return self._jobs.popleft()
                self._report_load(others_at_work)
                if must_end or has_timed_out or self._closed:
                    self._thread_count -= 1
                    return None
                self._idle[wakeup] = owner
            if not wakeup.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    # It may have been woken just after the wait ended.
                    has_timed_out = not wakeup.acquire(blocking=False)
                    self._idle.pop(wakeup, None)

    def _report_load(self, load: int) -> None:
        if self.on_load is not None and load != self._reported_load:
            self._reported_load = load
            self.on_load(load)
