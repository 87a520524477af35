"""The interpreter's switch interval, which decides how soon a waiting thread gets the GIL."""

from __future__ import annotations

import sys

from mcpgreen.runtime import native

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
