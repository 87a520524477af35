"""One request from a client, and the way back to that client."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import TRACE_KEYS, RequestId, notification_frame, object_at
from mcpgreen.rpc.endpoint import Asker
from mcpgreen.rpc.route import Route
from mcpgreen.server.core.era import Peer
from mcpgreen.server.core.listeners import Listener


class Sender(Protocol):
    """What a request needs of the session that it came in."""

    number: int
    # Tells clients apart for rate limits, where no token does.
    key: str
    can_hear: bool
    listener: Listener

    def waiting_for_answer(self, route: Route) -> AbstractContextManager[None]:
        """Enter this while a question is open on `route`. It may refuse, with a ToolError."""

    def expect(self, asker: Asker) -> int:
        """Return an id for a request to the client, whose response will go to `asker`."""

    def forget(self, request_id: RequestId) -> bool:
        """Stop waiting for a response. Returns whether it was still to come."""

    def answer(self, request: Request, frame: bytes | None, error_code: int) -> None:
        """Conclude a request, with no frame if it was cancelled."""

    def is_in_flight(self, request_id: RequestId) -> bool:
        """Whether a request of the client's is still to be answered."""

    def notify_unprompted(self, method: str, params: Json) -> None:
        """Send a notification that belongs to no request."""

    def share_log_level(self, level: str) -> None:
        """Tell the other processes that serve this session, if any do. It may wait."""

    def share_subscriptions(self, request: Request, uris: list[str], is_on: bool) -> None:
        """Tell those processes of subscriptions that have begun, or are to end. It may wait."""


@dataclass(eq=False, repr=False)
class Request:
    """A request that its session has admitted."""

    __slots__ = ("id", "method", "params", "peer", "route", "session")

    session: Sender
    route: Route
    peer: Peer
    id: RequestId
    method: str
    params: Json

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        return object_at(self.params, "_meta")

    @property
    def identity(self) -> str:
        """Who is calling, in a form that every worker agrees on. Empty without a token."""
        caller = self.route.caller
        return "" if caller is None else caller.identity

    def notify_sender(self, method: str, params: Json) -> None:
        """Send a notification with this request if it is still open, and otherwise unprompted."""
        if self.session.is_in_flight(self.id):
            self.route.send(notification_frame(method, params))
        else:
            self.session.notify_unprompted(method, params)


def trace_fields(params: Json, caller: Any) -> dict[str, str]:
    """Return the trace fields of a request's `_meta` or, if that has none, of its HTTP headers.

    A `baggage` header is left out: a gateway may put private data there, and calls pass it on.
    """
    found = object_at(params, "_meta")
    if "traceparent" not in found and caller is not None:
        found = {**caller.headers, "baggage": None, **found}
    return {key: found[key] for key in TRACE_KEYS if type(found.get(key)) is str}
