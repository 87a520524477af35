"""Adds rows to a form, as the script behind "Add another" would.

A formset's fields are named like `lines-0-amount`, and its hidden `lines-TOTAL_FORMS` counts the
rows. A new row is a copy of the page's template, whose fields have `__prefix__` for a number. With
no template, it is the last row, emptied.
"""

from __future__ import annotations

import dataclasses
import html
import re

from selectolax.lexbor import LexborHTMLParser

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.forms import (
    BUTTON_KINDS,
    CONTROLS,
    Control,
    Form,
    attach_labels,
    read_control,
)

PLACEHOLDER = "__prefix__"
COUNTER_ENDING = "-TOTAL_FORMS"
ROW_FIELD = re.compile(r"(.+)-(\d{1,6})-(.+)")


class Formset:
    """The rows of a form whose names begin with `prefix`. `counter` is their TOTAL_FORMS."""

    def __init__(self, form: Form, counter: Control) -> None:
        self._form = form
        self._counter = counter
        self.prefix = counter.name.removesuffix(COUNTER_ENDING)

    @property
    def row_count(self) -> int:
        """How many rows it has, which is also the number of the next."""
        return _number(self._counter.value, 0)

    @property
    def is_full(self) -> bool:
        """Whether the site allows no further row."""
        return self.row_count >= self._setting("MAX_NUM_FORMS", 1000)

    def new_row(self) -> list[Control]:
        """Return the controls of the next row, or none if the page does not say what they are."""
        number, template = PLACEHOLDER, self._template()
        if not template and self.row_count:
            number = str(self.row_count - 1)
            template = self._row(number, self._form.controls)
        # A row that was stored has a record's values. Any other has the defaults.
        is_stored = number != PLACEHOLDER and int(number) < self._setting("INITIAL_FORMS", 0)
        row = []
        for control in template:
            name = f"{self.prefix}-{self.row_count}{control.name[len(self.prefix + number) + 1 :]}"
            options = [dataclasses.replace(option) for option in control.options]
            copy = dataclasses.replace(control, name=name, options=options, files=[])
            copy.form = self._form
            if is_stored:
                _empty(copy)
            row.append(copy)
        return row

    def add_row(self) -> bool:
        """Add the next row to the form, if it can have one."""
        row = [] if self.is_full else self.new_row()
        if not row:
            return False
        controls = self._form.controls
        earlier = re.compile(rf"{re.escape(self.prefix)}-(\d+-|[A-Z_]+$)")
        place = max(index for index, each in enumerate(controls) if earlier.match(each.name)) + 1
        controls[place:place] = row
        self._counter.value = str(self.row_count + 1)
        return True

    def _setting(self, name: str, default: int) -> int:
        for control in self._form.controls:
            if control.name == f"{self.prefix}-{name}":
                return _number(control.value, default)
        return default

    def _row(self, number: str, controls: list[Control]) -> list[Control]:
        start = f"{self.prefix}-{number}-"
        return [c for c in controls if c.name.startswith(start) and c.kind not in BUTTON_KINDS]

    def _template(self) -> list[Control]:
        """Find the template: among the form's controls, or else as text that a script would use."""
        in_form = self._row(PLACEHOLDER, self._form.controls)
        if in_form:
            return in_form
        marker = f"{self.prefix}-{PLACEHOLDER}-"
        root = self._form.node.parser
        for holder in root.css("template, script[type], [data-prototype], [data-template]"):
            attributes = holder.attributes
            source = attributes.get("data-prototype") or attributes.get("data-template")
            source = source or (holder.text() if holder.tag == "script" else holder.html) or ""
            if marker in source:
                return self._row(PLACEHOLDER, _controls_in(source))
        return []


def formsets_of(form: Form) -> dict[str, Formset]:
    """Return a form's formsets, by their prefixes."""
    counters = [
        control
        for control in form.controls
        if control.name.endswith(COUNTER_ENDING) and not control.is_withheld
    ]
    return {each.name.removesuffix(COUNTER_ENDING): Formset(form, each) for each in counters}


def add_named_rows(form: Form, keys: list[str]) -> None:
    """Add each row that a key names and its formset lacks. Raises ToolError if it cannot be."""
    formsets = formsets_of(form)
    rows = {(found[1], int(found[2])) for found in map(ROW_FIELD.fullmatch, keys) if found}
    for prefix, number in sorted(rows):
        formset = formsets.get(prefix)
        if formset is None or number < formset.row_count:
            continue
        if number > formset.row_count:
            raise ToolError(f"The next row of {prefix} is {formset.row_count}, and not {number}.")
        if not formset.add_row():
            raise ToolError(f"The page offers no further row of {prefix}.")


def _controls_in(source: str) -> list[Control]:
    if "&lt;input" in source and "<input" not in source:
        source = html.unescape(source)
    root = LexborHTMLParser(re.sub(r"</?template\b[^>]*>", "", source)).body
    assert root is not None
    controls = {node.mem_id: read_control(node) for node in root.css(CONTROLS)}
    attach_labels(root, controls)
    return list(controls.values())


def _empty(control: Control) -> None:
    control.is_checked = False
    for option in control.options:
        option.is_selected = not option.value
    if control.kind not in ("checkbox", "radio"):
        control.value = ""


def _number(text: str, default: int) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else default
