"""The event stream, and the rest of what a client reads over HTTP or to choose a proxy."""

from __future__ import annotations

import contextlib
import os
import random
import re
import socket
from http.client import HTTPException
from typing import Any

import gevent
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from fuzzing import faults
from fuzzing.seeds import BREAK, HANDSHAKE, STATELESS, frame, notification, result
from mcpgreen import Client, ConnectionFailed, MCPError, RpcError
from mcpgreen.client.core import negotiation
from mcpgreen.client.transports import http as base, streamable
from mcpgreen.client.transports.child import _OutputSplitter
from mcpgreen.net import proxies
from mcpgreen.protocol.framing import OVERSIZE, EventParser, LineSplitter
from mcpgreen.protocol.text import replace_control_chars

HOST, TOKEN = "server.test", b"hunter2-hunter2"
STREAMS = [
    b'\xef\xbb\xbf: hi\r\nid: 1\r\nretry: 5\r\nevent: message\r\ndata: {"a":\r\ndata:1}\r\n\r\n',
    b"event: endpoint\ndata: /post?s=1\n\nevent: other\rdata: x\r\rid\ndata\n\ndata: a\n\ndata: b",
    b'data: {"a":1}\ndata: {"b":2}\nContent-Length: 2\r\n\r\n{}Content-Length: 7\r\n\r\n{"c":3}',
]
SCUTIL = b"""<dictionary> {
  ExceptionsList : <array> {
    0 : *.local
    1 : 169.254/16
  }
  ExcludeSimpleHostnames : 1
  HTTPEnable : 1
  HTTPPort : 3128
  HTTPProxy : proxy.test
}
"""
URLS = ["http://a.server.test:8080/", "http://10.1.2.3/", "http://[::1]:1/"]


def response(status: str, *headers: str, body: bytes = b"") -> bytes:
    """Write a response that ends with its connection."""
    return "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode() + body


JSON, EVENTS = "Content-Type: application/json", "Content-Type: text/event-stream"
CALLED = result(content=[{"type": "text", "text": "t"}])
OLD = [
    response("400 No", body=frame(id=None, error={"code": -32000, "message": "No session"})),
    response(
        "200 OK",
        JSON,
        "Mcp-Session-Id: s1",
        "Keep-Alive: timeout=1, max=9",
        'Set-Cookie: route="a b"; Path=/; Max-Age=60; Domain=.server.test; Version=1',
        "Set-Cookie: old=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT; HttpOnly; Port=80",
        body=result(protocolVersion=HANDSHAKE, capabilities={"tools": {}}),
    ),
    response("202 Accepted", "Content-Length: 0"),
]
NEW = response(
    "200 OK", JSON, body=result(supportedVersions=[STATELESS], capabilities={"tools": {}})
)
CONVERSATIONS = [
    [
        *OLD,
        response("200 OK", EVENTS, body=b"id: 1\nretry: 5\ndata: %b\n\n" % notification("a")),
        response("200 OK", EVENTS, body=b"id: 2\ndata: %b\n\n" % CALLED),
    ],
    [*OLD, response("404 Gone", body=frame(id="$ID", error={"code": 1, "message": "m"})), *OLD],
    [NEW, response("401 No", 'WWW-Authenticate: Bearer error="x"', body=b"Bad: %b" % TOKEN)],
    [NEW, response("400 No", body=frame(id="$ID", error={"code": 1, "message": TOKEN.decode()}))],
    [
        response("307 Moved", "Location: /b/../c?d#e", "Set-Cookie: a=b"),
        response("308 Moved", "Location: http://me:pw@other.test:81/"),
        NEW,
        response("302 Found", "Location: //[::1]/login?key=1", body=b"<html>"),
    ],
    [
        response("103 Early Hints", "Link: </a>") + NEW,
        response("200 OK", EVENTS, "Transfer-Encoding: chunked", body=b"3\r\n:\n\n\r\n0\r\n\r\n"),
    ],
    [
        *[response("405 No")] * 2,
        response("200 OK", EVENTS, body=b"event: endpoint\ndata: /post?session=abcdef\n\n"),
        response("401 No"),
        response("404 No", body=b"Not found"),
        OLD[1],
    ],
]
waiting: list[bytes] = []


def pieces_of(data: bytes, chance: random.Random) -> list[bytes]:
    """Cut at a few places, and often inside or after a line's end."""
    cuts = [chance.randint(0, len(data)) for _ in range(chance.choice([1, 3, 20]))]
    cuts += [end.end() for end in re.finditer(rb"[\r\n]", data[:500]) if chance.random() < 0.3]
    cuts = sorted({0, *cuts, len(data)})
    return [data[start:end] for start, end in zip(cuts, cuts[1:])]


def events_in(pieces: list[bytes], limit: int) -> Any:
    """Return all that the event parser makes of a stream."""
    parser, endpoints = EventParser(limit), []
    parser.on_endpoint = endpoints.append
    frames = [frame for piece in pieces for frame in parser.feed(piece)]
    assert all(frame is OVERSIZE or len(frame) <= limit for frame in frames)
    return frames, endpoints, parser.last_id, parser.retry_seconds


def lines_in(pieces: list[bytes], limit: int) -> list[bytes]:
    """Return the lines of a stream."""
    splitter = LineSplitter(limit)
    lines = [line for piece in pieces for line in splitter.feed(piece)] + splitter.finish()
    assert all(line is OVERSIZE or len(line) <= limit for line in lines)
    return lines


def stream(data: bytes) -> None:
    """Events and lines are the same however the bytes are cut, and keep to their limit."""
    chance = random.Random(data)
    for limit in (*chance.sample(range(1, 30), 8), 8192):
        pieces = pieces_of(data, chance)
        assert events_in(pieces, limit) == events_in([data], limit)
        assert lines_in(pieces, limit) == lines_in([data], limit)
        # What these make of a server that ends no event or line depends on when it pauses.
        events, output = EventParser(limit), _OutputSplitter(limit)
        for piece in (*pieces, b""):
            for each in events.feed(piece) + events.take_unended(not piece) + output.feed(piece):
                assert each is OVERSIZE or len(each) <= limit


def connect(connection: HTTPConnection) -> socket.socket:
    """Stand in for the network: whatever the host, a greenlet gives the next response."""
    ours, theirs = socket.socketpair()
    gevent.spawn(respond, theirs, connection.host, waiting)
    return ours


def refuse_tls(connection: HTTPSConnection) -> None:
    """Stand in for an HTTPS server that is down."""
    raise ConnectionRefusedError


def respond(peer: socket.socket, host: str, responses: list[bytes]) -> None:
    """Read one request, and answer it."""
    with contextlib.suppress(OSError), peer, peer.makefile("rb") as reader:
        head = b""
        while (text := reader.readline()) not in (b"", b"\r\n"):
            head += text
        is_secret = re.search(rb"^(Authorization|Cookie|Mcp-Session-Id):", head, re.MULTILINE)
        faults.require(host.lower() == HOST or not is_secret, "A secret went to", host)
        length = re.search(rb"^Content-Length: (\d+)", head, re.MULTILINE)
        asked = re.search(rb'"id":(\d+)', reader.read(int(length[1])) if length else b"")
        answer = responses.pop(0) if responses else response("405 No")
        # A GET that resumes a stream is for the request before it.
        respond.last_id = asked[1] if asked else respond.last_id
        peer.sendall(answer.replace(b'"$ID"', respond.last_id))
        # The stream of HTTP+SSE stays open while the client posts to its endpoint.
        if head.startswith(b"GET") and b"endpoint" in answer:
            gevent.sleep(0.01)


def conversation(data: bytes) -> None:
    """Only MCPError escapes, with no secret or escape sequence. Secrets stay with their host."""
    global waiting
    waiting = data.split(BREAK)[:12]
    client = Client.http(
        f"http://{HOST}/a/mcp?key=1", auth=TOKEN.decode(), timeout=1, connect_timeout=1
    )
    try:
        client.call_tool("t")
    except (ConnectionFailed, RpcError) as error:
        assert TOKEN.decode() not in str(error) and replace_control_chars(str(error)) == str(
            error
        ), error
    except MCPError:
        pass
    finally:
        client.close()


def no_proxy(data: bytes) -> None:
    """Any NO_PROXY gives the proxy or none."""
    os.environ.update(http_proxy="proxy.test:1", no_proxy=os.fsdecode(data.replace(b"\0", b"")))
    try:
        assert {proxies.proxy_for(url) for url in URLS} <= {None, "http://proxy.test:1"}
    finally:
        os.environ.clear()


def scutil(data: bytes) -> None:
    """Any output of macOS's scutil gives settings whose exceptions can be applied."""
    proxies._output_of_scutil = lambda: data.decode("utf-8", "replace")
    no_proxy(proxies._system_proxies.__wrapped__(0).get("no", "").encode())


os.environ.clear()
respond.last_id = b"0"
proxies._output_of_scutil = str
HTTPConnection._new_conn, HTTPSConnection.connect = connect, refuse_tls
# The pauses before a stream is resumed, and before a busy server is asked again.
streamable.StreamableConnection._pause = lambda self, events, failures: self._closing.wait(0.001)
negotiation._PROBE_RETRY_SECONDS = (0, 0)
base.HttpConnection.failure = faults.noting_causes(
    base.HttpConnection.failure, MCPError, OSError, ValueError, HTTPError, HTTPException
)

CHECKS = {
    stream: STREAMS,
    conversation: [BREAK.join(responses) for responses in CONVERSATIONS],
    no_proxy: [b"localhost, .server.test:8080,10.0.0.0/8 [::1]:1,*.lo?al,fe80::/10,169.254/16"],
    scutil: [SCUTIL],
}
