"""Finds what a site says of the last request: its messages, and the error of each field.

There is no standard for these, so they are known by the words that most sites use in `class`,
`id` and `role`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document, text_of
from mcpgreen.expose.pages.parsing.field_errors import (
    control_named_in,
    control_of,
    is_marked_invalid,
)
from mcpgreen.expose.pages.parsing.forms import SHOWN_CONTROLS, Control, Forms
from mcpgreen.expose.pages.parsing.tree import ancestors, next_with_content

Level = Enum("Level", ["ERROR", "WARNING", "SUCCESS", "INFO"])

_CANDIDATES = (
    "[class]:is([class*=err i], [class*=alert i], [class*=message i], [class*=flash i], "
    "[class*=msg i], [class*=success i], [class*=warning i], [class*=notice i], [class*=invalid], "
    ".info, .notify, .text-danger), "
    "[id]:is([id*=error i], [id*=message i], [id*=flash i], [id*=msg i]), "
    "[role]:is([role=alert], [role=status]), font[color], [style*=red i]"
)
_ERROR_WORD = re.compile(r"\b(error\w*|err|danger|invalid|fail\w*)\b|errors?\b")
_WARNING_WORD = re.compile(r"\bwarn(ing)?s?\b")
_SUCCESS_WORD = re.compile(r"\b(success|ok)\b")
_MESSAGE_WORD = re.compile(
    r"\b(alert|flash(es|ed)?|messages?|messagelist|(status|error|err|ok)?msgs?|notice|errornote)\b"
)
_NOTE_WORD = re.compile(r"\b(info|notify|status)\b")
_BANNER_WORD = re.compile(r"\b(alert|flash|errornote|nonfield|messagelist)\b")
_BETWEEN_WORDS = re.compile("[-_]|(?<=[a-z])(?=[A-Z])")
# A longer name, such as "preview-error-details", is that of some part of the page.
_PLAIN_NAME = re.compile(
    r"(^|\s)([a-z]+[-_]?)?(err(or)?s?|success|warning)([-_]?[a-z]+)?(\s|$)", re.IGNORECASE
)
# These are so named for how they look.
_DECORATION = re.compile(r"\b(btn|button|badge|label|icon|fa|bi|glyphicon|bg|table|progress|tag)\b")
_RED = re.compile(r"(^|(?<!-)color:\s*)((dark)?red|#?ff0000|#?cc0000|#f00|#c00)\b")
_INVISIBLE = re.compile(r"(^|\s)(hidden|hide|d-none|\w-hidden)(\s|$)")
_INVISIBLE_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_NEVER_MESSAGES = frozenset(
    ("a", "body", "button", "form", "i", "img", "input", "option", "select", "table", "textarea")
) | {"html", "tr", "th"}
# In the box around a field that has an error, Bootstrap 2 and 3 give that error these classes.
_HELP_TEXT = ".help-block, .help-inline"
_BLOCKS = ("br", "div", "li", "p", "ul", "ol", "h1", "h2", "h3", "h4", "h5", "h6")
_WORD = re.compile(r"[^\W\d]{2}")
_MAX_LENGTH = 1000
_MAX_LENGTH_OF_ONE = 300
_MAX_MESSAGES = 50
_MAX_LEVELS = 6
_MAX_CANDIDATES = 1000


class Message(NamedTuple):
    """Something that the site says. `control` is the field that an error is about, if any is."""

    level: Level
    text: str
    node: LexborNode
    control: Control | None = None
    # Whether it is marked as a message, and not only coloured or named like one.
    is_certain: bool = True
    # Whether it has no level and is no banner. A page's content may be called a "message" too.
    is_plain: bool = False


class _Marks(NamedTuple):
    """What the words in an element's class, id and role say of it."""

    words: str
    level: Level
    # "message", "flash" and the like.
    is_a_message: bool
    # A message that is about the whole page, and no one field.
    is_a_banner: bool
    # "info" or "status", which much else is called too.
    is_a_note: bool
    # "text-danger" and its like give only a colour.
    is_only_a_colour: bool
    is_decoration: bool


def find_messages(document: Document, forms: Forms) -> list[Message]:
    """Return a page's messages, in its order."""
    found: dict[int, Message] = {}
    nodes = {node.mem_id: node for node in document.body.css(_CANDIDATES)[:_MAX_CANDIDATES]}
    for node in nodes.values():
        if node.tag not in _NEVER_MESSAGES:
            for message in _messages_in(node, forms):
                found.setdefault(message.node.mem_id, message)
    return _doubt_threads(_innermost(found)[:_MAX_MESSAGES])


def is_invisible(node: LexborNode) -> bool:
    """Whether an element's own attributes hide it."""
    attributes = node.attributes
    if "hidden" in attributes or _INVISIBLE.search(attributes.get("class") or ""):
        return True
    return bool(_INVISIBLE_STYLE.search(attributes.get("style") or ""))


def _messages_in(node: LexborNode, forms: Forms) -> list[Message]:
    """Return the messages that an element is, or that it lists."""
    names = _names_of(node)
    marks = _marks_of(names)
    if marks.is_decoration:
        return []
    if node.tag in ("ul", "ol"):
        items = [child for child in node.iter() if child.tag == "li"]
        read = [_read(item, _marks_of(f"{names} {_names_of(item)}"), forms) for item in items]
    elif marks.level is Level.ERROR and node.css_first(SHOWN_CONTROLS) is not None:
        # This is the row or the box around a field that has an error.
        read = [_read(each, marks, forms) for each in node.css(_HELP_TEXT)]
    else:
        message = _read(node, marks, forms)
        return [] if message is None else _by_field(message, forms)
    return [message for message in read if message is not None]


def _names_of(node: LexborNode) -> str:
    get = node.attributes.get
    return f"{get('class') or ''} {get('id') or ''} {get('role') or ''}"[:_MAX_LENGTH_OF_ONE]


@lru_cache(1024)
def _marks_of(names: str) -> _Marks:
    words = _BETWEEN_WORDS.sub(" ", names).lower()
    return _Marks(
        words,
        _level_of(words),
        is_a_message=bool(_MESSAGE_WORD.search(words)),
        is_a_banner=bool(_BANNER_WORD.search(words)),
        is_a_note=bool(_NOTE_WORD.search(words)),
        is_only_a_colour="text" in words.split(),
        is_decoration=bool(_DECORATION.search(words)),
    )


def _read(node: LexborNode, marks: _Marks, forms: Forms) -> Message | None:
    """Return the message that an element is, if it is one."""
    level = marks.level
    is_red = _is_red(node)
    if level is Level.INFO and is_red:
        level = Level.ERROR
    if level is Level.INFO and not (marks.is_a_message or marks.is_a_note):
        return None
    text = _visible_text(node)
    if text is None:
        return None
    is_feedback = "invalid feedback" in marks.words
    control = None
    if level is Level.ERROR and (is_feedback or not marks.is_a_banner):
        # Django writes a list of errors before its field, and most others write theirs after.
        control = control_of(node, forms, comes_first="errorlist" in marks.words)
    if is_feedback and not _is_feedback_shown(marks, control):
        return None
    if control is not None and text.strip(" :*") == control.label.strip(" :*"):
        # It is only the field's label, in the colour of an error.
        return None
    is_certain = _is_certain(node, marks, is_red, control)
    is_plain = level is Level.INFO and not marks.is_a_banner
    return Message(level, text, node, control, is_certain, is_plain)


def _visible_text(node: LexborNode) -> str | None:
    """Return an element's words, unless it is hidden, or is too much to be a message."""
    if node.css_first(f"{SHOWN_CONTROLS}, table") is not None:
        return None
    text = _words_in(node)
    if len(text) > _MAX_LENGTH or not _WORD.search(text):
        return None
    return None if any(map(is_invisible, [node, *ancestors(node, 3)])) else text


def _is_feedback_shown(marks: _Marks, control: Control | None) -> bool:
    """Whether Bootstrap shows an `invalid-feedback`, which a page may hold in readiness."""
    return "d block" in marks.words or (control is not None and is_marked_invalid(control))


def _is_certain(node: LexborNode, marks: _Marks, is_red: bool, control: Control | None) -> bool:
    """Whether an element is marked as a message, and not only coloured or named like one."""
    has_a_level = marks.level is not Level.INFO and not (is_red or marks.is_only_a_colour)
    if control is not None and node.tag != "label":
        return has_a_level or is_marked_invalid(control)
    if marks.is_a_banner:
        return True
    if any(each.tag == "td" for each in [node, *ancestors(node, 2)]):
        return False
    if marks.is_a_message:
        return True
    return has_a_level and bool(_PLAIN_NAME.search(f"{node.attrs.get('class')} {node.id}"))


def _by_field(message: Message, forms: Forms) -> list[Message]:
    """Split a summary of errors into its items, if those begin with the labels of fields."""
    if message.level is not Level.ERROR or message.control is not None:
        return [message]
    items = [(node, _words_in(node)) for node in message.node.css("li")[:_MAX_MESSAGES]]
    parts = [
        message._replace(text=text, node=node, control=control_named_in(text, forms))
        for node, text in items
    ]
    return parts if any(part.control for part in parts) else [message]


def _level_of(words: str) -> Level:
    if _ERROR_WORD.search(words):
        return Level.ERROR
    if _WARNING_WORD.search(words):
        return Level.WARNING
    return Level.SUCCESS if _SUCCESS_WORD.search(words) else Level.INFO


def _is_red(node: LexborNode) -> bool:
    get = node.attributes.get
    return bool(_RED.search((get("color") or get("style") or "").lower()))


def _words_in(node: LexborNode) -> str:
    """Return an element's text, less that of its icon, and of the button which closes it."""
    text = text_of(node)
    if len(text) <= _MAX_LENGTH and node.css_first(", ".join(_BLOCKS)) is not None:
        text = " ".join("".join(_pieces_of(node)).split())
    for closer in node.css("button, [class*=close], [class*=error-icon]"):
        words = text_of(closer)
        text = text.removeprefix(words).removesuffix(words).strip()
    return text


def _pieces_of(node: LexborNode) -> Iterator[str]:
    """Yield an element's texts, and a space wherever a line ends."""
    for each in node.traverse(include_text=True):
        before, parent = each.prev, each.parent
        if each.tag in _BLOCKS or (before is not None and before.tag in _BLOCKS):
            yield " "
        if each.is_text_node and parent is not None and parent.tag not in ("script", "style"):
            yield each.text_content or ""


def _doubt_threads(messages: list[Message]) -> list[Message]:
    """Take it for content, such as a ticket's replies, where other words part alike messages."""
    plain = [each for each in messages if each.is_plain]
    keys = {each.node.mem_id for each in plain}
    # By class, how many unbroken runs of such messages there are.
    runs: Counter[str | None] = Counter()
    for message in plain:
        following = next_with_content(message.node)
        runs[message.node.attrs.get("class")] += following is None or following.mem_id not in keys
    return [
        each._replace(is_certain=False)
        if each.is_plain and runs[each.node.attrs.get("class")] > 1
        else each
        for each in messages
    ]


def _innermost(found: dict[int, Message]) -> list[Message]:
    """Of messages inside one another, keep the inner, with any level that only the outer has."""
    outer = set()
    messages = dict(found)
    for key, message in found.items():
        nodes = ancestors(message.node, _MAX_LEVELS)
        for around in filter(None, (found.get(each.mem_id) for each in nodes)):
            is_short = 2 * len(message.text) < len(around.text) < _MAX_LENGTH_OF_ONE
            # An outer one with no level is a box for several. Any other may have a heading.
            if not message.is_certain or (is_short and around.level is not Level.INFO):
                del messages[key]
                break
            outer.add(around.node.mem_id)
            message = message._replace(is_plain=message.is_plain and around.is_plain)
            if message.level is Level.INFO:
                message = message._replace(level=around.level)
            message = messages[key] = message._replace(control=message.control or around.control)
    return [message for key, message in messages.items() if key not in outer]
