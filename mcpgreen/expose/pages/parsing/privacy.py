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
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from itertools import islice
from urllib.parse import quote, quote_plus

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.masking import SecretMasker
from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import CONTROLS, Control, Form, Forms
from mcpgreen.expose.pages.parsing.markup import LINK_MIDDLE, OPEN_BRACE, finished_line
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
# A label has no more nodes than this in it.
_MAX_LABEL_NODES = 12
_NEXT_LABELS = ("th", "dt", "label")
_LABELS = "label, dt, th, b, strong, td:first-child, [class*=label]"
# These labels mean a secret. Others, such as "Salt", "Gift token" and "Allen key", are also words.
_SURELY_SECRET = re.compile(
    r"_|^[a-z]+$|\bPIN\b|(?i:passw|pass ?(phrase|code)|pwd|otp|cv[cv]|^secret$|^pin code"
    r"|^connection|(api|access|auth|app|bearer|client|consumer|encryption|private|refresh|secret"
    r"|security|session|shared|signing|ssh|webhook|recovery|backup|seed)"
    r"\W?(key|token|secret|code|phrase|answer))"
)
# One word, which is neither a plain word, a number, a date nor a short code in capitals.
_LIKE_A_SECRET = re.compile(
    r"(?=\S*[a-z])(?=\S*[\d_])\S{6,}|[a-z]\S{8,}|(?=\S*[A-Za-z])\S{13,}|\d{12,}"
)
# In a secret's place, these only say whether there is one.
_NO_SECRET = frozenset(("", "-", "\u2014", "yes", "no", "true", "false", "none", "set", "not set"))
# What may follow a label in text: after its colon, or alone on the next line.
_VALUE_IN_TEXT = re.compile(
    r'(:[ |])([^\s|{}\[\]()"]{4,})|(\n(?:```\n)?)([^\s|{}\[\]()"]{8,})$', re.MULTILINE
)
_WORDS_AT_THE_END = re.compile(r"(?<![\w-])(?:[\w-]+ )?[\w-]+(?=:?$)")
_QUOTED_VALUE = re.compile(r'(?<=: )"(?:[^"\\]|\\.)+"')
_MARKUP = re.compile(f"{LINK_MIDDLE}[^)]*\\)|{OPEN_BRACE}[^}}]*}}|[\\[\\]]|^\\d+ ")
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)(?:[\w+/=\s]|\\[rn]){40,}")
# Besides a name and "=", these are all by which `blank_inside` finds a secret, and it is slow.
_SIGNS_OF_A_SECRET = ("@", '":', "':", " :", "=>", "</", "Authorization")
# For reversed text, in which the search can skip from one "=" to the next.
_REVERSED_NAME = re.compile(r"= {0,4}([\w-]{1,64})")
_JSON_START = re.compile(r"""\s*(\{\s*"|\[\s*[\[{"])""")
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

    def is_sure_of(self, label: str) -> bool:
        """Whether whatever stands under a label is a secret."""
        return self.has(label) and bool(_SURELY_SECRET.search(label.strip(" :*")))

    def labels_a_secret(self, label: str, value: str) -> bool:
        """Whether a value is secret by its label. An everyday word needs one that looks it."""
        if not self.has(label) or value.lower() in _NO_SECRET:
            return False
        return self.is_sure_of(label) or bool(_LIKE_A_SECRET.fullmatch(value))

    def shows(self, name: str) -> bool:
        """Whether the operator has asked for a name to be shown."""
        return bool(self._shown) and self._shown.matches(name, "_".join(words_of(name)))

    def hides(self, control: Control) -> bool:
        """Whether a control's value is a secret. Boxes and choices are the site's own words."""
        if control.kind == "password":
            return True
        if control.kind in ("date", "datetime-local", "time"):
            return False
        if self.has(control.name):
            return True
        return self.labels_a_secret(control.label, control.value) and not self.shows(control.name)


def secret_settings(forms: Forms, names: SecretNames) -> set[Control]:
    """Return each field that is the `value` beside a `name` such as "smtp_password"."""
    controls = forms.controls.values()
    secret = {
        (control.form, f"{control.name.removesuffix(ending)}value")
        for control in controls
        if control.name.endswith(NAMING_FIELDS) and names.has(control.value)
        for ending in NAMING_FIELDS
    }
    return {each for each in controls if (each.form, each.name) in secret} if secret else set()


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


def blank_labelled_values(document: Document, forms: Forms, names: SecretNames) -> set[Control]:
    """Blank the text that follows a label such as "API key". Returns the fields that follow one."""
    secret: set[Control] = set()
    for label in document.body.css(_LABELS):
        words = _short_text(label)
        if len(words) < 2 or not names.has(words) or label.mem_id in forms.labels:
            continue
        value = _next_with_content(label)
        if value is None or label.css_first("a") is not None or value.tag in _NEXT_LABELS:
            continue
        controls = [] if value.is_text_node else forms.inside(value)
        unlabelled = [each for each in controls if not each.has_label_element]
        secret.update(each for each in unlabelled if names.labels_a_secret(words, each.value))
        is_sure = names.is_sure_of(words) and _stands_as_a_label(label, words, value)
        _blank_in(value, is_all_secret=is_sure and not controls)
    return secret


def _short_text(node: LexborNode) -> str:
    """Return an element's text if it may be a label's. A layout's cell holds the whole page."""
    child = node.first_child
    is_plain = child is None or (child.is_text_node and child.next is None)
    if not is_plain and any(islice(node.traverse(include_text=True), _MAX_LABEL_NODES, None)):
        return ""
    text = node.text().strip()
    return text if len(text) <= _MAX_LABEL_LENGTH else ""


def _next_with_content(node: LexborNode) -> LexborNode | None:
    sibling = node.next
    while sibling is not None:
        if sibling.is_element_node and sibling.css_first(CONTROLS) is not None:
            break
        if not sibling.is_comment_node and sibling.text().strip().strip(":"):
            break
        sibling = sibling.next
    return sibling


def _stands_as_a_label(label: LexborNode, words: str, value: LexborNode) -> bool:
    """Whether words label what follows, and neither begin a sentence nor a row of several cells."""
    if label.tag in ("b", "strong"):
        text = value.text().strip()
        return words.endswith(":") or text.startswith(":") or " " not in text
    if label.tag != "td" or words.endswith(":"):
        return True
    # Two bold cells are the headings of columns.
    are_bold = all(each.css_first("b, strong") is not None for each in (label, value))
    return not are_bold and _next_with_content(value) is None


def _blank_in(node: LexborNode, is_all_secret: bool) -> None:
    """Blank all of a node, or only the texts in it that look like secrets."""
    if node.text().strip().lstrip(": ").lower() in _NO_SECRET:
        return
    if is_all_secret and not node.is_text_node:
        for child in list(node.iter(include_text=True)):
            child.decompose(recursive=False)
        node.insert_child(HIDDEN)
        return
    for each in [node] if node.is_text_node else list(node.traverse(include_text=True)):
        text = (each.text_content or "").strip().lstrip(": ") if each.is_text_node else ""
        if text and (is_all_secret or _LIKE_A_SECRET.fullmatch(text)):
            each.replace_with(f" {HIDDEN} ")


class SecretColumns:
    """Blanks the secrets in a table's rows. It is false if the `headings` suggest none.

    Unless they `are_sure`, they may be a row of data: two cells are then a label and its value.
    """

    def __init__(self, headings: list[str], names: SecretNames, are_sure: bool = True) -> None:
        self._names = names
        plain = list(map(_without_markup, headings))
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


def _is_like_a_key(word: str) -> bool:
    return bool(_LIKE_A_SECRET.fullmatch(word)) and not word.isalpha()


def _parts_of(cell: str) -> list[str]:
    """Return a cell's text, and any key that stands in it among other words."""
    text = _without_markup(cell)
    return [text, *filter(_is_like_a_key, text.split())]


def _without_markup(cell: str) -> str:
    return _MARKUP.sub("", cell).strip()


def blank_csv(text: str, names: SecretNames) -> str:
    """Blank the secret columns of a table of comma-separated or tab-separated values."""
    first_line = text[:10_000].partition("\n")[0]
    delimiter = max(",;\t", key=first_line.count)
    try:
        headings = next(csv.reader([first_line], delimiter=delimiter), [])
        secret = SecretColumns(headings, names)
        if not secret:
            return text
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    except csv.Error:
        raise ToolError("The file's secret columns cannot be told from its others.") from None
    for row in rows[1:]:
        secret.blank(row)
    if not any(HIDDEN in row for row in rows):
        return text
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return written.getvalue()


class Masker:
    """Blanks one call's secrets: our `headers` and `passwords`, and any other `values`."""

    def __init__(
        self,
        names: SecretNames,
        headers: Iterable[tuple[str, str]],
        values: Iterable[str],
        passwords: Collection[str] = (),
    ) -> None:
        self.names = names
        self._headers = SecretMasker(headers)
        self._values = [each for each in (*values, *passwords) if len(each) >= _MIN_SECRET_LENGTH]
        self._short_passwords = [each for each in passwords if 0 < len(each) < _MIN_SECRET_LENGTH]

    def mask(self, text: str) -> str:
        """Return text with no secret in it."""
        text = self.mask_known(text)
        if "$" in text:
            text = blank_hashes(text)
        if "PRIVATE KEY-----" in text:
            text = _PRIVATE_KEY.sub(HIDDEN, text)
        if _JSON_START.match(text):
            text = blank_inside(text, is_secret=self.names.has)
        else:
            text = self._blank_in_lines(text)
        return self.mask_labelled(text)

    def mask_labelled(self, text: str) -> str:
        """Blank each value that follows a label, as in "API key: abc123"."""
        return _VALUE_IN_TEXT.sub(self._blank_after_label, text)

    def mask_known(self, text: str) -> str:
        """Return text with none of `values` or `headers` in it."""
        for spelling in self._spellings:
            text = text.replace(spelling, HIDDEN)
        for password in self._short_passwords:
            # As a whole word, and not in a path: with "admin", no link could be followed.
            text = re.sub(rf"(?<![\w/]){re.escape(password)}(?![\w/])", HIDDEN, text)
        return str(self._headers.mask(text))

    def mask_file(self, data: bytes) -> bytes:
        """Return a file with no secret in it, of the same length."""
        for secret in map(str.encode, self._spellings):
            data = data.replace(secret, b"*" * len(secret))
        return self._headers.mask_file(data)

    def _blank_in_lines(self, text: str) -> str:
        """Give `blank_inside` only the lines that may have a secret."""
        names = [name[::-1] for name in set(_REVERSED_NAME.findall(text[::-1]))]
        signs = [sign for sign in _SIGNS_OF_A_SECRET if sign in text]
        if "://" not in text and "@" in signs:
            signs.remove("@")
        if any(map(self.names.has, names)):
            signs.append("=")
        if not signs:
            return text
        has_a_sign = re.compile("|".join(signs)).search
        return "\n".join(
            blank_inside(line, is_secret=self.names.has) if has_a_sign(line) else line
            for line in text.split("\n")
        )

    def _blank_after_label(self, found: re.Match[str]) -> str:
        separator, value = found[1] or found[3], found[2] or found[4]
        text, start = found.string, found.start()
        # A plain word is more likely the start of a sentence, as in "Password: sent by post".
        if value.isalpha() and (found[3] or text[found.end() : found.end() + 1] not in ("", "\n")):
            return found[0]
        label = _WORDS_AT_THE_END.search(text[max(start - _MAX_LABEL_LENGTH, 0) : start])
        if label is None or not self.names.labels_a_secret(label[0], value.rstrip(".,;")):
            return found[0]
        is_a_field = text.endswith("{" + label[0], 0, start)
        is_unlike_one = found[3] and not _LIKE_A_SECRET.fullmatch(value)
        return found[0] if is_a_field or is_unlike_one else separator + HIDDEN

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
                in_a_page = finished_line(" ".join(value.split()))
                spellings |= {in_a_page, in_a_page.replace("|", "\\|")}
        long_enough = [each for each in spellings if len(each) >= _MIN_SECRET_LENGTH]
        return sorted(long_enough, key=len, reverse=True)
