"""Holds a client's current session, and checks or replaces it when its health calls for that.

`transports/health.py` has the states of a session, and says what `Connector.connected` does in
each. A session that is replaced closes once its calls have ended. A suspect one is kept until
another has opened, since the server may only be out of reach, and still hold its state.

Any thread may close the client while another connects. So whatever connects carries the
`close_count` at which it began, and stops once that has changed.
"""

from __future__ import annotations

import atexit
import contextlib
import enum
import weakref
from functools import partial
from time import monotonic
from typing import Callable

from mcpgreen.client.core.listening import Subscriber
from mcpgreen.client.core.negotiation import DiedOnProbe, Negotiation
from mcpgreen.client.core.notifications import callback_source
from mcpgreen.client.core.options import Options
from mcpgreen.client.core.session import ClientSession, in_internal_request
from mcpgreen.client.transports.connection import (
    Connection,
    SessionExpired,
    http_status_of,
    wait_until_closed,
)
from mcpgreen.client.transports.health import Backoff, Health, HealthEvent
from mcpgreen.errors import AuthorizationFailed, ConnectionFailed, MCPError, RequestTimeout, copy_of
from mcpgreen.runtime import fork
from mcpgreen.runtime.callerjobs import background_work, in_background_work
from mcpgreen.runtime.reactor import Reactor, Timer, choose_reactor
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Event, Mutex

# Before each reconnection but the first, until a call succeeds.
_RECONNECT_BACKOFF = Backoff(0.125, 5)
# Between the attempts that a listening client makes in the background.
_RECOVERY_BACKOFF = Backoff(0.25, 30)
# How long a server gets to show that a session still holds.
_CHECK_SECONDS = 10.0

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
    """The source of one Client's sessions. Safe from any thread.

    It holds no reference to its Client, so that a dropped Client can be noticed and closed.
    """

    # Whether a second connection is only another session, and not another server.
    is_over_http = False
    # If set, it never connects, for a reason that trying again cannot change.
    permanent_error: MCPError | None = None

    def __init__(
        self, name: str, make_connection: Callable[[str, Reactor], Connection], options: Options
    ) -> None:
        self.name = name
        self.options = options
        self.make_connection = make_connection
        self.close_count = 0
        self._mutex = Mutex(unlocks_in_child=True)
        self._recovery_retries = 0
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Forget the session inherited from the parent, without closing it."""
        self.session: ClientSession | None = None
        self._opening: ClientSession | None = None
        # Earlier sessions, whose connections may not have finished closing.
        self._retired: list[ClientSession] = []
        # Why there is no session.
        self._error: MCPError | None = None
        # The reconnections since a call last succeeded, which set the back-off.
        self.consecutive_failures = 0
        self._failed_attempts = 0
        self._attempted_at = 0.0
        # What the parent had begun sees this as a close, and stops.
        self.close_count += 1
        # Called on closing. A call that follows a task has no request in flight, and ends by this.
        self.on_close: set[Callable[[], None]] = set()
        self._recovery_timer: Timer | None = None

    @property
    def error(self) -> MCPError | None:
        """Why the server cannot be used, if the last attempt showed that."""
        session = self.session
        return self.permanent_error or (self._error if session is None else session.health.error)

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
        if session is None or session.health.state is Health.FORGOTTEN:
            return Status.NOT_CONNECTED
        return Status.CONNECTED

    @property
    def retry_delay(self) -> float:
        """The seconds that a reconnection would now have to wait. Not positive if none."""
        failures = self.consecutive_failures
        delay = _RECONNECT_BACKOFF.delay(failures - 1) if failures else 0
        return self._attempted_at + delay - monotonic()

    def connected(self, force: bool = False) -> ClientSession:
        """Return a session that can be used, checking, replacing or opening one if need be.

        `force` reconnects even if the option `reconnect` is off. Raises MCPError on failure.
        """
        session = self.session
        if session is not None and session.health.state is Health.HEALTHY:
            return session
        if self.options.disabled:
            raise ConnectionFailed(f"Server {self.name!r} is disabled")
        inside = in_internal_request.get()
        if inside is not None and inside in (session, self._opening):
            # An extension is using the client inside a request that checks or opens the session.
            if not inside.is_negotiated:
                raise RuntimeError("An extension cannot use the client before it has connected.")
            return inside
        failed_attempts = self._failed_attempts
        close_count = self.close_count
        notifications = callback_source.get()
        if notifications is not None and notifications.closed_by is self:
            raise self._closed_error()
        with self._mutex:
            if self.session is not session and self.session is not None:
                return self.session
            session = self.session
            error = self.error
            # Callers that queued behind a failed attempt share it, rather than each make one.
            if error is not None and (
                self._failed_attempts != failed_attempts or self.permanent_error
            ):
                raise copy_of(error)
            if session is not None and session.health.end_reason is None:
                return self._recover(session, close_count)
            if error is not None and not (force or self.options.reconnect):
                raise copy_of(error)
            return self._reconnect(error, close_count)

    def require(self, capability: str, part: str | None = None) -> ClientSession:
        """Return a session whose server declared a capability, or raise CapabilityError."""
        previous = self.session
        session = self.connected()
        if session.offers(capability, part):
            return session
        # The server may have gained it since. Only a handshake with one process cannot be outdated.
        may_have_changed = session.stateless or session.connection.per_request
        if may_have_changed and session is previous and in_internal_request.get() is None:
            try:
                self._check(session, update_capabilities=True)
            except MCPError as error:
                if session.connection.per_request and not isinstance(error, RequestTimeout):
                    session.health.report(HealthEvent.FAILED)
            session = self.connected()
        session.require(capability, part)
        return session

    def redeclare(self) -> None:
        """Act on a change to the client's capabilities, without connecting or waiting."""
        session = self.session
        if session is not None:
            session.redeclare()

    def with_subscriber(self, action: Callable[[Subscriber], None]) -> None:
        """Call `action` with the session's Subscriber, and again if the session has expired."""
        try:
            action(self.connected().subscriber)
        except SessionExpired:
            action(self.connected().subscriber)

    def begin_closing(self) -> list[Connection]:
        """Start to disconnect, and return the connections to wait for."""
        sessions = [each for each in (self.session, self._opening, *self._retired) if each]
        self.session = self._error = None
        self.consecutive_failures = 0
        self.close_count += 1
        self._retired = sessions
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

    def _closed_error(self) -> ConnectionFailed:
        return ConnectionFailed(f"The client of {self.name!r} was closed")

    # Recovering. Whoever calls `_recover` or `_reconnect` holds the mutex.

    def _check(self, session: ClientSession, update_capabilities: bool = False) -> None:
        timeout = min(self.options.connect_timeout, self.options.timeout, _CHECK_SECONDS)
        Negotiation(session, monotonic(), timeout).check(update_capabilities)

    def _recover(self, session: ClientSession, close_count: int) -> ClientSession:
        """Return a session that has not ended if a check shows it to be sound, or else another."""
        try:
            if session.health.state is Health.SUSPECT:
                self._check(session)
                session.subscriber.listen()
        except MCPError as failure:
            if session.health.is_usable:
                return self._replace_suspect(session, failure, close_count)
        return session if session.health.is_usable else self._reconnect(None, close_count)

    def _replace_suspect(
        self, session: ClientSession, failure: MCPError, close_count: int
    ) -> ClientSession:
        """Open another session, since a check ended in `failure`. Returns the better of the two."""
        if http_status_of(failure) == 429 or isinstance(failure, AuthorizationFailed):
            raise failure
        is_forbidden = http_status_of(failure) == 403
        try:
            # A connection that inherits nothing asks for its token afresh.
            new = self._open(None if is_forbidden else session.connection, close_count)
        except MCPError as error:
            self.consecutive_failures += 1
            if isinstance(failure, RequestTimeout) and self.close_count == close_count:
                # The server may only be busy. The call has its own timeout for that.
                session.health.report(HealthEvent.CONFIRMED)
                return session
            session.health.report(HealthEvent.FAILED, error)
            raise
        if session.connection.has_session and not is_forbidden:
            # Now that the server answers, it may turn out to have kept the old one's state.
            with contextlib.suppress(MCPError):
                self._check(session)
        if session.health.state is Health.HEALTHY:
            self._retire(new)
            return session
        self._retire(session)
        return self._adopt(new, close_count)

    def _reconnect(self, error: MCPError | None, close_count: int) -> ClientSession:
        """Give up any session, and open another. If `error` ended the last one, back off first."""
        old = self.session
        if old is not None:
            self._retire(old)
            self._error = error
            self.session = None
        if error is not None:
            self.options.warn("Connecting again to %r. Before: %s", self.name, error)
            wait_safely(Event(), self.retry_delay)
            self.consecutive_failures += 1
        new = self._open(None if old is None else old.connection, close_count)
        return self._adopt(new, close_count)

    @background_work()
    def _recover_if_listening(self, session: ClientSession, close_count: int) -> None:
        """Check or replace a listening client's session now, since no call may come to do it."""
        callbacks = self.options.callbacks
        if self.close_count == close_count and (callbacks.subscriptions or callbacks.are_listening):
            try:
                if self.connected().health.is_usable:
                    self._recovery_retries = 0
            except MCPError:
                if self.options.reconnect:
                    self._recover_later(session)

    def _recover_later(self, session: ClientSession) -> None:
        delay = _RECOVERY_BACKOFF.delay(self._recovery_retries)
        self._recovery_retries += 1
        if self._recovery_timer is not None:
            self._recovery_timer.cancel()
        self._recovery_timer = session.connection.reactor.call_later(
            delay, session.health.on_trouble
        )

    def _adopt(self, session: ClientSession, close_count: int) -> ClientSession:
        """Make a new session the current one, or close it if the client was closed meanwhile."""
        if self.close_count != close_count:
            session.close()
            raise self._closed_error()
        recover = partial(self._recover_if_listening, session, close_count)
        session.health.on_trouble = partial(session.run_off_reader, recover)
        self.session = session
        self._error = None
        # The client's capabilities may have changed while it opened.
        session.redeclare()
        if session.health.state is not Health.HEALTHY and session.health.end_reason is None:
            self._recover_later(session)
        return session

    def _retire(self, session: ClientSession) -> None:
        """Stop a session's listening, and close it once it is idle."""
        self._retired = [each for each in self._retired if not each.connection.finished.is_set]
        self._retired.append(session)
        session.health.report(HealthEvent.SUPERSEDED)
        for request in list(session.awaited.values()):
            if request.is_open_stream:
                session.cancel(request.id, "The client has a new session.")
        _close_when_idle(session)

    # Opening. `previous` is the connection whose token the new one starts with.

    def _open(self, previous: Connection | None, close_count: int) -> ClientSession:
        """Open a session, or record why that failed and raise."""
        if self.close_count != close_count:
            raise self._closed_error()
        try:
            return self._open_with_fallbacks(previous, close_count)
        except MCPError as error:
            self._error = copy_of(error) if self.close_count == close_count else None
            # Background work cannot prompt for a sign-in. A caller queued behind it can, and so
            # must make its own attempt.
            if not (in_background_work.get() and http_status_of(error) == 401):
                self._failed_attempts += 1
            raise
        finally:
            self._opening = None
            self._attempted_at = monotonic()

    def _open_with_fallbacks(self, previous: Connection | None, close_count: int) -> ClientSession:
        """Try with the probe and without, and by an older transport, as each failure suggests."""
        began = monotonic()
        connection = self.make_connection(self.name, choose_reactor())
        try:
            return self._open_once(connection, previous, connection.may_be_stateless, began)
        except DiedOnProbe:
            if self.close_count != close_count:
                raise self._closed_error() from None
            again = self.make_connection(self.name, choose_reactor())
            return self._open_once(again, previous, False, began)
        except ConnectionFailed as refusal:
            older = connection.fallback()
            if older is None or self.close_count != close_count:
                raise
            try:
                if not self.options.versions.handshake:
                    raise ConnectionFailed("protocol_versions has no revision that it can carry.")
                return self._open_once(older, connection, False, began)
            except ConnectionFailed as error:
                if older.is_recognised or isinstance(error, AuthorizationFailed):
                    raise
                if refusal.http_status != 405:
                    raise refusal from None
                reason = f"{refusal.reason.rstrip('.')}. HTTP+SSE did not work either: {error}"
                raise ConnectionFailed(reason, http_status=405) from None

    def _open_once(
        self, connection: Connection, previous: Connection | None, probe: bool, began: float
    ) -> ClientSession:
        if previous is not None:
            connection.inherit_from(previous)
        session = self._opening = ClientSession(connection, self.options)
        _connections.add(connection)
        try:
            connection.open(session)
            Negotiation(session, began, self.options.connect_timeout).run(probe)
            session.subscriber = Subscriber(session)
            session.subscriber.restore()
        except BaseException:
            session.close()
            self._retire(session)
            raise
        return session


def _close_when_idle(session: ClientSession) -> None:
    """Close a session once its calls have been answered, or have moved to the new one."""
    if session.health.end_reason is None and session.awaited:
        session.connection.reactor.call_later(1, lambda: _close_when_idle(session))
    else:
        session.close()


@atexit.register
def _close_everything() -> None:
    unfinished = [connection for connection in list(_connections) if not connection.finished.is_set]
    for connection in unfinished:
        connection.close()
    wait_until_closed(unfinished)
