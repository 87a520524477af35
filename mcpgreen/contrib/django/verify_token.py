"""The `verify_token` of `--django-auth`: checks a bearer token as the site would, for its user."""

from __future__ import annotations

import copy
import io
from typing import Any, Callable

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import (
    DisallowedHost,
    FieldError,
    MultipleObjectsReturned,
    ObjectDoesNotExist,
    ValidationError,
)
from django.core.handlers.wsgi import WSGIRequest
from django.db.models import Model

from mcpgreen.contrib.django.callers import require_users
from mcpgreen.contrib.django.threads import needs_threads
from mcpgreen.contrib.django.token_classes import (
    identify,
    is_oauth_toolkit,
    request_with_token,
    token_classes,
)
from mcpgreen.errors import ConfigError
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.patching.apply import patch_for_threads
from mcpgreen.runtime.versions import require_version
from mcpgreen.server.auth.principal import Principal
from mcpgreen.server.seam import Credential, Verifier, scopes_of

# All that a token class is shown of a request, so that no cookie or other header signs anyone in.
_SHOWN_KEYS = (
    "HTTP_HOST",
    "HTTP_USER_AGENT",
    "HTTP_X_FORWARDED_FOR",
    "HTTP_X_FORWARDED_HOST",
    "HTTP_X_REAL_IP",
    "PATH_INFO",
    "REMOTE_ADDR",
    "SCRIPT_NAME",
    "SERVER_NAME",
    "SERVER_PORT",
    "wsgi.url_scheme",
)
_NO_REQUEST = {"SERVER_NAME": "localhost", "SERVER_PORT": "80", "wsgi.url_scheme": "http"}


class SiteVerifier(Verifier):
    """Accepts the site's own tokens, and JWTs that name its users. The principal is the user.

    The arguments are those of `mcpgreen.contrib.django.verifier`. Raises ConfigError if the site
    has no users, or no kind of token.
    """

    def __init__(
        self,
        jwt: Callable[[str], Principal | None] | None,
        claim: str,
        field: str | None,
        audience: str | None,
        thread: bool | None,
    ) -> None:
        require_users()
        require_version("rest_framework")
        self._jwt = jwt
        self._claim = claim
        self._field = field or get_user_model().USERNAME_FIELD
        try:
            get_user_model()._default_manager.values(self._field)
        except FieldError:
            raise ConfigError(f"The site's users have no field {self._field!r}.") from None
        self._has_toolkit = apps.is_installed("oauth2_provider")
        uses_drf = hasattr(settings, "REST_FRAMEWORK") or any(
            app.name.startswith(("rest_framework", "knox")) for app in apps.get_app_configs()
        )
        self._classes = token_classes() if uses_drf else []
        if not (jwt or self._classes or self._has_toolkit):
            raise ConfigError(
                "The site has no tokens of its own: no token class of Django REST framework, and "
                "no django-oauth-toolkit. Basic, session and remote-user sign-ins do not count. "
                "To check other tokens with a function of your own, give --verify-token."
            )
        toolkit = getattr(settings, "OAUTH2_PROVIDER", {}) if self._has_toolkit else {}
        issuers = [*getattr(jwt, "authorization_servers", ()), toolkit.get("OIDC_ISS_ENDPOINT")]
        self.authorization_servers = list(filter(None, issuers))
        self.resource_url = audience or getattr(jwt, "resource_url", None)
        if thread is None:
            is_all_ours = jwt is None or (isinstance(jwt, Verifier) and not jwt.needs_hooks)
            # Some classes write, to renew a token.
            thread = is_all_ours and needs_threads(may_write=True)
        self.needs_thread = thread
        if thread:
            patch_for_threads(find_old_objects=True)

    def __call__(self, token: str) -> Any:
        # With no URL to go by, a token that is for one resource alone is refused.
        return self.verify_request(token, _NO_REQUEST, self.resource_url or "urn:unknown")

    def verify_request(self, token: str, environ: dict[str, Any], resource: str | None) -> Any:
        if not (token.isascii() and token.isprintable()):
            # Some classes crash on these.
            return None
        request = _bare_request(environ)
        try:
            resource = resource or request.build_absolute_uri()
        except DisallowedHost:
            report_once("A request's Host is not in Django's ALLOWED_HOSTS. Give resource_url.")
            resource = "urn:unknown"
        user, credential = self._verify_own(request, token, resource) or self._verify_jwt(token)
        if not (getattr(user, "is_authenticated", False) and getattr(user, "is_active", False)):
            return None
        # The class may keep the object, and give it again for another token.
        user = _copy_user(user)
        if credential is not None:
            credential.attach_to(user)
        return user

    def _verify_own(self, request: Any, token: str, resource: str) -> tuple[Any, Credential] | None:
        """Return the user and the credential of one of the site's own tokens, or else None."""
        for kind in self._classes:
            found = identify(kind, request, token, resource)
            if found is not None:
                return found[0], _credential(found[1], kind, resource, is_oauth_toolkit(kind))
        # If one of those classes is the toolkit's, it has refused the token already.
        if self._has_toolkit and not any(map(is_oauth_toolkit, self._classes)):
            from oauth2_provider.oauth2_backends import get_oauthlib_core

            copied = request_with_token(request, f"Bearer {token}", resource)
            is_valid, checked = get_oauthlib_core().verify_request(copied, scopes=[])
            if is_valid:
                stored = checked.access_token
                return checked.user, _credential(stored, type(stored), resource, is_oauth=True)
        return None

    def _verify_jwt(self, token: str) -> tuple[Any, Credential | None]:
        """Return the user whom a JWT names, and its credential. Both are None if it is refused."""
        principal = None if self._jwt is None else self._jwt(token)
        if principal is None:
            return None, None
        claims = principal.claims or {"sub": principal.subject}
        value = claims.get(self._claim)
        # A program's token has no sub, or has its client there, and that is no user.
        is_program = claims.get("sub", "") == claims.get("client_id")
        # Anyone can sign up with an issuer under someone else's email address.
        is_unproved = self._claim == "email" and claims.get("email_verified") not in (True, "true")
        if is_program or is_unproved or type(value) not in (str, int) or value == "":
            missing = "verified email" if is_unproved else self._claim
            report_once(f"A token was refused: it has no {missing}.")
            return None, None
        try:
            user = get_user_model()._default_manager.get(**{self._field: value})
        except (ObjectDoesNotExist, MultipleObjectsReturned, ValidationError, ValueError):
            report_once(f"A token was refused: its {self._claim} is not one user's {self._field}.")
            return None, None
        return user, Credential(frozenset(principal.scopes), principal)


def _credential(token: Any, accepted_by: type, resource: str, is_oauth: bool) -> Credential:
    """Describe one of the site's own tokens. `is_oauth` means that it is the toolkit's."""
    lacks_audience = is_oauth and not getattr(token, "resource", None)
    return Credential(frozenset(_scopes_in(token)), token, accepted_by, resource, lacks_audience)


def _scopes_in(token: Any) -> set[str]:
    """Return the scopes of django-oauth-toolkit's token or of a JWT. Most others have none."""
    if isinstance(getattr(token, "scope", None), str):
        return set(token.scope.split())
    claims = getattr(token, "payload", token)
    return scopes_of(claims) if isinstance(claims, dict) else set()


def _bare_request(environ: dict[str, Any]) -> Any:
    """Return a Django request that says where a call came from and went to, and nothing else."""
    from django.contrib.auth.models import AnonymousUser

    keys = (*_SHOWN_KEYS, *(settings.SECURE_PROXY_SSL_HEADER or ())[:1])
    shown = {key: environ[key] for key in keys if key in environ}
    request = WSGIRequest({**shown, "REQUEST_METHOD": "GET", "wsgi.input": io.BytesIO()})
    # A class of the site's own may count on what the middleware adds.
    request.session = {}
    request.user = AnonymousUser()
    return request


def _copy_user(user: Any) -> Any:
    if isinstance(user, Model):
        return copy.copy(user)
    # `copy` recurses without end on a class that makes up attributes, as simplejwt's user does.
    copied = object.__new__(type(user))
    vars(copied).update(vars(user))
    return copied
