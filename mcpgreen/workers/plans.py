"""What a worker is told, so that it can find or make a tool and its server.

A worker first looks for its own copy of the server, which importing the program makes. That copy
lacks whatever was done later, such as under `if __name__ == "__main__":`. So each hook, and the
tool's function, also goes as a `Part`: a label to recognise it by, and a pickle to fall back on.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any, Callable, NamedTuple, Protocol

from mcpgreen.runtime.scope import current_scope
from mcpgreen.schema.callables import innermost
from mcpgreen.schema.hints import read_signature
from mcpgreen.server.core.registry import Registry, ServerInfo
from mcpgreen.server.settings import Settings
from mcpgreen.workers.mainscript import is_line_guarded
from mcpgreen.workers.references import MAIN, Address, address_of, dumps, holders_of

# The lists of a Registry that a worker needs.
HOOKS = ("lifespans", "arounds", "frameworks")

# What loads a command's target, and what runs lifespans. A worker does both again.
_REPEATED = ("mcpgreen.cli.", "mcpgreen.server.core.service", "mcpgreen.workers.child.")
_FACTORY = re.compile(r"_?(create|make|build)(_\w+)?")


class Part(NamedTuple):
    """A function's label, and its pickle if it can be pickled."""

    label: str
    pickled: bytes | None


class Origin(NamedTuple):
    """What was running when a tool was made."""

    # The innermost module that was being imported.
    module: Address | None
    # The outermost function named like `create_app`, if it was called with no arguments.
    factory: tuple[Address, str] | None
    is_in_a_call: bool
    # The name and line of the innermost module that was running, the main script included.
    statement: tuple[str, int] | None
    # Whether a worker runs that code too, and so needs no copy of the function.
    is_repeated: bool


class PlannedServer(ServerInfo, Protocol):
    """What a plan needs of a Server."""

    registry: Registry

    @property
    def load_again(self) -> Callable[[], object] | None:
        """Loads the server afresh, where importing a module would not."""


class ServerPlan(NamedTuple):
    """A server. `load` is the pickle of a function that loads it, and `holders` name it."""

    key: int
    name: str
    version: str
    settings: Settings
    load: bytes | None
    holders: list[tuple[Address, str]]
    hooks: dict[str, list[Part]]
    # Each class, and its encoder.
    encoders: list[tuple[Part, Part]]


class ToolPlan(NamedTuple):
    """A tool, with what it takes to make it again."""

    name: str
    function: Part
    origin: Origin
    options: dict[str, Any]


def plan_server(server: PlannedServer) -> ServerPlan:
    """Describe a server as it is now."""
    registry, load = server.registry, server.load_again
    return ServerPlan(
        id(registry),
        server.name,
        server.version,
        server.settings,
        None if load is None else dumps(load),
        holders_of(server),
        {name: list(map(part_of, _for_workers(getattr(registry, name)))) for name in HOOKS},
        [(part_of(kind), part_of(fn)) for kind, fn in registry.encoders.items()],
    )


def is_django_set_up() -> bool:
    """Whether a worker should set Django up first, so that it can import models."""
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    return apps is not None and apps.ready and "DJANGO_SETTINGS_MODULE" in os.environ


def is_django_testing() -> bool:
    """Whether a test runner has swapped Django's databases and mail, which a worker would not."""
    # Django has no public sign of it. `mail.outbox` is also there with the locmem backend.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def part_of(fn: Any) -> Part:
    """Describe a function."""
    with contextlib.suppress(Exception):
        return Part(label_of(fn), dumps(fn, finds_globals=True))
    return Part(label_of(fn), None)


def label_of(fn: Any) -> str:
    """Name a function in the same way in both processes."""
    inner = innermost(fn)
    named = inner if hasattr(inner, "__qualname__") else type(inner)
    module = str(getattr(named, "__module__", None))
    return f"{module.replace(MAIN, '__main__')}.{named.__qualname__}"


def find_origin() -> Origin:
    """Say what is running now."""
    frame, module, factory = inspect.currentframe(), None, None
    is_repeated = False
    while frame is not None and frame.f_code.co_name != "<module>":
        is_repeated |= str(frame.f_globals.get("__name__")).startswith(_REPEATED)
        factory = _as_factory(frame) or factory
        frame = frame.f_back
    statement = None
    if frame is not None and (address := address_of(name := str(frame.f_globals.get("__name__")))):
        module, statement = None if name == "__main__" else address, (address[0], frame.f_lineno)
        is_repeated |= module is not None or not is_line_guarded(address[1] or "", frame.f_lineno)
    is_in_a_call = current_scope.get() is not None
    is_repeated = (is_repeated or factory is not None) and not is_in_a_call
    return Origin(module, factory, is_in_a_call, statement, is_repeated)


def _as_factory(frame: FrameType) -> tuple[Address, str] | None:
    name, module = frame.f_code.co_name, str(frame.f_globals.get("__name__"))
    fn = getattr(sys.modules.get(module), name, None) if _FACTORY.fullmatch(name) else None
    if not inspect.isfunction(fn) or fn.__code__ is not frame.f_code:
        return None
    parameters, address = read_signature(fn).parameters.values(), address_of(module)
    if address and all(frame.f_locals.get(each.name) is each.default for each in parameters):
        return address, name
    return None


def _for_workers(hooks: Iterable[Any]) -> list[Any]:
    # Mounted clients stay with the server. Each worker would otherwise start them all again.
    return [hook for hook in hooks if not label_of(hook).startswith("mcpgreen.mounts.")]
