"""Tells whether a cell that the site's code has formatted shows a value of the database."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from django.utils import timezone

# A number with a decimal point, and one with a decimal comma. Either may group its thousands.
_NUMBERS = (
    re.compile(r"(\d{1,3}(?:[,'\s]\d{3})+(?!\d)|\d+)(?:\.(\d+))?"),
    re.compile(r"(\d{1,3}(?:[.'\s]\d{3})+(?!\d)|\d+)(?:,(\d+))?"),
)


def displays(cell: Any, value: Any) -> bool:
    """Whether a cell, as data, has all of a value. A number may be rounded, and have a unit."""
    if isinstance(cell, (dict, list)):
        parts = cell.values() if isinstance(cell, dict) else cell
        return any(displays(part, value) for part in parts)
    if isinstance(value, dict):
        # It is the reference to a related record.
        return displays(cell, value["text"])
    if cell == value:
        return True
    text = str(cell)
    if isinstance(value, (int, float, Decimal)) and not isinstance(value, bool):
        exact = abs(Decimal(str(value)))
        return exact.is_finite() and any(
            abs(number - exact) * 2 <= unit for number, unit in _numbers_in(text)
        )
    if isinstance(value, datetime.date):
        days = [value]
        if isinstance(value, datetime.datetime) and timezone.is_aware(value):
            days.append(timezone.localtime(value))
        numbers = set(map(int, re.findall(r"\d{1,9}", text)))
        return any({day.year, day.day} <= numbers for day in days)
    return str(value).strip().casefold() in text.casefold()


def _numbers_in(text: str) -> Iterator[tuple[Decimal, Decimal]]:
    """Yield each number that a text can be read to have, and the unit of its last place."""
    for pattern in _NUMBERS:
        for whole, fraction in pattern.findall(text):
            digits = re.sub(r"\D", "", whole)
            yield Decimal(f"{digits}.{fraction}"), Decimal(1).scaleb(-len(fraction))
