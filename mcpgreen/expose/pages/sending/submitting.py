"""Carries out `submit_form`: opens the page, fills in its form, and sends it once."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.browser import Page, WouldWrite, report_refusal
from mcpgreen.expose.pages.browsing.navigation import Navigator, status_text
from mcpgreen.expose.pages.browsing.sites import NotSent
from mcpgreen.expose.pages.browsing.visitors import Visit, is_reference
from mcpgreen.expose.pages.filling.choosing import Choice, Link, choose, other_buttons, shown_label
from mcpgreen.expose.pages.filling.credentials import (
    adds_a_user,
    require_no_credential_button,
    require_no_credentials,
)
from mcpgreen.expose.pages.filling.fields import Fields
from mcpgreen.expose.pages.filling.hints import listed
from mcpgreen.expose.pages.filling.submission import Submission, submission_of
from mcpgreen.expose.pages.filling.values import fill
from mcpgreen.expose.pages.filling.versions import FormVersion, changes_in, last_seen, version_of
from mcpgreen.expose.pages.parsing.addresses import differs_by_a_slash, path_of
from mcpgreen.expose.pages.parsing.forms import CHECKED_KINDS, Control, Form
from mcpgreen.expose.pages.parsing.formsets import add_named_rows
from mcpgreen.expose.pages.reading.results import View, result_of
from mcpgreen.expose.pages.sending.outcomes import MAY_BE_DONE, Outcome
from mcpgreen.expose.pages.sending.refusals import Sent, values_in
from mcpgreen.expose.pages.sending.scripted import caveat_on_scripts, require_no_script
from mcpgreen.protocol.results import ToolResult

_NOT_SENT = "Nothing was sent."
_ONLY_OPENED = "No form was sent, but opening the page has changed the site's data."
_MAY_HAVE_ACTED = "Nothing was sent but a GET of the page, which on some sites changes data."
_UNDOES = re.compile(r"\b(undo|revert|restore|re-?open)\b", re.IGNORECASE)


class _FormChanged(Exception):
    """The form on `page` is not the one that the caller saw, in the fields with these `names`."""

    def __init__(self, page: Page, names: set[str]) -> None:
        self.page = page
        self.names = names


class FormCall:
    """One call of `submit_form`. The arguments are the tool's."""

    def __init__(
        self,
        navigator: Navigator,
        visit: Visit,
        page: str,
        values: Mapping[str, Any],
        button: str | None,
        form: str | None,
    ) -> None:
        self._navigator = navigator
        self._visit = visit
        self._given_page = page
        self._is_held = is_reference(page)
        self._values = values
        self._button = button
        self._form_name = form
        # Whether merely opening the page has changed the site's data.
        self._has_written = False
        # What is true if the call ends before its form is sent.
        self._unsent = _NOT_SENT

    def run(self) -> ToolResult:
        """Return the page that follows. Raises ToolError."""
        try:
            address, page = self._open()
            sent = None if self._was_a_link(address, page) else self._prepare(page)
        except ToolError as error:
            raise ToolError(f"{error} {self._unsent}") from None
        except _FormChanged as change:
            # They are now shown it, so a second call may open it again to tell a nonce from an id.
            self._visit.visitor.pages_read.update({change.page.address: True})
            verdict = (
                f"The form has changed since you saw it, in {listed(sorted(change.names))}. "
                f"{self._unsent} This is the page now."
            )
            view = View(verdict=verdict, is_error=True)
            return result_of(self._navigator, self._visit, change.page, view)
        if sent is None:
            link = Sent(Submission("GET", address))
            return Outcome(self._navigator, self._visit, link).result(page)
        return self._send(sent)

    def _open(self) -> tuple[str, Page]:
        """Return the address that the caller gave, and the page as it is now."""
        navigator, visit = self._navigator, self._visit
        held = navigator.held_page(visit, self._given_page)
        if held is not None:
            return held.address, held
        address = navigator.address_of(visit, self._given_page)
        browser = navigator.browser
        if not browser.site.has_write_guard and browser.refusal(visit, address) is None:
            self._unsent = _MAY_HAVE_ACTED
        try:
            return address, navigator.open(visit, address, stops_writes=True)
        except WouldWrite:
            self._require_a_caller()
            self._has_written = True
            self._unsent = _ONLY_OPENED
            return address, navigator.open(visit, address, stops_writes=False)

    def _was_a_link(self, address: str, page: Page) -> bool:
        """Whether opening the page was all that was meant, and no form on it is to be sent."""
        if self._values or self._button or self._form_name or self._is_held:
            return False
        has_led_on = page.is_redirected and not differs_by_a_slash(address, page.address)
        if self._has_written or has_led_on:
            return True
        if self._navigator.browser.site.has_write_guard or page.status >= 400:
            return False
        # Nothing tells us whether it has changed something.
        forms = page.forms.forms if page.is_html else []
        forms = [form for form in forms if form.posts() and self._is_served(page, form)]
        if self._visit.visitor.pages_read.get(address):
            # The caller has seen its forms.
            return not forms
        return all(_may_follow_a_change(page, form) for form in forms)

    def _prepare(self, page: Page) -> Sent:
        """Return the request to make. Raises ToolError, or _FormChanged."""
        choice = self._choose(page)
        changed = self._changes(page, choice)
        if changed and isinstance(choice, Choice) and self._can_reopen(page, choice.form):
            # What differs each time the page is opened, such as a nonce, says nothing. The site may
            # accept only the last that it has made, so the form is taken from the new page.
            earlier = version_of(choice.form)
            page = self._navigator.open(self._visit, page.address, stops_writes=True)
            choice = self._choose(page)
            if isinstance(choice, Choice):
                changed -= earlier.differences(version_of(choice.form), is_one_of_many=True)
        if changed:
            raise _FormChanged(page, changed)
        if isinstance(choice, Link):
            link = Submission("GET", _on_the_site(choice.address))
            sent = Sent(link, page, can_reopen=self._can_reopen(page, None))
        else:
            sent = self._fill_in(page, choice)
        submission = sent.submission
        reason = self._navigator.browser.refusal(self._visit, submission.address, submission.pairs)
        if reason is not None:
            place = path_of(submission.address)
            report_refusal(place, reason)
            raise ToolError(f"It leads to {place:.200}, which is not served: {reason}.")
        self._require_a_caller()
        return sent

    def _can_reopen(self, page: Page, form: Form | None) -> bool:
        """Whether a page can be opened once more without changing anything."""
        if self._is_held or self._has_written:
            return False
        is_the_forms_own = form is not None and _posts_back(page, form)
        return is_the_forms_own or self._navigator.is_safe_to_repeat(self._visit, page.address)

    def _choose(self, page: Page) -> Choice | Link:
        problem = self._navigator.problem_with(page)
        if problem is not None:
            raise ToolError(problem)
        if page.status >= 400 and not self._is_held:
            raise ToolError(f"The site answered {status_text(page)} for the page.")
        if not page.is_html:
            raise ToolError("That is a file, and no page.")
        return choose(
            page.document,
            page.forms,
            self._values,
            self._button,
            self._form_name,
            lambda form: self._is_served(page, form),
        )

    def _is_served(self, page: Page, form: Form) -> bool:
        """Whether a form leads to a served page. Its hidden fields may be what says which."""
        target = form.target(page.document)
        hidden = [(each.name, each.value) for each in form.controls if each.kind == "hidden"]
        served = self._navigator.browser.served
        return target is not None and served.refusal(target, hidden) is None

    def _changes(self, page: Page, choice: Choice | Link) -> set[str]:
        """Name the row ids and versions that are not those which the caller last saw."""
        if self._is_held or self._has_written or isinstance(choice, Link):
            return set()
        form, button = choice
        seen = last_seen(page.address, form, page.forms.forms, self._visit.visitor.forms.items())
        if seen is None or not form.posts(button):
            return set()
        fields = Fields(form)
        named = [field[0].name for key in self._values for field in fields.find(key)]
        named += [*self._values, button.name if button else ""]
        is_chosen_by_number = (self._form_name or "").removeprefix("form ").lstrip("#").isdecimal()
        return changes_in(form, page.forms.forms, seen, named, is_chosen_by_number)

    def _fill_in(self, page: Page, choice: Choice) -> Sent:
        form, button = choice
        browser = self._navigator.browser
        require_no_script(page, form, button)
        target = _on_the_site(form.target(page.document, button))
        if not browser.served.is_shown(target):
            require_no_credential_button(button)
        is_a_new_user = adds_a_user(page.address, form, self._is_held)
        add_named_rows(form, list(self._values))
        before = values_in(form)
        named = fill(Fields(form), self._values)
        after = values_in(form)
        require_no_credentials(named, browser.names, is_a_new_user)
        _require_no_damage(page, form, named)
        return Sent(
            submission_of(page.document, form, button, target),
            page,
            form,
            can_reopen=self._can_reopen(page, form),
            old_values=[(name, old) for name, old in before.items() if old != after[name]],
            caveat=caveat_on_scripts(form, named),
            advice=_advice_on_buttons(form, button) if self._button is None else "",
        )

    def _require_a_caller(self) -> None:
        """Refuse to write for a caller who has given up, and so may well ask again."""
        if self._visit.ctx.cancelled:
            raise ToolError("The call was cancelled.")

    def _send(self, sent: Sent) -> ToolResult:
        navigator, visit = self._navigator, self._visit
        navigator.held.discard(self._given_page)
        if sent.form is not None:
            # The site may repeat them, with nothing to say that they are secret.
            fields = [each for each in sent.form.controls if each.is_field and each.value]
            typed = [each for each in fields if each.kind not in CHECKED_KINDS]
            visit.secrets.update(
                each.value for each in typed if navigator.browser.names.hides(each)
            )
        referrer = None if sent.origin is None else sent.origin.address
        seen = visit.visitor.forms.get(referrer or "")
        try:
            answer = navigator.browser.request(visit, sent.submission, referrer=referrer)
        except NotSent as error:
            raise ToolError(f"{error} {self._unsent}") from None
        except ToolError as error:
            raise ToolError(f"{error} {MAY_BE_DONE}") from None
        result = Outcome(navigator, visit, sent).result(answer)
        is_a_change = sent.submission.method == "POST" and not result.is_error
        if is_a_change and sent.can_reopen and referrer is not None:
            self._note_own_change(referrer, seen or [])
        return result

    def _note_own_change(self, address: str, seen: list[FormVersion]) -> None:
        """Take a page's new versions as seen, since it is the caller who has moved them."""
        forms_seen = self._visit.visitor.forms
        is_shown_anew = forms_seen.get(address) is not seen
        if is_shown_anew or not any(each.versions for each in seen):
            return
        with contextlib.suppress(ToolError):
            page = self._navigator.open(self._visit, address, stops_writes=True)
            forms = page.forms.forms if page.is_html and page.address == address else []
            if len(forms) == len(seen):
                pairs = zip(seen, map(version_of, forms))
                forms_seen.update({address: [a._replace(versions=b.versions) for a, b in pairs]})


def _posts_back(page: Page, form: Form) -> bool:
    """Whether a form posts to its own page, whose GET then only shows it."""
    return form.posts() and form.target(page.document) == page.address


def _may_follow_a_change(page: Page, form: Form) -> bool:
    """Whether a form is only a button such as Undo, which a page may offer once it has acted."""
    if any(control.is_field for control in form.controls):
        return False
    undoes = any(_UNDOES.search(button.label) for button in form.buttons()[:1])
    return undoes or not _posts_back(page, form)


def _advice_on_buttons(form: Form, pressed: Control | None) -> str:
    """Return a sentence for a failure, if the caller left us to choose among several buttons."""
    if pressed is None or not (others := other_buttons(form, pressed)):
        return ""
    return (
        f"The form's first button, {shown_label(pressed)!r:.100}, was pressed. To press another, "
        f"give it as `button`: {listed(others)}."
    )


def _on_the_site(address: str | None) -> str:
    if address is None:
        raise ToolError("It leads to another site.")
    return address


def _require_no_damage(page: Page, form: Form, named: list[Control]) -> None:
    """Refuse to send back text that was damaged as it was read."""
    for control in form.controls if page.document.is_damaged else ():
        chosen = [option.value for option in control.options if option.is_selected]
        if control not in named and "\ufffd" in "".join([control.value, *chosen]):
            raise ToolError(
                f"The field {control.name!r:.100} is not in the page's own charset, so sending "
                "the form would damage it."
            )
