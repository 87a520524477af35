"""Reads the URLs of the servers that a document names, for both Swagger 2 and OpenAPI 3."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.document import VARIABLE, Document, Unusable, items_at
from mcpgreen.expose.openapi.routes import ApiRoute
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at

_MAX_URL_LENGTH = 2000
_STARTS_WITH_A_HOST = re.compile(r"[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}(:\d+)?(/|$)")


def root_urls(document: Document) -> list[SplitResult]:
    """Return the servers at a document's root. One whose URL cannot be read is an empty URL."""
    root = document.root
    written = _urls_in(root)
    if not written and (root.get("host") or root.get("basePath")):
        written = [_swagger_url(document, items_at(root, "schemes"))]
    return [_resolved(document, url, document.url) or urlsplit("") for url in written]


def own_urls(route: ApiRoute, follows_document: bool) -> list[SplitResult]:
    """Return an operation's own servers, or else its path's, if any. Raises Unusable.

    With `follows_document`, a relative URL gets the host that the document was fetched from.
    """
    document = route.document
    written = _urls_in(route.raw) or _urls_in(route.item)
    schemes = items_at(route.raw, "schemes")
    if schemes and not written:
        if "http" not in schemes and "https" not in schemes:
            raise Unusable("its schemes are neither http nor https")
        written = [_swagger_url(document, schemes)]
    if not written:
        return []
    document.count_use(written)
    if _STARTS_WITH_A_HOST.match(written[0]):
        # It is meant for a host, and would be read as a path on another.
        raise Unusable("its server's URL has no http:// or https://")
    source = document.url if follows_document else urlsplit(document.url).path
    urls = [_resolved(document, url, source) for url in written]
    if urls[0] is None:
        raise Unusable("its server's URL cannot be read")
    return [url for url in urls if url is not None]


def base_path_of(url: SplitResult) -> str:
    """Return a server's path, percent-encoded and with no final slash."""
    path = url.path.strip("/")
    return quote(f"/{path}", safe="/%:@") if path else ""


def _urls_in(parent: Json) -> list[str]:
    return [_url_of(each) for each in items_at(parent, "servers") if isinstance(each, dict)]


def _url_of(server: Json) -> str:
    """Return a server's URL, with its variables' defaults. One that is too long is cut."""

    room = _MAX_URL_LENGTH + 1

    def default_of(match: re.Match[str]) -> str:
        nonlocal room
        variables = object_at(server, "variables")
        if match[1] not in variables:
            return match[0]
        text = str(object_at(variables, match[1]).get("default", ""))[:room] if room else ""
        room -= len(text)
        return text

    url = str(server.get("url") or "")
    return url if len(url) > _MAX_URL_LENGTH else VARIABLE.sub(default_of, url)


def _swagger_url(document: Document, schemes: list[Any]) -> str:
    path = str(document.root.get("basePath") or "")
    if not document.root.get("host"):
        return path
    schemes = schemes or [document.url.partition(":")[0] or "https"]
    scheme = "https" if "https" in schemes else "http"
    return f"{scheme}://{document.root['host']}/{path.lstrip('/')}"


def _resolved(document: Document, url: str, source: str) -> SplitResult | None:
    """Return a URL as it reads from `source`, or None if it cannot be read. Raises ConfigError."""
    if len(url) > _MAX_URL_LENGTH:
        raise ConfigError(f"{document.label} has a server's URL of over 2,000 characters.")
    try:
        # The query of the document's own URL is not the API's.
        return urlsplit(urljoin(source.partition("?")[0] or "/", url or "/"))
    except ValueError:
        return None
