"""What the WSGI server around us is like: how many requests it serves at once, and when it stops.

WSGI tells an application neither, so each well-known server is recognised at the first request,
by its environ or by its objects on the stack. None of them is imported.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from typing import Any, NamedTuple

from mcpgreen.runtime import fork, internals
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.http.sockets import SOCKET_KEY, find_on_stack
from mcpgreen.server.http.wsgi import Environ

# Few enough for the usual pools, of four threads and more.
_STREAMS_IN_AN_UNKNOWN_POOL = 2
# Where a request costs only a greenlet, streams leave this many for everything else.
_SPARE_GREENLETS = 100


class GracefulStop(NamedTuple):
    """A WSGI server's stop of this process."""

    # How long requests get to finish.
    seconds: float
    # Whether the only reason is that the process has served enough requests.
    is_recycling: bool = False


class WsgiServer:
    """A WSGI server that serves `max_requests` at once in this process.

    `max_streams` of them may be listening streams: by default, half.
    """

    # Whether `stop_in_progress` can ever find one.
    shows_its_stop = False
    # Whether it closes each connection after one response, and leaves us to tell the client.
    closes_silently = False

    def __init__(self, max_requests: float = FOREVER, max_streams: float | None = None) -> None:
        self.max_requests = max_requests
        half = min(max_requests, sys.maxsize) // 2
        self.max_streams = half if max_streams is None else max_streams

    def stop_in_progress(self) -> GracefulStop | None:
        """Return the stop that the server has begun, if any. Any thread may ask."""
        return None

    def listening_sockets(self) -> list[int]:
        """Return the descriptors that the server listens on, if they can be had."""
        return []


class Gunicorn(WsgiServer):
    """A gunicorn worker. Its `alive` drops on SIGTERM, a reload and `--max-requests` alike."""

    shows_its_stop = True

    def __init__(self, worker: Any, environ: Environ) -> None:
        self._worker = worker
        # The object whose method handles SIGTERM. Whoever replaces that handler says so here.
        self.sigterm_owner: object = worker
        self._is_sync = not environ.get("wsgi.multithread")
        if hasattr(worker, "tpool"):
            super().__init__(worker.cfg.threads)
        elif self._is_sync:
            super().__init__(1)
        else:
            greenlets = worker.cfg.worker_connections
            super().__init__(greenlets, _streams_among(greenlets))
        fork.release_in_child(self)
        fork.wait_for_each_child()

    def stop_in_progress(self) -> GracefulStop | None:
        worker = self._worker
        if worker.alive:
            return None
        is_recycling = worker.nr >= worker.max_requests
        if is_recycling and self._is_sync:
            # A sync worker's last request has the time that any other has.
            return GracefulStop(worker.cfg.timeout or FOREVER, is_recycling)
        return GracefulStop(worker.cfg.graceful_timeout, is_recycling)

    def listening_sockets(self) -> list[int]:
        with contextlib.suppress(AttributeError, OSError):
            return [each.fileno() for each in self._worker.sockets]
        return []

    def after_fork(self) -> None:
        """Reset SIGTERM. With the handler that it inherits, a child would ignore `terminate()`."""
        if getattr(signal.getsignal(signal.SIGTERM), "__self__", None) is self.sigterm_owner:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Waitress(WsgiServer):
    """waitress, which asks its threads to end on Ctrl-C or SystemExit."""

    shows_its_stop = True

    def __init__(self, server: Any) -> None:
        super().__init__(server.adj.threads)
        self._pool = server.task_dispatcher

    def stop_in_progress(self) -> GracefulStop | None:
        return GracefulStop(5.0) if self._pool.stop_count >= len(self._pool.threads) else None


class Uwsgi(WsgiServer):
    """A uWSGI worker. The only sign of its graceful stop is that its idle threads end."""

    def __init__(self, uwsgi: Any) -> None:
        streams = _streams_among(uwsgi.cores) if "gevent" in uwsgi.opt else None
        super().__init__(uwsgi.cores, streams)
        self.shows_its_stop = uwsgi.cores > 1 and os.path.isdir("/proc/self/task")
        self.closes_silently = {"http-keepalive", "http11-socket"}.isdisjoint(uwsgi.opt)
        self._thread_name = f"uWSGIWorker{uwsgi.worker_id()}Core"
        self._seen_running: set[int | None] = set()
        self._mercy = 60.0
        with contextlib.suppress(KeyError, TypeError, ValueError):
            self._mercy = float(uwsgi.opt["worker-reload-mercy"])

    def stop_in_progress(self) -> GracefulStop | None:
        seen = self._seen_running
        # Python may still list a thread of the master's, so only one seen running here counts.
        listed = {t.native_id for t in internals.listed_threads() if self._thread_name in t.name}
        running = {each for each in seen | listed if os.path.exists(f"/proc/self/task/{each}")}
        self._seen_running = seen | running
        return GracefulStop(self._mercy) if seen - running else None


def detect_wsgi_server(environ: Environ) -> WsgiServer:
    """Recognise the server that is calling. Call it on the request's own stack."""
    # Servers are free to change what is read here, and one that has counts as unknown.
    with contextlib.suppress(AttributeError, KeyError):
        if SOCKET_KEY in environ:
            return WsgiServer()
        if "waitress.client_disconnected" in environ:
            return Waitress(environ["waitress.client_disconnected"].__self__.server)
        if "uwsgi.version" in environ:
            return Uwsgi(sys.modules["uwsgi"])
        if "mod_wsgi.version" in environ:
            return WsgiServer(sys.modules["mod_wsgi"].threads_per_process)
        worker = find_on_stack("gunicorn.workers.base", "Worker")
        if worker is not None:
            return Gunicorn(worker, environ)
        if "gunicorn.sock" in environ:
            # In the gevent_pywsgi worker, a request's stack does not lead back to the worker.
            handler: Any = signal.getsignal(signal.SIGTERM)
            return Gunicorn(handler.__self__, environ)
    has_no_pool = find_on_stack("socketserver", "ThreadingMixIn") or "eventlet.input" in environ
    if has_no_pool or choose_reactor().is_cooperative:
        return WsgiServer()
    if environ.get("wsgi.multithread"):
        return WsgiServer(max_streams=_STREAMS_IN_AN_UNKNOWN_POOL)
    # Questions are not refused on the word of a flag that servers often leave unset.
    return WsgiServer(1 if find_on_stack("socketserver", "BaseServer") else FOREVER, max_streams=0)


def _streams_among(greenlets: int) -> int:
    return max(greenlets // 2, greenlets - _SPARE_GREENLETS)
