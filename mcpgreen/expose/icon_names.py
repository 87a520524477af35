"""Reads the name of an icon, of its class or of its file, where that means yes or no."""

from __future__ import annotations

import re
from collections.abc import Iterable

ICON_CLASS = re.compile(r"icon|\b(fa|bi|mdi)\b")
_NO = re.compile(
    r"\b(times|x|xmark|cross|no|not|false|minus|ban|remove|close|cancel|off|unchecked)\b"
    r"(?!-(wrap|print|margin))"
)
_YES = re.compile(r"\b(check|checked|checkmark|ok|yes|tick|true|success)\b")


def yes_or_no(names: Iterable[str]) -> str:
    """Return "yes" or "no" by the first name that says either, or else ""."""
    for name in names:
        words = name.replace("_", " ").lower()
        if _NO.search(words):
            return "no"
        if _YES.search(words):
            # Material calls an empty box check_box_outline_blank.
            return "no" if "outline blank" in words else "yes"
    return ""
