"""Draws the chart of docs/performance.md."""

from __future__ import annotations

import statistics
from html import escape

from benchmark.measures import HIGHER_IS_BETTER, MEASURES
from benchmark.report import Results, number

_CHARTED = ("query", "dataclass_rows", "take_rows", "round trip")


def chart(results: Results) -> str:
    """Draw four of the measures as bars, in SVG."""
    marks = []
    for index, key in enumerate(_CHARTED):
        left, top = 20 + index % 2 * 420, 30 + index // 2 * 190
        medians = {name: statistics.median(samples) for name, samples in results[key].items()}
        medians.pop("baseline", None)
        better = "more" if key in HIGHER_IS_BETTER else "less"
        title = escape(f"{MEASURES[key]}: {better} is better")
        marks.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(medians.items()):
            y, width = top + 14 + row * 24, max(value / max(medians.values()) * 240, 1)
            colour = "#1a7f37" if name == "mcpgreen" else "#afb8c1"
            marks += [
                f'<text x="{left + 78}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{left + 86}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{left + 92 + width:.0f}" y="{y + 13}">{number(value)}</text>',
            ]
    head = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="860" height="395" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *marks, "</svg>\n"])
