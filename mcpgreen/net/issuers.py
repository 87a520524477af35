"""Finds an authorization server's metadata, by RFC 8414 or OpenID Connect Discovery."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from mcpgreen.net.fetching import Fetcher, failure, shown
from mcpgreen.protocol.codec import Json


def metadata_of(issuer: Any, fetcher: Fetcher, needed: str = "token_endpoint") -> Json:
    """Return the issuer's first document that has the key `needed`. Raises AuthorizationFailed."""
    parts = urlsplit(fetcher.checked(issuer, "authorization server"))
    root = f"{parts.scheme}://{parts.netloc}"
    path = parts.path.rstrip("/")
    urls = [
        f"{root}/.well-known/oauth-authorization-server{path}",
        f"{root}/.well-known/openid-configuration{path}",
        f"{root}{path}/.well-known/openid-configuration",
        # Not in the specification, but where an application that is given a prefix has it.
        f"{root}{path}/.well-known/oauth-authorization-server",
    ]
    statuses = []
    for url in dict.fromkeys(urls):
        answer = fetcher.get(url, "authorization server's metadata")
        if answer.status == 200 and needed in answer.document:
            named = answer.document.get("issuer")
            if not is_same_issuer(named, issuer):
                raise failure(f"The metadata of {shown(issuer)} is for the issuer {named!r:.200}.")
            return answer.document
        statuses.append(answer.status)
    raise failure(
        f"{shown(issuer)} has no authorization server metadata with a {needed} "
        f"(HTTP {max(statuses)})."
    )


def is_same_issuer(one: Any, other: str) -> bool:
    """Compare two issuers. Many servers disagree over a final slash, which discovery ignores."""
    return isinstance(one, str) and one.removesuffix("/") == other.removesuffix("/")


def strings_at(document: Json, name: str) -> list[str]:
    """Return the strings in the list `document[name]`, or none if that is no list."""
    found = document.get(name)
    return [each for each in found if type(each) is str] if type(found) is list else []
