"""A Server of this process, mounted on another.

Its requests stay in the caller's own Call, so progress, questions and cancellation need no
relaying. They pass its own extensions and hooks, inside those of the server that mounts it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, Callable, Protocol, TypeVar

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import NAMED_KINDS
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.prompts import Prompt
from mcpgreen.server.features.resources import Resource, ResourceTemplate
from mcpgreen.server.features.sources import Entry, Source
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.seam import Access, Clash, ForwardedEntry, Registry, Resources

T = TypeVar("T")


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
        return [self._prefix + name for name in _names_in(self._catalogs[kind], self)]

    def __str__(self) -> str:
        return f"mounted server {self._registry.server.name!r}"

    @property
    def kinds(self) -> Collection[str]:  # type: ignore[override]
        return [kind for kind, catalog in self._catalogs.items() if catalog.in_use]

    def entries(self, kind: str, ctx: Context) -> Iterator[Entry]:
        if self._access is not None and not self._access.lists_for(ctx):
            return
        if ctx.method == "tools/call":
            # A search lists the tools in the course of a call.
            result = self._forward({}, ctx, "tools/list")
        else:
            # The gateway does the paging.
            result = self._forward({k: v for k, v in ctx.params.items() if k != "cursor"}, ctx)
        for listing in result[kind]:
            entry = ForwardedEntry(listing, self._prefix, self._forward)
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
        if not key.startswith(prefix) or not (self._access is None or self._access.exists_for(ctx)):
            return None
        own_key = key.removeprefix(prefix)
        # A registered entry that has no guard runs no code, so it needs no hooks.
        found: Entry | None = self._catalogs[kind].get(own_key)
        if found is None or found.access is not None:
            found = self._inside(ctx, lambda: find(own_key))
        if found is None:
            return None
        entry = ForwardedEntry(found.listing, self._prefix, self._forward, found.subscribe)
        entry.mirrors = found.mirrors
        entry.access = _scopes_of_both(self._access, found.access)
        # The mounted server knows the limit that is right for that tool, and sets it on the call.
        entry.max_result_bytes = 0
        entry.polls_a_job = found.polls_a_job
        return entry

    def _inside(self, ctx: Context, job: Callable[[], T]) -> T:
        """Run `job` as the mounted server, in its `around` hooks, which a provider may need."""
        service = ctx.call.service.child(self._registry)
        return ctx.call.run_in_service(service, lambda: service.run_in_arounds(job))

    def _forward(self, params: Json, ctx: Context, method: str | None = None) -> Json:
        """Have the mounted server handle this request, with other params or as another method."""
        call = ctx.call
        request = call.request
        service = call.service.child(self._registry)
        # Read once, since a timeout on another thread takes the observer away.
        observer = call.observer
        if observer is not None:
            observer.on_child(service)
        own_params, own_method = request.params, request.method
        request.params = params
        request.method = method or own_method
        try:
            served_by = self._registry.methods[request.method]
            return call.run_in_service(service, partial(call.dispatch, served_by))
        finally:
            request.params, request.method = own_params, own_method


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
