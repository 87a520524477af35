"""Reads a byte stream within a limit on length: as lines, as server-sent events, or whole."""

from __future__ import annotations

import io
import re
from collections import deque
from collections.abc import Iterable
from typing import Callable

from mcpgreen.protocol.codec import BOM, decode_object

# Stands in for a line or a body that was too long. Compare with `is`.
OVERSIZE = b"<oversize frame>"
# These may surround a frame, and do not count towards its length.
_BOM_AND_CR_BYTES = len(BOM) + len(b"\r")
_FIELD = re.compile(b"(?:%b)?([^:]*)(?:: ?)?" % BOM)
SSE_KEEP_ALIVE = b": keep-alive\n\n"


class LineSplitter:
    """Takes reads of any size and gives whole lines, holding at most `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # Not a bytearray, which would have to be copied to give bytes.
        self._partial = io.BytesIO()
        self._overflowed = False

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes."""
        if data.find(b"\n") < 0:
            self._buffer(data)
            return []
        lines = data.split(b"\n")
        rest = lines.pop()
        if self._partial.tell() or self._overflowed:
            self._buffer(lines[0])
            lines[0] = self._take_buffered()
        if len(data) > self._limit:
            lines = [line if line is OVERSIZE else self._within_limit(line) for line in lines]
        if rest:
            self._buffer(rest)
        return lines

    def finish(self) -> list[bytes]:
        """Return the last line, if input ended without a newline."""
        return [self._take_buffered()] if self._partial.tell() or self._overflowed else []

    def _buffer(self, data: bytes) -> None:
        """Add to the unfinished line, or discard it once it is past the limit."""
        if self._overflowed or self._partial.tell() + len(data) > self._limit + _BOM_AND_CR_BYTES:
            self._overflowed = True
            self._partial = io.BytesIO()
        else:
            self._partial.write(data)

    def _take_buffered(self) -> bytes:
        """Return the buffered line, or OVERSIZE, and start the next."""
        line = OVERSIZE if self._overflowed else self._within_limit(self._partial.getvalue())
        self._overflowed = False
        self._partial = io.BytesIO()
        return line

    def _within_limit(self, line: bytes) -> bytes:
        if len(line) <= self._limit:
            return line
        line = line.removeprefix(BOM).removesuffix(b"\r")
        return line if len(line) <= self._limit else OVERSIZE


def read_up_to(chunks: Iterable[bytes], limit: int) -> bytes:
    """Join the chunks of a body. Returns OVERSIZE as soon as they pass `limit` bytes."""
    body = io.BytesIO()
    # The chunks are counted too, since an application could give empty ones for ever.
    for count, chunk in enumerate(chunks):
        if body.tell() + len(chunk) > limit or count > limit:
            return OVERSIZE
        body.write(chunk)
    return body.getvalue()


def sse_event(frame: bytes) -> bytes:
    """Wrap one frame as a server-sent event."""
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
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for line in self._lines.feed(data):
            if line:
                self._take_field(line)
                continue
            self.last_id = self._id
            text = b"\n".join(self._data)
            if self._name == b"message" and (self._oversize or (text and not text.isspace())):
                frames.append(OVERSIZE if self._oversize else text)
            elif self._name == b"endpoint" and not self._oversize:
                self.on_endpoint(text.decode("utf-8", "replace").strip())
            self._begin_event()
        return frames

    def _begin_event(self) -> None:
        # The event's lines of data, and their bytes, with a newline for each.
        self._data: deque[bytes] = deque()
        self._size = 0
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
            line = self._data[0]
            self._spans_lines = decode_object(line, lenient=True) is None
            if not self._spans_lines:
                frames.append(line)
                self._size -= len(self._data.popleft()) + 1
                self.last_id = self._id
        return frames

    def _take_field(self, line: bytes) -> None:
        field = _FIELD.match(line)
        assert field is not None
        # A long value is copied only once.
        name, value = field[1], line[field.end() :]
        if line is OVERSIZE or (name == b"data" and self._size + len(value) > self._limit):
            self._oversize = True
        elif name == b"data":
            self._data.append(value)
            self._size += len(value) + 1
        elif name == b"event":
            self._name = value.strip() or b"message"
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode("latin-1") or None
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
