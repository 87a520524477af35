"""Reads a page's forms into plain data, as they stand before anyone has touched them.

The HTML standard says which form owns each control, and what value each starts with.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation

from selectolax.lexbor import LexborHTMLParser, LexborNode

from mcpgreen.expose.pages.document import Document, text_of

Attributes = dict[str, str]

CONTROLS = "input, select, textarea, button"
SUBMIT_KINDS = ("submit", "image")
BUTTON_KINDS = (*SUBMIT_KINDS, "button", "reset")
CHECKED_KINDS = ("checkbox", "radio")
_INPUT_KINDS = frozenset(
    ("hidden", "text", "search", "tel", "url", "email", "password", "date", "month", "week", "time")
) | {"datetime-local", "number", "range", "color", "file", *CHECKED_KINDS, *BUTTON_KINDS}
_ASCII_SPACE = " \t\n\r\f"
_SPACES = re.compile(f"[{_ASCII_SPACE}]+")
_TAG_TO_MARK = re.compile(r"<(?:/form|form|input|select|textarea|button)(?=[\s/>])", re.IGNORECASE)


@dataclass
class Option:
    """One choice of a <select>."""

    value: str
    label: str
    is_selected: bool
    is_disabled: bool


@dataclass(eq=False)
class Control:
    """An input, select, textarea or button. `kind` is its type, or "select" or "textarea"."""

    node: LexborNode
    kind: str
    name: str
    attributes: Attributes
    value: str = ""
    label: str = ""
    # Whether a <label> names it. A hidden input that has one is a field that a script edits.
    has_label_element: bool = False
    is_checked: bool = False
    is_disabled: bool = False
    options: list[Option] = field(default_factory=list)
    # A filename, a media type and the bytes, for each file that the caller has given.
    files: list[tuple[str, str, bytes]] = field(default_factory=list)
    # Whether it lies in a part of the page that the caller may not see.
    is_withheld: bool = False
    form: Form | None = None

    @property
    def is_field(self) -> bool:
        """Whether a person would see it as something to fill in."""
        if self.kind == "hidden":
            return bool(self.name) and self.has_label_element
        return bool(self.name) and self.kind not in BUTTON_KINDS


@dataclass(eq=False)
class Form:
    """A form and its controls, in the page's order. The page's first form has the `number` 1."""

    node: LexborNode
    number: int
    attributes: Attributes
    controls: list[Control] = field(default_factory=list)

    def setting(self, name: str, button: Control | None) -> str:
        """Return its `action`, `method` or `enctype`, or the pressed button's in place of that."""
        if button is not None and f"form{name}" in button.attributes:
            return button.attributes[f"form{name}"]
        return self.attributes.get(name, "")

    def posts(self, button: Control | None = None) -> bool:
        """Whether it is sent as a POST."""
        return self.setting("method", button).lower() == "post"

    def target(self, document: Document, button: Control | None = None) -> str | None:
        """Return the address that it is sent to, or None if that is not the site's."""
        action = self.setting("action", button).strip()
        return document.locate(action) if action else document.address

    def buttons(self) -> list[Control]:
        """Return the buttons that send it."""
        return [control for control in self.controls if control.kind in SUBMIT_KINDS]


class Forms:
    """All of a page's forms and controls. `hidden_ids` name the elements that are withheld."""

    def __init__(self, document: Document, hidden_ids: set[str]) -> None:
        body = document.body
        # By the `mem_id` of their elements.
        self.controls = {node.mem_id: read_control(node) for node in body.css(CONTROLS)}
        self.forms = [
            Form(node, number, attributes_of(node))
            for number, node in enumerate(body.css("form"), 1)
        ]
        # The `mem_id` of each <label> whose words a control now has.
        self.labels = attach_labels(body, self.controls)
        if not self.controls:
            return
        self._assign_owners(document)
        for fieldset in body.css("fieldset[disabled]"):
            legend = next((child for child in fieldset.iter() if child.tag == "legend"), None)
            for control in set(self.inside(fieldset)).difference(self.inside(legend)):
                control.is_disabled = True
        for node in body.css("[id]") if hidden_ids else ():
            for control in self.inside(node) if node.id in hidden_ids else ():
                control.is_withheld = True
        for form in self.forms:
            _keep_last_radio(form)

    def inside(self, node: LexborNode | None) -> list[Control]:
        """Return the controls in an element."""
        found = (self.controls.get(each.mem_id) for each in node.css(CONTROLS)) if node else ()
        return [control for control in found if control is not None]

    def _assign_owners(self, document: Document) -> None:
        for form in self.forms:
            for control in self.inside(form.node):
                control.form = form
        controls = list(self.controls.values())
        if self.forms and any(map(_may_have_lost_its_form, controls)):
            for control, index in zip(controls, _open_forms(document.source, len(controls))):
                if index is not None:
                    control.form = self.forms[index]
        by_id = {form.attributes.get("id"): form for form in reversed(self.forms)}
        for control in controls:
            if "form" in control.attributes:
                control.form = by_id.get(control.attributes["form"])
            if control.form is not None:
                control.form.controls.append(control)


def attributes_of(node: LexborNode) -> Attributes:
    """Return an element's attributes. One with no value has the empty one."""
    return {name: value or "" for name, value in node.attributes.items()}


def read_control(node: LexborNode) -> Control:
    """Read a control's kind, name and first value."""
    attributes = attributes_of(node)
    tag = node.tag or ""
    kind = attributes.get("type", "").lower()
    if tag == "input":
        kind = kind if kind in _INPUT_KINDS else "text"
    elif tag == "button":
        kind = kind if kind in ("button", "reset") else "submit"
    else:
        kind = tag
    control = Control(node, kind, attributes.get("name", ""), attributes)
    control.is_disabled = "disabled" in attributes
    if kind == "select":
        control.options = _read_options(node, attributes)
    elif kind == "textarea":
        control.value = node.text()
    elif kind in CHECKED_KINDS:
        control.value = attributes.get("value", "on")
        control.is_checked = "checked" in attributes
    elif kind in BUTTON_KINDS:
        # A browser sends the words that it shows on a bare <input type=submit>.
        is_bare = tag == "input" and kind == "submit"
        control.value = attributes.get("value", "Submit" if is_bare else "")
        control.label = label_of(node) if tag == "button" else attributes.get("alt", control.value)
    else:
        control.value = _first_value(kind, attributes)
    return control


def label_of(node: LexborNode) -> str:
    """Return the words on a link or a button, or else those that stand for its icon."""
    text = text_of(node)
    if any(map(str.isalnum, text)):
        return text
    for each in node.traverse():
        attributes = each.attributes if each.is_element_node else {}
        words = attributes.get("aria-label") or attributes.get("title") or attributes.get("alt")
        if words:
            return " ".join(words.split())
    return text


def attach_labels(root: LexborNode, controls: dict[int, Control]) -> set[int]:
    """Give each field its label. Returns the `mem_id` of each <label> that was used."""
    fields = [control for control in controls.values() if control.kind not in BUTTON_KINDS]
    # Two forms of a page often repeat an id, and then each label is meant for the next of them.
    by_id: dict[str | None, list[Control]] = {}
    for control in reversed(fields):
        by_id.setdefault(control.attributes.get("id"), []).append(control)
    used = set()
    for label in root.css("label") if fields else ():
        inner = label.css_first("input:not([type=hidden]), select, textarea")
        target = label.attrs.get("for")
        if target:
            labelled = by_id[target].pop() if by_id.get(target) else None
        else:
            labelled = None if inner is None else controls.get(inner.mem_id)
        if labelled is None or labelled.has_label_element or not labelled.name:
            continue
        words = label.text()
        if inner is not None and inner.tag != "input":
            words = words.replace(inner.text() or " ", " ")
        labelled.label = " ".join(words.split()).rstrip(": ")
        labelled.has_label_element = True
        used.add(label.mem_id)
    for control in fields:
        if not control.label:
            get = control.attributes.get
            words = get("aria-label") or get("placeholder") or get("title") or ""
            control.label = " ".join(words.split())
    return used


def _read_options(select: LexborNode, attributes: Attributes) -> list[Option]:
    in_disabled_groups = set()
    if select.css_first("optgroup") is not None:
        in_disabled_groups = {node.mem_id for node in select.css("optgroup[disabled] option")}
    options = []
    for node in select.css("option"):
        found = node.attributes
        text = node.text()
        value = found.get("value") or ""
        if "value" not in found:
            value = _SPACES.sub(" ", text).strip(" ")
        is_disabled = "disabled" in found or node.mem_id in in_disabled_groups
        label = " ".join((found.get("label") or text).split())
        options.append(Option(value, label, "selected" in found, is_disabled))
    if "multiple" not in attributes:
        selected = [option for option in options if option.is_selected]
        for option in selected[:-1]:
            option.is_selected = False
        size = attributes.get("size", "").strip()
        is_a_drop_down = not (size.isdecimal() and size.lstrip("0") not in ("", "1"))
        if is_a_drop_down and not selected:
            first = next((option for option in options if not option.is_disabled), None)
            if first is not None:
                first.is_selected = True
    return options


def _first_value(kind: str, attributes: Attributes) -> str:
    """Return an input's value, tidied as a browser tidies it.

    A browser would also empty a date or a number that it cannot read. That would change a field
    which nobody has named, so such a value stays.
    """
    value = attributes.get("value", "")
    if kind == "hidden":
        return value
    if kind == "file":
        return ""
    if kind == "color":
        return value.lower() or "#000000"
    if kind == "range" and not value:
        return _middle_of_range(attributes)
    value = value.replace("\n", "").replace("\r", "")
    if kind == "email" and "multiple" in attributes:
        return ",".join(part.strip(_ASCII_SPACE) for part in value.split(","))
    return value.strip(_ASCII_SPACE) if kind in ("url", "email") else value


def _middle_of_range(attributes: Attributes) -> str:
    """Return where a slider with no value stands: at the step that is nearest its middle."""
    try:
        low, high = Decimal(attributes.get("min") or 0), Decimal(attributes.get("max") or 100)
        middle = max(high - low, Decimal(0)) / 2
        if attributes.get("step") != "any":
            step = Decimal(attributes.get("step") or 1)
            middle = (middle + step / 2) // step * step
        return f"{(low + middle).normalize():f}"
    except (InvalidOperation, ArithmeticError):
        return "50"


def _keep_last_radio(form: Form) -> None:
    """Of several checked radio buttons with one name, leave only the last one so."""
    checked: dict[str, Control] = {}
    for control in form.controls:
        if control.kind == "radio" and control.is_checked:
            if control.name in checked:
                checked[control.name].is_checked = False
            checked[control.name] = control


def _may_have_lost_its_form(control: Control) -> bool:
    is_sent = control.name or control.kind in SUBMIT_KINDS
    return bool(is_sent) and control.form is None and "form" not in control.attributes


def _open_forms(source: str, control_count: int) -> list[int | None]:
    """Return, for each control, the index of the form that was still open where it was written.

    In `<table><form><tr><td><input>` the tree has an empty form, and yet a browser gives it the
    input. The parser does not tell us, so the page is parsed again with each tag's place marked.
    """

    def mark(tag: re.Match[str]) -> str:
        place = f" mcpgreen-at={tag.start()} "
        return f"<template{place}></template>{tag[0]}" if "/" in tag[0] else tag[0] + place

    marked = LexborHTMLParser(_TAG_TO_MARK.sub(mark, source)).css("[mcpgreen-at]")
    forms = [node.mem_id for node in marked if node.tag == "form"]
    index_of = {mem_id: index for index, mem_id in enumerate(forms)}
    open_form = None
    owners = {}
    for node in sorted(marked, key=lambda node: int(node.attrs.sget("mcpgreen-at"))):
        if node.tag in ("form", "template"):
            open_form = index_of.get(node.mem_id)
        else:
            owners[node.mem_id] = open_form
    in_order = [owners[node.mem_id] for node in marked if node.mem_id in owners]
    return in_order if len(in_order) == control_count else []
