"""Hears SIGTERM and SIGINT on a descriptor, which works even while C code holds the main thread.

Python runs a signal handler only on the main thread, between bytecodes. But it writes the signal's
number to the wake-up descriptor at once, and another thread can read it from there.

Make and restore it on the main thread. Any thread may call `arrived`, `wake` and `repeat`.
"""

from __future__ import annotations

import contextlib
import opcode
import os
import signal
import sys
from types import FrameType
from typing import Any, Callable

from mcpgreen.runtime import fork, native

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def interrupt(frame: FrameType | None, error: type[BaseException]) -> None:
    """From a signal handler: raise `error` in `frame`, so that its `finally` and `with` still run.

    From Python 3.11, an exception raised at a loop's jump back may miss the `try` around the loop,
    and some loops run handlers nowhere else. There it is raised just after the jump, by a trace
    function. Not so under a debugger or profiler: `frame` may be its own, where nothing is traced.
    """
    is_traced = sys.gettrace() or sys.getprofile()
    if frame is None or is_traced or _instruction_of(frame) != "JUMP_BACKWARD":
        raise error

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        # The NOP that stands for an inner `try:` may lie outside the outer one too.
        if _instruction_of(frame) != "NOP":
            raise error
        return trace

    frame.f_trace = trace
    frame.f_trace_opcodes = True
    # A frame is traced only while its thread is. Python ends both once `trace` has raised.
    sys.settrace(lambda *event: None)


def _instruction_of(frame: FrameType) -> str:
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]]


class StopSignals:
    """Takes over SIGTERM and SIGINT until `restore`. Off the main thread it does nothing.

    `fd` becomes readable when one arrives. `handler` then runs on the main thread, and is given
    the frame that was interrupted.
    """

    def __init__(self, handler: Callable[[FrameType | None], None]) -> None:
        self.fd, self._write_end = os.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._write_end, False)
        self._handler = handler
        # It is empty if the signals are not ours.
        self._previous_handlers: dict[int, Any] = {}
        try:
            self._previous_wakeup_fd = signal.set_wakeup_fd(
                self._write_end, warn_on_full_buffer=False
            )
        except ValueError:
            return
        for number in STOP_SIGNALS:
            self._previous_handlers[number] = signal.signal(number, self._handle)
        fork.release_in_child(self)
        fork.wait_for_each_child()

    def arrived(self) -> bool:
        """Whether a stop signal has come since the last look. Safe from any thread."""
        try:
            numbers = native.read(self.fd, 512)
        except OSError:
            return False
        return any(number in numbers for number in STOP_SIGNALS)

    def wake(self, number: int = 0) -> None:
        """Make the descriptor readable, as the signal of that number would."""
        with contextlib.suppress(OSError):
            native.write(self._write_end, bytes([number]))

    def repeat(self) -> None:
        """Make the handler run again."""
        if self._previous_handlers:
            os.kill(os.getpid(), signal.SIGTERM)

    def repeat_while_busy(self, seconds: float) -> None:
        """From the handler: run it again after each `seconds` that the process spends computing."""
        if self._previous_handlers and signal.SIGVTALRM not in self._previous_handlers:
            self._previous_handlers[signal.SIGVTALRM] = signal.signal(
                signal.SIGVTALRM, self._handle
            )
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)

    def after_fork(self) -> None:
        """A signal to the child must not reach the parent through the shared pipe."""
        self._restore_handlers()

    def restore(self) -> bool:
        """Put the program's own handlers back, and return whether a stop signal is unread."""
        self._restore_handlers()
        has_arrived = self.arrived()
        # A late `wake` must not write to whatever takes the number next.
        write_end, self._write_end = self._write_end, -1
        native.close(self.fd)
        native.close(write_end)
        return has_arrived

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # A tool's asyncio loop may have taken the wake-up descriptor away.
        self.wake(number)
        # A signal may arrive inside this handler, which is then not the code to interrupt.
        interrupted = frame
        while frame is not None:
            if frame.f_code is StopSignals._handle.__code__:
                interrupted = frame.f_back
            frame = frame.f_back
        self._handler(interrupted)

    def _restore_handlers(self) -> None:
        if self._previous_handlers:
            signal.set_wakeup_fd(self._previous_wakeup_fd)
        if signal.SIGVTALRM in self._previous_handlers:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        while self._previous_handlers:
            number, handler = self._previous_handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
