"""Keeps the requests that we make into a site out of its page caches, both ways.

A cache tells users apart by what their requests carry, and ours may carry nothing. So while one
runs, the site's cache backends neither store a page nor find one. All else that they hold, such as
a throttle's counts, is read, written and deleted as usual.
"""

from __future__ import annotations

import functools
import secrets
from contextvars import ContextVar
from typing import Any, Callable

# Takes a cache's key and its value, and says whether that value is a page.
IsPage = Callable[[Any, Any], bool]

# Whoever sends one of our requests sets this while it runs.
bypassing = ContextVar("mcpgreen_bypassing_page_caches", default=False)


def add_random_cookie(environ: dict[str, Any], name: str) -> None:
    """Give a request a cookie that no other has, for a cache that the site has made itself.

    Whatever the site keeps by that cookie is then kept for nobody else.
    """
    cookies = environ.get("HTTP_COOKIE", "")
    added = f"{name}={secrets.token_hex(16)}"
    environ["HTTP_COOKIE"] = f"{cookies}; {added}" if cookies else added


@functools.cache
def guard_backend(backend: Any, is_page: IsPage) -> None:
    """Patch the class of a cache backend, once, so that it hides pages from our requests."""
    get = backend.get

    @functools.wraps(get)
    def get_unless_a_page(self: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        value = get(self, key, *args, **kwargs)
        if bypassing.get() and is_page(key, value):
            return args[0] if args else kwargs.get("default")
        return value

    backend.get = get_unless_a_page
    backend.set = _skipping_pages(backend.set, is_page)
    backend.add = _skipping_pages(backend.add, is_page)


def _skipping_pages(store: Callable[..., Any], is_page: IsPage) -> Callable[..., Any]:
    @functools.wraps(store)
    def store_unless_a_page(self: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if bypassing.get() and is_page(key, value):
            return True
        return store(self, key, value, *args, **kwargs)

    return store_unless_a_page
