"""`Connection`, the base of every transport, and the one way in which every connection closes.

A session sends its frames to a Connection, and gets the server's as that connection's `Receiver`.

`close` only leaves a note for the hub, so it is safe anywhere, even in a signal handler or a
finalizer. The hub then runs the subclass's `_shut_down` once, and sets `finished`.

Waiting for that is not safe everywhere. A signal handler runs on top of whatever its thread was
doing, and that cannot go on until the handler returns. `wait_until_closed` therefore looks at what
lies beneath its caller:

    the hub, or the connection's own work   The closing needs it. Do not wait.
    one of our locks, on a hub's thread     Another greenlet would run inside it. Do not wait.
    one of our locks, on any other thread   The closing seldom needs it. Wait briefly.
    anything else                           Wait.

In every case the closing ends by itself once the handler has returned.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import Context, ContextVar
from functools import partial
from time import monotonic
from typing import Callable, Protocol, TypeVar

from greenlet import getcurrent

from mcpgreen.client.transports.health import SessionHealth
from mcpgreen.errors import ConnectionFailed
from mcpgreen.protocol.messages import RequestId
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.text import redacted
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.patching.threads import make_locks_thread_safe
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Event

T = TypeVar("T")

# A server or its gateway answers so when it is busy or restarting.
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_LONGEST_CLOSE_SECONDS = 120.0
_BRIEF_CLOSE_SECONDS = 2.0

# The `finished` event of the connection that the running code works for.
_working_for: ContextVar[Event | None] = ContextVar("mcpgreen.working_for", default=None)


class SessionExpired(ConnectionFailed):
    """The server no longer knows our session. It did not act on the request."""


class StreamWentSilent(ConnectionFailed):
    """A stream that should stay open has carried nothing for `idle_timeout`."""


def http_status_of(error: BaseException | None) -> int | None:
    """Return the HTTP status that caused an error, if one did."""
    return error.http_status if isinstance(error, ConnectionFailed) else None


def is_transient(error: BaseException | None) -> bool:
    """Whether an error is a broken connection or a busy server's status, and so may soon pass."""
    return isinstance(error, ConnectionFailed) and error.http_status in (None, *_TRANSIENT_STATUSES)


class Receiver(Protocol):
    """What a connection needs of its session. Any thread may call the methods, and none waits."""

    max_frame_bytes: int

    def receive(self, frame: bytes, route: Route) -> None:
        """Handle a frame. Replies to it go by `route`."""

    def is_awaited(self, request_id: RequestId) -> bool:
        """Whether a request still waits for its response."""

    def caller_jobs(self, request_id: RequestId | None) -> CallerJobs | None:
        """Return the job queue of whoever waits for a request, or None if it is not awaited."""

    def fail(self, request_id: RequestId, error: BaseException) -> None:
        """End one request with an error. The connection lives on."""

    def on_connection_lost(self, error: ConnectionFailed) -> None:
        """End the session, since the connection is dead."""

    def on_missed_notifications(self) -> None:
        """Note that the stream of notifications was interrupted."""

    def on_token_changed(self) -> None:
        """Note that later requests carry another token, and so may be another user's."""


class Connection(Route):
    """Carries the frames of one session. It opens once.

    Any thread may call any method. Only `open`, `listen` and `flush` wait.
    """

    # Whether each request travels by itself, with headers, as over Streamable HTTP.
    per_request = False
    # Whether the server's handlers run in the thread that waits for each request.
    inline = False
    may_be_stateless = True
    # Whether the server has given this connection the id of a session.
    has_session = False
    # For spans: "pipe" or "tcp" if it is known to be one of those.
    network_transport: str | None = None
    # For a fallback: whether the server was seen to speak its transport.
    is_recognised = False
    # Whether `_shut_down` runs the user's code, which must not run on a private hub.
    _shut_down_blocks = False

    def __init__(self, name: str, reactor: Reactor) -> None:
        self.name = name
        self.reactor = reactor
        self.health = SessionHealth()
        self.finished = Event()
        self._closing = Event()
        if not reactor.is_cooperative:
            make_locks_thread_safe()
        self._undo: list[Callable[[], None]] = []

    def open(self, receiver: Receiver) -> None:
        """Connect, or raise ConnectionFailed."""
        self._receiver = receiver

    def close(self) -> None:
        """Begin to disconnect, and set `finished` when nothing is left. Safe to repeat."""
        self.reactor.call_soon(self._begin_closing)

    def request(self, request_id: RequestId, frame: bytes, headers: dict[str, str] | None) -> None:
        """Send a request."""
        self.send(frame)

    def abandon(self, request_id: RequestId) -> None:
        """Free whatever is held for a request whose answer is no longer wanted."""

    def abandon_but_listen(self, request_id: RequestId) -> None:
        """Do `abandon`, but deliver an answer that the server gives before it has noticed."""
        self.abandon(request_id)

    def server_address(self) -> tuple[str | None, int | None]:
        """Return the server's host and port, if it has them."""
        return None, None

    def inherit_from(self, previous: Connection) -> None:
        """Before opening, copy what should outlast the connection that this one replaces."""

    def fallback(self) -> Connection | None:
        """After a failure to connect, return a connection by an older transport to try next."""
        return None

    def set_revision(self, revision: Revision) -> None:
        """Note the revision that was negotiated."""

    def time_left(self, since: float, seconds: float) -> float:
        """Return how much remains of a timeout that began at `since`."""
        return since + seconds - monotonic()

    def note_timeout(self, request_id: RequestId) -> None:
        """Note that a call has had no answer in time."""

    def flush(self, timeout: float) -> bool:
        """Wait until the notifications sent so far have arrived. Returns False if one was lost."""
        return True

    def listen(self, timeout: float) -> bool:
        """Make sure that unprompted notifications can reach us, and return whether they can."""
        return True

    def redact(self, text: str) -> str:
        """Make a server's text safe to show: no secret of ours, and no control of a terminal."""
        return redacted(text, self._secrets())

    def failure(self, reason: str) -> ConnectionFailed:
        """Make an error from a phrase about the server, adding what this connection knows."""
        return ConnectionFailed(f"Server {self.name!r} {self.redact(reason)}")

    def _secrets(self) -> Iterable[str]:
        return ()

    def _lose(self, error: ConnectionFailed) -> None:
        """End the session and close, unless the client is closing the connection already."""
        if not self._closing.is_set:
            self._receiver.on_connection_lost(error)
            self.close()

    def _undo_on_close(self, undo: Callable[[], None]) -> None:
        """End `open` by saying how to undo it. If a close came first, undo it now and raise."""
        self._undo.append(undo)
        if self._closing.is_set:
            self._shut_down()
            raise self.failure("was closed while it opened")

    def _shut_down(self) -> None:
        """Free everything. It may wait, but not for `open`, which a signal may have interrupted."""
        try:
            # If two threads come here, only one of them gets the function.
            undo = self._undo.pop()
        except IndexError:
            return
        undo()

    def _as_own_work(self, job: Callable[[], T], context: Context | None = None) -> Callable[[], T]:
        """Mark `job` as work that the closing may need, and give it a context of its own."""
        context = Context() if context is None else context
        context.run(_working_for.set, self.finished)
        return partial(context.run, job)

    def _begin_closing(self) -> None:
        if not self._closing.is_set:
            self._closing.set()
            start = self.reactor.offload if self._shut_down_blocks else self.reactor.spawn
            start(self._as_own_work(self._finish))

    def _finish(self) -> None:
        try:
            self._shut_down()
        finally:
            self.finished.set()


def wait_until_closed(connections: Iterable[Connection]) -> None:
    """Wait for connections that are closing side by side, as far as waiting is safe here."""
    hub = existing_hub()
    holds_a_lock = native.holds_a_lock()
    if hub is not None and (holds_a_lock or getcurrent() is hub):
        return
    deadline = monotonic() + (_BRIEF_CLOSE_SECONDS if holds_a_lock else _LONGEST_CLOSE_SECONDS)
    for connection in connections:
        if connection.finished is not _working_for.get():
            connection.finished.wait(deadline - monotonic())
