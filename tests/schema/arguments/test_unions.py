"""The error for a value that fits no member of a union, and how deep a recursive union may go."""

import dataclasses
from typing import Annotated, Literal, TypedDict, Union

import pydantic
import pytest

from mcpgreen import Context, Field
from mcpgreen.schema.arguments.signature import BadArguments, Signature


class Text(TypedDict):
    type: Literal["text"]
    text: str


class TextModel(pydantic.BaseModel):
    type: Literal["text"]
    text: str


class Picture(TypedDict):
    type: Literal["picture"]
    url: str
    detail: Literal["low", "high"]


class Ping(TypedDict):
    type: Literal["ping"]


class Point(TypedDict):
    left: int
    top: int


class Place(TypedDict):
    city: str
    street: str


def bind(annotation, value):
    def function(x): ...

    function.__annotations__["x"] = annotation
    return Signature(function, Context).bind({"x": value})["x"]


Block = Union[Ping, Text, Picture, str]


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Block, {"type": "text", "txt": "hi"}, "Unknown argument 'x.txt'. Did you mean 'text'?"),
        (Union[Text, TextModel], {"type": "text", "txt": "hi"}, "Did you mean 'text'?"),
        (Block, {"type": "picture"}, "Missing argument 'x.url'"),
        (Block, {"type": "picture", "url": "", "detail": "huge"}, "'x.detail': expected one of"),
        (Block, {"type": "txet", "text": ""}, '"text", "ping", "picture", got "txet"'),
        (Block, {"text": "hi"}, "Missing argument 'x.type': expected one of \"text\""),
        (Block, 5.5, "expected object or string, got 5.5"),
        (Union[Point, Place], {"city": "", "stret": ""}, "Did you mean 'street'?"),
        (Union[Point, Place], {"left": 1}, "Missing argument 'x.top'"),
        (Union[tuple[int], tuple[int, int]], [], "minItems 1"),
        (Union[Annotated[str, Field(pattern="^a")], Literal["b"]], "c", 'pattern "^a"'),
        (Union[Literal["a"], Annotated[Literal["b"], "B"]], "c", 'one of "a" or one of "b"'),
    ],
)
def test_the_error_is_that_of_the_nearest_member(annotation, value, words):
    with pytest.raises(BadArguments) as raised:
        bind(annotation, value)
    assert words in str(raised.value)


@dataclasses.dataclass
class Leaf:
    value: int


@dataclasses.dataclass
class Branch:
    children: list[Union["Branch", Leaf]]


@pytest.mark.parametrize("leaves", [0, 9])
def test_a_recursive_union_may_be_deep(leaves):
    value = {"value": 7}
    for _ in range(90):
        value = {"children": [value, *({"value": n} for n in range(leaves))]}
    node = bind(Branch, value)
    for _ in range(90):
        node = node.children[0]
    assert node == Leaf(7)
