"""Carries a stateless client's retry to the process where its call is parked, and the answer back.

One retry and its response are an *exchange*. Redis does not promise that a message arrives. So the
node that has the client asks the other every so often whether it still has the exchange, and fails
the request if it has not, or does not say.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from time import monotonic

from mcpgreen.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import error_frame
from mcpgreen.rpc.route import Route
from mcpgreen.server.cluster.node import Cluster
from mcpgreen.server.core.registry import RequestObserver, Resumable
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.scheduler import Runnable, too_busy
from mcpgreen.server.core.service import Service, ServiceHooks
from mcpgreen.server.core.session import Session
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.questions.retries import ParkedCalls
from mcpgreen.server.store import StoreUnavailable

_ASK_SECONDS = 2.0
_SILENCE_SECONDS = 10.0
_GONE = "This requestState names a call that has ended, or was resumed already."


class RetryForwarder(ParkedCalls, ServiceHooks):
    """Sends this node's retries to other nodes, and takes theirs. No method waits."""

    def __init__(self, service: Service, cluster: Cluster) -> None:
        super().__init__()
        self.service = service
        self.cluster = cluster
        self.node = cluster.node
        # By the id of the exchange: the retries that this node has sent on, and has been sent.
        self.outgoing: dict[str, _RemoteCall] = {}
        self.incoming: dict[str, Session] = {}
        cluster.handlers.update(
            retry=self._on_retry, frame=self._on_frame, ask=self._on_ask, withdraw=self._on_withdraw
        )

    def take(self, ticket: str, node: str | None) -> Resumable | None:
        """Return the parked call or, if that is at another node, a proxy for it."""
        if node is None or node == self.node:
            return super().take(ticket, node)
        if self.service.scheduler.closing:
            raise shutting_down()
        if not self.cluster.is_connected:
            raise StoreUnavailable
        return _RemoteCall(self, node, ticket)

    def after_cleanup(self) -> None:
        """Answer the retries that are still open, and cancel their calls."""
        for remote_call in list(self.outgoing.values()):
            remote_call.stop(shutting_down())

    def _on_retry(self, message: Json) -> None:
        parked = self.calls.get(message["ticket"])
        request = message["request"]
        route = _RouteToNode(self, message["node"], message["exchange"])
        if parked is None:
            route.answer(
                error_frame(request["id"], RpcError(INVALID_PARAMS, _GONE)), INVALID_PARAMS
            )
            return
        # The other node has checked that the retry is from the same caller.
        route.caller = parked.request.route.caller
        session = self.incoming[message["exchange"]] = Session(self.service, None)
        session.is_stateless = True
        session.receive_message(request, route)

    def _on_frame(self, message: Json) -> None:
        remote_call = self.outgoing.get(message["exchange"])
        if remote_call is not None:
            remote_call.receive(message)

    def _on_ask(self, message: Json) -> None:
        exchange = message["exchange"]
        self.cluster.post(
            message["node"], "frame", exchange=exchange, lost=exchange not in self.incoming
        )

    def _on_withdraw(self, message: Json) -> None:
        session = self.incoming.get(message["exchange"])
        if session is not None:
            session.end()


@dataclass(eq=False)
class _RouteToNode(Route):
    """At the node that has the call, the route to the `node` that has the client."""

    forwarder: RetryForwarder
    node: str
    exchange: str

    def send(self, frame: bytes) -> None:
        self.forwarder.cluster.post(
            self.node, "frame", exchange=self.exchange, frame=frame.decode()
        )

    def answer(self, frame: bytes | None, error_code: int = 0) -> None:
        text = None if frame is None else frame.decode()
        self.forwarder.cluster.post(
            self.node, "frame", exchange=self.exchange, frame=text, code=error_code
        )
        self.forwarder.incoming.pop(self.exchange, None)


class _RemoteCall(Runnable):
    """At the node that has the client, a proxy for a call at another `node`.

    The scheduler runs it, so that it counts as a call does, and so that shutdown waits for it.
    """

    def __init__(self, forwarder: RetryForwarder, node: str, ticket: str) -> None:
        self._forwarder = forwarder
        self._node = node
        self._ticket = ticket
        self._exchange = os.urandom(12).hex()

    def resume(self, request: Request, observer: RequestObserver | None) -> None:
        # The observer is not needed, since the node that has the call makes the CallRecord.
        self.request = request
        self._forwarder.outgoing[self._exchange] = self
        if not self._forwarder.service.scheduler.submit(self):
            self.stop(too_busy())

    def run(self) -> None:
        """Send the retry. This keeps its place in the scheduler until `_finish`."""
        if self._exchange not in self._forwarder.outgoing:
            return
        self._heard_at = monotonic()
        request = self.request
        self._forwarder.cluster.post(
            self._node,
            "retry",
            if_unheard=lambda: self._fail("has gone, or cannot be reached"),
            exchange=self._exchange,
            ticket=self._ticket,
            request={
                "jsonrpc": "2.0",
                "id": request.id,
                "method": request.method,
                "params": request.params,
            },
        )
        self._forwarder.service.reactor.call_later(_ASK_SECONDS, self._ask_if_alive)

    def stop(self, response: RpcError | None = None) -> None:
        """Give the client `response`, or none, and have the other node cancel the call."""
        frame = None if response is None else error_frame(self.request.id, response)
        if self._finish(frame, 0 if response is None else response.code):
            self._forwarder.cluster.post(self._node, "withdraw", exchange=self._exchange)

    def receive(self, message: Json) -> None:
        """Act on a `frame` message from the other node."""
        self._heard_at = monotonic()
        frame = message["frame"].encode() if message.get("frame") else None
        if message.get("lost"):
            self._fail("could not be heard")
        elif "code" in message:
            self._finish(frame, message["code"])
        elif frame is not None:
            self.request.route.send(frame)

    def _ask_if_alive(self) -> None:
        if monotonic() > self._heard_at + _SILENCE_SECONDS:
            self._fail("has stopped answering")
        elif self._exchange in self._forwarder.outgoing:
            self._forwarder.cluster.post(self._node, "ask", exchange=self._exchange)
            self._forwarder.service.reactor.call_later(_ASK_SECONDS, self._ask_if_alive)

    def _fail(self, how: str) -> None:
        text = f"The process that holds this call {how}. The call may have gone on there."
        self._finish(error_frame(self.request.id, RpcError(INTERNAL_ERROR, text)), INTERNAL_ERROR)

    def _finish(self, frame: bytes | None, error_code: int) -> bool:
        """Respond to the client, unless that has been done. Returns whether it had not."""
        if self._forwarder.outgoing.pop(self._exchange, None) is None:
            return False
        self.request.session.answer(self.request, frame, error_code)
        self._forwarder.service.scheduler.withdraw(self)
        self._forwarder.service.scheduler.release(self)
        return True
