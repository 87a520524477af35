"""Wakes the requests that wait for *news* of a task: its end, or a question.

A request may wait in another process than the task's. Its process then sends `watch` to the task's,
which answers with `news` when there is some. A message that is lost costs only time, since no wait
is longer than the pause between two polls would have been.

Any thread may call any method, and none waits.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mcpgreen.runtime import native
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.store import ClusterNode


class Watchers:
    """The requests of one process that wait for news."""

    def __init__(self, cluster: ClusterNode | None) -> None:
        self._lock = native.allocate_lock()
        self._events: dict[str, set[Event]] = {}
        if cluster is not None:
            cluster.handlers["news"] = lambda message: self.wake(message["task"])

    @contextlib.contextmanager
    def listen(self, task_id: str) -> Iterator[Event]:
        """Give an event that is set if there is news of a task during the block."""
        event = Event()
        with self._lock:
            self._events.setdefault(task_id, set()).add(event)
        try:
            yield event
        finally:
            with self._lock:
                self._events[task_id].discard(event)
                if not self._events[task_id]:
                    del self._events[task_id]

    def wake(self, task_id: str) -> None:
        """Wake those who wait for a task."""
        with self._lock:
            events = list(self._events.get(task_id, ()))
        for event in events:
            event.set()

    def wake_all(self) -> None:
        """Wake everyone who waits."""
        for task_id in list(self._events):
            self.wake(task_id)
