"""The tasks that one process runs, and the writing of them to the store.

A task may end on a hub, or while Redis is down. So a write is only noted, and a few writers work
through the notes until each has succeeded. Any thread may call any method, and only
`finish_work` and `after_cleanup` wait.
"""

from __future__ import annotations

import time
from functools import partial
from time import monotonic
from typing import Callable

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.protocol.codec import Json, encoded_size
from mcpgreen.runtime import native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.table import BoundedTable
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.store import ClusterNode, ExpiringValue, MemoryStore, Store, StoreUnavailable
from mcpgreen.server.tasks import records
from mcpgreen.server.tasks.running import RunningTask

_MAX_WRITERS = 8
_RETRY_SECONDS = 0.25
_REWRITE_SECONDS = 3600.0
_CLOSE_SECONDS = 3.0
_QUIET_SECONDS = 1.0
# Redis may lose its last writes in a crash, so the latest ends are written again when it is back.
_ENDS_REMEMBERED, _ENDS_BYTES = 10_000, 32 << 20

_lock = native.allocate_lock()


def owner_of(service: Service) -> TaskOwner:
    """Return a running server's tasks."""
    root = service.root
    with _lock:
        return root.ensure_state(TaskOwner, root)


class TaskOwner(ServiceHooks):
    """The tasks of one running server. At most `max_tasks` run at once."""

    def __init__(self, service: Service) -> None:
        service.hooks.append(self)
        self.cluster = cluster = service.get_state(ClusterNode)
        settings = service.settings
        self.store: Store = cluster.store if cluster else MemoryStore(settings.max_tasks)
        self.node = cluster.node if cluster else "here"
        self._service = service
        # In an unpatched process each task holds a thread, as a parked call does.
        self._limit = (
            settings.max_tasks
            if service.reactor.green
            else min(settings.max_tasks, settings.max_parked)
        )
        self._lock = native.allocate_lock()
        self._running: dict[str, RunningTask] = {}
        self._ends: BoundedTable[str, Json] = BoundedTable(_ENDS_REMEMBERED, _ENDS_BYTES)
        self._unsaved: dict[str, RunningTask] = {}
        self._writers = 0
        self._is_closed = False
        if cluster is not None:
            cluster.handlers["task"] = lambda message: self.look_at(message["task"])
            cluster.handlers["job"] = lambda message: self.wake(message["task"])
            cluster.on_reconnect.append(self._after_an_outage)
            self._rewrite_later()

    def admit(self, task: RunningTask) -> RunningTask:
        """Count a task, and return the one that has its id. Raises RpcError if it is full."""
        with self._lock:
            if task.id in self._running:
                return self._running[task.id]
            if len(self._running) >= self._limit:
                raise RpcError(BUSY, "The server has too many tasks. Try again later.")
            self._running[task.id] = task
        return task

    def forget(self, task: RunningTask) -> None:
        """Stop counting a task."""
        with self._lock:
            if self._running.get(task.id) is not task:
                return
            del self._running[task.id]
        if self.cluster is not None and records.has_ended(task.record):
            self._ends.put(task.id, task.record, int(encoded_size(task.record)))

    def wake(self, task_id: str) -> bool:
        """Have a task's job looked at now. Returns whether this process has that task."""
        task = self._running.get(task_id)
        if task is not None:
            task.wake()
        return task is not None

    def look_at(self, task_id: str) -> None:
        """Have one of our tasks read what others have stored for it, or be written again."""
        task, end = self._running.get(task_id), self._ends.get(task_id)
        if task is not None and task.is_detached:
            self.save_soon(task)
        elif end is not None:
            self._service.reactor.offload(partial(self._restore, [(task_id, end)]))

    def save_soon(self, task: RunningTask) -> None:
        """Have a task written, without waiting."""
        if not self.store.is_shared:
            task.save()
            return
        with self._lock:
            self._unsaved[task.id] = task
            if self._writers >= _MAX_WRITERS:
                return
            self._writers += 1
        self._service.reactor.offload(self._write)

    def count_unstored(self) -> int:
        """Count the tasks that have ended, and whose end the store does not have yet."""
        return sum(records.has_ended(task.record) for task in list(self._running.values()))

    def has_work(self) -> bool:
        return self.count_unstored() > 0

    def on_drain(self) -> None:
        """Wake each task that waits for an answer or a job, since that wait is now in vain."""
        for task in list(self._running.values()):
            task.wake()

    def finish_work(self, deadline: Callable[[], float]) -> None:
        """Wait for the store to take the tasks that have ended. The deadline may move."""
        soon = monotonic() + _QUIET_SECONDS
        if self._wait(lambda: min(soon, deadline())) and monotonic() < deadline():
            # Said now, since a WSGI server may kill the process before `after_cleanup`.
            report("Waiting for Redis to store tasks' results. They are lost if that is cut short.")
            self._wait(deadline)

    def after_cleanup(self) -> None:
        """Wait a little for the last writes, and report the results that are lost."""
        if self._is_closed:
            return
        deadline = monotonic() + _CLOSE_SECONDS
        unstored = self._wait(lambda: deadline)
        self._is_closed = True
        if unstored:
            report(f"Stopping, though Redis has not stored how {unstored} of the tasks ended.")

    def _wait(self, deadline: Callable[[], float]) -> int:
        """Wait until `count_unstored` is 0 or the time is up, and return it."""
        while self.count_unstored() and monotonic() < deadline():
            Event().wait(0.02)
        return self.count_unstored()

    def _write(self) -> None:
        while True:
            with self._lock:
                if not self._unsaved or self._is_closed:
                    self._writers -= 1
                    return
                task = self._unsaved.pop(next(iter(self._unsaved)))
            try:
                task.save()
            except Exception as error:
                if not isinstance(error, StoreUnavailable):
                    self._service.report_failure("Storing a task", error)
                    task.record = records.failed(
                        {**task.record, "status": "working", "result": None},
                        "The task could not be stored.",
                    )
                with self._lock:
                    self._unsaved[task.id] = task
                Event().wait(_RETRY_SECONDS)

    def _rewrite(self) -> None:
        for task_id in list(self._running):
            self.look_at(task_id)

    def _rewrite_later(self) -> None:
        def rewrite() -> None:
            if not self._is_closed:
                self._rewrite()
                self._rewrite_later()

        self._service.reactor.call_later(_REWRITE_SECONDS, rewrite)

    def _after_an_outage(self) -> None:
        self._rewrite()
        self._service.reactor.offload(partial(self._restore, self._ends.items()))

    def _restore(self, ends: list[tuple[str, Json]]) -> None:
        ttl = self._service.settings.task_ttl
        for task_id, record in reversed(ends):
            if (left := record["updatedAt"] + ttl - time.time()) <= 0:
                continue
            try:
                self.store.update(
                    records.key_of(task_id), partial(_unless_ended, ExpiringValue(record, left))
                )
            except StoreUnavailable:
                return


def _unless_ended(kept: ExpiringValue, stored: Json | None) -> ExpiringValue | None:
    return None if stored and records.has_ended(stored) else kept
