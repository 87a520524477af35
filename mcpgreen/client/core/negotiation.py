"""Finds out which era a server speaks, and opens the conversation in it.

The *probe* is a `server/discover`, which only a server of the stateless era accepts. If it is
refused or ignored, the *handshake* follows: `initialize`, then `notifications/initialized`.
"""

from __future__ import annotations

import contextvars
from functools import partial
from time import monotonic
from typing import Any

from mcpgreen.client.core.requests import InternalRequest
from mcpgreen.client.core.session import GARBLED_FRAME, ClientSession
from mcpgreen.client.transports.connection import http_status_of, is_transient
from mcpgreen.client.transports.health import HealthEvent
from mcpgreen.errors import (
    METHOD_NOT_FOUND,
    STATELESS_ERRORS,
    UNSUPPORTED_VERSION,
    AuthorizationFailed,
    ConnectionFailed,
    MCPError,
    ProtocolError,
    RequestCancelled,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.listings import Implementation
from mcpgreen.protocol.messages import META_SERVER_INFO, as_text, object_at, value_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.tasks import has_tasks
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import FOREVER, Event

# How long the probe may go unanswered before `initialize` is sent beside it.
_PROBE_SECONDS = 2.0
# Once one of the two has been answered, how long the other may still take.
_LATE_ANSWER_SECONDS = 1.0
_UNAUTHORIZED_STATUSES = (401, 407)
_REFUSAL_STATUSES = (400, 404, 405)
_NO_HANDSHAKE_CODES = (METHOD_NOT_FOUND, *STATELESS_ERRORS)
# Over HTTP, a probe that fails for a transient reason is sent again after each of these pauses.
_PROBE_RETRY_SECONDS = (0.2, 0.4)
_NOT_NEEDED = "The client no longer needs this request to connect."
# Early servers give the date of the first revision's draft.
_DRAFTS = {"2024-10-07": "2024-11-05"}


class DiedOnProbe(Exception):
    """The server went away after `server/discover`. It may do better without one."""


class Negotiation:
    """One attempt to open or check a session. It may take `timeout` seconds from `began`."""

    def __init__(self, session: ClientSession, began: float, timeout: float) -> None:
        self._session = session
        self._options = session.options
        self._time_left = partial(session.connection.time_left, began, timeout)
        self._any_response = Event()
        self._caller_jobs = CallerJobs(self._any_response)
        self._is_over = False

    def run(self, probe: bool) -> None:
        """Leave the session ready for use, or raise MCPError or DiedOnProbe."""
        try:
            self._negotiate(probe)
        finally:
            self._is_over = True
            unanswered = list(self._session.awaited)
            self._session.fail_all(RequestCancelled(_NOT_NEEDED))
            for request_id in unanswered:
                self._session.connection.abandon(request_id)

    def check(self, update_capabilities: bool) -> None:
        """Confirm that a session in use still holds, or raise MCPError.

        A stateless check always updates the server's capabilities. In the handshake era only
        another handshake can, so `update_capabilities` repeats it if the session has no id.
        """
        session = self._session
        failures_before = session.health.failures
        if session.stateless:
            result = session.request("server/discover", None, self._time_left())
            versions = result.get("supportedVersions")
            if not (isinstance(versions, list) and session.revision.version in versions):
                raise self._no_common_revision([versions])
            self._finish_discovery(result, session.revision)
        elif update_capabilities and not session.connection.has_session:
            result = session.request("initialize", self._initialize_params(), self._time_left())
            if _version_in(result) != session.revision.version:
                session.health.report(HealthEvent.REJECTED)
            self._adopt(session.revision, result, result.get("serverInfo"))
            self._send_initialized()
        else:
            if session.may_lack_initialized:
                self._send_initialized()
            try:
                session.request("ping", None, self._time_left())
            except RpcError:
                # Some servers have no ping. Their error shows that they know the session.
                if session.health.failures != failures_before:
                    raise
        session.health.confirm(failures_before)

    def _negotiate(self, probe: bool) -> None:
        versions = self._options.versions
        if not versions.stateless or (versions.handshake and not probe):
            self._finish_handshake(self._initialize())
            return
        revision = next(iter(versions.stateless.values()))
        discovery = self._discover(revision)
        handshake = None
        if versions.handshake and not self._wait([discovery], _PROBE_SECONDS):
            handshake = self._initialize()
            if self._handshake_wins(discovery, handshake, revision):
                self._finish_handshake(handshake)
                return
        discovery = self._retry_probe(self._wait_for(discovery), revision)
        if self._is_stateless(discovery, revision):
            self._finish_discovery(discovery.value, revision)
            return
        handshake = self._wait_for(handshake or self._initialize())
        if (
            isinstance(discovery.error, ConnectionFailed)
            and discovery.error.http_status not in _REFUSAL_STATUSES
            and self._is_only_stateless(handshake.error)
        ):
            # The server would have accepted the probe, so what stopped that is the real cause.
            raise discovery.error
        self._finish_handshake(handshake)

    def _handshake_wins(
        self, discovery: InternalRequest, handshake: InternalRequest, revision: Revision
    ) -> bool:
        """Wait for a slow probe or the `initialize` beside it. True means to drop the probe."""
        is_http = self._session.connection.per_request
        self._wait_for(discovery, handshake)
        if discovery.value is not None:
            self._wait([handshake], _LATE_ANSWER_SECONDS)
        elif is_http:
            # A server that was slow to start may answer the two in either order.
            self._wait([discovery], _LATE_ANSWER_SECONDS)
        if handshake.value is None:
            return not discovery.ready.is_set and self._needs_no_probe(handshake.error)
        if is_http:
            # Each request stands alone, so the handshake binds us to nothing.
            return discovery.value is None or not self._is_stateless(discovery, revision)
        # The server has entered the handshake, whatever else it can do.
        return not self._still_has_tasks(discovery, revision)

    def _needs_no_probe(self, error: BaseException | None) -> bool:
        """Whether a refusal of `initialize` asks for a token, or an older revision or transport."""
        if self._is_only_stateless(error):
            return False
        return (
            isinstance(error, AuthorizationFailed)
            or http_status_of(error) in (*_REFUSAL_STATUSES, *_UNAUTHORIZED_STATUSES)
            or self._next_offer(error) is not None
        )

    def _retry_probe(self, discovery: InternalRequest, revision: Revision) -> InternalRequest:
        """Send the probe again while its failure says nothing of the era. Returns the last one."""
        for pause in _PROBE_RETRY_SECONDS:
            if self._session.connection.per_request and is_transient(discovery.error):
                # A busy server needs the pause, and a broken connection does not.
                if http_status_of(discovery.error):
                    wait_safely(Event(), min(pause, self._time_left()))
                discovery = self._wait_for(self._discover(revision))
        if revision.version in _supported_versions(discovery.error):
            return self._wait_for(self._discover(revision))
        return discovery

    def _still_has_tasks(self, discovery: InternalRequest, revision: Revision) -> bool:
        """Whether a server would lose its tasks in the handshake era, and can still leave that."""
        if not has_tasks(revision, object_at(discovery.value or {}, "capabilities")):
            return False
        again = self._discover(revision)
        return self._wait([again], _PROBE_SECONDS) and again.error is None

    def _is_only_stateless(self, error: BaseException | None) -> bool:
        """Whether this answer to `initialize` shows that the server has no handshake for us."""
        is_refusal = isinstance(error, RpcError) and error.code in _NO_HANDSHAKE_CODES
        return is_refusal and not (_supported_versions(error) and self._next_offer(error))

    def _discover(self, revision: Revision) -> InternalRequest:
        return self._start("server/discover", {"_meta": self._session.stateless_meta(revision)})

    def _initialize(self, revision: Revision | None = None) -> InternalRequest:
        self._session.offered = revision or next(iter(self._options.versions.handshake.values()))
        return self._start("initialize", self._initialize_params())

    def _initialize_params(self) -> Json:
        self._session.declared = self._options.callbacks.capabilities(self._session.offered)
        return {
            "protocolVersion": self._session.offered.version,
            "capabilities": self._session.declared,
            "clientInfo": self._options.client_info,
        }

    def _start(self, method: str, params: Json) -> InternalRequest:
        """Send a request without waiting, since the probe and the handshake may overlap."""
        outcome = InternalRequest()
        outcome.ready.when_set(self._any_response.set)

        def send(request: InternalRequest, params: Json | None) -> InternalRequest:
            request.caller_jobs = self._caller_jobs
            if self._is_over:
                raise RequestCancelled(_NOT_NEEDED)
            self._session.send(request, method, params)
            return request

        def run_extensions() -> Json:
            return self._session.through_extensions(
                method, params, lambda changed: send(InternalRequest(), changed).get()
            )

        if not self._options.callbacks.extensions.affect_requests:
            return send(outcome, params)
        job = partial(contextvars.copy_context().run, outcome.capture, run_extensions)
        self._session.connection.reactor.offload(job)
        return outcome

    def _is_stateless(self, discovery: InternalRequest, revision: Revision) -> bool:
        """Read the probe's outcome: True to stay stateless, False to fall back. Or raise."""
        error = discovery.error
        ours = self._options.versions
        # These come from signing in or from an extension, and say nothing about the server.
        if error and (isinstance(error, AuthorizationFailed) or not isinstance(error, MCPError)):
            raise error
        theirs = _supported_versions(error) if error else discovery.value.get("supportedVersions")
        theirs = theirs if isinstance(theirs, list) else []
        if error is None and revision.version in theirs:
            return True
        if self._session.health.end_reason is not None:
            raise DiedOnProbe if ours.handshake else self._session.health.end_reason
        if isinstance(error, ConnectionFailed) and (
            not ours.handshake or error.http_status in _UNAUTHORIZED_STATUSES
        ):
            raise error
        if theirs and not any(version in theirs for version in ours.handshake):
            raise self._no_common_revision(theirs)
        if not theirs and isinstance(error, RpcError) and error.code in STATELESS_ERRORS:
            raise self._session.connection.failure(f"refused server/discover: {error}")
        if not ours.handshake:
            raise self._no_common_revision(theirs or ["only revisions with a handshake"])
        return False

    def _finish_discovery(self, result: Json, revision: Revision) -> None:
        info = object_at(result, "_meta").get(META_SERVER_INFO) or result.get("serverInfo")
        self._adopt(revision, result, info)
        self._session.redeclare()

    def _finish_handshake(self, handshake: InternalRequest) -> None:
        """End the handshake, offering older revisions if `initialize` is refused."""
        self._wait_for(handshake)
        while older := self._next_offer(handshake.error):
            again = self._wait_for(self._initialize(older))
            if self._session.health.end_reason is not None:
                break  # It has exited, and its refusal says why.
            handshake = again
        if isinstance(handshake.error, (RpcError, ProtocolError)):
            raise self._session.connection.failure(f"refused initialize: {handshake.error}")
        result = handshake.get()
        revision = self._options.versions.handshake.get(_version_in(result))
        if revision is None:
            raise self._no_common_revision([result.get("protocolVersion")])
        self._adopt(revision, result, result.get("serverInfo"))
        self._send_initialized()

    def _send_initialized(self) -> None:
        """End the handshake. Go on if that is lost twice: some gateways fail only notifications."""
        for _ in range(2):
            self._session.notify("notifications/initialized")
            self._session.may_lack_initialized = not self._session.connection.flush(
                self._time_left()
            )
            if not self._session.may_lack_initialized:
                return

    def _next_offer(self, error: BaseException | None) -> Revision | None:
        """Choose an older revision to offer, if the server refused ours instead of naming one."""
        if isinstance(error, RpcError):
            text = f"{error.message} {as_text(error.data)}"
        elif isinstance(error, ConnectionFailed) and error.http_status == 400:
            text = error.reason
        else:
            return None
        ours = list(self._options.versions.handshake.values())
        older = ours[ours.index(self._session.offered) + 1 :]
        for revision in older:
            if revision.version in text:
                return revision
        if older and "version" in text.lower() and not _supported_versions(error):
            return older[0]
        return None

    def _adopt(self, revision: Revision, result: Json, info: Any) -> None:
        """Record in the session what the server's answer says of it."""
        session = self._session
        instructions = result.get("instructions")
        session.revision = revision
        session.stateless = revision.stateless
        session.capabilities = object_at(result, "capabilities")
        session.server_info = Implementation.wrap(info) if type(info) is dict else None
        session.instructions = instructions if isinstance(instructions, str) else None
        session.connection.set_revision(revision)
        session.is_negotiated = True

    def _wait(self, requests: list[InternalRequest], timeout: float) -> bool:
        """Wait until any of the requests has ended, and return whether one did in time."""
        # The connection leaves out the time spent signing in.
        left = partial(self._session.connection.time_left, monotonic(), timeout)
        while True:
            self._any_response.clear()
            if any(request.ready.is_set for request in requests):
                return True
            if not self._caller_jobs.wait(lambda: min(left(), self._time_left())):
                return False

    def _wait_for(self, *requests: InternalRequest) -> InternalRequest:
        """Wait until any of the requests has ended, or raise. Returns the first one given."""
        if not self._wait(list(requests), FOREVER):
            limit = self._options.connect_timeout
            cause = f". {GARBLED_FRAME.removesuffix('.')}" if self._session.garbled_frame_at else ""
            raise self._session.connection.failure(f"did not answer within {limit:g} s{cause}")
        return requests[0]

    def _no_common_revision(self, theirs: list[Any]) -> ConnectionFailed:
        return self._session.connection.failure(
            f"speaks {', '.join(map(as_text, theirs)):.200}, and this client "
            f"{', '.join(self._options.versions.all)}"
        )


def _version_in(result: Json) -> str:
    version = as_text(result.get("protocolVersion"))
    return _DRAFTS.get(version, version)


def _supported_versions(error: BaseException | None) -> list[Any]:
    if not (isinstance(error, RpcError) and error.code == UNSUPPORTED_VERSION):
        return []
    supported = value_at(error.data, ("supported",))
    return supported if isinstance(supported, list) else []
