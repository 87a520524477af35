"""From Python 3.14 annotations are evaluated late. They must mean what they do in quotes before."""

import sys
import textwrap

import pytest

from mcpgreen import Client
from tests.support import PATIENCE, SERVE, write

OPENING = "from __future__ import annotations\n" * (sys.version_info < (3, 14))
BASES = """
    from datetime import date as Day
    from typing import TYPE_CHECKING, TypedDict

    if TYPE_CHECKING:
        from fractions import Fraction

    class Dated(TypedDict):
        day: Day
        share: Fraction
"""
SOURCE = """
    import argparse
    import multiprocessing
    from dataclasses import dataclass
    from datetime import date
    from typing import TYPE_CHECKING, Annotated, ClassVar, Generic, NamedTuple, Optional, TypeVar

    import attrs
    from bases import Dated

    from mcpgreen import Context, Field, Server

    if TYPE_CHECKING:
        import decimal
        from collections.abc import Callable, Sequence
        from decimal import Decimal

    T = TypeVar("T")

    @dataclass
    class Base(Generic[T]):
        item: T
        size: int

    @dataclass
    class Derived(Base[date]):
        size: str
        price: Decimal | None = None
        rate: ClassVar[Decimal]

    @dataclass
    class Shadowing(Base[date], Generic[T]):
        item: T

    class Keys(Dated):
        price: list[Decimal]

    class Pair(NamedTuple):
        day: date
        price: decimal.Decimal

    @attrs.define
    class Slotted:
        day: date
        price: Optional[Decimal]

    def plain(
        day: date, price: Decimal, either: int | Decimal, many: Sequence[int],
        each: list[Decimal], told: Annotated[Decimal, Field("A price.")],
        ctx: Context | None = None,
    ) -> Decimal:
        return f"{day:%B} {ctx.method}"

    def records(a: Derived, b: Keys, c: Pair, d: Slotted, e: Shadowing[int]):
        return [a.item.year, a.size, b["day"].year, c.day.year, d.day.year, e.item]

    def _square(n: Decimal):
        return n * n

    def pooled(n: int):
        with multiprocessing.Pool(1) as pool:
            return pool.apply(_square, [n])

    def _main(argv: Sequence[str] | None = None):
        parser = argparse.ArgumentParser("greet")
        parser.add_argument("name")
        print(parser.parse_args(argv).name)

    def make_server(price: Decimal = None):
        server = Server("late")
        module, names = __import__(__name__), ["plain", "records", "pooled"]
        server.expose(module, names)
        server.expose(module, names, prefix="far_", process=True)
        server.expose_cli(_main, name="greet")

        @server.tool
        def add_a_hook():
            @server.middleware
            def hook(call, proceed: Callable[[], Decimal]):
                return proceed()

            server.encoder(complex, _encode)

        return server

    def _encode(number: Decimal) -> str:
        return str(number)

    server = make_server()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("late")
    write(folder / "bases.py", OPENING + textwrap.dedent(BASES))
    write(folder / "late.py", OPENING + textwrap.dedent(SOURCE))
    return folder


@pytest.fixture(scope="module")
def client(folder):
    arguments = [*SERVE[1:], folder / "late.py", "--debug"]
    with Client.stdio(SERVE[0], arguments, inherit_env=True, timeout=PATIENCE) as client:
        client.call_tool("add_a_hook").raise_for_error()
        yield client


def fields(client, tool):
    return next(each for each in client.tools() if each.name == tool).input_schema["properties"]


def test_only_what_is_not_imported_is_left_untyped(client):
    assert fields(client, "plain") == {
        "day": {"type": "string", "format": "date"},
        "price": {},
        "either": {},
        "many": {},
        "each": {"type": "array", "items": {}},
        "told": {"description": "A price."},
    }


def test_the_fields_of_each_kind_of_record(client):
    day = {"type": "string", "format": "date"}
    assert {name: each["properties"] for name, each in fields(client, "records").items()} == {
        "a": {"item": day, "size": {"type": "string"}, "price": {}},
        "b": {"day": day, "share": {}, "price": {"type": "array", "items": {}}},
        "c": {"day": day, "price": {}},
        "d": {"day": day, "price": {}},
        "e": {"item": {"type": "integer"}, "size": {"type": "integer"}},
    }


@pytest.mark.parametrize("prefix", ["", "far_"], ids=["greenlet", "process"])
def test_they_are_called(client, prefix):
    day = "2026-01-31"
    arguments = {"day": day, "price": 1, "either": 1, "many": [], "each": [], "told": 1}
    assert client.call_tool(f"{prefix}plain", arguments).text == "January tools/call"
    dated = {"day": day, "price": []}
    arguments = {
        "a": {"item": day, "size": "L"},
        "b": {**dated, "share": 1},
        "c": dated,
        "d": dated,
    }
    arguments["e"] = {"item": 7, "size": 1}
    assert client.call_tool(f"{prefix}records", arguments).text == '[2026,"L",2026,2026,2026,7]'


@pytest.mark.parametrize("prefix", ["", "far_"], ids=["greenlet", "process"])
def test_a_pool_that_starts_in_the_default_way_runs_the_modules_own_function(client, prefix):
    assert client.call_tool(f"{prefix}pooled", {"n": 7}).text == "49"


def test_a_programs_main(client):
    assert client.call_tool("greet", {"name": "Ann"}).text.strip() == "Ann"
