"""Sends each call of an API's tool to the site, as a request of the user who is calling.

A token with scopes needs the write scope for a write, unless the view enforces that token's limits
itself. What is known of that differs between REST framework, Ninja and plain views.
"""

from __future__ import annotations

import re
from typing import Any

from django.contrib.auth import get_user_model
from django.urls import Resolver404, resolve

from mcpgreen.app import Server
from mcpgreen.contrib.django.api.documents import find_generators
from mcpgreen.contrib.django.api.operation_models import OperationModels
from mcpgreen.contrib.django.api.query_tracking import QueryTracker
from mcpgreen.contrib.django.callers import SiteUsers
from mcpgreen.contrib.django.handler import (
    SiteRequest,
    is_same_user,
    load_handler,
    sign_in,
    site_url,
)
from mcpgreen.contrib.django.redirects import send_following
from mcpgreen.contrib.django.site_urls import is_drf_view
from mcpgreen.contrib.django.token_classes import authentication_classes
from mcpgreen.contrib.site_api import (
    NOT_THE_USER,
    SERVED_AS_ANONYMOUS,
    with_callers_token,
)
from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse
from mcpgreen.expose.openapi.source import GIVE_A_TOKEN, OTHER_PATH, Api, ApiOptions
from mcpgreen.runtime.versions import require_version
from mcpgreen.server.context import Context
from mcpgreen.server.seam import split_principal

_NEEDS_A_TOKEN = (
    "The operation goes by a token, so --user does not say who calls it, and nothing was done. "
    f"To call it, {GIVE_A_TOKEN}"
)


def add_api(server: Server, document: Any, users: SiteUsers, options: ApiOptions) -> None:
    """Add the site's operations to `server`. With no `document`, they are generated."""
    require_version("rest_framework")
    load_handler()
    has_credentials = any(name.lower() != "host" for name in options.get("headers") or ())
    api = Api(lambda request, ctx: _ApiCall(users, has_credentials, request, ctx).send(), **options)
    api.origin = api.origin or site_url()
    api.models_of = OperationModels().labels
    if document is None:
        generate, api.expected_count = find_generators(bool(options.get("allow_writes")))
        server.lifespan(api.generate(generate))
    else:
        api.read(document)
    api.add_to(server)


class _ApiCall:
    """One call's request: who makes it, whether it may write, and what its view made of it.

    `has_credentials` says whether the operator's headers may sign the request in.
    """

    def __init__(
        self, users: SiteUsers, has_credentials: bool, request: ApiRequest, ctx: Context | None
    ) -> None:
        self._users = users
        self._has_credentials = has_credentials
        self._request = with_callers_token(request, ctx, users.exist)
        self._ctx = ctx
        self._bearer = request.callers_authorization.partition(" ")[2].strip()
        self._query: QueryTracker | None = None
        self._was_anonymous = False

    def send(self) -> ApiResponse:
        """Return the site's response. Raises ToolError or MissingScope for a call that it bars."""
        response = send_following(self._request, self._ctx, self._prepare)
        if response.status >= (300 if self._request.method == "GET" else 400):
            return response
        notes = [] if self._query is None else self._query.notes_for(self._request)
        if self._was_anonymous:
            notes.append(SERVED_AS_ANONYMOUS)
        return response._replace(notes=tuple(notes))

    def _prepare(self, request: SiteRequest) -> None:
        """Make the request its user's, and require the write scope unless the view will."""
        self._user, token = self._users.calling(self._ctx, self._has_credentials)
        view = _view_of(request.path_info, self._request.variables)
        if self._user is None or not self._authenticate(request, view, token):
            self._request.require_scope(self._ctx)
        if self._request.query_arguments:
            self._query = QueryTracker(request)

    def _authenticate(self, request: SiteRequest, view: Any, token: Any) -> bool:
        """Tell the view who is calling. Returns whether it enforces the token's limits."""
        on_set = request.mcpgreen.on_set
        if is_drf_view(view):
            from mcpgreen.contrib.django.api.drf_views import authenticate

            enforces_limits = authenticate(request, view, self._user, token, self._bearer)
            # A view with no classes takes everybody for anonymous.
            if authentication_classes(view):
                # REST framework sets `user` just before `auth`.
                on_set["auth"] = lambda auth: self._check_user(request.user)
            return enforces_limits
        if self._bearer and self._request.takes_a_token:
            # The view checks the token itself, and a session would let it skip that.
            on_set["auth"] = self._check_auth_from_token
            # It might go by a header of the operator's instead.
            return not self._has_credentials
        sign_in(request, self._user)
        on_set["auth"] = self._check_auth_from_session
        return False

    def _check_auth_from_token(self, auth: Any) -> None:
        """Check Ninja's `request.auth`. Where a token is optional, it may be only True or such."""
        self._check_user(split_principal(auth)[0])
        names = (self._bearer, str(self._user.pk), self._user.get_username())
        is_placeholder = isinstance(auth, (int, str)) and str(auth) not in names
        if self._was_anonymous or is_placeholder:
            self._request.require_scope(self._ctx)

    def _check_auth_from_session(self, auth: Any) -> None:
        """Check Ninja's `request.auth`, where the call has brought no token."""
        found = split_principal(auth)[0]
        self._check_user(found)
        has_no_token = self._was_anonymous or not self._has_credentials
        if self._request.takes_a_token and has_no_token and not is_same_user(found, self._user):
            raise ToolError(_NEEDS_A_TOKEN)

    def _check_user(self, found: Any) -> None:
        """Refuse a call that the view takes for another user's, before its own code runs."""
        if isinstance(found, get_user_model()) and not is_same_user(found, self._user):
            raise ToolError(NOT_THE_USER)
        self._was_anonymous = getattr(found, "is_anonymous", False) is True


def _view_of(path: str, variables: tuple[str, ...]) -> Any:
    """Return the view for a path, or None. Raises ToolError if it is another operation's."""
    try:
        match = resolve(path)
    except Resolver404:
        return None
    # The others are the URLconf's own extra arguments, which Django before 4.1 does not set apart.
    captured = {name for name in match.kwargs if re.search(f"[<:]{re.escape(name)}>", match.route)}
    if "format" not in variables:
        # REST framework's routers also take a suffix, as in /users/export.json.
        captured.discard("format")
    if len(match.args) + len(captured) < len(variables):
        # An argument has matched the fixed text of a route that the document may not list.
        raise ToolError(OTHER_PATH)
    return match.func
