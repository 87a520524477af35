"""Ending a service: its calls may finish, are then cancelled, and are at last interrupted."""

from __future__ import annotations

import contextlib
from time import monotonic
from typing import Callable

from mcpgreen.errors import INTERNAL_ERROR, MAY_STILL_FINISH, RpcError
from mcpgreen.runtime import callthreads
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.waiting import FOREVER, poll
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service

# How long cancelled handlers get to reach a safe point, and then to unwind from an interruption.
UNWIND_SECONDS = 0.5


def shutting_down(may_still_finish: bool = False) -> RpcError:
    """Make the error for a call that shutdown has cut short."""
    text = "The server is shutting down."
    return RpcError(INTERNAL_ERROR, f"{text} {MAY_STILL_FINISH}" if may_still_finish else text)


def calls_of(service: Service) -> list[Call]:
    """Return the calls that run or wait to."""
    return [job for job in service.scheduler.jobs() if isinstance(job, Call)]


def drain(service: Service, deadline: Callable[[], float], waits_for_threads: bool = False) -> None:
    """Let calls finish until `deadline()`, which may move, and then stop the rest."""
    scheduler = service.scheduler
    scheduler.closing = True
    for call in calls_of(service):
        if not call.is_pending:
            # It waits for the client's next request, which would not be admitted now.
            call.stop()
    for hooks in list(service.hooks):
        hooks.on_drain()
    scheduler.wait_until_idle(deadline)
    for hooks in list(service.hooks):
        hooks.finish_work(deadline)
    if waits_for_threads:
        # The threads that calls started may use what the lifespan cleans up.
        poll(lambda: not callthreads.unfinished() or monotonic() >= deadline())
    abort(service)
    for label in sorted({call.label for call in calls_of(service) if call.holds_up_shutdown}):
        report(f"Waiting for {label} to finish, for as long as drain_timeout allows.")
    shield_deadline = monotonic() + (service.settings.drain_timeout or FOREVER)
    unwind_deadline = monotonic() + UNWIND_SECONDS

    def cancelled_calls_deadline() -> float:
        is_shielded = any(call.holds_up_shutdown for call in calls_of(service))
        return shield_deadline if is_shielded else unwind_deadline

    scheduler.wait_until_idle(cancelled_calls_deadline)
    for label in sorted({call.label for call in calls_of(service)}):
        report(f"Stopping while {label} is still running.")
    for call in calls_of(service):
        _kill_children(call)
        service.reactor.call_soon(call.throw_cancelled)
    last_deadline = monotonic() + UNWIND_SECONDS / 2
    scheduler.wait_until_idle(lambda: last_deadline)


def abort(service: Service) -> None:
    """Answer every open request and cancel its call, from any thread."""
    service.scheduler.closing = True
    service.listeners.end_streams()
    for call in calls_of(service):
        call.stop(shutting_down(may_still_finish=not call.has_ended))


def _kill_children(call: Call) -> None:
    """Kill a call's children. A thread cannot be interrupted, so `subprocess.run` will not."""
    # The thread may be adding to them.
    with contextlib.suppress(RuntimeError):
        for child in list(call.children):
            with contextlib.suppress(OSError):
                child.kill()
