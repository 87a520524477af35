"""Tells whether a redirect means that the application took a write, or that it did nothing."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, parse_qsl, unquote, urljoin, urlsplit

from mcpgreen.expose.openapi.senders import MAY_BE_DONE, ApiRequest, ApiResponse
from mcpgreen.expose.sensitive_paths import is_sign_in_path

# A sender that can see this puts it in a response's notes.
VIEW_DID_NOT_RUN = "The application answered before the view ran, so nothing was done."
_LANGUAGE_PREFIX = re.compile(r"/[a-z]{2}([-_][A-Za-z]{2,4})?(?=/)")
# The query parameters in which a sign-in page is told where to go back to.
_WAY_BACK = re.compile(r"next|came_from|return_?(to|url)|redirect_(to|uri)", re.IGNORECASE)


def why_not_taken(request: ApiRequest, response: ApiResponse, origin: str) -> str | None:
    """Return None if a write's 3xx says that it was taken, and otherwise what to tell the model.

    `origin` is the scheme and host that the request went to, or empty if they are not known.
    """
    if VIEW_DID_NOT_RUN in response.notes:
        return VIEW_DID_NOT_RUN
    if response.status in (307, 308):
        return "The application wants the request sent there instead, so nothing was done."
    location = response.headers.get("location")
    if response.status not in (301, 302, 303) or not location:
        return MAY_BE_DONE
    try:
        target = urlsplit(urljoin(request.path, location))
        if _is_the_way_back(target, request.path):
            return "The application wants a sign-in first, so nothing was done."
        return _why_not_taken_at(target, unquote(request.path), response.status, origin)
    except ValueError:
        return MAY_BE_DONE


def _why_not_taken_at(target: SplitResult, sent_path: str, status: int, origin: str) -> str | None:
    path = unquote(target.path) or "/"
    if path == sent_path:
        # Many views go back to their own page after a write.
        if not target.netloc or (origin and _is_at(target, urlsplit(origin))):
            return None
        if origin or status == 301:
            return "That only changes the scheme or the host, so nothing was done."
        return MAY_BE_DONE
    if path.rstrip("/") == sent_path.rstrip("/"):
        return "That only changes the final slash, so nothing was done."
    language = _LANGUAGE_PREFIX.match(path)
    if language and path[language.end() :].rstrip("/") == sent_path.rstrip("/"):
        return f"That seems only to add a language to the path. {MAY_BE_DONE}"
    # A new record's name may be any word.
    is_a_new_record = sent_path != "/" and path.startswith(sent_path.rstrip("/") + "/")
    if is_sign_in_path(target.path) and not is_a_new_record:
        return (
            "That is a sign-in page, so nothing was done, unless this operation ends there when it "
            "works, as signing up may."
        )
    return None


def _is_the_way_back(target: SplitResult, sent_path: str) -> bool:
    """Whether a redirect's query asks to come back to the request, as a sign-in page's does."""
    return any(
        _WAY_BACK.fullmatch(name) and unquote(urlsplit(value).path) == unquote(sent_path)
        for name, value in parse_qsl(target.query)
    )


def _is_at(target: SplitResult, origin: SplitResult) -> bool:
    """Whether a URL has the scheme, the host and the port of `origin`."""
    default_port = 443 if origin.scheme == "https" else 80
    return (
        target.scheme in ("", origin.scheme)
        and target.hostname == origin.hostname
        and (target.port or default_port) == (origin.port or default_port)
    )
