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
    subject = _first(principal, "subject", "sub", "pk", "id")
    if subject is None:
        return None
    issuer = _first(principal, "iss")
    return f"/{subject}" if issuer is None else f"@{issuer!r}/{subject}"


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
