"""Progress notifications: rising, spaced out, and never missing the last value."""

from __future__ import annotations

import math
from time import monotonic

from mcpgreen.protocol.messages import drop_none, notification_frame
from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import Reactor, Timer
from mcpgreen.server.core.request import Request


class Progress:
    """The progress of one request that carries a token."""

    def __init__(self, request: Request, reactor: Reactor, interval: float) -> None:
        self._request = request
        self._reactor = reactor
        self._interval = interval
        self._lock = native.allocate_lock()
        self._highest = -math.inf
        self._next_at = 0.0
        self._held: tuple[float, float | None, str | None] | None = None
        self._timer: Timer | None = None
        self._closed = False

    def report(self, done: float, total: float | None, message: str | None) -> None:
        """Send now, or hold the value until the interval is up."""
        with self._lock:
            if self._closed or not self._highest < done < math.inf:
                return
            self._highest = done
            self._held = (done, total, message)
            wait = self._next_at - monotonic()
            if wait <= 0:
                self._send()
            elif self._timer is None:
                self._timer = self._reactor.call_later(wait, self._on_timer)

    def close(self, flush: bool) -> None:
        """Send nothing after this but, with `flush`, the value being held."""
        with self._lock:
            self._closed = True
            if not flush:
                self._held = None
            self._send()

    def _on_timer(self) -> None:
        with self._lock:
            self._send()

    def _send(self) -> None:
        """Stop the timer, and send the value that is held, if any. The caller holds the lock."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._held is None:
            return
        done, total, message = self._held
        self._held = None
        self._next_at = monotonic() + self._interval
        params = drop_none(
            progressToken=self._request.meta["progressToken"],
            progress=done,
            total=total if total is not None and math.isfinite(total) else None,
            message=message if self._request.peer.revision.progress_message else None,
        )
        self._request.route.send(notification_frame("notifications/progress", params))
