"""Converting a column at a time gives what converting each value would, in the same order."""

import collections
import dataclasses
import datetime
import enum
import json
import math
import pickle
import random
import uuid
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, Optional, TypedDict, Union

import attrs
import pydantic
import pytest

from mcpgreen import Context, Field
from mcpgreen.protocol.codec import encode
from mcpgreen.schema.arguments import bulk
from mcpgreen.schema.arguments.signature import BadArguments, Signature
from tests.support import size

# What the program's own code has seen, in order.
seen = []
Suit = enum.Enum("Suit", {"HEARTS": "h", "SPADES": 2})


class Plain(pydantic.BaseModel):
    kind: Literal["plain"] = "plain"
    day: datetime.date


class Watched(pydantic.BaseModel):
    kind: Literal["watched"]
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def note(cls, n):
        seen.append(n)
        if n < 0:
            raise ValueError("is negative")
        return n


class Noted(Decimal):
    def __new__(cls, text):
        seen.append(text)
        return super().__new__(cls, text)


@dataclasses.dataclass
class Tree:
    day: datetime.date
    children: "list[Tree]" = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Dated:
    day: datetime.date

    def __post_init__(self):
        seen.append(self.day)


@dataclasses.dataclass
class Named:
    day: str
    n: int = 0


DAY = {"day": "2026-01-31"}
DAYS = {f"2026-01-0{n}": n for n in range(1, 10)}
# An annotation, values that fit it, and values that fit its schema alone or need coercion.
LEAVES = [
    (int, [1, 2], ["3", 4.0]),
    (float, [1, 0.5], [10**400]),
    (Annotated[float, Field(ge=0)], [1, 0.5], [-1]),
    (Decimal, ["1.50", 2, 0.1], [0.1234567890123456]),
    (Noted, ["1.50", "2"], ["x"]),
    (datetime.date, ["2026-01-31"], ["2026-02-31"]),
    (datetime.datetime, ["2026-01-31t09:30:00z", "2026-01-31 09:30:00.1234567"], ["noon"]),
    (datetime.time, ["09:30", "09:30:00.5Z"], ["25:00"]),
    (uuid.UUID, [str(uuid.UUID(int=5)), "F" * 32], ["5", "{" + "0" * 32 + "}", "g" * 32]),
    (Suit, ["h", 2], [2.0]),
    (Literal[1, True, "a"], [1, True, "a"], [1.0]),
    (Union[int, float], [1, 1.0, 1.5], ["2"]),
    (Union[float, int], [1, 1.0, 1.5], ["2", 10**400]),
    (Union[str, float, None], ["a", 1, 1.5, None], [10**400]),
    (Union[Literal[1], Noted, Suit], [1, "1.5", 2, "h"], [1.0]),
    (Union[Dated, Named], [DAY, {"day": "soon"}], [{"day": "soon", "n": "1"}]),
    (Union[Plain, Named], [DAY, {"day": "soon"}, {**DAY, "n": 1}], [{**DAY, "other": 1}]),
    (
        dict[int, float],
        [{str(n): n for n in range(-1, 9)}],
        [dict.fromkeys([*"12345678", "01"], 1)],
    ),
    (dict[datetime.date, Noted], [DAYS], [{**DAYS, "2026-02-31": 1}]),
    (dict[Noted, Noted], [{str(n): -n for n in range(9)}], [{"1": 1, "1.0": 2}]),
    (Union[datetime.date, str], ["2026-01-31", "soon"], [1]),
    (Plain, [DAY], [{"day": "x"}]),
    (Watched, [{"kind": "watched", "n": n} for n in range(9)], [{"kind": "watched", "n": -1}]),
    (Union[Plain, Watched], [DAY, {"kind": "watched", "n": 1}], [{"kind": "watched", "n": -1}]),
    (
        Tree,
        [DAY, {**DAY, "children": [{**DAY, "children": [DAY]}]}],
        [{**DAY, "children": [{"day": ""}]}],
    ),
]


def note(self):
    seen.append(repr(self))
    if len(seen) == 25:
        raise ValueError


def some_class(r, first, second):
    style = r.randrange(5)
    if style == 0:
        return TypedDict("Keys", {"a": first, "b": second}, total=False)
    if style == 1:
        return NamedTuple("Pair", [("a", first), ("b", second)])
    if style == 2:
        fields = {"a": attrs.field(type=first), "b": attrs.field(type=second, factory=list)}
        return attrs.make_class("Attrs", fields)
    default = [dataclasses.field(default=None)] if style == 3 else []
    fields = [("a", first), ("b", second, *default)]
    return dataclasses.make_dataclass("Row", fields, namespace={"__post_init__": note})


def annotation_and_maker(r, depth):
    shape = r.randrange(9) if depth else 0
    if shape == 0:
        annotation, good, bad = r.choice(LEAVES)
        return annotation, lambda: r.choice(bad if r.random() < 0.01 else good)
    first, make = annotation_and_maker(r, depth - 1)
    if shape == 1:
        return list[first], lambda: [make() for _ in range(r.randrange(3))]
    if shape == 2:
        return dict[str, first], lambda: {str(n): make() for n in range(r.choice([0, 1, 9]))}
    if shape == 3:
        return Optional[first], lambda: None if r.random() < 0.3 else make()
    second, make_second = annotation_and_maker(r, depth - 1)
    if shape == 4:
        return Union[first, second], lambda: r.choice([make, make_second])()
    if shape == 5:
        return tuple[first, second], lambda: [make(), make_second()]
    left_out = r.choice([0, 0, 0.3])
    return some_class(
        r, first, second
    ), lambda: {"a": make()} if r.random() < left_out else {"b": make_second(), "a": make()}


def outcome(annotation, values):
    def function(x): ...

    function.__annotations__["x"] = list[annotation]
    signature = Signature(function, Context)
    seen.clear()
    try:
        return "converted", repr(signature.bind({"x": values})), list(seen)
    except BadArguments as error:
        return "refused", str(error), list(seen)


def test_columns_give_the_same_objects_errors_and_calls(monkeypatch):
    ends = collections.Counter()
    for seed in range(size(400, 6000)):
        r = random.Random(seed)
        annotation, make = annotation_and_maker(r, r.randrange(4))
        values = json.loads(json.dumps([make() for _ in range(20)]))
        monkeypatch.setattr(bulk, "MANY", r.choice([1, 8]))
        by_columns = outcome(annotation, values)
        monkeypatch.setattr(bulk, "MANY", math.inf)
        assert by_columns == outcome(annotation, values), seed
        ends[by_columns[0]] += 1
    assert min(ends["converted"], ends["refused"]) > 80


@pytest.mark.parametrize("count", [1, 9])
def test_a_number_keeps_its_type_in_a_union_of_int_and_float(count):
    values = [1, 1.0, 2.5, 10**400] * count
    assert outcome(Union[int, float], values)[1] == repr({"x": values})


@pytest.mark.parametrize(
    "last", ["+7", "-7", "007", " 7", "7.0", "", "7-", "1_0", "\u0667", "7" * 4001]
)
def test_a_column_of_quoted_integers_is_read_as_each_alone_is(last):
    quoted, unquoted = outcome(int, ["1", last]), outcome(int, [1, last])
    assert quoted == unquoted


def test_a_column_of_uuids_has_all_their_state():
    keys = [uuid.UUID(int=n << 100) for n in range(9)]

    def function(x: list[uuid.UUID]): ...

    made = Signature(function, Context).bind({"x": list(map(str, keys))})["x"]
    assert pickle.dumps(made) == pickle.dumps(keys)
    assert {key.is_safe for key in made} == {uuid.SafeUUID.unknown}


class Simple(pydantic.BaseModel, extra="allow", str_to_lower=True):
    count: int = pydantic.Field(0, alias="n", le=2**70)
    weight: float = 0
    name: Optional[str] = None
    state: Literal["on", "off"] = "on"
    flags: list[bool] = []
    parts: list["Simple"] = []


class Text(pydantic.BaseModel):
    name: str


def test_a_simple_model_is_what_pydantic_makes_of_its_json():
    def some_row(r, depth):
        choices = {
            "n": [1, 2.0, 2**65],
            "weight": [1, 0.5, 2**53 + 1, 2**65],
            "name": ["A", "é", None, "\ud800"],
            "state": ["on", "off"],
            "flags": [[], [True]],
            "parts": [[some_row(r, depth - 1) for _ in range(depth)]],
            "other": [{"a": [1.0]}],
        }
        return {name: r.choice(choices[name]) for name in r.sample(list(choices), r.randrange(4))}

    def function(rows: list[Simple], text: Text): ...

    signature = Signature(function, Context)
    for seed in range(300):
        r = random.Random(seed)
        rows = [some_row(r, 2) for _ in range(r.choice([1, 8]))]
        bound = signature.bind({"rows": rows, "text": {"name": "\ud800"}})
        expected = [Simple.model_validate_json(encode(row)) for row in rows]
        assert repr(bound["rows"]) == repr(expected), seed
        assert bound == {"rows": expected, "text": Text(name="\ufffd")}, seed


class Chain(pydantic.BaseModel):
    next: Optional["Chain"] = None


@pytest.mark.parametrize("depth", [260, 300, 2000])
def test_a_model_that_is_nested_too_deeply_is_refused(depth):
    value = {}
    for _ in range(depth):
        value = {"next": value}
    assert outcome(Chain, [value])[0] == "refused"
