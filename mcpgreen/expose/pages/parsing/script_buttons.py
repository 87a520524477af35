"""Finds the links and buttons whose script does no more than send a form.

That is `document.order.submit()` and the like, and ASP.NET's `__doPostBack`, which first fills in
two hidden fields. Any other script is beyond us.
"""

from __future__ import annotations

import re
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import Control, Form, Forms, label_of

# No two runs of spaces meet, or the time would grow with the square of their length.
_WHOLE_SCRIPT = r"\s*(?:javascript:\s*)?{}\s*(?:;\s*)?(?:return false\s*(?:;\s*)?)?"
_STRING = r"""['"]([^'"\\]*)['"]"""
_POSTBACK = re.compile(_WHOLE_SCRIPT.format(rf"__doPostBack\({_STRING},\s*{_STRING}\)"))
_POSTBACK_FIELDS = ("__EVENTTARGET", "__EVENTARGUMENT")
_FORM_IN_SCRIPT = (
    rf"(?:this\.form|document\.(?:forms\.)?(\w+)|document\.forms\[(?:{_STRING}|(\d{{1,4}}))\]"
    rf"|document\.getElementById\({_STRING}\))"
)
_SUBMIT = re.compile(_WHOLE_SCRIPT.format(rf"{_FORM_IN_SCRIPT}\.submit\(\)"))


def script_buttons(document: Document, forms: Forms) -> list[Control]:
    """Return a button for each such element. It adds no entry of its own to its form."""
    by_name = {
        form.attributes.get(key): form for key in ("id", "name") for form in reversed(forms.forms)
    }
    postback_form = next(
        (each.form for each in forms.controls.values() if each.name == _POSTBACK_FIELDS[0]), None
    )
    buttons = []
    for node in document.body.css("a, [type=button]"):
        control = forms.controls.get(node.mem_id)
        script = _script_of(node)
        button = Control(node, "submit", "", {})
        if postback := _POSTBACK.fullmatch(script):
            button.form = postback_form
            button.hidden_values = dict(zip(_POSTBACK_FIELDS, postback.groups()))
        elif submit := _SUBMIT.fullmatch(script):
            button.form = _form_meant(submit, forms, by_name, control)
        if button.form is None:
            continue
        button.label = label_of(node) if control is None else control.label
        button.is_disabled = "disabled" in node.attrs
        button.is_withheld = control is not None and control.is_withheld
        buttons.append(button)
    return buttons


def _script_of(node: LexborNode) -> str:
    attributes = node.attributes
    href = attributes.get("href") or ""
    return attributes.get("onclick") or (unquote(href) if href.startswith("javascript:") else "")


def _form_meant(
    submit: re.Match[str], forms: Forms, by_name: dict[str | None, Form], control: Control | None
) -> Form | None:
    name, quoted_name, index, form_id = submit.groups()
    if index is not None:
        return forms.forms[int(index)] if int(index) < len(forms.forms) else None
    if name or quoted_name or form_id:
        return by_name.get(name or quoted_name or form_id)
    return None if control is None else control.form
