"""Reads no more of a result's lists, generators, cursors and queries than could be sent.

It is the first half of `max_result_bytes`. `truncation.py` then cuts what was read to the exact
size. Most rows hold nothing that is read lazily, and `row_sizes.py` measures those many at once.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence, Set
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import encode
from mcpgreen.protocol.content import Content
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.encoders import JSON_TYPES
from mcpgreen.schema.results.jsonable import (
    JSON_SCALARS,
    LONG_DICT,
    MAX_DEPTH,
    Unencodable,
    apply_encoders,
    check_columns,
    is_loaded_type,
    items_of,
    simplify,
    to_jsonable,
    too_deep,
    with_text_keys,
)
from mcpgreen.schema.results.return_values import is_web_response
from mcpgreen.schema.results.row_sizes import BLOCKS, RowSizer
from mcpgreen.schema.validation.validator import Path

_ROW_TYPES = (dict, list, tuple)
_ROWS_PER_FETCH = 100
_SLICE_GROWTH = 8
_MAX_SLICE = _SLICE_GROWTH**3
# About what the frame of a result and the note on its cut take.
_NOTE_BYTES = 240
# And the mark in an object, which is written twice.
_MARK_BYTES = 120


class _Unread(NamedTuple):
    """A collection that `simplify` found, and left for us to read."""

    collection: Iterable[Any]


class BoundedReader:
    """Reads one result, of which `limit` bytes can be sent.

    Afterwards, `unfinished` maps the path of each list that was cut short to its full length, or
    to None if that is unknown.
    """

    def __init__(self, limit: int) -> None:
        self.unfinished: dict[Path, int | None] = {}
        self._limit = limit
        self._sizer = RowSizer(limit)

    def read(self, value: Any) -> Any:
        """Return `value` with each collection in it as a list that ends near the limit."""
        if isinstance(value, ToolResult) and "structuredContent" in value.raw:
            data = self._read(value.raw["structuredContent"], (), 0)
            return ToolResult.wrap({**value.raw, "structuredContent": data})
        return self._read(value, (), 0)

    def _read(self, value: Any, path: Path, depth: int) -> Any:
        kind = type(value)
        if depth > MAX_DEPTH:
            raise too_deep(kind)
        if kind is dict:
            members = with_text_keys(value)
            if len(members) >= LONG_DICT:
                values, data = self._sizer.measure(list(members.values()))
                members = dict(zip(members, values))
                if data is not None and len(data) <= self._limit:
                    return members
            for key, item in members.items():
                if type(item) not in JSON_SCALARS:
                    members[key] = self._read(item, (*path, key), depth + 1)
            return members
        if kind is list or kind is tuple:
            return kind(self._read_list(value, path, depth))
        if kind in JSON_TYPES:
            return value
        simpler = apply_encoders(value)
        if simpler is not value:
            return self._read(simpler, path, depth + 1)
        if isinstance(value, BLOCKS):
            return value
        try:
            simpler = simplify(value, _Unread)
        except Unencodable:
            if is_web_response(value):
                return value
            # Trying again could find a generator spent, and take it for an empty one.
            raise
        if type(simpler) is not _Unread:
            return self._read(simpler, path, depth + 1)
        if isinstance(simpler.collection, Set):
            return self._read_list(items_of(simpler.collection), path, depth)
        return self._read_items(simpler.collection, path, depth)

    def _read_list(self, rows: Sequence[Any], path: Path, depth: int) -> list[Any]:
        """Read a list's items until they pass the limit, in slices that grow while they fit."""
        # No item takes less than two bytes, so this many are too many.
        items = list(rows[: self._limit])
        in_object = _is_in_object(path)
        room = self._limit
        count = 0
        at_once = 0
        while count < len(items) and room >= 0:
            if at_once:
                part, data = self._sizer.measure(items[count : count + at_once])
                items[count : count + at_once] = part
                # To read a little too much of a list loses nothing, so its escapes are not counted.
                size = None if data is None else (len(data) - 1) * (2 if in_object else 1)
                if size is None or size > room:
                    at_once //= _SLICE_GROWTH
                    continue
                count += len(part)
            else:
                # The first is never measured whole, since it may itself hold a very long list.
                items[count], size = self._read_row(items[count], (*path, count), depth + 1)
                count += 1
            room -= size
            likely_to_fit = max(room, 0) * count // (self._limit - room)
            at_once = min(at_once * _SLICE_GROWTH or 1, _MAX_SLICE, likely_to_fit)
        if count < len(rows):
            self.unfinished[path] = len(rows)
        return items[:count]

    def _read_row(self, row: Any, path: Path, depth: int) -> tuple[Any, int]:
        """Read one item of a list. Returns it with its size."""
        cut_before = len(self.unfinished)
        read = self._read(row, path, depth)
        size = _size_of(read, _is_in_object(path))
        is_whole = len(self.unfinished) == cut_before
        # If it can, it stays as it was, to be converted later with the rows that are like it.
        may_stay = type(row) is dict and is_whole and self._sizer.json_of(row) is not None
        return (row if may_stay else read), size

    def _read_items(self, collection: Iterable[Any], path: Path, depth: int) -> list[Any]:
        """Read items one by one until they pass the limit. A generator is then closed."""
        total = len(collection) if isinstance(collection, Sequence) else None
        in_object = _is_in_object(path)
        room = self._limit
        if total is None:
            # An iterator loses what is read but not sent, so stop early enough to fit the note too.
            room -= min(_NOTE_BYTES + _MARK_BYTES if in_object else _NOTE_BYTES, self._limit // 2)
        items: list[Any] = []
        source = iter(self._without_prefetching(collection))
        try:
            for item in source:
                if room < 0:
                    self.unfinished[path] = total
                    break
                if not items:
                    check_columns(collection, item)
                # It is copied, since an iterator may change an item when it makes the next.
                data = self._sizer.json_of(item) if items and type(item) in _ROW_TYPES else None
                if data is not None and data.count(b"{") + data.count(b"[") == 1:
                    item, size = type(item)(item), size_in_result(data, in_object)
                else:
                    item = self._read(item, (*path, len(items)), depth + 1)
                    size = _size_of(item, in_object)
                items.append(item)
                room -= size
        finally:
            if isinstance(source, Generator):
                source.close()
        return items

    def _without_prefetching(self, collection: Any) -> Any:
        """Return a collection that does not, as a query would, fetch all of its rows first."""
        is_queryset = is_loaded_type(collection, "django.db.models", "QuerySet")
        if is_queryset and getattr(collection, "_result_cache", None) is None:
            # No row takes less than two bytes, so this many are too many.
            return collection[: self._limit].iterator(_ROWS_PER_FETCH)
        if is_loaded_type(collection, "sqlalchemy.orm", "Query") and all(
            # Whole models may be joined to their collections, which cannot be fetched in parts.
            column["expr"] is not column["entity"]
            for column in collection.column_descriptions
        ):
            return collection.yield_per(_ROWS_PER_FETCH)
        return collection


def _is_in_object(path: Path) -> bool:
    """Whether a path starts in an object, which goes out as structured content too."""
    return bool(path) and type(path[0]) is str


def _size_of(item: Any, in_object: bool) -> int:
    """Count the bytes that an item which has been read takes in the result."""
    try:
        data = encode(to_jsonable(item))
    except Unencodable:
        # It fails the call later, where the whole result is converted.
        return 2
    return len(data) + 1 if isinstance(item, Content) else size_in_result(data, in_object)


def size_in_result(data: bytes, in_object: bool) -> int:
    """Count JSON's bytes inside JSON text and, in an object, again in the structured content."""
    as_text = len(data) + data.count(b'"') + data.count(b"\\") + 1
    return as_text + len(data) + 1 if in_object else as_text
