"""Enforces the bounds that a JSON Schema cannot: those of dates and decimals, and predicates."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

from mcpgreen.schema.arguments.defaults import AttrsChecks
from mcpgreen.schema.field import flat_markers
from mcpgreen.schema.validation.validator import InvalidValue

Build = Callable[[Any], Any]

_BOUNDS = {
    "ge": ("at least", operator.ge),
    "le": ("at most", operator.le),
    "gt": ("more than", operator.gt),
    "lt": ("less than", operator.lt),
    "multiple_of": ("a multiple of", lambda value, step: not value % step),
}
# The schema has bounded these, or no bound is meant for them.
_JSON_TYPES = (str, int, float, bool, list, dict, type(None))


def with_bounds(build: Build | None, markers: Sequence[Any]) -> Build | None:
    """Return a function that makes a value with `build`, and then holds it to the markers."""
    checks: list[Build] = []
    for marker in flat_markers(markers):
        if isinstance(marker, AttrsChecks):
            checks.append(partial(_run_attrs, marker))
        elif type(marker).__name__ == "Predicate":
            checks.append(partial(_run_predicate, marker.func))
        elif build is not None:
            names = [name for name in _BOUNDS if getattr(marker, name, None) is not None]
            checks += [partial(_within, name, getattr(marker, name)) for name in names]
    if not checks:
        return build

    def bounded(value: Any) -> Any:
        built = build(value) if build else value
        for check in checks:
            built = check(built)
        return built

    return bounded


def _within(name: str, bound: Any, value: Any) -> Any:
    if type(value) in _JSON_TYPES:
        return value
    words, holds = _BOUNDS[name]
    if type(bound) is float and type(value).__name__ == "Decimal":
        bound = type(value)(str(bound))
    try:
        if holds(value, bound):
            return value
    except (TypeError, ArithmeticError):
        # Such as a time with no zone, and a bound that has one.
        pass
    raise InvalidValue(f"expected {words} {bound}")


def _run_predicate(predicate: Callable[[Any], Any], value: Any) -> Any:
    if value is None or predicate(value):
        return value
    raise InvalidValue(f"expected to satisfy {getattr(predicate, '__name__', 'its predicate')}")


def _run_attrs(checks: AttrsChecks, value: Any) -> Any:
    try:
        return checks.apply(value)
    except (ValueError, TypeError):
        # Its message may hold a secret, as any exception's may.
        raise InvalidValue("its attrs field does not accept this value") from None
