"""Tries a bearer token on the site's own authentication classes, with copies of a request.

The verifier does so to find a token's user, and the API to learn whether a view knows a token. The
classes are Django REST framework's, which is imported only once a site is seen to use it.
"""

from __future__ import annotations

import copy
import io
import secrets
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from mcpgreen.contrib.django.site_urls import is_drf_view, site_urls

_NOT_TOKENS = {"BasicAuthentication", "SessionAuthentication", "RemoteUserAuthentication"}
# The packages whose own classes sign users in. A site's own might admit only some service.
_PACKAGES_FOR_USERS = ("rest_framework", "knox", "oauth2_provider", "dj_rest_auth")
# The classes that have been seen to refuse a token that was made up.
_seen_to_check_tokens: set[type] = set()


class TokenTry(NamedTuple):
    """What an authentication class made of a request. Both are None if it passed it over."""

    # The user and the token's object.
    found: Any = None
    # The message of the error that it raised.
    refusal: str | None = None


def authentication_classes(view: Any) -> Any:
    """Return the authentication classes of a REST framework view."""
    return view.initkwargs.get("authentication_classes", view.cls.authentication_classes)


def token_classes() -> list[Any]:
    """Return the classes to which the site's users send tokens, its default ones first."""
    from rest_framework.settings import api_settings

    used = [kind for view in _drf_views() for kind in authentication_classes(view)]
    kinds = dict.fromkeys([*api_settings.DEFAULT_AUTHENTICATION_CLASSES, *used])
    return [kind for kind in kinds if takes_tokens(kind) and is_for_users(kind)]


def takes_tokens(kind: Any) -> bool:
    """Whether an authentication class reads a token, and not a password or a session."""
    return _NOT_TOKENS.isdisjoint(base.__name__ for base in kind.__mro__)


def is_for_users(kind: Any) -> bool:
    """Whether an authentication class is a well-known one, or one that the site usually uses."""
    return kind.__module__.startswith(_PACKAGES_FOR_USERS) or kind in _usual_classes()


def is_oauth_toolkit(kind: type) -> bool:
    """Whether a class is one of django-oauth-toolkit's, or derives from one."""
    return any(base.__module__.startswith("oauth2_provider.") for base in kind.__mro__)


def identify(kind: Any, request: Any, token: str, resource: str) -> Any:
    """Return the user and the token's object if a class accepts the token, or else None."""
    resource = resource if is_oauth_toolkit(kind) else ""
    for header in headers_to_try(kind, request, token):
        found = try_header(kind, request, header, resource).found
        if found is None:
            continue
        # A class that also accepts no token, or a made-up one, has not checked this one.
        if try_header(kind, request, "", resource).found is not None:
            return None
        if kind not in _seen_to_check_tokens:
            made_up = f"{header.partition(' ')[0]} {secrets.token_hex(20)}"
            if try_header(kind, request, made_up, resource).found is not None:
                return None
            _seen_to_check_tokens.add(kind)
        return found
    return None


def headers_to_try(kind: Any, request: Any, token: str) -> list[str]:
    """Return an Authorization header for each keyword that a class may expect before the token."""
    from rest_framework.request import Request

    challenge = getattr(kind(), "authenticate_header", lambda request: None)(Request(request))
    keywords = [getattr(kind, "keyword", None), *(challenge or "").split()[:1], "Bearer", "Token"]
    usable = [word for word in keywords if isinstance(word, str) and word.lower() != "basic"]
    return [f"{word} {token}" for word in dict.fromkeys(usable)]


def try_header(
    kind: Any, request: Any, authorization: str, resource: str = "", method: str | None = None
) -> TokenTry:
    """Have a class authenticate `request_with_token` of the other arguments."""
    from rest_framework import exceptions
    from rest_framework.request import Request

    copied = request_with_token(request, authorization, resource, method)
    try:
        return TokenTry(found=kind().authenticate(Request(copied)))
    except exceptions.APIException as error:
        return TokenTry(refusal=str(error.detail))


def request_with_token(
    request: Any, authorization: str, resource: str = "", method: str | None = None
) -> Any:
    """Copy a Django request, with another Authorization header and no body.

    django-oauth-toolkit compares a token's audience with the request's URL. `resource` is the URL
    that the token really came to, where the request is one that we made.
    """
    copied = copy.copy(request)
    copied.method = method or request.method
    copied.META = {
        **request.META,
        "HTTP_AUTHORIZATION": authorization,
        "REQUEST_METHOD": copied.method,
        "CONTENT_LENGTH": "0",
    }
    # A class may look for a token in the body, which can be read only once.
    vars(copied).update(_stream=io.BytesIO())
    vars(copied).pop("headers", None)
    if resource:
        copied.build_absolute_uri = lambda location=None: resource
    return copied


def _drf_views() -> list[Any]:
    return list(dict.fromkeys(url.view for url in site_urls() if is_drf_view(url.view)))


@cache
def _usual_classes() -> set[Any]:
    """Return the site's default classes, and any that at least half of its views use."""
    from rest_framework.settings import api_settings

    views = _drf_views()
    counts = Counter(kind for view in views for kind in authentication_classes(view))
    common = {kind for kind, count in counts.items() if count * 2 >= len(views)}
    return {*api_settings.DEFAULT_AUTHENTICATION_CLASSES, *common}
