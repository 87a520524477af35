"""Signs a caller in through the site's own form, and again when the site has forgotten them."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic
from typing import Callable

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.pages.browsing.browser import WANTS_IT_AGAIN, Browser, Page
from mcpgreen.expose.pages.browsing.sites import NotSent
from mcpgreen.expose.pages.browsing.visitors import Visit, Visitor
from mcpgreen.expose.pages.filling.fields import Fields
from mcpgreen.expose.pages.filling.hints import listed
from mcpgreen.expose.pages.filling.submission import Submission, submission_of
from mcpgreen.expose.pages.filling.values import fill
from mcpgreen.expose.pages.parsing.addresses import locate, path_of, query_of
from mcpgreen.expose.pages.parsing.document import text_of
from mcpgreen.expose.pages.parsing.forms import Control, Form
from mcpgreen.expose.pages.parsing.masking import Masker
from mcpgreen.expose.pages.parsing.messages import Level, find_messages
from mcpgreen.expose.pages.parsing.wording import says_refusal
from mcpgreen.expose.secrets import HIDDEN
from mcpgreen.expose.sensitive_paths import is_sign_in_path
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.schema.secret_names import is_secret_name

_FAILED = "The site could not be signed in to. The operator's log says why."
# Sites lock an account after a few wrong passwords, so each failure doubles the pause.
_FIRST_PAUSE_SECONDS = 30
_MAX_PAUSE_SECONDS = 3600
_MAX_SAID_LENGTH = 300
_SIGN_IN_LINKS = ", ".join(
    f"a[href*={word} i]" for word in ("login", "logon", "signin", "sign_in", "sign-in")
)
_SIGN_OUT_LINKS = ", ".join(
    f"a[href*={word} i], form[action*={word} i]"
    for word in ("logout", "logoff", "signout", "sign_out", "sign-out")
)


class _Refused(Exception):
    """Signing in has failed. The message is for the operator."""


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
        # One attempt at a time, whoever calls, so that a wrong password is tried only once.
        self._signing_in = Mutex()
        # The login form's visible names and its buttons.
        self._outline: frozenset[str] | None = None
        # Whether only someone who is signed out is offered a link to the login page.
        self._trusts_links = False
        # The address of a page that opens only for someone who is signed in.
        self._private_address: str | None = None
        self._pause = _FIRST_PAUSE_SECONDS
        self._paused_until = 0.0
        # Any that the form takes as a password is added.
        self.secrets = {value for name, value in fields.items() if is_secret_name(name)}

    def open(self, visit: Visit, get: Callable[[], Page]) -> Page:
        """Return the page that `get` gives once the caller is signed in. Raises ToolError."""
        visitor = visit.visitor
        sign_ins = visitor.sign_ins
        if sign_ins:
            page = get()
            if not self._has_lapsed(visit, page):
                return page
        with self._signing_in:
            # Another call may have signed them in meanwhile.
            doubt = self._sign_in(visit) if visitor.sign_ins == sign_ins else None
            if doubt is not None:
                page = get()
                if self._looks_signed_out(page):
                    self._pause_attempts()
                    place = path_of(page.address)
                    raise self._failure(f"{place} is still closed to this user. {doubt}")
                if sign_ins:
                    self._pause = _FIRST_PAUSE_SECONDS
                return page
        return get()

    def is_asked_for(self, page: Page) -> bool:
        """Whether a page leads to the login page, or has its form."""
        if page.location is not None:
            return self._is_login_page(page.location)
        return page.is_html and any(_outline(form) == self._outline for form in page.forms.forms)

    def _looks_signed_out(self, page: Page) -> bool:
        """Whether the site has answered as it does to someone who is not signed in."""
        if page.status in (401, 403) or self.is_asked_for(page):
            return True
        if page.location is not None:
            return is_sign_in_path(path_of(page.location))
        # A wiki shows its pages to anyone, and only offers to sign them in.
        return self._trusts_links and self._links_to_login(page)

    def _has_lapsed(self, visit: Visit, page: Page) -> bool:
        if not self._looks_signed_out(page):
            return False
        # It may only be that this user may not see that page.
        address = self._private_address
        return address is None or not self._is_open(self._try_page(visit, address))

    def _sign_in(self, visit: Visit) -> str | None:
        """Give the caller a new session. Raises ToolError.

        If nothing shows whether it has worked, returns what the site said.
        """
        if monotonic() < self._paused_until:
            raise NotSent(_FAILED)
        # The caller's other calls go on with the old cookies until this is done.
        newcomer = Visit(visit.ctx, Visitor(), visit.secrets, visit.hidden_ids)
        try:
            landing = self._send_form(newcomer)
        except _Refused as refusal:
            raise self._failure(str(refusal)) from None
        self._private_address = self._find_private_address(newcomer, landing)
        is_sure = self._private_address is not None
        if not is_sure and self._is_refusal(landing):
            self._pause_attempts()
            raise self._failure(self._words_of(landing))
        visit.visitor.cookies = newcomer.visitor.cookies
        visit.visitor.sign_ins += 1
        if is_sure or offers_sign_out(landing):
            self._pause = _FIRST_PAUSE_SECONDS
            return None
        return self._words_of(landing)

    def _send_form(self, visit: Visit) -> Page:
        """Fill in the login form and send it. Returns the page that follows."""
        browser = self._browser
        page = browser.request(visit, Submission("GET", self._address), is_sign_in=True)
        if page.why_not_followed is not None:
            raise _Refused(f"its redirect was not followed, since {page.why_not_followed}.")
        if page.status >= 500 or not page.is_html or not page.forms.forms:
            raise _Refused(f"its page has no form, and the status {page.status}.")
        form, fields = self._find_form(page)
        try:
            named = fill(fields, self._fields)
        except ToolError as error:
            raise _Refused(str(error)) from None
        self.secrets = self.secrets | {each.value for each in named if each.kind == "password"}
        button = _button_of(form)
        target = form.target(page.document, button)
        if target is None:
            raise _Refused("its form is sent to another site.")
        self._outline = _outline(form)
        submission = submission_of(page.document, form, button, target)
        return browser.request(visit, submission, referrer=page.address, is_sign_in=True)

    def _find_private_address(self, visit: Visit, landing: Page) -> str | None:
        """Return the address of a page that now opens, and does not for a stranger.

        Opening any other page might change something, so only the first pattern's start is tried,
        and the page to which signing in has led.
        """
        start = self._browser.served.starts()[0]
        pages = [landing] if landing.is_redirected else []
        if not (pages and landing.address == start):
            pages = [*filter(None, [self._try_page(visit, start)]), *pages]
        pages = [page for page in pages if page.status == 200 and not self.is_asked_for(page)]
        if pages and not self._trusts_links:
            self._trusts_links = not any(map(self._links_to_login, pages))
        for page in filter(self._is_open, pages):
            strangers_page = self._try_page(Visit(visit.ctx, Visitor()), page.address)
            if strangers_page is not None and self._looks_signed_out(strangers_page):
                return page.address
        return None

    def _is_refusal(self, landing: Page) -> bool:
        """Whether the page that follows the login form says that it was refused."""
        if self.is_asked_for(landing) or landing.why_not_followed == WANTS_IT_AGAIN:
            return True
        if landing.is_redirected or offers_sign_out(landing):
            return False
        text = text_of(landing.document.body) if landing.is_html else ""
        return landing.status >= 400 or (len(text) < _MAX_SAID_LENGTH and says_refusal(text))

    def _is_open(self, page: Page | None) -> bool:
        return page is not None and page.status == 200 and not self._looks_signed_out(page)

    def _try_page(self, visit: Visit, address: str) -> Page | None:
        try:
            request = Submission("GET", address)
            return self._browser.request(visit, request, stops_writes=True, is_sign_in=True)
        except ToolError:
            return None

    def _pause_attempts(self) -> None:
        self._paused_until = monotonic() + self._pause
        self._pause = min(2 * self._pause, _MAX_PAUSE_SECONDS)

    def _failure(self, reason: str) -> NotSent:
        """Tell the operator why signing in has failed, and return the error for the caller."""
        seconds = round(self._paused_until - monotonic())
        pause = f" It is not tried again for {seconds} s." if seconds > 0 else ""
        report(f"Signing in at {self._address} failed: {self._masked(reason)}{pause}")
        return NotSent(_FAILED)

    def _words_of(self, landing: Page) -> str:
        """Return what the site said to the login form, for the operator."""
        said = ""
        if landing.is_html and landing.status < 500:
            messages = find_messages(landing.document, landing.forms)
            said = " ".join(each.text for each in messages if each.level is not Level.SUCCESS)
            said = self._masked(said or text_of(landing.document.body))
        quoted = f', and "{said:.{_MAX_SAID_LENGTH}}"' if said else ""
        return f"The site answered the form with the status {landing.status}{quoted}."

    def _masked(self, text: str) -> str:
        text = Masker(self._browser.names, (), self.secrets).mask(text)
        # A Masker passes over a short secret, which in a page may stand by chance.
        for secret in filter(None, self.secrets):
            text = text.replace(secret, HIDDEN)
        return text

    def _find_form(self, page: Page) -> tuple[Form, Fields]:
        """Return the form that has all the fields: of a login and a sign-up, the shorter."""
        candidates = [(form, Fields(form, has_all_hidden=True)) for form in page.forms.forms]
        fitting = [each for each in candidates if all(map(each[1].find, self._fields))]
        if not fitting:
            names = [each.name for form, _ in candidates for each in form.controls if each.is_field]
            raise _Refused(f"no form has {listed(self._fields)}. The page has: {listed(names)}.")
        return min(fitting, key=lambda each: len(_outline(each[0])))

    def _is_login_page(self, address: str) -> bool:
        is_its_path = path_of(address).rstrip("/") == path_of(self._address).rstrip("/")
        return is_its_path and set(query_of(self._address)) <= set(query_of(address))

    def _links_to_login(self, page: Page) -> bool:
        """Whether a link to the login page says to sign in. Others may lead there, as to a feed."""
        links = page.document.body.css(_SIGN_IN_LINKS) if page.is_html else []
        return any(
            is_sign_in_path(text_of(link))
            and self._is_login_page(page.document.locate(link.attrs.sget("href")) or "")
            for link in links
        )


def offers_sign_out(page: Page) -> bool:
    """Whether a page has a link or a form that signs out, as one for a signed-in user does."""
    return page.is_html and page.document.body.css_first(_SIGN_OUT_LINKS) is not None


def has_login_form(page: Page) -> bool:
    """Whether a page has what looks like any site's login form."""
    return page.is_html and any(
        sum(control.kind == "password" for control in form.controls) == 1
        and any(is_sign_in_path(button.label) for button in form.buttons())
        for form in page.forms.forms
    )


def _button_of(form: Form) -> Control | None:
    """Return the button that signs in. A page that is all one form may have others before it."""
    buttons = form.buttons()
    return next(iter([each for each in buttons if is_sign_in_path(each.label)] or buttons), None)


def _outline(form: Form) -> frozenset[str]:
    """Return what tells a login form from one that adds a user: its fields and its buttons."""
    names = {control.name for control in form.controls if control.is_field}
    return frozenset(names | {f"button {button.label}" for button in form.buttons()})
