"""Keeps secrets out of a page's text.

A secret is known in three ways: a field, a column or a label is named as one; the site has said
which values it loaded from such fields; or we hold it ourselves, as a password, header or cookie.
"""

from __future__ import annotations

import csv
import html
import io
import json
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from urllib.parse import quote, quote_plus

from selectolax.lexbor import LexborNode

from mcpgreen.expose.openapi.masking import SecretMasker
from mcpgreen.expose.pages.document import Document, text_of
from mcpgreen.expose.pages.forms import Control, Form
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import (
    HIDDEN,
    NAMING_FIELDS,
    blank_hashes,
    blank_inside,
    is_secret_name,
    words_of,
)

# A shorter one may stand in other text by chance.
_MIN_SECRET_LENGTH = 6
_MAX_LABEL_LENGTH = 40
_MAX_LABEL_WORDS = 4
# "API key: abc123" in prose. A value with no digit or sign is more likely the start of a sentence.
_LABEL_IN_TEXT = re.compile(r": (?=\S*[\d_$#@!+/=-])([^\s|{}\[\]()\"]{6,})")
_WORDS_AT_THE_END = re.compile(r"(?:[A-Za-z_-]+ )?[A-Za-z_-]+$")
# Text with none of these has no secret that `blank_inside` would find, and it is slow.
_MAY_NAME_A_SECRET = re.compile(r"=|://|[\"']\s{0,4}:|<|Authorization")
_PASSWORD_NAME = re.compile(r"(^|[^a-z])(new|old|confirm)?(password|passwd|pwd?|pass)\d?($|[^a-z])")

_is_secret_name = lru_cache(4096)(is_secret_name)


class SecretNames:
    """Says which names are those of secrets. `show` has the operator's patterns that are not."""

    def __init__(self, show: Patterns) -> None:
        # Of a pattern such as "shop.coupon.secret", a page has only the last part.
        names = [pattern.rpartition(".")[2] for pattern in show if not pattern.startswith("/")]
        is_one_field = [name for name, full in zip(names, show) if name != "*" or full == "*"]
        self._shown = Patterns(is_one_field, "--show-secrets")

    def has(self, name: str) -> bool:
        """Whether a field's name, a column's heading or a label is a secret's."""
        name = name.strip(" :*")
        if len(name) > 2 * _MAX_LABEL_LENGTH or name.count(" ") >= _MAX_LABEL_WORDS:
            return False
        # In a formset's row, or as PHP writes a nested name, the last part is the field's own.
        own = (
            re.sub(r"^.*-\d+-|^.*\[(?=[^\]\d])|[\[\]]", "", name)
            if "-" in name or "[" in name
            else name
        )
        return _is_secret_name(own) and not self.shows(own)

    def shows(self, name: str) -> bool:
        """Whether the operator has asked for a name to be shown."""
        return bool(self._shown) and self._shown.matches(name, "_".join(words_of(name)))

    def hides(self, control: Control) -> bool:
        """Whether a control's value is a secret. Boxes and choices are the site's own words."""
        if control.kind == "password":
            return True
        if self.has(control.name) or (self.has(control.label) and not self.shows(control.name)):
            return control.kind not in ("date", "datetime-local", "time")
        return control.name.endswith("value") and self._is_a_secret_setting(control)

    def _is_a_secret_setting(self, control: Control) -> bool:
        """Whether a field is the `value` beside a `name` such as "smtp_password"."""
        start = control.name.removesuffix("value")
        naming = [start + each for each in NAMING_FIELDS]
        others = control.form.controls if control.form else []
        return any(each.name in naming and self.has(each.value) for each in others)


def is_password(control: Control) -> bool:
    """Whether a control takes someone's password."""
    if control.kind in ("checkbox", "radio", "select"):
        return False
    own = re.sub(r"^.*-\d+-", "", control.name).lower()
    is_qualified = re.match(r"(smtp|ftp|db|mail|api|proxy|ldap|imap|pop)", own)
    return not is_qualified and (control.kind == "password" or bool(_PASSWORD_NAME.search(own)))


def only_changes_a_password(forms: list[Form]) -> bool:
    """Whether a page's forms have no field but a password and its repetition."""
    fields = [each for form in forms if form.posts() for each in form.controls if each.is_field]
    return len(fields) >= 2 and all(control.kind == "password" for control in fields)


def blank_labelled_values(document: Document, names: SecretNames, used_labels: set[int]) -> None:
    """Blank what follows a label such as "API key", where that is text and no field."""
    for label in document.body.css("label, dt, th, b, strong, td:first-child, [class*=label]"):
        text = label.text(strip=True)
        if not 2 <= len(text) <= _MAX_LABEL_LENGTH or not names.has(text):
            continue
        value = _next_with_text(label)
        if value is None or label.mem_id in used_labels or label.css_first("a") is not None:
            continue
        if label.tag in ("th", "td") and (value.tag != "td" or _next_with_text(value) is not None):
            continue
        if value.is_text_node:
            value.replace_with(f" {HIDDEN} ")
        elif value.css_first("input, select, textarea, button") is None:
            value.inner_html = HIDDEN


def _next_with_text(node: LexborNode) -> LexborNode | None:
    sibling = node.next
    while sibling is not None and (sibling.is_comment_node or not text_of(sibling).strip(": ")):
        sibling = sibling.next
    return sibling


def secret_columns(headings: list[str], names: SecretNames) -> list[int]:
    """Return the indexes of a table's columns that are named as secrets."""
    return [index for index, heading in enumerate(headings) if names.has(heading)]


def blank_cells(
    row: list[str], secret: list[int], value_column: int | None, names: SecretNames
) -> None:
    """Blank a row's secret cells, and its value if it is a setting such as "smtp_password"."""
    if value_column is not None and any(names.has(_link_text(cell)) for cell in row):
        secret = [*secret, value_column]
    for index in secret:
        if index < len(row) and row[index] not in ("", "-") and "{" not in row[index][:1]:
            row[index] = HIDDEN


def _link_text(cell: str) -> str:
    return cell[1:].partition("](")[0] if cell.startswith("[") else cell


def blank_csv(text: str, names: SecretNames) -> str:
    """Blank the secret columns of a table of comma-separated or tab-separated values."""
    first_line = text[:10_000].partition("\n")[0]
    delimiter = max(",;\t", key=first_line.count)
    try:
        headings = next(csv.reader([first_line], delimiter=delimiter), [])
        secret = secret_columns(headings, names)
        if not secret:
            return text
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    except csv.Error:
        return HIDDEN
    for row in rows[1:]:
        blank_cells(row, secret, None, names)
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return written.getvalue()


class Masker:
    """Blanks one call's secrets in text. `headers` are ours, and `values` any others."""

    def __init__(
        self, names: SecretNames, headers: Iterable[tuple[str, str]], values: Iterable[str]
    ) -> None:
        self._names = names
        self._headers = SecretMasker(headers)
        self._values = [value for value in values if len(value) >= _MIN_SECRET_LENGTH]

    def mask(self, text: str) -> str:
        """Return text with no secret in it."""
        text = self._headers.mask(self.mask_known(text))
        if "$" in text:
            text = blank_hashes(text)
        if text.lstrip()[:1] in "{[":
            text = blank_inside(text, is_secret=self._names.has)
        elif _MAY_NAME_A_SECRET.search(text):
            lines = text.split("\n")
            text = "\n".join(map(self._blank_named, lines))
        return _LABEL_IN_TEXT.sub(self._blank_after_label, text)

    def mask_known(self, text: str) -> str:
        """Return text with none of `values` in it."""
        for spelling in self._spellings:
            text = text.replace(spelling, HIDDEN)
        return text

    def mask_file(self, data: bytes) -> bytes:
        """Return a file with no secret in it, of the same length."""
        for secret in map(str.encode, self._spellings):
            data = data.replace(secret, b"*" * len(secret))
        return self._headers.mask_file(data)

    def _blank_named(self, line: str) -> str:
        if not _MAY_NAME_A_SECRET.search(line):
            return line
        return str(blank_inside(line, is_secret=self._names.has))

    def _blank_after_label(self, found: re.Match[str]) -> str:
        before = found.string[max(found.start() - _MAX_LABEL_LENGTH, 0) : found.start()]
        label = _WORDS_AT_THE_END.search(before)
        is_secret = label and self._names.has(label[0])
        return f": {HIDDEN}" if is_secret else found[0]

    @cached_property
    def _spellings(self) -> list[str]:
        """Each value as a page's text may have it, the longest first."""
        spellings = set(self._values)
        for value in self._values:
            if not (value.isascii() and value.isalnum()):
                in_quotes = json.dumps(value, ensure_ascii=False)[1:-1]
                spellings |= {" ".join(value.split()), in_quotes, json.dumps(value)[1:-1]}
                encoded = value.encode("utf-8", "replace")
                spellings |= {quote(encoded), quote_plus(encoded), html.escape(value)}
                spellings.add(value.replace("|", "\\|"))
        long_enough = [each for each in spellings if len(each) >= _MIN_SECRET_LENGTH]
        return sorted(long_enough, key=len, reverse=True)
