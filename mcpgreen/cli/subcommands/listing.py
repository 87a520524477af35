"""`mcpgreen list`: prints a server's tools, resources and prompts."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from typing import Callable, NamedTuple, Union

from mcpgreen.cli.subcommands.commandline import (
    BEHIND_A_SEARCH,
    CommandLine,
    wait_for_searchable_tools,
)
from mcpgreen.cli.subcommands.output import ServerNotes, show, show_json
from mcpgreen.errors import METHOD_NOT_FOUND, CapabilityError, RpcError
from mcpgreen.protocol.listings import PromptInfo, ResourceInfo, ResourceTemplateInfo, ToolInfo
from mcpgreen.protocol.messages import object_at, required_in

_Listing = Union[ToolInfo, ResourceInfo, ResourceTemplateInfo, PromptInfo]
# The heading of each table, by the list's key in `--json`.
_HEADINGS = {
    "tools": "TOOL",
    "resources": "RESOURCE",
    "resourceTemplates": "TEMPLATE",
    "prompts": "PROMPT",
}
_MAX_COLUMN_WIDTH = 44


def main(argv: list[str]) -> int:
    """Print a table for each kind of thing that a server offers."""
    line = CommandLine(argv, "list", "", "Show a server's tools, resources and prompts.")
    notes = ServerNotes()
    with line.client() as client:
        offered = {
            "tools": _list_if_offered(client.tools),
            "resources": _list_if_offered(client.resources),
            "resourceTemplates": _list_if_offered(client.resource_templates),
            "prompts": _list_if_offered(client.prompts),
        }
        has_search = wait_for_searchable_tools(client, [tool.name for tool in offered["tools"]])
        info = client.server_info
        version = client.protocol_version
    if line.args.json:
        lists = {key: [listing.raw for listing in listings] for key, listings in offered.items()}
        output = {"serverInfo": info.raw if info else None, "protocolVersion": version, **lists}
        show_json({**output, "notes": notes.lines} if notes.lines else output)
        return 0
    title = f"{info.name} {info.version}" if info else client.name
    show(f"{title} (MCP {version})")
    for key, listings in offered.items():
        if listings:
            _print_table(_HEADINGS[key], [_make_row(listing) for listing in listings])
    if not any(offered.values()):
        print("It offers nothing.")
    if has_search:
        print(f"\n{BEHIND_A_SEARCH}")
    if notes.lines:
        show("\n" + "\n".join(notes.lines))
    return 0


def _list_if_offered(fetch: Callable[[], Sequence[_Listing]]) -> Sequence[_Listing]:
    """Return what `fetch` lists, or nothing if the server has no such list."""
    try:
        return fetch()
    except (CapabilityError, RpcError) as error:
        if isinstance(error, RpcError) and error.code != METHOD_NOT_FOUND:
            raise
        return []


class _Row(NamedTuple):
    name: str
    arguments: str
    summary: str


def _make_row(listing: _Listing) -> _Row:
    """Describe a listing in one line. Optional arguments are in brackets."""
    summary = " ".join((listing.description or "").strip().partition("\n\n")[0].split())
    if isinstance(listing, ResourceInfo):
        return _Row(listing.uri, "", summary)
    if isinstance(listing, ResourceTemplateInfo):
        return _Row(listing.uri_template, "", summary)
    if isinstance(listing, ToolInfo):
        required = required_in(listing.input_schema)
        arguments = {key: key in required for key in object_at(listing.input_schema, "properties")}
    else:
        arguments = {argument.name: argument.required for argument in listing.arguments}
    names = [name if is_required else f"[{name}]" for name, is_required in arguments.items()]
    return _Row(listing.name, " ".join(names), summary)


def _print_table(heading: str, rows: list[_Row]) -> None:
    """Print rows under a heading. On a terminal, each summary is cut to fit its line."""
    has_arguments = any(row.arguments for row in rows)
    rows = [_Row(heading, "ARGUMENTS", "DESCRIPTION"), *rows]
    name_width = min(max(len(row.name) for row in rows), _MAX_COLUMN_WIDTH)
    arguments_width = min(max(len(row.arguments) for row in rows), _MAX_COLUMN_WIDTH)
    line_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    print()
    for name, arguments, summary in rows:
        start = f"{name:{name_width}}  "
        if has_arguments:
            start += f"{arguments:{arguments_width}}  "
        room = max(line_width - len(start), 20)
        if len(summary) > room:
            summary = summary[: room - 3] + "..."
        show((start + summary).rstrip(" "))
