"""Recognises, by their words, the paths that sign in or out and those that handle credentials.

A segment counts only if it says nothing else, so /wiki/PasswordPolicy is an ordinary page.
"""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import unquote

# What may stand beside the telling word, as in "wp-login.php" and "changeMyPassword".
_FILLER = (
    "account|accounts|action|add|admin|all|asp|aspx|auth|backup|cfm|cgi|change|complete|confirm|"
    "create|delete|device|devices|disable|do|done|edit|enable|expired|force|forgot|forgotten|form|"
    "generate|htm|html|jsp|list|lost|manage|me|my|new|now|own|page|php|pl|plugin|proxy|recover|remove|"
    "require|reset|retrieve|self|sessions?|set|settings|setup|special|staff|static|update|user|"
    "users|verify|view|wp"
)


def _segment_pattern(telling: str) -> re.Pattern[str]:
    return re.compile(f"(?:{_FILLER}){{0,4}}(?:{telling})(?:{_FILLER}){{0,4}}")


_SIGN_IN = _segment_pattern("(?:log|sign)(?:in|on)|sso|saml|authenticate")
_SIGN_OUT = "log(?:out|off)|signout|endsession"
_CREDENTIAL_CHANGE = _segment_pattern(
    f"{_SIGN_OUT}|passwords?|passwd|pwd?|twofactor|twofa|2fa|mfa|[th]?otp|otptotp|totpdevice|"
    "webauthn|passkeys?|authenticator|(?:recovery|backup)codes?|changecredentials"
)
_CREDENTIAL_STORE = _segment_pattern(
    "(?:api|auth|access|personalaccess|oauth2?|refresh|bearer)?tokens?|(?:api|access|ssh)keys?|"
    "oauth2?(?:provider)?|credentials?"
)
# A quick test that nearly every path fails, since each link of a page is judged.
_MAY_CHANGE_CREDENTIALS = re.compile(
    r"log.?o|sign.?o|session|pass|pw|two.?fa|[2m]fa|otp|authn|authenticator|code|credential|%",
    re.IGNORECASE,
)
# An old site names its action in one of these, as in index.php?do=logout.
_ACTION_PARAMETERS = frozenset(
    ("a", "act", "action", "cmd", "command", "do", "func", "fuseaction", "mod", "mode", "module")
) | {"op", "p", "page", "r", "route", "task", "title", "view"}
_MAX_SEGMENT_LENGTH = 60


def is_sign_in_path(path: str) -> bool:
    """Whether a path, which has no query, looks like that of a sign-in page."""
    return _has_segment(_SIGN_IN, path) or path.rstrip("/").endswith(
        ("session/new", "sessions/new")
    )


def is_credential_path(path: str) -> bool:
    """Whether a path looks like one that signs out, or changes a password or a second factor."""
    return bool(_MAY_CHANGE_CREDENTIALS.search(path)) and _has_segment(_CREDENTIAL_CHANGE, path)


def is_credential_parameter(name: str, value: str) -> bool:
    """Whether a parameter asks for such a page, as `do=logout` and a bare `logout` do."""
    if name.lower() in _ACTION_PARAMETERS:
        return is_credential_path(value)
    return re.fullmatch(_SIGN_OUT, name.lower().replace("_", "")) is not None


def is_token_path(path: str) -> bool:
    """Whether a path looks like that of a list of API tokens, keys or the like, or of one."""
    return _has_segment(_CREDENTIAL_STORE, path)


def _has_segment(pattern: re.Pattern[str], path: str) -> bool:
    segments = re.split("[/;]", unquote(path))
    return any(
        pattern.fullmatch(_letters_of(segment))
        for segment in segments
        if len(segment) <= _MAX_SEGMENT_LENGTH
    )


@lru_cache(4096)
def _letters_of(segment: str) -> str:
    """Return a segment in lower case, with nothing between its words."""
    return re.sub("[^a-z0-9]", "", segment.lower())
