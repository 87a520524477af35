"""Pooled HTTP on urllib3: tokens, cookies, redirects, and requests that can be cut short."""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable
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
_KEPT_SECONDS = re.compile(r"timeout=(\d{1,9})")
# With these the kernel notices, within 90 s, a peer that has vanished without a word.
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


class Transfer:
    """One request and its response, which another thread may cut short."""

    def __init__(self) -> None:
        self.is_cut = False
        self.has_response = False
        # Where the redirects led.
        self.url = ""
        # Runs a job in whoever waits for the request. None if it is made in the background.
        self.run_in_caller: Callable[[Callable[[], Any]], Any] | None = None
        self._lock = native.allocate_lock()
        self._socket: Any = None

    def cut(self) -> None:
        """Make whatever waits on the connection fail, now and from now on."""
        self.is_cut = True
        self.interrupt()

    def interrupt(self) -> None:
        """Make whatever waits on the connection fail. A further attempt may follow."""
        with self._lock:
            if self._socket is not None:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)

    def after_fork(self) -> None:
        """Let go of the connection without ending it, since the parent still uses it."""
        self.is_cut = True
        connected, self._socket, self._lock = self._socket, None, native.allocate_lock()
        if connected is not None and connected.fileno() >= 0:
            native.point_at_null(connected.fileno())

    def hold(self, connected: Any) -> None:
        """Note the socket in use, or None once another transfer may have it."""
        with self._lock:
            self._socket = connected
        if self.is_cut and connected is not None:
            self.cut()


_current_transfer: ContextVar[Transfer] = ContextVar("mcpgreen.transfer")


def _note_socket(connected: Any) -> None:
    if (transfer := _current_transfer.get(None)) is not None:
        transfer.hold(connected)


class HttpPool:
    """The connections to one server. Its methods block, and raise OSError or urllib3's errors."""

    def __init__(self, target: HttpTarget, on_new_token: Callable[[], Any] = lambda: None) -> None:
        self.token = target.auth.first_token
        self.follows_redirects = True
        # Made when the server first sets one.
        self.cookies: Cookies | None = None
        # Whether a refused request is made again with a token that may be another user's.
        self.repeats_for_anyone = True
        self._last_token: str | None = None
        self._target = target
        # The proxy for the server's own origin, once it has been looked up. "" is none.
        self._proxy: str | None = None
        self._on_new_token = on_new_token
        # By proxy, by whether TLS is used, and by whether the origin is the server's own.
        self._managers: dict[tuple[str | None, bool, bool], Any] = {}
        self._renewing = Mutex()
        # When the server is about to close the connection that was used last.
        self._stale_at = FOREVER

    def secrets(self) -> list[str]:
        """Return what must not be repeated in an error."""
        url, cookies = urlsplit(self._target.url), self.cookies
        logins = [_basic(self._target.url, "basic_auth"), _basic(self._proxy or "", "basic_auth")]
        sent = [self._target.headers, *logins, *map(headers_of, (self.token, self._last_token))]
        values = [value for headers in sent for value in headers.values()]
        values += [value.rpartition(" ")[2] for value in values]
        in_url = [url.query, url.password or ""]
        in_url += [pair.partition("=")[2] for pair in url.query.split("&")]
        return [*values, *in_url, *map(unquote, in_url), *(cookies.values() if cookies else ())]

    @contextlib.contextmanager
    def request(
        self,
        transfer: Transfer,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None = None,
        silence: float | None = None,
    ) -> Iterator[Any]:
        """Yield the response with its body unread. After a 401 or 403, retry with a new token.

        `silence` is how long a read may wait.
        """
        _current_transfer.set(transfer)
        if monotonic() > self._stale_at:
            # A request that crossed the server's close would fail, and could not be sent again.
            self._stale_at = FOREVER
            for pool in self._pools():
                internals.close_idle_connections(pool)
        timeout = urllib3.Timeout(connect=self._target.connect_timeout, read=silence)
        send = partial(self._follow, method, url, headers, body, timeout)
        transfer.has_response, auth, token = False, self._target.auth, self.token
        may_renew = method != "DELETE" or auth.renews_to_leave
        if may_renew and auth.is_due(token):
            token = self._renew(transfer, token, None)
        response, transfer.url, is_home = send(token)
        for renewals in range(_MAX_RENEWALS if may_renew else 0):
            if response.status not in (401, 403) or not is_home:
                break
            challenge = Challenge.read(
                response.status, response.headers.get("WWW-Authenticate", "")
            )
            if not auth.answers(challenge, token, renewals):
                break
            try:
                refused, token = token, self._renew(transfer, token, challenge)
            except BaseException:
                _release(response)
                raise
            may_help = auth.repeats_with_any or (token and token != refused)
            if not (may_help and (self.repeats_for_anyone or auth.is_same_user(refused, token))):
                break
            _release(response)
            response, transfer.url, is_home = send(token)
        transfer.has_response = True
        try:
            yield response
        finally:
            _release(response)
            if kept := _KEPT_SECONDS.search(response.headers.get("Keep-Alive", "")):
                self._stale_at = monotonic() + max(int(kept[1]) - 1, int(kept[1]) / 2)

    def distrust_idle(self) -> None:
        """Have the next request close the idle connections first. This method never blocks."""
        self._stale_at = 0

    def close(self) -> None:
        """Close the idle connections, and each other one when it is done with."""
        for pool in self._pools():
            pool.close()

    def _pools(self) -> list[Any]:
        return [pool for each in list(self._managers.values()) for pool in internals.pools_of(each)]

    def _renew(
        self, transfer: Transfer, stale: str | None, challenge: Challenge | None
    ) -> str | None:
        auth, run_in_caller = self._target.auth, transfer.run_in_caller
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
                self._last_token = stale
                if not auth.is_same_user(stale, self.token):
                    # A cookie may say who the last token's user was.
                    self.cookies = None
                    self._on_new_token()

        with self._target.pauses.pause():
            if auth.runs_in_caller and run_in_caller is not None:
                run_in_caller(renew)
            else:
                renew()
        return self.token

    def _follow(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout: Any,
        token: str | None,
    ) -> tuple[Any, str, bool]:
        """Follow redirects. Returns the response, its URL, and whether none left the origin."""
        home, is_home = origin(self._target.url), True
        for redirects in range(_MAX_REDIRECTS):
            url = without_credentials(url)
            is_home = is_home and origin(url) == home
            if home[0] == "https" and origin(url)[0] != "https":
                raise OSError(f"it redirected from HTTPS to {without_secrets(url):.300}")
            response = self._manager(url, is_home).urlopen(
                method,
                url,
                body=body,
                headers=self._headers(url, headers, token, is_home),
                redirect=False,
                retries=False,
                timeout=timeout,
                preload_content=False,
            )
            if is_home and "Set-Cookie" in response.headers and token == self.token:
                self._take_cookies(url, response.headers)
            moved_to = _redirect(response, method, url)
            if moved_to is None or not self.follows_redirects or redirects == _MAX_REDIRECTS - 1:
                break
            _release(response)
            url = moved_to
        return response, url, is_home

    def _headers(
        self, url: str, own: dict[str, str], token: str | None, is_home: bool
    ) -> dict[str, str]:
        given = [{"User-Agent": f"mcpgreen/{__version__}"}]
        if is_home:
            bearer = dict(headers_of(token))
            given += [_basic(self._target.url, "basic_auth"), dict(self._target.headers), bearer]
        # By the name in lower case, so that a later one replaces an earlier.
        sent = {name.lower(): (name, each[name]) for each in (*given, own) for name in each}
        if not is_home:
            sent.pop("mcp-session-id", None)
        elif (cookies := self.cookies) is not None and (stored := cookies.header_for(url)):
            sent["cookie"] = ("Cookie", "; ".join([*sent.get("cookie", ())[1:], stored]))
        return dict(sent.values())

    def _take_cookies(self, url: str, headers: Any) -> None:
        from mcpgreen.net.cookies import Cookies

        cookies = self.cookies = self.cookies or Cookies()
        cookies.take(url, headers)

    def _manager(self, url: str, is_home: bool) -> Any:
        if self._proxy is None:
            self._proxy = proxy_for(self._target.url) or ""
        proxy = (self._proxy or None) if is_home else proxy_for(url)
        is_secure = any(str(each).lower().startswith("https:") for each in (url, proxy))
        key = (proxy, is_secure, is_home)
        if key not in self._managers:
            tls = self._target.tls_options(with_certificate=is_home) if is_secure else {}
            manager = _new_manager(proxy, maxsize=_POOL_SIZE, socket_options=_SOCKET_OPTIONS, **tls)
            internals.adapt_connections(manager, _note_socket)
            self._managers.setdefault(key, manager)
        return self._managers[key]


def _new_manager(proxy: str | None, **options: Any) -> Any:
    if proxy is None:
        return urllib3.PoolManager(**options)
    parts, address = urlsplit(proxy), without_credentials(proxy)
    if not parts.scheme.startswith("socks"):
        login = _basic(proxy, "proxy_basic_auth")
        return urllib3.ProxyManager(address, proxy_headers=login, **options)
    if find_spec("socks") is None:
        raise OSError("the environment names a SOCKS proxy, which needs PySocks to be installed")
    from urllib3.contrib.socks import SOCKSProxyManager

    user, password = (part and unquote(part) for part in (parts.username, parts.password))
    return SOCKSProxyManager(address, user, password, **options)


def _redirect(response: Any, method: str, url: str) -> str | None:
    """Return where to repeat the request, if that is safe."""
    if not 300 <= response.status < 400 or "Location" not in response.headers:
        return None
    moved_to = urljoin(url, response.headers["Location"])
    here, there = urlsplit(url), urlsplit(moved_to)
    is_for_a_slash = here.path != there.path and here.path.rstrip("/") == there.path.rstrip("/")
    loses_tls = (here.scheme, there.scheme) == ("https", "http")
    if is_for_a_slash and loses_tls and here.hostname == there.hostname:
        # Behind a proxy that does the TLS, a server writes its own scheme and port.
        moved_to = there._replace(scheme=here.scheme, netloc=here.netloc).geturl()
    # After a POST, 302 and 303 may mean that the work is done and its outcome lies elsewhere.
    within_the_origin = (301, 302, 303) if method == "GET" else (301,)
    if response.status in within_the_origin and origin(moved_to) == origin(url):
        return str(moved_to)
    return moved_to if response.status in (307, 308) else None


def _release(response: Any) -> None:
    if internals.has_no_body_left(response):
        response.drain_conn()
    elif not response.isclosed():
        response.close()
    response.release_conn()


def _basic(url: str, option: str) -> dict[str, str]:
    parts = urlsplit(url)
    if parts.username is None:
        return {}
    login: Any = {option: f"{unquote(parts.username)}:{unquote(parts.password or '')}"}
    return urllib3.make_headers(**login)
