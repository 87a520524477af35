"""Tells which columns a statement of SQLAlchemy's uses, and shows its rows as they are fetched.

Each `context` is the ExecutionContext that SQLAlchemy gives to the events of a cursor.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, Callable
from weakref import WeakKeyDictionary

# By the compiled statement, which SQLAlchemy uses again.
_column_names: WeakKeyDictionary[Any, list[set[str]]] = WeakKeyDictionary()


def column_names(cursor: Any, context: Any) -> list[set[str]]:
    """For each column of a result, name the tables' columns that it is made of."""
    selected, is_ordered = (getattr(context, "result_column_struct", None) or ((), False))[:2]
    if not is_ordered or len(selected) != len(cursor.description):
        # It was written by hand.
        return [{str(column[0])} for column in cursor.description]
    if context.compiled not in _column_names:
        # The result's own names will not do: the `note` of an `api_token` is `api_token_note`.
        _column_names[context.compiled] = [
            {each.name for part in objects for each in _columns_in(part) if not _is_plain(each)}
            for _, _, objects, *_ in selected
        ]
    return _column_names[context.compiled]


def names_of_plain_columns(context: Any) -> set[str]:
    """Name a statement's columns that hold no secret, whatever they are called."""
    compiled = getattr(context, "compiled", None)
    # The ORM adds the joins and the order of the relations that it loads.
    source = getattr(compiled, "compile_state", None) or compiled
    columns = list(_columns_in(getattr(source, "statement", None)))
    others = {each.name for each in columns if not _is_plain(each)}
    return {each.name for each in columns} - others


def _columns_in(element: Any) -> Iterator[Any]:
    sql = sys.modules["sqlalchemy.sql"]
    for part in sql.visitors.iterate(element, {}) if isinstance(element, sql.ClauseElement) else ():
        if isinstance(part, sql.expression.ColumnClause):
            # A subquery's column has a label for its name.
            yield from (each for each in part.base_columns if getattr(each, "name", None))


def _is_plain(column: Any) -> bool:
    """Whether a column's type can only tell about a secret, as that of `token_sent` does."""
    types = sys.modules["sqlalchemy.types"]
    kinds = (types.Boolean, types.Date, types.DateTime, types.Time, types.Enum, types.Float)
    return isinstance(column.type, (*kinds, types.Interval))


def watch_rows(context: Any, note: Callable[[Any], None]) -> None:
    """Have `note` given each row of a statement that has just been sent."""
    context.cursor = _WatchedCursor(context.cursor, note)


class _WatchedCursor:
    """Stands in for a driver's cursor. SQLAlchemy has no event for the fetching of a row."""

    def __init__(self, cursor: Any, note: Callable[[Any], None]) -> None:
        self._cursor = cursor
        self._note = note

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def fetchone(self) -> Any:
        row = self._cursor.fetchone()
        if row is not None:
            self._note(row)
        return row

    def fetchmany(self, *args: Any, **kwargs: Any) -> Any:
        return self._noted(self._cursor.fetchmany(*args, **kwargs))

    def fetchall(self) -> Any:
        return self._noted(self._cursor.fetchall())

    def _noted(self, rows: Any) -> Any:
        for row in rows:
            self._note(row)
        return rows
