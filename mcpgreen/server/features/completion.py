"""`completion/complete`: suggestions for the arguments of prompts and resource templates."""

from __future__ import annotations

from time import monotonic
from typing import Any

from mcpgreen.errors import BUSY, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at, parameter
from mcpgreen.protocol.results import Completion
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.schema.results.jsonable import items_of
from mcpgreen.schema.results.return_values import texts_of
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.extensions import JsonHandler
from mcpgreen.server.features.invoke import invoke
from mcpgreen.server.features.prompts import Prompt
from mcpgreen.server.features.resources import Resource, ResourceTemplate
from mcpgreen.server.features.sources import Entry, Invocation

_MAX_VALUES = 100
_MAX_CLIENTS = 10_000


class Completions(Extension):
    """Serves `completion/complete`, within each client's `completion_rate`."""

    def __init__(
        self,
        prompts: Catalog[Prompt],
        templates: Catalog[ResourceTemplate],
        resources: Catalog[Resource],
    ) -> None:
        self.methods = {"completion/complete": JsonHandler(self._complete)}
        self._prompts, self._templates, self._resources = prompts, templates, resources
        self._lock = native.allocate_lock()
        # Each client's token bucket: how many tokens it held, and when.
        self._buckets: BoundedTable[str, tuple[float, float]] = BoundedTable(_MAX_CLIENTS)

    def declare(self, capabilities: Json) -> None:
        if self._prompts.in_use or self._templates.in_use:
            capabilities["completions"] = {}

    def _complete(self, params: Json, ctx: Context) -> Json:
        reference = parameter(params, "ref", dict)
        argument = parameter(params, "argument", dict)
        name, typed = parameter(argument, "name", str), parameter(argument, "value", str, "")
        self._check_rate(ctx)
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
        extra_fields: Json = {}

        def suggest(invocation: Invocation) -> Any:
            values = entry.complete(invocation, name)
            if isinstance(values, Completion):
                extra_fields.update(values.extra_fields or {})
            return values

        completion = invoke(entry, invocation, suggest, _convert, Completion)
        return {**extra_fields, "completion": completion}

    def _check_rate(self, ctx: Context) -> None:
        """Count a request, or raise RpcError. A client may use a second's worth in one burst."""
        rate = ctx.settings.completion_rate
        client = ctx.call.request.identity or ctx.call.request.session.key
        burst = max(rate, 1)
        with self._lock:
            now = monotonic()
            tokens, then = self._buckets.get(client) or (burst, now)
            tokens = min(burst, tokens + (now - then) * rate)
            if rate and tokens < 1:
                raise RpcError(BUSY, "Too many completion requests: the rate limit is exceeded.")
            self._buckets.put(client, (max(tokens - 1, 0), now))


def _convert(values: Any, entry: Entry, invocation: Invocation) -> Json:
    if isinstance(values, Completion):
        return values.raw
    items = items_of(() if values is None else values)
    texts = texts_of(items[:_MAX_VALUES])
    return {"values": texts, "total": len(items), "hasMore": len(items) > _MAX_VALUES}
