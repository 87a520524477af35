"""Joins a running server to the other processes that share its Redis.

Other features know nothing of this folder. Each looks in its service's state for a part of its own,
and `join` has put the cluster's version there.
"""

from __future__ import annotations

from mcpgreen.server.cluster.broadcasts import hear_broadcasts
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.cluster.redis import RedisStore
from mcpgreen.server.cluster.retries import Forwarder
from mcpgreen.server.cluster.sessions import SharedSessions
from mcpgreen.server.core.service import Service
from mcpgreen.server.http.sessions import Sessions
from mcpgreen.server.questions.retries import ParkedCalls
from mcpgreen.server.store import ClusterNode
from mcpgreen.server.tasks.owner import owner_of


def join(service: Service) -> None:
    """Make a running server a node of its cluster."""
    cluster = Cluster(RedisStore(service.settings.store, service.registry.server.name), service)
    forwarder = Forwarder(service, cluster)
    service.hooks += [cluster, forwarder]
    service.set_state(ClusterNode, cluster)
    service.set_state(ParkedCalls, forwarder)
    service.set_state(Sessions, SharedSessions(service, cluster))
    hear_broadcasts(cluster, service.listeners)
    # It must hear other processes ask about tasks.
    owner_of(service)
    cluster.start()
