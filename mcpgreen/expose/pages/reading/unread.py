"""Finds the elements that are drawn, or kept for a script, and that nobody reads."""

from __future__ import annotations

import json

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import CONTROLS
from mcpgreen.expose.pages.parsing.messages import is_invisible

_CANDIDATES = (
    "[aria-hidden=true]:is(i, span), div:is([hidden], [style*=none]), dialog, "
    "[class]:is(.material-icons, .material-symbols-outlined, .empty-form, .modal, "
    "div.d-none, div.hidden, div.hide, a[class*=skip-], a[class*=skiplink])"
)
_FRAME_OF_A_DIALOG = "h1, h2, h3, h4, h5, h6, button, a"


def unread_elements(document: Document) -> list[LexborNode]:
    """Return the elements to drop."""
    return list(filter(_is_unread, document.body.css(_CANDIDATES)))


def _is_unread(node: LexborNode) -> bool:
    classes = node.attrs.sget("class").split()
    if node.tag in ("i", "span"):
        return _is_only_an_icon(node)
    if node.tag == "a" or "empty-form" in classes:
        return True
    if node.tag == "dialog" or "modal" in classes:
        is_open = "open" in node.attrs or "show" in classes or "in" in classes
        return not is_open and _is_an_empty_dialog(node)
    return _is_json(node) and is_invisible(node)


def _is_only_an_icon(node: LexborNode) -> bool:
    """An icon that is all of its cell stands for words."""
    text, parent = node.text(strip=True), node.parent
    if not text or node.css_first("a, input, select") is not None:
        return False
    return parent is None or parent.tag not in ("td", "dd") or parent.text(strip=True) != text


def _is_an_empty_dialog(node: LexborNode) -> bool:
    """Whether a dialog has only a title and buttons, until a script gives it something to say."""
    if node.css_first(f"form, img, iframe, a[href]:not([href^='#']), :is({CONTROLS})[name]"):
        return False
    frame = sum(len(each.text(strip=True)) for each in node.css(_FRAME_OF_A_DIALOG))
    return len(node.text(strip=True)) <= frame


def _is_json(node: LexborNode) -> bool:
    child = node.first_child
    text = "" if child is None or child.next is not None else (child.text_content or "").strip()
    if not text.startswith(("{", "[", '"', "null")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
