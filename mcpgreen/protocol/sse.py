"""Writes and parses server-sent events, in which HTTP responses stream their frames."""

from __future__ import annotations

from typing import Callable

from mcpgreen.protocol.codec import BOM, decode_object
from mcpgreen.protocol.lines import OVERSIZE, LineSplitter

KEEP_ALIVE = b": keep-alive\n\n"


def event(frame: bytes) -> bytes:
    """Wrap one frame as an event."""
    return b"event: message\ndata: %b\n\n" % frame


class EventParser:
    """Gives the data of each message event, and remembers what resuming the stream needs."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.last_id: str | None = None
        self.retry_seconds: float | None = None
        # Gets the data of an `endpoint` event, which the HTTP+SSE transport has.
        self.on_endpoint: Callable[[str], None] = lambda url: None
        self.restart()

    def restart(self) -> None:
        """Drop a half-read event, as when a stream is cut."""
        self._lines = LineSplitter(self._limit + len(b"data: "))
        self._after_cr = False
        self._id = self.last_id
        self._begin_event()

    def feed(self, data: bytes) -> list[bytes]:
        """Return the frames that `data` completes."""
        # A CRLF may be cut across two reads.
        ends_in_cr = data.endswith(b"\r")
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = ends_in_cr
        frames = []
        for line in self._lines.feed(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if line:
                self._take_field(line)
                continue
            self.last_id = self._id
            if self._name == b"message" and (self._oversize or self._data.strip()):
                frames.append(OVERSIZE if self._oversize else bytes(self._data[:-1]))
            elif self._name == b"endpoint" and not self._oversize:
                self.on_endpoint(self._data.decode("utf-8", "replace").strip())
            self._begin_event()
        return frames

    def _begin_event(self) -> None:
        self._data = bytearray()
        self._oversize = self._spans_lines = False
        self._name = b"message"

    def take_unended(self, at_end: bool) -> list[bytes]:
        """Return the data lines that are each a whole frame, as some servers end no event."""
        if at_end:
            for last in self._lines.finish():
                if last.startswith(b"data:"):
                    self._take_field(last)
        frames = []
        while self._data and self._name == b"message" and not (self._spans_lines or self._oversize):
            line = bytes(self._data[: self._data.index(b"\n")])
            self._spans_lines = decode_object(line, lenient=True) is None
            if not self._spans_lines:
                frames.append(line)
                del self._data[: len(line) + 1]
                self.last_id = self._id
        return frames

    def _take_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(BOM).partition(b":")
        value = value.removeprefix(b" ")
        if line is OVERSIZE or (name == b"data" and len(self._data) + len(value) > self._limit):
            self._oversize = True
        elif name == b"data":
            self._data += value + b"\n"
        elif name == b"event":
            self._name = value.strip() or b"message"
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode("latin-1") or None
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
