"""Writes a page's forms and their controls for a model to read.

{form 2}                                      the form of the controls that follow
Title* {title: "Hat"}                         a label, whether it is required, its name and value
State {state: Open (o); choices: Open (o); Paid (p)}
[x] Active {is_active}                        a checkbox
( ) Post {delivery: post}                     one of several with a name
{button: Save}
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.filling.choosing import shown_label
from mcpgreen.expose.pages.filling.submission import urlencoded
from mcpgreen.expose.pages.filling.values import choice_text, is_read_only, takes_any_value
from mcpgreen.expose.pages.parsing.addresses import path_of
from mcpgreen.expose.pages.parsing.document import Document, text_of
from mcpgreen.expose.pages.parsing.forms import (
    BUTTON_KINDS,
    CHECKED_KINDS,
    SUBMIT_KINDS,
    Control,
    Form,
    Forms,
)
from mcpgreen.expose.pages.parsing.formsets import (
    COUNTER_ENDING,
    PLACEHOLDER,
    ROW_FIELD,
    Formset,
    Rows,
    field_lists_of,
)
from mcpgreen.expose.pages.parsing.markup import LINE_END, braced, verbatim
from mcpgreen.expose.pages.parsing.masking import Masker
from mcpgreen.expose.pages.parsing.secret_labels import secret_settings
from mcpgreen.expose.secrets import HIDDEN, blank_inside

_MAX_CHOICES = 20
# A shorter list of choices is written again, for each field that has it.
_MAX_REPEATED_LENGTH = 60
# Finding a formset's new row takes a pass over the page.
_MAX_NEW_ROWS = 50
_ODD_SPACE = re.compile(r"[^\S ]")
_RECORD_ID = re.compile(r"data-(\w+-)?(id|pk)")
_FORMATS = {
    "date": "YYYY-MM-DD",
    "datetime-local": "YYYY-MM-DDThh:mm",
    "month": "YYYY-MM",
    "week": "YYYY-Www",
    "time": "hh:mm",
    "color": "#rrggbb",
}


class ControlWriter:
    """Writes the controls of one page, in its order. `words` are those of `find`, in lower case."""

    def __init__(
        self,
        document: Document,
        forms: Forms,
        masker: Masker,
        is_served: Callable[[str], bool],
        words: Sequence[str],
    ) -> None:
        # By control, what the site says is wrong with it.
        self.errors: dict[Control, list[str]] = {}
        # The controls whose values are secret by what stands beside them.
        self.secret = secret_settings(forms, masker.names)
        self._document = document
        self._masker = masker
        self._is_served = is_served
        self._words = words
        self._forms = {form.node.mem_id: form for form in forms.forms}
        controls = forms.controls.values()
        self._box_counts = Counter((c.form, c.name) for c in controls if c.kind in CHECKED_KINDS)
        buttons = {(c.form, c.label, c.name, c.value) for c in controls if c.kind in SUBMIT_KINDS}
        self._button_counts = Counter(button[:2] for button in buttons)
        # By a list of choices, the first field that has it.
        self._first_with: dict[str, str] = {}
        # By form, its line, and whether the caller may send it.
        self._described: dict[Form, tuple[str, bool]] = {}
        # The form whose line was the last to be written.
        self._form: Form | None = None
        self._formset_count = 0

    def form_start(self, node: LexborNode) -> str:
        """Return the line for a <form>, if it has anything to show."""
        form = self._forms.get(node.mem_id)
        return "" if form is None else self._enter(form)

    def write(self, control: Control) -> str:
        """Return the text for a control, after its form's line if the last was another form's."""
        form = control.form
        if PLACEHOLDER in control.name:
            return ""
        if control.kind == "hidden" and not control.is_field:
            offered = "" if form is None else self._offered_by_a_formset(control, form)
            return self._enter(form) + offered if form and offered else ""
        if form is None or not (control.is_field or control.kind in SUBMIT_KINDS):
            return self._without_a_form(control)
        start = self._enter(form)
        if control.kind in SUBMIT_KINDS:
            return start + (self._button(control) if self._describe(form)[1] else "")
        return start + (LINE_END if control.has_label_element else "") + self._field(control)

    def _enter(self, form: Form) -> str:
        """Say which form the next controls are of, unless it is that of the last."""
        line = "" if form is self._form else self._describe(form)[0]
        if line:
            self._form = form
        return line

    def _describe(self, form: Form) -> tuple[str, bool]:
        if form in self._described:
            return self._described[form]
        target = form.target(self._document)
        is_served = target is not None and self._is_served(target)
        how = ""
        if target is None or not is_served:
            how = ": cannot be sent"
        elif not form.posts():
            # All that `open_page` needs in order to send it.
            hidden = [(c.name, c.value) for c in form.controls if c.kind == "hidden" and c.name]
            query = urlencoded([pair for pair in hidden if pair[1]], "utf-8")
            how = f": GET {path_of(target)}?{query}".removesuffix("?")
        is_shown = any(each.is_field for each in form.controls) or (is_served and form.buttons())
        line = LINE_END + braced(f"form {form.number}{how}") + LINE_END if is_shown else ""
        self._described[form] = line, is_served
        return line, is_served

    def _offered_by_a_formset(self, control: Control, form: Form) -> str:
        """Show what a formset's scripts offer by a hidden input: a new row, or deleting one."""
        if control.name.endswith(COUNTER_ENDING):
            return self._new_row(Formset(form, control))
        if control.name.endswith("-DELETE") and ROW_FIELD.fullmatch(control.name):
            return f" [{'x' if control.value else ' '}] Delete {braced(control.name)} "
        return ""

    def row_templates(self) -> list[tuple[LexborNode, str]]:
        """Return each element whose text is the HTML of a new row, and what to show for it."""
        lists = [rows for form in self._forms.values() for rows in field_lists_of(form)]
        return [(rows.holder, self._new_row(rows)) for rows in lists]

    def _new_row(self, rows: Rows) -> str:
        self._formset_count += 1
        if self._formset_count > _MAX_NEW_ROWS:
            start = f"{rows.prefix}-{rows.row_count}-"
            return f"{LINE_END}The names of a new row's fields begin with {start}{LINE_END}"
        row = [] if rows.is_full else rows.new_row()
        fields = [each for each in row if each.is_field and not each.name.endswith("-DELETE")]
        written = "".join(map(self._field, fields))
        return written and f"{LINE_END}To add a row, fill in: {written}{LINE_END}"

    def _without_a_form(self, control: Control) -> str:
        """Return what a control shows, if only a script could send it."""
        if control.kind in BUTTON_KINDS:
            return f" {text_of(control.node)} " if _is_also_content(control) else ""
        if control.kind in CHECKED_KINDS:
            mark = "x" if control.is_checked else " "
            words = f"{control.label} {self._own_value(control)}".strip()
            return f" [{mark}] {words} " if words or control.is_checked else ""
        if control.kind == "hidden":
            return ""
        shown = control.value or ", ".join(o.label for o in control.options if o.is_selected)
        if control.value and self._hides(control):
            shown = HIDDEN
        return f" {control.label}{': ' if control.label else ''}{shown} " if shown else ""

    def _own_value(self, box: Control) -> str:
        """Return what tells a script which record a box stands for."""
        ids = (value for name, value in box.attributes.items() if _RECORD_ID.fullmatch(name))
        value = next(ids, "" if box.value == "on" else box.value)
        return f"({value})" if value and value.lower() not in box.label.lower() else ""

    def _hides(self, control: Control) -> bool:
        return control in self.secret or self._masker.names.hides(control)

    def _field(self, control: Control) -> str:
        attributes = control.attributes
        is_required = "required" in attributes or attributes.get("aria-required") == "true"
        label = control.label
        if is_required and not label.endswith("*"):
            label += "*"
        if control.kind in CHECKED_KINDS:
            mark = "x" if control.is_checked else " "
            label = f"[{mark}] {label}" if control.kind == "checkbox" else f"({mark}) {label}"
            is_one_of_several = self._box_counts[control.form, control.name] > 1
            has_own_value = control.value not in ("on", "1", "y", "true")
            value = control.value or '""'
            parts = [
                f"{control.name}: {value}" if is_one_of_several or has_own_value else control.name
            ]
        else:
            parts = self._select(control) if control.kind == "select" else self._value(control)
            parts[0] = f"{control.name}: {parts[0]}"
        if is_read_only(control):
            parts.append("read-only")
        if control in self.errors:
            parts += [f"ERROR: {text}" for text in self.errors[control]]
        return f" {label} {braced('; '.join(parts))} "

    def _button(self, button: Control) -> str:
        words = shown_label(button)
        is_unclear = self._button_counts[button.form, button.label] > 1
        if is_unclear and button.name:
            words = f"{button.name}={button.value}; {words}"
        if button.is_disabled:
            words += "; disabled"
        return f" {braced(f'button: {words}')} "

    def _value(self, control: Control) -> list[str]:
        if control.kind == "file":
            accepted = control.attributes.get("accept")
            kind = "files" if "multiple" in control.attributes else "file"
            return [f"{kind} ({accepted:.60})" if accepted else kind]
        value = control.value
        if not value:
            return ['""', _FORMATS[control.kind]] if control.kind in _FORMATS else ['""']
        if self._hides(control):
            return [HIDDEN]
        if control.kind == "hidden" and value.startswith(("{\n", "[\n")):
            # It is an editor's JSON, whose indentation says nothing.
            value = re.sub(r"\n\s*", "", value)
        # Once it is in quotes, its own quotes and lines would not be known for what they are.
        if ":" in value or "=" in value or "<" in value:
            value = self._masker.mask_labelled(
                blank_inside(value, is_secret=self._masker.names.has)
            )
        quoted = json.dumps(value, ensure_ascii=False)
        if not quoted.isascii():
            quoted = _ODD_SPACE.sub(lambda space: f"\\u{ord(space[0]):04x}", quoted)
        return [verbatim(quoted)]

    def _select(self, select: Control) -> list[str]:
        chosen = [
            choice_text(o.label, o.value) for o in select.options if o.is_selected and o.value
        ]
        if "multiple" in select.attributes:
            parts = [f"[{'; '.join(chosen)}]", "takes a list"]
        else:
            parts = [chosen[0] if chosen else '""']
        if is_read_only(select):
            return parts
        if takes_any_value(select):
            return [*parts, "its choices are not listed, so give an id"]
        return [*parts, self._choices(select)]

    def _choices(self, select: Control) -> str:
        """List the choices. Of very many, list the first, or those that `find` asks for."""
        options = [option for option in select.options if option.value and not option.is_disabled]
        considered = options if self._words else options[:_MAX_CHOICES]
        choices = [choice_text(option.label, option.value) for option in considered]
        if len(choices) > _MAX_CHOICES:
            choices = self._fitting(select, choices) or choices[:_MAX_CHOICES]
        text = "; ".join(choices)
        if not self._words and len(text) > _MAX_REPEATED_LENGTH:
            first = self._first_with.setdefault(f"{len(options)} {text}", select.name)
            if first != select.name:
                return f"choices as for {first}"
        if len(choices) < len(options):
            text += f'; and {len(options) - len(choices)} more, which find="{select.name}" lists'
        return f"choices: {text}"

    def _fitting(self, select: Control, choices: list[str]) -> list[str]:
        """Return the choices that have all the words which do not name their field."""
        naming = f"{select.name} {select.label}".casefold()
        words = [word for word in self._words if word not in naming]
        # Masked first, or which of them are listed would spell a secret out.
        masked = self._masker.mask("\n".join(" ".join(each.split()) for each in choices))
        return [each for each in masked.split("\n") if all(w in each.casefold() for w in words)]


def _is_also_content(button: Control) -> bool:
    """Whether a script's button is a heading, the title of a tab or a fold, or has a figure."""
    attributes = button.attributes
    parent = button.node.parent
    if parent is not None and parent.tag in ("h1", "h2", "h3", "h4", "h5", "h6"):
        return True
    toggles = attributes.get("data-toggle") or attributes.get("data-bs-toggle")
    is_a_title = attributes.get("role") == "tab" or toggles in ("tab", "collapse")
    return is_a_title or any(map(str.isdigit, button.label))
