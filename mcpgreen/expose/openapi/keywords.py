"""Converts the keywords of an OpenAPI schema that hold no other schema."""

from __future__ import annotations

import contextlib
import itertools
import json
import operator
import re
from collections.abc import Iterator
from typing import Any

from mcpgreen.expose.openapi.document import items_at
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.schema.portability.keywords import (
    TYPE_OF,
    invalid_keywords,
    listed,
    respell_exclusive_bounds,
    standard_types,
)
from mcpgreen.schema.validation.patterns import compile_pattern

# Each with what it measures, and what must hold between that measure and its value.
_BOUNDS = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "minLength": ("string", operator.ge),
    "maxLength": ("string", operator.le),
    "minItems": ("array", operator.ge),
    "maxItems": ("array", operator.le),
}
PLAIN_KEYWORDS = (
    *("description", "title", "format", "const", "enum", "default", "pattern", "type"),
    *("nullable", "x-nullable", *_BOUNDS),
)
_OBJECT_KEYWORDS = ("properties", "patternProperties", "additionalProperties")
# Each item of a default is looked for in an enum, and a model has no use for a longer one.
_MAX_DEFAULT_BYTES = 4000
# As JavaScript and PHP write one. With an anchor inside the slashes, it could match nothing.
_PATTERN_LITERAL = re.compile(r"/(\^.*|.*\$)/([a-z]*)", re.DOTALL)


def is_nullable(node: Json) -> bool:
    """Whether a schema allows null in the way of Swagger 2 or OpenAPI 3.0."""
    return node.get("nullable") is True or node.get("x-nullable") is True


def types_of(node: Json) -> list[str]:
    """Return the JSON types that a schema names or implies, or none if it takes any."""
    kinds = standard_types(node["type"]) if node.get("type") else []
    if not kinds and (node.keys() & _OBJECT_KEYWORDS or items_at(node, "required")):
        kinds = ["object"]
    if not kinds and node.keys() & {"items", "prefixItems"}:
        kinds = ["array"]
    others = [kind for kind in kinds if kind != "null"]
    return [*others, "null"] if "null" in kinds or (kinds and is_nullable(node)) else others


def plain_keywords(node: Json, kinds: list[str]) -> Json:
    """Keep the keywords that tell a model something, if they are sound. `default` comes later."""
    kept: Json = {"type": kinds[0] if len(kinds) == 1 else kinds} if kinds else {}
    description = node.get("description") or node.get("title")
    if description and not isinstance(description, (dict, list)):
        kept["description"] = str(description).strip()
    if isinstance(node.get("format"), str):
        kept["format"] = node["format"]
    given = [node["const"]] if "const" in node else items_at(node, "enum")
    values = values_of_types(given, kinds)
    if any(value is not None for value in values) or (values and not kinds):
        kept["enum"] = [*values, None] if is_nullable(node) and None not in values else values
    bounds = {key: node[key] for key in _BOUNDS if key in node}
    respell_exclusive_bounds(bounds)
    invalid = invalid_keywords(bounds)
    kept.update({key: bounds[key] for key in bounds if key not in invalid})
    pattern = _pattern_of(node)
    return {**kept, "pattern": pattern} if pattern else kept


def values_of_types(values: list[Any], kinds: list[str]) -> list[Any]:
    """Return each value as one of `kinds`, as 1 for "1", less those that can be none of them."""
    found = {}
    for value in values:
        for reading in _readings(value):
            if _has_a_type(reading, kinds):
                found[repr(reading)] = reading
                break
    return list(found.values())


def with_default(schema: Json, default: Any) -> Json:
    """Return a converted schema with `default`, unless that breaks it: a model would send it."""
    if default is None or len(encode(default)) > _MAX_DEFAULT_BYTES:
        return schema
    # One value may stand for a list of it.
    values = [*_readings(default), *([[default]] if default else [])]
    # An enum often lists only the values that change something.
    without_enum = {key: value for key, value in schema.items() if key != "enum"}
    for rules, value in itertools.product((schema, without_enum), values):
        if value is not None and _allows(rules, value):
            return {**schema, "default": value}
    return schema


def _readings(value: Any) -> Iterator[Any]:
    """Yield a value, and then what its author may have meant: its text, or what its text says."""
    yield value
    if isinstance(value, (int, float)):
        yield json.dumps(value)
    # Nothing nested is read, since the document's depth was checked without it.
    elif isinstance(value, str) and value.count("[") + value.count("{") <= 1:
        with contextlib.suppress(ValueError):
            yield decode((value.lower() if value in ("True", "False") else value).encode())


def _has_a_type(value: Any, kinds: list[str]) -> bool:
    kind = TYPE_OF.get(type(value))
    if kind == "integer" or (kind == "number" and value.is_integer()):
        return not kinds or "integer" in kinds or "number" in kinds
    return not kinds or kind in kinds


def _allows(schema: Json, value: Any) -> bool:
    """Whether a value fits a converted schema. No pattern is run, since one may take hours."""
    if not _has_a_type(value, listed(schema.get("type", []))):
        return False
    if "enum" in schema and value not in schema["enum"]:
        return False
    for key, (kind, holds) in _BOUNDS.items():
        if key in schema and _has_a_type(value, [kind]):
            measure = value if kind == "number" else len(value)
            if not holds(measure, schema[key]):
                return False
    if "anyOf" in schema and not any(_allows(branch, value) for branch in schema["anyOf"]):
        return False
    if isinstance(value, list) and "prefixItems" not in schema:
        return all(_allows(schema.get("items", {}), item) for item in value)
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        is_whole = value.keys() >= set(schema.get("required", ()))
        return is_whole and all(_allows(fields.get(name, {}), value[name]) for name in value)
    return True


def _pattern_of(node: Json) -> str:
    """Return a schema's regular expression, if it has one that compiles."""
    pattern = node.get("pattern")
    # A set inside a set only warns, and means something else in other dialects.
    if not isinstance(pattern, str) or "[[" in pattern:
        return ""
    literal = _PATTERN_LITERAL.fullmatch(pattern)
    if literal:
        pattern = literal[1] if set(literal[2]) <= set("gu") else ""
    try:
        compile_pattern(pattern)
    except ValueError:
        return ""
    return pattern
