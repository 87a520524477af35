"""Makes a call: its requests, its timeout, its rounds of questions, and its task if it gets one.

Every method of `Client` that asks the server for something comes to `call` or to `ClientCall`.

An extension's code may block, and `submit_tool` must not. So with extensions, a submitted call is a
`BackgroundCall`: it runs `call` on another thread or greenlet, and hands its progress and outcome
to whoever waits. Cancelling it raises Cancelled in the request that it waits for, or makes next.
"""

from __future__ import annotations

import contextlib
import contextvars
import math
from functools import partial
from time import monotonic
from typing import Any, Callable
from weakref import WeakKeyDictionary

from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.notifications import callback_source
from mcpgreen.client.core.pending import OnProgress, PendingCall
from mcpgreen.client.core.requests import ClientRequest
from mcpgreen.client.core.session import (
    GARBLED_FRAME,
    MAX_IN_FLIGHT,
    STOPPED_WAITING,
    ClientSession,
    in_internal_request,
    too_many_requests,
)
from mcpgreen.client.core.tasks import TaskPoller
from mcpgreen.client.core.unattended import UnattendedRequest
from mcpgreen.client.transports.connection import SessionExpired
from mcpgreen.client.transports.health import Backoff, Health
from mcpgreen.errors import (
    HEADER_MISMATCH,
    MAY_STILL_FINISH,
    MCPError,
    ProtocolError,
    RequestTimeout,
    RpcError,
)
from mcpgreen.protocol.codec import Json, encoded_size
from mcpgreen.protocol.messages import META_CAPABILITIES, as_text, drop_none, object_at
from mcpgreen.protocol.tasks import TASKS, has_tasks
from mcpgreen.runtime.scope import Scope, current_scope, wait_safely
from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import FOREVER, Outcome

# Progress and questions restart a call's timeout, up to this many times its length.
_MAX_TIMEOUT_FACTOR = 10
# If the program kept its hub from turning, the answer may be lying unread when time is up.
_GRACE_SECONDS = 0.01
# A task that a server has just made can be cancelled only by its id, which is on its way. Over
# HTTP, a request is cancelled by hanging up, and a proxy then drops the response that brings it.
_TASK_ID_SECONDS = 0.5
# Before a round in which the server asks nothing, and only wants to be called again.
_EMPTY_ROUND_BACKOFF = Backoff(0.05, 0.5)
_MAX_THREADS = 1024
# By session, the threads that run its calls, and the scopes of the unfinished ones. These threads
# are not those that run callbacks, since a call may be waiting for one to answer its question.
_submit_threads: WeakKeyDictionary[ClientSession, tuple[ThreadPool, set[Scope]]] = (
    WeakKeyDictionary()
)


def call(
    connector: Connector,
    method: str,
    params: Json | None,
    timeout: float | None = None,
    on_progress: OnProgress | None = None,
    capability: str | None = None,
    on_task: Callable[[PendingCall[Any], str], object] | None = None,
) -> Json:
    """Make a call through the client's extensions, and wait for its result.

    Raises CapabilityError, and sends nothing, unless the server has declared `capability`.
    """
    extensions = connector.options.callbacks.extensions
    if not extensions.affect_requests:
        pending = ClientCall(connector, method, params, timeout, on_progress, capability)
        return pending.start().raw_result()
    if capability is not None:
        connector.require(capability)

    def send(changed: Json | None) -> Json:
        pending = ClientCall(connector, method, changed, timeout, on_progress)
        # Moving to a new session would wait for the very request that the extension is inside.
        pending.may_resend = in_internal_request.get() is None
        pending.on_task = on_task
        return pending.start().raw_result()

    return extensions.run(method, params, send)


class ClientCall(PendingCall[Any], ClientRequest):
    """One call, which may take several requests. Safe from any thread."""

    # Whether it may be sent again, once, if the server turns it away without running it.
    may_resend = True
    _rounds = 0
    _began_at = 0.0
    _asks_for_older_task = False
    # While this is true, the timeout stands still.
    _is_answering = False
    _grace_ends_at = 0.0
    _poller: TaskPoller | None = None

    def start(self) -> ClientCall:
        """Send the request, waiting first if the server is behind with its reading."""
        if self.method == "tools/call":
            self.wants_progress = True
        self._began_at = self._heard_at = monotonic()
        longest = self._connector.options.max_timeout or self._timeout * _MAX_TIMEOUT_FACTOR
        self._max_timeout = max(longest, self._timeout)
        scope = current_scope.get()
        if scope is not None:
            scope.check()
            trace = scope.trace_context()
            if trace:
                params = self._params or {}
                self._params = {**params, "_meta": {**trace, **object_at(params, "_meta")}}
        connection = self.session.connection
        while connection.congested:
            if not wait_safely(connection.room, self._began_at + self._timeout - monotonic()):
                raise RequestTimeout(f"Server {connection.name!r} is not reading its input.")
        try:
            self._send({})
        except BaseException:
            self.cancel()
            raise
        return self

    def _send(self, answers: Json) -> None:
        """Send a request. `answers` is what the last round of questions adds to the params."""
        self._answers = answers
        params = {**(self._params or {}), **answers} if answers else self._params
        if params and self.session.task_tools and params.get("name") in self.session.task_tools:
            self._asks_for_older_task = self.method == "tools/call" and "task" not in params
            if self._asks_for_older_task:
                params = {**params, "task": {}}
        self.session.send(self, self.method, params)

    # What the server sends. These run on the reader.

    def on_progress(self, params: Json) -> None:
        self._heard_at = monotonic()
        if self._progress_callback is not None:
            message = params.get("message")
            self._queue_progress(
                _finite_number(params.get("progress")) or 0,
                _finite_number(params.get("total")),
                message if type(message) is str else None,
            )

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        if value is None:
            self._on_error(error or ProtocolError("The response is empty."))
            return
        self._connector.consecutive_failures = 0
        kind = value.get("resultType")
        if self._asks_for_older_task and "task" in value:
            self._on_task_created(object_at(value, "task"))
        elif kind is None or kind == "complete":
            self._end(value)
        elif as_text(kind) in self._connector.options.callbacks.extensions.result_types:
            self._end(value)  # `Extensions.run` resolves it, in the caller.
        elif kind == "task" and self.method == "tools/call":
            self._on_task_created(value)
        elif kind == "input_required":
            self._send_again(partial(self._answer_round, value))
        else:
            self._end(
                ProtocolError(f"result.resultType is {as_text(kind)!r:.40}, which is not known.")
            )

    def _on_error(self, error: BaseException) -> None:
        has_stale_headers = (
            isinstance(error, RpcError)
            and error.code == HEADER_MISMATCH
            and self.method == "tools/call"
            and self.session.stateless
        )
        # In both cases the server has turned the request away without acting on it.
        if self.may_resend and (has_stale_headers or isinstance(error, SessionExpired)):
            self.may_resend = False
            self._send_again(self._relearn_headers if has_stale_headers else self._renew_session)
        else:
            self._end(error)

    def _on_task_created(self, task: Json) -> None:
        task_id = task.get("taskId")
        if type(task_id) is str and task_id:
            self.follow(task_id, task)
        else:
            self._end(ProtocolError("The server has answered with a task that has no taskId."))

    # Further requests of the same call.

    def _send_again(self, prepare: Callable[[], Json]) -> None:
        """Away from the reader, get the argument of `_send` from `prepare`, and send it."""

        def job() -> None:
            answers = prepare()
            self._heard_at = monotonic()
            self._is_answering = False
            if not self._outcomes:
                self._send(answers)
            # A cancellation that came meanwhile may have missed the new request.
            if self._outcomes:
                self._stop(STOPPED_WAITING)

        self._is_answering = True
        self._run_off_reader(partial(self._end_on_error, job))

    def _run_off_reader(self, job: Callable[[], None]) -> None:
        self.session.run_off_reader(job)

    def _end_on_error(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self._end(error)
            self._stop(STOPPED_WAITING)

    def _renew_session(self) -> Json:
        self.session = self._connector.connected()
        if self._rounds and not self.session.stateless:
            # It would ignore the answers, and run again what the earlier rounds ran.
            raise self.session.connection.failure(f"changed its revision during {self._label}")
        return self._answers

    def _relearn_headers(self) -> Json:
        from mcpgreen.client.core.lists import TOOLS, all_pages

        all_pages(self._connector, TOOLS, refresh=True)
        return self._renew_session()

    def _answer_round(self, result: Json) -> Json:
        """Answer the questions in an `input_required` result, and return the params to add."""
        if self._rounds >= self._connector.options.max_rounds:
            raise ProtocolError(f"{self._label} still asks after max_rounds={self._rounds}.")
        self._rounds += 1
        if self.method == "resources/read":
            # Contents that depend on an answer must not be cached.
            self.session.cache.drop("contents", (self._params or {}).get("uri"))
        state = result.get("requestState")
        if encoded_size(state) == math.inf:
            raise ProtocolError("result.requestState is nested too deeply to send back.")
        asked = object_at(result, "inputRequests")
        if not asked:
            self.ended.wait(_EMPTY_ROUND_BACKOFF.delay(self._rounds - 1))
        responses = self._answer({key: object_at(asked, key) for key in asked})
        return drop_none(inputResponses=responses or None, requestState=state)

    def _answer(self, questions: dict[str, Json]) -> dict[str, Json]:
        """Return the answer to each question, under its key."""
        answer = partial(self._connector.options.callbacks.answer, self._connector.name)
        return {
            key: answer(as_text(question.get("method")), object_at(question, "params"))
            for key, question in questions.items()
        }

    # Following a task. The public methods after `follow` are for its `TaskPoller`.

    def follow(self, task_id: str, task: Json | None = None) -> ClientCall:
        """Wait for a task's end in place of an answer. `task` is its state, if we began it."""
        self._connector.on_close.add(self._on_client_closed)
        # Read second, so that any close which changes it has ended the call.
        self._close_count = self._connector.close_count
        self._heard_at = monotonic()
        self._began_at = self._began_at or self._heard_at
        self._poller = TaskPoller(
            self, task_id, self.session.stateless, task is not None, self._timeout
        )
        # A task is meant to be long, so only the limits that were asked for apply.
        self._timeout = self._given_timeout or FOREVER
        self._max_timeout = self._connector.options.max_timeout or FOREVER
        self._set_task_id(task_id)
        self.ended.when_set(partial(self._connector.on_close.discard, self._on_client_closed))
        followed = self.session.followed_tasks
        followed[task_id] = self._poller.on_status
        self.ended.when_set(lambda: followed.pop(task_id, None))
        self.ended.when_set(self._poller.on_call_ended)
        if self._outcomes:
            self._stop(STOPPED_WAITING)
        elif task is None:
            self.call_later(0, self._poller.poll)
        else:
            self.call_later(0, partial(self._poller.schedule_poll, task))
        return self

    def request_about_task(self, method: str, params: Json) -> Json:
        """Make a request about the task, and wait for its result."""
        if self._connector.close_count != self._close_count:
            raise self.session.connection.failure("was closed by this client")
        session = self._connector.connected()
        if session.stateless and not has_tasks(session.revision, session.capabilities):
            # A server may have made a task without ever having declared that it can.
            own = session.request_meta[META_CAPABILITIES]
            declared = {**own, "extensions": {TASKS: {}, **object_at(own, "extensions")}}
            params = {
                **params,
                "_meta": {**object_at(params, "_meta"), META_CAPABILITIES: declared},
            }
        # `tasks/result` lasts as long as the task does, and brings its questions.
        if method == "tasks/result":
            return self._wait_for_task_result(params)
        return call(self._connector, method, params)

    def poll_task(self, params: Json, then: Callable[[Json | BaseException], None]) -> None:
        """Send `tasks/get` without waiting, and give `then`, which must not wait, its outcome."""
        session, options = self.session, self._connector.options
        connection = session.connection

        def on_outcome(outcome: Json | BaseException) -> None:
            self._unless_ended(partial(then, outcome))

        def ask_and_wait() -> None:
            try:
                outcome: Json | BaseException = self.request_about_task("tasks/get", params)
            except MCPError as error:
                outcome = error
            on_outcome(outcome)

        # A thread is needed to reconnect, run extensions, sign in, run a handler or wait for room.
        if (
            session.health.state is Health.HEALTHY
            and has_tasks(session.revision, session.capabilities)
            and not options.callbacks.extensions.affect_requests
            and not (connection.per_request or connection.inline or connection.congested)
        ):
            UnattendedRequest(session, options.timeout, on_outcome).send("tasks/get", params)
        else:
            self.run_off_reader(ask_and_wait)

    def call_later(self, seconds: float, job: Callable[[], None]) -> None:
        """Run a job that does not wait, unless the call has ended. Its exception ends the call."""
        if seconds > 0:
            self.session.connection.reactor.call_later(seconds, partial(self._unless_ended, job))
        else:
            self._unless_ended(job)

    def run_off_reader(self, job: Callable[[], None]) -> None:
        """Do the same now, for a job that may wait."""
        self._run_off_reader(partial(self._unless_ended, job))

    def _unless_ended(self, job: Callable[[], None]) -> None:
        if not self._outcomes:
            self._end_on_error(job)

    def longest_hold(self) -> float:
        """Return how long the server may take over a poll, with no risk to any timeout."""
        ends_at = min(self._heard_at + self._timeout, self._began_at + self._max_timeout)
        return max(min(self._connector.options.timeout / 2, ends_at - monotonic()), 0)

    def answer_questions(self, questions: dict[str, Json]) -> dict[str, Json]:
        """Answer a task's questions, while the timeout stands still."""
        self._is_answering = True
        try:
            return self._answer(questions)
        finally:
            self._heard_at = monotonic()
            self._is_answering = False

    def finish(self, outcome: Json | BaseException) -> None:
        """End the call as its task has ended."""
        if isinstance(outcome, RpcError):
            message = self.session.connection.redact(outcome.message)
            outcome = RpcError(outcome.code, message, outcome.data)
        self._end(outcome)

    def _wait_for_task_result(self, params: Json) -> Json:
        return call(self._connector, "tasks/result", params, timeout=0)

    def _on_client_closed(self) -> None:
        self._end(self.session.connection.failure("was closed by this client"))

    # Timing out and cancelling.

    def _check_timeout(self) -> float:
        session = self.session
        now = monotonic()
        # A person may be reading a question. The handshake era does not say which call asked it.
        is_asking = self._is_answering or session.open_questions
        since = now if is_asking else max(self._heard_at, session.last_answered_at)
        left = min(since + self._timeout, self._began_at + self._max_timeout) - now
        if left > 0:
            return left
        # The connection takes longer to count, but leaves out the time spent signing in.
        left_in_all = session.connection.time_left(self._began_at, self._max_timeout)
        left = min(session.connection.time_left(since, self._timeout), left_in_all)
        if left > 0:
            return left
        self._grace_ends_at = self._grace_ends_at or now + _GRACE_SECONDS
        if now >= self._grace_ends_at:
            session.connection.note_timeout(self.id)
            limit = "before max_timeout" if left_in_all <= 0 else f"within {self._timeout:g} s"
            text = f"Server {session.connection.name!r} did not answer {self._label} {limit}."
            if session.garbled_frame_at > self._began_at:
                text += f" {GARBLED_FRAME}"
            if self.method == "tools/call":
                text += f" {MAY_STILL_FINISH}"
            self._abort(RequestTimeout(text))
        return self._grace_ends_at - now

    def _stop(self, reason: str) -> None:
        session = self.session
        may_become_a_task = self._asks_for_older_task or (
            self.method == "tools/call" and has_tasks(session.revision, session.capabilities)
        )
        if self._poller is not None:
            # If the caller cancels just as the task's id comes, it and the reader both get here.
            if self.task_cancellation is None:
                self.task_cancellation = Outcome()
                session.run_off_reader(partial(self.task_cancellation.capture, self._poller.cancel))
        elif may_become_a_task and session.connection.per_request:
            left = self._began_at + _TASK_ID_SECONDS - monotonic()
            session.connection.reactor.call_later(
                left, lambda: session.cancel(self.id, reason, may_become_a_task)
            )
        else:
            session.cancel(self.id, reason, may_become_a_task)
        if self.caller_jobs.on_abandon is not None:
            self.caller_jobs.on_abandon()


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
        threads, unfinished = _submit_threads.setdefault(
            self.session, (ThreadPool(_MAX_THREADS, "mcpgreen-call"), set())
        )
        if len(unfinished) >= MAX_IN_FLIGHT:
            raise too_many_requests()
        unfinished.add(self._scope)
        job = partial(contextvars.copy_context().run, self._run, unfinished)
        reactor = self.session.connection.reactor
        if reactor.is_cooperative:
            reactor.offload(job)
        else:
            threads.submit(job, if_no_thread=reactor.spawn)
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
                self._queue_progress if self._progress_callback else None,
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


def _finite_number(given: Any) -> float | None:
    """Read a number that a server may have sent as a string. Returns None if there is none."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(float(given)):
            return given if type(given) is int else float(given)
    return None
