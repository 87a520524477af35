"""The server's end of `capture_output=True` in a worker: a pipe for one call's output.

It is read here as it is written, so a call that crashes or times out still shows what it printed.
A child that outlives the call keeps the pipe, and what it prints after that goes to stderr.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from mcpgreen.rpc.pipes import PipeReader
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Outcome


class Printed:
    """Reads `fd` into `output` until the last writer closes it. Use it from any thread."""

    def __init__(self, reactor: Reactor, fd: int, output: Any) -> None:
        self._reactor = reactor
        self._output = output
        reactor.on_thread(self._open, fd)

    def catch_up(self) -> None:
        """Wait until all that has been written is in the output."""
        done: Outcome[None] = Outcome()
        self._reactor.on_thread(done.capture, lambda: self._reader.drain())
        done.get()

    def _open(self, fd: int) -> None:
        self._reader = PipeReader(self._reactor, fd, self._on_data)

    def _on_data(self, data: bytes) -> None:
        if self._output.is_open:
            self._output.write(data)
            return
        with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
            sys.stderr.write(data.decode("utf-8", "replace"))
