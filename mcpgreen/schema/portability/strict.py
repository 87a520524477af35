"""Fits a portable input schema to the strict mode of a model's API.

A rule that an API does not take is moved to the description, where the model can read it. The
server still checks the arguments against its own schema.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import as_list, drop_none, object_at
from mcpgreen.schema.portability.keywords import TYPE_OF, with_rules_described
from mcpgreen.schema.portability.top_level import resolved

_STRUCTURE = ("type", "properties", "required", "additionalProperties", "items", "anyOf", "oneOf")
_ANNOTATIONS = ("$schema", "$id", "$comment", "$defs", "definitions", "title", "discriminator")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_MAX_DEPTH = 10
_MAX_STEPS = 20_000


class StrictRules(NamedTuple):
    """What an API's strict mode takes."""

    # The constraints that it enforces, besides `enum` and `format`.
    keywords: tuple[str, ...]
    # Whether an argument must be required, so that null stands for leaving it out.
    requires_all: bool
    # Limits on what `_strict` counts, such as "properties".
    tool_limits: Mapping[str, int]
    request_limits: Mapping[str, int]


OPENAI_RULES = StrictRules(
    (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minItems", "maxItems"),
    ),
    requires_all=True,
    # The last is the limit on one long enum, which is the lower of two.
    tool_limits={"properties": 5000, "enum values": 1000, "enum characters": 15_000},
    request_limits={},
)
ANTHROPIC_RULES = StrictRules(
    (),
    requires_all=False,
    tool_limits={},
    request_limits={"tools": 20, "optional": 24, "unions": 16},
)


class _NotStrict(Exception):
    """Strict mode cannot express the schema without refusing arguments that the tool takes."""


def as_strict(schema: Json, rules: StrictRules, used: Counter[str]) -> Json | None:
    """Return the schema for strict mode, or None if it cannot be one, or is past a limit.

    `used` counts what the request's strict tools take of the API's limits. This one is added.
    """
    needed = Counter(tools=1)
    try:
        strict = _strict(schema, schema, rules, needed, 0)
    except (_NotStrict, TypeError, AttributeError):
        # A malformed schema is left to the server to judge.
        return None
    if not (_within(needed, rules.tool_limits) and _within(used + needed, rules.request_limits)):
        return None
    used.update(needed)
    return strict


def without_nulls(value: Any, schema: Json, root: Json) -> Any:
    """Remove each null that stands for an optional argument left out, at any depth.

    `schema` is `root` or a part of it, and `root` is one that `as_strict` has accepted.
    """
    choices = _choices(schema, root)
    if isinstance(value, list):
        items = {"anyOf": [each["items"] for each in choices if "items" in each]}
        return [without_nulls(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    # Strict mode has the model give every property of the choice that it made.
    possible = [each for each in choices if object_at(each, "properties").keys() >= value.keys()]
    fitting = [each for each in possible if _matches_tags(value, each, root)] or possible
    chosen = min(fitting, key=lambda each: len(object_at(each, "properties")), default={})
    properties, required = object_at(chosen, "properties"), chosen.get("required") or ()
    return {
        name: without_nulls(item, properties.get(name, {}), root)
        for name, item in value.items()
        if item is not None or name in required or _takes_null(properties.get(name, {}), root)
    }


def _within(counts: Counter[str], limits: Mapping[str, int]) -> bool:
    return all(counts[name] <= limit for name, limit in limits.items())


def _matches_tags(value: Json, choice: Json, root: Json) -> bool:
    """Whether a value fits each `const` and `enum` by which a union's choice is told apart."""
    for name, item in value.items():
        rules = resolved(choice["properties"][name], root)
        allowed = [rules["const"]] if "const" in rules else rules.get("enum")
        if item is not None and isinstance(allowed, list) and item not in allowed:
            return False
    return True


def _strict(given: Any, root: Json, rules: StrictRules, needed: Counter[str], depth: int) -> Json:
    """Convert one part of `root` for strict mode, counting in `needed` what the API limits."""
    needed["steps"] += 1
    # Only a schema that refers to itself goes on for ever.
    if depth > _MAX_DEPTH or needed["steps"] > _MAX_STEPS:
        raise _NotStrict
    schema = resolved(given, root)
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
        if key not in (*keeps, *_STRUCTURE, *_ANNOTATIONS) and not key.startswith("x-")
    }
    kinds = _types(schema)
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices:
        if "properties" in schema:
            raise _NotStrict
        shared = {"type": schema["type"]} if "type" in schema else {}
        strict["anyOf"] = [
            _strict({**shared, **resolved(each, root)}, root, rules, needed, depth + 1)
            for each in choices
        ]
        needed["unions"] += 1
        return with_rules_described(strict, left_out)
    if not kinds or any(isinstance(each, (dict, list)) for each in schema.get("enum", ())):
        raise _NotStrict
    strict["type"] = kinds[0] if len(kinds) == 1 else kinds
    if len(kinds) > 1:
        needed["unions"] += 1
    needed["enum values"] += len(schema.get("enum", ()))
    needed["enum characters"] += sum(len(str(each)) for each in schema.get("enum", ()))
    if "array" in kinds:
        strict["items"] = _strict(schema.get("items"), root, rules, needed, depth + 1)
    if "object" in kinds:
        strict.update(_strict_object(schema, root, rules, needed, depth))
    return with_rules_described(strict, left_out)


def _strict_object(
    schema: Json, root: Json, rules: StrictRules, needed: Counter[str], depth: int
) -> Json:
    """Return the keywords of a strict object: its properties, and no others."""
    given = object_at(schema, "properties")
    required = schema.get("required") or []
    others = schema.get("additionalProperties")
    # An inner object with no properties is a free-form one.
    is_free_form = others not in (None, False) or (depth and not given and others is None)
    if is_free_form or not set(required) <= given.keys():
        raise _NotStrict
    properties = {}
    for name, each in given.items():
        strict = properties[name] = _strict(each, root, rules, needed, depth + 1)
        needed.update(properties=1, optional=0 if name in required else 1)
        if rules.requires_all and name not in required and not _takes_null(each, root):
            described = drop_none(description=strict.pop("description", None))
            properties[name] = {
                "anyOf": [*strict.get("anyOf", [strict]), {"type": "null"}],
                **described,
            }
    names = list(properties) if rules.requires_all else list(required)
    return {"properties": properties, "required": names, "additionalProperties": False}


def _choices(schema: Any, root: Json) -> list[Json]:
    """Return the alternatives of a union, with nested unions flattened, or else the schema."""
    merged = resolved(schema, root)
    choices = merged.get("anyOf") or merged.get("oneOf")
    if not choices:
        return [merged]
    return [each for choice in choices for each in _choices(choice, root)]


def _types(schema: Json) -> list[str]:
    """Return the types that a schema declares, or that its properties or its enum imply."""
    given = schema.get("type", "object" if "properties" in schema else None)
    if given is None:
        return list(dict.fromkeys(TYPE_OF.get(type(each), "") for each in schema.get("enum", ())))
    return as_list(given)


def _takes_null(schema: Any, root: Json) -> bool:
    return any(
        "null" in _types(each) and None in each.get("enum", [None])
        for each in _choices(schema, root)
    )
