"""The processes that serve one server and share a Redis, and the messages between them.

Each running process is a *node*, with a channel of its own and one that all share. A native thread
listens on both, and says every few seconds that the node is alive. It is native so that a tool
which holds the hub does not make its process look dead.

Handlers run on that thread, and must not wait. Any thread may call any method; `send`, `is_dead`,
`start` and `stop` wait.
"""

from __future__ import annotations

import os
from collections import deque
from time import monotonic
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report, report_exception
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Event
from mcpgreen.stores.redis import RedisStore
from mcpgreen.stores.store import Kept, StoreUnavailable

EVERYONE = "all"
_BEAT_SECONDS = 3.0
_ALIVE_SECONDS = 15.0
# After an outage every node looks dead. Each gets this long to say that it is alive.
_GRACE_SECONDS = 8.0
_RECONNECT_SECONDS = 0.25
_SECRET_SECONDS = 30 * 24 * 3600.0
_MAX_UNSENT, _BATCH = 100_000, 200

_process_ids: dict[int, str] = {}


def process_id() -> str:
    """Return an id that no other process has, on any machine."""
    return _process_ids.setdefault(fork.generation, os.urandom(8).hex())


class Cluster:
    """This process's node. If given a `secret`, it adopts the first that any node has stored."""

    def __init__(self, store: RedisStore, reactor: Reactor, secret: bytes | None) -> None:
        self.store = store
        self.node = os.urandom(8).hex()
        self.secret = secret
        self.handlers: dict[str, Callable[[Json], Any]] = {}
        # Called when Redis is back, since messages have been missed and values may have been lost.
        self.on_reconnect: list[Callable[[], Any]] = []
        # Carries a client's retry to the node where its call is parked.
        self.forwarder: Any = None
        self._reactor = reactor
        self._connected_at: float | None = None
        self._has_tried, self._stopping = Event(), Event()
        self._lock = native.allocate_lock()
        self._unsent: deque[tuple[str, Json, Callable[[], Any] | None]] = deque()
        self._all_sent = Event()
        self._all_sent.set()

    @property
    def is_connected(self) -> bool:
        """Whether this node hears the others."""
        return self._connected_at is not None

    def start(self) -> None:
        """Begin to listen. If Redis is down, the node goes on without it until it is back."""
        threads = ThreadPool(1, "mcpgreen-redis")
        threads.submit(self._keep_listening)
        threads.close()
        self._has_tried.wait(2 * _BEAT_SECONDS)

    def stop(self) -> None:
        """Send what is left, and stop listening."""
        if self.forwarder is not None:
            self.forwarder.close()
        self._all_sent.wait(_BEAT_SECONDS)
        self._stopping.set()
        self.store.close()

    def send(self, to: str, kind: str, **fields: Any) -> bool:
        """Send a message to a node or to EVERYONE, and return whether any heard it."""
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

    def is_dead(self, node: str) -> bool:
        """Whether a node has certainly stopped saying that it is alive."""
        since = self._connected_at
        if node == self.node or since is None or monotonic() < since + _GRACE_SECONDS:
            return False
        is_silent = self.store.get(f"node:{node}") is None
        # If our own key has gone too, Redis has just restarted and lost them all.
        return is_silent and self.store.get(f"node:{self.node}") == {"since": since}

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
        since = self._connected_at or monotonic()
        store.put(f"node:{self.node}", Kept({"since": since}, _ALIVE_SECONDS))
        if self.secret is not None:
            ours = {"secret": self.secret.hex()}
            agreed = store.update("secret", lambda kept: Kept(kept or ours, _SECRET_SECONDS))
            self.secret = bytes.fromhex((agreed or ours)["secret"])
        if self._connected_at is None:
            self._connected_at = since
            self.store.pause(0)
            if self._has_tried.is_set:
                report("Redis can be used again.")
                for step in self.on_reconnect:
                    self._guarded(step)
            self._has_tried.set()

    def _guarded(self, job: Callable[..., Any], *arguments: Any) -> None:
        try:
            job(*arguments)
        except Exception as error:
            report_exception("Taking a message from another process", error, False)
