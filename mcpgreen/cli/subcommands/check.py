"""`mcpgreen check`: finds what hosts would reject in a server, and gives a remedy for each.

Lists are read as raw JSON, because the client's own tolerance would hide what is being looked for.
"""

from __future__ import annotations

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Iterator
from time import monotonic
from typing import Any, Literal, NamedTuple

from mcpgreen.cli.subcommands.commandline import (
    BEHIND_A_SEARCH,
    CommandLine,
    wait_for_searchable_tools,
)
from mcpgreen.cli.subcommands.output import LogHandler, ServerNotes, show, show_json, show_on_stderr
from mcpgreen.cli.usage import switch
from mcpgreen.client.client import Client
from mcpgreen.client.core.notifications import NOT_MCP_WARNING
from mcpgreen.client.manager import CONFIG_WARNING
from mcpgreen.client.transports.child import ChildConnection
from mcpgreen.errors import MCPError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import DROPPED_HEADER, is_dropped_by_proxies, mirrors_in
from mcpgreen.protocol.messages import drop_none, value_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.schema.portability.faults import Fault
from mcpgreen.schema.portability.names import LEGAL_TOOL_NAME, PORTABLE_TOOL_NAME
from mcpgreen.schema.portability.tools import portable_input, portable_output
from mcpgreen.schema.validation.patterns import NeedsExtra
from mcpgreen.schema.validation.validator import check_schema

_SKIPPED_OPERATION = re.compile(
    r"Skipped (([A-Z]+ )?/(?!.*which is left out)|\d+ more operations|a '\w+':)"
)
_SLOW_START_SECONDS = 3.0
_MAX_PAGES = 1000
# Each list method but the tools', and the key of the list in its result.
_OTHER_LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Finding(NamedTuple):
    """One problem. An error breaks a host. A warning breaks some, or makes a tool harder to use."""

    severity: Literal["error", "warning"]
    problem: str
    remedy: str


class _ClientWarnings(LogHandler):
    """Keeps the first stray output on the server's stdout, and shows warnings about a config."""

    stray_output: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith(CONFIG_WARNING):
            show_on_stderr(record.getMessage())
        _, found, output = record.getMessage().partition(NOT_MCP_WARNING)
        if found and self.stray_output is None:
            self.stray_output = output


def main(argv: list[str]) -> int:
    """Start a server as a host would. The exit code is 1 if anything would break one."""
    line = CommandLine(
        argv,
        "check",
        "",
        "Start a server as a host would, and say what is wrong.",
        {"--strict": switch("fail on warnings too")},
    )
    warnings = _ClientWarnings()
    server_notes = ServerNotes()
    summary, findings = _check_server(line.client(as_a_host=True))
    if warnings.stray_output is not None:
        findings.insert(
            0,
            Finding(
                "error",
                f"There is noise on stdout: {warnings.stray_output}",
                "Send logs and prints to stderr: stdout is for MCP frames alone.",
            ),
        )
    notes = []
    for note in server_notes.lines:
        if _SKIPPED_OPERATION.match(note):
            findings.append(Finding("warning", note, "Mend it, or leave it out with --except."))
        elif note.startswith("Going on without"):
            findings.append(Finding("warning", note, "Mend its entry, or disable it."))
        else:
            notes.append(note)
    failed = any(line.args.strict or finding.severity == "error" for finding in findings)
    if line.args.json:
        show_json(
            drop_none(
                ok=not failed,
                findings=[finding._asdict() for finding in findings],
                notes=notes or None,
            )
        )
    else:
        show(summary)
        for finding in findings:
            show(f"\n{finding.severity}: {finding.problem}\n  Remedy: {finding.remedy}")
        for note in notes:
            show(f"note: {note}")
        if not findings:
            print("Nothing that a host would trip over.")
    return 1 if failed else 0


def _check_server(client: Client) -> tuple[str, list[Finding]]:
    """Connect, read the lists and close. Returns a line about the server, and the findings."""
    started_at = monotonic()
    try:
        client.connect()
    except MCPError as error:
        client.close()
        remedy = "Run its command yourself. A host gives it few variables, and any folder."
        return f"{client.name} did not start.", [Finding("error", str(error), remedy)]
    seconds = monotonic() - started_at
    session = client.connector.connected()
    findings = []
    if seconds > _SLOW_START_SECONDS:
        findings.append(
            Finding(
                "warning",
                f"Slow start: {seconds:.1f} s to its first answer.",
                "Import heavy modules and connect on first use; install it before the host starts.",
            )
        )
    try:
        pages = _read_tool_pages(client) if "tools" in session.capabilities else []
    except MCPError as error:
        pages = []
        findings.append(Finding("error", f"tools/list failed: {error}", "A host calls it first."))
    tools = [tool for page in pages for tool in page]
    has_search = False
    try:
        has_search = wait_for_searchable_tools(
            client, [value_at(tool, ("name",)) for tool in tools]
        )
    except MCPError as error:
        findings.append(Finding("error", f"find_tools failed: {error}", "No tool can be found."))
    findings += _check_tools(tools, session.revision)
    if any(pages[1:]):
        findings.append(_paging_warning(f"{len(pages[0])} of its {len(tools)} tools", len(tools)))
    findings += _check_other_lists(client, session.capabilities)
    client.close()
    # So that the log handlers have had every record.
    session.notifications.flush()
    connection = session.connection
    if isinstance(connection, ChildConnection) and connection.needed_signal:
        problem = f"It will not exit when its input ends: it took {connection.needed_signal}."
        findings.append(Finding("error", problem, "Exit at the end of stdin, and on SIGTERM."))
    summary = (
        f"{client.name}: MCP {session.revision.version}, started in {seconds:.2f} s, "
        f"tools: {len(tools)}."
    )
    return f"{summary} {BEHIND_A_SEARCH}" if has_search else summary, findings


def _read_tool_pages(client: Client) -> list[list[Any]]:
    """Return each page of tools. Raises MCPError if the paging is wrong."""
    pages = []
    cursors: list[str] = []
    while len(cursors) < _MAX_PAGES:
        result = client.request("tools/list", {"cursor": cursors[-1]} if cursors else None)
        if not isinstance(result.get("tools"), list):
            raise MCPError("its result has no array of tools.")
        pages.append(result["tools"])
        if result.get("nextCursor") is None:
            return pages
        if not isinstance(result["nextCursor"], str):
            raise MCPError("its nextCursor is not a string.")
        if result["nextCursor"] in cursors:
            break
        cursors.append(result["nextCursor"])
    raise MCPError("its pages never end.")


def _check_other_lists(client: Client, capabilities: Json) -> Iterator[Finding]:
    """Warn of each list of prompts or resources that has more than one page."""
    for method, key in _OTHER_LISTS.items():
        if method.partition("/")[0] in capabilities:
            with contextlib.suppress(MCPError):
                page = client.request(method)
                if page.get("nextCursor") and isinstance(page.get(key), list):
                    yield _paging_warning(f"{len(page[key])} of its {key}", "N")


def _paging_warning(first_page: str, page_size: int | str) -> Finding:
    return Finding(
        "warning",
        f"Some hosts read only the first page of a list, and would see {first_page}.",
        f"List them all in one page. In mcpgreen, raise page_size: --page-size {page_size}.",
    )


def _check_tools(tools: list[Any], revision: Revision) -> Iterator[Finding]:
    """Check the names, descriptions and schemas of tools, as they came off the wire."""
    named = [tool for tool in tools if isinstance(value_at(tool, ("name",)), str)]
    if len(named) < len(tools):
        yield Finding("error", "A tool has no name.", "List each tool as an object with a name.")
    for name, count in Counter(tool["name"] for tool in named).items():
        if count > 1:
            yield Finding("error", f"{count} tools are named {name!r}.", "Give each its own name.")
    name_remedy = "Name it with 1 to 64 of A-Z a-z 0-9 _ -."
    for tool in named:
        name = tool["name"]
        if not LEGAL_TOOL_NAME.fullmatch(name):
            yield Finding("error", f"The tool name {name!r} is not allowed.", name_remedy)
        elif not PORTABLE_TOOL_NAME.fullmatch(name):
            yield Finding("warning", f"Some hosts reject the tool name {name!r}.", name_remedy)
        if not str(tool.get("description") or "").strip():
            yield Finding(
                "warning",
                f"Tool {name!r} has no description.",
                "Say what it does, as in a docstring: a model chooses tools by that.",
            )
        yield from _check_schemas(tool, revision)


def _check_schemas(tool: Json, revision: Revision) -> Iterator[Finding]:
    """Check that a tool's schemas are valid, and that hosts will accept them."""
    label = f"The input schema of {tool['name']!r}"
    output_label = f"The output schema of {tool['name']!r}"
    schema = tool.get("inputSchema", {})
    try:
        check_schema(schema, label)
        if tool.get("outputSchema") is not None:
            check_schema(tool["outputSchema"], output_label, revision.structures_any_result)
    except NeedsExtra as error:
        # The pattern may well be sound. It is this installation that cannot tell.
        yield Finding("warning", str(error), "Install that, and check again.")
    except ValueError as error:
        yield Finding("error", str(error), "Make it a valid, self-contained schema of an object.")
        return
    with contextlib.suppress(ValueError):
        for header in filter(is_dropped_by_proxies, mirrors_in(schema)):
            yield Finding("warning", f"{label} asks for the header {header}.", DROPPED_HEADER)
    yield from _findings_of(portable_input(schema).faults, label)
    if tool.get("outputSchema") is not None:
        yield from _findings_of(portable_output(tool["outputSchema"])[1], output_label)


def _findings_of(faults: list[Fault], label: str) -> Iterator[Finding]:
    """Say what is valid in the schema called `label`, but rejected by some hosts."""
    for fault in faults:
        problem = f"{label} has {fault.construct}, which some hosts reject."
        yield Finding(fault.severity, problem, fault.remedy)
