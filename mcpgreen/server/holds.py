"""Bounds the requests that the server *holds*: it could answer them now, and waits for news."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Callable

from mcpgreen.runtime import native


class Holds:
    """The held requests of one running server. Any thread may use it."""

    def __init__(self) -> None:
        # Takes for a block what a held request costs the transport, and gives whether it could.
        self.reserve: Callable[[], contextlib.AbstractContextManager[bool]] = lambda: (
            contextlib.nullcontext(True)
        )
        self._held = 0
        self._lock = native.allocate_lock()

    @contextlib.contextmanager
    def admit(self, limit: int) -> Iterator[bool]:
        """Count a request for the block, if there is room. Gives whether it may be held."""
        with self._lock:
            self._held += 1
            is_within_limit = self._held <= limit
        try:
            with self.reserve() as is_reserved:
                yield is_within_limit and is_reserved
        finally:
            with self._lock:
                self._held -= 1
