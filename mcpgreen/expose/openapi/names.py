"""Names the tools of an API's operations."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.portability.names import portable_tool_names

if TYPE_CHECKING:
    from mcpgreen.expose.openapi.routes import ApiRoute


def tool_name(operation: Json, method: str, path: str) -> str:
    """Name a tool by its operationId, or else by its method and path."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", str(operation.get("operationId") or ""))
    if not name.strip("_"):
        name = re.sub(r"[^A-Za-z0-9]+", "_", f"{method}_{path}").strip("_")
    return name[:120]


def distinct_name(stem: str, taken: dict[str, int]) -> str:
    """Return `stem`, with a number if it is in `taken`, which maps names to their last number."""
    name = stem
    while name in taken:
        taken[stem] += 1
        name = f"{stem}_{taken[stem]}"
    taken[name] = 1
    return name


def with_portable_names(routes: list[ApiRoute]) -> list[ApiRoute]:
    """Rename the routes whose names some hosts refuse. Give it all of an API's, served or not."""
    names = portable_tool_names(route.name for route in routes if not route.problem)
    return [route if route.problem else route._replace(name=names[route.name]) for route in routes]
