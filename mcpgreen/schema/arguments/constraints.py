"""Enforces the metadata of an `Annotated` that a JSON Schema cannot express.

We check predicates, attrs' validators, and the bounds of dates and decimals. Pydantic is asked to
run its own validators, and only if the program has imported it.
"""

from __future__ import annotations

import contextlib
import operator
import sys
import typing
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from mcpgreen.protocol.codec import encode
from mcpgreen.schema.arguments.defaults import AttrsChecks
from mcpgreen.schema.arguments.type_schema import Convert
from mcpgreen.schema.field import is_field_info
from mcpgreen.schema.validation.validator import InvalidValue

# By attribute: the words for an error, and the test of a value against the bound.
_BOUNDS = {
    "ge": ("at least", operator.ge),
    "le": ("at most", operator.le),
    "gt": ("more than", operator.gt),
    "lt": ("less than", operator.lt),
    "multiple_of": ("a multiple of", lambda value, step: not value % step),
}
_SCHEMA_ATTRIBUTES = {*_BOUNDS, "min_length", "max_length", "pattern"}
# These run before the type is checked, so they may accept a value of another type.
_BEFORE_VALIDATORS = ("BeforeValidator", "PlainValidator", "WrapValidator", "StringConstraints")


def with_checks(convert: Convert | None, metadata: Sequence[Any]) -> Convert | None:
    """Return a conversion that runs `convert`, and then holds the result to `metadata`."""
    checks: list[Convert] = []
    for each in _flatten(metadata):
        if isinstance(each, AttrsChecks):
            checks.append(partial(_check_with_attrs, each))
        elif type(each).__name__ == "Predicate":
            checks.append(partial(_check_predicate, each.func))
        elif convert is not None:
            checks += [
                partial(_check_bound, name, getattr(each, name)) for name in _bounds_in(each)
            ]
    if not checks:
        return convert

    def convert_and_check(value: Any) -> Any:
        converted = convert(value) if convert else value
        for check in checks:
            converted = check(converted)
        return converted

    return convert_and_check


def is_for_pydantic(item: Any) -> bool:
    """Whether Pydantic, if it takes part, is the one to enforce this item of metadata."""
    is_its_own = type(item).__module__.partition(".")[0] in ("pydantic", "annotated_types")
    return is_its_own or is_field_info(item) or hasattr(item, "__get_pydantic_core_schema__")


def needs_pydantic(metadata: Sequence[Any], is_number: bool) -> bool:
    """Whether Pydantic's part of `metadata` asks for more than a JSON Schema can check.

    `is_number` says that the annotated type is a number in JSON.
    """
    if "pydantic" not in sys.modules:
        return False
    for each in _flatten(metadata):
        name = type(each).__name__
        if name.endswith("Serializer"):
            continue
        if hasattr(each, "__get_pydantic_core_schema__"):
            return True
        if type(each).__module__.startswith("pydantic") and (
            name in ("StringConstraints", "Strict", "AllowInfNan")
            or not _SCHEMA_ATTRIBUTES.issuperset(getattr(each, "__dict__", ()))
        ):
            return True
    # The bounds of a date, or of a Decimal that comes as text, mean nothing to a schema.
    has_field = any(is_field_info(each) and hasattr(each, "metadata") for each in metadata)
    return has_field and not is_number and any(map(_bounds_in, _flatten(metadata)))


def has_before_validator(metadata: Sequence[Any]) -> bool:
    """Whether one of Pydantic's validators in `metadata` runs before the type is checked."""
    return any(type(each).__name__ in _BEFORE_VALIDATORS for each in _flatten(metadata))


def pydantic_converter(hint: Any, metadata: Sequence[Any], convert: Convert | None) -> Convert:
    """Return a conversion in which Pydantic makes the value of `Annotated[hint, *metadata]`.

    `convert` is our own conversion of `hint`, which stands in where Pydantic does not know it.
    """
    pydantic = sys.modules["pydantic"]
    theirs = [
        each for each in _flatten(metadata) if is_for_pydantic(each) and not is_field_info(each)
    ]
    adapter = None
    # Pydantic would not read bytes as the base64 that the schema asks for.
    if "bytes" not in repr(hint):
        with contextlib.suppress(pydantic.PydanticUserError, NameError):
            adapter = pydantic.TypeAdapter(typing.Annotated[(hint, *theirs)] if theirs else hint)
    if adapter is None or not getattr(adapter, "pydantic_complete", True):
        ours = pydantic.PlainValidator(convert or (lambda value: value))
        # Our conversion chooses a union's member, and Pydantic sees no union to discriminate.
        theirs = [each for each in theirs if type(each).__name__ != "Discriminator"]
        adapter = pydantic.TypeAdapter(typing.Annotated[(Any, ours, *theirs)])
    return partial(validate_with_pydantic, adapter.validate_json)


def validate_with_pydantic(validate_json: Convert, value: Any) -> Any:
    """Give `value` to Pydantic as JSON. Raises InvalidValue, with Pydantic's first error."""
    try:
        text = encode(value)
    except TypeError:
        raise InvalidValue("is nested too deeply") from None
    try:
        return validate_json(text)
    except sys.modules["pydantic_core"].ValidationError as error:
        first = error.errors()[0]
        raise InvalidValue(first["msg"].rstrip("."), first["loc"]) from None


def _flatten(metadata: Sequence[Any]) -> list[Any]:
    """Replace each of Pydantic's Fields by the constraints that it holds."""
    items: list[Any] = []
    for each in metadata:
        items += getattr(each, "metadata", [each]) if is_field_info(each) else [each]
    return items


def _bounds_in(item: Any) -> list[str]:
    return [name for name in _BOUNDS if getattr(item, name, None) is not None]


def _check_bound(name: str, bound: Any, value: Any) -> Any:
    # The schema has bounded these, or no bound is meant for them.
    if type(value) in (str, int, float, bool, list, dict, type(None)):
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


def _check_predicate(predicate: Convert, value: Any) -> Any:
    if value is None or predicate(value):
        return value
    raise InvalidValue(f"expected to satisfy {getattr(predicate, '__name__', 'its predicate')}")


def _check_with_attrs(checks: AttrsChecks, value: Any) -> Any:
    try:
        if checks.converter is not None:
            value = checks.converter(value)
        if checks.validator is not None:
            checks.validator(None, SimpleNamespace(name="value"), value)
    except (ValueError, TypeError):
        # Its message may hold a secret, as any exception's may.
        raise InvalidValue("its attrs field does not accept this value") from None
    return value
