"""Writes a page's tree as Markdown, with each form's fields where they stand.

This is most of what a page costs us, so the common elements take one loop and no call.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.addresses import path_of
from mcpgreen.expose.pages.choosing import is_scripted
from mcpgreen.expose.pages.controls import KEPT_SPACE, ControlWriter
from mcpgreen.expose.pages.document import TOO_DEEP, Document, text_of
from mcpgreen.expose.pages.forms import BUTTON_KINDS, SUBMIT_KINDS, Control, Form, Forms, label_of
from mcpgreen.expose.pages.formsets import COUNTER_ENDING, PLACEHOLDER, ROW_FIELD, Formset
from mcpgreen.expose.pages.privacy import SecretNames
from mcpgreen.expose.pages.submission import urlencoded
from mcpgreen.expose.pages.tables import is_for_layout, write_table

# Where a line ends. The parser leaves no NUL in a page's text.
_BREAK = "\x00"
_BULLET = "\x02"
_BULLETS = re.compile(f"{_BULLET}[\\s{_BREAK}{_BULLET}]*")
_BLOCKS = frozenset(
    {"address", "article", "aside", "blockquote", "br", "caption", "center", "dd", "details", "div"}
    | {"dialog", "dl", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr", "main"}
    | {"menu", "nav", "ol", "p", "section", "summary", "tbody", "td", "tfoot", "th", "tr", "ul"}
)
_SKIPPED = frozenset(
    {"-comment", "audio", "canvas", "datalist", "embed", "head", "link", "map", "meta", "object"}
    | {"option", "script", "source", "style", "svg", "template", "title", "video"}
)
# What these have for a class says that a cell with no words means yes or no.
_ICON_MEANINGS = (
    (re.compile(r"\b(check|ok|yes|tick|true|success)\b"), "yes"),
    (re.compile(r"\b(times|xmark|cross|no|false|minus|ban)\b"), "no"),
)
_DECORATIVE_IMAGE = re.compile(r"static|assets|icon|chrome|theme|skin|logo|/lib/|\.svg|\.gif")


class MarkdownWriter:
    """Writes one page, once. `is_served` says whether the caller may open an address.

    `words` are those of `find`. Afterwards, `links` has the text of each served link and picture.
    """

    def __init__(
        self,
        document: Document,
        forms: Forms,
        names: SecretNames,
        is_served: Callable[[str], bool],
        words: Sequence[str],
    ) -> None:
        self.links: dict[str, str] = {}
        self.controls = ControlWriter(forms, names, words)
        self._document = document
        self._forms = forms
        self._names = names
        self._is_served = is_served
        # What `find` keeps must make sense by itself.
        self._is_whole = bool(words)
        self._pieces: list[str] = []
        # The form of the last control that was written.
        self._form: Form | None = None
        self._form_is_served = False
        self._writers: dict[str, Callable[[LexborNode], None]] = {
            "a": self._link,
            "img": self._image,
            "li": self._item,
            "dt": self._term,
            "pre": self._preformatted,
            "table": self._table,
            "label": self._label,
            "legend": self._heading,
            **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6"), self._heading),
            **dict.fromkeys(("input", "select", "textarea", "button"), self._control),
            **dict.fromkeys(("iframe", "frame"), self._frame),
            **dict.fromkeys(("del", "s", "strike"), self._struck),
        }

    def write(self) -> str:
        """Return the page's text. Raises ToolError."""
        try:
            self._children(self._document.body)
        except RecursionError:
            raise ToolError(TOO_DEEP) from None
        text = _BULLETS.sub("- ", "".join(self._pieces))
        lines = " ".join(text.split()).split(_BREAK)
        lines = [line for line in map(str.strip, lines) if len(line) > 1 or line.isalnum()]
        return "\n".join(lines).replace(KEPT_SPACE, " ")

    def _children(self, parent: LexborNode) -> None:
        """Write all that is in an element. Old pages nest too deeply for a call at each level."""
        add = self._pieces.append
        writers = self._writers
        # For each open element, the node after it, and whether a line ends with it.
        open_elements: list[tuple[LexborNode | None, bool]] = []
        node = parent.first_child
        while True:
            if node is None:
                if not open_elements:
                    return
                node, is_block = open_elements.pop()
                if is_block:
                    add(_BREAK)
                continue
            tag = node.tag
            if tag == "-text":
                add(node.text_content or "")
            elif tag in writers:
                writers[tag](node)
            elif tag not in _SKIPPED:
                is_block = tag in _BLOCKS
                if is_block and tag != "dd":
                    add(_BREAK)
                open_elements.append((node.next, is_block))
                node = node.first_child
                continue
            node = node.next

    def _one_line(self, node: LexborNode, separator: str = " ") -> str:
        """Return what is in an element, with `separator` in place of the ends of its lines."""
        pieces = self._pieces
        start = len(pieces)
        self._children(node)
        text = "".join(pieces[start:])
        del pieces[start:]
        if _BREAK in text:
            lines = map(str.strip, text.replace(_BULLET, "").split(_BREAK))
            text = separator.join(filter(None, lines))
        return " ".join(text.split())

    def _cell(self, cell: LexborNode) -> str:
        child = cell.first_child
        if child is None:
            return ""
        if child.next is None and child.is_text_node:
            return " ".join((child.text_content or "").split())
        return self._one_line(cell, "; ") or _icon_meaning(cell)

    def _table(self, table: LexborNode) -> None:
        if is_for_layout(table):
            self._pieces.append(_BREAK)
            self._children(table)
        else:
            lines = write_table(table, self._cell, self._names, self._is_whole)
            self._pieces.append(_BREAK + _BREAK.join(lines))
        self._pieces.append(_BREAK)

    def _heading(self, node: LexborNode) -> None:
        text = self._one_line(node)
        tag = node.tag or ""
        if text:
            marks = "#" * (3 if tag == "legend" else int(tag[1]))
            self._pieces.append(f"{_BREAK}{marks} {text}{_BREAK}")

    def _item(self, node: LexborNode) -> None:
        pieces = self._pieces
        start = len(pieces)
        pieces.append(_BREAK + _BULLET)
        self._children(node)
        if not any(piece.strip(f" \t\r\n{_BREAK}{_BULLET}") for piece in pieces[start:]):
            del pieces[start:]
        pieces.append(_BREAK)

    def _term(self, node: LexborNode) -> None:
        text = self._one_line(node).rstrip(":")
        self._pieces.append(f"{_BREAK}{text}: " if text else _BREAK)

    def _struck(self, node: LexborNode) -> None:
        text = self._one_line(node)
        self._pieces.append(f"~~{text}~~" if text else "")

    def _preformatted(self, node: LexborNode) -> None:
        if node.css_first("a, input, select, textarea") is not None:
            self._pieces.append(_BREAK)
            self._children(node)
        else:
            text = node.text().expandtabs(4).rstrip().replace(" ", KEPT_SPACE)
            self._pieces.append(f"\n```\n{text}\n```".replace("\n", _BREAK))
        self._pieces.append(_BREAK)

    def _link(self, node: LexborNode) -> None:
        attributes = node.attributes
        href = attributes.get("href") or "#"
        text = self._one_line(node)
        if href.startswith(("#", "javascript:")):
            self._pieces.append(f" {text} " if len(text) > 1 else "")
            return
        if len(text) < 2 and not text.isalnum():
            text = label_of(node)
        address = self._document.locate(href)
        if address is None:
            is_worth_showing = text and href.startswith(("http", "mailto:")) and text not in href
            self._pieces.append(f"{text} <{href:.200}>" if is_worth_showing else text)
        elif not self._is_served(address):
            self._pieces.append(f" {text} ")
        elif len(attributes) > 1 and is_scripted(attributes):
            self._pieces.append(f" {text} (needs JavaScript) ")
        else:
            # The first link to a record has its name, and a later one says "Edit".
            self.links.setdefault(address, text)
            if "](" in text:
                # It holds a picture, which has its own link.
                self._pieces.append(f"{text} [link]({address})")
            else:
                self._pieces.append(f"[{text or 'link'}]({address})")

    def _image(self, node: LexborNode) -> None:
        attributes = node.attributes
        words = attributes.get("alt") or attributes.get("title") or ""
        source = attributes.get("src") or ""
        address = None
        if source and not _DECORATIVE_IMAGE.search(source) and not source.startswith("data:"):
            address = self._document.locate(source)
        if address is not None and self._is_served(address):
            self.links.setdefault(address, words)
            self._pieces.append(f" ![{words}]({address}) ")
        elif words:
            self._pieces.append(f" {words} ")

    def _frame(self, node: LexborNode) -> None:
        source = node.attrs.sget("src")
        address = self._document.locate(source) if source else None
        if address is not None and self._is_served(address):
            words = node.attrs.get("title") or node.attrs.get("name") or ""
            self.links.setdefault(address, words)
            self._pieces.append(f"{_BREAK}[Frame {words}]({address}){_BREAK}")

    def _label(self, node: LexborNode) -> None:
        if node.mem_id not in self._forms.labels:
            self._children(node)
            self._pieces.append(" ")
            return
        # Its words are written with its field.
        for control in self._forms.inside(node):
            self._control(control.node)

    def _control(self, node: LexborNode) -> None:
        control = self._forms.controls.get(node.mem_id)
        if control is None or PLACEHOLDER in control.name:
            return
        form = control.form
        if control.kind == "hidden" and not control.is_field:
            if form is not None and control.name.endswith((COUNTER_ENDING, "-DELETE")):
                self._rows(control, form)
        elif form is None or not (control.is_field or control.kind in SUBMIT_KINDS):
            self._pieces.append(self._without_a_form(control))
        else:
            self._enter(form)
            if control.kind in SUBMIT_KINDS:
                self._pieces.append(self.controls.write(control) if self._form_is_served else "")
            else:
                start = _BREAK if control.has_label_element else ""
                self._pieces.append(start + self.controls.write(control))

    def _without_a_form(self, control: Control) -> str:
        """Return what a control shows, if only a script could send it."""
        if control.kind in BUTTON_KINDS:
            is_a_heading = control.node.parent and control.node.parent.tag in (
                "h2",
                "h3",
                "h4",
                "h5",
            )
            return text_of(control.node) if is_a_heading else ""
        if control.kind == "hidden" or (
            control.kind in ("checkbox", "radio") and not control.label
        ):
            return ""
        if control.kind in ("checkbox", "radio"):
            return f" [{'x' if control.is_checked else ' '}] {control.label} "
        if self._names.hides(control):
            return ""
        shown = control.value or ", ".join(o.label for o in control.options if o.is_selected)
        return f" {control.label}{': ' if control.label else ''}{shown} " if shown else ""

    def _enter(self, form: Form) -> None:
        """Say which form the next controls are of, unless it is that of the last."""
        if form is self._form:
            return
        self._form = form
        target = form.target(self._document)
        self._form_is_served = target is not None and self._is_served(target)
        how = ""
        if target is None or not self._form_is_served:
            if not any(control.is_field for control in form.controls):
                return
            how = ": cannot be sent"
        elif not form.posts():
            # All that `open_page` needs in order to send it.
            hidden = [(c.name, c.value) for c in form.controls if c.kind == "hidden" and c.name]
            query = urlencoded([pair for pair in hidden if pair[1]], "utf-8")
            how = f": GET {path_of(target)}?{query}".removesuffix("?")
        self._pieces.append(f"{_BREAK}{{form {form.number}{how}}}{_BREAK}")

    def _rows(self, control: Control, form: Form) -> None:
        """Show what a formset's scripts offer: a new row, or the deleting of one."""
        if control.name.endswith(COUNTER_ENDING):
            formset = Formset(form, control)
            fields = (
                [] if formset.is_full else [each for each in formset.new_row() if each.is_field]
            )
            fields = [each for each in fields if not each.name.endswith("-DELETE")]
            if fields:
                self._enter(form)
                written = "".join(map(self.controls.write, fields))
                self._pieces.append(f"{_BREAK}To add a row, fill in: {written}{_BREAK}")
        elif ROW_FIELD.fullmatch(control.name):
            self._enter(form)
            self._pieces.append(f" [{'x' if control.value else ' '}] Delete {{{control.name}}} ")


def _icon_meaning(cell: LexborNode) -> str:
    """Return what a cell with no words shows by an icon."""
    icon = cell.css_first("i, span, svg")
    if icon is None or cell.css_first("input, select, textarea, button") is not None:
        return ""
    classes = icon.attrs.sget("class").replace("_", " ")
    for pattern, meaning in _ICON_MEANINGS:
        if pattern.search(classes):
            return meaning
    return label_of(cell)
