"""A submitted call that passes through extensions.

An extension's code may block, and `submit_tool` must not. So the call is made as a blocking call on
another thread or greenlet, which hands its progress and its outcome to whoever waits. It runs in a
Scope: cancelling raises Cancelled in whichever request the extension is waiting for or makes next.
"""

from __future__ import annotations

import contextvars
import weakref
from typing import Any

from mcpgreen.client.core.inflight import call
from mcpgreen.client.core.notifications import callback_source
from mcpgreen.client.core.pending import PendingCall
from mcpgreen.client.core.session import MAX_IN_FLIGHT, ClientSession, too_many_requests
from mcpgreen.runtime.scope import Scope, current_scope
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Outcome

_MAX_THREADS = 1024
# Each session's threads and unfinished calls. These threads are not those that run callbacks,
# because a call may be waiting for a callback to answer its question.
_workers: weakref.WeakKeyDictionary[ClientSession, tuple[ThreadPool, set[Scope]]]
_workers = weakref.WeakKeyDictionary()


class _CallScope(Scope):
    """Carries the trace of the handler that submitted the call, if one did."""

    def __init__(self) -> None:
        self._trace: dict[str, str] = {}
        if (submitter := current_scope.get()) is not None:
            submitter.check()
            self._trace = submitter.trace_context()

    def trace_context(self) -> dict[str, str]:
        return self._trace


class BackgroundCall(PendingCall[Any]):
    """Safe from any thread."""

    # The extension's request, once that has become a task.
    _request: PendingCall[Any] | None = None

    def start(self) -> BackgroundCall:
        """Begin the call, without waiting for it to be sent."""
        session, scope = self.session, _CallScope()
        self._scope = scope
        self._finished: Outcome[None] = Outcome()
        fresh: tuple[ThreadPool, set[Scope]] = (ThreadPool(_MAX_THREADS, "mcpgreen-call"), set())
        threads, unfinished = _workers.setdefault(session, fresh)
        if len(unfinished) >= MAX_IN_FLIGHT:
            raise too_many_requests()
        unfinished.add(scope)
        relay = self._post_progress if self._on_progress else None
        request = (self.method, self._params, self._own_timeout, relay)

        def run() -> None:
            current_scope.set(scope)
            # Keeps the call from reopening a client that has been closed meanwhile.
            callback_source.set(session.notifications)
            try:
                scope.check()
                self._end(call(self._connector, *request, on_task=self._take_task))
            except BaseException as error:
                self._end(error)
            finally:
                unfinished.discard(scope)
                cancelling = self._request and self._request.cancelling
                self._finished.settle(None, cancelling.error if cancelling else None)

        context, reactor = contextvars.copy_context(), session.connection.reactor
        if reactor.green:
            reactor.offload(lambda: context.run(run))
        else:
            threads.submit(lambda: context.run(run), or_else=reactor.spawn)
        return self

    def _take_task(self, request: PendingCall[Any], task_id: str) -> None:
        self._request = request
        self._take_task_id(task_id)

    def _stop(self, reason: str) -> None:
        self._scope.mark_cancelled()
        if self._task_id is not None:
            self.cancelling = self._finished
