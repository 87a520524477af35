"""Cuts a page's text to what `find` and `offset` ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mcpgreen.expose.pages.tables import HEADING_RULE

# A line as short as this may be a label whose value is on the next.
_MAX_LABEL_LENGTH = 40


class Excerpt(NamedTuple):
    """A part of a text. `next_offset` is where the rest begins, or None if there is no more."""

    text: str
    next_offset: int | None


def lines_with(text: str, words: Sequence[str], has_headings_first: bool = False) -> str:
    """Keep the lines that have all the words or, if none has, any of them.

    Each keeps its heading, its table's headings and its form. A heading that fits keeps all
    that is under it.
    """
    lines = text.split("\n")
    lowered = text.casefold().split("\n")
    fitting = {index for index, line in enumerate(lowered) if all(word in line for word in words)}
    if not fitting:
        fitting = {i for i, line in enumerate(lowered) if any(word in line for word in words)}
    kept = {0} if fitting and has_headings_first else set()
    heading: list[int] = []
    form: list[int] = []
    table: list[int] = []
    # The level of the heading whose section is being kept.
    open_level = 0
    for index, line in enumerate(lines):
        level = len(line) - len(line.lstrip("#"))
        if level:
            heading = [index]
            if level <= open_level:
                open_level = 0
            # The first heading is the whole page's.
            if index in fitting and level > 1 and not open_level:
                open_level = level
        elif line.startswith("{form "):
            form = [index]
        elif line.startswith(HEADING_RULE) and not line.strip("|-"):
            table = [index - 1, index]
        elif not line.startswith("|"):
            table = []
        if index in fitting or open_level:
            kept.update((index, *heading, *table, *(form if "{" in line else ())))
            is_a_label = len(line) <= _MAX_LABEL_LENGTH and not line.startswith("|")
            if is_a_label and not has_headings_first and index + 1 < len(lines):
                kept.add(index + 1)
    return "\n".join(lines[index] for index in sorted(kept))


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
    if end > len(part) // 2:
        part = part[:end]
    return Excerpt(headings + part.removesuffix("\n"), offset + len(part))


def _headings_at(text: str, offset: int) -> str:
    rule = text.rfind(f"\n{HEADING_RULE}", 0, offset) if text.startswith("|", offset) else -1
    if rule < 0:
        return ""
    first_row = text.find("\n", rule + 1) + 1
    is_the_same_table = text.count("\n", first_row, offset) == text.count(
        "\n|", first_row, offset + 1
    )
    if not (0 < first_row <= offset and is_the_same_table):
        return ""
    return text[text.rfind("\n", 0, rule) + 1 : first_row]
