"""Other servers, reached through Clients, as one Source.

They are one Source so that their lists can be fetched side by side. The last list of each is kept
to route by, so that a call never waits for a server that it is not meant for.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Callable

from mcpgreen.client.client import Client
from mcpgreen.client.core.connector import Status
from mcpgreen.client.manager import ClientManager
from mcpgreen.errors import (
    INVALID_PARAMS,
    RESOURCE_NOT_FOUND,
    MCPError,
    ResourceNotFound,
    RpcError,
    ToolError,
)
from mcpgreen.mounts.upstream import Gateway, Upstream, UpstreamList, fetch
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import KINDS, NAMED_KINDS, object_at
from mcpgreen.protocol.tasks import META_TASK_TOOL
from mcpgreen.runtime.background import in_background
from mcpgreen.schema.portability.names import KEPT_LENGTH, with_tool_characters
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, Source
from mcpgreen.server.seam import Access, Clash, ForwardedEntry, resource_at, template_for

_NOT_FOUND = (RESOURCE_NOT_FOUND, INVALID_PARAMS)


def prefix_for(pattern: str, server: str) -> str:
    """Put a server's name for `{server}`, with `_` for what hosts refuse in a tool's name."""
    if "{" in pattern.replace("{server}", ""):
        raise ValueError(f"A prefix can hold {{server}} and no other braces; got {pattern!r}.")
    return pattern.replace("{server}", with_tool_characters(server))


def _clients_in(other: Client | ClientManager, prefix: str) -> list[tuple[str, Client]]:
    """Return the prefix and the client of each server to mount. A manager's get their names."""
    if isinstance(other, ClientManager):
        clients = [(prefix_for("{server}__", name), other.client(name)) for name in other.names]
    elif isinstance(other, Client):
        clients = [("", other)]
    else:
        raise TypeError(
            f"mount takes a Server, a Client or a ClientManager, not {type(other).__name__}."
        )
    return [(prefix + own, each) for own, each in clients if each.status is not Status.DISABLED]


def names_with_one_connection(other: Client | ClientManager) -> list[str]:
    """Name the servers at which a gateway's users cannot each have a session."""
    return [
        client.name
        for _, client in _clients_in(other, "")
        if not client.connector.is_over_http and client.connector.permanent_error is None
    ]


class Mounts(Source):
    """Every server that a gateway reaches through a Client."""

    # All of them, since a server that is down now may offer anything later.
    kinds = KINDS

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._upstreams: list[Upstream] = []

    def add(self, other: Client | ClientManager, prefix: str, access: Access | None) -> None:
        """Mount a client's server, or each of a manager's under its own name."""
        for its_prefix, client in _clients_in(other, prefix):
            self._upstreams.append(
                Upstream(client, its_prefix, access, self._gateway, self.changed)
            )

    def warm_up(self) -> Iterator[None]:
        """As a lifespan, connect and fetch every list, without waiting for any."""
        for kind in KINDS:
            for upstream in self._upstreams:
                upstream.lists[kind].refresh()
        yield
        for upstream in self._upstreams:
            upstream.end_sessions()

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        lists = self._lists(kind, ctx)
        _fetch_once(lists, ctx)
        offered = [entry for each in lists for entry in each.offered()]
        entries = [entry for entry in offered if not _is_for_tasks(entry)]
        if len(entries) < len(offered):
            # Their tasks become ours, so our own tools stand in for those of all of them.
            ours = ctx.server.internals.use_tasks(lists_tools=ctx.is_mounted).tools
            if not ours.is_listed:
                entries += ours.entries(kind, ctx)
        return entries

    def count(self, ctx: Context, enough: int) -> int:
        lists = [upstream.lists["tools"] for upstream in self._upstreams]
        _fetch_once(lists, ctx)
        return sum(len(each.offered()) for each in lists)

    def get(self, kind: str, key: str, ctx: Context) -> Entry | None:
        lists = self._lists(kind, ctx, key)
        _fetch_stale(lists, ctx)
        return _find_by_key(lists, key)

    def template_at(self, uri: str, ctx: Context) -> Entry | None:
        lists = self._lists("resourceTemplates", ctx)
        _fetch_stale(lists, ctx)
        return _find(lists, uri)

    def fallback(self, kind: str, key: str, ctx: Context) -> Entry | None:
        lists = self._lists(kind, ctx, key)
        if kind in NAMED_KINDS and len(lists) == 1:
            # A server may serve more than it lists, and knows best what it does not have.
            return lists[0].unlisted(key, ctx)
        if kind == "resources":
            lists += self._lists("resourceTemplates", ctx)
        found = _find(lists, key)
        if found is None:
            fetch([each for each in lists if each.is_stale or kind != "resources"], ctx)
            found = _find(lists, key)
        if found is None and kind == "resources":
            return self._unlisted_resource(key, ctx)
        return found

    def _lists(self, kind: str, ctx: Context, key: str | None = None) -> list[UpstreamList]:
        """Return the list of each server that exists for the caller, and may have `key`."""
        upstreams = self._upstreams
        if key is not None and kind in NAMED_KINDS:
            upstreams = [each for each in upstreams if key.startswith(each.prefix[:KEPT_LENGTH])]
        return [u.lists[kind] for u in upstreams if u.access is None or u.access.exists_for(ctx)]

    def _unlisted_resource(self, uri: str, ctx: Context) -> Entry | None:
        """Make an entry that tries each server that is up. A link need not be in any list."""
        upstreams = [each.upstream for each in self._lists("resources", ctx) if each.is_answering]
        upstreams = [u for u in upstreams if u.access is None or u.access.has_scopes(ctx)]
        if len(upstreams) > 1:
            # One that has hung since it was listed must not keep the others from being tried.
            pings = {u: in_background(partial(u.client.ping, timeout=u.timeout)) for u in upstreams}
            upstreams = [u for u, ping in pings.items() if u.succeeds_in_time(ping)]
        if not upstreams:
            return None
        return ForwardedEntry(
            {"name": "resource", "uri": uri},
            name="resource",
            forward=partial(_read_from_any, upstreams, uri),
            subscribe=partial(_subscribe_at_all, upstreams),
        )


def _read_from_any(upstreams: list[Upstream], uri: str, params: Json, ctx: Context) -> Json:
    """Return the result of the first server that can read a URI."""
    failure: MCPError = ResourceNotFound(uri)
    for upstream in upstreams:
        try:
            return upstream.forward(params, ctx)
        except (RpcError, ToolError) as error:
            # An error other than "not found" may well be the owner's, and says more.
            is_not_found = isinstance(error, RpcError) and error.code in _NOT_FOUND
            if len(upstreams) == 1 or not is_not_found:
                failure = error
    raise failure


def _subscribe_at_all(
    upstreams: list[Upstream], uri: str, notify: Callable[[str], None]
) -> Callable[[], None]:
    """Subscribe at each server that accepts a URI. Returns the way to stop."""
    with contextlib.ExitStack() as stops:
        is_accepted = False
        for upstream in upstreams:
            with contextlib.suppress(RpcError):
                stops.callback(upstream.subscribe(uri, notify))
                is_accepted = True
        if not is_accepted:
            raise ResourceNotFound(uri)
        return stops.pop_all().close


def _fetch_stale(lists: list[UpstreamList], ctx: Context) -> None:
    """Fetch the lists that are out of date, since any may clash. Do not wait for a broken one."""
    fetch([each for each in lists if each.is_stale and not each.has_failed], ctx)


class _Fetched(set[UpstreamList]):
    """The lists that one call has fetched."""


def _fetch_once(lists: list[UpstreamList], ctx: Context) -> None:
    """Fetch the lists that this call has not, since it may count the tools and then list them."""
    fetched = ctx.call.ensure_state(_Fetched)
    fetch([each for each in lists if each.is_stale or each not in fetched], ctx)
    fetched.update(lists)


def _find(lists: list[UpstreamList], key: str) -> Entry | None:
    """Find an entry with this key, or else a template that fits it. Raises Clash."""
    templates = (each.known.values() for each in lists if each.kind == "resourceTemplates")
    return _find_by_key(lists, key) or _only(key, (template_for(key, each) for each in templates))


def _find_by_key(lists: list[UpstreamList], key: str) -> Entry | None:
    """Find an entry with this key, or else a resource with another spelling of it."""
    known = [each.known[key] for each in lists if key in each.known]
    exact = _only(key, (entry for entry in known if not _is_for_tasks(entry)))
    resources = (each.known.values() for each in lists if each.kind == "resources")
    return exact or _only(key, (resource_at(key, each) for each in resources))


def _is_for_tasks(entry: Entry) -> bool:
    """Whether an entry is a tool for following tasks, such as `wait_for_task`."""
    return "_meta" in entry.listing and META_TASK_TOOL in object_at(entry.listing, "_meta")


def _only(key: str, offers: Iterable[Entry | None]) -> Entry | None:
    """Return the one entry that the servers offer for a key, if any. Raises Clash for two."""
    entries = [entry for entry in offers if entry is not None]
    if len(entries) > 1:
        raise Clash(key, entries[0].origin, entries[1].origin)
    return entries[0] if entries else None
