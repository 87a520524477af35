"""Turns a bearer token into a caller, by the user's `verify_token` or by one of our own.

What a request is told when that fails is in `server/http/`.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, Callable

from mcpgreen.errors import MCPError
from mcpgreen.server.auth.principal import CallerWithPrincipal, Principal, user_of

VerifyToken = Callable[[str], Any]

# A shorter token may be part of a name by chance, or be the name itself, as in a test.
_SHORTEST_SECRET = 20
# By package, the classes with which a library says that a token is invalid. They are known by
# name, so that no library need be imported.
_INVALID_TOKEN_ERRORS = {
    "jwt": ("InvalidTokenError", "PyJWKClientError"),
    "jose": ("JWTError", "JWSError"),
    "authlib": ("JoseError", "InvalidTokenError"),
    "joserfc": ("JoseError",),
    "jwcrypto": ("JWException",),
    "itsdangerous": ("BadData",),
    "django": ("BadSignature", "ObjectDoesNotExist", "PermissionDenied"),
    "rest_framework": ("AuthenticationFailed", "NotAuthenticated", "PermissionDenied"),
    "rest_framework_simplejwt": ("TokenError", "TokenBackendError"),
    "werkzeug": ("Unauthorized", "Forbidden"),
}
# Subclasses of those, which mean that the server has failed, and say nothing of the token.
_SERVER_ERRORS = ("PyJWKClientConnectionError",)


class CannotVerify(MCPError):
    """A token cannot be checked now, as when its issuer is down. The request gets a 503."""


class Verifier:
    """A `verify_token` that knows who issues its tokens, or that needs to see the request."""

    # For the protected-resource metadata, where the options do not say.
    authorization_servers: Sequence[str] = ()
    resource_url: str | None = None
    # Whether to run it on a thread, as its queries would hold up the hub.
    needs_thread = False

    @property
    def needs_hooks(self) -> bool:
        """Whether it may run the user's code, which expects to be inside the `around` hooks."""
        return True

    def __call__(self, token: str) -> Any:
        """Return the token's principal, or None."""
        raise NotImplementedError

    def verify_request(self, token: str, environ: dict[str, Any], resource: str | None) -> Any:
        """Return the principal of the request with this WSGI `environ`, or None.

        `resource` is the endpoint's URL, if the operator gave it.
        """
        return self(token)


def is_invalid_token_error(error: Exception) -> bool:
    """Whether a verifier's exception means that the token is invalid (401), not a crash (500)."""
    kinds = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__]
    if any(name in _SERVER_ERRORS for _, name in kinds):
        return False
    return any(name in _INVALID_TOKEN_ERRORS.get(package, ()) for package, name in kinds)


def authenticate(
    caller: CallerWithPrincipal,
    token: str,
    verify: VerifyToken,
    environ: dict[str, Any],
    resource_url: str | None,
) -> bool:
    """Give `caller` the token's principal, and return whether the token is valid.

    Run it inside the `around` hooks if it `needs_hooks`: reading a `user` may query the database.
    `environ` and `resource_url` are for `Verifier.verify_request`. Raises whatever `verify` does,
    unless that only means that the token is invalid.
    """
    try:
        if isinstance(verify, Verifier):
            principal = verify.verify_request(token, environ, resource_url)
        else:
            principal = verify(token)
    except Exception as error:
        if is_invalid_token_error(error):
            return False
        raise
    if type(principal) is not Principal and not _is_authenticated(principal):
        return False
    caller.set_principal(principal, token)
    # A principal may go by its token, as a REST framework `Token` does by its key. Only the
    # token's end is sought, since a prefix such as `sk_` may have been taken off.
    account = caller.account
    if account is not None and len(account.name) >= _SHORTEST_SECRET:
        end = _normalize(token)[-_SHORTEST_SECRET:]
        if len(end) == _SHORTEST_SECRET and end in _normalize(account.name):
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
