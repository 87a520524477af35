"""Reads descriptions and types from docstrings in the Google, NumPy and Sphinx styles."""

from __future__ import annotations

import contextlib
import datetime
import inspect
import re
from typing import Any, NamedTuple, Optional, Union

# The type that each word names in a docstring.
_WORDS: dict[str, Any] = {
    **dict.fromkeys(["str", "string", "unicode", "basestring", "text", "path"], str),
    **dict.fromkeys(["int", "integer", "long"], int),
    **dict.fromkeys(["float", "double"], float),
    "number": Union[int, float],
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
# These are imported only if a docstring names them. Each key is also the name of the module.
_LAZY_WORDS = {"decimal": "Decimal", "uuid": "UUID"}
# Sphinx's markup, and remarks such as ", optional".
_NOT_THE_TYPE = re.compile(r":\w+:|[`~]|,\s*(optional|default\b.*)", re.IGNORECASE)
_INDENTED = r"(?:\n*[ \t]+.*\n)*"
# The section that lists the arguments: in Google's style, in Sphinx's, and in NumPy's.
_ARGUMENT_SECTION = re.compile(
    rf"^(?:Args|Arguments|Parameters|Params): *\n{_INDENTED}"
    rf"|^[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n{_INDENTED}"
    rf"|^(?:Other )?Parameters *\n-+ *\n(?:\n*[\w*]+(?:, *[\w*]+)*"
    rf"(?: +:.*|:.*(?=\n[ \t]))?\n(?!-){_INDENTED})*",
    re.MULTILINE,
)
# `list[int]`, `list(int)` or `list of int`.
_GENERIC = re.compile(r"([\w.]+)(?:\[(.*)\]|\((.*)\)|\s+of\s+(.*))")


class Docstring(NamedTuple):
    """What a docstring says of its function, and of each parameter by name."""

    description: str | None
    parameter_descriptions: dict[str, str]
    parameter_types: dict[str, str]


def read_docstring(text: str | None) -> Docstring:
    """Parse a docstring. One that follows no style is all description."""
    text = text or ""
    # `cleandoc` would take the indentation from a section that starts on the first line.
    text = text.strip() if re.match(r"\w+: *\n", text) else inspect.cleandoc(text)
    if not _ARGUMENT_SECTION.search(text + "\n"):
        return Docstring(text or None, {}, {})
    import docstring_parser

    arguments = "".join(found[0] for found in _ARGUMENT_SECTION.finditer(text + "\n"))
    # All the other sections stay in the description, since they may hold warnings for the model.
    prose = re.sub(r"\n{3,}", "\n\n", _ARGUMENT_SECTION.sub("", text + "\n")).strip()
    descriptions = {}
    types = {}
    # The parser raises assorted errors on prose that only looks like a section.
    with contextlib.suppress(Exception):
        for parameter in docstring_parser.parse(f"Summary.\n\n{arguments}").params:
            for name in re.findall(r"\w+", parameter.arg_name):
                if parameter.description:
                    descriptions[name] = " ".join(parameter.description.split())
                if parameter.type_name:
                    types[name] = parameter.type_name
    description = prose if descriptions or types else text
    return Docstring(description or None, descriptions, types)


def type_from_words(text: str, commas: bool = False) -> Any:
    """Read a type as docstrings write it: `list of int`, `str or None`. None if not understood.

    With `commas`, `date, int or float` is a union too.
    """
    separator = r"\||,?\s*\bor\b|," if commas else r"\||\bor\b"
    members = [_one_type(part) for part in _split(_NOT_THE_TYPE.sub("", text), separator)]
    return None if None in members else Union[tuple(members)]


def _one_type(text: str) -> Any:
    """Read one member of a union, such as `list of int`. None if it is not understood."""
    generic = _GENERIC.fullmatch(text)
    if generic is None:
        return _type_of_word(text)
    inner = [type_from_words(part) for part in _split("".join(generic.groups("")[1:]), ",")]
    if generic[1].lower().endswith(("optional", "union")):
        if None in inner:
            return None
        return Optional[inner[0]] if len(inner) == 1 else Union[tuple(inner)]
    outer = _type_of_word(generic[1])
    if None in inner or outer not in (list, set, tuple, dict):
        return outer
    if outer is tuple and len(inner) == 1:
        return outer[inner[0], ...]
    arity = 2 if outer is dict else 1
    return outer[tuple(inner)] if outer is tuple or len(inner) == arity else outer


def _type_of_word(text: str) -> Any:
    if text.rpartition(".")[2] == "Path":
        return __import__("pathlib").Path
    word = text.rpartition(".")[2].lower()
    for spelling in (word, word.removesuffix("s")):
        if spelling in _LAZY_WORDS:
            return getattr(__import__(spelling), _LAZY_WORDS[spelling])
        if spelling in _WORDS:
            return _WORDS[spelling]
    return None


def _split(text: str, separator: str) -> list[str]:
    """Split `text` at the pattern `separator`, but not inside brackets."""
    parts = []
    depth = start = 0
    for found in re.finditer(rf"[\[\]()]|{separator}", text):
        if found[0] in "[]()":
            depth += 1 if found[0] in "[(" else -1
        elif depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]
