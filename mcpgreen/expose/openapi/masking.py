"""Masks the credentials that a response repeats, however JSON, a URL or HTML has escaped them."""

from __future__ import annotations

import base64
import contextlib
import html
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from mcpgreen.expose.secrets import IsSecret, blank_inside
from mcpgreen.protocol.codec import encode
from mcpgreen.protocol.text import MIN_SECRET_LENGTH

# The start and the end of a secret in a text.
Span = tuple[int, int]

MASK = "***"
# As in a URL, in the query of a URL, in JSON text, in a string of JSON text.
_MAX_ESCAPE_LAYERS = 4
# Any other header may hold a credential, whatever it is called.
_PUBLIC_HEADER = re.compile(
    r"host|origin|referer|from|user-agent|accept(-.*)?|content-.*|cache-control|pragma|prefer"
    r"|connection|range|x-requested-with|forwarded|x-forwarded-(for|host|port|prefix|proto|ssl)|x-real-ip"
    r"|(.*-)?(version|language|locale|time-?zone|currency)"
)
_PARAMETER_VALUE = re.compile(r'=\s*"?([^\s",;]+)')
# Only the escapes of ASCII, which is all that a header holds.
_ESCAPE = re.compile(
    r"""%[2-7][0-9A-Fa-f]|\\u00[2-7][0-9A-Fa-f]|\\[\\/"']"""
    r"|&(#\d{2,4}|#[xX][0-9A-Fa-f]{2,4}|amp|lt|gt|quot|apos);"
)
# For JSON text in which 1 stands for an escaped backslash, and 2 for an escaped quote.
_BACK_TO_STRINGS = bytes.maketrans(b'"\\\1\2', b'\0\0\\"')


class SecretMasker:
    """Masks the values of some headers, and the tokens and passwords inside them.

    It is false if the headers hold no secret.
    """

    def __init__(
        self, headers: Iterable[tuple[str, str]], is_secret: IsSecret | None = None
    ) -> None:
        self._is_secret = is_secret
        secrets: set[str] = set()
        for name, value in headers:
            if not is_public_header(name):
                secrets.update(_secrets_in(value))
        # A secret that looks escaped itself is unescaped along with the text around it.
        secrets |= {_unescaped(secret) for secret in secrets}
        secrets |= {secret.replace(" ", "+") for secret in secrets}
        self._secrets = {secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH}
        self._shortest = min(map(len, self._secrets), default=0)

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def mask(self, value: Any) -> Any:
        """Return text or JSON data with no secret in any key or value.

        With `is_secret`, the values whose names it accepts are blanked too.
        """
        masked = self._mask_value(value) if self._may_be_in(value) else value
        return blank_inside(masked, is_secret=self._is_secret) if self._is_secret else masked

    def _may_be_in(self, value: Any) -> bool:
        """Whether a value may have a secret. One search of its JSON is quicker than a walk."""
        if not self._secrets:
            return False
        # JSON has other spellings for any other characters.
        are_plain = all(secret.isascii() and secret.isprintable() for secret in self._secrets)
        if not (are_plain and isinstance(value, (list, dict))):
            return True
        try:
            data = encode(value).replace(b"\\\\", b"\1").replace(b'\\"', b"\2")
        except (TypeError, ValueError):
            return True
        # Each string now stands as it was, between two NULs.
        text = data.translate(_BACK_TO_STRINGS).decode("latin-1")
        return bool(self._spans(text, _MAX_ESCAPE_LAYERS))

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._mask_text(value, keep_length=False)
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        if isinstance(value, dict):
            return self._mask_object(value)
        return MASK if type(value) is int and str(value) in self._secrets else value

    def mask_file(self, data: bytes) -> bytes:
        """Return a file with no secret in it. Its length stays, as its format may count bytes."""
        if not self._secrets:
            return data
        text = self._mask_text(data.decode("latin-1"), keep_length=True)
        # UTF-16, in either byte order. The longest go first, since one may be a part of another.
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace("\0".join(secret), "\0".join("*" * len(secret)))
        return text.encode("latin-1")

    def _mask_object(self, members: dict[str, Any]) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for key, item in members.items():
            name = self._mask_text(key, keep_length=False)
            # Two keys must not become one.
            if name != key and (name in masked or name in members):
                name = f"{name} ({len(masked) + 1})"
            masked[name] = self._mask_value(item)
        return masked

    def _mask_text(self, text: str, keep_length: bool) -> str:
        if len(text) < self._shortest:
            return text
        # The text up to `done` is in `parts`. Secrets may overlap.
        parts, done = [], 0
        for start, end in sorted(self._spans(text, _MAX_ESCAPE_LAYERS)):
            if end <= done:
                continue
            parts.append(text[done:start])
            if keep_length:
                parts.append("*" * (end - max(start, done)))
            elif start >= done:
                parts.append(MASK)
            done = end
        return "".join(parts) + text[done:]

    def _spans(self, text: str, layers: int) -> list[Span]:
        """Return where the secrets are, under up to `layers` of escaping."""
        spans = []
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                spans.append((start, start + len(secret)))
                start = text.find(secret, start + len(secret))
        if layers and _ESCAPE.search(text):
            inner = self._spans(_unescaped(text), layers - 1)
            if inner:
                spans.extend(_before_unescaping(inner, text))
        return spans


def is_public_header(name: str) -> bool:
    """Whether a header is known to hold no credential."""
    return _PUBLIC_HEADER.fullmatch(name.lower().replace("_", "-")) is not None


def _secrets_in(value: str) -> Iterator[str]:
    """Give a value, and what is secret in `Bearer abc`, `Basic YTpi`, `id:abc` or `a=b; c=d`."""
    yield value
    scheme, _, token = value.partition(" ")
    token = token.strip() or value
    if " " not in token:
        yield token
        yield token.rstrip("=")
        if "://" not in token:
            yield token.rpartition(":")[2]
    yield from _PARAMETER_VALUE.findall(value)
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            # Many APIs take their key as the user, with a blank or an "x" as the password.
            yield password if len(password) > 1 else user


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    """Return the one character that an escape stands for."""
    text = escape[0]
    if text[0] == "&":
        return html.unescape(text) or " "
    return text[1] if len(text) == 2 else chr(int(text[-2:], 16))


def _before_unescaping(spans: list[Span], text: str) -> Iterator[Span]:
    """Turn places in `_unescaped(text)` into places in `text`."""
    # Where each escape's character is afterwards, and how much had been removed up to it.
    places, removed = [], [0]
    for escape in _ESCAPE.finditer(text):
        places.append(escape.start() - removed[-1])
        removed.append(removed[-1] + len(escape[0]) - 1)
    for start, end in spans:
        yield start + removed[bisect_left(places, start)], end + removed[bisect_left(places, end)]
