"""A result goes out as it is, says that it was cut, or is an error."""

import collections
import dataclasses
import enum
import itertools
import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Optional, Union

import pandas as pd
import pydantic
import pytest
import sqlmodel
from werkzeug.local import LocalProxy

from mcpgreen import Client, Server, Text, ToolResult
from mcpgreen.protocol.codec import encode
from mcpgreen.schema.results import truncation
from tests.support import run_python
from tests.support.older import has

BOTH = {1: "a", "1": "b"}


@pytest.fixture
def returning(server, connect):
    client = connect(server)

    def call(value, hint=Any, **options):
        def tool() -> hint:
            return value

        server.tools.clear()
        server.tool(tool, **options)
        return client.call_tool("tool")

    server.tool(lambda: None, name="first")
    return call


def holding(hint, value):
    return pydantic.create_model("Holder", held=(hint, ...))(held=value)


class Account(sqlmodel.SQLModel, table=True):
    id: int = sqlmodel.Field(primary_key=True)
    password_hash: str


def account():
    return Account(id=1, password_hash="SECRET")


@dataclasses.dataclass
class Box:
    inside: Any


class Computed(pydantic.BaseModel):
    @pydantic.computed_field
    def accounts(self) -> Iterable[Account]:
        yield account()


class LooksUp(pydantic.BaseModel):
    owner: int = 1

    @pydantic.field_serializer("owner")
    def load(self, owner, info):
        return {info.field_name: account()}


class Filters(pydantic.BaseModel):
    accounts: list[Account]

    @pydantic.field_serializer("accounts")
    def first(self, accounts):
        return accounts[:1]


class Adds(pydantic.BaseModel):
    @pydantic.model_serializer(mode="wrap")
    def with_owner(self, dump):
        return {**dump(self), "owner": account()}


class Open(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field("", serialization_alias="title")


@pytest.mark.parametrize("limit", [0, 5000])
@pytest.mark.parametrize(
    "make",
    [
        lambda: holding(Iterable[Account], [account()]),
        lambda: holding(Optional[Iterable[Any]], [1, {"a": account()}]),
        lambda: holding(Any, map(Box, [account()])),
        lambda: holding(Any, Box(iter([account()]))),
        lambda: holding(dict[str, list[Iterable[Account]]], {"a": [[account()]]}),
        lambda: holding(Iterable[Any], [holding(Iterable[Account], [account()])]),
        lambda: holding(Any, collections.namedtuple("Pair", "a")(iter([account()]))),
        lambda: holding(Annotated[int, pydantic.PlainSerializer(lambda _: account())], 1),
        lambda: pydantic.RootModel[Iterable[Account]]([account()]),
        lambda: Open(more=iter([account()])),
        lambda: Filters(accounts=[account(), account()]),
        pytest.param(
            lambda: LocalProxy(account),
            marks=pytest.mark.skipif(
                not has("werkzeug", "2.0"), reason="Werkzeug 1's proxy is refused by its own type."
            ),
        ),
        Computed,
        LooksUp,
        Adds,
    ],
)
def test_a_database_model_goes_out_by_no_lazy_or_roundabout_way(returning, make, limit):
    result = returning(make(), max_result_bytes=limit)
    assert result.is_error
    assert "database model" in result.text
    assert "SECRET" not in result.text


def test_other_iterators_in_a_pydantic_object_go_out(server, returning):
    assert returning(holding(Iterable[int], ["1", 2])).text == '{"held":[1,2]}'
    assert returning(holding(Any, iter([{"a": iter([1])}]))).text == '{"held":[{"a":[1]}]}'
    assert "more than 1,000,000" in returning(holding(Any, itertools.count())).text
    server.encoder(Account, lambda each: each.id)
    assert returning(holding(Iterable[Account], [account()])).text == '{"held":[1]}'


def test_a_pydantic_dataclass_keeps_its_excluded_field(returning):
    @pydantic.dataclasses.dataclass
    class Login:
        name: str
        password: str = pydantic.Field(exclude=True)

    assert returning(Login("ann", "SECRET"), Login).text == '{"name":"ann"}'


class Repeats(Mapping):
    def __iter__(self):
        return iter("aa")

    def __len__(self):
        return 2

    def __getitem__(self, key):
        return 1


class Tally(pydantic.BaseModel):
    @pydantic.computed_field
    def counts(self) -> dict:
        return BOTH


@pytest.mark.parametrize("limit", [0, 50_000])
@pytest.mark.parametrize(
    "value",
    [
        BOTH,
        [BOTH] * 20,
        {"rows": [Box(BOTH)] * 600},
        Box(BOTH),
        {True: 1, "true": 2},
        {enum.Enum("Suit", {"HEARTS": "h"}).HEARTS: 1, "h": 2},
        collections.OrderedDict(BOTH),
        Repeats(),
        ToolResult(structured_content=BOTH),
        pd.Series(BOTH),
        pd.Series([1, 2], pd.Index([("a", "b"), "a.b"], tupleize_cols=False)),
        holding(dict[Union[int, str], str], BOTH),
        holding(Any, [BOTH]),
        Open(title="hides the name"),
        Tally(),
    ],
)
def test_keys_that_are_the_same_in_json_are_an_error(returning, value, limit):
    result = returning(value, max_result_bytes=limit)
    assert result.is_error
    assert "the same in JSON" in result.text


def test_such_keys_are_an_error_in_a_typed_result_and_in_arguments(server, connect, returning):
    assert "the same in JSON" in returning(BOTH, dict[str, str]).text
    assert returning(dict.fromkeys(["a\udcfe", "a\udcff"])).is_error
    with pytest.raises(TypeError, match="the same in JSON"):
        connect(server).call_tool("tool", {"counts": BOTH})


def test_pydantic_loses_no_key_in_a_program_with_no_database():
    program = """
        import pydantic
        from mcpgreen import Client, Server

        class Row(pydantic.BaseModel):
            counts: dict

        class Page(pydantic.BaseModel):
            rows: list[Row]

        server = Server("plain")
        server.tool(lambda key: Page(rows=[Row(counts={1: "a", key: "b"})]), name="t")
        with Client.in_process(server) as client:
            print(*(client.call_tool("t", {"key": key}).text for key in "21"))
    """
    assert run_python(program).stdout.startswith('{"rows":[{"counts":{"1":"a","2":"b"}}]} Two keys')


@pytest.mark.parametrize("limit", [0, 5000])
def test_no_column_hides_another(returning, limit):
    frame = pd.DataFrame([range(6)], columns=["id", "id", "id.1", 1, True, "1"])
    (row,) = json.loads(returning(frame, max_result_bytes=limit).text)
    assert row == {"id": 0, "id.2": 1, "id.1": 2, "1": 3, "true": 4, "1.1": 5}
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.row_factory = lambda cursor, row: {c[0]: v for c, v in zip(cursor.description, row)}
    cursor = db.execute("SELECT 1 AS id, 2 AS id")
    assert "the same name" in returning(cursor, max_result_bytes=limit).text
    db.close()


@dataclasses.dataclass
class Page:
    rows: list[dict[str, int]]


ROWS = [{"n": n} for n in range(500)]


@pytest.mark.parametrize(
    ("make", "hint", "shown"),
    [
        (lambda: {"rows": ROWS}, Any, "of 500 items of 'rows'"),
        (lambda: Page(ROWS), Page, "of 500 items of 'rows'"),
        (lambda: {"rows": iter(ROWS)}, dict, "items of 'rows'"),
        (lambda: {"rows": pd.DataFrame(ROWS)}, Any, "items of 'rows'"),
        (lambda: {"body": "x" * 5000}, dict[str, str], "of 5000 characters of 'body'"),
        (lambda: ToolResult("All.", structured_content={"rows": ROWS}), Any, "of 500 items"),
    ],
)
def test_a_cut_object_says_so_in_its_data(returning, make, hint, shown):
    result = returning(make(), hint, max_result_bytes=2000)
    assert shown in result.structured_content["_truncated"]
    assert result.meta["mcpgreen/truncated"] is True


@pytest.mark.parametrize(
    "value", [ROWS, iter(ROWS), pd.DataFrame(ROWS), "x" * 5000, [Text("a")] * 500]
)
def test_whatever_else_is_cut_says_so_in_its_meta_and_last_block(returning, value):
    result = returning(value, max_result_bytes=1000)
    assert result.meta["mcpgreen/truncated"] is True
    assert result.content[-1].text.startswith("[Cut to fit 1000 bytes.")


def test_what_is_whole_has_no_mark(returning):
    assert "truncated" not in str(returning({"rows": ROWS}, max_result_bytes=50_000).raw)
    result = returning(ToolResult("x" * 5000, structured_content={"n": 1}), max_result_bytes=1000)
    assert result.structured_content == {"n": 1}


def test_structured_content_with_no_place_for_the_mark_is_an_error(returning):
    closed = {"type": "object", "properties": {"rows": {}}, "additionalProperties": False}
    for result in (
        returning({"rows": ROWS}, output_schema=closed, max_result_bytes=2000),
        returning({"rows": ROWS}, dict[str, list[Any]], max_result_bytes=2000),
        returning(ROWS, output_schema={"type": "array"}, max_result_bytes=2000),
        returning(iter(ROWS), output_schema={"type": "array"}, max_result_bytes=2000),
        returning("x" * 5000, output_schema={"type": "string"}, max_result_bytes=2000),
    ):
        assert result.is_error
        assert "cannot be cut" in result.text


def test_a_second_cut_keeps_the_first_mark(returning):
    inner = Server("inner")
    inner.tool(lambda: {"rows": ROWS}, name="rows", max_result_bytes=4000)
    with Client.in_process(inner) as client:
        data = returning(client.call_tool("rows"), max_result_bytes=1500).structured_content
    assert "of 500 items" in data["_truncated"]
    assert f"first {len(data['rows'])} of" in data["__truncated"]


def test_cutting_json_text_keeps_the_digits_of_its_numbers(returning):
    text = "[" + ",".join(["1234567890123456.78"] * 500) + "]"
    result = returning(ToolResult(text), max_result_bytes=1000)
    assert result.content[0].text.endswith("1234567890123456.78]")


@pytest.mark.parametrize("item", [1, [1, 2], {"a": 1}])
def test_an_object_of_very_many_keys_is_refused_with_no_search(returning, monkeypatch, item):
    encodings = []
    monkeypatch.setattr(truncation, "encode", lambda value: encodings.append(1) or encode(value))
    count = 100_000 if item == 1 else 10_000
    result = returning(dict.fromkeys(map(str, range(count)), item), max_result_bytes=50_000)
    assert "cannot be cut" in result.text
    assert len(encodings) <= 2


@pytest.mark.parametrize("label", ["utf8mb4", "punycode", "hex", "undefined"])
def test_a_response_whose_charset_is_none_that_we_know_is_read_as_utf_8(server, connect, label):
    from werkzeug.wrappers import Response

    @server.tool
    def page():
        response = Response("é".encode(), content_type=f"text/plain; charset={label}")
        response.charset = label  # As Django's takes it from the header.
        return response

    assert connect(server).call_tool("page").text == "é"
