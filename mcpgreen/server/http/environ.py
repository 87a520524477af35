"""Reading a WSGI request: its headers, its body and its socket."""

from __future__ import annotations

import _socket
import contextlib
import inspect
import os
import re
import socket
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Callable

from mcpgreen.runtime import native
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.server.http.refusal import Refusal

Environ = dict[str, Any]

SOCKET_KEY = "mcpgreen.socket"
_READ = 1
_MAX_DISCARDED_BYTES, _CHUNK_BYTES = 16 << 20, 65_536
_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")
_CREDENTIALS = (
    "HTTP_AUTHORIZATION",
    "HTTP_PROXY_AUTHORIZATION",
    "HTTP_COOKIE",
    "HTTP_MCP_SESSION_ID",
)


class Headers(Mapping[str, str]):
    """A request's headers, found in any letter case."""

    def __init__(self, environ: Environ) -> None:
        self._environ = environ

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> Headers:
        """Make them from their names and values."""
        keys = {name.upper().replace("-", "_"): value for name, value in headers.items()}
        return cls({k if k in _UNPREFIXED else f"HTTP_{k}": value for k, value in keys.items()})

    def __getitem__(self, name: str) -> str:
        key = name.upper().replace("-", "_")
        return self._environ[key if key in _UNPREFIXED else f"HTTP_{key}"]  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[str]:
        for key in self._environ:
            if key.startswith("HTTP_") or key in _UNPREFIXED:
                yield key.removeprefix("HTTP_").replace("_", "-").lower()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def without_credentials(self) -> Headers:
        """Return the headers but for those that prove who is calling."""
        return Headers({k: v for k, v in self._environ.items() if k not in _CREDENTIALS})

    def __repr__(self) -> str:
        return f"<Headers {', '.join(self)}>"


@lru_cache(32)
def accepted(accept: str) -> tuple[bool, bool]:
    """Return whether an Accept header allows JSON, and whether it allows a stream of events."""
    allows, kind = {}, ""
    # Clients also put spaces or semicolons between the types, and quotes around them.
    for word in re.findall(r"[\w*/.=+-]+", accept.lower()) or ["*/*"]:
        if "=" not in word:
            kind, allows[word] = word, True
        elif re.fullmatch(r"q=0(\.0*)?", word):
            allows[kind] = False
    anything = allows.get("*/*", False)
    return (
        allows.get("application/json", allows.get("application/*", anything)),
        allows.get("text/event-stream", allows.get("text/*", anything)),
    )


def find_caller(module: str, class_name: str) -> Any:
    """Return the nearest instance of that class among the callers of this function, or None."""
    kind = getattr(sys.modules.get(module), class_name, None)
    frame = inspect.currentframe()
    while kind is not None and frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if issubclass(type(owner), kind):
                return owner
        frame = frame.f_back
    return None


@contextlib.contextmanager
def borrowed_socket(fd: int) -> Iterator[_socket.socket]:
    """Give a plain socket on someone else's descriptor, which stays open and in its mode."""
    was_blocking = os.get_blocking(fd)
    # Where there is SOCK_NONBLOCK, it keeps a default timeout from changing the mode at all.
    kind = _socket.SOCK_STREAM | getattr(_socket, "SOCK_NONBLOCK", 0)
    view = _socket.socket(type=kind, fileno=fd)
    try:
        yield view
    finally:
        view.detach()
        if was_blocking and not os.get_blocking(fd):
            os.set_blocking(fd, True)


class ClientSocket:
    """The connection under a request. Use it on the request's own stack.

    Only ours and gunicorn's are given time limits. Those of other servers are only looked at.
    """

    _fileno: Callable[[], int] | None = None
    _has_looked = False

    def __init__(self, environ: Environ, timeout: float) -> None:
        self._socket = environ.get(SOCKET_KEY) or environ.get("gunicorn.socket")
        self._environ = environ
        self._timeout = timeout

    def fileno(self) -> int | None:
        """Return the descriptor: -1 once it is closed, and None if the server does not show it."""
        if not self._has_looked:
            self._has_looked = True
            with contextlib.suppress(AttributeError, KeyError):
                self._fileno = self._find_fileno()
        return None if self._fileno is None else self._fileno()

    def has_closed(self) -> bool:
        """Whether the client is known to have hung up."""
        fd = self.fileno()
        if fd is None or fd < 0:
            return fd is not None
        try:
            if not native.readable(fd):
                return False
            # Not the server's own socket, which may be TLS and so unable to peek.
            with borrowed_socket(fd) as view:
                return not view.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, ConnectionError)

    def watch(self, on_activity: Callable[[], Any]) -> Any:
        """Have this thread's hub report a hang-up. Returns the watcher to close, or None."""
        hub, fd = existing_hub(), self.fileno()
        # waitress closes a connection under its request, which a watcher would not survive.
        if hub is None or fd is None or fd < 0 or "waitress.client_disconnected" in self._environ:
            return None
        # Unread bytes, such as the client's next request, would keep a watcher firing.
        if native.readable(fd):
            return None
        watcher = hub.loop.io(fd, _READ)
        watcher.start(on_activity)
        return watcher

    @contextlib.contextmanager
    def with_write_timeout(self) -> Iterator[None]:
        """Within this, a write to a client that has stopped reading fails in time."""
        if self._socket is None or not self._timeout:
            yield
            return
        before = self._socket.gettimeout()
        self._socket.settimeout(self._timeout)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                self._socket.settimeout(before)

    def read_body(self, environ: Environ, limit: int, reactor: Reactor) -> bytes:
        """Read the body within the time and size allowed, or raise Refusal."""
        declared = environ.get("CONTENT_LENGTH") or ""
        if declared and not (declared.isdecimal() and len(declared) < 20):
            raise Refusal(400, "Content-Length is not a number.")
        if declared and int(declared) > limit:
            raise _too_large(limit)
        if not declared and environ.get("HTTP_TRANSFER_ENCODING", "chunked").lower() != "chunked":
            raise Refusal(400, "The only Transfer-Encoding that is supported is chunked.")
        if not declared and not environ.get("wsgi.input_terminated"):
            raise Refusal(411, "Content-Length is required.")
        timer = None
        # Our own server limits the time itself.
        if "gunicorn.socket" in environ and self._timeout:
            timer = reactor.call_later(self._timeout, self._hang_up)
        try:
            body: bytes = environ["wsgi.input"].read(int(declared) if declared else limit + 1)
        except OSError:
            raise Refusal(400, "The body did not arrive.") from None
        except ValueError:
            # gevent's server raises this for a chunk that has no size.
            raise Refusal(400, "The body's chunks are malformed.") from None
        finally:
            if timer is not None:
                timer.cancel()
        if len(body) > limit:
            raise _too_large(limit)
        return body

    def _find_fileno(self) -> Any:
        environ = self._environ
        if shown := self._socket or environ.get("werkzeug.socket"):
            return shown.fileno
        if "waitress.client_disconnected" in environ:
            channel = environ["waitress.client_disconnected"].__self__
            return lambda: own.fileno() if (own := channel.connected and channel.socket) else -1
        if "uwsgi.version" in environ:
            return sys.modules["uwsgi"].connection_fd
        if handler := find_caller("gevent.pywsgi", "WSGIHandler"):
            return handler.socket.fileno
        # Django's runserver, and wsgiref.
        return find_caller("socketserver", "StreamRequestHandler").connection.fileno

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]


def discard_body(environ: Environ) -> None:
    """Read what is left of a refused body, up to a bound."""
    with contextlib.suppress(OSError):
        for _ in range(_MAX_DISCARDED_BYTES // _CHUNK_BYTES):
            if not environ["wsgi.input"].read(_CHUNK_BYTES):
                return


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"Invalid Request: frame exceeds {limit} bytes.")
