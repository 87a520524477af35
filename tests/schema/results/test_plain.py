import collections
import datetime
import enum
import itertools
import sqlite3
import types

import attrs
import pydantic
import pytest

from mcpgreen.schema.results.jsonable import Unencodable, to_jsonable


@attrs.define
class Account:
    name: str
    _password: str = "hunter2"


class User(pydantic.BaseModel):
    joined: datetime.date
    password: pydantic.SecretStr


class Markup(str):
    def __getitem__(self, index):
        return Markup(super().__getitem__(index))


class Legacy:
    def __init__(self):
        self.password = "hunter2"

    def __iter__(self):
        return iter(vars(self).items())

    def __repr__(self):
        return "hunter2"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Account("a"), {"name": "a"}),
        (User(joined="2026-01-02", password="p"), {"joined": "2026-01-02", "password": "*" * 10}),
        (collections.Counter("aa"), {"a": 2}),
        (types.MappingProxyType({None: 1, True: 2}), {"null": 1, "true": 2}),
        ({"a": 1}.values(), [1]),
        ({"a": 1}.items(), [["a", 1]]),
        (map(str, range(2)), ["0", "1"]),
        (range(2), [0, 1]),
        (Markup("<b>"), "<b>"),
        (enum.IntEnum("Rank", "ACE").ACE, 1),
        (-datetime.timedelta(days=1, seconds=30.5), "-P1DT30.5S"),
        (memoryview(b"hi"), "aGk="),
    ],
)
def test_what_old_code_returns(value, plain):
    assert repr(to_jsonable(value)) == repr(plain)


def test_database_rows_and_cursors():
    connection = sqlite3.connect(":memory:")
    assert to_jsonable(connection.execute("SELECT 1, 'a'")) == [[1, "a"]]
    connection.row_factory = sqlite3.Row
    assert to_jsonable(connection.execute("SELECT 1 AS n").fetchall()) == [{"n": 1}]
    connection.close()


@pytest.mark.parametrize("value", [Legacy(), {"deep": [Legacy()]}, {Legacy(): 1}])
def test_an_object_with_no_json_form_is_named_by_type_alone(value, server, connect, capfd):
    server.tool(lambda: value, name="give")
    result = connect(server).call_tool("give")
    assert result.is_error
    assert "type Legacy" in result.text
    assert "hunter2" not in result.text + capfd.readouterr().err


def test_cycles_and_endless_generators_are_errors():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(Unencodable, match="contains itself"):
        to_jsonable(cycle)
    with pytest.raises(Unencodable, match="more than 1,000,000"):
        to_jsonable(itertools.count())
