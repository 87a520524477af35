"""Makes a call for another client, for a gateway.

`forward` blocks, as `call_tool` does. The reader queues the call's progress, logs and questions,
and the thread or greenlet that called `forward` passes them to the `GatewayCaller`, in order.
`attribution.py` decides which call a log or a question belongs to.
"""

from __future__ import annotations

from collections.abc import Hashable
from time import monotonic
from typing import Callable, Protocol

from mcpgreen.client.core import lists
from mcpgreen.client.core.calls import ClientCall
from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.requests import ServerRequest
from mcpgreen.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    CapabilityError,
    RequestTimeout,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import (
    LOG_LEVELS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_VERSION,
    as_text,
    drop_none,
    object_at,
)
from mcpgreen.protocol.tasks import TASKS
from mcpgreen.runtime.waiting import Event

_MAX_UNREAD = 10_000
_APPS = "io.modelcontextprotocol/ui"
# These describe the caller's request to the gateway, and would be false in ours to the server.
_UNFORWARDED_PARAMS = ("inputResponses", "requestState", "task", "_meta")
_UNFORWARDED_META = (
    "progressToken",
    META_VERSION,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
)


class GatewayCaller(Protocol):
    """The client that a request is forwarded for."""

    @property
    def key(self) -> Hashable:
        """Equal for two calls of one client."""

    @property
    def capabilities(self) -> Json:
        """What that client declared."""

    @property
    def log_level(self) -> str | None:
        """The least severe level that it wants, or None for no logs."""

    def progress(self, done: float, total: float | None, message: str | None, /) -> None:
        """Pass on a progress report."""

    def become_task(self) -> None:
        """Note that the server has answered with a task."""

    def log(self, params: Json, /) -> None:
        """Pass on the params of a `notifications/message`."""

    def ask(self, questions: dict[str, Json], withdrawn: Event, /) -> dict[str, Json]:
        """Return each question's result under its key. `withdrawn` is set if none is wanted now.

        An RpcError becomes the answer that a handshake-era server gets.
        """


def forward(
    connector: Connector,
    method: str,
    params: Json,
    caller: GatewayCaller,
    timeout: float | None = None,
) -> Json:
    """Make a call for `caller`, through the client's extensions, and return its result."""
    passed = {name: value for name, value in params.items() if name not in _UNFORWARDED_PARAMS}
    given_meta = object_at(params, "_meta")
    meta = {name: value for name, value in given_meta.items() if name not in _UNFORWARDED_META}
    if meta:
        passed["_meta"] = meta

    def send(params: Json | None) -> Json:
        _ask_for_logs(connector, caller)
        if method == "tools/call":
            lists.learn_task_support(connector, connector.connected(), str(passed.get("name")))
        return _ForwardedCall(connector, method, params, caller, timeout).run()

    return connector.options.callbacks.extensions.run(method, passed, send)


def _ask_for_logs(connector: Connector, caller: GatewayCaller) -> None:
    level = caller.log_level
    if level is not None:
        connector.with_subscriber(lambda subscriber: subscriber.lower_log_level(level))


class _ForwardedCall(ClientCall):
    """A call whose progress, logs and questions go to a gateway's caller, by one queue of jobs."""

    wants_progress = True
    # Why a question could not be put to the caller, which explains an error from the server.
    _capability_error: CapabilityError | None = None
    _has_returned = False
    _questions_asked = 0

    def __init__(
        self,
        connector: Connector,
        method: str,
        params: Json | None,
        caller: GatewayCaller,
        timeout: float | None,
    ) -> None:
        super().__init__(connector, method, params, timeout, caller.progress)
        self.caller_key = caller.key
        self.on_task = lambda *_: caller.become_task()
        self._caller = caller
        self._log_level = caller.log_level

    def run(self) -> Json:
        """Make the call, and pass on what the server sends until its result comes."""
        try:
            return self.start().raw_result()
        except RpcError as error:
            if self._capability_error is not None and self._outcomes[:1] == [error]:
                raise self._capability_error from error
            raise
        finally:
            self._has_returned = True
            self.caller_jobs.jobs.clear()
            self._refuse_unanswerable_questions()

    def on_log(self, params: Json) -> None:
        severity = LOG_LEVELS.get(as_text(params.get("level")), LOG_LEVELS["info"])
        if self._log_level is not None and severity >= LOG_LEVELS[self._log_level]:
            self._queue_unless_full(lambda: self._caller.log(params))

    def on_question(self, question: ServerRequest) -> bool:
        self.caller_jobs.add(lambda: self._relay(question))
        # The call may have ended on another thread since the session chose it.
        self._refuse_unanswerable_questions()
        return True

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        super().settle(value, error)
        self._refuse_unanswerable_questions()

    def _wait_for_task_result(self, params: Json) -> Json:
        return forward(self._connector, "tasks/result", params, self._caller, timeout=0)

    def _queue_progress(self, done: float, total: float | None, message: str | None) -> None:
        self._queue_unless_full(lambda: self._caller.progress(done, total, message))

    def _queue_unless_full(self, job: Callable[[], None]) -> None:
        if len(self.caller_jobs.jobs) < _MAX_UNREAD:
            self.caller_jobs.add(job)

    def _run_off_reader(self, job: Callable[[], None]) -> None:
        self.caller_jobs.add(job)

    def _renew_session(self) -> Json:
        _ask_for_logs(self._connector, self._caller)
        return super()._renew_session()

    def _send(self, answers: Json) -> None:
        if self.session.stateless:
            meta = {**self.session.request_meta, META_LOG_LEVEL: self._log_level}
            meta[META_CAPABILITIES] = _merge_capabilities(
                meta[META_CAPABILITIES], self._caller.capabilities
            )
            self.stateless_meta = drop_none(**meta)
        super()._send(answers)

    def _answer(self, questions: dict[str, Json]) -> dict[str, Json]:
        """Answer a stateless round: by the client's own callbacks, or else by the caller."""
        callbacks = self._connector.options.callbacks
        own = {
            key: question
            for key, question in questions.items()
            if callbacks.can_answer(as_text(question.get("method")), object_at(question, "params"))
        }
        results = super()._answer(own)
        others = {key: questions[key] for key in questions if key not in own}
        if others:
            results.update(self._ask(others, Event()))
        return results

    def _relay(self, question: ServerRequest) -> None:
        """Put a request from the server to the caller. If this raises, `run` refuses it."""
        if question.withdrawn.is_set:
            return
        self._questions_asked += 1
        key = f"question-{self._questions_asked}"
        asked = {key: {"method": question.method, "params": question.params}}
        try:
            result = self._ask(asked, question.withdrawn).get(key)
            if not isinstance(result, dict):
                raise RpcError(INTERNAL_ERROR, "The caller gave no answer.")
            self.session.answer(question, result)
        except CapabilityError as error:
            # The server could not know what this caller lacks, and may manage without.
            self._capability_error = error
            self.session.answer(question, RpcError(INVALID_REQUEST, str(error)))
        except RpcError as error:
            self.session.answer(question, error)

    def _ask(self, questions: dict[str, Json], withdrawn: Event) -> dict[str, Json]:
        """Put questions to the caller, and withdraw them if the session is lost meanwhile.

        The time that the caller takes counts towards no timeout.
        """
        began = monotonic()
        health = self.session.health
        health.loss_events.add(withdrawn)
        if health.end_reason is not None:
            withdrawn.set()
        try:
            return self._caller.ask(questions, withdrawn)
        except RequestTimeout:
            if not withdrawn.is_set:
                raise
            # No answer is wanted now, so the lack of one must not hide how the call ends.
            return {}
        finally:
            health.loss_events.discard(withdrawn)
            self._heard_at = monotonic()
            self._max_timeout += self._heard_at - began

    def _refuse_unanswerable_questions(self) -> None:
        """Refuse each question that this call can no longer pass on, or that no call needs."""
        for question in list(self.session.open_questions.values()):
            calls = question.calls
            if self in calls and (
                (self._has_returned and calls[-1] is self)
                or all(isinstance(call, ClientCall) and call.ended.is_set for call in calls)
            ):
                reason = "The call that this question was passed to has ended."
                self.session.answer(question, RpcError(INTERNAL_ERROR, reason))
                question.withdrawn.set()


def _merge_capabilities(own: Json, callers: Json) -> Json:
    """Add to the client's own capabilities those of the caller that can cross a gateway."""
    kinds = ("elicitation", "sampling", "roots")
    merged = {kind: callers[kind] for kind in kinds if type(callers.get(kind)) is dict} | own
    if "elicitation" in own and type(callers.get("elicitation")) is dict:
        # An empty object means forms alone.
        merged["elicitation"] = {**(callers["elicitation"] or {"form": {}}), **own["elicitation"]}
    extensions = dict(merged.pop("extensions", {}))
    callers_extensions = object_at(callers, "extensions")
    if TASKS not in callers_extensions:
        # A tool that requires tasks must be able to refuse a caller that has none.
        extensions.pop(TASKS, None)
    if callers_extensions.get(_APPS) is not None:
        extensions[_APPS] = callers_extensions[_APPS]
    return {**merged, "extensions": extensions} if extensions else merged
