"""Reads an HTML page for a caller, and notes the forms and links that they have now seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.browsing.browser import Browser, Page
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.filling.choosing import NEEDS_A_SCRIPT
from mcpgreen.expose.pages.filling.versions import version_of
from mcpgreen.expose.pages.parsing.addresses import path_of
from mcpgreen.expose.pages.parsing.document import text_of
from mcpgreen.expose.pages.parsing.forms import label_of
from mcpgreen.expose.pages.parsing.markup import LINK_MIDDLE, braced, finished_line, link
from mcpgreen.expose.pages.parsing.messages import Level, Message, find_messages
from mcpgreen.expose.pages.parsing.privacy import Masker, blank_labelled_values
from mcpgreen.expose.pages.reading.controls import ControlWriter
from mcpgreen.expose.pages.reading.markdown import MarkdownWriter
from mcpgreen.expose.pages.reading.menus import find_menus
from mcpgreen.expose.pages.reading.unfilled import has_an_empty_place, is_a_shell, script_notices

_MAX_LINKS_IN_A_MESSAGE = 3
_MAX_LINK_TEXT_LENGTH = 100
_MAX_TITLE_LENGTH = 200
_PREFIXES = {Level.ERROR: "ERROR: ", Level.WARNING: "Warning: "}
# What is drawn, or kept for a script, and not read.
_DECORATION = (
    "[aria-hidden=true]:is(i, span), .material-icons, .material-symbols-outlined, "
    "a:is([class*=skip-], [class*=skiplink]), .empty-form"
)
# A style sheet sets these apart from the words that they touch.
_BADGES = "span:is([class*=badge], [class*=count], [class*=label])"


class Reading(NamedTuple):
    """A page as text, with its secrets blanked."""

    # A line for each of the site's messages.
    messages: str
    # The lines that each part of the page begins with.
    head: list[str]
    text: str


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

    def read(self, messages: Sequence[Message] | None) -> Reading:
        """Return the page, with these `messages` or else its own. Raises ToolError."""
        document, forms, masker = self._document, self._forms, self._masker
        if messages is None:
            messages = [each for each in find_messages(document, forms) if each.is_certain]
        messages = [each for each in messages if not (each.control and each.control.is_withheld)]
        said = "\n".join(dict.fromkeys(map(self._message_line, messages)))
        controls = ControlWriter(document, forms, masker, self._is_linked, self._words)
        for message in messages:
            if message.control is not None:
                controls.errors.setdefault(message.control, []).append(message.text)

        has_a_gap = has_an_empty_place(document)
        notices = script_notices(document)
        # A message's form stays where it is.
        moved = [each.node for each in messages if each.node.css_first("form") is None]
        unwanted = [*moved, *notices, *self._unread_elements(), *self._menus()]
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
        if has_a_gap or (not messages and is_a_shell(document, text, bool(notices))):
            head.append(f"This page {NEEDS_A_SCRIPT}, so some or all of it is missing.")
        return Reading(masker.mask(said), head, masker.mask(text + self._refresh_line()))

    def _message_line(self, message: Message) -> str:
        """Write a message with its links. One often leads to the record that was just made."""
        text, control = message.text, message.control
        for node in message.node.css("a[href]:not([href^='#'])")[:_MAX_LINKS_IN_A_MESSAGE]:
            address = self._document.locate(node.attrs.sget("href"))
            before, words, after = text.rpartition(text_of(node) or "\0")
            is_in_another_link = LINK_MIDDLE in after or before.count(LINK_MIDDLE) > before.count(
                ")"
            )
            if words and address and self._is_linked(address) and not is_in_another_link:
                text = before + link(words, address) + after
        about = "" if control is None else f"{control.label} {braced(control.name)}: "
        line = f"> {_PREFIXES.get(message.level, '')}{about}{text}"
        return finished_line(" ".join(line.split()))

    def _unread_elements(self) -> list[LexborNode]:
        """Return what is decoration, or is withheld from the caller."""
        body, hidden_ids = self._document.body, self._visit.hidden_ids
        withheld = (
            [node for node in body.css("[id]") if node.id in hidden_ids] if hidden_ids else []
        )
        return [*filter(_is_only_decoration, body.css(_DECORATION)), *withheld]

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


def _is_only_decoration(node: LexborNode) -> bool:
    """Whether an element can go. An icon that is all of its cell stands for words."""
    if node.tag not in ("i", "span"):
        return node.tag == "a" or "empty-form" in node.attrs.sget("class")
    text, parent = node.text(strip=True), node.parent
    if not text or node.css_first("a, input, select") is not None:
        return False
    return parent is None or parent.tag not in ("td", "dd") or parent.text(strip=True) != text
