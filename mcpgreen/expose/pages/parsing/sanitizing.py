"""Tidies an input's value as a browser does, by the HTML standard's "value sanitization".

A browser would also empty a date or a number that it cannot read. That would change a field which
nobody has named, so such a value stays.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal

ASCII_SPACE = " \t\n\r\f"
_NUMBER = re.compile(r"-?(\d{1,20}(\.\d{1,20})?|\.\d{1,20})([eE][-+]?\d)?", re.ASCII)
_LOCAL_TIME = re.compile(r"(\d{4,}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?(\.\d{1,3})?", re.ASCII)


def sanitized(kind: str, value: str, attributes: Mapping[str, str]) -> str:
    """Return what an input of this kind holds, if the page gives it `value`."""
    if kind == "hidden":
        return value
    if kind == "file":
        return ""
    if kind == "color":
        return _color(value)
    if kind == "range":
        return _place_in_range(attributes)
    value = value.replace("\n", "").replace("\r", "")
    if kind == "datetime-local":
        return _shortest_local_time(value)
    if kind == "email" and "multiple" in attributes:
        return ",".join(part.strip(ASCII_SPACE) for part in value.split(","))
    return value.strip(ASCII_SPACE) if kind in ("url", "email") else value


def _color(value: str) -> str:
    """A browser also turns one of CSS's names or functions into digits. Here that stays."""
    value = value.lower()
    if re.fullmatch("#[0-9a-f]{3}", value):
        return "#" + "".join(2 * digit for digit in value[1:])
    is_a_color = re.fullmatch("#[0-9a-f]{6}", value) or value[:1].isalpha()
    return value if is_a_color else "#000000"


def _shortest_local_time(value: str) -> str:
    found = _LOCAL_TIME.fullmatch(value)
    if found is None:
        return value
    date, time, seconds, fraction = found.groups("")
    seconds += fraction.rstrip("0").rstrip(".")
    return f"{date}T{time}{'' if seconds == ':00' else seconds}"


def _place_in_range(attributes: Mapping[str, str]) -> str:
    """Return where a slider stands: at the step that is nearest its value, or else its middle."""

    def number(name: str, default: Decimal) -> Decimal:
        text = attributes.get(name, "")
        return Decimal(text) if _NUMBER.fullmatch(text) else default

    low = number("min", Decimal(0))
    high = max(number("max", Decimal(100)), low)
    place = min(max(number("value", (low + high) / 2), low), high)
    if attributes.get("step", "").lower() != "any":
        step = number("step", Decimal(1))
        if step <= 0:
            step = Decimal(1)
        base = number("min", number("value", Decimal(0)))
        steps = ((place - base) / step + Decimal("0.5")).to_integral_value(ROUND_FLOOR)
        place = base + steps * step
        if place > high:
            place -= step
        elif place < low:
            place += step
    return f"{place.normalize():f}"
