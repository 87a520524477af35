"""Single requests on the standard library, for what must work without the `http` extra.

An OpenAPI tool's requests go this way, so that serving an API needs only the base install. Nothing
is kept between them, so no caller can get another's cookies, and no redirect is followed.
"""

from __future__ import annotations

import contextlib
import http.client
import urllib.request
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mcpgreen.net.proxies import proxy_for
from mcpgreen.protocol.framing import read_up_to
from mcpgreen.runtime.internals import tls_context_of

_READ_SIZE = 65_536


class RawResponse(NamedTuple):
    """A response as it came. Its body is OVERSIZE if it passed the limit."""

    status: int
    headers: Iterable[tuple[str, str]]
    body: bytes


class NoResponse(Exception):
    """A request got no whole response. The message ends a sentence about the server."""

    def __init__(self, fault: str, was_sent: bool) -> None:
        super().__init__(fault)
        self.was_sent = was_sent


class _NoRedirects(urllib.request.HTTPErrorProcessor):
    """Gives every response as it is. A redirect could take the headers to another host."""

    def http_response(self, request: object, response: Any) -> Any:
        return response

    https_response = http_response


class SingleRequests:
    """Sends requests to one origin. `timeout` is for connecting and for each read."""

    def __init__(self, url: str, timeout: float | None) -> None:
        self._timeout = timeout
        # ALL_PROXY often names a SOCKS proxy, which urllib cannot use.
        proxy = proxy_for(url, uses_all_proxy=False)
        # For a proxy that is not the environment's, urllib would ask macOS which hosts go round it.
        self._system_proxy = None if urllib.request.getproxies_environment() else proxy
        proxies = {urlsplit(url).scheme: proxy} if proxy and not self._system_proxy else {}
        handlers = [_NoRedirects(), urllib.request.ProxyHandler(proxies)]
        if urlsplit(url).scheme == "https":
            # Before Python 3.12, each connection would load the certificates again.
            context = tls_context_of(http.client.HTTPSConnection("localhost"))
            handlers.append(urllib.request.HTTPSHandler(context=context))
        self._opener = urllib.request.build_opener(*handlers)
        self._opener.addheaders = [("User-Agent", "mcpgreen")]

    def send(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, limit: int
    ) -> RawResponse:
        """Make a request, and read at most `limit` bytes of its response. Raises NoResponse."""
        request = urllib.request.Request(url, body, headers, method=method)
        if self._system_proxy:
            request.set_proxy(urlsplit(self._system_proxy).netloc, "http")
        try:
            with contextlib.closing(self._opener.open(request, timeout=self._timeout)) as response:
                data = read_up_to(iter(partial(response.read, _READ_SIZE), b""), limit)
        except http.client.IncompleteRead:
            raise NoResponse("cut its response short", was_sent=True) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            # The words of any other error may quote the server, which may repeat a secret.
            reason = cause if isinstance(cause, OSError) else type(cause).__name__
            # urllib wraps only what fails before the request has all been sent.
            was_sent = not isinstance(error, urllib.error.URLError)
            raise NoResponse(f"did not answer: {reason}", was_sent) from None
        return RawResponse(response.status, response.headers.items(), data)
