"""What all the ways of writing an argument share: one value's text, and the checks of values."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.document import items_at
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.portability.keywords import listed

T = TypeVar("T")

# A name is written again for each value below it, so a small argument could make a huge request.
_MAX_BYTES_OF_NAMES = 16 << 20


def invalid(argument: str, reason: str) -> ToolError:
    """Return the error for an argument that cannot be sent as it was given."""
    return ToolError(f"Invalid argument '{argument:.200}': {reason}.")


def as_text(value: Any) -> str:
    """Write one value as text: a string as it is, and anything else as JSON."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str:
    """Write a value as JSON, in ASCII."""
    return json.dumps(value, separators=(",", ":"), default=_refuse_file)


def _refuse_file(upload: object) -> NoReturn:
    """Refuse an Upload that was left for JSON to write. All else in the arguments is JSON."""
    raise invalid("body", "only a form can hold a file, in its own fields")


def check_values(argument: str, value: Any, is_nested: bool = False) -> None:
    """Refuse what only JSON can say. Left out, a filter with no values would give every row."""
    if value == [] or (is_nested and value == {}):
        reason = "it has no values, which cannot be sent. Give at least one, or leave it out"
        raise invalid(argument, reason)
    if isinstance(value, list):
        if None in value:
            raise invalid(argument, "null cannot be sent in its list")
        for item in value:
            check_values(argument, item, is_nested=True)
    elif isinstance(value, dict):
        for key, item in value.items():
            check_values(f"{argument:.200}.{key:.200}", item, is_nested=True)


def bounded(pairs: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    """Collect the fields of a query or a form, or raise ToolError if their names run on."""
    fields, size = [], 0
    for pair in pairs:
        size += len(pair[0])
        check_size_of_names(size)
        fields.append(pair)
    return fields


def check_size_of_names(size: int) -> None:
    """Raise ToolError if a request's names, each as often as it is written, are too long."""
    if size > _MAX_BYTES_OF_NAMES:
        raise ToolError(f"The fields' names run past {_MAX_BYTES_OF_NAMES >> 20} MiB in all.")


def overrides_method(name: str) -> bool:
    """Whether Rails and Laravel would take a field for the method of another operation."""
    return name.lower() == "_method"


def may_be(kind: str, schema: Json) -> bool:
    """Whether a converted schema names the JSON type `kind`, itself or in one of its branches."""
    kinds = listed(schema.get("type"))
    return kind in kinds or any(may_be(kind, option) for option in schema.get("anyOf", ()))


def is_untyped(schema: Json) -> bool:
    """Whether a converted schema allows any value."""
    return schema.keys().isdisjoint(("type", "anyOf", "enum"))


def properties_of(schema: Json) -> Json:
    """Return the properties of a converted schema and of its branches. The first of a name wins."""
    properties: Json = {}
    for each in reversed([schema, *schema.get("anyOf", ())]):
        properties.update(each.get("properties", {}))
    return properties


def fixed_value(schema: Json) -> str:
    """Return a document's schema's one value or its default, if a header can hold it, or none."""
    options = [schema["const"]] if "const" in schema else items_at(schema, "enum")
    value = options[0] if len(options) == 1 else schema.get("default")
    text = "" if value is None else as_text(value)
    return text if text.isascii() and text.isprintable() else ""
