"""Blanks the secret columns of a page's table, or of a file of comma-separated values."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.parsing.markup import LINK_MIDDLE, OPEN_BRACE
from mcpgreen.expose.pages.parsing.secret_names import LIKE_A_SECRET, SecretNames
from mcpgreen.expose.secrets import HIDDEN

_QUOTED_VALUE = re.compile(r'(?<=: )"(?:[^"\\]|\\.)+"')
_MARKUP = re.compile(f"{LINK_MIDDLE}[^)]*\\)|{OPEN_BRACE}[^}}]*}}|[\\[\\]]|^\\d+ ")
# A file's headings are looked for within these.
_MAX_START_LENGTH = 10_000
_MAX_ROWS_ABOVE = 12


class SecretColumns:
    """Blanks the secrets in a table's rows. It is false if the `headings` suggest none.

    Unless they `are_sure`, they may be a row of data: two cells are then a label and its value.
    """

    def __init__(self, headings: list[str], names: SecretNames, are_sure: bool = True) -> None:
        self._names = names
        plain = [_name_in(heading, names) for heading in headings]
        lowered = [heading.lower() for heading in plain]
        self._value_column = lowered.index("value") if "value" in lowered else None
        is_a_label = not are_sure and (len(plain) <= 2 or any(x.endswith(":") for x in plain))
        # By index, the heading of each column that is named as a secret. With two cells, the
        # second may be one, for a label comes first.
        self._secret = {
            index: heading
            for index, heading in enumerate(plain)
            if names.has(heading) and not (is_a_label and (index == 0 or heading.endswith(":")))
        }

    def __bool__(self) -> bool:
        return bool(self._secret) or self._value_column is not None

    def blank(self, row: list[str]) -> None:
        """Blank a row's secret cells, and its value if it is a setting such as "smtp_password"."""
        labels = self._secret
        if self._value_column is not None:
            naming = map(_without_markup, row[: self._value_column])
            labels = {self._value_column: next(filter(self._names.has, naming), ""), **labels}
        for index, label in labels.items():
            if index >= len(row) or not label:
                continue
            if OPEN_BRACE in row[index]:
                # The field itself stays, so that it can be filled in.
                row[index] = self._blank_fields(label, row[index])
            elif any(self._names.labels_a_secret(label, each) for each in _parts_of(row[index])):
                row[index] = HIDDEN

    def _blank_fields(self, label: str, cell: str) -> str:
        def blanked(quoted: re.Match[str]) -> str:
            return HIDDEN if self._names.labels_a_secret(label, quoted[0][1:-1]) else quoted[0]

        before, brace, rest = cell.partition(OPEN_BRACE)
        words = [HIDDEN if _is_like_a_key(each) else each for each in before.split(" ")]
        return " ".join(words) + brace + _QUOTED_VALUE.sub(blanked, rest)


def _name_in(heading: str, names: SecretNames) -> str:
    """Return a heading's text. If a link in it names a secret, the others only sort by that."""
    parts = map(str.strip, _MARKUP.split(heading)) if LINK_MIDDLE in heading else ()
    return next(filter(names.has, parts), None) or _without_markup(heading)


def _is_like_a_key(word: str) -> bool:
    return bool(LIKE_A_SECRET.fullmatch(word)) and not word.isalpha()


def _parts_of(cell: str) -> list[str]:
    """Return a cell's text, and any key that stands in it among other words."""
    text = _without_markup(cell)
    return [text, *filter(_is_like_a_key, text.split())]


def _without_markup(cell: str) -> str:
    return _MARKUP.sub("", cell).strip()


def blank_csv(text: str, names: SecretNames) -> str:
    """Blank the secret columns of a table of comma-separated or tab-separated values."""
    start = text[:_MAX_START_LENGTH]
    # The delimiter is in every line, though a value may have more commas.
    lines = start.splitlines()[:_MAX_ROWS_ABOVE]
    delimiter = max("\t;,", key=lambda each: sum(each in line for line in lines))
    try:
        first_rows = list(islice(_rows_of(start, delimiter), _MAX_ROWS_ABOVE))
        headings = [SecretColumns(row, names) for row in _heading_rows(first_rows)]
        if not any(headings):
            return text
        rows = list(_rows_of(text, delimiter))
    except csv.Error:
        raise ToolError("The file's secret columns cannot be told from its others.") from None
    for secret in filter(None, headings):
        for row in rows[headings.index(secret) + 1 :]:
            secret.blank(row)
    if not any(HIDDEN in row for row in rows):
        return text
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return written.getvalue()


def _rows_of(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)


def _heading_rows(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows down to the first of the fullest. An export may begin with a title."""
    filled = [sum(map(bool, row)) for row in rows]
    return rows[: filled.index(max(filled)) + 1] if rows else []
