"""Finds or makes, in a worker, the servers and the tool that `workers/plans.py` describes.

Whichever server is used, it ends up with exactly the hooks in its plan, or the load fails.
"""

from __future__ import annotations

import contextlib
import importlib
import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

from mcpgreen.app import Server, ServerInternals
from mcpgreen.errors import ToolError
from mcpgreen.runtime import fork
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.libraries import instances_of
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.server.context import server_of
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.listeners import Listeners
from mcpgreen.workers import references, wire
from mcpgreen.workers.child.channel import Channel
from mcpgreen.workers.plans import Part, ServerPlan, ToolPlan, label_of
from mcpgreen.workers.remote import RemoteTool

T = TypeVar("T")


class Rebuilder:
    """Loads tools. Each server is started once, when one of its tools is first called."""

    def __init__(self, channel: Channel) -> None:
        self.lifespan_exits = contextlib.ExitStack()
        self._listeners = _forwarding_listeners(channel)
        # By the parent service and the key of the plan, since a server may be mounted twice.
        self._services: dict[tuple[Service | None, int], Service] = {}
        # Mounted servers and what factories returned, which `_search_heap` may yet need to find.
        self._kept_alive: list[object] = []

    def load(self, command: wire.LoadTool) -> tuple[Service, Tool]:
        """Return a tool, and the service of its own server. Raises whatever importing does."""
        with without_serving():
            if command.needs_django and not self._services:
                importlib.import_module("django").setup()
            plans: list[ServerPlan] = pickle.loads(command.server_plans)
            wanted: ToolPlan = pickle.loads(command.tool_plan)
        service = None
        for plan in plans:
            key = (service, plan.key)
            if key not in self._services:
                with without_serving():
                    found = self._find_server(plan, wanted, has_the_tool=plan is plans[-1])
                    server = found or Server(plan.name, version=plan.version)
                    _apply_plan(plan, server)
                self._services[key] = self._start(server.registry, service)
            service = self._services[key]
        assert service is not None
        with without_serving():
            tool = _own_tool(server_of(service), wanted)
            tool = tool or Tool(_unpickle(wanted.function), name=wanted.name, **wanted.options)
        # This is the worker already.
        tool.process = False
        return service, tool

    def _find_server(self, plan: ServerPlan, tool: ToolPlan, has_the_tool: bool) -> Server | None:
        """Return this worker's own copy of a server, if running the program again makes one."""
        if plan.load is not None:
            return cast(Server, plan.load())
        modules = [references.load_module(holder.module) for holder in plan.holders]
        if tool.origin.module is not None:
            references.load_module(tool.origin.module)
        for module, holder in zip(modules, plan.holders):
            # A name that the main block has rebound holds some other server here.
            server = None if references.is_name_guarded(holder) else vars(module).get(holder.name)
            if isinstance(server, Server) and server.name == plan.name:
                return server
        # No module holds it. It may be inside a WSGI application, or mounted on another server.
        needed_tool = tool if has_the_tool and not tool.origin.is_in_a_call else None
        server = None
        if tool.origin.module is not None or self._services:
            server = _search_heap(plan.name, needed_tool)
        if server is None and tool.origin.factory is not None:
            with contextlib.suppress(references.WouldServe):
                self._kept_alive.append(references.load_global(*tool.origin.factory)())
            server = _search_heap(plan.name, needed_tool)
        return server

    def _start(self, registry: Registry, parent: Service | None) -> Service:
        """Run a server's lifespans, and return its service."""
        self._forward_announcements(registry, is_restricted=False)
        # A mounted server starts only if one of its own tools is called.
        self._kept_alive += registry.children
        registry.children = []
        registry.middleware = []
        service = Service(registry, _NoReactor(), parent)
        service.listeners = self._listeners
        self.lifespan_exits.push(service.enter_lifespans())
        return service

    def _forward_announcements(self, registry: Registry, is_restricted: bool) -> None:
        """Send `server.log()` and the like to the real server, for this one and its children."""
        registry.running[self._listeners] = is_restricted
        cast(Server, registry.server).internals.is_worker_copy = True
        for child in registry.children:
            is_child_restricted = is_restricted or child in registry.restricted_children
            self._forward_announcements(child, is_child_restricted)


class _NoReactor(Reactor):
    """A worker has no hub, and schedules nothing. Any attempt to raises AttributeError."""

    def __init__(self) -> None:
        self.generation = fork.generation
        self.is_cooperative = False


def _forwarding_listeners(channel: Channel) -> Listeners:
    """Make listeners that pass what a Server announces on to those in the server's process."""

    def forward(method: str, *arguments: object) -> None:
        channel.send(wire.Announce(method, references.dumps(arguments)))

    listeners = Listeners(_NoReactor())
    for method in ("list_changed", "resource_updated", "log", "elicitation_complete"):
        setattr(listeners, method, partial(forward, method))
    return listeners


@contextlib.contextmanager
def without_serving() -> Iterator[None]:
    """Stop a script that has no `__main__` check at the point where it would start to serve.

    Otherwise each worker would serve, and start workers of its own.
    """

    def stop(*arguments: Any, **options: Any) -> Any:
        raise references.WouldServe

    run, accept = Server.run, ServerInternals.accept
    Server.run = ServerInternals.accept = stop  # type: ignore[method-assign]
    try:
        yield
    finally:
        Server.run, ServerInternals.accept = run, accept  # type: ignore[method-assign]


def _search_heap(name: str, tool: ToolPlan | None) -> Server | None:
    """Return the server that has this name and tool, unless there is none or more than one."""
    named = [each for each in instances_of(Server) if each.name == name]
    matches = [server for server in named if tool is None or _own_tool(server, tool)]
    return matches[0] if len(matches) == 1 else None


def _own_tool(server: Server, plan: ToolPlan) -> Tool | None:
    """Return the tool that this worker's run of the program has registered, if it is the same."""
    tool = None if plan.origin.is_in_a_call else server.tools.get(plan.name)
    if tool is None or not isinstance(tool.process_runner, RemoteTool):
        return None
    # The server may since have replaced it by the same method of another object, or the like.
    # There is no statement if this worker has called the factory or the lifespan itself.
    statement = tool.process_runner.origin.statement
    is_same = statement == plan.origin.statement or (statement is None and plan.origin.is_repeated)
    return tool if is_same and label_of(tool.fn) == plan.function.label else None


def _apply_plan(plan: ServerPlan, server: Server) -> None:
    """Give this worker's server the settings and the hooks of the real one."""
    registry = server.registry
    registry.lifespans = _resolve(plan.lifespans, registry.lifespans)
    registry.arounds = _resolve(plan.arounds, registry.arounds)
    registry.frameworks = _resolve(plan.frameworks, registry.frameworks)
    classes = _resolve(plan.encoded_classes, registry.encoders)
    registry.encoders = dict(zip(classes, _resolve(plan.encoders, registry.encoders.values())))
    server.settings = plan.settings


def _resolve(parts: list[Part], own: Iterable[T]) -> list[T]:
    """Return, for each part, the next of the worker's `own` that has its label, or else a copy."""
    by_label: dict[str, list[T]] = {}
    for each in own:
        by_label.setdefault(label_of(each), []).append(each)
    return [
        by_label[part.label].pop(0) if by_label.get(part.label) else _unpickle(part)
        for part in parts
    ]


def _unpickle(part: Part) -> Any:
    """Load a part, or report it and raise ToolError if the server could not pickle it."""
    if part.pickled is not None:
        return pickle.loads(part.pickled)
    report(
        f"A worker process needs {part.label}, and can neither import nor copy it. Define it, and "
        "any object that it belongs to, at the top level of a module."
    )
    raise ToolError(f"A worker process could not load {part.label}. The server's log says why.")
