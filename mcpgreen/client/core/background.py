"""A submitted call that passes through extensions.

An extension's code may block, and `submit_tool` must not. So the call is made as a blocking call on
another thread or greenlet, which hands its progress and its outcome to whoever waits. It runs in a
Scope: cancelling raises Cancelled in whichever request the extension is waiting for or makes next.
"""

from __future__ import annotations

import contextvars
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from mcpgreen.client.core.calls import call
from mcpgreen.client.core.notifications import callback_source
from mcpgreen.client.core.pending import PendingCall
from mcpgreen.client.core.session import MAX_IN_FLIGHT, ClientSession, too_many_requests
from mcpgreen.runtime.scope import Scope, current_scope
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Outcome

_MAX_THREADS = 1024
# By session, the threads that run its calls, and the scopes of the unfinished ones. These threads
# are not those that run callbacks, since a call may be waiting for one to answer its question.
_workers: WeakKeyDictionary[ClientSession, tuple[ThreadPool, set[Scope]]] = WeakKeyDictionary()


class _CallScope(Scope):
    """The scope of a submitted call. It has the trace of the handler that submitted it, if any."""

    def __init__(self) -> None:
        self._trace: dict[str, str] = {}
        submitter = current_scope.get()
        if submitter is not None:
            submitter.check()
            self._trace = submitter.trace_context()

    def trace_context(self) -> dict[str, str]:
        return self._trace


class BackgroundCall(PendingCall[Any]):
    """A submitted call whose extensions run on another thread or greenlet. Safe from any thread."""

    # The call that the extensions made, once that has become a task.
    _task_call: PendingCall[Any] | None = None

    def start(self) -> BackgroundCall:
        """Begin the call, without waiting for it to be sent."""
        self._scope = _CallScope()
        # Settled when the extensions have returned, with the error of cancelling the task, if any.
        self._finished: Outcome[None] = Outcome()
        threads, unfinished = _workers.setdefault(
            self.session, (ThreadPool(_MAX_THREADS, "mcpgreen-call"), set())
        )
        if len(unfinished) >= MAX_IN_FLIGHT:
            raise too_many_requests()
        unfinished.add(self._scope)
        job = partial(contextvars.copy_context().run, self._run, unfinished)
        reactor = self.session.connection.reactor
        if reactor.green:
            reactor.offload(job)
        else:
            threads.submit(job, or_else=reactor.spawn)
        return self

    def _run(self, unfinished: set[Scope]) -> None:
        current_scope.set(self._scope)
        # Keeps the call from reopening a client that has been closed meanwhile.
        callback_source.set(self.session.notifications)
        try:
            self._scope.check()
            result = call(
                self._connector,
                self.method,
                self._params,
                self._given_timeout,
                self._queue_progress,
                on_task=self._on_task_created,
            )
            self._end(result)
        except BaseException as error:
            self._end(error)
        finally:
            unfinished.discard(self._scope)
            cancellation = self._task_call.task_cancellation if self._task_call else None
            self._finished.settle(None, cancellation.error if cancellation else None)

    def _on_task_created(self, task_call: PendingCall[Any], task_id: str) -> None:
        self._task_call = task_call
        self._set_task_id(task_id)

    def _stop(self, reason: str) -> None:
        self._scope.mark_cancelled()
        if self._task_id is not None:
            self.task_cancellation = self._finished
