"""Who is calling over HTTP, as far as that does not depend on the framework."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.errors import ToolError
from mcpgreen.server.features.context import Context
from mcpgreen.server.principal import credential_of, split

if TYPE_CHECKING:
    from mcpgreen.sources.openapi.requests import Request

# Takes a principal, and returns a user, a token that has a `user`, the two as a pair, or None.
UserFrom = Callable[[Any], Any]

NO_ACTIVE_USER = "The caller is no active user of this site."
_CREDENTIAL = re.compile("cookie|auth|token|secret|api.?key", re.IGNORECASE)


def user_and_token(ctx: Context, user_from: UserFrom | None) -> tuple[Any, Any]:
    """Return a remote caller's user, and any token that came with it. Raises ToolError."""
    principal = ctx.principal
    found = principal if user_from is None or principal is None else user_from(principal)
    user, token = split(found)
    if not (getattr(user, "is_authenticated", False) and getattr(user, "is_active", False)):
        raise ToolError(NO_ACTIVE_USER)
    if token is None:
        # What `user_from` was given is the verified token, unless that was itself a user.
        own_user, token = split(principal)
        token = principal if token is None and not hasattr(own_user, "is_authenticated") else token
    return user, token


def require_all_rights(ctx: Context) -> None:
    """Raise ToolError for a token that must not stand for all that its user may do."""
    credential, caller = credential_of(ctx.principal), ctx.call.request.route.caller
    if credential and credential.is_unaimed and not getattr(caller, "has_required_scopes", False):
        raise ToolError(
            "This token was not issued for this server. Sign in through an MCP client, or have the "
            "operator name a scope for it with --required-scope."
        )


def is_superuser(ctx: Context, user_from: UserFrom | None) -> bool:
    """Whether a remote caller is an active superuser."""
    try:
        require_all_rights(ctx)
        return bool(getattr(user_and_token(ctx, user_from)[0], "is_superuser", False))
    except ToolError:
        return False


def with_callers_token(request: Request, ctx: Context | None, has_users: bool) -> Request:
    """Add the caller's Authorization header to a request for the site's API.

    If the site has users, a remote caller's request also loses the operator's credentials, with
    which that caller would act as someone else.
    """
    headers = request.headers
    if has_users and ctx is not None and ctx.is_remote:
        headers = {name: value for name, value in headers.items() if not _CREDENTIAL.search(name)}
    if authorization := authorization_of(ctx):
        headers = {"Authorization": authorization, **headers}
    return request._replace(headers=headers)


def authorization_of(ctx: Context | None) -> str:
    """Return a verified caller's Authorization header, which a mount's `ctx.headers` lacks."""
    if ctx is None or ctx.principal is None:
        return ""
    return str(getattr(ctx.call.request.route.caller, "headers", {}).get("Authorization", ""))
