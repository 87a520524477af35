"""The workers of one running server, and the calls that wait for one. Safe from any thread."""

from __future__ import annotations

import os
from collections import deque
from time import monotonic

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.waiting import Event, Outcome
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.scheduler import too_busy
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.workers.process import Worker

# How long workers get at shutdown, for their lifespans' clean-up and the threads that tools left.
_EXIT_SECONDS = 5.0
_MIN_DEFAULT_SLOTS = 4


class WorkerPool(ServiceHooks):
    """At most `max_processes` calls hold a slot. Each takes an idle worker, or starts one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._generation = fork.generation
        self._lock = native.allocate_lock()
        self._free_slots = service.settings.max_processes or max(_core_count(), _MIN_DEFAULT_SLOTS)
        self._waiting: deque[Event] = deque()
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []
        self.is_closed = False
        # If two threads each make a pool, the one that is never used has nothing to clean up.
        service.add_hooks(self)

    @classmethod
    def of(cls, service: Service) -> WorkerPool:
        """Return the pool that a server shares with those mounted on it."""
        return service.root.ensure_state(cls, service.root)

    def acquire_slot(self, call: Call) -> None:
        """Wait for a slot, in turn and as a safe point. Raises RpcError if too many wait."""
        with self._lock:
            if self._free_slots:
                self._free_slots -= 1
                return
            if len(self._waiting) >= self._service.settings.max_queue:
                raise too_busy()
            turn = Event()
            self._waiting.append(turn)
        try:
            with self._service.scheduler.not_counting_this_thread():
                call.wait(turn)
        except BaseException:
            with self._lock:
                if not turn.is_set:
                    self._waiting.remove(turn)
                    raise
            # The slot came just as the call was cancelled.
            self.release_slot(None)
            raise

    def release_slot(self, worker: Worker | None) -> None:
        """Give up a slot, and the worker if it is fit for another call."""
        with self._lock:
            if worker in self._workers:
                # The last one used is the next, and one that is still loading is the last.
                self._idle.insert(len(self._idle) if worker.loading is None else 0, worker)
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free_slots += 1

    def take_worker(self, caller_key: str) -> Worker:
        """Give a worker to a call that holds a slot, preferring one that served its caller."""
        with self._lock:
            if self.is_closed:
                raise shutting_down()
            for worker in reversed(self._idle):
                if worker.caller_key == caller_key and worker.loading is None:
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
            workers = list(self._workers)
            idle, self._idle = self._idle, []
        for worker in workers:
            if worker in idle and worker.loading is None:
                worker.ask_to_exit()
            else:
                worker.kill()
        deadline = monotonic() + _EXIT_SECONDS
        for worker in workers:
            if not worker.exited.wait(deadline - monotonic()):
                report(f"Killed a worker process that had not exited after {_EXIT_SECONDS:g} s.")
                worker.kill_and_wait()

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


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
