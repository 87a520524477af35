"""Shortens a web page to its text, for a route that was written for browsers."""

from __future__ import annotations

import html
import re

MAX_TEXT_LENGTH = 4000
_TAG = re.compile(r"<[a-zA-Z/!][^<>]*>")
_NOT_SHOWN = re.compile(
    r"<!--.*?(-->|\Z)|<(script|style|svg|template)\b.*?(</\2\s*>|\Z)", re.I | re.S
)
_ENDS_A_LINE = re.compile(r"</?(br|div|p|li|tr|h[1-6]|title|dt|option|section)\b[^<>]*>", re.I)
_ENDS_A_CELL = re.compile(r"</t[dh]\s*>", re.I)


def has_markup(body: str, content_type: str) -> bool:
    """Whether a body is markup. Flask labels any string as HTML, be it plain words or JSON."""
    is_data = body.lstrip().startswith(("{", "[", "<?xml"))
    return "html" in content_type and not is_data and _TAG.search(body) is not None


def strip_tags(page: str) -> str:
    """Return the words that a page shows, with a line for each block."""
    page = " ".join(_NOT_SHOWN.sub(" ", page).split())
    page = _ENDS_A_CELL.sub(" | ", _ENDS_A_LINE.sub("\n", page))
    lines = [" ".join(line.split()) for line in html.unescape(_TAG.sub("", page)).splitlines()]
    return "\n".join(filter(None, lines))


def shortened(text: str, method: str) -> tuple[str, list[str]]:
    """Return the start of a page's text, and the notes that say what is missing from it."""
    part = "its text"
    if len(text) > MAX_TEXT_LENGTH:
        part = f"the first {MAX_TEXT_LENGTH:,} of the {len(text):,} characters of its text"
    notes = [
        f"The response is a web page, and this is only {part}, without links or forms. The "
        "server's operator can serve whole pages and their forms with --pages."
    ]
    if method != "GET":
        notes.append("A form that was refused also comes back as a page, so look for errors in it.")
    return text[:MAX_TEXT_LENGTH], notes
