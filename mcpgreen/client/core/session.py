"""`ClientSession`: sends requests on one connection, and dispatches whatever the server sends.

The `Connector` makes a session, `Negotiation` opens it, and `ClientCall` sends requests through it.
"""

from __future__ import annotations

import contextlib
import re
from contextvars import Context, ContextVar
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.client.core.attribution import CallAttribution
from mcpgreen.client.core.notifications import NOT_MCP_WARNING, Notifications, callback_source
from mcpgreen.client.core.options import Options
from mcpgreen.client.core.requests import ClientRequest, InternalRequest, ServerRequest
from mcpgreen.client.transports.connection import (
    Connection,
    SessionExpired,
    http_status_of,
    is_transient,
)
from mcpgreen.client.transports.health import Health, HealthEvent
from mcpgreen.errors import (
    BUSY,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    MAY_STILL_FINISH,
    URL_ELICITATION_REQUIRED,
    CapabilityError,
    ConnectionFailed,
    MCPError,
    ProtocolError,
    RequestTimeout,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.framing import OVERSIZE
from mcpgreen.protocol.headers import VERSION_HEADER, Mirrors, encode_value
from mcpgreen.protocol.lifecycle import NAME_HEADER_PARAMETER
from mcpgreen.protocol.listings import Implementation
from mcpgreen.protocol.messages import (
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_SUBSCRIPTION,
    META_VERSION,
    RequestId,
    as_text,
    drop_none,
    error_frame,
    error_from_wire,
    is_id,
    notification_frame,
    object_at,
    request_frame,
    result_frame,
    value_at,
)
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.tasks import STATUS_NOTIFICATIONS, TASKS, has_tasks
from mcpgreen.rpc.endpoint import Endpoint, parse_echoed_id
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.scope import setting
from mcpgreen.runtime.waiting import Event

if TYPE_CHECKING:
    from mcpgreen.client.core.listening import Subscriber
    from mcpgreen.schema.validation.validator import Validator

STOPPED_WAITING = "The client stopped waiting."
MAX_IN_FLIGHT = 100_000
MAX_LIST_ENTRIES = 1_000_000
GARBLED_FRAME = "It printed other text on the same line as a frame, which was not read."
_MAX_OPEN_QUESTIONS = 256
_MAX_UNWANTED_TASKS = 4096
_MAX_SERVER_IDS = 4096
# Some HTTP servers tell of a lost session in an ordinary error. A tool's own may read the same, so
# these words only have the session checked. They never have a call sent again.
_SESSION_MAY_BE_LOST = re.compile(r"session|initiali[sz]", re.IGNORECASE)
# How a server of ours refuses a frame that is too long.
_STATED_LIMIT = re.compile(r"frame exceeds (\d{1,18}) bytes")

# While extensions run around a request that a session makes for its own purposes, that session.
# The client may be holding a lock then, which a request made by the extension must not wait for.
in_internal_request: ContextVar[ClientSession | None] = ContextVar(
    "mcpgreen.internal", default=None
)
# If set, it is told of each request that this context sends, once the request has its id.
on_send: ContextVar[Callable[[ClientSession, ClientRequest], None] | None] = ContextVar(
    "mcpgreen.on_send", default=None
)


def too_many_requests() -> RpcError:
    """Make the error for a request past MAX_IN_FLIGHT."""
    return RpcError(BUSY, f"This client already has {MAX_IN_FLIGHT} requests in flight.")


def cancel_task(task_id: str, request: Callable[[str, Json], object]) -> None:
    """Ask a server to stop a task, by `request(method, params)`, or raise MCPError."""
    send = partial(request, "tasks/cancel", {"taskId": task_id})
    try:
        send()
    except ConnectionFailed as error:
        if not is_transient(error):
            raise
        # The server may have closed an idle connection just then. To cancel twice does no harm.
        send()


class ClientSession(Endpoint):
    """One conversation with a server. Safe from any thread.

    The `on_` methods run on the connection's reader, where nothing may wait and the user's code
    never runs.
    """

    lenient = True
    accepts_batches = True
    awaited: dict[int, ClientRequest]  # type: ignore[assignment]
    # Negotiation sets these. `stateless` is the one way to ask which era the session is in.
    is_negotiated = False
    stateless = False
    revision: Revision
    # The revision that the handshake proposed.
    offered: Revision
    server_info: Implementation | None = None
    instructions: str | None = None
    # Whether `notifications/initialized` was lost on its way.
    may_lack_initialized = False
    # The Connector sets this once the session is negotiated.
    subscriber: Subscriber
    # The level that the server was last asked for, if it has been.
    log_level: str | None = None
    # When we last answered a question, and with how long a frame.
    last_answered_at = 0.0
    _last_answer_bytes = 0
    # When the server last wrote a line that was not JSON, but seemed to hold a frame.
    garbled_frame_at = 0.0

    def __init__(self, connection: Connection, options: Options) -> None:
        super().__init__(options.max_frame_bytes)
        self.connection = connection
        self.health = connection.health
        self.options = options
        # The server's capabilities, and those that the client declared in a handshake.
        self.capabilities: Json = {}
        self.declared: Json = {}
        self.notifications = Notifications(connection, options)
        self.cache = self.notifications.cache
        # What each request of the stateless era carries.
        self.request_meta: Json = {}
        # By the name of a listed tool: the arguments that go in headers, and the output schema.
        self.mirrors: BoundedTable[str, Mirrors] = BoundedTable(MAX_LIST_ENTRIES)
        self.output_schemas: BoundedTable[str, Json | Validator | None] = BoundedTable(
            MAX_LIST_ENTRIES
        )
        # In 2025-11-25, the listed tools that run only as tasks.
        self.task_tools: set[str] = set()
        # By a task's id, what hears of its status. If several calls follow it, that is the last.
        self.followed_tasks: dict[str, Callable[[Json], None]] = {}
        # The pollers of tasks whose polls the server is holding.
        self.held_polls: set[object] = set()
        # By id, the cancelled calls whose answer may yet come, and be a task.
        self._unwanted_tasks: BoundedTable[int, bool] = BoundedTable(_MAX_UNWANTED_TASKS)
        self.open_questions: dict[RequestId, ServerRequest] = {}
        self._server_ids: BoundedTable[RequestId, None] = BoundedTable(_MAX_SERVER_IDS)
        self._attribution = CallAttribution(
            options, self.awaited, self.open_questions, self.notifications
        )

    def stateless_meta(self, revision: Revision) -> Json:
        """Return the `_meta` in which a stateless request describes its sender."""
        declared = self.options.callbacks.capabilities(revision)
        if has_tasks(revision, self.capabilities):
            declared["extensions"] = {TASKS: {}, **object_at(declared, "extensions")}
        meta = {
            META_VERSION: revision.version,
            META_CAPABILITIES: declared,
            META_CLIENT_INFO: self.options.client_info,
            META_LOG_LEVEL: self.log_level,
        }
        return drop_none(**meta)

    def redeclare(self) -> None:
        """Have later requests declare the client's present capabilities and log level."""
        if self.stateless:
            self.request_meta = self.stateless_meta(self.revision)
        elif self.declared != self.options.callbacks.capabilities(self.offered):
            self.health.report(HealthEvent.SUPERSEDED)

    @property
    def has_older_tasks(self) -> bool:
        """Whether the server can run a tool as a task of 2025-11-25."""
        return (
            "tasks" in self.capabilities
            and not self.stateless
            and value_at(self.capabilities, ("tasks", "requests", "tools", "call")) is not None
        )

    def offers(self, capability: str, part: str | None = None) -> bool:
        """Whether the server declared a capability, or a part of one such as `subscribe`."""
        if part is not None:
            return bool(object_at(self.capabilities, capability).get(part))
        return self.capabilities.get(capability) not in (None, False)

    def require(self, capability: str, part: str | None = None) -> None:
        """Raise CapabilityError unless the server `offers` a capability."""
        if not self.offers(capability, part):
            name = f"{capability}.{part}" if part else capability
            raise CapabilityError(f"Server {self.connection.name!r} did not declare {name}.")

    # Sending.

    def send(self, request: ClientRequest, method: str, params: Json | None) -> None:
        """Send a request under a new id, adding what the era asks for."""
        if len(self.awaited) >= MAX_IN_FLIGHT:
            raise too_many_requests()
        request.method = method
        request.id = request_id = next(self._ids)
        if (observer := on_send.get()) is not None:
            observer(self, request)
        if self.stateless or request.wants_progress:
            params = params or {}
            meta = {**(request.stateless_meta or self.request_meta), **params.get("_meta", {})}
            if request.wants_progress:
                meta["progressToken"] = request_id
            params = {**params, "_meta": meta}
        frame = request_frame(request_id, method, params)
        headers = self._headers(method, params) if self.connection.per_request else None
        request.frame_bytes = len(frame)
        self.awaited[request_id] = request
        # Read after the request is awaited, so that either this or `fail_all` ends it.
        end_reason = self.health.end_reason
        if end_reason is None:
            self.connection.request(request_id, frame, headers)
        elif self.health.state is Health.REPLACED:
            # Another thread has just replaced this session, and the request can follow.
            super().fail(request_id, SessionExpired(str(end_reason)))
        else:
            self.fail_all(end_reason)

    def request(self, method: str, params: Json | None, timeout: float) -> Json:
        """Make an internal request through the client's extensions, and wait for its result."""
        return self.through_extensions(
            method,
            params,
            lambda sent: self.send_and_wait(InternalRequest(), method, sent, timeout),
        )

    def through_extensions(
        self, method: str, params: Json | None, send: Callable[[Json | None], Json]
    ) -> Json:
        """Run `send(params)`, which makes an internal request, inside the client's extensions."""
        with setting(in_internal_request, self):
            return self.options.callbacks.extensions.run(method, params, send)

    def send_and_wait(
        self, request: InternalRequest, method: str, params: Json | None, timeout: float
    ) -> Json:
        """Send a request and return its result. If the wait fails, the request is cancelled."""
        began = monotonic()
        request.caller_jobs = CallerJobs(request.ready)
        try:
            self.send(request, method, params)
            if not request.caller_jobs.wait(lambda: self.connection.time_left(began, timeout)):
                raise RequestTimeout(f"Server {self.connection.name!r} did not answer {method}.")
        except BaseException:
            self.cancel(request.id, STOPPED_WAITING)
            raise
        return request.get()

    def notify(self, method: str, params: Json | None = None) -> None:
        """Send a notification, unless the session has ended."""
        if self.health.end_reason is None:
            self.connection.send(notification_frame(method, params))

    def cancel(self, request_id: int, reason: str, may_become_a_task: bool = False) -> None:
        """Withdraw a request, unless it has ended. A task that answers it late is cancelled too."""
        request = self.awaited.get(request_id)
        if request is None:
            return
        if may_become_a_task:
            self._unwanted_tasks.put(request_id, True)
        self._attribution.note_abandoned(request)
        if not self.forget(request_id):
            self._attribution.note_answered(request_id)
            return
        # Over HTTP in the stateless era, closing the response says it.
        if not (self.connection.per_request and self.stateless):
            self.notify("notifications/cancelled", {"requestId": request_id, "reason": reason})
        if may_become_a_task:
            self.connection.abandon_but_listen(request_id)
        else:
            self.connection.abandon(request_id)

    def answer(self, question: ServerRequest, outcome: Json | RpcError) -> None:
        """Answer the server's request, unless it has been answered or withdrawn."""
        if isinstance(outcome, RpcError):
            frame = error_frame(question.id, outcome)
        else:
            frame = result_frame(question.id, outcome)
        # Noted first, since the calls' timeouts run again once no question is open.
        self.last_answered_at = monotonic()
        was_open = self.open_questions.pop(question.id, None) is not None
        if was_open and self.health.end_reason is None:
            self._last_answer_bytes = len(frame)
            question.route.answer(frame)

    def close(self) -> None:
        """Fail what is in flight, and begin to disconnect."""
        self.on_connection_lost(
            ConnectionFailed(f"The client of {self.connection.name!r} was closed")
        )
        self.connection.close()

    def run_off_reader(self, job: Callable[[], object]) -> None:
        """Start a job that may wait, or may run the user's code."""
        context = Context()
        context.run(callback_source.set, self.notifications)
        self.connection.reactor.offload(lambda: context.run(job))

    # What the connection calls: see `Receiver`.

    def is_awaited(self, request_id: RequestId) -> bool:
        """Whether a request still waits for its response."""
        return request_id in self.awaited

    def caller_jobs(self, request_id: RequestId | None) -> CallerJobs | None:
        """Return the job queue of whoever waits for a request, or None if it is not awaited."""
        request = self.awaited.get(parse_echoed_id(request_id))
        return None if request is None else request.caller_jobs

    def fail(self, request_id: RequestId, error: BaseException) -> None:
        request = self.awaited.get(parse_echoed_id(request_id))
        was_refused = isinstance(error, RpcError) or http_status_of(error)
        if request is not None and self.health.end_reason is None and not was_refused:
            # Only the response was lost, so the server may still be running the call.
            self._attribution.note_abandoned(request)
        super().fail(request_id, error)

    def on_connection_lost(self, error: ConnectionFailed) -> None:
        """End the session, and fail what is in flight with the first reason that was given."""
        self.health.report(HealthEvent.ENDED, error)
        self.fail_all(self.health.end_reason or error)

    def on_missed_notifications(self) -> None:
        """Empty the cache, since a change may have gone unheard."""
        self.cache.drop()

    def on_token_changed(self) -> None:
        """Forget what was learnt with the last token, which may have been another user's."""
        self.cache.drop()
        # A handshake may hold state at the server, which is the one to say if it is still ours.
        if self.stateless:
            self.health.report(HealthEvent.TOKEN_CHANGED)

    # What the server sends: see `Endpoint`.

    def receive_message(self, message: Any, route: Route) -> int:
        is_error = route.request_id is not None and type(message) is dict and message.get("error")
        if is_error and message.get("id") is None and "method" not in message:
            # Over HTTP, an error that names no request is about the one that it came back on.
            message["id"] = route.request_id
        return Endpoint.receive_message(self, message, route)

    def read_error(self, error: Any) -> RpcError:
        parsed = error_from_wire(error)
        questions = value_at(parsed.data, ("elicitations",))
        if parsed.code == URL_ELICITATION_REQUIRED and type(questions) is list:
            for question in questions:
                self.notifications.expect_completion(question)
        is_http = self.connection.per_request or self.connection.has_session
        may_be_lost = self.may_lack_initialized or _SESSION_MAY_BE_LOST.search(parsed.message)
        if is_http and self.is_negotiated and may_be_lost:
            self.health.report(HealthEvent.FAILED)
        return RpcError(parsed.code, self.connection.redact(parsed.message), parsed.data)

    def on_request(self, request_id: RequestId, method: str, params: Json, route: Route) -> None:
        if self.stateless:
            self.notifications.warn(
                f"sent the request {method:.100}, which {self.revision.version} forbids."
            )
            return
        if method == "elicitation/create":
            self.notifications.expect_completion(params)
        if request_id in self._server_ids:
            self.on_invalid(
                request_id, RpcError(INVALID_REQUEST, "That id was used before."), route
            )
            return
        self._server_ids.put(request_id, None)
        question = ServerRequest(request_id, method, params, route, Event())
        if method == "ping":
            route.answer(result_frame(request_id, {}))
        elif len(self.open_questions) >= _MAX_OPEN_QUESTIONS:
            route.answer(error_frame(request_id, RpcError(BUSY, "Too many questions.")))
        elif not self._attribution.forward_question(question):
            self.open_questions[request_id] = question
            self.run_off_reader(lambda: self._answer_by_callback(question))

    def on_notification(self, method: str, params: Json, route: Route) -> None:
        is_handled = True
        if method == "notifications/progress":
            request = self.awaited.get(parse_echoed_id(params.get("progressToken")))
            if request is not None:
                request.on_progress(params)
        elif method == "notifications/subscriptions/acknowledged":
            request = self.awaited.get(
                parse_echoed_id(value_at(params, ("_meta", META_SUBSCRIPTION)))
            )
            if request is not None:
                request.on_acknowledged(params)
        elif method == "notifications/cancelled":
            self._on_cancelled(params.get("requestId"))
        elif method == "notifications/message" and self.options.callbacks.forwards:
            is_handled = self._attribution.forward_log(params, route)
        else:
            is_handled = False
            if method in STATUS_NOTIFICATIONS:
                on_status = self.followed_tasks.get(as_text(params.get("taskId")))
                if on_status is not None:
                    on_status(params)
        self.notifications.dispatch(method, params, is_handled)

    def on_invalid(self, request_id: RequestId | None, error: RpcError, route: Route) -> None:
        self.notifications.warn(NOT_MCP_WARNING + error.message)
        if request_id is not None and not self.stateless:
            route.answer(error_frame(request_id, error))

    def on_unreadable(self, frame: bytes, route: Route) -> None:
        if frame is OVERSIZE:
            text = f"A frame exceeds max_frame_bytes, which is {self.max_frame_bytes}."
            self._on_error_without_id(ProtocolError(text))
        elif b"}\n{" in frame:
            # Over HTTP, some servers put several frames in one event, each on its own line.
            for line in frame.split(b"\n"):
                self.receive(line, route)
        else:
            if b'"jsonrpc"' in frame:
                # It may be an answer, or a log line that quotes one, so no request can be failed.
                self.garbled_frame_at = monotonic()
            text = self.connection.redact(frame[:4096].decode("utf-8-sig", "replace"))
            self.notifications.warn(f"{NOT_MCP_WARNING}{text.strip():.200}")

    def on_unexpected_response(self, message: Json) -> None:
        echoed_id = message.get("id")
        if echoed_id is None and message.get("error") is not None:
            self._on_error_without_id(self.read_error(message["error"]))
            return
        if self._unwanted_tasks.pop(parse_echoed_id(echoed_id)):
            path = ("result", "taskId") if self.stateless else ("result", "task", "taskId")
            task_id = value_at(message, path)
            if type(task_id) is str:
                self.run_off_reader(lambda: self._cancel_task(task_id))
        self._attribution.note_answered(parse_echoed_id(echoed_id))
        self.notifications.debug(f"answered {as_text(echoed_id):.40}, which nothing waits for.")

    def _on_error_without_id(self, error: MCPError) -> None:
        """End the request that an error with no id is about or, if that is not known, all of them.

        A frame that is too long is thrown away unread, by either end, so nobody learns its id.
        """
        requests = [
            request for request in list(self.awaited.values()) if not request.is_open_stream
        ]
        stated = _STATED_LIMIT.search(str(error))
        if stated:
            too_long = [request for request in requests if request.frame_bytes > int(stated[1])]
            # Each long frame gets its own error, so the other requests are spared. But if it was
            # our answer to a question, it is not known which call waits for that.
            if too_long or self._last_answer_bytes <= int(stated[1]):
                requests = too_long[:1]
        elif not self.is_negotiated:
            # The handshake is sent beside the probe, which a slow server has yet to refuse.
            requests = requests[:1]
        if len(requests) == 1:
            super().fail(requests[0].id, error)
            return
        self.notifications.warn(f"caused an error that names no request: {error}")
        text = (
            f"One of {len(requests)} requests to server {self.connection.name!r} failed, and it "
            f"cannot be told which: {str(error).rstrip('.')}. {MAY_STILL_FINISH}"
        )
        for request in requests:
            self.fail(request.id, ProtocolError(text))

    def _on_cancelled(self, request_id: Any) -> None:
        """End our `subscriptions/listen` of that id, or withdraw the server's own question."""
        request = self.awaited.get(parse_echoed_id(request_id))
        if request is not None and request.method == "subscriptions/listen":
            self.fail(request.id, self.connection.failure("ended the subscription"))
        elif is_id(request_id):
            question = self.open_questions.pop(request_id, None)
            if question is not None:
                question.withdrawn.set()

    def _cancel_task(self, task_id: str) -> None:
        with contextlib.suppress(MCPError):
            cancel_task(task_id, partial(self.request, timeout=self.options.timeout))

    def _answer_by_callback(self, question: ServerRequest) -> None:
        answer = self.options.callbacks.answer
        try:
            self.answer(question, answer(self.connection.name, question.method, question.params))
        except RpcError as error:
            self.answer(question, error)
        finally:
            # Sent only if neither of those was, as when the error's data cannot be encoded.
            self.answer(
                question, RpcError(INTERNAL_ERROR, "The client's callback was interrupted.")
            )

    def _headers(self, method: str, params: Json | None) -> dict[str, str]:
        """Return the headers in which a stateless request over HTTP repeats parts of its body."""
        version = object_at(params or {}, "_meta").get(META_VERSION)
        if params is None or version is None:
            return {}
        values = {VERSION_HEADER: version, "Mcp-Method": method}
        if method in NAME_HEADER_PARAMETER:
            values["Mcp-Name"] = params.get(NAME_HEADER_PARAMETER[method])
        if method == "tools/call":
            for header, path in (self.mirrors.get(params.get("name", "")) or {}).items():
                values[header] = value_at(params.get("arguments"), path)
        return {name: encode_value(value) for name, value in values.items() if value is not None}
