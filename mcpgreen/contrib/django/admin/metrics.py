"""The figures of a report, such as `sum:total`: how the database works each out, and its data."""

from __future__ import annotations

import decimal
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.db import connections, models

from mcpgreen.contrib.django.admin.columns import Column, ListColumns
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

_AMOUNTS = (models.IntegerField, models.FloatField, models.DecimalField, models.DurationField)
_ORDERED = (*_AMOUNTS, models.DateField, models.TimeField)
# Each function's aggregate, and the kinds of field that it takes.
_FUNCTIONS = {
    "sum": (models.Sum, _AMOUNTS),
    "avg": (models.Avg, _AMOUNTS),
    "min": (models.Min, _ORDERED),
    "max": (models.Max, _ORDERED),
}
# The places that an average of decimals has beyond those of its values.
_AVERAGE_PLACES = 4
# Python's default of 28 digits would round a long sum.
_EXACT = decimal.Context(prec=2000)
# SQLite keeps a decimal as a float, of which Django trusts this many digits.
_SQLITE_DIGITS = decimal.Context(prec=15)


class Metric:
    """One figure for each group. Raises ToolError if `name` is not one that the user may have.

    `aggregates` are what to select for it, by their aliases. Groups are sorted by that of `alias`.
    """

    def __init__(self, name: str, alias: str, columns: ListColumns, database: str) -> None:
        self.name = name
        self.alias = alias
        self._function, _, field = name.partition(":")
        self._column: Column | None = None
        self.aggregates: dict[str, Any] = {}
        if name == "count":
            self.aggregates[alias] = models.Count("pk")
            return
        columns.refuse_computed(field)
        aggregate, kinds = _FUNCTIONS.get(self._function, (None, ()))
        column = self._column = columns.by_name.get(field)
        if aggregate is None or column is None or not isinstance(column.field, kinds):
            raise _unknown_metric(name, columns)
        value = columns.for_plain_records(column)
        self.aggregates[alias] = aggregate(value)
        if isinstance(column.field, models.DecimalField) and kinds is _AMOUNTS:
            # Databases differ in how they round an average, so it is made of the exact sum.
            self.aggregates[f"{alias}_sum"] = _exact_sum(value, column, database)
            self.aggregates[f"{alias}_count"] = models.Count(value)

    def value(self, row: Json) -> Any:
        """Return the figure from a row that has the `aggregates`. It is None for no values."""
        value = row[self.alias]
        if value is None or self._column is None:
            return value
        if not isinstance(self._column.field, models.DecimalField):
            return value
        if self._function in ("sum", "avg"):
            value = Decimal(row[f"{self.alias}_sum"])
        if self._function == "avg" and value.is_finite():
            places = _places(decimal_text(value, self._column)) + _AVERAGE_PLACES
            value = _rounded(_EXACT.divide(value, row[f"{self.alias}_count"]), places)
        return decimal_text(value, self._column)


def decimal_text(value: Decimal, column: Column) -> str:
    """Write all of a decimal's digits, with no zeros at the end beyond its field's places."""
    text = f"{value.normalize(_EXACT):f}"
    places = getattr(column.field, "decimal_places", None) or 0
    return f"{value:.{places}f}" if _places(text) < places else text


def _places(text: str) -> int:
    return len(text.partition(".")[2])


def _rounded(value: Decimal, places: int) -> Decimal:
    return _EXACT.quantize(value, _unit(places))


# Cached, since SQLite's sum rounds each value.
@lru_cache(64)
def _unit(places: int) -> Decimal:
    return Decimal(1).scaleb(-places)


def _unknown_metric(name: str, columns: ListColumns) -> ToolError:
    def names(kinds: Any) -> str:
        fitting = [name for name, each in columns.by_name.items() if isinstance(each.field, kinds)]
        return ", ".join(fitting) or "nothing"

    return ToolError(
        f"There is no metric {name!r:.60}. Use count; sum:NAME or avg:NAME, of {names(_AMOUNTS)}; "
        f"or min:NAME or max:NAME, of {names(_ORDERED)}."
    )


def _exact_sum(value: Any, column: Column, database: str) -> Any:
    """Return the aggregate that adds decimals with no loss."""
    connection = connections[database]
    if connection.vendor != "sqlite":
        return models.Sum(value)
    connection.ensure_connection()
    connection.connection.create_aggregate(_SqliteSum.function, 2, _DecimalAdder)
    places = column.field.decimal_places if column.is_stored else None
    return _SqliteSum(value, places="NULL" if places is None else int(places))


class _SqliteSum(models.Aggregate):  # type: ignore[misc]
    """Calls `_DecimalAdder`. SQLite's own SUM adds floats, and loses cents over many rows."""

    function = "MCPGREEN_SUM"
    # Django 2 would refuse the places as a second expression.
    template = "%(function)s(%(expressions)s, %(places)s)"
    name = "Sum"
    output_field = models.TextField()


class _DecimalAdder:
    """An aggregate for SQLite, which adds each value as Django would read it, and gives text."""

    def __init__(self) -> None:
        self._total: Decimal | None = None

    def step(self, stored: float | None, places: int | None) -> None:
        if stored is not None:
            value = _SQLITE_DIGITS.create_decimal_from_float(stored)
            if places is not None:
                value = _rounded(value, places)
            self._total = _EXACT.add(self._total or 0, value)

    def finalize(self) -> str | None:
        return None if self._total is None else str(self._total)
