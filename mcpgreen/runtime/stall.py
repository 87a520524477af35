"""A native thread that notices when the hub has stopped running.

In a patched server, calls share the hub's thread. One that computes without yielding stops the
hub, and pings and cancellations go unread. So while calls run, this thread asks the hub for a sign
of life every tick. Until one comes it keeps calling `relieve`, in which the server does the hub's
most urgent work. When no call has run for a while, the thread sleeps until it is woken.

The hub's thread sets `active` and calls `wake`. `busy` and `relieve` run on the watch's thread.
Any other thread may call `stop`.
"""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from time import monotonic
from typing import Any, Callable

from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import Reactor

TICK = 0.01
_STALL_SECONDS = 0.015
# Waking the thread costs more than a call does, so it stays up for a while after the last one.
_QUIET_TICKS = 50
is_the_watch = ContextVar("mcpgreen.is_the_watch", default=False)


class StallWatch:
    """Calls `relieve(seconds)` on its own thread, over and over, while the hub is stuck.

    It sleeps while `busy()` is false. Whoever starts work sets `active`, then calls `wake()` if
    `asleep` is true.
    """

    def __init__(
        self, reactor: Reactor, busy: Callable[[], Any], relieve: Callable[[float], None]
    ) -> None:
        self._reactor = reactor
        self._busy = busy
        self._relieve = relieve
        self._alarm = native.new_alarm()
        self._relieving = native.plain_lock()
        self._started = False
        self._stopped = False
        self._turned = True
        self.active = False
        self.asleep = True

    def wake(self) -> None:
        """Start watching."""
        self.asleep = False
        if not self._started:
            self._started = True
            native.start_thread(self._run, "mcpgreen-stall-watch")
            return
        # It may be released already: the hub and `stop` can both get here, on different threads.
        with contextlib.suppress(RuntimeError):
            self._alarm.release()

    def stop(self) -> None:
        """End the watch. Once this returns, `relieve` is not running and will not run again."""
        with self._relieving:
            self._stopped = True
        if self._started:
            self.wake()

    def _run(self) -> None:
        is_the_watch.set(True)
        while not self._stopped:
            self._watch_until_quiet()
            self.asleep = True
            if not (self.active or self._stopped):
                self._alarm.acquire()
            self.asleep = False

    def _watch_until_quiet(self) -> None:
        quiet_ticks = 0
        while quiet_ticks < _QUIET_TICKS and not self._stopped:
            quiet_ticks = 0 if self.active or self._busy() else quiet_ticks + 1
            self.active = self._turned = False
            asked_at = monotonic()
            self._reactor.call_soon(self._note_turn)
            native.sleep(TICK)
            while not (self._turned or self._stopped):
                stalled_for = monotonic() - asked_at
                if stalled_for < _STALL_SECONDS:
                    native.sleep(_STALL_SECONDS - stalled_for)
                    continue
                with self._relieving:
                    if not self._stopped:
                        self._relieve(stalled_for)

    def _note_turn(self) -> None:
        self._turned = True
