"""Makes names that every host accepts, for tools and their arguments, and maps calls back.

A name that is accepted already never changes, and each run gives the same names.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

MAX_LENGTH = 64
_DIGEST_LENGTH = 8
# How much of its start a name keeps, however long it is.
KEPT_LENGTH = MAX_LENGTH - _DIGEST_LENGTH - 1

# The protocol allows more than the APIs of OpenAI and Anthropic do.
LEGAL_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
PORTABLE_TOOL_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_LENGTH}}}")
# Anthropic's rule, which is for the top level of a schema only.
PORTABLE_ARGUMENT_NAME = re.compile(rf"[A-Za-z0-9_.-]{{1,{MAX_LENGTH}}}")

# Filters such as `date<` and `date>` differ only in these.
_COMPARISONS = {"<=": "_lte", ">=": "_gte", "!=": "_ne", "<": "_lt", ">": "_gt"}


def with_tool_characters(text: str) -> str:
    """Write a part of a tool's name with no accents, and with `_` for what hosts refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", _without_accents(text))


def portable_tool_names(names: Iterable[str], prefix: str = "") -> dict[str, str]:
    """Map each name to a distinct one that hosts accept. It starts with `prefix`, as that is."""
    wanted = {name: prefix + with_tool_characters(name) for name in names}
    return _distinct(wanted, prefix)


def portable_argument_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct one that hosts accept, such as `ids` for `ids[]`."""
    return _distinct({name: _with_argument_characters(name) for name in names}, "")


def _loses_letters(name: str) -> bool:
    """Whether a name has letters that have no form in ASCII, as those of Chinese have not."""
    return not name.isascii() and any(
        each.isalnum() and not each.isascii() for each in _without_accents(name)
    )


def with_lost_name(name: str, description: str | None) -> str | None:
    """Begin a tool's description with its own name, if the new name cannot tell what that was."""
    return f"{name}: {description or ''}".strip() if _loses_letters(name) else description


def shortened(name: str) -> str:
    """Return a name as it is or, if it is too long, its start and a digest of all of it."""
    return name if len(name) <= MAX_LENGTH else _with_digest(name, name)


def looks_shortened(name: str) -> bool:
    """Whether `shortened` may have made a name."""
    return len(name) == MAX_LENGTH and name[KEPT_LENGTH] == "_"


def with_own_names(arguments: Json, own_names: Mapping[str, str]) -> Json:
    """Return a call's arguments under the tool's own names. Raises ToolError for a repeated one.

    A caller who has read of an argument's own name may use that too.
    """
    for name, own in own_names.items():
        if name in arguments and own in arguments:
            raise ToolError(f"{name!r} and {own!r:.100} are the same argument. Give only {name!r}.")
    return {own_names.get(name, name): value for name, value in arguments.items()}


def _with_argument_characters(name: str) -> str:
    if PORTABLE_ARGUMENT_NAME.fullmatch(name):
        return name
    spelt = _without_accents(name).removesuffix("[]")
    for sign, word in _COMPARISONS.items():
        spelt = spelt.replace(sign, word)
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", spelt)


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    import unicodedata

    letters = unicodedata.normalize("NFKD", text)
    return "".join(each for each in letters if not unicodedata.combining(each))


def _distinct(wanted: dict[str, str], prefix: str) -> dict[str, str]:
    """Add a digest to each wanted name that is empty, too long, or no longer tells what it was."""
    uses = Counter(wanted.values())
    taken = set(uses)
    chosen = {}
    for own, name in wanted.items():
        is_shared = name != prefix + own and uses[name] > 1
        if is_shared or _loses_letters(own) or not 0 < len(name) <= MAX_LENGTH:
            name = _with_digest(name, prefix + own)
            while name in taken:
                name = _with_digest(name, name)
            taken.add(name)
        chosen[own] = name
    return chosen


def _with_digest(name: str, source: str) -> str:
    # Every server imports this module, and few have a name to change.
    import hashlib

    digest = hashlib.sha256(ascii(source).encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{name[:KEPT_LENGTH]}_{digest}"
