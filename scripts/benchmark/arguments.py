"""The races on values that come in: a tool's large arguments, and a result that the client checks.

The same functions run on both servers, with Django imported, and each answers with one number.
`mcp` takes no explicit schema, so in those rows it checks the same values by a TypedDict.
"""

from __future__ import annotations

import base64
import random
import sys
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from benchmark.comparison import Comparison, Samples, compare
from benchmark.contestants import MCP_PYTHON, program
from benchmark.programs.row_schemas import ROWS
from benchmark.wire import Wire, text_of
from mcpgreen import Client


class _Case(NamedTuple):
    label: str
    tool: str
    arguments: dict[str, Any]
    # None if the call must be refused.
    answer: str | None = str(sum(range(1000)))
    at_most: float = 0.5


def _rows(make: Any) -> dict[str, Any]:
    return {"rows": [{"id": n, **make(n)} for n in range(1000)]}


def _with_one(arguments: dict[str, Any], **members: Any) -> dict[str, Any]:
    """Return the same rows, with some members of one of them changed."""
    rows = list(arguments["rows"])
    rows[700] = {**rows[700], **members}
    return {"rows": rows}


def _tree(depth: int) -> dict[str, Any]:
    children = [_tree(depth - 1) for _ in range(4 if depth else 0)]
    return {"id": depth, "name": f"Level {depth}", "children": children}


def _filter(depth: int) -> dict[str, Any]:
    if not depth:
        return {"op": "eq", "field": "state", "value": 1}
    return {"op": "or" if depth % 2 else "and", "children": [_filter(depth - 1)] * 2}


def _day(n: int) -> str:
    return f"2026-{1 + n % 12:02}-{1 + n % 28:02}"


def _cases() -> dict[str, _Case]:
    flat = {"rows": ROWS}
    statement = _rows(lambda n: {"name": f"Customer {n}", "amount": "1.25", "due": _day(n)})
    full = _rows(lambda n: {"name": f"Item {n}", "due": _day(n), "count": n})
    ragged = _rows(lambda n: [{}, {"name": "Item"}, {"due": _day(n), "count": n}][n % 3])
    nulls = _rows(lambda n: {"name": None if n % 2 else "Item", "due": None, "count": n})
    nested = _rows(lambda n: {"address": {"city": "Oslo", "zip": f"{n:04}"}, "tags": ["a", "b"]})
    chosen = _rows(lambda n: {"country": f"c{n % 50}", "state": "paid", "priority": 1 + n % 3})
    bounded = _rows(lambda n: {"code": f"AB-{n}", "name": f"Item {n}"})
    stamped = _rows(
        lambda n: {"key": str(UUID(int=n << 90)), "day": _day(n), "at": f"{_day(n)}T09:30:00Z"}
    )
    payments = [{"kind": "card", "last_digits": "1234"}, {"kind": "transfer", "account": "NO93"}]
    events = [{"kind": "click", "x": 5}, {"kind": "press", "key": "a"}]
    named = {"rows": {f"row {row['id']}": row for row in full["rows"]}}
    numbers = [n / 4 for n in range(100_000)]
    cells = _rows(lambda n: {"name": f"Item {n}", "price": 2.5, "note": None, "paid": True})
    by_number = {"values": {str(n): n / 4 for n in range(1000)}}
    prose = "A line of a long report, with the figure 1,234.\n" * 104_167
    encoded = base64.b64encode(random.Random(0).randbytes(3_750_000)).decode()
    return {
        "tree": _Case("a recursive model of 1,365 nodes", "tree", {"root": _tree(5)}, "1365"),
        "one null": _Case(
            "1,000 dataclass rows, one with a `null`",
            "sparse",
            _with_one(full, name=None),
            at_most=0.6,
        ),
        "5 MB": _Case("5 MB of text", "length", {"text": prose}, str(len(prose)), 1),
        "base64": _Case("5 MB of base64", "length", {"text": encoded}, str(len(encoded)), 1),
        "flat": _Case("1,000 flat Pydantic rows", "flat", flat),
        "nested": _Case("1,000 nested Pydantic rows", "nested", nested),
        "keyed": _Case("1,000 TypedDict rows", "keyed", flat),
        "ragged": _Case("1,000 rows with optional fields left out", "sparse", ragged),
        "nulls": _Case("1,000 rows, each with a `null`", "sparse", nulls, at_most=1),
        "chosen": _Case("1,000 rows of enums and Literals", "chosen", chosen),
        "union": _Case(
            "1,000 rows of a union of dataclasses",
            "payments",
            _rows(lambda n: payments[n % 2]),
            at_most=1,
        ),
        "tagged": _Case(
            "1,000 rows of a tagged union of models",
            "events",
            _rows(lambda n: events[n % 2]),
            at_most=1,
        ),
        "bounded": _Case("1,000 rows with bounds and a pattern", "bounded", bounded),
        "stamped": _Case("1,000 rows of dates, times and UUIDs", "stamped", stamped, at_most=1),
        "named": _Case("a `dict[str, Row]` of 1,000 rows", "by_name", named),
        "numbers": _Case("100,000 numbers", "numbers", {"values": numbers}, str(sum(numbers)), 1),
        "mixed": _Case("5,000 of `int` or `float`", "mixed", {"values": [1, 2.5] * 2500}, "8750.0"),
        "cells": _Case("1,000 dicts of any scalars", "cells", cells),
        "int keys": _Case("a `dict[int, float]` of 1,000", "by_number", by_number, at_most=1),
        "filter": _Case(
            "a recursive union of 127 models", "search", {"condition": _filter(6)}, "127", 1
        ),
        "coerced": _Case(
            '1,000 rows, one with `"7"` for 7', "take_rows", _with_one(statement, id="7"), "1250.00"
        ),
        "refused": _Case(
            "1,000 rows, and refuses one", "take_rows", _with_one(statement, id="seven"), None
        ),
        "plain": _Case("1,000 rows under an explicit `input_schema`", "plain", flat),
        "pydantic": _Case("1,000 rows under a schema that Pydantic wrote", "pydantic", flat),
        "zod": _Case("1,000 rows under a schema that zod wrote", "zod", flat),
    }


_CASES = _cases()
_OUTPUT_SCHEMAS = {
    "ref": "has `$ref`",
    "dialect": "has `$schema`",
    "pydantic": "is Pydantic's",
    "zod": "is zod's",
}
COMPARISONS = {
    **{
        f"takes {key}": Comparison(f"Takes {case.label}", "mcp", case.at_most)
        for key, case in _CASES.items()
    },
    **{
        f"checks {tool}": Comparison(
            f"The client gets 1,000 rows, and the schema {words}", "a plain schema", 1.5
        )
        for tool, words in _OUTPUT_SCHEMAS.items()
    },
}


def _checked_call(wire: Wire, case: _Case) -> float:
    took, line = wire.timed(wire.call(case.tool, **case.arguments))
    if case.answer is None:
        assert orjson.loads(line)["result"]["isError"] and "700" in text_of(line)
    else:
        assert text_of(line) == case.answer
    return took


def large_arguments() -> Samples:
    """Race each call on stdio, one at a time."""
    script = program("serve_large_arguments.py")
    serve = str(Path(sys.executable).with_name("mcpgreen-serve"))
    command = [serve, script, "--max-frame-bytes", str(8 << 20)]
    with Wire(command) as ours, Wire([MCP_PYTHON, script, "mcp"]) as theirs:
        for key, case in _CASES.items():
            jobs = [partial(_checked_call, wire, case) for wire in (ours, theirs)]
            yield from compare(f"takes {key}", *jobs, calls=3)


def checked_results() -> Samples:
    """Time our client's call to a bare server, with the result held to its output schema."""
    script = program("serve_row_schemas.py")
    with Client.stdio(sys.executable, [script], validate_results=True) as client:

        def call(tool: str) -> float:
            before = perf_counter()
            result = client.call_tool(tool)
            took = perf_counter() - before
            assert result.raw["structuredContent"] == {"rows": ROWS}
            return took

        for tool in _OUTPUT_SCHEMAS:
            yield from compare(f"checks {tool}", partial(call, tool), partial(call, "plain"), 5)


RACES = {"arguments": large_arguments, "output-schemas": checked_results}
