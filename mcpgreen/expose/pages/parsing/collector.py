"""Pauses Python's garbage collector while a very long page is read.

A long form becomes many small objects, none of them garbage. Left on, the collector goes over them
again and again. It serves the whole process, so an ordinary page leaves it alone.
"""

from __future__ import annotations

import contextlib
import gc

from mcpgreen.runtime import native

_MIN_PAGE_SIZE = 256 << 10


class _Pauses:
    """Counts the pauses of all threads. The last to end puts the collector back as it was."""

    def __init__(self) -> None:
        self._lock = native.allocate_lock()
        self._count = 0
        self._was_enabled = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._count:
                self._was_enabled = gc.isenabled()
                gc.disable()
            self._count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count and self._was_enabled:
                gc.enable()


_pauses = _Pauses()


def collector_paused(page_size: int) -> contextlib.AbstractContextManager[None]:
    """Pause the collector, if a page of this size needs that. Nothing inside may wait."""
    return _pauses if page_size >= _MIN_PAGE_SIZE else contextlib.nullcontext()
