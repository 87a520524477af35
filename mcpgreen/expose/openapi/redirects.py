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
# The parameters with which SAML and WS-Federation begin, and those of OAuth beside `client_id`.
_SINGLE_SIGN_ON = ("samlrequest", "wtrealm")
_OAUTH = ("response_type", "redirect_uri")
_AUTHORIZE = re.compile(r"/auth(orize|orization)?/?$", re.IGNORECASE)
_ERROR_PAGE = re.compile(
    r"/((generic|app|server|custom)?[-_]?error([-_]?page)?|((access|permission)[-_]?)?denied"
    r"|forbidden|unauthori[sz]ed|50\d(?=\.))(\.\w+)?/?$",
    re.IGNORECASE,
)
_ERROR_PARAMETERS = ("err", "error", "errmsg", "errormsg", "error_message", "aspxerrorpath")
_NO_ERROR = ("0", "false", "none", "no")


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
        if asks_to_sign_in_first(location, request.path, origin):
            return "The application wants a sign-in first, so nothing was done."
        if leads_to_an_error(location, request.path):
            return f"That address reports an error. {MAY_BE_DONE}"
        return _why_not_taken_at(target, unquote(request.path), response.status, origin)
    except ValueError:
        return MAY_BE_DONE


def asks_to_sign_in_first(location: str, sent_path: str, origin: str) -> bool:
    """Whether a write's redirect asks for a sign-in. Raises ValueError if it is no URL."""
    target = urlsplit(urljoin(sent_path, location))
    names = {name.lower() for name, _ in parse_qsl(target.query)}
    if _is_the_way_back(target, sent_path) or not names.isdisjoint(_SINGLE_SIGN_ON):
        return True
    is_elsewhere = bool(origin and target.netloc) and not _is_at(target, urlsplit(origin))
    if is_elsewhere and is_sign_in_path(target.path):
        return True
    # A site may have clients of its own, as in /invoices?client_id=7.
    is_like_oauth = not names.isdisjoint(_OAUTH) or _AUTHORIZE.search(target.path) is not None
    return "client_id" in names and (is_elsewhere or is_like_oauth)


def leads_to_an_error(location: str, sent_path: str) -> bool:
    """Whether a write's redirect says that it failed, as /access-denied and ?error=3 do."""
    address, _, query = location.partition("#")[0].partition("?")
    if any(
        name.lower() in _ERROR_PARAMETERS and value.lower() not in _NO_ERROR
        for name, value in parse_qsl(query)
    ):
        return True
    # A site may keep a list of errors, whose forms lead back to it.
    if "/error" in sent_path.lower() or address == sent_path:
        return False
    return _ERROR_PAGE.search(f"/{address}") is not None


def _is_a_new_record(path: str, sent_path: str) -> bool:
    """Whether a path is beneath the request's, where a new record's name may be any word."""
    return sent_path != "/" and path.startswith(sent_path.rstrip("/") + "/")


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
    if is_sign_in_path(target.path) and not _is_a_new_record(path, sent_path):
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
