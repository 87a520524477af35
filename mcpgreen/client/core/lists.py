"""Fetches a server's lists of tools, prompts, resources and templates, and caches them.

The session also keeps what calling a listed tool needs, such as its headers and output schema.
"""

from __future__ import annotations

import contextlib
import logging
from typing import Any, NamedTuple

from mcpgreen.client.core.cache import fresh_until
from mcpgreen.client.core.calls import call
from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.session import MAX_LIST_ENTRIES, ClientSession
from mcpgreen.errors import MCPError, ProtocolError
from mcpgreen.protocol.codec import Json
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
    kind = listing.capability
    cached = session.cache.get(kind, listing.key)
    if isinstance(cached, list) and not refresh:
        return list(cached)
    # A handshake-era list is good until the server says otherwise, if we would hear of that.
    until = FOREVER if session.stateless or session.subscriber.watch_list(kind) else 0
    epoch = session.cache.epoch
    cursor = None
    entries: list[Any] = []
    cursors: set[str] = set()
    identities: set[str] = set()
    while True:
        page, result = _fetch(connector, listing, cursor, timeout)
        if session.stateless:
            until = min(until, fresh_until(result))
        # Pages overlap if the list changes meanwhile, or if the server ignores the cursor.
        new = [item for item in page.items if item.raw[listing.identity] not in identities]
        entries += new
        identities.update(item.raw[listing.identity] for item in new)
        # Some servers write "" for no cursor, and then give their first page again.
        if page.next_cursor is None or (cursor == page.next_cursor == "" and not new):
            break
        cursor = page.next_cursor
        if cursor in cursors:
            line = "Server %r repeated a cursor in %s; stopped there."
            connector.options.warnings.log(logging.WARNING, line, connector.name, listing.method)
            break
        if len(cursors) >= MAX_PAGES or len(entries) >= MAX_LIST_ENTRIES:
            raise ProtocolError(f"Server {connector.name!r} pages without end in {listing.method}.")
        cursors.add(cursor)
    if session.stateless and until:
        session.subscriber.watch_list(kind)
    session.cache.put(kind, listing.key, entries, until, epoch)
    return list(entries)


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
            items.append(item)
        except ProtocolError as error:
            line = "Server %r listed something unusable: %s"
            connector.options.warnings.log(logging.WARNING, line, connector.name, error)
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
