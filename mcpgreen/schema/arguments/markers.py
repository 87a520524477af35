"""Pydantic's `Field(...)` and validators, on parameters and on the fields of other classes."""

from __future__ import annotations

import sys
import typing
from collections.abc import Sequence
from typing import Any, Callable

from mcpgreen.protocol.codec import encode
from mcpgreen.schema.field import flat_markers, is_field_info
from mcpgreen.schema.validation.validator import InvalidValue

Build = Callable[[Any], Any]

# These run before the type is checked, so they may accept a value of another type.
_SEE_RAW_VALUES = ("BeforeValidator", "PlainValidator", "WrapValidator", "StringConstraints")
_BOUNDS = ("ge", "le", "gt", "lt", "multiple_of", "min_length", "max_length", "pattern")


def is_pydantics(marker: Any) -> bool:
    """Whether Pydantic is the one to enforce this extra of an `Annotated`."""
    is_its_own = type(marker).__module__.partition(".")[0] in ("pydantic", "annotated_types")
    return is_its_own or is_field_info(marker) or hasattr(marker, "__get_pydantic_core_schema__")


def need_pydantic(markers: Sequence[Any], json_type: Any) -> bool:
    """Whether any of Pydantic's markers asks for more than a JSON Schema can check."""
    if "pydantic" not in sys.modules:
        return False
    for marker in flat_markers(markers):
        name, module = type(marker).__name__, type(marker).__module__
        if name.endswith("Serializer") or module.startswith("pydantic.v1"):
            continue
        if hasattr(marker, "__get_pydantic_core_schema__"):
            return True
        if module.startswith("pydantic") and (
            name in ("StringConstraints", "Strict", "AllowInfNan")
            or set(getattr(marker, "__dict__", ())) - set(_BOUNDS)
        ):
            return True
    # The bounds of a date, or of a Decimal that comes as text, mean nothing to a schema.
    is_bounded = any(
        getattr(m, b, None) is not None for m in flat_markers(markers) for b in _BOUNDS[:5]
    )
    has_field = any(is_field_info(m) and hasattr(m, "metadata") for m in markers)
    return is_bounded and has_field and json_type not in ("integer", "number")


def see_raw_values(markers: Sequence[Any]) -> bool:
    """Whether a validator among `markers` runs before the type is checked."""
    return any(type(marker).__name__ in _SEE_RAW_VALUES for marker in flat_markers(markers))


def validating(hint: Any, markers: Sequence[Any], build: Build | None) -> Build:
    """Return a function that has Pydantic make the value. `build` is our own way to make one."""
    pydantic = sys.modules["pydantic"]
    theirs = [
        each for each in flat_markers(markers) if is_pydantics(each) and not is_field_info(each)
    ]
    adapter = None
    try:
        # Pydantic would not read bytes as the base64 that the schema asks for.
        if "bytes" not in repr(hint):
            adapter = pydantic.TypeAdapter(typing.Annotated[(hint, *theirs)] if theirs else hint)
    except (pydantic.PydanticUserError, NameError):
        pass
    if adapter is None or not getattr(adapter, "pydantic_complete", True):
        ours = pydantic.PlainValidator(build or (lambda value: value))
        adapter = pydantic.TypeAdapter(typing.Annotated[(Any, ours, *theirs)])

    def validate(value: Any) -> Any:
        try:
            return adapter.validate_json(encode(value))
        except pydantic.ValidationError as error:
            raise first_fault(error) from None

    return validate


def first_fault(error: Any) -> InvalidValue:
    """Convert the first fault in a Pydantic ValidationError."""
    first = error.errors()[0]
    return InvalidValue(first["msg"].rstrip("."), first["loc"])
