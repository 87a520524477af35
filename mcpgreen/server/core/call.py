"""One run of a handler: its answer, given exactly once, and its cancellation.

The handler, a timeout, a cancellation and shutdown may all try to answer at once, from different
threads. The request waits in the list `_owed`, and only whoever pops it sends an answer.

A call can outlive its request. After a question to a stateless client, `resume` puts the client's
retry in the list. When the call becomes a task, `go_on_for` has the next answer go to the task.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any, Callable, TypeVar

from greenlet import getcurrent

from mcpgreen.errors import Cancelled, MissingScope, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.lifecycle import TARGET_PARAMETER
from mcpgreen.protocol.messages import error_frame, is_id, result_frame
from mcpgreen.rpc.extension import ExtensionRequest, run_chain
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.databases.ledger import Ledger, ledger_of, run_with_ledger
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.scope import Scope, current_scope
from mcpgreen.runtime.waiting import FOREVER, Outcome
from mcpgreen.server.core.behalf import key_of_caller
from mcpgreen.server.core.failures import answer_error, failure, internal_error, shown_as
from mcpgreen.server.core.methods import Handler, Method, as_result
from mcpgreen.server.core.progress import Progress
from mcpgreen.server.core.request import Request, trace_fields
from mcpgreen.server.core.service import Service

T = TypeVar("T")
_LONG_RESULT = 1_000_000
MAY_STILL_FINISH = "The call may still finish, so check what it has done before you try it again."


class Call(Scope):
    """Most calls use few of these attributes, so their defaults live on the class."""

    name = ""
    interrupt = False
    replay = False
    # Whether it runs in the thread of an in-process client's caller, whatever its options say.
    is_inline = False
    result_limit = 0
    # The limit for a tool that has none, which `run_tool` sets.
    usual_result_bytes = 0
    is_in_a_worker = False
    # The variables that its middleware and extensions have set. See `hookstate.py`.
    set_by_hooks: set[Any] | None = None
    # What it holds in database libraries, once it holds anything.
    ledger: Ledger | None = None
    # A sentence for the client, should the call fail.
    error_note = ""
    # What the client is told may yet happen to a call that has timed out.
    after_timeout = MAY_STILL_FINISH
    # What each `allow` function has returned. Forgotten when an extension may have changed params.
    verdicts: dict[Any, Any] | None = None
    deadline: float | None = None
    # In the stateless era, the record of its questions and their answers.
    retries: Any = None
    # Its RunningTask, if it is a task or is about to be. A task reads the next three attributes.
    task: Any = None
    # The tool, as the server that the client calls knows it.
    outermost_name = ""
    outermost_tool: Any = None
    # Whether it has passed a `scopes` or `allow` guard.
    is_guarded = False
    # A tool's name and arguments before any hook saw them, on a server that has runners of jobs.
    sent: Json | None = None
    # Whether it repeats the call that queued a job, to pass that job's result through the hooks.
    takes_over_job = False
    # The waiting request's CallRecord, if records are kept. It reads the next two attributes.
    record: Any = None
    error: BaseException | None = None
    timeout_answer: Json | RpcError | None = None
    # Whether one of its `shields` is that of `run_to_its_end`.
    runs_to_its_end = False
    _clean_ups: tuple[Callable[[], None], ...] = ()
    _is_reporting = False
    _on_stop: Callable[[], None] | None = None
    # An exception, and the one that clients see in its place.
    _explained: tuple[BaseException, BaseException] | None = None
    _timer: Timer | None = None
    _progress: Progress | None = None

    def __init__(self, service: Service, request: Request, method: Method) -> None:
        # The server whose code is running, which changes on the way into a mounted one.
        self.service = service
        # The server whose `on_error` hooks hear of a failure. `inside` leaves it at the innermost
        # server that the exception came from.
        self._reporter = service
        self.request = request
        self._method = method
        # Popping from a list is atomic, so this needs no lock.
        self._owed = [request]

    @property
    def label(self) -> str:
        return f"{self.request.method} {self.name}".rstrip()

    @property
    def is_owed(self) -> bool:
        """Whether a request is waiting for this call's answer."""
        return bool(self._owed)

    @property
    def has_ended(self) -> bool:
        return self.greenlet is None

    @property
    def holds_up_shutdown(self) -> bool:
        """Whether its handler is in a shield. That around a failure's report does not count."""
        return self.shields > 0 and not self._is_reporting

    @property
    def caller_key(self) -> str:
        """What stands for its caller, whose calls alone may share a thread or a connection."""
        return key_of_caller(self.request.route.caller, self.service)

    def trace_context(self) -> dict[str, str]:
        return trace_fields(self.request.params, self.request.route.caller)

    def run(self) -> None:
        """Run the handler and answer. This is the whole life of a greenlet or a thread's job."""
        service = self.service
        try:
            if self.cancelled:
                return
            current_scope.set(self)
            self.greenlet = getcurrent()
            if service.registry.tasks is not None:
                service.registry.tasks.note_request(self)
            registry, method = service.registry, self._method
            try:
                if registry.arounds or registry.chain:
                    result = self._handle(method)
                else:
                    result = method.handler(self.request.params, registry.make_context(self))
            except BaseException as error:
                # Settling may search the heap for thread-locals, and a refused tool has used none.
                if self.ledger is not None or not isinstance(error, MissingScope):
                    ledger_of(self).settle(succeeded=False)
                raise
            else:
                if self.ledger is not None or "isError" in result:
                    ledger_of(self).settle(self.is_success(result))
            finally:
                if self._clean_ups:
                    self._clean_up()
            if self._on_stop is not None:
                return
            if self.deadline is not None and self.deadline <= monotonic():
                self.time_out()
            if self.request.route.congested:
                self._wait_for_room()
            if service.listeners.has_changes:
                service.listeners.announce_changes()
            self.answer(result)
        except BaseException as error:
            if not (self.cancelled and isinstance(error, Cancelled)):
                self._fail(error)
        finally:
            self.greenlet = None
            if self._timer is not None:
                self._timer.cancel()
            if self.task is not None:
                self.task.handler_ended()
            service.scheduler.release(self)

    def inside(self, service: Service, job: Callable[[], T]) -> T:
        """Run `job` as the code of a mounted server."""
        outer = self.service
        self.service = self._reporter = service
        try:
            result = job()
        finally:
            self.service = outer
        self._reporter = outer
        return result

    def in_chain(self, params: Json, handler: Handler, context: Any) -> Json:
        """Run `handler` inside the extensions' chain, as if the request had these params."""
        request, chain = self.request, tuple(self.service.registry.chain)

        def handle(params: Json) -> Json:
            request.params, self.verdicts = params, None
            return handler(params, context)

        request.params = params
        if not chain:
            return handle(params)
        from mcpgreen.server.core.hookstate import noting_changes

        asked = ExtensionRequest(request.method, params, context)
        result = run_chain(chain, asked, noting_changes(self, handle))
        return as_result(result, self.service.encoders)

    def pass_to(self, service: Service, params: Json, method: str | None = None) -> Json:
        """Have a mounted server handle this request, with other params or as another method."""
        request = self.request
        own = (request.params, request.method)
        request.params, request.method = params, method or request.method
        if (record := self.record) is not None and service not in record.mounted:
            record.mounted += (service,)
        try:
            return self.inside(
                service, lambda: self._handle(service.registry.methods[request.method])
            )
        finally:
            request.params, request.method = own

    def perform(self, options: Any, job: Callable[[], T]) -> T:
        """Run `job` as the `timeout`, `interrupt`, `replay` and `thread` of `options` ask."""
        self.interrupt, self.replay = options.interrupt, options.replay
        service = self.service
        if options.timeout:
            self._time_limit = options.timeout
            self.deadline = monotonic() + options.timeout
            self._timer = service.reactor.call_later(options.timeout, self.time_out)
        if not (options.thread and service.reactor.green) or self.is_inline:
            return job()

        values = {}
        if self.set_by_hooks:
            from mcpgreen.server.core.hookstate import values_set_by_hooks

            values = values_set_by_hooks(self)

        def on_thread() -> T:
            self.check()
            return run_with_ledger(partial(self.around_again, values, job), self)

        self.interrupt = False
        context = copy_context()
        outcome: Outcome[T] = Outcome()
        run = partial(context.run, outcome.capture, on_thread)
        service.scheduler.pool.submit(run, owner=self.caller_key)
        return outcome.get()

    def around_again(self, values: dict[Any, Any], job: Callable[[], T]) -> T:
        """On a thread or in a worker, run `job` inside the `around` hooks of each server.

        Inside each server's hooks it has the `values` that middleware and extensions have set.
        """
        job = partial(self.inside, self.service, job)
        service: Service | None = self.service
        while service is not None:
            if values:
                from mcpgreen.server.core.hookstate import run_having

                job = partial(run_having, values, job)
            job = partial(self.inside, service, partial(service.around, job))
            service = service.parent
        return job()

    def untimed(self, job: Callable[[], T]) -> T:
        """Run `job` without counting its time towards the call's `timeout`."""
        deadline = self.deadline
        if deadline is None or self._timer is None:
            return job()
        left = deadline - monotonic()
        self._timer.cancel()
        self.deadline = FOREVER
        try:
            return job()
        finally:
            self.deadline = monotonic() + left
            self._timer = self.service.reactor.call_later(left, self.time_out)

    def after_handler(self, clean_up: Callable[[], None]) -> None:
        """Call `clean_up()` when the handler and its hooks have ended, last added first."""
        self._clean_ups += (clean_up,)

    def run_to_its_end(self) -> None:
        """Raise Cancelled now or never: what follows has no point at which it is safe to stop."""
        self.check_explicitly()
        if not self.runs_to_its_end:
            self.runs_to_its_end = True
            self.shields += 1

    @contextlib.contextmanager
    def may_stop(self) -> Iterator[None]:
        """Lift `run_to_its_end` for a block, in which the code itself has asked about its call."""
        if not self.runs_to_its_end:
            yield
            return
        self.shields -= 1
        try:
            yield
        finally:
            self.shields += 1

    def check_explicitly(self) -> None:
        """Do `check` for code that has asked for it, even if the call runs to its end."""
        if self.cancelled:
            with self.may_stop():
                self.check()

    def is_too_late(self) -> bool:
        """Whether the call has been cancelled or is past its deadline."""
        if self.deadline is not None and self.deadline <= monotonic():
            self.time_out()
        return self.cancelled

    def is_success(self, result: Any) -> bool:
        """Whether a handler's result is no error, and is still wanted."""
        is_error = self.request.method == "tools/call" and result.get("isError")
        return not (self.is_too_late() or is_error)

    def explain_now(self, error: BaseException) -> None:
        """Work out what the client will see of `error`, should no hook catch it."""
        self.explain_as(error, shown_as(error, self.request, self.service, self.label))

    def explain_as(self, error: BaseException, shown: BaseException) -> None:
        """Have the client see `shown` in place of `error`, should no hook catch that."""
        self._explained = (error, shown)

    def stay_open(self, on_stop: Callable[[], None]) -> None:
        """Leave the request unanswered when the handler returns, until the call is stopped."""
        self._on_stop = on_stop
        if self.cancelled:
            on_stop()

    def time_out(self) -> None:
        """End a call that is past its deadline, from any thread."""
        self.deadline = None
        answer = failure(
            self.request, f"Timed out after {self._time_limit:g} s. {self.after_timeout}"
        )
        self.timeout_answer = self.timeout_answer or answer
        self.stop(self.timeout_answer)

    def stop(self, outcome: Json | RpcError | None = None) -> None:
        """Cancel, from any thread. The client gets `outcome`, or no answer at all."""
        self.answer(outcome)
        if self.cancelled:
            return
        self.mark_cancelled()
        self.service.scheduler.withdraw(self)
        if self._on_stop is not None:
            self._on_stop()
        if self.interrupt:
            self.service.reactor.call_soon(self.throw_cancelled)

    def throw_cancelled(self) -> None:
        """Raise Cancelled wherever the greenlet waits. Call it on the hub."""
        if self.greenlet and self.service.reactor.green and not self.shields:
            self.greenlet.throw(Cancelled)

    def answer(self, outcome: Json | RpcError | None) -> None:
        """Answer the waiting request, if there still is one. None ends it with no answer."""
        if self.task is None:
            self.conclude(outcome)
        else:
            with self.task.lock:
                self.conclude(outcome)

    def go_on_for(self, session: Any, route: Route) -> None:
        """Send the handler's answer to a task, now that the client has been given the task's id."""
        self.request.session, self.request.route = session, route
        self._owed.append(self.request)

    def conclude(self, outcome: Json | RpcError | None, is_the_tools: bool = True) -> None:
        """Do `answer`, with the task's lock already held if there is a task.

        With `is_the_tools`, an error result gains what the tool printed, and is cut to the limit.
        """
        if not self._owed:
            return
        request, frame, code, given = self.request, None, 0, outcome
        if isinstance(outcome, RpcError):
            frame, code = error_frame(request.id, outcome), outcome.code
        elif outcome is not None:
            if outcome.get("isError") and is_the_tools:
                if self.error_note:
                    note = {"type": "text", "text": self.error_note}
                    outcome = {**outcome, "content": [*outcome.get("content", ()), note]}
                if self.output is not None:
                    outcome = self.output.added_to(outcome)
                if self.result_limit:
                    from mcpgreen.schema.results.cutting import limited_error

                    outcome = limited_error(outcome, self.result_limit)
            if request.peer.revision.stateless:
                ours = self.service.result_meta
                outcome.setdefault("resultType", "complete")
                outcome["_meta"] = {**ours, **outcome["_meta"]} if outcome.get("_meta") else ours
            frame = result_frame(request.id, outcome)
            if (
                len(frame) > _LONG_RESULT
                and request.method == "tools/call"
                and not self.result_limit
            ):
                self.service.report_long_result(request.params["name"], len(frame))
        try:
            request = self._owed.pop()
        except IndexError:
            return
        if self._progress is not None:
            self._progress.close(flush=frame is not None)
            self._progress = None
        if (record := self.record) is None:
            request.session.answer(request, frame, code)
            return
        self.record = None
        record.end(given if is_the_tools else {})
        request.session.answer(request, frame, code)
        record.hand_on()

    def resume(self, request: Request, record: Any) -> None:
        """Take over a client's retry as the request to answer."""
        self.request, self.record = request, record
        if record is not None:
            record.call = self
        self._owed.append(request)
        self.retries.take_retry(self)

    def notify(self, frame: bytes) -> None:
        """Send a notification about this call. Waits, as a safe point, for a slow client."""
        self._wait_for_room()
        if self._owed:
            self.request.route.send(frame)

    def report_progress(self, done: float, total: float | None, message: str | None) -> None:
        """Report progress, if the client asked for it."""
        if self.task is not None:
            self.task.report_progress(done, total, message)
            if self.task.is_detached:
                return
        if not (self._owed and is_id(self.request.meta.get("progressToken"))):
            return
        self._wait_for_room()
        reactor, interval = self.service.reactor, self.service.settings.progress_interval
        progress = self._progress = self._progress or Progress(self.request, reactor, interval)
        if self._owed:
            progress.report(done, total, message)

    def _clean_up(self) -> None:
        with contextlib.ExitStack() as stack:
            for clean_up in self._clean_ups:
                stack.callback(clean_up)
            self._clean_ups = ()

    def _wait_for_room(self) -> None:
        route = self.request.route
        while route.congested and not self.cancelled:
            self.wait_once(route.room, 1)
        self.check()

    def _handle(self, method: Method) -> Json:
        """Run the handler inside the `around` hooks and the extensions' chain."""
        request, registry = self.request, self.service.registry
        context = registry.make_context(self)
        if not registry.chain:
            return self.service.around(partial(method.handler, request.params, context))
        if request.method in TARGET_PARAMETER and request.params.get("arguments") == []:
            # An extension expects an object, and PHP writes an empty one so.
            request.params = {**request.params, "arguments": {}}
        return self.service.around(lambda: self.in_chain(request.params, method.handler, context))

    def _fail(self, error: BaseException) -> None:
        conclude = self.answer if self._on_stop is None else self.stop
        if self.record is not None:
            self.error = error
        # A log handler that sleeps is at a safe point, and a cancellation would lose the report.
        self._is_reporting = True
        self.shields += 1
        try:
            if self._explained is not None and self._explained[0] is error:
                shown = self._explained[1]
            else:
                shown = shown_as(error, self.request, self._reporter, self.label)
            answer_error(shown, self.request, self._reporter, self.label, conclude)
        except Exception as unsendable:
            self.error = unsendable
            self._reporter.report_and_answer(
                self.label,
                unsendable,
                lambda reference: conclude(failure(self.request, internal_error(reference))),
            )
        finally:
            self.shields -= 1
            # Its traceback holds this call, and every frame of the handler.
            self.error = None
