"""Makes the result of `submit_form` from the site's answer, and says truly how it went."""

from __future__ import annotations

import contextlib
import re
from functools import cached_property

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.browser import WANTS_IT_AGAIN, Page
from mcpgreen.expose.pages.browsing.login import has_login_form
from mcpgreen.expose.pages.browsing.navigation import ASKS_TO_SIGN_IN, Navigator, status_text
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.parsing.addresses import path_of, query_of, without_parameters
from mcpgreen.expose.pages.parsing.messages import Level, Message, find_messages
from mcpgreen.expose.pages.reading.results import View, result_of
from mcpgreen.expose.pages.sending.refusals import (
    Reading,
    Sent,
    is_error_address,
    is_refusal_in_text,
)
from mcpgreen.protocol.results import ToolResult

MAY_BE_DONE = "It was sent, and may have been carried out. Check before sending it again."
_REFUSED = "The site did not accept it."
_FAILED = "The site reports an error."
_NO_MESSAGE = "The site shows the form again, with no message. See whether the change is in it."
_NO_FORM_SENT = "The link was followed, and no form was sent."
# With such a parameter, a page shows its message however often it is opened.
_OUTCOME_PARAMETER = re.compile("err|msg|message|fail|status|result|notice|flash", re.IGNORECASE)


class Outcome:
    """How one request of `submit_form` has gone."""

    def __init__(self, navigator: Navigator, visit: Visit, sent: Sent) -> None:
        self._navigator = navigator
        self._visit = visit
        self._sent = sent
        self._is_a_search = sent.form is not None and sent.submission.method == "GET"
        self._path = path_of(sent.submission.address)
        # A site may leave its last message on the page. Said again, that is still news.
        self._said_before = visit.visitor.outcomes.get(self._path) or frozenset()

    def result(self, answer: Page) -> ToolResult:
        """Return the result for what the site has answered. Raises ToolError."""
        is_a_redirect = answer.location is not None or answer.why_not_followed is not None
        is_taken = answer.is_redirected or (is_a_redirect and answer.status < 307)
        is_taken = is_taken and answer.why_not_followed != WANTS_IT_AGAIN
        try:
            problem = self._problem_with(answer)
        except ToolError as error:
            problem = str(error)
        if problem is None and is_taken and answer.status >= 400:
            problem = f"The next page answered {status_text(answer)}."
        if problem is not None and is_taken and problem != ASKS_TO_SIGN_IN:
            return self._unseen_result(answer, problem)
        try:
            if problem is not None:
                raise ToolError(problem)
            view = self._view_of_page(answer) if answer.is_html else self._view_of_text(answer)
            return result_of(self._navigator, self._visit, answer, view)
        except ToolError as error:
            if problem is None and is_taken:
                return self._unseen_result(answer, str(error))
            is_refused = 400 <= answer.status < 500 and not answer.is_redirected
            raise ToolError(str(error) if is_refused else f"{error} {MAY_BE_DONE}") from None

    def _problem_with(self, answer: Page) -> str | None:
        problem = self._navigator.problem_with(answer)
        origin = self._sent.origin
        if problem is None and origin and has_login_form(answer) and not has_login_form(origin):
            return ASKS_TO_SIGN_IN
        return problem

    def _view_of_text(self, answer: Page) -> View:
        """Return how to show an answer that is no page."""
        reference = self._reference_for(answer)
        if answer.status < 400 and not answer.is_redirected and is_refusal_in_text(answer):
            return View(reference=reference, verdict=_FAILED, is_error=True)
        is_empty = not answer.response.body and answer.status < 400
        verdict = f"Sent. The site answered {status_text(answer)}." if is_empty else ""
        return View(reference=reference, verdict=verdict)

    def _view_of_page(self, answer: Page) -> View:
        reading = Reading(answer, self._sent)
        # Old sites also write through GET forms, so one is repeated only where that is stopped.
        has_write_guard = self._navigator.browser.site.has_write_guard
        can_reload = answer.is_redirected or (self._is_a_search and has_write_guard)
        messages = self._new_messages(answer, reading, can_reload)
        is_shown_again = reading.form_again is not None and not answer.is_redirected
        has_succeeded = any(each.level is Level.SUCCESS for each in messages)
        verdict = ""
        if answer.status >= 400:
            # Any other such page may be for debugging, and `result_of` gives only its start.
            is_error = is_shown_again
        else:
            is_error = reading.is_refusal(messages) or (
                answer.is_redirected and not has_succeeded and self._leads_to_an_error(answer)
            )
        if is_error:
            verdict = _FAILED if reading.form_again is None else _REFUSED
        elif is_shown_again and not messages:
            verdict = _NO_MESSAGE
        elif self._sent.origin is None:
            verdict = _NO_FORM_SENT
        self._visit.visitor.outcomes.update({self._path: frozenset(e.text for e in messages)})
        reference = self._reference_for(answer)
        return View(
            reference=reference,
            verdict=verdict,
            is_error=is_error,
            messages=messages,
            # A confirmation has the address of the page before it, but not its forms.
            is_seen=reference is None or is_shown_again,
        )

    def _reference_for(self, answer: Page) -> str | None:
        """Hold a page that could be had again only by repeating the request."""
        if answer.is_redirected or self._is_a_search:
            return None
        return self._navigator.held.hold(self._visit, answer.address, answer.response)

    def _new_messages(self, page: Page, reading: Reading, can_reload: bool) -> list[Message]:
        """Return what the site says of this request, and not what its pages always say."""
        found = find_messages(page.document, page.forms)
        messages = reading.weigh([each for each in found if each.text not in self._standing])
        may_be_a_refusal = not can_reload or reading.form_again is not None
        if may_be_a_refusal and all(each.level is Level.INFO for each in messages):
            known = " ".join(each.text for each in messages)
            unmarked = reading.unmarked_errors(self._said_before)
            messages += [each for each in unmarked if each.text not in known]
        if can_reload and any(each.level is Level.ERROR for each in messages):
            # A message of this request is shown once. A banner is there again.
            again = self._open(self._plain_address(page, reading))
            banners = [] if again is None else find_messages(again.document, again.forms)
            texts = {each.text for each in banners} - self._said_before
            return [each for each in messages if each.text not in texts]
        return messages

    @cached_property
    def _standing(self) -> set[str]:
        """The text of the messages that the page had before its form was sent."""
        origin = self._sent.origin
        messages = [] if origin is None else find_messages(origin.document, origin.forms)
        return {each.text for each in messages} - self._said_before

    def _plain_address(self, page: Page, reading: Reading) -> str:
        """Return the address of the same page, less what makes it speak of this request."""
        origin, address = self._sent.origin, page.address
        if origin is not None and self._sent.can_reopen and reading.form_again is not None:
            is_same_path = path_of(origin.address) == path_of(address)
            if is_same_path and set(query_of(origin.address)) <= set(query_of(address)):
                address = origin.address
        return without_parameters(address, _OUTCOME_PARAMETER.search)

    def _leads_to_an_error(self, answer: Page) -> bool:
        """Whether a redirect's address says that the request has failed."""
        # A site may also keep a list of errors, whose forms lead back to it.
        is_about_errors = "/error" in self._path.lower()
        return is_error_address(answer.location or answer.address) and not is_about_errors

    def _unseen_result(self, answer: Page, problem: str) -> ToolResult:
        """Return the result where the site took the request, and the next page cannot be shown.

        Its message is still waiting, and the form's own page may give it.
        """
        origin = self._sent.origin
        messages: list[Message] = []
        is_error = False
        page = self._open(origin.address) if origin and self._sent.can_reopen else None
        if page is not None:
            reading = Reading(page, self._sent._replace(form=None))
            messages = self._new_messages(page, reading, can_reload=True)
            is_error = reading.is_refusal(messages)
        lines = [f"> {each.text}" for each in messages]
        if is_error:
            lines = [_FAILED, *lines, problem]
        elif not messages and self._leads_to_an_error(answer):
            lines = [_FAILED, problem, MAY_BE_DONE]
            is_error = True
        else:
            lines.append(f"It was sent. {problem}")
        text = self._navigator.masker(self._visit).mask("\n".join(lines))
        return ToolResult(text, is_error=is_error)

    def _open(self, address: str) -> Page | None:
        """Return the page at an address, if it is one that can be read."""
        with contextlib.suppress(ToolError):
            page = self._navigator.open(self._visit, address, stops_writes=True)
            if page.is_html and page.status == 200 and not self._navigator.problem_with(page):
                return page
        return None
