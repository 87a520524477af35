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
from mcpgreen.errors import Cancelled, RequestCancelled, RequestTimeout, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import TRACE_KEYS, drop_none, object_at, uri_to_show
from mcpgreen.rpc.extension import Extension, ExtensionRequest
from mcpgreen.runtime.extras import require
from mcpgreen.runtime.scope import current_scope
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.request import trace_fields
from mcpgreen.server.records.record import CallRecord

require("opentelemetry", "Tracing", "otel")

from opentelemetry import context, metrics, propagate, trace  # noqa: E402

__all__ = ["install"]

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_NAMES = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
# A metric must not have these as labels, since they can take any number of values.
_ONLY_FOR_SPANS = ("jsonrpc.request.id", "mcp.resource.uri", "client.address", "mcpgreen.reference")
_LONGEST = 300
_FLUSH_MILLISECONDS = 1000
_installed: weakref.WeakKeyDictionary[Any, _Recorder] = weakref.WeakKeyDictionary()


def install(target: Any, *, tracer_provider: Any = None, meter_provider: Any = None) -> None:
    """Make spans and metrics for a Server or a Client. By default they go to the global providers.

    A second call for the same one does nothing.
    """
    if not hasattr(target, "add_extension"):
        raise TypeError(f"Expected a Server or a Client, not {type(target).__name__}.")
    if target in _installed:
        return
    end = "server" if isinstance(target, Server) else "client"
    recorder = _installed[target] = _Recorder(end, tracer_provider, meter_provider)
    if isinstance(target, Server):
        # First, so that what the other hooks do is inside the span.
        target.registry.arounds.insert(0, _in_span)
        target.lifespan(_flushing)
        target.add_record_reader(recorder.end_server_span)
    else:
        target.add_extension(Extension(wrap=recorder.in_client_span))


def has_an_sdk() -> bool:
    """Whether the program has set a global tracer provider."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


class _ServerSpan(NamedTuple):
    """The span of one request, which its CallRecord holds."""

    recorder: _Recorder
    span: trace.Span
    attributes: Json


class _Recorder:
    def __init__(self, end: str, tracer_provider: Any, meter_provider: Any) -> None:
        self.providers = (tracer_provider, meter_provider)
        self._tracer = trace.get_tracer("mcpgreen", tracer_provider=tracer_provider)
        self._durations = metrics.get_meter("mcpgreen", "", meter_provider).create_histogram(
            f"mcp.{end}.operation.duration",
            "s",
            "How long an MCP request took.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )

    def start_server_span(self, record: CallRecord) -> _ServerSpan:
        call, address = record.call, record.remote_address
        attributes = _attributes(record.method, record.params) | drop_none(
            **{
                "jsonrpc.request.id": None if record.request_id is None else str(record.request_id),
                "mcp.protocol.version": call and call.request.peer.revision.version,
                "client.address": address,
            }
        )
        attributes |= _transport(record.caller is not None and record.caller.is_http)
        parent = _extracted(trace_fields(record.params, record.caller))
        span = self._tracer.start_span(
            _span_name(attributes),
            parent,
            trace.SpanKind.SERVER,
            attributes,
            start_time=_clock_at(record.began),
        )
        started = _ServerSpan(self, span, attributes)
        record.set_state(_ServerSpan, started)
        return started

    def end_server_span(self, record: CallRecord) -> None:
        owner, span, attributes = record.get_state(_ServerSpan) or self.start_server_span(record)
        if owner is not self:
            return
        if record.outcome != "ok":
            is_ours = record.outcome in ("timeout", "cancelled")
            attributes |= _failure(record.outcome if is_ours else "tool_error", record.error_code)
            attributes |= drop_none(**{"mcpgreen.reference": record.reference})
        is_known = True
        if not _names_something(record):
            # Anyone can make up names, and each would start a series of its own.
            is_known = record.method in record.service.registry.methods
            attributes = {k: v for k, v in attributes.items() if k not in _NAMES.values()}
        self._end(span, attributes, record.began, record.duration, is_known)

    def in_client_span(self, request: ExtensionRequest, proceed: Callable[[], Json]) -> Json:
        meta, is_in_a_trace = object_at(request.params, "_meta"), _is_in_a_trace()
        if request.method.startswith("tasks/") and not is_in_a_trace:
            # The client asks about a task on a timer, inside the span of its call.
            return proceed()
        attributes, began = _attributes(request.method, request.params), time.monotonic()
        if (session := request.client and request.client.connector.session) is not None:
            attributes |= _transport(session.connection.per_request)
        scope = current_scope.get()
        given = {**(scope.trace_context() if scope else {}), **meta}
        parent = context.get_current() if is_in_a_trace else _extracted(given)
        span = self._tracer.start_span(
            _span_name(attributes), parent, trace.SpanKind.CLIENT, attributes
        )
        try:
            with _attached(trace.set_span_in_context(span, parent)):
                request.params = _with_the_trace(request.params)
                result = proceed()
            if result.get("isError"):
                attributes |= _failure("tool_error")
            return result
        except BaseException as error:
            attributes |= _failure(
                _kind_of(error), error.code if isinstance(error, RpcError) else None
            )
            raise
        finally:
            self._end(span, attributes, began, time.monotonic() - began)

    def _end(
        self,
        span: trace.Span,
        attributes: Json,
        began: float,
        seconds: float,
        is_known: bool = True,
    ) -> None:
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(_clock_at(began + seconds))
        labels = {k: v for k, v in attributes.items() if k not in _ONLY_FOR_SPANS}
        if not is_known:
            labels["mcp.method.name"] = "_OTHER"
        self._durations.record(seconds, labels)


@contextlib.contextmanager
def _in_span() -> Iterator[None]:
    """An `around` hook. It is also entered for a mount, on a thread, and in a worker process."""
    call = current_scope.get()
    if not isinstance(call, Call):
        yield
        return
    record = call.observer
    if not isinstance(record, CallRecord) or record.get_state(_ServerSpan) is not None:
        record = None
    if _is_in_a_trace() and record is None:
        yield
        return
    parent = _extracted(call.trace_context())
    if record is not None:
        span = _installed[call.service.registry.server].start_server_span(record).span
        parent = trace.set_span_in_context(span, parent)
    with _attached(parent):
        # Mounted clients and worker processes take the trace from here.
        call.request.params = _with_the_trace(call.request.params)
        yield


def _flushing() -> Iterator[None]:
    """A lifespan. A process that is being stopped may never reach the SDK's own exit hook."""
    try:
        yield
    finally:
        # In a worker process `_installed` may be empty, and the global ones are all there is.
        given = [each for recorder in list(_installed.values()) for each in recorder.providers]
        providers = (trace.get_tracer_provider(), metrics.get_meter_provider(), *given)
        for provider in dict.fromkeys(providers):
            if flush := getattr(provider, "force_flush", None):
                flush(_FLUSH_MILLISECONDS)


@contextlib.contextmanager
def _attached(current: context.Context) -> Iterator[None]:
    token = context.attach(current)
    try:
        yield
    finally:
        context.detach(token)


def _names_something(record: CallRecord) -> bool:
    """False for a request that ended before its name was looked up, or whose name was not found."""
    call = record.call
    if record.outcome == "refused":
        return record.tool is not None
    return record.outcome != "cancelled" or bool(call and call.name)


def _is_in_a_trace() -> bool:
    return trace.get_current_span().get_span_context().is_valid


def _extracted(fields: Mapping[str, Any]) -> context.Context:
    carrier = {key: fields[key] for key in TRACE_KEYS if type(fields.get(key)) is str}
    return propagate.extract(carrier, context.Context())


def _with_the_trace(params: Json) -> Json:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return {**params, "_meta": {**object_at(params, "_meta"), **carrier}} if carrier else params


def _attributes(method: str, params: Json) -> Json:
    attributes = {"mcp.method.name": method[:_LONGEST] or "_OTHER"}
    if method in _NAMES and type(name := params.get("name")) is str:
        attributes[_NAMES[method]] = name[:_LONGEST]
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if method.startswith("resources/") and type(uri := params.get("uri")) is str:
        attributes["mcp.resource.uri"] = uri_to_show(uri)[:_LONGEST]
    return attributes


def _span_name(attributes: Json) -> str:
    names = (attributes.get(key) for key in ("mcp.method.name", *_NAMES.values()))
    return " ".join(filter(None, names))


def _transport(is_http: bool) -> Json:
    if is_http:
        return {"network.transport": "tcp", "network.protocol.name": "http"}
    return {"network.transport": "pipe"}


def _failure(kind: str, code: int | None = None) -> Json:
    if code is None:
        return {"error.type": kind}
    return {"error.type": str(code), "rpc.response.status_code": str(code)}


def _kind_of(error: BaseException) -> str:
    if isinstance(error, RequestTimeout):
        return "timeout"
    is_cancelled = isinstance(error, (Cancelled, RequestCancelled))
    return "cancelled" if is_cancelled else type(error).__name__


def _clock_at(moment: float) -> int:
    return time.time_ns() - int((time.monotonic() - moment) * 1e9)
