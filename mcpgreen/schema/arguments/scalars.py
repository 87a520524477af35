"""The types that travel as one JSON scalar: numbers, text, bytes, dates, paths and the like."""

from __future__ import annotations

import datetime
import re
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import repeat
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments import bulk
from mcpgreen.schema.arguments.type_schema import TypeSchema
from mcpgreen.schema.validation.by_columns import types_in
from mcpgreen.schema.validation.validator import InvalidValue

_DECIMAL = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?$"
_FRACTION = re.compile(r"(?<=:\d\d\.)\d+")
# It leaves a bracket open, which is closed after the letter of the unit.
_NUMBER = r"(?:([0-9]{1,15}(?:\.[0-9]{1,15})?)"
_DURATION = rf"(-?)P(?=.){_NUMBER}W)?{_NUMBER}D)?(?:T(?=.){_NUMBER}H)?{_NUMBER}M)?{_NUMBER}S)?)?"


class _Scalar(NamedTuple):
    schema: Json
    # Given the class and the JSON value, makes the object or raises ValueError.
    parse: Callable[[Any, Any], Any]
    # What an error says was expected.
    expected: str


def _parse_iso(kind: Any, text: str) -> Any:
    # Before 3.11, fromisoformat knows neither "Z" nor a fraction of another length.
    if "." in text:
        text = _FRACTION.sub(lambda digits: digits[0][:6].ljust(6, "0"), text)
    return kind.fromisoformat(text.upper().replace("Z", "+00:00"))


def _parse_iso_column(kind: Any, texts: list[str]) -> Iterable[Any]:
    return map(kind.fromisoformat, [text.upper().replace("Z", "+00:00") for text in texts])


def _parse_duration(kind: Any, text: str) -> Any:
    match = re.fullmatch(_DURATION, text)
    if match is None:
        raise ValueError
    units = ("weeks", "days", "hours", "minutes", "seconds")
    span = datetime.timedelta(**{u: float(n or 0) for u, n in zip(units, match.groups()[1:])})
    return -span if match[1] else span


def _parse_base64(kind: Any, text: str) -> Any:
    import base64

    return kind(base64.b64decode(text, validate=True))


def _parse_decimal(kind: Any, value: Any) -> Any:
    # A float that needs more digits than a float can keep was probably rounded when it was read.
    if type(value) is float and float(f"{value:.15g}") != value:
        raise ValueError
    return kind(str(value))


def _parse_decimal_column(kind: Any, values: list[Any]) -> Iterable[Any]:
    return map(kind if types_in(values) <= {str, int} else partial(_parse_decimal, kind), values)


def _parse_uuid_column(kind: Any, texts: list[str]) -> Iterable[Any]:
    """Fill in the two slots of each UUID, which takes a third of its constructor's time."""
    digits = [text.replace("-", "") for text in texts]
    numbers = list(map(int, digits, repeat(16)))
    if set(map(len, digits)) != {32}:
        raise ValueError
    made = list(map(object.__new__, repeat(kind, len(texts))))
    for slot, values in ((kind.int, numbers), (kind.is_safe, repeat(kind(int=0).is_safe))):
        deque(map(slot.__set__, made, values), maxlen=0)
    return made


def _construct(kind: Any, value: Any) -> Any:
    return kind(value)


def _string(**keywords: str) -> Json:
    return {"type": "string", **keywords}


# By package and class, so that knowing a type does not mean importing it.
_SCALARS = {
    "builtins.bool": _Scalar({"type": "boolean"}, _construct, "a boolean"),
    "builtins.str": _Scalar(_string(), _construct, "a string"),
    "builtins.int": _Scalar({"type": "integer"}, _construct, "an integer"),
    "builtins.float": _Scalar({"type": "number"}, _construct, "a number that fits a float"),
    "builtins.bytes": _Scalar(_string(contentEncoding="base64"), _parse_base64, "base64 text"),
    "builtins.bytearray": _Scalar(_string(contentEncoding="base64"), _parse_base64, "base64 text"),
    "datetime.datetime": _Scalar(
        _string(format="date-time"), _parse_iso, "a time like 2026-01-31T09:30:00Z"
    ),
    "datetime.date": _Scalar(_string(format="date"), _parse_iso, "a date like 2026-01-31"),
    "datetime.time": _Scalar(_string(format="time"), _parse_iso, "a time of day like 09:30:00"),
    "datetime.timedelta": _Scalar(
        _string(format="duration"), _parse_duration, "a duration like P1DT2H30M"
    ),
    "uuid.UUID": _Scalar(_string(format="uuid"), _construct, "a UUID"),
    "pathlib.PurePath": _Scalar(_string(), _construct, "a path"),
    **{
        f"ipaddress.IPv{version}{noun}": _Scalar(
            _string(format=f"ipv{version}{suffix}"), _construct, f"an IPv{version} {noun.lower()}"
        )
        for version in (4, 6)
        for noun, suffix in (("Address", ""), ("Network", "network"), ("Interface", "interface"))
    },
    "decimal.Decimal": _Scalar(
        {"anyOf": [{"type": "number"}, _string(pattern=_DECIMAL)]},
        _parse_decimal,
        "a decimal number, as a string if it has more than 15 digits",
    ),
}
# Given the class and many values, these make the objects or raise. `_Scalar.parse` then decides.
_COLUMN_PARSERS: dict[str, Callable[[Any, list[Any]], Iterable[Any]]] = {
    "builtins.float": map,
    "datetime.date": lambda kind, texts: map(kind.fromisoformat, texts),
    "datetime.datetime": _parse_iso_column,
    "datetime.time": _parse_iso_column,
    "uuid.UUID": _parse_uuid_column,
    "decimal.Decimal": _parse_decimal_column,
}


def scalar_schema(kind: type, for_results: bool) -> TypeSchema | None:
    """Build the schema of a scalar type, or of a subclass of one. Returns None for any other."""
    for base in kind.__mro__:
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if name in _SCALARS:
            break
    else:
        return None
    schema, parse, expected = _SCALARS[name]
    if for_results:
        # Some hosts enforce formats, and a time with no zone does not meet "date-time".
        return TypeSchema({"type": schema.get("type", "string")})
    if kind in (str, int, bool):
        return TypeSchema(dict(schema))

    # These read the usual spelling without our help, which is quicker in a long list.
    parsers = {"datetime.date": getattr(kind, "fromisoformat", None), "decimal.Decimal": kind}
    parse_usual = parsers.get(name)

    def convert(value: Any) -> Any:
        try:
            if parse_usual is not None and type(value) is str:
                return parse_usual(value)
            return parse(kind, value)
        except (ValueError, ArithmeticError):
            raise InvalidValue(f"expected {expected}") from None

    # A subclass may have side effects.
    if name not in _COLUMN_PARSERS or kind is not base:
        return TypeSchema(dict(schema), convert)
    parse_all = partial(_COLUMN_PARSERS[name], kind)
    return TypeSchema(dict(schema), convert, partial(bulk.all_or_each, parse_all, convert))
