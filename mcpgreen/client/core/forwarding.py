"""Makes a call on behalf of another client, for a gateway.

`forward` blocks, as `call_tool` does. The reader queues the call's progress, logs and questions,
and the thread or greenlet that called `forward` passes them to the Caller, in order. `callers.py`
decides which call a log or a question belongs to.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from time import monotonic
from typing import Any, Callable, Protocol

from mcpgreen.client.core import lists
from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.inflight import InFlight
from mcpgreen.client.core.outgoing import Question
from mcpgreen.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    CapabilityError,
    RequestTimeout,
    RpcError,
)
from mcpgreen.protocol import messages
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LOG_LEVELS, object_at
from mcpgreen.protocol.tasks import TASKS
from mcpgreen.runtime.waiting import Event

_MAX_UNREAD = 10_000
_APPS = "io.modelcontextprotocol/ui"
# These describe the caller's request to the gateway, and would be false in ours to the server.
_OWN_PARAMS = ("inputResponses", "requestState", "task", "_meta")
_OWN_META = (
    "progressToken",
    messages.META_VERSION,
    messages.META_CAPABILITIES,
    messages.META_CLIENT_INFO,
    messages.META_LOG_LEVEL,
)


class Caller(Protocol):
    """The client on whose behalf a request is forwarded."""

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
        """Take a progress report."""

    def become_task(self) -> None:
        """Note that the server has answered with a task."""

    def log(self, params: Json, /) -> None:
        """Take the params of a `notifications/message`."""

    def ask(self, questions: dict[str, Json], withdrawn: Event, /) -> dict[str, Json]:
        """Return each question's result under its key. `withdrawn` is set if none is wanted now.

        An RpcError becomes the answer that a handshake-era server gets.
        """


def forward(
    connector: Connector, method: str, params: Json, caller: Caller, timeout: float | None = None
) -> Json:
    """Make a call for `caller`, through the client's extensions, and return its result."""
    passed = {name: value for name, value in params.items() if name not in _OWN_PARAMS}
    if meta := {k: v for k, v in object_at(params, "_meta").items() if k not in _OWN_META}:
        passed["_meta"] = meta

    def send(params: Json | None) -> Json:
        _ask_for_logs(connector, caller)
        if method == "tools/call":
            lists.learn_of_older_tasks(connector, connector.connected(), str(passed.get("name")))
        return _ForwardedCall(connector, method, params, caller, timeout).run()

    return connector.options.callbacks.extensions.run(method, passed, send)


def _ask_for_logs(connector: Connector, caller: Caller) -> None:
    if (level := caller.log_level) is not None:
        connector.tell(lambda listening: listening.lower_log_level(level))


class _ForwardedCall(InFlight):
    wants_progress = True
    # Why a question could not be put to the caller, which explains an error from the server.
    _lack: CapabilityError | None = None
    _is_over = False
    _questions_asked = 0

    def __init__(
        self,
        connector: Connector,
        method: str,
        params: Json | None,
        caller: Caller,
        timeout: float | None,
    ) -> None:
        super().__init__(connector, method, params, timeout, caller.progress)
        self.caller_key = caller.key
        self.on_task = lambda *_: caller.become_task()
        self._caller = caller
        self._log_level = caller.log_level
        # Progress and logs go here too, to keep their order. `_has_room` bounds those.
        self._inbox: deque[Callable[[], Any]] = deque()

    def run(self) -> Json:
        try:
            return self.start().raw_result()
        except RpcError as error:
            if self._lack is not None and self._outcomes[:1] == [error]:
                raise self._lack from error
            raise
        finally:
            self._is_over = True
            self._inbox.clear()
            self._refuse_orphans()

    def take_log(self, params: Json) -> None:
        if self._log_level is not None and self._has_room():
            rank = LOG_LEVELS.get(str(params.get("level")), LOG_LEVELS["info"])
            if rank >= LOG_LEVELS[self._log_level]:
                self._post(lambda: self._caller.log(params))

    def take_question(self, question: Question) -> bool:
        self._post(lambda: self._relay(question))
        # The call may have ended on another thread since the session chose it.
        self._refuse_orphans()
        return True

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        super().settle(value, error)
        self._refuse_orphans()

    def _wait_for(self, method: str, params: Json) -> Json:
        return forward(self._connector, method, params, self._caller, 0)

    def _has_room(self) -> bool:
        return len(self._inbox) < _MAX_UNREAD

    def _post_progress(self, done: float, total: float | None, message: str | None) -> None:
        if self._has_room():
            self._post(lambda: self._caller.progress(done, total, message))

    def _run_off_reader(self, job: Callable[[], Any]) -> None:
        self._post(job)

    def _move_to_new_session(self) -> Json:
        _ask_for_logs(self._connector, self._caller)
        return super()._move_to_new_session()

    def _send(self, extra: Json) -> None:
        if self.session.stateless:
            meta = {**self.session.request_meta, messages.META_LOG_LEVEL: self._log_level}
            meta[messages.META_CAPABILITIES] = _merged(
                meta[messages.META_CAPABILITIES], self._caller.capabilities
            )
            self.stateless_meta = messages.drop_none(**meta)
        super()._send(extra)

    def _answer(self, questions: dict[str, Json]) -> dict[str, Json]:
        """Answer a stateless round: by the client's own callbacks, or else by the caller."""
        callbacks = self._connector.options.callbacks
        own = {
            key: question
            for key, question in questions.items()
            if callbacks.handler(str(question.get("method")), object_at(question, "params"))
        }
        results = super()._answer(own)
        if others := {key: questions[key] for key in questions if key not in own}:
            with self.session.until_lost(Event()) as withdrawn:
                results.update(self._ask(others, withdrawn))
        return results

    def _relay(self, question: Question) -> None:
        """Put a request from the server to the caller. If this raises, `run` refuses it."""
        if question.withdrawn.is_set:
            return
        self._questions_asked += 1
        key = f"question-{self._questions_asked}"
        asked = {key: {"method": question.method, "params": question.params}}
        outcome: Json | RpcError
        try:
            with self.session.until_lost(question.withdrawn):
                result = self._ask(asked, question.withdrawn).get(key)
            unanswered = RpcError(INTERNAL_ERROR, "The caller gave no answer.")
            outcome = result if isinstance(result, dict) else unanswered
        except CapabilityError as error:
            # The server could not know what this caller lacks, and may manage without.
            self._lack, outcome = error, RpcError(INVALID_REQUEST, str(error))
        except RpcError as error:
            outcome = error
        self.session.answer(question, outcome)

    def _ask(self, questions: dict[str, Json], withdrawn: Event) -> dict[str, Json]:
        began = monotonic()
        try:
            return self._caller.ask(questions, withdrawn)
        except RequestTimeout:
            if not withdrawn.is_set:
                raise
            # No answer is wanted now, so the lack of one must not hide how the call ends.
            return {}
        finally:
            self._heard_at = monotonic()
            self._ceiling += self._heard_at - began

    def _refuse_orphans(self) -> None:
        """Refuse each question that this call can no longer pass on, or that no call needs."""
        for question in list(self.session.open_questions.values()):
            askers = question.askers
            if self in askers and (
                (self._is_over and askers[-1] is self)
                or all(isinstance(call, InFlight) and call.ended.is_set for call in askers)
            ):
                reason = "The call that this question was passed to has ended."
                self.session.answer(question, RpcError(INTERNAL_ERROR, reason))
                question.withdrawn.set()


def _merged(own: Json, callers: Json) -> Json:
    """Add to the client's own capabilities those of the caller that can cross a gateway."""
    kinds = ("elicitation", "sampling", "roots")
    merged = {**{kind: callers[kind] for kind in kinds if type(callers.get(kind)) is dict}, **own}
    if "elicitation" in own and type(callers.get("elicitation")) is dict:
        # An empty object means forms alone.
        merged["elicitation"] = {**(callers["elicitation"] or {"form": {}}), **own["elicitation"]}
    ours, theirs = object_at(own, "extensions"), object_at(callers, "extensions")
    # A tool that requires tasks must be able to refuse a caller that has none.
    extensions = {name: each for name, each in ours.items() if name != TASKS or TASKS in theirs}
    if theirs.get(_APPS) is not None:
        extensions[_APPS] = theirs[_APPS]
    merged.pop("extensions", None)
    return {**merged, "extensions": extensions} if extensions else merged
