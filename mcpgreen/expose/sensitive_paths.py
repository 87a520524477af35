"""Recognises, by their words, the paths that sign in or out and those that handle credentials.

A segment counts only if it says nothing else, so /wiki/PasswordPolicy is an ordinary page.
"""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import unquote

# What may stand beside the telling word, as in "wp-login.php" and "changeMyPassword".
_FILLER = (
    "account|accounts|action|add|admin|all|auth|authentication|backup|btn|button|change|chg|"
    "complete|confirm|create|delete|device|devices|disable|do|done|edit|enable|expired|force|"
    "forgot|forgotten|form|generate|jspring|list|lost|manage|me|my|new|now|own|page|plugin|proxy|"
    "recover|remove|require|reset|retrieve|security|self|sessions?|set|settings|setup|show|special|"
    "staff|static|update|user|users|verify|view|wp|"
    # The endings of files.
    "ashx|aspx?|cfm|cgi|[psx]?html?|jsf|json|jsp|php[345]?|pl|py"
)


def _segment_pattern(telling: str) -> re.Pattern[str]:
    return re.compile(f"(?:{_FILLER}){{0,4}}(?:{telling})(?:{_FILLER}){{0,4}}")


_SIGN_IN = _segment_pattern("(?:log|sign)(?:in|on)|sso|saml|authenticate")
_SIGN_OUT_WORDS = "log(?:out|off)|signout|endsession"
_SECOND_FACTOR_WORDS = (
    "twofactor|twofa|2fa|mfa|[th]?otp|otptotp|totpdevice|webauthn|passkeys?|authenticator|"
    "(?:recovery|backup)codes?"
)
_PASSWORD_WORDS = "passwords?|passwd|pwd?|(?:ch|chg|change|reset|lost|forgot)pass|changecredentials"
_SIGN_OUT = _segment_pattern(_SIGN_OUT_WORDS)
_SECOND_FACTOR = _segment_pattern(f"(?:{_SECOND_FACTOR_WORDS})(?:enabled|secret|key)?")
_CREDENTIAL_CHANGE = _segment_pattern(f"{_SIGN_OUT_WORDS}|{_PASSWORD_WORDS}|{_SECOND_FACTOR_WORDS}")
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
ACTION_PARAMETERS = frozenset(("act", "action", "cmd", "command", "do", "fuseaction", "op"))
# These may name an action, or may hold a person's words, such as the task "Reset password".
_ROUTE_PARAMETERS = frozenset(
    ("a", "c", "controller", "event", "fn", "func", "function", "handler", "m", "method", "mod")
) | {"mode", "module", "p", "page", "r", "rm", "route", "task", "view"}
_MAX_SEGMENT_LENGTH = 60


def is_sign_in_path(path: str) -> bool:
    """Whether a path, which has no query, looks like that of a sign-in page."""
    return _has_segment(_SIGN_IN, path) or path.rstrip("/").endswith(
        ("session/new", "sessions/new")
    )


def is_credential_path(path: str) -> bool:
    """Whether a path looks like one that signs out, or changes a password or a second factor."""
    if not _MAY_CHANGE_CREDENTIALS.search(path):
        return False
    return _has_segment(_CREDENTIAL_CHANGE, path) or path.rstrip("/").endswith("session/destroy")


def is_credential_parameter(name: str, value: str) -> bool:
    """Whether a parameter asks for such a page, as `do=logout` and a bare `logout` do."""
    name = _plain_name(name)
    if name in ACTION_PARAMETERS:
        return is_credential_path(value)
    if name in _ROUTE_PARAMETERS:
        return " " not in value.strip() and is_credential_path(value)
    # These hold a search and a heading, except as in q=user/logout and title=Special:UserLogout.
    if name == "q":
        return "/" in value and is_credential_path(value)
    if name == "title":
        return value.lower().startswith("special:") and is_credential_path(value)
    if name.startswith("/"):
        return is_credential_path(name)
    # ASP.NET puts the names of a button's containers before its own.
    own_name = name.rpartition("$")[2]
    is_like_one = "out" in own_name or "off" in own_name
    return is_like_one and _has_segment(_SIGN_OUT, own_name)


def may_name_an_action(name: str) -> bool:
    """Whether a parameter may say which page is meant, as in index.php?action=add."""
    name = _plain_name(name)
    return name in ACTION_PARAMETERS or name in _ROUTE_PARAMETERS


def is_second_factor_name(name: str) -> bool:
    """Whether a field's name is like `totp_secret` or `user[two_factor_enabled]`."""
    return _has_segment(_SECOND_FACTOR, name.replace("[", "/").replace("$", "/"))


def is_token_path(path: str) -> bool:
    """Whether a path looks like that of a list of API tokens, keys or the like, or of one."""
    return _has_segment(_CREDENTIAL_STORE, path)


def _plain_name(parameter: str) -> str:
    """Return a name less the mark by which a site tells its own from fields, as in `@action`."""
    return parameter.lower().lstrip("@:_.")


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
