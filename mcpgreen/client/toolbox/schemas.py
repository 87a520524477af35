"""Fits a tool's JSON Schema to an API, and to its strict mode.

A rule that an API does not take is moved to the description, where the model can read it. The
server still checks the arguments against its own schema.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at, value_at

_COMBINERS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINERS, "not", "enum", "const")
_STRUCTURE = ("type", "properties", "required", "additionalProperties", "items", "anyOf", "oneOf")
_NOT_RULES = ("$schema", "$id", "$comment", "$defs", "definitions", "title", "discriminator")
_DATA = ("enum", "const", "default", "examples")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MAX_DEPTH, _MAX_STEPS = 10, 20_000


class Rules(NamedTuple):
    """What an API's strict mode takes."""

    keywords: tuple[str, ...]
    # Whether an argument must be required, so that null stands for leaving it out.
    requires_all: bool
    most_in_a_tool: Mapping[str, int]
    most_in_a_request: Mapping[str, int]


OPENAI_RULES = Rules(
    (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minItems", "maxItems"),
    ),
    requires_all=True,
    # The last is the limit on one long enum, which is the lower of two.
    most_in_a_tool={"properties": 5000, "enum values": 1000, "enum characters": 15_000},
    most_in_a_request={},
)
ANTHROPIC_RULES = Rules(
    (),
    requires_all=False,
    most_in_a_tool={},
    most_in_a_request={"tools": 20, "optional": 24, "unions": 16},
)


class Budget:
    """What the strict tools of one request have used of an API's limits."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._used: Counter[str] = Counter()

    def take(self, needed: Counter[str]) -> bool:
        """Count a tool, if it fits."""
        total = self._used + needed
        limits = ((needed, self.rules.most_in_a_tool), (total, self.rules.most_in_a_request))
        if any(counts[name] > most for counts, each in limits for name, most in each.items()):
            return False
        self._used = total
        return True


class _NotStrict(Exception):
    """Strict mode cannot express the schema without refusing arguments that the tool takes."""


def as_an_object(schema: Json) -> Json:
    """Return a copy that every API takes: an object at the top, and `items` in each array."""
    top = _merged(schema, schema)
    properties, left_out = dict(object_at(top, "properties")), {}
    for key in _NOT_AT_THE_TOP:
        if key in top:
            rule = left_out[key] = top.pop(key)
            for choice in rule if key in _COMBINERS and isinstance(rule, list) else ():
                properties = {**object_at(_merged(choice, schema), "properties"), **properties}
    top.pop("$schema", None)
    required = top.pop("required", None)
    if isinstance(required, list):
        top["required"] = [name for name in required if isinstance(name, str)]
    fitted: Json = _with_items({**top, "type": "object", "properties": properties})
    return _described(fitted, left_out)


def as_strict(schema: Json, budget: Budget) -> Json | None:
    """Return the schema for strict mode, or None if it cannot be one."""
    needed = Counter(tools=1)
    try:
        strict = _strict(schema, schema, budget.rules, needed, 0)
    except (_NotStrict, TypeError, AttributeError):
        # A malformed schema is left to the server to judge.
        return None
    return strict if budget.take(needed) else None


def without_nulls(value: Any, schema: Json, root: Json | None = None) -> Any:
    """Remove each null that stands for an optional argument left out, at any depth."""
    root = root or schema
    choices = _choices(schema, root)
    if isinstance(value, list):
        items = {"anyOf": [each["items"] for each in choices if "items" in each]}
        return [without_nulls(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    # Strict mode has the model give every property of the choice that it made.
    possible = [each for each in choices if object_at(each, "properties").keys() >= value.keys()]
    fitting = [each for each in possible if _has_its_tags(value, each, root)] or possible
    chosen = min(fitting, key=lambda each: len(object_at(each, "properties")), default={})
    properties, required = object_at(chosen, "properties"), chosen.get("required") or ()
    return {
        name: without_nulls(item, properties.get(name, {}), root)
        for name, item in value.items()
        if item is not None or name in required or _takes_null(properties.get(name, {}), root)
    }


def _has_its_tags(value: Json, choice: Json, root: Json) -> bool:
    """Whether a value fits each `const` and `enum` by which a union's choice is told apart."""
    for name, item in value.items():
        rules = _merged(choice["properties"][name], root)
        allowed = [rules["const"]] if "const" in rules else rules.get("enum")
        if item is not None and isinstance(allowed, list) and item not in allowed:
            return False
    return True


def _strict(given: Any, root: Json, rules: Rules, needed: Counter[str], depth: int) -> Json:
    needed["steps"] += 1
    # Only a schema that refers to itself goes on for ever.
    if depth > _MAX_DEPTH or needed["steps"] > _MAX_STEPS:
        raise _NotStrict
    schema = _merged(given, root)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if {"allOf", "$ref", "prefixItems", "patternProperties"} & schema.keys():
        raise _NotStrict
    keeps = ["description", "enum", *rules.keywords]
    if schema.get("format") in _FORMATS:
        keeps.append("format")
    strict = {key: rule for key, rule in schema.items() if key in keeps}
    left_out = {
        key: rule
        for key, rule in schema.items()
        if key not in (*keeps, *_STRUCTURE, *_NOT_RULES) and not key.startswith("x-")
    }
    kinds = _types(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        if "properties" in schema:
            raise _NotStrict
        shared = {"type": schema["type"]} if "type" in schema else {}
        strict["anyOf"] = [
            _strict({**shared, **_merged(each, root)}, root, rules, needed, depth + 1)
            for each in choices
        ]
        needed["unions"] += 1
        return _described(strict, left_out)
    if not kinds or any(isinstance(each, (dict, list)) for each in schema.get("enum", ())):
        raise _NotStrict
    strict["type"] = kinds[0] if len(kinds) == 1 else kinds
    needed["unions"] += len(kinds) > 1
    needed["enum values"] += len(schema.get("enum", ()))
    needed["enum characters"] += sum(len(str(each)) for each in schema.get("enum", ()))
    if "array" in kinds:
        strict["items"] = _strict(schema.get("items"), root, rules, needed, depth + 1)
    if "object" in kinds:
        strict.update(_strict_object(schema, root, rules, needed, depth))
    return _described(strict, left_out)


def _strict_object(
    schema: Json, root: Json, rules: Rules, needed: Counter[str], depth: int
) -> Json:
    given, required = object_at(schema, "properties"), schema.get("required") or []
    others = schema.get("additionalProperties")
    # An inner object with no properties is a free-form one.
    if others not in (None, False) or (depth and not given and others is None):
        raise _NotStrict
    if not set(required) <= given.keys():
        raise _NotStrict
    properties = {}
    for name, each in given.items():
        strict = properties[name] = _strict(each, root, rules, needed, depth + 1)
        needed.update(properties=1, optional=name not in required)
        if rules.requires_all and name not in required and not _takes_null(each, root):
            words = {"description": strict.pop("description")} if "description" in strict else {}
            choices = strict.get("anyOf", [strict])
            properties[name] = {"anyOf": [*choices, {"type": "null"}], **words}
    names = list(properties) if rules.requires_all else list(required)
    return {"properties": properties, "required": names, "additionalProperties": False}


def _merged(schema: Any, root: Json) -> Json:
    """Return a copy in which a `$ref`, or an `allOf` of one, is replaced by what it stands for."""
    merged = dict(schema) if isinstance(schema, dict) else {}
    for _ in range(_MAX_DEPTH):
        parts, reference = merged.get("allOf"), merged.get("$ref")
        if isinstance(reference, str) and reference.startswith("#"):
            steps = unquote(reference).split("/")[1:]
            key, inner = "$ref", value_at(root, tuple(_unescaped(step) for step in steps))
        elif isinstance(parts, list) and len(parts) == 1:
            key, inner = "allOf", parts[0]
        else:
            break
        if not isinstance(inner, dict) or ("properties" in inner and "properties" in merged):
            break
        del merged[key]
        merged = {**inner, **merged}
    return merged


def _unescaped(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def _choices(schema: Any, root: Json, depth: int = 0) -> list[Json]:
    merged = _merged(schema, root)
    choices = merged.get("anyOf") or merged.get("oneOf")
    if not isinstance(choices, list) or depth > _MAX_DEPTH:
        return [merged]
    found = [each for choice in choices for each in _choices(choice, root, depth + 1)]
    if depth == 0 and "properties" in merged:
        # As at the top, where the choices' properties were gathered into one object.
        gathered = {
            k: v for each in [*found, merged] for k, v in object_at(each, "properties").items()
        }
        return [{**merged, "properties": gathered}]
    return found


def _types(schema: Json) -> list[str]:
    given = schema.get("type", "object" if "properties" in schema else None)
    if given is None:
        return list(dict.fromkeys(_TYPES.get(type(each), "") for each in schema.get("enum", ())))
    return [given] if isinstance(given, str) else list(given)


def _takes_null(schema: Any, root: Json) -> bool:
    return any(
        "null" in _types(each) and None in each.get("enum", [None])
        for each in _choices(schema, root)
    )


def _with_items(value: Any, holds_names: bool = False) -> Any:
    """Give each array `items`. With `holds_names`, the value's keys are names, not keywords."""
    if isinstance(value, list):
        return list(map(_with_items, value))
    if not isinstance(value, dict):
        return value
    if holds_names:
        return {name: _with_items(each) for name, each in value.items()}
    schema = {
        key: rule if key in _DATA else _with_items(rule, key in _NAMED)
        for key, rule in value.items()
    }
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        schema.setdefault("items", {})
    return schema


def _described(schema: Json, rules: Json) -> Json:
    if not rules:
        return schema
    words = ", ".join(
        f"{key}: {json.dumps(rule, ensure_ascii=False)}" for key, rule in rules.items()
    )
    return {**schema, "description": f"{schema.get('description', '')} ({words})".lstrip()}
