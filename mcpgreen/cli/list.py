"""`mcpgreen list`."""

from __future__ import annotations

import shutil
import sys
from typing import Any

from mcpgreen.cli.catalog import wait_for_the_catalog
from mcpgreen.cli.logs import Skips
from mcpgreen.cli.reach import CommandLine
from mcpgreen.cli.terminal import show_json
from mcpgreen.client.client import Client
from mcpgreen.errors import METHOD_NOT_FOUND, CapabilityError, RpcError
from mcpgreen.protocol.listings import PromptInfo, ResourceInfo, ToolInfo
from mcpgreen.protocol.messages import object_at, required_in
from mcpgreen.protocol.text import replace_control_chars

_SECTIONS = {
    "tools": ("TOOL", Client.tools),
    "resources": ("RESOURCE", Client.resources),
    "resourceTemplates": ("TEMPLATE", Client.resource_templates),
    "prompts": ("PROMPT", Client.prompts),
}
_WIDEST_COLUMN = 44


def main(argv: list[str]) -> int:
    """Print a table of what a server offers."""
    line = CommandLine("list", "", "Show a server's tools, resources and prompts.")
    args = line.parse(argv)
    skips = Skips()
    with line.client() as client:
        offered = {key: _fetch(client, fetch) for key, (_, fetch) in _SECTIONS.items()}
        wait_for_the_catalog(client, [tool.name for tool in offered["tools"]])
        info, version = client.server_info, client.protocol_version
    if args.json:
        lists = {key: [entry.raw for entry in entries] for key, entries in offered.items()}
        notes = {"notes": skips.lines} if skips.lines else {}
        show_json({"serverInfo": info and info.raw, "protocolVersion": version, **lists, **notes})
        return 0
    title = f"{info.name} {info.version}" if info else client.name
    print(replace_control_chars(f"{title} (MCP {version})"))
    for key, entries in offered.items():
        if entries:
            _print_table([(_SECTIONS[key][0], "ARGUMENTS", "DESCRIPTION"), *map(_row, entries)])
    if not any(offered.values()):
        print("It offers nothing.")
    if skips.lines:
        print("", *map(replace_control_chars, skips.lines), sep="\n")
    return 0


def _fetch(client: Client, fetch: Any) -> list[Any]:
    try:
        return fetch(client)  # type: ignore[no-any-return]
    except CapabilityError:
        return []
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []


def _row(entry: Any) -> tuple[str, str, str]:
    arguments: dict[str, bool] = {}
    if isinstance(entry, ToolInfo):
        name, required = entry.name, required_in(entry.input_schema)
        arguments = {key: key in required for key in object_at(entry.input_schema, "properties")}
    elif isinstance(entry, PromptInfo):
        name, arguments = entry.name, {each.name: each.required for each in entry.arguments}
    else:
        name = entry.uri if isinstance(entry, ResourceInfo) else entry.uri_template
    listed = " ".join(key if needed else f"[{key}]" for key, needed in arguments.items())
    summary = (entry.description or "").strip().partition("\n\n")[0]
    return name, listed, " ".join(summary.split())


def _print_table(rows: list[tuple[str, str, str]]) -> None:
    shown = [0, 1] if any(row[1] for row in rows[1:]) else [0]
    widths = {at: min(max(len(row[at]) for row in rows), _WIDEST_COLUMN) for at in shown}
    limit = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    print()
    for row in rows:
        start = "".join(f"{row[at]:{widths[at]}}  " for at in shown)
        room = max(limit - len(start), 20)
        summary = row[2] if len(row[2]) <= room else row[2][: room - 3] + "..."
        print(replace_control_chars(start + summary).rstrip())
