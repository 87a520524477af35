"""The bytes that reach `--http`: each request's head, and all that the WSGI application reads.

In an input, $LENGTH stands for the length of a body, and $SESSION for the last session id.
"""

from __future__ import annotations

import io
import re
from types import SimpleNamespace
from typing import Any

import gevent
from gevent import pywsgi

from fuzzing import faults
from fuzzing.seeds import BREAK, HANDSHAKE, STATELESS, notification
from fuzzing.served import META, check_frame, initialize, request, server
from mcpgreen.server.http.standalone import ConnectionHandler

FAILED = re.compile(rb'^HTTP/1.1 500|^data: .*"error":{"code":-32603', re.MULTILINE)
FOREIGN = re.compile(r"(https?://)?[a-z.]*foreign\.test(:[0-9]+)?")
app = server.wsgi_app(
    verify_token=lambda token: {"sub": "u", "scope": "use"} if token == "good" else None,
    required_scopes=["use"],
    allowed_hosts=["*.own.test"],
    allowed_origins=["https://app.own.test:*"],
    keep_alive=0.002,
    secret="s" * 32,
)


def message(start: str, *headers: str, body: bytes = b"", host: str = "localhost:1") -> bytes:
    """Write a request."""
    lines = [f"{start} HTTP/1.1", f"Host: {host}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def post(body: bytes, *headers: str, length: str = "Content-Length: $LENGTH", **host: str) -> bytes:
    """Write a request that has a token and a frame."""
    kind = "Content-Type: application/json; charset=utf-8"
    return message("POST /mcp", TOKEN, kind, length, *headers, body=body, **host)


TOKEN, SESSION = "Authorization: Bearer good", "Mcp-Session-Id: $SESSION"
VERSION = f"MCP-Protocol-Version: {STATELESS}"
CALL = [VERSION, "Mcp-Method: tools/call"]
PING, LIST = request("ping"), request("tools/list", cursor="tools:2", _meta=META)
SEEDS = [
    [
        post(initialize(HANDSHAKE), "Accept: application/json, text/event-stream;q=0.9"),
        post(request("tools/call", name="add", arguments={"a": 1}), SESSION),
        message("DELETE /mcp", TOKEN, SESSION, f"MCP-Protocol-Version: {HANDSHAKE}"),
    ],
    [
        post(initialize("2025-03-26")),
        post(b"[%b,%b]" % (PING, notification("initialized")), SESSION, "Accept: application/*"),
        message("GET /mcp/", TOKEN, SESSION, "Accept: text/event-stream", "Last-Event-ID: 1"),
    ],
    [post(PING, "Mcp-Session-Id: W251bGwsW11d.AAAA", "Origin: http://[::1]:2", host="[::1]:1")],
    [
        post(
            request("tools/call", name="add", arguments={"a": 1, "tenant": "\xe9"}, _meta=META),
            *CALL,
            "Mcp-Name: add",
            "Mcp-Param-Tenant: =?base64?w6k=?=",
            "Origin: https://app.own.test:8",
            host="a.own.test",
        )
    ],
    [
        post(
            request("tools/call", name="replay", requestState="a.b", _meta=META),
            *CALL,
            "Mcp-Name: replay",
        )
    ],
    [
        post(
            request("subscriptions/listen", notifications={"toolsListChanged": True}, _meta=META),
            VERSION,
            "Mcp-Method: subscriptions/listen",
        )
    ],
    [
        post(
            b"%x;a=b\r\n%b\r\n0\r\nTrailer: t\r\n\r\n" % (len(LIST), LIST),
            VERSION,
            "Mcp-Method: tools/list",
            "Expect: 100-continue",
            "Connection: upgrade",
            length="Transfer-Encoding: chunked",
        )
    ],
    [post(PING, host="foreign.test"), post(PING, "Origin: http://foreign.test")],
    [
        message(
            "OPTIONS /mcp", "Origin: https://app.own.test:8", "Access-Control-Request-Headers: a, b"
        ),
        message("GET /.well-known/oauth-protected-resource/mcp?a=%20", host="a.own.test:8"),
        message("POST /mcp", "Authorization: Bearer bad", "Content-Length: 0", host="b.own.test"),
    ],
]


class Peer:
    """A socket that has a request to read, and whose client leaves once a stream is idle."""

    def __init__(self, data: bytes) -> None:
        self.recv_into = io.BytesIO(data).readinto
        self.received = b""

    def send(self, data: bytes) -> int:
        self.received += data
        if b": keep-alive" in data:
            raise BrokenPipeError
        return len(data)

    sendall = send

    def recv(self, size: int) -> bytes:
        return b""

    def _nothing(self, *arguments: Any) -> None:
        pass

    setsockopt = settimeout = gettimeout = shutdown = close = _nothing


def guarded(environ: dict[str, Any], start_response: Any) -> Any:
    """Require that a foreign page, or a caller with no token, gets nothing served."""

    def start(status: str, headers: list[tuple[str, str]]) -> Any:
        named = (environ.get(key, "") for key in ("HTTP_HOST", "HTTP_ORIGIN"))
        faults.require(status[:3] == "403" or not any(map(FOREIGN.fullmatch, named)), status)
        is_public = environ["REQUEST_METHOD"] == "OPTIONS" or "well-known" in environ["PATH_INFO"]
        has_token = "good" in environ.get("HTTP_AUTHORIZATION", "")
        faults.require(status[0] != "5" and (status[0] != "2" or is_public or has_token), status)
        return start_response(status, headers)

    body = app(environ, start)
    for text in body if isinstance(body, list) else ():
        check_frame(text.removeprefix(b"event: message\ndata: ").rstrip())
    return body


def requests(data: bytes) -> None:
    """No request gets a 500 or an internal error, or leaves a traceback."""
    session = b""
    for part in data.split(BREAK)[:6]:
        part = part.replace(b"$SESSION", session, 1)
        peer = Peer(part.replace(b"$LENGTH", b"%d" % len(part.partition(b"\r\n\r\n")[2]), 1))
        ConnectionHandler(peer, ("127.0.0.1", 1), listener).handle()
        assert not FAILED.search(peer.received), peer.received
        if found := re.search(rb"\r\nMcp-Session-Id: (\S+)", peer.received):
            session = found[1]


# What a handler uses of its server. A real one would listen on a port.
listener = SimpleNamespace(
    application=guarded,
    get_environ=lambda: {**pywsgi.WSGIServer.base_env, "wsgi.url_scheme": "http"},
    error_log=SimpleNamespace(write=lambda text: faults.require("Traceback" not in text, text)),
    loop=gevent.get_hub().loop,
    secure_environ_class=dict,
    io_timeout=0,
    answering=0,
)

CHECKS = {requests: [BREAK.join(parts) for parts in SEEDS]}
