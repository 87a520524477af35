"""Reads an HTML page for a caller, and notes the forms and links that they have now seen."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.browsing.browser import Browser, Page
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.filling.choosing import NEEDS_A_SCRIPT
from mcpgreen.expose.pages.filling.versions import version_of
from mcpgreen.expose.pages.parsing.addresses import path_of
from mcpgreen.expose.pages.parsing.forms import label_of
from mcpgreen.expose.pages.parsing.markup import finished_line
from mcpgreen.expose.pages.parsing.masking import Masker
from mcpgreen.expose.pages.parsing.messages import Message, find_messages
from mcpgreen.expose.pages.parsing.secret_labels import blank_labelled_values
from mcpgreen.expose.pages.reading.controls import ControlWriter
from mcpgreen.expose.pages.reading.markdown import MarkdownWriter
from mcpgreen.expose.pages.reading.menus import find_menus
from mcpgreen.expose.pages.reading.message_lines import MessageWriter
from mcpgreen.expose.pages.reading.script_links import add_script_links
from mcpgreen.expose.pages.reading.unfilled import has_an_empty_place, is_a_shell, script_notices
from mcpgreen.expose.pages.reading.unread import unread_elements

_MAX_LINK_TEXT_LENGTH = 100
_MAX_TITLE_LENGTH = 200
# A style sheet sets these apart from the words that they touch.
_BADGES = "span:is([class*=badge], [class*=count], [class*=label])"


class Reading(NamedTuple):
    """A page as text, with its secrets blanked."""

    text: str
    # The lines that each part of the page begins with.
    head: Sequence[str] = ()
    # A line for each of the site's messages.
    messages: str = ""
    # After a form was sent, a line for each message that is not about that.
    standing: str = ""


class PageReader:
    """Reads one page, once, for its tree is used up. `words` are those of `find`."""

    def __init__(
        self, browser: Browser, visit: Visit, page: Page, masker: Masker, words: Sequence[str]
    ) -> None:
        self._browser = browser
        self._visit = visit
        self._page = page
        self._masker = masker
        self._words = words
        self._document = page.document
        self._forms = page.forms
        self._is_linked = browser.is_linked

    def note_forms(self) -> None:
        """Keep what says whether the page's forms are later still the same."""
        versions = [version_of(form) for form in self._forms.forms]
        self._visit.visitor.forms.update({self._page.address: versions})

    def read(self, news: Sequence[Message] | None, max_message_bytes: int) -> Reading:
        """Return the page. `news` is what it says of a form just sent. Raises ToolError."""
        document, forms, masker = self._document, self._forms, self._masker
        add_script_links(document, forms)
        own = [each for each in find_messages(document, forms) if _is_set_apart(each)]
        said, standing, moved = self._messages(own, news, max_message_bytes)
        controls = ControlWriter(document, forms, masker, self._is_linked, self._words)
        for message in own:
            if message.control is not None:
                controls.errors.setdefault(message.control, []).append(message.text)

        has_a_gap = has_an_empty_place(document)
        notices = script_notices(document)
        unwanted = [*moved, *notices, *unread_elements(document), *self._withheld(), *self._menus()]
        controls.secret |= blank_labelled_values(document, forms, masker.names)
        for badge in document.body.css(_BADGES):
            badge.insert_before(" ")
            badge.insert_after(" ")
        for node in unwanted:
            node.decompose(recursive=False)
        # What `find` keeps must make sense by itself.
        is_whole = bool(self._words)
        writer = MarkdownWriter(document, forms, controls, masker.names, self._is_linked, is_whole)
        text = writer.write()
        self._note_links(writer.links)

        title = masker.mask(finished_line(document.title))[:_MAX_TITLE_LENGTH]
        head = [f"# {title}"] if title else []
        if has_a_gap or (not (said or standing) and is_a_shell(document, text, bool(notices))):
            head.append(f"This page {NEEDS_A_SCRIPT}, so some or all of it is missing.")
        text = masker.mask(text + self._refresh_line())
        return Reading(text, head, masker.mask(said), masker.mask(standing))

    def _messages(
        self, own: list[Message], news: Sequence[Message] | None, max_bytes: int
    ) -> tuple[str, str, list[LexborNode]]:
        """Return the lines of the messages, those of any that are no news, and what they replace.

        An offset must hold when the page is opened again. So what leaves the text is what would
        leave it then, and any news that will by then be gone.
        """
        writer = MessageWriter(self._document, self._is_linked, max_bytes)
        said = writer.write(own if news is None else filterfalse(_is_withheld, news))
        keys = {each.node.mem_id for each in (own if news is None else news)}
        standing = writer.write([e for e in own if e.node.mem_id not in keys], has_marks=False)
        own_keys = {each.node.mem_id for each in own}
        moved = [
            each.node
            for each in said.shown + standing.shown
            if self._page.is_redirected or each.node.mem_id in own_keys
            if each.node.is_text_node or each.node.css_first("form") is None
        ]
        # `find` searches them too.
        return said.text, standing.text, [] if self._words else moved

    def _withheld(self) -> list[LexborNode]:
        """Return the elements that the caller may not see."""
        hidden_ids = self._visit.hidden_ids
        nodes = self._document.body.css("[id]") if hidden_ids else ()
        return [node for node in nodes if node.id in hidden_ids]

    def _menus(self) -> list[LexborNode]:
        """Return the menus to drop, and keep their links for `find_pages`."""
        if self._words:
            return []
        visitor = self._visit.visitor
        menus = find_menus(self._document, visitor.menus, self._can_be_sent)
        links = {}
        for node in (node for menu in menus for node in menu.css("a[href]:not([href^='#'])")):
            address = self._document.locate(node.attrs.sget("href"))
            if address is not None and visitor.menu_links.get(address) is None:
                links[address] = label_of(node)
        visitor.menu_links.update(self._masked(links))
        return menus

    def _can_be_sent(self, node: LexborNode) -> bool:
        """Whether an element has any control of a form that the caller may post."""
        owners = {control.form for control in self._forms.inside(node) if control.kind != "hidden"}
        targets = [form.target(self._document) for form in owners if form and form.posts()]
        return any(map(self._is_linked, filter(None, targets)))

    def _refresh_line(self) -> str:
        refresh = self._document.tree.css_first("meta[http-equiv=refresh i][content*='=']")
        if refresh is None:
            return ""
        target = self._document.locate(
            refresh.attrs.sget("content").partition("=")[2].strip("'\" ")
        )
        if target is None or not self._is_linked(target):
            return ""
        return f"\nThe page goes on to [the next]({target})."

    def _note_links(self, links: dict[str, str]) -> None:
        """Keep the page's links for `find_pages`, and let the caller read the files among them."""
        browser, visitor = self._browser, self._visit.visitor
        if browser.site.media_prefix is not None:
            paths = [unquote(path_of(each)) for each in links if browser.is_uploaded_file(each)]
            # A page may repeat its query in a link, as it does a `next`.
            asked_for = unquote(unquote(self._page.address))
            visitor.files.update({path: True for path in paths if path not in asked_for})
        visitor.links.update(self._masked(links))

    def _masked(self, links: dict[str, str]) -> dict[str, str]:
        """Blank this call's secrets in links and their texts. A later call would not know them."""
        lines = finished_line("\n".join(map(" ".join, links.items())))
        pairs = (line.partition(" ") for line in self._masker.mask_known(lines).split("\n"))
        return {address: text[:_MAX_LINK_TEXT_LENGTH] for address, _, text in pairs if address}


def _is_withheld(message: Message) -> bool:
    return message.control is not None and message.control.is_withheld


def _is_set_apart(message: Message) -> bool:
    """Whether a message is surely none of the page's content."""
    return message.is_certain and not message.is_plain and not _is_withheld(message)
