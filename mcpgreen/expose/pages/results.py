"""Makes a tool's result of a page or a download, and notes what the caller has now seen."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Callable, NamedTuple
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.addresses import path_of
from mcpgreen.expose.pages.browser import Page
from mcpgreen.expose.pages.choosing import NEEDS_A_SCRIPT
from mcpgreen.expose.pages.document import Document, text_of
from mcpgreen.expose.pages.excerpts import excerpt, lines_with
from mcpgreen.expose.pages.forms import CONTROLS, label_of
from mcpgreen.expose.pages.markdown import MarkdownWriter
from mcpgreen.expose.pages.menus import find_menus
from mcpgreen.expose.pages.messages import Level, Message, find_messages
from mcpgreen.expose.pages.navigation import Navigator, status_text
from mcpgreen.expose.pages.privacy import blank_csv, blank_labelled_values
from mcpgreen.expose.pages.versions import version_of
from mcpgreen.expose.pages.visitors import Visit
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.results.responses import as_block, decode_text
from mcpgreen.server.seam import result_limit

MAX_TEXT_BYTES = 20_000
MAX_FILE_BYTES = 5 << 20
_MAX_REFUSAL_LENGTH = 500
_MAX_MESSAGE_BYTES = 4000
_MAX_LINKS_IN_A_MESSAGE = 3
# A page with scripts and fewer characters than this is waiting for them.
_MIN_CONTENT_LENGTH = 150
_PREFIXES = {Level.ERROR: "ERROR: ", Level.WARNING: "Warning: "}
# What is drawn, or kept for a script, and not read.
_DECORATION = (
    "i[aria-hidden=true], span[aria-hidden=true], .material-icons, .material-symbols-outlined, "
    "[class*=skip-], [class*=skiplink], .empty-form"
)
_MOUNT_POINTS = ":is(#app, #root, #__next, #react-root, app-root, [ng-view], [ui-view]):empty"


class View(NamedTuple):
    """How to show a page."""

    find: str = ""
    offset: int = 0
    # What serves as `page` in a later call, if its address will not.
    reference: str | None = None
    # A sentence on the outcome, which comes before the site's own words.
    verdict: str = ""
    is_error: bool = False
    # Its messages, where they have been found already.
    messages: Sequence[Message] | None = None
    # False if it is read only for its links.
    is_seen: bool = True


def result_of(navigator: Navigator, visit: Visit, page: Page, view: View) -> ToolResult:
    """Return the result for a page that has no `problem_with` it. Raises ToolError."""
    head = [view.verdict] if view.verdict else []
    masker = navigator.masker(visit)
    words = view.find.casefold().split()
    is_csv = bool(re.search("csv|tab-separated", page.content_type))
    if page.is_html:
        lines, text = _read_html(navigator, visit, page, view, words)
        head += lines
    else:
        decoded = decode_text(page.response.body, page.content_type)
        if decoded is None:
            return _file_result(page, view, masker.mask_file(page.response.body))
        text = decoded.removeprefix("\ufeff")
        if is_csv:
            text = blank_csv(text, navigator.browser.names)
    if page.status >= 400 and not view.is_error:
        # With debugging on, the rest may be the site's settings or its routes.
        said = masker.mask("\n".join([*head, text]))[:_MAX_REFUSAL_LENGTH]
        raise ToolError(f"The site answered {status_text(page)}.\n{said}".strip())
    # Before the search, or `find` would spell a secret out.
    text = masker.mask(text)
    head.append(f"page: {view.reference or page.address}")
    if words:
        text = lines_with(text, words, is_csv) or "Nothing on the page has those words."
    return _text_result(visit, masker.mask("\n".join(head)), text, view)


def _text_result(visit: Visit, head: str, text: str, view: View) -> ToolResult:
    if view.offset and view.offset >= len(text):
        raise ToolError(f"The page ends at the offset {len(text)}.")
    limit = result_limit(visit.ctx)
    # The limit is on the result's JSON, in which a quote or a newline takes two bytes.
    room = min(MAX_TEXT_BYTES, (limit - 300) // 2 - len(head.encode())) if limit else MAX_TEXT_BYTES
    part = excerpt(text, view.offset, max(room, 100))
    whole = f"{head}\n{part.text}".rstrip("\n")
    if part.next_offset is None:
        return ToolResult(whole, is_error=view.is_error)
    same_words = " and the same `find`" if view.find else ", or `find` to pick parts"
    whole += (
        f"\n[This is up to character {part.next_offset} of {len(text)}. For more, call open_page "
        f"with offset={part.next_offset}{same_words}.]"
    )
    meta = {"mcpgreen/truncated": True, "mcpgreen/next_offset": part.next_offset}
    return ToolResult(whole, is_error=view.is_error, meta=meta)


def _file_result(page: Page, view: View, data: bytes) -> ToolResult:
    if page.status >= 400:
        raise ToolError(f"The site answered {status_text(page)}.")
    if view.find or view.offset:
        raise ToolError("This is a file and no text, so `find` and `offset` do not apply.")
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"The file runs past {MAX_FILE_BYTES >> 20} MiB, and is not shown.")
    name = path_of(page.address).rstrip("/").rpartition("/")[2] or "download"
    block = as_block(data, page.content_type, name)
    return ToolResult([view.verdict, block] if view.verdict else [block])


def _read_html(
    navigator: Navigator, visit: Visit, page: Page, view: View, words: Sequence[str]
) -> tuple[list[str], str]:
    """Return the lines that come before a page's text, and that text. The tree is used up."""
    browser, visitor = navigator.browser, visit.visitor
    document, forms = page.document, page.forms
    if view.is_seen:
        visitor.forms.update({page.address: [version_of(form) for form in forms.forms]})
    messages = find_messages(document, forms) if view.messages is None else view.messages
    messages = [each for each in messages if each.is_certain or view.messages is not None]
    messages = [each for each in messages if not (each.control and each.control.is_withheld)]
    has_scripts = document.tree.css_first("script") is not None
    writer = MarkdownWriter(document, forms, browser.names, browser.is_linked, words)
    for message in messages:
        if message.control is not None:
            writer.controls.errors.setdefault(message.control, []).append(message.text)
    messages = [_with_links(each, document, browser.is_linked) for each in messages]
    # A message's form stays where it is.
    unwanted = [each.node for each in messages if each.node.css_first("form") is None]
    notices = [node for node in document.body.css("noscript") if _asks_for_scripts(node)]
    unwanted += notices
    unwanted += [node for node in document.body.css(_DECORATION) if _is_only_decoration(node)]
    if visit.hidden_ids:
        unwanted += [node for node in document.body.css("[id]") if node.id in visit.hidden_ids]

    def can_be_sent(node: LexborNode) -> bool:
        owners = {control.form for control in forms.inside(node) if control.kind != "hidden"}
        targets = [form.target(document) for form in owners if form and form.posts()]
        return any(map(browser.is_linked, filter(None, targets)))

    menus = [] if words else find_menus(document, visitor.menus, can_be_sent)
    for menu in menus:
        _note_menu(navigator, visit, document, menu)
    blank_labelled_values(document, browser.names, forms.labels)
    is_waiting = document.body.css_first(_MOUNT_POINTS) is not None
    for node in [*unwanted, *menus]:
        node.decompose(recursive=False)
    text = writer.write()
    note_links(navigator, visit, page.address, writer.links)

    head = [] if view.offset else _message_lines(messages)
    if document.title:
        head.append(f"# {document.title:.200}")
    if (has_scripts or notices) and (
        is_waiting or (not messages and _is_nearly_empty(text, bool(notices)))
    ):
        head.append(f"This page {NEEDS_A_SCRIPT}, so some or all of it is missing.")
    refresh = document.tree.css_first("meta[http-equiv=refresh i][content*='=']")
    if refresh is not None:
        target = document.locate(refresh.attrs.sget("content").partition("=")[2].strip("'\" "))
        if target is not None and browser.is_linked(target):
            text += f"\nThe page goes on to [the next]({target})."
    return head, text


def _message_lines(messages: Sequence[Message]) -> list[str]:
    lines = []
    for message in messages:
        control = message.control
        about = "" if control is None else f"{control.label} {{{control.name}}}: ".lstrip()
        lines.append(f"> {_PREFIXES.get(message.level, '')}{about}{message.text}")
    text = "\n".join(dict.fromkeys(lines))
    part = excerpt(text, 0, _MAX_MESSAGE_BYTES)
    return [part.text, *(() if part.next_offset is None else ["> There are more."])] if text else []


def _is_only_decoration(node: LexborNode) -> bool:
    """Whether an element can go. An icon that is all of its link or its cell stands for words."""
    if node.tag not in ("i", "span"):
        return node.tag == "a" or "empty-form" in node.attrs.sget("class")
    return bool(node.text(strip=True)) and node.css_first("a, input, select") is None


def _with_links(message: Message, document: Document, is_linked: Callable[[str], bool]) -> Message:
    """Write a message's links into its text. One often leads to the record that was just made."""
    text = message.text
    for link in message.node.css("a[href]:not([href^='#'])")[:_MAX_LINKS_IN_A_MESSAGE]:
        address = document.locate(link.attrs.sget("href"))
        before, words, after = text.rpartition(text_of(link) or "\0")
        if words and address is not None and is_linked(address) and "](" not in after[:100]:
            text = f"{before}[{words}]({address}){after}"
    return message._replace(text=text)


def _asks_for_scripts(noscript: LexborNode) -> bool:
    return "javascript" in noscript.text().lower() and noscript.css_first(CONTROLS) is None


def _is_nearly_empty(text: str, asks_for_scripts: bool) -> bool:
    is_short = len(text) < _MIN_CONTENT_LENGTH and "{" not in text
    return is_short and (asks_for_scripts or not text or "loading" in text.lower())


def _note_menu(navigator: Navigator, visit: Visit, document: Document, menu: LexborNode) -> None:
    """Keep a menu's links for `find_pages`."""
    known = visit.visitor.menu_links
    links = {}
    for link in menu.css("a[href]"):
        href = link.attrs.sget("href")
        address = None if href.startswith("#") else document.locate(href)
        if address is not None and known.get(address) is None:
            links[address] = label_of(link)[:100]
    known.update(links)


def note_links(navigator: Navigator, visit: Visit, address: str, links: dict[str, str]) -> None:
    """Keep a page's links for `find_pages`, and let the caller read the files among them."""
    browser = navigator.browser
    masker = navigator.masker(visit)
    files = {}
    if browser.site.media_prefix is not None:
        paths = [unquote(path_of(each)) for each in links if browser.is_uploaded_file(each)]
        # A page may repeat its query in a link, as it does a `next`.
        files = {path: True for path in paths if path not in unquote(unquote(address))}
    visit.visitor.files.update(files)
    # A later search would not know this call's secrets.
    names = masker.mask_known("\n".join(f"{each} {text:.100}" for each, text in links.items()))
    pairs = (line.partition(" ") for line in names.split("\n"))
    visit.visitor.links.update({each: text for each, _, text in pairs if each})
