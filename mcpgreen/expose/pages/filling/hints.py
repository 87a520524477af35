"""Compares what a caller has named with what a page has, and words the hint for a miss."""

from __future__ import annotations

import difflib
import heapq
from collections.abc import Iterable, Mapping

_MAX_LISTED = 12
# Comparing a name with each of very many would be slow.
_MAX_COMPARED = 2000


def plain(label: str) -> str:
    """Return a label without what may differ when someone repeats it."""
    return " ".join(label.casefold().split()).strip(" :*")


def nearest(given: str, known: list[str] | Mapping[str, str]) -> str:
    """Return a sentence with those of `known` that are most like `given`, or with all of a few.

    A mapping gives, for each text that is compared, the one to show.
    """
    shown = known if isinstance(known, Mapping) else {each: each for each in known}
    if not shown:
        return ""
    by_plain = {plain(text): each for text, each in shown.items()}
    wanted = plain(given[:100])
    # In a long list, only those that begin most like it are compared.
    alike = heapq.nlargest(_MAX_COMPARED, by_plain, key=lambda each: _shared_start(each, wanted))
    close = difflib.get_close_matches(wanted, alike, n=3)
    close += [each for each in by_plain if wanted and wanted in each][:3]
    if close:
        return f" The nearest: {listed(by_plain[each] for each in close)}."
    return f" It has: {listed(shown.values())}."


def listed(items: Iterable[str]) -> str:
    """Join the first few of some names, for a message."""
    unique = list(dict.fromkeys(items))
    rest = f", and {len(unique) - _MAX_LISTED} more" if len(unique) > _MAX_LISTED else ""
    return ", ".join(f"{each:.100}" for each in unique[:_MAX_LISTED]) + rest


def _shared_start(one: str, other: str) -> int:
    """Count the characters with which both texts begin."""
    differing = (index for index, pair in enumerate(zip(one, other)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))
