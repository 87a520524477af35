"""Checks tokens on threads, where a query of the application's would hold up the hub."""

from __future__ import annotations

from contextvars import copy_context
from functools import partial
from typing import Callable

from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import Outcome
from mcpgreen.server.core.service import Service, ServiceHooks

_JOIN_SECONDS = 2.0


class _TokenThreads(ServiceHooks):
    """Not the calls' own threads, since a cancellation must get in while calls hold all those."""

    def __init__(self, service: Service) -> None:
        self.pool = ThreadPool(service.settings.max_threads, "mcpgreen-token")
        service.add_hooks(self)

    def after_cleanup(self) -> None:
        self.pool.join(_JOIN_SECONDS)


def run_token_check(
    service: Service, check: Callable[[], bool], caller_key: str, on_thread: bool
) -> bool:
    """Run `check` inside the `around` hooks. On a thread it has the request's thread-locals."""
    job = partial(service.run_outside_a_call, check, caller_key)
    if not (on_thread and service.reactor.is_cooperative):
        return job()
    from mcpgreen.runtime.hookvariables import run_with_values, values_to_carry

    # WSGI middleware may have set a tenant, by which a router chooses the database.
    job_with_values = partial(run_with_values, values_to_carry(), job)
    outcome: Outcome[bool] = Outcome()
    pool = service.ensure_state(_TokenThreads, service).pool
    pool.submit(partial(copy_context().run, outcome.capture, job_with_values), owner=caller_key)
    return outcome.get()
