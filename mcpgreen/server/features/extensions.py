"""Fits Extensions, and the methods of `Server.method`, to the core.

An extension's methods become `Method`s, and its `wrap` a layer of each call. The core's handlers
take a Call, and those of features and users take `(params, ctx)`.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.lifecycle import TARGET_PARAMETER
from mcpgreen.protocol.messages import as_object
from mcpgreen.rpc.extension import Extension, ExtensionRequest, check_extension, run_chain
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.jsonable import Unencodable, to_jsonable
from mcpgreen.schema.results.return_values import body_of
from mcpgreen.server.auth.access import Access, AccessChecks
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Method, Registry, Resumable
from mcpgreen.server.core.request import method_not_found
from mcpgreen.server.features.function_entry import call_user_code
from mcpgreen.server.features.invoke import run_in_frameworks, run_with_options
from mcpgreen.server.features.sources import Entry

Handler = Callable[[Json, Context], Json]


class JsonHandler:
    """Marks a handler whose result is plain JSON already. The options are those of a `Method`."""

    def __init__(
        self,
        handler: Handler,
        immediate: bool = False,
        find_earlier: Callable[[Call], Resumable | None] | None = None,
    ) -> None:
        self._handler = handler
        self.method = Method(
            lambda call: handler(call.request.params, Context(call)), immediate, find_earlier
        )

    def __call__(self, params: Json, ctx: Context) -> Json:
        return self._handler(params, ctx)


class UserMethod(Entry):
    """A request method that `fn(params, ctx)` serves, with a tool's options but no middleware."""

    def __init__(
        self,
        name: str,
        fn: Callable[[Json, Context], Any],
        timeout: float | None,
        thread: bool,
        interrupt: bool,
        access: Access | None,
    ) -> None:
        super().__init__({"name": name})
        self._fn = fn
        self.timeout = timeout
        self.thread = thread
        self.interrupt = interrupt
        self.access = access

    def handle(self, params: Json, ctx: Context) -> Json:
        """Admit the caller, and return the function's result."""
        if self.access is not None:
            if not self.access.exists_for(ctx):
                raise method_not_found(ctx.method)
            self.access.require_scopes(ctx)

        def convert(value: Any) -> Json:
            return _as_result(value if type(value) is dict else body_of(value), ctx)

        run = partial(call_user_code, self._fn, params, ctx)
        # Converting is part of the job, so a QuerySet is read on the thread that made it.
        job = partial(run_in_frameworks, ctx.call, self._fn, params, run, convert)
        return run_with_options(ctx.call, self, job)


def add_extension(registry: Registry, extension: Extension) -> None:
    """Add an extension to a server, or raise TypeError or ValueError and change nothing."""
    check_extension(extension, registry.extensions)
    registry.extensions.append(extension)
    for name, handler in extension.methods.items():
        if not isinstance(handler, JsonHandler):
            handler = JsonHandler(partial(_call_and_convert, handler))
        registry.methods[name] = handler.method
    if extension.wraps_requests:
        if not registry.wrappers:
            registry.layers.append(_extensions_layer)
        registry.wrappers.append(extension.wrap)


def run_in_extensions(handler: Handler, params: Json, ctx: Context) -> Json:
    """Run `handler` inside each extension's `wrap`, as if the request had these params."""
    call = ctx.call
    request = call.request
    wrappers = call.service.registry.wrappers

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

    shown = ExtensionRequest(request.method, params, ctx)
    return _as_result(run_chain(wrappers, shown, noting_changes(call, handle)), ctx)


def _as_result(value: Any, ctx: Context) -> Json:
    """Convert what a user's method or `wrap` returned. None stands for an empty result."""
    result = {} if value is None else with_encoders(ctx.call.service.encoders, to_jsonable, value)
    if type(result) is not dict:
        raise Unencodable(f"A method must return a dict, not {type(value).__name__}.")
    return result


def _call_and_convert(method: Callable[[Json, Context], Any], params: Json, ctx: Context) -> Json:
    return _as_result(method(params, ctx), ctx)


def _extensions_layer(call: Call, proceed: Callable[[], Json]) -> Json:
    """The one layer of a call in which the `wrap` of every extension runs."""
    params = call.request.params
    if call.request.method in TARGET_PARAMETER and as_object(params.get("arguments")) == {}:
        # An extension expects a dict, however the client spelt an empty one.
        params = {**params, "arguments": {}}
    return run_in_extensions(lambda params, ctx: proceed(), params, Context(call))
