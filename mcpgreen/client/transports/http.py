"""What both HTTP transports do: run requests beside the caller, and read what a refusal means.

HTTP has no one connection to lose, so a failure must be read for what it says of the session:

    The server says that it does not know   The session has expired. The request was not acted
    the session, or our revision            on, so it may be sent again on a new one.
    It is busy, or the request too long     The session is unaffected.
    Anything else                           The session is in doubt, and is checked before its next
                                            use. The request may have run, and only fails.

In the handshake era, any later request that the server accepts ends the doubt. In the stateless era
the status proves too little, so the client ends it, once a check or a `subscriptions/listen` works.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Callable
from urllib.parse import urljoin

from gevent import monkey
from urllib3.exceptions import ReadTimeoutError

from mcpgreen.client.transports.connection import (
    PASSING_STATUSES,
    Connection,
    SessionExpired,
    StreamWentSilent,
)
from mcpgreen.client.transports.refusals import Refusal
from mcpgreen.errors import (
    AuthorizationFailed,
    ConnectionFailed,
    MCPError,
    ProtocolError,
    RpcError,
)
from mcpgreen.net.pool import HttpPool, Transfer
from mcpgreen.net.responses import cause_of, read_up_to
from mcpgreen.net.target import POST_HEADERS, HttpTarget, without_secrets
from mcpgreen.protocol.lines import OVERSIZE
from mcpgreen.protocol.messages import RequestId
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.sse import EventParser
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import fork
from mcpgreen.runtime.internals import body_chunks
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Event, Outcome

FAREWELL_SECONDS = 2.0
_MAX_REQUEST_THREADS = 1024
_MAX_SIDE_POSTS = 1000
_SIDE_POST_SECONDS = 30.0
_MAX_ERROR_BODY = 65_536
_CALLER_POLL_SECONDS = 0.25


class HttpConnection(Connection):
    """A subclass says how a request is made, and where the other frames are posted."""

    def __init__(self, name: str, reactor: Reactor, target: HttpTarget) -> None:
        super().__init__(name, reactor)
        self._target = target
        self._pool = HttpPool(target, self._on_new_token)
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

    @property
    def token(self) -> str | None:
        """The bearer token in use."""
        return self._pool.token

    def take_over(self, previous: Connection) -> None:
        if isinstance(previous, HttpConnection):
            self._pool.token = previous.token

    def agree(self, revision: Revision) -> None:
        self._revision = revision

    def request(self, request_id: RequestId, frame: bytes, headers: dict[str, str] | None) -> None:
        transfer = self._requests[request_id] = Transfer()

        def job() -> None:
            transfer.run_in_caller = partial(self._run_in_caller, request_id)
            error = self._make_request(request_id, transfer, frame, headers or {})
            del self._requests[request_id]
            if error is not None and self._receiver.is_awaited(request_id):
                self._note_failure(error, is_a_listen(headers or {}))
                self._receiver.fail(request_id, error)

        self._run(job, self._threads)

    def abandon(self, request_id: RequestId) -> None:
        if (transfer := self._requests.get(request_id)) is not None:
            transfer.cut()

    def send(self, frame: bytes, for_request: RequestId | None = None) -> None:
        """Post a notification or a response. If it is refused, `for_request` fails."""
        if not self._closing.is_set and len(self._side_posts) < _MAX_SIDE_POSTS:
            self._send_aside("POST", frame, _SIDE_POST_SECONDS, for_request)

    def settle(self, timeout: float) -> bool:
        for done in list(self._side_posts.values()):
            done.wait(timeout)
        has_lost_one, self._has_lost_a_post = self._has_lost_a_post, False
        return not has_lost_one

    def time_left(self, since: float, seconds: float) -> float:
        return self._target.pauses.time_left(since, seconds)

    def note_timeout(self, request_id: RequestId) -> None:
        if (transfer := self._requests.get(request_id)) is not None and not transfer.has_response:
            # After a failover, the idle connections may be as dead as this one.
            self._pool.distrust_idle()
            # One timeout is a slow tool. Two, with nothing heard between, may be a hung server.
            self._timeouts += 1
            if self._timeouts > 1:
                self.doubt()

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
        self._receiver.token_changed()

    def _transfers(self) -> list[Transfer]:
        return [*self._requests.values(), *self._side_posts, self._stream]

    def _secrets(self) -> Iterable[str]:
        return self._pool.secrets()

    def _run(self, job: Callable[[], Any], threads: ThreadPool | None = None) -> None:
        job = self._own_work(job)
        # A patched socket belongs to one hub, so a pool of them cannot be shared among threads.
        if monkey.is_module_patched("socket"):
            self.reactor.call_soon(self.reactor.spawn, job)
        elif threads is None:
            self.reactor.offload(job)
        else:
            threads.submit(job)

    def _run_in_caller(self, request_id: RequestId, job: Callable[[], None]) -> None:
        hand_over = partial(self._receiver.hand_to_caller, request_id)
        self._run_elsewhere(job, hand_over, partial(self._receiver.is_awaited, request_id))

    def _run_elsewhere(
        self,
        job: Callable[[], None],
        hand_over: Callable[[Callable[[], None]], bool],
        is_wanted: Callable[[], bool],
    ) -> None:
        """Wait while `job` runs in the caller that it is handed to. If none takes it, run it."""
        outcome: Outcome[None] = Outcome()

        def run() -> None:
            try:
                job()
                outcome.settle(None)
            except MCPError as error:
                outcome.settle(None, error)

        if not hand_over(run) and is_wanted():
            job()
            return
        # Any other exception ends the caller's wait, and so the request.
        while not outcome.ready.wait(_CALLER_POLL_SECONDS):
            if not is_wanted():
                raise self.failure("is no longer waited for")
        outcome.get()

    def _send_aside(
        self, method: str, body: bytes | None, limit: float, for_request: RequestId | None = None
    ) -> Event:
        """Start an HTTP request that no frame answers. Returns an event that is set at its end."""
        transfer, done = Transfer(), Event()
        self._side_posts[transfer] = done

        def send() -> None:
            headers = {**(POST_HEADERS if body else {}), **self._session_headers}
            with self._pool.request(transfer, method, self._post_url, headers, body) as response:
                self._check_status(response, None, may_expire=False)
                if response.status == 202:
                    # Some say "Accepted". Reading it keeps the connection for reuse.
                    read_up_to(body_chunks(response), _MAX_ERROR_BODY)

        def job() -> None:
            error = self._attempt(transfer, send, limit)
            self._has_lost_a_post |= getattr(error, "http_status", 0) in (None, *PASSING_STATUSES)
            del self._side_posts[transfer]
            done.set()
            if error is not None and for_request is not None:
                self._receiver.fail(for_request, error)
                self.abandon(for_request)

        self._run(job)
        return done

    def _attempt(
        self, transfer: Transfer, job: Callable[[], None], limit: float = 0
    ) -> MCPError | None:
        """Run `job`, cutting the transfer after `limit` seconds. Returns its error, if any."""
        timer = self.reactor.call_later(limit, transfer.cut) if limit else None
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

    def _note_failure(self, error: MCPError, is_listening: bool) -> None:
        """Put the session in doubt, unless the error says nothing about it."""
        status = getattr(error, "http_status", None)
        if self._revision is None or status in (413, 429):
            return
        if isinstance(error, RpcError):
            self.doubt()
        elif isinstance(error, AuthorizationFailed) and status == 401:
            self.doubt(error)
        elif type(error) is ConnectionFailed:
            # Whatever has happened may have spoilt the idle connections too.
            self._pool.distrust_idle()
            # A server that works may still have no stream to give.
            is_gone = status in (404, 405) and not is_listening
            is_outage = is_gone or status in (None, 401, 407) or (status or 0) >= 500
            self.doubt(error if is_outage else None)

    def _check_status(
        self, response: Any, request_id: RequestId | None, may_expire: bool = True
    ) -> None:
        """Raise unless the server has accepted the request."""
        if request_id is not None:
            self._timeouts = 0
        if response.status < 300:
            return
        body = read_up_to(body_chunks(response), _MAX_ERROR_BODY)
        refusal, revision = Refusal.read(response.status, body, self.redact), self._revision
        reason = f"answered HTTP {refusal.status}"
        if 300 <= refusal.status < 400 and (location := response.headers.get("Location")):
            moved_to = without_secrets(urljoin(self._target.url, location))
            reason += f", which leads to {moved_to:.300}. If the server is there, use that URL."
        elif refusal.words:
            reason += f": {refusal.words:.500}"
        if challenge := response.headers.get("WWW-Authenticate"):
            reason += f" ({self.redact(challenge):.500})"
        reason = self.failure(reason).reason
        if refusal.status == 401:
            self._receiver.missed_notifications()
        if may_expire and revision and refusal.ends_session(request_id, revision, self.has_session):
            self._receiver.session_expired()
            raise SessionExpired(reason, http_status=refusal.status)
        if refusal.error is not None and refusal.status in (400, 404):
            raise refusal.error
        raise ConnectionFailed(reason, http_status=refusal.status)

    def _shut_down(self) -> None:
        self.settle(FAREWELL_SECONDS)
        for transfer in self._transfers():
            transfer.cut()
        self._end_session()
        self._pool.close()
        # Later, because a thread that waits for this close may hold the pool's lock.
        self.reactor.call_soon(self._threads.close)


def is_a_listen(headers: dict[str, str]) -> bool:
    """Whether these are the headers of a request whose response stays open for notifications."""
    return headers.get("Mcp-Method") == "subscriptions/listen"
