"""Arguments and answers to forms: mending them, checking them, and converting them to Python."""

import contextlib
import dataclasses
import enum
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Optional, TypedDict, Union
from uuid import UUID

from fuzzing.seeds import FORM, line
from mcpgreen import Context, Field
from mcpgreen.protocol.codec import decode, encode
from mcpgreen.schema.arguments.forms import Form
from mcpgreen.schema.arguments.signature import BadArguments, Signature
from mcpgreen.schema.validation.formats import FORMATS


class Colour(enum.Enum):
    """An enum."""

    RED = "red"


class Point(TypedDict):
    """A typed dict."""

    x: float


@dataclasses.dataclass
class Row:
    """A record that can hold itself."""

    n: int
    price: Decimal = Decimal(0)
    day: Optional[date] = None
    rows: "list[Row]" = dataclasses.field(default_factory=list)


def numbers(
    i: int, f: float, b: bool, d: Decimal, small: Annotated[float, Field(ge=0, lt=9)]
) -> None:
    """Each function requires that it gets the types it declares."""
    assert list(map(type, (i, f, b, d))) == [int, float, bool, Decimal] and 0 <= small < 9


def texts(
    at: datetime, day: date, hour: time, span: timedelta, id: UUID, data: bytes, path: Path
) -> None:
    """Take the scalars that travel as text."""
    given = (at, day, hour, span, id, data)
    assert list(map(type, given)) == [datetime, date, time, timedelta, UUID, bytes]


def containers(
    pair: tuple[int, str], unique: set[int], by_id: dict[int, Colour], any_of: frozenset[Any]
) -> None:
    """Take each kind of container."""
    assert (type(pair), len(pair), type(pair[0])) == (tuple, 2, int)
    assert all(type(each) is int for each in (*unique, *by_id))


def records(
    rows: list[Row], one: Union[Row, Point, list[float], Literal["a", 1], None] = None
) -> None:
    """Take records, which a long list converts by columns."""
    assert all((type(row.n), type(row.price)) == (int, Decimal) for row in rows)


def explicit(**given: Any) -> None:
    """Take what EXPLICIT allows."""


EXPLICIT = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": r"^\p{L}+$"},
        "price": {"type": "number", "multipleOf": 0.01},
        "count": {"$ref": "urn:count"},
        "tags": {"type": "array", "uniqueItems": True, "items": {"type": ["integer", "string"]}},
    },
    "patternProperties": {r"^x-\d+$": {"type": "boolean"}},
    "additionalProperties": False,
    "$defs": {"count": {"$id": "urn:count", "type": "integer", "multipleOf": 3}},
}
ROW = {"n": 1, "price": "1.50", "day": "2026-01-31"}
CALLS = [
    (numbers, {"i": "7", "f": 1, "b": "True", "d": "-1.5e3", "small": "0.5"}),
    (numbers, {"i": 7, "f": 1.5, "b": True, "d": 2.5, "small": 1}),
    (
        texts,
        {
            "at": "2026-01-31T09:30:00.1234567Z",
            "day": "2026-01-31",
            "hour": "09:30:00+01:00",
            "span": "-P1W2DT3H4M5.5S",
            "id": "12345678-1234-5678-1234-567812345678",
            "data": "AAAA",
            "path": "a/b",
        },
    ),
    (containers, {"pair": [1.0, "a"], "unique": "[1, 2]", "by_id": {"1": "red"}, "any_of": [1]}),
    (records, {"rows": [{**ROW, "rows": [{"n": "2", "day": None}]}], "one": {"x": "1"}}),
    (records, {"rows": [ROW] * 12, "one": [1, 2.5]}),
    (explicit, {"name": "\xe9", "price": 19.99, "count": "9", "tags": [1, "a"], "x-1": "true"}),
]
SIGNATURES = {
    function.__name__: Signature(function, Context, EXPLICIT if function is explicit else None)
    for function, _ in CALLS
}
FIELDS = {name: {"type": "string", "format": name} for name in FORMATS}
FORMS = [
    Form({**FORM, "properties": {**FORM["properties"], **FIELDS}}),
    Form({"n": int, "day": date, "price": (Decimal, Decimal(1)), "date-time": (datetime, None)}),
]
ANSWERS = [
    {"n": "3", "ok": "true", "day": "2026-01-31", "one": "7", "some": ["b"], "price": "1.5"},
    {"n": 1, "day": "", "date-time": "2026-01-31t09:30:60.5+01", "email": '"a b"@c.test'},
    {"n": 1, "day": "2026-01-31", "email": "a.b@[127.0.0.1]", "uri": "a+b://c/d?e#f"},
]


def decoded(data: bytes) -> Any:
    """Return what the server would read, having compared that with the standard library's."""
    try:
        value = decode(data)
    except ValueError:
        return None
    with contextlib.suppress(RecursionError):
        # As text, since a very deep array is read as a tuple.
        assert json.dumps(value) == json.dumps(json.loads(data.decode("utf-8-sig")))
    with contextlib.suppress(TypeError, RecursionError):
        assert b"\\ud" in data.lower() or decode(encode(value)) == value
    return value


def call(data: bytes) -> None:
    """Arguments are refused with BadArguments, or reach a function as the types it declares."""
    name, _, text = data.partition(b" ")
    signature = SIGNATURES.get(name.decode("latin-1"), SIGNATURES["records"])
    if type(arguments := decoded(text)) is dict:
        with contextlib.suppress(BadArguments):
            signature.call(signature.bind(arguments), None)


def answer(data: bytes) -> None:
    """An answer to a form is refused with ValueError, or is converted."""
    if type(content := decoded(data)) is dict:
        for form in FORMS:
            with contextlib.suppress(ValueError):
                assert type(form.read(content)[0]["n"]) is int


CHECKS = {
    call: [b"%b %b" % (function.__name__.encode(), line(given)) for function, given in CALLS],
    answer: list(map(line, ANSWERS)),
}
