"""Writes a page's tree as Markdown, with each form's fields where they stand.

This is most of what a page costs us, so the common elements take one loop and no call.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.filling.choosing import is_scripted
from mcpgreen.expose.pages.parsing.document import TOO_DEEP, Document
from mcpgreen.expose.pages.parsing.forms import CONTROLS, Forms, label_of
from mcpgreen.expose.pages.parsing.markup import (
    BULLET,
    KEPT_SPACE,
    LINE_END,
    LINK_MIDDLE,
    finished_page,
    link,
)
from mcpgreen.expose.pages.parsing.secret_names import SecretNames
from mcpgreen.expose.pages.reading.controls import ControlWriter
from mcpgreen.expose.pages.reading.icons import icon_meaning
from mcpgreen.expose.pages.reading.tables import TableWriter, is_for_layout

# Writes an element, and says whether that is all. If not, what is in it is written as usual.
_Writer = Callable[[LexborNode], bool]

_BLOCKS = frozenset(
    {"address", "article", "aside", "blockquote", "br", "caption", "center", "dd", "details", "div"}
    | {"dialog", "dl", "fieldset", "figcaption", "figure", "footer", "form", "header", "hgroup"}
    | {"hr", "main", "menu", "nav", "ol", "p", "pre", "search", "section", "summary", "table"}
    | {"td", "th", "tr", "ul"}
)
_SKIPPED = frozenset(
    {"-comment", "audio", "canvas", "datalist", "head", "link", "map", "meta", "noembed"}
    | {"noframes", "option", "script", "source", "style", "svg", "template", "title", "video"}
)
_DECORATIVE_IMAGE = re.compile(r"static|assets|icon|chrome|theme|skin|logo|/lib/|\.svg|\.gif")
_UPLOADED_IMAGE = re.compile(r"/media/|upload|attachment")
_MAX_URL_LENGTH = 2000


class MarkdownWriter:
    """Writes one page, once. `is_served` says whether the caller may open an address.

    With `is_whole`, no row refers to another's links. Afterwards, `links` has the text of each
    served link and picture, with its markup unfinished.
    """

    def __init__(
        self,
        document: Document,
        forms: Forms,
        controls: ControlWriter,
        names: SecretNames,
        is_served: Callable[[str], bool],
        is_whole: bool,
    ) -> None:
        self.links: dict[str, str] = {}
        self._document = document
        self._forms = forms
        self._controls = controls
        self._names = names
        self._is_served = is_served
        self._is_whole = is_whole
        self._pieces = [LINE_END]
        self._is_in_a_cell = False

    def write(self) -> str:
        """Return the page's text. Raises ToolError."""
        # Its bound methods would otherwise keep the tree alive until the collector runs.
        self._writers: dict[str, _Writer] = {
            "a": self._link,
            "img": self._image,
            "li": self._item,
            "dt": self._term,
            "sup": self._superscript,
            "pre": self._preformatted,
            "table": self._table,
            "form": self._form,
            "label": self._label,
            **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "legend"), self._heading),
            **dict.fromkeys(("input", "select", "textarea", "button"), self._control),
            **dict.fromkeys(("iframe", "frame", "embed", "object"), self._frame),
            **dict.fromkeys(("del", "s", "strike"), self._struck),
        }
        self._templates = {node.mem_id: text for node, text in self._controls.row_templates()}
        if self._templates:
            self._writers["div"] = self._row_template
        try:
            self._children(self._document.body)
        except RecursionError:
            raise ToolError(TOO_DEEP) from None
        finally:
            del self._writers
        return finished_page("".join(self._pieces))

    def _children(self, parent: LexborNode) -> None:
        """Write all that is in an element. Old pages nest too deeply for a call at each level."""
        pieces = self._pieces
        add = pieces.append
        writers = self._writers
        # For each open element, the node after it, and whether a line ends with it.
        open_elements: list[tuple[LexborNode | None, bool]] = []
        follows_an_element = False
        node = parent.first_child
        while True:
            if node is None:
                if not open_elements:
                    return
                node, is_block = open_elements.pop()
                if is_block:
                    add(LINE_END)
                follows_an_element = True
                continue
            tag = node.tag
            if tag == "-text":
                add(node.text_content or "")
                follows_an_element = False
            elif tag not in _SKIPPED:
                # A style sheet parts two elements that touch, such as a name and a count.
                if follows_an_element and pieces[-1][-1:].isalnum() and _starts_a_word(node):
                    add(" ")
                follows_an_element = tag in writers and writers[tag](node)
                if not follows_an_element:
                    is_block = tag in _BLOCKS
                    if is_block and tag != "dd":
                        add(LINE_END)
                    open_elements.append((node.next, is_block))
                    node = node.first_child
                    continue
            node = node.next

    def _one_line(self, node: LexborNode, separator: str = " ") -> str:
        """Return what is in an element, with `separator` in place of the ends of its lines."""
        child = node.first_child
        if child is None:
            return ""
        if child.is_text_node and child.next is None:
            return " ".join((child.text_content or "").split())
        pieces = self._pieces
        start = len(pieces)
        self._children(node)
        text = "".join(pieces[start:])
        del pieces[start:]
        if LINE_END in text:
            lines = map(str.strip, text.replace(BULLET, "").split(LINE_END))
            text = separator.join(filter(None, lines))
        return " ".join(text.split())

    def _cell(self, cell: LexborNode) -> str:
        return self._one_line(cell, "; ") or icon_meaning(cell)

    def _table(self, table: LexborNode) -> bool:
        if is_for_layout(table):
            return False
        for child in table.iter():
            if child.tag == "caption":
                self._pieces.append(LINE_END)
                self._children(child)
            elif child.tag == "form":
                self._form(child)
        writer = TableWriter(self._cell, self._names, self._is_whole)
        is_nested, self._is_in_a_cell = self._is_in_a_cell, True
        lines = writer.nested_lines(table) if is_nested else writer.lines(table)
        self._is_in_a_cell = is_nested
        for address in writer.blanked_links:
            self.links.pop(address, None)
        self._pieces.append(LINE_END.join(["", *lines, ""]))
        return True

    def _heading(self, node: LexborNode) -> bool:
        text = self._one_line(node)
        tag = node.tag or ""
        marks = "#" * (3 if tag == "legend" else int(tag[1]))
        line = f"{marks} {text}" if text and not self._is_in_a_cell else text
        self._pieces.append(f"{LINE_END}{line}{LINE_END}")
        return True

    def _item(self, node: LexborNode) -> bool:
        pieces = self._pieces
        start = len(pieces)
        pieces.append(LINE_END + BULLET)
        self._children(node)
        if not "".join(pieces[start:]).replace(LINE_END, "").replace(BULLET, "").strip():
            del pieces[start:]
        pieces.append(LINE_END)
        return True

    def _term(self, node: LexborNode) -> bool:
        text = self._one_line(node).rstrip(":")
        self._pieces.append(f"{LINE_END}{text}: " if text else LINE_END)
        return True

    def _struck(self, node: LexborNode) -> bool:
        text = self._one_line(node)
        self._pieces.append(f"~~{text}~~" if text else "")
        return True

    def _superscript(self, node: LexborNode) -> bool:
        if self._pieces[-1][-1:].isalnum() and node.text()[:1].isdigit():
            self._pieces.append("^")
        return False

    def _preformatted(self, node: LexborNode) -> bool:
        if node.css_first(f"a[href], br, {CONTROLS}") is None and not self._is_in_a_cell:
            text = node.text().expandtabs(4).rstrip().replace(" ", KEPT_SPACE)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
            text = f"{fence}\n{text}\n{fence}" if text else ""
        else:
            start = len(self._pieces)
            self._children(node)
            text = "".join(self._pieces[start:])
            del self._pieces[start:]
        self._pieces.append(f"\n{text}\n".replace("\n", LINE_END))
        return True

    def _link(self, node: LexborNode) -> bool:
        attributes = node.attributes
        href = attributes.get("href") or "#"
        if href.startswith(("#", "javascript:")):
            # A lone sign marks a heading's anchor, or closes a box.
            return "href" in attributes and node.text(strip=True) in ("#", "\xb6", "\xa7", "\xd7")
        address = self._document.locate(href)
        is_elsewhere = address is None and href.startswith(("http", "//", "mailto:", "tel:"))
        if not (is_elsewhere or (address is not None and self._is_served(address))):
            return False
        text = self._one_line(node)
        if len(text) < 2 and not text.isalnum():
            text = label_of(node)
        if address is None:
            self._pieces.append(_with_url(text, href))
        elif _may_be_scripted(tuple(attributes)) and is_scripted(attributes):
            self._pieces.append(f" {text} (needs JavaScript) ")
        else:
            # The first link to a record has its name, and a later one says "Edit".
            self.links.setdefault(address, text)
            if LINK_MIDDLE in text:
                # It holds a picture, which has its own link.
                self._pieces.append(f"{text} {link('link', address)}")
            else:
                self._pieces.append(link(text or "link", address))
        return True

    def _image(self, node: LexborNode) -> bool:
        attributes = node.attributes
        words = " ".join((attributes.get("alt") or attributes.get("title") or "").split())
        source = attributes.get("src") or ""
        is_decoration = _DECORATIVE_IMAGE.search(source) and not _UPLOADED_IMAGE.search(source)
        address = None if is_decoration else self._served_address(source)
        if address is not None:
            self.links.setdefault(address, words)
            self._pieces.append(f" !{link(words, address)} ")
        elif words:
            self._pieces.append(f" {words} ")
        return True

    def _frame(self, node: LexborNode) -> bool:
        attributes = node.attributes
        address = self._served_address(attributes.get("src") or attributes.get("data") or "")
        if address is not None:
            words = " ".join((attributes.get("title") or attributes.get("name") or "").split())
            self.links.setdefault(address, words)
            self._pieces.append(LINE_END + link(f"Frame {words}".strip(), address) + LINE_END)
        return True

    def _served_address(self, source: str) -> str | None:
        is_an_address = source and not source.startswith("data:")
        address = self._document.locate(source) if is_an_address else None
        return address if address is not None and self._is_served(address) else None

    def _form(self, node: LexborNode) -> bool:
        self._pieces.append(self._controls.form_start(node))
        return False

    def _row_template(self, node: LexborNode) -> bool:
        text = self._templates.get(node.mem_id)
        self._pieces.append(text or "")
        return text is not None

    def _label(self, node: LexborNode) -> bool:
        if node.mem_id in self._forms.labels:
            # Its words are written with its field.
            self._pieces.extend(map(self._controls.write, self._forms.inside(node)))
        else:
            self._children(node)
            self._pieces.append(" ")
        return True

    def _control(self, node: LexborNode) -> bool:
        control = self._forms.controls.get(node.mem_id)
        if control is not None:
            self._pieces.append(self._controls.write(control))
        return True


@lru_cache(256)
def _may_be_scripted(attribute_names: tuple[str, ...]) -> bool:
    """Whether a link's attributes are worth judging. A site's links have few sets of names."""
    return is_scripted(dict.fromkeys(attribute_names))


def _starts_a_word(element: LexborNode) -> bool:
    """Whether an element's text begins with a letter or a digit."""
    node: LexborNode | None = element
    while node is not None and not node.is_text_node:
        node = node.first_child
    return node is not None and (node.text_content or "")[:1].isalnum()


def _with_url(text: str, url: str) -> str:
    """Write a link that leaves the site, unless its text already says where it leads."""
    bare = re.sub(r"^(\w+:)?(//)?", "", url).rstrip("/")
    is_said = bare in text.replace(" ", "")
    return f" {text} " if is_said or not text or len(url) > _MAX_URL_LENGTH else f" {text} <{url}>"
