"""Turns the HTML of a cell or a heading into the words that a person would read in it."""

from __future__ import annotations

import re
from html.parser import HTMLParser
from typing import Any

from mcpgreen.expose.icon_names import ICON_CLASS, yes_or_no

_TAG = re.compile(r"<[a-zA-Z/][^<>]*>")
_UNREAD_TAGS = ("script", "style", "svg", "template")
# These fonts draw an element's text, such as "check_circle", as an icon.
_ICON_TAGS = ("mat-icon", "md-icon")
_ICON_FONT = re.compile(r"\bmaterial-(icons|symbols)")
_LINE_TAGS = re.compile("br|div|p|li|tr|h[1-6]|dt|dd|hr|pre|option|summary|blockquote")
_CELL_TAGS = ("td", "th")


def shown_text(value: Any) -> str:
    """Return what a page shows of a value. Django escapes any that is not marked as safe."""
    # A lazy string is found to be safe only once it is made.
    text = value if hasattr(value, "__html__") else str(value)
    return _text_of(str(text.__html__())) if hasattr(text, "__html__") else text


def shown_name(name: Any) -> str:
    """Return the words of a name that the site's code gives. Themes take any such name for HTML."""
    return _text_of(str(name)) if _TAG.search(str(name)) else shown_text(name)


def _text_of(markup: str) -> str:
    if "<" not in markup and "&" not in markup:
        return markup.strip()
    reader = _Reader()
    reader.feed(markup)
    reader.close()
    return reader.words() or reader.meaning_of_icons()


class _Reader(HTMLParser):
    """Collects the words of some HTML, and apart from them what is known of its icons."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        # What goes before the next words, if there are any before them.
        self._separator = ""
        self._is_preformatted = False
        # The element whose text is no words, and how many of its name are open.
        self._unread_tag = ""
        self._depth = 0
        self._labels: list[str] = []
        self._icon_classes: list[str] = []
        self._icon_names: list[str] = []

    def words(self) -> str:
        """Return the text, with a line for each block."""
        return "".join(self._parts).strip()

    def meaning_of_icons(self) -> str:
        """Return what stands in for the words of a cell that has only icons."""
        names = [f"({name.replace('_', ' ')} icon)" for name in self._icon_names]
        answer = yes_or_no([*self._icon_names, *self._icon_classes])
        return " ".join(dict.fromkeys(self._labels)) or answer or " ".join(names)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._depth:
            self._depth += tag == self._unread_tag
            return
        given = {name: value or "" for name, value in attrs}
        classes = given.get("class", "")
        self._separate_at(tag)
        self._is_preformatted |= tag in ("pre", "textarea")
        if label := given.get("aria-label") or given.get("title"):
            self._labels.append(label.strip())
        if tag == "img":
            self.handle_data(f" {given['alt']} " if given.get("alt") else "")
            self._icon_classes.append(given.get("src", "").partition("icon-")[2])
        elif tag in ("i", "span", "svg") and ICON_CLASS.search(classes):
            self._icon_classes.append(classes)
        if tag in (*_UNREAD_TAGS, *_ICON_TAGS) or _ICON_FONT.search(classes):
            self._unread_tag, self._depth = tag, 1

    def handle_endtag(self, tag: str) -> None:
        if self._depth:
            self._depth -= tag == self._unread_tag
            return
        self._separate_at(tag)
        self._is_preformatted &= tag not in ("pre", "textarea")

    def handle_data(self, data: str) -> None:
        if self._depth:
            if data.strip() and self._unread_tag not in _UNREAD_TAGS:
                self._icon_names.append(data.strip())
                self._separator = self._separator or " "
            return
        text = data if self._is_preformatted else " ".join(data.split())
        has_margins = not self._is_preformatted
        if has_margins and data[:1].isspace():
            self._separator = self._separator or " "
        if text:
            self._parts += [self._separator if self._parts else "", text]
            self._separator = " " if has_margins and data[-1].isspace() else ""

    def _separate_at(self, tag: str) -> None:
        if _LINE_TAGS.fullmatch(tag):
            self._separator = "\n"
        elif tag in _CELL_TAGS and self._separator != "\n":
            self._separator = " | "
