"""Fits an Extension to the core: its methods become `Method`s, and its `wrap` a layer of each call.

The core's handlers take a Call. Those of features and users take `(params, ctx)`.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.lifecycle import TARGET_PARAMETER
from mcpgreen.protocol.messages import as_object
from mcpgreen.rpc.extension import Extension, ExtensionRequest, check_extension, run_chain
from mcpgreen.schema.encoders import Encoders, with_encoders
from mcpgreen.schema.results.plain import Unencodable, to_plain
from mcpgreen.server.auth.access import AccessChecks
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Method, Registry, Resumable

Handler = Callable[[Json, Context], Json]


class JsonHandler:
    """Marks one of our own handlers, which returns plain JSON. The options are a `Method`'s."""

    def __init__(
        self,
        handler: Handler,
        immediate: bool = False,
        find_earlier: Callable[[Call], Resumable | None] | None = None,
    ) -> None:
        self._handler = handler
        self.method = Method(self._handle, immediate, find_earlier)

    def __call__(self, params: Json, ctx: Context) -> Json:
        return self._handler(params, ctx)

    def _handle(self, call: Call) -> Json:
        return self._handler(call.request.params, Context(call))


def add_extension(registry: Registry, extension: Extension) -> None:
    """Add an extension to a server, or raise TypeError or ValueError and change nothing."""
    check_extension(extension, registry.extensions)
    registry.extensions.append(extension)
    for name, handler in extension.methods.items():
        if not isinstance(handler, JsonHandler):
            handler = JsonHandler(partial(_call_users_method, handler))
        registry.methods[name] = handler.method
    for name, on_notification in extension.notifications.items():
        registry.notification_handlers.setdefault(name, []).append(on_notification)
    if extension.wraps_requests:
        if not registry.wrappers:
            registry.layers.append(_extensions_layer)
        registry.wrappers.append(extension.wrap)


def run_in_extensions(handler: Handler, params: Json, ctx: Context) -> Json:
    """Run `handler` inside each extension's `wrap`, as if the request had these params."""
    call = ctx.call
    request = call.request
    wrappers = tuple(call.service.registry.wrappers)

    def handle(params: Json) -> Json:
        request.params = params
        # An `allow` function may have judged other params than these.
        checks = call.get_state(AccessChecks)
        if checks is not None:
            checks.verdicts.clear()
        return handler(params, ctx)

    request.params = params
    if not wrappers:
        return handle(params)
    from mcpgreen.runtime.hookvariables import noting_changes

    asked = ExtensionRequest(request.method, params, ctx)
    result = run_chain(wrappers, asked, noting_changes(call, handle))
    return as_result(result, call.service.encoders)


def as_result(value: Any, encoders: Encoders) -> Json:
    """Convert what a user's method or `wrap` returned. None stands for an empty result."""
    result = {} if value is None else with_encoders(encoders, to_plain, value)
    if type(result) is not dict:
        raise Unencodable(f"A method must return a dict, not {type(value).__name__}.")
    return result


def _call_users_method(method: Callable[[Json, Context], Any], params: Json, ctx: Context) -> Json:
    return as_result(method(params, ctx), ctx.call.service.encoders)


def _extensions_layer(call: Call, proceed: Callable[[], Json]) -> Json:
    params = call.request.params
    if call.request.method in TARGET_PARAMETER and as_object(params.get("arguments")) == {}:
        # An extension expects a dict, however the client spelt an empty one.
        params = {**params, "arguments": {}}
    return run_in_extensions(lambda params, ctx: proceed(), params, Context(call))
