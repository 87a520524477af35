"""The tools, resources, templates or prompts of a server."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import Any, Callable, TypeVar

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.downgrade import fit_listing
from mcpgreen.runtime import native
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.context import Context
from mcpgreen.server.features.definition import Definition
from mcpgreen.server.features.discovery import cache_hints
from mcpgreen.server.features.paging import Cursor, KeptLists
from mcpgreen.server.features.sources import NAMED_KINDS, Clash, Entry, Source, resource_at

D = TypeVar("D", bound=Definition)
Provider = TypeVar("Provider", bound=Callable[[Context], Iterable[Any]])

# In cursors, the entries of providers and sources are numbered from here, after every other.
_FIRST_UNREGISTERED = 1 << 48


class Catalog(MutableMapping[str, D]):
    """A mapping by name or URI, in the order of adding. Changing it tells the clients.

    Clients also see what its providers and the server's sources offer; the mapping does not.
    """

    def __init__(
        self,
        entry_type: type[D],
        kind: str,
        on_change: Callable[[str, D | None, bool], None],
        sources: Sequence[Source],
    ) -> None:
        """`on_change` gets the kind, what was added, and whether other processes should hear."""
        self.kind = kind
        self._entry_type = entry_type
        self._on_change = on_change
        self._all_sources = sources
        self._lock = native.allocate_lock()
        self._entries: dict[str, D] = {}
        self._providers: list[Callable[[Context], Iterable[D]]] = []
        # A cursor holds a serial number, so adding or deleting never shifts a page.
        self._serials: dict[str, int] = {}
        self._next_serial = itertools.count()
        self._snapshot: tuple[list[int], list[D]] | None = None
        self._was_added_to = self._was_guarded = False
        self._kept = KeptLists()

    @property
    def in_use(self) -> bool:
        """Whether it has ever had an entry, a provider or a source, and so is advertised."""
        return self._was_added_to or self.varies

    @property
    def varies(self) -> bool:
        """Whether different callers may see different entries."""
        return bool(self._was_guarded or self._providers or self.sources())

    def add(self, definition: D) -> None:
        """Add a definition. Raises ValueError if its name is taken; assign to replace one."""
        self._store(definition, replace=False)

    def provider(self, fn: Provider) -> Provider:
        """Register `fn(ctx)`, which returns further definitions for each request."""
        self._providers.append(fn)
        self._on_change(self.kind, None, False)
        return fn

    def changed(self) -> None:
        """Tell clients to list again, as when a provider's answer has changed."""
        self._on_change(self.kind, None, True)

    def __getitem__(self, key: str) -> D:
        return self._entries[key]

    def __setitem__(self, key: str, definition: D) -> None:
        if isinstance(definition, self._entry_type) and definition.key != key:
            raise ValueError(f"{definition.key!r} cannot be filed under {key!r}.")
        self._store(definition, replace=True)

    def __delitem__(self, key: str) -> None:
        with self._lock:
            del self._entries[key], self._serials[key]
            self._snapshot = None
        self._on_change(self.kind, None, False)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Catalog of {len(self)} {self.kind}>"

    def find(self, key: str, ctx: Context, fall_back: bool = True) -> Entry | None:
        """Return what a key means to this caller. The server's own entries come first."""
        entry = self._entries.get(key) or self.owner_of(key, ctx, fall_back)
        return entry if entry is None or entry.access is None or entry.exists_for(ctx) else None

    def owner_of(self, key: str, ctx: Context, fall_back: bool = True) -> Entry | None:
        """Do as `find`, but return the server's own entry even if it is hidden from the caller.

        Otherwise a caller whom a guard refuses would reach a source's entry with the same key.
        """
        if entry := self._entries.get(key) or (provided := self._provided(ctx)).get(key):
            return entry
        offers = ((source.get(self.kind, key, ctx), source) for source in self.sources())
        found = [(e, source) for e, source in offers if e is not None and e.exists_for(ctx)]
        if self.kind == "resources":
            # A resource with exactly this URI beats one with another spelling of it.
            if exact := [pair for pair in found if pair[0].respell(key) == key]:
                found = exact
            elif own := resource_at(key, [*self._numbered()[1], *provided.values()]):
                return own
        if not found and fall_back:
            return self.fallback(key, ctx)
        return _only(key, found)

    def template_at(self, uri: str, ctx: Context) -> Entry | None:
        """Return the template of a source that fits a URI. Raises Clash if two sources have one."""
        offers = ((source.template_at(uri, ctx), source) for source in self._all_sources)
        return _only(uri, [(e, source) for e, source in offers if e and e.exists_for(ctx)])

    def fallback(self, key: str, ctx: Context) -> Entry | None:
        """Return the first entry that a source has for a key that none lists."""
        offers = (source.fallback(self.kind, key, ctx) for source in self._all_sources)
        return next((each for each in offers if each is not None and each.exists_for(ctx)), None)

    def own_entries(self, ctx: Context) -> Iterator[D]:
        """Give what is registered and then what is provided, before any guard."""
        yield from self._numbered()[1]
        yield from self._provided(ctx).values()

    def every_entry(self, ctx: Context) -> list[Entry]:
        """Return all that this caller sees, the sources' entries included."""
        return [*(e for e in self._numbered()[1] if e.lists_for(ctx)), *self._unregistered(ctx)]

    def count(self, ctx: Context, enough: int) -> int:
        """Count the tools before any guard. Any number past `enough` will do."""
        own = len(self._entries) + len(self._provided(ctx))
        return own + sum(source.count(ctx, enough) for source in self.sources())

    def list_page(self, params: Json, ctx: Context, instead: list[Entry] | None = None) -> Json:
        """Answer a list request with one page of the catalog, or of `instead` if that is given.

        The time that it takes does not grow with the number of entries, but for the page on which
        those of the providers and sources begin.
        """
        # The server that mounts this one does the paging.
        size = _FIRST_UNREGISTERED if ctx.is_mounted else ctx.settings.page_size
        start, token = Cursor.read(self.kind, params.get("cursor"))
        serials, entries = self._numbered() if instead is None else ([], [])
        numbers = range(bisect_left(serials, start), len(serials))
        seen = ((serials[n], entries[n]) for n in numbers if entries[n].lists_for(ctx))
        # One more than a page, to learn whether another follows.
        page: list[tuple[int, Entry]] = list(itertools.islice(seen, size + 1))
        if len(page) <= size:
            rest = self._kept.get(token, ctx)
            if rest is None:
                rest, token = self._unregistered(ctx) if instead is None else instead, ""
            first = max(start - _FIRST_UNREGISTERED, 0)
            page += enumerate(rest[first : first + size + 1], _FIRST_UNREGISTERED + first)
            if len(page) > size:
                token = self._kept.keep(rest, token, ctx)
            else:
                self._kept.forget(token)
        if any(encoders := ctx.call.service.encoders):
            page = [(serial, entry.for_encoders(encoders)) for serial, entry in page]
        listings = [fit_listing(entry.listing, ctx.revision) for _, entry in page[:size]]
        result = {self.kind: listings, **cache_hints(ctx, private=self.varies)}
        if len(page) > size:
            result["nextCursor"] = Cursor(page[size][0], token).write(self.kind)
        return result

    def is_paging(self, params: Json, ctx: Context) -> bool:
        """Whether a list request asks for a later page of a list that has been kept."""
        return self._kept.get(Cursor.read(self.kind, params.get("cursor")).token, ctx) is not None

    def sources(self) -> list[Source]:
        """Return the server's sources that have entries of this kind."""
        return [source for source in self._all_sources if self.kind in source.kinds]

    def _store(self, definition: D, replace: bool) -> None:
        key = self._checked(definition).key
        with self._lock:
            if key not in self._entries:
                self._serials[key] = next(self._next_serial)
            elif not replace:
                raise ValueError(f"{self._entry_type.__name__} {key!r} is already registered.")
            self._was_guarded |= definition.access is not None
            self._entries[key] = definition
            self._snapshot, self._was_added_to = None, True
        self._on_change(self.kind, definition, False)

    def _checked(self, definition: Any) -> D:
        if not isinstance(definition, self._entry_type):
            expected = f"{self._entry_type.__name__}.from_function(...)"
            raise TypeError(f"Expected {expected}, not {type(definition).__name__}.")
        return definition

    def _numbered(self) -> tuple[list[int], list[D]]:
        with self._lock:
            if self._snapshot is None:
                self._snapshot = (list(self._serials.values()), list(self._entries.values()))
            return self._snapshot

    def _provided(self, ctx: Context) -> dict[str, D]:
        provided: dict[str, D] = {}
        for provider in self._providers:
            for definition in provider(ctx) or ():
                if self._checked(definition).key not in self._entries:
                    provided.setdefault(definition.key, definition)
        return provided

    def _unregistered(self, ctx: Context) -> list[Entry]:
        """Return what the providers and sources offer this caller, or raise Clash."""
        provided = self._provided(ctx)
        entries: list[Entry] = [each for each in provided.values() if each.lists_for(ctx)]
        ours = f"server {ctx.server.name!r}"
        origins: dict[str, object] = dict.fromkeys(provided, ours)
        for source in self.sources():
            for entry in source.entries(self.kind, ctx):
                if not entry.lists_for(ctx):
                    continue
                key, origin = entry.key_as(self.kind), entry.origin or source
                if (own := self._entries.get(key) or provided.get(key)) and not own.lists_for(ctx):
                    continue
                first = ours if own else origins.get(key)
                if first is None:
                    origins[key] = origin
                    entries.append(entry)
                elif self.kind in NAMED_KINDS:
                    raise Clash(key, first, origin)
                else:
                    # No prefix can mend a clash of URIs, so it must not cost the whole list.
                    report_once(Clash(key, first, origin).message, (id(self), str(origin)))
        return entries


def _only(key: str, found: list[tuple[Entry, Source]]) -> Entry | None:
    if len(found) > 1:
        raise Clash(key, *(entry.origin or source for entry, source in found[:2]))
    return found[0][0] if found else None
