"""Turns samples into Markdown tables."""

from __future__ import annotations

import statistics

from benchmark.comparison import Comparison
from benchmark.measures import (
    AIMS,
    HEADLINES,
    HIGHER_IS_BETTER,
    MAIN_COMPARISONS,
    MEASURES,
    SCALING,
    WITH_REDIS,
)

# Each round's figure, by measure and contestant.
Results = dict[str, dict[str, list[float]]]
# The Comparisons of each module, by its title.
Sections = dict[str, dict[str, Comparison]]


def summary(results: Results, sections: Sections) -> str:
    """Write the few rows that most readers want, and the one in which `mcp` does best."""
    rows = {}
    for key in MEASURES.keys() & results.keys():
        if "mcp" in results[key]:
            ours, theirs = results[key]["mcpgreen"], results[key]["mcp"]
            rows[key] = (MEASURES[key], ours, theirs, _lead(results, key, "mcp"))
    for comparisons in sections.values():
        for key, row in comparisons.items():
            if key in results and row.beside == "mcp":
                ours, theirs = results[key]["measured"], results[key]["base"]
                rows[key] = (f"{row.label} (µs)", ours, theirs, _ratio(theirs, ours))
    if not rows:
        return ""
    weakest = min(rows, key=lambda key: rows[key][-1])
    lines = []
    for key in [*(key for key in HEADLINES if key in rows and key != weakest), weakest]:
        label, ours, theirs, lead = rows[key]
        medians = [number(statistics.median(each)) for each in (ours, theirs)]
        label = f"**The weakest row.** {label}" if key == weakest else label
        lines.append([label, *medians, f"{lead:.1f}"])
    return _table(["", "mcpgreen", "mcp", "Times better"], lines)


def aims(results: Results, sections: Sections) -> str:
    """Write the aims that matter most, and whether each holds."""
    rows = []
    for key, rival, aim in AIMS:
        if rival in results.get(key, {}):
            lead = _lead(results, key, rival)
            rows.append([_bare_label(key), rival, f"{lead:.2f}", f"{aim}", _yes_or_no(lead >= aim)])
    leads = _table(["", "Against", "Times better", "At least", "Holds"], rows)
    every = {key: row for comparisons in sections.values() for key, row in comparisons.items()}
    costs = _compared(results, {key: every[key] for key in MAIN_COMPARISONS})
    return "\n\n".join(filter(None, [leads, costs]))


def details(results: Results, sections: Sections) -> str:
    """Write every other figure, under its heading."""
    tables = {}
    for title, comparisons in sections.items():
        others = {key: row for key, row in comparisons.items() if key not in MAIN_COMPARISONS}
        tables[title] = _compared(results, others)
    tables["Each contestant"] = _contestants(results)
    tables["Ten times the work"] = _scaling(results)
    tables["What Redis does"] = _with_redis(results)
    return "\n\n".join(f"## {title}\n\n{table}" for title, table in tables.items() if table)


def changes(results: Results) -> str:
    """Write what each measure costs in times that of the commit in $BASELINE, if there is one."""
    raced = [key for key in MEASURES if "baseline" in results.get(key, ())]
    rows = [[_bare_label(key), f"{1 / _lead(results, key, 'baseline'):.2f}"] for key in raced]
    return _table(["", "Cost, in times the baseline's"], rows)


def number(value: float) -> str:
    """Write a figure with no more digits than it deserves."""
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}"


def _compared(results: Results, comparisons: dict[str, Comparison]) -> str:
    rows = []
    for key, row in comparisons.items():
        if key in results:
            times = _ratio(results[key]["measured"], results[key]["base"])
            aim = (
                ["", ""]
                if row.at_most is None
                else [f"{row.at_most}", _yes_or_no(times <= row.at_most)]
            )
            rows.append(
                [row.label, _cell(results[key]["measured"]), row.beside, f"{times:.2f}", *aim]
            )
    return _table(["", "µs", "Beside", "Times as long", "At most", "Holds"], rows)


def _contestants(results: Results) -> str:
    raced = {key: results[key] for key in MEASURES if key in results}
    names = dict.fromkeys(name for row in raced.values() for name in row if name != "baseline")
    columns = sorted(names, key="bare loop".__eq__)
    rows = [[MEASURES[key], *(_cell(row.get(n)) for n in columns)] for key, row in raced.items()]
    return _table(["", *columns], rows)


def _scaling(results: Results) -> str:
    rows = []
    for key, label in SCALING.items():
        if key in results:
            small, large = results[key]["small"], results[key]["large"]
            growth = statistics.median(large) / statistics.median(small)
            rows.append([label, _cell(small), _cell(large), f"{growth:.1f}"])
    return _table(["", "Small", "Large", "Growth"], rows)


def _with_redis(results: Results) -> str:
    rows = []
    for key, (label, bound) in WITH_REDIS.items():
        if key in results:
            samples = results[key]["mcpgreen"]
            holds = "" if bound is None else _yes_or_no(statistics.median(samples) < bound)
            rows.append([label, _cell(samples), f"{bound or ''}", holds])
    return _table(["", "Measured", "Under", "Holds"], rows)


def _lead(results: Results, key: str, rival: str) -> float:
    """Return how many times better we are than a rival."""
    ours, theirs = results[key]["mcpgreen"], results[key][rival]
    return _ratio(ours, theirs) if key in HIGHER_IS_BETTER else _ratio(theirs, ours)


def _bare_label(key: str) -> str:
    return MEASURES[key].partition(" (")[0]


def _yes_or_no(holds: bool) -> str:
    return "yes" if holds else "no"


def _cell(samples: list[float] | None) -> str:
    if not samples:
        return ""
    median = statistics.median(samples)
    return f"{number(median)} ±{(max(samples) - min(samples)) / 2 / median:.0%}"


def _ratio(these: list[float], those: list[float]) -> float:
    """Compare round by round, since the machine's speed differs from one round to the next."""
    return statistics.median(this / that for this, that in zip(these, those))


def _table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] + ["---:"] * (len(heading) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
