"""Requests that wait for an answer, as a session sees them: the client's, and the server's."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import RequestId
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.waiting import Event, Outcome


class ClientRequest:
    """A request of ours, which gets whatever the server sends about it.

    The session calls the methods on its reader, so none may wait.
    """

    id = 0
    method = ""
    frame_bytes = 0
    wants_progress = False
    # What a stateless request says about its sender, if not what the session says.
    stateless_meta: Json | None = None
    # True for a `subscriptions/listen` that has been acknowledged, and so stays open.
    is_open_stream = False
    # The gateway's caller that it was sent for. Every request that was not forwarded has this key.
    caller_key: Hashable = object()
    # The job queue of the thread that waits for the response.
    caller_jobs: CallerJobs

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        """Handle the result or the error."""
        raise NotImplementedError

    def on_progress(self, params: Json) -> None:
        """Handle a progress notification."""

    def on_acknowledged(self, params: Json) -> None:
        """Handle the notification that a subscription has begun."""

    def on_log(self, params: Json) -> None:
        """Handle a log message that this request caused."""

    def on_question(self, question: ServerRequest) -> bool:
        """Return True and see that the question is answered, or leave it to the callbacks."""
        return False


class InternalRequest(Outcome[Json], ClientRequest):
    """A request that the client makes for its own purposes, such as `initialize`."""


class ServerRequest(NamedTuple):
    """A request from the server. Any but a ping is called a question."""

    id: RequestId
    method: str
    params: Json
    route: Route
    # Set when its answer is no longer wanted.
    withdrawn: Event
    # If it is to be forwarded, the calls that may have caused it. It goes to the last.
    calls: Sequence[ClientRequest] = ()
