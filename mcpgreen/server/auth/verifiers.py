"""What a `verify_token` may be besides a function, and which of its exceptions are refusals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mcpgreen.errors import MCPError

# By package, the classes with which a library says that a token is no good.
_REFUSALS = {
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
# Subclasses of those that tell of the server's own trouble.
_FAILURES = ("PyJWKClientConnectionError",)


class CannotVerify(MCPError):
    """Whoever could say if a token is good is out of reach."""


class Verifier:
    """A `verify_token` that knows who issues its tokens, or that needs to see the request."""

    # For the protected-resource metadata, where the options do not say.
    authorization_servers: Sequence[str] = ()
    resource_url: str | None = None

    def __call__(self, token: str) -> Any:
        """Return the token's principal, or None."""
        raise NotImplementedError

    def verify_request(self, token: str, environ: dict[str, Any], resource: str | None) -> Any:
        """Do the same for a request. `resource` is the endpoint's URL, if the operator gave it."""
        return self(token)


def is_a_refusal(error: Exception) -> bool:
    """Whether an exception is a library's way of refusing a token, and no crash."""
    kinds = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__]
    return not any(name in _FAILURES for _, name in kinds) and any(
        name in _REFUSALS.get(package, ()) for package, name in kinds
    )
