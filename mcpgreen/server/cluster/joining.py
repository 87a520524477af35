"""Joins a running server to the other processes that share its Redis.

Other features know nothing of this folder. Each looks in its service's state for a part of its own,
and `join` has put the cluster's version there.
"""

from __future__ import annotations

from mcpgreen.server.cluster.broadcasts import connect_listeners
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.cluster.retries import RetryForwarder
from mcpgreen.server.cluster.sessions import SharedSessions
from mcpgreen.server.core.service import Service
from mcpgreen.server.http.sessions import Sessions
from mcpgreen.server.questions.retries import ParkedCalls
from mcpgreen.server.store import ClusterNode
from mcpgreen.server.tasks.manager import task_manager


def join(service: Service) -> None:
    """Make a running server a node of its cluster."""
    cluster = Cluster(service)
    forwarder = RetryForwarder(service, cluster)
    service.add_hooks(cluster)
    service.add_hooks(forwarder)
    service.set_state(ClusterNode, cluster)
    service.set_state(ParkedCalls, forwarder)
    service.set_state(Sessions, SharedSessions(service, cluster))
    connect_listeners(cluster, service.listeners)
    # Made now, so that its handlers are there before any message is.
    task_manager(service)
    cluster.start()
