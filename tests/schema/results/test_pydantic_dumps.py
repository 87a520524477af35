"""The scan that spares a Pydantic dump its walk must miss nothing that the walk would find."""

import collections
import dataclasses
import datetime as dt
import ipaddress
import random
from decimal import Decimal
from typing import Annotated, Any, Optional

import pydantic
import pytest
import sqlmodel
from werkzeug.local import LocalProxy

from mcpgreen.protocol.codec import encode
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results import json_writer, jsonable
from mcpgreen.schema.results.pydantic_scan import Scan
from tests.support.older import needs

# Pydantic warns of the values that do not fit their annotations.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Named(sqlmodel.SQLModel):
    name: str


class Staff(Named, table=True):
    id: int = sqlmodel.Field(primary_key=True)
    password: str


class Anything(pydantic.BaseModel):
    held: Any


class Mistyped(pydantic.BaseModel):
    held: Optional[int]


class Chosen(pydantic.BaseModel):
    held: Named


class Hidden(pydantic.BaseModel):
    held: Any = pydantic.Field(exclude=True)


class Serialized(pydantic.BaseModel):
    held: Any = pydantic.Field(serialization_alias='a "key"')

    @pydantic.field_serializer("held")
    def as_it_is(self, held):
        return held


class InAnnotation(pydantic.BaseModel):
    held: Annotated[Any, pydantic.PlainSerializer(lambda held: held)]


class Computed(pydantic.BaseModel):
    held: Any = pydantic.Field(exclude=True)

    @pydantic.computed_field
    def shown(self) -> Any:
        return self.held


class Whole(pydantic.BaseModel):
    held: Any

    @pydantic.model_serializer
    def unwrapped(self):
        return self.held


class Overriding(pydantic.BaseModel):
    held: Any
    password: str = "hunter2"

    def model_dump(self, **options):
        return super().model_dump(exclude={"password"}, **options)


class Extra(pydantic.BaseModel, extra="allow"):
    pass


@dataclasses.dataclass
class Box:
    held: Any


class Forwarding:
    def __init__(self, target):
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name):
        return getattr(object.__getattribute__(self, "target"), name)


def staff(r):
    return Staff(id=1, name="a", password="hunter2")


def constructed(kind):
    return lambda held: kind.model_construct(held=held)


MODELS = [
    *map(constructed, [Anything, Mistyped, Hidden, Serialized, InAnnotation, Computed, Whole]),
    lambda held: Extra(more=held),
    pydantic.RootModel[Any],
]
HOLDERS = [
    *MODELS,
    Box,
    lambda held: [held],
    lambda held: (held, 1),
    lambda held: {"key": held},
    lambda held: {1: held},
    lambda held: collections.OrderedDict(key=held),
    lambda held: iter([held]),
]
USUAL = [
    lambda r: r.choice([None, 1, 'a":{', 2**70]),
    lambda r: r.choice([0.5, float("nan")]),
    lambda r: Decimal("1.50"),
    lambda r: dt.date(2026, 1, 2),
]
HAZARDS = [
    staff,
    lambda r: Forwarding(staff(r)),
    lambda r: {1: "a", "1": "b"},
    lambda r: Chosen(held=staff(r)),
]


def rows_of(seed):
    r = random.Random(seed)
    layers = [*r.choices(HOLDERS, k=r.randrange(3)), r.choice(MODELS)]
    usual, hazard = r.choice(USUAL), r.choice(HAZARDS + USUAL)
    count = r.choice([1, 15])
    odd = r.randrange(count)
    rows = []
    for number in range(count):
        value = (hazard if number == odd else usual)(r)
        for layer in layers:
            value = layer(value)
        rows.append(value)
    return rows


def outcome(convert, seed, encoders):
    try:
        return with_encoders(encoders, convert, rows_of(seed))
    except jsonable.Unencodable as error:
        return f"Refused: {error}"


def one_by_one(rows):
    return encode([jsonable.to_jsonable(row) for row in rows]).decode()


@pytest.mark.parametrize("encoders", [(), ({Decimal: float},), ({Staff: lambda each: each.id},)])
def test_scanning_gives_what_always_walking_gives(monkeypatch, encoders):
    seeds = range(1200)
    with monkeypatch.context() as patch:
        patch.setattr(Scan, "needs_walk", lambda *_: True)
        patch.setattr(Scan, "may_have_iterators", property(lambda _: True, lambda *_: None), False)
        expected = [outcome(one_by_one, seed, encoders) for seed in seeds]
    assert 50 < sum(each.startswith("Refused") for each in expected) < 600
    for seed in seeds:
        assert outcome(json_writer.json_text, seed, encoders) == expected[seed], seed
        assert "hunter2" not in expected[seed], seed


def test_a_class_that_overrides_model_dump_is_obeyed(server, connect):
    server.tool(lambda: [Overriding(held=1)] * 20, name="rows")
    server.tool(lambda: Overriding(held=1), name="one")
    server.tool(lambda: LocalProxy(lambda: Overriding(held=1)), name="proxy")
    client = connect(server)
    for name in ("rows", "one", "proxy"):
        if name == "proxy":
            needs("werkzeug", "2.0", "proxy that passes for its object")
        assert '{"held":1}' in client.call_tool(name).text


@pytest.mark.parametrize("more", [None, ipaddress.IPv4Network("10.0.0.0/8"), iter([])])
def test_a_circle_that_the_dump_leaves_out_is_no_error(server, connect, more):
    class Child(pydantic.BaseModel):
        number: int

    class Linked(Child):
        parent: Any

    class Parent(pydantic.BaseModel):
        children: list[Child]
        more: Any

    parent = Parent(children=[], more=more)
    parent.children += [Linked(number=n, parent=parent) for n in range(2000)]
    server.tool(lambda: parent, name="t")
    assert connect(server).call_tool("t").structured_content["children"][-1] == {"number": 1999}


@pytest.mark.parametrize("count", [1, 600])
@pytest.mark.parametrize("amount", [float("nan"), None, "1"])
def test_a_model_that_breaks_its_own_schema_is_an_error(server, connect, count, amount):
    class Row(pydantic.BaseModel):
        amount: float

    class Rows(pydantic.BaseModel):
        rows: list[Row]

    @dataclasses.dataclass
    class Page:
        rows: list[Row]

    rows = [*[Row(amount=1)] * count, Row.model_construct(amount=amount)]
    client = connect(server)
    for kind in (Rows, Page):

        def tool(kind=kind):
            return kind(rows=rows)

        tool.__annotations__["return"] = kind
        server.tool(tool, name=kind.__name__)
        assert f"Invalid field 'rows[{count}].amount'" in client.call_tool(kind.__name__).text


def test_a_url_in_a_python_dump_is_text(server, connect):
    server.tool(lambda: {"url": pydantic.HttpUrl("https://a.example/b")}, name="t")
    assert connect(server).call_tool("t").text == '{"url":"https://a.example/b"}'


@pydantic.dataclasses.dataclass
class Card:
    number: str
    holder: str = pydantic.Field(serialization_alias="holderName")

    @pydantic.field_serializer("number")
    def masked(self, number) -> str:
        return f"****{number[-4:]}"


@pydantic.dataclasses.dataclass
class CardWithPin(Card):
    _pin: str = "hunter2"


@pytest.mark.parametrize("kind", [Card, CardWithPin])
@pytest.mark.parametrize("limit", [0, 5000])
def test_a_pydantic_dataclass_obeys_its_serializers_and_aliases(server, connect, kind, limit):
    card = kind("4111111111111111", "Ann")
    expected = {"number": "****1111", "holderName": "Ann"}

    @server.tool(max_result_bytes=limit)
    def one() -> kind:
        return card

    server.tool(lambda: {"cards": [card] * 20}, name="many", max_result_bytes=limit)
    client = connect(server)
    assert client.call_tool("one").structured_content == expected
    assert client.call_tool("many").structured_content == {"cards": [expected] * 20}
