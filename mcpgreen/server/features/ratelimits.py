"""Counts each caller's calls against the rate limits. A period begins with its first call."""

from __future__ import annotations

import contextlib
import hashlib
import math

from mcpgreen.errors import RateLimited
from mcpgreen.server.context import Context
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.sources import Entry
from mcpgreen.server.rates import read_rate
from mcpgreen.server.store import ClusterNode, MemoryStore, StoreUnavailable

_MAX_COUNTS = 100_000


class _OwnCounts(MemoryStore):
    """The counts of one running server, in this process."""


def spend(entry: Entry, ctx: Context) -> None:
    """Count a use of an entry, or raise RateLimited."""
    if not entry.counts_for_rates or ctx.call.is_repeat:
        return
    if entry.access is not None:
        # A call that is about to be refused must not use up the limit.
        entry.access.require_scopes(ctx)
    caller, server = _counted_as(ctx), ctx.server
    for limit, name in ((entry.rate_limit, entry.name), (server.settings.rate_limit, "")):
        if limit:
            calls, seconds = read_rate(limit)
            about = ascii([_place(ctx.call.service), name, limit, caller]).encode()
            # A count is a bare number, so its version is in its key.
            count, left = _count(f"rate1:{hashlib.sha256(about).hexdigest()[:32]}", seconds, ctx)
            if count > calls:
                raise RateLimited(limit, max(math.ceil(left), 1))


def _counted_as(ctx: Context) -> str:
    caller = ctx.call.request.caller
    if caller is None:
        return ""
    if caller.account is not None:
        return caller.account.identity
    return caller.identity or caller.address or ""


def _place(service: Service) -> list[str | int]:
    """Identify a server alike in every process. Mounts go by position, since names may repeat."""
    parent, registry = service.parent, service.registry
    if parent is None:
        return [registry.server.name]
    return [*_place(parent), parent.registry.children.index(registry)]


def _count(key: str, seconds: float, ctx: Context) -> tuple[int, float]:
    service = ctx.call.service.root
    cluster = service.get_state(ClusterNode)
    if cluster is not None:
        # While Redis is down, each process keeps to the limit by itself.
        with contextlib.suppress(StoreUnavailable):
            return cluster.store.count(key, seconds)
    return service.ensure_state(_OwnCounts, _MAX_COUNTS).count(key, seconds)
