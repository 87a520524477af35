"""A worker's loop: it loads the tools that its server names, and calls them, on the main thread."""

from __future__ import annotations

import contextvars
import copyreg
import signal
import sys
from functools import partial
from typing import Any

import orjson
from gevent import monkey

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork
from mcpgreen.runtime.callerkeys import using_caller_key
from mcpgreen.runtime.databases.connections import watch_connections
from mcpgreen.runtime.databases.ledger import run_with_ledger, watch_databases
from mcpgreen.runtime.scope import current_scope, make_sleep_a_safe_point
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.errors import ExplainedError
from mcpgreen.server.features.function_entry import FunctionEntry
from mcpgreen.server.features.invoke import run_in_arounds_again
from mcpgreen.server.features.sources import Invocation
from mcpgreen.server.features.tools import Tool, run_in_this_process
from mcpgreen.workers import variables, wire
from mcpgreen.workers.child.call import WorkerCall, WorkerContext
from mcpgreen.workers.child.channel import Channel
from mcpgreen.workers.child.printing import PipedOutput, printing_to
from mcpgreen.workers.child.rebuild import Rebuilder, without_serving
from mcpgreen.workers.child.threadstate import ThreadState
from mcpgreen.workers.exceptions import pack_exception


class CommandLoop:
    """Does one command at a time, and ends each with one message: Loaded, Result or Failure."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._rebuilder = Rebuilder(channel)
        self._tools: dict[int, tuple[Service, Tool]] = {}
        self._thread_state = ThreadState()
        self._command_number = 0
        self._program_has_an_alarm = False

    def serve(self) -> None:
        """Do commands until there are no more, and then run the lifespans' clean-up."""
        # The server's program may call this as the worker imports it.
        monkey.patch_all = lambda *_, **__: None
        # JSON that a result already has as text goes to the client as that, and is never parsed.
        copyreg.pickle(orjson.Fragment, lambda text: (orjson.Fragment, (orjson.dumps(text),)))
        with self._rebuilder.lifespan_exits:
            while self._do_next_command():
                # Now and then, empty the pipe of cancellations, which tools may never look at.
                if self._command_number % 256 == 0:
                    self._channel.is_cancelled(self._command_number)

    def _do_next_command(self) -> bool:
        """Wait for a command, and answer it. Returns False if there are no more."""
        command = self._channel.next_command()
        if command is None:
            return False
        self._command_number += 1
        last: wire.ToServer
        try:
            last = (
                self._call(command) if isinstance(command, wire.CallTool) else self._load(command)
            )
        except BaseException as error:
            last = wire.Failure(pack_exception(error))
        if not self._channel.is_open:
            fork.end_child(None)
        self._channel.send(last)
        return True

    def _load(self, command: wire.LoadTool) -> wire.Loaded:
        if self._command_number == 1:
            sys.path[:], sys.argv[:] = command.path, command.argv
            watch_databases()
        if command.is_sleep_a_safe_point:
            make_sleep_a_safe_point()
        with self._thread_state.loading():
            self._tools[command.tool_number] = self._rebuilder.load(command)
        self._program_has_an_alarm = any(signal.getitimer(signal.ITIMER_REAL))
        return wire.Loaded()

    def _call(self, command: wire.CallTool) -> wire.Result | wire.Failure:
        service, tool = self._tools[command.tool_number]
        call = WorkerCall(service, command, self._command_number, self._channel)
        call.name = tool.name
        try:
            self._thread_state.change_to(command.caller_key)
            with using_caller_key(command.caller_key):
                result = contextvars.copy_context().run(self._run, call, tool, command)
            is_output_the_result = (
                isinstance(call.output, PipedOutput) and call.output.is_whole_result
            )
            return wire.Result(result, is_output_the_result, call.error_note)
        except BaseException as error:
            explained = call.get_state(ExplainedError)
            if explained is None or explained.error is not error:
                return wire.Failure(pack_exception(error), call.error_note)
            shown = None if explained.shown is error else pack_exception(explained.shown)
            return wire.Failure(pack_exception(error), call.error_note, True, shown)
        finally:
            # An alarm that the tool left set would go off in another call.
            if not self._program_has_an_alarm:
                signal.alarm(0)
            call.flush_progress()
            call.has_ended = True

    def _run(self, call: WorkerCall, tool: Tool, command: wire.CallTool) -> Json:
        """Run the tool inside all that surrounds it in a worker. Each `job` wraps the last."""
        invocation = Invocation("tools/call", tool.name, command.arguments, WorkerContext(call))
        job = partial(run_in_this_process, tool, invocation, partial(_run_function, tool))
        values = {}
        if command.variables is not None:
            with without_serving(), self._thread_state.loading():
                values = variables.unpack_variables(command.variables)
            job = partial(variables.run_unless_g_is_missing, values, job)
        job = partial(run_in_arounds_again, call, values, job)
        current_scope.set(call)
        if not command.captures_output:
            return run_with_ledger(job, call)
        with printing_to(self._channel.receive_pipe(), call):
            return run_with_ledger(job, call)


def _run_function(tool: Tool, invocation: Invocation) -> Any:
    """Call the tool's function. `tool.run` would send it to a worker."""
    watch_connections(tool.fn)
    return FunctionEntry.run(tool, invocation)
