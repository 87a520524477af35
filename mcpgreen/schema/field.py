"""Descriptions and bounds inside `Annotated`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mcpgreen.protocol.codec import Json

# By attribute name, which also reads the markers of annotated-types and Pydantic.
_KEYWORDS = {
    "description": "description",
    "title": "title",
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "header": "x-mcp-header",
}
_LENGTH_NOUNS = {"array": "Items", "object": "Properties"}


@dataclass(frozen=True)
class Field:
    """Describes or bounds an argument: `Annotated[int, Field("How many", ge=1, le=100)]`.

    `header` names the `Mcp-Param-*` HTTP header that mirrors the argument.
    """

    description: str | None = None
    title: str | None = None
    ge: float | None = None
    le: float | None = None
    gt: float | None = None
    lt: float | None = None
    multiple_of: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    header: str | None = None


def is_field_info(value: Any) -> bool:
    """Whether `value` is what `pydantic.Field(...)` returns."""
    return any(
        c.__name__ == "FieldInfo" and "pydantic" in c.__module__ for c in type(value).__mro__
    )


def keywords_from(markers: Iterable[Any], schema: Json) -> Json:
    """Turn the extras of an `Annotated` into keywords for `schema`. Unknown ones are ignored."""
    keywords: Json = {}
    names = list(_KEYWORDS.items())
    # Each type has its own keywords for length, so a union may need several.
    options = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    for option in options:
        if len(options) == 1 or not _has_fixed_size(option):
            noun = _LENGTH_NOUNS.get(str(option.get("type")), "Length")
            names += [("min_length", f"min{noun}"), ("max_length", f"max{noun}")]
    for marker in markers:
        if isinstance(marker, str):
            keywords["description"] = marker
        elif isinstance(marker, dict):
            keywords.update(marker)
        else:
            if isinstance(nested := getattr(marker, "metadata", None), list):
                keywords.update(keywords_from(nested, schema))
            for attribute, keyword in names:
                value = getattr(marker, attribute, None)
                if isinstance(value, (str, int, float)):
                    keywords[keyword] = value
                elif hasattr(value, "as_integer_ratio"):
                    keywords[keyword] = float(value)  # type: ignore[arg-type]
    return keywords


def _has_fixed_size(schema: Json) -> bool:
    """Whether it is a record or a tuple, for which a length in a union cannot be meant."""
    is_record = "properties" in schema and not schema.get("additionalProperties")
    return is_record or schema.get("minItems", -1) == schema.get("maxItems")
