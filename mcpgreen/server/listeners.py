"""Sends notifications to the clients that listen for changes. Safe from any thread."""

from __future__ import annotations

from time import monotonic
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import META_SUBSCRIPTION, RequestId, notification_frame
from mcpgreen.protocol.uris import normalize_escapes
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.reactor import Reactor

# Ends a subscription at its source. It may be called on the hub, so it must not wait.
Unsubscribe = Callable[[], Any]

# A burst of list changes is announced once: after this much quiet, or when it has lasted this long.
_QUIET_SECONDS = 0.05
_LONGEST_BURST = 1.0
_MAX_OPEN_URL_QUESTIONS = 10_000


class Listener:
    """What one handshake-era session, or one `subscriptions/listen` request, wants to hear of."""

    # Whether it wants a log entry of a level. Only a session hears logs that belong to no call.
    wants_log: Callable[[str], bool] | None = None
    # Ends the stream that it listens on, at shutdown.
    end_stream: Callable[[], Any] | None = None
    _is_closed = False

    def __init__(self, route: Route | None, subscription_id: RequestId | None = None) -> None:
        self.route = route
        self.kinds: set[str] = set()
        self.uris: dict[str, Unsubscribe | None] = {}
        # A client may spell a URI differently from the server. These map each way between the two.
        self.own_spellings: dict[str, str] = {}
        self._spellings: dict[str, tuple[str, ...]] = {}
        self._subscription_id = subscription_id

    def send(self, method: str, params: Json | None = None) -> None:
        """Send a notification, if there is a way to."""
        if self._subscription_id is not None:
            params = {**(params or {}), "_meta": {META_SUBSCRIPTION: self._subscription_id}}
        # Another thread may take the route away.
        route = self.route
        if route is not None:
            route.send(notification_frame(method, params))

    def belongs_to(self, principal: Any) -> bool:
        """Whether `principal` is who listens here. None matches every listener."""
        # Another thread may take the route away.
        route = self.route
        caller = None if route is None else route.caller
        return principal is None or (caller is not None and caller.is_principal(principal))

    def subscribe(self, uri: str, unsubscribe: Unsubscribe | None, own: str | None) -> None:
        """Hear of changes to `uri`, in place of any earlier subscription to it.

        `own` is how the server spells it, if anything serves it.
        """
        self.unsubscribe(uri)
        self.uris[uri] = unsubscribe
        if own is not None:
            own = normalize_escapes(own)
            self.own_spellings[uri] = own
            self._spellings[own] = (*self._spellings.get(own, ()), uri)
        if self._is_closed:
            self.unsubscribe(uri)

    def unsubscribe(self, uri: str) -> None:
        """Stop hearing of `uri`."""
        own = self.own_spellings.pop(uri, "")
        others = tuple(each for each in self._spellings.pop(own, ()) if each != uri)
        if others:
            self._spellings[own] = others
        unsubscribe = self.uris.pop(uri, None)
        if unsubscribe is not None:
            unsubscribe()

    def spellings(self, own: str) -> tuple[str, ...]:
        """Return the URIs under which it has subscribed to what the server calls `own`."""
        found = self._spellings.get(normalize_escapes(own), ())
        return (*found, own) if own in self.uris and own not in found else found

    def close(self) -> None:
        """End every subscription, those still being made included."""
        self._is_closed = True
        for uri in list(self.uris):
            self.unsubscribe(uri)


class Listeners:
    """Every listener of one running server."""

    def __init__(self, reactor: Reactor) -> None:
        self.generation = reactor.generation
        self.has_changes = False
        self._reactor = reactor
        self._lock = native.allocate_lock()
        self._listeners: set[Listener] = set()
        # Each kind of list whose change is yet to be announced, and whether it changed here.
        self._changed: dict[str, bool] = {}
        # Is told each kind of list that has changed in this process, when that is announced.
        self.share_change: Callable[[str], None] | None = None
        self._first_change = self._last_change = 0.0
        self._sent_to_urls: BoundedTable[str, Callable[[str, Json], None]] = BoundedTable(
            _MAX_OPEN_URL_QUESTIONS
        )

    @property
    def count(self) -> int:
        """How many there are."""
        return len(self._listeners)

    def add(self, listener: Listener, agreed: Json | None = None) -> None:
        """Add a listener. If it has `agreed` notifications, first send it their acknowledgement."""
        if agreed is None:
            self._listeners.add(listener)
            return
        with self._lock:
            listener.send("notifications/subscriptions/acknowledged", {"notifications": agreed})
            self._listeners.add(listener)

    def discard(self, listener: Listener) -> None:
        """Remove a listener, if it is there."""
        self._listeners.discard(listener)

    def end_streams(self) -> None:
        """Send what is due, and end every stream that is open only to listen."""
        self.announce_changes()
        for listener in self._listeners.copy():
            end_stream = listener.end_stream
            if end_stream is not None:
                end_stream()

    def list_changed(self, kind: str, is_ours: bool = True) -> None:
        """Note a change. One notification follows, when the burst or its call has ended."""
        with self._lock:
            self._changed[kind] = is_ours or self._changed.get(kind, False)
            self._last_change = monotonic()
            if self.has_changes:
                return
            self.has_changes = True
            self._first_change = self._last_change
        self._reactor.call_later(_QUIET_SECONDS, self._announce_if_quiet)

    def announce_changes(self) -> None:
        """Send the changes noted so far."""
        with self._lock:
            changed, self._changed = self._changed, {}
            self.has_changes = False
            for listener in self._listeners.copy():
                for kind in sorted(changed.keys() & listener.kinds):
                    listener.send(f"notifications/{kind}/list_changed")
        for kind, is_ours in sorted(changed.items()):
            if is_ours and self.share_change is not None:
                self.share_change(kind)

    def assume_changes(self) -> None:
        """Tell each listener that all it watches has changed, as a change may have been missed."""
        for listener in self._listeners.copy():
            for kind in sorted(listener.kinds):
                listener.send(f"notifications/{kind}/list_changed")
            for uri in list(listener.uris):
                listener.send("notifications/resources/updated", {"uri": uri})

    def resource_updated(self, uri: str, principal: Any) -> None:
        """Tell the subscribers of `uri`, each in its own spelling."""
        with self._lock:
            listeners = self._listeners.copy()
        for listener in listeners:
            for spelt in listener.spellings(uri):
                if listener.belongs_to(principal):
                    listener.send("notifications/resources/updated", {"uri": spelt})

    def log(self, params: Json, principal: Any) -> None:
        """Send a log entry to each session that wants its level, and is not slow to read."""
        for listener in self._listeners.copy():
            wants_log, route = listener.wants_log, listener.route
            wanted = wants_log is not None and wants_log(params["level"])
            if wanted and route and not route.congested and listener.belongs_to(principal):
                listener.send("notifications/message", params)

    def expect_completion(self, elicitation_id: str, notify: Callable[[str, Json], None]) -> None:
        """Remember how to reach the client that was sent to a URL."""
        self._sent_to_urls.put(elicitation_id, notify)

    def elicitation_complete(self, elicitation_id: str) -> None:
        """Tell the client that was sent to a URL that the visit is done."""
        notify = self._sent_to_urls.pop(elicitation_id)
        if notify is not None:
            notify("notifications/elicitation/complete", {"elicitationId": elicitation_id})

    def _announce_if_quiet(self) -> None:
        now = monotonic()
        quiet_in = self._last_change + _QUIET_SECONDS - now
        if self.has_changes and quiet_in > 0 and now < self._first_change + _LONGEST_BURST:
            self._reactor.call_later(quiet_in, self._announce_if_quiet)
        else:
            self.announce_changes()
