"""Opens an address for a caller: checks it, signs them in if need be, and gives the page."""

from __future__ import annotations

import http.client
from collections.abc import Mapping
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.browser import Browser, Page, report_refusal
from mcpgreen.expose.pages.browsing.login import Login, offers_sign_out
from mcpgreen.expose.pages.browsing.visitors import HeldPages, Visit, is_reference
from mcpgreen.expose.pages.filling.submission import Submission, urlencoded
from mcpgreen.expose.pages.filling.values import as_text
from mcpgreen.expose.pages.parsing.addresses import (
    CHANGES_CREDENTIALS,
    locate,
    path_of,
    without_parameters,
)
from mcpgreen.expose.pages.parsing.charsets import python_codec
from mcpgreen.expose.pages.parsing.masking import Masker
from mcpgreen.expose.pages.parsing.passwords import only_changes_a_password
from mcpgreen.expose.secrets import HIDDEN
from mcpgreen.expose.sensitive_paths import is_sign_in_path
from mcpgreen.runtime.diagnostics import report_once

ASKS_TO_SIGN_IN = "The site asks for a sign-in: this user may not go there, or is not signed in."
# A shorter cookie holds a preference, such as a language, and is no secret.
_MIN_COOKIE_LENGTH = 20


class Navigator:
    """What the three tools share: the Browser, any Login, and the pages that are held."""

    def __init__(self, browser: Browser, login: Login | None) -> None:
        self.browser = browser
        self.login = login
        self.held = HeldPages()

    def address_of(self, visit: Visit, path: str, query: Mapping[str, Any] | None = None) -> str:
        """Return the address for a tool's arguments. `query` replaces parameters of its names."""
        if HIDDEN in path:
            raise ToolError(f"The path has {HIDDEN} in it. Give its link's text to submit_form.")
        codec = visit.visitor.codec
        address = locate(path, "/", self.browser.site.url, codec)
        if address is None:
            raise ToolError(f"{path!r:.200} is not served: it is on another site.")
        address = self.browser.served.with_prefix(address)
        if not query:
            return address
        pairs = []
        for name, given in query.items():
            values = given if isinstance(given, list) else [given]
            if not values or any(isinstance(value, (dict, list)) for value in values):
                raise ToolError(f"In query, {name!r:.100} is a value, or a list of one or more.")
            pairs += [(name, as_text(value)) for value in values if value is not None]
        address = without_parameters(address, query.__contains__)
        separator = "&" if "?" in address else "?"
        return address + separator + urlencoded(pairs, codec) if pairs else address

    def open(self, visit: Visit, address: str, *, stops_writes: bool) -> Page:
        """GET an address as the caller, whatever the site then answers. Raises ToolError."""
        reason = self.browser.refusal(visit, address)
        if reason is not None:
            report_refusal(address, reason)
            raise ToolError(f"{address:.200} is not served: {reason}.")

        def get() -> Page:
            request = Submission("GET", address)
            return self.browser.request(visit, request, stops_writes=stops_writes)

        page = get() if self.login is None else self.login.open(visit, get)
        if page.status == 200 and page.is_html and _names_its_charset(page) and page.forms.forms:
            visit.visitor.codec = python_codec(page.document.encoding)
        return page

    def is_safe_to_repeat(self, visit: Visit, address: str) -> bool:
        """Whether we may open an address unasked. On an old site, any GET may charge a card."""
        return self.browser.site.has_write_guard or bool(visit.visitor.pages_read.get(address))

    def held_page(self, visit: Visit, reference: str) -> Page | None:
        """Return the page for a reference, or None if this is a path. Raises ToolError."""
        if not is_reference(reference):
            return None
        return Page(*self.held.get(visit, reference), self.browser.site, visit)

    def problem_with(self, page: Page) -> str | None:
        """Say why a page is not to be shown, or return None if it is. Raises ToolError."""
        if self.asks_to_sign_in(page):
            if self.login is None and not self.browser.site.has_users:
                report_once(
                    "The site asks its visitors to sign in. Give --login and --login-field."
                )
            return ASKS_TO_SIGN_IN
        if page.why_not_followed is not None:
            place = "elsewhere" if page.location is None else f"to {path_of(page.location):.200}"
            return f"The site redirects {place}, which is not followed: {page.why_not_followed}."
        if page.status >= 500:
            return f"The site failed, with {status_text(page)}."
        is_for_a_password = page.is_html and only_changes_a_password(page.forms.forms)
        if is_for_a_password and not self.browser.served.is_shown(page.address):
            report_refusal(page.address, CHANGES_CREDENTIALS)
            return f"{path_of(page.address):.200} is not served: {CHANGES_CREDENTIALS}."
        return None

    def asks_to_sign_in(self, page: Page) -> bool:
        """Whether the site has sent the caller to its login page."""
        if page.location is not None and is_sign_in_path(path_of(page.location)):
            return True
        if page.status >= 500:
            return False
        if self.login is not None:
            return self.login.is_asked_for(page)
        # The page of a site's own settings for signing in has such a path too.
        is_at_login = page.is_redirected and is_sign_in_path(path_of(page.address))
        return is_at_login and not offers_sign_out(page)

    def masker(self, visit: Visit) -> Masker:
        """Return what blanks this call's secrets, as they are known by now."""
        cookies = [
            each for each in visit.visitor.cookies.values() if len(each) >= _MIN_COOKIE_LENGTH
        ]
        values = [*visit.secrets, *(each for each in cookies if "/" not in each[:2])]
        passwords = () if self.login is None else list(self.login.secrets)
        return Masker(self.browser.names, self.browser.headers.items(), values, passwords)


def _names_its_charset(page: Page) -> bool:
    return "charset" in page.content_type.lower() or b"charset" in page.response.body[:2048].lower()


def status_text(page: Page) -> str:
    """Return a page's status, such as "404 Not Found"."""
    return f"{page.status} {http.client.responses.get(page.status, '')}".strip()
