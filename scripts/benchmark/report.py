"""Turns samples into tables and a chart."""

from __future__ import annotations

import statistics
from html import escape

from benchmark.comparison import Comparison

Results = dict[str, dict[str, list[float]]]

MEASURES = {
    "query": "One query through Django's ORM (µs)",
    "sql_query": "One query through Django's cursor (µs)",
    "dataclass_rows": "Returns 1,000 dataclass rows (µs)",
    "dict_rows": "Returns 1,000 dict rows (µs)",
    "json_rows": "Returns 1,000 rows of plain JSON (µs)",
    "take_rows": "Takes 1,000 dataclass rows (µs)",
    "query over http": "The ORM query over HTTP, 50 connections (calls a second)",
    "round trip": "Round trip, 2025-11-25 (µs)",
    "stateless round trip": "Round trip, 2026-07-28 (µs)",
    "pipelined": "Pipelined (calls a second)",
    "start": "Start, list and first tool answer (ms)",
    "memory": "Peak memory after 3,000 calls (MB)",
    "memory under load": "Peak memory after every race (MB)",
    "echo": "Echo of 900 kB (ms)",
    "sleeps": "1,000 sleeps of 0.2 s (ms)",
    "ping": "Ping at a random moment of a CPU-bound tool (ms)",
    "first ping": "Ping at its very start (ms)",
    "bad argument": "A call behind the first bad argument (ms)",
    "client call": "Client: one call (µs)",
    "client start": "Client: import to first answer (ms)",
    "http": "HTTP, 50 connections (calls a second)",
}
SCALING = {
    "rows time": "A result of 10,000 and of 100,000 dataclass rows (ms)",
    "rows memory": "The same: peak memory added to the server, in times the reply",
    "in flight time": "1,000 and 10,000 calls in flight: time beyond their sleep (ms)",
    "in flight memory": "The same: memory added (MB)",
    "tools start": "100 and 1,000 tools: start to first answer (ms)",
    "tools memory": "The same: peak memory (MB)",
    "listing": "Listing 1,000 and 10,000 tools page by page (ms)",
    "reply time": "A reply of 5 MB and of 50 MB to the client (ms)",
    "reply memory": "The same: memory added to the client (MB)",
}
# What is measured, and what it must stay under, if there is an aim.
WITH_REDIS = {
    "task memory": ("Memory that 10,000 waiting tasks add to a server (MB)", 150),
    "redis call": ("Redis's CPU time for a handshake-era call (µs)", None),
    "redis task": ("The same for a task, from its start to its end (µs)", None),
    "redis tasks/get": ("The same for one `tasks/get` (µs)", None),
    "redis broadcast": ("The same for a broadcast to one process (µs)", None),
    "redis listener": ("What each further process adds to a broadcast (µs)", None),
}
HIGHER_IS_BETTER = ("pipelined", "http", "query over http")
# Our time is at most 1.1 times the rival's.
WITHIN_10_PERCENT = 1 / 1.1
# The measure, the rival, and how many times better we mean to be.
TARGETS = [
    ("query", "mcp", 3),
    ("sql_query", "mcp", 3),
    ("dataclass_rows", "mcp", 3),
    ("dict_rows", "mcp", 4),
    ("json_rows", "mcp", 5),
    ("take_rows", "mcp", 1.5),
    ("query over http", "mcp", 2),
    ("round trip", "mcp", 10),
    ("round trip", "TypeScript", 1),
    ("round trip", "released", WITHIN_10_PERCENT),
    ("stateless round trip", "mcp", 10),
    ("stateless round trip", "TypeScript", 1),
    ("stateless round trip", "released", WITHIN_10_PERCENT),
    ("pipelined", "TypeScript", 2),
    ("start", "mcp", 4),
    ("start", "released", WITHIN_10_PERCENT),
    ("memory", "mcp", 2),
    ("memory", "TypeScript", 3),
    ("echo", "TypeScript", 1),
    ("sleeps", "mcp", 10),
    ("ping", "TypeScript", 24),
    ("client call", "mcp", 5),
    ("client start", "mcp", 5),
    ("http", "mcp async", 2),
]
_CHARTED = ("query", "dataclass_rows", "take_rows", "round trip")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}"


def _cell(samples: list[float] | None) -> str:
    if not samples:
        return ""
    median = statistics.median(samples)
    return f"{_number(median)} ±{(max(samples) - min(samples)) / 2 / median:.0%}"


def _ratio(these: list[float], those: list[float]) -> float:
    """Compare round by round, since the machine's speed differs from one round to the next."""
    return statistics.median(this / that for this, that in zip(these, those))


def _table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] + ["---:"] * (len(heading) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def tables(results: Results, comparisons: dict[str, Comparison]) -> str:
    """Write the figures, the targets and the scaling as Markdown."""
    raced = {key: results[key] for key in MEASURES if key in results}
    names = list(dict.fromkeys(name for row in raced.values() for name in row))
    names.sort(key="bare loop".__eq__)
    figures = [[MEASURES[k], *(_cell(row.get(n)) for n in names)] for k, row in raced.items()]
    targets = []
    for key, rival, goal in TARGETS:
        if rival in results.get(key, {}):
            ours, theirs = results[key]["mcpgreen"], results[key][rival]
            lead = _ratio(ours, theirs) if key in HIGHER_IS_BETTER else _ratio(theirs, ours)
            label = MEASURES[key].partition(" (")[0]
            aim = f"{goal:.2f} (within 10%)" if goal == WITHIN_10_PERCENT else f"{goal}"
            targets.append([label, rival, aim, f"{lead:.2f}", "yes" if lead >= goal else "no"])
    changes = []
    for key, row in raced.items():
        if "released" in row:
            ours, theirs = row["mcpgreen"], row["released"]
            cost = _ratio(theirs, ours) if key in HIGHER_IS_BETTER else _ratio(ours, theirs)
            changes.append([MEASURES[key].partition(" (")[0], f"{cost:.2f}"])
    scaling = []
    for key in (key for key in SCALING if key in results):
        small, large = results[key]["small"], results[key]["large"]
        growth = statistics.median(large) / statistics.median(small)
        scaling.append([SCALING[key], _cell(small), _cell(large), f"{growth:.1f}"])
    pairs = []
    for key in (key for key in comparisons if key in results):
        row, base, measured = comparisons[key], results[key]["base"], results[key]["measured"]
        times = _ratio(measured, base)
        holds = "" if row.at_most is None else "yes" if times <= row.at_most else "no"
        cells = [_cell(measured), row.beside, _cell(base), f"{times:.2f}", f"{row.at_most or ''}"]
        pairs.append([row.label, *cells, holds])
    with_redis = []
    for key in (key for key in WITH_REDIS if key in results):
        (label, bound), samples = WITH_REDIS[key], results[key]["mcpgreen"]
        holds = "" if bound is None else "yes" if statistics.median(samples) < bound else "no"
        with_redis.append([label, _cell(samples), f"{bound or ''}", holds])
    parts = [
        _table(["", *names], figures),
        _table(["", "Against", "Times better: aim", "Measured", "Holds"], targets),
        _table(["", "Cost, in times that of `released`"], changes),
        _table(["Ten times the work", "Small", "Large", "Growth"], scaling),
        _table(
            ["", "µs", "Beside", "µs", "Times as long", "At most", "Holds"],
            pairs,
        ),
        _table(["With Redis", "Measured", "Under", "Holds"], with_redis),
    ]
    return "\n\n".join(filter(None, parts))


def chart(results: Results) -> str:
    """Draw four of the measures as bars, in SVG."""
    marks = []
    for index, key in enumerate(_CHARTED):
        left, top = 20 + index % 2 * 420, 30 + index // 2 * 190
        medians = {name: statistics.median(samples) for name, samples in results[key].items()}
        medians.pop("released", None)
        better = "more" if key in HIGHER_IS_BETTER else "less"
        title = escape(f"{MEASURES[key]}: {better} is better")
        marks.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(medians.items()):
            y, width = top + 14 + row * 24, max(value / max(medians.values()) * 240, 1)
            colour = "#1a7f37" if name == "mcpgreen" else "#afb8c1"
            marks += [
                f'<text x="{left + 78}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{left + 86}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{left + 92 + width:.0f}" y="{y + 13}">{_number(value)}</text>',
            ]
    head = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="860" height="395" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *marks, "</svg>\n"])
