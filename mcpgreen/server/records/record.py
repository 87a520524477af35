"""What became of each request, for `on_call` hooks, the access log and traces.

A record is begun when its request arrives, and only if something reads records. Any thread may end
one. The readers may wait, so they run as a job of their own.
"""

from __future__ import annotations

from functools import partial
from time import monotonic
from typing import Any

from mcpgreen.errors import METHOD_NOT_FOUND, MissingScope, RateLimited, RpcError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.lifecycle import NAMED_BY, TARGET_PARAMETER
from mcpgreen.protocol.tasks import CANCEL_TOOL, WAIT_TOOL
from mcpgreen.runtime.diagnostics import REFERENCE, report_once
from mcpgreen.schema.arguments.signature import BadArguments
from mcpgreen.server.core.behalf import key_of_caller, on_behalf_of
from mcpgreen.server.core.service import Service


class CallRecord:
    """One request, and the `outcome` that its client got.

    That is "ok", "error", "timeout", "cancelled", or "refused" if no handler ran. `name` is the
    tool, prompt or URI that `method` asked for, and `duration` is in seconds. `error_code` is that
    of a JSON-RPC error, and `reference` matches an unexpected failure to its line in the log.
    `tool` is the tool that the call reached, which for `run_tool` is the one that it ran.
    """

    name: str | None = None
    tool: str | None = None
    outcome = "refused"
    duration = 0.0
    error_code: int | None = None
    reference: str | None = None
    # Only if the request was turned away before it was read.
    http_status: int | None = None
    # The rest is for mcpgreen's own readers.
    call: Any = None
    span: Any = None
    mounted: tuple[Service, ...] = ()
    _arguments: bytes | Json = b"{}"
    _begun_task: str | None = None

    def __init__(
        self, service: Service, caller: Any, request_id: Any, method: str, params: Json
    ) -> None:
        self.began = monotonic()
        self.service, self.caller, self.params = service, caller, params
        self.request_id, self.method = request_id, method
        if type(name := params.get(TARGET_PARAMETER.get(method, ""))) is str:
            self.name = name
        if type(arguments := params.get("arguments")) is dict:
            try:
                # The handler may change the lists that it is given.
                self._arguments = bytes(memoryview(encode(arguments)))
            except (TypeError, RecursionError):
                self._arguments = arguments

    def __repr__(self) -> str:
        return f"<CallRecord {self.method} {self.name or '-'}: {self.outcome}>"

    @property
    def arguments(self) -> Json:
        """The arguments of a tool or a prompt, as the client sent them."""
        given = self._arguments
        return decode(given) if isinstance(given, bytes) else given

    @property
    def principal(self) -> Any:
        """Who was calling, as `ctx.principal` gives it, or None."""
        if hasattr(self.caller, "principal_in"):
            return self.caller.principal_in(self.call or self)
        return getattr(self.caller, "principal", None)

    @property
    def task_id(self) -> str | None:
        """The id of the task that the request began or asked about. Treat it as a secret."""
        found: Any = self._begun_task
        if NAMED_BY.get(self.method) == "taskId":
            # A request that was never read has only its Mcp-Name header.
            found = self.params.get("taskId", self.name)
        elif self.method == "tools/call" and self.name in (WAIT_TOOL, CANCEL_TOOL):
            found = self.arguments.get("task_id")
        return found if type(found) is str else None

    @property
    def remote_address(self) -> str | None:
        """The address that an HTTP request came from, which may be a proxy's."""
        return getattr(self.caller, "address", None)

    def refuse(self, error: RpcError) -> None:
        """End the record of a request that got no further than its session, and hand it on."""
        self.duration, self.error_code = monotonic() - self.began, error.code
        self.hand_on()

    def end(self, answer: Json | RpcError | None) -> None:
        """Note the answer that its call has given: None if that was cancelled."""
        self.duration, call = monotonic() - self.began, self.call
        self.tool = call.outermost_name or None
        if type(answer) is dict and answer.get("resultType") == "task":
            self._begun_task = answer.get("taskId")
        elif call.task is not None and answer == {}:
            # A client that has no tasks was given the id in words.
            self._begun_task = call.task.id
        if answer is None:
            self.outcome = "cancelled"
        elif type(answer) is dict and not answer.get("isError"):
            self.outcome = "ok"
        else:
            self.error_code = answer.code if isinstance(answer, RpcError) else None
            self.reference = getattr(call.error, REFERENCE, None)
            if answer is call.timeout_answer:
                self.outcome = "timeout"
            elif self.reference or not self._was_turned_away():
                self.outcome = "error"

    def hand_on(self) -> None:
        """Have the readers run, without waiting for them."""
        if not self.service.scheduler.submit(self, skip_queue=True):
            report_once("The server is too busy to record every request.")

    def run(self) -> None:
        """Run the readers of the server, and of each mounted one that the request entered."""
        try:
            for service in (self.service, *self.mounted):
                self._run_readers(service)
        finally:
            self.service.scheduler.release(self)

    def _run_readers(self, service: Service) -> None:
        registry = service.registry
        for read in registry.record_readers:
            try:
                # The `around` hooks let a user's `on_call` use the site's database.
                if read in registry.call_hooks:
                    with on_behalf_of(key_of_caller(self.caller, service)):
                        service.run_outside_a_call(partial(read, self))
                else:
                    read(self)
            except BaseException as error:
                service.report_failure("on_call", error)

    def _was_turned_away(self) -> bool:
        """Whether a call that ended in an error never reached the user's function."""
        call = self.call
        return (
            isinstance(call.error, (BadArguments, MissingScope, RateLimited))
            or self.error_code == METHOD_NOT_FOUND
            or (not call.name if self.method in TARGET_PARAMETER else call.has_ended)
        )
