"""Lets every process that shares a Redis serve one handshake-era session.

What                                     How
Its log level, subscriptions and end     A record, read once for each request, and sent to
                                         every node when it changes
An answer or a cancellation              Sent to every node. The one that has the call takes it.
A notification                           The node that holds the stream sends it
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session
from mcpgreen.server.http.auth import HttpCaller
from mcpgreen.server.http.capacity import Capacity
from mcpgreen.server.http.refusal import Refusal
from mcpgreen.server.http.sessions import LIFETIME_SECONDS, HttpSession, Sessions, is_for_another
from mcpgreen.server.store import EVERYONE, ExpiringValue, StoreUnavailable


class _Unanswered(Route):
    """The way back for a request that the server makes to itself."""

    def __init__(self, caller: Any) -> None:
        self.caller = caller

    def send(self, frame: bytes) -> None:
        """Nobody waits for it."""


class SharedSession(HttpSession):
    """One process's part of a session."""

    def __init__(self, service: Service, key: str, capacity: Capacity, cluster: Cluster) -> None:
        super().__init__(service, key, capacity)
        self._cluster = cluster
        self._lock = native.allocate_lock()
        self._record: Json = {"serial": 0, "subscriptions": {}}
        # The URIs whose source has been asked to tell this process.
        self._asked: set[str] = set()

    def listen(self, stream: Any) -> None:
        super().listen(stream)
        self._ask_sources()
        self._cluster.post(EVERYONE, "stream", session=self.key)

    def notify_unprompted(self, method: str, params: Json) -> None:
        if self.listener.route is not None:
            self.listener.send(method, params)
        else:
            self._cluster.post(EVERYONE, "notify", session=self.key, method=method, params=params)

    def check_can_subscribe(self, request: Request) -> None:
        """Any node can take a subscription, since it is shared with the one that has the stream."""

    def share_log_level(self, level: str) -> None:
        try:
            self.change(lambda record: {**record, "logLevel": level})
        except StoreUnavailable:
            if self.peer is not None:
                self.peer.log_level = self._record.get("logLevel", self.service.settings.log_level)
            raise

    def share_subscriptions(self, request: Request, uris: list[str], is_on: bool) -> None:
        if isinstance(request.route, _Unanswered):
            return
        listener = self.listener
        made = {
            uri: drop_none(
                own=listener.own_spelling(uri), fromSource=bool(listener.uris[uri]) or None
            )
            for uri in uris
            if is_on and uri in listener.uris
        }

        def edit(record: Json) -> Json:
            others = {k: v for k, v in record["subscriptions"].items() if k not in uris}
            return {**record, "subscriptions": {**others, **made}}

        try:
            self.change(edit)
        except StoreUnavailable:
            for uri in made.keys() - self._record["subscriptions"].keys():
                listener.unsubscribe(uri)
            raise

    def change(self, edit: Callable[[Json], Json]) -> None:
        """Store an edit of the record, and tell every node. Raises StoreUnavailable."""

        def edited(stored: Json | None) -> ExpiringValue:
            # Redis may have lost some writes.
            latest = max(stored or self._record, self._record, key=lambda each: each["serial"])
            serial = max(latest["serial"] + 1, int(time.time() * 1000))
            return ExpiringValue({**edit(latest), "serial": serial}, LIFETIME_SECONDS)

        record = self._cluster.store.update(f"session:{self.key}", edited)
        self.take(record)
        self._cluster.send(EVERYONE, "session", session=self.key, record=record)

    def catch_up(self) -> None:
        """Read the record. Without Redis, go on with what is known."""
        if self._cluster.is_connected:
            with contextlib.suppress(StoreUnavailable):
                self.take(self._cluster.store.get(f"session:{self.key}"))

    def restore(self) -> None:
        """Write the record again if Redis has lost it, and take a later one if it has that."""
        ours = self._record
        if ours["serial"] or self.is_active:
            self.take(_keep_the_later(self._cluster, self.key, ours))

    @property
    def has_ended(self) -> bool:
        """Whether its client has ended it, at any node."""
        return bool(self._record.get("ended"))

    def take(self, record: Json | None) -> None:
        """Do as a record says, unless a later one has been seen."""
        listener = self.listener
        with self._lock:
            if record is None or record["serial"] <= self._record["serial"]:
                return
            before, self._record = self._record["subscriptions"], record
            if self.peer is not None:
                self.peer.log_level = record.get("logLevel", self.peer.log_level)
            for uri in before.keys() - record["subscriptions"].keys():
                listener.unsubscribe(uri)
                self._asked.discard(uri)
            for uri in record["subscriptions"].keys() - listener.uris.keys():
                listener.subscribe(uri, None, record["subscriptions"][uri].get("own"))
        if self.has_ended:
            self.end()
        self._ask_sources()

    def leave_stream(self) -> None:
        """End this process's stream, since the client has opened another."""
        self._end_stream()

    def _ask_sources(self) -> None:
        """A mounted server tells only the process that has subscribed there."""
        if (stream := self.listener.route) is None:
            return
        with self._lock:
            relayed = [k for k, v in self._record["subscriptions"].items() if v.get("fromSource")]
            uris = [u for u in relayed if u not in self._asked and not self.listener.uris.get(u)]
            self._asked.update(uris)
        for uri in uris:
            route = _Unanswered(stream.caller)
            self.on_request(os.urandom(8).hex(), "resources/subscribe", {"uri": uri}, route)


class SharedSessions(Sessions):
    """The sessions of a process that has a cluster."""

    is_shared = True

    def __init__(self, service: Service, cluster: Cluster) -> None:
        super().__init__(service)
        self._cluster = cluster
        cluster.handlers.update(dict.fromkeys(("session", "stream", "notify", "reply"), self._hear))
        cluster.on_reconnect.append(lambda: service.reactor.offload(self._catch_up))

    @property
    def is_store_reachable(self) -> bool:
        return self._cluster.is_connected

    def find(self, token: str | None, caller: HttpCaller) -> HttpSession:
        session = super().find(token, caller)
        assert isinstance(session, SharedSession)
        session.catch_up()
        if not session.has_ended:
            return session
        super().end(session)
        return super().find(token, caller)

    def end(self, session: HttpSession) -> None:
        assert isinstance(session, SharedSession)
        with _or_refuse():
            session.change(lambda record: {**record, "subscriptions": {}, "ended": True})
        super().end(session)

    def pass_on(self, session: Session, message: Json, among_workers: bool) -> bool:
        if not is_for_another(session, message):
            return False
        with _or_refuse():
            self._cluster.send(EVERYONE, "reply", session=session.key, message=message)
        return True

    def _make(self, key: str) -> HttpSession:
        return SharedSession(self._service, key, self.capacity, self._cluster)

    def _hear(self, message: Json) -> None:
        session, kind = self._known.get(message["session"]), message["kind"]
        if not isinstance(session, SharedSession) or message["node"] == self._cluster.node:
            return
        if kind == "session":
            session.take(message["record"])
        elif kind == "stream":
            session.leave_stream()
        elif kind == "notify":
            session.listener.send(message["method"], message["params"])
        elif not is_for_another(session, message["message"]):
            session.receive_message(message["message"], _Unanswered(None))

    def _catch_up(self) -> None:
        """After an outage, mend what Redis has lost, and learn what this process has missed."""
        ended = {"serial": int(time.time() * 1000), "subscriptions": {}, "ended": True}
        with contextlib.suppress(StoreUnavailable):
            for _, session in reversed(self._known.items()):
                if isinstance(session, SharedSession):
                    session.restore()
            for key, _ in reversed(self._ended.items()):
                _keep_the_later(self._cluster, key, ended)


def _keep_the_later(cluster: Cluster, key: str, ours: Json) -> Json | None:
    def later(stored: Json | None) -> ExpiringValue | None:
        if stored and stored.get("ended"):
            return None
        is_lost = ours["serial"] > (stored["serial"] if stored else 0)
        return ExpiringValue(ours, LIFETIME_SECONDS) if is_lost else None

    return cluster.store.update(f"session:{key}", later)


@contextlib.contextmanager
def _or_refuse() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable as error:
        raise Refusal(503, error.message, {"Retry-After": "1"}, error.code) from None
