"""Checks that decide whether a job was done, by its answer or by the site's data."""

import re
from typing import Callable, NamedTuple


class Check(NamedTuple):
    """`fault(before, after, answer)` says what is wrong. The first two are SQLite databases."""

    fault: Callable
    of_data: bool = True


def says(*values, but_not=()):
    """The answer has all of these words or numbers, and none of the others."""
    return Check(lambda before, after, answer: _misstated(answer, values, but_not), of_data=False)


def says_result(sql, but_not="select 1 where 0"):
    """The answer has every value that one query gives, and none that the other does."""

    def fault(before, after, answer):
        wanted, unwanted = (
            [value for row in before.execute(each) for value in row] for each in (sql, but_not)
        )
        return _misstated(answer, wanted, unwanted) if wanted else f"nothing fits {sql}"

    return Check(fault, of_data=False)


def updates(table, where, may_change=(), **values):
    """These rows have these values, and nothing else in the table has changed."""

    def fault(before, after, answer):
        old, new = _rows(before, table, where), _rows(after, table, where)
        if not old or len(old) != len(new):
            return f"{table} had {len(old)} rows where {where}, and has {len(new)}"
        for was, now in zip(old, new):
            for column, wanted in {**was, **values}.items():
                if column not in may_change and now[column] != wanted:
                    return f"{table}.{column} is {now[column]!r}, not {wanted!r}"
        others = f"({where}) is not true"
        if _rows(before, table, others) != _rows(after, table, others):
            return f"other rows of {table} have changed"

    return Check(fault)


def keeps(table, may_change=()):
    """The table is as it was."""
    return updates(table, "true", may_change)


def adds(table, where, count=1):
    """The table has gained so many rows, and all of them fit."""

    def fault(before, after, answer):
        fitting, total = (
            len(_rows(after, table, each)) - len(_rows(before, table, each))
            for each in (where, "true")
        )
        if (fitting, total) != (count, count):
            return f"{table} has {total:+} rows, and {fitting:+} where {where}, not {count:+}"

    return Check(fault)


def removes(table, where, count=1):
    """The table has lost so many rows, and all of them fitted."""
    return adds(table, where, -count)


def has(table, where):
    """The table has a row that fits."""

    def fault(before, after, answer):
        return None if _rows(after, table, where) else f"{table} has no row where {where}"

    return Check(fault)


def _rows(data, table, where):
    cursor = data.execute(f"select * from {table} where {where} order by rowid")
    columns = [each[0] for each in cursor.description]
    return [dict(zip(columns, map(_as_typed, row))) for row in cursor]


def _as_typed(value):
    # A browser, too, sends nothing as an empty string, and a line's end as CR LF.
    if value is None:
        return ""
    return value.replace("\r\n", "\n") if isinstance(value, str) else value


def _misstated(answer, wanted, unwanted):
    for value in wanted:
        if not _mentions(answer, value):
            return f"the answer lacks {value!r}: {answer!r}"
    for value in unwanted:
        if _mentions(answer, value):
            return f"the answer wrongly has {value!r}: {answer!r}"


def _mentions(answer, value):
    if isinstance(value, str):
        return re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", answer, re.IGNORECASE)
    numbers = re.findall(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?", answer)
    return any(abs(float(each.replace(",", "")) - value) < 0.006 for each in numbers)
