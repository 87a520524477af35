"""Counts each caller's calls against the rate limits. A period begins with its first call."""

from __future__ import annotations

import contextlib
import hashlib
import math

from mcpgreen.errors import RateLimited
from mcpgreen.runtime import native
from mcpgreen.server.auth.principal import Account
from mcpgreen.server.context import Context
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.sources import Entry
from mcpgreen.server.rates import read_rate
from mcpgreen.server.store import MemoryStore, StoreUnavailable

_MAX_COUNTS = 100_000
_lock = native.allocate_lock()


def spend(entry: Entry, ctx: Context) -> None:
    """Count a use of an entry, or raise RateLimited."""
    if not entry.counts_for_rates or ctx.call.takes_over_job:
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
    request = ctx.call.request
    account: Account | None = getattr(request.route.caller, "account", None)
    return account.identity if account else request.identity or ctx.remote_address or ""


def _place(service: Service) -> list[str | int]:
    """Identify a server alike in every process. Mounts go by position, since names may repeat."""
    parent, registry = service.parent, service.registry
    if parent is None:
        return [registry.server.name]
    return [*_place(parent), parent.registry.mounted.index(registry)]


def _count(key: str, seconds: float, ctx: Context) -> tuple[int, float]:
    service = ctx.call.service.root
    if service.cluster is not None:
        # While Redis is down, each process keeps to the limit by itself.
        with contextlib.suppress(StoreUnavailable):
            return service.cluster.store.count(key, seconds)
    with _lock:
        counts: MemoryStore = service.counts or MemoryStore(_MAX_COUNTS)
        service.counts = counts
    return counts.count(key, seconds)
