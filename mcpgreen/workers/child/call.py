"""A call and its Context inside a worker. What needs the client is passed to the server."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.errors import ProtocolError, ToolError
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.context import Context, context_of
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.era import Peer
from mcpgreen.server.core.request import Request, RequestSession
from mcpgreen.server.core.service import Service
from mcpgreen.workers import wire
from mcpgreen.workers.child.channel import Channel

if TYPE_CHECKING:
    from mcpgreen.server.questions.question import Question

# The server thins progress out. Past this many reports in one interval, so does the worker.
_PROGRESS_BURST = 20
# No thread watches for cancellations, so a wait looks for one this often.
_POLL_SECONDS = 0.05
_NO_ROUTE = Route()


class WorkerCall(Call):
    """The call of one command. The server cancels it by `command_number`."""

    can_keep_writes = False
    # A thread that the tool has started may go on using the call after this is set.
    has_ended = False
    _reports_in_interval = 0
    _interval_ends = 0.0
    _unsent_progress: wire.ReportProgress | None = None

    def __init__(
        self, service: Service, command: wire.CallTool, command_number: int, channel: Channel
    ) -> None:
        session = RequestSession()
        session.number = command.session_number
        revision = REVISIONS[command.protocol_version]
        peer = Peer(revision, command.client_capabilities, command.client_info, command.log_level)
        request = Request(
            session, _NO_ROUTE, peer, command.request_id, "tools/call", command.params
        )
        super().__init__(service, request, service.registry.methods["tools/call"])
        self.runs_to_its_end = command.runs_to_its_end
        self.is_progress_wanted = command.wants_progress
        self._channel = channel
        self._command_number = command_number
        self._shields = command.shields
        self._times_out_at = monotonic() + command.seconds_left

    @property
    def cancelled(self) -> bool:  # type: ignore[override]
        return self._channel.is_cancelled(self._command_number)

    @property
    def shields(self) -> int:
        return self._shields

    @shields.setter
    def shields(self, count: int) -> None:
        # The server must know before the block begins, or it could kill the worker inside it.
        if self._channel.is_open and not self.has_ended:
            self.ask_server(wire.SetShields(count))
        self._shields = count

    @cached_property
    def principal(self) -> Any:
        """Who is calling. It is fetched at first use, since copying takes time and may fail."""
        return pickle.loads(self.ask_server(wire.SimpleOperation.GET_PRINCIPAL))

    @cached_property
    def caller_details(self) -> wire.CallerDetails:
        """The rest of what the server knows of the caller, fetched at first use."""
        return wire.CallerDetails(*self.ask_server(wire.SimpleOperation.GET_CALLER_DETAILS))

    def is_success(self, result: Any) -> bool:
        # The server has the timer, and its cancellation may not have arrived yet.
        return super().is_success(result) and monotonic() < self._times_out_at

    def ask_server(self, operation: wire.Operation) -> Any:
        """Have the server do something for this call, and return or raise as that did."""
        self.flush_progress()
        return self._channel.ask(self, operation)

    def notify(self, frame: bytes) -> None:
        self.check()
        self.flush_progress()
        self._channel.send(wire.Notify(frame), self)

    def report_progress(self, done: float, total: float | None, message: str | None) -> None:
        if not self.is_progress_wanted:
            return
        now = monotonic()
        if now >= self._interval_ends:
            self._interval_ends = now + self.service.settings.progress_interval
            self._reports_in_interval = 0
        self._reports_in_interval += 1
        self._unsent_progress = wire.ReportProgress(done, total, message)
        if self._reports_in_interval <= _PROGRESS_BURST:
            self.flush_progress()

    def flush_progress(self) -> None:
        """Send the report that was held back, if one was."""
        progress, self._unsent_progress = self._unsent_progress, None
        if progress is not None:
            self._channel.send(progress, self)

    def wait_once(
        self, event: Event, timeout: float, unless: Callable[[], Any] | None = None
    ) -> None:
        self.flush_progress()
        super().wait_once(event, min(timeout, _POLL_SECONDS), unless)


class WorkerContext(Context):
    """The Context that a tool gets in a worker.

    The call does not hold it. That cycle would keep each call's arguments in an idle worker.
    """

    call: WorkerCall

    @property
    def principal(self) -> Any:
        return self.call.principal

    @property
    def is_remote(self) -> bool:
        return self.call.caller_details.is_remote

    @property
    def remote_address(self) -> str | None:
        return self.call.caller_details.remote_address

    @property
    def headers(self) -> Mapping[str, str]:
        from mcpgreen.server.http.wsgi import Headers

        headers = self.call.caller_details.headers
        return Headers.of(headers) if headers else headers

    def become_task(self) -> None:
        self.call.check()
        self.call.ask_server(wire.SimpleOperation.BECOME_TASK)
        self.call.is_progress_wanted = True

    def _ask(self, questions: list[Question[Any]], keys: list[str | None]) -> list[Any]:
        self.call.check()
        asked = [(question.method, question.params) for question in questions]
        answers = self.call.ask_server(wire.AskClient(asked, keys))
        try:
            return [question.read(answer) for question, answer in zip(questions, answers)]
        except ProtocolError as error:
            raise ToolError(f"The client's answer is malformed: {error}") from None


context_of.register(WorkerCall, WorkerContext)
