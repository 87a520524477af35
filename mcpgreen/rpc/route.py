"""`Route`: where an endpoint sends what it has to say about a message that it received."""

from __future__ import annotations

from typing import Any, Callable

from mcpgreen.rpc.caller import Caller
from mcpgreen.runtime.waiting import Event


class Route:
    """Where the frames about a request go: the one pipe, or that request's HTTP response.

    Every method is safe from any thread, and none waits. A sender that can wait does so on
    `room` while `congested` is true.
    """

    congested = False
    # False once nothing sent can arrive.
    is_open = True
    room: Event
    # Who is calling: over HTTP, or as an in-process client was told.
    caller: Caller | None = None
    # At an HTTP client, the request on whose response the frame arrived, if it did on one.
    request_id: int | str | None = None

    def send(self, frame: bytes) -> None:
        """Send a notification or a request."""
        raise NotImplementedError

    def report_crash(self, request_id: int | str, error: BaseException) -> None:
        """Note the unexpected exception of a request's handler, before the request is answered."""

    def run_in_caller(
        self, request_id: int | str | None, job: Callable[[], Any], abandon: Callable[[], Any]
    ) -> None:
        """Have whoever waits for a request run `job`. Call `abandon` if they give up.

        Only the route to an inline client can.
        """
        raise NotImplementedError

    def answer(self, frame: bytes | None, error_code: int = 0) -> None:
        """Send a request's response. `frame` is None if it was cancelled, and gets none."""
        if frame is not None:
            self.send(frame)


class NullRoute(Route):
    """The route of a request that no client is waiting for. It drops every frame."""

    is_open = False

    def __init__(self, caller: Caller | None) -> None:
        self.caller = caller

    def send(self, frame: bytes) -> None:
        """Drop the frame."""
