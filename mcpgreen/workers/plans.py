"""What a worker is told, so that it can find or make a tool and its server.

A worker first looks for its own copy of the server, which importing the program makes. That copy
lacks whatever was done later, such as under `if __name__ == "__main__":`. So each hook, and the
tool's function, also goes as a `Part`: a label to recognise it by, and a pickle to fall back on.
`child/rebuild.py` reads the plans.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, NamedTuple

from mcpgreen import expose, mounts
from mcpgreen.schema.callables import innermost
from mcpgreen.server.context import server_of
from mcpgreen.server.core.service import Service
from mcpgreen.server.settings import Settings
from mcpgreen.workers.origins import ToolOrigin
from mcpgreen.workers.references import MAIN, Global, dumps, globals_holding

# The lifespans of these packages start mounted clients, or list an API. A worker serves neither.
_SERVER_ONLY = (f"{mounts.__name__}.", f"{expose.__name__}.")


class Part(NamedTuple):
    """A function, a class or a framework: its label, and its pickle if it can be pickled."""

    label: str
    pickled: bytes | None


class ServerPlan(NamedTuple):
    """A server, with every hook that runs in a worker."""

    # Tells it from the other servers of its process.
    key: int
    name: str
    version: str
    settings: Settings
    # Loads it afresh, where importing a module would not.
    load: Callable[[], object] | None
    holders: list[Global]
    lifespans: list[Part]
    arounds: list[Part]
    frameworks: list[Part]
    # These two are in step.
    encoded_classes: list[Part]
    encoders: list[Part]


class ToolPlan(NamedTuple):
    """A tool, with what it takes to make it again."""

    name: str
    function: Part
    origin: ToolOrigin
    options: dict[str, Any]


def plan_server(service: Service) -> ServerPlan:
    """Describe a running server as it is now."""
    server, registry = server_of(service), service.registry
    lifespans = [each for each in registry.lifespans if not label_of(each).startswith(_SERVER_ONLY)]
    return ServerPlan(
        key=id(registry),
        name=server.name,
        version=server.version,
        settings=server.settings,
        load=server.internals.load_again,
        holders=globals_holding(server),
        lifespans=list(map(part_of, lifespans)),
        arounds=list(map(part_of, registry.arounds)),
        frameworks=list(map(part_of, registry.frameworks)),
        encoded_classes=list(map(part_of, registry.encoders)),
        encoders=list(map(part_of, registry.encoders.values())),
    )


def part_of(value: object) -> Part:
    """Describe a function, a class or a framework. That it cannot be pickled may not matter."""
    with contextlib.suppress(Exception):
        return Part(label_of(value), dumps(value, finds_globals=True))
    return Part(label_of(value), None)


def label_of(value: object) -> str:
    """Name a function, a class or an object's class, in the same way in both processes."""
    inner = innermost(value)
    named = inner if hasattr(inner, "__qualname__") else type(inner)
    module = str(getattr(named, "__module__", None))
    return f"{module.replace(MAIN, '__main__')}.{named.__qualname__}"
