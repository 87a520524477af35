"""Reads in a site's answer whether it has refused a request. Most sites do so with a 200."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.browsing.browser import Page
from mcpgreen.expose.pages.filling.submission import Submission
from mcpgreen.expose.pages.parsing.document import text_of
from mcpgreen.expose.pages.parsing.field_errors import control_of, is_marked_invalid
from mcpgreen.expose.pages.parsing.forms import CHECKED_KINDS, CONTROLS, Form
from mcpgreen.expose.pages.parsing.messages import Level, Message, is_invisible
from mcpgreen.expose.pages.parsing.wording import (
    asks_to_confirm,
    opens_with_failure,
    says_plain_refusal,
    says_refusal,
    says_success,
)

_FAILED_STATES = ("error", "fail", "failure", "invalid")
# Words in these are no message.
_NOT_PROSE = frozenset(
    ("a", "button", "code", "label", "noscript", "option", "script", "style", "textarea", "th")
)
# A page with no more text than this says one thing.
_MAX_SHORT_PAGE = 500
_MAX_SENTENCE = 200
_MAX_TEXT_ANSWER = 100_000
_MIN_ECHO_LENGTH = 4


class Sent(NamedTuple):
    """A request of `submit_form`, and the page and the form that it was made from, if any."""

    submission: Submission
    origin: Page | None = None
    form: Form | None = None
    # Whether the origin can be opened again without changing anything.
    can_reopen: bool = False
    # The name of each field that the caller has changed, and what it held before.
    old_values: Sequence[tuple[str, list[str]]] = ()
    # Sentences for the result: one for any outcome, and one for an outcome that is no success.
    caveat: str = ""
    advice: str = ""


class Evidence:
    """Weighs what a page says, as the answer to `sent`.

    Markup comes first, and no wording overturns it. Most sites redirect once they have taken a
    form, so after a redirect wording alone only raises a doubt.
    """

    def __init__(self, answer: Page, sent: Sent, is_reopened: bool = False) -> None:
        self._has_moved_on = answer.is_redirected or is_reopened
        self._answer = answer
        self._sent = sent

    @cached_property
    def form_again(self) -> Form | None:
        """The form that was posted, if the page has it again."""
        form = self._sent.form
        if form is None or self._sent.submission.method != "POST":
            return None
        names = _field_names(form)
        forms = self._answer.forms.forms
        return next(
            (each for each in forms if 2 * len(_field_names(each) & names) > len(names)), None
        )

    def weigh(self, messages: list[Message]) -> list[Message]:
        """Give each message the level that it has in truth, and drop what is no message."""
        weighed = []
        for message in messages:
            level = self._level_of(message)
            if message.is_certain or self._is_a_message(message, level):
                control = message.control if level is Level.ERROR else None
                weighed.append(message._replace(level=level, control=control))
        return weighed

    def is_refusal(self, messages: list[Message]) -> bool:
        """Whether new messages, once weighed, say that the request was refused."""
        has_its_form = self.form_again is not None
        errors = [each for each in messages if each.level is Level.ERROR]
        if has_its_form and any(each.control and each.is_certain for each in errors):
            return True
        # An error beside a success is of some further step, such as a mail.
        if any(each.level is Level.SUCCESS for each in messages):
            return False
        if errors or self._has_new_invalid_fields():
            return True
        # Some sites only warn of a refusal.
        warnings = [each.text for each in messages if each.level is Level.WARNING]
        is_only_warned = bool(warnings) and not any(map(says_success, warnings))
        return is_only_warned and (self.is_shown_again or self.has_kept_old_values())

    def is_in_doubt(self, messages: list[Message]) -> bool:
        """Whether new messages, once weighed, leave it open how the request went."""
        errors = [each for each in messages if each.level is Level.ERROR]
        if any(each.control for each in errors) or self._has_new_invalid_fields():
            return False
        if any(each.level is Level.SUCCESS for each in messages):
            return False
        if errors:
            return all(map(self._may_be_no_error, errors))
        notes = [each for each in messages if each.level is Level.INFO]
        return any(not e.is_certain or says_refusal(self._own_words(e.text)) for e in notes)

    def lacks_the_values(self) -> bool:
        """Whether the form has come back with each changed field as it was before."""
        if self.form_again is None or not self._sent.old_values:
            return False
        values = values_in(self.form_again)
        return all(values.get(name) == old for name, old in self._sent.old_values)

    def has_kept_old_values(self) -> bool:
        """Whether it lacks them, and is not just blank again, as a form that adds records is."""
        return self.lacks_the_values() and any(any(old) for _, old in self._sent.old_values)

    def _may_be_no_error(self, error: Message) -> bool:
        """Whether an error is only red text, or has words that sound like a success."""
        words = self._own_words(error.text)
        return _only_reports_success(words) if error.is_certain else not says_refusal(words, True)

    def unmarked_errors(self, said_before: frozenset[str]) -> list[Message]:
        """Return the new sentences that say "no", where nothing marks them as messages."""
        body, origin = self._answer.document.body, self._sent.origin
        if self.form_again is None and len(text_of(body)) > _MAX_SHORT_PAGE:
            return []
        old_sentences = set() if origin is None else set(_sentences_in(origin.document.body))
        errors = []
        for text, node in _sentences_in(body).items():
            if text in old_sentences and text not in said_before:
                continue
            own_words = self._own_words(text)
            is_success = says_success(own_words)
            is_refusal = says_refusal(own_words, self.is_shown_again)
            if self._sent.submission.method == "GET":
                # Most such answers are lists and records, which may say anything.
                is_refusal = is_refusal and own_words.lower().startswith("error:")
            if not (is_success or is_refusal) or not _is_prose(node):
                continue
            if is_success:
                return []
            holder = _holder_of(node, text)
            level = Level.INFO if self._has_moved_on else Level.ERROR
            control = None
            if self.is_shown_again and holder.is_element_node:
                control = control_of(holder, self._answer.forms, comes_first=holder.tag == "li")
            errors.append(Message(level, text, holder, control, is_certain=False))
        return errors

    def _level_of(self, message: Message) -> Level:
        """Return a message's level. Its words count only where its markup leaves room."""
        if message.level is Level.SUCCESS or (message.control and message.is_certain):
            return message.level
        words = self._own_words(message.text)
        if asks_to_confirm(words) and self._is_a_confirmation:
            return Level.WARNING
        if message.level is Level.ERROR:
            return Level.ERROR if message.is_certain else self._level_of_red_text(words)
        # With neither a redirect nor its form, a page may still report on a denied request.
        is_meant = self.is_shown_again or says_plain_refusal(words)
        if is_meant and not self._has_moved_on and says_refusal(words, self.is_shown_again):
            return Level.ERROR
        is_a_success = message.level is Level.INFO and says_success(words)
        return Level.SUCCESS if is_a_success else message.level

    def _level_of_red_text(self, words: str) -> Level:
        """Return the level of what is only coloured, as a success or a late payment may be too."""
        if _only_reports_success(words):
            return Level.SUCCESS
        if says_refusal(words, self.form_again is not None):
            return Level.ERROR
        origin = self._sent.origin
        is_the_same_page = origin is not None and _headings_of(origin) == _headings_of(self._answer)
        return Level.ERROR if self.is_shown_again and is_the_same_page else Level.INFO

    def _is_a_message(self, message: Message, level: Level) -> bool:
        """Whether text that is only coloured, or named like a message, speaks of the request."""
        words = self._own_words(message.text)
        if not words or _is_a_cell_of_a_record(message.node):
            return False
        if level is Level.SUCCESS:
            return says_success(words)
        if Level.ERROR in (level, message.level):
            return self.form_again is not None or says_refusal(words)
        return False

    @cached_property
    def is_shown_again(self) -> bool:
        """Whether the form has come back at once, as a refused one does."""
        return self.form_again is not None and not self._has_moved_on

    @cached_property
    def _is_a_confirmation(self) -> bool:
        """Whether the page has a new form to send, in place of the one that was."""
        origin = self._sent.origin
        new_forms = _posts_of(self._answer) - (set() if origin is None else _posts_of(origin))
        return self.form_again is None and bool(new_forms)

    def _own_words(self, text: str) -> str:
        """Return a text less what the caller wrote, since a ticket may be titled "Error: jam"."""
        for value in self._written:
            text = "" if text in value else text.replace(value, " ")
        return text.strip()

    @cached_property
    def _written(self) -> list[str]:
        controls = self._sent.form.controls if self._sent.form else []
        values = {" ".join(each.value.split()) for each in controls if each.is_field}
        values |= {each.label for field in controls for each in field.options if each.is_selected}
        return sorted((each for each in values if len(each) >= _MIN_ECHO_LENGTH), key=len)[::-1]

    def _has_new_invalid_fields(self) -> bool:
        if self.form_again is None or self._sent.form is None:
            return False
        invalid = {each.name for each in self.form_again.controls if is_marked_invalid(each)}
        return bool(invalid - {e.name for e in self._sent.form.controls if is_marked_invalid(e)})


def values_in(form: Form) -> dict[str, list[str]]:
    """Return, by name, what a form's fields hold. No site shows a password or a file again."""
    values: dict[str, list[str]] = {}
    for control in form.controls:
        if not control.is_field or control.kind in ("password", "file"):
            continue
        held = values.setdefault(control.name, [])
        if control.kind == "select":
            held += [option.value for option in control.options if option.is_selected]
        elif control.is_checked or control.kind not in CHECKED_KINDS:
            held.append(control.value)
    return values


def is_refusal_in_text(answer: Page) -> bool:
    """Whether an answer in JSON or in plain text says that the request failed."""
    body = answer.response.body
    if answer.is_a_download or len(body) > _MAX_TEXT_ANSWER:
        return False
    text = body.decode("utf-8", "replace").strip()
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        if not answer.content_type.lower().startswith("text/plain"):
            return False
        first_line = text.partition("\n")[0]
        return opens_with_failure(first_line) or (len(text) <= _MAX_SENTENCE and says_refusal(text))
    if not isinstance(data, dict):
        return False
    for key in ("success", "ok"):
        if data.get(key) in (True, False):
            return not data[key]
    # A number is a count, as in {"imported": 5, "errors": 2}.
    errors = [data.get(key) for key in ("error", "errors")]
    if any(each is True or (each and isinstance(each, (str, list, dict))) for each in errors):
        return True
    return any(str(data.get(key)).lower() in _FAILED_STATES for key in ("status", "result"))


def _only_reports_success(words: str) -> bool:
    """Whether words say that something was done and no more, unlike "Sent data is bad"."""
    is_brief = len(words.split()) <= 6 and re.search(r"(ed|sent)\W*$", words, re.IGNORECASE)
    is_plain = is_brief or re.search("^thank|successfully", words, re.IGNORECASE)
    return bool(is_plain) and says_success(words)


def _headings_of(page: Page) -> list[str]:
    return [text_of(node) for node in page.document.body.css("h1")]


def _posts_of(page: Page) -> set[tuple[str, ...]]:
    """Return the labels of the buttons of each form that posts."""
    forms = [form for form in page.forms.forms if form.posts()]
    return {tuple(button.label for button in form.buttons()) for form in forms}


def _field_names(form: Form) -> set[str]:
    return {control.name for control in form.controls if control.is_field}


def _sentences_in(body: LexborNode) -> dict[str, LexborNode]:
    """Return a page's short runs of text, each with its node."""
    nodes = (node for node in body.traverse(include_text=True) if node.is_text_node)
    found = {" ".join((node.text_content or "").split()): node for node in nodes}
    return {text: node for text, node in found.items() if 0 < len(text) <= _MAX_SENTENCE}


def _is_prose(text_node: LexborNode) -> bool:
    """Whether a person would see a run of text, and not as a control or as a record's value."""
    parent = text_node.parent
    if parent is None or _is_a_cell_of_a_record(parent):
        return False
    while parent is not None and parent.tag != "body":
        # `find_messages` has already judged whether Bootstrap shows these.
        is_feedback = "invalid-feedback" in (parent.attributes.get("class") or "")
        if parent.tag in _NOT_PROSE or is_feedback or is_invisible(parent):
            return False
        parent = parent.parent
    return True


def _holder_of(text_node: LexborNode, text: str) -> LexborNode:
    """Return the element that holds only this text, or else the text's own node."""
    parent = text_node.parent
    if parent is None or parent.tag in ("body", "form") or parent.css_first(CONTROLS) is not None:
        return text_node
    return parent if text_of(parent) == text else text_node


def _is_a_cell_of_a_record(node: LexborNode) -> bool:
    """Whether an element is in a row of a list, as a state is, and in no table that lays out."""
    row: LexborNode | None = node
    for _ in range(4):
        row = row.parent if row is not None and row.tag != "tr" else row
    if row is None or row.tag != "tr":
        return False
    has_a_field = row.css_first(
        "input:not([type=hidden], [type=checkbox], [type=submit]), select, textarea"
    )
    cells = [cell for cell in row.iter() if text_of(cell)]
    is_layout = row.css_first("table, h1, h2") is not None
    return len(cells) > 1 and has_a_field is None and not is_layout
