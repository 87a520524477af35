"""Converts a long list a column at a time, which moves the loop over its rows out of Python.

It gives what `to_plain` would give item by item, and takes only what it can be sure of: a column
of one type whose conversion has no side effect. The rest goes through `to_plain` in the usual
order, so a generator is read once, and the first fault is the one reported.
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
from mcpgreen.schema.results.plain import ALREADY_PLAIN, Fields, step_for, to_plain
from mcpgreen.schema.validation.quick import types_in

# The key of each field that was left as it is, and how many levels below its row it lies.
Left = Optional[list[tuple[Any, int]]]

# Few enough for the processor's cache, and one odd row slows only its neighbours.
_ROWS_AT_ONCE = 1024
# A row that contains itself would otherwise be followed without end.
_MOST_LEVELS = 4


def plain_items(items: Sequence[Any], depth: int, only_to_encode: bool = False) -> list[Any]:
    """Return `[to_plain(item, depth) for item in items]`.

    With `only_to_encode`, it leaves alone what orjson writes the same, given `default=str`.
    """
    converted: list[Any] = []
    for start in range(0, len(items), _ROWS_AT_ONCE):
        part = list(items[start : start + _ROWS_AT_ONCE])
        left: list[tuple[Any, int]] = []
        rows = _Columns(only_to_encode).convert(part, 0, left)
        if rows is None:
            rows = [to_plain(item, depth) for item in part]
        elif left:
            for row in rows:
                for key, levels in left:
                    row[key] = to_plain(row[key], depth + levels)
        converted += rows
    return converted


class _Columns:
    """Each method returns the converted values, or None if they must go item by item.

    Given a `left` list, a field that cannot be converted is noted there and left as it is.
    """

    def __init__(self, only_to_encode: bool) -> None:
        self._only_to_encode = only_to_encode

    def convert(self, values: list[Any], level: int, left: Left = None) -> list[Any] | None:
        kinds = types_in(values)
        if kinds <= ALREADY_PLAIN:
            return values
        if kinds - ALREADY_PLAIN == {float}:
            floats = values if len(kinds) == 1 else [each for each in values if type(each) is float]
            return values if math.isfinite(sum(floats)) else None
        if len(kinds) == 2 and type(None) in kinds:
            others = self.convert([each for each in values if each is not None], level)
            following = iter(others or ()).__next__
            return others and [None if each is None else following() for each in values]
        kind = kinds.pop()
        if kinds or level >= _MOST_LEVELS or encoder_for(kind, current_encoders.get()):
            return None
        if kind is dict:
            return self._dicts(values, level, left)
        if issubclass(kind, Mapping) and not issubclass(kind, dict):
            # Reading a custom mapping may have side effects, so it must be read only once.
            return None
        if kind is list or kind is tuple:
            return self._lists(values, level, left)
        if _orjson_agrees(kind, values):
            return values if self._only_to_encode else orjson.loads(orjson.dumps(values))
        if self._only_to_encode and kind is _loaded("decimal", "Decimal"):
            return values
        try:
            return self._by_step(values, level + 1, left)
        except Exception:
            # Converting item by item will raise this again, or an earlier item's error.
            return None

    def _by_step(self, values: list[Any], level: int, left: Left) -> list[Any] | None:
        step = step_for(values[0])
        if not isinstance(step, Fields):
            return step and self.convert(list(map(step, values)), level, left)
        columns = {name: list(map(attrgetter(name), values)) for name in step.names}
        if (changed := self._changes(columns, level, left)) is None:
            return None
        blanks = map(dict.copy, repeat(dict.fromkeys(columns), len(values)))
        return _filled(list(blanks), {**columns, **changed})

    def _dicts(self, rows: list[Any], level: int, left: Left) -> list[Any] | None:
        if len(set(map(len, rows))) > 1 or not {str}.issuperset(map(type, rows[0])):
            return None
        try:
            columns = {key: list(map(itemgetter(key), rows)) for key in rows[0]}
        except KeyError:
            return None
        if (changed := self._changes(columns, level, left)) is None:
            return None
        if self._only_to_encode and not changed:
            return rows
        return _filled(list(map(dict.copy, rows)), changed)

    def _lists(self, rows: list[Any], level: int, left: Left) -> list[Any] | None:
        if ALREADY_PLAIN.issuperset(map(type, chain.from_iterable(rows))):
            return list(map(list, rows))
        # Only at the top, where the lists are likely to be a table's rows.
        if left is None or len(set(map(len, rows))) > 1 or len(rows[0]) > len(rows):
            return None
        columns = {at: list(map(itemgetter(at), rows)) for at in range(len(rows[0]))}
        return _filled(list(map(list, rows)), self._changes(columns, level, left) or {})

    def _changes(self, columns: dict[Any, Any], level: int, left: Left) -> dict[Any, Any] | None:
        """Return the columns that converting changes, or that it has left for later."""
        changed = {}
        for key, values in columns.items():
            if (converted := self.convert(values, level + 1)) is values:
                continue
            if converted is None:
                if left is None:
                    return None
                left.append((key, level + 1))
            changed[key] = converted or values
        return changed


def _filled(rows: list[Any], columns: dict[Any, list[Any]]) -> list[Any]:
    for key, values in columns.items():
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
