"""Judges the value of one keyword, and reads the spellings that came before draft 2020-12."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, Callable

from mcpgreen.protocol.codec import Json

DIALECT = "https://json-schema.org/draft/2020-12/schema"
SCALARS = ("string", "integer", "number", "boolean")
# By the name that a programming language has for it too.
_TYPES = {
    **{name: name for name in (*SCALARS, "array", "object", "null")},
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("list", "tuple", "set"), "array"),
    **dict.fromkeys(("dict", "map", "hash"), "object"),
    "bool": "boolean",
    "none": "null",
}
TYPE_OF: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MAX_DESCRIBED_LENGTH = 4000

# The syntax that JavaScript's Unicode mode, Python, Go and Rust all read, and read alike.
_ESCAPE = r"\\(?:[dDwWsSfnrtv^$\\.*+?()\[\]{}|/]|x[0-9A-Fa-f]{2})"
# In a set, Rust reads some doubled signs as operators.
_SET = rf"\[\^?(?:{_ESCAPE}|\\-|(?!--|&&|~~|\|\|)[^\\\[\]])+\]"
_REPEAT = r"(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})(?!\+)"
_TOKEN = rf"{_ESCAPE}|\\[bB]|{_SET}|\(\?:|\((?!\?)|{_REPEAT}|[^\\\[\]{{}}(*+?]"
# A host checks a result by itself, so that pattern never reaches a model's API.
_RESULT_TOKEN = rf"{_TOKEN}|\(\?<?[=!]"


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_names(value: Any) -> bool:
    is_texts = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return is_texts and len(set(value)) == len(value)


def _is_anchor(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", value))


def _is_a(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


HOLD_ONE = ("items", "contains", "not", "if", "then", "else", "propertyNames", "contentSchema")
# Every host takes true or false for these.
HOLD_THE_REST = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
HOLD_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
HOLD_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_TEXTS = "title description format pattern $ref $schema $comment contentMediaType contentEncoding"
_COUNTS = ("Length", "Items", "Contains", "Properties")
_IS_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys((*HOLD_ONE, *HOLD_THE_REST), _is_a(dict, bool)),
    **dict.fromkeys((*HOLD_LIST, "enum"), lambda value: isinstance(value, list) and value != []),
    **dict.fromkeys(HOLD_NAMED, _is_a(dict)),
    **dict.fromkeys(_TEXTS.split(), _is_a(str)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), _is_a(bool)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **{f"{end}{what}": _is_count for end in ("min", "max") for what in _COUNTS},
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "required": _is_names,
    "dependentRequired": lambda rules: (
        isinstance(rules, dict) and all(map(_is_names, rules.values()))
    ),
    "examples": _is_a(list),
    "$anchor": _is_anchor,
    "$id": lambda value: isinstance(value, str) and "#" not in value.removesuffix("#"),
    # Those of drafts 4 and 2019-09 at which a validator of 2020-12 stops.
    **dict.fromkeys(("id", "$recursiveAnchor", "$recursiveRef"), lambda value: False),
}


def invalid_keywords(schema: Json) -> list[str]:
    """Name the keywords whose values draft 2020-12 does not allow. `type` is not judged."""
    return [key for key, value in schema.items() if key in _IS_VALID and not _IS_VALID[key](value)]


def ignores_rules_beside_references(root: Json) -> bool:
    """Whether a schema is of draft 7 or before, in which nothing beside a `$ref` counts."""
    return str(root.get("$schema")).partition("://")[2].startswith("json-schema.org/draft-0")


def listed(value: Any) -> list[Any]:
    """Return the value of a keyword that takes one name or a list of them, as a list."""
    return value if isinstance(value, list) else [value]


def standard_types(given: Any) -> list[str]:
    """Read a `type` as JSON Schema's names. Returns none, which is any type, if one is unknown."""
    names = [_TYPES.get(str(name).lower(), "") for name in listed(given)]
    return [] if "" in names else list(dict.fromkeys(names))


def respell_exclusive_bounds(schema: Json) -> list[str]:
    """Rewrite in place the booleans with which draft 4 makes a bound exclusive, and name them."""
    respelt = []
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
            respelt.append(exclusive)
    return respelt


def respell_old_keywords(schema: Json) -> list[str]:
    """Rewrite in place what drafts 3 to 7 spell otherwise, but for tuples. Names what was wrong."""
    wrong = respell_exclusive_bounds(schema)
    if "required" in schema and not _is_names(schema["required"]):
        given = schema.pop("required")
        names = [name for name in listed(given) if isinstance(name, str)]
        if names:
            schema["required"] = list(dict.fromkeys(names))
        wrong.append("required")
    properties = schema.get("properties")
    for name, field in properties.items() if isinstance(properties, dict) else ():
        is_required = isinstance(field, dict) and field.get("required") is True
        if is_required and name not in schema.get("required", ()):
            schema["required"] = [*schema.get("required", ()), name]
    dependencies = schema.pop("dependencies", None)
    for name, rule in dependencies.items() if isinstance(dependencies, dict) else ():
        key = "dependentRequired" if isinstance(rule, list) else "dependentSchemas"
        if isinstance(schema.setdefault(key, {}), dict):
            schema[key] = {**schema[key], name: rule}
    return wrong


@lru_cache(1024)
def is_portable_pattern(pattern: str, is_for_results: bool) -> bool:
    """Whether every host can compile a regular expression."""
    token = re.compile(_RESULT_TOKEN if is_for_results else _TOKEN)
    position = 0
    while position < len(pattern):
        match = token.match(pattern, position)
        if match is None:
            return False
        position = match.end()
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def with_note(schema: Json, note: str) -> Json:
    """Return `schema`, with some words in brackets at the end of its description."""
    return {**schema, "description": f"{schema.get('description', '')} ({note})".lstrip()}


def with_rules_described(schema: Json, rules: Json) -> Json:
    """Return `schema`, with the rules that it had to leave out written in its description."""
    if not rules:
        return schema
    words = ", ".join(
        f"{key}: {json.dumps(rule, ensure_ascii=False)}" for key, rule in rules.items()
    )
    if len(words) > _MAX_DESCRIBED_LENGTH:
        words = f"{words[:_MAX_DESCRIBED_LENGTH]}..."
    return with_note(schema, words)
