"""Converts many values of one type at once, a column at a time, so that the loops run in C.

This is only for speed. Each function gives the objects, and the error, that converting one value
after another would. What may run the program's own code is left to lazy iterators, so that code
runs once for each value, in the order of the values, and not after an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count, islice, repeat
from operator import itemgetter
from types import FunctionType
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.type_schema import Convert, ConvertMany, TypeSchema
from mcpgreen.schema.validation.by_columns import column_of, joined
from mcpgreen.schema.validation.validator import InvalidValue

# Fewer values than this are converted sooner one at a time.
MANY = 8
_REQUIRED = object()


class Fields(NamedTuple):
    """The fields of an object whose conversion does no more than convert each of them."""

    types: dict[str, TypeSchema]
    # Those that are None if they are left out.
    nones: Json


def convert_each(kind: TypeSchema, values: list[Any]) -> Iterable[Any]:
    """Convert values. An invalid one raises InvalidValue when the iteration comes to it."""
    if kind.convert is None:
        return values
    if kind.convert_many is None or len(values) < MANY:
        return _one_by_one(kind.convert, values)
    return kind.convert_many(values)


def convert_at_once(kind: TypeSchema, values: list[Any]) -> list[Any] | None:
    """Convert values if that runs none of the program's code, and none fails. Else return None."""
    converted = convert_each(kind, values)
    return converted if isinstance(converted, list) else None


def gather(converted: Iterable[Any], keys: Iterable[str] | None = None) -> list[Any]:
    """Make a list of converted values. An error's path gains its index, or its key."""
    items: list[Any] = []
    try:
        # After an error, the list has the items that came before it.
        items.extend(converted)
    except InvalidValue as error:
        raise error.under(len(items) if keys is None else list(keys)[len(items)]) from None
    return items


def all_or_each(convert_all: ConvertMany, convert: Convert, values: list[Any]) -> Iterable[Any]:
    """Try `convert_all`, which must have no side effects. If it fails, `convert` decides."""
    try:
        return list(convert_all(values))
    except (ValueError, TypeError, LookupError, ArithmeticError):
        return _one_by_one(convert, values)


def nullable(kind: TypeSchema, values: list[Any]) -> Iterable[Any]:
    """Convert the values that are not null."""
    present = [value for value in values if value is not None]
    if len(present) == len(values):
        return convert_each(kind, values)
    return _spread(convert_each(kind, present), [value is not None for value in values], None)


def lists(item: TypeSchema, values: list[list[Any]]) -> Iterator[list[Any]]:
    """Convert the items of many lists as one column."""
    items = iter(convert_each(item, joined(values)))
    return map(gather, map(islice, repeat(items), map(len, values)))


def mappings(item: TypeSchema, values: list[Json]) -> Iterator[Json]:
    """Convert the members of many dicts, whose keys stay as they are, as one column."""
    items = iter(convert_each(item, joined(map(dict.values, values))))
    return (dict(zip(each, gather(islice(items, len(each)), each))) for each in values)


def tuples(items: list[TypeSchema], rows: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
    """Make a tuple of each row, which has one value for each of `items`."""
    columns = [convert_each(item, list(map(itemgetter(n), rows))) for n, item in enumerate(items)]
    return zip(*map(_under, count(), columns))


def instances(kind: type, fields: Fields, convert: Convert, rows: list[Json]) -> Iterable[Any]:
    """Make an instance of a class from each row, passing the fields by position."""
    parameters = _positional_parameters(kind)
    if not parameters or list(parameters) != list(fields.types):
        return _one_by_one(convert, rows)
    columns = []
    members = 0
    for name, default in {**parameters, **fields.nones}.items():
        present = column_of(rows, name)
        column = convert_each(fields.types[name], present)
        if len(present) < len(rows):
            if default is _REQUIRED:
                return _one_by_one(convert, rows)
            if column is present:
                column = [row.get(name, default) for row in rows]
            else:
                column = _spread(column, [name in row for row in rows], default)
        members += len(present)
        columns.append(_under(name, column))
    if members < sum(map(len, rows)):
        return _one_by_one(convert, rows)
    return _constructed(kind, zip(*columns))


def dicts(fields: Fields, rows: list[Json]) -> Iterator[Json]:
    """Copy each row, with its fields converted."""
    columns = [
        (name, iter(convert_each(field, column_of(rows, name))))
        for name, field in fields.types.items()
        if field.convert is not None
    ]
    for row in rows:
        converted = {**fields.nones, **row}
        try:
            for name, column in columns:
                if name in row:
                    converted[name] = next(column)
        except InvalidValue as error:
            raise error.under(name) from None
        yield converted


def refusal_by(kind: Any) -> InvalidValue:
    """Return the error for a value that a class's constructor has refused."""
    return InvalidValue(f"{kind.__name__} does not accept this value")


def _one_by_one(convert: Convert, values: list[Any]) -> Iterator[Any]:
    # Not `map`, which would take a StopIteration in the program's code for the end of the values.
    return (convert(value) for value in values)


def _spread(converted: Iterable[Any], is_present: list[bool], filler: Any) -> Iterable[Any]:
    """Put converted values in the places that are marked, and `filler` in the others."""
    sources: tuple[Iterator[Any], Iterator[Any]] = (repeat(filler), iter(converted))
    spread = (next(sources[mark]) for mark in is_present)
    return list(spread) if isinstance(converted, list) else spread


def _under(step: str | int, column: Iterable[Any]) -> Iterable[Any]:
    """Return a converted column, whose error will have `step` at the start of its path."""

    def lazily() -> Iterator[Any]:
        try:
            yield from column
        except InvalidValue as error:
            raise error.under(step) from None

    return column if isinstance(column, list) else lazily()


def _constructed(kind: type, rows: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    for arguments in rows:
        try:
            made = kind(*arguments)
        except (ValueError, TypeError):
            raise refusal_by(kind) from None
        yield made


def _positional_parameters(kind: Any) -> Json | None:
    """Return a class's parameters and their defaults, if it cannot tell how they are passed."""
    init = kind.__init__
    is_ordinary = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
    if not is_ordinary or type(init) is not FunctionType or init.__code__.co_posonlyargcount:
        return None
    names = init.__code__.co_varnames[1 : init.__code__.co_argcount]
    defaults = dict(zip(reversed(names), reversed(init.__defaults__ or ())))
    return {name: defaults.get(name, _REQUIRED) for name in names}
