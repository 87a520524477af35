"""Sees which tools a call reaches through the search that an mcpgreen server offers."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import value_at

# The search's tools that take another's name, and whether they run it.
_NAMING_TOOLS = {"run_tool": True, "run_write_tool": True, "describe_tool": False}


class Use(NamedTuple):
    """A tool that a call runs or describes. Its name and arguments may be of any type."""

    name: Any
    arguments: Any
    # What the gateways on the way put before the name.
    prefix: str = ""
    is_run: bool = True


def uses_in(params: Json) -> list[Use]:
    """Return the tool that a call names, then the one that it names in turn, and so on."""
    uses = [Use(params.get("name"), params.get("arguments"))]
    while (named := _named_by(uses[-1])) is not None:
        uses.append(named)
    return uses


def prefix_before(name: str, tool: str) -> str | None:
    """Return the prefix under which `name` is that tool of a search, or None if it is not."""
    return name.removesuffix(tool) if name.endswith(tool) else None


def with_matches_changed(result: Json, change: Callable[[Json], Json]) -> Json:
    """Return a result of `find_tools`, with `change` applied to its data and to its text."""
    changed = dict(result)
    if isinstance(result.get("structuredContent"), dict):
        changed["structuredContent"] = change(result["structuredContent"])
    if isinstance(result.get("content"), list):
        changed["content"] = [_changed_block(block, change) for block in result["content"]]
    return changed


def _changed_block(block: Any, change: Callable[[Json], Json]) -> Any:
    found = _as_an_object(value_at(block, ("text",)))
    return {**block, "text": encode(change(found)).decode()} if "tools" in found else block


def _named_by(use: Use) -> Use | None:
    if not (use.is_run and isinstance(use.name, str)):
        return None
    for tool, runs in _NAMING_TOOLS.items():
        prefix = prefix_before(use.name, tool)
        if prefix is None:
            continue
        arguments = _as_an_object(use.arguments)
        if use.arguments and not arguments:
            # The server may make more of it than we do.
            return Use(None, None)
        if "name" in arguments:
            return Use(arguments["name"], arguments.get("arguments"), use.prefix + prefix, runs)
    return None


def _as_an_object(value: Any) -> Json:
    """A server takes an object's JSON text in its place, since models send that."""
    if isinstance(value, str):
        try:
            value = decode(value.strip().encode("utf-8", "replace"))
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}
