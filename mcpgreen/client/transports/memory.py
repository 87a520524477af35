"""A server in the same process. Frames are still encoded, so it behaves as it would for a host."""

from __future__ import annotations

from contextvars import copy_context
from functools import partial
from typing import Any, Callable, Protocol

from greenlet import getcurrent

from mcpgreen.client.transports.connection import Connection, Receiver
from mcpgreen.protocol.lines import OVERSIZE
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.reactor import Reactor


class Served(Protocol):
    """The server's end."""

    max_frame_bytes: int

    def receive(self, frame: bytes, route: Route) -> None:
        """Take a frame, on any thread."""

    def shut_down(self) -> None:
        """Stop the calls and run the clean-up. May wait."""


class _ToClient(Route):
    def __init__(self, receiver: Any, connection: MemoryConnection) -> None:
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
        request, reactor = self._receiver.awaited.get(request_id), self._connection.reactor
        if request is not None and request.take_job(job, abandon):
            return
        if getcurrent() is reactor.hub:
            reactor.offload(job)
        else:
            job()


class MemoryConnection(Connection):
    """Joins a client to whatever `accept` starts."""

    _shut_down_blocks = True

    def __init__(
        self,
        name: str,
        reactor: Reactor,
        accept: Callable[[Reactor, Route], Served],
        raise_errors: bool = False,
        inline: bool = False,
    ) -> None:
        super().__init__(name, reactor)
        self.raise_errors = raise_errors
        self.inline = inline
        self._accept = accept
        self._served: Served | None = None

    def open(self, receiver: Receiver) -> None:
        self._to_client = _ToClient(receiver, self)
        # The server's calls inherit this context, and so count as the connection's own work.
        accept = partial(self._accept, self.reactor, self._to_client)
        self._served = served = self._own_work(accept, copy_context())()
        self._undo_on_close(served.shut_down)

    def send(self, frame: bytes) -> None:
        if (served := self._served) is not None and not self._closing.is_set:
            fitted = frame if len(frame) <= served.max_frame_bytes else OVERSIZE
            if self.inline:
                served.receive(fitted, self._to_client)
            else:
                self.reactor.call_soon(served.receive, fitted, self._to_client)
