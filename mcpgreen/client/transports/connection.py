"""What the client needs of a transport, and the one way in which every connection closes.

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

from mcpgreen.errors import ConnectionFailed, MCPError, copy_of
from mcpgreen.protocol.messages import RequestId
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.text import redacted
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.patching.locks import make_locks_thread_safe
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Event

T = TypeVar("T")

# A server or its gateway answers so when it is busy or restarting.
PASSING_STATUSES = (408, 429, 502, 503, 504)
_LONGEST_CLOSE_SECONDS = 120.0
_BRIEF_CLOSE_SECONDS = 2.0

# The `finished` event of the connection that the running code works for.
_holds_up: ContextVar[Event | None] = ContextVar("mcpgreen.holds_up", default=None)


class SessionExpired(ConnectionFailed):
    """The server no longer knows our session. It did not act on the request."""


class StreamWentSilent(ConnectionFailed):
    """A stream that should stay open has carried nothing for `idle_timeout`."""


class Receiver(Protocol):
    """Where a connection delivers. Its methods are called on any thread, and do not wait."""

    max_frame_bytes: int

    def receive(self, frame: bytes, route: Route) -> None:
        """Take a frame. Replies to it go by `route`."""

    def is_awaited(self, request_id: RequestId) -> bool:
        """Whether a request still waits for its response."""

    def fail(self, request_id: RequestId, error: MCPError) -> None:
        """One request cannot be answered; the connection lives on."""

    def lost(self, error: ConnectionFailed) -> None:
        """The connection is dead."""

    def session_expired(self) -> None:
        """The server no longer knows our session."""

    def missed_notifications(self) -> None:
        """The stream of notifications was interrupted."""

    def token_changed(self) -> None:
        """Later requests carry another token, and so may be another user's."""

    def hand_to_caller(self, request_id: RequestId, job: Callable[[], None]) -> bool:
        """Have whoever waits for a request run `job`. Returns False if nobody does."""

    def renew_if_listening(self) -> None:
        """The session needs checking or replacing, which otherwise waits for its next use."""


class Connection(Route):
    """Opens once. Any thread may call any method; only `open`, `listen` and `settle` wait."""

    # Whether each request travels by itself, with headers, as over HTTP.
    per_request = False
    may_be_stateless = True
    # Whether the server has given this connection the id of a session.
    has_session = False
    # For a fallback: whether the server was seen to speak its transport.
    is_recognised = False
    # Whether a failure makes it uncertain that the session still holds, and how many have.
    in_doubt = False
    doubts = 0
    # The last such failure, if it means that the server cannot be used at all.
    outage: MCPError | None = None
    # Whether `_shut_down` runs the user's code, which must not run on a private hub.
    _shut_down_blocks = False

    def __init__(self, name: str, reactor: Reactor) -> None:
        self.name = name
        self.reactor = reactor
        self.finished = Event()
        self._closing = Event()
        if not reactor.green:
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

    def take_over(self, previous: Connection) -> None:
        """Before opening, take what should outlast the connection that this one replaces."""

    def fallback(self) -> Connection | None:
        """After a failure to connect, return a connection by an older transport to try next."""
        return None

    def agree(self, revision: Revision) -> None:
        """Note the revision that was negotiated."""

    def doubt(self, outage: MCPError | None = None) -> None:
        """Have the session checked before it is used again."""
        was_in_doubt, self.in_doubt = self.in_doubt, True
        self.doubts += 1
        if outage is not None:
            self.outage = copy_of(outage)
        if not was_in_doubt:
            self._receiver.renew_if_listening()

    def end_doubt(self, doubts: int) -> None:
        """Trust the session again, unless it has failed since `doubts` was read."""
        if self.doubts == doubts:
            self.in_doubt, self.outage = False, None

    def time_left(self, since: float, seconds: float) -> float:
        """Return how much remains of a timeout that began at `since`."""
        return since + seconds - monotonic()

    def note_timeout(self, request_id: RequestId) -> None:
        """Note that a call has had no answer in time."""

    def settle(self, timeout: float) -> bool:
        """Wait until the notifications so far cannot be overtaken. False if one was lost."""
        return True

    def listen(self, timeout: float) -> bool:
        """Make sure that unprompted notifications can reach us, and return whether they can."""
        return True

    def redact(self, text: str) -> str:
        """Make a server's words safe to show: no secret of ours, and no control of a terminal."""
        return redacted(text, self._secrets())

    def failure(self, reason: str) -> ConnectionFailed:
        """Make an error that adds what this connection knows."""
        return ConnectionFailed(f"Server {self.name!r} {self.redact(reason)}")

    def _secrets(self) -> Iterable[str]:
        return ()

    def _undo_on_close(self, undo: Callable[[], None]) -> None:
        """End `open` by saying how to undo it. If a close came first, undo it now and raise."""
        self._undo.append(undo)
        if self._closing.is_set:
            self._shut_down()
            raise self.failure("was closed while it opened")

    def _shut_down(self) -> None:
        """Free everything. It may wait, but not for `open`, which a signal may have interrupted."""
        try:
            # Of two threads that come here, only one gets it.
            undo = self._undo.pop()
        except IndexError:
            return
        undo()

    def _own_work(self, job: Callable[[], T], context: Context | None = None) -> Callable[[], T]:
        """Mark `job` as work that the closing may need, and give it a context of its own."""
        context = Context() if context is None else context
        context.run(_holds_up.set, self.finished)
        return partial(context.run, job)

    def _begin_closing(self) -> None:
        if not self._closing.is_set:
            self._closing.set()
            start = self.reactor.offload if self._shut_down_blocks else self.reactor.spawn
            start(self._own_work(self._finish))

    def _finish(self) -> None:
        try:
            self._shut_down()
        finally:
            self.finished.set()


def wait_until_closed(connections: Iterable[Connection]) -> None:
    """Wait for connections that are closing side by side, as far as waiting is safe here."""
    hub, holds_a_lock = existing_hub(), native.holds_a_lock()
    if hub is not None and (holds_a_lock or getcurrent() is hub):
        return
    deadline = monotonic() + (_BRIEF_CLOSE_SECONDS if holds_a_lock else _LONGEST_CLOSE_SECONDS)
    for connection in connections:
        if connection.finished is not _holds_up.get():
            connection.finished.wait(deadline - monotonic())
