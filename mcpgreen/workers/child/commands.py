"""A worker's loop: it loads the tools that its server names, and calls them."""

from __future__ import annotations

import contextvars
import signal
import sys
from functools import partial
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import fork
from mcpgreen.runtime.databases.connections import watch_connections
from mcpgreen.runtime.databases.ledger import run_with_ledger, watch_databases
from mcpgreen.runtime.hookvariables import Variable, flask_g
from mcpgreen.runtime.scope import current_scope
from mcpgreen.server.core.callerkeys import using_caller_key
from mcpgreen.server.core.era import Peer
from mcpgreen.server.core.request import Request, RequestSession
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.definition import Definition
from mcpgreen.server.features.errors import ExplainedError
from mcpgreen.server.features.invoke import run_in_arounds_again
from mcpgreen.server.features.sources import Invocation
from mcpgreen.server.features.tools import Tool, run_in_this_process
from mcpgreen.workers.child.call import WorkerCall, WorkerContext, make_sleep_a_safe_point
from mcpgreen.workers.child.callers import ThreadState
from mcpgreen.workers.child.channel import Channel
from mcpgreen.workers.child.rebuild import Rebuilder, only_importing, stay_unpatched
from mcpgreen.workers.exceptions import pack_exception
from mcpgreen.workers.framing import Message

_NO_ROUTE = Route()
# Tools that never look for cancellations would let that pipe fill up.
_COMMANDS_BETWEEN_LOOKS = 256


class Commands:
    """Answers each command with one last message: "loaded", "result" or "error"."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._rebuilder = Rebuilder(channel)
        self._tools: dict[int, tuple[Service, Tool]] = {}
        self._thread_state = ThreadState()
        self._count = 0
        self._program_has_an_alarm = False

    def serve(self) -> None:
        """Do commands until there are no more, and then run the lifespans' clean-up."""
        channel = self._channel
        if (start := channel.next_command()) is None:
            return
        _, sys.path[:], sys.argv[:] = start
        stay_unpatched()
        watch_databases()
        with self._rebuilder.clean_up:
            while (command := channel.next_command()) is not None:
                self._count += 1
                if not self._count % _COMMANDS_BETWEEN_LOOKS:
                    channel.is_cancelled(self._count)
                try:
                    last = (self._call if command[0] == "call" else self._load)(*command[1:])
                except BaseException as error:
                    last = ("error", pack_exception(error), False, None)
                if not channel.is_open:
                    fork.end_child(None)
                channel.send(last)
                del command, last

    def _load(
        self, number: int, servers: bytes, tool: bytes, sleep_is_safe: bool, needs_django: bool
    ) -> Message:
        if sleep_is_safe:
            make_sleep_a_safe_point()
        with self._thread_state.loading():
            self._tools[number] = self._rebuilder.load(servers, tool, needs_django)
        self._program_has_an_alarm = any(signal.getitimer(signal.ITIMER_REAL))
        return ("loaded",)

    def _call(
        self,
        number: int,
        arguments: Json,
        variables: bytes | None,
        caller: str,
        asked: Any,
        client: Any,
        limits: Any,
        captures: bool,
    ) -> Message:
        service, tool = self._tools[number]
        (request_id, params, session_number), (version, *about) = asked, client
        session = RequestSession()
        session.number = session_number
        peer = Peer(REVISIONS[version], *about)
        request = Request(session, _NO_ROUTE, peer, request_id, "tools/call", params)
        call = WorkerCall(service, request, self._channel, self._count, *limits)
        call.name = tool.name
        try:
            self._thread_state.change_to(caller)
            run = partial(self._run, call, tool, arguments, variables, captures)
            with using_caller_key(caller):
                result = contextvars.copy_context().run(run)
            return ("result", result, captures and call.output.is_whole_result)
        except BaseException as error:
            explained, shown = call.get_state(ExplainedError) or (None, error)
            packed = None if shown is error else pack_exception(shown)
            return ("error", pack_exception(error), explained is error, packed)
        finally:
            # An alarm that the tool left set would go off in another's call.
            if not self._program_has_an_alarm:
                signal.alarm(0)
            call.flush_progress()
            if call.error_note:
                self._channel.send(("note", call.error_note), call)
            call.is_running = False

    def _run(
        self, call: WorkerCall, tool: Tool, arguments: Json, variables: bytes | None, captures: bool
    ) -> Json:
        values = {}
        if variables is not None:
            from mcpgreen.workers.variables import unpack_variables

            with only_importing(), self._thread_state.loading():
                values = unpack_variables(variables)
        current_scope.set(call)
        invocation = Invocation("tools/call", tool.name, arguments, WorkerContext(call))
        job = partial(run_in_this_process, tool, invocation, partial(self._run_function, tool))
        if any(variable.kind == "g" for variable in values):
            job = partial(_needing_g, values, job)
        job = partial(run_with_ledger, partial(run_in_arounds_again, call, values, job), call)
        if not captures:
            return job()
        from mcpgreen.workers.child.printing import printing_to

        with printing_to(self._channel.receive_pipe(), call):
            return job()

    def _run_function(self, tool: Tool, invocation: Invocation) -> Any:
        watch_connections(tool.fn)
        try:
            return Definition.run(tool, invocation)
        finally:
            if not self._channel.is_open:
                fork.end_child(sys.exc_info()[1])


def _needing_g(values: dict[Variable, Any], job: Callable[[], Json]) -> Json:
    """Run `job`, unless there is no `g` for the values that belong in it."""
    if flask_g() is None:
        from mcpgreen.workers.variables import refusal

        variable = next(each for each in values if each.kind == "g")
        raise refusal(variable, "there is no application context there")
    return job()
