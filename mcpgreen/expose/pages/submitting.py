"""Carries out `submit_form`: opens the page, fills in its form, sends it, and says how it went."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.addresses import path_of
from mcpgreen.expose.pages.browser import Page, WouldWrite
from mcpgreen.expose.pages.choosing import Choice, Link, choose
from mcpgreen.expose.pages.filling import Fields, fill, listed
from mcpgreen.expose.pages.forms import Control, Form
from mcpgreen.expose.pages.formsets import add_named_rows
from mcpgreen.expose.pages.messages import Level, Message, find_messages
from mcpgreen.expose.pages.navigation import Navigator, status_text
from mcpgreen.expose.pages.privacy import is_password
from mcpgreen.expose.pages.results import View, result_of
from mcpgreen.expose.pages.scripted import require_no_script
from mcpgreen.expose.pages.sites import NotSent
from mcpgreen.expose.pages.submission import Submission, submission_of
from mcpgreen.expose.pages.versions import version_of
from mcpgreen.expose.pages.visitors import Visit, is_reference
from mcpgreen.protocol.results import ToolResult

_NOT_SENT = "Nothing was sent."
_MAY_BE_DONE = "The form was sent, and may have been carried out. Check before sending it again."
_ADDS_A_RECORD = re.compile(r"\b(add|new|create|register|invite)\b")
_SAYS_ITS_OUTCOME = re.compile("err|msg|message|fail|status|result", re.IGNORECASE)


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
        # The text of the messages that the page had before the form was sent.
        self._standing: set[str] = set()

    def run(self) -> ToolResult:
        """Return the page that follows. Raises ToolError."""
        try:
            page, has_changed_data = self._open()
            is_only_a_link = not (self._values or self._button or self._form_name)
            # Otherwise we would go on to send whatever form that link has led to.
            if is_only_a_link and (has_changed_data or page.is_redirected or not page.is_html):
                return self._outcome(page, None)
            prepared = self._prepare(page, has_changed_data)
        except ToolError as error:
            raise ToolError(f"{error} {_NOT_SENT}") from None
        if isinstance(prepared, ToolResult):
            return prepared
        return self._send(page, prepared)

    def _open(self) -> tuple[Page, bool]:
        """Return the page as it is now, and whether opening it has changed the site's data."""
        navigator = self._navigator
        held = navigator.held_page(self._visit, self._given_page)
        if held is not None:
            return held, False
        address = navigator.address_of(self._given_page)
        try:
            return navigator.open(self._visit, address, stops_writes=True), False
        except WouldWrite:
            return navigator.open(self._visit, address, stops_writes=False), True

    def _prepare(self, page: Page, has_changed_data: bool) -> Submission | ToolResult:
        """Return the request to make, or the result if the form is not the one the caller saw."""
        problem = self._navigator.problem_with(page)
        if problem is not None:
            raise ToolError(problem)
        if page.status >= 400 and not self._is_held:
            raise ToolError(f"The site answered {status_text(page)} for the page.")
        if not page.is_html:
            raise ToolError("That is a file, and no page.")
        self._standing = {each.text for each in find_messages(page.document, page.forms)}
        choice = self._choose(page)
        if isinstance(choice, Link):
            return Submission("GET", self._served(choice.address))
        form, button = choice
        changed = set() if self._is_held or has_changed_data else self._changes(page, form)
        if changed:
            verdict = (
                f"The form has changed since you saw it, in {listed(sorted(changed))}. {_NOT_SENT} "
                "This is the page now."
            )
            return result_of(
                self._navigator, self._visit, page, View(verdict=verdict, is_error=True)
            )
        require_no_script(page, form, button)
        add_named_rows(form, list(self._values))
        named = fill(Fields(form), self._values)
        self._check_values(page, form, named)
        target = self._served(form.target(page.document, button))
        submission = submission_of(page.document, form, button, target)
        self._served(submission.address, submission.pairs)
        return submission

    def _choose(self, page: Page) -> Choice | Link:
        def is_served(form: Form) -> bool:
            target = form.target(page.document)
            return target is not None and self._navigator.browser.is_linked(target)

        return choose(
            page.document, page.forms, self._values, self._button, self._form_name, is_served
        )

    def _served(self, address: str | None, posted: tuple[tuple[str, str], ...] = ()) -> str:
        """Return a form's or a link's address. Raises ToolError unless it is served."""
        if address is None:
            raise ToolError("It leads to another site.")
        reason = self._navigator.browser.refusal(self._visit, address, posted)
        if reason is not None:
            raise ToolError(f"It leads to {path_of(address):.200}, which is not served: {reason}.")
        return address

    def _changes(self, page: Page, form: Form) -> set[str]:
        """Name the row ids and versions that are not those which the caller last saw."""
        seen = self._visit.visitor.forms.get(page.address)
        if seen is None or not form.posts():
            return set()
        now = version_of(form)
        in_its_place = seen[form.number - 1 : form.number]
        # Unless it was chosen by its number, it may have moved.
        candidates = in_its_place if (self._form_name or "").isdecimal() else [*in_its_place, *seen]
        differences = [each.differences(now) for each in candidates]
        changed = min(differences, key=len, default={*now.records})
        if not changed:
            return changed
        # What differs each time the page is opened, such as a nonce, says nothing.
        again = self._navigator.open(self._visit, page.address, stops_writes=True)
        forms = again.forms.forms if again.is_html else []
        if len(forms) != len(page.forms.forms):
            return changed
        fresh = forms[form.number - 1]
        changed -= now.differences(version_of(fresh))
        if not changed:
            # The site may accept only the last nonce that it has made.
            form.controls[:] = fresh.controls
        return changed

    def _check_values(self, page: Page, form: Form, named: list[Control]) -> None:
        """Refuse to change a password, or to send back text that was damaged as it was read."""
        may_set_a_password = _ADDS_A_RECORD.search(re.sub("[^a-z]", " ", page.address.lower()))
        for control in named:
            is_allowed = may_set_a_password or self._navigator.browser.names.shows(control.name)
            if is_password(control) and not is_allowed:
                raise ToolError(
                    f"{control.name!r:.100} is a password, which cannot be changed here."
                )
        for control in form.controls if page.document.is_damaged else ():
            chosen = [option.value for option in control.options if option.is_selected]
            if control not in named and "\ufffd" in "".join([control.value, *chosen]):
                raise ToolError(
                    f"The field {control.name!r:.100} is not in the page's own charset, so sending "
                    "the form would damage it."
                )

    def _send(self, page: Page, submission: Submission) -> ToolResult:
        navigator, visit = self._navigator, self._visit
        navigator.held.discard(self._given_page)
        try:
            answer = navigator.browser.request(visit, submission, referrer=page.address)
        except NotSent:
            raise
        except ToolError as error:
            raise ToolError(f"{error} {_MAY_BE_DONE}") from None
        seen = visit.visitor.forms.get(page.address)
        if seen is not None and submission.method == "POST":
            visit.visitor.forms.update({page.address: [e._replace(versions=None) for e in seen]})
        try:
            return self._outcome(answer, page, submission.method == "POST")
        except ToolError as error:
            is_refused = 400 <= answer.status < 500 and not answer.is_redirected
            raise ToolError(f"{error}" if is_refused else f"{error} {_MAY_BE_DONE}") from None

    def _outcome(self, answer: Page, origin: Page | None, was_posted: bool = False) -> ToolResult:
        """Return the result for what the site answered to the form or the link on `origin`."""
        navigator, visit = self._navigator, self._visit
        problem = navigator.problem_with(answer)
        is_taken = answer.status in (301, 302, 303) or answer.is_redirected
        if is_taken and (problem or answer.status >= 400) and not navigator.asks_to_sign_in(answer):
            problem = problem or f"The next page answered {status_text(answer)}."
            return self._outcome_unseen(problem, origin)
        if problem is not None:
            raise ToolError(problem)
        is_the_posts_own = was_posted and not answer.is_redirected
        reference = None
        if is_the_posts_own or (not answer.is_redirected and origin is None):
            reference = navigator.held.hold(visit, answer.address, answer.response)
        if not answer.is_html:
            verdict = (
                "" if answer.response.body else f"Sent. The site answered {status_text(answer)}."
            )
            return result_of(navigator, visit, answer, View(reference=reference, verdict=verdict))
        messages = self._new_messages(answer, is_the_posts_own)
        is_shown_again = is_the_posts_own and origin is not None and _has_same_form(answer, origin)
        is_error = _is_failure(messages, is_shown_again) or (
            is_shown_again and answer.status >= 400
        )
        verdict = ""
        if is_error:
            verdict = (
                "The site did not accept it." if is_shown_again else "The site reports an error."
            )
        elif is_shown_again and not messages:
            verdict = (
                "The site shows the form again, with no message. See whether the change is in it."
            )
        view = View(reference=reference, verdict=verdict, is_error=is_error, messages=messages)
        return result_of(navigator, visit, answer, view)

    def _outcome_unseen(self, problem: str, origin: Page | None) -> ToolResult:
        """Return the result where the site took the request, and the next page cannot be shown.

        Its message is still waiting, and the form's own page may give it.
        """
        messages: list[Message] = []
        if origin is not None and not self._is_held:
            messages = [each for each in self._messages_at(origin.address) if self._is_new(each)]
        lines = [*(f"> {each.text}" for each in messages), f"It was sent. {problem}"]
        text = self._navigator.masker(self._visit).mask("\n".join(lines))
        return ToolResult(text, is_error=_is_failure(messages, False))

    def _new_messages(self, answer: Page, is_the_posts_own: bool) -> list[Message]:
        """Return what the site says of this request, and not what its pages always say."""
        found = find_messages(answer.document, answer.forms)
        if is_the_posts_own:
            # A held page may have had the very errors that it has again.
            is_repeated = self._is_held
            return [
                each
                for each in found
                if each.text not in self._standing or (is_repeated and each.level is Level.ERROR)
                if each.is_certain or (each.level is Level.ERROR and not _is_in_a_list(each))
            ]
        messages = [each for each in found if self._is_new(each)]
        query = answer.address.partition("?")[2]
        if _is_failure(messages, False) and not _SAYS_ITS_OUTCOME.search(query):
            # A message of this request is shown once. A banner is there again.
            again = {each.text for each in self._messages_at(answer.address)}
            messages = [each for each in messages if each.text not in again]
        return messages

    def _is_new(self, message: Message) -> bool:
        return message.is_certain and message.text not in self._standing

    def _messages_at(self, address: str) -> list[Message]:
        with contextlib.suppress(ToolError):
            page = self._navigator.open(self._visit, address, stops_writes=True)
            if page.is_html and page.status == 200:
                return find_messages(page.document, page.forms)
        return []


def _is_failure(messages: list[Message], is_shown_again: bool) -> bool:
    """Whether new messages say that the request failed. Some sites only warn of a refusal."""
    if any(each.level is Level.ERROR and each.is_certain for each in messages):
        return True
    if any(each.level is Level.SUCCESS for each in messages):
        return False
    doubts = (Level.ERROR, Level.WARNING)
    return is_shown_again and any(each.level in doubts for each in messages)


def _is_in_a_list(message: Message) -> bool:
    """Whether red text is a cell of a table of records, such as a state."""
    parent = message.node.parent
    is_a_cell = message.node.tag == "td" or (parent is not None and parent.tag == "td")
    return is_a_cell and message.control is None and len(message.text.split()) < 3


def _has_same_form(answer: Page, origin: Page) -> bool:
    """Whether a page has again the fields of a form that the page before it had."""

    def fields_of(page: Page) -> list[set[str]]:
        forms = [form for form in page.forms.forms if form.posts()]
        return [{each.name for each in form.controls if each.is_field} for form in forms]

    before = fields_of(origin)
    return any(
        2 * len(names & earlier) > len(earlier) for names in fields_of(answer) for earlier in before
    )
