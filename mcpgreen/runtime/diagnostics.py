"""Lines for whoever operates a server. They go to the logger `mcpgreen.server`, and to stderr.

A failure is reported by its type and place, since its message may hold a secret. A short reference
lets the operator match the line to the error that the client saw. Any thread may report.
`LogLimit` bounds the lines that a peer can cause, in a server or a client.
"""

from __future__ import annotations

import logging
import os
import traceback
from collections.abc import Hashable
from time import monotonic
from typing import Any

from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.stdlogging import log
from mcpgreen.runtime.stuckoutput import write_unless_stuck

INFO, WARNING, ERROR = 20, 30, 40
# The attribute in which an exception that has been reported carries its reference.
REFERENCE = "mcpgreen_reference"
_REPEAT_SECONDS = 300
_reported_at: BoundedTable[Hashable, float] = BoundedTable(1000)


def report(
    text: str, level: int = WARNING, error: BaseException | None = None, **extra: Any
) -> None:
    """Log `text` for the operator, with `extra` as attributes of the record.

    With `error`, its traceback and message are shown too.
    """
    if log("mcpgreen.server", level, text, error, extra):
        return
    if error is not None:
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        text = f"{text}\n{''.join(lines).rstrip()}"
    write_to_stderr(f"mcpgreen: {text}")


def write_to_stderr(line: str) -> None:
    """Write a line, however logging is set up. A closed, missing or stuck stderr is no error."""
    write_unless_stuck(f"{line}\n")


def report_once(text: str, key: Hashable = None) -> None:
    """Report something that may recur with every request, unless it was reported lately.

    Give a `key` if a peer can vary the text. Texts with one key count as the same.
    """
    key = key or text
    last_time = _reported_at.get(key)
    if last_time is None or monotonic() - last_time > _REPEAT_SECONDS:
        _reported_at.put(key, monotonic())
        report(text)


def give_reference(error: BaseException) -> str:
    """Give an exception the reference that matches a line of the log to what the client saw."""
    reference = vars(error)[REFERENCE] = os.urandom(4).hex()
    return reference


def report_exception(what: str, error: BaseException, debug: bool) -> str:
    """Report that `what` failed, and return the reference that the client may be shown.

    The exception's message may hold a secret, so it is left out unless `debug` is true.
    """
    reference = give_reference(error)
    text = f"{what} failed (reference {reference})"
    if not debug:
        text += (
            f": {type(error).__name__} at {_origin(error)}. "
            "Use --debug, or Settings(debug=True), for the traceback."
        )
    report(text, ERROR, error if debug else None, reference=reference)
    return reference


def _origin(error: BaseException) -> str:
    """Give `module:line` for the innermost and outermost frames of `error` that are not ours."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_globals.get('__name__', '?')}:{line}" for frame, line in frames]
    outside = [place for place in places if not place.startswith("mcpgreen.")]
    shown = outside or places or ["an unknown place"]
    return shown[0] if len(shown) == 1 else f"{shown[-1]}, by way of {shown[0]}"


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
        logger = logging.getLogger("mcpgreen")
        note = self.admit() if logger.isEnabledFor(level) else None
        if note is not None:
            logger.log(level, text + note, *values, exc_info=error)


def server_output_limit() -> LogLimit:
    """Make the bound for what a server logs on purpose, or writes to stderr."""
    return LogLimit(200, 10.0)
