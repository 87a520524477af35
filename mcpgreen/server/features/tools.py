"""Tools: the Tool that is made of a function, and the requests that list and call one.

`tools/call` is the most frequent request, so a plain call takes few steps: `Tools._call` finds the
entry, `Tools._run` hands it to `invoke`, and `_convert_to_send` writes its result.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Callable, ClassVar, NoReturn, Protocol

from orjson import Fragment

from mcpgreen.errors import INVALID_PARAMS, RpcError, ToolError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.downgrade import fit_tool_result
from mcpgreen.protocol.headers import (
    DROPPED_HEADER,
    check_mirror,
    is_dropped_by_proxies,
    mirrors_in,
)
from mcpgreen.protocol.messages import parameter, value_at
from mcpgreen.protocol.results import ToolResult
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime.databases.drivers import has_a_driver
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.schema.callables import innermost
from mcpgreen.schema.encoders import Encoders
from mcpgreen.schema.portability.names import LEGAL_TOOL_NAME, with_own_names
from mcpgreen.schema.results.json_writer import json_text, json_text_and_validity
from mcpgreen.schema.results.jsonable import JSON_SCALARS
from mcpgreen.schema.results.return_values import dump_if_model, is_object, tool_result
from mcpgreen.schema.validation.validator import Validator, check_schema
from mcpgreen.server.auth.access import require_write_scope
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.extensions import JsonHandler, run_in_extensions
from mcpgreen.server.features.function_entry import (
    FunctionEntry,
    checked_object,
    checked_timeout,
    function_of,
)
from mcpgreen.server.features.invoke import Run, invoke, run_in_middleware
from mcpgreen.server.features.sources import MODEL_RESULT_BYTES, Entry, FinishedResult, Invocation
from mcpgreen.server.features.toolcall import Output, ToolCall, capture
from mcpgreen.server.questions.retries import find_parked
from mcpgreen.server.settings import parse_rate

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.server.features.options import NamedOptions, ToolOptions

# No output schema, and that of a plain `dict`.
_ANY_OBJECT = (None, {"type": "object", "properties": {}, "additionalProperties": True})
_SEARCH_TOOLS = frozenset({"find_tools", "describe_tool", "run_tool", "run_write_tool"})


class ProcessRunner(Protocol):
    """Runs the calls of one tool that has `process=True`."""

    def run(self, invocation: Invocation) -> Json:
        """Return the tool's result, converted and checked, or raise what the tool raised."""


class ToolSearch(Protocol):
    """The few tools that are listed in place of very many."""

    tools: dict[str, Entry]

    def short_list(self, ctx: Context, most: int) -> list[Entry] | None:
        """Return what to list, or None if the caller has no more than `most` tools."""

    def redirected(self, name: str, arguments: Json, ctx: Context) -> Json | None:
        """Return the params of the call that a search tool stands for, if it stands for one."""

    def require_read_only(self, entry: Entry) -> None:
        """Raise ToolError if `run_tool` may not run this tool."""


class Tool(FunctionEntry):
    """A function that clients can call. It takes the options of `Server.tool`."""

    # Takes a tool, and the options with which to make it again.
    # app.py sets it, since workers/ is above this folder.
    make_process_runner: ClassVar[Callable[[Tool, Json], ProcessRunner]]
    process_runner: ProcessRunner | None = None
    # The classes whose encoders `for_encoders` last saw, and what it returned.
    _for_encoders: tuple[list[type], Tool] | None = None

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        annotations: Mapping[str, Any] | None = None,
        input_schema: Json | None = None,
        output_schema: Json | None = None,
        timeout: float | None = None,
        interrupt: bool = False,
        max_result_bytes: int | None = None,
        capture_output: bool = False,
        process: bool = False,
        pinned: bool = False,
        task: bool | str = False,
        rate_limit: str | None = None,
        **options: Unpack[NamedOptions],
    ) -> None:
        for label, schema in (("input_schema", input_schema), ("output_schema", output_schema)):
            if schema is not None:
                check_schema(schema, label, of_any_type=label == "output_schema")
        super().__init__(fn, input_schema, **options)
        if not LEGAL_TOOL_NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} cannot name a tool: use 1 to 128 of A-Z a-z 0-9 _ - . in name=."
            )
        self.annotations = checked_object("annotations", annotations)
        self._infers_output = output_schema is None
        self.output_schema = (
            self.signature.result_schema() if output_schema is None else output_schema
        )
        self.structures_any_result = (
            output_schema is not None and output_schema.get("type") != "object"
        )
        self.timeout = checked_timeout(timeout)
        self.interrupt = interrupt
        self.pinned = pinned
        if rate_limit is not None:
            parse_rate(rate_limit)
        self.rate_limit = rate_limit
        if task not in (False, True, "required", "later"):
            raise ValueError(f'task is True, "required" or "later"; got {task!r}.')
        # A client declares tasks only to a server that declares them. So the server must learn
        # before any call that a function uses `become_task`.
        names = getattr(getattr(innermost(fn), "__code__", None), "co_names", ())
        self.task = task or ("become_task" in names and "later")
        self.capture_output = capture_output
        # `run` is chosen here, so that a tool with neither option pays nothing for them.
        if capture_output:
            self.run = self._run_capturing  # type: ignore[method-assign]
        self.mirrors = mirrors_in(self.signature.schema)
        for header in filter(is_dropped_by_proxies, self.mirrors):
            report_once(f"The tool {self.name} needs the header {header}. {DROPPED_HEADER}")
        if max_result_bytes is not None and not (
            type(max_result_bytes) is int and max_result_bytes >= 0
        ):
            raise ValueError(
                f"max_result_bytes is a whole number, 0 or more; got {max_result_bytes!r}."
            )
        self.max_result_bytes = max_result_bytes
        self.process = process
        if process:
            if self.thread:
                raise ValueError(f"{self.name} can have thread=True or process=True, not both.")
            remake_with = {
                "input_schema": input_schema,
                "output_schema": output_schema,
                "max_result_bytes": max_result_bytes,
            }
            self.process_runner = Tool.make_process_runner(self, remake_with)
            self.run = self._run_in_a_worker  # type: ignore[method-assign]

    @classmethod
    def from_function(cls, fn: Callable[..., Any], **options: Unpack[ToolOptions]) -> Tool:
        """Make a tool without registering it, as a provider does."""
        return cls(fn, **options)

    @property
    def input_schema(self) -> Json:
        """The JSON Schema of the arguments."""
        return self.signature.described_schema()

    def _run_capturing(self, invocation: Invocation) -> Any:
        capture(invocation.context.call)
        return super().run(invocation)

    def _run_in_a_worker(self, invocation: Invocation) -> Any:
        ctx = invocation.context
        if self.process_runner is None or ctx.call.is_inline:
            return (self._run_capturing if self.capture_output else super().run)(invocation)
        if self.capture_output:
            ctx.call.output = Output()
            ctx.call.add_hooks(ctx.call.ensure_state(ToolCall))
        result = self.process_runner.run(invocation)
        state = ctx.call.ensure_state(ToolCall)
        # The worker does not know of the limit that `run_tool` sets.
        if state.default_result_limit and 0 < state.result_limit < len(encode(result)):
            return ToolResult.wrap(decode(encode(result)))
        # What was printed is added in the server, so `max_result_bytes` has yet to count it.
        return (ToolResult if self.capture_output else FinishedResult).wrap(result)

    def _listing_fields(self) -> Json:
        return {
            "inputSchema": self.input_schema,
            "outputSchema": self.output_schema,
            "annotations": self.annotations,
        }

    @cached_property
    def _output(self) -> Validator:
        return Validator(self.output_schema or {})

    def for_encoders(self, encoders: Encoders) -> Tool:
        if not self._infers_output:
            return self
        kinds = [kind for table in encoders for kind in table]
        cached = self._for_encoders
        if cached is not None and cached[0] == kinds:
            return cached[1]
        tool = self
        schema = self.signature.result_schema(encoders)
        if schema != self.output_schema:
            tool = copy.copy(self)
            tool.output_schema = schema
            for stale in ("listing", "_output", "_for_encoders"):
                vars(tool).pop(stale, None)
        self._for_encoders = (kinds, tool)
        return tool

    def written_result(self, value: Any) -> Json:
        """Convert and check a dict or a dataclass. Its `structuredContent` is already encoded."""
        if type(value) is dict and self.output_schema in _ANY_OBJECT:
            text, fits = json_text(value), True
        else:
            text, fits = json_text_and_validity(value, self._output)
        if not fits:
            self.check_result({"structuredContent": decode(text.encode())})
        return {"content": [{"type": "text", "text": text}], "structuredContent": Fragment(text)}

    def check_result(self, result: Json) -> None:
        """Raise ToolError if a result breaks the tool's output schema."""
        if self.output_schema is None or result.get("isError"):
            return
        if "structuredContent" not in result:
            wanted = "data" if self.structures_any_result else "an object"
            raise ToolError(f"The tool's result breaks its output schema: it is not {wanted}.")
        problems = self._output.problems(result["structuredContent"], "field", False)
        if problems:
            raise ToolError(f"The tool's result breaks its output schema. {problems}")


class Tools(Extension):
    """Serves `tools/list` and `tools/call`. `make_search()` gives what replaces a long list."""

    def __init__(self, catalog: Catalog[Tool], make_search: Callable[[], ToolSearch]) -> None:
        self.methods = {
            "tools/list": JsonHandler(self._list),
            "tools/call": JsonHandler(self._call, find_earlier=find_parked),
        }
        self._catalog = catalog
        self._search = cache(make_search)

    def declare(self, capabilities: Json) -> None:
        if self._catalog.in_use:
            capabilities["tools"] = {"listChanged": True}

    def _list(self, params: Json, ctx: Context) -> Json:
        most = _search_above(ctx)
        short = None
        if most and not self._catalog.is_paging(params, ctx):
            short = self._search().short_list(ctx, most)
        return self._catalog.list_page(params, ctx, short)

    def _call(self, params: Json, ctx: Context) -> Json:
        name, arguments = parameter(params, "name", str), parameter(params, "arguments", dict, {})
        if name in _SEARCH_TOOLS and name not in self._catalog and _search_above(ctx):
            return self._call_search(name, arguments, ctx)
        tool = self._catalog.find(name, ctx) or _raise_unknown(name)
        if ctx.revision.stateless and tool.mirrors:
            _check_mirrors(tool, arguments, ctx)
        return self._run(tool, name, arguments, ctx)

    def _call_search(self, name: str, arguments: Json, ctx: Context) -> Json:
        """Run a search tool or, for `run_tool` and `run_write_tool`, the tool that it names."""
        search = self._search()
        redirected = search.redirected(name, arguments, ctx)
        if redirected is None:
            return self._run(search.tools[name], name, arguments, ctx)

        def run(params: Json, ctx: Context) -> Json:
            tool = self._catalog.find(params["name"], ctx) or _raise_unknown(params["name"])
            if name == "run_tool":
                search.require_read_only(tool)
            return self._run(tool, params["name"], params["arguments"], ctx)

        ctx.call.ensure_state(ToolCall).default_result_limit = MODEL_RESULT_BYTES
        # The extensions see it as a call of the tool that really runs.
        return run_in_extensions(run, redirected, ctx)

    def _run(self, tool: Entry, name: str, arguments: Json, ctx: Context) -> Json:
        call = ctx.call
        service = call.service
        if call.is_repeat and not tool.polls_a_job:
            # Since the job was queued, its tool's name has passed to code that would run here.
            _raise_unknown(name)
        state = call.ensure_state(ToolCall)
        state.limit_result_of(tool, call)
        if any(service.encoders):
            tool = tool.for_encoders(service.encoders)
        if service.parent is None:
            state.name = name
            state.tool = tool
        if tool.needs_write_scope:
            require_write_scope(ctx)
        if tool.own_names:
            # Before the middleware, so that no check of an argument is passed by respelling it.
            arguments = with_own_names(arguments, tool.own_names)
        convert = _convert if service.has_result_hooks() else _convert_to_send
        is_exposed = tool.runs_to_its_end or tool.takes_turns
        run = partial(_run_exposed_code, tool) if is_exposed else tool.run
        result = invoke(
            tool, Invocation("tools/call", name, arguments, ctx), run, convert, ToolResult
        )
        return fit_tool_result(result, ctx.revision)


def _run_exposed_code(tool: Entry, invocation: Invocation) -> Any:
    """Run a tool as its own program would have: by itself, and to its end."""
    ctx = invocation.context
    # A worker process has its own globals, and is still to be waited for.
    if tool.process and not ctx.call.is_inline:
        return tool.run(invocation)
    if tool.takes_turns and not any(each.is_concurrent for each in ctx.call.service.frameworks()):
        from mcpgreen.server.features.turns import take_turn

        take_turn(ctx)
        if has_a_driver():
            from mcpgreen.runtime.databases.connections import watch_connections

            watch_connections(function_of(tool))
    if tool.runs_to_its_end:
        ctx.call.run_to_its_end()
    else:
        ctx.call.check()
    return tool.run(invocation)


def _check_mirrors(tool: Entry, arguments: Json, ctx: Context) -> None:
    """Raise HeaderMismatch unless the HTTP headers that repeat arguments agree with them."""
    # A repeated call has the headers of a request about its task.
    if ctx.headers and not ctx.is_mounted and not ctx.call.is_repeat:
        for header, path in tool.mirrors.items():
            check_mirror(header, ctx.headers.get(header), value_at(arguments, path))


def _raise_unknown(name: str) -> NoReturn:
    raise RpcError(INVALID_PARAMS, f"Unknown tool: {name:.200}")


def run_in_this_process(tool: Tool, invocation: Invocation, run: Run) -> Json:
    """In a worker process, do `run` and convert its result. The server has applied the options."""
    call = invocation.context.call
    call.ensure_state(ToolCall).limit_result_of(tool, call)
    if any(call.service.encoders):
        tool = tool.for_encoders(call.service.encoders)
    return run_in_middleware(tool, invocation, run, _convert_to_send, ToolResult)


def _search_above(ctx: Context) -> int:
    """Return how many tools are listed before search takes their place. 0 is never.

    Only the outermost server searches. If it has no setting, the least of its mounts' applies.
    """
    return 0 if ctx.is_mounted else _search_limit_of(ctx.call.service.registry)


def _search_limit_of(registry: Registry) -> int:
    return registry.server.settings.search_above or min(
        filter(None, map(_search_limit_of, registry.children)), default=0
    )


def _convert(value: Any, tool: Entry, invocation: Invocation, is_read_later: bool = True) -> Json:
    """Make a result of what a tool returned, cut it to its limit, and check it."""
    if type(value) is FinishedResult:
        return _with_data_decoded(value.raw) if is_read_later else value.raw
    call = invocation.context.call
    limit = None
    if most_bytes := call.ensure_state(ToolCall).result_limit:
        from mcpgreen.schema.results.truncation import ResultLimit

        limit = ResultLimit(most_bytes)
        value = limit.read(value)
    may_write = not (is_read_later or call.output or (limit and limit.has_left_items))
    if may_write and isinstance(tool, Tool):
        value = dump_if_model(value)
        if is_object(value):
            result = tool.written_result(value)
            if limit is None or limit.allows(result):
                return result
            return limit.cut(_with_data_decoded(result), value, tool.output_schema)
    result = _with_output(value, tool, call)
    if limit is not None and not limit.allows(result):
        schema = tool.output_schema if isinstance(tool, Tool) else tool.listing.get("outputSchema")
        result = limit.cut(result, value, schema)
    if tool.output_schema is not None and isinstance(tool, Tool):
        tool.check_result(result)
    return result


def _convert_to_send(value: Any, tool: Entry, invocation: Invocation) -> Json:
    """Convert a result that nothing else will look at, so its JSON is written only once."""
    call = invocation.context.call
    is_bare_text = type(value) in JSON_SCALARS and tool.output_schema is None
    if is_bare_text and call.output is None:
        result = tool_result(value, tool.name)
        limit = call.ensure_state(ToolCall).result_limit
        if not limit or len(encode(result)) <= limit:
            return result
    return _convert(value, tool, invocation, is_read_later=False)


def _with_data_decoded(result: Json) -> Json:
    """Return a result with its structured content as data, if that had been written already."""
    data = result.get("structuredContent")
    return (
        {**result, "structuredContent": decode(encode(data))} if type(data) is Fragment else result
    )


def _with_output(value: Any, tool: Entry, call: Call) -> Json:
    """Make a result of `value`, with whatever the call has printed."""
    result = tool_result(value, tool.name, tool.structures_any_result)
    return result if call.output is None else call.output.added_to(result, value is None)
