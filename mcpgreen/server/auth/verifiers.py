"""The base class of our own `verify_token`s, and what the exceptions of any verifier mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mcpgreen.errors import MCPError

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

    def __call__(self, token: str) -> Any:
        """Return the token's principal, or None."""
        raise NotImplementedError

    def verify_request(self, token: str, environ: dict[str, Any], resource: str | None) -> Any:
        """Return the principal of the request with this WSGI `environ`, or None.

        `resource` is the endpoint's URL, if the operator gave it.
        """
        return self(token)


def is_a_refusal(error: Exception) -> bool:
    """Whether a verifier's exception means that the token is invalid (401), not a crash (500)."""
    kinds = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__]
    if any(name in _SERVER_ERRORS for _, name in kinds):
        return False
    return any(name in _INVALID_TOKEN_ERRORS.get(package, ()) for package, name in kinds)
