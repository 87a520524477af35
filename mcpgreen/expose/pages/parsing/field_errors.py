"""Finds the field that an error is about."""

from __future__ import annotations

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.forms import Control, Forms
from mcpgreen.expose.pages.parsing.tree import ancestors

# How far from an error its field may be: elements up, and elements to one side.
_MAX_LEVELS = 4
_MAX_SIBLINGS = 3
# A date and its time are two names for what a person sees as one field.
_MAX_NAMES_IN_A_FIELD = 2


def control_of(error: LexborNode, forms: Forms, comes_first: bool) -> Control | None:
    """Return the field that is tied to an error, or else the one that it stands beside.

    `comes_first` says that errors of this kind are written before their field, and not after it.
    """
    holder = error.parent if error.tag == "li" and error.parent is not None else error
    return _tied_control(holder, forms) or _nearest_control(holder, forms, comes_first)


def control_named_in(text: str, forms: Forms) -> Control | None:
    """Return the field whose label begins a sentence, as in "Name can't be blank"."""
    text = text.casefold().removeprefix("the ")
    named = [
        control
        for control in forms.controls.values()
        if control.label and control.is_field and text.startswith(f"{control.label.casefold()} ")
    ]
    return max(named, key=lambda control: len(control.label), default=None)


def is_marked_invalid(control: Control) -> bool:
    """Whether a field's own attributes say that its value was refused."""
    get = control.attributes.get
    classes = get("class", "")
    return get("aria-invalid") == "true" or "invalid" in classes or "validation-error" in classes


def _tied_control(holder: LexborNode, forms: Forms) -> Control | None:
    """Return the field that names an error by its id, or whose label holds it or is in it."""
    own_id = holder.id
    around = (each for each in ancestors(holder, _MAX_LEVELS) if each.tag == "label")
    label = holder.css_first("label") or next(around, None)
    labelled_id = None if label is None else label.attrs.get("for")
    if not (own_id or labelled_id):
        return None
    for control in forms.controls.values():
        get = control.attributes.get
        described_by = f"{get('aria-describedby', '')} {get('aria-errormessage', '')}".split()
        if own_id in described_by or (labelled_id and labelled_id == get("id")):
            return control
    return None


def _nearest_control(holder: LexborNode, forms: Forms, comes_first: bool) -> Control | None:
    usual_side, other_side = ("next", "prev") if comes_first else ("prev", "next")
    current = holder
    for parent in ancestors(holder, _MAX_LEVELS):
        control = _control_beside(current, usual_side, forms)
        # What stands above all of a form's fields is about the whole form.
        if control is None and parent.tag != "form":
            control = _control_beside(current, other_side, forms)
        if control is not None or parent.tag in ("form", "tr", "main"):
            return control
        current = parent
    return None


def _control_beside(node: LexborNode, side: str, forms: Forms) -> Control | None:
    """Return the nearest field in the few elements on one side of an element."""
    sibling = getattr(node, side)
    looked_at = 0
    while sibling is not None and looked_at < _MAX_SIBLINGS:
        if sibling.is_element_node:
            looked_at += 1
            fields = [each for each in forms.inside(sibling) if each.is_field and each.form]
            if fields:
                is_one_field = len({each.name for each in fields}) <= _MAX_NAMES_IN_A_FIELD
                if not is_one_field or sibling.css_first("form") is not None:
                    return None
                return fields[0] if side == "next" else fields[-1]
        sibling = getattr(sibling, side)
    return None
