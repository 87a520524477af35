"""The Toolbox: a client's tools, for a model's tool-calling loop."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable
from contextvars import copy_context
from functools import partial
from typing import Any, Literal, NamedTuple

from mcpgreen.client.client import Client
from mcpgreen.client.manager import ClientManager
from mcpgreen.client.toolbox.apis import APIS, ModelCall
from mcpgreen.errors import MCPError, ToolError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.listings import ToolInfo
from mcpgreen.protocol.messages import value_at
from mcpgreen.protocol.results import ToolResult
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.schema.portability.names import portable_tool_names, with_own_names
from mcpgreen.schema.portability.strict import as_strict, without_nulls
from mcpgreen.schema.portability.tools import portable_input


class _OfferedTool(NamedTuple):
    """A tool as it is offered to the model."""

    tool: ToolInfo
    # Its schema fitted to the API, and that converted for strict mode if it is offered in that.
    schema: Json
    strict_schema: Json | None
    # The tool's own name for each argument, by the name that the model uses.
    own_names: dict[str, str]


class _Offers(NamedTuple):
    """The tools by the names that the model uses, and the JSON that they were made of."""

    made_of: bytes
    by_name: dict[str, _OfferedTool]


class Toolbox:
    """The tools of a Client or a ClientManager, for OpenAI's or Anthropic's API.

    With `strict`, the API holds the model to each schema that its strict mode can express.
    """

    def __init__(
        self,
        client: Client | ClientManager,
        api: Literal["openai", "openai-responses", "anthropic"],
        strict: bool = False,
    ) -> None:
        if not isinstance(client, (Client, ClientManager)):
            raise TypeError(f"Expected a Client or a ClientManager, not {type(client).__name__}.")
        if api not in APIS:
            raise ValueError(f"The API is one of {', '.join(APIS)}; got {api!r}.")
        self._client = client
        self._api = APIS[api]
        self._is_strict = strict
        self._offers = _Offers(b"", {})

    def definitions(self) -> list[Any]:
        """Return the `tools` of a request to the model, as the server lists them now."""
        definitions = [
            self._api.define(
                name, offer.tool, offer.strict_schema or offer.schema, bool(offer.strict_schema)
            )
            for name, offer in self._list().items()
        ]
        # The offers are used again, so the caller gets a copy.
        return list(decode(encode(definitions)))

    def run(self, tool_calls: Iterable[Any] | None) -> list[Any]:
        """Make the model's calls side by side, and return the messages to append.

        Give it `message.tool_calls`, `response.output` or `message.content`, as objects or dicts.
        What is not a call is skipped. Whatever goes wrong with a call becomes its message.
        """
        if hasattr(tool_calls, "model_dump") or isinstance(tool_calls, dict):
            raise TypeError(f"Give run() the list of calls: {self._api.where_calls_are}.")
        items = [i.model_dump() if hasattr(i, "model_dump") else i for i in tool_calls or ()]
        found = [self._api.read(item) for item in items if isinstance(item, dict)]
        calls = [call for call in found if call is not None]
        # The first runs here, so that a lone call uses the caller's own thread.
        others = [in_background(partial(copy_context().run, self._result, c)) for c in calls[1:]]
        results = [self._result(call) for call in calls[:1]]
        for outcome in others:
            wait_safely(outcome.ready)
            results.append(outcome.get())
        return self._api.messages(list(zip(calls, results))) if calls else []

    def _list(self) -> dict[str, _OfferedTool]:
        """List the tools, and remember how each is offered, by the name that the model uses."""
        tools = {tool.name: tool for tool in self._client.tools() if _is_for_models(tool)}
        made_of = encode([(t.name, t.title, t.description, t.input_schema) for t in tools.values()])
        offers = self._offers
        if offers.made_of != made_of:
            offers = self._offers = _Offers(made_of, self._offers_of(tools))
        return offers.by_name

    def _offers_of(self, tools: dict[str, ToolInfo]) -> dict[str, _OfferedTool]:
        """Fit the tools' names and schemas to the API."""
        offers = {}
        used: Counter[str] = Counter()
        for own, name in portable_tool_names(tools).items():
            given = tools[own].input_schema
            strict = None
            if self._is_strict:
                fitted = portable_input(given, keeps_null=True)
                strict = as_strict(fitted.schema, self._api.rules, used)
            if strict is None:
                fitted = portable_input(given)
            schema = {key: rule for key, rule in fitted.schema.items() if key != "$schema"}
            offers[name] = _OfferedTool(tools[own], schema, strict, fitted.own_names)
        return offers

    def _result(self, call: ModelCall) -> ToolResult:
        """Make one call. Whatever goes wrong becomes an error result, for the model to read."""
        try:
            offer = self._offers.by_name.get(call.name) or self._list().get(call.name)
            if offer is None:
                near = difflib.get_close_matches(call.name[:200], self._offers.by_name)
                hint = f" Did you mean {' or '.join(near)}?" if near else ""
                raise ToolError(f"There is no tool named {call.name!r:.100}.{hint}")
            given = _arguments_of(call)
            if offer.strict_schema:
                given = without_nulls(given, offer.schema, offer.schema)
            result = self._client.call_tool(offer.tool.name, with_own_names(given, offer.own_names))
        except (MCPError, ValueError, TypeError, RecursionError) as error:
            return ToolResult(str(error) or type(error).__name__, is_error=True)
        if not result.text and result.structured_content is not None:
            return ToolResult(
                [encode(result.structured_content).decode(), *result.content],
                is_error=result.is_error,
            )
        return result


def _is_for_models(tool: ToolInfo) -> bool:
    """False for a tool of an MCP App that only the app's page may call."""
    visibility = value_at(tool.raw, ("_meta", "ui", "visibility"))
    return not isinstance(visibility, list) or "model" in visibility


def _arguments_of(call: ModelCall) -> Json:
    arguments = call.arguments or {}
    if isinstance(arguments, str):
        try:
            arguments = decode(arguments.strip().encode() or b"{}")
        except ValueError as error:
            raise ToolError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return arguments
