"""Follows a call that the server has answered with a task, until the task ends.

Polls are sent by timers, and their answers are mostly acted on by the reader, so a waiting task
holds no thread.
It speaks the tasks extension, and the earlier tasks of 2025-11-25.

A server is polled as often as it suggests. Two things bring a task's end or question sooner, with
no more polls than that. A server of ours offers to *hold* a poll, which is then sent at the start
of the pause, and answered early if there is news. Any server may send a notification of the status.
"""

from __future__ import annotations

import contextlib
import math
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from mcpgreen.client.core.session import cancel_task
from mcpgreen.client.transports.connection import http_status_of
from mcpgreen.client.transports.health import Backoff
from mcpgreen.errors import (
    BUSY,
    INTERNAL_ERROR,
    ConnectionFailed,
    MCPError,
    ProtocolError,
    RequestCancelled,
    RequestTimeout,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import as_text, error_from_wire, object_at, value_at
from mcpgreen.protocol.tasks import ENDED, MAX_HOLD_SECONDS, META_HOLD, META_PROGRESS

if TYPE_CHECKING:
    from mcpgreen.client.core.calls import ClientCall

_DEFAULT_POLL_MS = 1000
_MIN_POLL_MS = 20
_MAX_POLL_MS = 60_000
# After a poll that failed.
_POLL_BACKOFF = Backoff(0.1, 2)
_MAX_QUESTIONS = 10_000
# For each session. A held poll costs the server a greenlet, and over HTTP it costs us threads.
_MAX_HELD_POLLS = 32


class TaskPoller:
    """Polls one task, and ends `call` when the task ends.

    Unless `stateless`, it is a task of 2025-11-25. `is_ours` says that this call began it. The
    poller gives up once its polls have failed for `timeout` seconds. Of its public methods, only
    `cancel` waits.
    """

    def __init__(
        self, call: ClientCall, task_id: str, stateless: bool, is_ours: bool, timeout: float
    ) -> None:
        self._call = call
        self._task_id = task_id
        self._is_older = not stateless
        self._is_ours = is_ours
        self._timeout = timeout
        self._heard_at = monotonic()
        self._failures = self._reports = 0
        # The status message and the progress that were last reported.
        self._reported: tuple[Any, Any] = (None, None)
        # By key, so that nobody is asked twice.
        self._answers: dict[str, Json] = {}
        # When the next poll is due, by the interval that the server suggested before the last.
        self._due_at = 0.0
        # Holds a token while a pause lasts. Whoever takes that, a timer or a notification, polls.
        self._pause: list[None] = []
        # The `held_polls` of the session that it last joined.
        self._held: set[object] = set()

    def schedule_poll(self, task: Json) -> None:
        """Report the progress in a task's state, and poll again when it suggests."""
        self._report_progress(task)
        interval: Any = task.get("pollInterval" if self._is_older else "pollIntervalMs")
        if not (type(interval) in (int, float) and interval >= 0):
            interval = _DEFAULT_POLL_MS
        seconds = min(max(interval, _MIN_POLL_MS), _MAX_POLL_MS) / 1000
        if task.get("status") in ENDED:
            self.poll()
        elif value_at(task, ("_meta", META_HOLD)) is True:
            # If the server did not hold the last poll to its end, the rest of that pause is ours.
            self._call.call_later(self._due_at - monotonic(), partial(self._poll_held, seconds))
        else:
            self._poll_after(seconds)

    def on_status(self, task: Json) -> None:
        """Cut a pause short if a notification says that the task has ended or asks."""
        if task.get("status") in ("input_required", *ENDED):
            self._call.call_later(0, partial(self._end_pause, self._pause))

    def _poll_after(self, seconds: float) -> None:
        self._due_at = 0
        self._pause = [None]
        self._call.call_later(seconds, partial(self._end_pause, self._pause))

    def _end_pause(self, pause: list[None]) -> None:
        try:
            pause.pop()
        except IndexError:
            return
        self.poll()

    def _poll_held(self, seconds: float) -> None:
        """Have the server wait out a pause, unless it is holding too many of our polls."""
        self._held = held = self._call.session.held_polls
        held.add(self)
        if len(held) > _MAX_HELD_POLLS:
            held.discard(self)
            self._poll_after(seconds)
            return
        self._due_at = monotonic() + seconds
        # It must end well before the request, or the call, would time out.
        hold = min(seconds, MAX_HOLD_SECONDS, self._call.longest_hold())
        self.poll(_meta={META_HOLD: math.ceil(hold * 1000)})

    def poll(self, **params: Any) -> None:
        """Ask for the task's state, which is acted on when it comes."""
        self._call.poll_task({"taskId": self._task_id, **params}, self._on_polled)

    def on_call_ended(self) -> None:
        """Give up the place of a poll that is held."""
        self._held.discard(self)

    def _on_polled(self, task: Json | BaseException) -> None:
        self._held.discard(self)
        if isinstance(task, MCPError):
            self._retry(task)
            return
        if isinstance(task, BaseException):
            raise task
        self._heard_at = monotonic()
        self._failures = 0
        status = task.get("status")
        if status == "input_required" or (self._is_older and status in ENDED):
            # These take further requests, and the user's callbacks.
            self._call.run_off_reader(partial(self._act_on, task))
        else:
            self._act_on(task)

    def _act_on(self, task: Json) -> None:
        try:
            outcome = self._outcome(task)
            if outcome is None:
                self.schedule_poll(task)
            else:
                self._call.finish(outcome)
        except MCPError as error:
            self._retry(error)

    def cancel(self) -> None:
        """Ask the server to stop the task, or raise MCPError."""
        cancel_task(self._task_id, self._call.request_about_task)

    def _request(self, method: str, **params: Any) -> Json:
        return self._call.request_about_task(method, {"taskId": self._task_id, **params})

    def _outcome(self, task: Json) -> Json | BaseException | None:
        """Return the result or the error that a task has ended with, or None if it goes on."""
        status = task.get("status")
        if status == "cancelled":
            return RequestCancelled(f"The task {self._task_id:.100} was cancelled.")
        if self._is_older and status in ("input_required", *ENDED):
            # Its questions come as requests, while we wait for this.
            try:
                return self._request("tasks/result")
            except RpcError as error:
                return error
        if status == "completed":
            result = task.get("result")
            return result if type(result) is dict else ProtocolError("The task has no result.")
        if status == "failed":
            message = task.get("statusMessage") or "The task has failed."
            return error_from_wire(
                task.get("error") or {"code": INTERNAL_ERROR, "message": message}
            )
        if status == "input_required":
            return self._answer(object_at(task, "inputRequests"))
        return None if status == "working" else ProtocolError(f"A task is {as_text(status)!r:.40}.")

    def _answer(self, asked: Json) -> BaseException | None:
        """Answer a task's questions. Returns the error if one cannot be answered."""
        new = {key: object_at(asked, key) for key in asked if key not in self._answers}
        if new:
            if len(self._answers) >= _MAX_QUESTIONS:
                return ProtocolError(f"The task has asked more than {_MAX_QUESTIONS} questions.")
            try:
                self._answers.update(self._call.answer_questions(new))
            except MCPError as error:
                # There is no way to give the task an error, and it must not wait for ever. But
                # if another client began it, that one may be there to answer.
                if self._is_ours:
                    with contextlib.suppress(MCPError):
                        self.cancel()
                return error
            self._heard_at = monotonic()
            # What follows an answer may come at once.
            self._due_at = 0
        answers = {key: self._answers[key] for key in asked if key in self._answers}
        if answers:
            self._request("tasks/update", inputResponses=answers)
        return None

    def _report_progress(self, task: Json) -> None:
        message = task.get("statusMessage")
        progress = value_at(task, ("_meta", META_PROGRESS))
        if (message or progress) and (message, progress) != self._reported:
            self._reported = (message, progress)
            self._reports += 1
            if type(progress) is not dict:
                progress = {"progress": self._reports, "message": message}
            self._call.on_progress(progress)

    def _retry(self, error: MCPError) -> None:
        """Poll again after a transient failure, since a task can outlast a restart or an outage."""
        is_busy = isinstance(error, RpcError) and error.code in (BUSY, INTERNAL_ERROR)
        is_away = isinstance(error, (ConnectionFailed, RequestTimeout))
        if not (is_busy or is_away) or http_status_of(error) in (401, 403):
            self._call.finish(error)
        elif monotonic() > self._heard_at + self._timeout:
            advice = (
                f"It may still be running: take it up with client.task({self._task_id!r:.100})."
            )
            self._call.finish(RequestTimeout(f"The task cannot be followed. {advice} {error}"))
        else:
            self._failures += 1
            self._call.call_later(_POLL_BACKOFF.delay(self._failures - 1), self.poll)
