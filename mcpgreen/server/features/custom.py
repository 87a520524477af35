"""A request method of the user's own, from `Server.method`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork
from mcpgreen.schema.results.returns import body_of
from mcpgreen.server.auth.access import Access
from mcpgreen.server.context import Context
from mcpgreen.server.core.request import method_not_found
from mcpgreen.server.features.extensions import as_result
from mcpgreen.server.features.invoke import run_in_frameworks, run_with_options


@dataclass
class CustomMethod:
    """`fn(params, ctx)`, scheduled as a tool with these options would be."""

    fn: Callable[[Json, Context], Any]
    timeout: float | None
    thread: bool
    interrupt: bool
    access: Access | None
    replay: bool = False

    def __call__(self, params: Json, ctx: Context) -> Json:
        if self.access is not None:
            if not self.access.exists_for(ctx):
                raise method_not_found(ctx.method)
            self.access.require_scopes(ctx)
        # A lazy result, such as a QuerySet, is read on the thread that made it.
        return run_with_options(ctx.call, self, lambda: self._run(params, ctx))

    def _call(self, params: Json, ctx: Context) -> Any:
        generation = fork.generation
        try:
            result = self.fn(params, ctx)
        except BaseException as error:
            if fork.generation != generation:
                fork.end_child(error)
            raise
        if fork.generation != generation:
            fork.end_child(None)
        return result

    def _run(self, params: Json, ctx: Context) -> Json:
        run, service = partial(self._call, params, ctx), ctx.call.service

        def convert(value: Any) -> Json:
            return as_result(value if type(value) is dict else body_of(value), service.encoders)

        if not service.frameworks():
            return convert(run())
        return run_in_frameworks(ctx.call, self.fn, params, run, convert)
