"""What hosts reject in a list of tools, each with its remedy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.quick import type_names
from mcpgreen.schema.validator import check_schema, subschemas

ERROR, WARNING = "error", "warning"
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Finding(NamedTuple):
    """An error breaks a host. A warning breaks some, or makes the tool harder to use."""

    severity: str
    problem: str
    remedy: str


def review_tools(tools: list[Any]) -> Iterator[Finding]:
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
        yield from _review_schemas(tool)


def _review_name(name: str) -> Iterator[Finding]:
    remedy = "Name it with 1 to 64 of A-Z a-z 0-9 _ -."
    if not _LEGAL_NAME.fullmatch(name):
        yield Finding(ERROR, f"The tool name {name!r} is not allowed.", remedy)
    elif not _PORTABLE_NAME.fullmatch(name):
        yield Finding(WARNING, f"Some hosts reject the tool name {name!r}.", remedy)


def _review_schemas(tool: Json) -> Iterator[Finding]:
    label, schema = f"The input schema of {tool['name']!r}", tool.get("inputSchema", {})
    try:
        check_schema(schema, label)
        if tool.get("outputSchema") is not None:
            check_schema(tool["outputSchema"], f"The output schema of {tool['name']!r}")
    except ValueError as error:
        yield Finding(ERROR, str(error), "Make it a valid, self-contained schema of an object.")
        return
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
        if isinstance(field, dict) and {"type": "null"} in field.get("anyOf", ()):
            yield WARNING, f"anyOf with null in {name!r}", "Give the plain type; do not require it."
