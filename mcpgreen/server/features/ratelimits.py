"""Counts each caller's calls against the rate limits. A period begins with its first call.

The counts are in Redis if the server has one. `invoke` imports this only where a limit is set.
"""

from __future__ import annotations

import contextlib
import hashlib
import math

from mcpgreen.errors import RateLimited
from mcpgreen.server.context import Context
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.sources import Entry
from mcpgreen.server.settings import parse_rate
from mcpgreen.server.store import ClusterNode, MemoryStore, StoreUnavailable

_MAX_COUNTS = 100_000


class _LocalCounts(MemoryStore):
    """The counts of one running server, in this process."""


def check_rate_limits(entry: Entry, ctx: Context) -> None:
    """Count a use of an entry against its own limit and its server's, or raise RateLimited."""
    # Completion has a limit of its own, `completion_rate`.
    if not entry.counts_for_rates or ctx.call.is_repeat or ctx.method == "completion/complete":
        return
    for limit, name in ((entry.rate_limit, entry.name), (ctx.server.settings.rate_limit, "")):
        if limit:
            calls, seconds = parse_rate(limit)
            subject = ascii([_server_path(ctx.call.service), name, limit, _caller_id(ctx)])
            # A count is a bare number, so the version of its format is in its key.
            key = "rate1:" + hashlib.sha256(subject.encode()).hexdigest()[:32]
            count, seconds_left = _count(key, seconds, ctx.call.service.root)
            if count > calls:
                raise RateLimited(limit, max(math.ceil(seconds_left), 1))


def _caller_id(ctx: Context) -> str:
    """Say whose count a call adds to: its account's, its token's or its address's."""
    caller = ctx.call.request.caller
    if caller is None:
        return ""
    if caller.account is not None:
        return caller.account.identity
    return caller.identity or caller.address or ""


def _server_path(service: Service) -> list[str | int]:
    """Identify a server alike in every process. Mounts go by position, since names may repeat."""
    parent = service.parent
    if parent is None:
        return [service.registry.server.name]
    return [*_server_path(parent), parent.registry.children.index(service.registry)]


def _count(key: str, seconds: float, service: Service) -> tuple[int, float]:
    """Add one to a count. Returns the count, and the seconds that are left of its period."""
    cluster = service.get_state(ClusterNode)
    if cluster is not None:
        # While Redis is down, each process keeps to the limit by itself.
        with contextlib.suppress(StoreUnavailable):
            return cluster.store.count(key, seconds)
    return service.ensure_state(_LocalCounts, _MAX_COUNTS).count(key, seconds)
