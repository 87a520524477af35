"""Writes a table of data as Markdown, and tells one from a table that only lays a page out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.parsing.markup import LINK_MIDDLE, OPEN_BRACE
from mcpgreen.expose.pages.parsing.secret_columns import SecretColumns
from mcpgreen.expose.pages.parsing.secret_names import SecretNames

HEADING_RULE = "|-|"
_SECTIONS = ("thead", "tbody", "tfoot")
# Spans are followed this far across. Otherwise a small page could ask for millions of cells.
_MAX_COLUMNS = 100
# For each of a table's own cells, how many may be covered from above.
_MAX_COVERED_PER_CELL = 20
_MAX_REPEATED_LENGTH = 40
_MIN_MENU_LINKS = 4
# A page's frame has a row for its head, one for its body and one for its foot.
_MAX_LAYOUT_ROWS = 3
_ADDRESS = re.compile(f"{LINK_MIDDLE}[^)]*")
_NUMBER = re.compile(r"\d+")


def is_for_layout(table: LexborNode) -> bool:
    """Whether a table holds parts of a page, whose cells should be read one after another."""
    if table.attrs.get("role") in ("presentation", "none"):
        return True
    rows = list(islice(_rows_of(table), _MAX_LAYOUT_ROWS + 1))
    cells = _cells_of(rows[0][1]) if rows else []
    if len(rows) <= 1 and len(cells) <= 1:
        return True
    if rows[0][0] == "thead" or (len(cells) > 1 and len(rows) > 1 and _are_headings(cells)):
        return False
    parts = "h1, h2, h3, pre, p + p, hr" if len(rows) <= _MAX_LAYOUT_ROWS else "h1, h2, h3, pre"
    sections = [child for child in table.iter() if child.tag in _SECTIONS]
    return any(section.css_first(f"table, {parts}") is not None for section in sections)


class TableWriter:
    """Writes one table. `write_cell` gives the text of a cell, on one line.

    Unless `is_whole`, a menu of links that each row has is written only once.
    """

    def __init__(
        self, write_cell: Callable[[LexborNode], str], names: SecretNames, is_whole: bool
    ) -> None:
        # The address of each link in a cell that was blanked.
        self.blanked_links: list[str] = []
        self._write_cell = write_cell
        self._names = names
        self._is_whole = is_whole
        # By column, a cell above that covers further rows: how many, and what to write in them.
        self._covered: dict[int, tuple[int, str]] = {}
        self._room_to_cover = 10 * _MAX_COLUMNS
        # By a menu of links, less the numbers in its addresses, the first record that had it.
        self._menus: dict[str, str] = {}

    def lines(self, table: LexborNode) -> list[str]:
        """Return a table's lines. Raises ToolError."""
        lines = []
        has_headings = False
        for texts, are_headings in self._rows(table):
            if not (has_headings or are_headings) and any(OPEN_BRACE in text for text in texts):
                # It lays out a form, whose labels have moved to their fields.
                lines.append(" ".join(texts))
                continue
            line = "|".join(texts)
            if line.count("|") >= len(texts) or line.count(LINK_MIDDLE) > _MIN_MENU_LINKS:
                line = "|".join(map(self._tidied, texts))
            lines.append(f"|{line}|")
            if are_headings:
                lines.append(HEADING_RULE + "-|" * (len(texts) - 1))
                has_headings = True
        return lines

    def nested_lines(self, table: LexborNode) -> list[str]:
        """Return the lines of a table in another's cell, where bars would confuse the columns."""
        return [", ".join(filter(None, texts)) for texts, _ in self._rows(table)]

    def _rows(self, table: LexborNode) -> Iterator[tuple[list[str], bool]]:
        """Yield each row's texts, with secrets blanked, and whether they are the headings."""
        has_spans = table.css_first("[colspan], [rowspan]") is not None
        headings: list[str] = []
        secret = None
        for section, row in _rows_of(table):
            cells = _cells_of(row)
            texts = list(map(self._write_cell, cells))
            is_heading = secret is None and _is_a_heading_row(section, cells, texts, headings)
            if has_spans:
                texts = self._with_spans(row, cells, texts, is_heading)
            if not any(texts):
                continue
            if is_heading:
                headings = list(map(_joined, zip_longest(headings, texts, fillvalue="")))
                continue
            if secret is None and (headings or len(texts) > 1):
                # An old table's first row may have its headings, with nothing to mark them.
                secret = SecretColumns(headings or texts, self._names, are_sure=bool(headings))
                if not headings:
                    yield texts, False
                    continue
                yield headings, True
            if secret:
                whole = list(texts)
                secret.blank(texts)
                blanked = "".join(old for old, new in zip(whole, texts) if old != new)
                self.blanked_links += [each[1:] for each in _ADDRESS.findall(blanked)]
            yield texts, False
        if secret is None and headings:
            yield headings, True

    def _with_spans(
        self, row: LexborNode, cells: list[LexborNode], texts: list[str], is_heading: bool
    ) -> list[str]:
        """Add a cell for each that a span covers, so that the columns stay in line."""
        if self._covered and _is_first_of_its_section(row):
            self._covered.clear()
        self._room_to_cover += _MAX_COVERED_PER_CELL * len(cells) - len(self._covered)
        if self._room_to_cover < 0:
            raise ToolError("The cells of one of the page's tables span too many rows to read.")
        above = {column: text for column, (_, text) in self._covered.items()}
        self._covered = {
            column: (count - 1, text)
            for column, (count, text) in self._covered.items()
            if count > 1
        }
        written: list[str] = []
        for cell, text in zip(cells, texts):
            while len(written) in above:
                written.append(above[len(written)])
            attributes = cell.attributes
            room = _MAX_COLUMNS - len(written)
            if room <= 0 or not ("colspan" in attributes or "rowspan" in attributes):
                written.append(text)
                continue
            further_rows = _span(attributes.get("rowspan")) - 1
            for offset in range(min(_span(attributes.get("colspan")), room)):
                if further_rows:
                    below = "" if offset or is_heading else _as_above(text)
                    self._covered[len(written)] = further_rows, below
                written.append(text if is_heading or not offset else "")
        if len(cells) == 1 and not above:
            return texts
        rest = range(len(written), max(above, default=-1) + 1)
        return written + [above.get(column, "") for column in rest]

    def _tidied(self, cell: str) -> str:
        """Escape a cell's bars. Drop its menu if an earlier row had the same for its own record."""
        cell = cell.replace("|", "\\|")
        if self._is_whole or cell.count(LINK_MIDDLE) <= _MIN_MENU_LINKS:
            return cell
        name, *parts = cell.split("; ")
        name_only = _ADDRESS.sub("", name).strip("[)")
        for index, part in enumerate(parts):
            if (
                part.count(LINK_MIDDLE) >= _MIN_MENU_LINKS
                and len(name_only) <= _MAX_REPEATED_LENGTH
            ):
                shape = _ADDRESS.sub(lambda address: _NUMBER.sub("", address[0]), part)
                if shape in self._menus:
                    parts[index] = f"(links as for {self._menus[shape]})"
                self._menus.setdefault(shape, name_only)
        return "; ".join([name, *parts])


def _rows_of(table: LexborNode) -> Iterator[tuple[str, LexborNode]]:
    """Yield a table's own rows, each with the tag of its section."""
    for section in table.iter():
        tag = section.tag
        if tag in _SECTIONS:
            yield from ((tag, row) for row in section.iter() if row.tag == "tr")


def _cells_of(row: LexborNode) -> list[LexborNode]:
    return [cell for cell in row.iter() if cell.tag in ("td", "th")]


def _is_first_of_its_section(row: LexborNode) -> bool:
    before = row.prev
    while before is not None and before.tag != "tr":
        before = before.prev
    return before is None


def _is_a_heading_row(
    section: str, cells: list[LexborNode], texts: list[str], headings: list[str]
) -> bool:
    """Whether a row at the top of a table has headings. `headings` are those found above it."""
    if not headings:
        return len(cells) > 1 and (section == "thead" or _are_headings(cells))
    # Beneath the headings, a row of fields is for searching.
    has_fields = any(OPEN_BRACE in text for text in texts)
    return len(cells) > 1 and not has_fields and all(cell.tag == "th" for cell in cells)


def _are_headings(cells: list[LexborNode]) -> bool:
    """Whether all of a row's cells are marked as headings, or bold, or else empty."""
    marked = 0
    for cell in cells:
        if cell.tag == "th":
            marked += 1
        elif words := cell.text(strip=True):
            bold = cell.css_first("b, strong")
            if bold is None or bold.text(strip=True) != words or words.endswith(":"):
                return False
            marked += 1
    # One heading and then an empty cell are a label and its value.
    return marked > 1 or (marked == 1 and cells[-1].tag == "th")


def _joined(texts: tuple[str, str]) -> str:
    """Join a heading to the one above it."""
    return " ".join(filter(None, texts))


def _as_above(text: str) -> str:
    """Return what stands for a cell in the further rows that it covers."""
    is_repeated = len(text) <= _MAX_REPEATED_LENGTH and OPEN_BRACE not in text
    return text and (f"{text} (as above)" if is_repeated else "(as above)")


def _span(given: str | None) -> int:
    return max(int(given[:6]), 1) if given and given.isdecimal() else 1
