"""The four tools that stand for a long list of others."""

from __future__ import annotations

from typing import Annotated, Any, Optional

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.rpc.extension import ExtensionRequest, run_chain
from mcpgreen.schema.field import Field
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.sources import RESULT_FOR_A_MODEL, Entry, ForwardedEntry, Invocation
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.search.describing import describe
from mcpgreen.server.search.ranking import MOST_WORDS, rank
from mcpgreen.server.search.words import split

_READ_ONLY = {"readOnlyHint": True}
_SUMMARY_LENGTH = 200
_CANDIDATES = 200
Name = Annotated[str, "The tool's name, from find_tools."]
Arguments = Annotated[Optional[dict[str, Any]], "Its arguments, as describe_tool gives them."]


class Search:
    """Finds, describes and runs a catalog's tools. Each can still be called by its own name."""

    def __init__(self, catalog: Catalog[Tool]) -> None:
        self._catalog = catalog
        self.tools: dict[str, Entry] = {}
        for function in (self.find_tools, self.describe_tool, self.run_tool, self.run_write_tool):
            hints = {"readOnlyHint": False} if function == self.run_write_tool else _READ_ONLY
            tool = self.tools[function.__name__] = Tool(function, annotations=hints)
            tool.in_frameworks, tool.usual_result_bytes = False, RESULT_FOR_A_MODEL

    def short_list(self, ctx: Context, most: int) -> list[Entry] | None:
        """Return what to list in place of the tools, if there are more than `most`."""
        catalog, sources = self._catalog, self._catalog.sources()
        if catalog.count(ctx, most) <= most:
            return None
        at_hand = (entry for source in sources for entry in source.at_hand(ctx))
        others = [each for each in (*catalog.own_entries(ctx), *at_hand) if each.lists_for(ctx)]
        writes = any(source.may_write for source in sources) or not all(map(_reads, others))
        ours = [each for name, each in self.tools.items() if writes or name != "run_write_tool"]
        pinned = [each for each in others if each.pinned]
        return [*(each for each in ours if each.name not in catalog), *pinned]

    def redirected(self, name: str, arguments: Json, ctx: Context) -> Json | None:
        """Return the params of the call that `run_tool` or `run_write_tool` stands for."""
        if name not in ("run_tool", "run_write_tool"):
            return None
        tool = self.tools[name]
        given: Json = tool.run(Invocation("tools/call", name, arguments, ctx))
        return {**ctx.params, **given}

    def require_read_only(self, tool: Entry) -> None:
        """Raise ToolError unless `tool` is marked read-only."""
        if not _reads(tool):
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
        entries = {entry.name: entry for entry in self._catalog.every_entry(ctx)}
        best = rank(query, [entry.outline for entry in entries.values()])[:_CANDIDATES]
        allowed = _allowed([entries[outline["name"]] for outline in best], ctx)
        found: Json = {"tools": [_summary(entry) for entry in allowed[:limit]]}
        if len(allowed) > limit:
            found["has_more"] = True
        if len(split(query)) > MOST_WORDS:
            found["note"] = f"Only the first {MOST_WORDS} words of the query were used."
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
        entry = self._found(name, ctx)
        return describe(_as_listed([entry], ctx)[0], argument)

    # These two only say what to call. See `redirected`.

    def run_tool(self, name: Name, ctx: Context, arguments: Arguments = None) -> Any:
        """Run a tool that only reads."""
        return {"name": self._found(name, ctx).name, "arguments": arguments or {}}

    def run_write_tool(self, name: Name, ctx: Context, arguments: Arguments = None) -> Any:
        """Run a tool that may create, change or delete something."""
        return {"name": self._found(name, ctx).name, "arguments": arguments or {}}

    def _found(self, name: str, ctx: Context) -> Entry:
        entry = self._catalog.find(name, ctx, fall_back=False)
        if isinstance(entry, ForwardedEntry):
            # A mounted server's own extensions may hide it.
            entry = next((e for e in self._catalog.every_entry(ctx) if e.name == name), None)
        if entry is None or not (entry.lists_for(ctx) and _allowed([entry], ctx)):
            raise ToolError(f"There is no tool {name!r:.200}. Look for one with find_tools.")
        return entry


def _reads(entry: Entry) -> bool:
    return object_at(entry.outline, "annotations").get("readOnlyHint") is True


def _as_listed(entries: list[Entry], ctx: Context) -> list[Json]:
    """Pass a list of these through the extensions, which may hide or change some."""
    request = ExtensionRequest("tools/list", {}, ctx)
    listings = {"tools": [dict(entry.listing) for entry in entries]}
    chain = tuple(ctx.call.service.registry.chain)
    return list(run_chain(chain, request, lambda params: listings).get("tools", ()))


def _allowed(entries: list[Entry], ctx: Context) -> list[Entry]:
    if not ctx.call.service.registry.chain:
        return entries
    names = {listing.get("name") for listing in _as_listed(entries, ctx)}
    return [entry for entry in entries if entry.name in names]


def _summary(entry: Entry) -> Json:
    outline = entry.outline
    words = str(outline.get("description") or outline.get("title") or "").partition("\n\n")[0]
    return {
        "name": entry.name,
        "summary": " ".join(words.split())[:_SUMMARY_LENGTH],
        "run_with": "run_tool" if _reads(entry) else "run_write_tool",
    }
