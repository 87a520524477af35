"""Winds a service down when the WSGI server around it begins to stop.

Such a server waits a while for open requests, and then kills the process. It would wait all that
time for a listening stream, and the lifespan would never clean up. So a native thread, which no
tool can hold up, watches the server and goes through these steps:

    at once                    end the listening streams
    _MARGIN before the kill    answer every open request, and cancel its call
    soon after                 raise Cancelled in any call that holds a gevent worker's hub
    two thirds into _MARGIN    run the lifespans' clean-up, unless the exit already has

Where the process and its signals are ours, `server/watchdog.py` does this job.
"""

from __future__ import annotations

import signal
from time import monotonic
from typing import Any, Callable

from mcpgreen.runtime import native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import abort, calls_of
from mcpgreen.server.http.wsgi_servers import Gunicorn, WsgiServer
from mcpgreen.server.watchdog import find_blocker, interrupt_cancelled_call

_TICK = 0.1
# In seconds, and at most half of the server's grace.
_MARGIN = 3.0


class ShutdownWatcher:
    """Watches a WSGI server from now until `has_ended` is set. `clean_up` may be called twice."""

    def __init__(self, server: WsgiServer, service: Service, clean_up: Callable[[], None]) -> None:
        self._server = server
        self._service = service
        self._clean_up = clean_up
        self.has_ended = False
        # Each call is interrupted only once, so that its `finally` blocks can run.
        self._interrupted: set[Call] = set()
        # The call that the next SIGTERM is meant for. Any other SIGTERM is the server's.
        self._to_interrupt: Call | None = None
        # Known only if we have put our handler in front of the server's.
        self._main_thread: int | None = None
        self._their_handler: Any = signal.getsignal(signal.SIGTERM)
        is_on_hub = service.reactor.is_cooperative and service.reactor.is_on_hub_thread
        if isinstance(server, Gunicorn) and is_on_hub and callable(self._their_handler):
            self._main_thread = native.get_ident()
            signal.signal(signal.SIGTERM, self._in_signal_handler)
            signal.siginterrupt(signal.SIGTERM, False)
            server.sigterm_owner = self
        native.start_thread(self._run, "mcpgreen-watchdog")

    def _in_signal_handler(self, number: int, frame: Any) -> None:
        call, self._to_interrupt = self._to_interrupt, None
        if call is None:
            self._their_handler(number, frame)
        else:
            interrupt_cancelled_call(frame, only=call)

    def _run(self) -> None:
        while not self.has_ended:
            stop = self._server.stop_in_progress()
            if stop is not None:
                self._wind_down(stop.seconds)
                return
            native.sleep(_TICK)

    def _wind_down(self, grace: float) -> None:
        margin = min(_MARGIN, grace / 2)
        cancel_at = monotonic() + grace - margin
        while monotonic() < cancel_at and not self.has_ended:
            # Again and again, for those that were being opened meanwhile.
            self._service.listeners.end_streams()
            native.sleep(_TICK)
        if self.has_ended:
            return
        abort(self._service)
        while monotonic() < cancel_at + margin * 2 / 3 - _TICK:
            native.sleep(_TICK)
            if monotonic() > cancel_at + margin / 6:
                self._interrupt_calls()
        if self.has_ended:
            return
        for call in calls_of(self._service):
            report(f"Cleaning up while {call.label} is still running.")
        if self._service.reactor.is_cooperative:
            # What the lifespan made belongs to the hub, so that has the first chance.
            self._service.reactor.spawn(self._clean_up)
            native.sleep(_TICK)
        self._clean_up()

    def _interrupt_calls(self) -> None:
        """Interrupt the call that holds the hub or, if none does, those that wait on it."""
        blocker = find_blocker().call
        if blocker is None:
            for call in set(calls_of(self._service)) - self._interrupted:
                self._interrupted.add(call)
                self._service.reactor.call_soon(call.throw_cancelled)
        elif self._main_thread and not (blocker.holds_up_shutdown or blocker in self._interrupted):
            report(f"Interrupting {blocker.label}, which does not yield.")
            self._interrupted.add(blocker)
            self._to_interrupt = blocker
            signal.pthread_kill(self._main_thread, signal.SIGTERM)
