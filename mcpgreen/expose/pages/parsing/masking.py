"""Keeps secrets out of a page's text.

A secret is known in three ways: a field, a column or a label is named as one; the site has said
which values it loaded from such fields; or we hold it ourselves, as a password, header or cookie.
"""

from __future__ import annotations

import html
import json
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from urllib.parse import quote, quote_plus

from mcpgreen.expose.openapi.masking import SecretMasker
from mcpgreen.expose.pages.parsing.markup import finished_line
from mcpgreen.expose.pages.parsing.secret_names import LIKE_A_SECRET, MAX_LABEL_LENGTH, SecretNames
from mcpgreen.expose.pages.parsing.sql_inserts import blank_inserts
from mcpgreen.expose.pages.parsing.text_search import TextSet
from mcpgreen.expose.secrets import (
    HIDDEN,
    blank_hashes,
    blank_inside,
)
from mcpgreen.protocol.text import MIN_SECRET_LENGTH

# What may follow a label in text: after its colon, or alone on the next line.
_VALUE_IN_TEXT = re.compile(
    r'(:[ |])([^\s|{}\[\]()"]{4,})|(\n(?:```\n)?)([^\s|{}\[\]()"]{8,})$', re.MULTILINE
)
_WORDS_AT_THE_END = re.compile(r"(?<![\w-])(?:[\w-]+ )?[\w-]+(?=:?$)")
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)(?:[\w+/=\s]|\\[rn]){40,}")
# Besides a name and "=", these are all by which `blank_inside` finds a secret, and it is slow.
_SIGNS_OF_A_SECRET = ("@", '":', "':", " :", "=>", "</", "Authorization")
# For reversed text, in which the search can skip from one "=" to the next.
_REVERSED_NAME = re.compile(r"""= {0,4}["'`]?([\w-]{1,64})""")
_JSON_START = re.compile(r"""\s*(\{\s*"|\[\s*[\[{"])""")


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
        self._values = [each for each in (*values, *passwords) if len(each) >= MIN_SECRET_LENGTH]
        self._short_passwords = [each for each in passwords if 0 < len(each) < MIN_SECRET_LENGTH]

    def mask(self, text: str) -> str:
        """Return text with no secret in it."""
        text = blank_hashes(self.mask_known(text))
        if "PRIVATE KEY-----" in text:
            text = _PRIVATE_KEY.sub(HIDDEN, text)
        if "VALUES" in text or "values" in text:
            text = blank_inserts(text, self.names.has)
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
        text = self._known.replace(text, lambda length: HIDDEN)
        for password in self._short_passwords:
            # As a whole word, and not in a path: with "admin", no link could be followed.
            text = re.sub(rf"(?<![\w/]){re.escape(password)}(?![\w/])", HIDDEN, text)
        return str(self._headers.mask(text))

    def mask_file(self, data: bytes) -> bytes:
        """Return a file with no secret in it, of the same length."""
        # In Latin-1, each byte is one character.
        secrets = TextSet([each.encode().decode("latin-1") for each in self._spellings()])
        text = secrets.replace(data.decode("latin-1"), lambda length: "*" * length)
        return self._headers.mask_file(text.encode("latin-1"))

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
        label = _WORDS_AT_THE_END.search(text[max(start - MAX_LABEL_LENGTH, 0) : start])
        if label is None or not self.names.labels_a_secret(label[0], value.rstrip(".,;")):
            return found[0]
        is_a_field = text.endswith("{" + label[0], 0, start)
        is_unlike_one = found[3] and not LIKE_A_SECRET.fullmatch(value)
        return found[0] if is_a_field or is_unlike_one else separator + HIDDEN

    @cached_property
    def _known(self) -> TextSet:
        return TextSet(self._spellings())

    def _spellings(self) -> list[str]:
        """Return each value in each way that a page's text may have it."""
        spellings = set(self._values)
        for value in self._values:
            if not (value.isascii() and value.isalnum()):
                in_quotes = json.dumps(value, ensure_ascii=False)[1:-1]
                spellings |= {" ".join(value.split()), in_quotes, json.dumps(value)[1:-1]}
                encoded = value.encode("utf-8", "replace")
                spellings |= {quote(encoded), quote_plus(encoded), html.escape(value)}
                in_a_page = finished_line(" ".join(value.split()))
                spellings |= {in_a_page, in_a_page.replace("|", "\\|")}
        return [each for each in spellings if len(each) >= MIN_SECRET_LENGTH]
