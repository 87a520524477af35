"""A worker's end of the pipes to its server, which `workers/process.py` describes.

Any of the tool's threads may use it. A signal handler may raise in the middle of any wait, as one
for `signal.alarm` does, so what is half written is kept, and a late reply is known by its ticket.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import threading
from collections import deque
from typing import Any

from mcpgreen.rpc.pipes import READ_SIZE
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.scope import Scope
from mcpgreen.workers import wire
from mcpgreen.workers.exceptions import unpack_exception

# How often a thread that waits for a reply looks to see whether its call has ended.
_POLL_SECONDS = 0.1


class Channel:
    """Sends messages and receives commands. In a child that the tool forks, it is closed."""

    def __init__(self, commands: int, messages: int, cancellations: int, socket_fd: int) -> None:
        self.is_open = True
        self._commands, self._messages, self._cancellations = commands, messages, cancellations
        os.set_blocking(cancellations, False)
        self._socket = socket.socket(fileno=socket_fd)
        self._unparsed = bytearray()
        self._received: deque[wire.ToWorker] = deque()
        self._unsent = bytearray()
        self._is_writing = False
        self._last_cancelled = 0
        self._tickets = itertools.count()
        self._sending, self._receiving = threading.RLock(), threading.RLock()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Close a forked child's copies of the pipes."""
        if self.is_open:
            self.is_open = False
            self._socket.close()
            for fd in (self._commands, self._messages, self._cancellations):
                native.close(fd)

    def send(self, message: wire.ToServer, call: Scope | None = None) -> None:
        """Send a message, waiting while the server is behind, unless its `call` has ended."""
        if not self.is_open:
            return
        frame = wire.pack(message, b"\n")
        with self._sending:
            # A thread may outlive its call, and the next call may be another caller's.
            if call is not None and call.has_ended:
                return
            self._unsent += frame
            if self._is_writing:
                # A signal handler has interrupted this thread's write, which will send this too.
                return
            try:
                self._is_writing = True
                while self._unsent:
                    written = native.write(self._messages, self._unsent[:READ_SIZE])
                    del self._unsent[:written]
            finally:
                self._is_writing = False

    def next_command(self) -> wire.LoadTool | wire.CallTool | None:
        """Wait for a command, skipping late replies. None means that there will be no more."""
        with self._receiving:
            while self._read():
                message = self._received.popleft()
                if not isinstance(message, wire.Reply):
                    return message
        return None

    def receive_pipe(self) -> int:
        """Return the pipe that came with the current command."""
        (fd,) = socket.recv_fds(self._socket, 1, 1)[1]
        return fd

    def ask(self, call: Scope, operation: wire.Operation) -> Any:
        """Have the server do something for a call, and return or raise as that did."""
        if self.is_open and not call.has_ended:
            with self._receiving:
                ticket = next(self._tickets)
                self.send(wire.Ask(ticket, operation), call)
                while not call.has_ended and self._read(_POLL_SECONDS):
                    if not self._received:
                        continue
                    message = self._received.popleft()
                    if not isinstance(message, wire.Reply):
                        # The next command, which is for the main thread.
                        self._received.appendleft(message)
                        break
                    if message.ticket == ticket:
                        if message.exception is not None:
                            raise unpack_exception(message.exception)
                        return message.value
        raise RuntimeError("This needs the call: it has ended, or this is a forked child.")

    def is_cancelled(self, command_number: int) -> bool:
        """Whether the server has cancelled a command."""
        is_unknown = self._last_cancelled < command_number and self.is_open
        if is_unknown and native.readable(self._cancellations):
            with contextlib.suppress(BlockingIOError):
                numbers = native.read(self._cancellations, READ_SIZE).split()
                self._last_cancelled = max([self._last_cancelled, *map(int, numbers)])
        return self._last_cancelled == command_number

    def _read(self, timeout: float | None = None) -> bool:
        """Wait until a message has been received, or time is up. Returns False at end of file."""
        # Wait first, then read. A worker that is killed while it waits then leaves the command in
        # the pipe, so the server knows that it can give the call to another.
        while not self._received and native.readable(self._commands, timeout):
            data = native.read(self._commands, READ_SIZE)
            if not data:
                return False
            self._unparsed += data
            self._received += wire.unpack(self._unparsed)
        return True
