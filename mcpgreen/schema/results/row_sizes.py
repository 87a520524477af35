"""Measures many rows of a result at once, by having orjson write them.

The JSON is never sent. It serves only rows that hold nothing lazy, such as a generator or a query.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import orjson

from mcpgreen.protocol.record import Record
from mcpgreen.schema.encoders import (
    JSON_TYPES,
    current_encoders,
    encoder_for,
    may_encode_what_orjson_writes,
)
from mcpgreen.schema.results.columns import convert_without_side_effects
from mcpgreen.schema.results.jsonable import Simplifier, is_dumped, simplifier_for, to_jsonable
from mcpgreen.schema.validation.by_columns import types_in

# These may become content blocks, so they are not simplified.
BLOCKS = (Record, bytes, bytearray, memoryview)
# After JSON of this many times the limit, nothing more is measured.
_FAR_TOO_LONG = 8


class RowSizer:
    """Measures the rows of one result, of which `limit` bytes can be sent."""

    def __init__(self, limit: int) -> None:
        encoders = current_encoders.get()
        self._most_bytes = limit * _FAR_TOO_LONG
        self._is_usable = not may_encode_what_orjson_writes(encoders)
        self._options = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS
        if any(encoders):
            self._options |= orjson.OPT_PASSTHROUGH_DATETIME
        self._simplifiers: dict[type, Simplifier] = {}
        # Whether the value that orjson last wrote has a Pydantic object, for which it wrote null.
        self._has_models = False

    def measure(self, rows: list[Any]) -> tuple[list[Any], bytes | None]:
        """Return the rows, which may have been converted, and their JSON if it can be had."""
        kind = type(rows[0])
        if kind not in JSON_TYPES and not issubclass(kind, BLOCKS) and types_in(rows) == {kind}:
            # That is quicker than orjson's asking for each.
            rows = convert_without_side_effects(rows) or rows
        data = self.json_of(rows)
        if data is None and self._has_models:
            # A row that fails may lie past the cut. If not, it fails again when it is read alone.
            with contextlib.suppress(Exception):
                rows = to_jsonable(rows)
                data = self.json_of(rows)
        return rows, data

    def json_of(self, value: Any) -> bytes | None:
        """Return about the JSON of `value`, or None if making it could have a side effect."""
        self._has_models = False
        if not self._is_usable:
            return None
        try:
            data = orjson.dumps(value, self._simplify, self._options)
        except orjson.JSONEncodeError:
            self._has_models = False
            return None
        # Otherwise each level of a huge value would write all of it again.
        self._is_usable = len(data) <= self._most_bytes
        return None if self._has_models else data

    def _simplify(self, value: Any) -> Any:
        """Simplify a value for orjson, or raise TypeError if it may be lazy."""
        kind = type(value)
        if kind not in self._simplifiers:
            self._simplifiers[kind] = self._find_simplifier(value)
        return self._simplifiers[kind](value)

    def _find_simplifier(self, value: Any) -> Simplifier:
        if is_dumped(type(value)):
            return self._note_model
        simplifier = simplifier_for(value)
        if (
            simplifier is None
            or isinstance(value, Record)
            or (isinstance(value, Mapping) and not isinstance(value, dict))
            or encoder_for(type(value), current_encoders.get())
        ):
            raise TypeError
        return simplifier

    def _note_model(self, model: Any) -> None:
        self._has_models = True
