"""Joins a Server to the other processes that share its Redis."""

from __future__ import annotations

from typing import Any

from mcpgreen.server.cluster.broadcasts import broadcast, hear_broadcasts, store_for
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.cluster.redis import RedisStore
from mcpgreen.server.cluster.retries import Forwarder
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.tasks.owner import owner_of


def join(service: Service, secret: bytes | None) -> None:
    """Make a running server a node of its cluster."""
    store = RedisStore(service.settings.store, service.registry.server.name)
    cluster = service.cluster = Cluster(store, service.reactor, secret)
    hear_broadcasts(cluster, service.listeners)
    Forwarder(service, cluster)
    owner_of(service)
    cluster.start()


def tell_others(root: Registry, method: str, *arguments: Any) -> None:
    """Pass on what a server has said to its own listeners, whether or not it runs here."""
    running = [each.store for each in root.listeners() if each.store is not None]
    store = running[0] if running else store_for(root.server.settings.store, root.server.name)
    broadcast(store, method, *arguments)
