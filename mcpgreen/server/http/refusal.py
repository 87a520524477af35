"""What the application gives the WSGI server: a response, or an error that becomes one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mcpgreen.errors import INVALID_REQUEST, RpcError


class WsgiResponse(NamedTuple):
    """A response whose headers may still be changed."""

    status: int
    headers: dict[str, str]
    body: Iterable[bytes] = ()


class Refusal(RpcError):
    """Turns a request away. It is sent as a JSON-RPC error, under an HTTP status."""

    def __init__(
        self,
        status: int,
        message: str,
        headers: dict[str, str] | None = None,
        code: int = INVALID_REQUEST,
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers or {}


def json_response(status: int, body: bytes) -> WsgiResponse:
    """Make a response of one JSON text."""
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    return WsgiResponse(status, headers, [body])


def empty_response(status: int) -> WsgiResponse:
    """Make a response with no body."""
    return WsgiResponse(status, {"Content-Length": "0"})
