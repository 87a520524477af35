"""Handshake-era sessions over HTTP.

A session's id is a signed token that holds what the client declared, so any worker can rebuild the
session from it. It opens only for the principal that it was issued to. `server/cluster/` subclasses
both classes, to share the rest of a session among processes.
"""

from __future__ import annotations

import os
from contextlib import AbstractContextManager

from mcpgreen.errors import INVALID_REQUEST, CapabilityError, ConnectionFailed, RpcError
from mcpgreen.protocol import lifecycle
from mcpgreen.protocol.codec import Json, encoded_size
from mcpgreen.protocol.messages import object_at
from mcpgreen.rpc.endpoint import parse_echoed_id
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.core.era import Peer
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session
from mcpgreen.server.http.bearer import HttpCaller
from mcpgreen.server.http.capacity import Capacity
from mcpgreen.server.http.exchange import Exchange
from mcpgreen.server.http.wsgi import HttpError
from mcpgreen.server.signing import seal, unseal

MAX_SESSIONS = 10_000
LIFETIME_SECONDS = 24 * 3600
# How much of what a client declares goes into its id, which must fit a proxy's 4 KiB of headers.
_CAPABILITY_BYTES = 1536
_INFO_BYTES = 384
# How much of the rest the worker that made the session remembers.
_MAX_REMEMBERED_BYTES = 16_384
_NO_SUCH_SESSION = (
    "No such session: send initialize again. If this keeps happening, the server's workers do not "
    "share one secret."
)
_ONE_WORKER = "needs one worker, a Redis store, or routing by Mcp-Session-Id."


class HttpSession(Session):
    """A session whose requests each come with their own route. `key` is the same in any worker."""

    def __init__(self, service: Service, key: str, capacity: Capacity) -> None:
        # Workers share a session, and must not give two questions the same id.
        super().__init__(service, None, first_id=int.from_bytes(os.urandom(6), "big") + 1)
        self.key = key
        self._capacity = capacity
        self._stream_lock = native.allocate_lock()

    @property
    def is_active(self) -> bool:
        """Whether the session has a call in flight or a stream open."""
        return bool(self._calls) or self.listener.route is not None

    def waiting_for_answer(self, route: Route) -> AbstractContextManager[None]:
        if isinstance(route, Exchange) and not route.may_stream:
            raise CapabilityError(
                "The client cannot be asked a question, since its Accept header does not list "
                "text/event-stream.",
                {},
            )
        return self._capacity.waiting_for_answer(route)

    def check_can_subscribe(self, request: Request) -> None:
        if self.listener.route is None and request.caller and request.caller.is_multiprocess:
            raise RpcError(
                INVALID_REQUEST,
                "This worker does not hold the session's listening stream. Before 2026-07-28, "
                f"a subscription {_ONE_WORKER}",
            )

    def listen(self, stream: Exchange) -> None:
        """Send unprompted notifications on `stream`, in place of any earlier one."""
        with self._stream_lock:
            self._end_stream()
            self.listener.route = stream
            self.listener.end_stream = stream.end
            self.service.listeners.add(self.listener)

    def stream_closed(self, stream: Exchange) -> None:
        """Free what a response held, now that it has ended or its client has gone."""
        with self._stream_lock:
            if self.listener.route is stream:
                self.listener.route = self.listener.end_stream = None
                self.service.listeners.discard(self.listener)
        if stream.is_complete:
            return
        for request_id, answer in list(self.awaited.items()):
            if getattr(answer, "route", None) is stream:
                self.fail(request_id, ConnectionFailed("The client went away."))
        # In this era a disconnect is no cancellation, so a call gets the time that a drain gives.
        drain_timeout = self.service.settings.drain_timeout
        for call in list(self._calls.values()):
            if drain_timeout and call.request.route is stream:
                self.service.reactor.call_later(drain_timeout, call.stop)

    def end(self) -> None:
        super().end()
        self._end_stream()

    def _end_stream(self) -> None:
        # Read once, since another thread may be closing the stream.
        end_stream = self.listener.end_stream
        if end_stream is not None:
            end_stream()


class Sessions:
    """What this worker remembers of recent sessions. A forgotten one is rebuilt on sight."""

    # Whether other processes serve the same sessions, through a store.
    is_shared = False

    def __init__(self, service: Service) -> None:
        self.capacity = Capacity()
        self._service = service
        self._lock = native.allocate_lock()
        self._known: BoundedTable[str, HttpSession] = BoundedTable(
            MAX_SESSIONS, in_use=lambda session: session.is_active
        )
        self._ended: BoundedTable[str, bool] = BoundedTable(MAX_SESSIONS)

    @property
    def is_store_reachable(self) -> bool:
        """Whether the store of shared sessions can be used, if there is one."""
        return True

    def issue(self, peer: Peer, caller: HttpCaller) -> str:
        """Make the id of a session that has just been initialised."""
        key = os.urandom(16).hex()
        info = peer.info if type(peer.info) is dict else {}
        declared = [peer.capabilities, info]
        carried = [_trim(peer.capabilities, _CAPABILITY_BYTES), _trim(info, _INFO_BYTES)]
        if carried[0] != peer.capabilities:
            report_once("A client's capabilities do not all fit in its session id.")
        if carried != declared and encoded_size(declared) <= _MAX_REMEMBERED_BYTES:
            self._remember(key, peer)
        payload = [key, peer.revision.version, *carried]
        return seal(self._service.secret, payload, _binding(caller), LIFETIME_SECONDS)

    def find(self, token: str | None, caller: HttpCaller) -> HttpSession:
        """Return the caller's session whose id is `token`, or raise HttpError."""
        if not token:
            raise HttpError(400, "Mcp-Session-Id is missing. Send initialize first.")
        try:
            key, version, capabilities, info = unseal(self._service.secret, token, _binding(caller))
            revision = self._service.versions.handshake[version]
        except (ValueError, KeyError):
            raise HttpError(404, _NO_SUCH_SESSION) from None
        level = self._service.settings.log_level
        return self._remember(key, Peer(revision, capabilities, info or None, level))

    def end(self, session: HttpSession) -> None:
        """End a session, as far as this worker can."""
        with self._lock:
            self._ended.put(session.key, True)
            self._known.pop(session.key)
        session.end()

    def end_all(self) -> None:
        """End every session that this worker remembers."""
        for _, session in self._known.items():
            session.end()

    def pass_on(self, session: Session, message: Json, among_workers: bool) -> bool:
        """Send an answer or a cancellation to the process that has its call, if that is another.

        Returns whether it did. With no store there is no way to, so it raises HttpError instead,
        if `among_workers` says that there are other processes.
        """
        if not (among_workers and is_for_another_process(session, message)):
            return False
        doing = "running the call to cancel" if "method" in message else "waiting for that answer"
        raise HttpError(409, f"This worker is not {doing}. Before 2026-07-28, that {_ONE_WORKER}")

    def _make(self, key: str) -> HttpSession:
        return HttpSession(self._service, key, self.capacity)

    def _remember(self, key: str, peer: Peer) -> HttpSession:
        """Return the session of that key, first making it if need be. Raises HttpError."""
        with self._lock:
            if key in self._ended:
                raise HttpError(404, _NO_SUCH_SESSION)
            session = self._known.get(key)
            if session is None:
                session = self._make(key)
                session.adopt(peer)
                # Another worker may have heard notifications/initialized.
                session.enter(lifecycle.AVAILABLE)
            forgotten = self._known.put(key, session)
        for old in forgotten:
            old.listener.close()
        if session in forgotten:
            raise HttpError(503, "The server has too many active sessions.", {"Retry-After": "5"})
        return session


def is_for_another_process(session: Session, message: Json) -> bool:
    """Whether a message is an answer or a cancellation, for a call that this process lacks."""
    if "method" not in message and "id" in message and ("result" in message or "error" in message):
        return parse_echoed_id(message["id"]) not in session.awaited
    if message.get("method") == "notifications/cancelled" and "id" not in message:
        return not session.is_in_flight(object_at(message, "params").get("requestId"))
    return False


def _binding(caller: HttpCaller) -> bytes:
    return f"session {caller.identity}".encode("utf-8", "surrogatepass")


def _trim(members: Json, room: float, depth: int = 2) -> Json:
    """Keep as much of an object as fits in `room` bytes, its smallest members first.

    A member that is an object and does not fit is trimmed in turn, down to `depth` more levels.
    """
    kept: Json = {}
    for name, value in sorted(members.items(), key=encoded_size):
        if encoded_size({name: value}) > room and type(value) is dict:
            value = _trim(value, room - encoded_size({name: {}}), depth - 1) if depth else {}
        # Measured as deep inside the id as it may lie, since nesting has a limit too.
        size = encoded_size([[[[{name: value}]]]]) - len("[[[[]]]]")
        if size <= room:
            kept[name] = value
            room -= size
    return kept
