"""The WSGI application."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterable
from http import HTTPStatus
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable, Protocol, TypedDict
from urllib.parse import unquote, urlsplit

from mcpgreen.protocol.codec import encode
from mcpgreen.protocol.messages import error_frame
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.runtime import fork
from mcpgreen.runtime.diagnostics import report, report_once
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.waiting import FOREVER, Mutex
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import drain
from mcpgreen.server.http.auth import METADATA_PATH, Auth, HttpCaller
from mcpgreen.server.http.environ import ClientSocket, Environ, discard_body
from mcpgreen.server.http.guard import Guard
from mcpgreen.server.http.handler import HttpHandler, Response, json_response
from mcpgreen.server.http.hosts import find_host
from mcpgreen.server.http.inherited import ServerSockets
from mcpgreen.server.http.refusal import Refusal

if TYPE_CHECKING:
    from mcpgreen.server.http.stopping import StopWatch

Wsgi = Callable[[Environ, Callable[..., Any]], Iterable[bytes]]

SECRET_VARIABLE = "MCPGREEN_SECRET"
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class HttpServable(Protocol):
    """What a WsgiApp needs of its Server."""

    registry: Registry

    def check_store(self) -> None:
        """Raise ConfigError if the server's store could never be used."""

    def expect_users(self) -> None:
        """Raise ConfigError if the server could not keep its callers apart."""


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
        self.health_path = health_path
        if max_streams is not None and (type(max_streams) is not int or max_streams < 0):
            raise ValueError("max_streams must be a whole number from 0 up, or None.")
        self._registry = server.registry
        server.check_store()
        self._guard = Guard(allowed_hosts, allowed_origins)
        self._auth = Auth(
            verify_token,
            required_scopes,
            authorization_servers,
            resource_url,
            allow_unauthenticated,
        )
        given = secret or os.environ.get(SECRET_VARIABLE)
        self._secret = os.fsencode(given) if given else os.urandom(32)
        self._secret_is_shared = bool(given)
        self._keep_alive = keep_alive
        self.io_timeout = io_timeout
        self._max_streams = max_streams
        self.sockets = ServerSockets()
        self._handler: HttpHandler | None = None
        # The `fork.generation` of the process whose WSGI server is known.
        self._hosted_in = -1
        self._announces_close = False
        self._watch: StopWatch | None = None
        self._starting, self._stopping = Mutex(), Mutex()
        fork.release_in_child(self._starting)
        fork.release_in_child(self._stopping)
        if verify_token is not None:
            server.expect_users()
        elif not allow_unauthenticated:
            self._guard.require_local()

    def __call__(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        try:
            status, headers, body = self._respond(environ)
        except Refusal as refusal:
            revision = REVISIONS.get(environ.get("HTTP_MCP_PROTOCOL_VERSION", ""))
            frame = error_frame(None, refusal, null_id=not (revision and revision.stateless))
            status, headers, body = json_response(refusal.status, frame)
            headers.update(refusal.headers)
            self._record(environ, refusal)
            # PEP 3333 forbids this header, but gevent's server needs it in order to close.
            may_have_more = status == 413 or "HTTP_TRANSFER_ENCODING" in environ
            if may_have_more and environ.get("SERVER_SOFTWARE", "").startswith("gevent"):
                headers["Connection"] = "close"
            if "uwsgi.version" in environ:
                # It closes on unread data, which resets the connection and loses our answer.
                discard_body(environ)
        if self._announces_close:
            headers["Connection"] = "close"
        origin = environ.get("HTTP_ORIGIN")
        if origin is not None and self._guard.shares_with(origin):
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Expose-Headers"] = "Mcp-Session-Id, WWW-Authenticate"
            headers["Vary"] = "Origin"
        start_response(_STATUS_LINES[status], list(headers.items()))
        return body

    def mount(self, application: Wsgi, path: str = "/mcp") -> Wsgi:
        """Return a WSGI application that serves MCP at `path` and leaves the rest to yours."""
        path = "/" + path.strip("/")
        ours = {path, path + "/", path + METADATA_PATH, self.health_path or path}
        if self._auth.verify_token is not None:
            ours.add(METADATA_PATH + path.rstrip("/"))
        if self._auth.has_metadata and self._auth.resource_url:
            public = unquote(urlsplit(self._auth.resource_url).path).rstrip("/")
            ours.update((METADATA_PATH + public, public + METADATA_PATH))

        def dispatch(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
            app = self if environ.get("PATH_INFO") in ours else application
            return app(environ, start_response)

        return dispatch

    def start(self) -> None:
        """Run the lifespans now. Otherwise each process runs them on its first request."""
        self._running()

    def start_service(self) -> Service:
        """Do as `start`, and return the run of the server that this process has."""
        return self._running().service

    def close(self, timeout: float | None = None) -> None:
        """End streams, let calls finish for `timeout` or `drain_timeout`, and clean up."""
        handler = self._handler
        if handler is None or handler.service.reactor.generation != fork.generation:
            return
        service = handler.service
        patience = (service.settings.drain_timeout or FOREVER) if timeout is None else timeout
        deadline = monotonic() + patience
        atexit.unregister(self._close_at_exit)
        try:
            drain(service, lambda: deadline)
            handler.sessions.end_all()
        finally:
            self._clean_up(service)

    def _close_at_exit(self) -> None:
        """A WSGI server that is stopping has waited for its requests, but a task has none."""
        handler = self._handler
        host = handler and handler.capacity.host
        has_work = handler is not None and handler.service.has_background_work()
        self.close(None if has_work and host and host.is_stopping() else 0)

    def _clean_up(self, service: Service) -> None:
        # The exit and the watch may both get here, and neither may go on before it is done.
        with self._stopping:
            if self._watch is not None:
                self._watch.end()
            self.sockets.clear()
            service.stop()

    def _respond(self, environ: Environ) -> Response:
        if self.health_path is not None and environ.get("PATH_INFO") == self.health_path:
            return self._health(environ)
        self._guard.check(environ)
        if environ["REQUEST_METHOD"] == "OPTIONS":
            allowed = environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", "")
            methods = {"Access-Control-Allow-Methods": "GET, POST, DELETE"}
            return Response(204, {**methods, "Access-Control-Allow-Headers": allowed})
        path = environ.get("PATH_INFO", "")
        if "/.well-known/" in path:
            if METADATA_PATH not in path or not self._auth.has_metadata:
                if METADATA_PATH in path and self._auth.verify_token is not None:
                    report_once(
                        "A client cannot find where to sign in. Give authorization_servers."
                    )
                raise Refusal(404, "There is no such document.")
            resource = environ.get("SCRIPT_NAME", "") + path.replace(METADATA_PATH, "")
            return json_response(200, encode(self._auth.metadata(environ, resource)))
        handler = self._handler_for(environ)
        caller = self._auth.identify(environ, handler.service)
        try:
            return handler.handle(environ, caller)
        except Refusal as refusal:
            refusal.caller = caller
            raise

    def _record(self, environ: Environ, refusal: Refusal) -> None:
        is_observed = self._registry.make_observer is not None
        # A GET that is refused a stream, or a document, has asked for nothing that MCP names.
        if is_observed and (environ["REQUEST_METHOD"] == "POST" or refusal.status in (401, 403)):
            try:
                service = self._handler_for(environ).service
            except Exception:
                # The refusal must stand. A request that is let in reports why nothing can start.
                return
            from mcpgreen.server.records.record import CallRecord

            caller = refusal.caller or HttpCaller(environ)
            record = CallRecord(service, caller, None, environ.get("HTTP_MCP_METHOD", ""), {})
            record.name = environ.get("HTTP_MCP_NAME")
            record.http_status = refusal.status
            record.on_refusal(refusal)

    def _health(self, environ: Environ) -> Response:
        """It needs no token and takes any Host, since a balancer's check has neither."""
        handler = self._handler_for(environ)
        host = handler.capacity.host
        is_draining = handler.service.scheduler.closing or (
            host is not None and host.is_stopping() and not host.is_recycling
        )
        state = {
            "status": "draining" if is_draining else "ready",
            "store": "ok" if handler.sessions.is_store_reachable else "unreachable",
        }
        response = json_response(503 if is_draining else 200, encode(state))
        response.headers["Cache-Control"] = "no-store"
        return response._replace(body=()) if environ["REQUEST_METHOD"] == "HEAD" else response

    def _handler_for(self, environ: Environ) -> HttpHandler:
        handler = self._handler
        if handler is None or self._hosted_in != fork.generation:
            return self._on_first_request(environ)
        return handler

    def _on_first_request(self, environ: Environ) -> HttpHandler:
        host = find_host(environ)
        # Before the lifespans run, since one may start a process pool.
        self.sockets.add([*host.listening_sockets(), ClientSocket(environ, 0).fileno() or -1])
        handler = self._running()
        with self._starting:
            if self._hosted_in == fork.generation:
                return handler
            handler.capacity.host, self._announces_close = host, host.closes_silently
            if host.tells_of_stopping:
                from mcpgreen.server.http.stopping import StopWatch

                service = handler.service
                self._watch = StopWatch(host, service, lambda: self._clean_up(service))
            has_one_secret = self._secret_is_shared or handler.sessions.is_shared
            if not has_one_secret and environ.get("wsgi.multiprocess"):
                report(f"Several workers need one secret. Pass secret=, or set {SECRET_VARIABLE}.")
            self._hosted_in = fork.generation
        return handler

    def _running(self) -> HttpHandler:
        handler = self._handler
        if handler is not None and handler.service.reactor.generation == fork.generation:
            return handler
        with self._starting:
            if self._handler is None or self._handler is handler:
                service = Service(self._registry, choose_reactor())
                service.secret = self._secret
                service.needs_shared_secret = not self._secret_is_shared
                service.start(inherit_context=False)
                self._handler = HttpHandler(
                    service, self._auth, self._keep_alive, self.io_timeout, self._max_streams
                )
                atexit.register(self._close_at_exit)
            return self._handler
