"""Makes a Pydantic model from an argument, so that it accepts what it does in Pydantic."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterator
from typing import Any, Callable

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.defaults import described_by
from mcpgreen.schema.arguments.markers import first_fault
from mcpgreen.schema.models import is_pydantic
from mcpgreen.schema.validation.validator import InvalidValue, Validator

_RAW_VALIDATORS = ("function-before", "function-wrap", "function-plain")
# The settings, of a model or of one field, with which it takes more than its schema shows.
_LENIENT = ("custom_init", "populate_by_name", "validate_by_name", "coerce_numbers_to_str")
_LENIENT_TEXT = ("strip_whitespace", "str_strip_whitespace")
# What a validator raises when it is given a type that its author did not expect.
_SURPRISES = (TypeError, AttributeError, LookupError)


def build_model(kind: Any, value: Any) -> Any:
    """Make a model from JSON, or raise InvalidValue."""
    try:
        if hasattr(kind, "model_validate_json"):
            return kind.model_validate_json(encode(value))
        if hasattr(kind, "__pydantic_validator__"):
            return kind.__pydantic_validator__.validate_json(encode(value))
        return kind.parse_obj(value)
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        raise first_fault(error) from None


def build_from_raw(build: Callable[[Any], Any], listed: Validator, value: Any) -> Any:
    """Give a model's validators the value as it came. If they refuse it, mend it and try again."""
    try:
        return build(value)
    except (InvalidValue, *_SURPRISES) as error:
        coerced = coerce(value, listed.schema, listed.root)
        if coerced is not value and listed.is_valid(coerced):
            return build(coerced)
        if isinstance(error, InvalidValue) or listed.is_valid(value):
            raise
        raise InvalidValue(listed.problems(value, "field").rstrip(".")) from None


def sees_raw_values(kind: Any) -> bool:
    """Whether a model, or one inside it, may accept a value that its JSON Schema does not."""
    if not hasattr(kind, "__pydantic_core_schema__"):
        return any(map(_has_early_v1_validator, v1_models(kind)))
    return any(map(_takes_more, _core_parts(kind.__pydantic_core_schema__)))


def check_defaults(kind: Any) -> None:
    """Raise TypeError if a field's default is a marker that Pydantic takes for a value."""
    for part in _core_parts(getattr(kind, "__pydantic_core_schema__", None)):
        if part["type"] == "default" and described_by(part.get("default")):
            name = type(part["default"]).__name__
            raise TypeError(
                f"In {kind.__name__}, Pydantic would take {name}(...) for a field's value. "
                "Use pydantic.Field, or move it into Annotated[...]."
            )


def v1_models(kind: Any) -> list[Any]:
    """Return a model of Pydantic 1, and each model inside it."""
    models = [kind]
    fields = list(kind.__fields__.values())
    while fields:
        field = fields.pop()
        fields += field.sub_fields or ()
        if isinstance(field.type_, type) and is_pydantic(field.type_) and field.type_ not in models:
            models.append(field.type_)
            fields += models[-1].__fields__.values()
    return models


def _has_early_v1_validator(model: Any) -> bool:
    validators = [each for listed in model.__validators__.values() for each in listed]
    return bool(model.__pre_root_validators__) or any(each.pre for each in validators)


def _core_parts(node: Any) -> Iterator[Json]:
    """Yield each schema in one of Pydantic's core schemas."""
    if isinstance(node, dict):
        is_schema = isinstance(node.get("type"), str)
        if is_schema:
            yield node
        for key, child in node.items():
            if not (is_schema and key in ("default", "metadata", "serialization")):
                yield from _core_parts(child)
    elif isinstance(node, (list, tuple)):
        for child in node:
            yield from _core_parts(child)


def _takes_more(part: Json) -> bool:
    if part["type"] in _RAW_VALIDATORS:
        function = part["function"]["function"]
        module = getattr(getattr(function, "func", function), "__module__", None) or ""
        # Pydantic builds some of its own types, such as URLs, from these.
        return not module.startswith("pydantic.") or module.endswith("_v1")
    if part["type"] == "enum":
        own = inspect.getattr_static(part["cls"], "_missing_")
        return own is not vars(enum.Enum)["_missing_"]
    settings = {**part.get("config", {}), **part}
    has_other_names = isinstance(part.get("validation_alias"), list)
    return has_other_names or any(settings.get(name) for name in (*_LENIENT, *_LENIENT_TEXT))
