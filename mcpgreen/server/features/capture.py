"""`capture_output=True`: what one call prints becomes part of its result."""

from __future__ import annotations

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.scope import Scope
from mcpgreen.runtime.streams import replace_streams

MAX_BYTES = 1 << 20


class Output:
    """What one call has printed so far. Any thread may write to it."""

    def __init__(self) -> None:
        self.is_open = True
        self._data = bytearray()
        self._dropped_bytes = 0

    def write(self, data: bytes) -> None:
        """Keep `data`, as far as there is room."""
        room = max(MAX_BYTES - len(self._data), 0)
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


def capture(call: Scope) -> None:
    """Collect what this call, and any thread that it starts, prints from now on."""
    call.output = Output()
    replace_streams()
