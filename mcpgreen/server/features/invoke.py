"""The one path by which a tool, a resource, a prompt or a completion is run.

From the outside in: the entry's scopes and rate limit, its task, its timeout and thread, the
middleware, the frameworks, and the entry's own code. `invoke` shows the order.
"""

from __future__ import annotations

import contextlib
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.record import Record
from mcpgreen.protocol.tasks import require_tasks
from mcpgreen.rpc.extension import run_layers
from mcpgreen.runtime.databases.ledger import run_with_ledger
from mcpgreen.runtime.waiting import Outcome
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.jsonable import apply_encoders
from mcpgreen.server.core.call import Call
from mcpgreen.server.features.errors import explain_now
from mcpgreen.server.features.function_entry import function_of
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


def invoke(
    entry: Entry, invocation: Invocation, run: Run, convert: Convert, result_type: type[Record]
) -> Json:
    """Check scopes and rate limits, then run an entry as its task, timeout and thread ask.

    Raises MissingScope or RateLimited before any of the user's code has run.
    """
    ctx = invocation.context
    call = ctx.call
    if entry.access is not None:
        entry.access.require_scopes(ctx)
    if entry.rate_limit or call.service.registry.server.settings.rate_limit:
        from mcpgreen.server.features.ratelimits import check_rate_limits

        check_rate_limits(entry, ctx)
    if entry.task in (True, "required") and invocation.method == "tools/call":
        if entry.task == "required" and not call.is_inline:
            require_tasks(ctx.revision, ctx.client_capabilities)
        ctx.become_task()
    # Not earlier, since a call that fails with no name is recorded as refused.
    call.name = entry.name
    if not (entry.timeout or entry.thread or entry.interrupt or entry.replay):
        return run_in_middleware(entry, invocation, run, convert, result_type)
    job = partial(run_in_middleware, entry, invocation, run, convert, result_type)
    return run_with_options(call, entry, job)


def run_with_options(call: Call, entry: Entry, job: Callable[[], T]) -> T:
    """Run `job` as the entry's `replay`, `timeout`, `thread` and `interrupt` ask."""
    retries = call.get_state(Retries)
    if retries is not None:
        retries.replays = entry.replay
    if entry.timeout:
        call.set_timeout(entry.timeout)
    if entry.thread and call.service.reactor.is_cooperative and not call.is_inline:
        call.interrupt = False
        return _run_on_a_thread(call, job)
    call.interrupt = entry.interrupt
    return job()


def run_in_middleware(
    entry: Entry, invocation: Invocation, run: Run, convert: Convert, result_type: type[Record]
) -> Json:
    """Do `run` inside the middleware and the frameworks, and `convert` what it gives.

    Middleware gets a `result_type` from `proceed()`, and may return whatever `run` could.
    """
    service = invocation.context.call.service
    if any(service.encoders):
        convert = partial(with_encoders, service.encoders, _encode_and_convert, convert)
    # A mounted server has the frameworks of its parents too.
    registry, parent = service.registry, service.parent
    if registry.middleware or registry.frameworks or (parent and parent.frameworks()):
        return _run_in_layers(entry, invocation, run, convert, result_type)
    return convert(run(invocation), entry, invocation)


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

    def framework_layer(framework: Framework, _: None, proceed: Callable[[], None]) -> None:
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
            raise _Rollback

    with contextlib.suppress(_Rollback):
        run_layers([partial(framework_layer, each) for each in frameworks], None, run_view)
    return result


def run_in_arounds_again(call: Call, values: Values, job: Callable[[], T]) -> T:
    """On a thread or in a worker, run `job` inside the `around` hooks of the call's servers.

    Inside each server's hooks it has the `values` that middleware and extensions have set.
    """
    if call.service.parent is None and not values:
        return call.service.run_in_arounds(job)
    job = partial(call.run_in_service, call.service, job)
    for service in reversed(call.service.lineage()):
        if values:
            from mcpgreen.runtime.hookvariables import run_with_values

            job = partial(run_with_values, values, job)
        job = partial(call.run_in_service, service, partial(service.run_in_arounds, job))
    return job()


class _Rollback(Exception):
    """Makes the frameworks roll back when a function has returned an error, or returned late."""


def _run_in_layers(
    entry: Entry, invocation: Invocation, run: Run, convert: Convert, result_type: type[Record]
) -> Json:
    """Do `run_in_middleware` for a server that may have middleware or frameworks."""
    call = invocation.context.call
    service = call.service
    middleware = service.registry.middleware

    def to_json(value: Any) -> Json:
        return convert(value, entry, invocation)

    def run_as_view() -> Json:
        job = partial(run, invocation)
        return run_in_frameworks(call, function_of(entry), invocation.arguments, job, to_json)

    def middleware_layer(hook: Callable[..., Any], _: None, proceed: Callable[[], Any]) -> Any:
        def proceed_with(changed: Invocation = invocation) -> Any:
            invocation.arguments = changed.arguments
            value = proceed()
            return value if type(value) is result_type else result_type.wrap(to_json(value))

        return hook(invocation, proceed_with)

    is_view = (service.registry.frameworks or service.parent) and _has_frameworks(entry, invocation)
    if not middleware:
        return run_as_view() if is_view else to_json(run(invocation))
    innermost: Run = (lambda _: result_type.wrap(run_as_view())) if is_view else run
    if entry.process or isinstance(entry, ForwardedEntry):
        # The function may run on a thread or in a worker, which needs what the middleware has set.
        from mcpgreen.runtime.hookvariables import noting_changes

        innermost = noting_changes(call, innermost)
    layers = [partial(middleware_layer, hook) for hook in middleware]
    return to_json(run_layers(layers, None, partial(innermost, invocation)))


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
    """Whether this server is to run this use of an entry as a framework's view."""
    call = invocation.context.call
    applies = entry.in_frameworks and invocation.method != "completion/complete"
    # A mounted Server or a worker process applies them itself, where the function is known.
    runs_elsewhere = isinstance(entry, ForwardedEntry) or (entry.process and not call.is_inline)
    return applies and not runs_elsewhere and bool(call.service.frameworks())


def _encode_and_convert(convert: Convert, value: Any, entry: Entry, invocation: Invocation) -> Json:
    # An encoder may give text, bytes or a block, each of which has its own kind of result.
    return convert(apply_encoders(value), entry, invocation)
