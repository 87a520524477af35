"""A worker's end of the pipes to its server.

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
from mcpgreen.workers.exceptions import unpack_exception
from mcpgreen.workers.framing import Message, Unpacker, pack


class Channel:
    """Sends messages and receives commands. In a child that the tool forks, it is closed."""

    def __init__(self, commands: int, messages: int, cancellations: int, pipes: int) -> None:
        self.is_open = True
        self._pipes = socket.socket(fileno=pipes)
        self._commands, self._messages, self._cancellations = commands, messages, cancellations
        os.set_blocking(cancellations, False)
        self._unpacker = Unpacker()
        self._received: deque[Message] = deque()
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
            self._pipes.close()
            for fd in (self._commands, self._messages, self._cancellations):
                native.close(fd)

    def send(self, message: Message, call: Any = None) -> None:
        """Send a message, waiting while the server is behind, unless its `call` has ended."""
        if not self.is_open:
            return
        frame = pack(message) + b"\n"
        with self._sending:
            # A thread may outlive its call, and must not speak in the next, which is another's.
            if call is not None and not call.is_running:
                return
            self._unsent += frame
            if self._is_writing:
                # A signal handler has interrupted this thread's write, which will send this too.
                return
            try:
                self._is_writing = True
                while self._unsent:
                    del self._unsent[: native.write(self._messages, self._unsent[:READ_SIZE])]
            finally:
                self._is_writing = False

    def next_command(self) -> Message | None:
        """Wait for a command. None means that there will be no more."""
        with self._receiving:
            while (message := self._receive()) is not None and message[0] in ("value", "raise"):
                pass
            return message

    def receive_pipe(self) -> int:
        """Return the pipe that came with the command in hand."""
        (fd,) = socket.recv_fds(self._pipes, 1, 1)[1]
        return fd

    def ask(self, call: Any, *question: Any) -> Any:
        """Have the server do something for a call, and return or raise as that did."""
        if self.is_open and call.is_running:
            with self._receiving:
                ticket = next(self._tickets)
                self.send(("ask", ticket, *question), call)
                while call.is_running and (message := self._receive(0.1)) is not None:
                    if message[:2] == ("value", ticket):
                        return message[2]
                    if message[:2] == ("raise", ticket):
                        raise unpack_exception(message[2])
                    if message[0] in ("call", "load"):
                        self._received.appendleft(message)
                        break
        raise RuntimeError("This needs the call: it has ended, or this is a forked child.")

    def is_cancelled(self, number: int, wait: float = 0) -> bool:
        """Whether the command of that number has been cancelled, or is within `wait` seconds."""
        is_unknown = self._last_cancelled < number and self.is_open
        if is_unknown and native.readable(self._cancellations, wait):
            with contextlib.suppress(BlockingIOError):
                numbers = native.read(self._cancellations, READ_SIZE).split()
                self._last_cancelled = max([self._last_cancelled, *map(int, numbers)])
        return self._last_cancelled == number

    def _receive(self, timeout: float | None = None) -> Message | None:
        while not self._received:
            # Wait first, then read. A worker that is killed while it waits then leaves the command
            # in the pipe, so the server knows that it can give the call to another.
            if not native.readable(self._commands, timeout):
                return ("nothing",)
            if not (data := native.read(self._commands, READ_SIZE)):
                return None
            self._received += self._unpacker.feed(data)
        return self._received.popleft()
