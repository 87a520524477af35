"""Finds or makes, in a worker, the servers and the tool that plans describe."""

from __future__ import annotations

import contextlib
import gc
import importlib
import pickle
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

from gevent import monkey

from mcpgreen.app import Server
from mcpgreen.errors import ToolError
from mcpgreen.runtime import fork
from mcpgreen.runtime.diagnostics import report
from mcpgreen.server.context import server_of
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.tools import Tool
from mcpgreen.workers.child.channel import Channel
from mcpgreen.workers.plans import Part, ServerPlan, ToolPlan, label_of
from mcpgreen.workers.references import WouldServe, dumps, find, module_at
from mcpgreen.workers.remote import RemoteTool


class Rebuilder:
    """Loads tools. Each server is started once, when one of its tools is first called."""

    def __init__(self, channel: Channel) -> None:
        self._listeners: Any = _Listeners(channel)
        self._services: dict[tuple[int, ...], Service] = {}
        # Keeps mounted servers and what factories returned alive, for `_find` to come across.
        self._kept: list[Any] = []
        self.clean_up = contextlib.ExitStack()

    def load(self, servers: bytes, tool: bytes, needs_django: bool) -> tuple[Service, Tool]:
        """Return a tool, and the service of the last of a row of mounted servers."""
        with only_importing():
            if needs_django and not self._services:
                importlib.import_module("django").setup()
            plans: list[ServerPlan] = pickle.loads(servers)
            wanted: ToolPlan = pickle.loads(tool)
        service = None
        for depth, plan in enumerate(plans, 1):
            row = tuple(each.key for each in plans[:depth])
            if row not in self._services:
                with only_importing():
                    server = self._server(plan, wanted, depth == len(plans))
                self._services[row] = self._start(server.registry, service)
            service = self._services[row]
        assert service is not None
        with only_importing():
            found = _own_tool(server_of(service), wanted)
            if found is None:
                found = Tool(_unpickle(wanted.function), name=wanted.name, **wanted.options)
        # This is the worker, and the server has let the caller in.
        found.process, found.access = False, None
        return service, found

    def _server(self, plan: ServerPlan, tool: ToolPlan, has_the_tool: bool) -> Server:
        server = self._find(plan, tool, has_the_tool) or Server(plan.name, version=plan.version)
        for name, parts in plan.hooks.items():
            own = list(getattr(server.registry, name))
            setattr(server.registry, name, [_take(own, part) for part in parts])
        kinds, encoders = list(server.registry.encoders), list(server.registry.encoders.values())
        server.registry.encoders = {
            _take(kinds, kind): _take(encoders, encoder) for kind, encoder in plan.encoders
        }
        server.settings = plan.settings
        return server

    def _find(self, plan: ServerPlan, tool: ToolPlan, has_the_tool: bool) -> Server | None:
        if plan.load is not None:
            return pickle.loads(plan.load)()  # type: ignore[no-any-return]
        held = [getattr(module_at(*address), name, None) for address, name in plan.holders]
        if tool.origin.module is not None:
            module_at(*tool.origin.module)
        for server in held:
            if isinstance(server, Server) and server.name == plan.name:
                return server

        def only_match() -> Server | None:
            matches = [
                each
                for each in gc.get_objects()
                if issubclass(type(each), Server)
                and each.name == plan.name
                and (not has_the_tool or tool.origin.is_in_a_call or _own_tool(each, tool))
            ]
            return matches[0] if len(matches) == 1 else None

        if (tool.origin.module or self._services) and (server := only_match()) is not None:
            return server
        if tool.origin.factory is None:
            return None
        with contextlib.suppress(WouldServe):
            self._kept.append(find(*tool.origin.factory)())
        return only_match()

    def _start(self, registry: Registry, parent: Service | None) -> Service:
        self._hear(registry)
        # A mounted server starts only if one of its own tools is called.
        self._kept += registry.children
        registry.children = []
        registry.middleware = []
        no_reactor: Any = SimpleNamespace(generation=fork.generation, green=False)
        service = Service(registry, no_reactor, parent=parent)
        service.listeners = self._listeners
        self.clean_up.push(service.enter_lifespans())
        return service

    def _hear(self, registry: Registry, is_guarded: bool = False) -> None:
        registry.running[self._listeners] = is_guarded
        cast(Server, registry.server).is_worker_copy = True
        for mounted in registry.children:
            self._hear(mounted, is_guarded or mounted in registry.restricted_children)


class _Listeners:
    """Stands for the server's `Listeners`, and passes each call on to them."""

    def __init__(self, channel: Channel) -> None:
        self.generation = fork.generation
        self._channel = channel

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: self._channel.send(("tell", method, dumps(arguments)))


def stay_unpatched() -> None:
    """Disable `patch_all`, which the server's program may call as this worker imports it."""
    monkey.patch_all = lambda *_, **__: None


@contextlib.contextmanager
def only_importing() -> Iterator[None]:
    """Stop a script that has no `__main__` check at the point where it would start to serve."""

    def stop(*arguments: Any, **options: Any) -> None:
        raise WouldServe

    originals = {name: getattr(Server, name) for name in ("run", "accept")}
    for name in originals:
        setattr(Server, name, stop)
    try:
        yield
    finally:
        for name, original in originals.items():
            setattr(Server, name, original)


def _own_tool(server: Server, plan: ToolPlan) -> Tool | None:
    tool = None if plan.origin.is_in_a_call else server.tools.get(plan.name)
    if (
        tool is None
        or not isinstance(tool.process_runner, RemoteTool)
        or label_of(tool.fn) != plan.function.label
    ):
        return None
    # The server may since have replaced it by the same method of another object, or the like.
    return tool if tool.process_runner.origin.statement in (None, plan.origin.statement) else None


def _take(own: list[Any], part: Part) -> Any:
    for index, hook in enumerate(own):
        if label_of(hook) == part.label:
            return own.pop(index)
    return _unpickle(part)


def _unpickle(part: Part) -> Any:
    if part.pickled is not None:
        return pickle.loads(part.pickled)
    report(
        f"A worker process needs {part.label}, and can neither import nor copy it. Define it, and "
        "any object that it belongs to, at the top level of a module."
    )
    raise ToolError(f"A worker process could not load {part.label}. The server's log says why.")
