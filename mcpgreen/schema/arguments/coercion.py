"""Corrects the slips that models make in arguments, such as "7" for 7, guided by the schema.

It never refuses a value: what it cannot correct stays as it is, for the validator to report.
"""

from __future__ import annotations

import operator
import re
from functools import partial
from itertools import chain, repeat
from typing import Any

from mcpgreen.protocol.codec import Json, decode
from mcpgreen.schema.references import resolve_pointer
from mcpgreen.schema.validation.fast_check import PYTHON_TYPES, type_names
from mcpgreen.schema.validation.identity_cache import cached_by_identity
from mcpgreen.schema.validation.validator import Validator

_INTEGER = re.compile(r"[+-]?[0-9]{1,4000}")


def coerce(value: Any, schema: Any, root: Json) -> Any:
    """Return `value` with "7" as 7, 7.0 as 7, and so on, where `schema` asks for that.

    `root` is the whole schema, in which a `$ref` is looked up. What needs no change is returned
    itself, and not copied.
    """
    if type(value) not in (dict, list, str) or not isinstance(schema, dict) or "type" in schema:
        return _coerce(value, schema, root)
    return cached_by_identity((coerce, value, schema), partial(_coerce, value, schema, root))


def _coerce(value: Any, schema: Any, root: Json) -> Any:
    branches = _branches(schema, root)
    if not branches or not all("type" in branch for branch in branches):
        return _coerce_contents(value, branches[0], root) if len(branches) == 1 else value
    value = _coerce_type(value, {name for branch in branches for name in type_names(branch)})
    if type(value) not in (list, dict):
        return value
    kind = "array" if type(value) is list else "object"
    fitting = [branch for branch in branches if kind in type_names(branch)]
    if len(fitting) < 2:
        return _coerce_contents(value, fitting[0], root) if fitting else value
    from referencing.exceptions import Unresolvable

    try:
        validators = [
            cached_by_identity((Validator, branch), partial(Validator, branch, root=root))
            for branch in fitting
        ]
        # A value that fits one branch as it stands is not changed to fit another.
        for validator in [each for each in validators if each.is_valid(value)] or validators:
            coerced = _coerce_contents(value, validator.schema, root)
            if validator.is_valid(coerced):
                return coerced
    except Unresolvable:
        # A part that has an `$id` is taken for the root, and may refer to what is outside it.
        pass
    return value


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
    # What a `$ref` names by `$id` or `$anchor` is validated, but not coerced.
    reference = str(schema.get("$ref", ""))
    if reference == "#" or reference.startswith("#/"):
        return _branches(resolve_pointer(root, reference), root, seen)
    options = schema.get("anyOf") or schema.get("oneOf")
    if not options:
        return [schema]
    return [branch for option in options for branch in _branches(option, root, seen)]


def _coerce_type(value: Any, allowed: set[str]) -> Any:
    """Return `value` as one of the `allowed` JSON types, if it plainly stands for one."""
    coerced = _parse(value.strip()) if type(value) is str and "string" not in allowed else value
    if type(coerced) is float and coerced.is_integer() and "number" not in allowed:
        coerced = int(coerced)
    if coerced == [] and "array" not in allowed:
        # PHP writes an empty object so. Inside arguments, only the schema can tell the two apart.
        coerced = {}
    fits = any(type(coerced) in PYTHON_TYPES.get(name, ()) for name in allowed)
    return coerced if fits else value


def _parse(text: str) -> Any:
    """Return the JSON value that `text` spells, or else `text`. It also reads "+7" and "True"."""
    if _INTEGER.fullmatch(text):
        return int(text)
    try:
        return decode((text.lower() if len(text) <= len("false") else text).encode())
    except ValueError:
        return text


def _coerce_contents(value: Any, schema: Json, root: Json) -> Any:
    """Coerce an array's items or an object's members, and drop each null that means "omitted"."""
    # The pointers inside a part that has an `$id` start from that part.
    root = schema if "$id" in schema else root
    if type(value) is list:
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        items = [coerce(item, inner, root) for item, inner in zip(value, schemas)]
        return value if all(map(operator.is_, items, value)) else items
    if type(value) is not dict:
        return value
    properties = schema.get("properties", {})
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    members = {}
    for name, item in value.items():
        is_optional = name in properties and name not in schema.get("required", ())
        if item is not None or not is_optional or _allows_null(properties[name], root):
            members[name] = coerce(item, properties.get(name, others), root)
    if len(members) == len(value) and all(map(operator.is_, members.values(), value.values())):
        return value
    return members


def _allows_null(schema: Any, root: Json) -> bool:
    return any(
        "null" in type_names(branch) if "type" in branch else None in branch.get("enum", [None])
        for branch in _branches(schema, root)
    )
