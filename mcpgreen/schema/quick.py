"""A fast check that may only accept. What it does not accept, jsonschema decides."""

from __future__ import annotations

import operator
import re
from typing import Any, Callable

from mcpgreen.protocol.codec import Json

Check = Callable[[Any], bool]

PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_EVERY_TYPE = frozenset(kind for kinds in PYTHON_TYPES.values() for kind in kinds)
_NOTES = {"description", "title", "default", "format", "examples", "deprecated", "$comment"}
_NOTES |= {"contentEncoding", "x-mcp-header", "enumNames"}
_OBJECT_KEYWORDS = {"properties", "required", "additionalProperties"}
_NUMBER_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_LENGTH_BOUNDS = {
    "minLength": (str, operator.ge),
    "maxLength": (str, operator.le),
    "minItems": (list, operator.ge),
    "maxItems": (list, operator.le),
}


def type_names(schema: Json) -> list[str]:
    """Return the names in a schema's `type`, if it has one."""
    names = schema.get("type", [])
    return [names] if isinstance(names, str) else list(names)


def quick_check(schema: Any) -> Check:
    """Compile `schema`. True means valid; False means only that this check cannot tell."""
    if not isinstance(schema, dict):
        return lambda value: schema is True
    keywords = schema.keys() - _NOTES - {"type"}
    kinds = _kinds(schema)
    checks = [_keyword(name, schema[name]) for name in keywords - _OBJECT_KEYWORDS]
    if keywords & _OBJECT_KEYWORDS:
        checks.append(_object(schema, kinds))
        if len(checks) == 1:
            return checks[0]
    if not checks:
        return lambda value: type(value) in kinds
    return lambda value: type(value) in kinds and all(check(value) for check in checks)


def _kinds(schema: Json) -> frozenset[type]:
    if "type" not in schema:
        return _EVERY_TYPE
    return frozenset(kind for name in type_names(schema) for kind in PYTHON_TYPES.get(name, ()))


def _keyword(name: str, setting: Any) -> Check:
    if name in _NUMBER_BOUNDS and type(setting) in (int, float):
        within = _NUMBER_BOUNDS[name]
        return lambda value: type(value) not in (int, float) or within(value, setting)
    if name in _LENGTH_BOUNDS:
        kind, fits = _LENGTH_BOUNDS[name]
        return lambda value: type(value) is not kind or fits(len(value), setting)
    if name == "pattern":
        return lambda value: type(value) is not str or re.search(setting, value) is not None
    if name == "enum":
        options = {(type(o), o) for o in setting if not isinstance(o, (list, dict))}
        return lambda value: type(value) not in (list, dict) and (type(value), value) in options
    if name == "items":
        item_check = quick_check(setting)
        return lambda value: type(value) is not list or all(map(item_check, value))
    if name == "anyOf":
        branches = [quick_check(branch) for branch in setting]
        return lambda value: any(branch(value) for branch in branches)
    return lambda value: False


def _object(schema: Json, kinds: frozenset[type]) -> Check:
    properties = schema.get("properties", {})
    required = frozenset(schema.get("required", ()))
    others = quick_check(schema.get("additionalProperties", True))
    # Most fields ask for a type and nothing more, which takes no call to check.
    only_typed = {
        name: _kinds(field)
        for name, field in properties.items()
        if isinstance(field, dict) and field.keys() - _NOTES <= {"type"}
    }
    checks = {name: quick_check(properties[name]) for name in properties.keys() - only_typed.keys()}

    def check(value: Any) -> bool:
        if type(value) is not dict or dict not in kinds:
            return type(value) in kinds
        for name, item in value.items():
            if name in only_typed:
                if type(item) not in only_typed[name]:
                    return False
            elif not checks.get(name, others)(item):
                return False
        return required <= value.keys()

    return check
