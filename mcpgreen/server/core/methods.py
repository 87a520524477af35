"""One row of a server's table of methods."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

from mcpgreen.errors import METHOD_NOT_FOUND, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.encoders import Encoders, with_encoders
from mcpgreen.schema.results.plain import Unencodable, to_plain

# Takes the request's params and its Context, and returns the result.
Handler = Callable[[Json, Any], Json]


@dataclass(eq=False, repr=False)
class Method:
    """A handler that returns plain JSON, and how its requests are scheduled.

    An `immediate` one runs none of the user's code, so it skips the queue. `find_parked(call)`
    sees each stateless request first, and returns the earlier call that it is a retry of, if any.
    """

    handler: Handler
    immediate: bool = False
    find_parked: Callable[[Any], Any] | None = None

    def __call__(self, params: Json, context: Any) -> Json:
        return self.handler(params, context)

    @classmethod
    def of(cls, fn: Callable[[Json, Any], Any]) -> Method:
        """Make a method of a user's function, whose result may need converting."""
        return (
            fn
            if isinstance(fn, Method)
            else cls(lambda params, ctx: as_result(fn(params, ctx), ctx.call.service.encoders))
        )


def as_result(value: Any, encoders: Encoders) -> Json:
    """Convert what a user's method or wrapper returned. None stands for an empty result."""
    result = {} if value is None else with_encoders(encoders, to_plain, value)
    if type(result) is not dict:
        raise Unencodable(f"A method must return a dict, not {type(value).__name__}.")
    return result


def raise_not_found(method: str) -> Json:
    """Refuse a request for a method that is not served."""
    raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method:.100}")
