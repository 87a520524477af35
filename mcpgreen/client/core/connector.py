"""Holds a client's current session, and opens the next one when it is needed.

The session is   Its next use
lost             Opens another, after a back-off, unless `reconnect` is off.
expired          Opens another. The old one closes when its calls have ended.
in doubt         Checks it. If that fails it opens another, and keeps the old one until that
                 succeeds, since the server may only be out of reach and still hold its state.
"""

from __future__ import annotations

import atexit
import contextlib
import enum
import logging
import weakref
from functools import partial
from time import monotonic
from typing import Callable

from mcpgreen.client.core.listening import Listening
from mcpgreen.client.core.negotiation import DiedOnProbe, Negotiation
from mcpgreen.client.core.notifications import callback_source
from mcpgreen.client.core.options import Options
from mcpgreen.client.core.session import ClientSession, housekeeping
from mcpgreen.client.transports.connection import Connection, SessionExpired, wait_until_closed
from mcpgreen.errors import AuthorizationFailed, ConnectionFailed, MCPError, RequestTimeout, copy_of
from mcpgreen.runtime import fork
from mcpgreen.runtime.callerjobs import background_work, in_background_work
from mcpgreen.runtime.reactor import Reactor, Timer, choose_reactor
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Event, Mutex

# Before the first restart, and before each further one that follows no successful call.
_BACK_OFF_SECONDS = (0, 0.1, 0.2, 0.5, 1, 2, 5)
# Between the attempts of a client that only listens.
_RENEWAL_SECONDS = (0.2, 0.5, 1, 2, 5, 10, 30)
# How long a server gets to show that a session still holds.
_CONFIRM_SECONDS = 10.0

# Weak, because a running connection is held by its hub and a finished one should be freed.
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
fork.run_in_child(_connections.clear)


class Status(enum.Enum):
    """Where a client stands."""

    NOT_CONNECTED = "not connected"
    CONNECTING = "connecting"
    CONNECTED = "connected"
    ERROR = "error"
    DISABLED = "disabled"


class Connector:
    """Holds no reference to its Client, so that a dropped Client can be noticed and closed."""

    # Whether a second connection is only another session, and not another server.
    is_over_http = False

    def __init__(
        self, name: str, make_connection: Callable[[str, Reactor], Connection], options: Options
    ) -> None:
        self.name = name
        self.options = options
        self.make_connection = make_connection
        self._mutex = Mutex()
        self._probe = True
        # If set, it never connects, for a reason that trying again cannot change.
        self.lasting_error: MCPError | None = None
        # How many times the client has been closed. Work that sees it change must stop.
        self.closes = 0
        self._renewals = 0
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Forget the session inherited from the parent, without closing it."""
        self.session: ClientSession | None = None
        self._opening: ClientSession | None = None
        self._unfinished: list[ClientSession] = []
        self._error: MCPError | None = None
        # The failures in a row, which set the back-off; and all the failed attempts to connect.
        self._failures = self._attempts = 0
        # What the parent had begun sees this as a close, and stops.
        self.closes += 1
        # Called on closing. A call that follows a task has no request in flight, and ends by this.
        self.on_close: set[Callable[[], None]] = set()
        self._attempted_at = 0.0
        self._renewal: Timer | None = None
        self._mutex.after_fork()

    @property
    def error(self) -> MCPError | None:
        """Why the server cannot be used, if the last attempt showed that."""
        if self.lasting_error is not None or (session := self.session) is None:
            return self.lasting_error or self._error
        return session.error or session.connection.outage

    @property
    def status(self) -> Status:
        """Where the client stands."""
        if self.options.disabled:
            return Status.DISABLED
        if self._opening is not None:
            return Status.CONNECTING
        if self.error is not None:
            return Status.ERROR
        session = self.session
        return Status.NOT_CONNECTED if session is None or session.is_forgotten else Status.CONNECTED

    def connected(self, asked_to: bool = False) -> ClientSession:
        """Return a live session, making one if need be. `asked_to` overrides `reconnect`."""
        session = self.session
        if session is not None and not (
            session.error or session.is_expired or session.connection.in_doubt
        ):
            return session
        if session is not None and housekeeping.get() is session:
            # An extension is using the client from inside the request that checks the session.
            return session
        if self.options.disabled:
            raise ConnectionFailed(f"Server {self.name!r} is disabled")
        if (opening := self._opening) is not None and housekeeping.get() is opening:
            # An extension is using the client from inside a request that connecting makes.
            if opening.is_negotiated:
                return opening
            raise RuntimeError("An extension cannot use the client before it has connected.")
        attempts, closes, notifications = self._attempts, self.closes, callback_source.get()
        if notifications is not None and notifications.closed_by is self:
            raise self._was_closed()
        with self._mutex:
            if self.session is not session and self.session is not None:
                return self.session
            # Callers that queued behind a failed attempt share it, rather than each make one.
            is_shared, session = self._attempts != attempts, self.session
            if session is not None and session.error is None:
                if is_shared and (outage := session.connection.outage) is not None:
                    raise copy_of(outage)
                return self._recover(session, closes)
            error, may_retry = self.error, (asked_to or self.options.reconnect) and not is_shared
            if error is not None and (error is self.lasting_error or not may_retry):
                raise copy_of(error)
            return self._reconnect(error, closes)

    def offering(self, capability: str, part: str | None = None) -> ClientSession:
        """Return a live session whose server declared this, or raise CapabilityError."""
        known, session = self.session, self.connected()
        if session.offers(capability, part):
            return session
        # The server may have gained it since. Only a handshake with one process cannot be outdated.
        may_have_changed = session.stateless or session.connection.per_request
        if may_have_changed and session is known and housekeeping.get() is None:
            try:
                self._confirm(session, in_full=True)
            except MCPError as failure:
                if session.connection.per_request and not isinstance(failure, RequestTimeout):
                    session.connection.doubt()
            session = self.connected()
        session.require(capability, part)
        return session

    def redeclare(self) -> None:
        """Act on a change to the client's capabilities, without connecting or waiting."""
        if (session := self.session) is not None:
            session.redeclare()

    @property
    def retry_delay(self) -> float:
        """The seconds that a reconnection would now have to wait. Not positive if none."""
        session = self.session
        failures = 0 if session is not None and session.has_served else self._failures
        delay = _BACK_OFF_SECONDS[min(failures, len(_BACK_OFF_SECONDS) - 1)]
        return self._attempted_at + delay - monotonic()

    def tell(self, action: Callable[[Listening], None]) -> None:
        """Change what we listen to, on a new session if the server has forgotten this one."""
        try:
            action(self.connected().listening)
        except SessionExpired:
            action(self.connected().listening)

    def begin_closing(self) -> list[Connection]:
        """Start to disconnect, and return the connections to wait for."""
        sessions = [s for s in (self.session, self._opening, *self._unfinished) if s]
        self.session = self._error = None
        self._failures = 0
        self.closes += 1
        self._unfinished = sessions
        for session in sessions:
            session.notifications.closed_by = self
            session.close()
        for action in list(self.on_close):
            action()
        return [session.connection for session in sessions]

    def abandon(self) -> None:
        """Close from a finalizer, which may run anywhere and so must take no lock."""
        if self.session is not None:
            self.session.connection.reactor.call_soon(self.begin_closing)

    def _was_closed(self) -> ConnectionFailed:
        return ConnectionFailed(f"The client of {self.name!r} was closed")

    @background_work()
    def _renew(self, session: ClientSession, closes: int) -> None:
        """Check or replace a listening client's session now, since no call may come to do it."""
        callbacks = self.options.callbacks
        if self.closes != closes or not (callbacks.subscriptions or callbacks.are_listening):
            return
        try:
            if not self.connected().is_expired:
                self._renewals = 0
        except MCPError:
            if self.options.reconnect:
                self._renew_later(session, closes)

    def _renew_later(self, session: ClientSession, closes: int) -> None:
        delay = _RENEWAL_SECONDS[min(self._renewals, len(_RENEWAL_SECONDS) - 1)]
        self._renewals += 1
        if self._renewal is not None:
            self._renewal.cancel()
        again = partial(session.run_callback, partial(self._renew, session, closes))
        self._renewal = session.connection.reactor.call_later(delay, again)

    def _confirm(self, session: ClientSession, in_full: bool = False) -> None:
        patience = min(self.options.connect_timeout, self.options.timeout, _CONFIRM_SECONDS)
        Negotiation(session, monotonic(), patience).confirm(in_full)

    def _recover(self, session: ClientSession, closes: int) -> ClientSession:
        """Check a session that is in doubt or has expired. Returns it if sound, or else another."""
        failure = None
        try:
            if not session.is_expired and session.connection.in_doubt:
                self._confirm(session)
                session.listening.listen()
        except MCPError as error:
            failure = error
        if session.is_expired or session.error is not None:
            return self._reconnect(None, closes)
        if failure is None:
            return session
        status = getattr(failure, "http_status", None)
        if status == 429 or isinstance(failure, AuthorizationFailed):
            raise failure
        try:
            # A new connection that takes over nothing asks for its token afresh.
            new = self._open(None if status == 403 else session.connection, closes)
        except MCPError as error:
            self._failures = 1 if session.has_served else self._failures + 1
            session.has_served = False
            if isinstance(failure, RequestTimeout) and self.closes == closes:
                # The server may only be busy. The call has its own timeout for that.
                session.connection.end_doubt(session.connection.doubts)
                return session
            session.connection.doubt(error)
            raise
        if session.connection.has_session and status != 403:
            # Now that the server answers, it may turn out to have kept the old one's state.
            with contextlib.suppress(MCPError):
                self._confirm(session)
        if self.closes != closes or not (session.connection.in_doubt or session.is_expired):
            self._retire(new)
            if self.closes != closes:
                raise self._was_closed()
            return session
        self._retire(session)
        return self._adopt(new, closes)

    def _reconnect(self, error: MCPError | None, closes: int) -> ClientSession:
        old = self.session
        if old is not None:
            self._retire(old)
            self.session, self._error = None, error
            self._failures = 0 if old.has_served else self._failures
        if error is not None:
            delay = self.retry_delay
            self._failures += 1
            line = "Connecting again to %r. Before: %s"
            self.options.warnings.log(logging.WARNING, line, self.name, error)
            wait_safely(Event(), delay)
        return self._adopt(self._open(None if old is None else old.connection, closes), closes)

    def _adopt(self, session: ClientSession, closes: int) -> ClientSession:
        session.on_trouble = partial(self._renew, session, closes)
        self.session, self._error = session, None
        # The client's capabilities may have changed while it opened.
        session.redeclare()
        if session.is_expired or session.connection.in_doubt:
            self._renew_later(session, closes)
        return session

    def _open(self, previous: Connection | None, closes: int) -> ClientSession:
        if self.closes != closes:
            raise self._was_closed()
        try:
            session = self._try_each_way(previous, closes)
        except MCPError as failure:
            self._error = copy_of(failure) if self.closes == closes else None
            # Background work cannot prompt for a sign-in. A caller queued behind it can, and so
            # must make its own attempt.
            if not (in_background_work.get() and getattr(failure, "http_status", None) == 401):
                self._attempts += 1
            raise
        finally:
            self._opening = None
            self._attempted_at = monotonic()
        if self.closes != closes:
            session.close()
            raise self._was_closed()
        return session

    def _try_each_way(self, previous: Connection | None, closes: int) -> ClientSession:
        """Try with the probe and without, and by an older transport, as each failure suggests."""
        began = monotonic()
        connection = self.make_connection(self.name, choose_reactor())
        # After a failure the probe is tried again, since the server may have been upgraded.
        probe, self._probe = self._probe, True
        try:
            session = self._open_once(connection, previous, probe, began)
        except DiedOnProbe:
            probe, connection = False, self.make_connection(self.name, choose_reactor())
            session = self._open_once(connection, previous, probe, began)
        except ConnectionFailed as refusal:
            if self.closes != closes or (older := connection.fallback()) is None:
                raise
            try:
                if not self.options.versions.handshake:
                    raise ConnectionFailed("protocol_versions has no revision that it can carry.")
                session = self._open_once(older, connection, False, began)
            except ConnectionFailed as error:
                if older.is_recognised or isinstance(error, AuthorizationFailed):
                    raise
                if refusal.http_status != 405:
                    raise refusal from None
                reason = f"{refusal.reason.rstrip('.')}. HTTP+SSE did not work either: {error}"
                raise ConnectionFailed(reason, http_status=405) from None
        self._probe = probe
        return session

    def _open_once(
        self, connection: Connection, previous: Connection | None, probe: bool, began: float
    ) -> ClientSession:
        if previous is not None:
            connection.take_over(previous)
        session = self._opening = ClientSession(connection, self.options)
        _connections.add(connection)
        patience = self.options.connect_timeout
        try:
            connection.open(session)
            Negotiation(session, began, patience).run(probe and connection.may_be_stateless)
            session.listening = Listening(session)
            session.listening.restore()
        except BaseException as error:
            was_closed = session in self._unfinished
            session.close()
            self._retire(session)
            if isinstance(error, DiedOnProbe):
                if was_closed and session.error is not None:
                    raise session.error from None
                # A custom transport must have closed before it opens again.
                connection.finished.wait(min(began + patience - monotonic(), 1))
            raise
        return session

    def _retire(self, session: ClientSession) -> None:
        self._unfinished = [s for s in self._unfinished if not s.connection.finished.is_set]
        self._unfinished.append(session)
        if session.error is None:
            session.is_expired = True
            for request in list(session.awaited.values()):
                if request.is_standing:
                    session.cancel(request.id, "The client has a new session.")
        _close_when_idle(session)


def _close_when_idle(session: ClientSession) -> None:
    """Close a session once its calls have been answered, or have moved to the new one."""
    if session.error is None and session.awaited:
        session.connection.reactor.call_later(1, lambda: _close_when_idle(session))
    else:
        session.close()


@atexit.register
def _close_everything() -> None:
    ours = [connection for connection in list(_connections) if not connection.finished.is_set]
    for connection in ours:
        connection.close()
    wait_until_closed(ours)
