"""The Service: one run of a server, on stdio, in one WSGI process, or for an in-process client."""

from __future__ import annotations

import contextlib
import contextvars
import os
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from mcpgreen.errors import RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import META_SERVER_INFO, RequestId
from mcpgreen.protocol.revisions import Versions
from mcpgreen.rpc.caller import Caller
from mcpgreen.rpc.extension import run_layers
from mcpgreen.runtime.callerkeys import hashed, using_caller_key
from mcpgreen.runtime.databases.ledger import run_with_ledger, watch_databases
from mcpgreen.runtime.diagnostics import report_exception
from mcpgreen.runtime.patching.apply import patch_for_threads
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.state import StateHolder
from mcpgreen.runtime.stdstreams import make_redirections_local
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.schema.encoders import Encoders
from mcpgreen.server.core.registry import ContextFactory, Registry
from mcpgreen.server.core.scheduler import Scheduler
from mcpgreen.server.listeners import Listeners
from mcpgreen.server.settings import Settings

if TYPE_CHECKING:
    from mcpgreen.server.core.frameworks import Framework

T = TypeVar("T")


class ServiceHooks:
    """What a feature does as a service stops. Override the methods that you need.

    They are called in this order. Give the object to `Service.add_hooks`.
    """

    def has_work(self) -> bool:
        """Whether the feature has work that no open request shows, and that is worth a wait."""
        return False

    def on_drain(self) -> None:
        """Learn that no more calls will be admitted."""

    def finish_work(self, deadline: Callable[[], float]) -> None:
        """Wait for the work that `has_work` tells of. The deadline may move meanwhile."""

    def before_cleanup(self) -> None:
        """Stop what must not outlast the lifespans."""

    def after_cleanup(self) -> None:
        """Stop what the lifespans' clean-up may still have used. The last added is first."""


class Service(StateHolder):
    """What the sessions of one running server share.

    A child server has a service of its own, for its own hooks and lifespans, which shares the rest
    with its `parent`. A feature keeps what lasts for the run in `service.root.ensure_state(...)`.
    """

    # What the lifespan yielded.
    state: Any = None
    # Whether `secret` is only this process's own, and may give way to one that others share.
    needs_shared_secret = False

    def __init__(self, registry: Registry, reactor: Reactor, parent: Service | None = None) -> None:
        super().__init__()
        self.registry = registry
        self.reactor = reactor
        self.parent = parent
        if parent is None:
            self.root: Service = self
            self.settings: Settings = registry.server.settings
            self.scheduler: Scheduler = Scheduler(reactor, self.settings)
            self.listeners: Listeners = Listeners(reactor)
            self.encoders: Encoders = (registry.encoders,)
            self.is_restricted: bool = False
        else:
            self.root = parent.root
            self.settings = parent.settings
            self.scheduler = parent.scheduler
            self.listeners = parent.listeners
            self.encoders = (registry.encoders, *parent.encoders)
            is_restricted_here = registry in parent.registry.restricted_children
            self.is_restricted = parent.is_restricted or is_restricted_here
        self.versions = Versions(self.settings.protocol_versions)
        server_info = {"name": registry.server.name, "version": registry.server.version}
        self.result_meta = {META_SERVER_INFO: server_info}
        # Signs session ids and `requestState`. Only the root's is used.
        self.secret = os.urandom(32)
        # In the order of adding. A dict, so that two threads cannot add one object twice.
        self.hooks: dict[ServiceHooks, None] = {}
        self._lifespan_exits = contextlib.ExitStack()
        self._children: dict[Registry, Service] = {}
        self._starting_child = Mutex()

    def add_hooks(self, hooks: ServiceHooks) -> None:
        """Have `hooks` called as this run of the server stops. Adding them again does nothing."""
        self.root.hooks[hooks] = None

    def start(self, inherit_context: bool = True) -> None:
        """Run the lifespans. Each call's context begins as a copy of the one that they leave."""
        patch_for_threads()
        make_redirections_local()
        watch_databases()
        self._context = contextvars.copy_context() if inherit_context else contextvars.Context()
        self._context.run(current_scope.set, None)
        for prepare in self.registry.before_start:
            prepare(self)
        try:
            self._context.run(self.enter_lifespans)
        except BaseException:
            self._after_cleanup()
            raise
        self.scheduler.context = self._context.copy()

    def stop(self) -> None:
        """Run the lifespans' clean-up."""
        self.scheduler.pool.close()
        for hooks in list(self.hooks):
            hooks.before_cleanup()
        try:
            self._context.run(self._lifespan_exits.close)
        finally:
            self._after_cleanup()

    def has_background_work(self) -> bool:
        """Whether work is going on whose request has been answered already."""
        return bool(self.scheduler.background) or any(each.has_work() for each in list(self.hooks))

    def enter_lifespans(self) -> contextlib.ExitStack:
        """Run this server's lifespans, then those of its children. Returns their clean-up."""
        with self._lifespan_exits as exits:
            for lifespan in self.registry.lifespans:
                state = exits.enter_context(lifespan())
                if state is not None:
                    self.state = state
            for registry in self.registry.children:
                self.child(registry)
            self.registry.running[self.listeners] = self.is_restricted
            exits.callback(self.registry.running.pop, self.listeners, None)
            self._lifespan_exits = exits.pop_all()
        return self._lifespan_exits

    def child(self, registry: Registry) -> Service:
        """Return the service of a child server, starting it if need be."""
        if registry not in self._children:
            with self._starting_child:
                if registry not in self._children:
                    service = Service(registry, self.reactor, self)
                    self._lifespan_exits.push(service.enter_lifespans())
                    self._children[registry] = service
        return self._children[registry]

    def lineage(self) -> list[Service]:
        """Return the services from the root down to this one."""
        return [self] if self.parent is None else [*self.parent.lineage(), self]

    def frameworks(self) -> list[Framework]:
        """Return the frameworks that apply here: the root's first, and this server's own last."""
        found = [] if self.parent is None else self.parent.frameworks()
        for framework in self.registry.frameworks:
            if framework not in found:
                found.append(framework)
        return found

    def has_result_hooks(self) -> bool:
        """Whether middleware or an extension sees results, here or in a parent."""
        if self.registry.wrappers or self.registry.middleware:
            return True
        return self.parent is not None and self.parent.has_result_hooks()

    def caller_key(self, caller: Caller | None) -> str:
        """Return the key of a caller, whose calls alone may share a thread or a connection."""
        identity = ""
        if caller is not None:
            authorization = caller.headers.get("Authorization")
            if authorization:
                return hashed(authorization)
            identity = caller.identity
        # Two servers in one process may each call a site as a user of their own.
        return f"{id(self.scheduler)} {identity}"

    def run_in_arounds(self, job: Callable[[], T]) -> T:
        """Run `job` inside this server's `around` hooks."""
        layers: list[Callable[[None, Callable[[], T]], T]]
        layers = [partial(_in_context, hook) for hook in self.registry.arounds]
        return run_layers(layers, None, job)

    def run_outside_a_call(self, job: Callable[[], T], caller_key: str) -> T:
        """Run a hook such as `verify_token` inside the `around` hooks, and clean up after it."""
        with using_caller_key(caller_key):
            return run_with_ledger(partial(self.run_in_arounds, job))

    def report_refusal(
        self,
        error: RpcError,
        caller: Caller | None,
        request_id: RequestId | None,
        method: str,
        params: Json,
    ) -> None:
        """Tell an observer, if there are any, of a request that never became a call."""
        make_observer = self.registry.make_observer
        if make_observer is not None:
            make_observer(self, caller, request_id, method, params).on_refusal(error)

    def report_failure(self, what: str, error: BaseException) -> str:
        """Tell the operator and the error trackers. Returns the reference to give the client."""
        reference = report_exception(what, error, self.settings.debug)
        self.tell_trackers(error)
        return reference

    def tell_trackers(self, error: BaseException) -> None:
        """Call the `on_error` hooks of this server, and then those of its parents."""
        for service in reversed(self.lineage()):
            for tracker in service.registry.error_trackers:
                try:
                    tracker(error)
                except BaseException as tracker_error:
                    report_exception("on_error", tracker_error, self.settings.debug)

    def _after_cleanup(self) -> None:
        for hooks in reversed(list(self.hooks)):
            hooks.after_cleanup()


def _in_context(make_context: ContextFactory, subject: None, proceed: Callable[[], T]) -> T:
    with make_context():
        return proceed()
