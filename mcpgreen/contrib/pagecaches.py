"""Keeps the requests that we make into a site out of its page caches, both ways.

A cache tells users apart by what their requests carry, and ours may carry nothing. So while one
runs, the site's cache backends neither store a page nor find one. All else that they hold, such as
a throttle's counts, is read, written and deleted as usual.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Callable

# Takes a key and its value.
IsPage = Callable[[Any, Any], bool]

_bypassing = ContextVar("mcpgreen_bypassing_page_caches", default=False)


@contextlib.contextmanager
def bypassing_page_caches() -> Iterator[None]:
    """Enclose one of our requests."""
    previous = _bypassing.set(True)
    try:
        yield
    finally:
        _bypassing.reset(previous)


def is_bypassing() -> bool:
    """Whether one of our requests is running."""
    return _bypassing.get()


@functools.cache
def guard_backend(backend: Any, is_page: IsPage) -> None:
    """Change a backend's class, so that it hides pages from our requests."""
    get = backend.get

    @functools.wraps(get)
    def get_unless_a_page(self: Any, key: Any, *arguments: Any, **options: Any) -> Any:
        value = get(self, key, *arguments, **options)
        if is_bypassing() and is_page(key, value):
            return arguments[0] if arguments else options.get("default")
        return value

    backend.get = get_unless_a_page
    backend.set = _unless_a_page(backend.set, is_page)
    backend.add = _unless_a_page(backend.add, is_page)


def _unless_a_page(store: Callable[..., Any], is_page: IsPage) -> Callable[..., Any]:
    @functools.wraps(store)
    def store_unless_a_page(
        self: Any, key: Any, value: Any, *arguments: Any, **options: Any
    ) -> Any:
        if is_bypassing() and is_page(key, value):
            return True
        return store(self, key, value, *arguments, **options)

    return store_unless_a_page
