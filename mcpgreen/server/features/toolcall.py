"""The ToolCall: what is known of one `tools/call`, the limit on its result, and what it prints."""

from __future__ import annotations

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.stdstreams import replace_streams
from mcpgreen.server.core.call import Call, CallHooks
from mcpgreen.server.features.sources import Entry

_MAX_OUTPUT_BYTES = 1 << 20


class ToolCall(CallHooks):
    """The tools feature's state for one call. It is among the hooks only if it has work there."""

    # The tool and its name, as the server that the client calls knows them. Set once it is found.
    tool: Entry | None = None
    name = ""
    # The most bytes that the result may have, or 0.
    result_limit = 0
    # The limit for a tool that has none, which `run_tool` sets.
    default_result_limit = 0

    def limit_result_of(self, tool: Entry, call: Call) -> None:
        """Set `result_limit` to the tool's own limit, or else to that of its nearest server."""
        limit = tool.max_result_bytes
        if limit is None:
            service = call.service
            limit = service.registry.server.settings.max_result_bytes
            while not limit and service.parent is not None:
                service = service.parent
                limit = service.registry.server.settings.max_result_bytes
            limit = limit or tool.default_result_bytes or self.default_result_limit
        self.result_limit = limit
        if limit:
            call.add_hooks(self)

    def amend_result(self, call: Call, result: Json) -> Json:
        """Add what the tool printed to an error result, and cut that to the limit."""
        if not result.get("isError"):
            return result
        if call.output is not None:
            result = call.output.added_to(result)
        if self.result_limit:
            from mcpgreen.schema.results.truncation import truncate_error

            result = truncate_error(result, self.result_limit)
        return result


def report_long_result(call: Call, size: int) -> None:
    """Tell the operator of a tool's result that has no limit, and is too long for a model."""
    state = call.get_state(ToolCall)
    if state is not None and not state.result_limit:
        report_once(
            f"The tool {state.name} gave a result of {size / 1e6:.1f} MB, more than a model can "
            "read. Set max_result_bytes, or --max-result-bytes, to cut it.",
            key=(ToolCall, state.name),
        )


def tool_name_of(call: Call) -> str:
    """Return the name of the tool that a call has reached, or "" if it has reached none."""
    state = call.get_state(ToolCall)
    return "" if state is None else state.name


class Output:
    """What a call with `capture_output=True` has printed so far. Any thread may write to it."""

    def __init__(self) -> None:
        self.is_open = True
        self._data = bytearray()
        self._dropped_bytes = 0

    def write(self, data: bytes) -> None:
        """Keep `data`, as far as there is room."""
        room = max(_MAX_OUTPUT_BYTES - len(self._data), 0)
        self._data += data[:room]
        self._dropped_bytes += len(data[room:])

    def added_to(self, result: Json, is_whole_result: bool = False) -> Json:
        """Return a tool's result with the output before its content, or in place of it.

        The output is given only once, and nothing more is collected.
        """
        self.is_open = False
        data, self._data = self._data, bytearray()
        text = data.decode("utf-8", "replace")
        if not text:
            return result
        if self._dropped_bytes:
            text += f"\n[{self._dropped_bytes:,} more bytes were printed, and are left out.]"
        content = [] if is_whole_result else result["content"]
        return {**result, "content": [{"type": "text", "text": text}, *content]}


def capture(call: Call) -> None:
    """Collect what this call, and any thread that it starts, prints from now on."""
    call.output = Output()
    call.add_hooks(call.ensure_state(ToolCall))
    replace_streams()
