"""Notices a page that a script was to fill in, so that an empty one is not taken for the truth."""

from __future__ import annotations

import re

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import CONTROLS

_PLACES = (
    "#app, #root, #__next, #react-root, app-root, [ng-view], [ui-view], turbo-frame[src], "
    "[hx-get][hx-trigger^=load]"
)
_PLEASE_WAIT = re.compile(
    r"^\W*(loading|please wait)( \w+)?\W*$|(enable|requires?|needs?) javascript",
    re.IGNORECASE | re.MULTILINE,
)
_SOURCE_OF_ROWS = re.compile(r"data-.*(url|ajax|source|src)")
_REQUEST = re.compile(r"ajax|fetch\(|getJSON|XMLHttpRequest", re.IGNORECASE)
# A page with more characters than this has something of its own to say.
_MAX_SHELL_LENGTH = 150
_MAX_TABLES = 10


def script_notices(document: Document) -> list[LexborNode]:
    """Return the elements that only ask for JavaScript."""
    return [
        node
        for node in document.body.css("noscript")
        if "javascript" in node.text().lower() and node.css_first(CONTROLS) is None
    ]


def has_an_empty_place(document: Document) -> bool:
    """Whether a page has the place where a script draws, or a table whose rows one fetches."""
    scripts = document.tree.css("script")
    if not scripts:
        return False
    for place in document.body.css(_PLACES):
        text = place.text(strip=True)
        is_empty = not text or (len(text) < _MAX_SHELL_LENGTH and _PLEASE_WAIT.search(text))
        if is_empty and place.css_first(f"{CONTROLS}, img") is None:
            return True
    tables = [table for table in document.body.css("table") if table.css_first("td") is None]
    return any(_is_filled_by_a_script(table, scripts) for table in tables[:_MAX_TABLES])


def _is_filled_by_a_script(table: LexborNode, scripts: list[LexborNode]) -> bool:
    if any(map(_SOURCE_OF_ROWS.fullmatch, table.attributes)):
        return True
    name = table.id
    codes = (script.text() for script in scripts)
    return bool(name and any(name in code and _REQUEST.search(code) for code in codes))


def is_a_shell(document: Document, text: str, has_notices: bool) -> bool:
    """Whether a page's `text` is no more than what stands there until its scripts have run."""
    if len(text) >= _MAX_SHELL_LENGTH or "{form " in text:
        return False
    if has_notices and all(line.startswith("#") for line in text.splitlines()):
        return True
    is_waiting = not text or bool(_PLEASE_WAIT.search(text))
    has_scripts = "javascript" in text.lower() or document.tree.css_first("script") is not None
    return is_waiting and has_scripts
