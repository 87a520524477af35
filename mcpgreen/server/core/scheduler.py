"""Decides when and where each job runs. Every method is safe from any thread.

A job runs in a greenlet if the process is patched, and otherwise on a thread. Two kinds of running
job do not count towards `max_concurrency`: those that skipped the queue, such as a ping, and calls
that have become tasks, which `max_tasks` limits.
"""

from __future__ import annotations

import contextvars
import os
import sys
from collections import OrderedDict
from time import monotonic
from typing import Any, Callable

from greenlet import getcurrent, greenlet

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.runtime import native
from mcpgreen.runtime.patching import eventloops
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.stall import StallWatch
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.settings import Settings

# A job is anything with a `run()` that ends by calling `Scheduler.release`.
Job = Any

# How many jobs that skip the queue may run beyond `max_concurrency`.
_MAX_EXTRA_JOBS = 1000


def too_busy() -> RpcError:
    """Make the error for a request that finds the queue full."""
    return RpcError(BUSY, "The server is busy. Try again later.")


class Scheduler:
    """At most `max_concurrency` jobs run, each in its own context; `max_queue` more wait."""

    def __init__(self, reactor: Reactor, settings: Settings) -> None:
        self.running: set[Job] = set()
        self.pool = ThreadPool(settings.max_threads, "mcpgreen-call")
        self.watch: StallWatch | None = None
        self.context = contextvars.Context()
        self.closing = False
        self._reactor = reactor
        self._settings = settings
        self._lock = native.allocate_lock()
        self._waiting: OrderedDict[Job, None] = OrderedDict()
        # The running jobs that skipped the queue, and those that have become tasks.
        self._extra: set[Job] = set()
        self._tasks: set[Job] = set()
        self._parked: dict[str, Job] = {}
        self._job_ended = Event()

    @property
    def on_stall_thread(self) -> bool:
        """Whether the caller is the stall watch, which reads while a call blocks the hub."""
        return self.watch is not None and self._reactor.green and not self._reactor.is_here

    @property
    def has_tasks(self) -> bool:
        """Whether a job has gone on as a task."""
        return bool(self._tasks)

    def submit(self, job: Job, skip_queue: bool = False) -> bool:
        """Start or queue a job. Returns False if there is no room."""
        with self._lock:
            if skip_queue and len(self._extra) < _MAX_EXTRA_JOBS:
                self._extra.add(job)
            elif self._is_full():
                if len(self._waiting) >= self._settings.max_queue:
                    return False
                self._waiting[job] = None
                return True
            self.running.add(job)
        self._start(job, skip_queue)
        return True

    def withdraw(self, job: Job) -> None:
        """Take a cancelled job out of the queue, if it is there."""
        with self._lock:
            self._waiting.pop(job, None)
            # It no longer counts as a task, and may be slow to stop.
            self._tasks.discard(job)

    def release(self, job: Job, goes_on: bool = False) -> None:
        """Give a job's place to the next: it has ended, or it `goes_on` as a task."""
        following = None
        with self._lock:
            self._extra.discard(job)
            if not goes_on:
                self.running.discard(job)
                self._tasks.discard(job)
            elif job in self.running and not job.cancelled:
                self._tasks.add(job)
            if self._waiting and not self._is_full():
                following, _ = self._waiting.popitem(last=False)
                self.running.add(following)
        if following is not None:
            self._start(following)
        elif self.closing:
            self._job_ended.wake()

    def park(self, job: Job) -> str:
        """Note that a running job waits for a client's retry, and return a ticket for it."""
        if len(self._parked) >= self._settings.max_parked:
            raise RpcError(BUSY, "Too many calls are waiting for answers. Try again later.")
        ticket = os.urandom(16).hex()
        self._parked[ticket] = job
        return ticket

    def parked(self, ticket: str) -> Job | None:
        """Return the job of a ticket, and leave it parked."""
        return self._parked.get(ticket)

    def unpark(self, ticket: str) -> Job | None:
        """Remove and return the job of a ticket. Only the first caller gets it."""
        return self._parked.pop(ticket, None)

    def jobs(self) -> list[Job]:
        """Return every job, waiting ones first."""
        with self._lock:
            return [*self._waiting, *self.running]

    def wait_until_idle(self, deadline: Callable[[], float]) -> None:
        """While closing, wait for the jobs to end. The deadline may move meanwhile."""
        for job in list(self._tasks):
            job.task.wake()
        while self.running and (left := deadline() - monotonic()) > 0:
            self._job_ended.wait_once(min(left, 0.1), lambda: not self.running)

    def _is_full(self) -> bool:
        counted = len(self.running) - len(self._extra) - len(self._tasks)
        return counted >= self._settings.max_concurrency

    def _start(self, job: Job, skip_queue: bool = False) -> None:
        reactor = self._reactor
        if not reactor.green:
            context = self.context.copy()
            if skip_queue:
                reactor.offload(lambda: context.run(job.run))
            else:
                self.pool.submit(lambda: context.run(job.run), owner=getattr(job, "caller_key", ""))
        elif getcurrent() is not reactor.hub:
            reactor.call_soon(self._start, job)
        else:
            if (watch := self.watch) is not None:
                watch.active = True
                if watch.asleep:
                    watch.wake()
            if not eventloops.is_patched and "asyncio.events" in sys.modules:
                # Its import went unseen, as in a frozen program or one with `threading` unpatched.
                eventloops.start_swapping()
            runner = greenlet(job.run)
            runner.gr_context = self.context.copy()
            runner.switch()
