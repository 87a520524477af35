"""Lets other threads hand jobs to one that is waiting, so that the jobs run in its context."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Callable

from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.waiting import Event

# Whether the running code was started by a timer or the like, and by no caller.
in_background_work: ContextVar[bool] = ContextVar("mcpgreen.in_background_work", default=False)


@contextlib.contextmanager
def background_work() -> Iterator[None]:
    """Mark a block, or a function, as work that no caller asked for: see `in_background_work`."""
    before = in_background_work.set(True)
    try:
        yield
    finally:
        in_background_work.reset(before)


class CallerJobs:
    """Jobs for the one thread that is waiting for `event`. Any thread may add one."""

    def __init__(self, event: Event) -> None:
        self._event = event
        self._jobs: deque[Callable[[], None]] = deque()

    def add(self, job: Callable[[], None]) -> bool:
        """Queue `job` for the waiting thread, and return True without waiting for it."""
        self._jobs.append(job)
        self._event.wake()
        return True

    def wait(self, time_left: Callable[[], float]) -> bool:
        """Wait for the event as `wait_safely` does, running each job as it arrives."""
        event, jobs = self._event, self._jobs
        if (scope := current_scope.get()) is not None:
            scope.check()
        while not event.is_set and (left := time_left()) > 0:
            if jobs:
                jobs.popleft()()
            elif scope is None:
                event.wait_once(left, jobs.__len__)
            else:
                scope.wait_once(event, left, jobs.__len__)
        return event.is_set
