"""Picks out the lines of a page that count a list's records, or lead to the rest of it."""

from __future__ import annotations

import re
from collections.abc import Iterable

_COUNT = re.compile(
    r"\d (of|out of) (about )?\d|\b(count|total|results|records)\W{1,3}\d[\d,]*\W*$"
    r"|\d (results?|records?|rows?|items?|entries|match(es)?)\b",
    re.IGNORECASE,
)
_STEP = r"(next|prev(ious)?|first|last|older|newer|less recent|more recent|more)( page)?"
_PAGING_LINK = re.compile(
    rf"\[\W{{0,6}}{_STEP}\W{{0,6}}\]\("
    r"|\[[\d\W]{1,9}\]\([^)]{0,500}[?&/](p|pg|\w*page(?!size)\w*|(%40|@)?start\w*|offset)[=/]\d",
    re.IGNORECASE,
)
_MAX_COUNT_LENGTH = 80
_MAX_LINE_LENGTH = 3000
_MAX_LINES = 12


def paging_lines(lines: Iterable[str]) -> list[str]:
    """Return such lines, each once. Of very many, return the first and the last few."""
    found = list(dict.fromkeys(filter(_is_paging, lines)))
    del found[_MAX_LINES // 2 : -_MAX_LINES // 2]
    return found


def _is_paging(line: str) -> bool:
    if len(line) > _MAX_LINE_LENGTH:
        return False
    is_short = len(line) <= _MAX_COUNT_LENGTH and not line.startswith("|")
    return bool((is_short and _COUNT.search(line)) or _PAGING_LINK.search(line))
