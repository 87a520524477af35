"""Finds the form, and the button or the link, that a call of `submit_form` means."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.filling.fields import Fields
from mcpgreen.expose.pages.filling.hints import listed, nearest, plain
from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import SUBMIT_KINDS, Control, Form, Forms, label_of
from mcpgreen.expose.pages.parsing.formsets import formsets_of, row_of
from mcpgreen.expose.pages.parsing.script_buttons import script_buttons

NEEDS_A_SCRIPT = "needs JavaScript, which is not run here"
# With one of these, a script makes another request in place of the link's or the form's own.
SCRIPTED_REQUEST = re.compile(r"(data-)?(hx|ic)-(post|put|patch|delete)|data-(turbo-)?method")
_DISCARDS = re.compile(r"(?<![a-z])(delete|remove|cancel|discard|destroy)", re.IGNORECASE)
_SAVES = re.compile(r"(?<![a-z])(save|update|apply|submit|ok)(?![a-z])", re.IGNORECASE)
_MAX_DESCRIBED = 10


class Choice(NamedTuple):
    """A form, and the button to press, which is None if it has none."""

    form: Form
    button: Control | None


class Link(NamedTuple):
    """A link to follow. Its address is None if it leaves the site."""

    address: str | None


def choose(
    document: Document,
    forms: Forms,
    values: Mapping[str, Any],
    button: str | None,
    form_name: str | None,
    is_served: Callable[[Form], bool],
) -> Choice | Link:
    """Return the one form that has all the `values` and the `button`. Raises ToolError."""
    candidates = forms.forms if form_name is None else _named_forms(forms.forms, form_name)
    fields = {form: Fields(form) for form in candidates}
    missing = {form: _missing_keys(form, fields[form], values) for form in candidates}
    fitting = [form for form in candidates if not missing[form]]
    # By form, the buttons that the call may mean.
    buttons = {form: form.buttons()[:1] for form in candidates}
    if button is not None:
        buttons = _find_buttons(document, forms, fitting, button)
        buttons = buttons or _find_buttons(document, forms, candidates, button)
        if not buttons and not values and form_name is None:
            return _find_link(document, forms, button)
        if not buttons:
            raise _no_such_button(document, forms, button)
        fitting = [form for form in fitting if form in buttons]
    if not fitting:
        raise _no_such_fields(forms, list(buttons), fields, missing, button)
    # Every page may have a form that signs out, and one that searches.
    fitting = [form for form in fitting if is_served(form)] or fitting
    fitting = [form for form in fitting if form.posts(*buttons[form][:1])] or fitting
    if len(fitting) > 1:
        described = "; ".join(map(describe, fitting[:_MAX_DESCRIBED]))
        if len(fitting) > _MAX_DESCRIBED:
            described += f"; and {len(fitting) - _MAX_DESCRIBED} more"
        raise ToolError(f"Several forms fit. Give the number of one as `form`: {described}.")
    form = fitting[0]
    if button is not None:
        return Choice(form, _only_button(buttons[form], button))
    first = next(iter(buttons[form]), None)
    if first is not None and (first.is_disabled or first.is_withheld):
        raise ToolError("The form's first button is disabled. Name another as `button`.")
    if values and first is not None and _discards(first) and any(map(_saves, form.buttons())):
        raise ToolError(
            f"The form's first button is {shown_label(first)!r:.100}, which may not save the "
            f"values. Name that or another as `button`: {listed(other_buttons(form, first))}."
        )
    return Choice(form, first)


def shown_label(button: Control) -> str:
    """Return the words by which a page shows a button, which also serve to name it."""
    return button.label or button.value or button.name or "Submit"


def other_buttons(form: Form, button: Control) -> list[str]:
    """Return the labels of the buttons that could be pressed in place of one."""
    usable = [each for each in form.buttons() if not (each.is_disabled or each.is_withheld)]
    return [label for label in map(shown_label, usable) if label != shown_label(button)]


def describe(form: Form) -> str:
    """Say enough of a form to tell it from others."""
    shown = [control for control in form.controls if not control.is_withheld]
    names = list(dict.fromkeys(each.name for each in shown if each.is_field))
    labels = [f'"{each.label:.40}"' for each in shown if each.kind in SUBMIT_KINDS]
    parts = [*names[:4], *labels[:3]]
    return f"form {form.number} ({', '.join(parts)})"


def is_scripted(attributes: Mapping[str, str | None]) -> bool:
    """Whether an element's attributes have a script send it as something other than a GET."""
    return any(
        SCRIPTED_REQUEST.fullmatch(name) and (value or "").lower() != "get"
        for name, value in attributes.items()
    )


def _named_forms(forms: list[Form], name: str) -> list[Form]:
    """Return the form that has this number, or else those with this id, name or action."""
    name = name.removeprefix("form ").removeprefix("#")
    numbered = [form for form in forms if str(form.number) == name]
    named = [form for form in forms if name in map(form.attributes.get, ("id", "name", "action"))]
    if not numbered and not named:
        hint = f" It has: {listed(map(describe, forms))}." if forms else ""
        raise ToolError(f"The page has no form {name!r:.100}.{hint}")
    return numbered or named


def _missing_keys(form: Form, fields: Fields, values: Mapping[str, Any]) -> list[str]:
    """Return the keys that are no field of a form, nor of a row that it might be given."""
    missing = [key for key in values if not fields.find(key)]
    formsets = formsets_of(form) if missing else {}
    rows = {key: row_of(key) for key in missing}
    return [key for key, row in rows.items() if not (row and row[0] in formsets)]


def _find_buttons(
    document: Document, forms: Forms, among: list[Form], wanted: str
) -> dict[Form, list[Control]]:
    """Return, by form, the buttons that `wanted` names."""
    buttons = [button for form in among for button in form.buttons()]
    fitting = _fitting_buttons(buttons, wanted)
    if not fitting:
        allowed = set(among)
        buttons = [each for each in script_buttons(document, forms) if each.form in allowed]
        fitting = _fitting_buttons(buttons, wanted)
    found: dict[Form, list[Control]] = {}
    for button in fitting:
        assert button.form is not None
        found.setdefault(button.form, []).append(button)
    return found


def _fitting_buttons(buttons: list[Control], wanted: str) -> list[Control]:
    """Return those that fit by their label, or else by their name, or else by their value or id."""
    buttons = [each for each in buttons if not each.is_withheld]
    words = plain(wanted)
    return (
        [each for each in buttons if plain(shown_label(each)) == words]
        or [each for each in buttons if wanted in (each.name, f"{each.name}={each.value}")]
        or [each for each in buttons if wanted in (each.value, each.attributes.get("id"))]
    )


def _discards(button: Control) -> bool:
    """Whether a button deletes or cancels. Its name may be in English where its label is not."""
    return bool(_DISCARDS.search(f"{button.label} {button.name}"))


def _saves(button: Control) -> bool:
    return bool(_SAVES.search(f"{shown_label(button)} {button.name}")) and not _discards(button)


def _only_button(buttons: list[Control], wanted: str) -> Control:
    """Return the first of some buttons that all do the same."""
    buttons = [each for each in buttons if not each.is_disabled]
    if not buttons:
        raise ToolError(f"The button {wanted!r:.100} is disabled.")
    if len(set(map(_effect, buttons))) == 1:
        return buttons[0]
    names = [f"{each.name}={each.value}" for each in buttons if each.name]
    names += filter(None, (each.attributes.get("id") for each in buttons if not each.name))
    hint = f"Give one of: {listed(names)}" if names else "No name tells them apart"
    raise ToolError(f"Several buttons fit {wanted!r:.100}. {hint}.")


def _effect(button: Control) -> tuple[str | None, ...]:
    """Return all by which pressing one of a form's buttons differs from pressing another."""
    entry = f"{button.name}={button.value}" if button.name else None
    settings = map(button.attributes.get, ("formaction", "formmethod", "onclick"))
    return entry, *settings, *button.hidden_values.values()


def _find_link(document: Document, forms: Forms, wanted: str) -> Link:
    """Return the link that has this text, or this address."""
    links = document.body.css("a[href]")
    words = plain(wanted)
    found = [link for link in links if plain(label_of(link)) == words]
    found = found or [link for link in links if document.locate(link.attrs.sget("href")) == wanted]
    if not found:
        raise _no_such_button(document, forms, wanted)
    hrefs = [link.attrs.sget("href") for link in found if _is_plain_link(link)]
    if not hrefs:
        raise ToolError(f"The link {wanted!r:.100} {NEEDS_A_SCRIPT}.")
    addresses = list(dict.fromkeys(map(document.locate, hrefs)))
    if len(addresses) > 1:
        paths = listed(filter(None, addresses))
        raise ToolError(f"Several links say {wanted!r:.100}. Give one's path as `button`: {paths}.")
    return Link(addresses[0])


def _is_plain_link(link: LexborNode) -> bool:
    """Whether a click on a link is a GET of its address."""
    href = link.attrs.sget("href").strip().lower()
    if not href or href.startswith(("#", "javascript:")):
        return False
    return not is_scripted(link.attributes) and ".submit(" not in link.attrs.sget("onclick")


def _no_such_button(document: Document, forms: Forms, wanted: str) -> ToolError:
    words = plain(wanted)
    for control in forms.controls.values():
        is_for_scripts = control.kind == "button" or (control.kind == "submit" and not control.form)
        if is_for_scripts and words in (plain(control.label), plain(control.name)):
            return ToolError(f"The button {wanted!r:.100} {NEEDS_A_SCRIPT}.")
    links = document.body.css("a[href]")
    for link in links:
        if plain(label_of(link)) == words:
            problem = "takes no `values` or `form`" if _is_plain_link(link) else NEEDS_A_SCRIPT
            return ToolError(f"The link {wanted!r:.100} {problem}.")
    buttons = [each for form in forms.forms for each in form.buttons() if not each.is_withheld]
    if _fitting_buttons(buttons, wanted):
        return ToolError(f"The button {wanted!r:.100} is in another form.")
    # No link is offered, since its text may be one that the page blanks as a secret.
    hint = nearest(wanted, list(map(shown_label, buttons)))
    return ToolError(f"The page has no button or link {wanted!r:.100}.{hint}")


def _no_such_fields(
    forms: Forms,
    candidates: list[Form],
    fields: dict[Form, Fields],
    missing: dict[Form, list[str]],
    button: str | None,
) -> ToolError:
    """Say what is wrong with the first key that the likeliest form lacks."""
    if not candidates:
        needs_a_script = any(control.is_field for control in forms.controls.values())
        hint = f" Sending its fields {NEEDS_A_SCRIPT}." if needs_a_script else ""
        return ToolError(f"The page has no form.{hint}")
    best = min(candidates, key=lambda form: (len(missing[form]), -len(fields[form].by_name)))
    key = missing[best][0]
    if any(key not in keys for keys in missing.values()):
        rest = "the other values" if button is None else f"the button {button!r:.100}"
        return ToolError(f"The field {key!r:.100} is not in one form with {rest}.")
    owners = {
        each.form for each in forms.controls.values() if each.name == key and not each.is_withheld
    }
    if best in owners:
        return ToolError(f"{key!r:.100} is a hidden field or a button, which cannot be filled in.")
    if None in owners:
        return ToolError(f"The field {key!r:.100} is in no form, so sending it {NEEDS_A_SCRIPT}.")
    if owners.difference(missing):
        return ToolError(f"The field {key!r:.100} is in another form.")
    # If the other keys do not single out that form, the key may be meant for any.
    equals = [form for form in candidates if len(missing[form]) == len(missing[best])]
    known = [each for form in [best, *equals] for each in fields[form].names_and_labels()]
    return ToolError(f"The page has no field {key!r:.100}.{nearest(key, known)}")
