"""One mounted Client: its four lists, its users' sessions, and what its server says unprompted."""

from __future__ import annotations

import contextlib
import operator
from functools import partial
from time import monotonic
from typing import Any, Callable, NoReturn, Protocol

from mcpgreen.client.client import Client
from mcpgreen.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    CapabilityError,
    RpcError,
    ToolError,
)
from mcpgreen.mounts.relay import log_entry, relay
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.listings import ToolInfo
from mcpgreen.protocol.messages import KINDS, LIST_KINDS, result_frame
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import FOREVER, Event, Mutex, Outcome
from mcpgreen.schema.portability.names import portable_tool_names, with_lost_name
from mcpgreen.schema.portability.tools import input_to_pass_on, portable_output
from mcpgreen.server.context import Context, current_context
from mcpgreen.server.features.sources import Entry
from mcpgreen.server.seam import Access, ForwardedEntry
from mcpgreen.server.settings import Settings

_FETCH: dict[str, Callable[..., list[Any]]] = {
    "tools": Client.tools,
    "prompts": Client.prompts,
    "resources": Client.resources,
    "resourceTemplates": Client.resource_templates,
}
# Whatever the Client's own timeout, a list must end, or it would never be asked for again.
_LIST_SECONDS = 60.0
_MAX_SESSIONS = 256


class Gateway(Protocol):
    """What a mount needs of the Server that it is on."""

    settings: Settings

    def log(self, level: str, data: Any, *, logger: str | None = None) -> None:
        """Send a log entry to every session."""

    def elicitation_complete(self, elicitation_id: str) -> None:
        """Tell the client that was sent to a URL that the visit is done."""


class Upstream:
    """A server that the gateway reaches through a Client. Any thread may call any method.

    `on_change(kind)` tells the gateway's clients to list again.
    """

    def __init__(
        self,
        client: Client,
        prefix: str,
        access: Access | None,
        gateway: Gateway,
        on_change: Callable[[str], None],
    ) -> None:
        self.client = client
        self.prefix = prefix
        self.access = access
        self.on_change = on_change
        self.lists = {kind: UpstreamList(self, kind) for kind in KINDS}
        self._gateway = gateway
        self._has_served_a_principal = False
        # Over HTTP, each user's own client, by identity. One that is dropped closes itself.
        self._sessions: BoundedTable[str, Client] = BoundedTable(_MAX_SESSIONS)
        self._adding_a_session = Mutex()
        # The last attempt to subscribe that failed or was too slow. No other is made until it ends.
        self._failed_subscribe: Outcome[None] | None = None
        handlers: dict[str, Callable[[Json], Any]] = {
            f"notifications/{kind}/list_changed": partial(self._list_changed, kind)
            for kind in LIST_KINDS
        }
        handlers["notifications/elicitation/complete"] = lambda params: (
            gateway.elicitation_complete(str(params.get("elicitationId")))
        )
        client.prepare_forwarding(self._log_to_everyone)
        client.add_extension(Extension(notifications=handlers))

    @property
    def timeout(self) -> float:
        """How long a caller who may not even want this server is kept waiting for it."""
        return self._gateway.settings.mount_timeout or FOREVER

    def succeeds_in_time(self, request: Outcome[Any]) -> bool:
        """Wait up to `timeout` for a request made in the background, and say if it succeeded."""
        return wait_safely(request.ready, self.timeout) and request.error is None

    def entry(self, listing: Json, name: str) -> Entry:
        """Make the gateway's entry for one of this server's, which it calls `name`."""
        entry = ForwardedEntry(listing, name, self.forward, self.subscribe)
        entry.access = self.access
        entry.find_listed = self._listed_tool
        entry.origin = f"mounted server {self.client.name!r}"
        return entry

    def unavailable_tool(self, name: str) -> Entry:
        """Make the entry of a tool that cannot be called, since this server has never listed."""

        def fail(invocation: object) -> NoReturn:
            raise ToolError(f"The mounted server {self.client.name!r} is unavailable.")

        entry = Entry({"name": name}, fail)
        entry.access = self.access
        return entry

    def forward(self, params: Json, ctx: Context) -> Json:
        """Have this server answer the caller's request."""
        if ctx.principal is not None:
            self._has_served_a_principal = True
        try:
            return relay(self._client_for(ctx), params, ctx)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
        # The gateway declares what any of its servers might have, and this one lacks it.
        if ctx.method == "completion/complete":
            return {"completion": {"values": []}}
        raise self._error(INVALID_PARAMS, "has no such thing")

    def subscribe(self, uri: str, notify: Callable[[str], None]) -> Callable[[], Any]:
        """Subscribe for one listener, or raise RpcError. Returns the way to stop."""
        if self._failed_subscribe is not None and not self._failed_subscribe.ready.is_set:
            raise self._error(INTERNAL_ERROR, "is not answering")
        client = self._client_for(current_context())
        owner = object()
        subscribed = in_background(lambda: client.subscribe(uri, notify, owner=owner))

        def unsubscribe() -> None:
            stop = partial(client.unsubscribe, uri, owner=owner)
            subscribed.ready.when_set(lambda: in_background(stop))

        # The wait may also end in a cancellation, and the server may yet accept.
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(unsubscribe)
            if self.succeeds_in_time(subscribed):
                on_failure.pop_all()
                return unsubscribe
        self._failed_subscribe = subscribed
        if isinstance(subscribed.error, RpcError):
            raise subscribed.error
        is_unsupported = isinstance(subscribed.error, CapabilityError)
        reason = "has no subscriptions" if is_unsupported else "is unavailable"
        raise self._error(INTERNAL_ERROR, reason)

    def end_sessions(self) -> None:
        """Close the clients of the gateway's users, side by side."""
        closing = [in_background(client.close) for _, client in self._sessions.items()]
        for each in closing:
            each.ready.wait()

    def _listed_tool(self, tool: Entry, ctx: Context) -> Entry | None:
        """Return a tool as the server lists it now, which says whether it only reads."""
        tools = self.lists["tools"]
        if not (tools.is_cached or tools.page_still_has(tool.name, ctx)):
            fetch([tools], ctx)
        return None if tools.has_failed else tools.known.get(tool.name)

    def _client_for(self, ctx: Context) -> Client:
        """Return the caller's own client over HTTP, where a session or a cookie may hold state."""
        if ctx.principal is None or not (ctx.is_remote and self.client.connector.is_over_http):
            return self.client
        identity = ctx.call.request.identity
        with self._adding_a_session:
            client = self._sessions.get(identity) or self.client.with_own_session()
            self._sessions.put(identity, client)
        return client

    def _error(self, code: int, reason: str) -> RpcError:
        return RpcError(code, f"The mounted server {self.client.name!r} {reason}.")

    def _list_changed(self, kind: str, params: Json) -> None:
        self.lists[kind].changes += 1
        if kind == "resources":
            self.lists["resourceTemplates"].changes += 1
        self.on_change(kind)

    def _log_to_everyone(self, params: Json) -> None:
        # The entry may result from one user's earlier call, which others must not see.
        if not (self._has_served_a_principal or self.access):
            self._gateway.log(**log_entry(params))


class UpstreamList:
    """One list of one server, fetched in the background, one fetch at a time."""

    def __init__(self, upstream: Upstream, kind: str) -> None:
        self.upstream = upstream
        self.kind = kind
        # The last list that came. It outlives a failure, so that calls still find their way.
        self.known: dict[str, Entry] = {}
        self.has_failed = False
        # How many changes the server has announced. It begins ahead, so that the list is stale.
        self.changes = 1
        # How many of them `known` reflects.
        self._changes_seen = 0
        self._mutex = Mutex()
        # Clear while a fetch is under way.
        self._fetched = Event()
        self._fetched.set()
        self._deadline = 0.0
        # Whether the server has ever given such a list.
        self._is_supported = False
        self._was_slow_to_fail = False
        # Whether a client was given this list while it was failing or still being fetched.
        self._was_missed = False
        # The Client's records that `known` was made of, and the same by its keys.
        self._records: list[Any] = []
        self._record_of: dict[str, Any] = {}

    @property
    def is_stale(self) -> bool:
        """Whether `known` may be out of date."""
        return self.has_failed or self.changes != self._changes_seen

    @property
    def is_cached(self) -> bool:
        """Whether the Client's cache still trusts the list that `known` was made of."""
        session = self.upstream.client.connector.session
        if session is None or self.is_stale or not session.health.is_usable:
            return False
        cached = session.cache.get(self.kind, self.kind)
        # Each fetch makes new records, so one tells whether it is the same fetch.
        return isinstance(cached, list) and any(map(operator.is_, cached[:1], self._records))

    @property
    def is_answering(self) -> bool:
        """Whether the server has such a list, and gave it promptly when last asked."""
        is_late = not self._fetched.is_set and self.time_left() <= 0
        return self._is_supported and not (self.has_failed or is_late)

    def offered(self) -> list[Entry]:
        """Return the entries to show. If that is not the latest, a list change will follow."""
        if self.has_failed or not self._fetched.is_set:
            self._was_missed = True
        return [] if self.has_failed else list(self.known.values())

    def unlisted(self, key: str, ctx: Context) -> Entry | None:
        """Make an entry for a name that is in no list, unless it is a listed tool's own.

        A tool has one name at the gateway, or middleware that refuses it could be passed.
        """
        upstream = self.upstream
        own = key.removeprefix(upstream.prefix)
        if self.kind == "tools":
            # The caller may have an earlier run's list, and only that says how to map a call back.
            if not self._changes_seen and not self._wait_for_first_list(ctx):
                return upstream.unavailable_tool(key)
            if key in self.known:
                return self.known[key]
            is_renamed = portable_tool_names([own], upstream.prefix)[own] != key
            if is_renamed and any(record.name == own for record in self._records):
                return None
        return upstream.entry({"name": own}, key) if key.startswith(upstream.prefix) else None

    def _wait_for_first_list(self, ctx: Context) -> bool:
        """Fetch the list, however long that takes, and say whether it came."""
        with ctx.waiting():
            wait_safely(Event(), self.upstream.client.retry_delay)
            wait_safely(self.refresh())
        return self._changes_seen > 0

    def page_still_has(self, key: str, ctx: Context) -> bool:
        """Ask for the page that had a tool, and say whether that lists it just as before."""
        record = self._record_of.get(key)
        if record is None or self.is_stale or not self.is_answering:
            return False
        page = in_background(partial(self.upstream.client.list_tools, record.page_cursor))
        with ctx.waiting():
            has_come = self.upstream.succeeds_in_time(page)
        return has_come and any(each.raw == record.raw for each in page.get().items)

    def refresh(self) -> Event:
        """Start a fetch, unless one is under way. Returns the event of its end."""
        with self._mutex:
            if self._fetched.is_set and self.upstream.client.retry_delay <= 0:
                now = monotonic()
                self._fetched = Event()
                # A server that hung the last time is not waited for again until it has answered.
                self._deadline = now if self._was_slow_to_fail else now + self.upstream.timeout
                in_background(partial(self._fetch, self._fetched, now))
            return self._fetched

    def report_if_never_listed(self) -> None:
        """Tell the operator that a server is left out, since its first list is late."""
        client = self.upstream.client
        if not (self._changes_seen or self.has_failed):
            report_once(
                f"Going on without {client.name!r}: it has not listed in "
                f"{self.upstream.timeout:g} s. Clients are told when it does.",
                (client.connector, "late"),
            )

    def time_left(self) -> float:
        """Return how much longer the fetch under way is worth waiting for."""
        return 0 if self._fetched.is_set else self._deadline - monotonic()

    def _fetch(self, fetched: Event, asked_at: float) -> None:
        upstream = self.upstream
        had = None if self.has_failed else self.known
        try:
            changes = self.changes
            self._keep(self._list())
            self._changes_seen = changes
            self.has_failed = self._was_slow_to_fail = False
            # Decided before the waiters go on, or a change that they cause is announced twice.
            was_missed, self._was_missed = self._was_missed, False
            must_announce = self.is_stale or (
                was_missed and (had is None or _listings_of(had) != _listings_of(self.known))
            )
        except Exception as error:
            self.has_failed = True
            self._was_slow_to_fail = monotonic() - asked_at > upstream.timeout
            report_once(
                f"Going on without {upstream.client.name!r}: {error}",
                (upstream.client.connector, "list", type(error).__name__),
            )
            return
        finally:
            fetched.set()
        if must_announce:
            upstream.on_change(self.kind)

    def _list(self) -> list[Any]:
        """Ask the server for the list. One that has no such list gives an empty one."""
        try:
            records = _FETCH[self.kind](self.upstream.client, timeout=_LIST_SECONDS)
        except (CapabilityError, RpcError) as error:
            if isinstance(error, RpcError) and error.code != METHOD_NOT_FOUND:
                raise
            return []
        self._is_supported = True
        return records

    def _keep(self, records: list[Any]) -> None:
        """Make `known` of the Client's records, unless they are the ones that it had cached."""
        if len(records) == len(self._records) and all(map(operator.is_, records, self._records)):
            return
        # A list that is nested too deeply to send must fail here, and not with all the others.
        result_frame(0, {self.kind: [each.raw for each in records]})
        upstream = self.upstream
        if self.kind == "tools":
            names = portable_tool_names((each.name for each in records), upstream.prefix)
            entries = [self._tool_entry(each, names[each.name]) for each in records]
            self._report_renaming(names)
        else:
            entries = [upstream.entry(each.raw, upstream.prefix + each.name) for each in records]
        keys = [entry.key_as(self.kind) for entry in entries]
        self.known = dict(zip(keys, entries))
        self._record_of = dict(zip(keys, records))
        self._records = records

    def _report_renaming(self, names: dict[str, str]) -> None:
        """Tell the operator, whose middleware may look for a tool by its name."""
        client, prefix = self.upstream.client, self.upstream.prefix
        changes = [f"{own!r:.80} is {new}" for own, new in names.items() if new != prefix + own]
        if changes:
            report_once(
                f"Some hosts refuse {len(changes)} of the names of {client.name!r}, so here "
                f"{', '.join(changes):.1000}.",
                (client.connector, "renamed"),
            )

    def _tool_entry(self, tool: ToolInfo, name: str) -> Entry:
        """Make the entry of a tool, with schemas that every host accepts."""
        earlier = self._record_of.get(name)
        # As JSON, since to Python 1 and True are equal.
        if earlier is not None and encode(earlier.raw) == encode(tool.raw):
            return self.known[name]
        fitted = input_to_pass_on(tool.input_schema)
        listing = {**tool.raw, "inputSchema": fitted.schema}
        description = with_lost_name(tool.name, tool.description)
        if description is not None:
            listing["description"] = description
        if tool.output_schema is not None:
            listing["outputSchema"] = portable_output(tool.output_schema)[0]
        entry = self.upstream.entry(listing, name)
        entry.own_names = fitted.own_names
        return entry


def fetch(lists: list[UpstreamList], ctx: Context) -> None:
    """Fetch side by side, and wait for each until its own deadline."""
    if not lists:
        return
    fetches = {each: each.refresh() for each in lists}
    with ctx.waiting():
        for each, fetched in fetches.items():
            if not wait_safely(fetched, each.time_left()):
                each.report_if_never_listed()


def _listings_of(entries: dict[str, Entry]) -> list[Json]:
    return [entry.listing for entry in entries.values()]
