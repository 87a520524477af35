"""Reads a page's forms into plain data, as they stand before anyone has touched them.

The HTML standard says which form owns each control, and what value each starts with.
"""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass, field
from functools import cached_property

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.collector import collector_paused
from mcpgreen.expose.pages.parsing.document import Document, parse, text_of
from mcpgreen.expose.pages.parsing.sanitizing import ASCII_SPACE, sanitized

Attributes = dict[str, str]

CONTROLS = "input, select, textarea, button"
SUBMIT_KINDS = ("submit", "image")
BUTTON_KINDS = (*SUBMIT_KINDS, "button", "reset")
CHECKED_KINDS = ("checkbox", "radio")
SHOWN_CONTROLS = "input:not([type=hidden]), select, textarea"
MULTIPART = "multipart/form-data"
_INPUT_KINDS = frozenset(
    {"hidden", "text", "search", "tel", "url", "email", "password", "number", "range", "color"}
    | {"date", "month", "week", "time", "datetime-local", "file", *CHECKED_KINDS, *BUTTON_KINDS}
)
_SPACES = re.compile(f"[{ASCII_SPACE}]+")
_MORE_THAN_ONE = re.compile(r"\s*\+?0*([2-9]|1\d)")
_FORM_AS_WRITTEN = re.compile(r"<form[\s>].*?(?:</form|\Z)", re.IGNORECASE | re.DOTALL)
_CONTROL_TAG = re.compile(r"<(?:input|select|textarea|button)[\s/>]", re.IGNORECASE)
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
    # By name, what pressing it puts in its form's hidden inputs.
    hidden_values: dict[str, str] = field(default_factory=dict)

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

    def named_like(self, start: str) -> list[Control]:
        """Return the page's own controls whose names begin with `start`, in the page's order."""
        controls, names = self._index
        first = bisect.bisect_left(names, (start,))
        end = bisect.bisect_left(names, (f"{start}\U0010ffff",))
        return [controls[place] for place in sorted(place for _, place in names[first:end])]

    @cached_property
    def templates(self) -> list[str]:
        """The pieces of HTML that its page keeps for scripts to copy."""
        sources = []
        for node in self.node.parser.css(
            "template, script[type], [data-prototype], [data-template]"
        ):
            source = node.attrs.get("data-prototype") or node.attrs.get("data-template")
            sources.append(source or (node.text() if node.tag == "script" else node.html) or "")
        return sources

    @cached_property
    def _index(self) -> tuple[list[Control], list[tuple[str, int]]]:
        """Its controls, and their names and places in the order of the names."""
        names = sorted((control.name, place) for place, control in enumerate(self.controls))
        return list(self.controls), names


class Forms:
    """All of a page's forms and controls. `hidden_ids` name the elements that are withheld."""

    def __init__(self, document: Document, hidden_ids: set[str]) -> None:
        with collector_paused(len(document.source)):
            self._read(document, hidden_ids)

    def _read(self, document: Document, hidden_ids: set[str]) -> None:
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

    def release(self) -> None:
        """Unlink controls from their forms, so that the tree is freed without the collector."""
        for form in self.forms:
            for control in form.controls:
                control.form = None

    def inside(self, node: LexborNode | None) -> list[Control]:
        """Return the controls in an element."""
        found = (self.controls.get(each.mem_id) for each in node.css(CONTROLS)) if node else ()
        return [control for control in found if control is not None]

    def _assign_owners(self, document: Document) -> None:
        counts = []
        for form in self.forms:
            inside = self.inside(form.node)
            counts.append(len(inside))
            for control in inside:
                control.form = form
        controls = list(self.controls.values())
        # An empty form may be one that was written between a table's rows.
        is_suspect = 0 in counts or any(map(_may_have_lost_its_form, controls))
        if self.forms and is_suspect and counts != _counts_as_written(document.source):
            indexes = _open_forms(document.source, len(controls), len(self.forms))
            for control, index in zip(controls, indexes):
                if index is not None:
                    control.form = self.forms[index]
        by_id = self._forms_by_id(document) if any(map(_names_its_form, controls)) else {}
        for control in controls:
            if _names_its_form(control):
                control.form = by_id.get(control.attributes["form"])
            if control.form is not None:
                control.form.controls.append(control)

    def _forms_by_id(self, document: Document) -> dict[str | None, Form | None]:
        """An id means the first element that has it, which may be no form."""
        forms = {form.node.mem_id: form for form in self.forms}
        nodes = reversed(document.tree.css("[id]"))
        return {node.id or None: forms.get(node.mem_id) for node in nodes}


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
        control.value = sanitized(kind, attributes.get("value", ""), attributes)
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
    used = set()
    for label, control in _labels_and_controls(root, fields) if fields else ():
        if control.has_label_element or not control.name:
            continue
        words = text_of(label)
        if control.kind in ("select", "textarea") and label.css_first(control.kind) is not None:
            words = words.replace(text_of(control.node) or " ", " ")
        control.label = " ".join(words.split()).rstrip(": ")
        control.has_label_element = True
        used.add(label.mem_id)
    for control in fields:
        if not control.label:
            get = control.attributes.get
            words = get("aria-label") or get("placeholder") or get("title") or ""
            control.label = " ".join(words.split())
    return used


def _labels_and_controls(
    root: LexborNode, fields: list[Control]
) -> list[tuple[LexborNode, Control]]:
    """Pair each <label> with the control that it is for.

    Those around a box come first, since a group's label may also be for the group's first box.
    """
    by_node = {control.node.mem_id: control for control in fields}
    # Two forms of a page often repeat an id, and then each label is meant for the next of them.
    by_id: dict[str | None, list[Control]] = {}
    for control in reversed(fields):
        by_id.setdefault(control.attributes.get("id"), []).append(control)
    around_boxes, others = [], []
    for label in root.css("label"):
        node = label.css_first(SHOWN_CONTROLS)
        inner = None if node is None else by_node.get(node.mem_id)
        target = label.attrs.get("for")
        is_for_inner = inner is not None and target in (None, "", inner.attributes.get("id"))
        if inner is not None and is_for_inner and inner.kind in CHECKED_KINDS:
            around_boxes.append((label, inner))
        elif target and by_id.get(target):
            others.append((label, by_id[target].pop()))
        elif inner is not None and is_for_inner:
            others.append((label, inner))
    return around_boxes + others


def _read_options(select: LexborNode, attributes: Attributes) -> list[Option]:
    in_disabled_groups = {node.mem_id for node in select.css("optgroup[disabled] option")}
    for script in select.css("option script"):
        script.decompose()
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
        is_a_drop_down = not _MORE_THAN_ONE.match(attributes.get("size", ""))
        if is_a_drop_down and not selected:
            first = next((option for option in options if not option.is_disabled), None)
            if first is not None:
                first.is_selected = True
    return options


def _keep_last_radio(form: Form) -> None:
    """Of several checked radio buttons with one name, leave only the last one so."""
    checked: dict[str, Control] = {}
    for control in form.controls:
        if control.kind == "radio" and control.is_checked:
            if control.name in checked:
                checked[control.name].is_checked = False
            checked[control.name] = control


def _names_its_form(control: Control) -> bool:
    return "form" in control.attributes


def _may_have_lost_its_form(control: Control) -> bool:
    is_sent = control.name or control.kind in SUBMIT_KINDS
    return bool(is_sent) and control.form is None and not _names_its_form(control)


def _counts_as_written(source: str) -> list[int]:
    """Count the controls' tags from each <form> to its end. It is quicker than parsing again."""
    return [len(_CONTROL_TAG.findall(each)) for each in _FORM_AS_WRITTEN.findall(source)]


def _open_forms(source: str, control_count: int, form_count: int) -> list[int | None]:
    """Return, for each control, the index of the form that was still open where it was written.

    In `<table><form><tr><td><input>` the tree has an empty form, and yet a browser gives it the
    input. The parser does not tell us, so the page is parsed again with each tag's place marked.
    """

    def mark(tag: re.Match[str]) -> str:
        place = f" mcpgreen-at={tag.start()} "
        return f"<template{place}></template>{tag[0]}" if "/" in tag[0] else tag[0] + place

    marked = parse(_TAG_TO_MARK.sub(mark, source)).css("[mcpgreen-at]")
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
    is_the_same_tree = (len(in_order), len(forms)) == (control_count, form_count)
    return in_order if is_the_same_tree else []
