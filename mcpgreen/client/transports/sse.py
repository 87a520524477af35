"""The client's side of 2024's HTTP+SSE transport.

One GET holds a stream that carries all that the server says. Its `endpoint` event gives the URL to
which the client posts. The session ends with the stream.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from time import monotonic
from urllib.parse import urljoin, urlsplit

from mcpgreen.client.transports.connection import Receiver, SessionExpired
from mcpgreen.client.transports.health import HealthEvent
from mcpgreen.client.transports.http import HttpConnection
from mcpgreen.errors import ConnectionFailed, MCPError, copy_of
from mcpgreen.net.pool import Transfer
from mcpgreen.net.target import POST_HEADERS, HttpTarget, origin, without_secrets
from mcpgreen.protocol.framing import OVERSIZE, EventParser, read_up_to
from mcpgreen.protocol.messages import RequestId, request_frame
from mcpgreen.protocol.revisions import Revision
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.internals import body_chunks
from mcpgreen.runtime.reactor import Reactor, Timer
from mcpgreen.runtime.waiting import FOREVER, Outcome

# The statuses of an endpoint that lacks a key in its query, and of one that lacks a path's prefix.
_NO_KEY = (401, 403)
_NO_PATH = (403, 404, 405)
_ADVICE = 'If it speaks Streamable HTTP, use Client.http, or "type": "http".'


class SseConnection(HttpConnection):
    """An HTTP+SSE connection. `timeout` is how long the server gets to announce its endpoint."""

    # It is older than `server/discover`, and some of its servers drop a client that sends one.
    may_be_stateless = False

    def __init__(
        self, name: str, reactor: Reactor, target: HttpTarget, timeout: float | None = None
    ) -> None:
        super().__init__(name, reactor, target)
        self._endpoint_timeout = timeout or target.connect_timeout or FOREVER
        self._announced: Outcome[None] = Outcome()
        self._heard_at = self._posted_at = monotonic()
        self._is_for_an_old_token = False
        self._pinger: Timer | None = None

    def open(self, receiver: Receiver) -> None:
        super().open(receiver)
        began = monotonic()
        caller_jobs = CallerJobs(self._announced.ready)
        self._stream.run_in_caller = partial(
            self._run_in_caller, caller_jobs, lambda: not self._closing.is_set
        )
        self._run_in_background(self._read_stream)
        if not caller_jobs.wait(lambda: self.time_left(began, self._endpoint_timeout)):
            raise self.failure(
                f"announced no endpoint within {self._endpoint_timeout:g} s. {_ADVICE}"
            )
        if self._announced.error is not None:
            # A copy, or the traceback that we keep would keep the Client from being freed.
            raise copy_of(self._announced.error)

    def set_revision(self, revision: Revision) -> None:
        super().set_revision(revision)
        self.pool.repeats_for_another_user = False
        self._ping_if_silent()

    def note_timeout(self, request_id: RequestId) -> None:
        # Its answer may have been lost with a stream that only seems to be open.
        if self._heard_at < self._posted_at:
            self.pool.discard_idle_connections()
            self.health.report(HealthEvent.FAILED)

    def _secrets(self) -> Iterable[str]:
        return [*super()._secrets(), urlsplit(self._post_url).query]

    def _on_new_token(self) -> None:
        super()._on_new_token()
        # A server may know the user by the stream, which cannot be opened again in a session.
        if self._revision is not None:
            self._is_for_an_old_token = True
            self.health.report(HealthEvent.REJECTED)

    def _make_request(
        self, request_id: RequestId, transfer: Transfer, frame: bytes, headers: dict[str, str]
    ) -> MCPError | None:
        self._posted_at = monotonic()
        announced = self._post_url
        status = 0

        def post() -> None:
            nonlocal status
            with self.pool.request(transfer, "POST", self._post_url, POST_HEADERS, frame) as reply:
                status = reply.status
                self._check_status(reply, request_id)
                # Some servers answer here instead of on the stream.
                body = read_up_to(body_chunks(reply), self._receiver.max_frame_bytes)
                if body is not OVERSIZE and b'"jsonrpc"' in body:
                    self._receiver.receive(body, self)

        error = None if self._is_for_an_old_token else self._attempt(transfer, post)
        # A request that was not sent, or whose token was refused, can move to a new session.
        if self._is_for_an_old_token and (status in _NO_KEY or not (status or error)):
            return SessionExpired(self.failure("refused the token").reason, http_status=401)
        # Only `initialize` is sent before a revision is agreed, and it does no harm twice.
        while self._revision is None and status in _NO_KEY + _NO_PATH:
            completed = _complete_endpoint(self._post_url, self._stream.url, status)
            if completed == self._post_url:
                where = f"It announced the endpoint {self.redact(without_secrets(announced)):.200}"
                return ConnectionFailed(
                    f"{self._describe(error, status)}. {where}", http_status=status
                )
            self._post_url = completed
            status = 0
            error = self._attempt(transfer, post)
        return error

    def _describe(self, error: MCPError | None, status: int) -> str:
        """Describe a refusal with its status, as a sentence that lacks its full stop."""
        if not isinstance(error, ConnectionFailed):
            error = self.failure(f"answered HTTP {status}: {error}")
        return error.reason.rstrip(".")

    def _read_stream(self) -> None:
        error = self._attempt(self._stream, self._read_events)
        if not self._announced.ready.is_set:
            ended = self.failure(f"ended its stream without announcing an endpoint. {_ADVICE}")
            self._announced.settle(None, error or ended)
        elif not self._closing.is_set:
            self._lose(ConnectionFailed(str(error)) if error else self.failure("ended its stream"))
            # Unlike a child that has died, this server is worth trying again unasked.
            self.health.on_trouble()

    def _read_events(self) -> None:
        events = EventParser(self._receiver.max_frame_bytes)
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
        with self.pool.request(
            self._stream, "GET", self._target.url, headers, None, self._target.idle_timeout
        ) as response:
            try:
                self._check_status(response, None)
            except MCPError as error:
                reason = self._describe(error, response.status)
                if response.status in (400, 404, 405, 406):
                    reason += f". {_ADVICE}"
                raise ConnectionFailed(reason, http_status=response.status) from None
            events.on_endpoint = self._on_endpoint
            for data in body_chunks(response):
                self._heard_at = monotonic()
                self._deliver_events(events, data, self)

    def _on_endpoint(self, announced: str) -> None:
        self.is_recognised = True
        url = urljoin(self._stream.url, announced)
        if origin(url) != origin(self._stream.url):
            raise self.failure(
                f"uses the HTTP+SSE transport, and announced the endpoint "
                f"{without_secrets(url):.200}, which is refused because it is on another origin"
            )
        self._post_url = url
        self.has_session = True
        self._announced.settle(None)

    def _ping_if_silent(self) -> None:
        """Give a quiet server something to say, so that only a dead stream stays silent."""
        if self._target.idle_timeout and not self._closing.is_set:
            period = self._target.idle_timeout / 3
            if monotonic() - self._heard_at >= period:
                self.send(request_frame(f"idle-{monotonic()}", "ping", None))
            self._pinger = self.reactor.call_later(period, self._ping_if_silent)

    def _end_session(self) -> None:
        if self._pinger is not None:
            self._pinger.cancel()


def _complete_endpoint(endpoint: str, stream_url: str, status: int) -> str:
    """Add to a refused endpoint the query key or the path prefix that the stream's URL has.

    A server behind a gateway announces its endpoint without them, as only the gateway knows them.
    """
    ours, theirs = urlsplit(stream_url), urlsplit(endpoint)
    if status in _NO_KEY:
        names = {pair.partition("=")[0] for pair in theirs.query.split("&")} | {""}
        lacking = [pair for pair in ours.query.split("&") if pair.partition("=")[0] not in names]
        if lacking:
            return theirs._replace(query="&".join(filter(None, [theirs.query, *lacking]))).geturl()
    folders = ours.path.rstrip("/").split("/")[1:-1]
    path = theirs.path.split("/")[1:]
    # The prefix is the folders before those that the endpoint starts with.
    prefix = []
    while folders != path[: len(folders)]:
        prefix.append(folders.pop(0))
    if status in _NO_PATH and prefix:
        return theirs._replace(path="/".join(["", *prefix, *path])).geturl()
    return endpoint
