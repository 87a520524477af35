"""The Catalog: a server's tools, resources, templates or prompts. It finds and lists them.

Entries come from three places, and an earlier one wins: what is registered, what a provider returns
for this request, and what a Source offers. The first two are the server's own.

A provider or a source gives its whole list each time that it is asked. Asking again for every page
would take quadratic time, so that list is cached, and the cursor names it. A process that does not
have it asks again.
"""

from __future__ import annotations

import itertools
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from time import monotonic
from typing import Any, Callable, NamedTuple, TypeVar

from mcpgreen.errors import INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.downgrade import fit_listing
from mcpgreen.protocol.messages import NAMED_KINDS
from mcpgreen.protocol.uris import normal_form
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.auth.access import Access
from mcpgreen.server.context import Context
from mcpgreen.server.features.function_entry import FunctionEntry
from mcpgreen.server.features.sources import Clash, Entry, Source, resource_at

D = TypeVar("D", bound=FunctionEntry)
Provider = TypeVar("Provider", bound=Callable[[Context], Iterable[Any]])

# In cursors, the entries of providers and sources are numbered from here, after every other.
_FIRST_UNREGISTERED = 1 << 48
_CURSOR = re.compile(r"(?P<kind>\w+):(?P<start>[0-9]{1,18})(?::(?P<token>[0-9a-f]{32}))?")
_CACHE_SECONDS = 30.0
_MAX_CACHED_LISTS = 64
_MAX_CACHED_ENTRIES = 250_000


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
        # The serial numbers and the entries, as lists. None after a change.
        self._snapshot: tuple[list[int], list[D]] | None = None
        # A snapshot's resources, by the normal form of their URIs.
        self._by_normal_uri: tuple[list[D], dict[str | None, list[D]]] = ([], {})
        self._was_added_to = self._was_guarded = False
        self._cached_lists: BoundedTable[str, _CachedList] = BoundedTable(
            _MAX_CACHED_LISTS, _MAX_CACHED_ENTRIES
        )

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

    def __contains__(self, key: object) -> bool:
        return key in self._entries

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
        """Return the entry that this caller reaches by a name or URI, or None. Raises Clash.

        With `fall_back`, a source may also offer to try a key that none lists.
        """
        entry = self._entries.get(key) or self.find_even_if_hidden(key, ctx)
        if entry is None:
            return self.fallback(key, ctx) if fall_back else None
        return entry if entry.access is None or entry.exists_for(ctx) else None

    def find_listed(self, name: str, ctx: Context) -> Entry | None:
        """Return the tool of this name in the caller's list, without making that. Raises Clash."""
        entry = self.find(name, ctx, fall_back=False)
        return None if entry is None else entry.as_listed(ctx)

    def find_even_if_hidden(self, key: str, ctx: Context) -> Entry | None:
        """Return the listed entry for a key: the server's own, even if hidden from the caller.

        Otherwise a caller whom a guard refuses would reach a source's entry with the same key.
        """
        entry: Entry | None = self._entries.get(key)
        if entry is not None:
            return entry
        provided = self._provided(ctx)
        if key in provided:
            return provided[key]
        offers = _offers(self.sources(), lambda source: source.get(self.kind, key, ctx), ctx)
        if self.kind == "resources":
            # A resource with exactly this URI beats one with another spelling of it.
            exact = [(each, source) for each, source in offers if each.respell(key) == key]
            if exact:
                return _only(key, exact)
            entry = resource_at(key, [*self._registered_spellings(key), *provided.values()])
        return entry or _only(key, offers)

    def template_at(self, uri: str, ctx: Context) -> Entry | None:
        """Return the template of a source that fits a URI. Raises Clash if two sources have one."""
        return _only(uri, _offers(self._all_sources, lambda each: each.template_at(uri, ctx), ctx))

    def fallback(self, key: str, ctx: Context) -> Entry | None:
        """Return the first entry that a source has for a key that none lists."""
        for source in self._all_sources:
            entry = source.fallback(self.kind, key, ctx)
            if entry is not None and entry.exists_for(ctx):
                return entry
        return None

    def own_entries(self, ctx: Context) -> Iterator[D]:
        """Yield what is registered and then what is provided, before any guard."""
        yield from self._numbered()[1]
        yield from self._provided(ctx).values()

    def every_entry(self, ctx: Context) -> list[Entry]:
        """Return all that this caller sees, the sources' entries included."""
        registered = filter(_listing_test(ctx), self._numbered()[1])
        return [*registered, *self._unregistered(ctx)]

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
        start, token = _Cursor.read(self.kind, params.get("cursor"))
        serials, entries = self._numbered() if instead is None else ([], [])
        numbers = range(bisect_left(serials, start), len(serials))
        is_listed = _listing_test(ctx)
        seen = ((serials[n], entries[n]) for n in numbers if is_listed(entries[n]))
        # One more than a page, to learn whether another follows.
        page: list[tuple[int, Entry]] = list(itertools.islice(seen, size + 1))
        if len(page) <= size:
            rest = self._cached_list(token, ctx)
            if rest is None:
                rest = self._unregistered(ctx) if instead is None else instead
                token = ""
            first = max(start - _FIRST_UNREGISTERED, 0)
            page += enumerate(rest[first : first + size + 1], _FIRST_UNREGISTERED + first)
            if len(page) > size:
                token = self._cache_list(rest, token, ctx)
            else:
                self._cached_lists.pop(token)
        encoders = ctx.call.service.encoders
        if any(encoders):
            page = [(serial, entry.for_encoders(encoders)) for serial, entry in page]
        listings = [fit_listing(entry.listing, ctx.revision) for _, entry in page[:size]]
        if ctx.call.service.registry.wrappers:
            listings = copy_of_listings(listings)
        result = {self.kind: listings, **cache_hints(ctx, private=self.varies)}
        if len(page) > size:
            result["nextCursor"] = _Cursor(page[size][0], token).write(self.kind)
        return result

    def is_paging(self, params: Json, ctx: Context) -> bool:
        """Whether a list request asks for a later page of what is registered, or is cached."""
        cursor = _Cursor.read(self.kind, params.get("cursor"))
        is_registered = 0 < cursor.start < _FIRST_UNREGISTERED
        return is_registered or self._cached_list(cursor.token, ctx) is not None

    def sources(self) -> list[Source]:
        """Return the server's sources that have entries of this kind."""
        return [source for source in self._all_sources if source.has_kind(self.kind)]

    def _store(self, definition: D, replace: bool) -> None:
        key = self._checked(definition).key
        with self._lock:
            if key not in self._entries:
                self._serials[key] = next(self._next_serial)
            elif not replace:
                raise ValueError(f"{self._entry_type.__name__} {key!r} is already registered.")
            self._was_guarded |= definition.access is not None
            self._entries[key] = definition
            self._was_added_to = True
            self._snapshot = None
        self._on_change(self.kind, definition, False)

    def _checked(self, definition: Any) -> D:
        if not isinstance(definition, self._entry_type):
            expected = f"{self._entry_type.__name__}.from_function(...)"
            raise TypeError(f"Expected {expected}, not {type(definition).__name__}.")
        return definition

    def _numbered(self) -> tuple[list[int], list[D]]:
        """Return the serial numbers of what is registered, and those entries, in order."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = (list(self._serials.values()), list(self._entries.values()))
            return self._snapshot

    def _registered_spellings(self, uri: str) -> list[D]:
        """Return the registered resources that have this URI, however they spell it."""
        entries = self._numbered()[1]
        made_of, table = self._by_normal_uri
        if made_of is not entries:
            table = {}
            for entry in entries:
                table.setdefault(entry.normal_uri, []).append(entry)
            self._by_normal_uri = (entries, table)
        return table.get(normal_form(uri), []) if table else []

    def _provided(self, ctx: Context) -> dict[str, D]:
        """Run the providers, and return by key what they give that is not registered."""
        provided: dict[str, D] = {}
        for provider in self._providers:
            for definition in provider(ctx) or ():
                if self._checked(definition).key not in self._entries:
                    provided.setdefault(definition.key, definition)
        return provided

    def _unregistered(self, ctx: Context) -> list[Entry]:
        """Return what the providers and sources offer this caller, or raise Clash."""
        provided = self._provided(ctx)
        is_listed = _listing_test(ctx)
        entries: list[Entry] = list(filter(is_listed, provided.values()))
        # Who offered each key first.
        origins: dict[str, object] = {}
        for source in self.sources():
            for entry in filter(is_listed, source.entries(self.kind, ctx)):
                key = entry.key_as(self.kind)
                origin = entry.origin or source
                own = self._entries.get(key) or provided.get(key)
                # An entry that is hidden from the caller hides a source's too, as in
                # `find_even_if_hidden`.
                if own is not None and not is_listed(own):
                    continue
                first = f"server {ctx.server.name!r}" if own else origins.get(key)
                if first is None:
                    origins[key] = origin
                    entries.append(entry)
                elif self.kind in NAMED_KINDS:
                    raise Clash(key, first, origin)
                else:
                    # No prefix can resolve a clash of URIs, so it must not cost the whole list.
                    report_once(Clash(key, first, origin).message, (id(self), str(origin)))
        return entries

    def _cached_list(self, token: str, ctx: Context) -> list[Entry] | None:
        """Return the list that a cursor names, if it is still cached and is this caller's."""
        cached = self._cached_lists.get(token)
        if cached is None or cached.expires_at < monotonic():
            return None
        return cached.entries if cached.caller == (ctx.call.request.identity, ctx.scopes) else None

    def _cache_list(self, entries: list[Entry], token: str, ctx: Context) -> str:
        """Cache a list for its next page, under its `token` or a new one. Returns the token."""
        if not token:
            token = os.urandom(16).hex()
            for other, cached in self._cached_lists.items():
                if cached.expires_at < monotonic():
                    self._cached_lists.pop(other)
        caller = (ctx.call.request.identity, ctx.scopes)
        self._cached_lists.put(
            token, _CachedList(entries, caller, monotonic() + _CACHE_SECONDS), len(entries)
        )
        return token


class _Cursor(NamedTuple):
    """The number of a page's first entry, and the token of a cached list, or ""."""

    start: int
    token: str

    @classmethod
    def read(cls, kind: str, given: Any) -> _Cursor:
        """Parse the cursor that a client sent for a list of this kind, or raise RpcError."""
        if given is None:
            return cls(0, "")
        found = _CURSOR.fullmatch(given) if isinstance(given, str) else None
        if found is None or found["kind"] != kind:
            raise RpcError(INVALID_PARAMS, "Invalid params: this server did not issue that cursor.")
        return cls(int(found["start"]), found["token"] or "")

    def write(self, kind: str) -> str:
        """Return the text that a client is sent. A long run of digits would slow its `decode`."""
        return f"{kind}:{self.start}:{self.token}".rstrip(":")


class _CachedList(NamedTuple):
    """What the providers and sources gave, which is only for the caller that it was made for."""

    entries: list[Entry]
    # That caller's identity and scopes.
    caller: tuple[str, set[str]]
    expires_at: float


def cache_hints(ctx: Context, ttl: float | None = None, private: bool = False) -> Json:
    """Return the fields that tell a stateless client how it may cache a list or a resource."""
    if not ctx.revision.stateless:
        return {}
    return {
        "ttlMs": round(1000 * (ctx.settings.cache_ttl if ttl is None else ttl)),
        "cacheScope": "private" if private else ctx.settings.cache_scope,
    }


def copy_of_listings(listings: list[Json]) -> list[Json]:
    """Copy listings for an extension. What it changes for one caller must not reach the next."""
    copies: list[Json] = decode(encode(listings))
    return copies


def _listing_test(ctx: Context) -> Callable[[Entry], bool]:
    """Return `lists_for` this caller, which is quick where many entries have the same guard."""
    # By the id of the guard's `allow`. Its scopes hide nothing.
    verdicts: dict[int, tuple[bool, Access]] = {}

    def is_listed(entry: Entry) -> bool:
        access = entry.access
        if access is None:
            return True
        key = id(access.allow)
        if key not in verdicts:
            # The guard is kept, so that the id cannot pass to another function.
            verdicts[key] = (access.lists_for(ctx), access)
        return verdicts[key][0]

    return is_listed


def _offers(
    sources: Iterable[Source], look_up: Callable[[Source], Entry | None], ctx: Context
) -> list[tuple[Entry, Source]]:
    """Ask each source, and return the entries that exist for this caller, with their sources."""
    offers = []
    for source in sources:
        entry = look_up(source)
        if entry and entry.exists_for(ctx):
            offers.append((entry, source))
    return offers


def _only(key: str, offers: list[tuple[Entry, Source]]) -> Entry | None:
    """Return the one entry that is offered for a key, or None. Raises Clash if there are more."""
    if len(offers) > 1:
        raise Clash(key, *(entry.origin or source for entry, source in offers[:2]))
    return offers[0][0] if offers else None
