"""What the Django and Flask add-ons share when they serve a site's own API as tools."""

from __future__ import annotations

import re

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.protocol.codec import Json
from mcpgreen.server.auth.principal import authorization_in
from mcpgreen.server.context import Context

NOT_THE_USER = "The site signed the user out, or took the call for another's, so nothing was done."
SERVED_AS_ANONYMOUS = (
    "The view does not accept the caller's sign-in, so it answered as it would a visitor."
)
_CREDENTIAL_HEADER = re.compile("cookie|auth|token|secret|api.?key", re.IGNORECASE)


def with_callers_token(request: ApiRequest, ctx: Context | None, has_users: bool) -> ApiRequest:
    """Add the caller's Authorization header to a request for the site's API.

    If the site has users, a remote caller's request also loses the operator's credentials, with
    which that caller would act as someone else. Raises ToolError if an argument is such a header.
    """
    headers = request.headers
    if has_users and ctx is not None and ctx.is_remote:
        for name in request.header_arguments:
            if _CREDENTIAL_HEADER.search(name):
                raise ToolError(f"The header {name} could name another caller, so it is refused.")
        headers = {name: headers[name] for name in headers if not _CREDENTIAL_HEADER.search(name)}
    authorization = authorization_of(ctx)
    if authorization:
        headers = {"Authorization": authorization, **headers}
    return request._replace(headers=headers)


def authorization_of(ctx: Context | None) -> str:
    """Return a verified caller's Authorization header, which a mount's `ctx.headers` lacks."""
    if ctx is None or ctx.principal is None:
        return ""
    return authorization_in(ctx.call.request.caller)


def skipped_operation(error: Exception) -> Json:
    """Return what stands in a document for an operation whose generator raised `error`.

    That operation is then skipped, with the reason, and the others are still served.
    """
    return {"responses": {}, "x-mcpgreen-skip": skip_reason(error)}


def skip_reason(error: Exception) -> str:
    """Tell the operator, in one line, why a generator could not describe a view."""
    message = " ".join(str(error).split()).rstrip(".")
    return f"its view could not be described ({type(error).__name__}: {message:.200})"
