"""A call in flight: its requests, its timeout, and its rounds of questions."""

from __future__ import annotations

import contextlib
import math
from functools import partial
from time import monotonic
from typing import Any, Callable

from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.outgoing import Outgoing
from mcpgreen.client.core.pending import OnProgress, PendingCall
from mcpgreen.client.core.session import housekeeping
from mcpgreen.client.core.tasks import Following
from mcpgreen.client.transports.connection import SessionExpired
from mcpgreen.errors import (
    HEADER_MISMATCH,
    MAY_STILL_FINISH,
    ProtocolError,
    RequestTimeout,
    RpcError,
)
from mcpgreen.protocol.codec import Json, encoded_size
from mcpgreen.protocol.messages import META_CAPABILITIES, as_text, drop_none, object_at
from mcpgreen.protocol.tasks import TASKS, has_tasks
from mcpgreen.runtime.scope import current_scope, wait_safely
from mcpgreen.runtime.waiting import FOREVER, Outcome

# Progress and questions restart a call's timeout, up to this many times its length.
CEILING_FACTOR = 10
_LAST_LOOK_SECONDS = 0.01
# A task that a server has just made can be cancelled only by its id, which is on its way. Over
# HTTP, cancelling the request would close the response that brings it.
_TASK_ID_SECONDS = 0.5


def call(
    connector: Connector,
    method: str,
    params: Json | None,
    timeout: float | None = None,
    on_progress: OnProgress | None = None,
    needs: str | None = None,
    on_task: Callable[[PendingCall[Any], str], Any] | None = None,
) -> Json:
    """Make a call through the client's extensions, and wait for its result.

    `needs` is a capability that the server must have declared.
    """
    extensions = connector.options.callbacks.extensions
    if not extensions.affect_requests:
        return InFlight(connector, method, params, timeout, on_progress, needs).start().raw_result()
    if needs is not None:
        connector.offering(needs)

    def send(changed: Json | None) -> Json:
        request = InFlight(connector, method, changed, timeout, on_progress)
        # Moving to a new session would wait for the very request that the extension is inside.
        request.may_resend, request.on_task = housekeeping.get() is None, on_task
        return request.start().raw_result()

    return extensions.run(method, params, send)


class InFlight(PendingCall[Any], Outgoing):
    """One call, which may take several requests. Safe from any thread."""

    may_resend = True
    _rounds = 0
    _began = 0.0
    _wants_an_older_task = False
    _is_answering = False
    _last_look_until = 0.0
    _abandon_job: Callable[[], Any] | None = None
    _following: Following | None = None

    def start(self) -> InFlight:
        """Send the request, waiting first if the server is behind with its reading."""
        if self.method == "tools/call":
            self.wants_progress = True
        self._began = self._heard_at = monotonic()
        longest = self._connector.options.max_timeout or self._timeout * CEILING_FACTOR
        self._ceiling = max(longest, self._timeout)
        if (scope := current_scope.get()) is not None:
            scope.check()
            if trace := scope.trace_context():
                params = self._params or {}
                self._params = {**params, "_meta": {**trace, **object_at(params, "_meta")}}
        connection = self.session.connection
        while connection.congested:
            if not wait_safely(connection.room, self._heard_at + self._timeout - monotonic()):
                raise RequestTimeout(f"Server {connection.name!r} is not reading its input.")
        try:
            self._send({})
        except BaseException:
            self.cancel()
            raise
        return self

    def follow(self, task_id: str, task: Json | None = None) -> InFlight:
        """Wait for a task's end in place of an answer. `task` is how it stands, if known."""
        options = self._connector.options
        self._closes, self._heard_at = self._connector.closes, monotonic()
        self._began = self._began or self._heard_at
        # A task is meant to be long, so only the limits that were asked for apply.
        self._ceiling = options.max_timeout or FOREVER
        patience, self._timeout = self._timeout, self._own_timeout or FOREVER
        self._following = Following(self, task_id, not self.session.stateless, patience)
        self._following.is_taken_up = task is None
        self._take_task_id(task_id)
        self._connector.on_close.add(self._was_closed)
        self.ended.when_set(partial(self._connector.on_close.discard, self._was_closed))
        if self._outcomes:
            self._stop("The client stopped waiting.")
        elif task is None:
            self.later(0, self._following.look)
        else:
            self._following.take(task)
        return self

    def ask_server(self, method: str, params: Json, is_long: bool = False) -> Json:
        """Make a request about the task."""
        if self._connector.closes != self._closes:
            raise self.session.connection.failure("was closed by this client")
        session = self._connector.connected()
        if session.stateless and not has_tasks(session.revision, session.capabilities):
            # A server may have made a task without ever having declared that it can.
            own = session.request_meta[META_CAPABILITIES]
            declared = {**own, "extensions": {TASKS: {}, **object_at(own, "extensions")}}
            params = {**params, "_meta": {META_CAPABILITIES: declared}}
        return self._wait_for(method, params) if is_long else call(self._connector, method, params)

    def later(self, seconds: float, job: Callable[[], None]) -> None:
        """Run a job away from the reader, unless the call has ended by then."""

        def run() -> None:
            try:
                if self._connector.closes != self._closes:
                    self._was_closed()
                elif not self._outcomes:
                    job()
            except BaseException as error:
                self._end(error)
                self._stop("The client stopped waiting.")

        self.session.connection.reactor.call_later(seconds, lambda: self._run_off_reader(run))

    def answer_questions(self, questions: dict[str, Json]) -> dict[str, Json]:
        """Answer a task's questions, with the clock stopped."""
        self._is_answering = True
        try:
            return self._answer(questions)
        finally:
            self._is_answering, self._heard_at = False, monotonic()

    def finish(self, outcome: Json | BaseException) -> None:
        """End the call as its task has ended."""
        if isinstance(outcome, RpcError):
            outcome = RpcError(
                outcome.code, self.session.connection.redact(outcome.message), outcome.data
            )
        self._end(outcome)

    def take_progress(self, params: Json) -> None:
        self._heard_at = monotonic()
        if self._on_progress is not None:
            done, total = _number(params.get("progress")), _number(params.get("total"))
            message = params.get("message")
            self._post_progress(done or 0, total, message if type(message) is str else None)

    def take_job(self, job: Callable[[], Any], abandon: Callable[[], Any]) -> bool:
        self._abandon_job = abandon
        self._post(job)
        return True

    def take_errand(self, job: Callable[[], None]) -> bool:
        if self.has_waiter:
            self._post(job)
        return self.has_waiter

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        if value is None:
            self._take_error(error or ProtocolError("The response is empty."))
            return
        self.session.has_served = True
        kind = value.get("resultType")
        if self._wants_an_older_task and "task" in value:
            self._take_task(object_at(value, "task"))
        elif kind is None or kind == "complete":
            self._end(value)
        elif (kind := as_text(kind)) in self._connector.options.callbacks.extensions.result_types:
            self._end(value)  # `Extensions.run` resolves it, in the caller.
        elif kind == "task" and self.method == "tools/call":
            self._take_task(value)
        elif kind == "input_required":
            self._carry_on(lambda: self._answer_round(value))
        else:
            self._end(ProtocolError(f"result.resultType is {kind!r:.40}, which is not known."))

    def _send(self, extra: Json) -> None:
        self._extra = extra
        params = {**(self._params or {}), **extra} if extra else self._params
        if self.session.task_tools and (params or {}).get("name") in self.session.task_tools:
            self._wants_an_older_task = self.method == "tools/call" and "task" not in (params or {})
            params = {**(params or {}), "task": {}} if self._wants_an_older_task else params
        self.session.send(self, self.method, params)

    def _wait_for(self, method: str, params: Json) -> Json:
        """Make a request that lasts as long as the task, and brings its questions."""
        return call(self._connector, method, params, 0)

    def _was_closed(self) -> None:
        self._end(self.session.connection.failure("was closed by this client"))

    def _take_task(self, task: Json) -> None:
        if type(task_id := task.get("taskId")) is str and task_id:
            self.follow(task_id, task)
        else:
            self._end(ProtocolError("The server has answered with a task that has no taskId."))

    def _check_clock(self, now: float) -> float:
        session = self.session
        # A person may be reading a question. The handshake era does not say which call asked it.
        is_asking = self._is_answering or session.open_questions
        since = now if is_asking else max(self._heard_at, session.last_answered_at)
        left = min(since + self._timeout, self._began + self._ceiling) - now
        if left > 0:
            return left
        # The time spent signing in is not counted.
        under_ceiling = session.connection.time_left(self._began, self._ceiling)
        left = min(session.connection.time_left(since, self._timeout), under_ceiling)
        if left > 0:
            return left
        # If the program kept its hub from turning, the answer may be lying unread.
        self._last_look_until = self._last_look_until or now + _LAST_LOOK_SECONDS
        if now >= self._last_look_until:
            how = "before max_timeout" if under_ceiling <= 0 else f"within {self._timeout:g} s"
            name = session.connection.name
            session.connection.note_timeout(self.id)
            text = f"Server {name!r} did not answer {self._label} {how}."
            if session.garbled_frame_at > self._began:
                text += " It printed other text on the same line as a frame, which was not read."
            if self.method == "tools/call":
                text += f" {MAY_STILL_FINISH}"
            self._abort(RequestTimeout(text))
        return self._last_look_until - now

    def _stop(self, reason: str) -> None:
        session = self.session
        if self._following is not None:
            # A caller who cancels just as the task's id comes gets here beside the reader.
            if self.cancelling is None:
                self.cancelling = Outcome()
                session.run_callback(partial(self.cancelling.capture, self._following.cancel))
        elif not self._may_become_a_task():
            session.cancel(self.id, reason)
        elif session.connection.per_request:
            left = max(self._began + _TASK_ID_SECONDS - monotonic(), 0)
            session.connection.reactor.call_later(left, lambda: session.cancel(self.id, reason))
        else:
            session.unwanted_tasks.put(self.id, True)
            session.cancel(self.id, reason)
        if self._abandon_job is not None:
            self._abandon_job()

    def _may_become_a_task(self) -> bool:
        is_offered = has_tasks(self.session.revision, self.session.capabilities)
        return self._wants_an_older_task or (is_offered and self.method == "tools/call")

    def _take_error(self, error: BaseException) -> None:
        is_mismatch = isinstance(error, RpcError) and error.code == HEADER_MISMATCH
        # In both cases the server has turned the request away without acting on it.
        was_not_run = isinstance(error, SessionExpired) or (
            is_mismatch and self.method == "tools/call" and self.session.stateless
        )
        if not (was_not_run and self.may_resend):
            self._end(error)
        else:
            self.may_resend = False
            self._carry_on(self._relearn_headers if is_mismatch else self._move_to_new_session)

    def _carry_on(self, prepare: Callable[[], Json]) -> None:
        """Away from the reader, work out what a further request adds, and send it."""

        def job() -> None:
            try:
                extra = prepare()
                self._heard_at = monotonic()
                if not self._outcomes:
                    self._send(extra)
                if self._outcomes:
                    self._stop("The client stopped waiting.")
            except BaseException as error:
                self._end(error)
                self._stop("The client stopped waiting.")
            finally:
                self._is_answering = False

        self._is_answering = True
        self._run_off_reader(job)

    def _run_off_reader(self, job: Callable[[], Any]) -> None:
        self.session.run_callback(job)

    def _move_to_new_session(self) -> Json:
        self.session = self._connector.connected()
        if self._rounds and not self.session.stateless:
            # It would ignore the answers, and run again what the earlier rounds ran.
            raise self.session.connection.failure(f"changed its revision during {self._label}")
        return self._extra

    def _relearn_headers(self) -> Json:
        from mcpgreen.client.core.lists import TOOLS, all_pages

        all_pages(self._connector, TOOLS, refresh=True)
        return self._move_to_new_session()

    def _answer_round(self, result: Json) -> Json:
        limit = self._connector.options.max_rounds
        self._rounds += 1
        if self._rounds > limit:
            raise ProtocolError(f"{self._label} still asks after max_rounds={limit}.")
        if self.method == "resources/read":
            # Contents that depend on an answer must not be cached.
            self.session.cache.drop("contents", (self._params or {}).get("uri"))
        if encoded_size(result.get("requestState")) == math.inf:
            raise ProtocolError("result.requestState is nested too deeply to send back.")
        asked = object_at(result, "inputRequests")
        if not asked:
            # The server only wants to be asked again, which should not become a tight loop.
            self.ended.wait(0.05 * self._rounds)
        responses = self._answer({key: object_at(asked, key) for key in asked}) if asked else None
        return drop_none(inputResponses=responses, requestState=result.get("requestState"))

    def _answer(self, questions: dict[str, Json]) -> dict[str, Json]:
        callbacks, server = self._connector.options.callbacks, self._connector.name
        return {
            key: callbacks.answer(server, as_text(q.get("method")), object_at(q, "params"))
            for key, q in questions.items()
        }


def _number(given: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(given)):
            return given if type(given) is int else number
    return None
