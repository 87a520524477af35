"""The client's side of Streamable HTTP: each frame is a POST, answered by JSON or by events."""

from __future__ import annotations

from itertools import chain
from time import monotonic
from typing import Any

from mcpgreen.client.transports.connection import Connection, SessionExpired, StreamWentSilent
from mcpgreen.client.transports.http import FAREWELL_SECONDS, HttpConnection, is_a_listen
from mcpgreen.errors import STATELESS_ERRORS, ConnectionFailed, MCPError, ProtocolError, RpcError
from mcpgreen.net.pool import Transfer
from mcpgreen.net.responses import read_up_to
from mcpgreen.net.target import POST_HEADERS, HttpTarget
from mcpgreen.protocol.codec import BOM
from mcpgreen.protocol.headers import SESSION_HEADER, VERSION_HEADER
from mcpgreen.protocol.lines import OVERSIZE
from mcpgreen.protocol.messages import RequestId
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.sse import EventParser
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.callerjobs import CallerJobs, background_work
from mcpgreen.runtime.internals import body_chunks
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Outcome

_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30.0
_MAX_FRUITLESS_RESUMES = 5
# How long an answered stream gets to end by itself, which keeps its connection for reuse.
_LINGER_SECONDS = 1.0
# How long a server that may be of 2024 gets to announce its endpoint.
_FALLBACK_SECONDS = 5.0
# After a request is answered with 202, how long to wait to learn if the server has a stream.
_REFUSAL_SECONDS = 5.0
# The compressions that urllib3 reads only with one of its extras.
_EXTRAS = {"br": "brotli", "zstd": "zstd"}
_BEFORE_JSON = BOM + b" \t\r\n"


class _StreamReplies(Route):
    """Replies to what arrives on a request's stream. If one is refused, that request fails."""

    def __init__(self, connection: HttpConnection, request_id: RequestId) -> None:
        self._connection = connection
        self.request_id = request_id

    def send(self, frame: bytes) -> None:
        self._connection.send(frame, self.request_id)


class StreamableConnection(HttpConnection):
    """A failed request fails alone: there is no one connection to lose."""

    per_request = True
    # Whether the last opening request was refused as a server of 2024 would refuse it.
    _may_be_older = False
    # Whether we have stopped asking for the stream of unprompted messages.
    _has_no_stream = False

    def __init__(self, name: str, reactor: Reactor, target: HttpTarget) -> None:
        super().__init__(name, reactor, target)
        self._lock = native.allocate_lock()
        # Whether the last attempt opened that stream, and when the first attempt began.
        self._listening: Outcome[bool] = Outcome()
        self._asked_at: float | None = None

    def agree(self, revision: Revision) -> None:
        super().agree(revision)
        if not revision.stateless:
            self._session_headers[VERSION_HEADER] = revision.version

    def fallback(self) -> Connection | None:
        if not self._may_be_older:
            return None
        from mcpgreen.client.transports.sse import SseConnection

        patience = min(self._target.connect_timeout or _FALLBACK_SECONDS, _FALLBACK_SECONDS)
        return SseConnection(self.name, self.reactor, self._target, patience)

    def listen(self, timeout: float) -> bool:
        with self._lock:
            is_first = self._asked_at is None
            asked_at = self._asked_at = self._asked_at or monotonic()
        # Some servers send no headers before their first event. Only the first callers wait.
        if is_first:
            self._open_stream(asked_at + timeout)
        self._listening.ready.wait(asked_at + timeout - monotonic())
        return bool(self._listening.value)

    def _open_stream(self, deadline: float) -> None:
        """Start listening. If a token must be renewed, do that here, but never prompt a person."""
        stream, caller_jobs = self._stream, CallerJobs(self._listening.ready)
        stream.run_in_caller = lambda job: self._run_elsewhere(
            job, caller_jobs.add, lambda: stream.run_in_caller is not None
        )
        self._run(self._keep_listening)
        try:
            with background_work():
                caller_jobs.wait(lambda: deadline - monotonic())
        finally:
            stream.run_in_caller = None

    def _on_new_token(self) -> None:
        if self._stream.has_response:
            self._stream.interrupt()
        super()._on_new_token()

    def _make_request(
        self, request_id: RequestId, transfer: Transfer, frame: bytes, headers: dict[str, str]
    ) -> MCPError | None:
        events = EventParser(self._receiver.max_frame_bytes)
        replies, url = _StreamReplies(self, request_id), self._target.url
        is_opening, doubts = self._revision is None, self.doubts
        is_handshake_era = self._revision is not None and not self._revision.stateless
        silence = self._target.idle_timeout if is_a_listen(headers) else None
        is_deferred, encoding = False, ""
        if is_opening:
            # An earlier offer may have been given a session, and then refused.
            self._session_headers, self.has_session, self._may_be_older = {}, False, False

        def post() -> None:
            nonlocal is_deferred, encoding
            sent = {**POST_HEADERS, **self._session_headers, **headers}
            with self._pool.request(transfer, "POST", url, sent, frame, silence) as response:
                self._may_be_older = is_opening and response.status in (400, 404, 405)
                self._check_status(response, request_id)
                # A server that has lost the stateless era may say so with status 200.
                if is_handshake_era:
                    self.end_doubt(doubts)
                session = response.headers.get(SESSION_HEADER)
                if session and is_opening and VERSION_HEADER not in headers:
                    self._session_headers[SESSION_HEADER], self.has_session = session, True
                is_deferred, encoding = response.status == 202, _unreadable_encoding(response)
                self._deliver(response, events, replies, transfer)

        def resume() -> None:
            with self._pool.request(transfer, "GET", url, self._stream_headers(events)) as response:
                self._check_status(response, None, may_expire=False)
                self._deliver(response, events, replies, transfer)

        error, fruitless = self._attempt(transfer, post), 0
        if isinstance(error, RpcError) and error.code in STATELESS_ERRORS:
            self._may_be_older = False
        while is_handshake_era and events.last_id and fruitless < _MAX_FRUITLESS_RESUMES:
            if not self._receiver.is_awaited(request_id) or self._pause(events, 0):
                break
            seen = events.last_id
            error = self._attempt(transfer, resume)
            fruitless = 0 if events.last_id != seen else fruitless + 1
        if not self._receiver.is_awaited(request_id):
            return None
        if is_deferred:
            return self._listen_for_answer()
        # Checked last, because a proxy may decompress a body and leave the header in place.
        if encoding:
            advice = f"Install urllib3[{_EXTRAS[encoding]}] to read it"
            return self.failure(f"compressed its answer with {encoding}. {advice}")
        return error or self.failure("ended its response unanswered")

    def _listen_for_answer(self) -> MCPError | None:
        """Some servers answer a request with 202, and send its result on the session's stream."""
        # Without a session, a stream might carry other clients' answers under the same ids.
        if self.has_session:
            self.listen(_REFUSAL_SECONDS)
            if not self._has_no_stream:
                return None
        return self.failure("answered HTTP 202, and has no stream on which the result could follow")

    def _deliver(
        self, response: Any, events: EventParser, replies: Route, transfer: Transfer
    ) -> None:
        """Pass on what a body holds. Servers mislabel it, so its first byte says what it is."""
        receiver, chunks = self._receiver, body_chunks(response)
        first = next(filter(None, (data.lstrip(_BEFORE_JSON) for data in chunks)), b"")
        if first.startswith((b"{", b"[")):
            body = read_up_to(chain([first], chunks), receiver.max_frame_bytes)
            if body is OVERSIZE:
                raise ProtocolError(f"The answer exceeds {receiver.max_frame_bytes} bytes.")
            receiver.receive(body, replies)
            return
        kind = response.headers.get("Content-Type", "").lower()
        # The fields of an event are data, event, id and retry. A comment starts with a colon.
        if first and "text/event-stream" not in kind and first[:1] not in b"deir:":
            raise self.failure(f"answered with {kind or 'a body':.60}, which is not MCP")
        events.restart()
        request_id, timer = replies.request_id, None
        try:
            for data in chain([first], filter(None, chunks), [b""]):
                self._deliver_events(events, data, replies)
                if request_id is not None and not timer and not receiver.is_awaited(request_id):
                    timer = self.reactor.call_later(_LINGER_SECONDS, transfer.cut)
        finally:
            if timer is not None:
                timer.cancel()

    def _keep_listening(self) -> None:
        """Hold the stream of unprompted messages open, and reopen it whenever it ends."""
        events, transfer = EventParser(self._receiver.max_frame_bytes), self._stream
        failures, has_listened, was_open = 0, False, False
        url, silence = self._target.url, self._target.idle_timeout

        def listen() -> None:
            nonlocal failures, has_listened, was_open
            headers, doubts = self._stream_headers(events), self.doubts
            with self._pool.request(transfer, "GET", url, headers, None, silence) as response:
                # At first, a refusal may only mean that the server has no such stream.
                self._check_status(response, None, may_expire=has_listened)
                if "text/event-stream" not in response.headers.get("Content-Type", ""):
                    raise ConnectionFailed("no stream", http_status=405)
                self.end_doubt(doubts)
                failures, has_listened, was_open = 0, True, True
                self._listening.settle(True)
                self._deliver(response, events, self, transfer)

        while not transfer.is_cut:
            was_open = False
            error = self._attempt(transfer, listen)
            status = 400 if isinstance(error, RpcError) else getattr(error, "http_status", None)
            is_gone = isinstance(error, SessionExpired)
            is_refused = 400 <= (status or 0) < 500 and status not in (408, 409, 429)
            self._has_no_stream = is_gone or (is_refused and not has_listened)
            self._listening.settle(False)
            self._receiver.missed_notifications()
            if self._has_no_stream:
                return
            failures += not was_open
            # A stream that ends is ordinary. One that cannot be opened again is not.
            if error is not None and has_listened and not (was_open or transfer.is_cut):
                self._note_failure(error, is_listening=True)
            if not isinstance(error, StreamWentSilent) and self._pause(events, failures):
                return

    def _stream_headers(self, events: EventParser) -> dict[str, str]:
        resume_from = {"Last-Event-ID": events.last_id} if events.last_id else {}
        return {"Accept": "text/event-stream", **self._session_headers, **resume_from}

    def _pause(self, events: EventParser, failures: int) -> bool:
        """Wait before reconnecting, and return whether the connection closed meanwhile."""
        delay = _RETRY_SECONDS if events.retry_seconds is None else max(events.retry_seconds, 0.01)
        return self._closing.wait(
            max(delay, min(delay * 2 ** min(failures, 12), _LONGEST_RETRY_SECONDS))
        )

    def _end_session(self) -> None:
        if self.has_session:
            self._send_aside("DELETE", None, FAREWELL_SECONDS).wait(FAREWELL_SECONDS)


def _unreadable_encoding(response: Any) -> str:
    encoding = str(response.headers.get("Content-Encoding", "")).strip().lower()
    return encoding if encoding in _EXTRAS and encoding not in response.CONTENT_DECODERS else ""
