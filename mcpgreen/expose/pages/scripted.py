"""Refuses a form that only a script could send rightly.

Sent without it, such a form would lack some values, and the site might store them as empty.
"""

from __future__ import annotations

import re

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browser import Page
from mcpgreen.expose.pages.choosing import NEEDS_A_SCRIPT, is_scripted
from mcpgreen.expose.pages.forms import BUTTON_KINDS, CONTROLS, Control, Form

# The attributes by which a framework binds a control to its own data.
_BINDING = re.compile(r"(v-|ng-|x-|wire:|data-ng-)model|\[\(ngmodel\)\]|formcontrolname")
_HOLDS_DATA = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[{"'\]])""")


def require_no_script(page: Page, form: Form, button: Control | None) -> None:
    """Raise ToolError if the form, or any of its values, is a script's to send."""
    action = form.setting("action", button).strip().lower()
    is_dialog = form.setting("method", button).lower() == "dialog"
    is_taken_over = is_scripted(form.attributes) and not form.posts(button)
    # With no method and no name, there is nothing that a browser would send.
    is_empty = not any(control.name for control in form.controls) and not action
    has_own_request = button is not None and is_scripted(button.attributes)
    if action.startswith("javascript:") or is_dialog or is_taken_over or has_own_request:
        raise ToolError(f"The form {NEEDS_A_SCRIPT}.")
    if is_empty and not form.posts(button):
        raise ToolError(f"The form {NEEDS_A_SCRIPT}.")
    name = _field_of_a_script(page, form) if form.posts(button) else None
    if name is not None:
        raise ToolError(
            f"The field {name!r:.100} {NEEDS_A_SCRIPT}. Sending the form without it could erase "
            "its value."
        )


def _field_of_a_script(page: Page, form: Form) -> str | None:
    """Name a field whose controls a script would make, or whose value it would copy in."""
    for control in form.controls:
        is_bound = any(map(_BINDING.match, control.attributes)) and control.kind not in BUTTON_KINDS
        has_a_value = control.value or control.is_checked or control.options
        if is_bound and not has_a_value and control.kind not in ("file", "password"):
            return control.name or control.label or control.kind
    names = {control.name for control in form.controls}
    ids = {control.attributes.get("id") for control in form.controls}
    labelled = {label.attrs.get("for") for label in form.node.css("label[for]")}
    has_empty_target = any(
        control.kind in ("hidden", "textarea") and control.name and not control.value
        for control in form.controls
    )
    for node in form.node.css("[id], [name], [contenteditable]"):
        tag = node.tag or ""
        if tag in ("form", "script", "template", "a") or node.css_first(CONTROLS) is not None:
            continue
        name = node.attrs.get("name") or node.id or ""
        if "contenteditable" in node.attrs:
            # Its text is copied into an input as the form is sent.
            if has_empty_target and node.text(strip=True):
                return name or "an editor"
        elif name in names or f"id_{name}" in ids or node.text(strip=True):
            continue
        elif ("-" in tag and "name" in node.attrs) or _is_mount_point(node, name in labelled):
            return name
    return None


def _is_mount_point(node: LexborNode, is_labelled: bool) -> bool:
    """Whether an empty element is where a script will put an editor for the data that it holds."""
    if node.tag != "div" or next(node.iter(), None) is not None:
        return False
    data = [value or "" for name, value in node.attributes.items() if name.startswith("data-")]
    return any(map(_HOLDS_DATA.match, data)) or (is_labelled and bool(data))
