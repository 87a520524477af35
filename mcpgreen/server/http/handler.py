"""The MCP endpoint: what POST, GET and DELETE mean in each era.

Era         Request                          Is served in
Stateless   POST                             A Session of its own, which ends with its response
Handshake   POST of `initialize`             The same, and its response carries a new session's id
Handshake   Any other POST                   The HttpSession that its id names
Handshake   GET, to listen; DELETE, to end   The same
"""

from __future__ import annotations

from typing import Any

from mcpgreen import errors
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.framing import sse_event
from mcpgreen.protocol.headers import SESSION_HEADER, VERSION_HEADER, check_mirror
from mcpgreen.protocol.lifecycle import NAME_HEADER_PARAMETER
from mcpgreen.protocol.messages import META_VERSION, error_frame, object_at, why_invalid_request
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.core.era import Peer, is_stateless
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session
from mcpgreen.server.holds import Holds
from mcpgreen.server.http.bearer import HttpCaller, ProtectedResource
from mcpgreen.server.http.exchange import Exchange
from mcpgreen.server.http.sessions import HttpSession, Sessions
from mcpgreen.server.http.wsgi import (
    Environ,
    HttpError,
    WsgiResponse,
    empty_response,
    json_response,
)

# A batch is taken in without a pause, while other clients wait.
_MAX_BATCH_MESSAGES = 10_000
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


class HttpHandler:
    """Serves the requests of one process, once their origins and tokens have been checked."""

    def __init__(self, service: Service, resource: ProtectedResource) -> None:
        self.service = service
        # A cluster has put sessions of its own kind there.
        self.sessions = service.ensure_state(Sessions, service)
        self.capacity = self.sessions.capacity
        service.ensure_state(Holds).reserve = self.capacity.holding
        self._resource = resource

    def handle(self, exchange: Exchange) -> WsgiResponse:
        """Answer the request, or raise HttpError."""
        environ = exchange.caller.environ
        method = environ["REQUEST_METHOD"]
        if method == "POST":
            return self._post(environ, exchange)
        has_session = environ.get("HTTP_MCP_SESSION_ID") and self.service.versions.handshake
        if method not in ("GET", "DELETE") or not has_session:
            raise HttpError(405, "Send MCP requests here by POST.", {"Allow": "POST"})
        session = self._find_session(exchange.caller)
        if method == "DELETE":
            self.sessions.end(session)
            return empty_response(200)
        exchange.expected = FOREVER
        exchange.on_close.append(session.stream_closed)
        self._admit_stream(exchange, in_place_of=session.listener.route)
        session.listen(exchange)
        return WsgiResponse(200, dict(_STREAM_HEADERS), exchange)

    def health(self, environ: Environ) -> WsgiResponse:
        """Answer a health check."""
        is_draining = self._is_draining()
        state = {
            "status": "draining" if is_draining else "ready",
            "store": "ok" if self.sessions.is_store_reachable else "unreachable",
        }
        response = json_response(
            503 if is_draining else 200, encode(state), {"Cache-Control": "no-store"}
        )
        return response._replace(body=()) if environ["REQUEST_METHOD"] == "HEAD" else response

    def _post(self, environ: Environ, exchange: Exchange) -> WsgiResponse:
        service = self.service
        if environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "Content-Type must be application/json.")
        if not (exchange.may_stream or exchange.may_be_json):
            raise HttpError(406, "Accept must list application/json and text/event-stream.")
        body = exchange.read_body(service.settings.max_frame_bytes)
        try:
            message = decode(body)
        except ValueError:
            raise HttpError(400, "Parse error: not UTF-8 JSON.", code=errors.PARSE_ERROR) from None
        # A long body need not last as long as its call.
        del body
        if type(message) is list and len(message) > _MAX_BATCH_MESSAGES:
            raise HttpError(413, f"Invalid Request: batch exceeds {_MAX_BATCH_MESSAGES} messages.")
        fields = message if type(message) is dict else {}
        method = fields.get("method")
        params = object_at(fields, "params")
        has_session = "HTTP_MCP_SESSION_ID" in environ
        version = environ.get("HTTP_MCP_PROTOCOL_VERSION")
        if is_stateless(service.versions, method, params, has_session, version):
            return self._serve_stateless(message, params, exchange)
        if method in ("initialize", "server/discover"):
            return self._open_session(message, exchange)
        return self._serve_in_session(message, exchange)

    # The stateless era

    def _serve_stateless(self, message: Any, params: Json, exchange: Exchange) -> WsgiResponse:
        caller = exchange.caller
        is_request = type(message) is dict and "id" in message and not why_invalid_request(message)
        if is_request:
            try:
                self._check_stateless(caller.environ, message["method"], params)
            except errors.RpcError as error:
                self.service.report_refusal(error, caller, message["id"], message["method"], params)
                return json_response(400, error_frame(message["id"], error))
        session = Session(self.service, None)
        session.is_stateless = True
        session.key = caller.address or ""
        # In this era, closing the response is how a client cancels.
        exchange.on_close.append(lambda _: session.end())
        if not (is_request and message["method"] == "subscriptions/listen"):
            return self._reply(session, message, exchange)
        self._admit_stream(exchange)
        response = self._reply(session, message, exchange)
        if response.body is not exchange:
            self.capacity.release_stream(exchange)
        return response

    def _check_stateless(self, environ: Environ, method: str, params: Json) -> None:
        """Raise RpcError unless a request's `_meta` is good, and its headers agree with it."""
        meta = object_at(params, "_meta")
        if META_VERSION in meta:
            check_mirror(
                VERSION_HEADER, environ.get("HTTP_MCP_PROTOCOL_VERSION"), meta[META_VERSION]
            )
        Peer.from_meta(meta, self.service.versions)
        check_mirror("Mcp-Method", environ.get("HTTP_MCP_METHOD"), method)
        if method in NAME_HEADER_PARAMETER:
            check_mirror(
                "Mcp-Name", environ.get("HTTP_MCP_NAME"), params.get(NAME_HEADER_PARAMETER[method])
            )

    # The handshake era

    def _open_session(self, message: Json, exchange: Exchange) -> WsgiResponse:
        session = Session(self.service, None)
        # The id goes in a header, so it must be known first whether an extension refuses.
        session.can_hear = False
        exchange.may_stream = False
        response = self._reply(session, message, exchange)
        if exchange.is_complete and session.peer is not None:
            response.headers[SESSION_HEADER] = self.sessions.issue(session.peer, exchange.caller)
        return response

    def _serve_in_session(self, message: Any, exchange: Exchange) -> WsgiResponse:
        session = self._find_session(exchange.caller)
        pass_on = self.sessions.pass_on
        if type(message) is dict and pass_on(session, message, exchange.caller.is_multiprocess):
            return empty_response(202)
        if type(message) is list and message and session.accepts_batches:
            # A part that only another worker could take must not get the whole batch refused.
            message = [m for m in message if not (type(m) is dict and pass_on(session, m, False))]
            if not message:
                return empty_response(202)
        exchange.on_close.append(session.stream_closed)
        return self._reply(session, message, exchange)

    def _find_session(self, caller: HttpCaller) -> HttpSession:
        version = caller.environ.get("HTTP_MCP_PROTOCOL_VERSION")
        if version is not None and version not in REVISIONS:
            spoken = ", ".join(self.service.versions.all)
            raise HttpError(400, f"Unsupported {VERSION_HEADER}. This server speaks {spoken}.")
        return self.sessions.find(caller.environ.get("HTTP_MCP_SESSION_ID"), caller)

    # Both eras

    def _reply(self, session: Session, message: Any, exchange: Exchange) -> WsgiResponse:
        """Give a body to the session, and wait until it is known what kind of response it gets."""
        try:
            receive = session.receive_batch if type(message) is list else session.receive_message
            exchange.expected = receive(message, exchange)
            if not exchange.expected:
                return empty_response(202)
            answer = exchange.wait_for_only_answer()
            if answer is None and not exchange.may_stream:
                return _reply_without_a_stream(exchange)
        except BaseException:
            exchange.close()
            raise
        if answer is None:
            return WsgiResponse(200, dict(_STREAM_HEADERS), exchange)
        code = exchange.error_code
        if code == errors.MISSING_SCOPE and self._resource.verify_token and type(message) is dict:
            scopes = decode(answer)["error"]["data"]["requiredScopes"]
            headers = self._resource.challenge(
                exchange.caller.environ, "insufficient_scope", scopes
            )
            return json_response(403, answer, headers)
        is_http_error = session.is_stateless or code == errors.INVALID_REQUEST
        status = _STATELESS_STATUS.get(code, 200) if is_http_error else 200
        if status == 200 and not exchange.may_be_json:
            event = sse_event(answer)
            headers = {**_STREAM_HEADERS, "Content-Length": str(len(event))}
            return WsgiResponse(200, headers, [event])
        return json_response(status, answer)

    def _admit_stream(self, stream: Exchange, in_place_of: Route | None = None) -> None:
        """Count a listening stream until it closes, or raise HttpError."""
        if not stream.may_stream:
            raise HttpError(406, "To listen, Accept must list text/event-stream.")
        if self._is_draining():
            raise HttpError(503, "The server is shutting down.", {"Retry-After": "1"})
        self.capacity.admit_stream(stream, in_place_of)
        stream.on_close.insert(0, self.capacity.release_stream)

    def _is_draining(self) -> bool:
        stop = self.capacity.wsgi_server.stop_in_progress()
        # The request that uses up a worker's quota must still be served.
        return self.service.scheduler.closing or (stop is not None and not stop.is_recycling)


def _reply_without_a_stream(exchange: Exchange) -> WsgiResponse:
    """Answer a batch, or a request that was cancelled, to a client that accepts only JSON."""
    answers = exchange.wait_for_all_answers()
    exchange.close()
    if not answers:
        return empty_response(202)
    body = answers[0] if exchange.expected == 1 else b"[%b]" % b",".join(answers)
    return json_response(200, body)
