"""Requests that wait for an answer, as a session sees them: the client's, and the server's."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import RequestId
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.waiting import Event, Outcome


class Outgoing:
    """Takes what the server sends about one request. The methods run on the reader: none waits."""

    id = 0
    method = ""
    frame_bytes = 0
    wants_progress = False
    # What a stateless request says about its sender, if not what the session says.
    stateless_meta: Json | None = None
    # True for a `subscriptions/listen` that has been acknowledged, and so stays open.
    is_standing = False
    # On whose behalf it was sent. Every request that was not forwarded has this one.
    caller_key: Hashable = object()

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        """Take the result or the error."""
        raise NotImplementedError

    def take_progress(self, params: Json) -> None:
        """Take a progress notification."""

    def take_acknowledgement(self, params: Json) -> None:
        """Take the notification that a subscription has begun."""

    def take_log(self, params: Json) -> None:
        """Take a log message that this request caused."""

    def take_job(self, job: Callable[[], Any], abandon: Callable[[], Any]) -> bool:
        """Return True, and have whoever waits run an inline server's `job`; or leave it.

        `abandon` is then called if the call is given up.
        """
        return False

    def take_errand(self, job: Callable[[], None]) -> bool:
        """Return True, and have whoever waits run `job`, which gets a token; or leave it."""
        return False

    def take_question(self, question: Question) -> bool:
        """Return True, and see that the question is answered; or leave it to the callbacks."""
        return False


class Reply(Outcome[Json], Outgoing):
    """The response to a request that the client makes for its own purposes."""

    # Those of whoever waits for it.
    caller_jobs: CallerJobs | None = None

    def take_errand(self, job: Callable[[], None]) -> bool:
        return self.caller_jobs is not None and self.caller_jobs.add(job)


class Question(NamedTuple):
    """A request from the server."""

    id: RequestId
    method: str
    params: Json
    route: Route
    # Set when its answer is no longer wanted.
    withdrawn: Event
    # If it is to be forwarded, the calls that may have asked it. It goes to the last.
    askers: Sequence[Outgoing] = ()
