"""`TypeSchema`, which every annotation is turned into, and the ways to write a nullable type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json

# Takes JSON that fits a schema, and returns the Python object. It may raise InvalidValue.
Convert = Callable[[Any], Any]
# Does the same for many values, sooner: see `bulk.py`.
ConvertMany = Callable[[list[Any]], Iterable[Any]]

NULL = {"type": "null"}


class TypeSchema(NamedTuple):
    """A type's JSON Schema, and its conversion. `convert` is None if the JSON serves as it is."""

    schema: Json
    convert: Convert | None = None
    convert_many: ConvertMany | None = None


def or_null(schema: Json) -> Json:
    """Let a result's field be null too, for the common habit of writing `name: str = None`."""
    if not schema or NULL in schema.get("anyOf", ()):
        return schema
    return {"anyOf": [schema, dict(NULL)]}


def with_null_in_type(schema: Json, scalars_only: bool = True) -> Json:
    """Write a union of one type and null as a list of types, such as `["string", "null"]`.

    More hosts accept that than `anyOf`, but only for a scalar.
    """
    other = without_null(schema)
    kind = other.get("type")
    if other is schema or not isinstance(kind, str) or other.keys() & {"const", "allOf", "not"}:
        return schema
    if scalars_only and kind not in ("string", "integer", "number", "boolean"):
        return schema
    if "enum" in other:
        other["enum"] = [*other["enum"], None]
    return {**other, "type": [kind, "null"]}


def without_null(schema: Json) -> Json:
    """Take null out of a union. An argument whose default is None is left out instead."""
    if NULL not in schema.get("anyOf", ()):
        return schema
    options = [option for option in schema["anyOf"] if option != NULL]
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    return {**options[0], **rest} if len(options) == 1 else {"anyOf": options, **rest}
