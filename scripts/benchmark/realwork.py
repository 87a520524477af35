"""The races on real work: a query through Django, and rows out and in."""

from __future__ import annotations

import contextlib
import statistics
from decimal import Decimal
from typing import Any

import orjson

from benchmark import contestants, httpload
from benchmark.comparison import Comparison, Samples
from benchmark.database import postgres
from benchmark.turns import medians, turns
from benchmark.wire import Wire, text_of

COMPARISONS = {
    "query and floor": Comparison("One query through Django's ORM", "the bare loop", 1.3),
}

_TABLE = """
CREATE TABLE customers (id integer PRIMARY KEY, name text);
INSERT INTO customers SELECT n, 'Customer ' || n FROM generate_series(0, 999) AS n;
"""
# Of these spells, the first third warm up.
_SPELLS = 15
ROWS = [
    {
        "id": n,
        "name": f"Customer {n}",
        "amount": str(Decimal(n * 37) / 100),
        "due": f"2026-{1 + n % 12:02}-{1 + n % 28:02}",
    }
    for n in range(1000)
]
# Each tool's calls in one spell, its arguments, and its text or else its structured result.
_CALLS: dict[str, tuple[int, dict[str, Any], Any]] = {
    "query": (100, {"id": 7}, "Customer 7"),
    "sql_query": (100, {"id": 7}, "Customer 7"),
    "dataclass_rows": (10, {}, {"rows": ROWS}),
    "dict_rows": (10, {}, {"rows": ROWS}),
    "json_rows": (10, {}, {"rows": [{**row, "amount": float(row["amount"])} for row in ROWS]}),
    "take_rows": (10, {"rows": ROWS}, str(sum(Decimal(row["amount"]) for row in ROWS))),
}


def _checked_call(wire: Wire, tool: str) -> float:
    _, arguments, expected = _CALLS[tool]
    took, line = wire.timed(wire.call(tool, **arguments))
    if isinstance(expected, str):
        assert text_of(line) == expected
    else:
        structured = orjson.loads(line)["result"]["structuredContent"]
        assert structured == orjson.loads(text_of(line)) == expected
    return took


def over_stdio() -> Samples:
    """Race each call, one at a time."""
    with postgres(_TABLE) as host, contextlib.ExitStack() as stack:
        wires = {
            name: stack.enter_context(Wire(command, PGHOST=host))
            for name, command in contestants.real_work().items()
        }
        for tool, (spell, _, _) in _CALLS.items():
            # The bare loop converts nothing, so it can run only the queries.
            names = [name for name in wires if name != "bare loop" or tool.endswith("query")]
            times: dict[str, list[float]] = {name: [] for name in names}
            for _ in range(_SPELLS):
                for name in turns(names):
                    calls = [_checked_call(wires[name], tool) for _ in range(spell)]
                    times[name].append(statistics.median(calls))
            figures = medians(times, _SPELLS // 3)
            for name, seconds in figures.items():
                yield tool, name, seconds * 1e6
            if tool == "query":
                yield "query and floor", "measured", figures["mcpgreen"] * 1e6
                yield "query and floor", "base", figures["bare loop"] * 1e6


def over_http() -> Samples:
    """Race the query on one HTTP worker."""
    servers, load = contestants.real_work(), httpload.Load("query", {"id": 7}, "Customer 7")
    with postgres(_TABLE) as host:
        for name, rate in httpload.calls_per_second(servers, load, PGHOST=host).items():
            yield "query over http", name, rate


def many_rows() -> Samples:
    """Measure mcpgreen alone, on a long result and on one ten times as long."""
    for size, rows in (("small", 10_000), ("large", 100_000)):
        with Wire(contestants.real_work()["mcpgreen"], ROWS=str(rows)) as wire:
            at_rest = wire.peak_megabytes()
            times, lines = zip(*[wire.timed(wire.call("dataclass_rows")) for _ in range(7)])
            assert len(orjson.loads(lines[-1])["result"]["structuredContent"]["rows"]) == rows
            yield "rows time", size, statistics.median(times) * 1e3
            yield "rows memory", size, (wire.peak_megabytes() - at_rest) * 1e6 / len(lines[-1])


RACES = {"real": over_stdio, "real-http": over_http, "rows": many_rows}
