"""Says what a table's cell means, if it has an icon and no words."""

from __future__ import annotations

import re

from selectolax.lexbor import LexborNode

from mcpgreen.expose.icon_names import ICON_CLASS, yes_or_no
from mcpgreen.expose.pages.parsing.forms import CONTROLS, label_of

_SPACER = re.compile(r"spacer|blank|pixel|clear|trans|1x1")
_MAX_NAME_LENGTH = 40


def icon_meaning(cell: LexborNode) -> str:
    """Return "yes", "no", the icon's own label, or the name of its file."""
    icons = cell.css("i, span, svg, img") if cell.first_child is not None else ()
    if not icons or cell.css_first(CONTROLS) is not None:
        return ""
    files = [_file_name(each) for each in icons if each.tag == "img"]
    classes = filter(ICON_CLASS.search, (each.attrs.sget("class") for each in icons))
    if answer := yes_or_no([*classes, *files]):
        return answer
    # Any text that it has is a script's or a drawing's.
    label = "" if cell.css_first("script, style") is not None else label_of(cell)
    return label or " ".join(f"(image {each})" for each in files if each)


def _file_name(image: LexborNode) -> str:
    source = image.attrs.sget("src")
    name = source.partition("?")[0].rpartition("/")[2]
    is_telling = not (source.startswith("data:") or _SPACER.match(name))
    return name if is_telling and len(name) <= _MAX_NAME_LENGTH else ""
