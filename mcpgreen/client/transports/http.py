"""The base of both HTTP transports: runs requests in the background, and interprets failures.

HTTP has no one connection to lose, so each failure is read for what it says of the session, and
reported to its state machine (`health.py`):

    The server says that it does not know   REJECTED. The request was not acted on, so it may be
    the session, or our revision            sent again on a new session.
    It is busy, or the request too long     Nothing. The session is unaffected.
    Anything else                           FAILED. The request may have run, and only fails.

In the handshake era, any later request that the server accepts confirms the session. In the
stateless era the status proves too little, so only a check or a `subscriptions/listen` does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from typing import Any, Callable, NamedTuple
from urllib.parse import urljoin

from gevent import monkey
from urllib3 import HTTPResponse
from urllib3.exceptions import ReadTimeoutError

from mcpgreen.client.transports.connection import (
    Connection,
    SessionExpired,
    StreamWentSilent,
    http_status_of,
    is_transient,
)
from mcpgreen.client.transports.health import HealthEvent
from mcpgreen.errors import (
    UNSUPPORTED_VERSION,
    AuthorizationFailed,
    ConnectionFailed,
    MCPError,
    ProtocolError,
    RpcError,
)
from mcpgreen.net.pool import HttpPool, Transfer, cause_of
from mcpgreen.net.target import POST_HEADERS, HttpTarget, origin, without_secrets
from mcpgreen.protocol.codec import decode
from mcpgreen.protocol.framing import OVERSIZE, EventParser, read_up_to
from mcpgreen.protocol.messages import META_VERSION, RequestId, error_from_wire, value_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.rpc.endpoint import parse_echoed_id
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import fork
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.internals import body_chunks
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import Event, Outcome

# How long closing waits for the last notifications, and then for the end of the session.
CLOSE_SECONDS = 2.0
_MAX_REQUEST_THREADS = 1024
_MAX_SIDE_POSTS = 1000
_SIDE_POST_SECONDS = 30.0
# A server that notices no hang-up, only a write that fails, learns of a cancellation this late.
_LATE_ANSWER_SECONDS = 10.0
_MAX_ERROR_BODY = 65_536
_CALLER_POLL_SECONDS = 0.25
# The specification has 404 for a forgotten session. Servers also use these statuses, which count
# only with the wording of a known SDK. An application's own "Checkout session expired" must not
# match, because that call has run and must not be sent again.
_SDK_STATUSES = (400, 401, 403, 422)
_SDK_WORDING = re.compile(
    r"""(^|[:."]\ ?)(
        (no\ valid|invalid|unknown|missing)(\ or\ \w+)?\ (mcp\ )?session
      | (mcp\ )?session(\ id)?(\ is|\ has\ been)?
            \ (not\ found|required|expired|terminated|user\ mismatch)
      | could\ not\ find\ session
      | server\ not\ initiali[sz]ed
      | unsupported\ (mcp-)?protocol.version
    ) | mcp-session-id""",
    re.IGNORECASE | re.VERBOSE,
)


class _ErrorResponse(NamedTuple):
    """An HTTP response with a status of 300 or more."""

    status: int
    # The JSON-RPC error in its body, if there is one.
    error: RpcError | None
    # That error's message, or else the body as text. It is empty for a page of HTML.
    text: str
    # The id of ours that the error names, or 0.
    request_id: int

    @classmethod
    def parse(cls, status: int, body: bytes, redact: Callable[[str], str]) -> _ErrorResponse:
        """Read a body of JSON-RPC or plain text. `redact` removes secrets from what it says."""
        try:
            message = decode(body, lenient=True)
            error = error_from_wire(message["error"])
        except (ValueError, TypeError, KeyError):
            is_text = body is not OVERSIZE and not body.lstrip().startswith(b"<")
            text = redact(body.decode("utf-8", "replace")) if is_text else ""
            return cls(status, None, " ".join(text.split()), 0)
        error = RpcError(error.code, redact(error.message), error.data)
        return cls(status, error, error.message, parse_echoed_id(message.get("id")))

    def rejects_session(
        self, request_id: RequestId | None, revision: Revision, has_session: bool
    ) -> bool:
        """Whether this shows that the session or the revision is gone, and that nothing was run."""
        if self.status == 400 and self.error and self.error.code == UNSUPPORTED_VERSION:
            supported = value_at(self.error.data, ("supported",))
            if type(supported) is list and revision.version not in supported:
                return True
        is_not_found = has_session and self.status in (404, 410)
        has_sdk_wording = _SDK_WORDING.search(self.text) is not None
        if self.request_id != request_id:
            has_sdk_status = self.status in _SDK_STATUSES and (has_session or self.status == 400)
            return is_not_found or (has_sdk_status and has_sdk_wording)
        # An error under the request's own id may come from its handler, so more proof is needed.
        has_become_stateless = self.status == 400 and META_VERSION in self.text
        return (is_not_found and has_sdk_wording) or (
            has_become_stateless and not revision.stateless
        )


class HttpConnection(Connection):
    """A connection over HTTP. A subclass says how a request is made, and where frames go."""

    network_transport = "tcp"

    def __init__(self, name: str, reactor: Reactor, target: HttpTarget) -> None:
        super().__init__(name, reactor)
        self._target = target
        self.pool = HttpPool(target, self._on_new_token)
        self._threads = ThreadPool(_MAX_REQUEST_THREADS, "mcpgreen-http")
        self._post_url = target.url
        self._session_headers: dict[str, str] = {}
        self._revision: Revision | None = None
        self._requests: dict[RequestId, Transfer] = {}
        # The notifications and responses being posted, each with an event that is set at its end.
        self._side_posts: dict[Transfer, Event] = {}
        self._has_lost_a_post = False
        # How many calls have timed out since the server last responded to one.
        self._timeouts = 0
        # The GET that the server's unprompted messages come by.
        self._stream = Transfer()
        fork.release_in_child(self)

    def server_address(self) -> tuple[str | None, int | None]:
        try:
            return origin(self._target.url)[1:]
        except ValueError:
            return None, None

    def inherit_from(self, previous: Connection) -> None:
        if isinstance(previous, HttpConnection):
            self.pool.token = previous.pool.token

    def set_revision(self, revision: Revision) -> None:
        self._revision = revision

    def request(self, request_id: RequestId, frame: bytes, headers: dict[str, str] | None) -> None:
        transfer = self._requests[request_id] = Transfer()
        is_awaited = partial(self._receiver.is_awaited, request_id)
        caller_jobs = self._receiver.caller_jobs(request_id)
        transfer.run_in_caller = partial(self._run_in_caller, caller_jobs, is_awaited)

        def job() -> None:
            error = self._make_request(request_id, transfer, frame, headers or {})
            del self._requests[request_id]
            if error is not None and is_awaited():
                self._report_failure(error, is_listen_request(headers or {}))
                self._receiver.fail(request_id, error)

        self._run_in_background(job, self._threads)

    def abandon(self, request_id: RequestId) -> None:
        transfer = self._requests.get(request_id)
        if transfer is not None:
            transfer.cut()

    def abandon_but_listen(self, request_id: RequestId) -> None:
        transfer = self._requests.get(request_id)
        if transfer is not None:
            transfer.hang_up()
            self.reactor.call_later(_LATE_ANSWER_SECONDS, transfer.cut)

    def send(self, frame: bytes, for_request: RequestId | None = None) -> None:
        """Post a notification or a response. If it is refused, `for_request` fails."""
        if not self._closing.is_set and len(self._side_posts) < _MAX_SIDE_POSTS:
            self._start_side_request("POST", frame, _SIDE_POST_SECONDS, for_request)

    def flush(self, timeout: float) -> bool:
        for done in list(self._side_posts.values()):
            done.wait(timeout)
        has_lost_a_post, self._has_lost_a_post = self._has_lost_a_post, False
        return not has_lost_a_post

    def time_left(self, since: float, seconds: float) -> float:
        return self._target.pauses.time_left(since, seconds)

    def note_timeout(self, request_id: RequestId) -> None:
        transfer = self._requests.get(request_id)
        if transfer is not None and not transfer.has_response:
            # After a failover, the idle connections may be as dead as this one.
            self.pool.discard_idle_connections()
            # One timeout is a slow tool. Two, with nothing heard between, may be a hung server.
            self._timeouts += 1
            if self._timeouts > 1:
                self.health.report(HealthEvent.FAILED)

    def after_fork(self) -> None:
        """Keep the greenlets that a child inherits from reading the parent's responses."""
        self._closing.is_set = True
        for transfer in self._transfers():
            transfer.after_fork()

    def _make_request(
        self, request_id: RequestId, transfer: Transfer, frame: bytes, headers: dict[str, str]
    ) -> MCPError | None:
        """Post a request and deliver the response. Returns the error to use if it is unanswered."""
        raise NotImplementedError

    def _end_session(self) -> None:
        """Tell the server that we are leaving, if the transport has a way."""

    def _on_new_token(self) -> None:
        self._receiver.on_token_changed()

    def _transfers(self) -> list[Transfer]:
        return [*self._requests.values(), *self._side_posts, self._stream]

    def _secrets(self) -> Iterable[str]:
        return self.pool.secrets()

    def _run_in_background(self, job: Callable[[], Any], threads: ThreadPool | None = None) -> None:
        job = self._as_own_work(job)
        # A patched socket belongs to one hub, so a pool of them cannot be shared among threads.
        if monkey.is_module_patched("socket"):
            self.reactor.call_soon(self.reactor.spawn, job)
        elif threads is None:
            self.reactor.offload(job)
        else:
            threads.submit(job)

    def _run_in_caller(
        self, caller_jobs: CallerJobs | None, is_wanted: Callable[[], bool], job: Callable[[], None]
    ) -> None:
        """Wait while a caller runs `job`, which renews a token. If no caller waits, run it here.

        Raises the job's MCPError, or ConnectionFailed once `is_wanted()` is false.
        """
        outcome: Outcome[None] = Outcome()

        def run() -> None:
            # Any other exception ends the caller's wait, and so the request.
            try:
                if is_wanted():
                    job()
                    outcome.settle(None)
            except MCPError as error:
                outcome.settle(None, error)

        if caller_jobs is not None and caller_jobs.has_waiter:
            caller_jobs.add(run)
        else:
            run()
        while not outcome.ready.wait(_CALLER_POLL_SECONDS):
            if not is_wanted():
                raise self.failure("is no longer waited for")
        outcome.get()

    def _start_side_request(
        self, method: str, body: bytes | None, timeout: float, for_request: RequestId | None = None
    ) -> Event:
        """Start an HTTP request that no frame answers. Returns an event that is set at its end."""
        transfer = Transfer()
        done = self._side_posts[transfer] = Event()
        headers = {**(POST_HEADERS if body else {}), **self._session_headers}

        def send() -> None:
            with self.pool.request(transfer, method, self._post_url, headers, body) as response:
                self._check_status(response, None, may_expire=False)
                if response.status == 202:
                    # Some say "Accepted". Reading it keeps the connection for reuse.
                    read_up_to(body_chunks(response), _MAX_ERROR_BODY)

        def job() -> None:
            error = self._attempt(transfer, send, timeout)
            if is_transient(error):
                self._has_lost_a_post = True
            del self._side_posts[transfer]
            done.set()
            if error is not None and for_request is not None:
                self._receiver.fail(for_request, error)
                self.abandon(for_request)

        self._run_in_background(job)
        return done

    def _attempt(
        self, transfer: Transfer, job: Callable[[], None], timeout: float = 0
    ) -> MCPError | None:
        """Run `job`, cutting the transfer after `timeout`, if given. Returns its error, if any."""
        timer = self.reactor.call_later(timeout, transfer.cut) if timeout else None
        try:
            if not transfer.is_cut:
                job()
        except MCPError as error:
            return error
        except Exception as error:
            if isinstance(error, ReadTimeoutError) and transfer.has_response:
                return StreamWentSilent(*self.failure("left its stream silent for too long").args)
            verb = "broke off its answer" if transfer.has_response else "could not be reached"
            return self.failure(f"{verb}: {cause_of(error)}")
        finally:
            if timer is not None:
                timer.cancel()
        return None

    def _deliver_events(self, events: EventParser, data: bytes, replies: Route) -> None:
        """Pass on the frames that `data` completes. Empty data is the end of the stream."""
        for frame in events.feed(data) + events.take_unended(at_end=not data):
            if frame is OVERSIZE:
                raise ProtocolError(f"An event exceeds {self._receiver.max_frame_bytes} bytes.")
            self._receiver.receive(frame, replies)

    def _report_failure(self, error: MCPError, is_listening: bool) -> None:
        """Make the session suspect, unless the error says nothing about it."""
        status = http_status_of(error)
        if self._revision is None or status in (413, 429):
            return
        if isinstance(error, RpcError):
            self.health.report(HealthEvent.FAILED)
        elif isinstance(error, AuthorizationFailed) and status == 401:
            self.health.report(HealthEvent.FAILED, error)
        elif type(error) is ConnectionFailed:
            # Whatever has happened may have spoilt the idle connections too.
            self.pool.discard_idle_connections()
            # A server that works may still have no stream to give.
            is_gone = status in (404, 405) and not is_listening
            is_outage = is_gone or status is None or status in (401, 407) or status >= 500
            self.health.report(HealthEvent.FAILED, error if is_outage else None)

    def _check_status(
        self, response: HTTPResponse, request_id: RequestId | None, may_expire: bool = True
    ) -> None:
        """Raise unless the server has accepted the request.

        The error is SessionExpired if `may_expire` and the response rejects the session, and
        otherwise the server's RpcError or ConnectionFailed.
        """
        if request_id is not None:
            self._timeouts = 0
        status = response.status
        if status < 300:
            return
        body = read_up_to(body_chunks(response), _MAX_ERROR_BODY)
        refusal = _ErrorResponse.parse(status, body, self.redact)
        reason = f"answered HTTP {status}"
        if status < 400 and response.headers.get("Location"):
            moved_to = without_secrets(urljoin(self._target.url, response.headers["Location"]))
            reason += f", which leads to {moved_to:.300}. If the server is there, use that URL."
        elif refusal.text:
            reason += f": {refusal.text:.500}"
        if response.headers.get("WWW-Authenticate"):
            reason += f" ({self.redact(response.headers['WWW-Authenticate']):.500})"
        reason = self.failure(reason).reason
        if status == 401:
            self._receiver.on_missed_notifications()
        if (
            may_expire
            and self._revision is not None
            and refusal.rejects_session(request_id, self._revision, self.has_session)
        ):
            self.health.report(HealthEvent.REJECTED)
            raise SessionExpired(reason, http_status=status)
        if refusal.error is not None and status in (400, 404):
            raise refusal.error
        raise ConnectionFailed(reason, http_status=status)

    def _shut_down(self) -> None:
        self.flush(CLOSE_SECONDS)
        for transfer in self._transfers():
            transfer.cut()
        self._end_session()
        self.pool.close()
        # Later, because a thread that waits for this close may hold the pool's lock.
        self.reactor.call_soon(self._threads.close)


def is_listen_request(headers: dict[str, str]) -> bool:
    """Whether these are the headers of a request whose response stays open for notifications."""
    return headers.get("Mcp-Method") == "subscriptions/listen"
