"""Keeps a client hearing of changes: by subscriptions, or by one `subscriptions/listen`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable

from mcpgreen.client.core.outgoing import Reply
from mcpgreen.client.core.session import ClientSession, housekeeping
from mcpgreen.client.transports.connection import SessionExpired, StreamWentSilent
from mcpgreen.errors import (
    BUSY,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    ConnectionFailed,
    MCPError,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LIST_KINDS, as_text, object_at, severity
from mcpgreen.protocol.uris import normal_form
from mcpgreen.runtime.callerjobs import background_work
from mcpgreen.runtime.waiting import Event, Mutex

_RETRY_SECONDS = (0.2, 1, 2, 5, 10, 30)
_STREAM_PATIENCE = 2.0
_BUSY_SECONDS = 2.0
_PING_PATIENCE = 5.0
# Pauses in which a server may notice that a stream has closed.
_REPLACING_SECONDS = (0.05, 0.3, 1)


class _Listen(Reply):
    """One `subscriptions/listen` request. It is ready once acknowledged, and then stays open."""

    has_ended = False
    is_outdated = False

    def __init__(
        self, wanted: Json, on_ended: Callable[[_Listen, BaseException | None], None]
    ) -> None:
        super().__init__()
        self.wanted = wanted
        # The part of that which the server has agreed to.
        self.agreed: Json = {}
        self._on_ended = on_ended

    def take_acknowledgement(self, params: Json) -> None:
        agreed = params.get("notifications")
        self.is_standing, self.agreed = True, agreed if type(agreed) is dict else self.wanted
        super().settle({})

    def covers(self, uri: str) -> bool:
        """Whether the server agreed to report changes to a URI, however it now spells that."""
        agreed = self.agreed.get("resourceSubscriptions")
        if type(agreed) is not list:
            return agreed is True
        return uri in agreed or normal_form(uri) in map(normal_form, map(as_text, agreed))

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        self.has_ended = True
        # Whoever waits must find the acknowledgement, however soon after it the stream ends.
        if not self.is_standing:
            super().settle(value, error)
        self._on_ended(self, error)


class Listening:
    """What one session has asked to be told."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._options = session.options
        self._mutex = Mutex()
        self._current: _Listen | None = None
        self._wants_lists = session.options.callbacks.on_list_changed is not None
        self._is_refused = False
        self._retries = 0
        self._is_retry_due = False

    def restore(self) -> None:
        """Ask a new session for the log level and the subscriptions that the last one had."""
        session, options = self._session, self._options
        with self._warning_of_errors():
            if options.log_level is not None:
                self.set_log_level(options.log_level)
            elif session.stateless and options.callbacks.on_log is not None:
                session.log_level = "info"
                session.redeclare()
        self.listen()
        for uri in list(options.callbacks.subscriptions):
            with self._warning_of_errors():
                if session.stateless:
                    self._require_agreed(uri)
                else:
                    self._subscribe_again(uri)
            if not session.stateless and (session.is_forgotten or session.connection.outage):
                # Going on would leave the client connected, and deaf.
                raise session.connection.outage or session.connection.failure("lost the session")
        if options.callbacks.forwards and not session.stateless:
            # Questions that the handshake raised must come before any caller's call is in flight.
            with contextlib.suppress(MCPError):
                session.ask("ping", None, min(options.timeout, _PING_PATIENCE))

    def listen(self) -> None:
        """Make sure that the client's callbacks and extensions hear what they wait for."""
        with self._warning_of_errors():
            if self._session.stateless:
                try:
                    self._update()
                except MCPError as error:
                    self._retry_unless_refused(error)
                    raise
            elif self._options.callbacks.are_listening:
                self._session.connection.listen(_STREAM_PATIENCE)

    def set_log_level(self, level: str) -> None:
        """Tell the session, or put the level in each later request."""
        session = self._session
        session.require("logging")
        if not session.stateless:
            session.ask("logging/setLevel", {"level": level}, self._options.timeout)
        session.log_level = level
        if session.stateless:
            session.redeclare()

    def lower_log_level(self, level: str) -> None:
        """Have a handshake-era server send the logs of `level` too, if it can."""
        session = self._session
        if session.log_level is None and self._options.callbacks.on_log is not None:
            # The server's default is not known, and `on_log` must not get less than it did.
            level = min(level, "info", key=severity)
        if session.stateless or self._sends_logs_of(level):
            return
        with self._mutex:
            try:
                if not self._sends_logs_of(level):
                    self.set_log_level(level)
            except SessionExpired:
                raise
            except MCPError:
                # The call can do without its logs, and the next one need not try again.
                session.log_level = level

    def subscribe(self, uri: str) -> None:
        """Start hearing of a URI that is already among the client's subscriptions."""
        session = self._session
        session.require("resources", "subscribe")
        if session.stateless:
            self._update()
            self._require_agreed(uri)
        else:
            has_stream = session.connection.listen(_STREAM_PATIENCE)
            session.ask("resources/subscribe", {"uri": uri}, self._options.timeout)
            if not has_stream:
                session.notifications.warn("has opened no stream, so changes may pass unheard.")

    def unsubscribe(self, uri: str) -> None:
        """Stop hearing of a URI that has left the client's subscriptions."""
        if self._session.stateless:
            self._update()
        else:
            self._session.ask("resources/unsubscribe", {"uri": uri}, self._options.timeout)

    def watch_list(self, kind: str) -> bool:
        """Try to hear of changes to a list. Returns False if one could pass unheard."""
        session = self._session
        if not object_at(session.capabilities, kind).get("listChanged"):
            return True
        if not session.stateless:
            return session.connection.listen(_STREAM_PATIENCE)
        self._wants_lists = True
        if not self._is_refused:
            try:
                self._update(_STREAM_PATIENCE)
            except MCPError:
                self._is_refused = True
        return not self._is_refused

    @contextlib.contextmanager
    def _warning_of_errors(self) -> Iterator[None]:
        try:
            yield
        except MCPError as error:
            if self._session.error is not None:
                raise
            self._session.notifications.warn(f"will not report every change: {error}")

    def _subscribe_again(self, uri: str) -> None:
        """Subscribe in a new handshake-era session. If the server is busy, try again later."""
        session = self._session

        def retry() -> None:
            if session.error is None and uri in self._options.callbacks.subscriptions:
                with contextlib.suppress(MCPError):
                    self._subscribe_again(uri)
                    session.missed_notifications()

        try:
            self.subscribe(uri)
        except RpcError as error:
            if error.code == BUSY:
                reactor = session.connection.reactor
                reactor.call_later(_BUSY_SECONDS, lambda: session.run_callback(retry))
            raise

    def _require_agreed(self, uri: str) -> None:
        current = self._current
        was_asked = current is not None and uri in current.wanted.get("resourceSubscriptions", ())
        if current is not None and was_asked and not current.covers(uri):
            # So that another `subscribe` sends a new request.
            current.is_outdated = True
            name = self._session.connection.name
            raise RpcError(INVALID_PARAMS, f"Server {name!r} declined to watch {uri:.200}.")

    def _sends_logs_of(self, level: str) -> bool:
        known = self._session.log_level
        return known is not None and severity(known) <= severity(level)

    def _on_ended(self, listen: _Listen, error: BaseException | None) -> None:
        """Listen again if the server ended the stream. Runs on the reader."""
        if listen is self._current and self._session.error is None:
            self._session.missed_notifications()
            if isinstance(error, StreamWentSilent):
                self._session.run_callback(self._retry)
            else:
                self._retry_later()

    def _wanted(self) -> Json:
        callbacks = self._options.callbacks
        handled = callbacks.extensions.notifications
        wanted: dict[str, Any] = {
            f"{kind}ListChanged": True
            for kind in LIST_KINDS
            if (self._wants_lists or f"notifications/{kind}/list_changed" in handled)
            and object_at(self._session.capabilities, kind).get("listChanged")
        }
        if callbacks.subscriptions:
            wanted["resourceSubscriptions"] = sorted(callbacks.subscriptions)
        return wanted

    def _update(self, timeout: float | None = None) -> None:
        """Make the open `subscriptions/listen` match what is wanted now."""
        if housekeeping.get() is self._session:
            return
        with self._mutex:
            wanted, old = self._wanted(), self._current
            if old and not (old.has_ended or old.is_outdated) and old.wanted == wanted:
                return
            # The new one is acknowledged before the old one goes, so nothing falls between.
            timeout = timeout or self._options.timeout
            try:
                self._current = self._open(wanted, timeout) if wanted else None
            except ConnectionFailed as error:
                if error.http_status != 405 or old is None or old.has_ended:
                    raise
                self._current = self._open_in_place_of(old, wanted, timeout)
                old = None
            if old is not None:
                self._close(old)
            if self._current is not None and self._session.is_expired:
                # The next session listens in its place.
                self._close(self._current)
            elif self._current is not None and self._current.has_ended:
                self._retry_later()

    def _open_in_place_of(self, old: _Listen, wanted: Json, timeout: float) -> _Listen | None:
        """Close the old stream first, for a server that allows only one at a time."""
        self._current = None
        self._close(old)
        try:
            for pause in _REPLACING_SECONDS[:-1]:
                Event().wait(pause)
                try:
                    return self._open(wanted, timeout)
                except ConnectionFailed as error:
                    if error.http_status != 405:
                        raise
            Event().wait(_REPLACING_SECONDS[-1])
            return self._open(wanted, timeout)
        except BaseException:
            self._retry_later()
            raise
        finally:
            self._session.missed_notifications()

    def _open(self, wanted: Json, timeout: float) -> _Listen | None:
        session, method = self._session, "subscriptions/listen"
        # An extension may send the request any number of times. The last one is kept.
        opened: list[_Listen] = []

        def send(params: Json | None) -> Json:
            opened.append(listen := _Listen(wanted, self._on_ended))
            doubts = session.connection.doubts
            acknowledgement = session.exchange(listen, method, params, timeout)
            session.connection.end_doubt(doubts)
            return acknowledgement

        try:
            session.through_extensions(method, {"notifications": wanted}, send)
            return opened.pop() if opened else None
        finally:
            for listen in opened:
                self._close(listen)

    def _close(self, listen: _Listen) -> None:
        self._session.cancel(listen.id, "The subscription has changed.")

    def _retry_later(self) -> None:
        if self._is_retry_due:
            return
        delay = _RETRY_SECONDS[min(self._retries, len(_RETRY_SECONDS) - 1)]
        self._retries, self._is_retry_due = self._retries + 1, True
        session = self._session
        session.connection.reactor.call_later(delay, lambda: session.run_callback(self._retry))

    @background_work()
    def _retry(self) -> None:
        self._is_retry_due = False
        if self._session.error is not None or self._session.is_expired:
            return
        try:
            self._update()
            self._retries = min(self._retries, 1)
        except MCPError as error:
            self._retry_unless_refused(error)

    def _retry_unless_refused(self, error: MCPError) -> None:
        if not (isinstance(error, RpcError) and error.code in (METHOD_NOT_FOUND, INVALID_PARAMS)):
            self._retry_later()
