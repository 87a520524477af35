"""This process's own stdin and stdout: kept from the code that it serves, and read as lines."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import deque
from typing import Any, Callable

from mcpgreen.protocol.framing import LineSplitter
from mcpgreen.rpc.pipes import Descriptor, FrameWriter, is_always_ready, private_copy
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.reactor import Reactor

# How much the stall watch reads ahead of a stuck hub.
_MAX_READ_AHEAD = 16 << 20
# After this many the hub gets a turn. A long burst of quick calls would otherwise hold up its
# timers, and be taken for a stall.
_LINES_AT_ONCE = 128
# What a deque raises if the hub takes from it while the other thread searches it.
_BACKLOG_CHANGED = (ValueError, IndexError, RuntimeError)


class PrivateStdio:
    """Moves stdin and stdout to descriptors that children do not inherit.

    Descriptor 1 then points at stderr and 0 at /dev/null.
    """

    def __init__(self) -> None:
        null = os.open(os.devnull, os.O_RDWR)
        while null <= 2:
            # A standard descriptor was closed. It is /dev/null from now on.
            os.set_inheritable(null, True)
            null = os.open(os.devnull, os.O_RDWR)
        self.input = private_copy(0)
        self.output = private_copy(1)
        self._is_open = True
        os.dup2(null, 0)
        os.dup2(2, 1)
        native.close(null)
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        fork.release_in_child(self)

    def restore(self) -> None:
        """Put stdin and stdout back."""
        if self._is_open:
            flush_standard_output()
            os.dup2(self.input, 0)
            os.dup2(self.output, 1)
            self.after_fork()

    def after_fork(self) -> None:
        """Close the private descriptors."""
        if self._is_open:
            self._is_open = False
            native.close(self.input)
            native.close(self.output)


def flush_standard_output() -> None:
    """Write out what Python and the C library have buffered for stdout."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).fflush(None)


class FrameReader(Descriptor):
    """Reads lines on the hub, and lets one other thread read ahead while the hub is stuck.

    It stops reading while `writer` is congested, so a peer that does not read is not served.
    `limit` is the most bytes in a line. `on_end` is called once the last line has been delivered.
    """

    def __init__(
        self,
        reactor: Reactor,
        fd: int,
        limit: int,
        writer: FrameWriter,
        receive: Callable[[bytes, Route], None],
        on_end: Callable[[], Any],
    ) -> None:
        loop = reactor.loop
        # A hub cannot watch a regular file, so that is polled.
        watcher = loop.timer(0, 0.0001) if is_always_ready(fd) else loop.io(fd, 1)
        super().__init__(reactor, fd, watcher)
        self.ended = False
        self._splitter = LineSplitter(limit)
        self._writer = writer
        self._receive = receive
        self._on_end = on_end
        self._lock = native.allocate_lock()
        self._backlog: deque[bytes] = deque()
        self._bytes_ahead = 0
        # How many lines the hub has taken, and how many it had when the backlog was last offered.
        self._delivered = self._reviewed = 0
        # Whether the other thread has read since the hub last did.
        self._may_be_empty = False
        self._next_turn = loop.timer(0)
        writer.on_room = self._deliver
        self._watcher.start(self._on_readable)

    def read_ahead(self, triage: Callable[[bytes], bool], timeout: float) -> None:
        """Read from another thread, waiting up to `timeout`, and offer each line to `triage`.

        A line for which it returns true is delivered now, on this thread; the rest wait for the
        hub. Whenever the hub has taken some of those, the others are offered again.
        """
        urgent = []
        if self._reviewed != self._delivered:
            self._reviewed = self._delivered
            for line in filter(triage, self._backlog.copy()):
                with contextlib.suppress(*_BACKLOG_CHANGED):
                    self._backlog.remove(line)
                    urgent.append(line)
        if self.ended or self._writer.congested or self._bytes_ahead > _MAX_READ_AHEAD:
            native.sleep(0 if urgent else timeout)
        elif native.readable(self._fd, 0 if urgent else timeout):
            with self._lock:
                if not self.ended and native.readable(self._fd):
                    self._may_be_empty = True
                    for line in self._read_lines():
                        if triage(line):
                            urgent.append(line)
                        else:
                            self._backlog.append(line)
                            # An empty line takes memory too.
                            self._bytes_ahead += len(line) + 64
                    self._reactor.call_soon(self._deliver)
        for line in urgent:
            self._receive(line, self._writer)

    def withdraw(self, is_wanted: Callable[[bytes], bool]) -> bool:
        """Drop the first such line that still waits for the hub, and return whether one did."""
        with contextlib.suppress(*_BACKLOG_CHANGED):
            for line in filter(is_wanted, self._backlog.copy()):
                self._backlog.remove(line)
                return True
        return False

    def _release(self) -> None:
        self._next_turn.close()
        super()._release()

    def _on_readable(self) -> None:
        with self._lock:
            # The other thread may have taken what woke us, and this read would then block.
            if not self.ended and (not self._may_be_empty or native.readable(self._fd)):
                self._backlog.extend(self._read_lines())
            self._may_be_empty = False
        self._deliver()

    def _read_lines(self) -> list[bytes]:
        try:
            data = self._read_some()
        except BlockingIOError:
            return []
        if data:
            return self._splitter.feed(data)
        self.ended = True
        return self._splitter.finish()

    def _deliver(self) -> None:
        """Give the session some lines, then see to the next turn, the next read or the end."""
        backlog, writer, receive = self._backlog, self._writer, self._receive
        writer.corked = corked = len(backlog) > 1
        last = self._delivered + _LINES_AT_ONCE
        while backlog and not writer.congested and self._delivered < last:
            try:
                line = backlog.popleft()
            except IndexError:
                # The other thread has taken the last.
                break
            self._delivered += 1
            receive(line, writer)
        if corked:
            writer.corked = False
            writer.flush()
        if self.closed:
            return
        if self.ended or backlog:
            self._watcher.stop()
            if backlog and not writer.congested:
                self._next_turn.start(self._deliver)
            with self._lock:
                finished = self.ended and not backlog
            if finished:
                self._on_end()
            return
        self._bytes_ahead = 0
        if not self._watcher.active:
            self._watcher.start(self._on_readable)
