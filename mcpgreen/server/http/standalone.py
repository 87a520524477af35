"""Serves the WSGI application on gevent's own server, for `mcpgreen-serve --http`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable

import gevent
from gevent import pywsgi
from gevent.pool import Pool

from mcpgreen.runtime.diagnostics import INFO, report
from mcpgreen.server.core.shutdown import drain
from mcpgreen.server.http.app import WsgiApp
from mcpgreen.server.http.connection import ConnectionHandler
from mcpgreen.server.http.environ import Environ
from mcpgreen.server.watchdog import Watchdog

PATH = "/mcp"
_MAX_CONNECTIONS = 20_000
_BACKLOG = 1024
# Time for the last answers to be written once their calls have ended.
_FLUSH_SECONDS = 1.0


class CannotListen(Exception):
    """The address is taken, or is not this machine's."""


def _not_found(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
    start_response("404 Not Found", [("Content-Type", "text/plain")])
    return [f"The MCP endpoint is {PATH}.\n".encode()]


def serve_http(app: WsgiApp, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then drain. Raises CannotListen."""
    server = pywsgi.WSGIServer(
        (host, port),
        app.mount(_not_found, PATH),
        backlog=_BACKLOG,
        spawn=Pool(_MAX_CONNECTIONS),
        log=None,
        handler_class=ConnectionHandler,
    )
    # ConnectionHandler reads the first, and counts in the second the requests being answered.
    server.io_timeout = app.io_timeout
    server.answering = 0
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
            # A health check must be able to connect, to be told of the drain.
            if app.health_path is None:
                server.close()
            drain(service, lambda: watchdog.deadline, waits_for_threads=True)
            server.close()
        finally:
            app.close(0)
    with gevent.Timeout(_FLUSH_SECONDS, False):
        while server.answering:
            gevent.sleep(0.01)
