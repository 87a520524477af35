"""The connection that a client has now, and the making of the next one."""

from __future__ import annotations

import atexit
import contextlib
import enum
import logging
import weakref
from collections.abc import Iterable
from time import monotonic
from typing import Callable

from mcpgreen.client.connection import Connection
from mcpgreen.client.listening import Listening
from mcpgreen.client.negotiation import DiedOnProbe, Negotiation
from mcpgreen.client.notices import speaking_for
from mcpgreen.client.options import Options
from mcpgreen.errors import ConnectionFailed, MCPError
from mcpgreen.runtime import fork
from mcpgreen.runtime.reactor import Reactor, choose_reactor
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Event, Mutex
from mcpgreen.transports.channel import Channel, SessionExpired

logger = logging.getLogger("mcpgreen")

# Before the first restart, and before each further one that follows no successful call.
_BACK_OFF_SECONDS = (0, 0.1, 0.2, 0.5, 1, 2, 5)
_LONGEST_CLOSE_SECONDS = 120.0

# Weak, because a running channel is held by its hub and a finished one should be freed.
_channels: weakref.WeakKeyDictionary[Channel, int] = weakref.WeakKeyDictionary()


class Status(enum.Enum):
    """Where a client stands."""

    NOT_CONNECTED = "not connected"
    CONNECTING = "connecting"
    CONNECTED = "connected"
    ERROR = "error"
    DISABLED = "disabled"


class Link:
    """Holds no reference to its Client, so that a dropped Client can be noticed and closed."""

    listening: Listening

    def __init__(
        self, name: str, make_channel: Callable[[str, Reactor], Channel], options: Options
    ) -> None:
        self.name = name
        self.options = options
        self._make_channel = make_channel
        self._mutex = Mutex()
        self._probe = True
        self._lasting_error: MCPError | None = None
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Be as new. The parent's connection is the parent's."""
        self.connection: Connection | None = None
        self._opening: Connection | None = None
        self._unfinished: list[Connection] = []
        self._error: MCPError | None = None
        self._failures = 0
        self._attempts = 0
        self._closes = 0
        self._attempted_at = 0.0
        self._mutex.after_fork()

    @property
    def error(self) -> MCPError | None:
        """Why there is no connection, if one was lost or could not be made."""
        connection = self.connection
        return self._lasting_error or (self._error if connection is None else connection.error)

    @property
    def status(self) -> Status:
        """Where the client stands."""
        if self.options.disabled:
            return Status.DISABLED
        if self._opening is not None:
            return Status.CONNECTING
        if self.error is not None:
            return Status.ERROR
        return Status.NOT_CONNECTED if self.connection is None else Status.CONNECTED

    def rule_out(self, error: MCPError) -> None:
        """Never connect, for a reason that trying again cannot change."""
        self._lasting_error = error

    def connected(self, asked_to: bool = False) -> Connection:
        """Return a live connection, making one if need be. `asked_to` overrides `reconnect`."""
        connection = self.connection
        if connection is not None and connection.error is None and not connection.is_expired:
            return connection
        if self.options.disabled:
            raise ConnectionFailed(f"Server {self.name!r} is disabled")
        attempts, closes, notices = self._attempts, self._closes, speaking_for.get()
        if notices is not None and notices.closed_by is self:
            raise self._was_closed()
        with self._mutex:
            if self.connection is not connection and self.connection is not None:
                return self.connection
            error = self.error
            # Callers that queued behind a failed attempt share it, rather than each make one.
            may_retry = (asked_to or self.options.reconnect) and self._attempts == attempts
            if error is not None and (error is self._lasting_error or not may_retry):
                raise type(error)(*error.args)
            return self._reconnect(error, closes)

    def back_off_left(self) -> float:
        """Return how long a restart would now have to wait."""
        connection = self.connection
        failures = 0 if connection is not None and connection.has_served else self._failures
        delay = _BACK_OFF_SECONDS[min(failures, len(_BACK_OFF_SECONDS) - 1)]
        return self._attempted_at + delay - monotonic()

    def tell(self, action: Callable[[Listening], None]) -> None:
        """Change what we listen to, on a new session if the server has forgotten this one."""
        self.connected()
        try:
            action(self.listening)
        except SessionExpired:
            self.connected()
            action(self.listening)

    def begin_closing(self) -> list[Channel]:
        """Start to disconnect, and return the channels to wait for."""
        connections = [c for c in (self.connection, self._opening, *self._unfinished) if c]
        self.connection = self._error = None
        self._failures = 0
        self._closes += 1
        self._unfinished = connections
        for connection in connections:
            connection.notices.closed_by = self
            connection.close()
        return [connection.channel for connection in connections]

    def abandon(self) -> None:
        """Close from a finalizer, which may run anywhere and so must take no lock."""
        if self.connection is not None:
            self.connection.channel.reactor.call_soon(self.begin_closing)

    def _was_closed(self) -> ConnectionFailed:
        return ConnectionFailed(f"The client of {self.name!r} was closed")

    def _renew_session(self) -> None:
        """A client that only listens would otherwise never notice that it hears nothing."""
        callbacks = self.options.callbacks
        if callbacks.subscriptions or callbacks.are_listening:
            with contextlib.suppress(MCPError):
                self.connected()

    def _reconnect(self, error: MCPError | None, closes: int) -> Connection:
        old = self.connection
        if old is not None:
            self._retire(old)
            self.connection, self._error = None, error
            self._failures = 0 if old.has_served else self._failures
        if error is not None:
            delay = self.back_off_left()
            self._failures += 1
            logger.warning("Connecting again to %r. Before: %s", self.name, error)
            wait_safely(Event(), delay)
        if self._closes != closes:
            raise self._was_closed()
        try:
            connection = self._open()
        except MCPError as failure:
            self._error = type(failure)(*failure.args) if self._closes == closes else None
            self._attempts += 1
            raise
        finally:
            self._opening = None
            self._attempted_at = monotonic()
        if self._closes != closes:
            connection.close()
            raise self._was_closed()
        self.connection, self._error = connection, None
        return connection

    def _open(self) -> Connection:
        deadline = monotonic() + self.options.connect_timeout
        try:
            return self._open_once(self._probe, deadline)
        except DiedOnProbe:
            connection = self._open_once(False, deadline)
            self._probe = False
            return connection

    def _open_once(self, probe: bool, deadline: float) -> Connection:
        channel = self._make_channel(self.name, choose_reactor())
        connection = self._opening = Connection(channel, self.options)
        _channels[channel] = fork.generation
        try:
            channel.open(connection)
            Negotiation(connection, deadline).run(probe)
            self.listening = Listening(connection)
            self.listening.restore()
            connection.on_expiry = self._renew_session
        except BaseException as error:
            was_closed = connection in self._unfinished
            connection.close()
            self._retire(connection)
            if isinstance(error, DiedOnProbe):
                if was_closed and connection.error is not None:
                    raise connection.error from None
                # A custom transport must have closed before it opens again.
                channel.finished.wait(min(deadline - monotonic(), 1))
            raise
        return connection

    def _retire(self, connection: Connection) -> None:
        self._unfinished = [c for c in self._unfinished if not c.channel.finished.is_set]
        self._unfinished.append(connection)
        _close_when_idle(connection)


def _close_when_idle(connection: Connection) -> None:
    """Calls on an expired session may yet be answered, or be told to move to the new one."""
    if connection.error is None and connection.awaited:
        connection.channel.reactor.call_later(1, lambda: _close_when_idle(connection))
    else:
        connection.close()


def wait_until_closed(channels: Iterable[Channel]) -> None:
    """Wait for channels that are closing side by side."""
    deadline = monotonic() + _LONGEST_CLOSE_SECONDS
    for channel in channels:
        channel.finished.wait(deadline - monotonic())


@atexit.register
def _close_everything() -> None:
    ours = [channel for channel, made_in in list(_channels.items()) if made_in == fork.generation]
    ours = [channel for channel in ours if not channel.finished.is_set]
    for channel in ours:
        channel.close()
    wait_until_closed(ours)
