"""Works out whose a server's question or log message is, when many callers share the client.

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

from mcpgreen.client.core.callbacks import Callbacks
from mcpgreen.client.core.notifications import Notifications
from mcpgreen.client.core.outgoing import Outgoing, Question
from mcpgreen.errors import INVALID_REQUEST, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import META_CALLER, RequestId, error_frame, object_at
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.table import BoundedTable

_ABANDONED_SECONDS = 30.0
_MAX_ABANDONED = 4096
_FORWARDED_QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")
_RUN_NO_HANDLER = frozenset(
    (
        *("initialize", "server/discover", "ping", "logging/setLevel"),
        *("resources/subscribe", "resources/unsubscribe", "subscriptions/listen"),
        *("tasks/get", "tasks/update", "tasks/cancel"),
        *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
    )
)


class Callers:
    """Knows the calls that the server of one session may be running."""

    def __init__(
        self,
        awaited: Mapping[int, Outgoing],
        open_questions: dict[RequestId, Question],
        notifications: Notifications,
    ) -> None:
        self._awaited = awaited
        self._open_questions = open_questions
        self._notifications = notifications
        # By request id: the caller, and until when the call counts.
        self._abandoned: BoundedTable[int, tuple[Hashable, float]] = BoundedTable(_MAX_ABANDONED)
        # Until then, a call that is not in the table counts as an unknown caller's.
        self._unknown_until = 0.0

    def note_abandoned(self, request: Outgoing, callbacks: Callbacks) -> None:
        """Remember a request that is about to stop being awaited, though it has no answer."""
        if request.method in _RUN_NO_HANDLER:
            return
        entry = (request.caller_key, monotonic() + _ABANDONED_SECONDS)
        # A client that is not mounted has no use for the table, though it may be mounted later.
        unlisted = self._abandoned.put(request.id, entry) if callbacks.forwards else [entry]
        for _, until in unlisted:
            self._unknown_until = max(self._unknown_until, until)

    def note_answered(self, request_id: int) -> None:
        """Forget an abandoned request, which the server has finished with after all."""
        self._abandoned.pop(request_id)

    def pass_question(self, question: Question, callbacks: Callbacks) -> bool:
        """Pass a question to its caller, or refuse it. Returns False if it is the client's own."""
        method = question.method
        if not callbacks.forwards or method not in _FORWARDED_QUESTIONS:
            return False
        if callbacks.handler(method, question.params) is not None:
            return False
        calls, callers = self._find(question.route)
        if calls and callers == 1:
            question = self._open_questions[question.id] = question._replace(askers=calls)
            return calls[-1].take_question(question)
        reason = "no call is in flight, so there is nobody to ask"
        if callers > 1:
            reason = "several callers share this server, and it cannot be told whose question it is"
            self._notifications.warn(f"sent {method}, which was refused: {reason}.")
        refusal = RpcError(INVALID_REQUEST, f"The gateway refused {method}: {reason}.")
        question.route.answer(error_frame(question.id, refusal))
        return True

    def pass_log(self, params: Json, route: Route, callbacks: Callbacks) -> bool:
        """Pass a log message to its caller, or to `on_stray_log` if no call can have caused it.

        Returns whether it may be meant for one of the gateway's callers.
        """
        calls, callers = self._find(route)
        if (named := object_at(params, "_meta").get(META_CALLER)) is not None:
            calls, callers = [call for call in calls if call.caller_key == named], 1
        if calls and callers == 1:
            calls[-1].take_log(params)
        elif not callers:
            for callback in callbacks.on_stray_log:
                self._notifications.later(partial(callback, params))
        is_the_clients_own = (
            callers == 1 and bool(calls) and calls[-1].caller_key is Outgoing.caller_key
        )
        return callers > 0 and not is_the_clients_own

    def _find(self, route: Route) -> tuple[list[Outgoing], int]:
        """Say who could have caused a message that came by `route`.

        Returns the calls in flight that could have, oldest first, and the number of callers.
        """
        if route.request_id is not None:
            request = self._awaited.get(int(route.request_id))
            return [] if request is None else [request], 1
        # Read before the table, since a call enters the table before it leaves `awaited`.
        calls = [r for r in list(self._awaited.values()) if r.method not in _RUN_NO_HANDLER]
        keys, now = {call.caller_key for call in calls}, monotonic()
        for request_id, (key, until) in self._abandoned.items():
            if now < until:
                keys.add(key)
            else:
                self._abandoned.pop(request_id)
        return calls, len(keys) + (now < self._unknown_until)
