"""Puts the tables and the chart in the docs."""

from __future__ import annotations

from benchmark import report
from benchmark.chart import chart
from benchmark.contestants import ENVS

_DOCS = ENVS.parent / "docs"
_TABLES = [
    ("performance.md", "summary", report.summary),
    ("performance.md", "aims", report.aims),
    ("benchmarks.md", "results", report.details),
]


def write_pages(results: report.Results, sections: report.Sections) -> None:
    """Replace what stands between each pair of marks in the pages."""
    for page, name, write in _TABLES:
        text = (_DOCS / page).read_text()
        start, end = f"<!-- {name} -->\n", f"\n<!-- end of {name} -->"
        before, after = text[: text.index(start)], text[text.index(end) :]
        (_DOCS / page).write_text(before + start + write(results, sections) + after)
    (_DOCS / "performance.svg").write_text(chart(results))
