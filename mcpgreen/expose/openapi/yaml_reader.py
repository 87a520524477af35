"""Reads YAML as OpenAPI asks: values by the core schema of YAML 1.2, and every key as text.

PyYAML only parses. Its own loader follows YAML 1.1, where `10:30` is 630 and `on` is true. It is
also several times slower, and has no bound on depth or on what aliases repeat.
"""

from __future__ import annotations

import math
import re
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.document import (
    MAX_DEPTH,
    VALUE_BYTES,
    check_repetition,
    items_at,
    report_repeated_key,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.libraries import require

_MAX_DIGITS = 4300
_WORDS: Json = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{
        sign + word: float(f"{sign}inf")
        for sign in ("", "+", "-")
        for word in (".inf", ".Inf", ".INF")
    },
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:[a-z]+")
_TYPES_BY_TAG: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "timestamp": (str,),
}
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}")
# Only true or false makes sense for these, so YAML 1.1's words for them are no guess.
_KEYWORDS_WITH_BOOLEANS = {
    *("required", "explode", "allowReserved", "deprecated", "nullable", "x-nullable", "readOnly"),
    *("uniqueItems", "additionalProperties", "attribute", "wrapped"),
}
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_KEYWORDS_WITH_VALUES = ("enum", "const", "default")


def read_yaml(data: bytes, label: str) -> Any:
    """Return the one document in `data`. Raises ConfigError, in which it is called `label`."""
    yaml = require("yaml", f"{label} is not JSON. Reading it as YAML", "formats")
    try:
        return _Reader(yaml, data, label).document()
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"{label} is neither JSON nor YAML: {reason:.300}") from None


class _Reader:
    """Makes values of the parser's events."""

    def __init__(self, yaml: Any, data: bytes, label: str) -> None:
        self._yaml = yaml
        self._events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._label = label
        self._file_bytes = len(data)
        # The size so far if every alias were copied, and how much of that the aliases are.
        self._copied_bytes = self._repeated_bytes = 0
        # Each anchor's value and size, or None while it is being read.
        self._anchors: dict[str, tuple[Any, int] | None] = {}
        # The scalars since the last key, as they were written.
        self._texts: list[str] = []

    def document(self) -> Any:
        """Read the stream, which may hold one document or none."""
        documents: list[Any] = []
        for event in self._events:
            if isinstance(event, self._yaml.DocumentStartEvent):
                if documents:
                    raise self._error(event, "a second document")
                documents.append(self._value(next(self._events), 1))
        return documents[0] if documents else None

    def _value(self, event: Any, depth: int, is_key: bool = False) -> Any:
        """Read the value that starts with `event`."""
        if isinstance(event, self._yaml.AliasEvent):
            return self._alias(event)
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise self._error(event, f"the unknown tag {event.tag:.60}")
        start = self._copied_bytes
        self._copied_bytes += VALUE_BYTES
        if event.anchor:
            self._anchors[event.anchor] = None
        if isinstance(event, self._yaml.ScalarEvent):
            self._copied_bytes += len(event.value)
            self._texts.append(event.value)
            value = event.value if is_key else self._scalar(event)
        elif depth > MAX_DEPTH:
            raise self._error(event, f"a value that nests past {MAX_DEPTH} levels")
        elif isinstance(event, self._yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        else:
            value = self._sequence(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._copied_bytes - start
        return value

    def _scalar(self, event: Any) -> Any:
        tag = (event.tag or "").rpartition(":")[2]
        if tag in _TYPES_BY_TAG:
            value = self._plain(event)
            is_no_date = tag == "timestamp" and not _DATE.match(event.value)
            if is_no_date or type(value) not in _TYPES_BY_TAG[tag]:
                raise self._error(event, f"a value that is no !!{tag}")
            return value
        return event.value if tag or event.style else self._plain(event)

    def _plain(self, event: Any) -> Any:
        """Read a scalar as if it had no quotes and no tag."""
        text = event.value
        number = _NUMBER.fullmatch(text)
        if number is None:
            return _WORDS.get(text, text)
        # The time to read a whole number grows with the square of its length.
        if len(text) > _MAX_DIGITS:
            raise self._error(event, f"a number of over {_MAX_DIGITS} digits")
        if number["decimal"]:
            return int(text)
        return int(text, 0) if number["prefixed"] else float(text)

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), self._yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> Json:
        members: Json = {}
        merged: Json = {}
        written: dict[str, list[str]] = {}
        while not isinstance(event := next(self._events), self._yaml.MappingEndEvent):
            key = self._value(event, depth, is_key=True)
            if isinstance(key, (dict, list)):
                raise self._error(event, "a key that is not text")
            self._texts = []
            value = self._value(next(self._events), depth)
            # YAML 1.2 has no merge key, but documents use it, and their tools allow it.
            if key == "<<" and not getattr(event, "style", None):
                for part in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise self._error(event, "a `<<` of something that is not a mapping")
                    merged.update(part)
            else:
                if key in members:
                    report_repeated_key(str(key), self._label)
                is_a_word = key in _KEYWORDS_WITH_BOOLEANS and isinstance(value, str)
                members[str(key)] = _OLD_BOOLEANS.get(value.lower(), value) if is_a_word else value
                if key in _KEYWORDS_WITH_VALUES:
                    written[key] = self._texts.copy()
        self._texts = []
        members = {**merged, **members} if merged else members
        if written and _is_a_schema_of_text(members):
            members.update({key: _as_written(members[key], written[key]) for key in written})
        return members

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias *{event.anchor:.60} before its anchor")
        anchored = self._anchors[event.anchor]
        if anchored is None:
            raise self._error(event, "a value that contains itself")
        value, size = anchored
        self._copied_bytes += size
        self._repeated_bytes += size
        check_repetition(self._repeated_bytes, self._file_bytes, self._label, "aliases")
        return value

    def _error(self, event: Any, what: str) -> ConfigError:
        return ConfigError(f"{self._label} has {what}, on line {event.start_mark.line + 1}.")


def _is_a_schema_of_text(members: Json) -> bool:
    kinds = items_at(members, "type") or [members.get("type")]
    return [kind for kind in kinds if kind not in ("null", None)] == ["string"]


def _as_written(value: Any, texts: list[str]) -> Any:
    """Put back the text of a scalar, or of a list of them: as a number, `1.10` would lose its 0."""
    items = value if isinstance(value, list) else [value]
    if len(items) != len(texts):
        return value
    items = [text if isinstance(item, (int, float)) else item for item, text in zip(items, texts)]
    return items if isinstance(value, list) else items[0]
