"""The fast check's rules for the keywords that hold no schema, such as `enum` and `minimum`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from itertools import compress, filterfalse, repeat
from typing import Any, Callable

from mcpgreen.schema.validation.patterns import compile_pattern

# Takes a non-empty list of values of one type, and returns its doubts.
Rule = Callable[[list[Any]], list[Any]]

PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
EVERY_TYPE = frozenset(kind for kinds in PYTHON_TYPES.values() for kind in kinds)
SCALARS = EVERY_TYPE - {list, dict}
# The keywords that are left to jsonschema, with the types that they apply to. Those that are not
# named here or in `fast_check.py` are annotations.
_UNCHECKED = {
    **dict.fromkeys(["if", "$dynamicRef", "$recursiveRef"], EVERY_TYPE),
    **dict.fromkeys(["contains", "unevaluatedItems"], frozenset([list])),
    **dict.fromkeys(
        ["dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"],
        frozenset([dict]),
    ),
}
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
    "minProperties": (dict, operator.ge),
    "maxProperties": (dict, operator.le),
}


def simple_rule(name: str, setting: Any, kind: type) -> Rule | None:
    """Compile a keyword that holds no schema. Returns None if it asks nothing of this type."""
    if kind in _UNCHECKED.get(name, ()):
        return doubt_all
    if name in ("enum", "const"):
        if kind not in SCALARS:
            return doubt_all
        options = {
            each for each in (setting if name == "enum" else [setting]) if type(each) is kind
        }
        return lambda values: list(filterfalse(options.__contains__, values))
    if name in _NUMBER_BOUNDS and kind in (int, float):
        if type(setting) not in (int, float):
            return doubt_all
        within = _NUMBER_BOUNDS[name]
        return lambda values: _failing(values, map(within, values, repeat(setting)))
    if name == "multipleOf" and kind in (int, float):
        if type(setting) not in (int, float) or not 0 < setting < math.inf:
            return doubt_all
        # It imports `decimal`, which most servers do without.
        from mcpgreen.schema.validation.multiples import is_multiple

        return lambda values: _failing(values, map(is_multiple, values, repeat(setting)))
    if name in _LENGTH_BOUNDS and kind is _LENGTH_BOUNDS[name][0]:
        fits = _LENGTH_BOUNDS[name][1]
        return lambda values: _failing(values, map(fits, map(len, values), repeat(setting)))
    if name == "pattern" and kind is str:
        try:
            search = compile_pattern(setting)
        except (TypeError, ValueError):
            return doubt_all
        return lambda values: list(filterfalse(search, values))
    if name == "uniqueItems" and kind is list and setting:
        return lambda values: list(filterfalse(_has_distinct_scalars, values))
    return None


def not_finite(numbers: list[float]) -> list[float]:
    """Doubt NaN and the infinities, which are sent as null."""
    return [] if math.isfinite(sum(numbers)) else list(filterfalse(math.isfinite, numbers))


def doubt_all(values: list[Any]) -> list[Any]:
    """Leave every value to jsonschema."""
    return values


def _failing(values: list[Any], verdicts: Iterable[bool]) -> list[Any]:
    return list(compress(values, map(operator.not_, verdicts)))


def _has_distinct_scalars(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    # Integers are compared as text, since many that share one hash are easy to make.
    return (kinds <= {str} or kinds == {int}) and len(set(map(str, items))) == len(items)
