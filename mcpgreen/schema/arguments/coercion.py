"""Mends the slips that models make in arguments, guided by the schema."""

from __future__ import annotations

import operator
import re
from typing import Any

from mcpgreen.protocol.codec import Json, decode
from mcpgreen.schema.references import resolve_reference
from mcpgreen.schema.validation.memo import shared_memo
from mcpgreen.schema.validation.quick import PYTHON_TYPES, type_names
from mcpgreen.schema.validation.validator import Validator

_INTEGER = re.compile(r"[+-]?[0-9]{1,4000}")


def coerce(value: Any, schema: Any, root: Json) -> Any:
    """Return `value` with "7" as 7, 7.0 as 7, and so on, where `schema` asks for that.

    What needs no mending is returned itself, and not copied.
    """
    if type(value) not in (dict, list, str) or not isinstance(schema, dict) or "type" in schema:
        return _mend(value, schema, root)
    with shared_memo() as memo:
        key = (coerce, id(value), id(schema))
        if key not in memo:
            memo[key] = (value, schema, _mend(value, schema, root))
        return memo[key][-1]


def _mend(value: Any, schema: Any, root: Json) -> Any:
    branches = _branches(schema, root)
    if not branches or not all("type" in branch for branch in branches):
        return _mend_inside(value, branches[0], root) if len(branches) == 1 else value
    allowed = {name for branch in branches for name in type_names(branch)}
    value = _mend_type(value, allowed)
    kind = "array" if type(value) is list else "object" if type(value) is dict else None
    fitting = [branch for branch in branches if kind in type_names(branch)]
    if len(fitting) < 2:
        return _mend_inside(value, fitting[0], root) if fitting else value
    from referencing.exceptions import Unresolvable

    try:
        validators = [_validator_of(branch, root) for branch in fitting]
        # A value that fits one branch as it stands is not bent to fit another.
        for validator in [v for v in validators if v.is_valid(value)] or validators:
            coerced = _mend_inside(value, validator.schema, root)
            if validator.is_valid(coerced):
                return coerced
    except Unresolvable:
        # A part that has an `$id` is taken for the root, and may refer to what is outside it.
        pass
    return value


def _validator_of(branch: Json, root: Json) -> Validator:
    with shared_memo() as memo:
        key = (Validator, id(branch))
        if key not in memo:
            memo[key] = (Validator(branch, root=root),)
        return memo[key][0]  # type: ignore[no-any-return]


def _branches(schema: Any, root: Json, seen: set[int] | None = None) -> list[Json]:
    """Flatten references and unions into the schemas that a value might be meant for."""
    if not isinstance(schema, dict):
        return [{}]
    if "type" in schema:
        return [schema]
    # Each part is entered once, since references can multiply the ways to it without bound.
    seen = set() if seen is None else seen
    if id(schema) in seen:
        return []
    seen.add(id(schema))
    root = schema if "$id" in schema else root
    if isinstance(schema.get("$ref"), str):
        return _branches(resolve_reference(root, schema["$ref"]), root, seen)
    options = schema.get("anyOf") or schema.get("oneOf")
    if not options:
        return [schema]
    return [branch for option in options for branch in _branches(option, root, seen)]


def _mend_type(value: Any, allowed: set[str]) -> Any:
    coerced = _read(value.strip()) if type(value) is str and "string" not in allowed else value
    if type(coerced) is float and coerced.is_integer() and "number" not in allowed:
        coerced = int(coerced)
    if coerced == [] and "array" not in allowed:
        # PHP writes an empty object so.
        coerced = {}
    fits = any(type(coerced) in PYTHON_TYPES.get(name, ()) for name in allowed)
    return coerced if fits else value


def _read(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    try:
        return decode((text.lower() if len(text) <= 5 else text).encode())
    except ValueError:
        return text


def _mend_inside(value: Any, schema: Json, root: Json) -> Any:
    # The pointers inside a part that has an `$id` start from that part.
    root = schema if "$id" in schema else root
    if type(value) is list:
        leading = schema.get("prefixItems", [])
        items = []
        for index, item in enumerate(value):
            inner = leading[index] if index < len(leading) else schema.get("items")
            items.append(coerce(item, inner, root))
        return value if all(map(operator.is_, items, value)) else items
    if type(value) is not dict:
        return value
    properties, required = schema.get("properties", {}), schema.get("required", ())
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    members = {}
    for name, item in value.items():
        is_optional = name in properties and name not in required
        if item is not None or not is_optional or _allows_null(properties[name], root):
            members[name] = coerce(item, properties.get(name, others), root)
    is_same = len(members) == len(value) and all(
        map(operator.is_, members.values(), value.values())
    )
    return value if is_same else members


def _allows_null(schema: Any, root: Json) -> bool:
    return any(
        "null" in type_names(branch) if "type" in branch else None in branch.get("enum", [None])
        for branch in _branches(schema, root)
    )
