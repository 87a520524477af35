"""Puts the caller's values into a form. What a person could not enter there is refused.

Whether a value is valid is for the site to say.
"""

from __future__ import annotations

import base64
import json
import mimetypes
import re
from collections.abc import Mapping
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.filling.fields import HIDDEN_FLAGS, Field, Fields
from mcpgreen.expose.pages.filling.hints import listed, nearest, plain
from mcpgreen.expose.pages.parsing.forms import (
    BUTTON_KINDS,
    CHECKED_KINDS,
    MULTIPART,
    Control,
    Form,
    Option,
)
from mcpgreen.expose.pages.parsing.sanitizing import sanitized
from mcpgreen.expose.secrets import HIDDEN, HIDDEN_HASH

_YES = ("true", "yes", "on", "1", "y", "checked")
_NO = ("false", "no", "off", "0", "n")
_FILE_KEYS = {"filename", "text", "base64", "type"}
_SOURCE_OF_CHOICES = re.compile("ajax|autocomplet|url|source|remote|lookup|tags|chain|depend")
_MORE_CHOICES = re.compile("ajax|remote|tags|chain|depend|cascad")
_WIDGET_OF_CHOICES = re.compile("ajax|autocomplet|select2|remote|lookup|typeahead")


def fill(fields: Fields, values: Mapping[str, Any]) -> list[Control]:
    """Set each of `values`, and return the controls that were named. Raises ToolError."""
    named: dict[Control, str] = {}
    # By name, the key that has chosen one of a group of radio buttons.
    chosen_radios: dict[str, str] = {}
    for key, value in values.items():
        field = _only_field(fields, key)
        name = field[0].name
        earlier = next((named[control] for control in field if control in named), None)
        named.update(dict.fromkeys(field, key))
        try:
            _set_field(field, fields.by_name[name], value)
        except ToolError as error:
            raise ToolError(f"The field {key!r:.100} {error}") from None
        if any(control.kind == "radio" and control.is_checked for control in field):
            earlier = earlier or chosen_radios.get(name)
            chosen_radios[name] = key
        if earlier is not None:
            raise ToolError(f"{earlier!r:.100} and {key!r:.100} are one field.")
    return list(named)


def takes_any_value(select: Control) -> bool:
    """Whether a script fills in a list, so that the page has few of its choices, or none."""
    offered = [option for option in select.options if option.value]
    if not offered or "data-tags" in select.attributes:
        return True
    has_a_source = any(map(_SOURCE_OF_CHOICES.search, select.attributes.keys() - {"autocomplete"}))
    is_a_widget = _WIDGET_OF_CHOICES.search(select.attributes.get("class", "")) is not None
    return (has_a_source or is_a_widget) and all(option.is_selected for option in offered)


def is_read_only(control: Control) -> bool:
    """Whether a person cannot change a control. A date's picker often bars only typing."""
    if control.is_disabled:
        return True
    is_typed = control.kind not in ("select", "file", "hidden", *CHECKED_KINDS, *BUTTON_KINDS)
    if not is_typed or "readonly" not in control.attributes:
        return False
    return not re.search("picker|calendar", control.attributes.get("class", ""), re.IGNORECASE)


def choice_text(label: str, value: str) -> str:
    """Write a choice as a page shows it, which also serves to name it."""
    return label if label == value else f"{label} ({value})".lstrip()


def as_text(value: Any) -> str:
    """Return a value as it would be typed. An object or a list is its JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _only_field(fields: Fields, key: str) -> Field:
    found = fields.find(key)
    if not found:
        hint = nearest(key, fields.names_and_labels())
        raise ToolError(f"The form has no field {key!r:.100}.{hint}")
    if len(found) > 1:
        names = listed(field[0].name for field in found)
        raise ToolError(f"Several fields have the label {key!r:.100}. Name one: {names}.")
    return found[0]


def _set_field(field: Field, namesakes: Field, value: Any) -> None:
    """Set a field, or the one control of `namesakes` that its label has named.

    Raises ToolError with the end of a sentence about the field.
    """
    if all(map(is_read_only, field)):
        raise ToolError("cannot be changed on this page.")
    boxes = [control for control in field if control.kind in CHECKED_KINDS]
    field = [control for control in field if not control.is_disabled]
    if boxes:
        _set_boxes(boxes, namesakes, value)
    elif len(field) == 1:
        _set_control(field[0], value)
    elif isinstance(value, list) and len(value) == len(field):
        for control, item in zip(field, value):
            if not (is_read_only(control) and as_text(item) == control.value):
                _set_field([control], namesakes, item)
    else:
        raise ToolError(f"stands {len(field)} times, so give a list of {len(field)} values.")


def _set_control(control: Control, value: Any) -> None:
    if control.kind == "select":
        _set_select(control, value)
    elif control.kind == "file":
        _set_files(control, value)
    elif control.kind == "hidden" and isinstance(value, bool):
        _set_flag(control, value)
    else:
        _set_text(control, value)


def _set_files(control: Control, value: Any) -> None:
    given = [] if value is None else _as_list(value)
    if len(given) > 1 and "multiple" not in control.attributes:
        raise ToolError("takes one file.")
    control.files = [_read_file(each) for each in given]
    if given and not _can_send_files(control.form):
        raise ToolError("is in a form that is not multipart, so only a script could send a file.")


def _set_flag(hidden: Control, is_on: bool) -> None:
    if hidden.value in HIDDEN_FLAGS:
        if is_on:
            hidden.value = HIDDEN_FLAGS[hidden.value]
    elif hidden.value.casefold() not in _YES:
        raise ToolError("takes a text, and not a boolean.")
    elif not is_on:
        # A site may take any text for yes, even "0".
        hidden.value = ""


def _set_text(control: Control, value: Any) -> None:
    is_one_line = control.kind not in ("textarea", "hidden")
    separator = control.attributes.get("data-separator")
    if isinstance(value, list) and separator and "data-multiple" in control.attributes:
        value = separator.join(map(as_text, value))
    may_take_json = control.kind == "textarea" or (
        control.kind == "hidden" and not separator and (_holds_json(control) or not control.value)
    )
    if isinstance(value, (list, dict)) and not may_take_json:
        raise ToolError("takes one text, and not a list or an object.")
    text = as_text(value)
    if any(mark in text and mark not in control.value for mark in (HIDDEN, HIDDEN_HASH)):
        raise ToolError(f"would be overwritten with {HIDDEN}, which only stands for a secret.")
    if is_one_line and re.search("[\r\n]", text):
        raise ToolError("takes one line.")
    if _holds_json(control) and not _is_json(text):
        raise ToolError("holds JSON, which a script edits. Give JSON of the same shape.")
    if control.kind in ("email", "datetime-local"):
        text = sanitized(control.kind, text, control.attributes)
    control.value = text


def _holds_json(control: Control) -> bool:
    """Whether a control is the hidden half of an editor, such as one for rich text."""
    value = control.value
    return control.kind == "hidden" and value.startswith(("{", "[", "null")) and _is_json(value)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), (dict, list, type(None)))
    except (ValueError, RecursionError):
        return False


def _set_select(select: Control, value: Any) -> None:
    is_multiple = "multiple" in select.attributes
    wanted = [] if is_multiple and value in (None, "") else _as_list(value)
    if not is_multiple and len(wanted) != 1:
        raise ToolError("takes one choice.")
    # A list that depends on another field has only the choices for that field's present value.
    is_open = takes_any_value(select) or any(map(_MORE_CHOICES.search, select.attributes))
    choices = _Choices(select.options)
    chosen = set()
    for item in wanted:
        option = choices.find(item) if is_open else choices.require(item)
        if option is None:
            option = choices.add(as_text(item))
        chosen.add(id(option))
    for option in select.options:
        option.is_selected = id(option) in chosen


def _set_boxes(boxes: Field, namesakes: Field, value: Any) -> None:
    """Check those of some checkboxes or radio buttons that `value` names, and no others."""
    chosen = _chosen_boxes(boxes, value)
    if boxes[0].kind == "radio":
        if not chosen and boxes[0].is_checked:
            raise ToolError("is a radio button, which is cleared only by choosing another.")
        for box in namesakes if chosen else ():
            box.is_checked = False
    for box in boxes:
        if not box.is_disabled:
            box.is_checked = box in chosen


def _chosen_boxes(boxes: Field, value: Any) -> set[Control]:
    is_radio = boxes[0].kind == "radio"
    is_checked = _yes_or_no(boxes[0], value) if len(boxes) == 1 else None
    if is_checked is not None:
        return set(boxes) if is_checked else set()
    if not is_radio and (value is False or value in (None, "")):
        return set()
    wanted = _as_list(value)
    if is_radio and len(wanted) != 1:
        raise ToolError("takes one choice.")
    options = [Option(box.value, box.label, box.is_checked, box.is_disabled) for box in boxes]
    choices = _Choices(options)
    chosen = {id(choices.require(item)) for item in wanted}
    return {box for box, option in zip(boxes, options) if id(option) in chosen}


def _yes_or_no(box: Control, value: Any) -> bool | None:
    """Say whether a value checks a box that stands alone. None if it is to be read as a choice."""
    if isinstance(value, bool):
        return value
    word = as_text(value).casefold()
    if word == box.value.casefold() and value is not None:
        return True
    # In a list with one row, 1 is some other record's id.
    if word.isdecimal() and box.value.casefold() not in _YES:
        return None
    if word in _YES:
        return True
    return False if word in _NO or not word else None


class _Choices:
    """Finds a choice by its value, by its label, or by both as a page shows them."""

    def __init__(self, options: list[Option]) -> None:
        self._options = options
        # A disabled choice may be named if it is already chosen, since that changes nothing.
        self._offered = [each for each in options if each.is_selected or not each.is_disabled]
        self._by_value = {option.value: option for option in reversed(self._offered)}
        self._by_label: dict[str, list[Option]] = {}
        for option in self._offered:
            for words in {option.label, choice_text(option.label, option.value)}:
                self._by_label.setdefault(plain(words), []).append(option)

    def require(self, given: Any) -> Option:
        """Return the one choice that `given` names. Raises ToolError."""
        option = self.find(given)
        if option is not None:
            return option
        text = as_text(given)
        if any(text in (each.value, each.label) for each in self._options):
            raise ToolError(f"has the choice {text!r:.100} disabled.")
        known = {
            words: choice_text(option.label, option.value)
            for option in self._offered
            for words in (option.value, option.label)
        }
        raise ToolError(f"has no choice {text!r:.100}.{nearest(text, known)}")

    def find(self, given: Any) -> Option | None:
        """Return any choice that `given` names. Raises ToolError if that is not clear."""
        if isinstance(given, (list, dict)):
            raise ToolError("takes a value or a label for each choice.")
        text = as_text(given)
        found = self._meaning(given) if isinstance(given, bool) else self._named(text)
        if len({option.value for option in found}) > 1:
            both = listed(choice_text(option.label, option.value) for option in found)
            raise ToolError(f"has several choices that fit {text!r:.100}. Give one of: {both}.")
        return found[0] if found else None

    def add(self, value: str) -> Option:
        """Add a choice, as a script would."""
        option = self._by_value[value] = Option(value, value, False, False)
        self._options.append(option)
        return option

    def _meaning(self, is_yes: bool) -> list[Option]:
        words = _YES if is_yes else _NO
        by_label = [each for each in self._offered if each.label.casefold() in words]
        return by_label or [each for each in self._offered if each.value.casefold() in words]

    def _named(self, text: str) -> list[Option]:
        alike = self._by_label.get(plain(text), [])
        labelled = [each for each in alike if each.label == text]
        by_value = self._by_value.get(text)
        if by_value is None:
            return labelled or alike
        if not text or by_value.label == text:
            return [by_value]
        # Where it is one choice's value and another's very label, neither is a safe guess.
        return [by_value, *labelled]


def _read_file(given: Any) -> tuple[str, str, bytes]:
    hint = 'takes a file: {"filename": ..., "text": ...}, or with "base64" in place of "text".'
    is_a_file = isinstance(given, dict) and given.keys() <= _FILE_KEYS and given.get("filename")
    if not is_a_file or ("text" in given) == ("base64" in given):
        raise ToolError(hint)
    name = str(given["filename"])
    kind = str(given.get("type") or mimetypes.guess_type(name)[0] or "application/octet-stream")
    if not (kind.isascii() and kind.isprintable()):
        raise ToolError(hint)
    try:
        if "text" in given:
            return name, kind, given["text"].encode()
        return name, kind, base64.b64decode("".join(given["base64"].split()), validate=True)
    except (AttributeError, ValueError):
        raise ToolError(hint) from None


def _can_send_files(form: Form | None) -> bool:
    if form is None:
        return False
    buttons = [None, *form.buttons()]
    return any(form.setting("enctype", each).lower() == MULTIPART for each in buttons)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
