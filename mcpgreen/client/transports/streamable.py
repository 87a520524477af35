"""The client's side of Streamable HTTP: each frame is a POST, answered by JSON or by events."""

from __future__ import annotations

from functools import partial
from itertools import chain
from time import monotonic

from urllib3 import HTTPResponse

from mcpgreen.client.transports.connection import (
    Connection,
    SessionExpired,
    StreamWentSilent,
    http_status_of,
)
from mcpgreen.client.transports.health import Backoff
from mcpgreen.client.transports.http import CLOSE_SECONDS, HttpConnection, is_listen_request
from mcpgreen.errors import STATELESS_ERRORS, ConnectionFailed, MCPError, ProtocolError, RpcError
from mcpgreen.net.pool import Transfer
from mcpgreen.net.target import POST_HEADERS, HttpTarget
from mcpgreen.protocol.codec import BOM
from mcpgreen.protocol.framing import OVERSIZE, EventParser, read_up_to
from mcpgreen.protocol.headers import SESSION_HEADER, VERSION_HEADER
from mcpgreen.protocol.messages import RequestId
from mcpgreen.protocol.revisions import Revision
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.callerjobs import CallerJobs, background_work
from mcpgreen.runtime.internals import body_chunks
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Outcome

# Before a stream is opened again, unless the server has said how long to wait.
_STREAM_BACKOFF = Backoff(1, 30)
_MAX_FRUITLESS_RESUMES = 5
# How long an answered stream gets to end by itself, which keeps its connection for reuse.
_LINGER_SECONDS = 1.0
# How long a server that may be of 2024 gets to announce its endpoint.
_FALLBACK_SECONDS = 5.0
# After a request is answered with 202, how long to wait to learn if the server has a stream.
_REFUSAL_SECONDS = 5.0
# The compressions that urllib3 reads only with one of its extras.
_URLLIB3_EXTRAS = {"br": "brotli", "zstd": "zstd"}
_LEADING_BYTES = BOM + b" \t\r\n"


class _StreamReplies(Route):
    """Replies to what arrives on a request's stream. If one is refused, that request fails."""

    def __init__(self, connection: HttpConnection, request_id: RequestId) -> None:
        self._connection = connection
        self.request_id = request_id

    def send(self, frame: bytes) -> None:
        self._connection.send(frame, self.request_id)


class StreamableConnection(HttpConnection):
    """A Streamable HTTP connection. A failed request fails alone, and leaves the rest running."""

    per_request = True
    # Whether the last opening request was refused as a server of 2024 would refuse it.
    _may_need_sse = False
    # Whether we have stopped asking for the stream of unprompted messages.
    _has_no_stream = False

    def __init__(self, name: str, reactor: Reactor, target: HttpTarget) -> None:
        super().__init__(name, reactor, target)
        self._lock = native.allocate_lock()
        # Whether the last attempt opened that stream, and when the first attempt began.
        self._stream_opened: Outcome[bool] = Outcome()
        self._first_listened_at: float | None = None

    def set_revision(self, revision: Revision) -> None:
        with self._lock:
            super().set_revision(revision)
        if not revision.stateless:
            self._session_headers[VERSION_HEADER] = revision.version
        elif self.has_session:
            # An `initialize` that was sent beside a slow probe has begun one.
            self._start_side_request("DELETE", None, CLOSE_SECONDS)
            self._session_headers = {}
            self.has_session = False

    def fallback(self) -> Connection | None:
        if not self._may_need_sse:
            return None
        from mcpgreen.client.transports.sse import SseConnection

        timeout = min(self._target.connect_timeout or _FALLBACK_SECONDS, _FALLBACK_SECONDS)
        return SseConnection(self.name, self.reactor, self._target, timeout)

    def listen(self, timeout: float) -> bool:
        with self._lock:
            is_first = self._first_listened_at is None
            self._first_listened_at = self._first_listened_at or monotonic()
        # Some servers send no headers before their first event. Only the first callers wait.
        deadline = self._first_listened_at + timeout
        if is_first:
            self._open_stream(deadline)
        self._stream_opened.ready.wait(deadline - monotonic())
        return bool(self._stream_opened.value)

    def _open_stream(self, deadline: float) -> None:
        """Start listening. If a token must be renewed, do that here, but never prompt a person."""
        caller_jobs = CallerJobs(self._stream_opened.ready)
        self._stream.run_in_caller = partial(
            self._run_in_caller, caller_jobs, lambda: self._stream.run_in_caller is not None
        )
        self._run_in_background(self._keep_listening)
        try:
            with background_work():
                caller_jobs.wait(lambda: deadline - monotonic())
        finally:
            self._stream.run_in_caller = None

    def _on_new_token(self) -> None:
        if self._stream.has_response:
            self._stream.interrupt()
        super()._on_new_token()

    def _make_request(
        self, request_id: RequestId, transfer: Transfer, frame: bytes, headers: dict[str, str]
    ) -> MCPError | None:
        events = EventParser(self._receiver.max_frame_bytes)
        replies = _StreamReplies(self, request_id)
        url = self._target.url
        is_opening = self._revision is None
        # The probe may be under way beside `initialize`, and has no part in its session.
        is_probe = is_opening and VERSION_HEADER in headers
        is_handshake_era = self._revision is not None and not self._revision.stateless
        # The POST's response, once the server has accepted it.
        accepted: HTTPResponse | None = None
        if is_opening and not is_probe:
            # An earlier offer may have been given a session, and then refused.
            self._session_headers = {}
            self.has_session = self._may_need_sse = False

        def post() -> None:
            nonlocal accepted
            failures_before = self.health.failures
            sent = {**POST_HEADERS, **({} if is_probe else self._session_headers), **headers}
            idle_timeout = self._target.idle_timeout if is_listen_request(headers) else None
            with self.pool.request(transfer, "POST", url, sent, frame, idle_timeout) as response:
                self._may_need_sse = is_opening and response.status in (400, 404, 405)
                self._check_status(response, request_id)
                accepted = response
                # A server that has lost the stateless era may say so with status 200.
                if is_handshake_era:
                    self.health.confirm(failures_before)
                session_id = response.headers.get(SESSION_HEADER)
                if session_id and is_opening and not is_probe:
                    self._join_session(session_id)
                self._deliver(response, events, replies, transfer)

        def resume() -> None:
            with self.pool.request(transfer, "GET", url, self._stream_headers(events)) as response:
                self._check_status(response, None, may_expire=False)
                self._deliver(response, events, replies, transfer)

        error = self._attempt(transfer, post)
        if isinstance(error, RpcError) and error.code in STATELESS_ERRORS:
            self._may_need_sse = False
        fruitless = 0
        while is_handshake_era and events.last_id and fruitless < _MAX_FRUITLESS_RESUMES:
            if not self._receiver.is_awaited(request_id) or self._pause(events, 0):
                break
            resumed_from = events.last_id
            error = self._attempt(transfer, resume)
            fruitless = fruitless + 1 if events.last_id == resumed_from else 0
        if not self._receiver.is_awaited(request_id):
            return None
        if accepted is not None and accepted.status == 202:
            return self._listen_for_answer()
        # Checked last, because a proxy may decompress a body and leave the header in place.
        encoding = "" if accepted is None else accepted.headers.get("Content-Encoding", "").lower()
        if encoding in _URLLIB3_EXTRAS and encoding not in HTTPResponse.CONTENT_DECODERS:
            extra = f"urllib3[{_URLLIB3_EXTRAS[encoding]}]"
            return self.failure(
                f"compressed its answer with {encoding}. Install {extra} to read it"
            )
        return error or self.failure("ended its response unanswered")

    def _join_session(self, session_id: str) -> None:
        """Send this id from now on, unless the probe has succeeded meanwhile."""
        with self._lock:
            if self._revision is None:
                self._session_headers[SESSION_HEADER] = session_id
                self.has_session = True

    def _listen_for_answer(self) -> MCPError | None:
        """Some servers answer a request with 202, and send its result on the session's stream."""
        # Without a session, a stream might carry other clients' answers under the same ids.
        if self.has_session:
            self.listen(_REFUSAL_SECONDS)
            if not self._has_no_stream:
                return None
        return self.failure("answered HTTP 202, and has no stream on which the result could follow")

    def _deliver(
        self, response: HTTPResponse, events: EventParser, replies: Route, transfer: Transfer
    ) -> None:
        """Pass on what a body holds. Servers mislabel it, so its first byte says what it is."""
        chunks = body_chunks(response)
        for data in chain(chunks, [b""]):
            first = data.lstrip(_LEADING_BYTES)
            if first:
                break
        if first.startswith((b"{", b"[")):
            body = read_up_to(chain([first], chunks), self._receiver.max_frame_bytes)
            if body is OVERSIZE:
                raise ProtocolError(f"The answer exceeds {self._receiver.max_frame_bytes} bytes.")
            self._receiver.receive(body, replies)
            return
        kind = response.headers.get("Content-Type", "").lower()
        # The fields of an event are data, event, id and retry. A comment starts with a colon.
        if first and "text/event-stream" not in kind and first[:1] not in b"deir:":
            raise self.failure(f"answered with {kind or 'a body':.60}, which is not MCP")
        events.restart()
        timer = None
        try:
            for data in chain([first], filter(None, chunks), [b""]):
                self._deliver_events(events, data, replies)
                if (
                    timer is None
                    and replies.request_id is not None
                    and not self._receiver.is_awaited(replies.request_id)
                ):
                    timer = self.reactor.call_later(_LINGER_SECONDS, transfer.cut)
        finally:
            if timer is not None:
                timer.cancel()

    def _keep_listening(self) -> None:
        """Hold the stream of unprompted messages open, and reopen it whenever it ends."""
        events = EventParser(self._receiver.max_frame_bytes)
        has_ever_opened = False
        # The attempts since it last opened, counting one that is under way.
        failures = 0

        def listen() -> None:
            nonlocal failures, has_ever_opened
            failures_before = self.health.failures
            headers = self._stream_headers(events)
            with self.pool.request(
                self._stream, "GET", self._target.url, headers, None, self._target.idle_timeout
            ) as response:
                # At first, a refusal may only mean that the server has no such stream.
                self._check_status(response, None, may_expire=has_ever_opened)
                if "text/event-stream" not in response.headers.get("Content-Type", ""):
                    raise ConnectionFailed("no stream", http_status=405)
                self.health.confirm(failures_before)
                failures = 0
                has_ever_opened = True
                self._stream_opened.settle(True)
                self._deliver(response, events, self, self._stream)

        while not self._stream.is_cut:
            failures += 1
            error = self._attempt(self._stream, listen)
            has_no_stream = _is_final_refusal(error) and not has_ever_opened
            self._has_no_stream = has_no_stream or isinstance(error, SessionExpired)
            self._stream_opened.settle(False)
            self._receiver.on_missed_notifications()
            if self._has_no_stream:
                return
            # A stream that ends is ordinary. One that cannot be opened again is not.
            if error is not None and failures and has_ever_opened and not self._stream.is_cut:
                self._report_failure(error, is_listening=True)
            if not isinstance(error, StreamWentSilent) and self._pause(events, failures):
                return

    def _stream_headers(self, events: EventParser) -> dict[str, str]:
        resume_from = {"Last-Event-ID": events.last_id} if events.last_id else {}
        return {"Accept": "text/event-stream", **self._session_headers, **resume_from}

    def _pause(self, events: EventParser, failures: int) -> bool:
        """Wait before reconnecting, and return whether the connection closed meanwhile."""
        backoff = _STREAM_BACKOFF
        if events.retry_seconds is not None:
            first = max(events.retry_seconds, 0.01)
            backoff = Backoff(first, max(first, backoff.longest))
        return self._closing.wait(backoff.delay(failures))

    def _end_session(self) -> None:
        if self.has_session:
            self._start_side_request("DELETE", None, CLOSE_SECONDS).wait(CLOSE_SECONDS)


def _is_final_refusal(error: MCPError | None) -> bool:
    """Whether the server refused a request in a way that asking again would not change."""
    status = http_status_of(error) or 0
    return isinstance(error, RpcError) or (400 <= status < 500 and status not in (408, 409, 429))
