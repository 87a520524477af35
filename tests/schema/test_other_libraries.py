import dataclasses
import datetime
import json
import statistics
import subprocess
import sys
from typing import Annotated, Any, Generic, Optional, TypeVar, Union

import pydantic
import pydantic.v1
import pytest
from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, StringConstraints
from typing_extensions import TypedDict

from tests.support import write

T = TypeVar("T")


@pytest.fixture
def call(server, connect):
    def call(function, **arguments):
        server.tools.clear()
        server.tool(function, name="t")
        return connect(server).call_tool("t", arguments)

    return call


def test_a_mapped_class_is_refused_wherever_it_is(server, call):
    import sqlalchemy
    import sqlmodel
    from sqlalchemy import orm

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        password_hash: orm.Mapped[str]

    class Hero(sqlmodel.SQLModel, table=True):
        id: int = sqlmodel.Field(primary_key=True)
        password_hash: str

    class Team(pydantic.BaseModel):
        heroes: list[Hero]
        anyone: object = None

    def rows():
        engine = sqlalchemy.create_engine("sqlite://")
        Base.metadata.create_all(engine)
        with orm.Session(engine) as session:
            session.add(User(1, "SECRET"))
            found = session.execute(sqlalchemy.select(User)).all()
        engine.dispose()
        return found

    def hero() -> Hero:
        return Hero(id=1, password_hash="SECRET")

    def team() -> Team:
        return Team(heroes=[hero()])

    user = User(1, "SECRET")
    for tool in (rows, hero, team, lambda: {"a": [user]}, lambda: Team(heroes=[], anyone=user)):
        result = call(tool)
        assert result.is_error
        assert "database model" in result.text
        assert "SECRET" not in result.text
        assert "password_hash" not in str(server.tools["t"].listing)
    server.encoder(Hero, lambda hero: hero.id)
    assert call(team).structured_content == {"heroes": [1], "anyone": None}


def test_no_column_of_a_row_is_lost_or_misnamed(call):
    import sqlalchemy
    from sqlalchemy import orm

    def rows():
        engine = sqlalchemy.create_engine("sqlite://")
        with orm.Session(engine) as session:
            unnamed = session.query(sqlalchemy.func.count(), sqlalchemy.literal("a").label("name"))
            twice = session.execute(sqlalchemy.text("SELECT 1 AS id, 2 AS id"))
            found = [unnamed.one(), twice.one()]
        engine.dispose()
        return found

    assert json.loads(call(rows).text) == [[1, "a"], {"id": 1, "id.1": 2}]


def test_field_as_a_default(server, call):
    def page(
        n: int = Field(ge=1, description="How many"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        from_: str = Field("a", alias="from"),
        size: Annotated[int, Field(validation_alias=AliasChoices("size", "limit"))] = 3,
        hook: type = Field(default_factory=lambda: int),  # noqa: B008
    ):
        tags.append("x")
        return [n, tags, from_, size, hook.__name__]

    assert "minimum 1" in call(page, n=-5).text
    assert "Missing argument 'n'" in call(page).text
    assert call(page, n=1).text == call(page, n=1).text == '[1,["x"],"a",3,"int"]'
    assert "Unknown argument 'limit'" in call(page, n=1, limit=9).text
    assert call(page, n=1, size=9, **{"from": "b"}).text == '[1,["x"],"b",9,"int"]'
    fields = server.tools["t"].input_schema["properties"]
    assert fields["n"] == {"type": "integer", "minimum": 1, "description": "How many"}
    assert fields["from"] == {"type": "string", "default": "a"}


def must_be_even(n):
    if n % 2:
        raise ValueError("must be even")
    return n // 2


Half = Annotated[int, AfterValidator(must_be_even)]


@dataclasses.dataclass
class Plain:
    half: Half = Field(alias="whole")  # noqa: RUF009


@pydantic.dataclasses.dataclass
class Checked:
    half: Half = Field(alias="whole")


def test_validators_run_once_as_in_pydantic(server, call):
    def take(
        halves: Optional[list[Half]] = None,
        ids: Annotated[list[int], BeforeValidator(lambda text: text.split(","))] = (),
        code: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2)] = "",
        day: Optional[datetime.date] = Field(None, gt=datetime.date(2026, 1, 1)),  # noqa: B008
        plain: Optional[Plain] = None,
        checked: Optional[Checked] = None,
    ):
        return [halves, ids, code, day, plain, checked]

    assert "'halves[1]': Value error, must be even" in call(take, halves=[2, 3]).text
    assert "greater than 2026-01-01" in call(take, day="2025-01-01").text
    assert "'ids[1]'" in call(take, ids="1,x").text
    assert server.tools["t"].input_schema["properties"]["ids"]["type"] == "array"
    eight = {"whole": 8}
    result = call(take, halves=["8"], ids="1,2", code=" ab ", plain=eight, checked=eight)
    assert json.loads(result.text) == [[4], [1, 2], "ab", None, {"half": 4}, {"half": 4}]

    @pydantic.validate_call
    def wrapped(n: Half = Field(alias="whole"), m: int = Field(2)):  # noqa: B008
        return [n, m]

    assert call(wrapped, whole=8).text == "[4,2]"


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    more: "list[Box[T]]" = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Shelf(Box[datetime.date], Generic[T]):
    label: Optional[T] = None


class Pair(TypedDict, Generic[T]):
    both: list[T]


def test_generic_classes(call):
    def take(box: Box[datetime.date], shelf: Shelf[datetime.time], pair: Pair[Box[float]]):
        found = (box.item, box.more[0].item, shelf.item, shelf.label, pair["both"][0].item)
        return " ".join(type(each).__name__ for each in found)

    day = {"item": "2026-01-02"}
    boxes = {"box": {**day, "more": [day]}, "shelf": {**day, "label": "09:30"}}
    assert call(take, **boxes, pair={"both": [{"item": 1}]}).text == "date date date time float"


def test_pandas(call):
    import numpy as np
    import pandas as pd

    frame = pd.DataFrame({"k": ["a", "b"], "n": pd.array([1, None], "Int64"), "x": [0.5, None]})
    records = [{"k": "a", "n": 1, "x": 0.5}, {"k": "b", "n": None, "x": None}]
    when = pd.Timestamp("2026-01-02")
    for value, expected in [
        (frame, records),
        (frame.set_index("k"), records),
        (frame[frame.k == "b"], records[1:]),
        (frame.set_index("k", drop=False)[["k"]][:1], [{"k.1": "a", "k": "a"}]),
        (frame[:1].groupby("k").agg({"n": ["sum"]}), [{"k": "a", "n.sum": 1}]),
        (pd.DataFrame({"n": [1]}, [when]), [{"index": "2026-01-02T00:00:00", "n": 1}]),
        (frame.set_index("k").n, {"a": 1, "b": None}),
        (frame.set_index(["k", "n"]).x, {"a": {"1": 0.5}, "b": {"null": None}}),
        (pd.Series([1, 2], ["a", "a"]), {"a": [1, 2]}),
        ([pd.NA, pd.NaT, np.datetime64("NaT", "ns"), np.float32("nan")], [None] * 4),
        ([np.bool_(True), np.int8(1), np.timedelta64(10**9, "ns")], [True, 1, "P0DT1S"]),
        ([pd.Timedelta("1h"), pd.Period("2026-01")], ["P0DT3600S", "2026-01"]),
        (np.array(["2026-01-02"], "M8[ns]"), ["2026-01-02T00:00:00"]),
        (pd.Categorical(["a", None]), ["a", None]),
        (pd.MultiIndex.from_tuples([("a", 1)]), [["a", 1]]),
    ]:

        def give() -> pd.DataFrame:
            return value  # noqa: B023

        assert json.loads(call(give).text) == expected


def test_a_wrong_guess_at_an_untyped_argument_is_explained(call):
    text = call(statistics.mean, data="[1,2,3]").text
    assert "'data' is a string" in text
    assert "without quotes" in text
    assert "convert" not in text
    assert "'data' is a number" in call(statistics.mean, data=5).text


def test_annotations_for_the_type_checker_alone(server, connect):
    import humanize

    assert {"intcomma", "naturaldelta", "ordinal"} <= set(server.expose(humanize))
    assert connect(server).call_tool("intcomma", {"value": 1234}).text == "1,234"
    assert server.tools["intcomma"].input_schema["properties"]["ndigits"]["type"] == "integer"


@pytest.mark.skipif(sys.version_info < (3, 10), reason="There boto3 needs urllib3 1.")
def test_a_boto3_client_is_described(server, connect):
    import boto3

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    server.expose(boto3.client("sqs", region_name="us-east-1", **keys), exclude=["delete_*"])
    tools = {tool.name: tool for tool in connect(server).tools()}
    assert "delete_queue" not in tools
    assert all(tool.description for tool in tools.values())
    assert tools["send_message"].input_schema["required"] == ["QueueUrl", "MessageBody"]


@pytest.mark.parametrize("command", ["list", "check"])
def test_list_and_check_show_what_was_skipped(tmp_path, command):
    source = """
        import celery, click

        @click.command()
        def sync(): ...

        @celery.Celery().task
        def add(a: int, b: int):
            "Add."

        def drop_all(): ...
    """
    write(tmp_path / "jobs.py", source)
    line = [sys.executable, "-m", "mcpgreen", command, "jobs", "--expose", "--exclude", "drop_*"]
    shown = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=60).stdout
    assert "Skipped jobs.sync: it is a click command" in shown
    assert "add is a Celery task" in shown
    assert "drop_all" not in shown


def test_a_union_takes_the_members_that_json_has(server, call):
    def greet(locale: Union[subprocess.Popen, str], db: Union[subprocess.Popen, str] = "main"):
        return locale

    assert call(greet, locale="de").text == "de"
    assert server.tools["t"].input_schema["properties"] == {"locale": {"type": "string"}}


def test_a_package_that_only_gathers_its_modules_functions(server, tmp_path, monkeypatch):
    (tmp_path / "gathering").mkdir()
    write(tmp_path / "gathering/__init__.py", "from .inner import *")
    write(tmp_path / "gathering/inner.py", "from os.path import join\ndef ours(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert server.expose(__import__("gathering")) == ["ours"]


class Legacy(pydantic.v1.BaseModel):
    password: str = pydantic.v1.Field("SECRET", exclude=True)


@pytest.mark.parametrize("hint", [Legacy, Optional[Legacy], Union[Legacy, str], list[Legacy]])
def test_an_argument_cannot_be_a_model_of_pydantic_1(server, hint):
    def required(given: hint): ...
    def optional(given: hint = None): ...

    for function in (required, optional):
        with pytest.raises(TypeError, match="Legacy is a Pydantic 1 model"):
            server.tool(function)


@pytest.mark.parametrize(
    "kind",
    [
        pydantic.v1.conint(ge=3),
        pydantic.v1.constr(max_length=2),
        pydantic.v1.condecimal(gt=0),
        pydantic.v1.conlist(int, min_items=1),
        pydantic.v1.PositiveFloat,
        pydantic.v1.FutureDate,
        pydantic.v1.HttpUrl,
        pydantic.v1.UUID4,
    ],
)
def test_nor_a_constrained_type_of_pydantic_1(server, kind):
    record = dataclasses.make_dataclass("Record", [("field", kind)])

    def required(given: kind): ...
    def optional(given: Optional[kind] = None): ...
    def nested(given: list[record]): ...

    for function in (required, optional, nested):
        with pytest.raises(TypeError, match=f"{kind.__name__} is a Pydantic 1 type"):
            server.tool(function)


def test_a_constrained_type_of_pydantic_2_holds(call):
    def order(count: pydantic.conint(ge=3)):
        return count

    assert (call(order, count=2).is_error, call(order, count=3).text) == (True, "3")


def test_a_model_of_pydantic_1_goes_out_only_through_an_encoder(server, connect):
    @server.tool
    def one() -> Legacy:
        return Legacy()

    server.tool(lambda: {"all": [Legacy()] * 20}, name="many")
    client = connect(server)
    for name in ("one", "many"):
        result = client.call_tool(name)
        assert result.is_error
        assert "Legacy is a Pydantic 1 model" in result.text
        assert "SECRET" not in result.text
    server.encoder(Legacy, lambda model: {"fields": len(model.__fields__)})
    assert client.call_tool("one").structured_content == {"fields": 1}


def test_its_encoder_applies_inside_a_model_of_pydantic_2(server, call):
    class Holder(pydantic.BaseModel):
        held: Any

    def holder():
        return Holder(held=[Legacy()])

    assert "Legacy is a Pydantic 1 model" in call(holder).text
    server.encoder(Legacy, Legacy.dict)
    assert call(holder).structured_content == {"held": [{}]}


Nested = Union[int, list["Nested"], dict[str, "Nested"]]


def nested_in(levels, function):
    return nested_in(levels - 1, function) if levels else function()


@pytest.mark.parametrize("stack_depth", range(8))
def test_an_alias_that_names_itself_in_quotes_fails_at_once(server, stack_depth):
    def takes(tree: Nested): ...
    def gives() -> Nested: ...

    # The depth decides in which function the stack runs out.
    with pytest.raises(TypeError, match="names itself in quotes"):
        nested_in(stack_depth, lambda: server.tool(takes))
    nested_in(stack_depth, lambda: server.tool(gives))
    assert server.tools["gives"].output_schema is None
