"""Sees that a server stops in time, whatever its tools do.

Shutdown is normally the main thread's work. But a tool that never yields holds that thread, and a
thread that never ends keeps the interpreter from exiting. So a native thread hears the signals,
and once the deadline is near and the hub has stopped, it goes through these steps:

    at once                 answer every open request, and mark its call cancelled
    after UNWIND_SECONDS    raise Cancelled in the code that holds the main thread
    after twice that        run the lifespans' clean-up here, kill our children, and exit

A shielded call gets `drain_timeout` more. If even that is not enough, as when clean-up waits for
a lock that the tool holds, a timer in C ends the process with a traceback.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import sys
import threading
from time import monotonic
from typing import Any, Callable

from greenlet import getcurrent

from mcpgreen.errors import Cancelled
from mcpgreen.runtime import children, internals, native, started
from mcpgreen.runtime.diagnostics import write_to_stderr
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.signals import StopSignals, interrupt
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import UNWIND_SECONDS, abort

_TICK = 0.05
# Time for the clean-up of a forced exit, and for `atexit` to close our children.
_LAST_SECONDS = 5.0


class Watchdog:
    """Enter it on the main thread. `on_signal` and `flush` are called on the watchdog's thread.

    With `owns_process`, the exit does not wait past the deadline for threads that outlive the
    server. Without it, the exit waits for them, unless a signal came or calls started them all.
    """

    def __init__(
        self,
        service: Service,
        on_signal: Callable[[], Any],
        flush: Callable[[], Any] = lambda: None,
        owns_process: bool = True,
    ) -> None:
        self.deadline = FOREVER
        # Until this is set, a signal simply ends the start-up.
        self.is_serving = False
        self._service = service
        self._on_signal = on_signal
        self._flush = flush
        self._limits_exit = owns_process
        self._interrupting = self._has_interrupted = self._is_done = False
        self._ended = native.new_alarm()
        self._asked_hub_at = FOREVER

    def __enter__(self) -> Watchdog:
        started.track()
        self._serving = getcurrent()
        self._signals = StopSignals(self._in_signal_handler)
        native.start_thread(self._run, "mcpgreen-watchdog")
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_done = True
        self._signals.wake()
        self._ended.acquire()
        if self._signals.restore():
            self._limits_exit, self.deadline = True, monotonic()
        if self._limits_exit or started.unfinished():
            # Started now, since from Python 3.12 no thread can be once the exit has begun.
            exiting = native.new_alarm()
            native.start_thread(lambda: self._limit_exit(exiting), "mcpgreen-watchdog")
            internals.before_joining_threads(exiting.release)

    def stop_within(self, seconds: float) -> None:
        """Bring the deadline forward. Any thread may call it."""
        if (deadline := monotonic() + seconds) < self.deadline:
            self.deadline = deadline
            self._signals.wake()

    def _in_signal_handler(self, frame: Any) -> None:
        """Runs on the main thread between any two bytecodes, so it takes no lock."""
        if not self.is_serving:
            raise SystemExit(0)
        if self._interrupting:
            self._interrupting = False
            call = current_scope.get()
            if call is not None and call.must_stop():
                interrupt(frame, Cancelled)
                return
        # C code such as a regular expression runs signal handlers, yet keeps the GIL otherwise.
        self._signals.repeat_while_busy(_TICK)
        native.sleep(_TICK / 10)

    def _run(self) -> None:
        try:
            while not self._is_done:
                native.readable(self._signals.fd, _TICK if self.deadline < FOREVER else None)
                if self._signals.arrived() and self.is_serving:
                    self._limits_exit = True
                    self._on_signal()
                if self.deadline < FOREVER and not self._is_done:
                    self._check_the_hub()
        finally:
            self._ended.release()

    def _check_the_hub(self) -> None:
        now = monotonic()
        if self._asked_hub_at == FOREVER:
            self._asked_hub_at = now
            self._service.reactor.call_soon(setattr, self, "_asked_hub_at", FOREVER)
        # Begin early enough to be gone by the deadline.
        overdue = min(now - self._asked_hub_at, now - self.deadline + 2 * UNWIND_SECONDS)
        drain_timeout = self._service.settings.drain_timeout or FOREVER
        if now > self.deadline + 2 * drain_timeout + _LAST_SECONDS:
            _exit_without("the clean-up", lambda: None)
        # Only a greenlet that is running has no saved frame. Ours may block, in a lifespan.
        if overdue < 2 * _TICK or self._serving.gr_frame is None:
            return
        name, call = blocker_of_the_hub()
        if now >= self.deadline or overdue > UNWIND_SECONDS:
            abort(self._service)
            self._flush()
        if call is not None and call.holds_up_shutdown:
            overdue -= drain_timeout
        if overdue > 2 * UNWIND_SECONDS:
            _exit_without(name, self._service.stop)
        if overdue > UNWIND_SECONDS and not self._has_interrupted:
            # Not logged: what does not yield may hold a handler's lock.
            write_to_stderr(f"mcpgreen: Interrupting {name}, which does not yield.")
            self._interrupting = self._has_interrupted = True
            self._signals.repeat()
        self._has_interrupted &= overdue > UNWIND_SECONDS

    def _limit_exit(self, exiting: Any) -> None:
        exiting.acquire()
        while True:
            native.sleep(UNWIND_SECONDS)
            left = started.holding_up_exit()
            may_leave = self._limits_exit or all(map(started.origin_of, left))
            if left and may_leave and monotonic() >= self.deadline:
                # Python notes an uncaught exception, but keeps the status of `sys.exit` to itself.
                status = int(hasattr(sys, "last_value"))
                names = ", ".join(map(started.describe, left))
                _exit_without(names, internals.run_exit_functions, status)


def blocker_of_the_hub() -> tuple[str, Call | None]:
    """Name the call, or the patched thread, that is running on the main thread."""
    frame = internals.current_frames().get(internals.MAIN_THREAD_IDENT)
    found = None
    while frame is not None:
        if frame.f_code is Call.run.__code__ or frame.f_globals is vars(threading):
            owner = frame.f_locals.get("self")
            found = owner if isinstance(owner, (Call, threading.Thread)) else found
        frame = frame.f_back
    if isinstance(found, Call):
        return found.label, found
    return "a greenlet" if found is None else started.describe(found), None


def _exit_without(what: str, clean_up: Callable[[], Any], status: int = 0) -> None:
    write_to_stderr(f"mcpgreen: Exiting while {what} is still running.")
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        faulthandler.dump_traceback_later(_LAST_SECONDS, exit=True, file=2)
    try:
        clean_up()
    finally:
        children.kill_all()
        os._exit(status)
