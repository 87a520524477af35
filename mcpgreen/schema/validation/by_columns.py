"""Takes lists of JSON values apart into columns, so that the loops over them run in C."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import compress, repeat
from operator import iadd, is_, itemgetter, not_
from typing import Any

from mcpgreen.protocol.codec import Json

# Fewer rows than this are taken apart sooner by a plain loop.
_MANY_ROWS = 8


def types_in(values: list[Any]) -> set[type]:
    """Return the types of the items in a non-empty list."""
    types = list(map(type, values))
    # Counting is quicker than making a set, and most columns have one type.
    return {types[0]} if types.count(types[0]) == len(types) else set(types)


def of_type(values: list[Any], kind: type) -> list[Any]:
    """Return the values that are of exactly this type."""
    return [value for value in values if type(value) is kind]


def column_of(rows: list[Json], name: str) -> list[Any]:
    """Return the values of one member, from the rows that have it."""
    try:
        return list(map(itemgetter(name), rows))
    except KeyError:
        return [row[name] for row in rows if name in row]


def columns_of(rows: list[Json]) -> dict[str, list[Any]]:
    """Return each member's name with its values, from the rows that have it."""
    if len(rows) >= _MANY_ROWS and sum(map(len, rows)) == len(rows) * len(rows[0]):
        with contextlib.suppress(KeyError):
            return {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for name, item in row.items():
            if name in columns:
                columns[name].append(item)
            else:
                columns[name] = [item]
    return columns


def joined(contents: Iterable[Iterable[Any]]) -> list[Any]:
    """Return the items of many containers as one list."""
    return reduce(iadd, contents, [])


def is_among(values: Iterable[Any], wanted: list[Any]) -> Iterator[bool]:
    """Say of each value whether it is one of the very objects in a non-empty list."""
    # Most often there is one stray value, or there are many nulls.
    if all(map(is_, wanted, repeat(wanted[0]))):
        return map(is_, values, repeat(wanted[0]))
    return map(set(map(id, wanted)).__contains__, map(id, values))


def holders(containers: list[Any], contents: Iterable[Iterable[Any]], held: list[Any]) -> list[Any]:
    """Return the containers whose contents include one of the very objects in `held`."""
    if not held:
        return []
    if len(containers) == 1:
        return containers
    ids = set(map(id, held))
    return list(compress(containers, [not ids.isdisjoint(map(id, each)) for each in contents]))


def without(values: list[Any], unwanted: list[Any]) -> list[Any]:
    """Return `values`, less the very objects in `unwanted`."""
    return list(compress(values, map(not_, is_among(values, unwanted)))) if unwanted else values
