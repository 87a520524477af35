"""The one path by which a tool, a resource, a prompt or a completion is run.

From the outside in: the entry's scopes and rate limit, its timeout and thread, the middleware, the
frameworks, and the entry's own code.
"""

from __future__ import annotations

import contextlib
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Protocol, TypeVar

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.record import Record
from mcpgreen.rpc.extension import run_layers
from mcpgreen.runtime.databases.ledger import run_with_ledger
from mcpgreen.runtime.waiting import Outcome
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.plain import encoded
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.features.errors import explain_now
from mcpgreen.server.features.sources import Entry, ForwardedEntry, Invocation
from mcpgreen.server.questions.retries import Retries

if TYPE_CHECKING:
    from mcpgreen.runtime.hookvariables import Values
    from mcpgreen.server.core.frameworks import Framework

T = TypeVar("T")
# Runs an entry's own code, and gives what that returns.
Run = Callable[[Invocation], Any]
# Makes the method's result of what `Run` gave.
Convert = Callable[[Any, Entry, Invocation], Json]

# A tool is counted earlier, before it can become a task.
_COUNTED_HERE = ("resources/read", "prompts/get")


class RunOptions(Protocol):
    """The options of an entry or a method that say how it is run."""

    timeout: float | None
    thread: bool
    interrupt: bool
    replay: bool


def invoke(
    entry: Entry, invocation: Invocation, run: Run, convert: Convert, result_type: type[Record]
) -> Json:
    """Admit the caller, and do `run_in_middleware` as the entry's options ask."""
    ctx = invocation.context
    call = ctx.call
    call.name = entry.name
    if entry.access is not None:
        entry.access.require_scopes(ctx)
    if invocation.method in _COUNTED_HERE and ctx.server.settings.rate_limit:
        check_rate_limits(entry, ctx)
    if not (entry.timeout or entry.thread or entry.interrupt or entry.replay):
        return run_in_middleware(entry, invocation, run, convert, result_type)
    job = partial(run_in_middleware, entry, invocation, run, convert, result_type)
    return run_with_options(call, entry, job)


def check_rate_limits(entry: Entry, ctx: Context) -> None:
    """Count a use of an entry, or raise RateLimited. Few servers need what this imports."""
    from mcpgreen.server.features.ratelimits import spend

    spend(entry, ctx)


def run_with_options(call: Call, options: RunOptions, job: Callable[[], T]) -> T:
    """Run `job` with the timeout that `options` ask for, and on a thread if they ask for one."""
    retries = call.get_state(Retries)
    if retries is not None:
        retries.replays = options.replay
    if options.timeout:
        call.set_timeout(options.timeout)
    if options.thread and call.service.reactor.green and not call.is_inline:
        call.interrupt = False
        return _run_on_a_thread(call, job)
    call.interrupt = options.interrupt
    return job()


def run_in_middleware(
    entry: Entry, invocation: Invocation, run: Run, convert: Convert, result_type: type[Record]
) -> Json:
    """Do `run` inside the middleware and the frameworks, and `convert` what it gives.

    Middleware gets a `result_type` from `proceed()`, and may return whatever `run` could.
    """
    call = invocation.context.call
    service = call.service
    if any(service.encoders):
        convert = partial(with_encoders, service.encoders, _encode_first, convert)
    middleware = service.registry.middleware
    is_framed = False
    if service.registry.frameworks or service.parent:
        is_framed = _has_frameworks(entry, invocation)
    if not (middleware or is_framed):
        return convert(run(invocation), entry, invocation)

    def to_json(value: Any) -> Json:
        return convert(value, entry, invocation)

    def run_entry(invocation: Invocation) -> Any:
        if not is_framed:
            return run(invocation)
        job = partial(run, invocation)
        result = run_in_frameworks(call, entry.function, invocation.arguments, job, to_json)
        return result_type.wrap(result) if middleware else result

    if not middleware:
        framed: Json = run_entry(invocation)
        return framed

    def middleware_layer(hook: Callable[..., Any], _: object, proceed: Callable[[], Any]) -> Any:
        def proceed_with(changed: Invocation = invocation) -> Any:
            invocation.arguments = changed.arguments
            value = proceed()
            return value if type(value) is result_type else result_type.wrap(to_json(value))

        return hook(invocation, proceed_with)

    innermost: Run = run_entry
    if entry.process or isinstance(entry, ForwardedEntry):
        from mcpgreen.runtime.hookvariables import noting_changes

        innermost = noting_changes(call, run_entry)
    layers = [partial(middleware_layer, hook) for hook in middleware]
    return to_json(run_layers(layers, None, partial(innermost, invocation)))


def run_in_frameworks(
    call: Call,
    function: Callable[..., Any],
    arguments: Json,
    run: Callable[[], Any],
    convert: Callable[[Any], Json],
) -> Json:
    """Return `convert(run())`, where `run` calls `function`, as the frameworks would run a view."""
    frameworks = call.service.frameworks()
    result: Json = {}

    def framework_layer(framework: Framework, _: object, proceed: Callable[[], None]) -> None:
        with framework.enclose(function, arguments):
            proceed()

    def run_view() -> None:
        nonlocal result
        try:
            value = run()
            for framework in frameworks:
                value = framework.adapt_result(function, value)
            result = convert(value)
        except Exception as error:
            # An app's error handlers must run inside the frameworks' contexts. Middleware and
            # `around` hooks still get the original exception.
            explain_now(call, error)
            raise
        if not call.is_success(result):
            raise _Unsuccessful

    with contextlib.suppress(_Unsuccessful):
        run_layers([partial(framework_layer, each) for each in frameworks], None, run_view)
    return result


def run_in_arounds_again(call: Call, values: Values, job: Callable[[], T]) -> T:
    """On a thread or in a worker, run `job` inside the `around` hooks of the call's servers.

    Inside each server's hooks it has the `values` that middleware and extensions have set.
    """
    job = partial(call.run_in_service, call.service, job)
    for service in reversed(call.service.lineage()):
        if values:
            from mcpgreen.runtime.hookvariables import run_with_values

            job = partial(run_with_values, values, job)
        job = partial(call.run_in_service, service, partial(service.run_in_arounds, job))
    return job()


class _Unsuccessful(Exception):
    """Rolls a framework back: the function returned, but an error, or too late."""


def _run_on_a_thread(call: Call, job: Callable[[], T]) -> T:
    values: Values = {}
    if call.hook_variables:
        from mcpgreen.runtime.hookvariables import values_set_by_hooks

        values = values_set_by_hooks(call)

    def on_thread() -> T:
        call.check()
        return run_with_ledger(partial(run_in_arounds_again, call, values, job), call)

    outcome: Outcome[T] = Outcome()
    run = partial(copy_context().run, outcome.capture, on_thread)
    call.service.scheduler.pool.submit(run, owner=call.caller_key)
    return outcome.get()


def _has_frameworks(entry: Entry, invocation: Invocation) -> bool:
    """Whether a framework applies to this use of an entry, here."""
    call = invocation.context.call
    if not entry.in_frameworks or invocation.method == "completion/complete":
        return False
    # A mounted Server or a worker process applies them itself, where the function is known.
    if isinstance(entry, ForwardedEntry) or (entry.process and not call.is_inline):
        return False
    return bool(call.service.frameworks())


def _encode_first(convert: Convert, value: Any, entry: Entry, invocation: Invocation) -> Json:
    # An encoder may give text, bytes or a block, each of which has its own kind of result.
    return convert(encoded(value), entry, invocation)
