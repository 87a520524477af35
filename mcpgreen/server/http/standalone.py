"""Serves the WSGI application on gevent's own server, for `mcpgreen-serve --http`.

It may face the internet with no proxy, or be behind one that reads a request differently. So
`ConnectionHandler` adds a time limit on each wait, and refuses any head that could be read in two
ways. Its other overrides save time on each request.
"""

from __future__ import annotations

import contextlib
import io
import re
import socket
from collections.abc import Iterable
from functools import lru_cache
from time import monotonic, time
from types import SimpleNamespace
from typing import Any, Callable

import gevent
from gevent import pywsgi
from gevent.pool import Pool

from mcpgreen.runtime.diagnostics import INFO, LogLimit, report
from mcpgreen.runtime.internals import (
    check_overrides,
    request_body,
    skip_unread_body,
    unread_body_bytes,
)
from mcpgreen.runtime.waiting import poll
from mcpgreen.server.core.shutdown import drain
from mcpgreen.server.http.app import Wsgi, WsgiApp
from mcpgreen.server.http.fairness import yield_if_turn_is_over
from mcpgreen.server.http.idle import IdleConnections
from mcpgreen.server.http.sockets import SOCKET_KEY
from mcpgreen.server.http.wsgi import Environ
from mcpgreen.server.watchdog import Watchdog

PATH = "/mcp"
_MAX_CONNECTIONS = 20_000
_BACKLOG = 1024
# Time for the last answers to be written once their calls have ended.
_FLUSH_SECONDS = 1.0
_IDLE_SECONDS = 75
_SMALL_BODY = 65_536
_LINGER_SECONDS = 1.0
_LENGTH_HEADERS = ("content-length", "transfer-encoding")
_SERVERS_HEADERS = ("expect", "transfer-encoding")
_MAX_HEADERS = 99
_MAX_HEADER_BYTES = 65_536
# The standard parser is made for email. It forgives what a proxy may have read another way, such
# as a folded line, a lone carriage return, or a space before the colon.
_HEADER_NAME = re.compile("[!-9;-~]+")
_bad_request_lines = LogLimit()
_http_date = lru_cache(1)(pywsgi.format_date_time)


class _TimedInput(io.RawIOBase):
    """What the client sends. A request that has arrived whole is read with no timer."""

    # The seconds that reads may still wait, all together. None leaves only the idle limit.
    seconds_left: float | None = None
    has_timed_out = False

    def __init__(self, connected: Any) -> None:
        self._socket = connected

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if self.has_timed_out:
            # What comes now is the rest of a request, and must not be taken for another.
            return 0
        yield_if_turn_is_over()
        try:
            if self.seconds_left is None:
                return self._socket.recv_into(buffer)
            began = monotonic()
            with gevent.Timeout(
                max(self.seconds_left, 0), socket.timeout("the client is too slow")
            ):
                size = self._socket.recv_into(buffer)
            self.seconds_left -= monotonic() - began
            return size
        except socket.timeout:
            self.has_timed_out = True
            raise


@lru_cache(64)
def _header_names(spelt: str) -> tuple[str, str]:
    """Return a header's name in lower case, or "" if it is bad, and its HTTP_ key, if any."""
    name = spelt.lower() if _HEADER_NAME.fullmatch(spelt) else ""
    # A name with an underscore could pass for one with a hyphen, which a proxy vouches for.
    has_key = "_" not in name and name not in ("content-type", "content-length")
    return name, "HTTP_" + name.upper().replace("-", "_") if has_key else ""


class _Headers:
    """A request's headers, as gevent's server asks for them. Raises ValueError for bad ones."""

    status = ""

    def __init__(self, stream: Any, http_version: str) -> None:
        # The lines that gevent's server acts on. It would take long to parse them all again.
        self.headers: list[str] = []
        # The other headers, as WSGI spells them.
        self.environ: Environ = {}
        self._by_name: dict[str, str] = {}
        count = 0
        while (line := stream.readline(_MAX_HEADER_BYTES)) not in (b"\r\n", b"\n", b""):
            spelt, _, rest = line.decode("latin-1").partition(":")
            name, key = _header_names(spelt)
            value = rest[:-1].removesuffix("\r").lstrip(" \t")
            count += 1
            if not name or rest[-1:] != "\n" or "\r" in value or count > _MAX_HEADERS:
                raise ValueError("A header is malformed or too long, or there are too many.")
            if name in _LENGTH_HEADERS and not self._by_name.keys().isdisjoint(_LENGTH_HEADERS):
                raise ValueError("The length of the body is given twice.")
            self._by_name.setdefault(name, value)
            if name in _SERVERS_HEADERS:
                self.headers.append(f"{spelt}:{value}")
            elif key in self.environ:
                self.environ[key] += ("; " if "COOKIE" in key else ",") + value.strip()
            elif key:
                self.environ[key] = value.strip()
        self.typeheader = self._by_name.get("content-type")
        # If the server cannot tell where the body ends, it takes the rest for another request.
        coding = self._by_name.get("transfer-encoding")
        if coding is not None:
            if coding.strip(" \t").lower() != "chunked" or http_version != "HTTP/1.1":
                raise ValueError("The only Transfer-Encoding supported is HTTP/1.1's chunked.")
        elif not self._by_name.get("content-length", "0").strip(" \t").isdecimal():
            raise ValueError("Content-Length is not a number.")

    def get(self, name: str, default: str | None = None) -> str | None:
        return self._by_name.get(name.lower(), default)

    getheader = get

    def __delitem__(self, name: str) -> None:
        del self._by_name[name.lower()]


class ConnectionHandler(pywsgi.WSGIHandler):  # type: ignore[misc]
    """Serves the requests of one connection. Its server is a `StandaloneServer`."""

    socket: Any
    headers: _Headers
    close_connection: bool
    provided_date: bytes | None
    _has_answered = False

    def __init__(self, connected: Any, address: Any, server: Any) -> None:
        self._input = _TimedInput(connected)
        super().__init__(connected, address, server, io.BufferedReader(self._input))

    def handle(self) -> None:
        connected = self.socket
        self.server.idle.make_room_if_short()
        # The client may be gone at any step, even as the server writes it a 400.
        try:
            with contextlib.suppress(OSError):
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connected.settimeout(_IDLE_SECONDS)
                super().handle()
        finally:
            self.server.idle.since.pop(connected, None)

    def read_requestline(self) -> Any:
        self._input.seconds_left = None
        self.server.idle.since[self.socket] = monotonic()
        if not self.rfile.peek(1):
            return ""
        # The connection is no longer idle, and the whole head must come in time.
        self._input.seconds_left = self.server.io_timeout or None
        try:
            return super().read_requestline()
        except socket.timeout:
            # The server would close without a word. Any line makes it call `read_request`.
            return "-"

    def MessageClass(self, stream: Any, *_: Any) -> _Headers:
        """Read the headers. The name is that of gevent's hook."""
        return _Headers(stream, self.request_version)

    def read_request(self, raw_requestline: str) -> Any:
        if self._input.has_timed_out:
            raise ValueError("The request line did not arrive in time.")
        try:
            is_good = super().read_request(raw_requestline)
            # If it has just been closed to make room, no answer could be sent.
            return is_good and self.server.idle.since.pop(self.socket, None) is not None
        except ConnectionError:
            return False
        except (OSError, LookupError) as error:
            # The server writes one line for a ValueError, and a traceback for anything else.
            raise ValueError(f"The request's head cannot be read ({error}).") from None

    def get_environ(self) -> Environ:
        # The body gets as long as the head did.
        self._input.seconds_left = self.server.io_timeout or None
        environ: Environ = super().get_environ()
        environ.update(self.headers.environ)
        environ[SOCKET_KEY] = self.socket
        if not environ["wsgi.input_terminated"]:
            # Many proxies add `Connection: upgrade`. The server would then skip the body twice.
            environ.update({"wsgi.input": request_body(self), "wsgi.input_terminated": True})
        return environ

    def finalize_headers(self) -> None:
        """Add the Date and, during a stop, ask the client to leave."""
        # The server would format it afresh for every response.
        if self.provided_date is None:
            self.provided_date = _http_date(int(time()))
            self.response_headers.append((b"Date", self.provided_date))
        if self.server.is_draining and not self.close_connection:
            # Otherwise a proxy would keep sending requests here, only to have them refused.
            self.close_connection = True
            self.response_headers.append((b"Connection", b"close"))
        super().finalize_headers()

    def write(self, data: bytes) -> None:
        """Send the head with a small body. The server would make two system calls for each."""
        if self.headers_sent or len(data) > _SMALL_BODY:
            super().write(data)
            return
        parts: list[bytes] = []
        connected, self.socket = self.socket, SimpleNamespace(sendall=parts.append)
        try:
            super().write(data)
        finally:
            self.socket = connected
        response = b"".join(parts)
        sent = connected.send(response)
        if sent < len(response):
            connected.sendall(response[sent:])

    def log_request(self) -> None:
        """Do nothing. The server would format a line even for a log that it does not have."""

    def log_error(self, message: str, *values: Any) -> None:
        """Report a bad request. The server would wait for stderr, as often as a client likes."""
        note = _bad_request_lines.admit()
        if note is not None:
            report(f"{message % values:.300}{note}")

    def run_application(self) -> None:
        self.server.answering += 1
        self._has_answered = False
        try:
            super().run_application()
            self._has_answered = True
        except (ConnectionError, socket.timeout):
            self.close_connection = True
        finally:
            self.server.answering -= 1
        is_body_unwanted = (self.code or 0) >= 400 or self.command != "POST"
        unread = unread_body_bytes(self)
        # The server would otherwise read an unwanted body to its end, however long that is. Before
        # gevent 25.4, it would take one that was never asked to continue for the next request.
        if (is_body_unwanted and unread > _SMALL_BODY) or (unread and self.headers.get("expect")):
            skip_unread_body(self)
            self.close_connection = True
            self._linger()

    def handle_error(self, *details: Any) -> None:
        """Send no second response. After the first, only skipping a malformed body can fail."""
        if self._has_answered:
            self.close_connection = True
        else:
            super().handle_error(*details)

    def _linger(self) -> None:
        """Read on for a moment. Closing on unread data is a reset, which could lose our answer."""
        with gevent.Timeout(_LINGER_SECONDS, False), contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while self.socket.recv(_SMALL_BODY):
                gevent.sleep(0)


class StandaloneServer(pywsgi.WSGIServer):  # type: ignore[misc]
    """gevent's server, with what its `ConnectionHandler`s share."""

    def __init__(self, address: tuple[str, int], application: Wsgi, io_timeout: float) -> None:
        check_overrides(
            ConnectionHandler, "provided_date", "response_headers", "headers_sent", "code"
        )
        connections = Pool(_MAX_CONNECTIONS)
        super().__init__(
            address,
            application,
            backlog=_BACKLOG,
            spawn=connections,
            log=None,
            handler_class=ConnectionHandler,
        )
        self.io_timeout = io_timeout
        self.idle = IdleConnections(connections, _MAX_CONNECTIONS)
        # How many requests are being answered.
        self.answering = 0
        self.is_draining = False


class CannotListen(Exception):
    """The address is taken, or is not this machine's."""


def _not_found(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
    start_response("404 Not Found", [("Content-Type", "text/plain")])
    return [f"The MCP endpoint is {PATH}.\n".encode()]


def serve_http(app: WsgiApp, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then drain. Raises CannotListen."""
    server = StandaloneServer((host, port), app.mount(_not_found, PATH), app.io_timeout)
    try:
        server.init_socket()
    except OSError as error:
        raise CannotListen(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    app.sockets.add([server.socket.fileno()])
    service = app.ensure_handler().service
    with Watchdog(service, drains_on_signal=True) as watchdog:
        watchdog.is_serving = True
        try:
            server.start()
            shown = f"[{host}]" if ":" in host else host
            report(f"Serving on http://{shown}:{server.server_port}{PATH}", INFO)
            watchdog.stopping.wait()
            server.is_draining = True
            # A health check must be able to connect, to be told of the drain.
            if app.health_path is None:
                server.close()
            drain(service, lambda: watchdog.deadline, waits_for_threads=True)
            server.close()
        finally:
            app.close(0)
    poll(lambda: not server.answering, _FLUSH_SECONDS)
