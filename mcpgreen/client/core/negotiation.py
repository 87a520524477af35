"""Finds out which era a server speaks, and opens the conversation in it.

The *probe* is a `server/discover`, which only a server of the stateless era accepts. If it is
refused or ignored, the *handshake* follows: `initialize`, then `notifications/initialized`.
"""

from __future__ import annotations

import contextvars
from functools import partial
from time import monotonic
from typing import Any

from mcpgreen import errors
from mcpgreen.client.core.outgoing import Reply
from mcpgreen.client.core.session import ClientSession
from mcpgreen.client.transports.connection import PASSING_STATUSES
from mcpgreen.errors import ConnectionFailed, MCPError, ProtocolError, RequestCancelled, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.listings import Implementation
from mcpgreen.protocol.messages import META_SERVER_INFO, as_text, object_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.protocol.tasks import has_tasks
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import FOREVER, Event

# How long the probe may go unanswered before `initialize` is sent beside it.
_PROBE_PATIENCE = 2.0
# Once the probe has succeeded, how long an `initialize` sent beside it may still take.
_LATE_HANDSHAKE_SECONDS = 1.0
_NOT_LET_IN = (401, 407)
_NO_HANDSHAKE = (errors.METHOD_NOT_FOUND, *errors.STATELESS_ERRORS)
_PROBE_RETRY_SECONDS = (0.1, 0.4)
# Early servers give the date of the first revision's draft.
_DRAFTS = {"2024-10-07": "2024-11-05"}


class DiedOnProbe(Exception):
    """The server went away after `server/discover`. It may do better without one."""


class Negotiation:
    """One attempt to open or check a session. It may take `patience` seconds from `began`."""

    def __init__(self, session: ClientSession, began: float, patience: float) -> None:
        self._session = session
        self._options = session.options
        self._time_left = partial(session.connection.time_left, began, patience)
        self._any_reply = Event()
        self._caller_jobs = CallerJobs(self._any_reply)
        self._sent: list[Reply] = []
        self._is_over = False

    def run(self, probe: bool) -> None:
        """Leave the session ready for use, or raise."""
        try:
            self._negotiate(probe)
        finally:
            self._is_over = True
            for reply in self._sent:
                self._session.fail(reply.id, _no_longer_needed())

    def confirm(self, in_full: bool) -> None:
        """Check that a session in use still holds, or raise.

        A stateless check also updates the server's capabilities. In the handshake era only another
        handshake can, so `in_full` repeats it if the session has no id.
        """
        session, left = self._session, self._time_left()
        connection, revision = session.connection, session.revision
        doubts = connection.doubts
        if session.stateless:
            result = session.ask("server/discover", None, left)
            versions = result.get("supportedVersions")
            if not (isinstance(versions, list) and revision.version in versions):
                raise self._no_common_revision([versions])
            self._finish_discovery(result, revision)
        elif in_full and not connection.has_session:
            result = session.ask("initialize", self._hello(), left)
            if _version_in(result) != revision.version:
                session.session_expired()
            self._adopt(revision, result, result.get("serverInfo"))
            self._say_initialized()
        else:
            if session.may_lack_initialized:
                self._say_initialized()
            try:
                session.ask("ping", None, left)
            except RpcError:
                # Some servers have no ping. Their error shows that they know the session.
                if connection.doubts != doubts:
                    raise
        connection.end_doubt(doubts)

    def _negotiate(self, probe: bool) -> None:
        versions = self._options.versions
        if not versions.stateless or (versions.handshake and not probe):
            self._finish_handshake(self._initialize())
            return
        revision = next(iter(versions.stateless.values()))
        discovery, handshake = self._discover(revision), None
        # Over HTTP there is always an answer, and a second opening would start a second session.
        may_be_ignored = versions.handshake and not self._session.connection.per_request
        if may_be_ignored and not self._wait([discovery], _PROBE_PATIENCE):
            handshake = self._initialize()
            self._wait_for(discovery, handshake)
            if discovery.error is None and discovery.ready.is_set:
                self._wait([handshake], _LATE_HANDSHAKE_SECONDS)
            if handshake.value is not None and not self._still_has_tasks(discovery, revision):
                # The server has entered the handshake, whatever else it can do.
                self._finish_handshake(handshake)
                return
        self._wait_for(discovery)
        for pause in _PROBE_RETRY_SECONDS if self._session.connection.per_request else ():
            # A broken connection, which has no status, says nothing about the era either.
            status = getattr(discovery.error, "http_status", 200)
            if status is None or status in PASSING_STATUSES:
                wait_safely(Event(), min(pause, self._time_left()) if status else 0)
                self._wait_for(discovery := self._discover(revision))
        if revision.version in _supported(discovery.error):
            self._wait_for(discovery := self._discover(revision))
        if self._speaks(discovery, revision):
            self._finish_discovery(discovery.value, revision)
            return
        self._wait_for(handshake := handshake or self._initialize())
        if (
            isinstance(discovery.error, ConnectionFailed)
            and discovery.error.http_status not in (400, 404, 405)
            and self._is_only_stateless(handshake.error)
        ):
            # The server would have accepted the probe, so what stopped that is the real cause.
            raise discovery.error
        self._finish_handshake(handshake)

    def _still_has_tasks(self, discovery: Reply, revision: Revision) -> bool:
        """Whether a server would lose its tasks in the handshake era, and can still leave that."""
        if not has_tasks(revision, object_at(discovery.value or {}, "capabilities")):
            return False
        again = self._discover(revision)
        return self._wait([again], _PROBE_PATIENCE) and again.error is None

    def _is_only_stateless(self, error: BaseException | None) -> bool:
        """Whether this answer to `initialize` shows that the server has no handshake for us."""
        if not (isinstance(error, RpcError) and error.code in _NO_HANDSHAKE):
            return False
        return not (_supported(error) and self._next_offer(error))

    def _discover(self, revision: Revision) -> Reply:
        params = {"_meta": self._session.stateless_meta(revision)}
        return self._start("server/discover", params)

    def _initialize(self, revision: Revision | None = None) -> Reply:
        self._session.offered = revision or next(iter(self._options.versions.handshake.values()))
        return self._start("initialize", self._hello())

    def _hello(self) -> Json:
        revision = self._session.offered
        self._session.declared = self._options.callbacks.capabilities(revision)
        return {
            "protocolVersion": revision.version,
            "capabilities": self._session.declared,
            "clientInfo": self._options.client_info,
        }

    def _start(self, method: str, params: Json) -> Reply:
        """Send a request without waiting, since the probe and the handshake may overlap."""
        session, outcome = self._session, Reply()
        outcome.ready.when_set(self._any_reply.set)

        def send(reply: Reply, params: Json | None) -> Reply:
            self._sent.append(reply)
            reply.caller_jobs = self._caller_jobs
            if self._is_over:
                raise _no_longer_needed()
            session.send(reply, method, params)
            return reply

        def run_extensions() -> Json:
            return session.through_extensions(method, params, lambda p: send(Reply(), p).get())

        if not self._options.callbacks.extensions.affect_requests:
            return send(outcome, params)
        context = contextvars.copy_context()
        session.connection.reactor.offload(lambda: context.run(outcome.capture, run_extensions))
        return outcome

    def _speaks(self, discovery: Reply, revision: Revision) -> bool:
        """Read the probe's outcome: True to stay stateless, False to fall back. Or raise."""
        error, ours = discovery.error, self._options.versions
        if isinstance(error, errors.AuthorizationFailed):
            raise error
        if error is not None and not isinstance(error, MCPError):
            raise error  # It comes from an extension, and says nothing about the server.
        theirs = _supported(error) if error else discovery.value.get("supportedVersions")
        theirs = theirs if isinstance(theirs, list) else []
        if error is None and revision.version in theirs:
            return True
        if self._session.error is not None:
            raise DiedOnProbe if ours.handshake else self._session.error
        if isinstance(error, ConnectionFailed) and (
            not ours.handshake or error.http_status in _NOT_LET_IN
        ):
            raise error
        if theirs and not any(version in theirs for version in ours.handshake):
            raise self._no_common_revision(theirs)
        if not theirs and isinstance(error, RpcError) and error.code in errors.STATELESS_ERRORS:
            raise self._session.connection.failure(f"refused server/discover: {error}")
        if not ours.handshake:
            raise self._no_common_revision(theirs or ["only revisions with a handshake"])
        return False

    def _finish_discovery(self, result: Json, revision: Revision) -> None:
        info = object_at(result, "_meta").get(META_SERVER_INFO) or result.get("serverInfo")
        self._adopt(revision, result, info)
        self._session.redeclare()

    def _finish_handshake(self, handshake: Reply) -> None:
        session = self._session
        self._wait_for(handshake)
        while older := self._next_offer(handshake.error):
            self._wait_for(again := self._initialize(older))
            if session.error is not None:
                break  # It has exited, and its refusal says why.
            handshake = again
        if isinstance(handshake.error, (RpcError, ProtocolError)):
            raise session.connection.failure(f"refused initialize: {handshake.error}")
        result = handshake.get()
        revision = self._options.versions.handshake.get(_version_in(result))
        if revision is None:
            raise self._no_common_revision([result.get("protocolVersion")])
        self._adopt(revision, result, result.get("serverInfo"))
        self._say_initialized()

    def _say_initialized(self) -> None:
        """End the handshake. Go on if that is lost twice: some gateways fail only notifications."""
        session = self._session
        for _ in range(2):
            session.notify("notifications/initialized")
            session.may_lack_initialized = not session.connection.settle(self._time_left())
            if not session.may_lack_initialized:
                return

    def _next_offer(self, error: BaseException | None) -> Revision | None:
        """Choose an older revision to offer, if the server refused ours instead of naming one."""
        if isinstance(error, RpcError):
            words = f"{error.message} {as_text(error.data)}"
        elif isinstance(error, ConnectionFailed) and error.http_status == 400:
            words = error.reason
        else:
            return None
        ours = list(self._options.versions.handshake.values())
        older = ours[ours.index(self._session.offered) + 1 :]
        named = [revision for revision in older if revision.version in words]
        may_guess = "version" in words.lower() and not _supported(error)
        return next(iter(named or (older if may_guess else ())), None)

    def _adopt(self, revision: Revision, result: Json, info: Any) -> None:
        session, instructions = self._session, result.get("instructions")
        session.revision, session.stateless = revision, revision.stateless
        session.capabilities = object_at(result, "capabilities")
        session.server_info = Implementation.wrap(info) if type(info) is dict else None
        session.instructions = instructions if isinstance(instructions, str) else None
        if not session.is_negotiated:
            session.connection.agree(revision)
        session.is_negotiated = True

    def _wait(self, replies: list[Reply], timeout: float) -> bool:
        deadline = monotonic() + timeout
        while True:
            self._any_reply.clear()
            if any(reply.ready.is_set for reply in replies):
                return True
            if not self._caller_jobs.wait(lambda: min(deadline - monotonic(), self._time_left())):
                return False

    def _wait_for(self, *replies: Reply) -> None:
        if not self._wait(list(replies), FOREVER):
            limit = self._options.connect_timeout
            raise self._session.connection.failure(f"did not answer within {limit:g} s")

    def _no_common_revision(self, theirs: list[Any]) -> ConnectionFailed:
        return self._session.connection.failure(
            f"speaks {', '.join(map(as_text, theirs)):.200}, and this client "
            f"{', '.join(self._options.versions.all)}"
        )


def _no_longer_needed() -> RequestCancelled:
    return RequestCancelled("The client no longer needs this request to connect.")


def _version_in(result: Json) -> str:
    version = as_text(result.get("protocolVersion"))
    return _DRAFTS.get(version, version)


def _supported(error: BaseException | None) -> list[Any]:
    if not (isinstance(error, RpcError) and error.code == errors.UNSUPPORTED_VERSION):
        return []
    supported = error.data.get("supported") if isinstance(error.data, dict) else None
    return supported if isinstance(supported, list) else []
