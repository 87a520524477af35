"""Turns a bearer token into a caller, by the user's `verify_token`.

What a request is told when that fails is in `server/http/`.
"""

from __future__ import annotations

import inspect
from hashlib import sha256
from typing import Any, Callable

from mcpgreen.server.auth.principal import CallerWithPrincipal, Principal, user_of
from mcpgreen.server.auth.verifiers import Verifier, is_a_refusal

VerifyToken = Callable[[str], Any]

# A shorter token may be part of a name by chance, or be the name itself, as in a test.
_SHORTEST_SECRET = 20


def authenticate(
    caller: CallerWithPrincipal,
    token: str,
    verify: VerifyToken,
    environ: dict[str, Any],
    resource_url: str | None,
) -> bool:
    """Give `caller` the token's principal, and return whether the token is valid.

    Run it inside the `around` hooks, since reading a token's `user` may query the database.
    `environ` and `resource_url` are for `Verifier.verify_request`. Raises whatever `verify` does,
    unless that only means that the token is invalid.
    """
    try:
        if isinstance(verify, Verifier):
            principal = verify.verify_request(token, environ, resource_url)
        else:
            principal = verify(token)
    except Exception as error:
        if is_a_refusal(error):
            return False
        raise
    if type(principal) is not Principal and not _is_authenticated(principal):
        return False
    caller.set_principal(principal, sha256(token.encode()).hexdigest())
    # A principal may go by its token, as a REST framework `Token` does by its key. Only the
    # token's end is sought, since a prefix such as `sk_` may have been taken off.
    end = _normalize(token)[-_SHORTEST_SECRET:]
    account = caller.account
    if account is not None and len(end) == _SHORTEST_SECRET and end in _normalize(account.name):
        caller.account = account._replace(name="")
    return True


def _is_authenticated(principal: Any) -> bool:
    """An empty dict or QuerySet, AnonymousUser and an inactive user are all ways of saying no."""
    if inspect.isawaitable(principal) or getattr(principal, "is_authenticated", True) is False:
        return False
    if not getattr(user_of(principal), "is_active", True):
        return False
    # 0 is a good id.
    return type(principal) is int or bool(principal)


def _normalize(text: str) -> str:
    """Spell a UUID alike however it was written."""
    return text.lower().replace("-", "")
