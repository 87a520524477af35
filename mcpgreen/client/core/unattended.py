"""A request that no thread waits for. Its outcome is given to a function, on the reader."""

from __future__ import annotations

from typing import Callable

from mcpgreen.client.core.requests import ClientRequest
from mcpgreen.client.core.session import STOPPED_WAITING, ClientSession
from mcpgreen.errors import MCPError, ProtocolError, RequestTimeout
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.callerjobs import CallerJobs
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.waiting import FOREVER, Event


class UnattendedRequest(ClientRequest):
    """Calls `then` once, with the result or the error. Neither it nor any method waits."""

    _timer: Timer | None = None

    def __init__(
        self, session: ClientSession, timeout: float, then: Callable[[Json | BaseException], None]
    ) -> None:
        self._session = session
        self._timeout = timeout
        # A response and the timeout may race. Whichever pops this counts.
        self._then = [then]
        self.caller_jobs = CallerJobs(Event())
        self.caller_jobs.has_waiter = False

    def send(self, method: str, params: Json) -> None:
        """Send the request."""
        if self._timeout < FOREVER:
            self._timer = self._session.connection.reactor.call_later(self._timeout, self._time_out)
        try:
            self._session.send(self, method, params)
        except MCPError as error:
            self.settle(None, error)

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        try:
            then = self._then.pop()
        except IndexError:
            return
        then(value if value is not None else error or ProtocolError("The response is empty."))

    def _time_out(self) -> None:
        self._session.cancel(self.id, STOPPED_WAITING)
        name = self._session.connection.name
        self.settle(None, RequestTimeout(f"Server {name!r} did not answer {self.method}."))
