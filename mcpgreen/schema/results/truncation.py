"""Cuts a tool's result down to `max_result_bytes`, and says in the result what was cut.

One cap, in bytes, applies to every list and text in the result. A binary search finds the largest
cap with which the whole result fits.
"""

from __future__ import annotations

import itertools
import json
from bisect import bisect_right
from typing import Any, Callable

import orjson

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.content import Content
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.results.bounded_reader import BoundedReader, size_in_result
from mcpgreen.schema.results.return_values import text_of
from mcpgreen.schema.validation.validator import Path, Validator, path_text

_ADVICE = "Ask for less, by a filter or a smaller page. A next page would skip what was cut."
_SHORT_NOTE = "[Cut. Ask for less.]"
# The key that a cut object gains, and the one in the `_meta` of every cut result.
_DATA_MARK = "_truncated"
_META_MARK = "mcpgreen/truncated"
_MAX_CUTS_NAMED = 3
# What an object's result takes besides the object. `size_in_result` counts a comma for each copy.
_OBJECT_FRAME_BYTES = len('{"content":[{"type":"text","text":""}],"structuredContent":}') - 2
# Any less would leave no room to say that a result was cut.
_MIN_LIMIT = 128
_MIN_ERROR_LIMIT = 500
# A shorter string in an object may be an id or a date, and a part of one would mislead.
_MIN_CUT_STRING_LENGTH = 100


class ResultLimit:
    """Holds one result to `limit` bytes of JSON. `read` the tool's value first."""

    def __init__(self, limit: int) -> None:
        self._limit = max(limit, _MIN_LIMIT)
        self._reader = BoundedReader(self._limit)

    def read(self, value: Any) -> Any:
        """Return `value` with each collection in it as a list that ends near the limit."""
        return self._reader.read(value)

    @property
    def has_left_items(self) -> bool:
        """Whether `read` stopped before the end of a collection."""
        return bool(self._reader.unfinished)

    def allows(self, result: Json) -> bool:
        """Whether a result that was made of what `read` gave is whole, and short enough."""
        if self.has_left_items:
            return False
        if type(result.get("structuredContent")) is orjson.Fragment:
            # Its text is the same JSON, and counting that is twice as quick as encoding both.
            data = result["content"][0]["text"].encode()
            return _OBJECT_FRAME_BYTES + size_in_result(data, in_object=True) <= self._limit
        return len(encode(result)) <= self._limit

    def cut(self, result: Json, value: Any, output_schema: Json | None) -> Json:
        """Cut the result that was made of `value`.

        Raises ToolError if it cannot be cut so short, or would then break `output_schema`.
        """
        ends_in_data = _ends_in_data(value, result)
        cut = _Truncator(result, self._limit, self._reader.unfinished, ends_in_data).longest()
        too_long = f"The result is over the limit of {self._limit} bytes, and cannot be cut"
        if cut is None:
            raise ToolError(f"{too_long}. {_ADVICE}")
        has_data = "structuredContent" in cut and not cut.get("isError")
        if (
            output_schema
            and has_data
            and not Validator(output_schema).is_valid(cut["structuredContent"])
        ):
            raise ToolError(f"{too_long} to fit its output schema. {_ADVICE}")
        return cut


def truncate_error(result: Json, limit: int) -> Json:
    """Cut an error result to `limit` bytes, but never so short that our own messages are cut."""
    limit = max(limit, _MIN_ERROR_LIMIT)
    if len(encode(result)) <= limit:
        return result
    # The message follows what the call printed, and matters more.
    message_first = {**result, "content": result["content"][::-1]}
    return _Truncator(message_first, limit, {}, ends_in_data=False).longest() or result


def _ends_in_data(value: Any, result: Json) -> bool:
    """Whether the last block may be JSON that is better cut between items than characters."""
    if type(value) in (list, tuple):
        return not any(isinstance(item, Content) for item in value)
    return not isinstance(value, (str, Content)) and len(result["content"]) == 1


class _Truncator:
    """Searches for the largest cap on every list and text with which a result fits in `limit`.

    `unfinished` is that of the BoundedReader which read the result. With `ends_in_data`, JSON in
    the last block is cut between its items.
    """

    def __init__(
        self, result: Json, limit: int, unfinished: dict[Path, int | None], ends_in_data: bool
    ) -> None:
        self._result = result
        self._limit = limit
        self._unfinished = unfinished
        self._blocks: list[Json] = result["content"]
        self._data = result.get("structuredContent")
        # The blocks that only repeat the data are written again from what is kept of it.
        self._other_blocks: list[Json] = self._blocks
        if self._data is not None:
            self._other_blocks = [
                block for block in self._blocks if not _repeats(block, self._data)
            ]
        elif ends_in_data:
            self._data = _json_in(self._blocks[-1], _decode_keeping_digits)
            if self._data is not None:
                self._other_blocks = self._blocks[:-1]
        # For each list, the first item that was not read to its end.
        self._first_partial: dict[Path, int] = {}
        for path in unfinished:
            for at, step in enumerate(path):
                if isinstance(step, int):
                    self._first_partial.setdefault(path[:at], step)
        # What `_sizes_of` has worked out, by the id of the list.
        self._running_sizes: dict[int, list[int]] = {}
        # These two belong to the current attempt: what it has cut, and whether it may cut a string.
        self._cuts: list[str] = []
        self._cuts_strings = False

    def longest(self) -> Json | None:
        """Return the most of the result that fits, or None if nothing does."""
        if _min_bytes(self._data, self._limit) > self._limit:
            return None
        is_unmarkable = "structuredContent" in self._result and type(self._data) is not dict
        if is_unmarkable and self._unfinished:
            return None
        # Strings in the data are cut only if lists are not enough, and the note is shortened last.
        for is_brief, cuts_strings in ((False, False), (False, True), (True, False), (True, True)):
            self._cuts_strings = cuts_strings
            if len(encode(self._cut_to(0, is_brief=True))) > self._limit:
                continue
            best = None
            low, high = 0, self._limit
            while low <= high:
                size = (low + high) // 2
                result = self._cut_to(size, is_brief)
                if len(encode(result)) <= self._limit:
                    best = result
                    low = size + 1
                else:
                    high = size - 1
            if best is not None and (len(best["content"]) > 1 or "structuredContent" in best):
                return best
        return None

    def _cut_to(self, size: int, is_brief: bool) -> Json:
        """Return the result with each list and text cut to `size`, and a note that says so."""
        self._cuts = []
        result = dict(self._result)
        blocks = []
        if self._data is not None:
            data = self._marked_data(size, is_brief)
            if "structuredContent" in result:
                result["structuredContent"] = data
            if len(self._other_blocks) < len(self._blocks):
                blocks.append({"type": "text", "text": text_of(data)})
        others = self._cut_blocks(size)
        # The data's block stays first, if it was.
        blocks = others + blocks if self._other_blocks[:1] == self._blocks[:1] else blocks + others
        note = f"[Cut to fit {self._limit} bytes. {self._describe_cuts()} {_ADVICE}]"
        blocks.append({"type": "text", "text": _SHORT_NOTE if is_brief else note})
        meta = {**object_at(result, "_meta"), _META_MARK: True}
        return {**result, "content": blocks, "_meta": meta}

    def _marked_data(self, size: int, is_brief: bool) -> Any:
        """Cut the data, and say so in it. A program may read nothing else of the result."""
        if type(self._data) is not dict and "structuredContent" in self._result:
            # Structured content that is no object has no place for the mark, so it stays whole.
            return self._data
        data = self._cut_data(self._data, size, ())
        if type(data) is dict and self._cuts:
            key = _DATA_MARK
            while key in data:
                key = f"_{key}"
            data[key] = "Cut." if is_brief else self._describe_cuts()
        return data

    def _describe_cuts(self) -> str:
        named = "; ".join(self._cuts[:_MAX_CUTS_NAMED])
        if len(self._cuts) > _MAX_CUTS_NAMED:
            named += f"; and parts of {len(self._cuts) - _MAX_CUTS_NAMED} more"
        return f"Shown: {named}."

    def _cut_data(self, data: Any, size: int, path: Path) -> Any:
        if type(data) is dict:
            return {key: self._cut_data(item, size, (*path, key)) for key, item in data.items()}
        if type(data) is str and self._cuts_strings and len(data) > _MIN_CUT_STRING_LENGTH:
            return self._cut_text(data, size, path)
        if type(data) is not list:
            return data
        count = bisect_right(self._sizes_of(data), size)
        # An item that was not read to its end cannot pass for a whole one.
        count = min(count, self._first_partial.get(path, count))
        kept = data[:count]
        if count == 0 and data and type(data[0]) is dict and _min_bytes(data[0], size) <= size:
            # Not even the first item fits, so try to show the start of it.
            earlier = len(self._cuts)
            kept = [self._cut_data(data[0], size // 2, (*path, 0))]
            if len(encode(kept)) > size:
                kept = []
                del self._cuts[earlier:]
        self._record_cut(len(kept), self._unfinished.get(path, len(data)), "items", path)
        return kept

    def _cut_blocks(self, size: int) -> list[Json]:
        """Return the other blocks that fit in `size`, and the start of the next if it is text."""
        blocks = self._other_blocks
        sizes = self._sizes_of(blocks)
        count = bisect_right(sizes, size)
        kept = blocks[:count]
        if count < len(blocks):
            block = blocks[count]
            room = size - sizes[count - 1] if count else size
            holder = block.get("resource", block)
            if type(holder.get("text")) is str and room > 0:
                part = {**holder, "text": self._cut_text(holder["text"], room, ())}
                kept.append(part if holder is block else {**block, "resource": part})
        total = self._unfinished.get((), len(blocks)) if self._data is None else len(blocks)
        self._record_cut(len(kept), total, "blocks", ())
        if self._data is None and any(self._unfinished):
            self._cuts.append("only the start of a list inside a block")
        return kept

    def _cut_text(self, text: str, size: int, path: Path) -> str:
        self._record_cut(min(size, len(text)), len(text), "characters", path)
        return text[:size]

    def _record_cut(self, kept: int, total: int | None, noun: str, path: Path) -> None:
        """Record a cut, if there was one. `total` is None if the end was never reached."""
        if kept != total:
            of_total = "" if total is None else f" of {total}"
            where = f" of '{path_text(path)}'" if path else ""
            self._cuts.append(f"the first {kept}{of_total} {noun}{where}")

    def _sizes_of(self, items: list[Any]) -> list[int]:
        """Return the bytes that the first item takes, the first two, and so on up to the limit."""
        if id(items) not in self._running_sizes:
            sizes = itertools.accumulate(len(encode(item)) + 1 for item in items)
            within = itertools.takewhile(lambda size: size <= self._limit, sizes)
            self._running_sizes[id(items)] = list(within)
        return self._running_sizes[id(items)]


def _min_bytes(data: Any, most: int) -> int:
    """Count the bytes that an object's keys take, which no cut saves. It stops past `most`."""
    total = 0
    if type(data) is dict:
        for key, item in data.items():
            total += len(key) + len('"":0,') + _min_bytes(item, most - total)
            if total > most:
                break
    return total


def _repeats(block: Json, data: Any) -> bool:
    """Whether a block holds nothing but the JSON of `data`."""
    if type(data) is not str and block.get("text") == text_of(data):
        return True
    return bool(_json_in(block, decode) == data)


def _json_in(block: Json, parse: Callable[[bytes], Any]) -> Any:
    """Return the JSON list or object in a text block, or None."""
    text = block.get("text")
    try:
        return parse(text.encode()) if type(text) is str and text[:1] in ("[", "{") else None
    except (ValueError, RecursionError):
        return None


def _decode_keeping_digits(text: bytes) -> Any:
    """Parse JSON so that each fraction is written again just as it came."""
    return json.loads(text, parse_float=orjson.Fragment)
