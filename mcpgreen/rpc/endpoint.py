"""`Endpoint`, the base of the client's and the server's sessions.

It decodes each incoming frame, calls the method for its kind, and matches each response to the
request that we sent.
"""

from __future__ import annotations

import itertools
from typing import Any, Protocol

from mcpgreen.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    MCPError,
    ProtocolError,
    RpcError,
    copy_of,
)
from mcpgreen.protocol.codec import BOM, Json, decode
from mcpgreen.protocol.framing import OVERSIZE
from mcpgreen.protocol.messages import (
    RequestId,
    as_object,
    error_from_wire,
    is_id,
    why_invalid_request,
)
from mcpgreen.rpc.route import Route


class ResponseHandler(Protocol):
    """What an Endpoint needs of whoever waits for a response."""

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        """Handle the result or the error. Called once, on the reader, so it must not wait."""


class Endpoint:
    """One side of a conversation. A subclass says what to do with what arrives.

    Frames may arrive on any thread. Nothing here waits.
    """

    # A client copes with what it can; a server tells its peer what was wrong.
    lenient = False
    accepts_batches = False

    def __init__(self, max_frame_bytes: int, first_id: int = 1) -> None:
        self.max_frame_bytes = max_frame_bytes
        self.awaited: dict[RequestId, ResponseHandler] = {}
        self._ids = itertools.count(first_id)

    def on_request(self, request_id: RequestId, method: str, params: Json, route: Route) -> None:
        """Handle a request, and see that `route.answer` is called for it exactly once."""
        raise NotImplementedError

    def on_notification(self, method: str, params: Json, route: Route) -> None:
        """Handle a notification."""
        raise NotImplementedError

    def on_invalid(self, request_id: RequestId | None, error: RpcError, route: Route) -> None:
        """Handle a message that breaks the rules of JSON-RPC."""
        raise NotImplementedError

    def on_unexpected_response(self, message: Json) -> None:
        """Handle a response that nobody waits for."""
        raise NotImplementedError

    def on_unreadable(self, frame: bytes, route: Route) -> None:
        """Handle a frame that is too long, or is not JSON."""
        if frame is OVERSIZE:
            self._refuse(None, f"frame exceeds {self.max_frame_bytes} bytes", route)
        else:
            self.on_invalid(None, RpcError(PARSE_ERROR, "Parse error: not UTF-8 JSON."), route)

    def read_error(self, error: Any) -> RpcError:
        """Read the `error` member of a response."""
        return error_from_wire(error)

    def receive(self, frame: bytes, route: Route) -> None:
        """Handle one frame from a transport."""
        try:
            message = decode(frame, self.lenient)
        except ValueError:
            if frame.removeprefix(BOM).strip():
                self.on_unreadable(frame, route)
            return
        if type(message) is list:
            self.receive_batch(message, route)
        else:
            self.receive_message(message, route)

    def receive_batch(self, messages: list[Any], route: Route) -> int:
        """Handle a decoded array. Returns how many answers it must get."""
        if not messages:
            return self._refuse(None, "the batch is empty", route)
        if not self.accepts_batches:
            return self._refuse(None, "this protocol revision has no batches", route)
        return sum(self.receive_message(message, route) for message in messages)

    def receive_message(self, message: Any, route: Route) -> int:
        """Handle one decoded message. Returns how many answers it must get."""
        try:
            return self._dispatch(message, route)
        except Exception as error:
            # Whatever one message provokes, the reader must live to serve the next.
            text = f"Internal error: the message could not be handled ({type(error).__name__})."
            request_id = message.get("id") if "method" in message else None
            self.on_invalid(
                request_id if is_id(request_id) else None, RpcError(INTERNAL_ERROR, text), route
            )
            return 1

    def _dispatch(self, message: Any, route: Route) -> int:
        if type(message) is not dict:
            return self._refuse(None, "a message must be an object", route)
        request_id = message.get("id")
        is_response = "method" not in message and ("result" in message or "error" in message)
        if is_response and (self.lenient or message.get("jsonrpc") == "2.0"):
            self._on_response(request_id, message)
            return 0
        if self.lenient and message.get("params") is None:
            message.pop("params", None)
        fault = why_invalid_request(message)
        if fault:
            return self._refuse(request_id if is_id(request_id) else None, fault, route)
        params = message.get("params") or {}
        if request_id is None:
            self.on_notification(message["method"], params, route)
            return 0
        self.on_request(request_id, message["method"], params, route)
        return 1

    def expect(self, handler: ResponseHandler) -> int:
        """Return a new request id, whose response will go to `handler`."""
        request_id = next(self._ids)
        self.awaited[request_id] = handler
        return request_id

    def forget(self, request_id: RequestId) -> bool:
        """Stop waiting for a response. Returns whether it was still to come."""
        return self.awaited.pop(request_id, None) is not None

    def fail(self, request_id: RequestId, error: BaseException) -> None:
        """End one wait with an error."""
        handler = self.awaited.pop(request_id, None)
        if handler is not None:
            handler.settle(None, error)

    def fail_all(self, error: MCPError) -> None:
        """End every wait, each with its own copy of `error`, since raising one changes it."""
        for request_id in list(self.awaited):
            self.fail(request_id, copy_of(error))

    def _refuse(self, request_id: RequestId | None, fault: str, route: Route) -> int:
        self.on_invalid(request_id, RpcError(INVALID_REQUEST, f"Invalid Request: {fault}."), route)
        return 1

    def _on_response(self, request_id: Any, message: Json) -> None:
        """Give a response to whoever waits for it."""
        handler = self.awaited.pop(parse_echoed_id(request_id), None)
        if handler is None:
            self.on_unexpected_response(message)
        elif message.get("error") is not None:
            handler.settle(None, self.read_error(message["error"]))
        else:
            result = {} if message.get("result") is None else as_object(message["result"])
            error = ProtocolError("result should be an object.") if result is None else None
            handler.settle(result, error)


def parse_echoed_id(echoed: Any) -> int:
    """Read back an id of ours, which some peers return as "1" or 1.0. Gives 0 for any other."""
    if type(echoed) is int:
        return echoed
    if type(echoed) is str and echoed.isdecimal() and len(echoed) < 20:
        return int(echoed)
    if type(echoed) is float and echoed.is_integer():
        return int(echoed)
    return 0
