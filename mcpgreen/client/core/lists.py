"""Fetches what a client caches: a server's four lists, and the contents of its resources.

The list of tools also says how each must be called, and what its results must look like. So this
module keeps that in the session, and checks each result against its tool's output schema.
"""

from __future__ import annotations

import contextlib
import math
from time import monotonic
from typing import Any, NamedTuple

from mcpgreen.client.core.calls import call
from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.session import MAX_LIST_ENTRIES, ClientSession
from mcpgreen.errors import MCPError, ProtocolError
from mcpgreen.protocol.codec import Json, encoded_size
from mcpgreen.protocol.headers import mirrors_in
from mcpgreen.protocol.listings import (
    Page,
    PromptInfo,
    ResourceInfo,
    ResourceTemplateInfo,
    ToolInfo,
)
from mcpgreen.protocol.messages import value_at
from mcpgreen.protocol.record import Record
from mcpgreen.protocol.results import ResourceResult, ToolResult
from mcpgreen.runtime.waiting import FOREVER

MAX_PAGES = 100_000


class Listing(NamedTuple):
    """One of the lists: its capability, its method, and the key and type of its entries."""

    capability: str
    method: str
    key: str
    record: type[Record]
    # The member that tells one entry from another.
    identity: str = "name"


TOOLS = Listing("tools", "tools/list", "tools", ToolInfo)
PROMPTS = Listing("prompts", "prompts/list", "prompts", PromptInfo)
RESOURCES = Listing("resources", "resources/list", "resources", ResourceInfo, "uri")
TEMPLATES = Listing(
    "resources",
    "resources/templates/list",
    "resourceTemplates",
    ResourceTemplateInfo,
    "uriTemplate",
)


def one_page(connector: Connector, listing: Listing, cursor: str | None) -> Page[Any]:
    """Fetch the page of a list that starts at `cursor`, or its first page."""
    return _fetch(connector, listing, cursor, None)[0]


def all_pages(
    connector: Connector, listing: Listing, refresh: bool, timeout: float | None = None
) -> list[Any]:
    """Return every entry of a list, from the cache while that can be trusted."""
    session = connector.require(listing.capability)
    cached = session.cache.get(listing.capability, listing.key)
    if isinstance(cached, list) and not refresh:
        return list(cached)
    # A handshake-era list is good until the server says otherwise, if we would hear of that.
    until = FOREVER if session.stateless or session.subscriber.watch_list(listing.capability) else 0
    epoch = session.cache.epoch
    cursor = None
    entries: list[Any] = []
    cursors: set[str] = set()
    identities: set[str] = set()
    while True:
        page, result = _fetch(connector, listing, cursor, timeout)
        if session.stateless:
            until = min(until, _fresh_until(result))
        # Pages overlap if the list changes meanwhile, or if the server ignores the cursor.
        new = [item for item in page.items if item.raw[listing.identity] not in identities]
        entries += new
        identities.update(item.raw[listing.identity] for item in new)
        # Some servers write "" for no cursor, and then give their first page again.
        if page.next_cursor is None or (cursor == page.next_cursor == "" and not new):
            break
        cursor = page.next_cursor
        if cursor in cursors:
            connector.options.warn(
                "Server %r repeated a cursor in %s; stopped there.", connector.name, listing.method
            )
            break
        if len(cursors) >= MAX_PAGES or len(entries) >= MAX_LIST_ENTRIES:
            raise ProtocolError(f"Server {connector.name!r} pages without end in {listing.method}.")
        cursors.add(cursor)
    if session.stateless and until:
        session.subscriber.watch_list(listing.capability)
    session.cache.put(listing.capability, listing.key, entries, until, epoch)
    return list(entries)


def read_resource(
    connector: Connector, uri: str, refresh: bool, timeout: float | None
) -> ResourceResult:
    """Return a resource's contents, from the cache while a stateless server allows that."""
    session = connector.require("resources")
    epoch = session.cache.epoch
    cached = session.cache.get("contents", uri)
    if isinstance(cached, ResourceResult) and not refresh:
        return cached
    raw = call(connector, "resources/read", {"uri": uri}, timeout)
    result = ResourceResult.from_wire(raw)
    until = _fresh_until(raw) if session.stateless else 0
    size = encoded_size(raw) if until else 0
    if size < math.inf:
        session.cache.put("contents", uri, result, until, epoch, int(size))
    return result


def _fresh_until(result: Json) -> float:
    """Return the `monotonic` time at which a stateless result goes stale, or 0 if it has."""
    ttl: Any = result.get("ttlMs")
    if type(ttl) in (int, float) and ttl > 0:
        return monotonic() + float(min(ttl, 1e12)) / 1000
    return 0


def _fetch(
    connector: Connector, listing: Listing, cursor: str | None, timeout: float | None
) -> tuple[Page[Any], Json]:
    """Fetch a page, leaving out unusable entries. Returns it with the result that it came from."""
    session = connector.require(listing.capability)
    params = None if cursor is None else {"cursor": cursor}
    result = call(connector, listing.method, params, timeout)
    # The request may have moved to a new session.
    session = connector.session or session
    entries = result.get(listing.key)
    next_cursor = result.get("nextCursor")
    if entries is not None and not isinstance(entries, list):
        raise ProtocolError(f"result.{listing.key} should be an array.")
    if next_cursor is not None and not isinstance(next_cursor, str):
        raise ProtocolError("result.nextCursor should be a string.")
    items = []
    for index, raw in enumerate(entries or ()):
        try:
            item = listing.record.from_wire(raw, f"{listing.key}[{index}]")
            if isinstance(item, ToolInfo):
                _remember_tool(session, item)
                item.page_cursor = cursor
            items.append(item)
        except ProtocolError as error:
            connector.options.warn("Server %r listed something unusable: %s", connector.name, error)
    return Page(items, next_cursor), result


def _remember_tool(session: ClientSession, tool: ToolInfo) -> None:
    """Keep what calling a tool needs. Raises ProtocolError if its headers are declared wrongly."""
    if session.connection.per_request and session.stateless:
        try:
            session.mirrors.put(tool.name, mirrors_in(tool.input_schema))
        except ValueError as error:
            raise ProtocolError(f"in the tool {tool.name!r}, {error}.") from None
    session.output_schemas.put(tool.name, tool.output_schema)
    is_required = value_at(tool.raw, ("execution", "taskSupport")) == "required"
    if is_required and session.has_older_tasks and len(session.task_tools) < MAX_LIST_ENTRIES:
        session.task_tools.add(tool.name)
    else:
        session.task_tools.discard(tool.name)


def learn_task_support(connector: Connector, session: ClientSession, tool: str) -> None:
    """List the tools if need be: in 2025-11-25, only the list says which must run as tasks."""
    if session.has_older_tasks and tool not in session.output_schemas:
        with contextlib.suppress(MCPError):
            all_pages(connector, TOOLS, refresh=False)


def checked_result(
    connector: Connector, session: ClientSession, tool: str, raw: Json
) -> ToolResult:
    """Parse a tool's result, and log a warning if it breaks its schema.

    With `validate_results`, that raises ProtocolError. `session` is the one that the call began on.
    """
    result = ToolResult.from_wire(raw)
    session = connector.session or session
    is_strict = connector.options.validate_results
    is_checked = tool in session.output_schemas if is_strict is None else is_strict
    if not is_checked or result.is_error or not session.revision.structured_content:
        return result
    problems = _problems(session, tool, result)
    if is_strict and connector.session and (problems or tool not in session.output_schemas):
        # The tool may have changed since it was listed. The call has run, so this must not fail it.
        with contextlib.suppress(MCPError):
            all_pages(connector, TOOLS, refresh=bool(problems))
        problems = _problems(connector.session or session, tool, result)
    if problems:
        text = (
            f"The result of {tool} breaks its output schema. {session.connection.redact(problems)}"
        )
        if is_strict:
            raise ProtocolError(text)
        connector.options.warn("Server %r: %s", connector.name, text)
        # Once is enough, until the tool is listed again.
        session.output_schemas.pop(tool)
    return result


def _problems(session: ClientSession, tool: str, result: ToolResult) -> str:
    """Describe how a result breaks its tool's schema, or return "" if it does not."""
    schema = session.output_schemas.get(tool)
    if schema is None:
        return ""
    if "structuredContent" not in result.raw:
        return "It has no structured content."
    from mcpgreen.schema.validation.validator import Validator

    try:
        if not isinstance(schema, Validator):
            schema = Validator(schema)
            session.output_schemas.put(tool, schema)
        return str(schema.problems(result.raw["structuredContent"], "field", show_values=False))
    except Exception as error:
        # A peer's schema may be wrong in any way, or refer to another that is never fetched.
        session.output_schemas.put(tool, None)
        fault = type(error).__name__
        session.notifications.warn(f"gave {tool} an output schema that cannot be used ({fault}).")
        return ""
