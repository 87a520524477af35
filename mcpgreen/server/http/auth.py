"""Bearer tokens. They are verified here, and issued somewhere else."""

from __future__ import annotations

import inspect
import ipaddress
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Callable
from urllib.parse import quote, unquote, urlsplit

from mcpgreen.errors import INTERNAL_ERROR
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.server.auth.principal import (
    CallerWithPrincipal,
    Principal,
    account_of,
    identity_of,
    scopes_of,
    user_of,
)
from mcpgreen.server.auth.verifiers import CannotVerify, Verifier, is_a_refusal
from mcpgreen.server.core.callerkeys import hashed
from mcpgreen.server.core.service import Service
from mcpgreen.server.http.environ import Environ, Headers
from mcpgreen.server.http.refusal import Refusal

METADATA_PATH = "/.well-known/oauth-protected-resource"
# A shorter token may be part of a name by chance, or be the name itself, as in a test.
_SHORTEST_SECRET = 20
# The headers that proxies, tunnels and CDNs add, as WSGI spells them.
_PROXY_HEADERS = frozenset(
    "HTTP_" + name.upper().replace("-", "_")
    for name in (
        *("Forwarded", "Forwarded-For", "Via", "CDN-Loop", "X-Forwarded", "X-Forwarded-For"),
        *("X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Proto"),
        *("X-Forwarded-Protocol", "X-Forwarded-Scheme", "X-Forwarded-Server", "X-Forwarded-Ssl"),
        *("X-Original-Forwarded-For", "X-Original-For", "X-Originating-IP", "X-Real-IP"),
        *("X-Remote-Addr", "X-Remote-IP", "Client-IP", "X-Client-IP", "X-Cluster-Client-IP"),
        *("True-Client-IP", "CF-Connecting-IP", "Fastly-Client-IP", "Fly-Client-IP"),
        *("CloudFront-Viewer-Address", "X-Azure-ClientIP", "X-Envoy-External-Address"),
    )
)


class HttpCaller(CallerWithPrincipal):
    """The sender of one HTTP request."""

    is_http = True
    headers: Headers

    def __init__(self, environ: Environ, principal: Any = None, identity: str = "") -> None:
        self.environ = environ
        self.headers = Headers(environ)
        self.principal = principal
        self.identity = identity
        self.address = environ.get("REMOTE_ADDR")
        self.is_multiprocess = bool(environ.get("wsgi.multiprocess"))

    def headers_without_credentials(self) -> Headers:
        return self.headers.without_credentials()


class Auth:
    """Turns a request into a Caller, or refuses it."""

    def __init__(
        self,
        verify_token: Callable[[str], Any] | None,
        required_scopes: Iterable[str],
        authorization_servers: Iterable[str],
        resource_url: str | None,
        allow_unauthenticated: bool,
    ) -> None:
        self.verify_token = verify_token
        self._scopes = _listed(required_scopes)
        self._issuers = _listed(authorization_servers)
        self.resource_url = resource_url
        if isinstance(verify_token, Verifier):
            self._issuers = self._issuers or list(verify_token.authorization_servers)
            self.resource_url = resource_url or verify_token.resource_url
        # The specification has no metadata without an issuer.
        self.has_metadata = verify_token is not None and bool(self._issuers)
        self._allow_unauthenticated = allow_unauthenticated
        if inspect.iscoroutinefunction(verify_token):
            raise TypeError("verify_token is `async def`. Write it as a plain function.")
        if self._scopes and verify_token is None:
            raise ValueError("required_scopes needs verify_token.")

    def identify(self, environ: Environ, service: Service) -> HttpCaller:
        """Return who is calling, or raise Refusal."""
        verify = self.verify_token
        if verify is None:
            if self._allow_unauthenticated or _is_local(environ):
                return HttpCaller(environ)
            raise Refusal(
                403,
                "Serving beyond loopback, or through a proxy, needs verify_token, or "
                "allow_unauthenticated=True.",
            )
        scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise self._challenge(environ, 401, None, "A bearer token is required.")
        try:
            caller = service.run_outside_a_call(
                lambda: self._look_up(verify, token, environ), hashed(environ["HTTP_AUTHORIZATION"])
            )
        except CannotVerify:
            raise Refusal(503, "Tokens cannot be checked now.", {"Retry-After": "5"}) from None
        except Exception as error:
            text = f"Internal error (reference {service.report_failure('verify_token', error)})."
            raise Refusal(500, text, code=INTERNAL_ERROR) from None
        if caller is None:
            raise self._challenge(environ, 401, "invalid_token", "The token is not valid.")
        if self._scopes and not scopes_of(caller.principal).issuperset(self._scopes):
            text = f"The token needs these scopes: {' '.join(self._scopes)}."
            raise self._challenge(environ, 403, "insufficient_scope", text)
        caller.has_required_scopes = bool(self._scopes)
        return caller

    def metadata(self, environ: Environ, path: str) -> Json:
        """Return the protected-resource metadata of the endpoint at `path`."""
        return drop_none(
            resource=self.resource_url or _site(environ) + quote(path, encoding="latin-1"),
            authorization_servers=self._issuers,
            scopes_supported=self._scopes or None,
            bearer_methods_supported=["header"],
        )

    def step_up(self, environ: Environ, scopes: Iterable[str]) -> dict[str, str]:
        """Return the headers of a 403 for a request that needs these scopes too."""
        return self._headers(environ, "insufficient_scope", scopes)

    def _look_up(
        self, verify: Callable[[str], Any], token: str, environ: Environ
    ) -> HttpCaller | None:
        """Reading a token's `user` may query the database, so this runs in the `around` hooks."""
        principal = self._verify(verify, token, environ)
        if type(principal) is not Principal and not _is_somebody(principal):
            return None
        identity = identity_of(principal)
        caller = HttpCaller(
            environ, principal, identity or "#" + sha256(token.encode()).hexdigest()
        )
        account = caller.account = account_of(principal, identity)
        # A principal may go by its token, as a REST framework `Token` does by its key. Only the
        # token's end is sought, since a prefix such as `sk_` may have been taken off.
        end = _plainly(token)[-_SHORTEST_SECRET:]
        if len(end) == _SHORTEST_SECRET and account is not None and end in _plainly(account.name):
            caller.account = account._replace(name="")
        return caller

    def _verify(self, verify: Callable[[str], Any], token: str, environ: Environ) -> Any:
        try:
            if isinstance(verify, Verifier):
                return verify.verify_request(token, environ, self.resource_url)
            return verify(token)
        except Exception as error:
            if is_a_refusal(error):
                return None
            raise

    def _challenge(self, environ: Environ, status: int, error: str | None, text: str) -> Refusal:
        return Refusal(status, text, self._headers(environ, error, ()))

    def _headers(
        self, environ: Environ, error: str | None, scopes: Iterable[str]
    ) -> dict[str, str]:
        fields = drop_none(
            error=error,
            scope=" ".join(dict.fromkeys([*self._scopes, *scopes])) or None,
            resource_metadata=self._pointer(environ) if self.has_metadata else None,
        )
        challenge = ", ".join(f'{k}="{v}"' for k, v in (fields or {"realm": "mcp"}).items())
        return {"WWW-Authenticate": f"Bearer {challenge}"}

    def _pointer(self, environ: Environ) -> str:
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        url = urlsplit(self.metadata(environ, path)["resource"])
        site, public = f"{url.scheme}://{url.netloc}", url.path.rstrip("/")
        if environ.get("SCRIPT_NAME") or (public and unquote(public) != path.rstrip("/")):
            # A dispatcher or a proxy has changed the path, and passes on only what is under it.
            return site + public + METADATA_PATH
        return site + METADATA_PATH + public


def _is_local(environ: Environ) -> bool:
    """Whether a request began on this machine. A proxy here has a local address, and says so."""
    # A Unix socket has no address.
    return is_loopback(environ.get("REMOTE_ADDR") or "::1") and _PROXY_HEADERS.isdisjoint(environ)


def _is_somebody(principal: Any) -> bool:
    """An empty dict or QuerySet, AnonymousUser and an inactive user are all ways of saying no."""
    if inspect.isawaitable(principal) or getattr(principal, "is_authenticated", True) is False:
        return False
    if not getattr(user_of(principal), "is_active", True):
        return False
    return type(principal) is int or bool(principal)


def _plainly(text: str) -> str:
    """Spell a UUID alike however it was written."""
    return text.lower().replace("-", "")


def _listed(given: Iterable[str]) -> list[str]:
    return given.split() if isinstance(given, str) else list(given)


def _is_ipv6(host: str) -> bool:
    found = re.fullmatch(r"\[([0-9A-Fa-f:.]+)\](:[0-9]*)?", host)
    try:
        return found is not None and ipaddress.ip_address(found[1]).version == 6
    except ValueError:
        return False


def _site(environ: Environ) -> str:
    given = environ.get("HTTP_HOST", "")
    # Brackets that hold no address would make the URL unreadable.
    host = quote(given, safe=":[]" if _is_ipv6(given) else ":", encoding="latin-1")
    return f"{environ.get('wsgi.url_scheme', 'http')}://{host}"
