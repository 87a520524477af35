"""A Server of this process, mounted on another.

Its requests stay in the caller's own Call, so progress, questions and cancellation need no
relaying. They pass its own extensions and hooks, inside those of the server that mounts it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from typing import Any, Callable, Protocol, TypeVar

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import NAMED_KINDS
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.schema.portability.names import KEPT_LENGTH, MAX_LENGTH, looks_shortened, shortened
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.prompts import Prompt
from mcpgreen.server.features.resources import Resource, ResourceTemplate
from mcpgreen.server.features.sources import Entry, Source
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.seam import Access, Clash, ForwardedEntry, Registry, Resources

T = TypeVar("T")
_MAX_KEPT_ENTRIES = 1024


class Mountable(Protocol):
    """What this module needs of a Server."""

    name: str
    registry: Registry
    tools: Catalog[Tool]
    prompts: Catalog[Prompt]
    resources: Catalog[Resource]
    resource_templates: Catalog[ResourceTemplate]


class NestedServer(Source):
    """What the mounted server offers, with the prefix on its names."""

    def __init__(self, server: Mountable, prefix: str, access: Access | None) -> None:
        self._registry = server.registry
        self._prefix = prefix
        self._access = access
        self._catalogs = _catalogs_of(server)
        self._resources = Resources(server.resources, server.resource_templates)
        self._kept_entry_for = lru_cache(_MAX_KEPT_ENTRIES)(self._entry_for)
        # By the name that was shortened for it, a tool's own. That is the same for every caller.
        self._own_names: BoundedTable[str, str] = BoundedTable(_MAX_KEPT_ENTRIES)

    def check_beside(self, outer: Mountable) -> None:
        """Raise ValueError if mounting on `outer` would make a circle or a clash of names."""
        if _reaches(self._registry, outer.registry):
            raise ValueError(f"Server {outer.name!r} cannot be mounted inside itself.")
        for kind in NAMED_KINDS:
            taken = _names_in(_catalogs_of(outer)[kind], f"server {outer.name!r}")
            for name in self.names(kind):
                if name in taken:
                    raise ValueError(Clash(name, taken[name], self).message)

    def names(self, kind: str) -> list[str]:
        """Return the names that every caller is offered, without running a provider."""
        return [self._outer_name(kind, name) for name in _names_in(self._catalogs[kind], self)]

    def __str__(self) -> str:
        return f"mounted server {self._registry.server.name!r}"

    @property
    def kinds(self) -> Collection[str]:  # type: ignore[override]
        return list(filter(self.has_kind, self._catalogs))

    def has_kind(self, kind: str) -> bool:
        return self._catalogs[kind].in_use

    def entries(self, kind: str, ctx: Context) -> Iterator[ForwardedEntry]:
        if self._access is not None and not self._access.lists_for(ctx):
            return
        if ctx.method == "tools/call":
            # A search lists the tools in the course of a call.
            result = self._forward({}, ctx, "tools/list")
        else:
            # The gateway does the paging.
            result = self._forward({k: v for k, v in ctx.params.items() if k != "cursor"}, ctx)
        for listing in result[kind]:
            entry = ForwardedEntry(listing, self._outer_name(kind, listing["name"]), self._forward)
            own = self._catalogs[kind].get(listing["name"])
            entry.pinned = own is not None and own.pinned
            yield entry

    def count(self, ctx: Context, enough: int) -> int:
        return self._inside(ctx, lambda: self._catalogs["tools"].count(ctx, enough))

    def get(self, kind: str, key: str, ctx: Context) -> Entry | None:
        return self._look_up(kind, key, ctx, lambda key: self._catalogs[kind].find(key, ctx, False))

    def fallback(self, kind: str, key: str, ctx: Context) -> Entry | None:
        find = self._resources.locate if kind == "resources" else self._catalogs[kind].fallback
        return self._look_up(kind, key, ctx, lambda key: find(key, ctx))

    def template_at(self, uri: str, ctx: Context) -> Entry | None:
        return self._look_up(
            "resources", uri, ctx, lambda uri: self._resources.locate(uri, ctx, fall_back=False)
        )

    def _look_up(
        self, kind: str, key: str, ctx: Context, find: Callable[[str], Entry | None]
    ) -> Entry | None:
        """Make the gateway's entry for a key. `find(own_key)` looks in the mounted server."""
        prefix = self._prefix if kind in NAMED_KINDS else ""
        may_be_ours = key.startswith(prefix[:KEPT_LENGTH])
        if not may_be_ours or not (self._access is None or self._access.exists_for(ctx)):
            return None
        own_key = self._own_key(kind, key, ctx)
        if own_key is None:
            return None
        # A registered entry that has no guard runs no code, so it needs no hooks.
        registered = self._catalogs[kind].get(own_key)
        if registered is not None and registered.access is None:
            return self._kept_entry_for(kind, registered)
        found = self._inside(ctx, lambda: find(own_key))
        return None if found is None else self._entry_for(kind, found)

    def _outer_name(self, kind: str, own: str) -> str:
        """Put the prefix on a name. A tool's is shortened if only that has made it too long."""
        name = self._prefix + own
        return shortened(name) if kind == "tools" and len(own) <= MAX_LENGTH else name

    def _own_key(self, kind: str, key: str, ctx: Context) -> str | None:
        """Return what the mounted server calls the entry that has this key here, if one can."""
        if kind not in NAMED_KINDS:
            return key
        if kind == "tools" and self._prefix and looks_shortened(key):
            known = self._own_names.get(key)
            if known is not None:
                return known
            for entry in self.entries("tools", ctx):
                if entry.name == key:
                    self._own_names.put(key, entry.own_name)
                    return entry.own_name
        own = key.removeprefix(self._prefix)
        return own if self._outer_name(kind, own) == key else None

    def _entry_for(self, kind: str, found: Entry) -> Entry:
        """Make the gateway's entry for one of the mounted server's."""
        name = self._outer_name(kind, found.listing["name"])
        entry = ForwardedEntry(found.listing, name, self._forward, found.subscribe)
        entry.own_names = found.own_names
        entry.mirrors = found.mirrors
        entry.access = _scopes_of_both(self._access, found.access)
        # The mounted server knows the limit that is right for that tool, and sets it on the call.
        entry.max_result_bytes = 0
        entry.polls_a_job = found.polls_a_job
        entry.find_listed = self._listed_tool
        # An extension may have answered with anything.
        entry.finishes_results = lambda: not self._registry.wrappers
        return entry

    def _listed_tool(self, tool: ForwardedEntry, ctx: Context) -> Entry | None:
        """Return a tool that `get` has found, if the mounted server lists it to the caller."""
        if self._registry.wrappers:
            # Its extensions may hide a tool, or change it, by what else is in the list.
            return next((e for e in self.entries("tools", ctx) if e.name == tool.name), None)
        tools, own_name = self._catalogs["tools"], tool.own_name
        registered = tools.get(own_name)
        if registered is not None and registered.access is None:
            return tool
        # A guard or a provider may answer a list otherwise than a call.
        look_up = partial(self._inside, ctx, lambda: tools.find_listed(own_name, ctx))
        found = _as_request("tools/list", {}, ctx, look_up)
        return None if found is None else self._entry_for("tools", found)

    def _inside(self, ctx: Context, job: Callable[[], T]) -> T:
        """Run `job` as the mounted server, in its `around` hooks, which a provider may need."""
        service = ctx.call.service.child(self._registry)
        return ctx.call.run_in_service(service, lambda: service.run_in_arounds(job))

    def _forward(self, params: Json, ctx: Context, method: str | None = None) -> Json:
        """Have the mounted server handle this request, with other params or as another method."""
        call = ctx.call
        service = call.service.child(self._registry)
        # Read once, since a timeout on another thread takes the observer away.
        observer = call.observer
        if observer is not None:
            observer.on_child(service)
        method = method or call.request.method
        dispatch = partial(call.dispatch, self._registry.methods[method])
        return _as_request(method, params, ctx, partial(call.run_in_service, service, dispatch))


def _as_request(method: str, params: Json, ctx: Context, job: Callable[[], T]) -> T:
    """Run `job` as if the caller's request had this method and these params."""
    request = ctx.call.request
    own_method, own_params = request.method, request.params
    request.method, request.params = method, params
    try:
        return job()
    finally:
        request.method, request.params = own_method, own_params


def _scopes_of_both(mount: Access | None, entry: Access | None) -> Access | None:
    """Join the scopes of a mount and of its entry, so that a caller is asked for all at once."""
    scopes = [scope for each in (mount, entry) if each is not None for scope in each.scopes]
    return Access(tuple(dict.fromkeys(scopes)), None) if scopes else None


def _catalogs_of(server: Mountable) -> dict[str, Catalog[Any]]:
    catalogs = (server.tools, server.prompts, server.resources, server.resource_templates)
    return {catalog.kind: catalog for catalog in catalogs}


def _names_in(catalog: Catalog[Any], owner: object) -> dict[str, object]:
    """Map each name that a catalog has, or a Server mounted beside it, to its owner."""
    nested = [source for source in catalog.sources() if isinstance(source, NestedServer)]
    return {
        **{name: each for each in nested for name in each.names(catalog.kind)},
        **dict.fromkeys(catalog, owner),
    }


def _reaches(registry: Registry, other: Registry) -> bool:
    """Whether `other` is that server, or is mounted anywhere inside it."""
    return registry is other or any(_reaches(each, other) for each in registry.children)
