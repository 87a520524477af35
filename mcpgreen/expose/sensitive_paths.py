"""Recognises, by their words, the paths that sign in or out and those that handle credentials."""

from __future__ import annotations

import re
from urllib.parse import unquote

from mcpgreen.schema.results.responses import words_in

_SIGN_IN = re.compile(r"\b((log|sign) ?(in|on)|sso|saml|authenticate|authorize|sessions? new)\b")
_CREDENTIAL = re.compile(
    r"\b((log|sign) ?(out|off)|(change|reset|set|forgot|new|update)?(my)?(passwords?|passwd|pwd)"
    r"(change|reset)?|two ?factor|2 ?fa|mfa|t?otp|webauthn|passkeys?|(recovery|backup) codes?)\b"
)


def is_sign_in_path(path: str) -> bool:
    """Whether a path, which has no query, looks like that of a sign-in page."""
    return _SIGN_IN.search(_words_of(path)) is not None


def is_credential_path(path: str) -> bool:
    """Whether a path looks like one that signs out, or changes a password or a second factor."""
    return _CREDENTIAL.search(_words_of(path)) is not None


def _words_of(path: str) -> str:
    """Return a path's words and numbers, in lower case and with spaces between them."""
    parts = re.split("([0-9]+)", unquote(path))
    return " ".join(part if part.isdigit() else " ".join(words_in(part)) for part in parts)
