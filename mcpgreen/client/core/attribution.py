"""Finds the caller that a server's question or log message is for, when a gateway shares a client.

Neither says which request it comes from. Over HTTP, one that arrives on a request's own response
belongs to that request. Otherwise it could come from any call that the server may still be running:
one in flight, or one that the client gave up on recently and that has not been answered. Only if
all of those have the same caller is it that caller's. One caller must never see what is another's.

Any thread may call any method, and none waits.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from time import monotonic
from typing import NamedTuple

from mcpgreen.client.core.notifications import Notifications
from mcpgreen.client.core.options import Options
from mcpgreen.client.core.requests import ClientRequest, ServerRequest
from mcpgreen.errors import INVALID_REQUEST, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import META_CALLER, RequestId, error_frame, object_at
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.boundedtable import BoundedTable

_ABANDONED_SECONDS = 30.0
_MAX_ABANDONED = 4096
_FORWARDED_QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")
# These run none of a server's handlers, and so cause no question or log message.
_METHODS_WITHOUT_HANDLERS = {
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "tasks/get",
    "tasks/update",
    "tasks/cancel",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
}


class _AbandonedCall(NamedTuple):
    caller_key: Hashable
    # Until then, the server is taken to be running it still.
    until: float


class CallAttribution:
    """Knows the calls that the server of one session may be running, and whose they are."""

    def __init__(
        self,
        options: Options,
        awaited: Mapping[int, ClientRequest],
        open_questions: dict[RequestId, ServerRequest],
        notifications: Notifications,
    ) -> None:
        self._options = options
        self._awaited = awaited
        self._open_questions = open_questions
        self._notifications = notifications
        self._abandoned: BoundedTable[int, _AbandonedCall] = BoundedTable(_MAX_ABANDONED)
        # Until then, the server may be running a call that is not in the table.
        self._unknown_until = 0.0

    def note_abandoned(self, request: ClientRequest) -> None:
        """Remember a request that is about to stop being awaited, though it has no answer."""
        if request.method in _METHODS_WITHOUT_HANDLERS:
            return
        call = _AbandonedCall(request.caller_key, monotonic() + _ABANDONED_SECONDS)
        # A client that is not mounted has no use for the table, though it may be mounted later.
        is_mounted = self._options.callbacks.forwards
        for dropped in self._abandoned.put(request.id, call) if is_mounted else [call]:
            self._unknown_until = max(self._unknown_until, dropped.until)

    def note_answered(self, request_id: int) -> None:
        """Forget an abandoned request, which the server has finished with after all."""
        self._abandoned.pop(request_id)

    def forward_question(self, question: ServerRequest) -> bool:
        """Pass a question to its caller, or refuse it. Returns False if it is the client's own."""
        callbacks = self._options.callbacks
        method = question.method
        is_forwarded = callbacks.forwards and method in _FORWARDED_QUESTIONS
        if not is_forwarded or callbacks.can_answer(method, question.params):
            return False
        calls, caller_count = self._possible_causes(question.route)
        if calls and caller_count == 1:
            question = self._open_questions[question.id] = question._replace(calls=calls)
            return calls[-1].on_question(question)
        reason = "no call is in flight, so there is nobody to ask"
        if caller_count > 1:
            reason = "several callers share this server, and it cannot be told whose question it is"
            self._notifications.warn(f"sent {method}, which was refused: {reason}.")
        refusal = RpcError(INVALID_REQUEST, f"The gateway refused {method}: {reason}.")
        question.route.answer(error_frame(question.id, refusal))
        return True

    def forward_log(self, params: Json, route: Route) -> bool:
        """Pass a log message to its caller, or to `on_stray_log` if no call can have caused it.

        Returns whether it may be meant for one of the gateway's callers.
        """
        calls, caller_count = self._possible_causes(route)
        named_caller = object_at(params, "_meta").get(META_CALLER)
        if named_caller is not None:
            calls = [call for call in calls if call.caller_key == named_caller]
            caller_count = 1
        if calls and caller_count == 1:
            calls[-1].on_log(params)
            return calls[-1].caller_key is not ClientRequest.caller_key
        if caller_count == 0:
            for callback in self._options.callbacks.on_stray_log:
                self._notifications.enqueue(partial(callback, params))
        return caller_count > 0

    def _possible_causes(self, route: Route) -> tuple[list[ClientRequest], int]:
        """Say who could have caused a message that came by `route`.

        Returns the calls in flight that could have, oldest first, and the number of callers.
        """
        if route.request_id is not None:
            request = self._awaited.get(int(route.request_id))
            return ([] if request is None else [request]), 1
        # Read before the table, since a call enters the table before it leaves `awaited`.
        in_flight = list(self._awaited.values())
        calls = [call for call in in_flight if call.method not in _METHODS_WITHOUT_HANDLERS]
        keys = {call.caller_key for call in calls}
        now = monotonic()
        for request_id, abandoned in self._abandoned.items():
            if now < abandoned.until:
                keys.add(abandoned.caller_key)
            else:
                self._abandoned.pop(request_id)
        if now < self._unknown_until:
            keys.add(object())  # It stands for an unknown caller.
        return calls, len(keys)
