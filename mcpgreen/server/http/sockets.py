"""The WSGI server's sockets, of which WSGI itself shows nothing.

We need a client's socket to notice a hang-up and to limit a wait, and all of the server's sockets
to keep them out of forked children.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import socket
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any, Callable, TypeVar

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.server.http.timeouts import PIECE_BYTES, GetDescriptor, IoTimeout, TimedBody
from mcpgreen.server.http.wsgi import Environ

T = TypeVar("T")

# Where our own server puts the client's socket in the environ.
SOCKET_KEY = "mcpgreen.socket"
_READ_EVENT = 1


class ClientSocket:
    """The connection under a request. Use it on the request's own stack."""

    def __init__(self, environ: Environ) -> None:
        self._environ = environ

    def fileno(self) -> int | None:
        """Return the descriptor: -1 once it is closed, and None if the server does not show it."""
        connection = self._find()
        return None if connection is None else connection()

    def has_closed(self) -> bool:
        """Whether the client is known to have hung up."""
        fd = self.fileno()
        if fd is None or fd < 0:
            return fd is not None
        try:
            if not native.readable(fd):
                return False
            # Not the server's own socket, which may be TLS and so unable to peek.
            with native.borrowed_socket(fd) as view:
                return not view.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, ConnectionError)

    def watch(self, on_activity: Callable[[], None]) -> Any:
        """Have this thread's hub report a hang-up. Returns gevent's watcher, to close, or None."""
        hub = existing_hub()
        # waitress closes a connection under its request, which a watcher would not survive.
        if hub is None or "waitress.client_disconnected" in self._environ:
            return None
        fd = self.fileno()
        # Unread bytes, such as the client's next request, would keep a watcher firing.
        if fd is None or fd < 0 or native.readable(fd):
            return None
        watcher = hub.loop.io(fd, _READ_EVENT)
        watcher.start(on_activity)
        return watcher

    def read_within(self, timeout: IoTimeout, read: Callable[[], T]) -> T:
        """Call `read`, which reads the request's body, and hang up if that takes too long."""
        # Our own server limits the time itself.
        connection = self._find() if timeout.seconds and SOCKET_KEY not in self._environ else None
        if connection is None:
            return read()
        timeout.begin(connection)
        try:
            return read()
        finally:
            timeout.end(connection)

    def write_within(self, timeout: IoTimeout, body: Iterable[bytes]) -> Iterable[bytes]:
        """Return the body to give to the server, so that we hang up if the client stops reading."""
        environ = self._environ
        is_short = isinstance(body, (list, tuple)) and sum(map(len, body)) <= PIECE_BYTES
        # uWSGI limits each write itself. So does our own server, which spends no thread on one.
        if (
            not timeout.seconds
            or "uwsgi.version" in environ
            or (is_short and SOCKET_KEY in environ)
        ):
            return body
        connection = self._find()
        if connection is None:
            return body
        # waitress puts one long write in a file and goes on, but waits between several.
        splits = "waitress.client_disconnected" not in environ
        return TimedBody(body, timeout, connection, splits)

    def _find(self) -> GetDescriptor | None:
        environ = self._environ
        connection = environ.get(SOCKET_KEY) or environ.get("gunicorn.socket")
        # Servers are free to change what is read here, and one that has counts as unknown.
        try:
            if "uwsgi.version" in environ:
                return partial(int, sys.modules["uwsgi"].connection_fd())
            if "waitress.client_disconnected" in environ:
                channel = environ["waitress.client_disconnected"].__self__
                # Read once, since waitress's own thread may take it away.
                connection = channel.socket
                if not (channel.connected and connection):
                    return lambda: -1
            connection = (
                connection
                or environ.get("werkzeug.socket")
                or getattr(find_on_stack("gevent.pywsgi", "WSGIHandler"), "socket", None)
                # Django's runserver, and wsgiref.
                or find_on_stack("socketserver", "StreamRequestHandler").connection
            )
            # A new object each time, so that two requests on one connection are timed apart.
            return partial(connection.fileno)
        except (AttributeError, KeyError):
            return None


class ServerSockets:
    """Keeps the server's sockets out of the children that its tools fork.

    A child that never calls `exec`, such as a process pool's, inherits the listening socket and
    every client's connection. A client would then never see its connection close, and the port
    would stay taken once the server had gone.

    A connection has the local port, or path, of the socket that accepted it. So the child can find
    them all by itself, and serving a request costs nothing more.
    """

    def __init__(self) -> None:
        self.ports: set[object] = set()
        fork.release_in_child(self)

    def add(self, descriptors: Iterable[int]) -> None:
        """Note the local ports of these listening or accepted sockets."""
        self.ports.update(filter(None, map(_local_port, descriptors)))

    def after_fork(self) -> None:
        """Let go of the sockets, but keep their numbers, which objects in the child still hold."""
        for fd in _open_descriptors() if self.ports else ():
            if fd > 2 and _local_port(fd) in self.ports:
                with contextlib.suppress(OSError):
                    native.point_at_null(fd)
        self.ports.clear()


def find_on_stack(module: str, class_name: str) -> Any:
    """Return the nearest `self` of that class on the stack, or None. It imports nothing."""
    kind = getattr(sys.modules.get(module), class_name, None)
    frame = inspect.currentframe()
    while kind is not None and frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            # `isinstance` would wake a lazy object, by asking for its `__class__`.
            if issubclass(type(owner), kind):
                return owner
        frame = frame.f_back
    return None


def _open_descriptors() -> list[int]:
    for folder in ("/proc/self/fd", "/dev/fd"):
        with contextlib.suppress(OSError):
            return list(map(int, os.listdir(folder)))
    return []


def _local_port(fd: int) -> object:
    """Return a TCP socket's local port, a Unix socket's path, or None for anything else."""
    with contextlib.suppress(OSError, ValueError), native.borrowed_socket(fd) as view:
        if view.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM:
            address = view.getsockname()
            return address[1] if isinstance(address, tuple) else address
    return None
