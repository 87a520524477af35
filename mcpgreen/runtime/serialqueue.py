"""A queue whose items are handled in order, in the background.

A hub must not run code that may block, and a thread for each item would lose their order. So the
first item put in an empty queue starts a worker, which ends when the queue is empty again.
"""

from __future__ import annotations

from collections import deque
from contextvars import Context, ContextVar
from time import monotonic
from typing import Callable, Generic, TypeVar

from mcpgreen.runtime import native
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.waiting import Event

T = TypeVar("T")

# The queue whose worker is running this code.
_current_queue: ContextVar[object] = ContextVar("mcpgreen.serial_queue", default=None)


class SerialQueue(Generic[T]):
    """A bounded queue with at most one worker, which any thread may use.

    `start(worker)` runs the worker where it may block, as `Reactor.offload` and `ThreadPool.submit`
    do. The worker passes `handle` up to `batch_size` items at a time, and `on_error` whatever that
    raises. At most `limit` items wait.
    """

    def __init__(
        self,
        start: Callable[[Callable[[], None]], object],
        handle: Callable[[list[T]], object],
        on_error: Callable[[BaseException], object],
        limit: int,
        batch_size: int = 1,
    ) -> None:
        self._start = start
        self._handle = handle
        self._on_error = on_error
        self._limit = limit
        self._batch_size = batch_size
        self._lock = native.allocate_lock()
        self._items: deque[T] = deque()
        # How many items have ever been queued, and handled.
        self._queued = self._handled = 0
        # Whether a worker has been asked for, and whether one has begun.
        self._is_started = self._is_working = False
        self._batch_handled = Event()

    def put(self, item: T) -> bool:
        """Queue an item without waiting. Returns False if the queue is full.

        If `start` raises, so does this. The items stay queued, and the next `put` starts a worker.
        """
        try:
            with self._lock:
                has_room = len(self._items) < self._limit
                if has_room:
                    self._items.append(item)
                    self._queued += 1
                was_started, self._is_started = self._is_started, True
            if not was_started:
                self._start(lambda: Context().run(self._work))
        except BaseException:
            self._is_started = False
            raise
        return has_room

    def flush(self, timeout: float) -> None:
        """Wait until the items queued so far are handled. In the worker, this returns at once."""
        if _current_queue.get() is self:
            return
        deadline = monotonic() + timeout
        queued = self._queued
        while self._handled < queued and monotonic() < deadline:
            self._batch_handled.wait_once(deadline - monotonic(), lambda: self._handled >= queued)

    def _work(self) -> None:
        with self._lock:
            # A `start` that was interrupted, as by Ctrl-C, may have begun a worker all the same.
            if self._is_working:
                return
            self._is_working = True
        _current_queue.set(self)
        while batch := self._next_batch():
            try:
                self._handle(batch)
            except BaseException as error:
                self._report(error)
            self._handled += len(batch)
            self._batch_handled.wake()

    def _next_batch(self) -> list[T]:
        """Take the next items. If there are none, the worker must end."""
        with self._lock:
            if not self._items:
                self._is_started = self._is_working = False
            return [self._items.popleft() for _ in range(min(len(self._items), self._batch_size))]

    def _report(self, error: BaseException) -> None:
        hub = existing_hub() if native.is_main_thread() else None
        if hub is not None and isinstance(error, (KeyboardInterrupt, SystemExit)):
            # A signal lands in whichever greenlet runs, and is meant for the main one.
            hub.loop.run_callback(hub.handle_system_error, type(error), error)
        else:
            self._on_error(error)
