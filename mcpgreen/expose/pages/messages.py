"""Finds what a site says of the last request: its messages, and the error of each field.

There is no standard for these, so they are known by the words that most sites use in `class`,
`id` and `role`.
"""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.document import Document
from mcpgreen.expose.pages.forms import Control, Forms

Level = Enum("Level", ["ERROR", "WARNING", "SUCCESS", "INFO"])

_CANDIDATES = (
    "[role=alert], [role=status], [class*=err i], [class*=alert i], [class*=message i], "
    "[class*=flash i], [class*=msg i], [class*=success i], [class*=warning i], [class*=notice i], "
    "[class*=invalid], [class~=info], [class~=notify], [id*=error i], [id*=message i], "
    "[id*=flash i], [id*=msg i], [class~=text-danger], font[color], [style*=red i]"
)
_ERROR_WORD = re.compile(r"\b(error\w*|err|danger|invalid|fail\w*)\b|errors?\b")
_WARNING_WORD = re.compile(r"\bwarn(ing)?s?\b")
_SUCCESS_WORD = re.compile(r"\b(success|ok)\b")
_MESSAGE_WORD = re.compile(
    r"\b(alert|flash(es|ed)?|messages?|messagelist|(status|error|err|ok)?msgs?|notice|errornote)\b"
)
_PLAIN_NAME = re.compile(
    r"(^|\s)([a-z]+[-_]?)?(err(or)?s?|success|warning)([-_]?[a-z]+)?(\s|$)", re.IGNORECASE
)
# These are so named for how they look.
_DECORATION = re.compile(r"\b(btn|button|badge|label|icon|fa|bi|glyphicon|bg|table|progress|tag)\b")
_RED = re.compile(r"(^|color:\s*)(red|#f00|#ff0000|#c00|#cc0000)\b")
_INVISIBLE = re.compile(r"(^|\s)(hidden|hide|d-none|\w-hidden)(\s|$)")
_INVISIBLE_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_NEVER_MESSAGES = frozenset(
    ("a", "body", "button", "form", "i", "img", "input", "option", "select", "table", "textarea")
) | {"html", "tr", "th"}
_MAX_LENGTH = 1000
_MAX_LENGTH_OF_ONE = 300
_MAX_MESSAGES = 50
_MAX_CANDIDATES = 1000


class Message(NamedTuple):
    """Something that the site says. `control` is the field that an error is about, if any is."""

    level: Level
    text: str
    node: LexborNode
    control: Control | None = None
    # Whether it is marked as a message, and not only coloured or named like one.
    is_certain: bool = True


def find_messages(document: Document, forms: Forms) -> list[Message]:
    """Return a page's messages, in its order."""
    found: dict[int, Message] = {}
    nodes = {node.mem_id: node for node in document.body.css(_CANDIDATES)[:_MAX_CANDIDATES]}
    for node in nodes.values():
        marks = _marks_of(node)
        if node.tag in _NEVER_MESSAGES or _DECORATION.search(marks):
            continue
        items = [child for child in node.iter() if child.tag == "li"]
        for each in items if node.tag in ("ul", "ol") else [node]:
            message = _read(each, marks if each is node else f"{marks} {_marks_of(each)}", forms)
            if message is not None:
                found[each.mem_id] = message
    return _innermost(found)[:_MAX_MESSAGES]


def is_invisible(node: LexborNode) -> bool:
    """Whether an element's own attributes hide it."""
    attributes = node.attributes
    if "hidden" in attributes or _INVISIBLE.search(attributes.get("class") or ""):
        return True
    return bool(_INVISIBLE_STYLE.search(attributes.get("style") or ""))


def _marks_of(node: LexborNode) -> str:
    """Return the words in an element's class, id and role, in lower case."""
    get = node.attributes.get
    marks = f"{get('class') or ''} {get('id') or ''} {get('role') or ''}"
    return re.sub("[-_]|(?<=[a-z])(?=[A-Z])", " ", marks).lower()


def _read(node: LexborNode, marks: str, forms: Forms) -> Message | None:
    """Return the message that an element is, if it is one."""
    level = _level_of(marks)
    is_marked = bool(_MESSAGE_WORD.search(marks))
    is_coloured = "text danger" in marks or _is_red(node)
    if level is Level.INFO and is_coloured:
        level = Level.ERROR
    elif level is Level.INFO and not (is_marked or re.search(r"\b(info|notify|status)\b", marks)):
        return None
    # This is the row or the box around a field that has an error.
    if node.css_first("input:not([type=hidden]), select, textarea, table") is not None:
        return None
    text = _words_in(node)
    if len(text) > _MAX_LENGTH or not re.search(r"[^\W\d]{2}", text):
        return None
    around = _ancestors(node)
    if is_invisible(node) or any(map(is_invisible, around[:3])):
        return None
    is_a_banner = re.search(r"\b(alert|flash|errornote|nonfield|messagelist)\b", marks)
    may_be_a_fields = level is Level.ERROR and not (is_a_banner and "feedback" not in marks)
    control = _control_near(node, marks, forms) if may_be_a_fields else None
    if "invalid feedback" in marks and not (control and _is_marked_invalid(control)):
        # Bootstrap writes these beforehand, and shows one only beside a field that is so marked.
        return None
    is_in_a_table = node.tag == "td" or any(each.tag == "td" for each in around[:2])
    is_named = level is not Level.INFO and not (is_coloured or "text" in marks.split())
    # A longer name, such as "preview-error-details", is that of some part of the page.
    is_plainly_named = is_named and bool(_PLAIN_NAME.search(f"{node.attrs.get('class')} {node.id}"))
    is_certain = bool(is_a_banner) or (not is_in_a_table and (is_marked or is_plainly_named))
    if control is not None and node.tag != "label":
        is_certain = is_named
    return Message(level, text, node, control, is_certain)


def _level_of(marks: str) -> Level:
    if _ERROR_WORD.search(marks):
        return Level.ERROR
    if _WARNING_WORD.search(marks):
        return Level.WARNING
    return Level.SUCCESS if _SUCCESS_WORD.search(marks) else Level.INFO


def _is_red(node: LexborNode) -> bool:
    get = node.attributes.get
    return bool(_RED.search((get("color") or get("style") or "").lower()))


def _is_marked_invalid(control: Control) -> bool:
    return "invalid" in control.attributes.get("class", "") or (
        control.attributes.get("aria-invalid") == "true"
    )


def _words_in(node: LexborNode) -> str:
    """Return an element's text, less that of the button which closes it."""
    text = " ".join(node.text().split())
    if node.css_first("li, p, br, div") is not None:
        text = re.sub(r" (?=[.,;:!?”)])|(?<=[“(]) ", "", " ".join(node.text(separator=" ").split()))
    for closer in node.css("button, [class*=close]"):
        words = " ".join(closer.text().split())
        text = text.removeprefix(words).removesuffix(words).strip()
    return text


def _ancestors(node: LexborNode) -> list[LexborNode]:
    """Return the few elements just around an element, the nearest first."""
    found: list[LexborNode] = []
    parent = node.parent
    while parent is not None and parent.tag != "body" and len(found) < 6:
        found.append(parent)
        parent = parent.parent
    return found


def _innermost(found: dict[int, Message]) -> list[Message]:
    """Of messages inside one another, keep the inner, with any level that only the outer has."""
    outer = set()
    messages = dict(found)
    for key, message in found.items():
        for around in filter(None, (found.get(each.mem_id) for each in _ancestors(message.node))):
            is_short = 2 * len(message.text) < len(around.text) < _MAX_LENGTH_OF_ONE
            # An outer one with no level is a box for several. Any other may have a heading.
            if not message.is_certain or (is_short and around.level is not Level.INFO):
                del messages[key]
                break
            outer.add(around.node.mem_id)
            if message.level is Level.INFO:
                message = messages[key] = message._replace(level=around.level)
    return [message for key, message in messages.items() if key not in outer]


def _control_near(node: LexborNode, marks: str, forms: Forms) -> Control | None:
    """Return the field that an error is about: the one that names it, or that it stands beside."""
    holder = node.parent if node.tag == "li" and node.parent is not None else node
    if holder.id:
        for each in forms.controls.values():
            get = each.attributes.get
            if holder.id in f"{get('aria-describedby', '')} {get('aria-errormessage', '')}".split():
                return each
    current = holder
    for parent in _ancestors(holder)[:4]:
        # Django writes a list of errors before its field, and most others write theirs after.
        sides = ("next", "prev") if "errorlist" in marks else ("prev", "next")
        for side in sides:
            control = _control_beside(current, side, forms)
            if control is not None:
                is_above_all = parent.tag == "form" and side != sides[0]
                return None if is_above_all else control
        if parent.tag in ("form", "tr", "main"):
            break
        current = parent
    return None


def _control_beside(node: LexborNode, side: str, forms: Forms) -> Control | None:
    """Return the nearest field in the two or three elements on one side of an element."""
    sibling = getattr(node, side)
    looked_at = 0
    while sibling is not None and looked_at < 3:
        if sibling.is_element_node:
            looked_at += 1
            fields = [
                control for control in forms.inside(sibling) if control.is_field and control.form
            ]
            if fields:
                is_one_field = len({control.name for control in fields}) <= 2
                return fields[0 if side == "next" else -1] if is_one_field else None
        sibling = getattr(sibling, side)
    return None
