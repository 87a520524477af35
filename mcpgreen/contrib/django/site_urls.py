"""Lists the views in a Django site's URLconf, and tells which are those of an API framework."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.urls import get_resolver


class SiteUrl(NamedTuple):
    """One entry of the URLconf."""

    view: Any
    # Its route or regular expression, after those of each `include()` above it.
    pattern: str
    # The path at which its list of URLs is included, with each variable as {name}.
    prefix: str
    name: str | None = None


def site_urls(resolver: Any = None, above: str = "/") -> Iterator[SiteUrl]:
    """Yield each URL of the site. The arguments are for the recursion into an `include()`."""
    prefix = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", above)
    for entry in (resolver or get_resolver()).url_patterns:
        pattern = above + str(entry.pattern).lstrip("^")
        if hasattr(entry, "url_patterns"):
            yield from site_urls(entry, pattern)
        else:
            yield SiteUrl(entry.callback, pattern, prefix, entry.name)


def is_drf_view(view: Any) -> bool:
    """Whether a view is one of Django REST framework's."""
    return hasattr(getattr(view, "cls", None), "authentication_classes")


def ninja_api_of(view: Any) -> Any:
    """Return the NinjaAPI of which `view` is one of the built-in views, or None."""
    api = getattr(view, "keywords", {}).get("api")
    return api if hasattr(api, "get_openapi_schema") else None
