"""A fast check of the commonest keywords, so that most servers never have to import jsonschema.

A schema is compiled into closures. The check may only accept: what it does not accept, jsonschema
decides. A long list is checked a column at a time, which moves the loop out of Python.
"""

from __future__ import annotations

import contextlib
import operator
from functools import cache
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.validation.patterns import Search, compile_pattern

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
# From this length, a list is worth checking by columns.
_LONG_LIST = 12
_EVERY_TYPE = frozenset(kind for kinds in PYTHON_TYPES.values() for kind in kinds)
# The keywords that need no check of their own: "type", which every check covers, and annotations.
_NO_RULE = {
    "type",
    "description",
    "title",
    "default",
    "format",
    "examples",
    "deprecated",
    "$comment",
    "contentEncoding",
    "x-mcp-header",
    "enumNames",
}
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


def compile_fast_check(schema: Any) -> Check:
    """Compile `schema`. True means valid; False means only that this check cannot tell."""
    if not isinstance(schema, dict):
        return lambda value: schema is True
    keywords = schema.keys() - _NO_RULE
    kinds = _python_types(schema)
    checks = [_keyword_check(name, schema[name]) for name in keywords - _OBJECT_KEYWORDS]
    if keywords & _OBJECT_KEYWORDS:
        checks.append(_object_check(schema, kinds))
        if len(checks) == 1:
            return checks[0]
    if not checks:
        return lambda value: type(value) in kinds
    return lambda value: type(value) in kinds and all(check(value) for check in checks)


def _python_types(schema: Json) -> frozenset[type]:
    if "type" not in schema:
        return _EVERY_TYPE
    return frozenset(kind for name in type_names(schema) for kind in PYTHON_TYPES.get(name, ()))


def _keyword_check(name: str, setting: Any) -> Check:
    """Compile one keyword. An unknown one accepts nothing, and so is left to jsonschema."""
    if name in _NUMBER_BOUNDS and type(setting) in (int, float):
        within = _NUMBER_BOUNDS[name]
        return lambda value: type(value) not in (int, float) or within(value, setting)
    if name in _LENGTH_BOUNDS:
        kind, fits = _LENGTH_BOUNDS[name]
        return lambda value: type(value) is not kind or fits(len(value), setting)
    if name == "pattern":
        search = _search(setting)
        return lambda value: type(value) is not str or bool(search(value))
    if name == "enum":
        options = {(type(o), o) for o in setting if not isinstance(o, (list, dict))}
        return lambda value: type(value) not in (list, dict) and (type(value), value) in options
    if name == "items":
        item_check = compile_fast_check(setting)
        # It is compiled only if a long list ever comes.
        by_columns = cache(lambda: _column_check(setting))
        return lambda value: (
            type(value) is not list
            or (all(map(item_check, value)) if len(value) < _LONG_LIST else by_columns()(value))
        )
    if name == "prefixItems":
        # `items` is applied to these too, which can only accept less.
        leading = [compile_fast_check(each) for each in setting]
        return lambda value: (
            type(value) is not list or all(check(item) for check, item in zip(leading, value))
        )
    if name == "const":
        return _keyword_check("enum", [setting])
    if name == "anyOf":
        branches = [compile_fast_check(branch) for branch in setting]
        return lambda value: any(branch(value) for branch in branches)
    return lambda value: False


def _search(pattern: Any) -> Search:
    try:
        return compile_pattern(pattern)
    except (TypeError, ValueError):
        return lambda text: False


def _object_check(schema: Json, kinds: frozenset[type]) -> Check:
    properties = schema.get("properties", {})
    required = frozenset(schema.get("required", ()))
    others = compile_fast_check(schema.get("additionalProperties", True))
    # Most fields ask for a type and nothing more, which takes no call to check.
    only_typed = {
        name: _python_types(field)
        for name, field in properties.items()
        if isinstance(field, dict) and field.keys() <= _NO_RULE
    }
    checks = {
        name: compile_fast_check(properties[name]) for name in properties.keys() - only_typed.keys()
    }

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


def _column_check(schema: Any) -> Check:
    """Compile a check of a non-empty list, equal to `compile_fast_check` on every item."""
    if not isinstance(schema, dict):
        return lambda values: schema is True
    each = compile_fast_check(schema)
    keywords = schema.keys() - _NO_RULE
    kinds = _python_types(schema)
    if not keywords:
        return lambda values: types_in(values) <= kinds
    if keywords == {"pattern"} and kinds == {str}:
        search = _search(schema["pattern"])
        return lambda values: types_in(values) <= kinds and all(map(search, values))
    if keywords == {"anyOf"} and kinds == _EVERY_TYPE:
        return _union_column_check(schema["anyOf"], each)
    if keywords <= _OBJECT_KEYWORDS and dict in kinds:
        return _rows_check(schema, each)
    return lambda values: all(map(each, values))


def types_in(values: list[Any]) -> set[type]:
    """Return the types of the items in a non-empty list."""
    types = list(map(type, values))
    # Counting is quicker than making a set, and most columns have one type.
    return {types[0]} if types.count(types[0]) == len(types) else set(types)


def _union_column_check(branches: list[Any], each: Check) -> Check:
    """Compile a column's check against `anyOf`. `each` checks one value, where that must be."""
    checks = [_column_check(branch) for branch in branches]

    def check(values: list[Any]) -> bool:
        # Most often all the values of one type fit one branch.
        kinds = types_in(values)
        for kind in kinds:
            alike = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
            if kind not in _EVERY_TYPE or not any(branch(alike) for branch in checks):
                return all(map(each, values))
        return True

    return check


def _rows_check(schema: Json, each: Check) -> Check:
    """Compile a check of objects that have the same keys. `each` checks one, where they differ."""
    columns = {name: _column_check(field) for name, field in schema.get("properties", {}).items()}
    others = _column_check(schema.get("additionalProperties", True))
    required = frozenset(schema.get("required", ()))

    def check(rows: list[Any]) -> bool:
        if types_in(rows) == {dict} and len(set(map(len, rows))) == 1:
            with contextlib.suppress(KeyError):
                return required <= rows[0].keys() and all(
                    columns.get(name, others)(list(map(operator.itemgetter(name), rows)))
                    for name in rows[0]
                )
        return all(map(each, rows))

    return check
