"""The WSGI application: the checks that every request passes, and the server's run in each process.

The application is made before a WSGI server forks its workers, so each process starts a Service and
an HttpHandler of its own. Its first request also shows which WSGI server is running it.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import Any, Callable, Protocol, TypedDict

from mcpgreen.protocol.codec import encode
from mcpgreen.protocol.messages import error_frame
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.runtime import fork
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.waiting import FOREVER, Mutex
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import drain
from mcpgreen.server.http.bearer import HttpCaller, ProtectedResource
from mcpgreen.server.http.exchange import Exchange
from mcpgreen.server.http.fairness import yield_if_turn_is_over
from mcpgreen.server.http.handler import HttpHandler
from mcpgreen.server.http.origins import OriginPolicy
from mcpgreen.server.http.sockets import ClientSocket, ServerSockets
from mcpgreen.server.http.stopping import ShutdownWatcher
from mcpgreen.server.http.timeouts import IoTimeout
from mcpgreen.server.http.wsgi import (
    Environ,
    HttpError,
    WsgiResponse,
    discard_request_body,
    json_response,
)
from mcpgreen.server.http.wsgi_servers import detect_wsgi_server

Wsgi = Callable[[Environ, Callable[..., Any]], Iterable[bytes]]

SECRET_VARIABLE = "MCPGREEN_SECRET"
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class _StartChecks(Protocol):
    def check_store(self) -> None:
        """Raise ConfigError if the server's store could never be used."""

    def expect_users(self) -> None:
        """Raise ConfigError if the server could not keep its callers apart."""


class HttpServable(Protocol):
    """What a WsgiApp needs of its Server."""

    registry: Registry

    @property
    def internals(self) -> _StartChecks:
        """The checks that the server must pass before it is served."""


class WsgiOptions(TypedDict, total=False):
    """The options of `Server.wsgi_app`."""

    verify_token: Callable[[str], Any] | None
    required_scopes: Iterable[str]
    authorization_servers: Iterable[str]
    resource_url: str | None
    allowed_hosts: Iterable[str] | None
    allowed_origins: Iterable[str] | None
    allow_unauthenticated: bool
    secret: str | bytes | None
    keep_alive: float
    io_timeout: float
    max_streams: int | None
    health_path: str | None


class WsgiApp:
    """Streamable HTTP for both eras, at whatever path it is given requests for.

    `verify_token(token)` returns the caller's principal, or None. `secret`, by default
    $MCPGREEN_SECRET, signs session ids and `requestState`; every worker needs the same one.
    `keep_alive` is the silence after which a stream gets a comment, and `io_timeout` how long a
    client may take to send a body or to read a write. `max_streams` is how many clients may
    listen for changes at once in one process: by default, half of the WSGI server's threads.
    At `health_path` it says whether it is ready.
    """

    def __init__(
        self,
        server: HttpServable,
        *,
        verify_token: Callable[[str], Any] | None = None,
        required_scopes: Iterable[str] = (),
        authorization_servers: Iterable[str] = (),
        resource_url: str | None = None,
        allowed_hosts: Iterable[str] | None = None,
        allowed_origins: Iterable[str] | None = None,
        allow_unauthenticated: bool = False,
        secret: str | bytes | None = None,
        keep_alive: float = 15.0,
        io_timeout: float = 30.0,
        max_streams: int | None = None,
        health_path: str | None = None,
    ) -> None:
        if health_path is not None and not str(health_path).startswith("/"):
            raise ValueError(f'health_path is a path, such as "/healthz"; got {health_path!r}.')
        if max_streams is not None and (type(max_streams) is not int or max_streams < 0):
            raise ValueError("max_streams must be a whole number from 0 up, or None.")
        server.internals.check_store()
        self.health_path = health_path
        self.io_timeout = io_timeout
        self._io_timeout = IoTimeout(io_timeout)
        self.sockets = ServerSockets()
        self._registry = server.registry
        self._origins = OriginPolicy(allowed_hosts, allowed_origins)
        self._resource = ProtectedResource(
            verify_token,
            required_scopes,
            authorization_servers,
            resource_url,
            allow_unauthenticated,
        )
        secret = secret or os.environ.get(SECRET_VARIABLE)
        self._secret = os.fsencode(secret) if secret else os.urandom(32)
        self._secret_is_shared = bool(secret)
        self._keep_alive = keep_alive
        self._max_streams = max_streams
        self._handler: HttpHandler | None = None
        # The `fork.generation` of the process whose WSGI server has been detected.
        self._detected_in = -1
        self._announces_close = False
        self._watcher: ShutdownWatcher | None = None
        self._starting = Mutex(unlocks_in_child=True)
        self._stopping = Mutex(unlocks_in_child=True)
        if verify_token is not None:
            server.internals.expect_users()
        elif not allow_unauthenticated:
            self._origins.require_local()

    def __call__(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        yield_if_turn_is_over()
        try:
            status, headers, body = self._respond(environ)
        except HttpError as refusal:
            status, headers, body = self._refuse(refusal, HttpCaller(environ))
        if self._announces_close:
            headers["Connection"] = "close"
        origin = environ.get("HTTP_ORIGIN")
        if origin is not None and self._origins.lists_origin(origin):
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Expose-Headers"] = "Mcp-Session-Id, WWW-Authenticate"
            headers["Vary"] = "Origin"
        start_response(_STATUS_LINES[status], list(headers.items()))
        return ClientSocket(environ).write_within(self._io_timeout, body)

    def mount(self, application: Wsgi, path: str = "/mcp") -> Wsgi:
        """Return a WSGI application that serves MCP at `path` and leaves the rest to yours."""
        path = "/" + path.strip("/")
        ours = {path, path + "/", self.health_path or path} | self._resource.metadata_paths(path)

        def dispatch(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
            app = self if environ.get("PATH_INFO") in ours else application
            return app(environ, start_response)

        return dispatch

    def start(self) -> None:
        """Run the lifespans now. Otherwise each process runs them on its first request."""
        self.ensure_handler()

    def close(self, timeout: float | None = None) -> None:
        """End streams, let calls finish for `timeout` or `drain_timeout`, and clean up."""
        handler = self._handler
        if handler is None or handler.service.reactor.generation != fork.generation:
            return
        if timeout is None:
            timeout = handler.service.settings.drain_timeout or FOREVER
        deadline = monotonic() + timeout
        atexit.unregister(self._close_at_exit)
        try:
            drain(handler.service, lambda: deadline)
            handler.sessions.end_all()
        finally:
            self._clean_up(handler.service)

    # The way through a request

    def _respond(self, environ: Environ) -> WsgiResponse:
        path = environ.get("PATH_INFO", "")
        # Before any check, since a balancer's has no token and may have any Host.
        if path == self.health_path:
            return self._handler_for(environ).health(environ)
        self._origins.check(environ)
        if environ["REQUEST_METHOD"] == "OPTIONS":
            requested = environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", "")
            return WsgiResponse(
                204,
                {
                    "Access-Control-Allow-Methods": "GET, POST, DELETE",
                    "Access-Control-Allow-Headers": requested,
                },
            )
        if "/.well-known/" in path:
            return json_response(200, encode(self._resource.metadata(environ)))
        handler = self._handler_for(environ)
        caller = HttpCaller(environ)
        self._resource.admit(caller, handler.service)
        try:
            return handler.handle(Exchange(caller, self._keep_alive, self._io_timeout))
        except HttpError as refusal:
            # Only a caller who has been admitted is named in the record.
            return self._refuse(refusal, caller)

    def _refuse(self, refusal: HttpError, caller: HttpCaller) -> WsgiResponse:
        environ = caller.environ
        revision = REVISIONS.get(environ.get("HTTP_MCP_PROTOCOL_VERSION", ""))
        frame = error_frame(None, refusal, null_id=not (revision and revision.stateless))
        response = json_response(refusal.status, frame, refusal.headers)
        # A GET that is refused a stream, or a document, has asked for nothing that MCP names.
        is_of_note = environ["REQUEST_METHOD"] == "POST" or refusal.status in (401, 403)
        if is_of_note and self._registry.make_observer is not None:
            self._record(refusal, caller)
        # PEP 3333 forbids this header, but gevent's server needs it in order to close.
        may_have_more = refusal.status == 413 or "HTTP_TRANSFER_ENCODING" in environ
        if may_have_more and environ.get("SERVER_SOFTWARE", "").startswith("gevent"):
            response.headers["Connection"] = "close"
        if "uwsgi.version" in environ:
            # It closes on unread data, which resets the connection and loses our answer.
            discard = partial(discard_request_body, environ)
            ClientSocket(environ).read_within(self._io_timeout, discard)
        return response

    def _record(self, refusal: HttpError, caller: HttpCaller) -> None:
        from mcpgreen.server.records.record import CallRecord

        environ = caller.environ
        try:
            service = self._handler_for(environ).service
        except Exception:
            # The refusal must stand. A request that is let in reports why nothing can start.
            return
        record = CallRecord(service, caller, None, environ.get("HTTP_MCP_METHOD", ""), {})
        record.name = environ.get("HTTP_MCP_NAME")
        record.http_status = refusal.status
        record.on_refusal(refusal)

    # Starting and stopping in each process

    def ensure_handler(self) -> HttpHandler:
        """Do as `start`, and return this process's handler. Only mcpgreen calls this."""
        with self._starting:
            handler = self._handler
            if handler is None or handler.service.reactor.generation != fork.generation:
                service = Service(self._registry, choose_reactor())
                service.secret = self._secret
                service.needs_shared_secret = not self._secret_is_shared
                service.start(inherit_context=False)
                handler = self._handler = HttpHandler(service, self._resource)
                atexit.register(self._close_at_exit, handler)
            return handler

    def _handler_for(self, environ: Environ) -> HttpHandler:
        """Return this process's handler. At its first request, fit that to the WSGI server."""
        if self._detected_in == fork.generation and self._handler is not None:
            return self._handler
        wsgi_server = detect_wsgi_server(environ)
        # Before the lifespans run, since one may start a process pool.
        self.sockets.add([*wsgi_server.listening_sockets(), ClientSocket(environ).fileno() or -1])
        handler = self.ensure_handler()
        with self._starting:
            if self._detected_in == fork.generation:
                return handler
            handler.capacity.wsgi_server = wsgi_server
            handler.capacity.max_streams = self._max_streams
            self._announces_close = wsgi_server.closes_silently
            if wsgi_server.shows_its_stop:
                self._watcher = ShutdownWatcher(
                    wsgi_server, handler.service, lambda: self._clean_up(handler.service)
                )
            has_one_secret = self._secret_is_shared or handler.sessions.is_shared
            if not has_one_secret and environ.get("wsgi.multiprocess"):
                report(f"Several workers need one secret. Pass secret=, or set {SECRET_VARIABLE}.")
            self._detected_in = fork.generation
        return handler

    def _close_at_exit(self, handler: HttpHandler) -> None:
        # A WSGI server that is stopping has waited for its requests, but a task has none.
        has_work = handler.service.has_background_work()
        self.close(None if has_work and handler.capacity.wsgi_server.stop_in_progress() else 0)

    def _clean_up(self, service: Service) -> None:
        # The exit and the watcher may both get here, and neither may go on before it is done.
        with self._stopping:
            if self._watcher is not None:
                self._watcher.has_ended = True
            self.sockets.ports.clear()
            service.stop()
