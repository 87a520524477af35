"""Converts a long list a column at a time, which moves the loop over its rows out of Python.

It gives what `to_jsonable` would give item by item, and takes only what it can be sure of: a column
of one type whose conversion has no side effect. The rest goes through `to_jsonable` in the usual
order, so a generator is read once, and the first error is the one reported.
"""

from __future__ import annotations

import datetime
import math
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter, itemgetter, setitem
from typing import Any, Optional

import orjson

from mcpgreen.schema.encoders import current_encoders, encoder_for
from mcpgreen.schema.results.jsonable import JSON_SCALARS, FieldReader, simplifier_for, to_jsonable
from mcpgreen.schema.validation.by_columns import types_in

# The key of each field that is to be converted row by row, and how many levels below its row it
# lies. It is None below the top of a list, where nothing can be deferred.
Deferred = Optional[list[tuple[Any, int]]]

# Few enough for the processor's cache, and one odd row slows only its neighbours.
_ROWS_AT_ONCE = 1024
# A row that contains itself would otherwise be followed without end.
_MAX_LEVELS = 4


def jsonable_items(items: Sequence[Any], depth: int, only_to_encode: bool = False) -> list[Any]:
    """Return `[to_jsonable(item, depth) for item in items]`.

    With `only_to_encode`, it leaves alone what orjson writes the same, given `default=str`.
    """
    converted: list[Any] = []
    for start in range(0, len(items), _ROWS_AT_ONCE):
        part = list(items[start : start + _ROWS_AT_ONCE])
        deferred: list[tuple[Any, int]] = []
        rows = _ColumnConverter(only_to_encode).convert(part, 0, deferred)
        if rows is None:
            rows = [to_jsonable(item, depth) for item in part]
        elif deferred:
            for row in rows:
                for key, levels in deferred:
                    row[key] = to_jsonable(row[key], depth + levels)
        converted += rows
    return converted


class _ColumnConverter:
    """Each method returns a converted column, or None if its values must go item by item.

    `level` counts the steps from the list's own items to these values. Given a `deferred` list, a
    field that cannot be converted is noted there and stays as it is.
    """

    def __init__(self, only_to_encode: bool) -> None:
        self._only_to_encode = only_to_encode

    def convert(self, values: list[Any], level: int, deferred: Deferred = None) -> list[Any] | None:
        kinds = types_in(values)
        if kinds <= JSON_SCALARS:
            return values
        if len(kinds) > 1:
            return self._mixed(values, kinds, level)
        kind = kinds.pop()
        if kind is float:
            # The sum is finite only if they all are.
            is_finite = math.isfinite(sum(values))
            return values if is_finite else [v if math.isfinite(v) else None for v in values]
        if level >= _MAX_LEVELS or encoder_for(kind, current_encoders.get()):
            return None
        if kind is dict:
            return self._dicts(values, level, deferred)
        if issubclass(kind, Mapping) and not issubclass(kind, dict):
            # Reading a custom mapping may have side effects, so it must be read only once.
            return None
        if kind is list or kind is tuple:
            return self._lists(values, level, deferred)
        if _orjson_agrees(kind, values):
            return values if self._only_to_encode else orjson.loads(orjson.dumps(values))
        if self._only_to_encode and kind is _loaded("decimal", "Decimal"):
            return values
        try:
            return self._by_simplifier(values, level + 1, deferred)
        except Exception:
            # Converting item by item will raise this again, or an earlier item's error.
            return None

    def _mixed(self, values: list[Any], kinds: set[type], level: int) -> list[Any] | None:
        """Convert the values of each type as a column, and put them back in their order."""
        changed = {}
        for kind in kinds - JSON_SCALARS:
            alike = [each for each in values if type(each) is kind]
            converted = self.convert(alike, level)
            if converted is None:
                return None
            if converted is not alike:
                changed[kind] = iter(converted)
        if not changed:
            return values
        return [next(changed[type(each)]) if type(each) in changed else each for each in values]

    def _by_simplifier(self, values: list[Any], level: int, deferred: Deferred) -> list[Any] | None:
        simplifier = simplifier_for(values[0])
        if simplifier is None:
            return None
        if not isinstance(simplifier, FieldReader):
            return self.convert(list(map(simplifier, values)), level, deferred)
        columns = field_columns(simplifier, values)
        changed = self._changed_columns(columns, level, deferred)
        if changed is None:
            return None
        return rows_from_columns({**columns, **changed}, len(values))

    def _dicts(self, rows: list[Any], level: int, deferred: Deferred) -> list[Any] | None:
        if len(set(map(len, rows))) > 1 or not {str}.issuperset(map(type, rows[0])):
            return None
        try:
            columns = {key: list(map(itemgetter(key), rows)) for key in rows[0]}
        except KeyError:
            return None
        changed = self._changed_columns(columns, level, deferred)
        if changed is None:
            return None
        if self._only_to_encode and not changed:
            return rows
        return _filled(list(map(dict.copy, rows)), changed)

    def _lists(self, rows: list[Any], level: int, deferred: Deferred) -> list[Any] | None:
        if JSON_SCALARS.issuperset(map(type, chain.from_iterable(rows))):
            return list(map(list, rows))
        # Only at the top, where the lists are likely to be a table's rows.
        if deferred is None or len(set(map(len, rows))) > 1 or len(rows[0]) > len(rows):
            return None
        columns = {at: list(map(itemgetter(at), rows)) for at in range(len(rows[0]))}
        return _filled(list(map(list, rows)), self._changed_columns(columns, level, deferred) or {})

    def _changed_columns(
        self, columns: dict[Any, Any], level: int, deferred: Deferred
    ) -> dict[Any, Any] | None:
        """Return the columns that converting changes, or that are deferred."""
        changed = {}
        for key, values in columns.items():
            converted = self.convert(values, level + 1)
            if converted is None:
                if deferred is None:
                    return None
                deferred.append((key, level + 1))
            if converted is not values:
                changed[key] = converted or values
        return changed


def field_columns(reader: FieldReader, instances: list[Any]) -> dict[str, list[Any]]:
    """Return the values of each public field, for instances of one dataclass or attrs class."""
    return {name: list(map(attrgetter(name), instances)) for name in reader.names}


def rows_from_columns(columns: dict[Any, list[Any]], count: int) -> list[dict[Any, Any]]:
    """Return `count` dicts, each with one value of each column."""
    blanks = map(dict.copy, repeat(dict.fromkeys(columns), count))
    return _filled(list(blanks), columns)


def _filled(rows: list[Any], columns: dict[Any, list[Any]]) -> list[Any]:
    """Write each column into the rows, and return them."""
    for key, values in columns.items():
        # This exhausts the map with no loop in Python.
        deque(map(setitem, rows, repeat(key), values), maxlen=0)
    return rows


def _orjson_agrees(kind: type, values: list[Any]) -> bool:
    """Whether orjson writes these as we do. It rounds the offsets of some time zones."""
    if kind is datetime.datetime:
        zones = list(map(attrgetter("tzinfo"), values))
        return zones.count(None) + zones.count(datetime.timezone.utc) == len(zones)
    return kind is datetime.date or kind is _loaded("uuid", "UUID")


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
