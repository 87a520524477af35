import datetime
import enum
import functools
import pathlib
import typing
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, Optional, TypedDict, Union

import annotated_types
import attrs
import pydantic
import pytest

from mcpgreen import Context, Field
from mcpgreen.schema.arguments.signature import BadArguments, Signature
from mcpgreen.schema.validation.validator import Validator
from tests.support import run_python

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Line:
    sku: str
    count: int = 1
    tags: list[str] = field(default_factory=list)


@dataclass
class Tree:
    label: int
    children: list["Tree"] = field(default_factory=list)


class Filter(TypedDict, total=False):
    since: datetime.date


class Pair(NamedTuple):
    left: int
    right: float = 0.5


@attrs.define
class Crate:
    weight: Decimal


class Inner(pydantic.BaseModel):
    day: datetime.date


class Outer(pydantic.BaseModel):
    inner: Inner
    note: Optional[str] = None
    count: int = pydantic.Field(1, ge=1)

    @pydantic.field_validator("note")
    @classmethod
    def polite(cls, note):
        assert note != "rude", "be polite"
        return note


def taking(annotation):
    def function(x): ...

    function.__annotations__["x"] = annotation
    return Signature(function, Context)


def call(function, **arguments):
    signature = Signature(function, Context)
    return signature.call(signature.bind(arguments), "the context")


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (list, {"type": "array", "items": {}}),
        (set[int], {"type": "array", "items": INTEGER}),
        (dict, {"type": "object", "properties": {}, "additionalProperties": True}),
        (Optional[int], INTEGER),
        (Union[int, str, None], {"anyOf": [INTEGER, STRING]}),
        (Literal["a", "b"], {"type": "string", "enum": ["a", "b"]}),
        (Size, {"type": "string", "enum": ["s", "l"]}),
        (datetime.date, {"type": "string", "format": "date"}),
        (pathlib.Path, STRING),
        (typing.NewType("UserId", int), INTEGER),
        (Annotated[int, "How many"], {**INTEGER, "description": "How many"}),
        (Annotated[int, Field(ge=0, lt=5)], {**INTEGER, "minimum": 0, "exclusiveMaximum": 5}),
        (Annotated[str, annotated_types.MaxLen(3)], {**STRING, "maxLength": 3}),
        (
            Annotated[list[int], pydantic.Field(min_length=1, description="Some")],
            {"type": "array", "items": INTEGER, "minItems": 1, "description": "Some"},
        ),
        (
            list[Line],
            {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {
                        "sku": STRING,
                        "count": {**INTEGER, "default": 1},
                        "tags": {"type": "array", "items": STRING},
                    },
                    "required": ["sku"],
                    "additionalProperties": False,
                },
            },
        ),
    ],
)
def test_schemas(annotation, schema):
    assert taking(annotation).schema["properties"]["x"] == schema


def test_only_a_recursive_type_has_a_ref():
    assert "$ref" not in str(taking(Outer).schema)
    assert "null" not in str(taking(Outer).schema)
    schema = taking(Tree).schema
    assert schema["properties"]["x"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert list(schema["$defs"]) == ["Tree"]


@pytest.mark.parametrize(
    ("annotation", "given", "received"),
    [
        (int, "7", 7),
        (int, 7.0, 7),
        (int, " -7.0 ", -7),
        (float, "7", 7.0),
        (bool, "true", True),
        (bool, "False", False),
        (list[int], "[1,2]", [1, 2]),
        (list[int], ["1", 2.0], [1, 2]),
        (Line, '{"sku": "a", "count": null}', Line("a")),
        (str, "7", "7"),
        (Union[int, str], "7", "7"),
        (Union[list[int], str], "[1]", "[1]"),
        (Union[int, float], 7.0, 7.0),
        (Union[list[int], list[str]], ["1"], ["1"]),
        (Union[Line, Pair], {"left": "1"}, Pair(1)),
        (Optional[int], None, None),
        (Literal[1, 2], "2", 2),
        (Size, "l", Size.LARGE),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal, "1.10", Decimal("1.10")),
        (bytes, "aGk=", b"hi"),
        (uuid.UUID, "0" * 32, uuid.UUID(int=0)),
        (datetime.timedelta, "P1DT2H", datetime.timedelta(days=1, hours=2)),
        (
            datetime.datetime,
            "2026-01-02T03:04:05.5Z",
            datetime.datetime(2026, 1, 2, 3, 4, 5, 500_000, datetime.timezone.utc),
        ),
        (tuple[int, Size], ["1", "s"], (1, Size.SMALL)),
        (dict[int, Size], {"1": "s"}, {1: Size.SMALL}),
        (Filter, {"since": "2026-01-02"}, {"since": datetime.date(2026, 1, 2)}),
        (Tree, {"label": 1, "children": [{"label": "2"}]}, Tree(1, [Tree(2)])),
        (Crate, {"weight": "1.5"}, Crate(Decimal("1.5"))),
        (Outer, {"inner": {"day": "2026-01-02"}}, Outer(inner={"day": "2026-01-02"})),
    ],
)
def test_what_the_function_receives(annotation, given, received):
    assert repr(taking(annotation).bind({"x": given})["x"]) == repr(received)


@pytest.mark.parametrize(
    ("annotation", "given", "words"),
    [
        (int, True, "'x': expected integer, got true"),
        (int, "true", "'x': expected integer"),
        (int, 7.5, "expected integer"),
        (int, None, "expected integer"),
        (bool, 1, "expected boolean"),
        (Literal[1, 2], True, "expected one of 1, 2"),
        (float, "NaN", "expected number"),
        (float, 10**400, "fits a float"),
        (str, 7, "expected string"),
        (Decimal, "NaN", "pattern"),
        (datetime.date, "31/01/2026", "a date like 2026-01-31"),
        (list[Line], [{"sku": "a", "cuont": 1}], r"'x\[0\]\.cuont'\. Did you mean 'count'"),
        (Optional[list[datetime.date]], ["2026-02-30"], r"'x\[0\]': expected a date"),
        (Annotated[int, Field(le=5)], 6, "maximum 5"),
        (Outer, {"inner": {"day": "2026-01-02"}, "note": "rude"}, r"'x\.note'.*be polite"),
    ],
)
def test_what_is_refused(annotation, given, words):
    with pytest.raises(BadArguments, match=words):
        taking(annotation).bind({"x": given})


def test_null_means_omitted_unless_the_type_allows_none():
    def function(a: int = 1, b: Optional[int] = 2, c: typing.Any = 3, *, d: Optional[int]):
        return a, b, c, d

    assert call(function, a=None, b=None, c=None) == (1, None, None, None)
    assert "required" not in Signature(function, Context).schema


def test_every_kind_of_parameter():
    def function(a, ctx: Context, b=2, /, c=3, *rest: int, d, **more: float):
        return a, ctx, b, c, rest, d, more

    assert call(function, a=1, d=4) == (1, "the context", 2, 3, (), 4, {})
    assert call(function, a=1, rest=["5"], d=4, e="6")[4:] == ((5,), 4, {"e": 6.0})


def test_what_a_partial_fixes_and_what_no_client_could_send_are_withheld():
    def query(table, limit=10, password="", opener=open, **filters):
        return table, limit, password

    function = functools.partial(query, "users", password="hunter2")
    assert list(Signature(function, Context).schema["properties"]) == ["limit"]
    assert call(function, limit="3") == ("users", 3, "hunter2")
    for name in ("password", "opener"):
        with pytest.raises(BadArguments):
            call(function, **{name: "mine"})


def test_a_default_that_looks_secret_is_not_published():
    def fetch(api_key="hunter2", auth=("me", "hunter2"), db="pg://me:hunter2@db", order="name"): ...

    schema = Signature(fetch, Context).schema
    assert "hunter2" not in str(schema)
    assert schema["properties"]["order"] == {**STRING, "default": "name"}


def test_a_decorator_that_reads_args_gets_its_arguments_there():
    def keyed_on_args(function):
        @functools.wraps(function)
        def wrapper(*args):
            return args

        return wrapper

    @keyed_on_args
    def balance(account, year=2026, detail=False): ...

    assert call(balance, account="bob") == ("bob",)
    assert call(balance, account="bob", detail=True) == ("bob", 2026, True)


def test_a_result_field_that_defaults_to_none_may_be_null():
    @dataclass
    class Customer:
        email: str = None

    class Model(pydantic.BaseModel):
        email: str = None

    def as_dataclass() -> Customer: ...

    def as_model() -> Model: ...

    for function in (as_dataclass, as_model):
        assert Validator(Signature(function, Context).result_schema()).is_valid({"email": None})


@pytest.mark.parametrize("careful", [True, False])
def test_decorated_functions(careful):
    def doubled(function):
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return functools.wraps(function)(wrapper) if careful else wrapper

    class Service:
        @doubled
        def method(self, n=1):
            """Documented."""
            return n

    for function in (
        Service().method,
        doubled(lambda n=1: n),
        functools.cache(doubled(lambda n=1: n)),
    ):
        assert call(function, n="4") == 8
    assert Signature(Service().method, Context).docs.description == "Documented."


GOOGLE = """Find.

    Args:
        ids (list of int): Which ones.
        since (datetime.date, optional): From when.
        rate (float): How fast.
    """
NUMPY = """Find.

    Parameters
    ----------
    ids : list[int]
        Which ones.
    since : date or None
        From when.
    rate : float
        How fast.
    """
SPHINX = """Find.

    :param ids: Which ones.
    :type ids: list(int)
    :param since: From when.
    :type since: :class:`datetime.date`
    :param float rate: How fast.
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_types_and_descriptions_from_docstrings_and_defaults(docstring):
    def find(ids, since=None, rate=0, exact=False, anything=None):
        return ids, since, rate, exact

    find.__doc__ = docstring + "\n    Beware: this deletes what it finds."
    signature = Signature(find, Context)
    assert signature.docs.description == "Find.\n\nBeware: this deletes what it finds."
    assert signature.described_schema()["properties"] == {
        "ids": {"type": "array", "items": INTEGER, "description": "Which ones."},
        "since": {"type": "string", "format": "date", "description": "From when."},
        "rate": {"type": "number", "default": 0, "description": "How fast."},
        "exact": {"type": "boolean", "default": False},
        "anything": {},
    }
    received = call(find, ids=["1"], since="2026-01-02", rate=0.5, exact="true")
    assert received == ([1], datetime.date(2026, 1, 2), 0.5, True)


def test_a_type_with_no_json_form_is_named():
    with pytest.raises(TypeError, match=r"x: Pattern has no JSON form"):
        taking(list[typing.Pattern])
    with pytest.raises(TypeError, match="'Nowhere' cannot be evaluated"):
        taking("Nowhere")


def test_postponed_annotations_in_modern_syntax():
    program = """
        source = '''
        from __future__ import annotations
        from dataclasses import dataclass
        from mcpgreen import Client, Server
        server = Server("late")

        @dataclass
        class Node:
            value: int | None
            next: Node | None = None

        @server.tool
        def last(node: Node, ctx: Context | None = None) -> Unimported:
            return [repr(node), type(ctx).__name__]

        print(Client.in_process(server).call_tool("last", {"node": {"next": {"value": "1"}}}).text)
        '''
        exec(source)
    """
    expected = '["Node(value=None, next=Node(value=1, next=None))","Context"]\n'
    assert run_python(program).stdout == expected


@pytest.mark.parametrize("hint", [Union[None, list[int]], Union[str, list[int]]])
def test_a_length_bounds_a_list_wherever_it_stands_in_a_union(hint):
    def tool(x: Annotated[hint, Field(max_length=1)]): ...

    signature = Signature(tool, Context)
    assert signature.bind({"x": [1]}) == {"x": [1]}
    with pytest.raises(BadArguments, match="maxItems 1"):
        signature.bind({"x": [1, 2]})


def test_a_length_in_a_union_does_not_count_the_fields_of_a_record():
    @attrs.define
    class Point:
        x: int
        y: int

    def tool(place: Annotated[Union[str, Point, tuple[int, int]], Field(min_length=3)]): ...

    signature = Signature(tool, Context)
    assert signature.bind({"place": {"x": 1, "y": 2}}) == {"place": Point(1, 2)}
    assert signature.bind({"place": [1, 2]}) == {"place": (1, 2)}
    with pytest.raises(BadArguments, match="minLength 3"):
        signature.bind({"place": "ab"})


def test_an_optional_field_of_a_model_keeps_its_own_description():
    class Address(pydantic.BaseModel):
        """A postal address."""

        floor: Optional[int] = None

    class Order(pydantic.BaseModel):
        billing: Optional[Address] = pydantic.Field(None, description="Where to bill")

    def tool(order: Order): ...

    billing = Signature(tool, Context).schema["properties"]["order"]["properties"]["billing"]
    assert billing["description"] == "Where to bill"
    assert "default" not in billing
    assert billing["properties"] == {"floor": {"title": "Floor", **INTEGER}}


def test_a_models_refusal_ends_in_one_full_stop():
    class Order(pydantic.BaseModel):
        sku: str

        @pydantic.field_validator("sku")
        @classmethod
        def refuse(cls, sku):
            raise ValueError("Sold out.")

    def tool(order: Order): ...

    with pytest.raises(BadArguments, match=r"'order\.sku': Value error, Sold out\.$"):
        Signature(tool, Context).bind({"order": {"sku": "a"}})


def test_a_result_may_be_an_attrs_class_with_no_fields():
    @attrs.define
    class Done:
        pass

    def tool() -> Done: ...

    assert Signature(tool, Context).result_schema() == {"type": "object", "properties": {}}
