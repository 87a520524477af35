"""Asks a session's server for the notifications that the client wants, and keeps them coming.

In the handshake era that takes a request for each URI and for the log level, and over HTTP a
stream. In the stateless era it takes one `subscriptions/listen`, replaced at each change.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Callable

from mcpgreen.client.core.requests import InternalRequest
from mcpgreen.client.core.session import ClientSession, in_internal_request
from mcpgreen.client.transports.connection import SessionExpired, StreamWentSilent
from mcpgreen.client.transports.health import Backoff, Health
from mcpgreen.errors import (
    BUSY,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    ConnectionFailed,
    MCPError,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LIST_KINDS, as_text, severity
from mcpgreen.protocol.uris import normal_form
from mcpgreen.runtime.callerjobs import background_work
from mcpgreen.runtime.waiting import Event, Mutex

# Before listening or subscribing again, after a failure or the end of a stream.
_LISTEN_BACKOFF = Backoff(0.2, 30)
# Once a stream has worked, the back-off restarts here, in case the server ends each one at once.
_RETRIES_AFTER_SUCCESS = 2
# The pauses in which a server may notice that a stream has closed.
_REPLACE_PAUSES = (0.1, 0.2, 0.4, 0.8)
_LISTEN = "subscriptions/listen"
_STREAM_SECONDS = 2.0
_PING_SECONDS = 5.0


class _ListenRequest(InternalRequest):
    """One `subscriptions/listen` request. It is ready once acknowledged, and then stays open."""

    has_ended = False
    # Whether it must be sent again, even if the same is wanted.
    is_outdated = False

    def __init__(
        self, wanted: Json, on_ended: Callable[[_ListenRequest, BaseException | None], None]
    ) -> None:
        super().__init__()
        self.wanted = wanted
        # The part of that which the server has agreed to.
        self.agreed: Json = {}
        self._on_ended = on_ended

    def on_acknowledged(self, params: Json) -> None:
        agreed = params.get("notifications")
        self.agreed = agreed if type(agreed) is dict else self.wanted
        self.is_open_stream = True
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
        if not self.is_open_stream:
            super().settle(value, error)
        self._on_ended(self, error)


class Subscriber:
    """The subscriptions and the log level of one session. The methods wait for the server."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._options = session.options
        self._mutex = Mutex()
        self._current: _ListenRequest | None = None
        self._wants_lists = session.options.callbacks.on_list_changed is not None
        self._is_refused = False
        self._retries = 0
        self._is_retry_due = False

    def restore(self) -> None:
        """Ask a new session for the log level and the subscriptions that the last one had."""
        session = self._session
        with self._warn_on_error():
            if self._options.log_level is not None:
                self.set_log_level(self._options.log_level)
            elif session.stateless and self._options.callbacks.on_log is not None:
                session.log_level = "info"
                session.redeclare()
        self.listen()
        for uri in list(self._options.callbacks.subscriptions):
            with self._warn_on_error():
                if session.stateless:
                    self._require_agreed(uri)
                else:
                    self._subscribe_again(uri)
            is_lost = session.health.error or session.health.state is Health.FORGOTTEN
            if is_lost and not session.stateless:
                # Going on would leave the client connected, with no notifications coming.
                raise session.health.error or session.connection.failure("lost the session")
        if self._options.callbacks.forwards and not session.stateless:
            # Questions that the handshake raised must come before any caller's call is in flight.
            with contextlib.suppress(MCPError):
                session.request("ping", None, min(self._options.timeout, _PING_SECONDS))

    def listen(self) -> None:
        """Make sure that the client's callbacks and extensions hear what they wait for."""
        with self._warn_on_error():
            if self._session.stateless:
                self._update_or_retry_later()
            elif self._options.callbacks.are_listening:
                self._session.connection.listen(_STREAM_SECONDS)

    def set_log_level(self, level: str) -> None:
        """Send the level to a handshake-era server, or put it in each later request."""
        self._session.require("logging")
        if not self._session.stateless:
            self._session.request("logging/setLevel", {"level": level}, self._options.timeout)
        self._session.log_level = level
        self._session.redeclare()

    def lower_log_level(self, level: str) -> None:
        """Have a handshake-era server send the logs of `level` too, if it can."""
        if self._session.log_level is None and self._options.callbacks.on_log is not None:
            # The server's default is not known, and `on_log` must not get less than it did.
            level = min(level, "info", key=severity)
        if self._session.stateless or self._sends_logs_of(level):
            return
        with self._mutex:
            try:
                if not self._sends_logs_of(level):
                    self.set_log_level(level)
            except SessionExpired:
                raise
            except MCPError:
                # The call can do without its logs, and the next one need not try again.
                self._session.log_level = level

    def subscribe(self, uri: str) -> None:
        """Start hearing of a URI that is already among the client's subscriptions."""
        self._session.require("resources", "subscribe")
        if self._session.stateless:
            self._update()
            self._require_agreed(uri)
        else:
            has_stream = self._session.connection.listen(_STREAM_SECONDS)
            self._session.request("resources/subscribe", {"uri": uri}, self._options.timeout)
            if not has_stream:
                self._session.notifications.warn(
                    "has opened no stream, so changes may pass unheard."
                )

    def unsubscribe(self, uri: str) -> None:
        """Stop hearing of a URI that has left the client's subscriptions."""
        if self._session.stateless:
            self._update()
        else:
            self._session.request("resources/unsubscribe", {"uri": uri}, self._options.timeout)

    def watch_list(self, kind: str) -> bool:
        """Try to hear of changes to a list. Returns False if one could pass unheard."""
        if not self._session.offers(kind, "listChanged"):
            return True
        if not self._session.stateless:
            return self._session.connection.listen(_STREAM_SECONDS)
        self._wants_lists = True
        if not self._is_refused:
            try:
                self._update(_STREAM_SECONDS)
            except MCPError:
                self._is_refused = True
        return not self._is_refused

    @contextlib.contextmanager
    def _warn_on_error(self) -> Iterator[None]:
        """Turn an MCPError into a warning, unless the session has ended."""
        try:
            yield
        except MCPError as error:
            if self._session.health.end_reason is not None:
                raise
            self._session.notifications.warn(f"will not report every change: {error}")

    def _subscribe_again(self, uri: str, retries: int = 0) -> None:
        """Subscribe in a new handshake-era session. If the server is busy, try again later."""

        def retry() -> None:
            if (
                self._session.health.end_reason is None
                and uri in self._options.callbacks.subscriptions
            ):
                with contextlib.suppress(MCPError):
                    self._subscribe_again(uri, retries + 1)
                    self._session.on_missed_notifications()

        try:
            self.subscribe(uri)
        except RpcError as error:
            if error.code == BUSY:
                self._call_after_backoff(retries, retry)
            raise

    def _require_agreed(self, uri: str) -> None:
        """Raise RpcError if the open `subscriptions/listen` asked for a URI, and was declined."""
        current = self._current
        if (
            current is not None
            and uri in current.wanted.get("resourceSubscriptions", ())
            and not current.covers(uri)
        ):
            # So that another `subscribe` sends a new request.
            current.is_outdated = True
            name = self._session.connection.name
            raise RpcError(INVALID_PARAMS, f"Server {name!r} declined to watch {uri:.200}.")

    def _sends_logs_of(self, level: str) -> bool:
        known = self._session.log_level
        return known is not None and severity(known) <= severity(level)

    def _on_ended(self, listen: _ListenRequest, error: BaseException | None) -> None:
        """Listen again if the server ended the stream. Runs on the reader."""
        if listen is self._current and self._session.health.end_reason is None:
            self._session.on_missed_notifications()
            if isinstance(error, StreamWentSilent):
                self._session.run_off_reader(self._retry)
            else:
                self._retry_later()

    def _wanted(self) -> Json:
        """Return the notifications that a `subscriptions/listen` should now ask for."""
        callbacks = self._options.callbacks
        wanted: Json = {}
        for kind in LIST_KINDS:
            is_handled = f"notifications/{kind}/list_changed" in callbacks.extensions.notifications
            if (self._wants_lists or is_handled) and self._session.offers(kind, "listChanged"):
                wanted[f"{kind}ListChanged"] = True
        if callbacks.subscriptions:
            wanted["resourceSubscriptions"] = sorted(callbacks.subscriptions)
        return wanted

    def _update(self, timeout: float | None = None) -> None:
        """Make the open `subscriptions/listen` match what is wanted now."""
        if in_internal_request.get() is self._session:
            return
        with self._mutex:
            wanted = self._wanted()
            old = self._current
            if old and not (old.has_ended or old.is_outdated) and old.wanted == wanted:
                return
            # The new one is acknowledged before the old one goes, so nothing falls between.
            timeout = timeout or self._options.timeout
            try:
                self._current = self._open(wanted, timeout) if wanted else None
            except ConnectionFailed as error:
                if error.http_status != 405 or old is None or old.has_ended:
                    raise
                self._current = self._open_in_place_of(old, wanted, timeout, error)
            if old is not None:
                self._close(old)
            if self._current is not None and not self._session.health.is_usable:
                # The next session listens in its place.
                self._close(self._current)
            elif self._current is not None and self._current.has_ended:
                self._retry_later()

    def _open_in_place_of(
        self, old: _ListenRequest, wanted: Json, timeout: float, refusal: ConnectionFailed
    ) -> _ListenRequest | None:
        """Close the old stream first, for a server that has no room for both."""
        self._current = None
        self._close(old)
        try:
            for pause in _REPLACE_PAUSES:
                Event().wait(pause)
                try:
                    return self._open(wanted, timeout)
                except ConnectionFailed as error:
                    if error.http_status != 405:
                        raise
            raise refusal
        except BaseException:
            self._retry_later()
            raise
        finally:
            self._session.on_missed_notifications()

    def _open(self, wanted: Json, timeout: float) -> _ListenRequest | None:
        """Send a `subscriptions/listen`, and return it once it is acknowledged."""
        # An extension may send the request any number of times. The last one is kept.
        opened: list[_ListenRequest] = []

        def send(params: Json | None) -> Json:
            opened.append(_ListenRequest(wanted, self._on_ended))
            failures_before = self._session.health.failures
            acknowledgement = self._session.send_and_wait(opened[-1], _LISTEN, params, timeout)
            self._session.health.confirm(failures_before)
            return acknowledgement

        try:
            self._session.through_extensions(_LISTEN, {"notifications": wanted}, send)
            return opened.pop() if opened else None
        finally:
            for listen in opened:
                self._close(listen)

    def _close(self, listen: _ListenRequest) -> None:
        self._session.cancel(listen.id, "The subscription has changed.")

    def _call_after_backoff(self, retries: int, job: Callable[[], None]) -> None:
        self._session.connection.reactor.call_later(
            _LISTEN_BACKOFF.delay(retries), lambda: self._session.run_off_reader(job)
        )

    def _retry_later(self) -> None:
        if not self._is_retry_due:
            self._is_retry_due = True
            self._retries += 1
            self._call_after_backoff(self._retries - 1, self._retry)

    @background_work()
    def _retry(self) -> None:
        self._is_retry_due = False
        if self._session.health.is_usable:
            with contextlib.suppress(MCPError):
                self._update_or_retry_later()
                self._retries = min(self._retries, _RETRIES_AFTER_SUCCESS)

    def _update_or_retry_later(self) -> None:
        """Do `_update`. If it raises, try again later too, unless the server refuses for good."""
        try:
            self._update()
        except MCPError as error:
            if not (
                isinstance(error, RpcError) and error.code in (METHOD_NOT_FOUND, INVALID_PARAMS)
            ):
                self._retry_later()
            raise
