"""Waiting for a call's result, and running its `on_progress` in whoever waits."""

from __future__ import annotations

import logging
from collections import deque
from time import monotonic
from typing import Any, Callable, Generic, TypeVar

from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.options import seconds
from mcpgreen.errors import MCPError, RequestCancelled, RequestTimeout
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.waiting import FOREVER, Event, Outcome

logger = logging.getLogger("mcpgreen")

T = TypeVar("T")
OnProgress = Callable[[float, "float | None", "str | None"], Any]

_MAX_UNREAD_PROGRESS = 1000
_CANCEL_SECONDS = 2.0


class PendingCall(Generic[T]):
    """A call that has been sent and not waited for. Safe from any thread."""

    # False if its caller may not wait for it until later, or ever.
    has_waiter = True
    # What is to run in the caller, made when the first comes. Only progress may be dropped.
    _inbox: deque[Callable[[], Any]] | None = None
    _reports: deque[Callable[[], Any]] | None = None
    _timer: Timer | None = None
    _keep_alive: Any = None
    _task_id: str | None = None
    # Once its task is being cancelled: that request's outcome.
    cancelling: Outcome[Any] | None = None
    # Given this call and the id, if the server answers with a task.
    on_task: Callable[[PendingCall[Any], str], Any] | None = None

    def __init__(
        self,
        connector: Connector,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: OnProgress | None,
        needs: str | None = None,
    ) -> None:
        self.session = session = connector.offering(needs) if needs else connector.connected()
        self.method = method
        self._connector = connector
        self._params = params
        self._timeout = (
            connector.options.timeout if timeout is None else seconds("timeout", timeout)
        )
        self._own_timeout = timeout
        self._on_progress: Any = on_progress
        self._generation = fork.generation
        self._notifications_before = session.notifications.count
        self.ended = Event()
        # The first outcome to be appended is the one that counts.
        self._outcomes: list[Json | BaseException] = []

    @property
    def task_id(self) -> str | None:
        """Wait for the server's answer, and return the id of its task, or None if it is no task."""
        if self._generation == fork.generation:
            self._wait(FOREVER, for_an_id=True)
        return self._task_id

    def result(self, timeout: float | None = None) -> T:
        """Wait for the result, running `on_progress` meanwhile.

        If `timeout` passes first, this raises RequestTimeout and the call goes on.
        """
        return self._parse(self.raw_result(timeout))

    def done(self) -> bool:
        """Deliver any progress, and say whether `result()` would return or raise at once."""
        self._run_inbox()
        return self.ended.is_set

    def cancel(self) -> bool:
        """Tell the server to stop; `result()` then raises RequestCancelled. False if too late."""
        if not self._abort(RequestCancelled(f"The call to {self._label} was cancelled.")):
            return False
        if self.cancelling is not None:
            # The program may be about to exit, and the task would outlive it.
            self.cancelling.ready.wait(_CANCEL_SECONDS)
            if (error := self.cancelling.error) is not None:
                logger.warning("The task was not cancelled, and may still be running. %s", error)
        return True

    def raw_result(self, timeout: float | None = None) -> Json:
        """Wait for the result as JSON. Whatever interrupts the wait cancels the call."""
        give_up_at = FOREVER if timeout is None else monotonic() + timeout
        if self._generation != fork.generation and not self._outcomes:
            raise self.session.connection.failure("belongs to the process that made this call")
        try:
            self._wait(give_up_at)
        except BaseException:
            self.cancel()
            raise
        if not self._outcomes:
            raise RequestTimeout(f"{self._label} has not answered yet. The call is still running.")
        if self.session.notifications.count != self._notifications_before:
            self._notifications_before = self.session.notifications.count
            self.session.notifications.catch_up()
        outcome = self._outcomes[0]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def detach(self, client: Any, parse: Callable[[Json], T]) -> PendingCall[T]:
        """Keep the timeout running, and `client` from being closed, though nobody may ever wait."""
        self._keep_alive = client
        self._parse: Callable[[Json], T] = parse
        self._watch_clock()
        return self

    @property
    def _label(self) -> str:
        name = (self._params or {}).get("name")
        return f"{self.method} {name}" if name else self.method

    def _check_clock(self, now: float) -> float:
        """End the call if its time is up. Returns the seconds until that should be asked again."""
        return FOREVER

    def _watch_clock(self) -> None:
        if not self._outcomes and (left := self._check_clock(monotonic())) < FOREVER:
            self._timer = self.session.connection.reactor.call_later(left, self._watch_clock)
            if self._outcomes:
                self._timer.cancel()

    def _stop(self, reason: str) -> None:
        """Stop the work of a call that has been cancelled or has timed out."""
        raise NotImplementedError

    def _take_task_id(self, task_id: str) -> None:
        self._task_id = task_id
        # A job, so that no waiter can miss it.
        self._post(lambda: self.on_task and self.on_task(self, task_id))

    def _wait(self, give_up_at: float, for_an_id: bool = False) -> None:
        scope, ended = current_scope.get(), self.ended
        while True:
            has_ended = ended.is_set or (for_an_id and self._task_id is not None)
            if self._inbox or self._reports:
                self._run_inbox()
            if has_ended or (now := monotonic()) >= give_up_at:
                return
            left = min(self._check_clock(now), give_up_at - now)
            if scope is None:
                ended.wait_once(left, self._has_jobs)
            else:
                scope.wait_once(ended, left, self._has_jobs)

    def _post(self, job: Callable[[], Any]) -> None:
        vars(self).setdefault("_inbox", deque()).append(job)
        self.ended.wake()

    def _has_jobs(self) -> bool:
        return bool(self._inbox or self._reports)

    def _run_inbox(self) -> None:
        while jobs := self._inbox or self._reports:
            try:
                job = jobs.popleft()
            except IndexError:
                continue
            job()

    def _post_progress(self, done: float, total: float | None, message: str | None) -> None:
        """Queue a progress report for the caller."""

        def report() -> None:
            try:
                self._on_progress(done, total, message)
            except Exception as error:
                failures = self.session.options.callbacks.failures
                failures.log(logging.ERROR, "on_progress failed for %s.", self._label, error=error)

        vars(self).setdefault("_reports", deque(maxlen=_MAX_UNREAD_PROGRESS)).append(report)
        self.ended.wake()

    def _abort(self, error: MCPError) -> bool:
        if self._outcomes or self._generation != fork.generation:
            return False
        client = self._keep_alive
        self._end(error)
        self._stop(str(error))
        if self.cancelling is not None:
            # A client that nothing refers to is closed, and this one has yet to tell the server.
            self.cancelling.ready.when_set(lambda: client)
        return self._outcomes[0] is error

    def _end(self, outcome: Json | BaseException) -> None:
        self._outcomes.append(outcome)
        self._keep_alive = None
        if self._timer is not None:
            self._timer.cancel()
        self.ended.set()
