"""`PendingCall`: waiting for a call's result, and running its `on_progress` in whoever waits.

The subclasses make the call: `ClientCall` directly, and `BackgroundCall` through extensions.
"""

from __future__ import annotations

import logging
from time import monotonic
from typing import Any, Callable, Generic, TypeVar, cast

from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.options import parse_timeout
from mcpgreen.errors import MCPError, RequestCancelled, RequestTimeout
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.waiting import FOREVER, Event, Outcome

T = TypeVar("T")
OnProgress = Callable[[float, "float | None", "str | None"], Any]

_MAX_UNREAD_PROGRESS = 1000
_CANCEL_SECONDS = 2.0


class PendingCall(Generic[T]):
    """A call that has been sent and not waited for. Safe from any thread."""

    _timer: Timer | None = None
    # The Client of a detached call, which would be closed if nothing referred to it.
    _client: object = None
    _task_id: str | None = None
    # Once its task is being cancelled, the outcome of that request.
    task_cancellation: Outcome[None] | None = None
    # Runs in the caller with this call and the task's id, if the server answers with a task.
    on_task: Callable[[PendingCall[Any], str], object] | None = None

    def __init__(
        self,
        connector: Connector,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: OnProgress | None,
        capability: str | None = None,
    ) -> None:
        self.session = connector.require(capability) if capability else connector.connected()
        self.method = method
        self._connector = connector
        self._params = params
        self._given_timeout = timeout
        self._timeout = connector.options.timeout if timeout is None else parse_timeout(timeout)
        self._progress_callback = on_progress
        self._generation = fork.generation
        self._notifications_seen = self.session.notifications.count
        self.ended = Event()
        self.caller_jobs = CallerJobs(self.ended)
        # A response, a timeout and a cancellation may race. The first to be appended counts.
        self._outcomes: list[Json | BaseException] = []

    @property
    def task_id(self) -> str | None:
        """Wait for the server's answer, and return the id of its task, or None if it is no task."""
        if self._generation == fork.generation:
            self.caller_jobs.wait(lambda: 0 if self._task_id else self._check_timeout())
        return self._task_id

    def result(self, timeout: float | None = None) -> T:
        """Wait for the result, running `on_progress` meanwhile.

        If `timeout` passes first, this raises RequestTimeout and the call goes on.
        """
        return self._parse(self.raw_result(timeout))

    def done(self) -> bool:
        """Deliver any progress, and say whether `result()` would return or raise at once."""
        self.caller_jobs.run_queued()
        return self.ended.is_set

    def cancel(self) -> bool:
        """Tell the server to stop; `result()` then raises RequestCancelled. False if too late."""
        if not self._abort(RequestCancelled(f"The call to {self._label} was cancelled.")):
            return False
        if self.task_cancellation is not None:
            # The program may be about to exit, and the task would outlive it.
            self.task_cancellation.ready.wait(_CANCEL_SECONDS)
            if self.task_cancellation.error is not None:
                self.session.options.warn(
                    "The task was not cancelled, and may still be running. %s",
                    self.task_cancellation.error,
                )
        return True

    def raw_result(self, timeout: float | None = None) -> Json:
        """Wait for the result as JSON. Whatever interrupts the wait cancels the call."""
        if self._generation != fork.generation and not self._outcomes:
            raise self.session.connection.failure("belongs to the process that made this call")
        try:
            if timeout is None:
                self.caller_jobs.wait(self._check_timeout)
            else:
                deadline = monotonic() + timeout
                self.caller_jobs.wait(lambda: min(self._check_timeout(), deadline - monotonic()))
        except BaseException:
            self.cancel()
            raise
        if not self._outcomes:
            raise RequestTimeout(f"{self._label} has not answered yet. The call is still running.")
        if self.session.notifications.count != self._notifications_seen:
            self._notifications_seen = self.session.notifications.count
            self.session.notifications.flush()
        outcome = self._outcomes[0]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def detach(self, client: object, parse: Callable[[Json], T]) -> PendingCall[T]:
        """Keep the timeout running, and `client` from being closed, though nobody may ever wait."""
        self._client = client
        self._parse: Callable[[Json], T] = parse
        self._watch_timeout()
        return self

    @property
    def _label(self) -> str:
        name = (self._params or {}).get("name")
        return f"{self.method} {name}" if name else self.method

    def _check_timeout(self) -> float:
        """End the call if its time is up. Returns the seconds until it should be checked again."""
        return FOREVER

    def _stop(self, reason: str) -> None:
        """Stop the work of a call that has been cancelled or has timed out."""
        raise NotImplementedError

    def _watch_timeout(self) -> None:
        seconds = FOREVER if self._outcomes else self._check_timeout()
        if seconds < FOREVER:
            self._timer = self.session.connection.reactor.call_later(seconds, self._watch_timeout)
            if self._outcomes:
                self._timer.cancel()

    def _set_task_id(self, task_id: str) -> None:
        self._task_id = task_id
        # A job is also what wakes whoever waits for the id of a submitted call.
        if self.on_task or not self.caller_jobs.has_waiter:
            self.caller_jobs.add(lambda: self.on_task and self.on_task(self, task_id))

    def _queue_progress(self, done: float, total: float | None, message: str | None) -> None:
        """Have the caller's `on_progress` called with a report."""

        def report() -> None:
            try:
                cast(OnProgress, self._progress_callback)(done, total, message)
            except Exception as error:
                failures = self.session.options.callbacks.failures
                failures.log(logging.ERROR, "on_progress failed for %s.", self._label, error=error)

        self.caller_jobs.add_droppable(report, _MAX_UNREAD_PROGRESS)

    def _abort(self, error: MCPError) -> bool:
        """End the call with `error`, and stop its work. Returns False if it had ended already."""
        if self._outcomes or self._generation != fork.generation:
            return False
        client = self._client
        self._end(error)
        self._stop(str(error))
        if self.task_cancellation is not None:
            # The client must stay open until it has told the server.
            self.task_cancellation.ready.when_set(lambda: client)
        return self._outcomes[0] is error

    def _end(self, outcome: Json | BaseException) -> None:
        self._outcomes.append(outcome)
        self._client = None
        if self._timer is not None:
            self._timer.cancel()
        self.ended.set()
