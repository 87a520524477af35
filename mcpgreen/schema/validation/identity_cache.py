"""A cache by the identity of JSON values, which lasts while one value is checked or converted.

Each member of a recursive union looks at the same children, so without it the work would double
with each level.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Callable, TypeVar

T = TypeVar("T")

current_cache: ContextVar[dict[Any, Any] | None] = ContextVar(
    "mcpgreen.identity_cache", default=None
)


def with_cache(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function. The cache lasts until the outermost of these calls returns."""
    if current_cache.get() is not None:
        return function(*arguments)
    token = current_cache.set({})
    try:
        return function(*arguments)
    finally:
        current_cache.reset(token)


def cached_by_identity(
    key: tuple[object, ...], compute: Callable[..., Any], *arguments: Any
) -> Any:
    """Call `compute`, or return what it gave earlier for the very same objects in `key`."""
    cache = current_cache.get()
    if cache is None:
        return with_cache(compute, *arguments)
    ids = tuple(map(id, key))
    if ids not in cache:
        # The objects are kept too, lest their ids be used again.
        cache[ids] = (compute(*arguments), key)
    return cache[ids][0]
