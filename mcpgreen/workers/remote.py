"""Runs one call of a tool in a worker.

The call waits here, in its own greenlet or thread, and does on the worker's behalf whatever the
tool asks of its Context. So eras, routes and back-pressure are dealt with where they always are.
"""

from __future__ import annotations

import contextlib
from functools import cached_property, partial
from time import monotonic
from typing import Any, Callable

from mcpgreen.errors import Cancelled, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import ERROR, REFERENCE, give_reference, report, report_once
from mcpgreen.runtime.hookvariables import expect_workers
from mcpgreen.runtime.scope import current_scope, is_sleep_a_safe_point
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.context import Context, server_of
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.features.errors import ExplainedError, is_user_error
from mcpgreen.server.features.sources import Invocation
from mcpgreen.server.features.tools import Tool
from mcpgreen.workers.exceptions import pack_exception, unpack_exception
from mcpgreen.workers.framing import Message
from mcpgreen.workers.importable import check_importable
from mcpgreen.workers.plans import (
    ToolPlan,
    find_origin,
    is_django_set_up,
    is_django_testing,
    part_of,
    plan_server,
)
from mcpgreen.workers.pool import WorkerPool
from mcpgreen.workers.printed import Printed
from mcpgreen.workers.process import Worker, tell_listeners
from mcpgreen.workers.references import dumps

# How long a tool that has timed out gets to reach a safe point, before its worker is killed.
GRACE_SECONDS = 2.0
# A provider may make a new tool for every request.
_MAX_TOOLS_IN_A_WORKER = 1000
_REAP_SECONDS = 1.0


class WorkerDied(Exception):
    """What `on_error` is given when a worker process dies during a call."""


class RemoteTool:
    """A tool that has `process=True`. A worker that must make it again gives it `options`."""

    def __init__(self, fn: Callable[..., Any], name: str, options: Json) -> None:
        self.origin = find_origin()
        check_importable(fn, self.origin)
        self._fn = fn
        self._name = name
        self._options = options
        expect_workers(current_scope.get())

    @cached_property
    def plan(self) -> bytes:
        """The pickled ToolPlan. Made at first use: a decorator runs before the name is bound."""
        return dumps(ToolPlan(self._name, part_of(self._fn), self.origin, self._options))

    def run(self, tool: Tool, invocation: Invocation) -> Json:
        """Return the result of `tool`, whose worker's side this is, or raise what it raised."""
        context, arguments = invocation.context, invocation.arguments
        call = context.call
        if is_django_testing():
            raise ToolError(
                f"{self._name} has process=True, and a worker process would use the real database, "
                "not the test one. In a Django test, use Client.in_process(server, inline=True)."
            )
        variables = None
        if call.hook_variables:
            from mcpgreen.workers.variables import pack_variables

            variables = pack_variables(call)
        caller = call.caller_key
        # It is the worker that is interrupted, and not this wait for it.
        call.interrupt = False
        pool, worker = WorkerPool.of(call.service), None
        call.check()
        call.without_timeout(partial(pool.enter, call))
        try:
            while True:
                worker = call.without_timeout(partial(pool.take_worker, caller))
                is_new = not worker.commands
                number = call.without_timeout(partial(self._load, worker, call))
                if number is not None:
                    deadline = call.deadline
                    _begin(call, tool)
                    worker.caller = caller
                    # An exchange that raises kills its worker, so the pool must not get it back.
                    used, worker = worker, None
                    last = _Exchange(used, context).run(
                        (number, arguments, variables, caller), tool.interrupt, deadline
                    )
                    worker = used
                    if last is not None:
                        break
                    if is_new or not worker.missed_command:
                        raise _death(worker, call, "during the call")
                elif is_new:
                    raise _death(worker, call, "as it started")
        finally:
            pool.leave(worker)
        if last[0] == "error":
            raise _error(call, *last[1:])
        _, result, printed_is_all = last
        return result if call.output is None else call.output.added_to(result, printed_is_all)  # type: ignore[no-any-return]

    def _load(self, worker: Worker, call: Call) -> int | None:
        """Return the tool's number in a worker, or None if that dies first.

        A cancelled call leaves the worker loading, for the next call to take over. Otherwise a
        client with less patience than the start-up takes would never let any worker get ready.
        """
        key = (call.service, self.plan)
        while worker.loading is not None or key not in worker.tools:
            if worker.loading is None:
                if len(worker.tools) >= _MAX_TOOLS_IN_A_WORKER:
                    worker.tools.clear()
                servers = dumps([plan_server(server_of(each)) for each in call.service.lineage()])
                worker.loading, worker.loading_since = key, monotonic()
                process = (is_sleep_a_safe_point(), is_django_set_up())
                worker.command(("load", len(worker.tools), servers, self.plan, *process))
            _wait_for_load(worker, call)
            if (message := worker.take()) is None:
                return None
            loaded, worker.loading = worker.loading, None
            if message[0] == "loaded":
                worker.tools[loaded] = len(worker.tools)
            elif loaded == key:
                raise unpack_exception(message[1])
        return worker.tools[key]


class _Exchange:
    """What passes between a call and its worker."""

    def __init__(self, worker: Worker, context: Context) -> None:
        self._worker = worker
        self._context = context
        self._call = context.call

    def run(self, job: tuple[Any, ...], interrupt: bool, deadline: float | None) -> Message | None:
        """Return the worker's last message, or None if it died."""
        worker, call = self._worker, self._call
        request, shields = call.request, call.shields
        peer = request.peer
        client = (peer.revision.version, peer.capabilities, peer.info, peer.log_level)
        asked = (request.id, request.params, request.session.number)
        try:
            printed = None
            if call.output is not None:
                printed = Printed(call.service.reactor, worker.send_pipe(), call.output)
            time_left = FOREVER if deadline is None else deadline - monotonic()
            limits = (shields, call.runs_to_its_end, time_left, call.wants_progress)
            worker.command(("call", *job, asked, client, limits, bool(printed)))
            last = self._serve(interrupt, deadline)
            if printed is not None:
                printed.catch_up()
            return last
        except BaseException:
            worker.kill()
            raise
        finally:
            call.shields = shields

    def _serve(self, interrupt: bool, deadline: float | None) -> Message | None:
        worker, call = self._worker, self._call
        cancelled_at = None
        while True:
            if call.cancelled and cancelled_at is None:
                cancelled_at = monotonic()
                worker.cancel()
            has_exited = worker.exited.is_set
            if (message := worker.take()) is not None:
                if message[0] in ("result", "error"):
                    return message
                self._do(*message)
            elif has_exited:
                return None
            if cancelled_at is None:
                if message is None:
                    with contextlib.suppress(Cancelled):
                        call.wait_once(worker.news, FOREVER, self._has_news)
                continue
            kill_at = cancelled_at if interrupt else (deadline or FOREVER) + GRACE_SECONDS
            if call.shields:
                patience = call.service.settings.drain_timeout or FOREVER
                kill_at = max(kill_at, cancelled_at + patience)
            if kill_at <= monotonic() and not worker.finished.is_set:
                if not interrupt:
                    report(f"{call.label} timed out and did not stop, so its worker was killed.")
                _kill_and_wait(worker)
                raise Cancelled
            if message is None:
                worker.news.wait_once(kill_at - monotonic(), worker.has_news)

    def _has_news(self) -> bool:
        return self._worker.has_news() or self._call.cancelled

    def _do(self, kind: str, *details: Any) -> None:
        call = self._call
        if kind == "ask":
            ticket, what, *arguments = details
            try:
                reply = ("value", ticket, self._answer(what, *arguments))
            except (Exception, Cancelled) as error:
                reply = ("raise", ticket, pack_exception(error))
            if call.cancelled:
                self._worker.cancel()
            self._worker.reply(reply)
        elif kind == "note":
            (call.error_note,) = details
        elif kind == "tell":
            tell_listeners(call.service, *details)
        else:
            with contextlib.suppress(Cancelled):
                (call.notify if kind == "notify" else call.report_progress)(*details)

    def _answer(self, what: str, *arguments: Any) -> Any:
        if what == "shields":
            (self._call.shields,) = arguments
            return None
        if what == "task":
            self._context.become_task()
            return None
        if what == "headers":
            return dumps(dict(self._context.headers))
        if what in ("is_remote", "remote_address"):
            return dumps(getattr(self._context, what))
        if what == "principal":
            try:
                return dumps(self._context.principal)
            except Exception:
                # Not the error itself. An AttributeError would let `getattr` give its default.
                text = "ctx.principal cannot reach a worker process: it cannot be pickled."
                report_once(text)
                raise ToolError(text) from None
        from mcpgreen.server.questions.ask import ask
        from mcpgreen.server.questions.question import Question

        asked, keys = arguments
        # The worker reads the answers. `finished` withdraws them, should it die or stop waiting.
        questions = [
            Question(method, params, dict, self._worker.finished) for method, params in asked
        ]
        return ask(self._call, questions, keys)


def _begin(call: Call, tool: Tool) -> None:
    """Stop a cancelled call here, before its tool starts. Old code has no later place to stop."""
    if not tool.runs_to_its_end:
        call.check()
        return
    call.run_to_its_end()
    if patience := call.service.settings.drain_timeout:
        call.timeout_advice = (
            f"The call may still finish. If it has not in {max(patience, GRACE_SECONDS):g} s, its "
            "process is killed part way, so check what it has done before you try it again."
        )


def _wait_for_load(worker: Worker, call: Call) -> None:
    """Wait, as a safe point, until a worker answers or dies. Kill one that takes too long."""
    limit = call.service.settings.process_start_timeout or FOREVER
    while not worker.has_news():
        if (left := worker.loading_since + limit - monotonic()) <= 0:
            _kill_and_wait(worker)
            text = f"The worker process was not ready after {limit:g} s (process_start_timeout)"
            raise _failure(call, text)
        call.wait_once(worker.news, left, worker.has_news)


def _kill_and_wait(worker: Worker) -> None:
    worker.kill()
    worker.exited.wait(_REAP_SECONDS)


def _error(call: Call, packed: bytes, is_explained: bool, shown: bytes | None) -> BaseException:
    """Return what a tool raised. The worker's frameworks may have said what to show of it."""
    error = unpack_exception(packed)
    if is_explained and not is_user_error(error, call.service):
        shown_error = error if shown is None else unpack_exception(shown)
        call.set_state(ExplainedError, ExplainedError(error, shown_error))
    return error


def _death(worker: Worker, call: Call, when: str) -> Exception:
    if WorkerPool.of(call.service).is_closed:
        # The server killed it, on its way out.
        return shutting_down()
    return _failure(call, f"The worker process {worker.cause_of_death} {when}")


def _failure(call: Call, text: str) -> ToolError:
    """Report the loss of a worker. It has no traceback, and its message holds no secret."""
    death = WorkerDied(f"{text}.")
    reference = give_reference(death)
    report(f"{call.label} failed (reference {reference}): {text}.", ERROR, reference=reference)
    call.service.tell_trackers(death)
    shown = ToolError(f"{text} (reference {reference}).")
    setattr(shown, REFERENCE, reference)
    return shown
