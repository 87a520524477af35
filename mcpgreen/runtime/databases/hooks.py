"""Hooks for the methods of a library that has no event for them."""

from __future__ import annotations

import functools
from typing import Any, Callable


def before_method(owner: type, name: str, hook: Callable[[Any], None]) -> None:
    """Have `hook(instance)` called before each call of a method."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        hook(self)
        return method(self, *args, **kwargs)

    setattr(owner, name, hooked)
