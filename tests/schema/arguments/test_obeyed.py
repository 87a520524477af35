"""An argument is obeyed or refused, and checking it takes time that grows with its size."""

import dataclasses
import datetime
import enum
import json
from decimal import Decimal
from typing import Annotated, Any, Optional, Union

import annotated_types
import attrs
import pydantic
import pydantic.v1
import pytest

from mcpgreen import Field


@pytest.fixture
def tool(server, connect):
    """Serve a function, and return its schema and a function that calls it."""

    def serve(function, **options):
        server.tool(function, name="tool", **options)
        client = connect(server)
        return client.tools()[0].input_schema, lambda **given: client.call_tool("tool", given)

    return serve


@dataclasses.dataclass
class Page:
    limit: Optional[int] = 100


class PageModel(pydantic.BaseModel):
    limit: Optional[int] = 100


def test_null_is_none_where_the_type_allows_it(tool):
    def rows(limit: Optional[int] = 100, count: int = 5):
        return [limit, count]

    schema, call = tool(rows)
    assert schema["properties"]["limit"]["type"] == ["integer", "null"]
    assert call(limit=None, count=None).text == "[null,5]"
    assert call().text == "[100,5]"


@pytest.mark.parametrize("kind", [Page, PageModel])
def test_so_it_is_in_a_record(tool, kind):
    def rows(page: kind):
        return [page.limit]

    _, call = tool(rows)
    assert (call(page={"limit": None}).text, call(page={}).text) == ("[null]", "[100]")


@pytest.mark.parametrize(
    "bound",
    [
        Field(ge=1),
        pydantic.Field(ge=1),
        pydantic.v1.Field(ge=1),
        annotated_types.Ge(1),
        dataclasses.field(metadata={"ge": 1}),
        attrs.field(validator=attrs.validators.ge(1)),
    ],
    ids=lambda bound: type(bound).__module__,
)
def test_a_bound_given_as_a_default_is_required_and_holds(tool, bound):
    def order(count: int = bound):
        return count

    schema, call = tool(order)
    assert schema["required"] == ["count"]
    assert (call(count=-5).is_error, call().is_error, call(count=2).text) == (True, True, "2")


def test_such_a_default_is_not_passed_under_an_explicit_schema(tool):
    def order(count: int = Field(ge=1)):
        return repr(count)

    _, call = tool(order, input_schema={"type": "object"})
    assert call().text == "Missing argument 'count'."


def test_the_bound_of_a_date_or_a_decimal_holds(tool):
    def pay(
        amount: Annotated[Decimal, Field(gt=0)],
        day: Annotated[datetime.date, annotated_types.Ge(datetime.date(2027, 1, 1))],
    ):
        return amount

    _, call = tool(pay)
    assert call(amount="0.10", day="2027-01-01").text == "0.10"
    assert "more than 0" in call(amount="-5", day="2027-01-01").text
    assert "at least 2027-01-01" in call(amount="1", day="2026-12-31").text
    assert "as a string" in call(amount=1234567890123456.78, day="2027-01-01").text


class Tags(pydantic.BaseModel):
    tags: list[str]

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split(cls, value):
        return value.split(",") if isinstance(value, str) else value


class Point(pydantic.BaseModel):
    x: int
    y: int

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_text(cls, value):
        return dict(zip("xy", value.split(","))) if isinstance(value, str) else value


class Named(pydantic.BaseModel):
    model_config = {"populate_by_name": True}
    name: str = pydantic.Field(alias="fullName")


class Size(str, enum.Enum):
    SMALL = "small"

    @staticmethod
    def _missing_(value):
        return Size.SMALL if value == "s" else None


class Shirt(pydantic.BaseModel):
    size: Size


class Outer(pydantic.BaseModel):
    points: list[Point]


@pytest.mark.parametrize(
    ("model", "good", "bad"),
    [
        (Tags, {"tags": "a,b"}, {"tags": 5}),
        (Shirt, {"size": "s"}, {"size": "x"}),
        (Point, "1,2", "1,b"),
        (Named, {"name": "Ann"}, {"nome": "Ann"}),
        (Outer, {"points": ["1,2", {"x": 3, "y": 4}]}, {"points": ["1"]}),
    ],
)
def test_a_model_accepts_what_it_does_in_pydantic(tool, model, good, bad):
    def take(value: model):
        return [value.model_dump()]

    _, call = tool(take)
    assert json.loads(call(value=good).text) == [model.model_validate(good).model_dump()]
    refused = call(value=bad)
    assert (refused.is_error, "value" in refused.text) == (True, True)


@dataclasses.dataclass
class And:
    terms: list[Union["And", "Or", str]]


@dataclasses.dataclass
class Or:
    terms: list[Union["And", "Or", str]]


class Both(pydantic.BaseModel):
    terms: list[Union["Both", "Either", str]]


class Either(pydantic.BaseModel):
    terms: list[Union["Both", "Either", str]]


def nested(leaf, depth=40):
    """Work that doubled with each level would outlast the test's timeout by years."""
    for _ in range(depth):
        leaf = {"terms": [leaf]}
    return leaf


@pytest.mark.parametrize("leaf", ["a", 5, None, {"term": []}, '{"terms": "[]"}'], ids=repr)
def test_a_deep_union_of_dataclasses(tool, leaf):
    def search(query: Union[And, Or]):
        return "found"

    result = tool(search)[1](query=nested(leaf))
    assert result.is_error != isinstance(leaf, str)
    assert len(result.text) < 2000


@dataclasses.dataclass
class Before:
    inside: Union["Before", "After", datetime.date]


@dataclasses.dataclass
class After:
    inside: Union["Before", "After", datetime.date]


def test_a_deep_union_whose_innermost_value_cannot_be_converted(tool):
    def search(query: Union[Before, After]):
        return "found"

    query = "2027-02-30"
    for _ in range(30):
        query = {"inside": query}
    assert "expected a date like" in tool(search)[1](query=query).text


@pytest.mark.parametrize("leaf", ["a", 5])
def test_a_deep_union_in_an_explicit_schema(tool, leaf):
    def search(query: Any):
        return "found"

    term = {"anyOf": [{"$ref": "#/$defs/and"}, {"$ref": "#/$defs/or"}, {"type": "string"}]}
    node = {"type": "object", "properties": {"terms": {"type": "array", "items": term}}}
    schema = {"type": "object", "properties": {"query": term}, "$defs": {"and": node, "or": node}}
    assert tool(search, input_schema=schema)[1](query=nested(leaf, 30)).is_error == (leaf == 5)


def test_a_union_that_would_take_pydantic_years_is_refused(tool):
    def search(query: Both):
        return "found"

    _, call = tool(search)
    assert call(query=nested("a", 8)).text == "found"
    assert "nested too deeply for Pydantic" in call(query=nested("a")).text
