"""Who is calling over HTTP."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Principal:
    """A ready-made thing for `verify_token` to return. A string, a dict or a user also does."""

    subject: str
    scopes: Collection[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


def identity_of(principal: Any) -> str | None:
    """Return a name for a principal that holds across tokens and workers, if it has one."""
    if isinstance(principal, (str, int)) and not isinstance(principal, bool):
        return f"/{principal}"
    if (subject := _first(principal, "subject", "sub")) is not None:
        issuer = _first(principal, "iss")
        return f"/{subject}" if issuer is None else f"@{issuer!r}/{subject}"
    # A key is unique only within its model. `__class__` sees through Django's lazy user.
    if (key := getattr(principal, "pk", None)) is not None:
        return f":{principal.__class__.__module__}.{principal.__class__.__qualname__}/{key}"
    return None


def scopes_of(principal: Any) -> set[str]:
    """Return what a principal's `scopes` or `scope` holds."""
    scopes = _first(principal, "scopes", "scope") or ()
    return set(scopes.split() if isinstance(scopes, str) else scopes)


def _first(principal: Any, *names: str) -> Any:
    for name in names:
        is_mapping = isinstance(principal, Mapping)
        value = principal.get(name) if is_mapping else getattr(principal, name, None)
        if value is not None:
            return value
    return None
