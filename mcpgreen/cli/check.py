"""`mcpgreen check`: what hosts reject in a server, each with its remedy."""

from __future__ import annotations

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

from mcpgreen.cli.catalog import wait_for_the_catalog
from mcpgreen.cli.logs import LogReader, Skips, say
from mcpgreen.cli.reach import CommandLine
from mcpgreen.cli.terminal import show_json
from mcpgreen.client.client import Client
from mcpgreen.client.core.notifications import NOISE
from mcpgreen.client.manager import CONFIG_WARNING
from mcpgreen.client.transports.child import ChildConnection
from mcpgreen.errors import MCPError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import DROPPED_HEADER, is_often_dropped, mirrors_in
from mcpgreen.protocol.messages import object_at, value_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.text import replace_control_chars
from mcpgreen.schema.validation.patterns import NeedsExtra
from mcpgreen.schema.validation.quick import type_names
from mcpgreen.schema.validation.validator import check_schema, subschemas

ERROR, WARNING = "error", "warning"
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SKIPPED_OPERATION = re.compile(r"Skipped (([A-Z]+ )?/(?!.*which is left out)|\d+ more operations)")
_SLOW_START_SECONDS = 3.0
_MAX_PAGES = 1000
_OTHER_LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Finding(NamedTuple):
    """An error breaks a host. A warning breaks some, or makes the tool harder to use."""

    severity: str
    problem: str
    remedy: str


class _NoiseCollector(LogReader):
    """Keeps the first stray output on the server's stdout, and shows warnings about a config."""

    first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith(CONFIG_WARNING):
            say(record.getMessage())
        _, found, noise = record.getMessage().partition(NOISE)
        if found and self.first is None:
            self.first = noise


def main(argv: list[str]) -> int:
    """Start a server as a host would. The exit code is 1 if anything would break one."""
    line = CommandLine("check", "", "Start a server as a host would, and say what is wrong.")
    line.parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    args = line.parse(argv)
    noise, skips = _NoiseCollector(), Skips()
    summary, findings = _examine(line.client(as_a_host=True))
    if noise.first is not None:
        remedy = "Send logs and prints to stderr: stdout is for MCP frames alone."
        findings.insert(0, Finding(ERROR, f"There is noise on stdout: {noise.first}", remedy))
    notes = []
    for said in skips.lines:
        if _SKIPPED_OPERATION.match(said):
            findings.append(Finding(WARNING, said, "Mend it, or leave it out with --except."))
        elif said.startswith("Going on without"):
            findings.append(Finding(WARNING, said, "Mend its entry, or disable it."))
        else:
            notes.append(said)
    failed = any(args.strict or finding.severity == ERROR for finding in findings)
    if args.json:
        verdict = {"ok": not failed, "findings": [each._asdict() for each in findings]}
        show_json({**verdict, "notes": notes} if notes else verdict)
        return int(failed)
    print(replace_control_chars(summary))
    for finding in findings:
        print(
            replace_control_chars(
                f"\n{finding.severity}: {finding.problem}\n  Remedy: {finding.remedy}"
            )
        )
    for note in notes:
        print(replace_control_chars(f"note: {note}"))
    if not findings:
        print("Nothing that a host would trip over.")
    return int(failed)


def _examine(client: Client) -> tuple[str, list[Finding]]:
    findings, started_at = [], monotonic()
    try:
        client.connect()
    except MCPError as error:
        remedy = "Run its command yourself. A host gives it few variables, and any folder."
        client.close()
        return f"{client.name} did not start.", [Finding(ERROR, str(error), remedy)]
    took, session = monotonic() - started_at, client.connector.connected()
    if took > _SLOW_START_SECONDS:
        remedy = "Import heavy modules and connect on first use; install it before the host starts."
        findings.append(Finding(WARNING, f"Slow start: {took:.1f} s to its first answer.", remedy))
    pages = []
    try:
        pages = _pages_of_tools(client) if "tools" in session.capabilities else []
    except MCPError as error:
        findings.append(Finding(ERROR, f"tools/list failed: {error}", "A host calls it first."))
    tools = [tool for page in pages for tool in page]
    try:
        wait_for_the_catalog(client, [value_at(tool, ("name",)) for tool in tools])
    except MCPError as error:
        findings.append(Finding(ERROR, f"find_tools failed: {error}", "No tool can be found."))
    findings += _review_tools(tools, session.revision)
    if any(pages[1:]):
        findings.append(_paged("tools", f"{len(pages[0])} of its {len(tools)}", len(tools)))
    findings += _review_other_lists(client, session.capabilities)
    client.close()
    session.notifications.catch_up()
    if isinstance(session.connection, ChildConnection) and session.connection.needed_signal:
        problem = (
            f"It will not exit when its input ends: it took {session.connection.needed_signal}."
        )
        findings.append(Finding(ERROR, problem, "Exit at the end of stdin, and on SIGTERM."))
    version = session.revision.version
    return f"{client.name}: MCP {version}, started in {took:.2f} s, tools: {len(tools)}.", findings


def _pages_of_tools(client: Client) -> list[list[Any]]:
    """List without the client's own tolerance, which would hide what we are looking for."""
    pages: list[list[Any]] = []
    cursors: list[Any] = []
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


def _review_other_lists(client: Client, capabilities: Json) -> Iterator[Finding]:
    for method, kind in _OTHER_LISTS.items():
        try:
            page = client.request(method) if method.partition("/")[0] in capabilities else {}
        except MCPError:
            continue
        if page.get("nextCursor") and isinstance(page.get(kind), list):
            yield _paged(kind, f"{len(page[kind])} of its", "N")


def _paged(kind: str, share: str, size: object) -> Finding:
    return Finding(
        WARNING,
        f"Some hosts read only the first page of a list, and would see {share} {kind}.",
        f"List them all in one page. In mcpgreen, raise page_size: --page-size {size}.",
    )


def _review_tools(tools: list[Any], revision: Revision) -> Iterator[Finding]:
    """Look over tools as they came off the wire."""
    named = [tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    if len(named) < len(tools):
        yield Finding(ERROR, "A tool has no name.", "List each tool as an object with a name.")
    for name, count in Counter(tool["name"] for tool in named).items():
        if count > 1:
            yield Finding(ERROR, f"{count} tools are named {name!r}.", "Give each its own name.")
    for tool in named:
        yield from _review_name(tool["name"])
        if not str(tool.get("description") or "").strip():
            yield Finding(
                WARNING,
                f"Tool {tool['name']!r} has no description.",
                "Say what it does, as in a docstring: a model chooses tools by that.",
            )
        yield from _review_schemas(tool, revision)


def _review_name(name: str) -> Iterator[Finding]:
    remedy = "Name it with 1 to 64 of A-Z a-z 0-9 _ -."
    if not _LEGAL_NAME.fullmatch(name):
        yield Finding(ERROR, f"The tool name {name!r} is not allowed.", remedy)
    elif not _PORTABLE_NAME.fullmatch(name):
        yield Finding(WARNING, f"Some hosts reject the tool name {name!r}.", remedy)


def _review_schemas(tool: Json, revision: Revision) -> Iterator[Finding]:
    label, schema = f"The input schema of {tool['name']!r}", tool.get("inputSchema", {})
    try:
        check_schema(schema, label)
        if tool.get("outputSchema") is not None:
            output_label = f"The output schema of {tool['name']!r}"
            check_schema(tool["outputSchema"], output_label, revision.any_structure)
    except NeedsExtra as error:
        # The pattern may well be sound. It is this installation that cannot tell.
        yield Finding(WARNING, str(error), "Install that, and check again.")
    except ValueError as error:
        yield Finding(ERROR, str(error), "Make it a valid, self-contained schema of an object.")
        return
    with contextlib.suppress(ValueError):
        for header in filter(is_often_dropped, mirrors_in(schema)):
            yield Finding(WARNING, f"{label} asks for the header {header}.", DROPPED_HEADER)
    faults = [fault for node in subschemas(schema) for fault in _faults(node, node is schema)]
    for severity, problem, remedy in dict.fromkeys(faults):
        yield Finding(severity, f"{label} has {problem}, which some hosts reject.", remedy)


def _faults(node: Json, is_root: bool) -> Iterator[tuple[str, str, str]]:
    types = type_names(node) if isinstance(node.get("type"), (str, list)) else []
    if is_root and node.keys() & {"anyOf", "oneOf", "allOf"}:
        yield ERROR, "a union at its top level", "Use one object with optional properties."
    if "array" in types and "items" not in node:
        yield ERROR, "an array with no items", 'Add "items", even if only {}.'
    if "object" in types and "properties" not in node:
        yield WARNING, "an object with no properties", 'Add "properties", even if only {}.'
    if "$ref" in node:
        yield WARNING, "a $ref", "Inline it, unless the type is recursive."
    for name, field in object_at(node, "properties").items():
        options = value_at(field, ("anyOf",))
        if isinstance(options, list) and {"type": "null"} in options:
            yield WARNING, f"anyOf with null in {name!r}", "Give the plain type; do not require it."
