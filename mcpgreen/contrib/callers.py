"""Puts a remote caller's token on a request for the site's API, whatever the framework."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from mcpgreen.errors import ToolError
from mcpgreen.server.auth.principal import authorization_in
from mcpgreen.server.context import Context

if TYPE_CHECKING:
    from mcpgreen.expose.openapi.requests import Request

_CREDENTIAL = re.compile("cookie|auth|token|secret|api.?key", re.IGNORECASE)


def with_callers_token(request: Request, ctx: Context | None, has_users: bool) -> Request:
    """Add the caller's Authorization header to a request for the site's API.

    If the site has users, a remote caller's request also loses the operator's credentials, with
    which that caller would act as someone else.
    """
    headers = request.headers
    if has_users and ctx is not None and ctx.is_remote:
        for name in request.header_arguments:
            if _CREDENTIAL.search(name):
                raise ToolError(f"The header {name} could name another caller, so it is refused.")
        headers = {name: value for name, value in headers.items() if not _CREDENTIAL.search(name)}
    if authorization := authorization_of(ctx):
        headers = {"Authorization": authorization, **headers}
    return request._replace(headers=headers)


def authorization_of(ctx: Context | None) -> str:
    """Return a verified caller's Authorization header, which a mount's `ctx.headers` lacks."""
    if ctx is None or ctx.principal is None:
        return ""
    return authorization_in(ctx.call.request.caller)
