"""One client's conversation: which requests may run now, and which are in flight."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable

from mcpgreen.errors import INVALID_REQUEST, RpcError
from mcpgreen.protocol import lifecycle
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.messages import RequestId, error_frame, is_id, object_at
from mcpgreen.rpc.caller import Caller
from mcpgreen.rpc.endpoint import Endpoint
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.diagnostics import report
from mcpgreen.server.core import era
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.era import Peer
from mcpgreen.server.core.registry import Method
from mcpgreen.server.core.request import InFlight, Request, RequestSession, method_not_found
from mcpgreen.server.core.scheduler import Runnable, too_busy
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.listeners import Listener

_ALWAYS_EXPECTED = ("notifications/progress", "notifications/roots/list_changed")
_serial_numbers = itertools.count()


class Session(Endpoint, RequestSession):
    """Admits each request and makes a Call of it. Frames may arrive on any thread."""

    state = lifecycle.IDLE
    peer: Peer | None = None
    # Whether the last request was stateless, which decides how an unknown id is written.
    is_stateless = False
    can_hear = True

    def __init__(self, service: Service, outlet: Route | None, first_id: int = 1) -> None:
        super().__init__(service.settings.max_frame_bytes, first_id)
        self.service = service
        self.number = next(_serial_numbers)
        self.key = str(self.number)
        self.listener = Listener(outlet)
        self._calls: dict[RequestId, InFlight] = {}

    def adopt(self, peer: Peer | None) -> None:
        """Remember the client that a handshake described or, given None, forget it."""
        self.peer = peer
        self.listener.wants_log = None if peer is None else peer.wants_log
        self.accepts_batches = peer is not None and peer.revision.batches
        self.listener.kinds = self.service.registry.announced_lists() if peer else set()

    def enter(self, state: str) -> None:
        """Move to a state of the handshake."""
        self.state = state
        if state == lifecycle.AVAILABLE and self.listener.route is not None:
            self.service.listeners.add(self.listener)

    def end(self) -> None:
        """Cancel every call in flight, and end every subscription."""
        self.can_hear = False
        for call in list(self._calls.values()):
            call.stop()
        self.listener.close()

    def is_in_flight(self, request_id: object) -> bool:
        return is_id(request_id) and request_id in self._calls

    def answer(self, request: Request, frame: bytes | None, error_code: int) -> None:
        self._calls.pop(request.id, None)
        if error_code and request.method == "initialize":
            self._leave_handshake()
        request.route.answer(frame, error_code)

    def on_request(self, request_id: RequestId, method: str, params: Json, route: Route) -> None:
        """Admit a request, make its Call, and have that run. `Call.run` has the rest of the way."""
        service = self.service
        try:
            if request_id in self._calls:
                raise RpcError(INVALID_REQUEST, "Invalid Request: that id is still in flight.")
            peer, served_by = self._admit(method, params)
            if type(params.get("arguments")) is str and method in lifecycle.TARGET_PARAMETER:
                _decode_arguments(params)
            call = Call(service, Request(self, route, peer, request_id, method, params), served_by)
            make_observer = service.registry.make_observer
            if make_observer is not None:
                call.observer = make_observer(service, route.caller, request_id, method, params)
                call.observer.on_call(call)
            self._start(call, served_by)
        except RpcError as error:
            route.answer(error_frame(request_id, error), error.code)
            service.report_refusal(error, route.caller, request_id, method, params)

    def on_notification(self, method: str, params: Json, route: Route) -> None:
        handlers = [
            each.notifications[method]
            for each in self.service.registry.extensions
            if method in each.notifications
        ]
        if method == "notifications/cancelled":
            request_id: Any = params.get("requestId")
            call = self._calls.get(request_id) if is_id(request_id) else None
            if call is not None:
                call.stop()
        elif method == "notifications/initialized" and self.state != lifecycle.IDLE:
            self.enter(lifecycle.AVAILABLE)
        elif not handlers and method not in _ALWAYS_EXPECTED:
            self._report_stray(f"Ignored the notification {method!r:.100}.")
        for handler in handlers:
            job = _NotificationJob(self.service, route.caller, handler, params)
            if not self.service.scheduler.submit(job):
                self._report_stray(f"Too busy for the notification {method!r:.100}.")

    def on_invalid(self, request_id: RequestId | None, error: RpcError, route: Route) -> None:
        null_id = not self.is_stateless and bool(self.service.versions.handshake)
        route.answer(error_frame(request_id, error, null_id), error.code)
        self.service.report_refusal(error, route.caller, request_id, "", {})

    def on_unexpected_response(self, message: Json) -> None:
        request_id = message.get("id") if is_id(message.get("id")) else None
        self._report_stray(f"Ignored a response that nothing waits for, id {request_id!r:.40}.")

    def _admit(self, name: str, params: Json) -> tuple[Peer, Method]:
        """Return who is asking and what serves the method, or raise RpcError."""
        service, peer = self.service, self.peer
        stateless = era.is_stateless(service.versions, name, params, peer is not None)
        method = service.registry.methods.get(name)
        allowed = lifecycle.ALLOWED_IN.get(name, lifecycle.ANY_OTHER_METHOD)
        state = lifecycle.STATELESS if stateless else self.state
        if method is None or state not in allowed:
            if method is not None and lifecycle.exists_in_era(name, stateless):
                data = lifecycle.TOO_EARLY_DATA.get(state)
                raise RpcError(INVALID_REQUEST, f"Method [{name}] is not allowed.", data)
            if not (service.registry.layers and state in lifecycle.ANY_OTHER_METHOD):
                raise method_not_found(name)
            # A layer, such as an extension's `wrap`, may answer a method that nothing else serves.
            method = Method(_not_found)
        if stateless:
            peer = Peer.from_meta(object_at(params, "_meta"), service.versions)
            if self.state == lifecycle.HANDSHAKE and name != "server/discover":
                # The client tried both eras at once, and has chosen the stateless one.
                self._leave_handshake()
            self.is_stateless = self.peer is None
        elif peer is None or name == "initialize":
            # Done here and not by the handler, since the next frame may not wait for the answer.
            peer = Peer.from_initialize(params, service.versions, service.settings.log_level)
            self.adopt(peer)
            self.is_stateless = False
            self.enter(lifecycle.HANDSHAKE)
        return peer, method

    def _leave_handshake(self) -> None:
        self.adopt(None)
        self.enter(lifecycle.IDLE)

    def _start(self, call: Call, method: Method) -> None:
        service, request = self.service, call.request
        if method.immediate and (not service.registry.layers or service.scheduler.on_stall_thread):
            call.answer(method.handler(call))
            return
        if method.find_earlier is not None and request.peer.revision.stateless:
            earlier = method.find_earlier(call)
            if earlier is not None:
                self._calls[request.id] = earlier
                earlier.resume(request, call.observer)
                return
        if service.scheduler.closing and not method.immediate:
            raise shutting_down()
        self._calls[request.id] = call
        if not service.scheduler.submit(call, method.immediate):
            call.stop(too_busy())

    def _report_stray(self, text: str) -> None:
        note = self.service.registry.stray_reports.admit()
        if note is not None:
            report(text + note)


def _not_found(call: Call) -> Json:
    raise method_not_found(call.request.method)


def _decode_arguments(params: Json) -> None:
    """Some clients pass on a model's arguments as the JSON text that it wrote."""
    with contextlib.suppress(ValueError):
        arguments = decode(params["arguments"].encode())
        if type(arguments) is dict:
            params["arguments"] = arguments


class _NotificationJob(Runnable):
    """Runs one handler for one notification. Nobody waits, so a failure is only reported."""

    def __init__(
        self, service: Service, caller: Caller | None, handler: Callable[[Json], Any], params: Json
    ) -> None:
        self._service = service
        self._caller = caller
        self._job = lambda: handler(params)

    def run(self) -> None:
        try:
            self._service.run_outside_a_call(self._job, self._service.caller_key(self._caller))
        except BaseException as error:
            self._service.report_failure("A notification handler", error)
        finally:
            self._service.scheduler.release(self)
