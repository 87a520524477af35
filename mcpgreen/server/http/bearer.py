"""The HTTP side of bearer tokens: the Authorization header, challenges, and the metadata.

`server/auth/verifiers.py` verifies a token. We never issue one.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from mcpgreen.errors import INTERNAL_ERROR
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.runtime.callerkeys import hashed
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.auth.principal import CallerWithPrincipal, scopes_of
from mcpgreen.server.auth.token_threads import run_token_check
from mcpgreen.server.auth.verifiers import CannotVerify, Verifier, VerifyToken, authenticate
from mcpgreen.server.core.service import Service
from mcpgreen.server.http.wsgi import Environ, Headers, HttpError

_METADATA_PATH = "/.well-known/oauth-protected-resource"
_CREDENTIAL_HEADERS = (
    "HTTP_AUTHORIZATION",
    "HTTP_PROXY_AUTHORIZATION",
    "HTTP_COOKIE",
    "HTTP_MCP_SESSION_ID",
)
# The headers that proxies, tunnels and CDNs add, as WSGI spells them.
_PROXY_HEADERS = frozenset(
    "HTTP_" + name.upper().replace("-", "_")
    for name in (
        "Forwarded",
        "Forwarded-For",
        "Via",
        "CDN-Loop",
        "X-Forwarded",
        "X-Forwarded-For",
        "X-Forwarded-Host",
        "X-Forwarded-Port",
        "X-Forwarded-Prefix",
        "X-Forwarded-Proto",
        "X-Forwarded-Protocol",
        "X-Forwarded-Scheme",
        "X-Forwarded-Server",
        "X-Forwarded-Ssl",
        "X-Original-Forwarded-For",
        "X-Original-For",
        "X-Originating-IP",
        "X-Real-IP",
        "X-Remote-Addr",
        "X-Remote-IP",
        "Client-IP",
        "X-Client-IP",
        "X-Cluster-Client-IP",
        "True-Client-IP",
        "CF-Connecting-IP",
        "Fastly-Client-IP",
        "Fly-Client-IP",
        "CloudFront-Viewer-Address",
        "X-Azure-ClientIP",
        "X-Envoy-External-Address",
    )
)


class HttpCaller(CallerWithPrincipal):
    """The sender of one HTTP request. It has no principal until its token has been verified."""

    is_http = True

    def __init__(self, environ: Environ) -> None:
        self.environ = environ
        self.headers = Headers(environ)
        self.address = environ.get("REMOTE_ADDR")
        self.is_multiprocess = bool(environ.get("wsgi.multiprocess"))

    def headers_without_credentials(self) -> Headers:
        return Headers({k: v for k, v in self.environ.items() if k not in _CREDENTIAL_HEADERS})


class ProtectedResource:
    """The endpoint as OAuth sees it: who may call, and where a client can get a token.

    The arguments are the options of `WsgiApp` that have the same names.
    """

    def __init__(
        self,
        verify_token: VerifyToken | None,
        required_scopes: Iterable[str],
        authorization_servers: Iterable[str],
        resource_url: str | None,
        allow_unauthenticated: bool,
    ) -> None:
        self.verify_token = verify_token
        self._scopes = _as_list(required_scopes)
        self._issuers = _as_list(authorization_servers)
        self._url = resource_url
        self._needs_hooks = True
        self._needs_thread = False
        if isinstance(verify_token, Verifier):
            self._needs_hooks = verify_token.needs_hooks
            self._needs_thread = verify_token.needs_thread
            self._issuers = self._issuers or list(verify_token.authorization_servers)
            self._url = resource_url or verify_token.resource_url
        # The specification has no metadata without an issuer.
        self._has_metadata = verify_token is not None and bool(self._issuers)
        self._allow_unauthenticated = allow_unauthenticated
        if inspect.iscoroutinefunction(verify_token):
            raise TypeError("verify_token is `async def`. Write it as a plain function.")
        if self._scopes and verify_token is None:
            raise ValueError("required_scopes needs verify_token.")

    def admit(self, caller: HttpCaller, service: Service) -> None:
        """Verify the caller's token and give the caller its principal, or raise HttpError."""
        environ = caller.environ
        verify = self.verify_token
        if verify is None:
            if self._allow_unauthenticated or _is_local(environ):
                return
            raise HttpError(
                403,
                "Serving beyond loopback, or through a proxy, needs verify_token, or "
                "allow_unauthenticated=True.",
            )
        scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise HttpError(401, "A bearer token is required.", self.challenge(environ))
        check = partial(authenticate, caller, token, verify, environ, self._url)
        try:
            if self._needs_hooks:
                caller_key = hashed(environ["HTTP_AUTHORIZATION"])
                is_valid = run_token_check(service, check, caller_key, self._needs_thread)
            else:
                is_valid = check()
        except CannotVerify:
            raise HttpError(503, "Tokens cannot be checked now.", {"Retry-After": "5"}) from None
        except Exception as error:
            text = f"Internal error (reference {service.report_failure('verify_token', error)})."
            raise HttpError(500, text, code=INTERNAL_ERROR) from None
        if not is_valid:
            raise HttpError(
                401, "The token is not valid.", self.challenge(environ, "invalid_token")
            )
        if self._scopes and not scopes_of(caller.principal).issuperset(self._scopes):
            raise HttpError(
                403,
                f"The token needs these scopes: {' '.join(self._scopes)}.",
                self.challenge(environ, "insufficient_scope"),
            )
        caller.has_required_scopes = bool(self._scopes)

    def challenge(
        self, environ: Environ, error: str | None = None, more_scopes: Iterable[str] = ()
    ) -> dict[str, str]:
        """Return the headers of a 401 or a 403. They ask for the required scopes, and any more."""
        fields = drop_none(
            error=error,
            scope=" ".join(dict.fromkeys([*self._scopes, *more_scopes])) or None,
            resource_metadata=self._metadata_url(environ) if self._has_metadata else None,
        )
        text = ", ".join(f'{name}="{value}"' for name, value in fields.items()) or 'realm="mcp"'
        return {"WWW-Authenticate": f"Bearer {text}"}

    def metadata_paths(self, endpoint: str) -> set[str]:
        """Return the paths at which a client may look for the metadata of an endpoint's path."""
        paths = {endpoint + _METADATA_PATH}
        if self.verify_token is not None:
            paths.add(_METADATA_PATH + endpoint.rstrip("/"))
        if self._has_metadata and self._url:
            public = unquote(urlsplit(self._url).path).rstrip("/")
            paths.update((_METADATA_PATH + public, public + _METADATA_PATH))
        return paths

    def metadata(self, environ: Environ) -> Json:
        """Answer a request for a document under `/.well-known/`, or raise HttpError."""
        path = environ["PATH_INFO"]
        if _METADATA_PATH in path and self._has_metadata:
            endpoint = environ.get("SCRIPT_NAME", "") + path.replace(_METADATA_PATH, "")
            return drop_none(
                resource=self._url or _site_of(environ) + quote(endpoint, encoding="latin-1"),
                authorization_servers=self._issuers,
                scopes_supported=self._scopes or None,
                bearer_methods_supported=["header"],
            )
        if _METADATA_PATH in path and self.verify_token is not None:
            report_once("A client cannot find where to sign in. Give authorization_servers.")
        raise HttpError(404, "There is no such document.")

    def _metadata_url(self, environ: Environ) -> str:
        mount_point = environ.get("SCRIPT_NAME", "")
        path = (mount_point + environ.get("PATH_INFO", "")).rstrip("/")
        if self._url:
            url = urlsplit(self._url)
            site = f"{url.scheme}://{url.netloc}"
            public = url.path.rstrip("/")
        else:
            site = _site_of(environ)
            public = quote(path, encoding="latin-1")
        if mount_point or (public and unquote(public) != path):
            # A dispatcher or a proxy has changed the path, and passes on only what is under it.
            return site + public + _METADATA_PATH
        return site + _METADATA_PATH + public


def _is_local(environ: Environ) -> bool:
    """Whether a request began on this machine. A proxy here has a local address, and says so."""
    # A Unix socket has no address.
    return is_loopback(environ.get("REMOTE_ADDR") or "::1") and _PROXY_HEADERS.isdisjoint(environ)


def _as_list(words: Iterable[str]) -> list[str]:
    return words.split() if isinstance(words, str) else list(words)


def _site_of(environ: Environ) -> str:
    """Return the scheme and the host by which the client has reached us."""
    host = quote(environ.get("HTTP_HOST", ""), safe=":[]", encoding="latin-1")
    return f"{environ.get('wsgi.url_scheme', 'http')}://{host}"
