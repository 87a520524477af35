"""Long lists take quicker paths, which must give the same JSON and the same refusals."""

import collections
import dataclasses
import datetime as dt
import enum
import pathlib
import random
import sys
import typing
import uuid
from decimal import Decimal

import attrs
import numpy as np
import orjson
import pandas as pd
import pydantic
import pytest
from jsonschema import Draft202012Validator
from sqlalchemy import orm

from mcpgreen import Server, ToolError
from mcpgreen.protocol.codec import encode
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results import columns, dataframes, json_writer, jsonable
from mcpgreen.schema.results.return_values import tool_result
from mcpgreen.schema.results.row_sizes import RowSizer
from mcpgreen.schema.results.truncation import ResultLimit
from mcpgreen.schema.validation.validator import Validator
from tests.support.wire import text


@dataclasses.dataclass
class Pair:
    first: typing.Any
    second: typing.Any
    _secret: str = "hunter2"

    def __post_init__(self):
        self.undeclared = "hunter2"


@attrs.define
class Slotted:
    first: typing.Any
    second: typing.Any
    _secret: str = "hunter2"


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    password: orm.Mapped[str] = orm.mapped_column(primary_key=True)


class Model(pydantic.BaseModel):
    shown: int
    hidden: str = pydantic.Field("hunter2", exclude=True)


class Word(str):
    def __str__(self):
        return "hunter2"


Named = collections.namedtuple("Named", "first second")
Suit = enum.Enum("Suit", {"HEARTS": "h", "PAIR": (1, Decimal(2)), "NUMBER": 3})
Rank = enum.IntEnum("Rank", "ACE TWO")
ZONES = [
    None,
    dt.timezone.utc,
    dt.timezone(dt.timedelta(hours=2)),
    dt.timezone(dt.timedelta(0, 75)),
]


def moments(zone):
    return lambda r: dt.datetime(r.randint(1, 9999), 2, 3, 4, 5, 6, r.choice([0, 7000]), zone)


def looped(r):
    row = Pair(None, None)
    row.first = row.second = row
    return row


def nested(levels):
    value = []
    for level in range(levels):
        # Not lists alone, which orjson cannot write safely.
        value = [value] if level % 2 else {"in": value}
    return value


COMMON = [
    lambda r: None,
    lambda r: r.random() < 0.5,
    lambda r: r.randint(-9, 9),
    lambda r: r.random() * 10 ** r.randint(-20, 20),
    lambda r: r.choice(["", 'a"\\\n', "é😀"]),
    lambda r: Decimal(r.choice(["1.50", "1E+9", "-0", "NaN"])),
    lambda r: dt.date(r.randint(1, 9999), 1, 2),
    lambda r: uuid.UUID(int=r.getrandbits(128)),
    *map(moments, ZONES),
]
RARE = [
    lambda r: r.choice([2**63, 2**64, -(2**80)]),
    lambda r: r.choice([float("nan"), float("inf"), 1e308]),
    lambda r: "\ud800",
    lambda r: dt.time(1, 2, tzinfo=r.choice(ZONES)),
    lambda r: dt.timedelta(seconds=r.random()),
    lambda r: b"bytes",
    lambda r: orjson.Fragment(r.choice(['{"a":1}', "[1,\n2]"])),
    lambda r: pathlib.Path("a/b"),
    lambda r: Word("word"),
    lambda r: r.choice(list(Suit)),
    lambda r: r.choice(list(Rank)),
    lambda r: (n for n in range(2)),
    lambda r: {2, 1},
    lambda r: Model(shown=1),
    lambda r: {r.choice(["k", Word("k"), collections.UserString("k")]): 1},
    lambda r: {r.choice([1, None, Rank.ACE, (1, 2)]): 1},
    lambda r: User(password="hunter2"),
    lambda r: object(),
    lambda r: nested(r.choice([185, 197, 203, 250])),
    looped,
]
PAIRS = [
    Pair,
    Slotted,
    Named,
    lambda a, b: {"first": a, "second": b},
    lambda a, b: {"second": a, "first": b},
    lambda a, b: collections.OrderedDict(first=a, second=b),
    lambda a, b: {"first": a} if a is None else {"first": a, "second": b},
    lambda a, b: [a] * (1 + (b is None)),
    lambda a, b: (a, b),
    lambda a, b: [a, b],
]


ENCODERS = [
    (),
    ({Decimal: float, dt.date: dt.date.toordinal},),
    ({uuid.UUID: lambda each: each.int % 9, Suit: lambda each: each.name},),
]


def maker(r, depth):
    """Choose a kind of value, and return what makes one."""
    roll = r.random()
    if depth and roll < 0.6:
        pair, first, second = r.choice(PAIRS), maker(r, depth - 1), maker(r, depth - 1)
        return lambda r: pair(first(r), second(r))
    if roll > 0.8:
        usual, other = maker(r, depth), r.choice([COMMON[0], maker(r, depth)])
        return lambda r: (usual if r.random() < 0.9 else other)(r)
    return r.choice(RARE if r.random() < 0.15 else COMMON)


def result_of(seed):
    r = random.Random(seed)
    make = maker(r, 3)
    rows = [make(r) for _ in range(r.choice([1, 12, 30]))]
    return r.choice([rows, dict(enumerate(rows)), {"rows": rows, 1: make(r)}, Pair(rows, make(r))])


def outcome(convert, seed, encoders):
    try:
        return with_encoders(encoders, convert, result_of(seed))
    except jsonable.Unencodable as error:
        return f"Refused: {error}"


def copied(value):
    return encode(jsonable.to_jsonable(value)).decode()


def copied_by_orjson(value):
    return encode(json_writer.json_data(value)).decode()


def written(value):
    if isinstance(value, Pair):
        schema = {"properties": {"first": {"items": {}}}}
        return json_writer.json_text_and_validity(value, Validator(schema))[0]
    return json_writer.json_text(value)


@pytest.mark.parametrize("encoders", ENCODERS)
def test_every_path_gives_what_going_item_by_item_gives(monkeypatch, encoders):
    seeds = range(1000)
    with monkeypatch.context() as patch:
        patch.setattr(jsonable, "LONG_LIST", sys.maxsize)
        patch.setattr(jsonable, "LONG_DICT", sys.maxsize)
        expected = [outcome(copied, seed, encoders) for seed in seeds]
    assert 50 < sum(each.startswith("Refused") for each in expected) < 500
    assert not any("hunter2" in each for each in expected)
    # So that a list has several parts.
    monkeypatch.setattr(columns, "_ROWS_AT_ONCE", 20)
    for module in (jsonable, json_writer):
        monkeypatch.setattr(module, "LONG_DICT", 20)
    monkeypatch.setattr(json_writer, "_ROWS_AT_ONCE", 20)
    for seed in seeds:
        assert outcome(copied, seed, encoders) == expected[seed], seed
        assert outcome(written, seed, encoders) == expected[seed], seed
        assert outcome(copied_by_orjson, seed, encoders) == expected[seed], seed


def limited(most_bytes):
    def convert(value):
        limit = ResultLimit(most_bytes)
        try:
            value = limit.read(value)
            result = tool_result(value, "t")
            return encode(result if limit.allows(result) else limit.cut(result, value, None))
        except ToolError as error:
            return str(error)
        except jsonable.Unencodable:
            # A row that is only measured is refused later, so another fault may be named first.
            return "Refused"

    return convert


@pytest.mark.parametrize("encoders", ENCODERS)
@pytest.mark.parametrize("most_bytes", [900, 100_000])
def test_measuring_in_slices_cuts_as_reading_each_item_does(monkeypatch, encoders, most_bytes):
    seeds = range(500)
    found = [outcome(limited(most_bytes), seed, encoders) for seed in seeds]
    cut = sum(type(each) is bytes and b"mcpgreen/truncated" in each for each in found)
    assert cut > 100 if most_bytes == 900 else cut == 0
    monkeypatch.setattr(RowSizer, "json_of", lambda *_: None)
    monkeypatch.setattr(RowSizer, "measure", lambda _, rows: (rows, None))
    for seed in seeds:
        assert outcome(limited(most_bytes), seed, encoders) == found[seed], seed


@pytest.mark.parametrize("key", [None, "rows"])
def test_a_list_that_fits_to_the_byte_is_whole(server, connect, key):
    rows = [{"n": n, "text": 'é"\n', "price": Decimal(n)} for n in range(5000)]
    value = {key: rows} if key else rows
    size = len(encode(tool_result(value, "t")))
    server.tool(lambda: value, name="whole", max_result_bytes=size)
    server.tool(lambda: value, name="cut", max_result_bytes=size - 1)
    client = connect(server)
    assert client.call_tool("whole").text == copied(value)
    assert client.call_tool("cut").meta["mcpgreen/truncated"]


def test_what_is_returned_is_neither_changed_nor_shared():
    rows = [{"tags": ["a"], "price": Decimal(n), "parts": {n}} for n in range(20)]
    json_writer.json_text(rows)
    jsonable.to_jsonable(rows)[0]["tags"].append("b")
    assert rows == [{"tags": ["a"], "price": Decimal(n), "parts": {n}} for n in range(20)]


LEAVES = [
    ({"type": "integer"}, [1, 2]),
    ({"type": "number", "minimum": 0}, [1, 0.5]),
    ({"type": "string", "pattern": "^a"}, ["a", "ab"]),
    ({"const": 1}, [1]),
    ({"prefixItems": [{"type": "string"}], "items": {}}, [["a", 1]]),
    ({"anyOf": [{"type": "number"}, {"type": "string", "pattern": "^a"}]}, [1, 0.5, "a"]),
    ({"anyOf": [{"enum": ["a"]}, {"enum": ["b", None]}]}, ["a", "b", None]),
    (True, [None, {}]),
]
STRAYS = [None, True, -1, 1.5, "b", [1], {}, {"a": None}]


def schema_and_maker(r, depth):
    if not depth or r.random() < 0.3:
        schema, values = r.choice(LEAVES)
        return schema, lambda: r.choice(STRAYS if r.random() < 0.01 else values)
    fields = {name: schema_and_maker(r, depth - 1) for name in "ab"}
    schema = {"type": "object", "properties": {name: each[0] for name, each in fields.items()}}
    schema.update(required=r.choice([[], ["a"]]), additionalProperties=r.random() < 0.5)
    usual = r.choice(["ab", "ab", "ab", "b", "abc"])

    def make():
        names = r.choice(["a", "b", "ac"]) if r.random() < 0.01 else usual
        return {name: fields.get(name, fields["a"])[1]() for name in names}

    return schema, make


def test_checking_by_columns_agrees_with_checking_each_and_with_jsonschema():
    verdicts = collections.Counter()
    for seed in range(1000):
        schema, make = schema_and_maker(random.Random(seed), 2)
        rows = [make() for _ in range(15)]
        verdict = Validator({"items": schema}).accepts(rows)
        assert verdict == all(map(Validator(schema).accepts, rows)), seed
        assert verdict == Draft202012Validator({"items": schema}).is_valid(rows), seed
        verdicts[verdict] += 1
    assert min(verdicts[True], verdicts[False]) > 200


@dataclasses.dataclass
class Line:
    id: int
    price: Decimal
    due: dt.date
    weight: float = 1.0


@dataclasses.dataclass
class Order:
    lines: list[Line]


def lines(count):
    return [Line(n, Decimal(n) / 4, dt.date(2026, 1, 1 + n % 28)) for n in range(count)]


@pytest.fixture(params=["alone", "behind middleware", "mounted"])
def orders(request, connect):
    server = Server("orders")

    @server.tool
    def order(count: int, spoil: str = "") -> Order:
        made = lines(count)
        if spoil:
            setattr(made[-2], spoil, {"id": "7", "weight": float("nan")}[spoil])
        return Order(made)

    @server.tool
    def take(given: list[Line]) -> bool:
        return given == lines(len(given))

    if request.param == "behind middleware":

        @server.middleware
        def reads(call, proceed):
            result = proceed()
            assert result.structured_content is None or result.structured_content["lines"]
            return result

    if request.param == "mounted":
        server, inner = Server("outer"), server
        server.mount(inner)
    return connect(server)


@pytest.mark.parametrize("count", [3, 100, 1300])
def test_a_result_is_whole_and_one_that_breaks_its_schema_is_an_error(orders, count):
    result = orders.call_tool("order", {"count": count})
    assert result.structured_content == {
        "lines": [jsonable.to_jsonable(each) for each in lines(count)]
    }
    assert result.text == encode(result.structured_content).decode()
    for field in ("id", "weight"):
        refused = orders.call_tool("order", {"count": count, "spoil": field})
        assert refused.is_error
        assert f"output schema. Invalid field 'lines[{count - 2}].{field}'" in refused.text


@pytest.mark.parametrize(("field", "value"), [("id", "x"), ("price", "1,5"), ("due", "2026-02-30")])
def test_one_bad_row_among_the_arguments_is_named(orders, field, value):
    given = jsonable.to_jsonable(lines(100))
    assert orders.call_tool("take", {"given": lines(100)}).text == "true"
    given[71][field] = value
    assert f"'given[71].{field}'" in orders.call_tool("take", {"given": given}).text


def test_other_calls_go_on_while_jsonschema_loads(serve, tmp_path):
    wire = serve(
        """
        import sys, threading
        from gevent import monkey
        from mcpgreen import Server

        server = Server("patient")
        held = monkey.get_original("_thread", "allocate_lock")()
        held.acquire()

        class Slow:
            def find_spec(self, name, path, target=None):
                if name == "jsonschema.validators":
                    print("loading", file=sys.stderr)
                    with held:
                        pass

        sys.meta_path.insert(0, Slow())

        @server.tool
        def double(n: int):
            return 2 * n

        @server.tool
        def let_it_load():
            held.release()
        """
    )
    first = wire.start("double", n="one")
    wire.wait_for_stderr("loading")
    second = wire.start("double", n="two")
    assert text(wire.call("double", n=2)) == "4"
    wire.call("let_it_load")
    assert all("expected integer" in text(wire.reply(id)) for id in (first, second))


@pytest.mark.parametrize("encoders", [(), ({dt.datetime: lambda each: type(each).__name__},)])
def test_a_frame_gives_what_its_cells_give(monkeypatch, encoders):
    monkeypatch.setattr(dataframes, "_ROWS_AT_ONCE", 14)
    days = pd.Series(pd.date_range("2026-10-25", periods=30, freq="10min")).where(
        lambda s: s.index != 3
    )
    frame = pd.DataFrame(
        {
            "naive": days,
            "utc": days.dt.tz_localize("UTC"),
            "paris": days.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
            "nanoseconds": days + pd.Timedelta(1),
            "far": np.array(["20000-01-01"] * 30, "M8[s]"),
            "never": pd.Series([pd.NaT] * 30),
            "span": days - days[0],
            "nullable": pd.array([1, None] * 15, "Int64"),
            "float": [0.1, float("nan"), float("inf")] * 10,
            "category": pd.Categorical(["a", None] * 15),
            "mixed": [Decimal("NaN"), 1, None] * 10,
        },
    ).set_axis(pd.Index([f"row {n}" for n in range(30)], name="label"))
    cells = [
        {"label": label, **{name: frame.at[label, name] for name in frame}} for label in frame.index
    ]
    expected = [with_encoders(encoders, copied, row) for row in cells]
    assert with_encoders(encoders, copied, frame) == f"[{','.join(expected)}]"
