"""Bounds the requests that the server *holds*: it could answer them now, and waits for news."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Callable

from mcpgreen.runtime import native


class Holds:
    """The held requests of one running server. Any thread may use it."""

    def __init__(self) -> None:
        # Given how many are held, says whether the transport could spare what one more would take.
        self.has_room: Callable[[int], bool] = lambda held: True
        self._held = 0
        self._lock = native.allocate_lock()

    @contextlib.contextmanager
    def admit(self, limit: int) -> Iterator[bool]:
        """Count a request for the block, if there is room. Gives whether it may be held."""
        with self._lock:
            is_admitted = self._held < limit and self.has_room(self._held)
            self._held += is_admitted
        try:
            yield is_admitted
        finally:
            with self._lock:
                self._held -= is_admitted
