"""Remembers what was worked out for each part of a value, while that value is being checked.

Each member of a recursive union looks at the same children. Without a memory, the work would
double with each level.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

# A key holds ids, so each entry also holds the objects, lest their ids be used again.
Memo = dict[tuple[Any, ...], tuple[Any, ...]]

_current: ContextVar[Memo | None] = ContextVar("mcpgreen.memo", default=None)


@contextlib.contextmanager
def shared_memo() -> Iterator[Memo]:
    """Give the memo of the enclosing `with`, or a new one that lasts until this one ends."""
    memo = _current.get()
    if memo is not None:
        yield memo
        return
    memo = {}
    token = _current.set(memo)
    try:
        yield memo
    finally:
        _current.reset(token)
