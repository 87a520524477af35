"""A native thread that notices when the hub has stopped running.

In a patched server, calls share the hub's thread. One that computes without yielding stops the
hub, and pings and cancellations go unread. So while calls run, this thread asks the hub for a sign
of life every tick. Until one comes it keeps calling `on_stall`, in which the server does the hub's
most urgent work. When no call has run for a while, the thread sleeps until it is woken.

The hub's thread sets `active` and calls `wake`. `is_busy` and `on_stall` run on the watch's thread.
Any other thread may call `stop`. `SwitchInterval` sees to it that the watch gets the GIL.
"""

from __future__ import annotations

import contextlib
import sys
from contextvars import ContextVar
from time import monotonic
from typing import Callable

from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import Reactor

TICK = 0.01
_STALL_SECONDS = 0.015
# Waking the thread costs more than a call does, so it stays up for a while after the last one.
_IDLE_TICKS = 50
is_stall_thread = ContextVar("mcpgreen.is_stall_thread", default=False)


class StallWatch:
    """Calls `on_stall(seconds)` on its own thread, over and over, while the hub is stuck.

    It sleeps while `is_busy()` is false. Whoever starts work sets `active`, then calls `wake()` if
    `asleep` is true.
    """

    def __init__(
        self, reactor: Reactor, is_busy: Callable[[], object], on_stall: Callable[[float], None]
    ) -> None:
        self._reactor = reactor
        self._is_busy = is_busy
        self._on_stall = on_stall
        self._wakeup = native.acquired_lock()
        self._on_stall_lock = native.plain_lock()
        self._started = False
        self._stopped = False
        self._hub_has_run = True
        # Whether work has started since the last tick. An attribute, since each call sets it.
        self.active = False
        self.asleep = True

    def wake(self) -> None:
        """Start the thread, or wake it if it is asleep."""
        self.asleep = False
        if not self._started:
            self._started = True
            native.start_thread(self._run, "mcpgreen-stall-watch")
            return
        # It may be released already: the hub and `stop` can both get here, on different threads.
        with contextlib.suppress(RuntimeError):
            self._wakeup.release()

    def stop(self) -> None:
        """End the watch. Once this returns, `on_stall` is not running and will not run again."""
        with self._on_stall_lock:
            self._stopped = True
        if self._started:
            self.wake()

    def _run(self) -> None:
        is_stall_thread.set(True)
        while not self._stopped:
            self._watch_until_idle()
            self.asleep = True
            # Work that started before `asleep` was set has not called `wake`.
            if not (self.active or self._stopped):
                self._wakeup.acquire()
            self.asleep = False

    def _watch_until_idle(self) -> None:
        idle_ticks = 0
        while idle_ticks < _IDLE_TICKS and not self._stopped:
            idle_ticks = 0 if self.active or self._is_busy() else idle_ticks + 1
            self.active = False
            self._hub_has_run = False
            asked_at = monotonic()
            self._reactor.call_soon(self._note_hub_has_run)
            native.sleep(TICK)
            while not (self._hub_has_run or self._stopped):
                stalled_for = monotonic() - asked_at
                if stalled_for < _STALL_SECONDS:
                    native.sleep(_STALL_SECONDS - stalled_for)
                    continue
                with self._on_stall_lock:
                    if not self._stopped:
                        self._on_stall(stalled_for)

    def _note_hub_has_run(self) -> None:
        self._hub_has_run = True


_SHORT_INTERVAL_SECONDS = 1e-6


class SwitchInterval:
    """Keeps one busy thread from starving the threads that answer the client.

    CPython takes the GIL from a thread only after a whole switch interval (5 ms) in which that
    thread never released it. A loop of quick system calls releases and retakes it more often than
    that, so the hub's thread or the stall watch may never get a turn. A very short interval cures
    this, but makes several CPU-bound threads two to three times slower. So it is used only while
    at most one pool thread is busy.

    Any thread may call any method.
    """

    def __init__(self) -> None:
        self._usual = self._current = sys.getswitchinterval()
        self._lock = native.allocate_lock()
        self._busy_threads = 0
        self._stopped = False
        self._apply()

    def note_busy_threads(self, count: int) -> None:
        """Choose the interval for this many busy pool threads."""
        self._busy_threads = count
        self._apply()

    def stop(self) -> None:
        """Restore the program's own interval, as soon as no pool thread is busy."""
        self._stopped = True
        self._apply()

    def _apply(self) -> None:
        with self._lock:
            # A call that outlives the server could starve the clean-up too.
            is_short = self._busy_threads > 0 if self._stopped else self._busy_threads < 2
            wanted = _SHORT_INTERVAL_SECONDS if is_short else self._usual
            if wanted != self._current:
                self._current = wanted
                sys.setswitchinterval(wanted)
