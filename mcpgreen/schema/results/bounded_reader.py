"""Reads no more of a result's lists, generators, cursors and queries than could be sent.

It is the first half of `max_result_bytes`. `truncation.py` then cuts what was read to the exact
size.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence, Set
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import encode
from mcpgreen.protocol.content import Content
from mcpgreen.protocol.record import Record
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.encoders import JSON_TYPES
from mcpgreen.schema.results.jsonable import (
    JSON_SCALARS,
    MAX_DEPTH,
    Unencodable,
    apply_encoders,
    check_columns,
    is_loaded_type,
    items_of,
    simplify,
    to_jsonable,
    with_text_keys,
)
from mcpgreen.schema.results.return_values import is_web_response
from mcpgreen.schema.validation.validator import Path

_ROWS_PER_FETCH = 100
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

    def read(self, value: Any) -> Any:
        """Return `value` with each collection in it as a list that ends near the limit."""
        if isinstance(value, ToolResult) and "structuredContent" in value.raw:
            data = self._read(value.raw["structuredContent"], (), 0)
            return ToolResult.wrap({**value.raw, "structuredContent": data})
        return self._read(value, (), 0)

    def _read(self, value: Any, path: Path, depth: int) -> Any:
        kind = type(value)
        if depth > MAX_DEPTH:
            raise Unencodable(f"A {kind.__name__} contains itself, or nests too deeply.")
        if kind is dict:
            members = with_text_keys(value)
            for key, item in members.items():
                if type(item) not in JSON_SCALARS:
                    members[key] = self._read(item, (*path, key), depth + 1)
            return members
        if kind is list or kind is tuple:
            return kind(self._read_items(value, path, depth))
        if kind in JSON_TYPES:
            return value
        simpler = apply_encoders(value)
        if simpler is not value:
            return self._read(simpler, path, depth + 1)
        if isinstance(value, (Record, bytes, bytearray, memoryview)):
            return value
        try:
            simpler = simplify(value, _Unread)
        except Unencodable:
            if is_web_response(value):
                return value
            # Trying again could find a generator spent, and take it for an empty one.
            raise
        if type(simpler) is _Unread:
            return self._read_items(simpler.collection, path, depth)
        return self._read(simpler, path, depth + 1)

    def _read_items(self, collection: Iterable[Any], path: Path, depth: int) -> list[Any]:
        """Read a collection's items until they pass the limit. A generator is then closed."""
        if isinstance(collection, Set):
            collection = items_of(collection)
        total = len(collection) if isinstance(collection, Sequence) else None
        in_object = bool(path) and type(path[0]) is str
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
                items.append(self._read(item, (*path, len(items)), depth + 1))
                room -= _size_of(items[-1], in_object)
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


def _size_of(item: Any, in_object: bool) -> int:
    """Count an item's bytes inside JSON text and, in an object, again in the structured content."""
    try:
        data = encode(to_jsonable(item))
    except Unencodable:
        # It fails the call later, where the whole result is converted.
        return 2
    if isinstance(item, Content):
        return len(data) + 1
    as_text = len(data) + data.count(b'"') + data.count(b"\\") + 1
    return as_text + len(data) + 1 if in_object else as_text
