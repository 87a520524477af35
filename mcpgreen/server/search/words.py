"""The words of names and requests, and what everyday verbs ask for."""

from __future__ import annotations

import re
from functools import lru_cache


def _set_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


LIST, READ, CREATE, UPDATE, DELETE = "list", "read", "create", "update", "delete"

_VERBS = {
    LIST: "list show find search which what who where when how count browse query filter look "
    "lookup any enumerate",
    READ: "get retrieve read fetch view details detail inspect describe open check see display "
    "download",
    CREATE: "create add new make register post insert write submit record provision place book "
    "reserve allocate assign connect attach upload send raise invite schedule issue start define "
    "setup give grant log file link",
    UPDATE: "update change edit modify rename patch put set mark move correct fix adjust replace "
    "enable disable deactivate activate reassign amend alter increase decrease switch turn close",
    DELETE: "delete remove destroy drop erase purge revoke discard rid cancel unassign detach "
    "disconnect clear retire decommission wipe unlink",
}
ACTIONS = {verb: action for action, verbs in _VERBS.items() for verb in verbs.split()}
# These name an action and nothing else. Another, such as "log" or "place", may be the subject.
PURE_VERBS = _set_of(
    "list show find search which what who where when how get retrieve read fetch create add new "
    "make update edit modify rename patch put delete remove destroy rid partial look lookup "
    "post details detail"
)
# What follows one of these says less about which tool is wanted.
PREPOSITIONS = _set_of("in on at to for from with by about into under within as of")
FILLERS = _set_of(
    "a an the all our my me we us i you your it its is are was were be been do does did have "
    "has had there this that these those and or please want need can could would should like "
    "some one up out many much every each another old api two"
)
DETERMINERS = _set_of("a an the this that my our out")
ALSO_MEANS = dict.fromkeys(("someone", "somebody", "person", "people"), ("user", "member"))
MANY = _set_of("bulk several multiple batch many once")

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])\d*|[A-Z]?[^\W\dA-Z_]+\d*|\d+")
# Stems are cached, so a longer word counts by its start.
_LONGEST_WORD = 64
_IRREGULAR = {
    "people": "person",
    "children": "child",
    "indices": "index",
    "statuses": "status",
    "aliases": "alias",
    "buses": "bus",
    "analyses": "analysis",
}


def split(text: str) -> list[str]:
    """Return the words of prose, of a path, or of a name in any of the usual cases."""
    return [word[:_LONGEST_WORD].lower() for word in _WORD.findall(text)]


@lru_cache(16_384)
def stem(word: str) -> str:
    """Return what a word shares with its plural and with its forms as a verb."""
    word = _IRREGULAR.get(word, word)
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "tus", "sis", "lias")):
        word = word[:-1]
    for ending in ("ing", "ed", "e"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            word = word.removesuffix(ending)
            is_doubled = ending != "e" and word[-1] == word[-2] and word[-1] not in "lsd"
            return word[:-1] if is_doubled else word
    return word
