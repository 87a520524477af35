"""The MCP endpoint: what POST, GET and DELETE mean in each era."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from mcpgreen import errors
from mcpgreen.errors import RpcError
from mcpgreen.protocol import sse
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.headers import SESSION_HEADER, VERSION_HEADER, check_mirror
from mcpgreen.protocol.lifecycle import NAMED_BY
from mcpgreen.protocol.messages import META_VERSION, error_frame, object_at, request_fault
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.core.era import Peer, is_stateless
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session
from mcpgreen.server.http.auth import Auth, HttpCaller
from mcpgreen.server.http.capacity import Capacity
from mcpgreen.server.http.environ import ClientSocket, Environ, accepted
from mcpgreen.server.http.exchange import Exchange
from mcpgreen.server.http.refusal import Refusal
from mcpgreen.server.http.sessions import HttpSession, Sessions

_STATELESS_STATUS = {
    errors.INVALID_REQUEST: 400,
    errors.METHOD_NOT_FOUND: 404,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
}
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}


class Response(NamedTuple):
    """What goes to the WSGI server."""

    status: int
    headers: dict[str, str]
    body: Iterable[bytes] = ()


def json_response(status: int, body: bytes) -> Response:
    """Make a response of one JSON text."""
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    return Response(status, headers, [body])


class HttpHandler:
    """Serves requests that have passed the guard and shown who they are from."""

    def __init__(
        self,
        service: Service,
        auth: Auth,
        keep_alive: float,
        io_timeout: float,
        max_streams: int | None,
    ) -> None:
        self.service = service
        self._auth = auth
        # A cluster has put sessions of its own kind there.
        self.sessions = service.ensure_state(Sessions, service)
        self.capacity = self.sessions.capacity = Capacity(max_streams)
        self._keep_alive = keep_alive
        self._io_timeout = io_timeout

    def handle(self, environ: Environ, caller: HttpCaller) -> Response:
        """Answer a request, or raise Refusal."""
        method, client_socket = environ["REQUEST_METHOD"], ClientSocket(environ, self._io_timeout)
        exchange = Exchange(caller, client_socket, self._keep_alive)
        if method == "POST":
            return self._post(environ, client_socket, exchange)
        token = environ.get("HTTP_MCP_SESSION_ID")
        if method not in ("GET", "DELETE") or not (token and self.service.versions.handshake):
            raise Refusal(405, "Send MCP requests here by POST.", {"Allow": "POST"})
        session = self._session(environ, caller)
        if method == "DELETE":
            self.sessions.end(session)
            return Response(200, {"Content-Length": "0"})
        exchange.may_stream = accepted(environ.get("HTTP_ACCEPT", ""))[1]
        exchange.expected, exchange.on_close = FOREVER, session.stream_closed
        self._admit_stream(exchange, session.listener.route)
        session.listen(exchange)
        return Response(200, dict(_STREAM_HEADERS), exchange)

    def _post(self, environ: Environ, client_socket: ClientSocket, exchange: Exchange) -> Response:
        service, versions = self.service, self.service.versions
        if environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Content-Type must be application/json.")
        exchange.may_be_json, may_stream = accepted(environ.get("HTTP_ACCEPT", ""))
        if not may_stream:
            if not exchange.may_be_json:
                raise Refusal(406, "Accept must list application/json and text/event-stream.")
            exchange.send_only_the_answer()
        body = client_socket.read_body(environ, service.settings.max_frame_bytes, service.reactor)
        try:
            message = decode(body)
        except ValueError:
            raise Refusal(400, "Parse error: not UTF-8 JSON.", code=errors.PARSE_ERROR) from None
        fields = message if type(message) is dict else {}
        method, params = fields.get("method"), object_at(fields, "params")
        has_session = "HTTP_MCP_SESSION_ID" in environ
        header = environ.get("HTTP_MCP_PROTOCOL_VERSION")
        if is_stateless(versions, method, params, has_session, header):
            return self._serve_stateless(environ, message, object_at(params, "_meta"), exchange)
        if method in ("initialize", "server/discover"):
            return self._open_session(message, exchange)
        session = self._session(environ, exchange.caller)
        if type(message) is list and message and session.accepts_batches:
            message = [
                m
                for m in message
                if not (type(m) is dict and self.sessions.pass_on(session, m, False))
            ]
            if not message:
                return Response(202, {"Content-Length": "0"})
        elif self.sessions.pass_on(session, fields, exchange.caller.is_multiprocess):
            return Response(202, {"Content-Length": "0"})
        exchange.on_close = session.stream_closed
        return self._reply(session, message, exchange)

    def _open_session(self, message: Json, exchange: Exchange) -> Response:
        session = Session(self.service, None)
        # The id goes in a header, so it must be known first whether an extension refuses.
        session.can_hear = False
        exchange.send_only_the_answer()
        response = self._reply(session, message, exchange)
        if exchange.is_complete and session.peer is not None:
            response.headers[SESSION_HEADER] = self.sessions.issue(session.peer, exchange.caller)
        return response

    def _serve_stateless(
        self, environ: Environ, message: Any, meta: Json, exchange: Exchange
    ) -> Response:
        reply = self._reply
        if type(message) is dict and "id" in message and not request_fault(message):
            try:
                self._check_stateless(environ, message, meta)
            except RpcError as error:
                params = object_at(message, "params")
                self.service.report_refusal(
                    error, exchange.caller, message["id"], message["method"], params
                )
                return json_response(400, error_frame(message["id"], error))
            if message["method"] == "subscriptions/listen":
                reply = self._listen
        session = Session(self.service, None)
        session.is_stateless, session.key = True, environ.get("REMOTE_ADDR", "")
        # In this era, closing the response is how a client cancels.
        exchange.on_close = lambda _: session.end()
        return reply(session, message, exchange)

    def _check_stateless(self, environ: Environ, message: Json, meta: Json) -> None:
        method, version = message["method"], environ.get("HTTP_MCP_PROTOCOL_VERSION")
        if META_VERSION in meta:
            check_mirror(VERSION_HEADER, version, meta[META_VERSION])
        Peer.from_meta(meta, self.service.versions)
        check_mirror("Mcp-Method", environ.get("HTTP_MCP_METHOD"), method)
        if method in NAMED_BY:
            target = message["params"].get(NAMED_BY[method])
            check_mirror("Mcp-Name", environ.get("HTTP_MCP_NAME"), target)

    def _session(self, environ: Environ, caller: HttpCaller) -> HttpSession:
        version = environ.get("HTTP_MCP_PROTOCOL_VERSION")
        if version is not None and version not in REVISIONS:
            spoken = ", ".join(self.service.versions.all)
            raise Refusal(400, f"Unsupported {VERSION_HEADER}. This server speaks {spoken}.")
        return self.sessions.find(environ.get("HTTP_MCP_SESSION_ID"), caller)

    def _reply(self, session: Session, message: Any, exchange: Exchange) -> Response:
        try:
            take = session.receive_batch if type(message) is list else session.receive_message
            exchange.expected = take(message, exchange)
            if not exchange.expected:
                return Response(202, {"Content-Length": "0"})
            answer = exchange.lone_answer()
            if answer is None and not exchange.may_stream:
                return _without_a_stream(exchange)
        except BaseException:
            exchange.close()
            raise
        if answer is None:
            return Response(200, dict(_STREAM_HEADERS), exchange)
        exchange.on_close = None
        code = exchange.error_code
        if code == errors.MISSING_SCOPE and self._auth.verify_token and type(message) is dict:
            response = json_response(403, answer)
            scopes = decode(answer)["error"]["data"]["requiredScopes"]
            response.headers.update(self._auth.step_up(exchange.caller.environ, scopes))
            return response
        is_http_error = session.is_stateless or code == errors.INVALID_REQUEST
        status = _STATELESS_STATUS.get(code, 200) if is_http_error else 200
        if status == 200 and not exchange.may_be_json:
            return Response(200, dict(_STREAM_HEADERS), [sse.event(answer)])
        return json_response(status, answer)

    def _admit_stream(self, stream: Exchange, in_place_of: Route | None = None) -> None:
        if not stream.may_stream:
            raise Refusal(406, "To listen, Accept must list text/event-stream.")
        host = self.capacity.host
        # The request that used up a worker's quota is owed its service. Its stream ends soon.
        is_stopping = host is not None and host.is_stopping() and not host.is_recycling
        if is_stopping or self.service.scheduler.closing:
            raise Refusal(503, "The server is shutting down.", {"Retry-After": "1"})
        self.capacity.admit_stream(stream, in_place_of)
        stream.on_close = partial(self._stream_closed, stream.on_close)

    def _stream_closed(self, on_close: Any, stream: Exchange) -> None:
        self.capacity.release_stream(stream)
        on_close(stream)

    def _listen(self, session: Session, message: Any, exchange: Exchange) -> Response:
        self._admit_stream(exchange)
        response = self._reply(session, message, exchange)
        if response.body is not exchange:
            self.capacity.release_stream(exchange)
        return response


def _without_a_stream(exchange: Exchange) -> Response:
    """Answer a batch, or a request that was cancelled, to a client that accepts only JSON."""
    answers = exchange.every_answer()
    exchange.close()
    if not answers:
        return Response(202, {"Content-Length": "0"})
    return json_response(
        200, answers[0] if exchange.expected == 1 else b"[%b]" % b",".join(answers)
    )
