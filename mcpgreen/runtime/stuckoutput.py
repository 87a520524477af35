"""Keeps a stderr that nobody reads from holding up a server, or its exit.

Many hosts give a server a pipe for stderr and never read it. Once that is full, a write blocks its
whole thread. The descriptor is shared with other processes, so its mode is not ours to change.

Our own lines are written only where there is room for them. What other code prints cannot be helped
while serving, but once the process must stop, a stuck stream is pointed at /dev/null.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
from functools import cache

from mcpgreen.runtime import internals, native

_STDOUT, _STDERR = 1, 2
# A stream that takes nothing for this long is stuck.
_STUCK_SECONDS = 0.5
# What a program prints to a stdout of its own is its work, and its reader may only have paused.
_STUCK_STDOUT_SECONDS = 10.0
_TICK = 0.05
_MAX_BYTES_IN_A_CHARACTER = 4
# It ends a blocked write, which Python then tries again. By default it is ignored, so one that
# arrives as the interpreter ends does no harm.
_WAKING_SIGNAL = signal.SIGURG


class _Stderr:
    """Writes to `sys.stderr`, and leaves out what a stuck one has no room for."""

    def __init__(self) -> None:
        # How many writes have been left out since the last that was made.
        self._left_out = 0

    def write(self, text: str) -> None:
        """Write and flush. Only the first write to find stderr stuck waits for it."""
        patience = 0 if self._left_out else _STUCK_SECONDS
        if self._left_out:
            note = f"mcpgreen: {self._left_out} messages were left out while stderr was full."
            text = f"\n{note}\n{text}"
        # Room for a write means room for PIPE_BUF bytes.
        size = select.PIPE_BUF // (1 if text.isascii() else _MAX_BYTES_IN_A_CHARACTER)
        with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
            for start in range(0, len(text), size):
                if not _has_room(_STDERR, _STUCK_SECONDS if start else patience):
                    self._left_out += 1
                    return
                self._left_out = 0
                sys.stderr.write(text[start : start + size])
                sys.stderr.flush()


write_unless_stuck = _Stderr().write


def allow_waking_writers() -> None:
    """Let `discard_when_stuck` end the writes that are already blocked."""
    if signal.getsignal(_WAKING_SIGNAL) == signal.SIG_DFL:
        # Off the main thread, the signals are not ours.
        with contextlib.suppress(ValueError):
            signal.signal(_WAKING_SIGNAL, _do_nothing)


@cache
def discard_when_stuck() -> None:
    """From now until the exit, point stdout or stderr at /dev/null if it is stuck."""
    # No thread can be started once the exit has begun.
    with contextlib.suppress(RuntimeError):
        native.start_thread(lambda: _watch(_STDERR, _STUCK_SECONDS), "mcpgreen-stderr")
        native.start_thread(lambda: _watch(_STDOUT, _STUCK_STDOUT_SECONDS), "mcpgreen-stdout")


def _watch(fd: int, patience: float) -> None:
    while _has_room(fd, patience):
        native.sleep(_TICK)
    _discard(fd)
    if fd == _STDOUT:
        write_unless_stuck("mcpgreen: Nobody reads stdout, so the rest of it is discarded.\n")


def _discard(stuck: int) -> None:
    # A server on stdio has both on one pipe.
    for fd in [each for each in (_STDOUT, _STDERR) if _is_same_file(each, stuck)]:
        native.point_at_null(fd)
        os.set_inheritable(fd, True)
    if signal.getsignal(_WAKING_SIGNAL) is _do_nothing:
        for thread in internals.current_frames():
            with contextlib.suppress(OSError):
                if thread in internals.current_frames():
                    signal.pthread_kill(thread, _WAKING_SIGNAL)


def _has_room(fd: int, timeout: float) -> bool:
    try:
        return native.writable(fd, timeout)
    except OSError:
        # It is closed, and a write fails without waiting.
        return True


def _is_same_file(fd: int, other: int) -> bool:
    try:
        return os.path.sameopenfile(fd, other)
    except OSError:
        return False


def _do_nothing(number: int, frame: object) -> None:
    """Handle a signal that is only meant to interrupt a system call."""
