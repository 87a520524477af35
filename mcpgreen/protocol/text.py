"""Makes a peer's text safe to print or to log: no control characters, and no secrets."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Escape sequences and direction marks could redraw the screen or disguise a URL.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile("\x1b\\[[0-9;:]*m")
# A shorter value is no secret, and blanking every "1" or "true" would ruin the text.
MIN_SECRET_LENGTH = 6


def replace_control_chars(text: str) -> str:
    """Replace each character that could control a terminal with U+FFFD."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def without_colour(text: str) -> str:
    """Remove the sequences that only set a colour, which many programs put in their logs."""
    return _COLOUR.sub("", text)


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Return `text` with none of the secrets, and nothing that could control a terminal."""
    text = without_colour(text)
    pieces = {piece for secret in secrets for piece in secret.splitlines()}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= MIN_SECRET_LENGTH:
            text = text.replace(piece, "***")
    return replace_control_chars(text)
