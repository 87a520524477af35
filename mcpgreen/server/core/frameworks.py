"""The Framework: runs a server's functions as a web framework would run its views."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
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

    def before_long_wait(self) -> None:
        """Free what the running call can do without, as it is about to wait for a queued job."""
