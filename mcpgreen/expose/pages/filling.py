"""Puts the caller's values into a form. What a person could not enter there is refused.

A *field* is all the controls that share a name. Whether a value is valid is for the site to say.
"""

from __future__ import annotations

import base64
import difflib
import json
import mimetypes
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.document import text_of
from mcpgreen.expose.pages.forms import BUTTON_KINDS, CHECKED_KINDS, Control, Form, Option
from mcpgreen.expose.pages.formsets import PLACEHOLDER, ROW_FIELD
from mcpgreen.expose.secrets import HIDDEN, HIDDEN_HASH

Field = list[Control]

_YES = ("true", "yes", "on", "1", "y", "checked")
_NO = ("false", "no", "off", "0", "n", "")
_FILE_KEYS = {"filename", "text", "base64", "type"}
_SOURCE_OF_CHOICES = re.compile("ajax|autocomplet|url|source|remote|lookup|tags|chain|depend")
_WIDGET_OF_CHOICES = re.compile("ajax|autocomplet|select2|remote|lookup|typeahead")
# A hidden input with such a name says which record or method a request is for.
_IDENTIFYING_NAME = re.compile(r"(^|[-_\[])(id|pk|method|FORMS)\]?$")
_MAX_LISTED = 12
# Comparing a name with each of very many would be slow.
_MAX_COMPARED = 5000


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

    def keys(self) -> list[str]:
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
        for name in self._shown_names:
            field = self.by_name[name]
            words = {plain(name)}
            if len(field) > 1 or not field[0].has_label_element:
                words.update(map(plain, _words_before(field[0].node)))
            for each in words - {""}:
                found.setdefault(each, []).append(field)
        return found


def fill(fields: Fields, values: Mapping[str, Any]) -> list[Control]:
    """Set each of `values`, and return the controls that were named. Raises ToolError."""
    named: dict[Control, str] = {}
    for key, value in values.items():
        found = fields.find(key)
        if not found:
            raise ToolError(f"The form has no field {key!r:.100}.{nearest(key, fields.keys())}")
        if len(found) > 1:
            names = listed(field[0].name for field in found)
            raise ToolError(f"Several fields have the label {key!r:.100}. Name one: {names}.")
        field = found[0]
        for control in field:
            if named.setdefault(control, key) != key:
                raise ToolError(f"{named[control]!r:.100} and {key!r:.100} are one field.")
        try:
            _set_field(field, fields.by_name[field[0].name], value)
        except ToolError as error:
            raise ToolError(f"The field {key!r:.100} {error}") from None
    return list(named)


def takes_any_value(select: Control) -> bool:
    """Whether a script fills in a list, so that the page has few of its choices, or none."""
    if not any(option.value for option in select.options):
        return True
    if any(map(_SOURCE_OF_CHOICES.search, select.attributes.keys() - {"autocomplete"})):
        return "data-tags" in select.attributes or _offers_only_the_chosen(select)
    return bool(_WIDGET_OF_CHOICES.search(select.attributes.get("class", ""))) and (
        _offers_only_the_chosen(select)
    )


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


def plain(label: str) -> str:
    """Return a label without what may differ when someone repeats it."""
    return " ".join(label.casefold().split()).strip(" :*")


def nearest(given: str, known: list[str]) -> str:
    """Return a sentence with those of `known` that are most like `given`, or with all of a few."""
    known = list(dict.fromkeys(known))
    if not known:
        return ""
    by_plain = {plain(each): each for each in known[:_MAX_COMPARED]}
    wanted = plain(given[:100])
    close = difflib.get_close_matches(wanted, by_plain, n=3)
    close += [each for each in by_plain if wanted and wanted in each][:3]
    if close:
        return f" The nearest: {listed(by_plain[each] for each in close)}."
    return f" It has: {listed(known)}."


def listed(items: Iterable[str]) -> str:
    """Join the first few of some names, for a message."""
    unique = list(dict.fromkeys(items))
    rest = f", and {len(unique) - _MAX_LISTED} more" if len(unique) > _MAX_LISTED else ""
    return ", ".join(f"{each:.100}" for each in unique[:_MAX_LISTED]) + rest


def as_text(value: Any) -> str:
    """Return a value as it would be typed. An object or a list is its JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _set_field(field: Field, namesakes: Field, value: Any) -> None:
    """Set a field, or the one control of `namesakes` that its label has named.

    Raises ToolError with the end of a sentence about the field.
    """
    if all(map(is_read_only, field)):
        raise ToolError("cannot be changed on this page.")
    field = [control for control in field if control.kind in CHECKED_KINDS] or [
        control for control in field if not control.is_disabled
    ]
    if field[0].kind in CHECKED_KINDS:
        _set_boxes(field, namesakes, value)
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
        given = [] if value is None else _as_list(value)
        if len(given) > 1 and "multiple" not in control.attributes:
            raise ToolError("takes one file.")
        control.files = [_read_file(each) for each in given]
        if given and not _can_send_files(control.form):
            raise ToolError(
                "is in a form that is not multipart, so only a script could send a file."
            )
    elif control.kind == "hidden" and isinstance(value, bool):
        control.value = "1" if value else ""
    elif isinstance(value, (list, dict)) and control.kind not in ("textarea", "hidden"):
        raise ToolError("takes one text, and not a list or an object.")
    else:
        text = as_text(value)
        if any(mark in text and mark not in control.value for mark in (HIDDEN, HIDDEN_HASH)):
            raise ToolError(f"would be overwritten with {HIDDEN}, which only stands for a secret.")
        if control.kind not in ("textarea", "hidden") and re.search("[\r\n]", text):
            raise ToolError("takes one line.")
        if _holds_json(control) and not _is_json(text):
            raise ToolError("holds JSON, which a script edits. Give JSON of the same shape.")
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
    is_open = takes_any_value(select)
    choices = _Choices(select.options)
    chosen = set()
    for item in wanted:
        option = choices.find(item, is_required=not is_open)
        if option is None:
            option = Option(as_text(item), as_text(item), True, False)
            select.options.append(option)
        chosen.add(id(option))
    for option in select.options:
        option.is_selected = id(option) in chosen


def _set_boxes(boxes: Field, namesakes: Field, value: Any) -> None:
    """Check those of some checkboxes or radio buttons that `value` names, and no others."""
    is_radio = boxes[0].kind == "radio"
    options = [Option(box.value, box.label, box.is_checked, box.is_disabled) for box in boxes]
    choices = _Choices(options)
    word = as_text(value).casefold()
    if len(boxes) == 1 and word in _YES + _NO and (word != boxes[0].value or word in _YES):
        chosen = {id(options[0])} if word in _YES else set()
    elif not is_radio and value in (None, "", False) and value != 0:
        chosen = set()
    else:
        wanted = _as_list(value)
        if is_radio and len(wanted) != 1:
            raise ToolError("takes one choice.")
        chosen = {id(choices.find(item, is_required=True)) for item in wanted}
    if is_radio and not chosen and boxes[0].is_checked:
        raise ToolError("is a radio button, which is cleared only by choosing another.")
    if is_radio and chosen:
        for box in namesakes:
            box.is_checked = False
    for box, option in zip(boxes, options):
        if not box.is_disabled:
            box.is_checked = id(option) in chosen


class _Choices:
    """Finds a choice by its value, by its label, or by both as a page shows them."""

    def __init__(self, options: list[Option]) -> None:
        self._options = [option for option in options if not option.is_disabled]
        self._by_value = {option.value: option for option in reversed(self._options)}
        self._by_label: dict[str, list[Option]] = {}
        for option in self._options:
            for words in {option.label, choice_text(option.label, option.value)}:
                self._by_label.setdefault(plain(words), []).append(option)

    def find(self, given: Any, is_required: bool) -> Option | None:
        """Return the one choice that `given` names. Raises ToolError if it is not clear."""
        text = as_text(given)
        if isinstance(given, bool):
            words = _YES if given else _NO[:-1]
            found = [each for each in self._options if each.label.casefold() in words]
            found = found or [each for each in self._options if each.value.casefold() in words]
        else:
            found = self._by_label.get(plain(text), [])
            if text in self._by_value:
                # Where it is one choice's value and another's very label, neither is a safe guess.
                rivals = [each for each in found if text and each.label == text]
                is_own_label = self._by_value[text].label == text
                found = [self._by_value[text], *(() if is_own_label else rivals)]
            else:
                found = [each for each in found if each.label == text] or found
        if len({option.value for option in found}) > 1:
            both = listed(choice_text(option.label, option.value) for option in found)
            raise ToolError(f"has several choices that fit {text!r:.100}. Give one of: {both}.")
        if is_required and not found:
            known = [choice_text(option.label, option.value) for option in self._options]
            raise ToolError(f"has no choice {text!r:.100}.{nearest(text, known)}")
        return found[0] if found else None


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
    return any(form.setting("enctype", each).lower() == "multipart/form-data" for each in buttons)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _offers_only_the_chosen(select: Control) -> bool:
    return all(option.is_selected or not option.value for option in select.options)


def _awaits_a_script(hidden: Control) -> bool:
    """Whether a hidden input is one that a script would fill in, as it does a row's DELETE."""
    if ROW_FIELD.fullmatch(hidden.name) and hidden.name.endswith(("-DELETE", "-ORDER")):
        return True
    return not hidden.value and not _IDENTIFYING_NAME.search(hidden.name)


def _words_before(node: LexborNode) -> list[str]:
    """Return the words just before a control, and those before each of the elements around it."""
    found = []
    current: LexborNode | None = node
    for _ in range(5):
        if current is None or current.tag in ("form", "body", "tr"):
            break
        sibling = current.prev
        while sibling is not None and (sibling.is_comment_node or not text_of(sibling)):
            is_control = sibling.tag in ("input", "select", "textarea")
            sibling = None if is_control else sibling.prev
        if sibling is not None:
            if sibling.is_element_node and sibling.css_first("input, select, textarea"):
                break
            found.append(text_of(sibling))
        current = current.parent
    return found[:2]
