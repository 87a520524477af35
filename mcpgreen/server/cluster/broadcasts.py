"""Carries notifications that belong to no request to the clients of a server's other processes.

A message's `kind` is the name of the method of `Listeners` that sends its notification.
"""

from __future__ import annotations

from functools import lru_cache
from time import monotonic
from typing import Any, Callable
from weakref import WeakKeyDictionary

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.callerkeys import hashed
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.auth.principal import Identity, identity_of
from mcpgreen.server.cluster.node import Cluster, process_id
from mcpgreen.server.cluster.redis import RedisStore
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.listeners import Listeners
from mcpgreen.server.store import EVERYONE, StoreUnavailable

_RECONNECT_SECONDS = 5.0

# By store, when a broadcast that nobody hears may next try a new connection.
_may_reconnect_at: WeakKeyDictionary[RedisStore, float] = WeakKeyDictionary()
# The store of each run that has joined a cluster. It knows when Redis is down, and fails at once.
_running_stores: WeakKeyDictionary[Listeners, RedisStore] = WeakKeyDictionary()


@lru_cache(maxsize=64)
def store_for(url: str, name: str) -> RedisStore:
    """Return a store for a server that need not be running. Raises ConfigError."""
    return RedisStore(url, name)


def broadcast(root: Registry, kind: str, subject: str | Json, principal: Any = None) -> None:
    """Pass on what a server has told its own listeners, whether or not it runs here.

    With a `principal`, only that caller's clients are told. A failure is only reported.
    """
    identity = None if principal is None else identity_of(principal)
    if principal is not None and identity is None:
        report_once(f"{kind}(to=) reaches this process alone: the principal has no subject or pk.")
        return
    # An identity may be a token, as a REST framework `Token`'s is.
    to = None if identity is None else hashed(identity)
    message = {"kind": kind, "subject": subject, "to": to, "process": process_id()}
    running = [_running_stores[each] for each in root.listeners() if each in _running_stores]
    store = running[0] if running else store_for(root.server.settings.store, root.server.name)
    try:
        is_unheard = store.publish([(EVERYONE, message)]) == [0]
        if is_unheard and monotonic() >= _may_reconnect_at.get(store, 0):
            _may_reconnect_at[store] = monotonic() + _RECONNECT_SECONDS
            # A server that has become a replica takes it with no error, and has no listeners.
            store.reconnect()
            store.publish([(EVERYONE, message)])
    except StoreUnavailable:
        report_once(f"Other processes did not hear of {kind}(), since Redis cannot be used.")


def connect_listeners(cluster: Cluster, listeners: Listeners) -> None:
    """Pass the other processes' broadcasts to these listeners, and our list changes to theirs."""
    by_kind: dict[str, Callable[[Any, Any], None]] = {
        "resource_updated": listeners.resource_updated,
        "log": listeners.log,
        "elicitation_complete": lambda subject, _: listeners.elicitation_complete(subject),
        "list_changed": lambda subject, _: listeners.list_changed(subject, is_ours=False),
    }

    def receive(message: Json) -> None:
        if message["process"] != process_id():
            principal = Identity(message["to"]) if message.get("to") else None
            by_kind[message["kind"]](message["subject"], principal)

    cluster.handlers.update(dict.fromkeys(by_kind, receive))
    cluster.on_reconnect.append(listeners.assume_changes)
    _running_stores[listeners] = cluster.store
    listeners.share_change = lambda kind: cluster.post(EVERYONE, "list_changed", subject=kind)
