"""Decides when and where each job runs. Every method is safe from any thread.

A job runs in a greenlet if the process is patched, and otherwise on a thread. Two kinds of running
job do not count towards `max_concurrency`: those that skipped the queue, such as a ping, and those
that have gone on in the background, which the feature that sent them there must limit.
"""

from __future__ import annotations

import contextvars
import sys
from collections import OrderedDict
from contextlib import AbstractContextManager
from time import monotonic
from typing import Callable

from greenlet import getcurrent, greenlet

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.runtime import native
from mcpgreen.runtime.patching import eventloops
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.stallwatch import StallWatch
from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.settings import Settings

# How many jobs that skip the queue may run beyond `max_concurrency`.
_MAX_EXTRA_JOBS = 1000


class Runnable:
    """What a scheduler runs. Most jobs are calls."""

    cancelled = False

    @property
    def caller_key(self) -> str:
        """The key of the caller that it works for. Only jobs with one key share a thread."""
        return ""

    def run(self) -> None:
        """Do the work, and end by calling `Scheduler.release`."""
        raise NotImplementedError


def too_busy() -> RpcError:
    """Make the error for a request that finds the queue full."""
    return RpcError(BUSY, "The server is busy. Try again later.")


class Scheduler:
    """At most `max_concurrency` jobs run, each in its own context; `max_queue` more wait."""

    def __init__(self, reactor: Reactor, settings: Settings) -> None:
        self.running: set[Runnable] = set()
        self.pool = ThreadPool(settings.max_threads, "mcpgreen-call")
        self.watch: StallWatch | None = None
        self.context = contextvars.Context()
        self.closing = False
        self._reactor = reactor
        self._settings = settings
        self._lock = native.allocate_lock()
        self._waiting: OrderedDict[Runnable, None] = OrderedDict()
        # The running jobs that skipped the queue, and those that have gone on in the background.
        self._extra: set[Runnable] = set()
        self.background: set[Runnable] = set()
        self._job_ended = Event()

    @property
    def on_stall_thread(self) -> bool:
        """Whether the caller is the stall watch, which reads while a call blocks the hub."""
        return (
            self.watch is not None
            and self._reactor.is_cooperative
            and not self._reactor.is_on_hub_thread
        )

    def submit(self, job: Runnable, skip_queue: bool = False) -> bool:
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

    def withdraw(self, job: Runnable) -> None:
        """Take a cancelled job out of the queue, if it is there."""
        with self._lock:
            self._waiting.pop(job, None)
            # A cancelled job may be slow to stop, and takes a place again meanwhile.
            self.background.discard(job)

    def release(self, job: Runnable, goes_on: bool = False) -> None:
        """Give a job's place to the next: it has ended, or it `goes_on` in the background."""
        following = None
        with self._lock:
            self._extra.discard(job)
            if not goes_on:
                self.running.discard(job)
                self.background.discard(job)
            elif job in self.running and not job.cancelled:
                self.background.add(job)
            if self._waiting and not self._is_full():
                following, _ = self._waiting.popitem(last=False)
                self.running.add(following)
        if following is not None:
            self._start(following)
        elif self.closing:
            self._job_ended.wake()

    def not_counting_this_thread(self) -> AbstractContextManager[None]:
        """Mark a long wait for someone else, during which a thread is not among `max_threads`."""
        return self.pool.not_counting_this_thread(self._settings.max_parked)

    def jobs(self) -> list[Runnable]:
        """Return every job, waiting ones first."""
        with self._lock:
            return [*self._waiting, *self.running]

    def wait_until_idle(self, deadline: Callable[[], float]) -> None:
        """While closing, wait for the jobs to end. The deadline may move meanwhile."""
        while self.running and (left := deadline() - monotonic()) > 0:
            self._job_ended.wait_once(min(left, 0.1), lambda: not self.running)

    def _is_full(self) -> bool:
        counted = len(self.running) - len(self._extra) - len(self.background)
        return counted >= self._settings.max_concurrency

    def _start(self, job: Runnable, skip_queue: bool = False) -> None:
        reactor = self._reactor
        if not reactor.is_cooperative:
            context = self.context.copy()
            if skip_queue:
                reactor.offload(lambda: context.run(job.run))
            else:
                self.pool.submit(lambda: context.run(job.run), owner=job.caller_key)
        elif getcurrent() is not reactor.hub:
            reactor.call_soon(self._start, job)
        else:
            watch = self.watch
            if watch is not None:
                watch.active = True
                if watch.asleep:
                    watch.wake()
            if not eventloops.is_patched and "asyncio.events" in sys.modules:
                # Its import went unseen, as in a frozen program or one with `threading` unpatched.
                eventloops.start_swapping()
            runner = greenlet(job.run)
            runner.gr_context = self.context.copy()
            runner.switch()
