"""`io_timeout`: hangs up on a client that is too slow to send its body, or to take a write.

The WSGI server does the reading and the writing, and most would wait for ever, on one of a few
threads. Shutting the socket down ends that wait with an error that each of them expects.

A wait only puts itself in a table, which one timer looks through while it is not empty. So a quick
request costs no timer. The timer counts its own ticks, so a hub that was held up blames no client.
"""

from __future__ import annotations

import contextlib
import fcntl
import socket
import sys
import termios
from collections.abc import Iterable, Iterator
from typing import Callable

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.reactor import choose_reactor

# Returns a connection's descriptor, or -1 once that is closed. Any thread may call it.
GetDescriptor = Callable[[], int]

_TICKS_IN_A_TIMEOUT = 4
# A long body is written in pieces, each with its own time, so a slow link still gets all of it.
PIECE_BYTES = 256 << 10


class IoTimeout:
    """Limits each wait for a client to `seconds`, or a quarter more. Any thread may use it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Leave the parent's clients alone."""
        self._lock = native.allocate_lock()
        # By connection, the tick in which its wait began.
        self._waits: dict[GetDescriptor, int] = {}
        # For a wait that has lasted a tick, how much the kernel then had still to send.
        self._unsent: dict[GetDescriptor, int] = {}
        self._ticks = 0
        self._is_ticking = False

    def begin(self, connection: GetDescriptor) -> None:
        """Start, or start again, the time that a connection has."""
        with self._lock:
            self._waits[connection] = self._ticks
            was_ticking, self._is_ticking = self._is_ticking, True
        if not was_ticking:
            self._schedule_tick()

    def end(self, connection: GetDescriptor) -> None:
        """Stop timing a connection. Once this returns, it will not be shut down."""
        with self._lock:
            self._waits.pop(connection, None)

    def _schedule_tick(self) -> None:
        choose_reactor().call_later(self.seconds / _TICKS_IN_A_TIMEOUT, self._tick)

    def _tick(self) -> None:
        with self._lock:
            self._ticks += 1
            earlier, self._unsent = self._unsent, {}
            for connection, began in self._waits.copy().items():
                unsent = _unsent_bytes(connection())
                had = unsent if began == self._ticks - 1 else earlier.get(connection, unsent)
                self._unsent[connection] = max(had, unsent)
                # Linux wakes a writer only once a third of a buffer of megabytes has gone.
                if had - unsent >= PIECE_BYTES // 2:
                    self._waits[connection] = self._ticks
                elif self._ticks - began > _TICKS_IN_A_TIMEOUT:
                    self.end(connection)
                    _shut_down(connection())
            self._is_ticking = goes_on = bool(self._waits)
        if goes_on:
            self._schedule_tick()


class TimedBody:
    """A WSGI response body, each write of which the client must take in time."""

    def __init__(
        self, body: Iterable[bytes], timeout: IoTimeout, connection: GetDescriptor, splits: bool
    ) -> None:
        self._body = body
        self._timeout = timeout
        self._connection = connection
        self._splits = splits

    def __iter__(self) -> Iterator[bytes]:
        timeout, connection = self._timeout, self._connection
        for data in self._body:
            for piece in _pieces(data) if self._splits and len(data) > PIECE_BYTES else (data,):
                timeout.begin(connection)
                yield piece
            # A stream may now be silent for as long as it likes.
            timeout.end(connection)
        # The server has yet to write the last chunk, or the head of an empty response.
        timeout.begin(connection)

    def close(self) -> None:
        """End the response. The WSGI server calls this, however the response ends."""
        self._timeout.end(self._connection)
        if hasattr(self._body, "close"):
            self._body.close()

    def __del__(self) -> None:
        # Some middleware never calls `close`, and the connection goes on to other requests.
        self._timeout.end(self._connection)


def _pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))


def _unsent_bytes(fd: int) -> int:
    """Return how much a socket's peer has yet to take, or 0 where the system does not say."""
    try:
        return int.from_bytes(fcntl.ioctl(fd, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except (OSError, ValueError):
        return 0


def _shut_down(fd: int) -> None:
    # Not by the server's own socket, which may be TLS, or belong to another thread's hub.
    with contextlib.suppress(OSError, ValueError), native.borrowed_socket(fd) as view:
        view.shutdown(socket.SHUT_RDWR)
