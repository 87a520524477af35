"""Cuts a page's text to what `find` and `offset` ask for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from mcpgreen.expose.pages.reading.paging import paging_lines
from mcpgreen.expose.pages.reading.tables import HEADING_RULE

# A line as short as this may be a label whose value is on the next.
_MAX_LABEL_LENGTH = 40
_HEADING = re.compile(r"#{1,6}(?= )")
_STRING_OR_RECORDS_END = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|(\},) ?(?=\{)')


class Excerpt(NamedTuple):
    """A part of a text. `next_offset` is where the rest begins, or None if there is no more."""

    text: str
    next_offset: int | None


def lines_with(text: str, words: Sequence[str], is_markdown: bool, has_headings: bool) -> str:
    """Keep the lines that have all the words or, if none has, any of them, and say which.

    With `has_headings`, the first line is kept too.
    """
    lines = text.split("\n")
    lowered = list(enumerate(text.casefold().split("\n")))
    fitting = {index for index, line in lowered if all(word in line for word in words)}
    note = "[This is only what has those words.]"
    if not fitting:
        fitting = {index for index, line in lowered if any(word in line for word in words)}
        note = "[This is what has any of those words, since no line has them all.]"
    if not fitting:
        note = "Nothing on the page has those words."
    kept = _with_context(lines, fitting) if is_markdown else fitting
    if has_headings and fitting:
        kept.add(0)
    found = [note, *(lines[index] for index in sorted(kept))]
    others = (line for index, line in enumerate(lines) if index not in kept)
    paging = paging_lines(others) if is_markdown else []
    if paging:
        found += ["[This is the page's count and paging. No other page was searched.]", *paging]
    return "\n".join(found)


def _with_context(lines: list[str], fitting: set[int]) -> set[int]:
    """Add each line's heading, its table's headings and its form, and all under a heading."""
    kept: set[int] = set()
    heading: list[int] = []
    form: list[int] = []
    table: list[int] = []
    # The level of the heading whose section is being kept.
    open_level = 0
    for index, line in enumerate(lines):
        if not line.startswith("|"):
            table = []
        elif line.startswith(HEADING_RULE) and not line.strip("|-"):
            table = [index - 1, index]
        if marks := _HEADING.match(line):
            heading = [index]
            level = len(marks[0])
            if level <= open_level:
                open_level = 0
            # The first heading is the whole page's.
            if index in fitting and level > 1 and not open_level:
                open_level = level
        elif line.startswith("{form "):
            form = [index]
        if index in fitting or open_level:
            kept.update((index, *heading, *table, *(form if "{" in line else ())))
        may_be_a_label = len(line) <= _MAX_LABEL_LENGTH and not line.startswith(("|", "- "))
        if index in fitting and may_be_a_label and index + 1 < len(lines):
            kept.add(index + 1)
    return kept


def one_record_to_a_line(json_text: str) -> str:
    """End a line after each object in a list, so that JSON can be searched and cut by lines."""
    return _STRING_OR_RECORDS_END.sub(lambda found: "},\n" if found[1] else found[0], json_text)


def excerpt(text: str, offset: int, max_bytes: int) -> Excerpt:
    """Return the text from the character `offset`, up to the end of a line if that can be.

    One that begins inside a table has that table's headings again.
    """
    headings = _headings_at(text, offset)
    if len(headings.encode()) > max_bytes // 2:
        headings = ""
    room = max_bytes - len(headings.encode())
    part = text[offset : offset + room].encode()[:room].decode("utf-8", "ignore")
    if offset + len(part) >= len(text):
        return Excerpt(headings + part, None)
    end = part.rfind("\n") + 1
    next_line_fits = text.find("\n", offset + end, offset + end + room) >= 0
    if not end or not (next_line_fits or end > len(part) // 2):
        # A line that is longer than any part is cut between two choices, or else two words.
        half = len(part) // 2
        end = part.rfind("; ", half) + 1 or part.rfind(" ", half) + 1 or len(part)
    return Excerpt(headings + part[:end].removesuffix("\n"), offset + end)


def _headings_at(text: str, offset: int) -> str:
    """Return the headings of the table whose row begins at `offset`, if one does."""
    is_at_a_row = offset > 0 and text.startswith("\n|", offset - 1)
    rule = text.rfind(f"\n{HEADING_RULE}", 0, offset) if is_at_a_row else -1
    # A row of data may begin with a dash too.
    while rule >= 0 and text[rule + 1 : text.find("\n", rule + 1)].strip("|-"):
        rule = text.rfind(f"\n{HEADING_RULE}", 0, rule)
    if rule < 0:
        return ""
    first_row = text.find("\n", rule + 1) + 1
    lines_between = text.count("\n", first_row, offset)
    is_the_same_table = lines_between == text.count("\n|", first_row, offset + 1)
    next_line = text.find("\n", offset) + 1
    starts_another = next_line > 0 and text.startswith(f"{HEADING_RULE}-|", next_line)
    if starts_another or not (0 < first_row <= offset and is_the_same_table):
        return ""
    return text[text.rfind("\n", 0, rule) + 1 : first_row]
