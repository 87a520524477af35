"""Keeps our own markup apart from a page's words, so that those cannot pose as it.

While a page is written, these marks stand for ours. No page can have one: the parser leaves neither
a NUL nor a lone surrogate in its text.
"""

from __future__ import annotations

import re

LINE_END = "\x00"
BULLET = "\ud800"
# A space that must outlast the collapsing of white space.
KEPT_SPACE = "\ud801"
# The "{" of a field, a button or a form, and the "](" of a link.
OPEN_BRACE = "\ud802"
LINK_MIDDLE = "\ud803"

_BULLETS = re.compile(f"{BULLET}[\\s{LINE_END}{BULLET}]*")
_LIKE_A_FIELD = re.compile(r"""\{(?=[^\s"'{}])""")
_LIKE_OUR_LINE = re.compile(r"\n(?=page:|\[This is )", re.IGNORECASE)
# Alone on a line, these say nothing.
_SIGNS = ["", "()", *"-|/\\:.,*<>\xd7\xb7\xab\xbb\u2022\u2013\u2014\u2039\u203a"]
_SEPARATORS = frozenset([*_SIGNS, *(f"- {sign}" for sign in _SIGNS)])


def link(text: str, address: str) -> str:
    """Return the markup for a link."""
    return f"[{text}{LINK_MIDDLE}{address})"


def braced(text: str) -> str:
    """Return the markup for a field, a button or a form."""
    return f"{OPEN_BRACE}{text}}}"


def verbatim(quoted: str) -> str:
    """Keep a value in quotes just as it is, since the caller may send it back."""
    return quoted.replace("  ", KEPT_SPACE * 2).replace("{", OPEN_BRACE).replace("](", LINK_MIDDLE)


def finished_line(text: str) -> str:
    """Put a backslash in what only looks like a field or a link, and write the real ones out."""
    if "{" in text:
        text = _LIKE_A_FIELD.sub(r"\\{", text)
    text = text.replace("](", "]\\(")
    return text.replace(OPEN_BRACE, "{").replace(LINK_MIDDLE, "](").replace(KEPT_SPACE, " ")


def finished_page(text: str) -> str:
    """Collapse a page's white space, and finish its lines."""
    lines = " ".join(_BULLETS.sub("- ", text).split()).split(LINE_END)
    text = "\n".join([line for line in map(str.strip, lines) if line not in _SEPARATORS])
    return _LIKE_OUR_LINE.sub(r"\n\\", "\n" + finished_line(text))[1:]
