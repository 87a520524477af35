"""Runs one call of a tool in a worker: the server's side of it.

The call waits here, in its own greenlet or thread, and does for the worker whatever the tool asks
of its Context. So eras, routes and back-pressure are dealt with where they always are.
"""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cached_property, partial
from time import monotonic
from typing import Any

from mcpgreen.errors import Cancelled, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import ERROR, REFERENCE, give_reference, report, report_once
from mcpgreen.runtime.hookvariables import watch_native_locals
from mcpgreen.runtime.scope import current_scope, is_sleep_a_safe_point
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.features.errors import ExplainedError, is_user_error
from mcpgreen.server.features.sources import Invocation
from mcpgreen.server.features.tools import Tool
from mcpgreen.workers import wire
from mcpgreen.workers.exceptions import pack_exception, unpack_exception
from mcpgreen.workers.origins import check_importable, find_origin
from mcpgreen.workers.plans import ToolPlan, part_of, plan_server
from mcpgreen.workers.pool import WorkerPool
from mcpgreen.workers.process import OutputReader, Worker, announce
from mcpgreen.workers.references import dumps
from mcpgreen.workers.variables import pack_variables

# How long a tool that has timed out gets to reach a safe point, before its worker is killed.
_GRACE_SECONDS = 2.0
# A provider may make a new tool for every request.
_MAX_TOOLS_IN_A_WORKER = 1000


class WorkerDied(Exception):
    """What `on_error` is given when a worker process dies during a call."""


class RemoteTool:
    """The ProcessRunner of one tool. A worker that must make the tool again gives it `options`.

    Raises ValueError if no worker could get the tool's function.
    """

    def __init__(self, tool: Tool, options: Json) -> None:
        self.origin = find_origin()
        check_importable(tool.fn, self.origin)
        self._tool = tool
        self._options = options
        watch_native_locals(current_scope.get())

    @cached_property
    def _plan(self) -> bytes:
        """The pickled ToolPlan. Made at first use: a decorator runs before the name is bound."""
        return dumps(ToolPlan(self._tool.name, part_of(self._tool.fn), self.origin, self._options))

    def run(self, invocation: Invocation) -> Json:
        """Run the tool in a worker, and return its result or raise what it raised."""
        call = invocation.context.call
        if _is_django_testing():
            raise ToolError(
                f"{self._tool.name} has process=True, and a worker process would use the real "
                "database, not the test one. In a Django test, use "
                "Client.in_process(server, inline=True)."
            )
        variables = pack_variables(call) if call.hook_variables else None
        # It is the worker that is interrupted, and not this wait for it.
        call.interrupt = False
        pool = WorkerPool.of(call.service)
        call.check()
        call.without_timeout(partial(pool.acquire_slot, call))
        last = self._run_in_slot(pool, invocation, variables)
        call.error_note = last.error_note or call.error_note
        if isinstance(last, wire.Failure):
            raise _exception_of(last, call)
        if call.output is None:
            return last.result
        return call.output.added_to(last.result, last.is_output_the_result)

    def _run_in_slot(
        self, pool: WorkerPool, invocation: Invocation, variables: bytes | None
    ) -> wire.Result | wire.Failure:
        """Give the call to a worker, or to another if that had died idle. Then release the slot."""
        call = invocation.context.call
        caller_key = call.caller_key
        reusable = None
        try:
            while True:
                worker = reusable = call.without_timeout(partial(pool.take_worker, caller_key))
                is_new = worker.command_number == 0
                tool_number = call.without_timeout(partial(self._load, worker, call))
                if tool_number is None:
                    if is_new:
                        raise _death_error(worker, call, "as it started")
                    continue
                exchange = _Exchange(worker, invocation.context, self._tool.interrupt)
                # Exposed code has no later place to stop.
                if self._tool.runs_to_its_end:
                    call.run_to_its_end()
                else:
                    call.check()
                # An exchange that raises kills its worker, so the pool must not get it back.
                reusable = None
                last = exchange.run(tool_number, invocation.arguments, variables, caller_key)
                if last is not None:
                    reusable = worker
                    return last
                if is_new or not worker.missed_command:
                    raise _death_error(worker, call, "during the call")
        finally:
            pool.release_slot(reusable)

    def _load(self, worker: Worker, call: Call) -> int | None:
        """Return the tool's number in a worker, loading it if need be, or None if that dies first.

        A cancelled call leaves the worker loading, for the next call to take over. Otherwise a
        client with less patience than the start-up takes would never let any worker get ready.
        """
        key = (call.service, self._plan)
        while worker.loading is not None or key not in worker.tool_numbers:
            if worker.loading is None:
                if len(worker.tool_numbers) >= _MAX_TOOLS_IN_A_WORKER:
                    worker.tool_numbers.clear()
                plans = dumps([plan_server(each) for each in call.service.lineage()])
                worker.loading = key
                worker.loading_since = monotonic()
                worker.send_command(
                    wire.LoadTool(
                        tool_number=len(worker.tool_numbers),
                        server_plans=plans,
                        tool_plan=self._plan,
                        path=list(map(str, sys.path)),
                        argv=list(sys.argv),
                        is_sleep_a_safe_point=is_sleep_a_safe_point(),
                        needs_django=_is_django_set_up(),
                    )
                )
            _wait_for_load(worker, call)
            message = worker.take_message()
            if message is None:
                return None
            loaded, worker.loading = worker.loading, None
            if not isinstance(message, wire.Failure):
                worker.tool_numbers[loaded] = len(worker.tool_numbers)
            elif loaded == key:
                raise unpack_exception(message.exception)
        return worker.tool_numbers[key]


class _Exchange:
    """The messages between a call and its worker, from CallTool to the Result or Failure.

    With `interrupt`, a cancellation kills the worker.
    """

    def __init__(self, worker: Worker, context: Context, interrupt: bool) -> None:
        self._worker = worker
        self._context = context
        self._call = context.call
        self._interrupt = interrupt
        # The call forgets its deadline when it times out.
        self._deadline = context.call.deadline or FOREVER

    def run(
        self, tool_number: int, arguments: Json, variables: bytes | None, caller_key: str
    ) -> wire.Result | wire.Failure | None:
        """Call the tool. Returns the worker's last message, or None if it died."""
        worker, call = self._worker, self._call
        request = call.request
        command = wire.CallTool(
            tool_number,
            arguments,
            variables,
            caller_key,
            request.id,
            request.params,
            request.session.number,
            request.peer.revision.version,
            request.peer.capabilities,
            request.peer.info,
            request.peer.log_level,
            call.shields,
            call.runs_to_its_end,
            self._deadline - monotonic(),
            call.wants_progress,
            call.output is not None,
        )
        worker.caller_key = caller_key
        try:
            output_reader = None
            if call.output is not None:
                output_reader = OutputReader(call.service.reactor, worker.send_pipe(), call.output)
            worker.send_command(command)
            last = self._serve()
            if output_reader is not None:
                output_reader.drain()
            return last
        except BaseException:
            worker.kill()
            raise
        finally:
            call.shields = command.shields

    def _serve(self) -> wire.Result | wire.Failure | None:
        """Handle the worker's messages until its last. Raises Cancelled if it has to be killed."""
        worker, call = self._worker, self._call
        cancelled_at = None
        while True:
            if call.cancelled and cancelled_at is None:
                cancelled_at = monotonic()
                worker.cancel()
            # Read first, since a worker may send its last message and then exit.
            has_exited = worker.exited.is_set
            message = worker.take_message()
            if isinstance(message, (wire.Result, wire.Failure)):
                return message
            if message is not None:
                self._handle(message)
            elif has_exited:
                return None
            if cancelled_at is not None:
                seconds_left = self._kill_if_due(cancelled_at)
                if message is None:
                    worker.changed.wait_once(seconds_left, worker.has_message_or_exited)
            elif message is None:
                with contextlib.suppress(Cancelled):
                    call.wait_once(worker.changed, FOREVER, self._needs_attention)

    def _needs_attention(self) -> bool:
        return self._worker.has_message_or_exited() or self._call.cancelled

    def _kill_if_due(self, cancelled_at: float) -> float:
        """Return how long a cancelled call may still run, or kill it and raise Cancelled."""
        call = self._call
        kill_at = cancelled_at if self._interrupt else self._deadline + _GRACE_SECONDS
        if call.shields:
            kill_at = max(kill_at, cancelled_at + (call.service.settings.drain_timeout or FOREVER))
        if kill_at > monotonic() or self._worker.command_ended.is_set:
            return kill_at - monotonic()
        if not self._interrupt:
            report(f"{call.label} timed out and did not stop, so its worker was killed.")
        self._worker.kill_and_wait()
        raise Cancelled

    def _handle(self, message: wire.ToServer) -> None:
        call = self._call
        if isinstance(message, wire.Ask):
            try:
                reply = wire.Reply(message.ticket, self._perform(message.operation))
            except (Exception, Cancelled) as error:
                reply = wire.Reply(message.ticket, None, pack_exception(error))
            if call.cancelled:
                # Before the reply, so that the tool knows of it when it goes on.
                self._worker.cancel()
            self._worker.send_reply(reply)
        elif isinstance(message, wire.Announce):
            announce(call.service, message)
        else:
            with contextlib.suppress(Cancelled):
                if isinstance(message, wire.Notify):
                    call.notify(message.frame)
                elif isinstance(message, wire.ReportProgress):
                    call.report_progress(message.done, message.total, message.message)

    def _perform(self, operation: wire.Operation) -> Any:
        """Do what the worker has asked, and return the value to reply with."""
        ctx = self._context
        if isinstance(operation, wire.AskClient):
            return self._ask_client(operation)
        if isinstance(operation, wire.SetShields):
            self._call.shields = operation.shields
        elif operation is wire.SimpleOperation.BECOME_TASK:
            ctx.become_task()
        elif operation is wire.SimpleOperation.GET_CALLER_DETAILS:
            return wire.CallerDetails(ctx.is_remote, ctx.remote_address, dict(ctx.headers))
        else:
            return _pickle_principal(ctx)
        return None

    def _ask_client(self, operation: wire.AskClient) -> list[Json]:
        from mcpgreen.server.questions.ask import ask
        from mcpgreen.server.questions.question import Question

        # The worker reads the answers. The questions are withdrawn if it dies or stops waiting.
        questions = [
            Question(method, params, dict, self._worker.command_ended)
            for method, params in operation.questions
        ]
        return ask(self._call, questions, operation.keys)


def _pickle_principal(ctx: Context) -> bytes:
    try:
        return dumps(ctx.principal)
    except Exception:
        # Not the error itself. An AttributeError would let `getattr` give its default.
        text = "ctx.principal cannot reach a worker process: it cannot be pickled."
        report_once(text)
        raise ToolError(text) from None


def _wait_for_load(worker: Worker, call: Call) -> None:
    """Wait, as a safe point, until a worker answers or dies. Kill one that takes too long."""
    limit = call.service.settings.process_start_timeout or FOREVER
    while not worker.has_message_or_exited():
        seconds_left = worker.loading_since + limit - monotonic()
        if seconds_left <= 0:
            worker.kill_and_wait()
            text = f"The worker process was not ready after {limit:g} s (process_start_timeout)"
            raise _report_loss(call, text)
        call.wait_once(worker.changed, seconds_left, worker.has_message_or_exited)


def _exception_of(failure: wire.Failure, call: Call) -> BaseException:
    """Return what a tool raised. The worker's frameworks may have said what to show of it."""
    error = unpack_exception(failure.exception)
    if failure.is_explained and not is_user_error(error, call.service):
        shown = error if failure.shown is None else unpack_exception(failure.shown)
        call.set_state(ExplainedError, ExplainedError(error, shown))
    return error


def _death_error(worker: Worker, call: Call, when: str) -> Exception:
    """Return the error for a call whose worker has died."""
    if WorkerPool.of(call.service).is_closed:
        # The server killed it, on its way out.
        return shutting_down()
    return _report_loss(call, f"The worker process {worker.cause_of_death} {when}")


def _report_loss(call: Call, text: str) -> ToolError:
    """Report the loss of a worker, and return the call's error. `text` must hold no secret."""
    death = WorkerDied(f"{text}.")
    reference = give_reference(death)
    report(f"{call.label} failed (reference {reference}): {text}.", ERROR, reference=reference)
    call.service.tell_trackers(death)
    shown = ToolError(f"{text} (reference {reference}).")
    setattr(shown, REFERENCE, reference)
    return shown


def _is_django_set_up() -> bool:
    """Whether a worker should set Django up first, so that it can import models."""
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    return apps is not None and apps.ready and "DJANGO_SETTINGS_MODULE" in os.environ


def _is_django_testing() -> bool:
    """Whether a test runner has swapped Django's databases and mail, which a worker would not."""
    # Django has no public sign of it. `mail.outbox` is also there with the locmem backend.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")
