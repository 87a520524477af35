"""The types that travel as one JSON scalar."""

from __future__ import annotations

import datetime
import re
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.validation.validator import InvalidValue

_DECIMAL = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?$"
_FRACTION = re.compile(r"(?<=:\d\d\.)\d+")
_NUMBER = r"(?:([0-9]{1,15}(?:\.[0-9]{1,15})?)"
_DURATION = rf"(-?)P(?=.){_NUMBER}W)?{_NUMBER}D)?(?:T(?=.){_NUMBER}H)?{_NUMBER}M)?{_NUMBER}S)?)?"


class Shape(NamedTuple):
    """A type's schema, and how to make the real object from valid JSON, if that takes work."""

    schema: Json
    build: Callable[[Any], Any] | None = None


def _moment(kind: Any, text: str) -> Any:
    # Before 3.11, fromisoformat knows neither "Z" nor a fraction of another length.
    if "." in text:
        text = _FRACTION.sub(lambda digits: digits[0][:6].ljust(6, "0"), text)
    return kind.fromisoformat(text.upper().replace("Z", "+00:00"))


def _span(kind: Any, text: str) -> Any:
    match = re.fullmatch(_DURATION, text)
    if match is None:
        raise ValueError
    units = ("weeks", "days", "hours", "minutes", "seconds")
    span = datetime.timedelta(**{u: float(n or 0) for u, n in zip(units, match.groups()[1:])})
    return -span if match[1] else span


def _bytes(kind: Any, text: str) -> Any:
    import base64

    return kind(base64.b64decode(text, validate=True))


def _decimal(kind: Any, value: Any) -> Any:
    # A float that needs more digits than a float can keep was probably rounded when it was read.
    if type(value) is float and float(f"{value:.15g}") != value:
        raise ValueError
    return kind(str(value))


def _construct(kind: Any, value: Any) -> Any:
    return kind(value)


def _text(**keywords: str) -> Json:
    return {"type": "string", **keywords}


# By qualified name, so that knowing a type does not mean importing it.
_SCALARS: dict[str, tuple[Json, Callable[[Any, Any], Any], str]] = {
    "builtins.bool": ({"type": "boolean"}, _construct, "a boolean"),
    "builtins.str": (_text(), _construct, "a string"),
    "builtins.int": ({"type": "integer"}, _construct, "an integer"),
    "builtins.float": ({"type": "number"}, _construct, "a number that fits a float"),
    "builtins.bytes": (_text(contentEncoding="base64"), _bytes, "base64 text"),
    "builtins.bytearray": (_text(contentEncoding="base64"), _bytes, "base64 text"),
    "datetime.datetime": (_text(format="date-time"), _moment, "a time like 2026-01-31T09:30:00Z"),
    "datetime.date": (_text(format="date"), _moment, "a date like 2026-01-31"),
    "datetime.time": (_text(format="time"), _moment, "a time of day like 09:30:00"),
    "datetime.timedelta": (_text(format="duration"), _span, "a duration like P1DT2H30M"),
    "uuid.UUID": (_text(format="uuid"), _construct, "a UUID"),
    "pathlib.PurePath": (_text(), _construct, "a path"),
    "decimal.Decimal": (
        {"anyOf": [{"type": "number"}, _text(pattern=_DECIMAL)]},
        _decimal,
        "a decimal number, as a string if it has more than 15 digits",
    ),
}


def scalar_shape(kind: type, output: bool) -> Shape | None:
    """Return the shape of a scalar type or a subclass of one; None for any other."""
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    name = next((name for name in names if name in _SCALARS), None)
    if name is None:
        return None
    schema, parse, wanted = _SCALARS[name]
    if output:
        # Some hosts enforce formats, and a time with no zone does not meet "date-time".
        return Shape({"type": schema.get("type", "string")})
    if kind in (str, int, bool):
        return Shape(dict(schema))

    # These parse the usual spelling without our help, which is quicker in a long list.
    parsers = {"datetime.date": getattr(kind, "fromisoformat", None), "decimal.Decimal": kind}
    direct = parsers.get(name)

    def build(value: Any) -> Any:
        if direct is not None and type(value) is str:
            try:
                return direct(value)
            except (ValueError, ArithmeticError):
                pass
        try:
            return parse(kind, value)
        except (ValueError, ArithmeticError):
            raise InvalidValue(f"expected {wanted}") from None

    return Shape(dict(schema), build)
