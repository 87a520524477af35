"""A server while it runs: over stdio, behind one WSGI application, or for one in-process client."""

from __future__ import annotations

import contextlib
import contextvars
import os
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from mcpgreen.protocol.messages import META_SERVER_INFO
from mcpgreen.protocol.revisions import Versions
from mcpgreen.runtime.databases.ledger import run_with_ledger, watch_databases
from mcpgreen.runtime.diagnostics import REFERENCE, report, report_exception
from mcpgreen.runtime.patching.apply import patch_for_threads
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.streams import make_redirections_local
from mcpgreen.runtime.table import BoundedTable
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.schema.encoders import Encoders
from mcpgreen.server.core.listeners import Listeners
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.scheduler import Scheduler
from mcpgreen.server.settings import Settings

if TYPE_CHECKING:
    from mcpgreen.server.cluster.node import Cluster

T = TypeVar("T")
# How long an answer waits for its failure to be logged and tracked.
_REPORT_SECONDS = 0.25


class Service:
    """What the sessions of one running server share."""

    # What the lifespan yielded.
    state: Any = None
    # The pool of worker processes, once a call has needed one.
    workers: Any = None
    # The other processes, if the store is shared with any.
    cluster: Cluster | None = None
    # The tasks that this process runs, once there has been one.
    tasks: Any = None
    # This process's own counts for the rate limits, once a call has needed them.
    counts: Any = None

    def __init__(
        self,
        registry: Registry,
        reactor: Reactor,
        secret: bytes | None = None,
        parent: Service | None = None,
    ) -> None:
        """A mounted server has its own hooks and state, and shares the rest with its `parent`."""
        server = registry.server
        self.registry = registry
        self.reactor = reactor
        self.parent = parent
        self.root: Service = parent.root if parent else self
        self.is_guarded: bool = parent is not None and (
            parent.is_guarded or registry in parent.registry.guarded
        )
        self.settings: Settings = (parent or server).settings
        self.encoders: Encoders = (registry.encoders, *(parent.encoders if parent else ()))
        self.versions = Versions(self.settings.protocol_versions)
        self.scheduler: Scheduler = (
            parent.scheduler if parent else Scheduler(reactor, self.settings)
        )
        self.listeners: Listeners = parent.listeners if parent else Listeners(reactor)
        self.result_meta = {META_SERVER_INFO: {"name": server.name, "version": server.version}}
        self._secret = secret or os.urandom(32)
        self._clean_up = contextlib.ExitStack()
        self._mounted: dict[Registry, Service] = {}
        self._mounting = Mutex()
        self._long_results: BoundedTable[str, bool] = BoundedTable(1000)

    @property
    def secret(self) -> bytes:
        """The key that signs session ids and `requestState`."""
        cluster = self.root.cluster
        return (cluster and cluster.secret) or self._secret

    @property
    def has_tasks(self) -> bool:
        """Whether a task is running, or has ended and is still to be stored."""
        return self.scheduler.has_tasks or bool(self.tasks and self.tasks.count_unstored())

    def start(self, inherit_context: bool = True, needs_a_secret: bool = False) -> None:
        """Run the lifespans. Each call's context begins as a copy of the one that they leave.

        With `needs_a_secret`, the processes that share a store agree on one there.
        """
        patch_for_threads()
        make_redirections_local()
        watch_databases()
        self._context = contextvars.copy_context() if inherit_context else contextvars.Context()
        self._context.run(current_scope.set, None)
        if self.settings.store != "memory":
            self.registry.server.join_cluster(self, self._secret if needs_a_secret else None)
        try:
            self._context.run(self.enter_lifespans)
        except BaseException:
            self._leave_cluster()
            raise
        self.scheduler.context = self._context.copy()

    def stop(self) -> None:
        """Run the lifespans' clean-up."""
        self.scheduler.pool.close()
        if self.workers is not None:
            self.workers.close()
        try:
            self._context.run(self._clean_up.close)
        finally:
            self._leave_cluster()

    def _leave_cluster(self) -> None:
        if self.tasks is not None:
            self.tasks.close()
        if self.cluster is not None:
            self.cluster.stop()

    def enter_lifespans(self) -> contextlib.ExitStack:
        """Run this server's lifespans, then those of its mounts. Returns their clean-up."""
        with self._clean_up:
            for lifespan in self.registry.lifespans:
                state = self._clean_up.enter_context(lifespan())
                self.state = self.state if state is None else state
            for registry in self.registry.mounted:
                self.mounted(registry)
            self.registry.running[self.listeners] = self.is_guarded
            self._clean_up.callback(self.registry.running.pop, self.listeners, None)
            self._clean_up = self._clean_up.pop_all()
        return self._clean_up

    def mounted(self, registry: Registry) -> Service:
        """Return the service of a mounted server, starting it if need be."""
        with self._mounting:
            if registry not in self._mounted:
                service = Service(registry, self.reactor, self._secret, self)
                self._clean_up.push(service.enter_lifespans())
                self._mounted[registry] = service
            return self._mounted[registry]

    def around(self, job: Callable[[], T], first: int = 0) -> T:
        """Run `job` inside the server's `around` hooks, from the `first` of them."""
        if first >= len(self.registry.arounds):
            return job()
        with self.registry.arounds[first]():
            return self.around(job, first + 1)

    def run_outside_a_call(self, job: Callable[[], T]) -> T:
        """Run a hook such as `verify_token` inside the `around` hooks, and clean up after it."""
        return run_with_ledger(lambda: self.around(job))

    def report_long_result(self, tool: str, size: int) -> None:
        """Tell the operator, once for each tool, of a result that is too long for a model."""
        if not self._long_results.get(tool):
            self._long_results.put(tool, True)
            report(
                f"The tool {tool} gave a result of {size / 1e6:.1f} MB, more than a model can "
                "read. Set max_result_bytes, or --max-result-bytes, to cut it."
            )

    def frameworks(self) -> list[Any]:
        """Return the frameworks that apply here: the outermost server's first, and its own last."""
        found = [] if self.parent is None else self.parent.frameworks()
        for framework in self.registry.frameworks:
            if framework not in found:
                found.append(framework)
        return found

    def is_user_error(self, error: BaseException) -> bool:
        """Whether this server, or one that it is mounted on, lets clients see such a message."""
        return isinstance(error, self.registry.user_errors) or (
            self.parent is not None and self.parent.is_user_error(error)
        )

    def report_failure(self, what: str, error: BaseException) -> str:
        """Tell the operator and the error trackers. Returns the reference to give the client."""
        reference = report_exception(what, error, self.settings.debug)
        self.tell_trackers(error)
        return reference

    def report_and_answer(
        self, what: str, error: BaseException, answer: Callable[[str], None]
    ) -> None:
        """Do `report_failure`, then `answer(reference)`, which must be safe to call twice.

        The report goes first, so that a test which has the answer can look in the log. But a log
        handler or a tracker may be slow, as one that sends mail is, and then the hub answers.
        """

        def answer_early() -> None:
            if reference := getattr(error, REFERENCE, None):
                answer(reference)

        timer = self.reactor.call_later(_REPORT_SECONDS, answer_early)
        reference = self.report_failure(what, error)
        timer.cancel()
        answer(reference)

    def tell_trackers(self, error: BaseException) -> None:
        """Call the `on_error` hooks of this server, and of those that it is mounted on."""
        service: Service | None = self
        while service is not None:
            for tracker in service.registry.error_trackers:
                try:
                    tracker(error)
                except BaseException as tracker_error:
                    report_exception("on_error", tracker_error, self.settings.debug)
            service = service.parent
