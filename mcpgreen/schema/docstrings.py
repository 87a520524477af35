"""Descriptions and types from Google, NumPy and Sphinx docstrings."""

from __future__ import annotations

import contextlib
import datetime
import inspect
import re
from typing import Any, NamedTuple, Optional, Union

_WORDS: dict[str, Any] = {
    **dict.fromkeys(["str", "string", "unicode", "basestring", "text"], str),
    **dict.fromkeys(["int", "integer", "long"], int),
    **dict.fromkeys(["float", "double", "number"], float),
    **dict.fromkeys(["bool", "boolean"], bool),
    **dict.fromkeys(["list", "sequence", "iterable", "array"], list),
    **dict.fromkeys(["dict", "dictionary", "mapping"], dict),
    "tuple": tuple,
    "set": set,
    "bytes": bytes,
    "none": type(None),
    "date": datetime.date,
    "datetime": datetime.datetime,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
}
_LATE_WORDS = {
    "decimal": ("decimal", "Decimal"),
    "uuid": ("uuid", "UUID"),
    "path": ("pathlib", "Path"),
}
_NOISE = re.compile(r":\w+:|[`~]|,\s*(optional|default\b.*)", re.IGNORECASE)
_GENERIC = re.compile(r"([\w.]+)(?:\[(.*)\]|\((.*)\)|\s+of\s+(.*))")


class Docs(NamedTuple):
    """What a docstring says: of the function, and of each parameter's meaning and type."""

    description: str | None
    meanings: dict[str, str]
    types: dict[str, str]


def read_docstring(text: str | None) -> Docs:
    """Parse a docstring. One that follows no style is all description."""
    text = inspect.cleandoc(text or "")
    if "\n" not in text and not text.startswith(":"):
        return Docs(text or None, {}, {})
    import docstring_parser

    # The parser raises assorted errors on prose that only looks like a section.
    with contextlib.suppress(Exception):
        parsed = docstring_parser.parse(text)
        meanings, types = {}, {}
        for parameter in parsed.params:
            for name in re.findall(r"\w+", parameter.arg_name):
                if parameter.description:
                    meanings[name] = " ".join(parameter.description.split())
                if parameter.type_name:
                    types[name] = parameter.type_name
        gap = "\n\n" if parsed.blank_after_short_description else "\n"
        prose = gap.join(filter(None, [parsed.short_description, parsed.long_description]))
        if parsed.returns is not None and parsed.returns.description:
            prose += f"\n\nReturns: {parsed.returns.description}"
        if parsed.params:
            return Docs(prose.strip() or None, meanings, types)
    return Docs(text, {}, {})


def type_from_words(text: str) -> Any:
    """Read a type as docstrings write it: `list of int`, `str or None`. None if not understood."""
    members = [_one_type(part) for part in _split(_NOISE.sub("", text), r"\||\bor\b")]
    return None if None in members else Union[tuple(members)]


def _one_type(text: str) -> Any:
    generic = _GENERIC.fullmatch(text)
    if generic is None:
        return _word(text)
    inner = [type_from_words(part) for part in _split("".join(generic.groups("")[1:]), ",")]
    if generic[1].lower().endswith(("optional", "union")):
        if None in inner:
            return None
        return Optional[inner[0]] if len(inner) == 1 else Union[tuple(inner)]
    outer = _word(generic[1])
    if None in inner or outer not in (list, set, tuple, dict):
        return outer
    if outer is tuple and len(inner) == 1:
        return outer[inner[0], ...]
    return outer[tuple(inner)] if outer is tuple or len(inner) == 1 + (outer is dict) else outer


def _word(text: str) -> Any:
    word = text.rpartition(".")[2].lower()
    for spelling in (word, word.removesuffix("s")):
        if spelling in _LATE_WORDS:
            module, name = _LATE_WORDS[spelling]
            return getattr(__import__(module), name)
        if spelling in _WORDS:
            return _WORDS[spelling]
    return None


def _split(text: str, separator: str) -> list[str]:
    """Split, but not inside brackets."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(rf"[\[\]()]|{separator}", text):
        if found[0] in "[]()":
            depth += 1 if found[0] in "[(" else -1
        elif depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]
