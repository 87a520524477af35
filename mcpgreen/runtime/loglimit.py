"""A bound on the log lines that a peer can cause."""

from __future__ import annotations

from time import monotonic
from typing import Any

from mcpgreen.runtime import native


class LogLimit:
    """A bound on the log lines that a peer can cause: `max_lines` in each period of `seconds`.

    Any thread may use it.
    """

    def __init__(self, max_lines: int = 20, seconds: float = 60.0) -> None:
        self._max_lines = max_lines
        self._seconds = seconds
        self._lock = native.allocate_lock()
        self._period_ends_at = 0.0
        self._count = 0

    def admit(self) -> str | None:
        """Count a line. Returns None if it must be left out, and otherwise what to add to it."""
        now = monotonic()
        with self._lock:
            left_out = 0
            if now >= self._period_ends_at:
                left_out = self._count - self._max_lines
                self._period_ends_at = now + self._seconds
                self._count = 0
            self._count += 1
            count = self._count
        if count > self._max_lines:
            return None
        if count == self._max_lines:
            return f" (Further lines like it are left out for up to {self._seconds:g} s.)"
        return f" ({left_out} earlier lines were left out.)" if left_out > 0 else ""

    def log(self, level: int, text: str, *values: Any, error: BaseException | None = None) -> None:
        """Log a line on the `mcpgreen` logger, unless there have been too many."""
        # A server that only counts its lines need not wait for this import.
        import logging

        logger = logging.getLogger("mcpgreen")
        note = self.admit() if logger.isEnabledFor(level) else None
        if note is not None:
            logger.log(level, text + note, *values, exc_info=error)


def output_limit() -> LogLimit:
    """Make the bound for what a server logs on purpose, or writes to stderr."""
    return LogLimit(200, 10.0)
