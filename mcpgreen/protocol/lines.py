"""Reads a byte stream within a limit on length: as lines, or whole."""

from __future__ import annotations

import io
from collections.abc import Iterable

from mcpgreen.protocol.codec import BOM

# Stands in for a line or a body that was too long. Compare with `is`.
OVERSIZE = b"<oversize frame>"
# These may surround a frame, and do not count towards its length.
_BOM_AND_CR_BYTES = len(BOM) + len(b"\r")


class LineSplitter:
    """Takes reads of any size and gives whole lines, holding at most `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._overflowed = False

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes."""
        if data.find(b"\n") < 0:
            self._buffer(data)
            return []
        lines = data.split(b"\n")
        rest = lines.pop()
        if self._partial or self._overflowed:
            self._buffer(lines[0])
            lines[0] = self._take_buffered()
        if len(data) > self._limit:
            lines = [line if line is OVERSIZE else self._within_limit(line) for line in lines]
        if rest:
            self._buffer(rest)
        return lines

    def finish(self) -> list[bytes]:
        """Return the last line, if input ended without a newline."""
        return [self._take_buffered()] if self._partial or self._overflowed else []

    def _buffer(self, data: bytes) -> None:
        """Add to the unfinished line, or discard it once it is past the limit."""
        if self._overflowed or len(self._partial) + len(data) > self._limit + _BOM_AND_CR_BYTES:
            self._overflowed = True
            self._partial.clear()
        else:
            self._partial += data

    def _take_buffered(self) -> bytes:
        """Return the buffered line, or OVERSIZE, and start the next."""
        line = OVERSIZE if self._overflowed else self._within_limit(bytes(self._partial))
        self._overflowed = False
        self._partial.clear()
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
