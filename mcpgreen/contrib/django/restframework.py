"""Tells a view of Django REST framework who is calling, without widening what a token may do."""

from __future__ import annotations

import secrets
from collections import Counter
from functools import cache, partial, wraps
from typing import Any

from django.urls import get_resolver
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.settings import api_settings

from mcpgreen.contrib.django.documents import is_rest_framework, routes
from mcpgreen.contrib.django.handler import REPLACE_VIEW, is_same_user, show_to_middleware
from mcpgreen.contrib.django.trials import is_toolkits, request_with_token
from mcpgreen.contrib.visits import NOT_THE_USER
from mcpgreen.errors import ToolError
from mcpgreen.server.auth.principal import credential_of

_NOT_TOKENS = {"BasicAuthentication", "SessionAuthentication", "RemoteUserAuthentication"}
# The packages whose own classes sign users in. A site's own might admit only some service.
_FOR_USERS = ("rest_framework", "knox", "oauth2_provider", "dj_rest_auth")
# The classes that have been seen to refuse a token that was made up.
_reading_tokens: set[type] = set()


def authenticate(request: Any, view: Any, user: Any, given: Any, bearer: str) -> bool:
    """Make `request` be `user`'s, as far as the view allows. Returns whether it judges the token.

    It does if the token can do no more through us than if it were sent to the site.
    `given` is the token that came with the user, if any, and `bearer` is its text.
    """
    kinds, credential = classes_of(view), credential_of(user)
    for kind in filter(_takes_tokens, kinds if bearer else ()):
        resource = credential.resource if credential and is_toolkits(kind) else ""
        for header in _headers_for(kind, request, bearer):
            found, refusal = _try(kind, request_with_token(request, header, resource))
            if found is not None and found[0] == user:
                request.META["HTTP_AUTHORIZATION"] = header
                setattr(request, REPLACE_VIEW, partial(_by_its_token, resource))
                show_to_middleware(request, user)
                # The site itself would refuse a token that was issued for this server alone.
                is_for_us_alone = resource and credential and not credential.lacks_audience
                return not is_for_us_alone or _checks_scopes(view)
            if refusal is not None and _knows(kind, request, header, refusal):
                request.META["HTTP_AUTHORIZATION"] = header
                return True
    # One of the site's own tokens opens no view that it would not open by itself.
    if (credential and credential.accepted_by) or not any(map(_is_for_users, kinds)):
        if not bearer:
            show_to_middleware(request, user)
        return False
    token = given if given is not None else bearer or None
    vars(request).update(_force_auth_user=user, _force_auth_token=token)
    show_to_middleware(request, user)
    request.mcpgreen.before_view.append(partial(_before_a_forced_view, request, user))
    return False


def classes_of(view: Any) -> Any:
    """Return a view's authentication classes."""
    return view.initkwargs.get("authentication_classes", view.cls.authentication_classes)


def token_classes() -> list[Any]:
    """Return the classes by which the site's users show tokens, its default ones first."""
    used = (kind for view in _views() for kind in classes_of(view))
    kinds = dict.fromkeys([*api_settings.DEFAULT_AUTHENTICATION_CLASSES, *used])
    return [kind for kind in kinds if _takes_tokens(kind) and _is_for_users(kind)]


def identify(kind: Any, request: Any, token: str, resource: str) -> Any:
    """Return the user and the token's object, if a class accepts the token."""
    resource = resource if is_toolkits(kind) else ""
    for header in _headers_for(kind, request, token):
        if (found := _try(kind, request_with_token(request, header, resource))[0]) is not None:
            # A class that also accepts no token, or a made-up one, has not checked this one.
            if _try(kind, request_with_token(request, "", resource))[0] is not None:
                return None
            if kind not in _reading_tokens:
                made_up = f"{header.partition(' ')[0]} {secrets.token_hex(20)}"
                if _try(kind, request_with_token(request, made_up, resource))[0] is not None:
                    return None
                _reading_tokens.add(kind)
            return found
    return None


def _checks_scopes(view: Any) -> bool:
    """Whether one of django-oauth-toolkit's permissions is sure to be asked."""
    from rest_framework.views import APIView

    kinds = view.initkwargs.get("permission_classes", view.cls.permission_classes)
    is_fixed = view.cls.get_permissions is APIView.get_permissions
    return is_fixed and any(isinstance(kind, type) and is_toolkits(kind) for kind in kinds)


def _before_a_forced_view(request: Any, user: Any) -> None:
    from django.contrib.auth import SESSION_KEY

    if not is_same_user(request.user, user):
        # A middleware that looks for a token, and finds none, has signed nobody out.
        was_signed_out = hasattr(request, "session") and SESSION_KEY not in request.session
        if was_signed_out or getattr(request.user, "is_authenticated", False):
            request.mcpgreen.refuse(ToolError(NOT_THE_USER))
    # No class reads it now, but the view may keep what it has found by this header.
    request.META.setdefault("HTTP_AUTHORIZATION", f"None {secrets.token_hex(16)}")
    vars(request).pop("headers", None)


def _by_its_token(resource: str, match: Any) -> Any:
    """Have a view find the user by the token, since a permission may ask which class did that."""
    from django.contrib.auth.models import AnonymousUser

    @wraps(match.func)
    def view(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The middleware has seen the user. The view must not take that for a session.
        request.user = AnonymousUser()
        own_url = request.build_absolute_uri

        def url(location: str | None = None) -> Any:
            # Until a class has set `auth`, it is django-oauth-toolkit that asks, for the audience.
            return own_url(location) if location is None or "auth" in vars(request) else resource

        if resource:
            request.build_absolute_uri = url
        return match.func(request, *args, **kwargs)

    return view


def _takes_tokens(kind: Any) -> bool:
    return _NOT_TOKENS.isdisjoint(base.__name__ for base in kind.__mro__)


def _headers_for(kind: Any, request: Any, token: str) -> list[str]:
    """Put each keyword that a class may expect before the token."""
    challenge = getattr(kind(), "authenticate_header", lambda request: None)(Request(request))
    keywords = [getattr(kind, "keyword", None), *(challenge or "").split()[:1], "Bearer", "Token"]
    usable = (word for word in keywords if isinstance(word, str) and word.lower() != "basic")
    return [f"{word} {token}" for word in dict.fromkeys(usable)]


def _try(kind: Any, trial: Any) -> tuple[Any, str | None]:
    """Return the user and the token that a class finds, or its words of refusal."""
    try:
        return kind().authenticate(Request(trial)), None
    except APIException as error:
        return None, str(error.detail)


def _knows(kind: Any, request: Any, header: str, refusal: str) -> bool:
    """Whether a class recognises a token that it has refused.

    It does if it accepts the token for a GET, or refuses a made-up one in other words.
    """
    if _try(kind, request_with_token(request, header, method="GET"))[0] is not None:
        return True
    made_up = header[:-1] + ("B" if header.endswith("A") else "A")
    return _try(kind, request_with_token(request, made_up))[1] != refusal


def _views() -> list[Any]:
    found = (view for _, view in routes(get_resolver().url_patterns, ""))
    return list(dict.fromkeys(filter(is_rest_framework, found)))


def _is_for_users(kind: Any) -> bool:
    return kind.__module__.startswith(_FOR_USERS) or kind in _usual_classes()


@cache
def _usual_classes() -> set[Any]:
    """Return the site's default classes, and any that most of its views use."""
    views = _views()
    counts = Counter(kind for view in views for kind in classes_of(view))
    common = {kind for kind, count in counts.items() if count * 2 >= len(views)}
    return {*api_settings.DEFAULT_AUTHENTICATION_CLASSES, *common}
