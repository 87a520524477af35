"""`Transport`, which users write with three blocking methods, and the connection that drives it."""

from __future__ import annotations

import logging
from typing import Callable, Protocol

from mcpgreen.client.transports.connection import Connection, Receiver
from mcpgreen.protocol.framing import OVERSIZE
from mcpgreen.runtime import fork
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.serialqueue import SerialQueue

logger = logging.getLogger("mcpgreen")

_MAX_UNWRITTEN_FRAMES = 20_000
_LAST_WRITES_SECONDS = 0.5


class Transport(Protocol):
    """A connection that carries whole frames: each one JSON text, with no newline added.

    If it also has `open()`, that is called before each connection, and the client can reconnect.
    """

    def read(self) -> bytes | None:
        """Block for the next frame; None or `b""` at the end. Runs alongside `write`."""

    def write(self, frame: bytes) -> None:
        """Send one frame. Never runs alongside another `write`."""

    def close(self) -> None:
        """Disconnect, and make a blocked `read` return. May run alongside both."""


class CustomConnection(Connection):
    """Drives a Transport from threads or greenlets where its blocking harms nothing."""

    _shut_down_blocks = True

    def __init__(self, name: str, reactor: Reactor, transport: Transport) -> None:
        super().__init__(name, reactor)
        self._transport = transport
        self._writes = SerialQueue(
            reactor.offload, self._write, self._on_error, _MAX_UNWRITTEN_FRAMES
        )
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Leave the connection to the parent."""
        self._closing.is_set = self.finished.is_set = True

    def open(self, receiver: Receiver) -> None:
        super().open(receiver)
        if hasattr(self._transport, "open"):
            try:
                self._transport.open()
            except Exception as error:
                raise self.failure(f"could not be reached: {error}") from error
        self._undo_on_close(self._close_transport)
        self.reactor.offload(self._as_own_work(self._read))

    def send(self, frame: bytes) -> None:
        if not self._closing.is_set and not self._writes.put(frame):
            self._lose(self.failure("has stopped reading"))

    def _write(self, frames: list[bytes]) -> None:
        for frame in frames:
            self._transport.write(frame)

    def _read(self) -> None:
        limit = self._receiver.max_frame_bytes
        try:
            while not self._closing.is_set and (frame := self._transport.read()):
                self._receiver.receive(frame if len(frame) <= limit else OVERSIZE, self)
        except Exception as error:
            self._on_error(error)
        else:
            self._lose(self.failure("closed the connection"))

    def _on_error(self, error: BaseException) -> None:
        self._lose(self.failure(f"was lost: {type(error).__name__}: {error}"))

    def _close_transport(self) -> None:
        self._writes.flush(_LAST_WRITES_SECONDS)
        try:
            self._transport.close()
        except Exception:
            logger.exception("Closing the transport of %r failed.", self.name)


def connection_factory(transport: Transport) -> Callable[[str, Reactor], Connection]:
    """Return the function that makes each connection of a user's Transport."""
    if not all(hasattr(transport, method) for method in ("read", "write", "close")):
        raise TypeError(
            "Client(transport) takes an object with read, write and close. For a command or a "
            "URL, use Client.stdio or Client.http."
        )
    connection: Connection | None = None

    def make_connection(name: str, reactor: Reactor) -> Connection:
        nonlocal connection
        if connection is not None:
            # The one object serves each connection in turn.
            connection.finished.wait(5)
        connection = CustomConnection(name, reactor, transport)
        return connection

    return make_connection
