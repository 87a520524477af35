"""Follows a call that the server has answered with a task, until the task ends.

Each look at the task is a short job of its own, between timers, so a waiting task holds no thread.
It speaks the tasks extension, and the earlier tasks of 2025-11-25.
"""

from __future__ import annotations

import contextlib
from time import monotonic
from typing import Any, Callable, Protocol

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
from mcpgreen.protocol.tasks import ENDED, META_PROGRESS

_POLL_MS, _LEAST_POLL_MS, _MOST_POLL_MS = 1000, 20, 60_000
_RETRY_SECONDS = (0.1, 0.5, 1, 2)
_MAX_QUESTIONS = 10_000


class Followed(Protocol):
    """What following needs of the call."""

    def ask_server(self, method: str, params: Json, is_long: bool = False) -> Json:
        """Make a request, and wait for its result."""

    def later(self, seconds: float, job: Callable[[], None]) -> None:
        """Run a job that may wait, unless the call has ended by then. Its exception ends it."""

    def answer_questions(self, questions: dict[str, Json]) -> dict[str, Json]:
        """Put a task's questions to whoever can answer them."""

    def take_progress(self, params: Json) -> None:
        """Take a progress report."""

    def finish(self, outcome: Json | BaseException) -> None:
        """End the call."""


class Following:
    """Polls one task. It gives up once its polls have failed for `patience` seconds."""

    # Whether another client began the task, and so may be there to answer its questions.
    is_taken_up = False

    def __init__(self, call: Followed, task_id: str, is_older: bool, patience: float) -> None:
        self.task_id = task_id
        self._call, self._is_older, self._patience = call, is_older, patience
        self._heard_at, self._failures = monotonic(), 0
        self._news: Any = None
        self._reports = 0
        # By key, so that nobody is asked twice.
        self._answers: dict[str, Json] = {}

    def take(self, task: Json) -> None:
        """Take what the server has said of the task, and look again when it suggests."""
        self._report(task)
        given: Any = task.get("pollInterval" if self._is_older else "pollIntervalMs")
        ms = given if type(given) in (int, float) and given >= 0 else _POLL_MS
        seconds = min(max(ms, _LEAST_POLL_MS), _MOST_POLL_MS) / 1000
        self._call.later(0 if task.get("status") in ENDED else seconds, self.look)

    def look(self) -> None:
        """Ask about the task, and act on the answer."""
        try:
            task = self._ask("tasks/get")
            self._heard_at, self._failures = monotonic(), 0
            if (outcome := self._outcome(task)) is None:
                self.take(task)
            else:
                self._call.finish(outcome)
        except MCPError as error:
            self._retry(error)

    def cancel(self) -> None:
        """Ask the server to stop the task, or raise MCPError."""
        self._ask("tasks/cancel")

    def _ask(self, method: str, **more: Any) -> Json:
        params = {"taskId": self.task_id, **more}
        return self._call.ask_server(method, params, is_long=method == "tasks/result")

    def _outcome(self, task: Json) -> Json | BaseException | None:
        status = task.get("status")
        if status == "cancelled":
            return RequestCancelled(f"The task {self.task_id:.100} was cancelled.")
        if self._is_older and status in ("input_required", *ENDED):
            # Its questions come as requests, while we wait for this.
            try:
                return self._ask("tasks/result")
            except RpcError as error:
                return error
        if status == "completed":
            result = task.get("result")
            return result if type(result) is dict else ProtocolError("The task has no result.")
        if status == "failed":
            words = task.get("statusMessage") or "The task has failed."
            return error_from_wire(task.get("error") or {"code": INTERNAL_ERROR, "message": words})
        if status == "input_required":
            return self._answer(object_at(task, "inputRequests"))
        return None if status == "working" else ProtocolError(f"A task is {as_text(status)!r:.40}.")

    def _answer(self, asked: Json) -> BaseException | None:
        if new := {key: object_at(asked, key) for key in asked if key not in self._answers}:
            if len(self._answers) >= _MAX_QUESTIONS:
                return ProtocolError(f"The task has asked more than {_MAX_QUESTIONS} questions.")
            try:
                self._answers.update(self._call.answer_questions(new))
            except MCPError as error:
                # There is no way to give the task an error, and it must not wait for ever.
                if not self.is_taken_up:
                    with contextlib.suppress(MCPError):
                        self.cancel()
                return error
            self._heard_at = monotonic()
        if answers := {key: self._answers[key] for key in asked if key in self._answers}:
            self._ask("tasks/update", inputResponses=answers)
        return None

    def _report(self, task: Json) -> None:
        numbers = value_at(task, ("_meta", META_PROGRESS))
        news = (task.get("statusMessage"), numbers)
        if news != self._news and any(news):
            self._news, self._reports = news, self._reports + 1
            counted = {"progress": self._reports, "message": news[0]}
            self._call.take_progress(numbers if type(numbers) is dict else counted)

    def _retry(self, error: MCPError) -> None:
        """Look again after a passing failure, since a task can outlast a restart or an outage."""
        is_passing = (
            error.code in (BUSY, INTERNAL_ERROR)
            if isinstance(error, RpcError)
            else isinstance(error, (ConnectionFailed, RequestTimeout))
            and getattr(error, "http_status", None) not in (401, 403)
        )
        if not is_passing:
            self._call.finish(error)
        elif monotonic() > self._heard_at + self._patience:
            advice = f"It may still be running: take it up with client.task({self.task_id!r:.100})."
            self._call.finish(RequestTimeout(f"The task cannot be followed. {advice} {error}"))
        else:
            delay = _RETRY_SECONDS[min(self._failures, len(_RETRY_SECONDS) - 1)]
            self._failures += 1
            self._call.later(delay, self.look)
