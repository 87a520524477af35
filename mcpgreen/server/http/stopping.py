"""Winds a service down when the WSGI server around it begins to stop.

Such a server waits a while for open requests, and then kills the process. It would wait all that
time for a listening stream, and the lifespan would never clean up. So a native thread, which no
tool can hold up, watches the server and goes through these steps:

    at once                    end the listening streams
    _MARGIN before the kill    answer every open request, and cancel its call
    soon after                 raise Cancelled in any call that holds a gevent worker's hub
    two thirds into _MARGIN    run the lifespans' clean-up, unless the exit already has
"""

from __future__ import annotations

import signal
from time import monotonic
from typing import Any, Callable

from mcpgreen.errors import Cancelled
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.signals import interrupt
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import abort, calls_of
from mcpgreen.server.http.hosts import Gunicorn, Host
from mcpgreen.server.watchdog import blocker_of_the_hub

_TICK = 0.1
# In seconds, and at most half of the server's grace.
_MARGIN = 3.0


class StopWatch:
    """Watches from the moment that it is made until `end`. `clean_up` may be called twice."""

    def __init__(self, host: Host, service: Service, clean_up: Callable[[], None]) -> None:
        self._host = host
        self._service = service
        self._clean_up = clean_up
        self._has_ended = False
        self._to_interrupt: Call | None = None
        self._main_thread: int | None = None
        self._their_handler: Any = signal.getsignal(signal.SIGTERM)
        is_on_hub = service.reactor.green and service.reactor.is_here
        if isinstance(host, Gunicorn) and is_on_hub and callable(self._their_handler):
            self._main_thread = native.get_ident()
            signal.signal(signal.SIGTERM, self._in_signal_handler)
            signal.siginterrupt(signal.SIGTERM, False)
            fork.release_in_child(self)
        native.start_thread(self._run, "mcpgreen-watchdog")

    def end(self) -> None:
        """Stop watching."""
        self._has_ended = True

    def after_fork(self) -> None:
        """A tool's child is no worker, and must end on `terminate()`."""
        if signal.getsignal(signal.SIGTERM) == self._in_signal_handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _in_signal_handler(self, number: int, frame: Any) -> None:
        call, self._to_interrupt = self._to_interrupt, None
        if call is None:
            self._their_handler(number, frame)
        elif current_scope.get() is call and call.must_stop():
            interrupt(frame, Cancelled)

    def _run(self) -> None:
        while not self._host.is_stopping():
            if self._has_ended:
                return
            native.sleep(_TICK)
        service, margin = self._service, min(_MARGIN, self._host.grace / 2)
        cancel_at = monotonic() + self._host.grace - margin
        while monotonic() < cancel_at and not self._has_ended:
            # Again and again, for those that were being opened meanwhile.
            service.listeners.end_streams()
            native.sleep(_TICK)
        if self._has_ended:
            return
        abort(service)
        interrupted: set[Call] = set()
        while monotonic() < cancel_at + margin * 2 / 3 - _TICK:
            native.sleep(_TICK)
            if monotonic() > cancel_at + margin / 6:
                self._interrupt_calls(interrupted)
        if self._has_ended:
            return
        for call in calls_of(service):
            report(f"Cleaning up while {call.label} is still running.")
        if service.reactor.green:
            # What the lifespan made belongs to the hub, so that has the first chance.
            service.reactor.spawn(self._clean_up)
            native.sleep(_TICK)
        self._clean_up()

    def _interrupt_calls(self, interrupted: set[Call]) -> None:
        """Interrupt each call once, so that its `finally` blocks can run."""
        name, blocker = blocker_of_the_hub()
        if blocker is None:
            for call in set(calls_of(self._service)) - interrupted:
                interrupted.add(call)
                self._service.reactor.call_soon(call.throw_cancelled)
        elif not (self._main_thread is None or blocker.holds_up_shutdown or blocker in interrupted):
            report(f"Interrupting {name}, which does not yield.")
            interrupted.add(blocker)
            self._to_interrupt = blocker
            signal.pthread_kill(self._main_thread, signal.SIGTERM)
