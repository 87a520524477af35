"""Signs a caller in through the site's own form, and again when the site has forgotten them."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.pages.addresses import locate, path_of, query_of
from mcpgreen.expose.pages.browser import Browser, Page
from mcpgreen.expose.pages.document import text_of
from mcpgreen.expose.pages.filling import Fields, fill, listed
from mcpgreen.expose.pages.forms import Form
from mcpgreen.expose.pages.messages import Level, find_messages
from mcpgreen.expose.pages.privacy import Masker
from mcpgreen.expose.pages.sites import NotSent
from mcpgreen.expose.pages.submission import Submission, submission_of
from mcpgreen.expose.pages.visitors import Visit
from mcpgreen.expose.secrets import is_secret_name
from mcpgreen.expose.sensitive_paths import is_sign_in_path
from mcpgreen.net.cookies import Cookies
from mcpgreen.runtime.diagnostics import report

_FAILED = "The site could not be signed in to. The operator's log says why."
# Sites lock an account after a few wrong passwords, so each failure doubles the pause.
_FIRST_PAUSE_SECONDS = 30
_MAX_PAUSE_SECONDS = 3600


class _Refused(Exception):
    """Signing in has failed. The message is for the operator."""


class _Signs(NamedTuple):
    """What signing in has shown of the site."""

    # The login form's visible names and its buttons.
    form: frozenset[str]
    # The page that followed, and whether it had a link to the login page.
    landing: str
    links_to_login: bool


class Login:
    """The login page at `path`, and the values for its `fields`. Raises ConfigError."""

    def __init__(self, browser: Browser, path: str, fields: Mapping[str, str]) -> None:
        address = locate(path, "/", browser.site.url)
        if address is None:
            raise ConfigError("--login is a path of the site itself, such as /login/.")
        if not fields:
            raise ConfigError(
                "--login needs its form's values, as in --login-field username=clerk."
            )
        self._browser = browser
        self._address = browser.served.with_prefix(address)
        self._fields = dict(fields)
        self._signs: _Signs | None = None
        self._pause = _FIRST_PAUSE_SECONDS
        self._paused_until = 0.0
        # Any that the form takes as a password is added.
        self.secrets = {value for name, value in fields.items() if is_secret_name(name)}

    def sign_in(self, visit: Visit, sign_ins_before: int) -> None:
        """Sign the caller in, unless another call has meanwhile. Raises ToolError."""
        visitor = visit.visitor
        with visitor.signing_in:
            if visitor.sign_ins != sign_ins_before:
                return
            if monotonic() < self._paused_until:
                raise NotSent(_FAILED)
            visitor.cookies = Cookies()
            try:
                self._signs = self._send_form(visit)
            except _Refused as refusal:
                masker = Masker(self._browser.names, (), self.secrets)
                report(masker.mask(f"Signing in at {self._address} failed: {refusal}"))
                raise NotSent(_FAILED) from None
            self._pause = _FIRST_PAUSE_SECONDS
            visitor.sign_ins += 1

    def has_lapsed(self, visit: Visit, page: Page) -> bool:
        """Whether the site has answered as it does to someone who is not signed in."""
        if self.is_asked_for(page):
            return True
        if self._signs is None:
            return False
        if page.status not in (401, 403):
            # A wiki shows its pages to anyone, and only offers to sign them in.
            return page.is_html and not self._signs.links_to_login and self._links_to_login(page)
        # It may only be that this user may not see that page.
        landing = self._get(visit, self._signs.landing)
        return landing.status in (401, 403) or self.has_lapsed(visit, landing)

    def is_asked_for(self, page: Page) -> bool:
        """Whether a page leads to the login page, or has its form."""
        if page.location is not None:
            return self._is_login_page(page.location)
        if self._signs is None or not page.is_html:
            return False
        return any(_outline(form) == self._signs.form for form in page.forms.forms)

    def _send_form(self, visit: Visit) -> _Signs:
        page = self._get(visit, self._address)
        if page.why_not_followed is not None:
            raise _Refused(f"its redirect was not followed, since {page.why_not_followed}.")
        if page.status >= 500 or not page.is_html or not page.forms.forms:
            raise _Refused(f"its page has no form, and the status {page.status}.")
        form, fields = self._find_form(page)
        try:
            named = fill(fields, self._fields)
        except ToolError as error:
            raise _Refused(str(error)) from None
        self.secrets |= {control.value for control in named if control.kind == "password"}
        button = next(iter(form.buttons()), None)
        target = form.target(page.document, button)
        if target is None:
            raise _Refused("its form is sent to another site.")
        submission = submission_of(page.document, form, button, target)
        landing = self._browser.request(visit, submission, referrer=page.address, is_sign_in=True)
        outline = _outline(form)
        forms = landing.forms.forms if landing.is_html and landing.location is None else []
        is_refused = landing.status >= 400 and not landing.is_redirected
        if is_refused or any(_outline(each) == outline for each in forms):
            self._paused_until = monotonic() + self._pause
            self._pause = min(2 * self._pause, _MAX_PAUSE_SECONDS)
            raise _Refused(_words_of_refusal(landing))
        # The answer to a POST cannot be asked for again.
        address = landing.address if landing.is_redirected else self._browser.served.starts()[0]
        is_readable = landing.status == 200 and landing.is_html and landing.is_redirected
        return _Signs(outline, address, not is_readable or self._links_to_login(landing))

    def _find_form(self, page: Page) -> tuple[Form, Fields]:
        """Return the form that has all the fields: of a login and a sign-up, the shorter."""
        candidates = [(form, Fields(form, has_all_hidden=True)) for form in page.forms.forms]
        fitting = [each for each in candidates if all(map(each[1].find, self._fields))]
        if not fitting:
            names = [each.name for form, _ in candidates for each in form.controls if each.is_field]
            raise _Refused(f"no form has {listed(self._fields)}. The page has: {listed(names)}.")
        return min(fitting, key=lambda each: len(_outline(each[0])))

    def _get(self, visit: Visit, address: str) -> Page:
        return self._browser.request(visit, Submission("GET", address), is_sign_in=True)

    def _is_login_page(self, address: str) -> bool:
        is_its_path = path_of(address).rstrip("/") == path_of(self._address).rstrip("/")
        return is_its_path and set(query_of(self._address)) <= set(query_of(address))

    def _links_to_login(self, page: Page) -> bool:
        """Whether a link to the login page says to sign in. Others may lead there, as to a feed."""
        links = page.document.body.css("a[href*=login i], a[href*=signin i], a[href*=sign_in i]")
        return any(
            is_sign_in_path(text_of(link))
            and self._is_login_page(page.document.locate(link.attrs.sget("href")) or "")
            for link in links
        )


def _outline(form: Form) -> frozenset[str]:
    """Return what tells a login form from one that adds a user: its fields and its buttons."""
    names = {control.name for control in form.controls if control.is_field}
    return frozenset(names | {f"button {button.label}" for button in form.buttons()})


def _words_of_refusal(page: Page) -> str:
    messages = (
        find_messages(page.document, page.forms) if page.is_html and page.status < 500 else []
    )
    errors = [each.text for each in messages if each.level in (Level.ERROR, Level.WARNING)]
    return " ".join(errors) or f"the site did not accept the form, with the status {page.status}."
