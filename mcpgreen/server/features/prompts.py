"""Prompts: the Prompt that is made of a function, and the requests that list and get one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, cast

from mcpgreen.errors import INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.downgrade import fit_block
from mcpgreen.protocol.messages import drop_none, parameter
from mcpgreen.protocol.results import PromptResult
from mcpgreen.rpc.extension import Extension
from mcpgreen.schema.results.jsonable import is_collection, items_of, to_jsonable
from mcpgreen.schema.results.return_values import body_of, message_json
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.extensions import JsonHandler
from mcpgreen.server.features.function_entry import FunctionEntry
from mcpgreen.server.features.invoke import invoke
from mcpgreen.server.features.sources import Entry, Invocation
from mcpgreen.server.questions.retries import find_parked

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.server.features.options import Completers, NamedOptions, PromptOptions


class Prompt(FunctionEntry):
    """A function that writes messages. It takes the options of `Server.prompt`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        complete: Completers | None = None,
        **options: Unpack[NamedOptions],
    ) -> None:
        super().__init__(fn, **options)
        self._set_completers(complete, self.signature.schema["properties"])

    @classmethod
    def from_function(cls, fn: Callable[..., Any], **options: Unpack[PromptOptions]) -> Prompt:
        """Make a prompt without registering it, as a provider does."""
        return cls(fn, **options)

    def _listing_fields(self) -> Json:
        schema = self.signature.described_schema()
        required = schema.get("required", ())
        arguments = [
            drop_none(name=name, description=field.get("description"), required=name in required)
            for name, field in schema["properties"].items()
        ]
        return {"arguments": arguments}


class Prompts(Extension):
    """Serves `prompts/list` and `prompts/get`."""

    def __init__(self, catalog: Catalog[Prompt]) -> None:
        self.methods = {
            "prompts/list": JsonHandler(catalog.list_page),
            "prompts/get": JsonHandler(self._get, find_earlier=find_parked),
        }
        self._catalog = catalog

    def declare(self, capabilities: Json) -> None:
        if self._catalog.in_use:
            capabilities["prompts"] = {"listChanged": True}

    def _get(self, params: Json, ctx: Context) -> Json:
        name, arguments = parameter(params, "name", str), parameter(params, "arguments", dict, {})
        prompt = self._catalog.find(name, ctx)
        if prompt is None:
            raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name:.200}")
        invocation = Invocation("prompts/get", name, arguments, ctx)
        result = invoke(prompt, invocation, prompt.run, _convert, PromptResult)
        for message in result["messages"]:
            message["content"] = fit_block(message["content"], ctx.revision)
        return result


def _convert(value: Any, prompt: Entry, invocation: Invocation) -> Json:
    if isinstance(value, PromptResult):
        return cast(Json, to_jsonable(value))
    value = body_of(value)
    messages = list(map(message_json, items_of(value) if is_collection(value) else [value]))
    return drop_none(description=prompt.listing.get("description"), messages=messages)
