"""On whose behalf code runs, so that what holds one caller's state is never lent to another.

A key stands for a caller. Each token has its own, since two tokens of one user may be for two
tenants. Work that is not a call, such as the check of a token, names its key with `on_behalf_of`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from mcpgreen.server.auth.principal import hashed

_key: ContextVar[str | None] = ContextVar("mcpgreen_on_behalf_of", default=None)


def key_of_token(authorization: str) -> str:
    """Return the key of whoever sends this Authorization header."""
    return hashed(authorization)


def key_of_caller(caller: Any, service: Any) -> str:
    """Return the key of a route's `caller`, which is None if nobody is named."""
    authorization = getattr(caller, "headers", {}).get("Authorization")
    if authorization:
        return key_of_token(authorization)
    # Two servers in one process may each call a site as a user of their own.
    return f"{id(service.scheduler)} {getattr(caller, 'identity', '')}"


@contextlib.contextmanager
def on_behalf_of(key: str) -> Iterator[None]:
    """Name the caller for whom the `around` hooks are about to run."""
    previous = _key.set(key)
    try:
        yield
    finally:
        _key.reset(previous)


def current_key(call: Any) -> str | None:
    """Return the key that was named, or else that of `call`. None if the caller is unknown."""
    key = _key.get()
    if key is None and call is not None:
        return key_of_caller(call.request.route.caller, call.service)
    return key
