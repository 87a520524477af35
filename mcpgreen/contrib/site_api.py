"""What the Django and Flask add-ons share when they send a call to a site, as a request.

Such a request is kept out of the site's page caches, both ways. A cache tells users apart by what
their requests carry, and ours may carry nothing. So while one runs, the site's cache backends
neither store a page nor find one. All else that they hold, such as a throttle's counts, is read,
written and deleted as usual.
"""

from __future__ import annotations

import functools
import re
import secrets
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Callable

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.protocol.codec import Json
from mcpgreen.server.context import Context

NOT_THE_USER = "The site signed the user out, or took the call for another's, so nothing was done."
SERVED_AS_ANONYMOUS = (
    "The view does not accept the caller's sign-in, so it answered as it would a visitor."
)
_MAX_NAMES_LISTED = 40
_CREDENTIAL_HEADER = re.compile("cookie|auth|token|secret|api.?key", re.IGNORECASE)

# Takes a cache's key and its value, and says whether that value is a page.
IsPage = Callable[[Any, Any], bool]

# Whoever sends one of our requests sets this while it runs.
bypassing = ContextVar("mcpgreen_bypassing_page_caches", default=False)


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
    if request.callers_authorization:
        headers = {"Authorization": request.callers_authorization, **headers}
    return request._replace(headers=headers)


def unread_notes(kind: str, unread: list[str], looked_for: Iterable[str]) -> list[str]:
    """Say which arguments a view never read, and what it looked for in vain.

    `kind` says what they are, such as "query parameters".
    """
    notes = sentence_on(f"The view never read the {kind} {{}}.", unread)
    return notes and notes + sentence_on("It looked for {}.", sorted(looked_for))


def sentence_on(template: str, names: list[str]) -> list[str]:
    """Return `template` with the names in it, or no sentence if there are none."""
    quoted = ", ".join(f"'{name:.60}'" for name in names[:_MAX_NAMES_LISTED])
    return [template.format(quoted)] if names else []


def wrong_guess(notes: list[str]) -> ToolError:
    """Return the error for a GET whose `_query` was not obeyed, as the `notes` say."""
    return ToolError(" ".join([*notes, "Change '_query', and call again."]))


def skipped_operation(error: Exception) -> Json:
    """Return what stands in a document for an operation whose generator raised `error`.

    That operation is then skipped, with the reason, and the others are still served.
    """
    return {"responses": {}, "x-mcpgreen-skip": skip_reason(error)}


def skip_reason(error: Exception) -> str:
    """Tell the operator, in one line, why a generator could not describe a view."""
    message = " ".join(str(error).split()).rstrip(".")
    return f"its view could not be described ({type(error).__name__}: {message:.200})"


def add_random_cookie(environ: dict[str, Any], name: str) -> None:
    """Give a request a cookie that no other has, for a cache that the site has made itself.

    Whatever the site keeps by that cookie is then kept for nobody else.
    """
    cookies = environ.get("HTTP_COOKIE", "")
    added = f"{name}={secrets.token_hex(16)}"
    environ["HTTP_COOKIE"] = f"{cookies}; {added}" if cookies else added


@functools.cache
def guard_backend(backend: Any, is_page: IsPage) -> None:
    """Patch the class of a cache backend, once, so that it hides pages from our requests."""
    get = backend.get

    @functools.wraps(get)
    def get_unless_a_page(self: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        value = get(self, key, *args, **kwargs)
        if bypassing.get() and is_page(key, value):
            return args[0] if args else kwargs.get("default")
        return value

    backend.get = get_unless_a_page
    backend.set = _skipping_pages(backend.set, is_page)
    backend.add = _skipping_pages(backend.add, is_page)


def _skipping_pages(store: Callable[..., Any], is_page: IsPage) -> Callable[..., Any]:
    @functools.wraps(store)
    def store_unless_a_page(self: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if bypassing.get() and is_page(key, value):
            return True
        return store(self, key, value, *args, **kwargs)

    return store_unless_a_page
