"""Keys that tell callers apart, so that what holds one caller's state is never lent to another.

A thread or a database connection is labelled with the key of the caller who last used it. Each
token has its own key, since two tokens of one user may be for two tenants. Work that is not a call,
such as the check of a token, names its key with `using_caller_key`.
"""

from __future__ import annotations

import contextlib
from contextvars import ContextVar

from mcpgreen.runtime.scope import current_scope, setting

_named_key: ContextVar[str | None] = ContextVar("mcpgreen.caller_key", default=None)


def hashed(secret: str) -> str:
    """Return what is kept in place of a token, or of an identity, which may show one."""
    # Most servers on stdio never need it, and it is slow to import.
    from hashlib import sha256

    return "*" + sha256(secret.encode("utf-8", "surrogatepass")).hexdigest()


def using_caller_key(key: str) -> contextlib.AbstractContextManager[None]:
    """Name the caller for whom the `around` hooks are about to run."""
    return setting(_named_key, key)


def current_caller_key() -> str | None:
    """Return the key that was named, or else the running call's. None if the caller is unknown."""
    key = _named_key.get()
    if key is not None:
        return key
    scope = current_scope.get()
    return None if scope is None else scope.caller_key
