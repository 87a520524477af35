"""Writes a form's controls for a model to read.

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

from mcpgreen.expose.pages.filling import choice_text, is_read_only, takes_any_value
from mcpgreen.expose.pages.forms import CHECKED_KINDS, SUBMIT_KINDS, Control, Forms, Option
from mcpgreen.expose.pages.privacy import SecretNames
from mcpgreen.expose.secrets import HIDDEN, blank_inside

# Stands for a space that must outlast the collapsing of a page's white space.
KEPT_SPACE = "\x01"
_MAX_CHOICES = 20
_ODD_SPACE = re.compile(r"[^\S ]")
_FORMATS = {
    "date": "YYYY-MM-DD",
    "datetime-local": "YYYY-MM-DDThh:mm",
    "month": "YYYY-MM",
    "week": "YYYY-Www",
    "time": "hh:mm",
    "color": "#rrggbb",
}


class ControlWriter:
    """Writes the controls of one page. `words` are those of `find`, in lower case."""

    def __init__(self, forms: Forms, names: SecretNames, words: Sequence[str]) -> None:
        self._names = names
        self._words = words
        controls = forms.controls.values()
        self._box_counts = Counter((c.form, c.name) for c in controls if c.kind in CHECKED_KINDS)
        buttons = {(c.form, c.label, c.name, c.value) for c in controls if c.kind in SUBMIT_KINDS}
        self._button_counts = Counter(button[:2] for button in buttons)
        # By a list of choices, the first field that has it.
        self._first_with: dict[str, str] = {}
        # By control, what the site says is wrong with it.
        self.errors: dict[Control, list[str]] = {}

    def write(self, control: Control) -> str:
        """Return the text for a field, or for a button that sends its form."""
        if control.kind in SUBMIT_KINDS:
            return self._button(control)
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
            parts = [control.name]
            if is_one_of_several or has_own_value:
                parts = [f"{control.name}: {control.value}"]
        else:
            value, *parts = (
                self._select(control) if control.kind == "select" else self._value(control)
            )
            parts.insert(0, f"{control.name}: {value}")
        if is_read_only(control):
            parts.append("read-only")
        parts += [f"ERROR: {text}" for text in self.errors.get(control, ())]
        return f" {label} {{{'; '.join(parts)}}} "

    def _button(self, button: Control) -> str:
        words = button.label or button.value or button.name or "Submit"
        is_unclear = self._button_counts[button.form, button.label] > 1
        if is_unclear and button.name:
            words = f"{button.name}={button.value}; {words}"
        return f" {{button: {words}{'; disabled' if button.is_disabled else ''}}} "

    def _value(self, control: Control) -> list[str]:
        if control.kind == "file":
            accepted = control.attributes.get("accept")
            kind = "files" if "multiple" in control.attributes else "file"
            return [f"{kind} ({accepted:.60})" if accepted else kind]
        if control.value and self._names.hides(control):
            return [HIDDEN]
        value = control.value
        if control.kind == "hidden" and value.startswith(("{\n", "[\n")):
            # It is an editor's JSON, whose indentation says nothing.
            value = re.sub(r"\n\s*", "", value)
        if len(value) > 10:
            value = blank_inside(value, is_secret=self._names.has)
        quoted = json.dumps(value, ensure_ascii=False)
        if not quoted.isascii():
            quoted = _ODD_SPACE.sub(lambda space: f"\\u{ord(space[0]):04x}", quoted)
        parts = [quoted.replace("  ", f" {KEPT_SPACE}").replace(f"{KEPT_SPACE} ", KEPT_SPACE * 2)]
        if control.kind in _FORMATS and not value:
            parts.append(_FORMATS[control.kind])
        return parts

    def _select(self, select: Control) -> list[str]:
        chosen = [_text(option) for option in select.options if option.is_selected and option.value]
        if "multiple" in select.attributes:
            parts = [f"[{'; '.join(chosen)}]", "takes a list"]
        else:
            parts = [chosen[0] if chosen else '""']
        if is_read_only(select):
            return parts
        if takes_any_value(select):
            return [*parts, "its choices are not listed, so give an id"]
        options = [option for option in select.options if option.value and not option.is_disabled]
        return [*parts, self._choices(select, options)]

    def _choices(self, select: Control, options: list[Option]) -> str:
        """List the choices. Of very many, list the first, or those that `find` asks for."""
        count = len(options)
        if self._words and count > _MAX_CHOICES:
            naming = f"{select.name} {select.label}".casefold()
            words = [word for word in self._words if word not in naming]
            fitting = [each for each in options if all(w in _text(each).casefold() for w in words)]
            options = fitting or options[:_MAX_CHOICES]
        else:
            options = options[:_MAX_CHOICES]
        text = "; ".join(map(_text, options))
        if len(options) < count:
            text += f'; and {count - len(options)} more, which find="{select.name}" lists'
        if not self._words and len(text) > 60:
            first = self._first_with.setdefault(
                f"{count} {text.partition('; and ')[0]}", select.name
            )
            if first != select.name:
                return f"choices as for {first}"
        return f"choices: {text}"


def _text(option: Option) -> str:
    return choice_text(option.label, option.value)
