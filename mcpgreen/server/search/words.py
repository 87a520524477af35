"""The English that ranking needs: splitting text into words, stemming, and lists of words."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import lru_cache


def _set_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What a tool does, or a query asks to do.
Action = IntEnum("Action", ["LIST", "READ", "CREATE", "UPDATE", "DELETE"])

_VERBS = {
    Action.LIST: "list show find search which what who where when how count browse query filter "
    "look lookup any enumerate",
    Action.READ: "get retrieve read fetch view details detail inspect describe open check see "
    "display download",
    Action.CREATE: "create add new make register post insert write submit record provision place "
    "book reserve allocate assign connect attach upload send raise invite schedule issue start "
    "define setup give grant log file link",
    Action.UPDATE: "update change edit modify rename patch put set mark move correct fix adjust "
    "replace enable disable deactivate activate reassign amend alter increase decrease switch turn "
    "close",
    Action.DELETE: "delete remove destroy drop erase purge revoke discard rid cancel unassign "
    "detach disconnect clear retire decommission wipe unlink",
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
STOP_WORDS = _set_of(
    "a an the all our my me we us i you your it its is are was were be been do does did have "
    "has had there this that these those and or please want need can could would should like "
    "some one up out many much every each another old api two"
)
NEVER_SUBJECTS = PURE_VERBS | PREPOSITIONS | STOP_WORDS
# A query that starts with none of these may start with a verb that we do not know.
KNOWN_OPENINGS = PREPOSITIONS | STOP_WORDS | set(ACTIONS)
DETERMINERS = _set_of("a an the this that my our out")
SYNONYMS = dict.fromkeys(("someone", "somebody", "person", "people"), ("user", "member"))
# These ask for a tool that changes a whole collection.
BULK_WORDS = _set_of("bulk several multiple batch many once")

# A plural acronym ("VLANs"), an acronym, a word with or without a capital, or a number.
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])\d*|[A-Z]?[^\W\dA-Z_]+\d*|\d+")
# Stems are cached, so a longer word counts by its start.
_MAX_WORD_LENGTH = 64
_IRREGULAR_PLURALS = {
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
    return [word[:_MAX_WORD_LENGTH].lower() for word in _WORD.findall(text)]


def first_action(words: list[str]) -> Action | None:
    """Return the action of the first of these words that is a known verb, if any is."""
    return next((ACTIONS[word] for word in words if word in ACTIONS), None)


@lru_cache(16_384)
def stem(word: str) -> str:
    """Return what a word shares with its plural and with its forms as a verb."""
    word = _IRREGULAR_PLURALS.get(word, word)
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "tus", "sis", "lias")):
        word = word[:-1]
    for ending in ("ing", "ed", "e"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            word = word.removesuffix(ending)
            # As in "shipped", but not in "billed".
            is_doubled = ending != "e" and word[-1] == word[-2] and word[-1] not in "lsd"
            return word[:-1] if is_doubled else word
    return word
