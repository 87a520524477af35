"""Makes the result of `submit_form` from the site's answer, and says truly how it went."""

from __future__ import annotations

import contextlib
import re
from functools import cached_property

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.redirects import asks_to_sign_in_first, leads_to_an_error
from mcpgreen.expose.pages.browsing.browser import WANTS_IT_AGAIN, Page
from mcpgreen.expose.pages.browsing.login import has_login_form
from mcpgreen.expose.pages.browsing.navigation import ASKS_TO_SIGN_IN, Navigator, status_text
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.parsing.addresses import path_of, query_of, without_parameters
from mcpgreen.expose.pages.parsing.messages import Level, Message, find_messages
from mcpgreen.expose.pages.reading.results import View, result_of
from mcpgreen.expose.pages.sending.refusals import Evidence, Sent, is_refusal_in_text
from mcpgreen.expose.pages.sending.script_replies import script_reply
from mcpgreen.protocol.results import ToolResult

MAY_BE_DONE = "It was sent, and may have been carried out. Check before sending it again."
_REFUSED = "The site did not accept it."
_FAILED = "The site reports an error."
_NO_MESSAGE = "The site shows the form again, with no message. See whether the change is in it."
_NO_FORM_SENT = "The page was opened, which may itself have made a change, and no form was sent."
_UNCLEAR = (
    "It is unclear whether the site accepted it. Read its words, and check before sending it again."
)
_MAY_BE_A_BANNER = (
    "The next page shows an error, which may be about this request or may always stand there. "
    "Check before sending it again."
)
_NOT_KEPT = (
    "The site seems not to have accepted it: the form has its old values, and an error stands on "
    "the page."
)
_LACKS_THE_VALUES = (
    "The form has come back without the values that were sent, and with no new message. Check "
    "whether they were stored."
)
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
        # Whether an error is on a page that could not be opened again to see if it stays.
        self._may_be_a_banner = False

    def result(self, answer: Page) -> ToolResult:
        """Return the result for what the site has answered. Raises ToolError."""
        is_taken = _is_sent_on(answer)
        try:
            problem = self._problem_with(answer)
        except ToolError as error:
            problem = str(error)
        if problem is None and is_taken and answer.status >= 400:
            problem = f"It answered {status_text(answer)}."
        if problem is not None and is_taken and problem != ASKS_TO_SIGN_IN:
            return self._unseen_result(answer, problem)
        try:
            if problem is not None:
                raise ToolError(problem)
            view = self._view_of_page(answer) if answer.is_html else self._view_of_text(answer)
            view = view._replace(verdict=_joined(view.verdict, self._sent.caveat))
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
        if answer.why_not_followed is not None:
            location, site = answer.response.headers["location"], self._navigator.browser.site
            with contextlib.suppress(ValueError):
                if asks_to_sign_in_first(location, self._path, site.url):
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
        evidence = Evidence(answer, self._sent)
        # Old sites also write through GET forms, so one is repeated only where that is stopped.
        has_write_guard = self._navigator.browser.site.has_write_guard
        can_reload = answer.is_redirected or (self._is_a_search and has_write_guard)
        messages = self._new_messages(answer, evidence, can_reload)
        verdict, is_error = self._verdict(answer, evidence, messages)
        if verdict and not any(each.control for each in messages):
            verdict = _joined(verdict, self._sent.advice)
        self._visit.visitor.outcomes.update({self._path: frozenset(e.text for e in messages)})
        reference = self._reference_for(answer)
        return View(
            reference=reference,
            verdict=_joined(verdict, self._way_on(answer)),
            is_error=is_error,
            messages=messages,
            # A confirmation has the address of the page before it, but not its forms.
            is_seen=reference is None or evidence.is_shown_again,
        )

    def _verdict(
        self, answer: Page, evidence: Evidence, messages: list[Message]
    ) -> tuple[str, bool]:
        """Return a sentence on how the request went, if it needs one, and whether it failed."""
        if answer.status >= 400:
            # Any other such page may be for debugging, and `result_of` gives only its start.
            return (_REFUSED, True) if evidence.is_shown_again else ("", False)
        if self._leads_to_an_error(answer, messages):
            return _FAILED, True
        is_refused = evidence.is_refusal(messages)
        if evidence.is_in_doubt(messages):
            return _UNCLEAR, is_refused
        if is_refused and self._may_be_a_banner:
            return _MAY_BE_A_BANNER, True
        if is_refused:
            return _FAILED if evidence.form_again is None else _REFUSED, True
        if not messages and evidence.has_kept_old_values() and self._has_a_standing_error(answer):
            return _NOT_KEPT, True
        if not messages and evidence.is_shown_again:
            return _NO_MESSAGE, False
        if not messages and evidence.lacks_the_values():
            return _LACKS_THE_VALUES, False
        return _NO_FORM_SENT if self._sent.origin is None else "", False

    def _has_a_standing_error(self, page: Page) -> bool:
        return any(each.level is Level.ERROR and each.is_certain for each in _messages_on(page))

    def _way_on(self, page: Page) -> str:
        """Say where a page's script would take a browser."""
        location = script_reply(page.document).location
        if location is None:
            return ""
        address = page.document.locate(location)
        if address is None or not self._navigator.browser.is_linked(address):
            return "The page goes on to one that is not served."
        return f"The page goes on to {address:.500}"

    def _reference_for(self, answer: Page) -> str | None:
        """Hold a page that could be had again only by repeating the request."""
        if answer.is_redirected or self._is_a_search:
            return None
        return self._navigator.held.hold(self._visit, answer.address, answer.response)

    def _new_messages(self, page: Page, evidence: Evidence, can_reload: bool) -> list[Message]:
        """Return what the site says of this request, and not what its pages always say."""
        found = [each for each in _messages_on(page) if each.text not in self._standing]
        messages = evidence.weigh(found)
        may_be_a_refusal = not can_reload or evidence.form_again is not None
        if may_be_a_refusal and all(each.level is Level.INFO for each in messages):
            known = " ".join(each.text for each in messages)
            unmarked = evidence.unmarked_errors(self._said_before)
            messages += [each for each in unmarked if each.text not in known]
        if can_reload and any(each.level is Level.ERROR for each in messages):
            banners = self._banners(self._plain_address(page, evidence))
            return [each for each in messages if each.text not in banners]
        return messages

    def _banners(self, address: str) -> set[str]:
        """Return what a page says when it is opened again, as a request's message is not."""
        origin = self._sent.origin
        is_the_origin = origin is not None and address == origin.address
        if is_the_origin and not self._sent.can_reopen:
            # Its banners are known from before the request.
            return set()
        if not is_the_origin and not self._navigator.is_safe_to_repeat(self._visit, address):
            self._may_be_a_banner = True
            return set()
        again = self._open(address)
        messages = [] if again is None else _messages_on(again)
        return {each.text for each in messages} - self._said_before

    @cached_property
    def _standing(self) -> set[str]:
        """The text of the messages that the page had before its form was sent."""
        origin = self._sent.origin
        messages = [] if origin is None else _messages_on(origin)
        return {each.text for each in messages} - self._said_before

    def _plain_address(self, page: Page, evidence: Evidence) -> str:
        """Return the address of the same page, less what makes it speak of this request."""
        origin, address = self._sent.origin, page.address
        if origin is not None and self._sent.can_reopen and evidence.form_again is not None:
            is_same_path = path_of(origin.address) == path_of(address)
            if is_same_path and set(query_of(origin.address)) <= set(query_of(address)):
                address = origin.address
        return without_parameters(address, _OUTCOME_PARAMETER.search)

    def _leads_to_an_error(self, answer: Page, messages: list[Message]) -> bool:
        """Whether a redirect's address says that the request failed, and no message denies it."""
        if any(each.level is Level.SUCCESS for each in messages):
            return False
        if answer.why_not_followed is not None:
            return leads_to_an_error(answer.response.headers["location"], self._path)
        return answer.is_redirected and leads_to_an_error(answer.address, self._path)

    def _unseen_result(self, answer: Page, problem: str) -> ToolResult:
        """Return the result where the site has sent the caller on, to a page that cannot be shown.

        Its message is still waiting, and the form's own page may give it.
        """
        origin = self._sent.origin
        messages: list[Message] = []
        is_error = is_in_doubt = False
        page = self._open(origin.address) if origin and self._sent.can_reopen else None
        if page is not None:
            evidence = Evidence(page, self._sent._replace(form=None), is_reopened=True)
            messages = self._new_messages(page, evidence, can_reload=True)
            is_error, is_in_doubt = evidence.is_refusal(messages), evidence.is_in_doubt(messages)
        said = [f"> {each.text}" for each in messages]
        unseen = f"The next page cannot be shown. {problem}"
        if is_error or is_in_doubt:
            lines = [_UNCLEAR if is_in_doubt else _FAILED, *said, unseen]
        elif self._leads_to_an_error(answer, messages):
            lines = [_FAILED, *said, unseen, MAY_BE_DONE]
            is_error = True
        elif messages:
            reason = "It is not there, so open another." if answer.status in (404, 410) else problem
            lines = [*said, f"The site took the request. Only the next page is missing. {reason}"]
        else:
            lines = ["It was sent, and the site gave no message. See whether it was done.", unseen]
        text = "\n".join(filter(None, [*lines, self._sent.caveat]))
        return ToolResult(self._navigator.masker(self._visit).mask(text), is_error=is_error)

    def _open(self, address: str) -> Page | None:
        """Return the page at an address, if it is one that can be read."""
        with contextlib.suppress(ToolError):
            page = self._navigator.open(self._visit, address, stops_writes=True)
            if page.is_html and page.status == 200 and not self._navigator.problem_with(page):
                return page
        return None


def _is_sent_on(answer: Page) -> bool:
    """Whether the site has redirected, as it does once it has dealt with a request."""
    if answer.why_not_followed == WANTS_IT_AGAIN:
        return False
    if answer.is_redirected:
        return True
    return answer.why_not_followed is not None and answer.status < 307


def _messages_on(page: Page) -> list[Message]:
    return [*script_reply(page.document).messages, *find_messages(page.document, page.forms)]


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
