"""Makes a caller's requests as a browser would: with their cookies, and following redirects.

No request is made to an address that is not served, and none but a GET is ever made twice.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from email.message import Message
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from mcpgreen.errors import MissingScope, ToolError
from mcpgreen.expose.openapi.senders import MAX_BODY_BYTES, ApiRequest, ApiResponse
from mcpgreen.expose.pages.browsing.sites import Site, require_not_left_out
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.browsing.write_guard import WriteGuard, WriteStopped, current_guard
from mcpgreen.expose.pages.filling.submission import Submission
from mcpgreen.expose.pages.parsing.addresses import (
    CHANGES_CREDENTIALS,
    Pairs,
    ServedPaths,
    differs_by_a_slash,
    locate,
    path_of,
    query_of,
)
from mcpgreen.expose.pages.parsing.document import Document, is_html
from mcpgreen.expose.pages.parsing.forms import Forms
from mcpgreen.expose.pages.parsing.secret_names import SecretNames
from mcpgreen.expose.patterns import Patterns
from mcpgreen.net.cookies import Cookies
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.runtime.diagnostics import report_exception, report_once
from mcpgreen.runtime.scope import setting
from mcpgreen.schema.results.responses import whole_body

WANTS_IT_AGAIN = "the form would have to be sent again"
_SHOWS_CREDENTIALS = "its records are credentials, or are left out"
_ACCEPT = "text/html,application/xhtml+xml,*/*;q=0.8"
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 10
_MAX_JUDGED_LINKS = 2000
_MAX_JUDGED_LENGTH = 300
_COOKIE_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)
_COOKIE_SECURE = re.compile(r";\s*secure\s*(?=;|$)", re.IGNORECASE)


class Page:
    """What the site answered for an address. If that is HTML, it is parsed when first asked for."""

    def __init__(self, address: str, response: ApiResponse, site: Site, visit: Visit) -> None:
        self.address = address
        self.response = response
        self.status = response.status
        self.content_type = response.headers.get("content-type", "")
        disposition = response.headers.get("content-disposition", "")
        self.is_a_download = disposition.lower().startswith("attachment")
        self.is_html = is_html(self.content_type, response.body) and not self.is_a_download
        # Whether a redirect has led here.
        self.is_redirected = False
        # If it is a redirect that was not followed: where to, if that is the site's, and why not.
        self.location: str | None = None
        self.why_not_followed: str | None = None
        self._site = site
        self._visit = visit

    @cached_property
    def document(self) -> Document:
        """Its tree. Raises ToolError past the limits."""
        return Document(self.address, self.response.body, self.content_type, self._site.url)

    @cached_property
    def forms(self) -> Forms:
        """Its forms and controls."""
        forms = Forms(self.document, self._visit.hidden_ids)
        self._visit.cleanups.append(forms.release)
        return forms


class WouldWrite(ToolError):
    """A GET was stopped, since it was about to change the site's data."""


class Browser:
    """Reaches the served addresses of one site. It keeps nothing of any caller."""

    def __init__(
        self,
        site: Site,
        served: ServedPaths,
        exclude: Patterns,
        show: Patterns,
        headers: Mapping[str, str],
        writable_tables: Iterable[str],
    ) -> None:
        self.site = site
        self.served = served
        self.names = SecretNames(show)
        self.headers = headers
        self._exclude = exclude
        self._show = show
        self._writable_tables = [*writable_tables, *site.bookkeeping_tables]
        # Pages repeat their links, and the answer is the same for every caller.
        self._was_linked = lru_cache(_MAX_JUDGED_LINKS)(self._is_linked)

    def refusal(self, visit: Visit, address: str, posted: Pairs = ()) -> str | None:
        """Say why the caller may not request an address, or return None if they may."""
        is_a_file = self.is_uploaded_file(address)
        reason = self.served.refusal(address, posted, is_chosen=is_a_file)
        if reason is not None:
            return reason
        if is_a_file:
            is_shown = visit.visitor.files.get(unquote(path_of(address)))
            return None if is_shown else "it is an uploaded file that no page has shown you"
        if self.site.shows_credentials(address) and not self._show.matches(path_of(address)):
            return _SHOWS_CREDENTIALS
        for name, value in query_of(address):
            if value and "__" in name and any(map(self.names.has, name.split("__"))):
                return f"{name!r:.100} would search by a secret"
        return None

    def is_linked(self, address: str) -> bool:
        """Whether to show a link. It is quicker than `refusal`, which has the last word."""
        is_short = len(address) <= _MAX_JUDGED_LENGTH
        return self._was_linked(address) if is_short else self._is_linked(address)

    def _is_linked(self, address: str) -> bool:
        return self.served.refusal(address, (), self.is_uploaded_file(address)) is None

    def is_uploaded_file(self, address: str) -> bool:
        """Whether an address is that of an upload, which has no permissions of its own."""
        prefix = self.site.media_prefix
        return prefix is not None and re.sub("/+", "/", unquote(address)).startswith(prefix)

    def request(
        self,
        visit: Visit,
        submission: Submission,
        *,
        referrer: str | None = None,
        stops_writes: bool = False,
        is_sign_in: bool = False,
    ) -> Page:
        """Make a request, and follow its redirects while they are served. Raises ToolError.

        With `is_sign_in`, they may lead anywhere on the site.
        """
        response = self._send(visit, submission, referrer, stops_writes)
        page = Page(submission.address, response, self.site, visit)
        for count in range(_MAX_REDIRECTS + 1):
            location = page.response.headers.get("location")
            if page.status not in _REDIRECTS or location is None:
                break
            page.location = self._locate(location, page.address)
            if page.location is None:
                page.why_not_followed = "it is on another site, or has another scheme or port"
            elif submission.method == "POST" and count == 0 and _wants_it_again(page):
                page.why_not_followed = WANTS_IT_AGAIN
            elif count == _MAX_REDIRECTS:
                page.why_not_followed = "the redirects do not end"
            elif not is_sign_in:
                page.why_not_followed = self.refusal(visit, page.location)
            if page.location is None or page.why_not_followed is not None:
                break
            try:
                response = self._send(
                    visit, Submission("GET", page.location), referrer, stops_writes
                )
            except ToolError as error:
                if stops_writes:
                    raise
                # The first request may have changed something, and must not seem to have failed.
                page.why_not_followed = str(error).rstrip(".")
                break
            page = Page(page.location, response, self.site, visit)
            page.is_redirected = True
        return page

    def _locate(self, location: str, base: str) -> str | None:
        site = self.site
        # A header is read as Latin-1, and browsers take this one for UTF-8.
        location = location.encode("latin-1", "replace").decode("utf-8", "replace")
        secure_url = site.url.replace("http://", "https://")
        if site.is_in_process and location.startswith(f"{secure_url}/"):
            # It wants HTTPS, which in process is only a word in the request.
            site.url = secure_url
        return locate(location, base, site.url)

    def _send(
        self, visit: Visit, submission: Submission, referrer: str | None, stops_writes: bool
    ) -> ApiResponse:
        site = self.site
        headers = {"Accept": _ACCEPT}
        if referrer is not None:
            headers["Referer"] = site.url + referrer
        if submission.method == "POST":
            headers.update({"Content-Type": submission.content_type, "Origin": site.url})
        path, _, query = submission.address.partition("?")
        request = ApiRequest(
            submission.method, path, query, headers | dict(self.headers), submission.body
        )
        if self._exclude:
            require_not_left_out(self._exclude, request, path.removeprefix(site.prefix))
        guard = WriteGuard(self._writable_tables) if stops_writes else None
        # A sign-in may replace the jar meanwhile, and this answer must not spoil the new one.
        cookies = visit.visitor.cookies
        try:
            with setting(current_guard, guard):
                response = site.send(request, visit)
        except (ToolError, MissingScope):
            raise
        except WriteStopped:
            response = ApiResponse(500, {}, b"")
        except (Exception, SystemExit) as error:
            # A web server would answer 500. In debug mode, Flask leaves that to us.
            report_exception("The site's page", error, visit.ctx.settings.debug)
            response = ApiResponse(500, {}, b"")
        if guard is not None and guard.stopped_at is not None:
            report_once(guard.advice("open_page"))
            raise WouldWrite(
                f"Opening {submission.address} would change the site's data, so it was stopped."
            )
        self._store_cookies(cookies, path, response)
        body = whole_body(response.status, response.headers, response.body, MAX_BODY_BYTES)
        return response._replace(body=body)

    def _store_cookies(self, cookies: Cookies, path: str, response: ApiResponse) -> None:
        if not response.cookies:
            return
        site = self.site
        headers: Any = Message()
        for cookie in response.cookies:
            # In process there is no other host. There and on loopback, there is no wire.
            if site.is_in_process:
                cookie = _COOKIE_DOMAIN.sub("", cookie)
            if site.is_in_process or is_loopback(urlsplit(site.url).hostname or ""):
                cookie = _COOKIE_SECURE.sub("", cookie)
            headers["Set-Cookie"] = cookie
        cookies.store(site.url + path, headers)


def report_refusal(address: str, reason: str) -> None:
    """Tell the operator how to serve a page that was refused for its words, which may mislead."""
    if reason in (CHANGES_CREDENTIALS, _SHOWS_CREDENTIALS):
        report_once(
            f"{path_of(address):.200} was refused, since it seems to handle credentials. If its "
            "path only sounds so, give that path to --show-secrets.",
            key=report_refusal,
        )


def _wants_it_again(redirect: Page) -> bool:
    """Whether a redirect says that a form went to the wrong address, and so was not acted on."""
    if redirect.status == 301:
        return differs_by_a_slash(redirect.address, redirect.location or "")
    return redirect.status in (307, 308)
