"""The server's end of `Client.in_process`, whose frames pass through memory."""

from __future__ import annotations

from typing import Any

from greenlet import getcurrent

from mcpgreen.rpc.route import Route
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.server.auth.principal import NamedCaller
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.scheduler import Runnable, Scheduler
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session
from mcpgreen.server.core.shutdown import drain
from mcpgreen.server.settings import Settings


class InProcessSession(Session):
    """A connection, which is a run of the server, lifespan included, as a child would be.

    `principal` is who is calling, if anyone. With `inline`, handlers run in the client's caller.
    """

    def __init__(
        self, registry: Registry, reactor: Reactor, outlet: Route, principal: Any, inline: bool
    ) -> None:
        service = Service(registry, reactor)
        if inline:
            service.scheduler = _InlineScheduler(reactor, service.settings, outlet)
        if principal is not None:
            outlet.caller = NamedCaller(principal, is_remote=True)
        super().__init__(service, outlet)
        self.service.start()

    def shut_down(self) -> None:
        """Cancel what still runs, and clean up."""
        self.can_hear = False
        try:
            drain(self.service, lambda: 0)
            self.end()
        finally:
            self.service.stop()


class _InlineScheduler(Scheduler):
    """Hands each job to whoever made the request, in place of a greenlet or a thread."""

    def __init__(self, reactor: Reactor, settings: Settings, outlet: Route) -> None:
        super().__init__(reactor, settings)
        self._outlet = outlet

    def _start(self, job: Runnable, skip_queue: bool = False) -> None:
        context = self.context.copy()
        request_id = None
        if isinstance(job, Call):
            job.is_inline = True
            request_id = job.request.id
        self._outlet.run_in_caller(request_id, lambda: context.run(job.run), lambda: _abandon(job))


def _abandon(job: Runnable) -> None:
    """Stop a handler that is parked on another thread, for a retry that will not come now."""
    if isinstance(job, Call) and job.greenlet not in (None, getcurrent()) and not job.is_pending:
        job.stop()
