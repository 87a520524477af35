"""The four search tools, which `features/tools.py` lists in place of a long list of others.

Their docstrings and annotations are sent to the model, so to edit one is to change the wire.
"""

from __future__ import annotations

from itertools import islice
from typing import Annotated, Any, Optional

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.rpc.extension import ExtensionRequest, run_chain
from mcpgreen.schema.field import Field
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog, copy_of_listings
from mcpgreen.server.features.sources import MODEL_RESULT_BYTES, Entry, Invocation
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.search.describing import describe
from mcpgreen.server.search.index import RecentIndexes
from mcpgreen.server.search.ranking import MAX_QUERY_WORDS
from mcpgreen.server.search.words import split

_SUMMARY_LENGTH = 200
# How many of the best matches are passed through the extensions, which may hide some.
_MAX_CANDIDATES = 200
Name = Annotated[str, "The tool's name, from find_tools."]
Arguments = Annotated[Optional[dict[str, Any]], "Its arguments, as describe_tool gives them."]


class Search:
    """Finds, describes and runs a catalog's tools. Each can still be called by its own name."""

    def __init__(self, catalog: Catalog[Tool]) -> None:
        self._catalog = catalog
        self._indexes = RecentIndexes()
        self.tools: dict[str, Entry] = {}
        for function in (self.find_tools, self.describe_tool, self.run_tool, self.run_write_tool):
            tool = Tool(function, annotations={"readOnlyHint": function != self.run_write_tool})
            tool.in_frameworks = False
            tool.default_result_bytes = MODEL_RESULT_BYTES
            self.tools[function.__name__] = tool

    def short_list(self, ctx: Context, most: int) -> list[Entry] | None:
        """Return what to list in place of the tools, if there are more than `most`."""
        if self._catalog.count(ctx, most) <= most:
            return None
        sources = self._catalog.sources()
        from_sources = [entry for source in sources for entry in source.loaded_tools(ctx)]
        visible = [
            each for each in (*self._catalog.own_entries(ctx), *from_sources) if each.lists_for(ctx)
        ]
        may_write = any(each.may_write for each in sources) or not all(map(_is_read_only, visible))
        names = [name for name in self.tools if may_write or name != "run_write_tool"]
        # A tool of the server's own takes the place of a search tool with the same name.
        search_tools = [self.tools[name] for name in names if name not in self._catalog]
        return search_tools + [each for each in visible if each.pinned]

    def redirected(self, name: str, arguments: Json, ctx: Context) -> Json | None:
        """Return the params of the call that `run_tool` or `run_write_tool` stands for.

        Returns None for any other name. Raises ToolError if the tool to run does not exist.
        """
        if name not in ("run_tool", "run_write_tool"):
            return None
        return {
            **ctx.params,
            **self.tools[name].run(Invocation("tools/call", name, arguments, ctx)),
        }

    def require_read_only(self, tool: Entry) -> None:
        """Raise ToolError unless `tool` is marked read-only."""
        if not _is_read_only(tool):
            raise ToolError(f"{tool.name} may change something. Run it with run_write_tool.")

    def find_tools(
        self,
        query: Annotated[str, 'What you want to do, such as "list unpaid invoices".'],
        ctx: Context,
        limit: Annotated[int, Field(ge=1, le=50)] = 8,
    ) -> Json:
        """Find the tools for a task. This server has many more than it lists.

        Say the action and the kind of thing, in plain words. The best match comes first. Then
        read its arguments with describe_tool, and call it with the tool named in `run_with`.
        """
        entries = self._catalog.every_entry(ctx)
        index = self._indexes.index_of([entry.outline for entry in entries])
        best = (entries[position] for position in islice(index.search(query), _MAX_CANDIDATES))
        # An extension is shown whole listings, which may be slow to make, so try a few first.
        allowed = _not_hidden(list(islice(best, 2 * limit + 1)), ctx)
        if len(allowed) <= limit:
            allowed += _not_hidden(list(best), ctx)
        found: Json = {"tools": [_search_result(entry) for entry in allowed[:limit]]}
        if len(allowed) > limit:
            found["has_more"] = True
        if len(split(query)) > MAX_QUERY_WORDS:
            found["note"] = f"Only the first {MAX_QUERY_WORDS} words of the query were used."
        elif not allowed:
            found["note"] = "Try other words for the kind of thing."
        return found

    def describe_tool(
        self,
        name: Name,
        ctx: Context,
        argument: Annotated[str | None, "To see all of just one, such as body.status."] = None,
    ) -> str:
        """Give a tool's description and arguments."""
        return describe(_as_listed([self._find_visible(name, ctx)], ctx)[0], argument)

    # These two run nothing. They return the params of the real call, for `redirected`.

    def run_tool(self, name: Name, ctx: Context, arguments: Arguments = None) -> Any:
        """Run a tool that only reads."""
        return {"name": self._find_visible(name, ctx).name, "arguments": arguments or {}}

    def run_write_tool(self, name: Name, ctx: Context, arguments: Arguments = None) -> Any:
        """Run a tool that may create, change or delete something."""
        return {"name": self._find_visible(name, ctx).name, "arguments": arguments or {}}

    def _find_visible(self, name: str, ctx: Context) -> Entry:
        """Return the tool of that name, if this caller may see it. Raises ToolError."""
        entry = self._catalog.find_listed(name, ctx)
        if entry is None or not _not_hidden([entry], ctx):
            raise ToolError(f"There is no tool {name!r:.200}. Look for one with find_tools.")
        return entry


def _is_read_only(entry: Entry) -> bool:
    return object_at(entry.outline, "annotations").get("readOnlyHint") is True


def _as_listed(entries: list[Entry], ctx: Context) -> list[Json]:
    """Return the entries' listings as `tools/list` would: extensions may hide or change some."""
    request = ExtensionRequest("tools/list", {}, ctx)
    listings = {"tools": copy_of_listings([entry.listing for entry in entries])}
    chain = tuple(ctx.call.service.registry.wrappers)
    return list(run_chain(chain, request, lambda params: listings).get("tools", ()))


def _not_hidden(entries: list[Entry], ctx: Context) -> list[Entry]:
    """Return the entries that no extension hides from this caller."""
    if not (entries and ctx.call.service.registry.wrappers):
        return entries
    names = {listing.get("name") for listing in _as_listed(entries, ctx)}
    return [entry for entry in entries if entry.name in names]


def _search_result(entry: Entry) -> Json:
    outline = entry.outline
    text = str(outline.get("description") or outline.get("title") or "").partition("\n\n")[0]
    return {
        "name": entry.name,
        "summary": " ".join(text.split())[:_SUMMARY_LENGTH],
        "run_with": "run_tool" if _is_read_only(entry) else "run_write_tool",
    }
