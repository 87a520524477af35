"""Sees that a server on stdio or `--http` stops in time, whatever its tools do.

Shutdown is normally the main thread's work. But a tool that never yields holds that thread, and a
thread that never ends keeps the interpreter from exiting. So a native thread hears the signals,
and once the deadline is near and the hub has stopped, it goes through these steps:

    at once                 answer every open request, and mark its call cancelled
    after UNWIND_SECONDS    raise Cancelled in the code that holds the main thread
    after twice that        run the lifespans' clean-up here, kill our children, and exit

A shielded call gets `drain_timeout` more. If even that is not enough, as when clean-up waits for
a lock that the tool holds, a timer in C ends the process with a traceback. From the first
signal on, a stdout or stderr that nobody reads is discarded, so that no write to it holds this up.

Under another WSGI server, the signals and the exit are not ours: see `server/http/stopping.py`.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import sys
import threading
from time import monotonic
from typing import Any, Callable, NamedTuple

from greenlet import getcurrent

from mcpgreen.errors import Cancelled
from mcpgreen.runtime import callthreads, childprocesses, internals, native, stuckoutput
from mcpgreen.runtime.diagnostics import write_to_stderr
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.signals import StopSignals, interrupt
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import UNWIND_SECONDS, abort

_TICK = 0.05
# Time for the clean-up of a forced exit, and for `atexit` to close our children.
_LAST_SECONDS = 5.0


class Watchdog:
    """Hears the stop signals, and keeps the deadline. Enter it on the main thread.

    After a signal, calls get `drain_timeout` if `drains_on_signal`, and otherwise no time at all.
    `flush` writes out the answers of aborted calls, and is called on the watchdog's thread.

    With `owns_process`, the exit does not wait past the deadline for threads that outlive the
    server. Without it, the exit waits for them, unless a signal came or calls started them all.
    """

    def __init__(
        self,
        service: Service,
        drains_on_signal: bool = False,
        flush: Callable[[], None] = lambda: None,
        owns_process: bool = True,
    ) -> None:
        self.deadline = FOREVER
        self.drain_timeout = service.settings.drain_timeout or FOREVER
        # The server waits for this, and then drains.
        self.stopping = Event()
        # Until this is set, a signal simply ends the start-up.
        self.is_serving = False
        self._service = service
        self._drains_on_signal = drains_on_signal
        self._flush = flush
        self._limits_exit = owns_process
        # Whether the next signal is our own, and is to interrupt a call.
        self._is_interrupting = False
        self._interrupted_at: float | None = None
        self._is_done = False
        self._thread_ended = native.acquired_lock()
        # When the hub was asked for a sign of life, if it has not given one yet.
        self._asked_hub_at = FOREVER

    def __enter__(self) -> Watchdog:
        callthreads.track()
        stuckoutput.allow_waking_writers()
        self._serving_greenlet = getcurrent()
        self._signals = StopSignals(self._in_signal_handler)
        native.start_thread(self._run, "mcpgreen-watchdog")
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_done = True
        self._signals.wake()
        self._thread_ended.acquire()
        if self._signals.restore():
            # A signal came too late for the thread to hear it.
            stuckoutput.discard_when_stuck()
            self._limits_exit = True
            self.deadline = monotonic()
        if self._limits_exit or callthreads.unfinished():
            # Started now, since from Python 3.12 no thread can be once the exit has begun.
            exiting = native.acquired_lock()
            native.start_thread(lambda: self._limit_exit(exiting.acquire), "mcpgreen-watchdog")
            internals.before_joining_threads(exiting.release)

    def stop_within(self, seconds: float) -> None:
        """Tell the server to stop, and bring the deadline forward. Any thread may call it."""
        self.set_deadline(seconds)
        self.stopping.set()

    def set_deadline(self, seconds: float) -> None:
        """Bring the deadline forward to this long from now. Any thread may call it."""
        deadline = monotonic() + seconds
        if deadline < self.deadline:
            self.deadline = deadline
            self._signals.wake()

    def _in_signal_handler(self, frame: Any) -> None:
        """Runs on the main thread between any two bytecodes, so it takes no lock."""
        if not self.is_serving:
            raise SystemExit(0)
        if self._is_interrupting:
            self._is_interrupting = False
            if interrupt_cancelled_call(frame):
                return
        # C code such as a regular expression runs signal handlers, yet keeps the GIL otherwise.
        self._signals.repeat_while_busy(_TICK)
        native.sleep(_TICK / 10)

    def _run(self) -> None:
        try:
            while not self._is_done:
                native.readable(self._signals.fd, _TICK if self.deadline < FOREVER else None)
                if self._signals.arrived():
                    stuckoutput.discard_when_stuck()
                    if self.is_serving:
                        self._limits_exit = True
                        self.stop_within(self.drain_timeout if self._drains_on_signal else 0)
                if self.deadline < FOREVER and not self._is_done:
                    self._check_the_hub()
        finally:
            self._thread_ended.release()

    def _check_the_hub(self) -> None:
        """Take whichever steps are due, if something is holding up the hub."""
        now = monotonic()
        if self._asked_hub_at == FOREVER:
            self._asked_hub_at = now
            self._service.reactor.call_soon(setattr, self, "_asked_hub_at", FOREVER)
        if now > self.deadline + 2 * self.drain_timeout + _LAST_SECONDS:
            _exit_without("the clean-up", lambda: None)
        # Begin early enough to be gone by the deadline.
        overdue = min(now - self._asked_hub_at, now - self.deadline + 2 * UNWIND_SECONDS)
        # Only a greenlet that is running has no saved frame. Ours may block, in a lifespan.
        if overdue < 2 * _TICK or self._serving_greenlet.gr_frame is None:
            return
        blocker = find_blocker()
        if now >= self.deadline or overdue > UNWIND_SECONDS:
            abort(self._service)
            self._flush()
        if blocker.call is not None and blocker.call.holds_up_shutdown:
            overdue -= self.drain_timeout
        if overdue <= UNWIND_SECONDS:
            self._interrupted_at = None
        elif self._interrupted_at is None:
            # Not logged: what does not yield may hold a handler's lock.
            write_to_stderr(f"mcpgreen: Interrupting {blocker.name}, which does not yield.")
            self._is_interrupting = True
            self._interrupted_at = now
            self._signals.repeat()
        # On a busy machine this thread may have been late, and the call still needs time to unwind.
        elif overdue > 2 * UNWIND_SECONDS and now > self._interrupted_at + UNWIND_SECONDS / 2:
            _exit_without(blocker.name, self._service.stop)

    def _limit_exit(self, wait_for_exit: Callable[[], object]) -> None:
        """End the process if the interpreter is still waiting for threads at the deadline."""
        wait_for_exit()
        while True:
            native.sleep(UNWIND_SECONDS)
            threads = callthreads.holding_up_exit()
            may_leave = self._limits_exit or all(map(callthreads.origin_of, threads))
            if threads and may_leave and monotonic() >= self.deadline:
                # Python notes an uncaught exception, but keeps the status of `sys.exit` to itself.
                status = 1 if hasattr(sys, "last_value") else 0
                names = ", ".join(map(callthreads.describe, threads))
                _exit_without(names, internals.run_exit_functions, status)


class Blocker(NamedTuple):
    """What is running on the main thread, and so keeps its hub from running."""

    name: str
    call: Call | None = None


def find_blocker() -> Blocker:
    """From another thread: find the call, or the patched thread, that has the main thread."""
    frame = internals.current_frames().get(internals.MAIN_THREAD_IDENT)
    blocker = Blocker("a greenlet")
    # The outermost is the one to name.
    while frame is not None:
        if frame.f_code is Call.run.__code__ or frame.f_globals is vars(threading):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Call):
                blocker = Blocker(owner.label, owner)
            elif isinstance(owner, threading.Thread):
                blocker = Blocker(callthreads.describe(owner))
        frame = frame.f_back
    return blocker


def interrupt_cancelled_call(frame: Any, only: Call | None = None) -> bool:
    """From a signal handler: raise Cancelled in the running call, if that must stop.

    With `only`, any other call is left alone. Returns True if the exception is to come just after
    the handler, and False if none is.
    """
    call = current_scope.get()
    if call is None or not call.must_stop() or only not in (None, call):
        return False
    interrupt(frame, Cancelled)
    return True


def _exit_without(what: str, clean_up: Callable[[], Any], status: int = 0) -> None:
    """Clean up, kill our children and end the process, though `what` is still running."""
    stuckoutput.discard_when_stuck()
    write_to_stderr(f"mcpgreen: Exiting while {what} is still running.")
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        faulthandler.dump_traceback_later(_LAST_SECONDS, exit=True, file=2)
    try:
        clean_up()
    finally:
        childprocesses.kill_live_groups()
        os._exit(status)
