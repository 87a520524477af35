"""Keeps `env` and header values out of errors and logs."""

from __future__ import annotations

from collections.abc import Iterable

# A shorter value is no secret, and blanking every "1" or "true" would ruin the text.
_SHORTEST_SECRET = 6


def redact(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret in `text`, and each line of one that has several, with stars."""
    pieces = {piece for secret in secrets for piece in secret.splitlines()}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET:
            text = text.replace(piece, "***")
    return text
