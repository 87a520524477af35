"""The TaskManager: the tasks that one process runs, and all reading and writing of stored tasks.

A task may end on a hub, or while Redis is down. So `sync_soon` only notes that a task has changed,
and a few writers work through the notes until each has succeeded. Any thread may call any method.
`get`, `put` and `update` wait for the store, and the hooks of shutdown wait for the writers.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from time import monotonic
from typing import Callable

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.protocol.codec import Json, encoded_size
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.waiting import Event, poll
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.store import ClusterNode, ExpiringValue, MemoryStore, Store, StoreUnavailable
from mcpgreen.server.tasks import taskdata
from mcpgreen.server.tasks.running import RunningTask
from mcpgreen.server.tasks.watching import Watchers

_MAX_WRITERS = 8
_RETRY_SECONDS = 0.25
# A working task is kept this long beyond `task_ttl`, and its process writes it again each hour.
_WORKING_SECONDS = 7 * 24 * 3600.0
_REFRESH_SECONDS = 3600.0
# At shutdown: how long to wait for the store before saying so, and how long after the clean-up.
_QUIET_SECONDS, _CLOSE_SECONDS = 1.0, 3.0
_MAX_ENDED, _MAX_ENDED_BYTES = 10_000, 32 << 20


def task_manager(service: Service) -> TaskManager:
    """Return a running server's TaskManager, making it if need be."""
    # Two threads may each make one, and the spare stays idle. A cluster's is made at the start.
    return service.root.ensure_state(TaskManager, service.root)


class TaskManager(ServiceHooks):
    """The tasks of one running server. At most `max_tasks` run at once."""

    def __init__(self, service: Service) -> None:
        service.add_hooks(self)
        self.cluster = cluster = service.get_state(ClusterNode)
        self.store: Store = cluster.store if cluster else MemoryStore(service.settings.max_tasks)
        self.node = cluster.node if cluster else "here"
        self.watchers = Watchers(cluster)
        self._service = service
        self._limit = service.settings.max_tasks
        if not service.reactor.is_cooperative:
            # Each task holds a thread, as a parked call does.
            self._limit = min(self._limit, service.settings.max_parked)
        self._lock = native.allocate_lock()
        # A task stays here until the store has its end.
        self._running: dict[str, RunningTask] = {}
        # Redis may lose its last writes in a crash, so these are written again when it is back.
        self._ended: BoundedTable[str, Json] = BoundedTable(_MAX_ENDED, _MAX_ENDED_BYTES)
        self._unsynced: dict[str, RunningTask] = {}
        self._writers = 0
        self._is_closed = False
        if cluster is not None:
            cluster.handlers["task"] = lambda message: self.sync_by_id(message["task"])
            cluster.handlers["job"] = lambda message: self.wake(message["task"])
            cluster.handlers["watch"] = lambda message: self.watch(message["task"], message["node"])
            cluster.on_reconnect += [
                self._sync_all,
                lambda: service.reactor.offload(self._restore_all),
            ]
            self._refresh_regularly()

    # The store

    def get(self, task_id: str) -> Json | None:
        """Return a task's stored data, or None."""
        return self.store.get(_key(task_id))

    def recall(self, task_id: str) -> Json | None:
        """Return, without asking the store, a task that works here or whose end it has stored."""
        task = self._running.get(task_id)
        if task is not None:
            # Its own end or question is not news until the store has it.
            return {**task.data, "status": "working", "inputRequests": {}}
        ended = self._ended.get(task_id)
        return ended if ended and self._seconds_left(ended) > 0 else None

    def put(self, task_id: str, data: Json, seconds: float | None = None) -> None:
        """Store a task's data, for the usual time or for `seconds`."""
        self.store.put(_key(task_id), self._with_expiry(data, seconds))

    def update(
        self, task_id: str, change: Callable[[Json], Json], seconds: float | None = None
    ) -> Json:
        """Store `change(data)`, unless the stored task has ended. Returns what is then stored.

        `{}` means no task: as what `change` is given, what it returns, and what this returns.
        """

        def change_unless_ended(stored: Json | None) -> ExpiringValue | None:
            if stored and taskdata.has_ended(stored):
                return None
            data = change(stored or {})
            return self._with_expiry(data, seconds) if data else None

        return self.store.update(_key(task_id), change_unless_ended) or {}

    def _with_expiry(self, data: Json, seconds: float | None) -> ExpiringValue:
        if seconds is not None:
            return ExpiringValue(data, seconds)
        ttl = self._service.settings.task_ttl
        if taskdata.has_ended(data):
            return ExpiringValue(data, ttl)
        return ExpiringValue(data, ttl + _WORKING_SECONDS, is_in_use=True)

    # The running tasks

    def add(self, task: RunningTask) -> RunningTask:
        """Count a task, unless another has its id. Returns the one that then has that id.

        Raises RpcError if there are too many.
        """
        with self._lock:
            if task.id not in self._running and len(self._running) >= self._limit:
                raise RpcError(BUSY, "The server has too many tasks. Try again later.")
            return self._running.setdefault(task.id, task)

    def remove(self, task: RunningTask) -> None:
        """Stop counting a task."""
        with self._lock:
            if self._running.get(task.id) is not task:
                return
            del self._running[task.id]
        if self.cluster is not None and taskdata.has_ended(task.data):
            self._ended.put(task.id, task.data, int(encoded_size(task.data)))

    def wake(self, task_id: str) -> bool:
        """Have a task's job polled now. Returns whether this process has that task."""
        task = self._running.get(task_id)
        if task is not None:
            task.wake()
        return task is not None

    def watch(self, task_id: str, node: str) -> None:
        """Have a node told of the next news of a task that this process runs, or has run."""
        task = self._running.get(task_id)
        if task is None:
            self.announce(task_id, [node])
            return
        task.add_watcher(node)
        # Looked at second, so that either this or an earlier `sync` sees the other's work.
        if task.has_stored_news:
            # Only the store knows whether a question has been answered since.
            self.sync_soon(task)

    def announce(self, task_id: str, nodes: Iterable[str]) -> None:
        """Wake the requests that wait for news of a task in these nodes. This does not wait."""
        for node in nodes:
            if node == self.node:
                self.watchers.wake(task_id)
            elif self.cluster is not None:
                self.cluster.post(node, "news", task=task_id)

    def sync_soon(self, task: RunningTask) -> None:
        """Have `task.sync` called, and retried until it succeeds. This does not wait."""
        if not self.store.is_shared:
            task.sync()
            return
        with self._lock:
            self._unsynced[task.id] = task
            if self._writers >= _MAX_WRITERS:
                return
            self._writers += 1
        self._service.reactor.offload(self._run_writer)

    def sync_by_id(self, task_id: str) -> None:
        """Sync a task that runs here, or restore one that ended here. This does not wait."""
        task = self._running.get(task_id)
        ended = self._ended.get(task_id)
        if task is not None and task.is_detached:
            self.sync_soon(task)
        elif ended is not None:
            self._service.reactor.offload(lambda: self._restore(task_id, ended))

    def _run_writer(self) -> None:
        while True:
            with self._lock:
                if not self._unsynced or self._is_closed:
                    self._writers -= 1
                    return
                oldest = next(iter(self._unsynced))
                task = self._unsynced.pop(oldest)
            try:
                task.sync()
            except Exception as error:
                if not isinstance(error, StoreUnavailable):
                    # The same data would fail again, so a failure takes the place of any result.
                    self._service.report_failure("Storing a task", error)
                    reopened = {**task.data, "status": "working", "result": None}
                    task.data = taskdata.failed(reopened, "The task could not be stored.")
                with self._lock:
                    self._unsynced[task.id] = task
                Event().wait(_RETRY_SECONDS)

    def _sync_all(self) -> None:
        for task_id in list(self._running):
            self.sync_by_id(task_id)

    def _refresh_regularly(self) -> None:
        if not self._is_closed:
            self._sync_all()
            self._service.reactor.call_later(_REFRESH_SECONDS, self._refresh_regularly)

    def _restore_all(self) -> None:
        for task_id, data in reversed(self._ended.items()):
            self._restore(task_id, data)

    def _restore(self, task_id: str, data: Json) -> None:
        """Write an ended task again, for the rest of its time."""
        left = self._seconds_left(data)
        if left > 0:
            with contextlib.suppress(StoreUnavailable):
                self.update(task_id, lambda stored: data, left)

    def _seconds_left(self, ended: Json) -> float:
        return float(ended["updatedAt"] + self._service.settings.task_ttl - time.time())

    # Shutdown

    def has_work(self) -> bool:
        return self._count_unstored() > 0

    def on_drain(self) -> None:
        """Wake each task that waits for an answer or a job, and each request that waits for one."""
        self.watchers.wake_all()
        for task in list(self._running.values()):
            task.wake()

    def finish_work(self, deadline: Callable[[], float]) -> None:
        """Wait for the store to take the tasks that have ended. The deadline may move."""
        soon = monotonic() + _QUIET_SECONDS
        if self._wait_for_writers(lambda: min(soon, deadline())) and monotonic() < deadline():
            # Said now, since a WSGI server may kill the process before `after_cleanup`.
            report("Waiting for Redis to store tasks' results. They are lost if that is cut short.")
            self._wait_for_writers(deadline)

    def after_cleanup(self) -> None:
        """Wait a little for the last writes, and report the results that are lost."""
        if self._is_closed:
            # Both the watchdog and the main greenlet may stop the service.
            return
        deadline = monotonic() + _CLOSE_SECONDS
        unstored = self._wait_for_writers(lambda: deadline)
        self._is_closed = True
        if unstored:
            report(f"Stopping, though Redis has not stored how {unstored} of the tasks ended.")

    def _count_unstored(self) -> int:
        """Count the tasks that have ended, and whose end the store does not have yet."""
        return sum(1 for task in list(self._running.values()) if taskdata.has_ended(task.data))

    def _wait_for_writers(self, deadline: Callable[[], float]) -> int:
        """Wait until every end is stored or the time is up. Returns how many are not stored."""
        poll(lambda: not self.has_work() or monotonic() >= deadline())
        return self._count_unstored()


def _key(task_id: str) -> str:
    return f"task:{task_id}"
