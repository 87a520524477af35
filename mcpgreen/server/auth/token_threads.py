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


def run_token_check(service: Service, check: Callable[[], bool], caller_key: str) -> bool:
    """Run `check` inside the `around` hooks, on a thread if one of the frameworks needs that."""
    job = partial(service.run_outside_a_call, check, caller_key)
    needs_thread = any(framework.needs_threads for framework in service.registry.frameworks)
    if not (needs_thread and service.reactor.is_cooperative):
        return job()
    outcome: Outcome[bool] = Outcome()
    pool = service.ensure_state(_TokenThreads, service).pool
    pool.submit(partial(copy_context().run, outcome.capture, job), owner=caller_key)
    return outcome.get()
