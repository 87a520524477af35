"""Finds the field of a form that a name or a label means.

A *field* is all the controls that share a name.
"""

from __future__ import annotations

import re
from functools import cached_property

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.filling.hints import plain
from mcpgreen.expose.pages.parsing.document import text_of
from mcpgreen.expose.pages.parsing.forms import SHOWN_CONTROLS, Control, Form
from mcpgreen.expose.pages.parsing.formsets import PLACEHOLDER, ROW_FIELD

Field = list[Control]

# For each way in which a hidden input says no, how it says yes.
HIDDEN_FLAGS = {"": "1", "0": "1", "false": "true", "False": "True"}
# A hidden input with such a name says which record or method a request is for.
_IDENTIFYING_NAME = re.compile(r"(^|[-_\[])(id|pk|method|FORMS)\]?$")
_MAX_LABEL_LENGTH = 200


class Fields:
    """The fields of a form that the caller may name. With `has_all_hidden`, any hidden one too."""

    def __init__(self, form: Form, has_all_hidden: bool = False) -> None:
        self.by_name: dict[str, Field] = {}
        hidden: dict[str, Field] = {}
        for control in form.controls:
            if not control.name or control.is_withheld or PLACEHOLDER in control.name:
                continue
            if control.is_field:
                self.by_name.setdefault(control.name, []).append(control)
            elif control.kind == "hidden" and (has_all_hidden or _awaits_a_script(control)):
                hidden.setdefault(control.name, []).append(control)
        self._shown_names = list(self.by_name)
        # A hidden input may share a checkbox's name, to be sent when that is not checked.
        self.by_name = {**hidden, **self.by_name}

    def find(self, key: str) -> list[Field]:
        """Return the fields that a name or a label may mean. A box's label means that box alone."""
        if key in self.by_name:
            return [self.by_name[key]]
        wanted = plain(key)
        return self._by_label.get(wanted) or self._by_nearby_words.get(wanted) or []

    def names_and_labels(self) -> list[str]:
        """Return the names and labels that a page shows."""
        labels = [self.by_name[name][0].label for name in self._shown_names]
        return [*self._shown_names, *filter(None, labels)]

    @cached_property
    def _by_label(self) -> dict[str, list[Field]]:
        found: dict[str, list[Field]] = {}
        for field in self.by_name.values():
            for control in field:
                if control.label:
                    found.setdefault(plain(control.label), []).append([control])
        return found

    @cached_property
    def _by_nearby_words(self) -> dict[str, list[Field]]:
        """The fields by what stands before them, which is all the label that old forms have."""
        found: dict[str, list[Field]] = {}
        seen: dict[int, str | None] = {}
        for name in self._shown_names:
            field = self.by_name[name]
            words = {plain(name), plain(name.removesuffix("[]"))}
            if len(field) > 1 or not field[0].has_label_element:
                words.update(map(plain, _words_before(field[0].node, seen)))
            for each in words - {""}:
                found.setdefault(each, []).append(field)
        return found


def _awaits_a_script(hidden: Control) -> bool:
    """Whether a hidden input is one that a script would fill in, as it does a row's DELETE."""
    if ROW_FIELD.fullmatch(hidden.name) and hidden.name.endswith(("-DELETE", "-ORDER")):
        return True
    if _IDENTIFYING_NAME.search(hidden.name):
        return False
    # A class on a hidden input is there for a script to find it by.
    is_a_switch = hidden.value in HIDDEN_FLAGS and "class" in hidden.attributes
    return is_a_switch or not hidden.value


def _words_before(node: LexborNode, seen: dict[int, str | None]) -> list[str]:
    """Return the words just before a control, and those before each of the elements around it.

    `seen` keeps what was found before each element, since many controls may lie in one.
    """
    found = []
    current: LexborNode | None = node
    for _ in range(5):
        if current is None or current.tag in ("form", "body", "tr"):
            break
        if current.mem_id not in seen:
            seen[current.mem_id] = _text_before(current)
        text = seen[current.mem_id]
        if text is None:
            break
        if text:
            found.append(text)
        current = current.parent
    return found[:2]


def _text_before(node: LexborNode) -> str | None:
    """Return the text of the nearest earlier sibling with any, or None if a field comes first."""
    sibling = node.prev
    while sibling is not None:
        if sibling.is_element_node and sibling.css_first(SHOWN_CONTROLS) is not None:
            return None
        text = "" if sibling.is_comment_node else text_of(sibling)
        if text:
            return text[:_MAX_LABEL_LENGTH]
        sibling = sibling.prev
    return ""
