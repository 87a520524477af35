"""Lets every process that shares a Redis serve one handshake-era session.

What                                     How
Its log level, subscriptions and end     Its *data*, read once for each request, and sent to
                                         every node when it changes
An answer or a cancellation              Sent to every node. The one that has the call takes it.
A notification                           The node that holds the stream sends it
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.rpc.route import NullRoute
from mcpgreen.runtime import native
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session
from mcpgreen.server.http.bearer import HttpCaller
from mcpgreen.server.http.capacity import Capacity
from mcpgreen.server.http.exchange import Exchange
from mcpgreen.server.http.sessions import (
    LIFETIME_SECONDS,
    HttpSession,
    Sessions,
    is_for_another_process,
)
from mcpgreen.server.http.wsgi import HttpError
from mcpgreen.server.store import EVERYONE, ExpiringValue, StoreUnavailable


class SharedSession(HttpSession):
    """One process's part of a session."""

    def __init__(self, service: Service, key: str, capacity: Capacity, cluster: Cluster) -> None:
        super().__init__(service, key, capacity)
        self._cluster = cluster
        self._lock = native.allocate_lock()
        self._data: Json = {"serial": 0, "subscriptions": {}}
        # The URIs whose source has been asked to tell this process.
        self._subscribed_at_source: set[str] = set()

    def listen(self, stream: Exchange) -> None:
        super().listen(stream)
        self._subscribe_at_sources()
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
            self.change(lambda data: {**data, "logLevel": level})
        except StoreUnavailable:
            if self.peer is not None:
                self.peer.log_level = self._data.get("logLevel", self.service.settings.log_level)
            raise

    def share_subscriptions(self, request: Request, uris: list[str], is_on: bool) -> None:
        if isinstance(request.route, NullRoute):
            # The request came from `_subscribe_at_sources`, so the data has this already.
            return
        listener = self.listener
        added = {}
        for uri in uris:
            if is_on and uri in listener.uris:
                from_source = True if listener.uris[uri] else None
                added[uri] = drop_none(own=listener.own_spellings.get(uri), fromSource=from_source)

        def edit(data: Json) -> Json:
            others = {k: v for k, v in data["subscriptions"].items() if k not in uris}
            return {**data, "subscriptions": {**others, **added}}

        try:
            self.change(edit)
        except StoreUnavailable:
            for uri in added.keys() - self._data["subscriptions"].keys():
                listener.unsubscribe(uri)
            raise

    def change(self, edit: Callable[[Json], Json]) -> None:
        """Store an edit of the data, and tell every node. Raises StoreUnavailable."""

        def edited(stored: Json | None) -> ExpiringValue:
            # Ours may be the later, if Redis has lost some writes.
            latest = max(stored or self._data, self._data, key=lambda each: each["serial"])
            serial = max(latest["serial"] + 1, int(time.time() * 1000))
            return ExpiringValue({**edit(latest), "serial": serial}, LIFETIME_SECONDS)

        data = self._cluster.store.update(f"session:{self.key}", edited)
        self._apply(data)
        self._cluster.send(EVERYONE, "session", session=self.key, record=data)

    def reload(self) -> None:
        """Read the data. Without Redis, go on with what is known."""
        if self._cluster.is_connected:
            with contextlib.suppress(StoreUnavailable):
                self._apply(self._cluster.store.get(f"session:{self.key}"))

    def restore(self) -> None:
        """Write the data again if Redis has lost it, or apply what Redis has if that is later."""
        ours = self._data
        if ours["serial"] or self.is_active:
            self._apply(_store_if_later(self._cluster, self.key, ours))

    @property
    def has_ended(self) -> bool:
        """Whether its client has ended it, at any node."""
        return bool(self._data.get("ended"))

    def _apply(self, data: Json | None) -> None:
        """Act on the session's data, unless later data has been seen."""
        listener = self.listener
        with self._lock:
            if data is None or data["serial"] <= self._data["serial"]:
                return
            before = self._data["subscriptions"]
            self._data = data
            if self.peer is not None:
                self.peer.log_level = data.get("logLevel", self.peer.log_level)
            for uri in before.keys() - data["subscriptions"].keys():
                listener.unsubscribe(uri)
                self._subscribed_at_source.discard(uri)
            for uri in data["subscriptions"].keys() - listener.uris.keys():
                listener.subscribe(uri, None, data["subscriptions"][uri].get("own"))
        if self.has_ended:
            self.end()
        self._subscribe_at_sources()

    def on_node_message(self, message: Json) -> None:
        """Act on another node's message about this session."""
        if message["kind"] == "session":
            self._apply(message["record"])
        elif message["kind"] == "stream":
            # The client has opened its stream at that node.
            self._end_stream()
        elif message["kind"] == "notify":
            self.listener.send(message["method"], message["params"])
        elif not is_for_another_process(self, message["message"]):
            self.receive_message(message["message"], NullRoute(None))

    def _subscribe_at_sources(self) -> None:
        """Subscribe again in this process, if it has the stream, where a source must be asked.

        A mounted server tells only the process that has subscribed there.
        """
        stream = self.listener.route
        if stream is None:
            return
        with self._lock:
            wanted = {k for k, v in self._data["subscriptions"].items() if v.get("fromSource")}
            uris = [u for u in wanted - self._subscribed_at_source if not self.listener.uris.get(u)]
            self._subscribed_at_source.update(uris)
        for uri in uris:
            route = NullRoute(stream.caller)
            self.on_request(os.urandom(8).hex(), "resources/subscribe", {"uri": uri}, route)


class SharedSessions(Sessions):
    """The sessions of a process that is a node of a cluster."""

    is_shared = True

    def __init__(self, service: Service, cluster: Cluster) -> None:
        super().__init__(service)
        self._cluster = cluster
        cluster.handlers.update(
            dict.fromkeys(("session", "stream", "notify", "reply"), self._on_message)
        )
        cluster.on_reconnect.append(lambda: service.reactor.offload(self._restore_all))

    @property
    def is_store_reachable(self) -> bool:
        return self._cluster.is_connected

    def find(self, token: str | None, caller: HttpCaller) -> HttpSession:
        session = super().find(token, caller)
        assert isinstance(session, SharedSession)
        session.reload()
        if not session.has_ended:
            return session
        super().end(session)
        # This now refuses it, as it does any session that has ended.
        return super().find(token, caller)

    def end(self, session: HttpSession) -> None:
        assert isinstance(session, SharedSession)
        with _refusing_if_store_is_down():
            session.change(lambda data: {**data, "subscriptions": {}, "ended": True})
        super().end(session)

    def pass_on(self, session: Session, message: Json, among_workers: bool) -> bool:
        if not is_for_another_process(session, message):
            return False
        with _refusing_if_store_is_down():
            self._cluster.send(EVERYONE, "reply", session=session.key, message=message)
        return True

    def _make(self, key: str) -> HttpSession:
        return SharedSession(self._service, key, self.capacity, self._cluster)

    def _on_message(self, message: Json) -> None:
        session = self._known.get(message["session"])
        if isinstance(session, SharedSession) and message["node"] != self._cluster.node:
            session.on_node_message(message)

    def _restore_all(self) -> None:
        """After an outage, write what Redis has lost, and learn what this process has missed."""
        ended = {"serial": int(time.time() * 1000), "subscriptions": {}, "ended": True}
        with contextlib.suppress(StoreUnavailable):
            for _, session in reversed(self._known.items()):
                if isinstance(session, SharedSession):
                    session.restore()
            for key, _ in reversed(self._ended.items()):
                _store_if_later(self._cluster, key, ended)


def _store_if_later(cluster: Cluster, key: str, ours: Json) -> Json | None:
    """Store a session's data if it is later than what Redis has. Returns what Redis then has."""

    def later(stored: Json | None) -> ExpiringValue | None:
        if stored and stored.get("ended"):
            return None
        is_lost = ours["serial"] > (stored["serial"] if stored else 0)
        return ExpiringValue(ours, LIFETIME_SECONDS) if is_lost else None

    return cluster.store.update(f"session:{key}", later)


@contextlib.contextmanager
def _refusing_if_store_is_down() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable as error:
        raise HttpError(503, error.message, {"Retry-After": "1"}, error.code) from None
