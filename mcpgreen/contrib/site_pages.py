"""What the Django and Flask add-ons share when they serve a site's pages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from mcpgreen.expose.pages.browsing.sites import NotSent

COMPARES_A_SECRET = "That would search, filter or sort by a secret, so the page is not shown."
# What a view puts around a search's words, for LIKE or for a regular expression.
_WILDCARDS = re.compile(r"^[%^.*]+|[%$.*]+$|\\")


class SignedOut(NotSent):
    """The site did not take a request for its user's, so its view has not run."""


def came_from(values: Iterable[Any], given: Iterable[str]) -> bool:
    """Whether any of the values that a query compares is a part of what the caller has given."""
    text = "\n".join(given).casefold()
    plain = [each for each in values if each is not None and not isinstance(each, bool)]
    parts = [_WILDCARDS.sub("", str(each)) or str(each).strip("%") for each in plain]
    return any(part and part.casefold() in text for part in parts)
