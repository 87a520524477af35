"""What the WSGI server around us is like: how many requests it serves at once, and when it stops.

WSGI tells an application neither, so each well-known server is recognised at the first request,
by its environ or among the callers' frames. None of them is imported.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from typing import Any

from mcpgreen.runtime import fork, internals
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.http.environ import SOCKET_KEY, Environ, find_caller

# Few enough for the usual pools, of four threads and more.
_STREAMS_IN_AN_UNKNOWN_POOL = 2
# Where a request costs only a greenlet, streams leave this many for everything else.
_SPARE_GREENLETS = 100


class Host:
    """A WSGI server that serves `capacity` requests at once in this process."""

    # Whether `is_stopping` can ever be true.
    tells_of_stopping = False
    # Whether the server stops this process only because it has served enough requests.
    is_recycling = False
    # How long requests get to finish once it is stopping.
    grace: float = FOREVER
    # Whether it closes each connection after one response, and leaves us to tell the client.
    closes_silently = False

    def __init__(self, capacity: float, streams: float | None = None) -> None:
        self.capacity = capacity
        # How many of those requests may be listening streams.
        self.streams = min(capacity, sys.maxsize) // 2 if streams is None else streams

    def is_stopping(self) -> bool:
        """Whether it has begun to stop. Any thread may ask."""
        return False

    def listening_sockets(self) -> list[int]:
        """Return the descriptors that it listens on, if they can be had."""
        return []


class Gunicorn(Host):
    """A gunicorn worker. Its `alive` drops on SIGTERM, a reload and `--max-requests` alike."""

    tells_of_stopping = True

    def __init__(self, worker: Any, environ: Environ) -> None:
        self._worker = worker
        if hasattr(worker, "tpool"):
            super().__init__(worker.cfg.threads)
        elif environ.get("wsgi.multithread"):
            super().__init__(worker.cfg.worker_connections, _most_of(worker.cfg.worker_connections))
        else:
            super().__init__(1)
        self._is_sync = not hasattr(worker, "tpool") and not environ.get("wsgi.multithread")
        fork.release_in_child(self)
        fork.wait_for_each_child()

    def is_stopping(self) -> bool:
        if self._worker.alive:
            return False
        worker = self._worker
        self.is_recycling = worker.nr >= worker.max_requests
        # A sync worker's last request has the time that any other has.
        has_full_time = self._is_sync and self.is_recycling
        self.grace = worker.cfg.timeout or FOREVER if has_full_time else worker.cfg.graceful_timeout
        return True

    def listening_sockets(self) -> list[int]:
        with contextlib.suppress(AttributeError, OSError):
            return [each.fileno() for each in self._worker.sockets]
        return []

    def after_fork(self) -> None:
        """With the worker's handler, a tool's child would ignore `terminate()`."""
        if getattr(signal.getsignal(signal.SIGTERM), "__self__", None) is self._worker:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Waitress(Host):
    """waitress, which asks its threads to end on Ctrl-C or SystemExit."""

    tells_of_stopping = True
    grace = 5.0

    def __init__(self, server: Any) -> None:
        self._pool = server.task_dispatcher
        super().__init__(server.adj.threads)

    def is_stopping(self) -> bool:
        return bool(self._pool.stop_count >= len(self._pool.threads))


class Uwsgi(Host):
    """A uWSGI worker. The only sign of its graceful stop is that its idle threads end."""

    def __init__(self, uwsgi: Any) -> None:
        super().__init__(uwsgi.cores, _most_of(uwsgi.cores) if "gevent" in uwsgi.opt else None)
        self.tells_of_stopping = uwsgi.cores > 1 and os.path.isdir("/proc/self/task")
        self.closes_silently = not {"http-keepalive", "http11-socket"} & set(uwsgi.opt)
        self._names = f"uWSGIWorker{uwsgi.worker_id()}Core"
        self._threads: set[int | None] = set()
        self.grace = 60.0
        with contextlib.suppress(KeyError, TypeError, ValueError):
            self.grace = float(uwsgi.opt["worker-reload-mercy"])

    def is_stopping(self) -> bool:
        if not self.tells_of_stopping:
            return False
        seen = self._threads
        # Python may still list a thread of the master's, so only one seen running here counts.
        listed = {t.native_id for t in internals.listed_threads() if self._names in t.name}
        running = {each for each in seen | listed if os.path.exists(f"/proc/self/task/{each}")}
        self._threads = seen | running
        return not seen <= running


class UnknownPool(Host):
    """A threaded server whose number of threads cannot be found."""

    def __init__(self) -> None:
        super().__init__(FOREVER, _STREAMS_IN_AN_UNKNOWN_POOL)


def find_host(environ: Environ) -> Host:
    """Recognise the server that is calling. Call it on the request's own stack."""
    # Servers are free to change what is read here, and one that has counts as unknown.
    with contextlib.suppress(AttributeError, KeyError):
        if SOCKET_KEY in environ:
            return Host(FOREVER)
        if "waitress.client_disconnected" in environ:
            return Waitress(environ["waitress.client_disconnected"].__self__.server)
        if "uwsgi.version" in environ:
            return Uwsgi(sys.modules["uwsgi"])
        if "mod_wsgi.version" in environ:
            return Host(sys.modules["mod_wsgi"].threads_per_process)
        if (worker := find_caller("gunicorn.workers.base", "Worker")) is not None:
            return Gunicorn(worker, environ)
        if "gunicorn.sock" in environ:
            # In the gevent_pywsgi worker, a request's stack does not lead back to the worker.
            return Gunicorn(signal.getsignal(signal.SIGTERM).__self__, environ)  # type: ignore[union-attr]
    if find_caller("socketserver", "ThreadingMixIn") or "eventlet.input" in environ:
        return Host(FOREVER)
    if choose_reactor().green:
        return Host(FOREVER)
    if environ.get("wsgi.multithread"):
        return UnknownPool()
    # Questions are not refused on the word of a flag that servers often leave unset.
    return Host(1 if find_caller("socketserver", "BaseServer") else FOREVER, 0)


def _most_of(greenlets: int) -> int:
    return max(greenlets // 2, greenlets - _SPARE_GREENLETS)
