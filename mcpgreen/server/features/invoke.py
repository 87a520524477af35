"""The one path by which a tool, a resource, a prompt or a completion is run."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.record import Record
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.plain import encoded
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, ForwardedEntry, Invocation

Run = Callable[[Invocation], Any]
Convert = Callable[[Any, Entry, Invocation], Json]
_COUNTED_HERE = ("resources/read", "prompts/get")


def invoke(
    entry: Entry,
    invocation: Invocation,
    run: Run,
    convert: Convert,
    result_type: type[Record],
) -> Json:
    """Do `run` inside the middleware, as the entry's options ask, and `convert` what it gives.

    Middleware gets a `result_type` from `proceed()`, and may return whatever `run` could.
    """
    call = invocation.context.call
    call.name = entry.name
    if entry.access is not None:
        entry.access.require_scopes(invocation.context)
    # A tool has been counted already, before it could become a task.
    if invocation.method in _COUNTED_HERE and call.service.registry.server.settings.rate_limit:
        check_rates(entry, invocation.context)
    if any(encoders := call.service.encoders):
        convert = partial(with_encoders, encoders, _encode_first, convert)
    middleware = call.service.registry.middleware
    if (call.service.registry.frameworks or call.service.parent) and (
        framed := _in_frameworks(entry, invocation, run, convert)
    ):
        if not middleware:
            return call.perform(entry, lambda: framed(invocation))

        def run(invocation: Invocation) -> Record:
            return result_type.wrap(framed(invocation))

    if middleware:

        def typed(value: Any) -> Record:
            is_typed = type(value) is result_type
            return value if is_typed else result_type.wrap(convert(value, entry, invocation))

        if entry.process or isinstance(entry, ForwardedEntry):
            from mcpgreen.server.core.hookstate import noting_changes

            run = noting_changes(call, run)
        for each in reversed(middleware):
            run = _inside(each, run, typed)
    if not (entry.timeout or entry.thread or entry.interrupt or entry.replay):
        return convert(run(invocation), entry, invocation)
    return call.perform(entry, lambda: convert(run(invocation), entry, invocation))


def check_rates(entry: Entry, ctx: Context) -> None:
    """Count a use of an entry, or raise RateLimited. Few servers need what this imports."""
    from mcpgreen.server.features.ratelimits import spend

    spend(entry, ctx)


def _in_frameworks(
    entry: Entry, invocation: Invocation, run: Run, convert: Convert
) -> Callable[[Invocation], Json] | None:
    """Join `run` and `convert` inside the server's frameworks, if any applies."""
    call = invocation.context.call
    frameworks = call.service.frameworks()
    if not (frameworks and entry.in_frameworks) or invocation.method == "completion/complete":
        return None
    # A mounted Server or a worker process applies them itself, where the function is known.
    if isinstance(entry, ForwardedEntry) or (entry.process and not call.is_inline):
        return None
    from mcpgreen.server.core.frameworks import run_in_frameworks

    return lambda invocation: run_in_frameworks(
        frameworks,
        call,
        getattr(entry, "fn", entry.run),
        invocation.arguments,
        lambda: run(invocation),
        lambda value: convert(value, entry, invocation),
    )


def _encode_first(convert: Convert, value: Any, entry: Entry, invocation: Invocation) -> Json:
    # An encoder may give text, bytes or a block, each of which has its own kind of result.
    return convert(encoded(value), entry, invocation)


def _inside(middleware: Callable[..., Any], run: Run, typed: Callable[[Any], Record]) -> Run:
    def wrapped(invocation: Invocation) -> Any:
        def proceed(changed: Invocation = invocation) -> Record:
            invocation.arguments = changed.arguments
            return typed(run(invocation))

        return middleware(invocation, proceed)

    return wrapped
