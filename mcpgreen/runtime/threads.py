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
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Any, Callable

from mcpgreen.runtime import hubs, native

_IDLE_SECONDS = 10


class ThreadPool:
    """Runs jobs on at most `size` threads, started as needed. Callers bound the backlog."""

    def __init__(self, size: int, name: str) -> None:
        # Told how many threads are at work, whenever that changes.
        self.on_load: Callable[[int], None] | None = None
        self._size = size
        self._name = name
        self._lock = native.allocate_lock()
        self._jobs: deque[tuple[Callable[[], Any], str]] = deque()
        # The alarm and the owner of each idle thread.
        self._sleepers: list[tuple[Any, str | None]] = []
        self._members: set[int] = set()
        self._threads = 0
        self._uncounted = 0
        self._reported_load = 0
        self._closed = False

    def submit(
        self, job: Callable[[], Any], or_else: Callable[..., Any] | None = None, owner: str = ""
    ) -> None:
        """Queue a job, from any thread. `or_else(job)` takes it if no thread can be started."""
        with self._lock:
            self._jobs.append((job, owner))
        if not self._find_worker(owner) and or_else is not None:
            with self._lock:
                if (job, owner) not in self._jobs:
                    return
                self._jobs.remove((job, owner))
            or_else(job)

    @contextlib.contextmanager
    def not_counting_this_thread(self, most: int) -> Iterator[None]:
        """Let another thread work while this one waits for a person, up to `most` such threads."""
        with self._lock:
            extra = int(native.get_ident() in self._members and self._uncounted < most)
            self._uncounted += extra
        try:
            if extra:
                self._find_worker_for_next_job()
            yield
        finally:
            with self._lock:
                self._uncounted -= extra

    def close(self) -> None:
        """Let each thread end as soon as it has nothing to do."""
        with self._lock:
            self._closed = True
            while self._sleepers:
                self._wake(-1)

    def join(self, timeout: float) -> None:
        """Do `close`, and wait a while for the threads to end.

        A thread that is inside patched code when the interpreter exits may crash the process.
        """
        self.close()
        deadline = monotonic() + timeout
        while (self._threads or self._members) and monotonic() < deadline:
            # It yields where the program is patched.
            time.sleep(0.005)

    def _wake(self, index: int) -> None:
        alarm, _ = self._sleepers.pop(index)
        alarm.release()

    def _find_worker_for_next_job(self) -> None:
        with self._lock:
            if not self._jobs:
                return
            _, owner = self._jobs[0]
        self._find_worker(owner)

    def _find_worker(self, owner: str) -> bool:
        with self._lock:
            for index in range(len(self._sleepers) - 1, -1, -1):
                if self._sleepers[index][1] in (owner, None):
                    self._wake(index)
                    return True
            if self._threads - self._uncounted >= self._size:
                if self._sleepers:
                    # It is another's, and will make way.
                    self._wake(0)
                return True
            self._threads += 1
        try:
            native.start_thread(self._work, self._name)
        except RuntimeError:
            # Out of threads, or the interpreter is exiting.
            with self._lock:
                self._threads -= 1
            return False
        return True

    def _work(self) -> None:
        self._members.add(native.get_ident())
        alarm = native.new_alarm()
        owner = None
        while queued := self._next_job(alarm, owner):
            job, owner = queued
            try:
                job()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            del job, queued
        self._find_worker_for_next_job()
        try:
            hubs.destroy_ours()
        finally:
            self._members.discard(native.get_ident())

    def _next_job(self, alarm: Any, owner: str | None) -> tuple[Callable[[], Any], str] | None:
        rested = False
        while True:
            with self._lock:
                is_spare = self._threads - self._uncounted > self._size
                if self._jobs and owner not in (None, self._jobs[0][1]):
                    is_spare = True
                has_work = bool(self._jobs) and not is_spare
                load = self._threads - len(self._sleepers) - (not has_work)
                if self.on_load is not None and load != self._reported_load:
                    self._reported_load = load
                    self.on_load(load)
                if has_work:
                    return self._jobs.popleft()
                if rested or is_spare or self._closed:
                    self._threads -= 1
                    return None
                self._sleepers.append((alarm, owner))
            if not alarm.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    rested = not alarm.acquire(blocking=False)
                    if rested:
                        self._sleepers.remove((alarm, owner))
