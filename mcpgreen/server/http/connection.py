"""One connection to gevent's WSGI server: a time limit on each wait, and strict request heads."""

from __future__ import annotations

import contextlib
import io
import socket
from functools import lru_cache
from http.client import HTTPException, HTTPMessage, parse_headers
from time import monotonic, time
from types import SimpleNamespace
from typing import Any

import gevent
from gevent import pywsgi

from mcpgreen.runtime.internals import request_body, skip_unread_body, unread_body_bytes
from mcpgreen.server.http.environ import SOCKET_KEY, Environ

_IDLE_SECONDS = 75
_SMALL_BODY = 65_536
_LINGER_SECONDS = 1.0
_BODY_LENGTHS = ("content-length", "transfer-encoding")
_http_date = lru_cache(1)(pywsgi.format_date_time)


class _Input(io.RawIOBase):
    """What the client sends. A request that has arrived whole is read with no timer."""

    # The seconds that reads may still wait, all together. None leaves only the idle limit.
    patience: float | None = None
    _has_timed_out = False

    def __init__(self, connected: Any) -> None:
        self._socket = connected

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if self._has_timed_out:
            # What comes now is the rest of a request, and must not be taken for another.
            return 0
        try:
            if self.patience is None:
                return self._socket.recv_into(buffer)
            began = monotonic()
            with gevent.Timeout(max(self.patience, 0), False):
                size = self._socket.recv_into(buffer)
                self.patience -= monotonic() - began
                return size
        except socket.timeout:
            self._has_timed_out = True
            raise
        self._has_timed_out = True
        raise TimeoutError("the client is too slow")


class _Lines:
    """The lines of a head. The standard parser would take a lone CR for the end of one."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readline(self, limit: int = -1, /) -> bytes:
        line: bytes = self._stream.readline(limit)
        if b"\r" in line.removesuffix(b"\r\n"):
            raise ValueError("A header has a carriage return in it.")
        return line


class _Head(HTTPMessage):
    def get_content_type(self) -> str:
        """The standard parser is made for email, and would look for the parts of a body here."""
        return "text/plain"


class _Headers:
    """A request's headers, as gevent's server asks for them. Raises ValueError for bad ones."""

    status = ""

    def __init__(self, stream: Any, http_version: str) -> None:
        head = parse_headers(_Lines(stream), _Head)
        fields = list(head.raw_items())
        self.headers = list(map(":".join, fields))
        # The parser's own `get` searches every header, and is asked eight times a request.
        self._by_name = {name.lower(): value for name, value in reversed(fields)}
        self.typeheader = self._by_name.get("content-type")
        # The parser forgives what a proxy may have read another way.
        is_whole = not (head.defects or head.get_payload() or head.get_unixfrom())
        lengths = [name for name, _ in fields if name.lower() in _BODY_LENGTHS]
        if not is_whole or len(lengths) > 1 or "\n" in "".join(self.headers):
            raise ValueError("A header is malformed, or the length of the body is given twice.")
        # If the server cannot tell where the body ends, it takes the rest for another request.
        if (coding := self._by_name.get("transfer-encoding")) is not None:
            if coding.strip(" \t").lower() != "chunked" or http_version != "HTTP/1.1":
                raise ValueError("The only Transfer-Encoding supported is HTTP/1.1's chunked.")
        elif lengths and not self._by_name["content-length"].strip(" \t").isdecimal():
            raise ValueError("Content-Length is not a number.")

    def get(self, name: str, default: str | None = None) -> str | None:
        return self._by_name.get(name.lower(), default)

    getheader = get

    def __delitem__(self, name: str) -> None:
        del self._by_name[name.lower()]


class ConnectionHandler(pywsgi.WSGIHandler):  # type: ignore[misc]
    """Serves the requests of one connection. Its server has `io_timeout` and `answering`."""

    socket: Any
    provided_date: bytes | None
    _has_answered = False

    def __init__(self, connected: Any, address: Any, server: Any) -> None:
        self._input = _Input(connected)
        super().__init__(connected, address, server, io.BufferedReader(self._input))

    def handle(self) -> None:
        # The client may be gone at any step, even as the server writes it a 400.
        with contextlib.suppress(OSError):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket.settimeout(_IDLE_SECONDS)
            super().handle()

    def read_requestline(self) -> Any:
        self._input.patience = None
        return super().read_requestline()

    def MessageClass(self, stream: Any, *_: Any) -> _Headers:
        """Read the headers."""
        return _Headers(stream, self.request_version)

    def read_request(self, raw_requestline: str) -> Any:
        self._input.patience = self.server.io_timeout or None
        try:
            return super().read_request(raw_requestline)
        except ConnectionError:
            return False
        except (OSError, LookupError, HTTPException) as error:
            # The server writes one line for a ValueError, and a traceback for anything else.
            raise ValueError(f"The request's head cannot be read ({error}).") from None

    def get_environ(self) -> Environ:
        # The body gets as long as the head did.
        self._input.patience = self.server.io_timeout or None
        environ: Environ = super().get_environ()
        environ[SOCKET_KEY] = self.socket
        if not environ["wsgi.input_terminated"]:
            # Many proxies add `Connection: upgrade`. The server would then skip the body twice.
            environ.update({"wsgi.input": request_body(self), "wsgi.input_terminated": True})
        return environ

    def finalize_headers(self) -> None:
        """The server would format the date afresh for every response."""
        if self.provided_date is None:
            self.provided_date = _http_date(int(time()))
            self.response_headers.append((b"Date", self.provided_date))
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
        if (sent := connected.send(response)) < len(response):
            connected.sendall(response[sent:])

    def log_request(self) -> None:
        """There is no access log, and the server would format its line all the same."""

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
        if (self.code or 0) >= 400 and unread_body_bytes(self) > _SMALL_BODY:
            # The server would otherwise read a refused body to its end, however long that is.
            skip_unread_body(self)
            self.close_connection = True
            self._linger()

    def handle_error(self, *details: Any) -> None:
        """After the answer, only the skipping of a malformed body that nobody read can fail."""
        if self._has_answered:
            self.close_connection = True
        else:
            super().handle_error(*details)

    def _linger(self) -> None:
        """Closing on unread data resets the connection, which could lose the client our answer."""
        with gevent.Timeout(_LINGER_SECONDS, False), contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while self.socket.recv(_SMALL_BODY):
                gevent.sleep(0)
