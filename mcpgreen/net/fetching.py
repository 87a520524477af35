"""One request for a JSON document, bounded in size and time, to a URL that has been checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Callable, NamedTuple
from urllib.parse import urljoin, urlsplit

from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.auth import Auth, Challenge
from mcpgreen.net.responses import cause_of, read_up_to
from mcpgreen.net.target import HttpTarget, origin, without_secrets
from mcpgreen.protocol.addresses import is_local, is_loopback
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.lines import OVERSIZE
from mcpgreen.protocol.text import redacted
from mcpgreen.runtime import extras, fork
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.internals import body_chunks

SECONDS = 10.0
MAX_BYTES = 1 << 20
_MAX_REDIRECTS = 3
_MAX_URL_LENGTH = 4096


def failure(reason: str, secrets: Iterable[str] = ()) -> AuthorizationFailed:
    """Make the error for a step of signing in, whose reason may quote a server."""
    return AuthorizationFailed(f"{redacted(reason, secrets):.1000}", http_status=401)


def shown(url: str) -> str:
    """Return a URL as an error may show it."""
    return f"{without_secrets(url):.200}"


class Answer(NamedTuple):
    """A response. `document` is empty unless its body is a JSON object."""

    status: int
    headers: Mapping[str, str]
    document: Json

    def __repr__(self) -> str:
        return f"<Answer {self.status}>"

    @property
    def challenge(self) -> Challenge:
        """What it says about tokens."""
        return Challenge.read(self.status, self.headers.get("WWW-Authenticate", ""))


class Fetcher:
    """Requests to the URLs that `home` leads to. Its methods block, and raise AuthorizationFailed.

    Only the origin of `home` gets its headers and its client certificate.
    """

    def __init__(self, home: HttpTarget, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """`is_wanted()` says whether anybody still waits for what this is fetching for."""
        self.is_wanted = is_wanted
        extras.require("urllib3", "OAuth", "oauth")
        self.home = home

    def checked(self, url: Any, label: str) -> str:
        """Return a URL that a server gave, if it is safe to use."""
        try:
            is_plain = isinstance(url, str) and url.isprintable() and "\\" not in url
            scheme, host, _ = origin(url) if is_plain else ("", None, None)
        except ValueError:
            host = None
        if not host or len(url) > _MAX_URL_LENGTH or "@" in urlsplit(url).netloc:
            raise failure(f"The {label} is missing, or is not a plain URL.")
        if is_loopback(host) and scheme in ("http", "https") and self._is_home_on_loopback():
            return str(url)
        if scheme != "https":
            raise failure(f"The {label}, {shown(url)}, is refused: it must be HTTPS.")
        if is_local(host) and origin(url) != origin(self.home.url):
            raise failure(f"The {label}, {shown(url)}, is refused: it is a local address.")
        return str(url)

    def get(self, url: str, label: str) -> Answer:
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

    def post(self, url: str, label: str, headers: dict[str, str], body: bytes) -> Answer:
        """Post, following no redirect, since the body may hold secrets."""
        return self._request("POST", self.checked(url, label), headers, body)

    def _is_home_on_loopback(self) -> bool:
        return is_loopback(origin(self.home.url)[1] or "")

    def _request(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> Answer:
        from mcpgreen.net.pool import HttpPool, Transfer

        target = HttpTarget(url, ca_file=self.home.ca_file)
        if origin(url) == origin(self.home.url):
            own = {k: v for k, v in self.home.headers.items() if k.lower() != "authorization"}
            target = self.home._replace(url=url, headers=own, auth=Auth())
        pool, transfer = HttpPool(target._replace(connect_timeout=SECONDS)), Transfer()
        pool.follows_redirects = False
        fork.release_in_child(transfer)

        def exchange() -> tuple[Any, bytes]:
            sent = {"Accept": "application/json", **headers}
            try:
                with pool.request(transfer, method, url, sent, body, SECONDS) as response:
                    return response, read_up_to(body_chunks(response), MAX_BYTES)
            finally:
                pool.close()

        # Beside the caller, so that a server which sends a byte at a time can be cut off. The wait
        # is no safe point: the answer to a refresh must not be lost.
        outcome = in_background(exchange)
        try:
            if not outcome.ready.wait(SECONDS):
                raise failure(f"{shown(url)} did not answer within {SECONDS:g} s.")
        finally:
            if not outcome.ready.is_set:
                transfer.cut()
        if outcome.error is not None:
            cause = cause_of(outcome.error)
            raise failure(f"{shown(url)} could not be reached: {cause}", pool.secrets())
        response, content = outcome.value
        if content is OVERSIZE:
            raise failure(f"{shown(url)} sent more than {MAX_BYTES} bytes.")
        return Answer(response.status, response.headers, _object_in(content))


def _object_in(content: bytes) -> Json:
    try:
        document = decode(content, True)
    except ValueError:
        return {}
    return document if type(document) is dict else {}
