"""One session with a server: sending requests, and taking whatever the server sends."""

from __future__ import annotations

import contextlib
import contextvars
import math
import re
from collections.abc import Iterator
from time import monotonic
from typing import Any, Callable

from mcpgreen.client.core.cache import Cache
from mcpgreen.client.core.callers import Callers
from mcpgreen.client.core.notifications import NOISE, Notifications, callback_source
from mcpgreen.client.core.options import Options
from mcpgreen.client.core.outgoing import Outgoing, Question, Reply
from mcpgreen.client.transports.connection import Connection, SessionExpired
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
from mcpgreen.protocol import messages
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import VERSION_HEADER, Mirrors, encode_value
from mcpgreen.protocol.lifecycle import NAMED_BY
from mcpgreen.protocol.lines import OVERSIZE
from mcpgreen.protocol.listings import Implementation
from mcpgreen.protocol.messages import RequestId, object_at, value_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.tasks import TASKS, has_tasks
from mcpgreen.rpc.endpoint import Endpoint, as_our_id
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.table import BoundedTable
from mcpgreen.runtime.waiting import Event

MAX_IN_FLIGHT = 100_000
MAX_LIST_ENTRIES = 1_000_000
_MAX_OPEN_QUESTIONS = 256
_UNWANTED_TASKS = 4096
_SERVER_IDS_REMEMBERED = 4096
# Some HTTP servers tell of a lost session in an ordinary error. A tool's own may read the same, so
# these words only have the session checked. They never have a call sent again.
_SESSION_MAY_BE_LOST = re.compile(r"session|initiali[sz]", re.IGNORECASE)
# How a server of ours refuses a frame that is too long.
_STATED_LIMIT = re.compile(r"frame exceeds (\d{1,18}) bytes")

# While extensions run around a request that a session makes for its own purposes, that session.
# The client may be holding a lock then, which a request made by the extension must not wait for.
housekeeping: contextvars.ContextVar[ClientSession | None]
housekeeping = contextvars.ContextVar("mcpgreen.housekeeping", default=None)


def too_many_requests() -> RpcError:
    """Make the error for a request past MAX_IN_FLIGHT."""
    return RpcError(BUSY, f"This client already has {MAX_IN_FLIGHT} requests in flight.")


class ClientSession(Endpoint):
    """Safe from any thread. The user's code never runs on the reader."""

    lenient = True
    accepts_batches = True
    awaited: dict[int, Outgoing]  # type: ignore[assignment]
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
    # The level that the server was last asked for, if it has been.
    log_level: str | None = None
    last_answered_at = 0.0
    _last_answer_bytes = 0
    # When the server last wrote a line that was not JSON, but seemed to hold a frame.
    garbled_frame_at = 0.0
    # The Listening that holds what this session has asked to be told.
    listening: Any = None
    # Run off the reader when the session should be checked or replaced.
    on_trouble: Callable[[], Any] | None = None

    def __init__(self, connection: Connection, options: Options) -> None:
        super().__init__(options.max_frame_bytes)
        self.connection = connection
        self.options = options
        # The server's capabilities, and those that the client declared in a handshake.
        self.capabilities: Json = {}
        self.declared: Json = {}
        self.cache = Cache()
        self.notifications = Notifications(connection, options, self.cache)
        # Why it ended, once it has.
        self.error: MCPError | None = None
        self.has_served = False
        # Whether the next use of the client starts a new session.
        self.is_expired = False
        # Whether that is because the server has forgotten it.
        self.is_forgotten = False
        # What each request of the stateless era carries.
        self.request_meta: Json = {}
        self.mirrors: BoundedTable[str, Mirrors] = BoundedTable(MAX_LIST_ENTRIES)
        # By the name of a listed tool: its output schema or that schema's Validator, or None.
        self.output_schemas: BoundedTable[str, Any] = BoundedTable(MAX_LIST_ENTRIES)
        # In 2025-11-25, the listed tools that run only as tasks.
        self.task_tools: set[str] = set()
        # By id, the cancelled calls whose answer may yet come, and be a task.
        self.unwanted_tasks: BoundedTable[int, bool] = BoundedTable(_UNWANTED_TASKS)
        self.open_questions: dict[RequestId, Question] = {}
        self._server_ids: BoundedTable[RequestId, None] = BoundedTable(_SERVER_IDS_REMEMBERED)
        self._set_if_lost: set[Event] = set()
        self._callers = Callers(self.awaited, self.open_questions, self.notifications)

    def stateless_meta(self, revision: Revision) -> Json:
        """Write what a stateless request says about its sender."""
        declared = self.options.callbacks.capabilities(revision)
        if has_tasks(revision, self.capabilities):
            declared["extensions"] = {TASKS: {}, **object_at(declared, "extensions")}
        meta = {
            messages.META_VERSION: revision.version,
            messages.META_CAPABILITIES: declared,
            messages.META_CLIENT_INFO: self.options.client_info,
            messages.META_LOG_LEVEL: self.log_level,
        }
        return messages.drop_none(**meta)

    def redeclare(self) -> None:
        """Have later requests declare the client's present capabilities and log level."""
        if self.stateless:
            self.request_meta = self.stateless_meta(self.revision)
        elif self.declared != self.options.callbacks.capabilities(self.offered):
            self.is_expired = True

    @property
    def has_older_tasks(self) -> bool:
        """Whether the server can run a tool as a task of 2025-11-25."""
        declared = "tasks" in self.capabilities and not self.stateless
        return (
            declared
            and value_at(self.capabilities, ("tasks", "requests", "tools", "call")) is not None
        )

    def offers(self, capability: str, part: str | None = None) -> bool:
        """Whether the server declared this."""
        if part is not None:
            return bool(object_at(self.capabilities, capability).get(part))
        return self.capabilities.get(capability) not in (None, False)

    def require(self, capability: str, part: str | None = None) -> None:
        """Raise CapabilityError unless the server declared this."""
        if not self.offers(capability, part):
            name = f"{capability}.{part}" if part else capability
            raise CapabilityError(f"Server {self.connection.name!r} did not declare {name}.")

    def send(self, request: Outgoing, method: str, params: Json | None) -> None:
        """Send a request under a new id, adding what the era asks for."""
        if len(self.awaited) >= MAX_IN_FLIGHT:
            raise too_many_requests()
        request.method = method
        request.id = request_id = next(self._ids)
        if self.stateless or request.wants_progress:
            params = params or {}
            meta = {**(request.stateless_meta or self.request_meta), **params.get("_meta", {})}
            if request.wants_progress:
                meta["progressToken"] = request_id
            params = {**params, "_meta": meta}
        frame = messages.request_frame(request_id, method, params)
        headers = self._headers(method, params) if self.connection.per_request else None
        request.frame_bytes = len(frame)
        self.awaited[request_id] = request
        if self.error is None:
            self.connection.request(request_id, frame, headers)
        elif self.is_expired:
            # Another thread has just replaced this session, and the request can follow.
            super().fail(request_id, SessionExpired(str(self.error)))
        else:
            self.fail_all(self.error)

    def ask(self, method: str, params: Json | None, timeout: float) -> Json:
        """Make a request for the client's own purposes, and wait for its result."""
        return self.through_extensions(
            method, params, lambda params: self.exchange(Reply(), method, params, timeout)
        )

    def through_extensions(
        self, method: str, params: Json | None, send: Callable[[Json | None], Json]
    ) -> Json:
        """Run `send(params)`, for the client's own purposes, inside the client's extensions."""
        token = housekeeping.set(self)
        try:
            return self.options.callbacks.extensions.run(method, params, send)
        finally:
            housekeeping.reset(token)

    def exchange(self, reply: Reply, method: str, params: Json | None, timeout: float) -> Json:
        """Send a request and wait until `reply` is ready. If the wait fails, cancel it."""
        began, reply.caller_jobs = monotonic(), CallerJobs(reply.ready)
        try:
            self.send(reply, method, params)
            if not reply.caller_jobs.wait(lambda: self.connection.time_left(began, timeout)):
                raise RequestTimeout(f"Server {self.connection.name!r} did not answer {method}.")
        except BaseException:
            self.cancel(reply.id, "The client stopped waiting.")
            raise
        return reply.get()

    def notify(self, method: str, params: Json | None = None) -> None:
        """Send a notification."""
        if self.error is None:
            self.connection.send(messages.notification_frame(method, params))

    def cancel(self, request_id: int, reason: str) -> None:
        """Withdraw a request, unless it has ended."""
        if (request := self.awaited.get(request_id)) is None:
            return
        self._callers.note_abandoned(request, self.options.callbacks)
        if not self.forget(request_id):
            self._callers.note_answered(request_id)
            return
        # Over HTTP in the stateless era, closing the response says it.
        if not (self.connection.per_request and self.stateless):
            self.notify("notifications/cancelled", {"requestId": request_id, "reason": reason})
        self.connection.abandon(request_id)

    def answer(self, question: Question, outcome: Json | RpcError) -> None:
        """Answer the server's request, unless it has been answered or withdrawn."""
        if isinstance(outcome, RpcError):
            frame = messages.error_frame(question.id, outcome)
        else:
            frame = messages.result_frame(question.id, outcome)
        self.last_answered_at = monotonic()
        if self.open_questions.pop(question.id, None) is not None and self.error is None:
            self._last_answer_bytes = len(frame)
            question.route.answer(frame)

    @contextlib.contextmanager
    def until_lost(self, event: Event) -> Iterator[Event]:
        """Have `event` set if the session is lost before the block ends."""
        self._set_if_lost.add(event)
        try:
            if self.error is not None:
                event.set()
            yield event
        finally:
            self._set_if_lost.discard(event)

    def close(self, error: MCPError | None = None) -> None:
        """Fail what is in flight, and begin to disconnect."""
        self.lost(error or ConnectionFailed(f"The client of {self.connection.name!r} was closed"))
        self.connection.close()

    def run_callback(self, job: Callable[[], Any]) -> None:
        """Run the user's code away from the reader."""
        context = contextvars.Context()
        context.run(callback_source.set, self.notifications)
        self.connection.reactor.offload(lambda: context.run(job))

    def is_awaited(self, request_id: RequestId) -> bool:
        """Whether a request still waits for its response."""
        return request_id in self.awaited

    def hand_to_caller(self, request_id: RequestId, job: Callable[[], None]) -> bool:
        """Have whoever waits for a request run `job`. Returns False if nobody does."""
        request = self.awaited.get(as_our_id(request_id))
        return request is not None and request.take_errand(job)

    def fail(self, request_id: RequestId, error: MCPError) -> None:
        request = self.awaited.get(as_our_id(request_id))
        was_refused = isinstance(error, RpcError) or getattr(error, "http_status", None)
        if request is not None and self.error is None and not was_refused:
            # Only the response was lost, so the server may still be running the call.
            self._callers.note_abandoned(request, self.options.callbacks)
        super().fail(request_id, error)

    def lost(self, error: MCPError) -> None:
        """Note that the connection is dead."""
        self.error = self.error or error
        self.fail_all(self.error)
        self._signal_loss()

    def missed_notifications(self) -> None:
        """Distrust the cache, as a change may have gone unheard."""
        self.cache.drop()

    def session_expired(self) -> None:
        """Note that the server has forgotten us, so that the next use starts a new session."""
        self.is_forgotten = True
        self._signal_loss()
        self._expire()

    def token_changed(self) -> None:
        """Forget what was learnt with the last token, which may have been another user's."""
        self.cache.drop()
        # A handshake may hold state at the server, which is the one to say if it is still ours.
        if self.stateless:
            self._expire()

    def renew_if_listening(self) -> None:
        """Have the session checked or replaced now, if the client has something to wait for."""
        if self.on_trouble is not None:
            self.run_callback(self.on_trouble)

    def read_error(self, error: Any) -> RpcError:
        read = messages.error_from_wire(error)
        if read.code == URL_ELICITATION_REQUIRED and type(read.data) is dict:
            visits = read.data.get("elicitations")
            for visit in visits if type(visits) is list else ():
                self.notifications.expect_completion(visit)
        is_http = self.connection.per_request or self.connection.has_session
        is_suspect = self.may_lack_initialized or _SESSION_MAY_BE_LOST.search(read.message)
        if is_http and self.is_negotiated and is_suspect:
            self.connection.doubt()
        return RpcError(read.code, self.connection.redact(read.message), read.data)

    def receive_message(self, message: Any, route: Route) -> int:
        is_error = route.request_id is not None and type(message) is dict and message.get("error")
        if is_error and message.get("id") is None and "method" not in message:
            # Over HTTP, an error that names no request is about the one that it came back on.
            message["id"] = route.request_id
        return Endpoint.receive_message(self, message, route)

    def on_request(self, request_id: RequestId, method: str, params: Json, route: Route) -> None:
        if self.stateless:
            version = self.revision.version
            self.notifications.warn(f"sent the request {method:.100}, which {version} forbids.")
            return
        if method == "elicitation/create":
            self.notifications.expect_completion(params)
        if request_id in self._server_ids:
            self.on_invalid(
                request_id, RpcError(INVALID_REQUEST, "That id was used before."), route
            )
            return
        self._server_ids.put(request_id, None)
        question = Question(request_id, method, params, route, Event())
        if method == "ping":
            route.answer(messages.result_frame(request_id, {}))
        elif len(self.open_questions) >= _MAX_OPEN_QUESTIONS:
            route.answer(messages.error_frame(request_id, RpcError(BUSY, "Too many questions.")))
        elif not self._callers.pass_question(question, self.options.callbacks):
            self.open_questions[request_id] = question
            self.run_callback(lambda: self._answer_by_callback(question))

    def on_notification(self, method: str, params: Json, route: Route) -> None:
        is_taken = True
        if method == "notifications/progress":
            if request := self.awaited.get(as_our_id(params.get("progressToken"))):
                request.take_progress(params)
        elif method == "notifications/subscriptions/acknowledged":
            request_id = as_our_id(object_at(params, "_meta").get(messages.META_SUBSCRIPTION))
            if request := self.awaited.get(request_id):
                request.take_acknowledgement(params)
        elif method == "notifications/cancelled":
            self._take_cancellation(params.get("requestId"))
        elif method == "notifications/message" and self.options.callbacks.forwards:
            is_taken = self._callers.pass_log(params, route, self.options.callbacks)
        else:
            is_taken = False
        self.notifications.take(method, params, is_taken)

    def on_invalid(self, request_id: RequestId | None, error: RpcError, route: Route) -> None:
        self.notifications.warn(NOISE + error.message)
        if request_id is not None and not self.stateless:
            route.answer(messages.error_frame(request_id, error))

    def on_unreadable(self, frame: bytes, route: Route) -> None:
        if frame is OVERSIZE:
            problem = f"A frame exceeds max_frame_bytes, which is {self.max_frame_bytes}."
            self._fail_for_error_without_id(ProtocolError(problem))
            return
        if b'"jsonrpc"' in frame:
            # It may be an answer, or a log line that quotes one, so no request can be failed.
            self.garbled_frame_at = monotonic()
        text = self.connection.redact(frame[:4096].decode("utf-8-sig", "replace"))
        self.notifications.warn(f"{NOISE}{text.strip():.200}")

    def on_unexpected_response(self, message: Json) -> None:
        if self.unwanted_tasks.pop(as_our_id(message.get("id"))):
            path = ("result", "taskId") if self.stateless else ("result", "task", "taskId")
            if type(task_id := value_at(message, path)) is str:
                self.run_callback(lambda: self._cancel_task(task_id))
        if message.get("id") is None and message.get("error") is not None:
            self._fail_for_error_without_id(self.read_error(message["error"]))
        else:
            self._callers.note_answered(as_our_id(message.get("id")))
            given = messages.as_text(message.get("id"))
            self.notifications.note(f"answered {given:.40}, which nothing waits for.")

    def _fail_for_error_without_id(self, error: MCPError) -> None:
        """End the request that an error with no id is about or, if that is not known, all of them.

        A frame that is too long is thrown away unread, by either end, so nobody learns its id.
        """
        requests = [request for request in list(self.awaited.values()) if not request.is_standing]
        stated = _STATED_LIMIT.search(str(error))
        limit = int(stated[1]) if stated else math.inf
        too_long = [request for request in requests if request.frame_bytes > limit]
        if too_long or self._last_answer_bytes <= limit < math.inf:
            # Each long frame gets an error of its own. A gateway's other callers are spared.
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

    def _take_cancellation(self, request_id: Any) -> None:
        request = self.awaited.get(as_our_id(request_id))
        if request is not None and request.method == "subscriptions/listen":
            self.fail(request.id, self.connection.failure("ended the subscription"))
        elif messages.is_id(request_id) and (question := self.open_questions.pop(request_id, None)):
            question.withdrawn.set()

    def _expire(self) -> None:
        was_expired, self.is_expired = self.is_expired, True
        if not was_expired and self.error is None:
            self.renew_if_listening()

    def _cancel_task(self, task_id: str) -> None:
        with contextlib.suppress(MCPError):
            self.ask("tasks/cancel", {"taskId": task_id}, self.options.timeout)

    def _signal_loss(self) -> None:
        for event in list(self._set_if_lost):
            event.set()

    def _answer_by_callback(self, question: Question) -> None:
        callbacks, server = self.options.callbacks, self.connection.name
        try:
            self.answer(question, callbacks.answer(server, question.method, question.params))
        except RpcError as error:
            self.answer(question, error)
        finally:
            # This is sent only if neither of the above was.
            self.answer(
                question, RpcError(INTERNAL_ERROR, "The client's callback was interrupted.")
            )

    def _headers(self, method: str, params: Json | None) -> dict[str, str]:
        version = object_at(params or {}, "_meta").get(messages.META_VERSION)
        if params is None or version is None:
            return {}
        values = {VERSION_HEADER: version, "Mcp-Method": method}
        if method in NAMED_BY:
            values["Mcp-Name"] = params.get(NAMED_BY[method])
        if method == "tools/call":
            for header, path in (self.mirrors.get(params.get("name", "")) or {}).items():
                values[header] = value_at(params.get("arguments"), path)
        return {name: encode_value(value) for name, value in values.items() if value is not None}
