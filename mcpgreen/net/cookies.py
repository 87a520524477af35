"""The cookies of one origin, such as those by which a balancer keeps a session on one server.

The pool imports this only when a server sets a cookie, since `http.cookiejar` is slow to import.
"""

from __future__ import annotations

from collections.abc import Mapping
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.request import Request

from mcpgreen.runtime import native

# Servers refuse a longer header, so a jar that held more would break the client for good.
_MAX_BYTES = 8000


class Cookies:
    """A cookie jar of bounded size. Any thread may call any method."""

    def __init__(self) -> None:
        self._jar = CookieJar()
        self._lock = native.allocate_lock()

    def values(self) -> list[str]:
        """Return the cookies' values, which an error must not repeat."""
        with self._lock:
            return [cookie.value or "" for cookie in self._jar]

    def clear(self) -> None:
        """Forget every cookie."""
        with self._lock:
            self._jar.clear()

    def header_for(self, url: str) -> str | None:
        """Return the value of a request's Cookie header."""
        request = Request(url)
        with self._lock:
            self._jar.add_cookie_header(request)
        return request.get_header("Cookie")

    def store(self, url: str, headers: Mapping[str, str]) -> None:
        """Keep the cookies that a response sets. If they are too long, older ones go first."""
        # CookieJar wants a response of urllib's, and reads only its headers.
        response: Any = SimpleNamespace(info=lambda: headers)
        with self._lock:
            older = set(self._jar)
            self._jar.extract_cookies(response, Request(url))
            oldest_first = sorted(self._jar, key=lambda cookie: cookie not in older)
            size = 0
            for cookie in reversed(oldest_first):
                size += len(f"{cookie.name}={cookie.value}; {cookie.path}")
                if size > _MAX_BYTES:
                    self._jar.clear(cookie.domain, cookie.path, cookie.name)
