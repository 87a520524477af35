"""What the Django and Flask add-ons share when they serve a site's own API as tools."""

from __future__ import annotations

from mcpgreen.expose.openapi.requests import Request
from mcpgreen.protocol.codec import Json
from mcpgreen.server.auth.access import require_write_scope
from mcpgreen.server.context import Context

NOT_THE_USER = "The site signed the user out, or took the call for another's, so nothing was done."
SERVED_AS_ANONYMOUS = (
    "The view does not accept the caller's sign-in, so it answered as it would a visitor."
)


def require_scope(request: Request, ctx: Context | None) -> None:
    """Raise MissingScope if the request is a write, and the caller's token may not write."""
    if ctx is not None and request.method != "GET":
        require_write_scope(ctx)


def skipped_operation(error: Exception) -> Json:
    """Return what stands in a document for an operation whose generator raised `error`.

    That operation is then skipped, with the reason, and the others are still served.
    """
    return {"responses": {}, "x-mcpgreen-skip": skip_reason(error)}


def skip_reason(error: Exception) -> str:
    """Tell the operator, in one line, why a generator could not describe a view."""
    message = " ".join(str(error).split()).rstrip(".")
    return f"its view could not be described ({type(error).__name__}: {message:.200})"
