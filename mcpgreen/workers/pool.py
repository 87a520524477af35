"""The workers of one running server, and the calls that wait for one. Safe from any thread."""

from __future__ import annotations

import os
from collections import deque
from time import monotonic

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.waiting import Event, Outcome
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.workers.process import Worker

# How long workers get at shutdown, for their lifespans' clean-up and the threads that tools left.
_EXIT_SECONDS = 5.0
_REAP_SECONDS = 1.0
_LEAST_BY_DEFAULT = 4


class WorkerPool(ServiceHooks):
    """At most `max_processes` calls have a place. Each takes an idle worker, or starts one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._generation = fork.generation
        self._lock = native.allocate_lock()
        self._places = service.settings.max_processes or max(_cores(), _LEAST_BY_DEFAULT)
        self._waiting: deque[Event] = deque()
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []
        self.is_closed = False

    @classmethod
    def of(cls, service: Service) -> WorkerPool:
        """Return the pool that a server shares with those mounted on it."""
        root = service.root
        pool = root.ensure_state(cls, root)
        if pool not in root.hooks:
            root.hooks.append(pool)
        return pool

    def enter(self, call: Call) -> None:
        """Wait for a place, in order of arrival and as a safe point."""
        settings = self._service.settings
        with self._lock:
            if self._places:
                self._places -= 1
                return
            if len(self._waiting) >= settings.max_queue:
                raise RpcError(BUSY, "The server is busy. Try again later.")
            self._waiting.append(turn := Event())
        try:
            with self._service.scheduler.not_counting_this_thread():
                call.wait(turn)
        except BaseException:
            with self._lock:
                if not turn.is_set:
                    self._waiting.remove(turn)
                    raise
            self.leave(None)
            raise

    def leave(self, worker: Worker | None) -> None:
        """Give up a place, and the worker if it is fit for another call."""
        with self._lock:
            if worker in self._workers:
                # The last one used is the next, and one that is still loading is the last.
                self._idle.insert(len(self._idle) if worker.loading is None else 0, worker)
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._places += 1

    def take_worker(self, caller: str) -> Worker:
        """Return a worker to a call that has a place: if it can, one that has served its caller."""
        with self._lock:
            if self.is_closed:
                raise shutting_down()
            for worker in reversed(self._idle):
                if worker.caller == caller and worker.loading is None:
                    self._idle.remove(worker)
                    return worker
            if self._idle:
                return self._idle.pop()
        started: Outcome[Worker] = Outcome()
        self._service.reactor.spawn(lambda: started.capture(self._start))
        return started.get()

    def before_cleanup(self) -> None:
        """Let the idle workers clean up and exit, and kill the others."""
        if self._generation != fork.generation:
            return
        with self._lock:
            self.is_closed = True
            workers, idle, self._idle = list(self._workers), self._idle, []
        for worker in workers:
            if worker in idle and worker.loading is None:
                worker.dismiss()
            else:
                worker.kill()
        deadline = monotonic() + _EXIT_SECONDS
        late = [worker for worker in workers if not worker.exited.wait(deadline - monotonic())]
        for worker in late:
            report(f"Killed a worker process that had not exited after {_EXIT_SECONDS:g} s.")
            worker.kill()
        deadline = monotonic() + _REAP_SECONDS
        for worker in late:
            worker.exited.wait(deadline - monotonic())

    def _start(self) -> Worker:
        worker = Worker(self._service, self._forget)
        with self._lock:
            self._workers.add(worker)
            if self.is_closed:
                worker.kill()
        return worker

    def _forget(self, worker: Worker) -> None:
        with self._lock:
            self._workers.discard(worker)
            if worker in self._idle:
                self._idle.remove(worker)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
