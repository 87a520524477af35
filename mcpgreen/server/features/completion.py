"""Suggestions for the arguments of prompts and resource templates."""

from __future__ import annotations

from time import monotonic
from typing import Any

from mcpgreen.errors import BUSY, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at, parameter
from mcpgreen.protocol.results import Completion
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime import native
from mcpgreen.runtime.table import BoundedTable
from mcpgreen.schema.results.returns import texts_of
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.extensions import JsonHandler
from mcpgreen.server.features.invoke import invoke
from mcpgreen.server.features.sources import Entry, Invocation

_MOST_VALUES = 100
_MAX_CLIENTS = 10_000


class Completions(Extension):
    """`completion/complete`."""

    def __init__(self, prompts: Catalog[Any], templates: Catalog[Any], resources: Catalog[Any]):
        self.methods = {"completion/complete": JsonHandler(self._complete)}
        self._prompts, self._templates, self._resources = prompts, templates, resources
        self._lock = native.allocate_lock()
        # Each client's token bucket: how many tokens it held, and when.
        self._buckets: BoundedTable[str, tuple[float, float]] = BoundedTable(_MAX_CLIENTS)

    def declare(self, capabilities: Json) -> None:
        if self._prompts.in_use or self._templates.in_use:
            capabilities["completions"] = {}

    def _complete(self, params: Json, ctx: Context) -> Json:
        reference, argument = parameter(params, "ref", dict), parameter(params, "argument", dict)
        name, typed = parameter(argument, "name", str), parameter(argument, "value", str, "")
        request, rate = ctx.call.request, ctx.settings.completion_rate
        if not self._allows(request.identity or request.session.key, rate):
            raise RpcError(BUSY, "Too many completion requests: the rate limit is exceeded.")
        if reference.get("type") == "ref/prompt":
            key = parameter(reference, "name", str)
            entry = self._prompts.find(key, ctx)
        elif reference.get("type") == "ref/resource":
            key = parameter(reference, "uri", str)
            entry = self._templates.find(key, ctx) or self._resources.find(key, ctx, False)
        else:
            raise RpcError(
                INVALID_PARAMS, "Invalid params: ref.type is ref/prompt or ref/resource."
            )
        if entry is None:
            raise RpcError(INVALID_PARAMS, f"Unknown prompt or resource template: {key:.200}")
        given = {**object_at(object_at(params, "context"), "arguments"), name: typed}
        invocation = Invocation("completion/complete", key, given, ctx)
        # The other fields of a mounted server's result, such as `_meta`.
        siblings: Json = {}

        def suggest(invocation: Invocation) -> Any:
            values = entry.complete(invocation, name)
            siblings.update(getattr(values, "siblings", None) or {})
            return values

        completion = invoke(entry, invocation, suggest, _convert, Completion)
        return {**siblings, "completion": completion}

    def _allows(self, client: str, rate: float) -> bool:
        """Count a request against `rate` a second, and as many in one burst. 0 is no limit."""
        with self._lock:
            now, burst = monotonic(), max(rate, 1)
            tokens, then = self._buckets.get(client) or (burst, now)
            tokens = min(burst, tokens + (now - then) * rate)
            self._buckets.put(client, (tokens - 1 if tokens >= 1 else tokens, now))
            return tokens >= 1 or not rate


def _convert(values: Any, entry: Entry, invocation: Invocation) -> Json:
    if isinstance(values, Completion):
        return values.raw
    texts = texts_of(() if values is None else values)
    total = len(texts)
    return {"values": texts[:_MOST_VALUES], "total": total, "hasMore": total > _MOST_VALUES}
