"""The transport to a server in the same process.

Frames are still encoded, so that the server behaves as it would for a host.
"""

from __future__ import annotations

from contextvars import copy_context
from functools import partial
from typing import Any, Callable, Protocol

from greenlet import getcurrent

from mcpgreen.client.transports.connection import Connection, Receiver
from mcpgreen.protocol.framing import OVERSIZE
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.reactor import Reactor


class ServerEnd(Protocol):
    """What the connection needs of the server's session."""

    max_frame_bytes: int

    def receive(self, frame: bytes, route: Route) -> None:
        """Handle a frame, on any thread."""

    def shut_down(self) -> None:
        """Stop the calls and run the clean-up. May wait."""


class _Acceptor(Protocol):
    def accept(self, reactor: Reactor, outlet: Route, /, principal: Any, inline: bool) -> ServerEnd:
        """Start a run of the server, whose frames go to `outlet`."""


class InProcessServer(Protocol):
    """What `Client.in_process` needs of a `Server`, which the client must not import."""

    @property
    def name(self) -> str:
        """The server's name."""

    @property
    def internals(self) -> _Acceptor:
        """The part of the server that starts its runs."""


class _ToClient(Route):
    """The server's route to the client's session."""

    def __init__(self, receiver: Receiver, connection: MemoryConnection) -> None:
        self._receiver = receiver
        self._connection = connection

    def send(self, frame: bytes) -> None:
        fits = len(frame) <= self._receiver.max_frame_bytes
        self._receiver.receive(frame if fits else OVERSIZE, self._connection)

    def report_crash(self, request_id: int | str, error: BaseException) -> None:
        # Ctrl-C, or a test runner's way of ending a test, is meant for the thread that it met.
        is_for_thread = self._connection.inline and not isinstance(error, (Exception, SystemExit))
        if self._connection.raise_errors or is_for_thread:
            self._receiver.fail(request_id, error)

    def run_in_caller(
        self, request_id: int | str | None, job: Callable[[], Any], abandon: Callable[[], Any]
    ) -> None:
        caller_jobs = self._receiver.caller_jobs(request_id)
        if caller_jobs is not None:
            caller_jobs.on_abandon = abandon
            caller_jobs.add(job)
        elif getcurrent() is self._connection.reactor.hub:
            self._connection.reactor.offload(job)
        else:
            job()


class MemoryConnection(Connection):
    """A connection to the run of a server that `accept` starts. See `Client.in_process`."""

    _shut_down_blocks = True

    def __init__(
        self,
        name: str,
        reactor: Reactor,
        accept: Callable[[Reactor, Route], ServerEnd],
        raise_errors: bool = False,
        inline: bool = False,
    ) -> None:
        super().__init__(name, reactor)
        self.raise_errors = raise_errors
        self.inline = inline
        self._accept = accept
        self._served: ServerEnd | None = None

    def open(self, receiver: Receiver) -> None:
        self._to_client = _ToClient(receiver, self)
        # The server's calls inherit this context, and so count as the connection's own work.
        accept = partial(self._accept, self.reactor, self._to_client)
        self._served = self._as_own_work(accept, copy_context())()
        self._undo_on_close(self._served.shut_down)

    def send(self, frame: bytes) -> None:
        if self._served is None or self._closing.is_set:
            return
        if len(frame) > self._served.max_frame_bytes:
            frame = OVERSIZE
        if self.inline:
            self._served.receive(frame, self._to_client)
        else:
            self.reactor.call_soon(self._served.receive, frame, self._to_client)
