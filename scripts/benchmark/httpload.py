"""Drives HTTP servers: many connections of stateless calls, or one call at a time in a session."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from benchmark.turns import medians, turns
from benchmark.wire import STATELESS_META, text_of

CONNECTIONS = 50
# What makes each server listen on the port that follows.
_FLAGS = {"mcpgreen": ["--http"], "baseline": ["--http"], "mcp": [], "mcp async": []}
_PATIENCE_SECONDS = 30
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_SESSION_ID = re.compile(rb"mcp-session-id:.*\n", re.IGNORECASE)


class Load(NamedTuple):
    """The call to repeat, the text of its answer, and any bearer token."""

    tool: str
    arguments: dict[str, int]
    expected: str
    token: str = ""


class Spells(NamedTuple):
    """How many turns a server takes to warm up and to be timed, and how long each lasts."""

    warm_up: int
    timed: int
    seconds: float


# A slow server needs a long turn to get through many calls on each connection.
LONG_SPELLS = Spells(3, 9, 0.4)
# Only many short turns cancel enough of the machine's drift to show a gap of a few percent.
SHORT_SPELLS = Spells(10, 80, 0.1)


def calls_per_second(servers: dict[str, list[str]], load: Load, **env: str) -> dict[str, float]:
    """Start those servers that speak HTTP, and load them in turns."""
    names = [name for name in servers if name in _FLAGS]
    loads = {name: ([*servers[name], *_FLAGS[name]], load) for name in names}
    return in_turns(loads, LONG_SPELLS, **env)


def in_turns(
    servers: dict[str, tuple[list[str], Load]], spells: Spells, **env: str
) -> dict[str, float]:
    """Return the calls a second of each server, given its command up to the port, and its load."""
    with contextlib.ExitStack() as stack:
        connections = {
            name: stack.enter_context(_connected(command, env))
            for name, (command, _) in servers.items()
        }
        rates: dict[str, list[float]] = {name: [] for name in connections}
        for _ in range(spells.warm_up + spells.timed):
            for name in turns(connections):
                rates[name].append(_keep_busy(connections[name], servers[name][1], spells.seconds))
    return medians(rates, spells.warm_up)


@contextlib.contextmanager
def listening(command: list[str], env: dict[str, str]) -> Iterator[int]:
    """Run a server, given its command up to the port, and give the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, env = [*command, str(port)], {**os.environ, **env}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=env) as server:
        try:
            yield port
        finally:
            server.kill()


@contextlib.contextmanager
def _connected(command: list[str], env: dict[str, str]) -> Iterator[list[socket.socket]]:
    with listening(command, env) as port, contextlib.ExitStack() as stack:
        yield [stack.enter_context(connect(port)) for _ in range(CONNECTIONS)]


def _request(port: int, load: Load) -> bytes:
    params = {"name": load.tool, "arguments": load.arguments, "_meta": STATELESS_META}
    body = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    authorization = f"Authorization: Bearer {load.token}\r\n" if load.token else ""
    head = (
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
        f"{authorization}"
        "Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n"
        f"Mcp-Method: tools/call\r\nMcp-Name: {load.tool}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def connect(port: int) -> socket.socket:
    """Connect to a server, once it has started."""
    for _ in range(600):
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise TimeoutError("The server did not start.")


def _keep_busy(connections: list[socket.socket], load: Load, seconds: float) -> float:
    """Load a server for one spell, wait for its last answer, and return its calls a second."""
    request, answered = _request(connections[0].getpeername()[1], load), 0
    buffers = dict.fromkeys(connections, b"")
    began = time.monotonic()
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ)
            connection.sendall(request)
        while selector.get_map():
            ready = selector.select(_PATIENCE_SECONDS)
            assert ready, "The server stopped answering."
            for key, _ in ready:
                connection = key.fileobj
                data = connection.recv(65_536)
                assert data, "The server closed a connection."
                buffers[connection] += data
                head, gap, body = buffers[connection].partition(b"\r\n\r\n")
                if gap and len(body) == int(_LENGTH.search(head)[1]):
                    assert text_of(body) == load.expected
                    answered += 1
                    buffers[connection] = b""
                    if time.monotonic() < began + seconds:
                        connection.sendall(request)
                    else:
                        selector.unregister(connection)
    return answered / (time.monotonic() - began)


class _Response(NamedTuple):
    seconds: float
    head: bytes
    body: bytes


class Session:
    """A handshake-era session on one connection."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self._input = connection.makefile("rb")
        self._head = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{connection.getpeername()[1]}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        ).encode()
        client = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        self._head += _SESSION_ID.search(self.post("initialize", **hello).head)[0]
        self._head += b"MCP-Protocol-Version: 2025-11-25\r\n"
        self.post("notifications/initialized")

    def post(self, method: str, **params: Any) -> _Response:
        """Send a message, and time its response."""
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = 1
        body = orjson.dumps(message)
        request = b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body)
        before = time.perf_counter()
        self._connection.sendall(request)
        head = b""
        while (line := self._input.readline()).strip():
            head += line
        answer = self._input.read(int(_LENGTH.search(head)[1]))
        return _Response(time.perf_counter() - before, head, answer)

    def call(self, tool: str, expected: str, **arguments: Any) -> float:
        """Time one call."""
        took, _, answer = self.post("tools/call", name=tool, arguments=arguments)
        assert text_of(answer) == expected
        return took


@contextlib.contextmanager
def session(command: list[str]) -> Iterator[Session]:
    """Run a server, given its command up to the port, and open a session with it."""
    with listening(command, {}) as port, connect(port) as connection:
        yield Session(connection)
