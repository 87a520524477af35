"""OpenTelemetry spans and duration metrics, by its semantic conventions for MCP.

A server's span begins in the call's own greenlet or thread, and ends with the request's record, so
that it has the outcome that the client got. Arguments, results and errors' messages are left out.
"""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Callable, NamedTuple

from mcpgreen.app import Server
from mcpgreen.client.client import Client
from mcpgreen.client.core.sending import SendRecord
from mcpgreen.errors import Cancelled, RequestCancelled, RequestTimeout, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import TRACE_KEYS, drop_none, object_at, redact_uri
from mcpgreen.rpc.extension import Extension, ExtensionRequest
from mcpgreen.runtime.libraries import require
from mcpgreen.runtime.scope import current_scope
from mcpgreen.server.context import current_context
from mcpgreen.server.records.record import CallRecord
from mcpgreen.server.seam import Call

require("opentelemetry", "Tracing", "otel")

from opentelemetry import context, metrics, propagate, trace  # noqa: E402

__all__ = ["install"]

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
# By method, the attribute for the name that it asks for.
_NAME_ATTRIBUTES = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
# A metric must not have these as labels, since they can take any number of values.
_ONLY_FOR_SPANS = (
    "jsonrpc.request.id",
    "mcp.resource.uri",
    "client.address",
    "mcpgreen.reference",
)
_MAX_LENGTH = 300
_FLUSH_MILLISECONDS = 1000
_installed: weakref.WeakKeyDictionary[Server | Client, _Instruments] = weakref.WeakKeyDictionary()


def install(
    target: Server | Client, *, tracer_provider: Any = None, meter_provider: Any = None
) -> None:
    """Make spans and metrics for a Server or a Client. By default they go to the global providers.

    A second call for the same one does nothing.
    """
    if not isinstance(target, (Server, Client)):
        raise TypeError(f"Expected a Server or a Client, not {type(target).__name__}.")
    if target in _installed:
        return
    side = "server" if isinstance(target, Server) else "client"
    instruments = _installed[target] = _Instruments(side, tracer_provider, meter_provider)
    if isinstance(target, Server):
        # First, so that what the other hooks do is inside the span.
        target.registry.arounds.insert(0, _in_server_span)
        target.lifespan(_flush_on_exit)
        target.internals.add_record_reader(instruments.end_server_span)
    else:
        target.add_extension(Extension(wrap=instruments.in_client_span))


def has_an_sdk() -> bool:
    """Whether the program has set a global tracer provider."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


class _ServerSpan(NamedTuple):
    """The span of one request, which its CallRecord holds as state."""

    instruments: _Instruments
    span: trace.Span
    attributes: Json


class _Instruments:
    """The tracer and the histogram of one server or client."""

    def __init__(self, side: str, tracer_provider: Any, meter_provider: Any) -> None:
        self.providers = (tracer_provider, meter_provider)
        self._tracer = trace.get_tracer("mcpgreen", tracer_provider=tracer_provider)
        self._durations = metrics.get_meter("mcpgreen", "", meter_provider).create_histogram(
            f"mcp.{side}.operation.duration",
            "s",
            "How long an MCP request took.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )

    def start_server_span(self, record: CallRecord) -> _ServerSpan:
        """Start a request's span, as of the time when the request arrived."""
        optional = {
            "jsonrpc.request.id": None if record.request_id is None else str(record.request_id),
            "mcp.protocol.version": record.protocol_version,
        }
        attributes = _request_attributes(record.method, record.params) | drop_none(**optional)
        attributes |= _caller_attributes(record)
        span = self._tracer.start_span(
            _span_name(attributes),
            _extract(record.parent_trace()),
            trace.SpanKind.SERVER,
            attributes,
            start_time=_to_epoch_ns(record.began),
        )
        return record.ensure_state(_ServerSpan, self, span, attributes)

    def end_server_span(self, record: CallRecord) -> None:
        """End a request's span. One that reached no handler is started here too."""
        maker, span, attributes = record.get_state(_ServerSpan) or self.start_server_span(record)
        if maker is not self:
            # This server is mounted on the one whose span it is.
            return
        if record.outcome != "ok":
            kind = record.outcome if record.outcome in ("timeout", "cancelled") else "tool_error"
            attributes |= _error_attributes(kind, record.error_code)
            attributes |= drop_none(**{"mcpgreen.reference": record.reference})
        labels = _end_span(span, attributes, record.began + record.duration)
        if not record.is_name_known():
            # Anyone can make up names, and each would start a series of its own.
            labels = {k: v for k, v in labels.items() if k not in _NAME_ATTRIBUTES.values()}
            if not record.is_method_known():
                labels["mcp.method.name"] = "_OTHER"
        self._durations.record(record.duration, labels)

    def in_client_span(self, request: ExtensionRequest, proceed: Callable[[], Json]) -> Json:
        """Send a client's request inside a span, as an extension's `wrap`."""
        if _is_in_a_trace():
            parent = context.get_current()
        elif request.method.startswith("tasks/"):
            # The client asks about a task on a timer, inside the span of its call.
            return proceed()
        else:
            scope = current_scope.get()
            inherited = scope.trace_context() if scope else {}
            parent = _extract({**inherited, **object_at(request.params, "_meta")})
        began = time.monotonic()
        attributes = _request_attributes(request.method, request.params)
        sending = SendRecord(request)
        span = self._tracer.start_span(
            _span_name(attributes), parent, trace.SpanKind.CLIENT, attributes
        )
        try:
            with _attached(trace.set_span_in_context(span, parent)):
                request.params = _inject(request.params)
                result = sending.observe(proceed)
            if result.get("isError"):
                attributes |= _error_attributes("tool_error")
            return result
        except BaseException as error:
            code = error.code if isinstance(error, RpcError) else None
            attributes |= _error_attributes(_error_kind(error), code)
            raise
        finally:
            ended = time.monotonic()
            attributes |= _sending_attributes(sending)
            self._durations.record(ended - began, _end_span(span, attributes, ended))


@contextlib.contextmanager
def _in_server_span() -> Iterator[None]:
    """An `around` hook that makes the request's span current, and starts it on its first entry.

    It is entered again for a mount, on a thread, and in a worker process. It is a plain function,
    so that a worker can import it.
    """
    call = current_scope.get()
    if not isinstance(call, Call):
        yield
        return
    record = call.observer
    parent = _extract(call.trace_context())
    if isinstance(record, CallRecord) and record.get_state(_ServerSpan) is None:
        span = _installed[current_context().server].start_server_span(record).span
        parent = trace.set_span_in_context(span, parent)
    elif _is_in_a_trace():
        yield
        return
    with _attached(parent):
        # Mounted clients and worker processes take the trace from here.
        call.request.params = _inject(call.request.params)
        yield


def _flush_on_exit() -> Iterator[None]:
    """A lifespan. A process that is being stopped may never reach the SDK's own exit hook."""
    try:
        yield
    finally:
        # In a worker process `_installed` may be empty, and the global ones are all there is.
        providers = [trace.get_tracer_provider(), metrics.get_meter_provider()]
        for instruments in list(_installed.values()):
            providers += instruments.providers
        for provider in dict.fromkeys(providers):
            if hasattr(provider, "force_flush"):
                provider.force_flush(_FLUSH_MILLISECONDS)


def _end_span(span: trace.Span, attributes: Json, ended_at: float) -> Json:
    """End a span with these attributes, and return those of them that a metric may have."""
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(trace.StatusCode.ERROR)
    span.end(_to_epoch_ns(ended_at))
    return {k: v for k, v in attributes.items() if k not in _ONLY_FOR_SPANS}


@contextlib.contextmanager
def _attached(current: context.Context) -> Iterator[None]:
    token = context.attach(current)
    try:
        yield
    finally:
        context.detach(token)


def _is_in_a_trace() -> bool:
    return trace.get_current_span().get_span_context().is_valid


def _extract(fields: Mapping[str, Any]) -> context.Context:
    """Return the trace that the fields of a `_meta` name."""
    carrier = {key: fields[key] for key in TRACE_KEYS if type(fields.get(key)) is str}
    return propagate.extract(carrier, context.Context())


def _inject(params: Json) -> Json:
    """Return a request's params with the current trace in their `_meta`."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return {**params, "_meta": {**object_at(params, "_meta"), **carrier}} if carrier else params


def _request_attributes(method: str, params: Json) -> Json:
    attributes = {"mcp.method.name": method[:_MAX_LENGTH] or "_OTHER"}
    if method in _NAME_ATTRIBUTES and type(params.get("name")) is str:
        attributes[_NAME_ATTRIBUTES[method]] = params["name"][:_MAX_LENGTH]
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if method.startswith("resources/") and type(params.get("uri")) is str:
        attributes["mcp.resource.uri"] = redact_uri(params["uri"])[:_MAX_LENGTH]
    return attributes


def _caller_attributes(record: CallRecord) -> Json:
    caller = record.caller
    if caller is None or not caller.is_http:
        return {"network.transport": "pipe"}
    address = {"client.address": caller.address} if caller.address else {}
    return {"network.transport": "tcp", "network.protocol.name": "http", **address}


def _sending_attributes(sending: SendRecord) -> Json:
    attributes: Json = {
        "jsonrpc.request.id": None if sending.request_id is None else str(sending.request_id),
        "mcp.protocol.version": sending.protocol_version,
    }
    connection = sending.connection
    if connection is not None:
        attributes["server.address"], attributes["server.port"] = connection.server_address()
        attributes["network.transport"] = connection.network_transport
        if connection.network_transport == "tcp":
            attributes["network.protocol.name"] = "http"
    return drop_none(**attributes)


def _error_attributes(kind: str, code: int | None = None) -> Json:
    if code is None:
        return {"error.type": kind}
    return {"error.type": str(code), "rpc.response.status_code": str(code)}


def _error_kind(error: BaseException) -> str:
    if isinstance(error, RequestTimeout):
        return "timeout"
    return "cancelled" if isinstance(error, (Cancelled, RequestCancelled)) else type(error).__name__


def _span_name(attributes: Json) -> str:
    keys = ("mcp.method.name", *_NAME_ATTRIBUTES.values())
    return " ".join(attributes[key] for key in keys if attributes.get(key))


def _to_epoch_ns(moment: float) -> int:
    """Convert a reading of `time.monotonic` to OpenTelemetry's clock."""
    return time.time_ns() - int((time.monotonic() - moment) * 1e9)
