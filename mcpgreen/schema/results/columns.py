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
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, repeat
from operator import attrgetter, itemgetter, setitem
from typing import Any, Optional

import orjson

from mcpgreen.schema.encoders import current_encoders, encoder_for
from mcpgreen.schema.results.jsonable import (
    JSON_SCALARS,
    FieldReader,
    simplifier_for,
    to_jsonable,
    with_models_dumped,
)
from mcpgreen.schema.validation.by_columns import types_in

# The key of each field that is to be converted row by row, and how many levels below its row it
# lies. It is None below the top of a list, where nothing can be deferred.
Deferred = Optional[list[tuple[Any, int]]]

# Few enough for the processor's cache, and one odd row slows only its neighbours.
_ROWS_AT_ONCE = 1024
# A row that contains itself would otherwise be followed without end.
_MAX_LEVELS = 8
_MAX_JOINED_ITEMS = 200_000
# Smaller groups of like values, on average, are quicker item by item.
_MIN_GROUP = 4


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
            for key, _ in deferred:
                _filled(rows, {key: with_models_dumped(list(map(itemgetter(key), rows)))})
            for row in rows:
                for key, levels in deferred:
                    row[key] = to_jsonable(row[key], depth + levels)
        converted += rows
    return converted


def convert_without_side_effects(items: list[Any]) -> list[Any] | None:
    """Return the items as JSON data, or None if converting any of them may have a side effect."""
    return _ColumnConverter(only_to_encode=False).convert(items, 0)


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
            return self._in_groups(values, list(map(type, values)), level)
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

    def _in_groups(self, values: list[Any], labels: list[Any], level: int) -> list[Any] | None:
        """Convert the values of each label as a column, and put them back in their order."""
        groups: dict[Any, list[Any]] = {label: [] for label in set(labels)}
        if len(groups) * _MIN_GROUP > max(len(values), 4 * _MIN_GROUP):
            return None
        _exhaust(map(list.append, map(groups.__getitem__, labels), values))
        converted = {}
        for label, alike in groups.items():
            column = self.convert(alike, level)
            if column is None:
                return None
            converted[label] = column
        if all(converted[label] is alike for label, alike in groups.items()):
            return values
        remaining = {label: iter(column) for label, column in converted.items()}
        return list(map(next, map(remaining.__getitem__, labels)))

    def _by_simplifier(self, values: list[Any], level: int, deferred: Deferred) -> list[Any] | None:
        simplifier = simplifier_for(values[0])
        if simplifier is None:
            return None
        if not isinstance(simplifier, FieldReader):
            return self.convert(list(map(simplifier, values)), level, deferred)
        columns = {name: list(map(attrgetter(name), values)) for name in simplifier.names}
        changed = self._changed_columns(columns, level, deferred)
        if changed is None:
            return None
        return rows_from_columns({**columns, **changed}, len(values))

    def _dicts(self, rows: list[Any], level: int, deferred: Deferred) -> list[Any] | None:
        if not {str}.issuperset(map(type, rows[0])):
            return None
        columns = _columns_of(rows)
        if columns is None:
            return self._in_groups(rows, list(map(tuple, rows)), level)
        changed = self._changed_columns(columns, level, deferred)
        if changed is None:
            return None
        if self._only_to_encode and not changed:
            return rows
        return _filled(list(map(dict.copy, rows)), changed)

    def _lists(self, rows: list[Any], level: int, deferred: Deferred) -> list[Any] | None:
        if JSON_SCALARS.issuperset(map(type, chain.from_iterable(rows))):
            return list(map(list, rows))
        lengths = list(map(len, rows))
        # Only at the top, where the lists are likely to be a table's rows.
        if deferred is None or len(set(lengths)) > 1 or lengths[0] > len(rows):
            if sum(lengths) > _MAX_JOINED_ITEMS:
                return None
            joined = self.convert(list(chain.from_iterable(rows)), level + 1)
            if joined is None:
                return None
            return list(map(list, map(islice, repeat(iter(joined)), lengths)))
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


def _columns_of(rows: list[dict[str, Any]]) -> dict[str, list[Any]] | None:
    """Return the values of each key, or None unless all the rows have the same keys."""
    if len(set(map(len, rows))) > 1:
        return None
    try:
        return {key: list(map(itemgetter(key), rows)) for key in rows[0]}
    except KeyError:
        return None


def rows_from_columns(columns: dict[Any, list[Any]], count: int) -> list[dict[Any, Any]]:
    """Return `count` dicts, each with one value of each column."""
    blanks = map(dict.copy, repeat(dict.fromkeys(columns), count))
    return _filled(list(blanks), columns)


def _filled(rows: list[Any], columns: dict[Any, list[Any]]) -> list[Any]:
    """Write each column into the rows, and return them."""
    for key, values in columns.items():
        _exhaust(map(setitem, rows, repeat(key), values))
    return rows


def _exhaust(calls: Iterable[Any]) -> None:
    """Make each of the calls, with no loop in Python."""
    deque(calls, maxlen=0)


def _orjson_agrees(kind: type, values: list[Any]) -> bool:
    """Whether orjson writes these as we do. It rounds the offsets of some time zones."""
    if kind is datetime.datetime:
        zones = list(map(attrgetter("tzinfo"), values))
        return zones.count(None) + zones.count(datetime.timezone.utc) == len(zones)
    return kind is datetime.date or kind is _loaded("uuid", "UUID")


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
