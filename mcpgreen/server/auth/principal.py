"""Reads a principal: whatever `verify_token` has returned, or the operator has named.

It may be a Principal, a string, a dict of claims, a site's user, a token that has a `user`, or a
pair of a user and a token. From any of them, these functions find:

    its identity    which binds sessions and tasks to it
    its account     the user behind it, for rate limits and the access log
    its scopes
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from mcpgreen.rpc.caller import Account, Caller
from mcpgreen.runtime.callerkeys import hashed

T = TypeVar("T")

# The attribute in which a user who is a principal keeps its Credential.
_CREDENTIAL = "mcpgreen_credential"


@dataclass(frozen=True)
class Principal:
    """A ready-made thing for `verify_token` to return. A string, a dict or a user also does."""

    subject: str
    scopes: Collection[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


class Credential(NamedTuple):
    """What a user's token allows. The user's own model may mean something else by `scopes`."""

    scopes: frozenset[str]
    # What a view should find in `request.auth`.
    token: Any = None
    # The site's authentication class that accepted the token, if any, and the URL it was sent to.
    accepted_by: type | None = None
    resource: str = ""
    # Whether the user may have given it to some other application, for some other purpose.
    lacks_audience: bool = False

    @staticmethod
    def of(principal: Any) -> Credential | None:
        """Return what came with the token of a principal who is one of a site's users."""
        found = getattr(principal, _CREDENTIAL, None)
        return found if isinstance(found, Credential) else None

    def attach_to(self, user: T) -> T:
        """Note on a user that it has come with this credential, and return the user."""
        setattr(user, _CREDENTIAL, self)
        return user

    def __repr__(self) -> str:
        return f"<Credential {sorted(self.scopes)}>"


class Identity(NamedTuple):
    """Stands for a principal that another process knows. `text` is its identity, or that hashed."""

    text: str


class CallerWithPrincipal(Caller):
    """A caller that can be given a principal, and compared with one, as for `to=`."""

    def set_principal(self, principal: Any, token: str = "") -> None:
        """Say who is calling. A principal that has no identity of its own goes by its token."""
        identity = identity_of(principal)
        self.principal = principal
        self.identity = identity or "#" + (token and hashed(token).removeprefix("*"))
        self.account = _account_of(principal, identity)

    def is_principal(self, principal: Any) -> bool:
        """Whether `principal` is this caller's, or has its identity or its user's."""
        identities = [self.identity]
        if self.account is not None:
            identities.append(self.account.identity)
        if isinstance(principal, Identity):
            identities += [hashed(each) for each in identities]
        return identity_of(principal) in identities or bool(self.principal == principal)


class NamedCaller(CallerWithPrincipal):
    """Stands in for the sender of an HTTP request, where a test or the operator says who calls."""

    def __init__(self, principal: Any, is_remote: bool) -> None:
        self.is_remote = is_remote
        self.set_principal(principal)


def identity_of(principal: Any) -> str | None:
    """Return a principal's name, which is the same for every token and process, or None.

    Its first character keeps the kinds apart: "/" for a subject, "@" for a subject with its issuer,
    and ":" for a model's row.
    """
    if _is_ready_made(principal):
        return f"/{principal.subject}"
    if isinstance(principal, Identity):
        return principal.text
    if isinstance(principal, (str, int)) and not isinstance(principal, bool):
        return f"/{principal}"
    subject = _field(principal, "subject", "sub")
    if subject is not None:
        issuer = _field(principal, "iss")
        return f"/{subject}" if issuer is None else f"@{issuer!r}/{subject}"
    key = getattr(principal, "pk", None)
    return None if key is None else _identity_of_row(principal, key)


def _account_of(principal: Any, identity: str | None) -> Account | None:
    """Return who is behind a principal, given its `identity_of`. It may query the database."""
    has_subject = _is_ready_made(principal) or _field(principal, "subject", "sub") is not None
    user = None if has_subject else user_of(principal)
    name = ""
    if user is not None:
        # Flask-Login's users have `get_id`, and Django's `get_username`.
        key = _text_from(user, "get_id")
        if key:
            return Account(identity_of(user) or _identity_of_row(user, key), key)
        identity = identity_of(user) or identity
        name = _text_from(user, "get_username")
    if identity is None:
        return None
    return Account(identity, name or (identity[1:] if identity[:1] in "/:" else identity))


def user_of(principal: Any) -> Any:
    """Return the site's user that a principal is or holds, or None if it is nobody's."""
    user = split_principal(principal)[0]
    # Not by truth: a method of that name would be true for everyone.
    is_anonymous = getattr(user, "is_anonymous", False) is True
    return user if hasattr(user, "is_authenticated") and not is_anonymous else None


def split_principal(principal: Any) -> tuple[Any, Any]:
    """Return the user and the token in a user, a token that has a `user`, or the pair of them."""
    if type(principal) is tuple and len(principal) == 2:
        return principal[0], principal[1]
    if not hasattr(principal, "is_authenticated") and hasattr(principal, "user"):
        return principal.user, principal
    credential = Credential.of(principal)
    return principal, credential and credential.token


def scopes_of(principal: Any) -> set[str]:
    """Return what a principal's `scopes`, `scope` or `scp` holds. A pair's are its token's."""
    if type(principal) is tuple and len(principal) == 2:
        principal = principal[1]
    scopes = _field(Credential.of(principal) or principal, "scopes", "scope", "scp") or ()
    return set(scopes.split() if isinstance(scopes, str) else scopes)


def _is_ready_made(principal: Any) -> bool:
    """Whether it is a plain Principal, whose fields need not be searched for."""
    return type(principal) is Principal and principal.subject is not None


def _text_from(user: Any, method: str) -> str:
    """Return what a user's method gives. A user who cannot say its name may still call."""
    try:
        return str(getattr(user, method)() or "")
    except Exception:
        return ""


def _identity_of_row(model: Any, key: Any) -> str:
    # A key is unique only within its model. `__class__` sees through Django's lazy user.
    return f":{model.__class__.__module__}.{model.__class__.__qualname__}/{key}"


def _field(principal: Any, *names: str) -> Any:
    """Return the first of these keys or attributes that the principal has, or None."""
    is_mapping = type(principal) is not Principal and isinstance(principal, Mapping)
    for name in names:
        value = principal.get(name) if is_mapping else getattr(principal, name, None)
        if value is not None:
            return value
    return None
