"""Which of a site's users is behind a remote call. Every framework in `contrib/` asks here."""

from __future__ import annotations

from typing import Any, Callable

from mcpgreen.errors import ToolError
from mcpgreen.server.auth.principal import Credential, split_principal
from mcpgreen.server.context import Context

# Takes a principal, and returns a user, a token that has a `user`, the two as a pair, or None.
UserFrom = Callable[[Any], Any]

NO_ACTIVE_USER = "The caller is no active user of this site."


def user_and_token(ctx: Context, user_from: UserFrom | None) -> tuple[Any, Any]:
    """Return a remote caller's user, and any token that came with it. Raises ToolError."""
    principal = ctx.principal
    user, token = _look_up(principal, user_from)
    if not (getattr(user, "is_authenticated", False) and getattr(user, "is_active", False)):
        raise ToolError(NO_ACTIVE_USER)
    if token is None:
        own_user, token = split_principal(principal)
        # What `user_from` was given is the verified token, unless that was itself a user.
        if token is None and not hasattr(own_user, "is_authenticated"):
            token = principal
    return user, token


def require_all_rights(ctx: Context) -> None:
    """Raise ToolError for a token that must not stand for all that its user may do."""
    credential = Credential.of(ctx.principal)
    caller = ctx.call.request.caller
    if credential and credential.lacks_audience and not (caller and caller.has_required_scopes):
        raise ToolError(
            "This token was not issued for this server. Sign in through an MCP client, or have the "
            "operator name a scope for it with --required-scope."
        )


def is_superuser(ctx: Context, user_from: UserFrom | None = None) -> bool:
    """Whether a remote caller is an active superuser, with a token that is meant for us."""
    try:
        require_all_rights(ctx)
        user, _ = _look_up(ctx.principal, user_from)
    except ToolError:
        return False
    # Not by truth: a method of either name would be true for everyone.
    return all(getattr(user, name, None) == 1 for name in ("is_active", "is_superuser"))


def _look_up(principal: Any, user_from: UserFrom | None) -> tuple[Any, Any]:
    return split_principal(
        principal if user_from is None or principal is None else user_from(principal)
    )
