"""Finds the form, and the button or the link, that a call of `submit_form` means."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.document import Document, text_of
from mcpgreen.expose.pages.filling import Fields, listed, nearest, plain
from mcpgreen.expose.pages.forms import Control, Form, Forms, label_of
from mcpgreen.expose.pages.formsets import ROW_FIELD, formsets_of

NEEDS_A_SCRIPT = "needs JavaScript, which is not run here"
# With one of these, a script makes another request in place of the link's or the form's own.
_SCRIPTED_REQUEST = re.compile(r"(data-)?(hx|ic)-(post|put|patch|delete)|data-(turbo-)?method")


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
    if button is not None:
        pressed = _find_buttons(candidates, button)
        if not pressed and not values and form_name is None:
            return _find_link(document, forms, button)
        if not pressed:
            raise _no_such_button(forms, button, [])
        fitting = [form for form in fitting if form in pressed]
        candidates = [form for form in candidates if form in pressed]
    if not fitting:
        raise _no_such_fields(candidates, fields, missing, button)
    # Every page may have a form that signs out, and one that searches.
    fitting = [form for form in fitting if is_served(form)] or fitting
    fitting = [form for form in fitting if form.posts()] or fitting
    if len(fitting) > 1:
        described = "; ".join(map(describe, fitting[:10]))
        rest = f"; and {len(fitting) - 10} more" if len(fitting) > 10 else ""
        raise ToolError(f"Several forms fit. Give the number of one as `form`: {described}{rest}.")
    form = fitting[0]
    if button is not None:
        return Choice(form, _only_button(pressed[form], button))
    buttons = form.buttons()
    if buttons and buttons[0].is_disabled:
        raise ToolError(f"The form's first button, {buttons[0].label!r}, is disabled. Name one.")
    return Choice(form, buttons[0] if buttons else None)


def describe(form: Form) -> str:
    """Say enough of a form to tell it from others."""
    names = list(dict.fromkeys(each.name for each in form.controls if each.is_field))
    parts = [*names[:4], *(f'"{each.label:.40}"' for each in form.buttons()[:3])]
    return f"form {form.number} ({', '.join(parts)})"


def is_scripted(attributes: Mapping[str, str | None]) -> bool:
    """Whether an element's attributes have a script send it as something other than a GET."""
    return any(
        _SCRIPTED_REQUEST.fullmatch(name) and (value or "").lower() != "get"
        for name, value in attributes.items()
    )


def _named_forms(forms: list[Form], name: str) -> list[Form]:
    name = name.removeprefix("form ").removeprefix("#")
    found = [form for form in forms if str(form.number) == name] or [
        form for form in forms if name in map(form.attributes.get, ("id", "name", "action"))
    ]
    if not found:
        raise ToolError(
            f"The page has no form {name!r:.100}. It has: {listed(map(describe, forms))}."
        )
    return found


def _missing_keys(form: Form, fields: Fields, values: Mapping[str, Any]) -> list[str]:
    """Return the keys that are no field of a form, nor of a row that it might be given."""
    missing = [key for key in values if not fields.find(key)]
    formsets = formsets_of(form) if missing else {}
    rows = {key: ROW_FIELD.fullmatch(key) for key in missing}
    return [key for key, row in rows.items() if not (row and row[1] in formsets)]


def _find_buttons(forms: list[Form], wanted: str) -> dict[Form, list[Control]]:
    """Return the buttons that fit by their label, or else by their name, or else by their value."""
    tests: list[Callable[[Control], bool]] = [
        lambda each: plain(each.label) == plain(wanted),
        lambda each: wanted in (each.name, f"{each.name}={each.value}"),
        lambda each: wanted in (each.value, each.attributes.get("id")),
    ]
    for fits in tests:
        found = {
            form: [each for each in form.buttons() if fits(each) and not each.is_withheld]
            for form in forms
        }
        if any(found.values()):
            return {form: buttons for form, buttons in found.items() if buttons}
    return {}


def _only_button(buttons: list[Control], wanted: str) -> Control:
    """Return the first of some buttons that all do the same."""
    buttons = [each for each in buttons if not each.is_disabled]
    if not buttons:
        raise ToolError(f"The button {wanted!r:.100} is disabled.")
    effects = {
        (each.name, each.name and each.value, each.attributes.get("formaction")) for each in buttons
    }
    if len(effects) > 1:
        names = listed(f"{each.name}={each.value}" if each.name else each.label for each in buttons)
        raise ToolError(f"Several buttons fit {wanted!r:.100}. Give one of: {names}.")
    return buttons[0]


def _find_link(document: Document, forms: Forms, wanted: str) -> Link:
    """Return the link that has this text, or this address."""
    links = document.body.css("a[href]")
    found = [link for link in links if plain(label_of(link)) == plain(wanted)]
    found = found or [link for link in links if document.locate(link.attrs.sget("href")) == wanted]
    if not found:
        raise _no_such_button(forms, wanted, [text_of(link) for link in links])
    hrefs = [link.attrs.sget("href").strip() for link in found if not is_scripted(link.attributes)]
    hrefs = [href for href in hrefs if href and not href.lower().startswith(("#", "javascript:"))]
    if not hrefs:
        raise ToolError(f"The link {wanted!r:.100} {NEEDS_A_SCRIPT}.")
    addresses = list(dict.fromkeys(map(document.locate, hrefs)))
    if len(addresses) > 1:
        paths = listed(filter(None, addresses))
        raise ToolError(f"Several links say {wanted!r:.100}. Give one's path as `button`: {paths}.")
    return Link(addresses[0])


def _no_such_button(forms: Forms, wanted: str, links: list[str]) -> ToolError:
    for control in forms.controls.values():
        is_for_scripts = control.kind == "button" or (control.kind == "submit" and not control.form)
        if is_for_scripts and plain(wanted) in (plain(control.label), plain(control.name)):
            return ToolError(f"The button {wanted!r:.100} {NEEDS_A_SCRIPT}.")
    known = [each.label for form in forms.forms for each in form.buttons() if not each.is_withheld]
    hint = nearest(wanted, list(filter(None, [*known, *links])))
    return ToolError(f"The page has no button {wanted!r:.100}.{hint}")


def _no_such_fields(
    candidates: list[Form],
    fields: dict[Form, Fields],
    missing: dict[Form, list[str]],
    button: str | None,
) -> ToolError:
    if not candidates:
        return ToolError("The page has no form.")
    best = min(candidates, key=lambda form: (len(missing[form]), -len(fields[form].by_name)))
    key = missing[best][0]
    if any(each.name == key and not each.is_withheld for each in best.controls):
        return ToolError(f"{key!r:.100} is a hidden field or a button, which cannot be filled in.")
    is_elsewhere = any(key not in missing[form] for form in missing)
    if is_elsewhere:
        rest = "the other values" if button is None else f"the button {button!r:.100}"
        return ToolError(f"The field {key!r:.100} is not in one form with {rest}.")
    is_like_any = len(missing[best]) == len({key for keys in missing.values() for key in keys})
    forms = [best, *candidates] if is_like_any else [best]
    known = [each for form in forms for each in fields[form].keys()]  # noqa: SIM118
    return ToolError(f"The page has no field {key!r:.100}.{nearest(key, known)}")
