"""Refuses a form that only a script could send rightly.

Sent without it, such a form would lack some values, and the site might store them as empty.
"""

from __future__ import annotations

import html
import re
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import chain, islice

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.browser import Page
from mcpgreen.expose.pages.filling.choosing import (
    NEEDS_A_SCRIPT,
    SCRIPTED_REQUEST,
    is_scripted,
    shown_label,
)
from mcpgreen.expose.pages.filling.hints import listed
from mcpgreen.expose.pages.parsing.forms import (
    BUTTON_KINDS,
    CHECKED_KINDS,
    CONTROLS,
    Control,
    Form,
    attributes_of,
)
from mcpgreen.expose.pages.parsing.scripts import functions_called, strings_in

# The attributes by which a framework hears of a form's sending, or binds a control to its own data.
_ON_SUBMIT = re.compile(r"(@|v-on:|x-on:|wire:|(data-)?ng-)submit|\((ng)?submit\)")
_BINDING = re.compile(
    r"(v-|ng-|x-|wire:|data-ng-)model|\[\(ngmodel\)\]|formcontrolname|([vx]-bind)?:value$"
)
_EMPTY_AT_FIRST = re.compile(r"""\b(\w+)\s*[:=]\s*(?:''|""|false\b|null\b|\[\])""")
_ALWAYS_CANCELS = re.compile(r"(^|;)\s*(return false|\w+\.preventDefault\(\))\s*(;|$)")
_ASSIGNS_A_VALUE = re.compile(r"""\b(\w+)["'\])]*\.(?:value\s*=(?!=)|val\((?!\)))""")
_SETS_A_CONTROL = re.compile(
    r"""\b(\w+)["'\])]*\.(?:(?:value|checked|selectedIndex)\s*=(?!=)|val\((?!\)))"""
)
# A call for what it does, as in setAction('delete'), and not to ask or to check.
_CALL_WITH_A_WORD = re.compile(r"""(?:^|;)\s*(?!confirm|alert)(\w+)\(\s*['"]\w+['"]""")
_ON_CHANGE = ("onchange", "oninput", "onkeyup", "onblur", "onclick")
_MAX_HANDLERS = 20
_ASSIGNS_THE_ACTION = re.compile(r"\.action\s*=(?!=)")
_SELECTS_ALL = re.compile("select_?all", re.IGNORECASE)

_JSON = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[{"'\]])""")
_NOT_A_VALUE = re.compile(r"option|config|setting|i18n|translation|message|locale|url|rule|param")
# An element with no id is taken for a field only if it has one of these.
_VALUE_ATTRIBUTE = re.compile(r"data-((react-)?props|(initial-)?value|initial)")
_ONLY_SHOWS_DATA = re.compile(r"chart|graph|plot|(?<![a-z])map|preview|progress|stats")
_EDITOR = re.compile(r"(editor|quill|wysiwyg)(-container)?(\s|$)")
_HOLDS_TEXT = ("hidden", "textarea")


def require_no_script(page: Page, form: Form, button: Control | None) -> None:
    """Raise ToolError if the form, or any of its values, is a script's to send."""
    handlers = _handlers(form, button)
    functions = functions_called(handlers, form.node.parser)
    script = ";".join([handlers, *functions.values()])
    if _is_sent_by_a_script(form, button) or _ASSIGNS_THE_ACTION.search(script):
        raise ToolError(f"The form {NEEDS_A_SCRIPT}.")
    if not form.posts(button):
        return
    # A function that checks a form may also tidy what was typed, so only hidden fields count.
    # ASP.NET's own, such as __EVENTTARGET, only repeat the name of the button.
    set_fields = _controls_set_by(script, form) if functions else []
    hidden = [e.name for e in set_fields if e.kind == "hidden" and not e.name.startswith("__")]
    name = next(chain(hidden, _ScriptsFields(form, button).names()), None)
    if name is not None:
        raise ToolError(
            f"The field {name!r:.100} {NEEDS_A_SCRIPT}. Sending the form without it could erase "
            "its value, or do something else than was meant."
        )
    if button is not None and _differs_only_by_script(form, button, functions):
        raise ToolError(f"The button {shown_label(button)!r:.100} {NEEDS_A_SCRIPT}.")


def caveat_on_scripts(form: Form, named: list[Control]) -> str:
    """Return a sentence for the result, if to fill in a `named` field would have set another."""
    names = {control.name for control in named}
    handlers = {
        ";".join(filter(None, map(control.attributes.get, _ON_CHANGE))): control
        for control in named
    }
    for handler, control in islice(handlers.items(), _MAX_HANDLERS):
        script = ";".join([handler, *functions_called(handler, form.node.parser).values()])
        others = [each.name for each in _controls_set_by(script, form) if each.name not in names]
        if others:
            return (
                f"In a browser, a script of {control.name!r:.100} may also set {listed(others)}. "
                "It was not run, so check what was stored."
            )
    return ""


def _controls_set_by(script: str, form: Form) -> list[Control]:
    """Return the controls that a script assigns to, or names in a string if it assigns to any."""
    targets = set(_SETS_A_CONTROL.findall(script))
    if not targets:
        return []
    targets.update(each.removeprefix("#") for each in strings_in(script))
    controls = [each for each in form.controls if each.name and each.kind not in BUTTON_KINDS]
    return [
        each for each in controls if {each.name, each.attributes.get("id") or each.name} & targets
    ]


def _differs_only_by_script(form: Form, button: Control, known: Container[str]) -> bool:
    """Whether all that tells a button from another is a function of some other file."""
    call = _CALL_WITH_A_WORD.search(button.attributes.get("onclick", ""))
    if call is None or call[1] in known:
        return False
    alike = [
        each for each in form.buttons() if not each.name and "formaction" not in each.attributes
    ]
    return button in alike and len(set(map(shown_label, alike))) > 1


def _is_sent_by_a_script(form: Form, button: Control | None) -> bool:
    """Whether a script makes some other request in place of the one that the form describes."""
    action = form.setting("action", button).strip()
    if action.lower().startswith("javascript:"):
        return True
    if form.setting("method", button).lower() == "dialog":
        return True
    on_button = {} if button is None else button.attributes
    if form.posts(button):
        # A form with an action of its own is meant to work without its script too.
        on_form = {} if action else form.attributes
        return any(
            SCRIPTED_REQUEST.fullmatch(name) and not _is_the_same_post(name, value, action)
            for name, value in [*on_form.items(), *on_button.items()]
        )
    if is_scripted(form.attributes) or is_scripted(on_button):
        return True
    if action not in ("", "#"):
        return False
    # It has neither a method nor an action, so its author may never have meant it to be sent.
    is_taken_over = any(map(_ON_SUBMIT.match, form.attributes))
    is_cancelled = _ALWAYS_CANCELS.search(form.attributes.get("onsubmit", "")) is not None
    return is_taken_over or is_cancelled or not any(control.name for control in form.controls)


def _is_the_same_post(attribute: str, value: str, action: str) -> bool:
    """Whether an attribute such as `hx-post` only has a script make the form's own request."""
    if attribute.endswith("method"):
        return value.lower() == "post"
    return attribute.endswith("post") and value in ("", action)


def _handlers(form: Form, button: Control | None) -> str:
    """Return the scripts in attributes that run as a form is sent."""
    on_click = "" if button is None else button.attributes.get("onclick", "")
    return f"{on_click};{form.attributes.get('onsubmit', '')}"


class _ScriptsFields:
    """Finds the fields whose controls a script would make, or whose values it would copy in."""

    def __init__(self, form: Form, button: Control | None) -> None:
        self._form = form
        self._handlers = _handlers(form, button)
        self._controls = [each for each in form.controls if each.kind not in BUTTON_KINDS]
        self._by_node = {control.node.mem_id: control for control in self._controls}
        self._by_name_or_id = {
            key: control
            for control in self._controls
            for key in (control.name, control.attributes.get("id"))
            if key and control.name
        }

    def names(self) -> Iterator[str]:
        """Name each such field."""
        yield from self._set_by_handlers()
        yield from self._bound_to_data()
        for node in self._form.node.css("div, [name], [contenteditable]"):
            if node.mem_id not in self._by_node and self._is_a_widget(node):
                yield node.attrs.get("name") or node.id or "an editor"

    def _set_by_handlers(self) -> Iterator[str]:
        for name in _ASSIGNS_A_VALUE.findall(self._handlers):
            control = self._by_name_or_id.get(name)
            if control is not None and control.kind in _HOLDS_TEXT:
                yield control.name
        if _SELECTS_ALL.search(self._handlers):
            # Of two lists side by side, all of one is selected as the form is sent.
            for control in self._controls:
                if control.name and control.kind == "select" and "multiple" in control.attributes:
                    yield control.name

    def _bound_to_data(self) -> Iterator[str]:
        # Beside named fields, a control with no name only works the page, as a filter does.
        has_named_fields = any(control.is_field for control in self._controls)
        checked_names = {control.name for control in self._controls if control.is_checked}
        for control in self._controls:
            binding = next(filter(_BINDING.match, control.attributes), None)
            if binding is None or (has_named_fields and not control.name):
                continue
            if _has_its_value(control, checked_names):
                continue
            if control.attributes[binding].rpartition(".")[2] not in self._empty_variables:
                yield control.name or control.label or control.kind

    def _is_a_widget(self, node: LexborNode) -> bool:
        """Whether an element that is no control holds a value which no control has."""
        attributes = attributes_of(node)
        tag = node.tag or ""
        if "-" in tag and "name" in attributes:
            is_covered = attributes["name"] in self._by_name_or_id or node.css_first(CONTROLS)
            return "icon" not in tag and not is_covered
        if attributes.get("contenteditable", "false") != "false":
            return self._has_text_of_its_own(node)
        if tag != "div":
            return False
        if next(node.iter(), None) is None and not node.text(strip=True):
            return self._is_mount_point(node, attributes)
        if _EDITOR.search(f"{node.id} {attributes.get('class')}"):
            # A script makes it editable, and copies its text to the input beside it.
            has_empty_input = any(not control.value for control in self._inputs_beside(node))
            return (
                has_empty_input and not node.css_first(CONTROLS) and self._has_text_of_its_own(node)
            )
        return False

    def _has_text_of_its_own(self, editor: LexborNode) -> bool:
        words = re.findall(r"\w+", editor.text(separator=" "))
        return not self._words_in_controls.issuperset(words)

    def _is_mount_point(self, node: LexborNode, attributes: dict[str, str]) -> bool:
        """Whether an empty element is where a script will put an editor for the data in it."""
        name = attributes.get("id", "")
        data = {key: value for key, value in attributes.items() if key.startswith("data-")}
        if not data or not (name or any(map(_VALUE_ATTRIBUTE.fullmatch, data))):
            return False
        values = [
            value
            for key, value in data.items()
            if _JSON.match(value) and not _NOT_A_VALUE.search(key)
        ]
        own_input = self._by_name_or_id.get(name) or self._by_name_or_id.get(f"id_{name}")
        if own_input is not None:
            return not own_input.value and any(value.strip(" []{}") for value in values)
        # An editor over an input names it, or stands next to it.
        named = [self._by_name_or_id.get(value.removeprefix("#")) for value in data.values()]
        inputs = [*filter(None, named), *self._inputs_beside(node)]
        if any(_JSON.match(control.value) for control in inputs):
            return False
        if name in self._labelled_ids:
            return bool(values) or not inputs
        purpose = " ".join([name, attributes.get("class", ""), *data]).lower()
        return bool(values) and not _ONLY_SHOWS_DATA.search(purpose)

    def _inputs_beside(self, node: LexborNode) -> Iterator[Control]:
        """Give any hidden input or textarea that is just before or after an element."""
        for direction in ("prev", "next"):
            sibling = getattr(node, direction)
            while sibling is not None and not sibling.is_element_node:
                sibling = getattr(sibling, direction)
            control = None if sibling is None else self._by_node.get(sibling.mem_id)
            if control is not None and control.name and control.kind in _HOLDS_TEXT:
                yield control

    @cached_property
    def _labelled_ids(self) -> set[str | None]:
        return {label.attrs.get("for") or None for label in self._form.node.css("label[for]")}

    @cached_property
    def _words_in_controls(self) -> set[str]:
        text = " ".join(control.value for control in self._controls if control.name)
        return set(re.findall(r"\w+", html.unescape(text)))

    @cached_property
    def _empty_variables(self) -> set[str]:
        """The variables that a page declares in its attributes, and starts with no value."""
        declarations = [
            node.attrs.get("x-data") or node.attrs.get("ng-init") or ""
            for node in self._form.node.parser.css("[x-data], [ng-init]")
        ]
        return set(_EMPTY_AT_FIRST.findall(" ".join(declarations)))


def _has_its_value(control: Control, checked_names: set[str]) -> bool:
    """Whether the site has written a control's value into the page, or never would."""
    if control.kind in CHECKED_KINDS:
        return control.name in checked_names
    if control.kind == "select":
        return control.node.css_first("[selected]") is not None
    return (
        bool(control.value) or "value" in control.attributes or control.kind in ("file", "password")
    )
