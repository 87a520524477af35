"""Tells a view of Django REST framework who is calling, without widening what a token may do.

If one of the view's own authentication classes knows the caller's token, the view checks it as it
would any request's. Otherwise the user is forced on the view, as REST framework's test client does.
"""

from __future__ import annotations

import secrets
from functools import partial
from typing import Any

from django.contrib.auth import SESSION_KEY
from rest_framework.views import APIView

from mcpgreen.contrib.django.handler import RunView, SiteRequest, fake_session, is_same_user
from mcpgreen.contrib.django.token_classes import (
    authentication_classes,
    headers_to_try,
    is_for_users,
    is_oauth_toolkit,
    takes_tokens,
    try_header,
)
from mcpgreen.contrib.site_api import NOT_THE_USER
from mcpgreen.errors import ToolError
from mcpgreen.server.seam import Credential


def authenticate(request: SiteRequest, view: Any, user: Any, token: Any, bearer: str) -> bool:
    """Make `request` be `user`'s, as far as the view allows.

    `token` is the object that came with the user, if any, and `bearer` is the token's text.
    Returns whether the view enforces the token's limits, so that the token can do no more through
    us than if it were sent to the site.
    """
    kinds = authentication_classes(view)
    credential = Credential.of(user)
    for kind in kinds:
        if not (bearer and takes_tokens(kind)):
            continue
        resource = credential.resource if credential and is_oauth_toolkit(kind) else ""
        for header in headers_to_try(kind, request, bearer):
            found, refusal = try_header(kind, request, header, resource)
            if found is not None and found[0] == user:
                request.META["HTTP_AUTHORIZATION"] = header
                request.mcpgreen.around_view = partial(_run_without_session, resource)
                fake_session(request, user)
                # The site itself would refuse a token that was issued for this server alone.
                is_for_us_alone = resource and credential and not credential.lacks_audience
                return not is_for_us_alone or _checks_scopes(view)
            if refusal is not None and _recognises_token(kind, request, header, refusal):
                request.META["HTTP_AUTHORIZATION"] = header
                return True
    # One of the site's own tokens opens no view that it would not open by itself.
    is_sites_own = credential is not None and credential.accepted_by is not None
    if not is_sites_own and any(map(is_for_users, kinds)):
        forced_token = bearer if token is None and bearer else token
        request.__dict__.update(_force_auth_user=user, _force_auth_token=forced_token)
        fake_session(request, user)
        request.mcpgreen.before_view.append(partial(_before_forced_view, request, user))
    elif not bearer:
        fake_session(request, user)
    return False


def _checks_scopes(view: Any) -> bool:
    """Whether a view is sure to ask one of django-oauth-toolkit's permissions."""
    kinds = view.initkwargs.get("permission_classes", view.cls.permission_classes)
    is_fixed = view.cls.get_permissions is APIView.get_permissions
    return is_fixed and any(isinstance(kind, type) and is_oauth_toolkit(kind) for kind in kinds)


def _recognises_token(kind: Any, request: SiteRequest, header: str, refusal: str) -> bool:
    """Whether an authentication class recognises a token that it has refused.

    It does if it accepts the token for a GET, or refuses a made-up one in other words.
    """
    if try_header(kind, request, header, method="GET").found is not None:
        return True
    made_up = header[:-1] + ("B" if header.endswith("A") else "A")
    return try_header(kind, request, made_up).refusal != refusal


def _before_forced_view(request: SiteRequest, user: Any) -> None:
    """Refuse the request if the middleware has signed `user` out, or another user in."""
    if not is_same_user(request.user, user):
        # A middleware that looks for a token, and finds none, has signed nobody out.
        was_signed_out = hasattr(request, "session") and SESSION_KEY not in request.session
        if was_signed_out or getattr(request.user, "is_authenticated", False):
            raise ToolError(NOT_THE_USER)
    # No class reads it now, but the view may keep what it has found by this header.
    request.META.setdefault("HTTP_AUTHORIZATION", f"None {secrets.token_hex(16)}")
    request.__dict__.pop("headers", None)


def _run_without_session(resource: str, request: SiteRequest, run_view: RunView) -> Any:
    """Have a view find the user by the token, since a permission may ask which class did that."""
    from django.contrib.auth.models import AnonymousUser

    # The middleware has seen the user. The view must not take that for a session.
    request.user = AnonymousUser()
    original = request.build_absolute_uri

    def build_absolute_uri(location: str | None = None) -> Any:
        # Until a class has set `auth`, it is django-oauth-toolkit that asks, for the audience.
        return original(location) if location is None or "auth" in vars(request) else resource

    if resource:
        request.build_absolute_uri = build_absolute_uri
    return run_view()
