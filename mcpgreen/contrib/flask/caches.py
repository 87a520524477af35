"""Keeps our requests out of a Flask app's caches, so that no user is given another's response."""

from __future__ import annotations

import functools
from typing import Any

from werkzeug.wrappers import Response

from mcpgreen.contrib.site_api import bypassing, guard_backend


def forbid_caching(response: Any) -> Any:
    """Mark a response as not to be kept, for a cache in a hook or in WSGI middleware."""
    response.cache_control.private = True
    response.cache_control.no_store = True
    return response


def guard_caches(app: Any) -> None:
    """Have Flask-Caching's decorators stand aside for our requests, and its backends hide pages."""
    caches = app.extensions.get("cache")
    if isinstance(caches, dict):
        for cache, backend in caches.items():
            _guard_decorators(cache.__class__)
            guard_backend(backend.__class__, _is_page)


@functools.cache
def _guard_decorators(cache_class: Any) -> None:
    # This is what `cached` and `memoize` ask about their `unless`.
    original = cache_class._bypass_cache  # noqa: SLF001

    def bypass_cache(*args: Any, **kwargs: Any) -> Any:
        return bypassing.get() or original(*args, **kwargs)

    cache_class._bypass_cache = bypass_cache  # noqa: SLF001


def _is_page(key: Any, value: Any) -> bool:
    return isinstance(value, Response)
