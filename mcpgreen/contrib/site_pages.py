"""What the Django and Flask add-ons share when they serve a site's pages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Callable

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse
from mcpgreen.expose.pages.browsing.sites import NotSent

COMPARES_A_SECRET = "That would search, filter or sort by a secret, so the page is not shown."
FILE_WITH_A_SECRET = "The file may have a secret in it, which could not be blanked."
_TEXT_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|csv|javascript)\b")


class SignedOut(NotSent):
    """The site did not take a request for its user's, so its view has not run."""


def require_login_or_user(has_login: bool, has_user: bool) -> None:
    """Raise ConfigError if the operator has given both a login and a user."""
    if has_login and has_user:
        raise ConfigError("A login and a user each say who is calling. Give one.")


def send_signed_in(request: ApiRequest, send: Callable[[], ApiResponse]) -> ApiResponse:
    """Call `send`. If the session of a GET has lapsed, no view has run, so call it once more."""
    try:
        return send()
    except SignedOut:
        if request.method != "GET":
            raise
        return send()


def can_be_blanked(content_type: str) -> bool:
    """Whether a response is text, which can be searched for a secret."""
    return _TEXT_TYPE.match(content_type) is not None


def came_from(values: Iterable[Any], given: Iterable[str]) -> bool:
    """Whether any of the values that a query compares is a part of what the caller has given."""
    text = "\n".join(given).casefold()
    plain = [each for each in values if each is not None and not isinstance(each, bool)]
    parts = [_without_wildcards(str(each)) or str(each).strip("%") for each in plain]
    return any(part and part.casefold() in text for part in parts)


def _without_wildcards(text: str) -> str:
    """Take off what a view puts around a search's words, for LIKE or for a regular expression."""
    return text.lstrip("%^.*").rstrip("%$.*").replace("\\", "")
