"""Writes a table of data as Markdown, and tells one from a table that only lays a page out."""

from __future__ import annotations

import re
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.privacy import SecretNames, blank_cells, secret_columns

HEADING_RULE = "|-|"
# A page may give any span. A browser bounds them too.
_MAX_SPAN = 50
_MIN_MENU_LINKS = 4
_CONTROL = re.compile(r"\{(?:button|[^\s{}\"]+)[:}]")
_MARKUP = re.compile(r"\]\([^)]*\)|\{[^}]*\}|[\[\]]|^\d+ ")


def is_for_layout(table: LexborNode) -> bool:
    """Whether a table holds parts of a page, whose cells should be read one after another."""
    if table.attrs.get("role") in ("presentation", "none"):
        return True
    if any(child.tag == "thead" for child in table.iter()):
        return False
    # The table itself is among what a selector finds.
    return len(table.css("table")) > 1 or table.css_first("h1, h2, h3, pre") is not None


def write_table(
    table: LexborNode, write_cell: Callable[[LexborNode], str], names: SecretNames, is_whole: bool
) -> list[str]:
    """Return a table's lines. `write_cell` gives the text of any element, on one line.

    Unless `is_whole`, a menu of links that each row has is written only once.
    """
    menus: set[str] = set()
    lines = []
    has_spans = table.css_first("[colspan], [rowspan]") is not None
    # By column, for how many further rows a cell above takes its place.
    taken: dict[int, int] = {}
    has_headings = False
    row_count = 0
    secret: list[int] = []
    value_column = None
    for section in table.iter():
        if section.tag not in ("thead", "tbody", "tfoot"):
            lines.append(write_cell(section))
            continue
        for row in section.iter():
            cells = [cell for cell in row.iter() if cell.tag in ("td", "th")]
            texts = [write_cell(cell).replace("|", "\\|") for cell in cells]
            if has_spans:
                texts = _with_spans(cells, texts, taken)
            if not any(texts):
                continue
            row_count += len(cells) > 1
            is_first = row_count == 1
            is_heading = len(cells) > 1 and (
                section.tag == "thead" or (is_first and _looks_like_headings(cells))
            )
            if is_heading or is_first:
                # An old table's first row has its headings, however they are marked up.
                headings = [_MARKUP.sub("", text).strip() for text in texts]
                if is_heading or len(headings) > 2:
                    secret = secret_columns(headings, names)
                lowered = [heading.lower() for heading in headings]
                value_column = lowered.index("value") if "value" in lowered else None
            elif secret or value_column is not None:
                blank_cells(texts, secret, value_column, names)
            if not (has_headings or is_heading) and any(map(_CONTROL.search, texts)):
                # It lays out a form, whose labels have moved to their fields.
                lines.append(" ".join(filter(None, texts)))
                continue
            line = f"|{'|'.join(texts)}|"
            if not is_whole and line.count("](") > _MIN_MENU_LINKS:
                line = f"|{'|'.join(_without_repeated_menu(text, menus) for text in texts)}|"
            lines.append(line)
            if is_heading:
                lines.append(HEADING_RULE + "-|" * (len(texts) - 1))
                has_headings = True
    return lines


def _without_repeated_menu(cell: str, menus: set[str]) -> str:
    """Drop a cell's links if an earlier row had the same but for their numbers."""
    parts = cell.split("; ")
    for index, part in enumerate(parts):
        if part.count("](") >= _MIN_MENU_LINKS:
            shape = re.sub(r"\d+(?=[^()]*\))", "", part)
            if shape in menus and parts[0] is not part:
                parts[index] = "(links as above)"
            menus.add(shape)
    return "; ".join(parts)


def _looks_like_headings(cells: list[LexborNode]) -> bool:
    return all(cell.tag == "th" or not cell.text(strip=True) for cell in cells) and (
        cells[-1].tag == "th" or len(cells) > 2
    )


def _with_spans(cells: list[LexborNode], texts: list[str], taken: dict[int, int]) -> list[str]:
    """Add an empty cell for each that a span covers, so that the columns stay in line."""
    row: list[str] = []
    for cell, text in zip(cells, texts):
        while taken.get(len(row)):
            taken[len(row)] -= 1
            row.append("")
        attributes = cell.attributes
        if "colspan" not in attributes and "rowspan" not in attributes:
            row.append(text)
            continue
        for offset in range(_span(attributes.get("colspan"))):
            taken[len(row)] = _span(attributes.get("rowspan"), 10_000) - 1
            row.append("" if offset else text)
    for column in taken:
        if column >= len(row) and taken[column]:
            taken[column] -= 1
    return texts if len(cells) == 1 and row[0] else row


def _span(given: str | None, most: int = _MAX_SPAN) -> int:
    return min(max(int(given[:6]), 1), most) if given and given.isdecimal() else 1
