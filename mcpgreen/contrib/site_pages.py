"""What the Django and Flask add-ons share when they serve a site's pages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from mcpgreen.errors import RpcError, ToolError
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.expose.pages.sites import NotSent
from mcpgreen.expose.patterns import Patterns

COMPARES_A_SECRET = "That would search, filter or sort by a secret, so the page is not shown."
# What a view puts around a search's words, for LIKE or for a regular expression.
_WILDCARDS = re.compile(r"^[%^.*]+|[%$.*]+$|\\")


class SignedOut(NotSent):
    """The site did not take a request for its user's, so its view has not run."""


def refusal_of(request: ApiRequest, message: str) -> ToolError:
    """Return the error for a request that is refused before its view.

    For a GET, NotSent would mean that the site cannot be reached at all.
    """
    return ToolError(message) if request.method == "GET" else NotSent(message)


def require_not_left_out(exclude: Patterns, request: ApiRequest, own_path: str) -> None:
    """Refuse a request for an API's operation that `exclude` leaves out, as by its name or tag.

    `own_path` is the request's path less any prefix, as the API's document may have it.
    """
    try:
        exclude.require_matched()
    except RpcError as error:
        raise NotSent(error.message) from None
    if any(exclude.covers_request(request.method, path) for path in {request.path, own_path}):
        message = f"{request.path:.200} is not served: the operator has left it out."
        raise refusal_of(request, message)


def came_from(values: Iterable[Any], given: Iterable[str]) -> bool:
    """Whether any of the values that a query compares is a part of what the caller has given."""
    text = "\n".join(given).casefold()
    plain = [each for each in values if each is not None and not isinstance(each, bool)]
    parts = [_WILDCARDS.sub("", str(each)) or str(each).strip("%") for each in plain]
    return any(part and part.casefold() in text for part in parts)
