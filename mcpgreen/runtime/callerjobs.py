"""Lets other threads hand jobs to one that is waiting, so that the jobs run in its context.

A client's caller runs in this way its `on_progress`, the renewal of a token, the handlers of an
inline server, and what a gateway passes on to its own client.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Callable

from mcpgreen.runtime.scope import current_scope, setting
from mcpgreen.runtime.waiting import Event

# Whether the running code was started by a timer or the like, and by no caller.
in_background_work: ContextVar[bool] = ContextVar("mcpgreen.in_background_work", default=False)
# Marks a block, or a function that it decorates, as such work.
background_work = partial(setting, in_background_work, True)


class CallerJobs:
    """The job queue of whichever thread waits for `event`. Any thread may add to it."""

    # False if nobody may wait until later, or ever.
    has_waiter = True
    # Called by the waiter if it gives up, so that a job that has begun can be stopped.
    on_abandon: Callable[[], object] | None = None

    def __init__(self, event: Event) -> None:
        self._event = event
        # Lists, since each call has these, and an empty deque is ten times the size.
        self.jobs: list[Callable[[], object]] = []
        self._droppable_jobs: list[Callable[[], object]] = []

    def add(self, job: Callable[[], object]) -> None:
        """Queue `job` for the waiting thread, without waiting for it."""
        self.jobs.append(job)
        self._event.wake()

    def add_droppable(self, job: Callable[[], object], limit: int) -> None:
        """Queue a job that runs after those of `add`. Only the newest `limit` such are kept."""
        self._droppable_jobs.append(job)
        del self._droppable_jobs[:-limit]
        self._event.wake()

    def run_queued(self) -> None:
        """Run jobs in this thread until none is left."""
        while jobs := self.jobs or self._droppable_jobs:
            try:
                job = jobs.pop(0)
            except IndexError:
                continue  # Another waiter has taken it.
            job()

    def wait(self, time_left: Callable[[], float]) -> bool:
        """Run jobs as they arrive, until the event is set or `time_left()` is not positive.

        Returns whether the event is set. Inside a handler that is cancelled, raises Cancelled.
        """
        scope = current_scope.get()
        while True:
            # Read first, so that every job that came before the event is run.
            was_set = self._event.is_set
            self.run_queued()
            seconds = 0 if was_set else time_left()
            if seconds <= 0:
                return self._event.is_set
            if scope is None:
                self._event.wait_once(seconds, self._has_jobs)
            else:
                scope.wait_once(self._event, seconds, self._has_jobs)

    def _has_jobs(self) -> bool:
        return bool(self.jobs or self._droppable_jobs)
