"""`Field`, and the JSON Schema keywords that it and other metadata of an `Annotated` stand for."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mcpgreen.protocol.codec import Json

# By attribute name, which also reads the constraints of annotated-types and Pydantic.
_KEYWORDS = {
    "description": "description",
    "title": "title",
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "regex": "pattern",
    "min_items": "minItems",
    "max_items": "maxItems",
    "header": "x-mcp-header",
}
_LENGTH_NOUNS = {"array": "Items", "object": "Properties"}


@dataclass(frozen=True)
class Field:
    """Describes or bounds an argument: `Annotated[int, Field("How many", ge=1, le=100)]`.

    As a default, it makes the argument required. `header` names the `Mcp-Param-*` HTTP header that
    mirrors the argument.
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

    # With this and `__iter__`, the bounds hold inside a Pydantic model too.
    __is_annotated_types_grouped_metadata__ = True

    def __post_init__(self) -> None:
        if isinstance(self.description, (int, float, list, dict)):
            raise TypeError(
                "Field's first argument is a description, and it takes no default. "
                "Write `n: Annotated[int, Field(ge=1)] = 5`."
            )

    def __iter__(self) -> Iterator[Any]:
        bounds = {name: value for name, value in vars(self).items() if name != "header"}
        if self.pattern is not None:
            # Given text, Pydantic uses an engine that lacks lookaheads.
            bounds["pattern"] = re.compile(self.pattern)
        constraints: list[Any] = sys.modules["pydantic"].Field(**bounds).metadata
        return iter(constraints)


def is_field_info(value: Any) -> bool:
    """Whether `value` is what `pydantic.Field(...)` returns."""
    return any(
        c.__name__ == "FieldInfo" and "pydantic" in c.__module__ for c in type(value).__mro__
    )


def keywords_from(metadata: Iterable[Any], schema: Json) -> Json:
    """Turn the metadata of an `Annotated` into keywords for `schema`. Unknown items are ignored."""
    keywords: Json = {}
    attributes = list(_KEYWORDS.items())
    # Each type has its own keywords for length, so a union may need several.
    branches = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    for branch in branches:
        if len(branches) == 1 or not _has_fixed_size(branch):
            noun = _LENGTH_NOUNS.get(str(branch.get("type")), "Length")
            attributes += [("min_length", f"min{noun}"), ("max_length", f"max{noun}")]
    for item in metadata:
        if isinstance(item, str):
            keywords["description"] = item
        elif isinstance(item, dict):
            keywords.update(item)
        else:
            # Pydantic's Field keeps its bounds there.
            if isinstance(getattr(item, "metadata", None), list):
                keywords.update(keywords_from(item.metadata, schema))
            for attribute, keyword in attributes:
                value: Any = getattr(item, attribute, None)
                if isinstance(value, re.Pattern):
                    keywords[keyword] = _with_inline_flags(value)
                elif isinstance(value, (str, int, float)):
                    keywords[keyword] = value
                elif hasattr(value, "as_integer_ratio"):  # A Decimal or a Fraction.
                    keywords[keyword] = float(value)
    return keywords


def _with_inline_flags(pattern: re.Pattern[str]) -> str:
    letters = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
    flags = "".join(letter for letter, flag in letters.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


def _has_fixed_size(schema: Json) -> bool:
    """Whether `schema` is of a class or a fixed tuple, to which a union's length does not apply."""
    has_fixed_fields = "properties" in schema and not schema.get("additionalProperties")
    return has_fixed_fields or schema.get("minItems", -1) == schema.get("maxItems")
