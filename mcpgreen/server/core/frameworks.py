"""The Framework: runs a server's functions as a web framework would run its views."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.databases.ledger import current_ledger
from mcpgreen.runtime.scope import current_scope
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.plain import to_plain
from mcpgreen.schema.results.responses import WebResult


class Framework:
    """Says how a web framework treats a view. Subclass it, and pass one to `Server.add_framework`.

    It applies to the function of each tool, resource, prompt and method, inside any middleware,
    on that function's own greenlet or thread. Of two that are equal, only the first applies.
    """

    # Whether the framework's code is written for requests that overlap. If so, exposed code does.
    is_concurrent = False

    def enclose(
        self, function: Callable[..., Any], arguments: Json
    ) -> contextlib.AbstractContextManager[Any]:
        """Return what to enter while `function` runs and its result is converted.

        It is left by an exception unless the call succeeds, so a transaction rolls back after an
        `isError` result, a cancellation or a timeout too.
        """
        return contextlib.nullcontext()

    def adapt_result(self, function: Callable[..., Any], value: Any) -> Any:
        """Return what to send in place of the `value` that `function` returned."""
        return value

    def explain_error(self, error: Exception) -> WebResult | None:
        """Return what a web user would be shown for `error`, or None to keep it private.

        One with a status of 500 or more stays private too.
        """
        return None


def as_json(value: Any) -> Any:
    """Return a value as plain data, converted as the running call's result would be."""
    call: Any = current_scope.get()
    return with_encoders(call.service.encoders, to_plain, value)


def expect_commits() -> None:
    """Fail the running call if its uncommitted writes are dropped, as by a framework's teardown."""
    if (ledger := current_ledger()) is not None:
        ledger.expect_commits()


class _NoSuccess(Exception):
    """The function returned, but its result is an error or is no longer wanted."""


def run_in_frameworks(
    frameworks: Sequence[Framework],
    call: Any,
    function: Callable[..., Any],
    arguments: Json,
    run: Callable[[], Any],
    convert: Callable[[Any], Json],
) -> Json:
    """Return `convert(run())`, where `run` calls `function` on behalf of `call`."""
    result: Json = {}
    with contextlib.suppress(_NoSuccess), contextlib.ExitStack() as stack:
        for framework in frameworks:
            stack.enter_context(framework.enclose(function, arguments))
        try:
            value = run()
            for framework in frameworks:
                value = framework.adapt_result(function, value)
            result = convert(value)
        except Exception as error:
            # An app's error handlers must run inside the contexts entered above. Middleware and
            # `around` hooks still get the original exception.
            call.explain_now(error)
            raise
        if not call.is_success(result):
            raise _NoSuccess
    return result
