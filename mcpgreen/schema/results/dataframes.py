"""Simplifies pandas' and NumPy's values, for `jsonable.py`. Neither library is imported here."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

from mcpgreen.schema.encoders import DUPLICATE_KEYS, Unencodable, current_encoders, encoder_for
from mcpgreen.schema.results.columns import rows_from_columns
from mcpgreen.schema.results.jsonable import distinct_names

# A limit on the result may need only the first rows of a long frame.
_ROWS_AT_ONCE = 4096


def from_numpy(value: Any) -> Any:
    """Return an array as a list, and a scalar as Python's own."""
    if value.dtype.names:
        return list(value) if value.ndim else {name: value[name] for name in value.dtype.names}
    if value.dtype.kind in "mM" and value.dtype.str.endswith(("ns]", "ps]", "fs]", "as]")):
        # Python's times stop at microseconds, so NumPy would give these as bare integers.
        value = value.astype(f"{value.dtype.kind}8[us]")
    return value.tolist()


def from_pandas(value: Any) -> Any:
    """Return a simpler form of a pandas value, or NotImplemented for any other."""
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        return _records(value)
    if isinstance(value, pandas.Series):
        return _by_label(value)
    if isinstance(value, (pandas.Index, pandas.api.extensions.ExtensionArray)):
        return list(value)
    if isinstance(value, (pandas.Period, pandas.Interval, pandas.api.extensions.ExtensionDtype)):
        return str(value)
    if isinstance(value, pandas.offsets.BaseOffset):
        return value.freqstr
    return NotImplemented


def _records(frame: Any) -> Iterator[dict[Any, Any]]:
    """Yield a dict for each row of a DataFrame, with the levels of its index first."""
    index = frame.index
    # Unnamed integers are row numbers, even when filtering or sorting has disturbed them.
    is_row_numbers = index.names == [None] and index.dtype.kind in "iu"
    levels = [] if is_row_numbers else range(index.nlevels)
    unnamed = "index" if index.nlevels == 1 else "level_{}"
    index_names = [unnamed.format(n) if index.names[n] is None else index.names[n] for n in levels]
    # The columns are named first, so that they keep their names where the index has the same.
    names = distinct_names([*map(_label, frame.columns), *index_names])
    width = len(frame.columns)
    columns = [index.get_level_values(n) for n in levels] + [frame.iloc[:, n] for n in range(width)]
    names = names[width:] + names[:width]
    named = dict(zip(names, map(sys.modules["pandas"].Series, columns)))
    starts = range(0, len(frame) if named else 0, _ROWS_AT_ONCE)
    return chain.from_iterable(_rows_from(start, named) for start in starts)


def _rows_from(start: int, named: dict[str, Any]) -> list[dict[Any, Any]]:
    part = slice(start, start + _ROWS_AT_ONCE)
    columns = {name: _to_list(series.iloc[part]) for name, series in named.items()}
    return rows_from_columns(columns, max(map(len, columns.values())))


def _to_list(series: Any) -> Any:
    """Return a column's values. Timestamps are slow, so they become datetimes where they can."""
    pandas = sys.modules["pandas"]
    times = series.array
    if not isinstance(times, pandas.arrays.DatetimeArray) or any(
        encoder_for(kind, current_encoders.get()) for kind in (pandas.Timestamp, type(pandas.NaT))
    ):
        return series.tolist()
    known = times[~times.isna()]
    if not len(known) or known.nanosecond.any() or known.min().year < 1 or known.max().year > 9999:
        return series.tolist()
    as_python = times.to_pydatetime() if times.tz else times.to_numpy().astype("M8[us]")
    return as_python.tolist()


def _by_label(series: Any) -> dict[Any, Any]:
    """Nest a Series by each level of its index. If labels repeat, each has a list of values."""
    found: dict[Any, Any] = {}
    is_nested = series.index.nlevels > 1
    is_unique = series.index.is_unique
    for labels, item in zip(series.index, _to_list(series)):
        *outer, last = map(_label, labels if is_nested else [labels])
        place = found
        for label in outer:
            place = place.setdefault(label, {})
        if not is_unique:
            place.setdefault(last, []).append(item)
        elif last in place:
            raise Unencodable(DUPLICATE_KEYS)
        else:
            place[last] = item
    return found


def _label(label: Any) -> Any:
    if isinstance(label, tuple):
        return ".".join(str(part) for part in label if part != "")
    # No NaN equals another, so each would be a key of its own until they all became "null".
    return None if isinstance(label, float) and label != label else label
