"""The Cluster: sends and receives the messages between the processes that share a Redis.

Each running process is a *node*, with a channel of its own and one that all share. A native thread
listens on both, and says every few seconds that the node is alive. It is native so that a tool
which holds the hub does not make its process look dead.

Handlers run on that thread, and must not wait. Any thread may call any method; all but
`post` may wait.
"""

from __future__ import annotations

import contextlib
import os
from time import monotonic
from typing import Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork
from mcpgreen.runtime.diagnostics import report, report_exception, report_once
from mcpgreen.runtime.serialqueue import SerialQueue
from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.cluster.redis import RedisStore
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.store import (
    EVERYONE,
    ClusterNode,
    ExpiringValue,
    StoreUnavailable,
    WriteRefused,
)

_HEARTBEAT_SECONDS = 3.0
_ALIVE_SECONDS = 15.0
# After an outage every node looks dead. Each gets this long to say that it is alive.
_GRACE_SECONDS = 8.0
_RECONNECT_SECONDS = 0.25
# Longer than the listener can wait for a Redis that does not answer.
_JOIN_SECONDS = 7.0
_SECRET_SECONDS = 30 * 24 * 3600.0
_MAX_UNSENT, _BATCH_SIZE = 100_000, 200

# By fork generation, so that a child does not keep its parent's.
_process_ids: dict[int, str] = {}


def process_id() -> str:
    """Return an id that no other process has, on any machine."""
    return _process_ids.setdefault(fork.generation, os.urandom(8).hex())


class _Unsent(NamedTuple):
    to: str
    message: Json
    if_unheard: Callable[[], None]


class Cluster(ClusterNode, ServiceHooks):
    """This process's node. A service that `needs_shared_secret` adopts the first one stored."""

    store: RedisStore

    def __init__(self, service: Service) -> None:
        self.store = RedisStore(service.settings.store, service.registry.server.name)
        self.node = os.urandom(8).hex()
        self.handlers = {}
        self.on_reconnect = []
        self._service = service
        # None while Redis is down. The node's key holds the same, which shows if Redis is emptied.
        self._connected_at: float | None = None
        # When this node last found Redis back after an outage, or emptied.
        self._recovered_at = -FOREVER
        self._are_writes_refused = False
        self._has_tried = Event()
        self._stopping = Event()
        self._thread = ThreadPool(1, "mcpgreen-redis")
        self._unsent: SerialQueue[_Unsent] = SerialQueue(
            service.reactor.offload,
            self._send_batch,
            lambda error: _report_unexpected("Sending to another process", error),
            _MAX_UNSENT,
            _BATCH_SIZE,
        )

    @property
    def is_connected(self) -> bool:
        """Whether this node hears the others."""
        return self._connected_at is not None

    def start(self) -> None:
        """Begin to listen. If Redis is down, the node goes on without it until it is back."""
        self._thread.submit(self._keep_listening)
        self._thread.close()
        self._has_tried.wait(2 * _HEARTBEAT_SECONDS)

    def after_cleanup(self) -> None:
        """Send what is left, and stop listening."""
        self._unsent.flush(_HEARTBEAT_SECONDS)
        self._stopping.set()
        if self.is_connected:
            # Any message wakes the listening thread.
            with contextlib.suppress(StoreUnavailable):
                self.send(self.node, "stop")
        self._thread.join(_JOIN_SECONDS)
        self.store.close()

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

    # Sending

    def send(self, to: str, kind: str, **fields: object) -> bool:
        return self.store.publish([(to, self._message(kind, fields))])[0] > 0

    def post(
        self, to: str, kind: str, if_unheard: Callable[[], None] = lambda: None, **fields: object
    ) -> None:
        if not self._unsent.put(_Unsent(to, self._message(kind, fields), if_unheard)):
            if_unheard()

    def _message(self, kind: str, fields: Json) -> Json:
        return {**fields, "kind": kind, "node": self.node, "process": process_id()}

    def _send_batch(self, batch: list[_Unsent]) -> None:
        receivers = [0] * len(batch)
        try:
            receivers = self.store.publish([(each.to, each.message) for each in batch])
        except WriteRefused:
            # A long message has found no room, and the others need none.
            for index, each in enumerate(batch):
                with contextlib.suppress(WriteRefused):
                    receivers[index] = self.store.publish([(each.to, each.message)])[0]
        finally:
            for unsent, count in zip(batch, receivers):
                if count == 0:
                    unsent.if_unheard()

    # The listening thread

    def _keep_listening(self) -> None:
        # Connections of its own, since the calls may have taken all of the others.
        store = RedisStore(self.store.url, self.store.name)
        while not self._stopping.is_set:
            try:
                store.fail_fast_for(0)
                for message in store.subscribe([EVERYONE, self.node], _HEARTBEAT_SECONDS):
                    if self._stopping.is_set:
                        break
                    if message is None:
                        self._heartbeat(store)
                    elif str(message.get("kind")) in self.handlers:
                        _run_handler(self.handlers[message["kind"]], message)
            except Exception as error:
                _report_unexpected("Listening to Redis", error)
                if self.is_connected:
                    report("Redis has gone. Until it is back, other processes are not heard.")
                self._connected_at = None
                self.store.fail_fast_for(2 * _HEARTBEAT_SECONDS, error)
                store.reconnect()
                self._has_tried.set()
                self._stopping.wait(_RECONNECT_SECONDS)
        self._connected_at = None
        store.close()

    def _heartbeat(self, store: RedisStore) -> None:
        """Renew this node's key and the secret, and notice if Redis is back or was emptied."""
        before = self._connected_at
        now = monotonic()
        # Not PING, which a Redis that cannot save refuses. This also shows that the subscription
        # is on the server that takes the writes, which after a failover it may not be.
        if store.publish([(self.node, self._message("ping", {}))]) == [0]:
            raise StoreUnavailable
        is_unbroken = self._renew_key(store, before, now)
        if self._service.needs_shared_secret:
            self._agree_on_secret(store)
        if is_unbroken:
            return
        is_recovery = self._has_tried.is_set
        if is_recovery:
            self._recovered_at = now
        if before is None:
            # Those that only read would never learn that they lead to a replica.
            self.store.reconnect()
        self._connected_at = now
        self.store.fail_fast_for(0)
        self._has_tried.set()
        if is_recovery:
            was_down = before is None
            report(
                "Redis can be used again." if was_down else "Redis has lost this process's keys."
            )
            for handler in self.on_reconnect:
                _run_handler(handler)

    def _renew_key(self, store: RedisStore, before: float | None, now: float) -> bool:
        """Say that this node is alive. Returns False if it was away, or Redis has lost its key."""
        key = f"node:{self.node}"

        def renewed(stored: Json | None) -> ExpiringValue:
            is_unbroken = before is not None and stored is not None
            return ExpiringValue({"since": before if is_unbroken else now}, _ALIVE_SECONDS)

        try:
            stored = store.update(key, renewed)
        except WriteRefused:
            self._are_writes_refused = True
            with contextlib.suppress(WriteRefused):
                store.extend(key, _ALIVE_SECONDS)
            # The cure may be another server, under the same name.
            store.reconnect()
            return before is not None
        if self._are_writes_refused:
            self._are_writes_refused = False
            report_once("Redis takes writes again.")
        return stored == {"since": before}

    def _agree_on_secret(self, store: RedisStore) -> None:
        """Adopt the stored secret, or store ours if there is none."""
        ours = {"secret": self._service.secret.hex()}
        try:
            agreed = store.update(
                "secret", lambda stored: ExpiringValue(stored or ours, _SECRET_SECONDS)
            )
        except WriteRefused:
            agreed = store.get("secret")
        self._service.secret = bytes.fromhex((agreed or ours)["secret"])


def _run_handler(handler: Callable[..., object], *arguments: Json) -> None:
    """Report a handler's exception, which must not be taken for an outage."""
    try:
        handler(*arguments)
    except Exception as error:
        report_exception("Taking a message from another process", error, debug=False)


def _report_unexpected(what: str, error: BaseException) -> None:
    # The store reports its own failures.
    if not isinstance(error, StoreUnavailable):
        report_exception(what, error, debug=False)
