"""Fetches the JSON documents of OAuth, for the client's sign-in and the server's JWT verifier.

Their URLs come from other servers, so each is checked first, and each request is bounded in size
and time. `metadata_of` finds an issuer's metadata, by RFC 8414 or OpenID Connect Discovery.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, Callable, NamedTuple
from urllib.parse import urljoin, urlsplit

from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.auth import Auth
from mcpgreen.net.target import HttpTarget, origin, without_secrets
from mcpgreen.protocol.addresses import is_local, is_loopback
from mcpgreen.protocol.codec import Json, decode_object
from mcpgreen.protocol.framing import OVERSIZE, read_up_to
from mcpgreen.protocol.text import redacted
from mcpgreen.runtime import fork, libraries
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.internals import body_chunks

SECONDS = 10.0
MAX_BYTES = 1 << 20
_MAX_REDIRECTS = 3
_MAX_URL_LENGTH = 4096


def sign_in_error(reason: str, secrets: Iterable[str] = ()) -> AuthorizationFailed:
    """Make the error for a step of signing in, whose reason may quote a server."""
    return AuthorizationFailed(f"{redacted(reason, secrets):.1000}", http_status=401)


def shown_url(url: str) -> str:
    """Return a URL as an error may show it."""
    return f"{without_secrets(url):.200}"


class JsonResponse(NamedTuple):
    """A response. `document` is empty unless its body is a JSON object."""

    status: int
    headers: Mapping[str, str]
    document: Json

    def __repr__(self) -> str:
        # The document may hold tokens.
        return f"<{type(self).__name__} {self.status}>"


class Fetcher:
    """Requests to the URLs that `home` leads to. Its methods block, and raise AuthorizationFailed.

    Only the origin of `home` gets its headers and its client certificate.
    """

    def __init__(self, home: HttpTarget, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """`is_wanted()` says whether anybody still waits for what this is fetching for."""
        libraries.require("urllib3", "OAuth", "oauth")
        self.is_wanted = is_wanted
        self.home = home

    def checked(self, url: Any, label: str) -> str:
        """Return a URL that a server gave, or raise if it is not safe to request.

        `label` is what the error calls it.
        """
        if not is_plain_url(url):
            raise sign_in_error(f"The {label} is missing, or is not a plain URL.")
        wanted, home = origin(url), origin(self.home.url)
        stays_on_loopback = is_loopback(wanted.host or "") and is_loopback(home.host or "")
        if wanted.scheme not in (("http", "https") if stays_on_loopback else ("https",)):
            raise sign_in_error(f"The {label}, {shown_url(url)}, is refused: it must be HTTPS.")
        if is_local(wanted.host or "") and not stays_on_loopback and wanted != home:
            raise sign_in_error(
                f"The {label}, {shown_url(url)}, is refused: it is a local address."
            )
        return str(url)

    def get(self, url: str, label: str) -> JsonResponse:
        """Get a document, following redirects to other safe URLs."""
        for _ in range(_MAX_REDIRECTS + 1):
            answer = self._request("GET", self.checked(url, label), {}, None)
            if answer.status not in (301, 302, 303, 307, 308):
                break
            try:
                url = urljoin(url, answer.headers.get("Location", ""))
            except ValueError:
                break
        return answer

    def post(self, url: str, label: str, headers: dict[str, str], body: bytes) -> JsonResponse:
        """Post, following no redirect, since the body may hold secrets."""
        return self._request("POST", self.checked(url, label), headers, body)

    def _request(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> JsonResponse:
        from mcpgreen.net.pool import HttpPool, Transfer, cause_of

        target = HttpTarget(url, ca_file=self.home.ca_file)
        if origin(url) == origin(self.home.url):
            own = {k: v for k, v in self.home.headers.items() if k.lower() != "authorization"}
            target = self.home._replace(url=url, headers=own, auth=Auth())
        pool = HttpPool(target._replace(connect_timeout=SECONDS), follows_redirects=False)
        transfer = Transfer()
        fork.release_in_child(transfer)

        def exchange() -> tuple[Any, bytes]:
            request = pool.request(
                transfer, method, url, {"Accept": "application/json", **headers}, body, SECONDS
            )
            with contextlib.closing(pool), request as response:
                return response, read_up_to(body_chunks(response), MAX_BYTES)

        # In the background, so that a server which sends a byte at a time can be cut off. The wait
        # is no safe point: the answer to a refresh must not be lost.
        outcome = in_background(exchange)
        try:
            if not outcome.ready.wait(SECONDS):
                raise sign_in_error(f"{shown_url(url)} did not answer within {SECONDS:g} s.")
        finally:
            if not outcome.ready.is_set:
                transfer.cut()
        if outcome.error is not None:
            raise sign_in_error(
                f"{shown_url(url)} could not be reached: {cause_of(outcome.error)}",
                pool.secrets(),
            )
        response, content = outcome.value
        if content is OVERSIZE:
            raise sign_in_error(f"{shown_url(url)} sent more than {MAX_BYTES} bytes.")
        return JsonResponse(
            response.status, response.headers, decode_object(content, lenient=True) or {}
        )


def is_plain_url(url: Any) -> bool:
    """Whether a value is a URL with a host, which no other parser could read differently."""
    if not isinstance(url, str) or len(url) > _MAX_URL_LENGTH:
        return False
    try:
        has_only_a_host = origin(url).host is not None and "@" not in urlsplit(url).netloc
    except ValueError:
        return False
    return has_only_a_host and url.isprintable() and "\\" not in url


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
                raise sign_in_error(
                    f"The metadata of {shown_url(issuer)} is for the issuer {named!r:.200}."
                )
            return answer.document
        statuses.append(answer.status)
    raise sign_in_error(
        f"{shown_url(issuer)} has no authorization server metadata with a {needed} "
        f"(HTTP {max(statuses)})."
    )


def is_same_issuer(one: Any, other: str) -> bool:
    """Compare two issuers. Many servers disagree over a final slash, which discovery ignores."""
    return isinstance(one, str) and one.removesuffix("/") == other.removesuffix("/")


def strings_at(document: Json, name: str) -> list[str]:
    """Return the strings in the list `document[name]`, or none if that is no list."""
    found = document.get(name)
    return [each for each in found if type(each) is str] if type(found) is list else []
