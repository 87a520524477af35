"""The CallRecord: what became of one request, for `on_call` hooks, the access log and traces.

A record is the core's observer of a request. It is begun when the request arrives, and only if
something reads records. It ends where the response is given, which may be on any thread, so it has
the outcome that the client got. The readers may wait, so they run as a job of their own.
"""

from __future__ import annotations

from time import monotonic
from typing import Any, Callable, cast

from mcpgreen.errors import METHOD_NOT_FOUND, MissingScope, RateLimited, RpcError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.lifecycle import NAME_HEADER_PARAMETER, TARGET_PARAMETER
from mcpgreen.protocol.messages import RequestId, object_at
from mcpgreen.protocol.snapshot import snapshot
from mcpgreen.protocol.tasks import CANCEL_TOOL, META_TASK, WAIT_TOOL
from mcpgreen.rpc.caller import Caller
from mcpgreen.runtime.diagnostics import REFERENCE, report_once
from mcpgreen.runtime.state import StateHolder
from mcpgreen.schema.arguments.signature import BadArguments
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.request import Response, trace_fields
from mcpgreen.server.core.scheduler import Runnable
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.toolcall import tool_name_of


class CallRecord(StateHolder, Runnable):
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
    # For mcpgreen's own readers. It is None if the request never became a call.
    protocol_version: str | None = None
    _call: Call | None = None
    _children: tuple[Service, ...] = ()
    # A snapshot of the arguments, or else themselves.
    _arguments: Any = None
    _begun_task: str | None = None

    def __init__(
        self,
        service: Service,
        caller: Caller | None,
        request_id: RequestId | None,
        method: str,
        params: Json,
    ) -> None:
        super().__init__()
        self.began = monotonic()
        self._service = service
        self.caller = caller
        self.request_id = request_id
        self.method = method
        self.params = params
        name = params.get(TARGET_PARAMETER.get(method, ""))
        if type(name) is str:
            self.name = name
        arguments = params.get("arguments")
        if type(arguments) is dict:
            try:
                self._arguments = snapshot(arguments)
            except TypeError:
                self._arguments = arguments

    def __repr__(self) -> str:
        return f"<CallRecord {self.method} {self.name or '-'}: {self.outcome}>"

    @property
    def arguments(self) -> Json:
        """The arguments of a tool or a prompt, as the client sent them."""
        try:
            return cast(Json, decode(encode(self._arguments or {})))
        except TypeError:
            # They are nested too deeply to copy.
            return cast(Json, self._arguments)

    @property
    def principal(self) -> Any:
        """Who was calling, as `ctx.principal` gives it, or None."""
        return None if self.caller is None else self.caller.principal_for(self._call or self)

    @property
    def task_id(self) -> str | None:
        """The id of the task that the request began or asked about. Treat it as a secret."""
        found: object = self._begun_task
        if NAME_HEADER_PARAMETER.get(self.method) == "taskId":
            # A request that was never read has only its Mcp-Name header.
            found = self.params.get("taskId", self.name)
        elif self.method == "tools/call" and self.name in (WAIT_TOOL, CANCEL_TOOL):
            found = self.arguments.get("task_id")
        return found if type(found) is str else None

    @property
    def remote_address(self) -> str | None:
        """The address that an HTTP request came from, which may be a proxy's."""
        return None if self.caller is None else self.caller.address

    # For mcpgreen's own readers

    def parent_trace(self) -> dict[str, str]:
        """Return the trace fields that the request came with."""
        return trace_fields(self.params, self.caller)

    def is_method_known(self) -> bool:
        """Whether the server has the `method`. A client can make one up."""
        return self.method in self._service.registry.methods

    def is_name_known(self) -> bool:
        """False if the request ended before its `name` was looked up, or that was not found."""
        if self.outcome == "refused":
            return self.tool is not None
        return self.outcome != "cancelled" or bool(self._call and self._call.name)

    # As the request's RequestObserver

    def on_refusal(self, error: RpcError) -> None:
        self.duration = monotonic() - self.began
        self.error_code = error.code
        self.after_response()

    def on_call(self, call: Call) -> None:
        self._call = call
        self.protocol_version = call.request.peer.revision.version

    def on_child(self, service: Service) -> None:
        if service not in self._children:
            self._children += (service,)

    def before_response(self, call: Call, response: Response) -> None:
        self.duration = monotonic() - self.began
        self.tool = tool_name_of(call) or None
        if response is None:
            self.outcome = "cancelled"
            return
        if isinstance(response, RpcError):
            self.error_code = response.code
        else:
            self._begun_task = _task_in(response)
            if self._begun_task or not response.get("isError"):
                self.outcome = "ok"
                return
        self.reference = getattr(call.error, REFERENCE, None)
        if call.has_timed_out:
            self.outcome = "timeout"
        elif self.reference or not self._was_refused(call):
            self.outcome = "error"

    def after_response(self) -> None:
        if not self._service.scheduler.submit(self, skip_queue=True):
            report_once("The server is too busy to record every request.")

    def run(self) -> None:
        """Run the readers of the server, and of each mounted one that the request entered."""
        try:
            for service in (self._service, *self._children):
                for run_reader in service.registry.ensure_state(_Readers):
                    run_reader(self, service)
        finally:
            self._service.scheduler.release(self)

    def _was_refused(self, call: Call) -> bool:
        """Whether a call that ended in an error never reached the user's function."""
        if (
            isinstance(call.error, (BadArguments, MissingScope, RateLimited))
            or self.error_code == METHOD_NOT_FOUND
        ):
            return True
        if self.method in TARGET_PARAMETER:
            # A call gets its name once what it asks for has been found.
            return not call.name
        # Its handler is not running, so it was stopped in the queue.
        return call.has_ended


class _Readers(list[Callable[[CallRecord, Service], None]]):
    """One server's readers of records, which its Registry holds as state."""


def add_reader(registry: Registry, read: Callable[[CallRecord], object], is_users: bool) -> None:
    """Have `read(record)` called for each request. `is_users` is true of an `on_call` hook."""

    def run_reader(record: CallRecord, service: Service) -> None:
        try:
            if is_users:
                # The `around` hooks let it use the site's database.
                service.run_outside_a_call(lambda: read(record), service.caller_key(record.caller))
            else:
                read(record)
        except BaseException as error:
            service.report_failure("on_call", error)

    registry.ensure_state(_Readers).append(run_reader)
    registry.observe_requests(CallRecord)


def _task_in(result: Json) -> str | None:
    """Return the id of the task that a result hands over. Some clients are given it in words."""
    if result.get("resultType") == "task":
        return result.get("taskId")
    return object_at(result, "_meta").get(META_TASK)
