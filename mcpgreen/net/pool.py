"""Sends HTTP requests, on urllib3: tokens, cookies, redirects, and requests that can be cut short.

The client's requests go through an `HttpPool`, and so do those of OAuth. A pool holds one identity:
its token and its cookies go with each of its requests, so callers who differ must not share one.

urllib3 is an extra, so import this module only where it is needed. `single.py` works without it.
"""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable, cast
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from mcpgreen._version import __version__
from mcpgreen.net.auth import Challenge, Renewal
from mcpgreen.net.proxies import proxy_for
from mcpgreen.net.target import (
    HttpTarget,
    headers_of,
    origin,
    without_credentials,
    without_secrets,
)
from mcpgreen.runtime import internals, native
from mcpgreen.runtime.callerjobs import in_background_work
from mcpgreen.runtime.waiting import FOREVER, Mutex

if TYPE_CHECKING:
    from mcpgreen.net.cookies import Cookies

_POOL_SIZE = 64
_MAX_REDIRECTS = 5
_MAX_RENEWALS = 3
_KEEP_ALIVE_TIMEOUT = re.compile(r"timeout=(\d{1,9})")
# With these the kernel notices, within 90 s, a peer that has vanished from the network.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 60,
    "TCP_KEEPALIVE": 60,  # The same, on macOS.
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _TCP_OPTIONS.items()
    if hasattr(socket, name)
]
_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "To trust its certificate, pass that or its issuer's as ca_file.",
    "CERTIFICATE_REQUIRED": "It wants a client certificate: pass cert_file.",
    "HANDSHAKE_FAILURE": "If it wants a client certificate, pass cert_file.",
    "in violation of protocol": "If it wants a client certificate, pass cert_file.",
}


class Transfer:
    """One request and its response, which another thread may cut short."""

    def __init__(self) -> None:
        self.is_cut = False
        # Whether the status and the headers of the response have come.
        self.has_response = False
        # The URL that gave the response, after any redirects.
        self.url = ""
        # Runs a job in the thread that waits for the request. None for background work.
        self.run_in_caller: Callable[[Callable[[], Any]], Any] | None = None
        self._lock = native.allocate_lock()
        self._socket: socket.socket | None = None

    def cut(self) -> None:
        """Make whatever waits on the connection fail, now and from now on."""
        self.is_cut = True
        self.interrupt()

    def hang_up(self) -> None:
        """Send nothing more, so that the server sees us leave. What it has sent can be read."""
        self.is_cut = True
        with self._lock:
            if self._socket is not None:
                # A TLS socket's own `shutdown` would stop decrypting.
                fd = self._socket.fileno()
                with contextlib.suppress(OSError, ValueError), native.borrowed_socket(fd) as view:
                    view.shutdown(socket.SHUT_WR)

    def interrupt(self) -> None:
        """Make whatever waits on the connection fail. A further attempt may follow."""
        with self._lock:
            _shut_down(self._socket)

    def after_fork(self) -> None:
        """Let go of the connection without ending it, since the parent still uses it."""
        self.is_cut = True
        self._lock = native.allocate_lock()
        if self._socket is not None and self._socket.fileno() >= 0:
            native.point_at_null(self._socket.fileno())
        self._socket = None

    def set_socket(self, connected: socket.socket | None) -> None:
        """Record the socket that is about to be used, or None as it goes back to the pool."""
        with self._lock:
            previous, self._socket = self._socket, connected
            if self.is_cut:
                # One that was hung up must not look usable to the pool.
                _shut_down(previous)
                _shut_down(connected)


def _shut_down(connected: socket.socket | None) -> None:
    if connected is not None:
        with contextlib.suppress(OSError):
            connected.shutdown(socket.SHUT_RDWR)


_current_transfer: ContextVar[Transfer] = ContextVar("mcpgreen.transfer")


def _set_current_socket(connected: socket.socket | None) -> None:
    transfer = _current_transfer.get(None)
    if transfer is not None:
        transfer.set_socket(connected)


class HttpPool:
    """The connections to one server, with the token and the cookies that are sent there.

    Its methods block, and raise OSError or urllib3's errors. `on_new_token` is called when the
    token is replaced by one that may be another user's.
    """

    def __init__(
        self,
        target: HttpTarget,
        on_new_token: Callable[[], object] = lambda: None,
        *,
        follows_redirects: bool = True,
        keeps_cookies: bool = True,
    ) -> None:
        self.token = target.auth.first_token
        # Whether a refused request is made again with a token that may be another user's.
        self.repeats_for_another_user = True
        self._target = target
        self._on_new_token = on_new_token
        self._max_requests = _MAX_REDIRECTS if follows_redirects else 1
        self._keeps_cookies = keeps_cookies
        self._previous_token: str | None = None
        # Made when the server first sets one.
        self._cookies: Cookies | None = None
        # The proxy for the target's origin, once it has been looked up. "" is none.
        self._proxy: str | None = None
        # By proxy, by whether TLS is used, and by whether the origin is the target's.
        self._managers: dict[tuple[str | None, bool, bool], urllib3.PoolManager] = {}
        self._renewing = Mutex()
        # When the server is about to close the connection that was used last.
        self._stale_at = FOREVER

    def secrets(self) -> list[str]:
        """Return the header values, passwords and cookies that an error must not repeat."""
        sent = [
            self._target.headers,
            urllib3.make_headers(basic_auth=_login_in(self._target.url)),
            urllib3.make_headers(basic_auth=_login_in(self._proxy or "")),
            headers_of(self.token),
            headers_of(self._previous_token),
        ]
        values = [value for headers in sent for value in headers.values()]
        values += [value.rpartition(" ")[2] for value in values]
        url = urlsplit(self._target.url)
        in_url = [url.query, url.password or ""]
        in_url += [pair.partition("=")[2] for pair in url.query.split("&")]
        cookies = self._cookies
        return [*values, *in_url, *map(unquote, in_url), *(cookies.values() if cookies else ())]

    @contextlib.contextmanager
    def request(
        self,
        transfer: Transfer,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None = None,
        read_timeout: float | None = None,
    ) -> Iterator[urllib3.HTTPResponse]:
        """Send a request, and yield the response with its body unread.

        The request is repeated only for a redirect, or with a new token after a 401 or 403.
        `read_timeout` is how long each read may wait.
        """
        _current_transfer.set(transfer)
        if monotonic() > self._stale_at:
            # A request that crossed the server's close would fail, and could not be sent again.
            self._stale_at = FOREVER
            for pool in self._connection_pools():
                internals.close_idle_connections(pool)
        timeout = urllib3.Timeout(connect=self._target.connect_timeout, read=read_timeout)
        transfer.has_response = False
        send = partial(self._send_with_redirects, transfer, method, url, headers, body, timeout)
        response = self._send_with_auth(transfer, method, send)
        transfer.has_response = True
        try:
            yield response
        finally:
            _release(response)
            keep_alive = _KEEP_ALIVE_TIMEOUT.search(response.headers.get("Keep-Alive", ""))
            if keep_alive:
                seconds = int(keep_alive[1])
                self._stale_at = monotonic() + max(seconds - 1, seconds / 2)

    def discard_idle_connections(self) -> None:
        """Have the next request close the idle connections first. This method never blocks."""
        self._stale_at = 0

    def close(self) -> None:
        """Close the idle connections now, and each of the others when its request ends."""
        for pool in self._connection_pools():
            pool.close()

    def _connection_pools(self) -> list[urllib3.HTTPConnectionPool]:
        return [pool for each in list(self._managers.values()) for pool in internals.pools_of(each)]

    def _send_with_auth(
        self,
        transfer: Transfer,
        method: str,
        send: Callable[[str | None], tuple[urllib3.HTTPResponse, bool]],
    ) -> urllib3.HTTPResponse:
        """Call `send(token)`, renewing the token first if it is due, and again if it is refused."""
        auth = self._target.auth
        token = self.token
        may_renew = method != "DELETE" or auth.renews_for_delete
        if may_renew and auth.is_due(token):
            token = self._renew(transfer, token, None)
        response, is_same_origin = send(token)
        for renewals in range(_MAX_RENEWALS if may_renew else 0):
            if response.status not in (401, 403) or not is_same_origin:
                break
            challenge = Challenge.read(
                response.status, response.headers.get("WWW-Authenticate", "")
            )
            if not auth.should_renew(challenge, token, renewals):
                break
            refused = token
            try:
                token = self._renew(transfer, refused, challenge)
            except BaseException:
                _release(response)
                raise
            may_succeed = auth.repeats_with_same_token or (token and token != refused)
            is_allowed = self.repeats_for_another_user or auth.is_same_user(refused, token)
            if not (may_succeed and is_allowed):
                break
            _release(response)
            response, is_same_origin = send(token)
        return response

    def _renew(
        self, transfer: Transfer, stale: str | None, challenge: Challenge | None
    ) -> str | None:
        """Replace the token `stale`, unless another request has, and return the one to use."""
        auth = self._target.auth
        run_in_caller = transfer.run_in_caller
        asked_at = monotonic()

        def renew() -> None:
            may_prompt = run_in_caller is not None and not in_background_work.get()
            renewal = Renewal(
                self._target, stale, challenge, may_prompt, asked_at, lambda: not transfer.is_cut
            )
            # Requests that were refused together share one new token.
            with self._renewing:
                if self.token != stale or not (challenge or auth.is_due(self.token)):
                    return
                self.token = auth.renew(renewal)
                if (self.token or None) == (stale or None):
                    return
                self._previous_token = stale
                if not auth.is_same_user(stale, self.token):
                    # A cookie may say who the last token's user was.
                    self._cookies = None
                    self._on_new_token()

        with self._target.pauses.pause():
            if auth.runs_in_caller and run_in_caller is not None:
                run_in_caller(renew)
            else:
                renew()
        return self.token

    def _send_with_redirects(
        self,
        transfer: Transfer,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout: urllib3.Timeout,
        token: str | None,
    ) -> tuple[urllib3.HTTPResponse, bool]:
        """Return the last response, and whether no redirect has left the target's origin."""
        target_origin = origin(self._target.url)
        is_same_origin = True
        for count in range(1, self._max_requests + 1):
            url = without_credentials(url)
            is_same_origin = is_same_origin and origin(url) == target_origin
            if target_origin.scheme == "https" and origin(url).scheme != "https":
                raise OSError(f"it redirected from HTTPS to {without_secrets(url):.300}")
            response = cast(
                "urllib3.HTTPResponse",
                self._manager_for(url, is_same_origin).urlopen(
                    method,
                    url,
                    body=body,
                    headers=self._headers_for(url, headers, token, is_same_origin),
                    redirect=False,
                    retries=False,
                    timeout=timeout,
                    preload_content=False,
                ),
            )
            has_cookies = self._keeps_cookies and "Set-Cookie" in response.headers
            if has_cookies and is_same_origin and token == self.token:
                from mcpgreen.net.cookies import Cookies

                cookies = self._cookies = self._cookies or Cookies()
                cookies.store(url, response.headers)
            may_follow = count < self._max_requests
            location = _redirect_location(response, method, url) if may_follow else None
            if location is None:
                break
            _release(response)
            url = location
        transfer.url = url
        return response, is_same_origin

    def _headers_for(
        self, url: str, own: dict[str, str], token: str | None, is_same_origin: bool
    ) -> dict[str, str]:
        """Return a request's `own` headers and, for the target's origin only, the credentials."""
        layers: list[Mapping[str, str]] = [{"User-Agent": f"mcpgreen/{__version__}"}]
        if is_same_origin:
            login = urllib3.make_headers(basic_auth=_login_in(self._target.url))
            layers += [login, self._target.headers, headers_of(token)]
        # By the name in lower case, so that a later one replaces an earlier.
        sent = {name.lower(): (name, each[name]) for each in (*layers, own) for name in each}
        cookies = self._cookies
        stored = cookies.header_for(url) if cookies and is_same_origin else None
        if stored:
            given = f"{sent['cookie'][1]}; " if "cookie" in sent else ""
            sent["cookie"] = ("Cookie", given + stored)
        if not is_same_origin:
            sent.pop("mcp-session-id", None)
        return dict(sent.values())

    def _manager_for(self, url: str, is_same_origin: bool) -> urllib3.PoolManager:
        if self._proxy is None:
            self._proxy = proxy_for(self._target.url) or ""
        proxy = self._proxy if is_same_origin else proxy_for(url)
        uses_tls = any(str(each).lower().startswith("https:") for each in (url, proxy))
        key = (proxy, uses_tls, is_same_origin)
        if key not in self._managers:
            tls = self._target.tls_options(with_certificate=is_same_origin) if uses_tls else {}
            manager = _new_manager(proxy, maxsize=_POOL_SIZE, socket_options=_SOCKET_OPTIONS, **tls)
            internals.adapt_connections(manager, _set_current_socket)
            self._managers.setdefault(key, manager)
        return self._managers[key]


def _new_manager(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    parts = urlsplit(proxy)
    if not parts.scheme.startswith("socks"):
        login = urllib3.make_headers(proxy_basic_auth=_login_in(proxy))
        return urllib3.ProxyManager(without_credentials(proxy), proxy_headers=login, **options)
    if find_spec("socks") is None:
        raise OSError("the environment names a SOCKS proxy, which needs PySocks to be installed")
    from urllib3.contrib.socks import SOCKSProxyManager

    user, password = (part and unquote(part) for part in (parts.username, parts.password))
    return SOCKSProxyManager(without_credentials(proxy), user, password, **options)


def _redirect_location(response: urllib3.HTTPResponse, method: str, url: str) -> str | None:
    """Return where to repeat the request, if the response is a redirect that is safe to follow."""
    if not 300 <= response.status < 400 or "Location" not in response.headers:
        return None
    location = urljoin(url, response.headers["Location"])
    old, new = urlsplit(url), urlsplit(location)
    differs_by_a_slash = old.path != new.path and old.path.rstrip("/") == new.path.rstrip("/")
    loses_tls = (old.scheme, new.scheme) == ("https", "http")
    if differs_by_a_slash and loses_tls and old.hostname == new.hostname:
        # Behind a proxy that does the TLS, a server writes its own scheme and port.
        location = new._replace(scheme=old.scheme, netloc=old.netloc).geturl()
    # After a POST, 302 and 303 may mean that the work is done and its outcome lies elsewhere.
    followed_within_origin = (301, 302, 303) if method == "GET" else (301,)
    if response.status in followed_within_origin and origin(location) == origin(url):
        return location
    return location if response.status in (307, 308) else None


def _release(response: urllib3.HTTPResponse) -> None:
    """Give a response's connection back to the pool, closed if some of the body is unread."""
    if internals.has_no_body_left(response):
        response.drain_conn()
    elif not response.isclosed():
        response.close()
    response.release_conn()


def _login_in(url: str) -> str | None:
    """Return the `user:password` of a URL, if it has a user."""
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return f"{unquote(parts.username)}:{unquote(parts.password or '')}"


def cause_of(error: BaseException) -> str:
    """Say why a client's request failed, and which of its TLS options might help."""
    cause = root_cause(error)
    text = str(cause) or type(cause).__name__
    if isinstance(error, urllib3.exceptions.ProxyError):
        text = f"the proxy failed: {text}"
    for words, advice in _TLS_ADVICE.items():
        if words in text:
            return f"{text}. {advice}"
    return text


def root_cause(error: BaseException) -> BaseException:
    """Return the exception inside the layers that urllib3 puts around it."""
    if isinstance(error, OSError) and error.errno:
        return error
    for inner in (*error.args, error.__cause__):
        if isinstance(inner, Exception):
            return root_cause(inner)
    return error
