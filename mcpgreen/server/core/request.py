"""The Request: what a client has asked, and the way back to that client."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol, Union

from mcpgreen.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import TRACE_KEYS, RequestId, notification_frame, object_at
from mcpgreen.rpc.caller import Caller
from mcpgreen.rpc.endpoint import ResponseHandler
from mcpgreen.rpc.route import Route
from mcpgreen.server.core.era import Peer
from mcpgreen.server.listeners import Listener

# A result, an error, or None for a cancelled request, which gets no response at all.
Response = Union[Json, RpcError, None]


class RequestSession:
    """What a request needs of the session that it came in.

    `Session` is the usual one. The defaults here suit a stand-in, whose client cannot be reached.
    """

    # The same for two requests only if one client made both.
    number: int
    # Tells clients apart where no token does.
    key = ""
    # Whether a response to a request of ours can still arrive.
    can_hear = False
    listener: Listener

    def answer(self, request: Request, frame: bytes | None, error_code: int) -> None:
        """Send a request's response. There is no frame if it was cancelled."""
        raise NotImplementedError

    def expect(self, handler: ResponseHandler) -> int:
        """Return an id for a request to the client, whose response will go to `handler`."""
        raise NotImplementedError

    def forget(self, request_id: RequestId) -> bool:
        """Stop waiting for a response. Returns whether it was still to come."""
        raise NotImplementedError

    def is_in_flight(self, request_id: object) -> bool:
        """Whether a request of the client's is still to be answered."""
        return False

    def notify_unprompted(self, method: str, params: Json) -> None:
        """Send a notification that belongs to no request."""
        self.listener.send(method, params)

    def waiting_for_answer(self, route: Route) -> AbstractContextManager[None]:
        """Enter this while a request of ours is open on `route`. It may raise ToolError."""
        return nullcontext()

    def check_can_subscribe(self, request: Request) -> None:
        """Raise RpcError if a subscription made here could never reach the client."""

    def share_log_level(self, level: str) -> None:
        """Tell the other processes that serve this session, if any do. It may wait."""

    def share_subscriptions(self, request: Request, uris: list[str], is_on: bool) -> None:
        """Tell those processes of subscriptions that have begun, or are to end. It may wait."""


@dataclass(eq=False, repr=False)
class Request:
    """A request that its session has admitted."""

    __slots__ = ("id", "method", "params", "peer", "route", "session")

    session: RequestSession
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
    def caller(self) -> Caller | None:
        """Who sent the request. None on stdio, unless the operator has named someone."""
        return self.route.caller

    @property
    def identity(self) -> str:
        """Who is calling, in a form that every process agrees on. Empty without a token."""
        caller = self.caller
        return "" if caller is None else caller.identity

    def failure(self, text: str) -> Json | RpcError:
        """Make the response of a failure: `isError` for `tools/call`, and otherwise an error."""
        if self.method == "tools/call":
            return {"content": [{"type": "text", "text": text}], "isError": True}
        return RpcError(INTERNAL_ERROR, text)

    def notify_sender(self, method: str, params: Json) -> None:
        """Send a notification with this request if it is still open, and otherwise unprompted."""
        if self.session.is_in_flight(self.id):
            self.route.send(notification_frame(method, params))
        else:
            self.session.notify_unprompted(method, params)


class InFlight(Protocol):
    """What a session holds for a request that is still to be answered. Usually it is a Call."""

    request: Request

    def stop(self, response: RpcError | None = None) -> None:
        """Cancel the work. The client gets `response`."""


def method_not_found(method: str) -> RpcError:
    """Make the error for a method that is not served."""
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method:.100}")


def trace_fields(params: Json, caller: Caller | None) -> dict[str, str]:
    """Return the trace fields of a request's `_meta` or, if that has none, of its HTTP headers.

    A `baggage` header is left out: a gateway may put private data there, and calls pass it on.
    """
    found = object_at(params, "_meta")
    if "traceparent" not in found and caller is not None:
        found = {**caller.headers, "baggage": None, **found}
    return {key: found[key] for key in TRACE_KEYS if type(found.get(key)) is str}
