"""Carries a stateless client's retry to the process where its call is parked, and the answer back.

Redis does not promise that a message arrives. So the node that has the client asks the other every
so often whether it still has the request, and fails the request if it has not, or does not say.
"""

from __future__ import annotations

import os
from time import monotonic
from typing import Any

from mcpgreen.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import error_frame
from mcpgreen.rpc.route import Route
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.core.registry import RequestObserver, Resumable
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.scheduler import Job, too_busy
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.core.session import Session
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.questions.retries import ParkedCalls
from mcpgreen.server.store import StoreUnavailable

_ASK_SECONDS = 2.0
_SILENCE_SECONDS = 10.0
_GONE = "This requestState names a call that has ended, or was resumed already."


class Forwarder(ParkedCalls, ServiceHooks):
    """Sends this node's retries to other nodes, and takes theirs. No method waits."""

    def __init__(self, service: Service, cluster: Cluster) -> None:
        super().__init__()
        self.service = service
        self.cluster = cluster
        self.node = cluster.node
        # By the id of the exchange: the retries that we sent on, and those that we took.
        self.sent: dict[str, _StandIn] = {}
        self.taken: dict[str, Session] = {}
        cluster.handlers.update(
            retry=self._take, frame=self._deliver, ask=self._confirm, withdraw=self._withdraw
        )

    def take(self, ticket: str, node: str | None) -> Resumable | None:
        """Return the parked call or, if that is at another node, what can stand in for it."""
        if node is None or node == self.node:
            return super().take(ticket, node)
        if self.service.scheduler.closing:
            raise shutting_down()
        if not self.cluster.is_connected:
            raise StoreUnavailable
        return _StandIn(self, node, ticket)

    def after_cleanup(self) -> None:
        """Answer the retries that are still open, and cancel their calls."""
        for stand_in in list(self.sent.values()):
            stand_in.stop(shutting_down())

    def _take(self, message: Json) -> None:
        parked, request = self.calls.get(message["ticket"]), message["request"]
        back = _WayBack(self, message["node"], message["exchange"])
        if parked is None:
            back.answer(error_frame(request["id"], RpcError(INVALID_PARAMS, _GONE)), INVALID_PARAMS)
            return
        # The other node has checked that the retry is from the same caller.
        back.caller = parked.request.route.caller
        session = self.taken[message["exchange"]] = Session(self.service, None)
        session.is_stateless = True
        session.receive_message(request, back)

    def _deliver(self, message: Json) -> None:
        if (stand_in := self.sent.get(message["exchange"])) is not None:
            stand_in.take(message)

    def _confirm(self, message: Json) -> None:
        exchange = message["exchange"]
        self.cluster.post(
            message["node"], "frame", exchange=exchange, lost=exchange not in self.taken
        )

    def _withdraw(self, message: Json) -> None:
        if (session := self.taken.get(message["exchange"])) is not None:
            session.end()


class _WayBack(Route):
    """At the node that has the call, the route to the node that has the client."""

    def __init__(self, forwarder: Forwarder, node: str, exchange: str) -> None:
        self._forwarder, self._node, self._exchange = forwarder, node, exchange

    def send(self, frame: bytes) -> None:
        self._post(frame=frame.decode())

    def answer(self, frame: bytes | None, error_code: int = 0) -> None:
        self._post(frame=frame and frame.decode(), code=error_code)
        self._forwarder.taken.pop(self._exchange, None)

    def _post(self, **fields: Any) -> None:
        self._forwarder.cluster.post(self._node, "frame", exchange=self._exchange, **fields)


class _StandIn(Job):
    """Stands for the call, at the node that has the client. It is a job, so that shutdown waits."""

    def __init__(self, forwarder: Forwarder, node: str, ticket: str) -> None:
        self._forwarder, self._node, self._ticket = forwarder, node, ticket
        self._exchange = os.urandom(12).hex()
        self._heard_at = monotonic()

    def resume(self, request: Request, observer: RequestObserver | None) -> None:
        # The node that has the call records the request.
        self.request, forwarder = request, self._forwarder
        forwarder.sent[self._exchange] = self
        if not forwarder.service.scheduler.submit(self):
            self.stop(too_busy())

    def run(self) -> None:
        request, forwarder = self.request, self._forwarder
        if self._exchange not in forwarder.sent:
            return
        self._heard_at = monotonic()
        sent = {"jsonrpc": "2.0", "id": request.id, "method": request.method}
        forwarder.cluster.post(
            self._node,
            "retry",
            lambda: self._fail("has gone, or cannot be reached"),
            exchange=self._exchange,
            ticket=self._ticket,
            request={**sent, "params": request.params},
        )
        forwarder.service.reactor.call_later(_ASK_SECONDS, self._ask)

    def stop(self, response: RpcError | None = None) -> None:
        frame = None if response is None else error_frame(self.request.id, response)
        if self._end(frame, 0 if response is None else response.code):
            self._forwarder.cluster.post(self._node, "withdraw", exchange=self._exchange)

    def take(self, message: Json) -> None:
        self._heard_at, frame = monotonic(), message.get("frame")
        if message.get("lost"):
            self._fail("could not be heard")
        elif "code" in message:
            self._end(frame and frame.encode(), message["code"])
        elif frame is not None:
            self.request.route.send(frame.encode())

    def _ask(self) -> None:
        forwarder = self._forwarder
        if monotonic() > self._heard_at + _SILENCE_SECONDS:
            self._fail("has stopped answering")
        elif self._exchange in forwarder.sent:
            forwarder.cluster.post(self._node, "ask", exchange=self._exchange)
            forwarder.service.reactor.call_later(_ASK_SECONDS, self._ask)

    def _fail(self, how: str) -> None:
        text = f"The process that holds this call {how}. The call may have gone on there."
        self._end(error_frame(self.request.id, RpcError(INTERNAL_ERROR, text)), INTERNAL_ERROR)

    def _end(self, frame: bytes | None, code: int) -> bool:
        if self._forwarder.sent.pop(self._exchange, None) is None:
            return False
        self.request.session.answer(self.request, frame, code)
        scheduler = self._forwarder.service.scheduler
        scheduler.withdraw(self)
        scheduler.release(self)
        return True
