"""The ways to reach a site: a WSGI application in this process, or a running one at a URL.

`contrib/` has subclasses for Django and Flask, which know the site's users and routes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, Callable, NamedTuple
from urllib.parse import quote, urlsplit

from mcpgreen.errors import ConfigError, RpcError, ToolError
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse, read_body, run_wsgi
from mcpgreen.expose.pages.browsing.visitors import Visit, Visitor
from mcpgreen.expose.pages.browsing.write_guard import guard_databases
from mcpgreen.expose.pages.parsing.addresses import path_of
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.sensitive_paths import is_token_path
from mcpgreen.runtime.libraries import require
from mcpgreen.schema.results.responses import header_dict
from mcpgreen.server.context import Context

_READ_SIZE = 65_536


class SiteRoute(NamedTuple):
    """One of a site's routes. Each variable in its `path` is like {name}."""

    path: str
    # Its name, and whatever else says what it is for.
    words: str = ""


class NotSent(ToolError):
    """A request failed before the site's own code could act on it."""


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


class Site:
    """A site, to which `send` takes one request. It knows nothing of pages or redirects."""

    # Its scheme and host.
    url = "http://localhost"
    # The path under which it lies, with no final slash.
    prefix = ""
    # The path of its uploaded files, with a final slash.
    media_prefix: str | None = None
    is_in_process = True
    # Whether its database's statements are shown to the current WriteGuard.
    has_write_guard = False
    # Tables that any visit may write, besides those that the guard knows by their names.
    bookkeeping_tables: Sequence[str] = ()
    # Whether each caller is one of its users, whom `send` signs in.
    has_users = False

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        """Make a request with the visitor's cookies. Raises ToolError."""
        raise NotImplementedError

    def routes(self, ctx: Context | None) -> list[SiteRoute] | None:
        """Return the routes, or those that the caller may use. None if they are not known."""
        return None

    def hide(self, exclude: Patterns, show: Patterns) -> None:
        """Take the operator's patterns, and try them on the site's models if it has any."""

    def shows_credentials(self, address: str) -> bool:
        """Whether an address is that of tokens or other records that are left out."""
        return is_token_path(path_of(address))

    def end_session(self, visitor: Visitor) -> None:
        """Delete what the site keeps for a session that `send` has begun."""

    def close(self) -> None:
        """Close any connections."""

    def with_cookies(self, request: ApiRequest, visit: Visit) -> ApiRequest:
        """Add the visitor's cookies to a request, after any of the operator's."""
        stored = visit.visitor.cookies.header_for(self.url + request.path)
        if not stored:
            return request
        given = request.headers.get("Cookie")
        cookies = f"{given}; {stored}" if given else stored
        return request._replace(headers={**request.headers, "Cookie": cookies})


class WsgiSite(Site):
    """Any WSGI application. It is told nothing of who is calling."""

    def __init__(self, app: Callable[..., Any]) -> None:
        self.app = app
        self.has_write_guard = guard_databases()

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        return run_wsgi(self.app, self.environ(request, visit))

    def environ(self, request: ApiRequest, visit: Visit) -> dict[str, Any]:
        """Return the WSGI environ of a request, with the visitor's cookies."""
        scheme, _, host = self.url.partition("://")
        environ = self.with_cookies(request, visit).environ(visit.ctx, host, scheme)
        environ["SCRIPT_NAME"] = self.prefix
        environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(self.prefix)
        return environ


class RemoteSite(Site):
    """A running site. `timeout` is the most seconds for a response. Raises ConfigError."""

    is_in_process = False

    def __init__(self, base_url: str, timeout: float) -> None:
        require("urllib3", "Serving pages", "pages")
        from mcpgreen.net.pool import HttpPool
        from mcpgreen.net.target import HttpTarget

        target = HttpTarget(base_url, connect_timeout=timeout or None)
        try:
            target.check()
        except ValueError:
            raise ConfigError("A site's URL starts with http:// or https:// and a host.") from None
        parts = urlsplit(base_url)
        if "@" in parts.netloc or parts.query:
            raise ConfigError("A site's URL has no password and no query. Use --login or a header.")
        # Requests go here, even if a Host header gives the site another `url`.
        self._root = self.url = f"{parts.scheme}://{parts.netloc}"
        self.prefix = quote(parts.path.rstrip("/"), "/%:@!$&'*+,;=")
        self._timeout = timeout or None
        # All callers share its connections, so it must keep nothing of any.
        self._pool = HttpPool(target, follows_redirects=False, keeps_cookies=False)

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        from urllib3.exceptions import ConnectTimeoutError, HTTPError

        from mcpgreen.net.pool import Transfer, root_cause

        request = self.with_cookies(request, visit)
        url = f"{self._root}{request.path}?{request.query}".removesuffix("?")
        body = request.body if request.method == "POST" else None
        try:
            with self._pool.request(
                Transfer(), request.method, url, request.headers, body, self._timeout
            ) as response:
                data = read_body(self._chunks_of(response))
        except (OSError, HTTPError) as error:
            cause = root_cause(error)
            # The words of any other error may quote the server, which may repeat a secret.
            reason = cause if isinstance(cause, OSError) else type(cause).__name__
            kind = NotSent if isinstance(error, ConnectTimeoutError) else ToolError
            raise kind(f"The site at {self._root} gave no whole answer: {reason}.") from None
        cookies = tuple(response.headers.getlist("Set-Cookie"))
        headers = header_dict(response.headers.items())
        return ApiResponse(response.status, headers, data, cookies=cookies)

    def close(self) -> None:
        self._pool.discard_idle_connections()

    def _chunks_of(self, response: Any) -> Iterator[bytes]:
        began = monotonic()
        for chunk in response.stream(_READ_SIZE, decode_content=False):
            if self._timeout and monotonic() - began > self._timeout:
                raise TimeoutError("timed out")
            yield chunk


def site_of(app: Callable[..., Any] | None, base_url: str | None, timeout: float) -> Site:
    """Return the Site for the arguments of `Server.expose_pages`. Raises ConfigError."""
    if app is not None and base_url is None:
        return WsgiSite(app)
    if app is None and base_url is not None:
        return RemoteSite(base_url, timeout)
    raise ConfigError("Give either a WSGI application or a base URL.")
