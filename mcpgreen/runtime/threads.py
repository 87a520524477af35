"""A bounded pool of native threads."""

from __future__ import annotations

import sys
from collections import deque
from typing import Any, Callable

from gevent.hub import _get_hub as existing_hub

from mcpgreen.runtime import native

_IDLE_SECONDS = 10


class ThreadPool:
    """Runs jobs on at most `size` threads, started as needed. Callers bound the backlog."""

    def __init__(self, size: int, name: str) -> None:
        # Told how many threads are at work, whenever that changes.
        self.on_load: Callable[[int], None] | None = None
        self._size = size
        self._name = name
        self._lock = native.allocate_lock()
        self._jobs: deque[Callable[[], Any]] = deque()
        self._sleepers: list[Any] = []
        self._threads = 0
        self._closed = False

    def submit(self, job: Callable[[], Any]) -> None:
        """Queue a job, from any thread."""
        with self._lock:
            self._jobs.append(job)
            if self._sleepers:
                self._sleepers.pop().release()
                return
            if self._threads >= self._size:
                return
            self._threads += 1
        try:
            native.start_thread(self._work, self._name)
        except RuntimeError:
            # Out of threads, or the interpreter is exiting: those that exist take the job.
            with self._lock:
                self._threads -= 1

    def close(self) -> None:
        """Let each thread end as soon as it has nothing to do."""
        with self._lock:
            self._closed = True
            while self._sleepers:
                self._sleepers.pop().release()

    def _work(self) -> None:
        alarm = native.allocate_lock()
        alarm.acquire()
        while job := self._next_job(alarm):
            try:
                job()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            del job
        # Patched code makes a hub in any thread that it waits on, and a hub holds descriptors.
        if (hub := existing_hub()) is not None:
            hub.destroy(destroy_loop=True)

    def _next_job(self, alarm: Any) -> Callable[[], Any] | None:
        rested = False
        while True:
            with self._lock:
                if self.on_load is not None:
                    self.on_load(self._threads - len(self._sleepers) - (not self._jobs))
                if self._jobs:
                    return self._jobs.popleft()
                if rested or self._closed:
                    self._threads -= 1
                    return None
                self._sleepers.append(alarm)
            if not alarm.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    rested = not alarm.acquire(blocking=False)
                    if rested:
                        self._sleepers.remove(alarm)
