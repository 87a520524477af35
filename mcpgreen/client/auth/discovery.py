"""Finds who issues tokens for an MCP server, from its protected-resource metadata."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.auth import Challenge
from mcpgreen.net.fetching import (
    Fetcher,
    is_plain_url,
    is_same_issuer,
    metadata_of,
    shown_url,
    sign_in_error,
    strings_at,
)
from mcpgreen.net.target import origin, without_secrets
from mcpgreen.protocol.codec import Json

_WELL_KNOWN = "/.well-known/oauth-protected-resource"


class Discovered(NamedTuple):
    """What a token should be for, the scopes that suit it, and its issuer's metadata."""

    resource: str
    scopes: list[str]
    metadata: Json


def canonical_url(url: str) -> str:
    """Return a server's URL in one spelling, less all that may be a secret."""
    parts = urlsplit(without_secrets(url))
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def store_key(url: str) -> str:
    """Return the key of a server's grant in the store.

    A query may choose an account, so it is part of the key. It may hold a secret, so it is hashed.
    """
    pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True, errors="surrogateescape")
    if not pairs:
        return canonical_url(url)
    query = urlencode(sorted(pairs, key=lambda pair: pair[0]), errors="surrogateescape")
    return f"{canonical_url(url)}?{hashlib.sha256(query.encode()).hexdigest()[:32]}"


def discover(fetcher: Fetcher, challenge: Challenge, preferred: str | None) -> Discovered:
    """Follow a server's metadata to its issuer: the `preferred` one, if it lists that."""
    url = fetcher.checked(canonical_url(fetcher.home.url), "server's URL")
    parts = urlsplit(url)
    root = f"{parts.scheme}://{parts.netloc}"
    pointer = challenge.parameters.get("resource_metadata")
    places = [pointer] if pointer else [root + _WELL_KNOWN + parts.path, root + _WELL_KNOWN]
    for place in dict.fromkeys(places):
        answer = fetcher.get(place, "resource metadata")
        if answer.status == 200 and "resource" in answer.document:
            return _from_resource_metadata(fetcher, url, answer.document, preferred)
        if pointer or answer.status >= 500:
            raise sign_in_error(
                f"{shown_url(place)} has no resource metadata (HTTP {answer.status})."
            )
    # In 2025-03-26, a server had no such document, and was its own issuer.
    try:
        return Discovered(url, [], metadata_of(root, fetcher))
    except AuthorizationFailed as error:
        raise sign_in_error(
            f"{url} does not say where to sign in, and may use no OAuth. {error}"
        ) from None


def _from_resource_metadata(
    fetcher: Fetcher, url: str, document: Json, preferred: str | None
) -> Discovered:
    """Check that a document is for the server at `url`, and fetch its issuer's metadata."""
    resource = document["resource"]
    if not _covers(resource, url):
        raise sign_in_error(
            f"The metadata of {url} is for another resource, {resource!r:.200}, so no token is "
            "asked for. If that is this server, use that URL."
        )
    issuers = strings_at(document, "authorization_servers")
    if not issuers:
        raise sign_in_error(f"The metadata of {url} names no authorization server.")
    issuer = next((each for each in issuers if is_same_issuer(preferred, each)), issuers[0])
    return Discovered(
        resource, strings_at(document, "scopes_supported"), metadata_of(issuer, fetcher)
    )


def _covers(resource: Any, url: str) -> bool:
    """Whether `url` is the resource, or lies under it."""
    if not is_plain_url(resource) or origin(resource) != origin(url):
        return False
    theirs, ours = (unquote(urlsplit(each).path).rstrip("/") + "/" for each in (resource, url))
    return ours.startswith(theirs) and ".." not in ours.split("/")
