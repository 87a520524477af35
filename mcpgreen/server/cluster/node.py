"""The processes that serve one server and share a Redis, and the messages between them.

Each running process is a *node*, with a channel of its own and one that all share. A native thread
listens on both, and says every few seconds that the node is alive. It is native so that a tool
which holds the hub does not make its process look dead.

Handlers run on that thread, and must not wait. Any thread may call any method; all but
`post` may wait.
"""

from __future__ import annotations

import contextlib
import os
from collections import deque
from time import monotonic
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report, report_exception
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.cluster.redis import RedisStore
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.store import EVERYONE, ClusterNode, ExpiringValue, StoreUnavailable

_BEAT_SECONDS = 3.0
_ALIVE_SECONDS = 15.0
# After an outage every node looks dead. Each gets this long to say that it is alive.
_GRACE_SECONDS = 8.0
_RECONNECT_SECONDS = 0.25
# Longer than the listener can wait for a Redis that does not answer.
_JOIN_SECONDS = 7.0
_SECRET_SECONDS = 30 * 24 * 3600.0
_MAX_UNSENT, _BATCH = 100_000, 200

_process_ids: dict[int, str] = {}


def process_id() -> str:
    """Return an id that no other process has, on any machine."""
    return _process_ids.setdefault(fork.generation, os.urandom(8).hex())


class Cluster(ClusterNode, ServiceHooks):
    """This process's node. A service that `needs_shared_secret` adopts the first one stored."""

    store: RedisStore

    def __init__(self, store: RedisStore, service: Service) -> None:
        self.store = store
        self.node = os.urandom(8).hex()
        self.handlers = {}
        self.on_reconnect = []
        self._service = service
        self._reactor = service.reactor
        self._connected_at: float | None = None
        # When this node last found Redis back after an outage, or emptied.
        self._recovered_at = -FOREVER
        self._has_tried, self._stopping = Event(), Event()
        self._listener = ThreadPool(1, "mcpgreen-redis")
        self._lock = native.allocate_lock()
        self._unsent: deque[tuple[str, Json, Callable[[], Any] | None]] = deque()
        self._all_sent = Event()
        self._all_sent.set()

    @property
    def is_connected(self) -> bool:
        return self._connected_at is not None

    def start(self) -> None:
        """Begin to listen. If Redis is down, the node goes on without it until it is back."""
        self._listener.submit(self._keep_listening)
        self._listener.close()
        self._has_tried.wait(2 * _BEAT_SECONDS)

    def after_cleanup(self) -> None:
        """Send what is left, and stop listening."""
        self._all_sent.wait(_BEAT_SECONDS)
        self._stopping.set()
        if self.is_connected:
            # Any message wakes the listener.
            with contextlib.suppress(StoreUnavailable):
                self.send(self.node, "stop")
        self._listener.join(_JOIN_SECONDS)
        self.store.close()

    def send(self, to: str, kind: str, **fields: Any) -> bool:
        return bool(self.store.publish([(to, self._message(kind, fields))])[0])

    def post(
        self, to: str, kind: str, if_unheard: Callable[[], Any] | None = None, **fields: Any
    ) -> None:
        """Queue a message, to be sent in order. `if_unheard` is called if no node receives it."""
        with self._lock:
            has_room = len(self._unsent) < _MAX_UNSENT
            if has_room:
                self._unsent.append((to, self._message(kind, fields), if_unheard))
            needs_a_sender = self._all_sent.is_set
            self._all_sent.clear()
        if needs_a_sender:
            self._reactor.offload(self._send_posted)
        if not has_room and if_unheard is not None:
            if_unheard()

    def is_recovering(self) -> bool:
        since = self._connected_at
        if since is None or monotonic() < self._recovered_at + _GRACE_SECONDS:
            return True
        return self.store.get(f"node:{self.node}") != {"since": since}

    def is_silent(self, node: str) -> bool:
        since = self._connected_at
        if node == self.node or since is None or monotonic() < since + _GRACE_SECONDS:
            return False
        # In this order, so that if Redis is emptied before the first, the second sees it.
        return self.store.get(f"node:{node}") is None and not self.is_recovering()

    def _message(self, kind: str, fields: Json) -> Json:
        return {**fields, "kind": kind, "node": self.node, "process": process_id()}

    def _send_posted(self) -> None:
        while True:
            with self._lock:
                batch = [self._unsent.popleft() for _ in range(min(len(self._unsent), _BATCH))]
                if not batch:
                    self._all_sent.set()
                    return
            try:
                counts = self.store.publish([(to, message) for to, message, _ in batch])
            except Exception as error:
                counts = [0] * len(batch)
                if not isinstance(error, StoreUnavailable):
                    report_exception("Sending to another process", error, False)
            for (_, _, if_unheard), count in zip(batch, counts):
                if not count and if_unheard is not None:
                    if_unheard()

    def _keep_listening(self) -> None:
        # Connections of its own, since the calls may have taken all of the others.
        store = RedisStore(self.store.url, self.store.name)
        while not self._stopping.is_set:
            try:
                store.pause(0)
                for message in store.subscribe([EVERYONE, self.node], _BEAT_SECONDS):
                    if self._stopping.is_set:
                        break
                    if message is None:
                        self._beat(store)
                    elif (handler := self.handlers.get(str(message.get("kind")))) is not None:
                        self._guarded(handler, message)
            except Exception as error:
                if not isinstance(error, StoreUnavailable):
                    report_exception("Listening to Redis", error, False)
                if self.is_connected:
                    report("Redis has gone. Until it is back, other processes are not heard.")
                self._connected_at = None
                self.store.pause(2 * _BEAT_SECONDS)
                self._has_tried.set()
                self._stopping.wait(_RECONNECT_SECONDS)
        self._connected_at = None
        store.close()

    def _beat(self, store: RedisStore) -> None:
        before, now = self._connected_at, monotonic()

        def renewed(stored: Json | None) -> ExpiringValue:
            is_unbroken = before is not None and stored is not None
            return ExpiringValue({"since": before if is_unbroken else now}, _ALIVE_SECONDS)

        since = (store.update(f"node:{self.node}", renewed) or {})["since"]
        if self._service.needs_shared_secret:
            ours = {"secret": self._service.secret.hex()}
            agreed = store.update(
                "secret", lambda kept: ExpiringValue(kept or ours, _SECRET_SECONDS)
            )
            self._service.secret = bytes.fromhex((agreed or ours)["secret"])
        if since == before:
            return
        is_first = not self._has_tried.is_set
        if not is_first:
            self._recovered_at = now
        self._connected_at = since
        self.store.pause(0)
        self._has_tried.set()
        if not is_first:
            is_back = before is None
            report("Redis can be used again." if is_back else "Redis has lost this process's keys.")
            for step in self.on_reconnect:
                self._guarded(step)

    def _guarded(self, job: Callable[..., Any], *arguments: Any) -> None:
        try:
            job(*arguments)
        except Exception as error:
            report_exception("Taking a message from another process", error, False)
