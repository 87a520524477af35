"""The shape of a Pydantic model: Pydantic's own schema, simplified, and its own validation."""

from __future__ import annotations

import contextlib
import sys
import typing
from functools import partial
from typing import Any

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.schema.encoders import Encoders, may_be_encoded
from mcpgreen.schema.hints import UnsupportedType, resolve
from mcpgreen.schema.markers import first_fault
from mcpgreen.schema.models import is_database_model, is_pydantic, pydantic_fields
from mcpgreen.schema.records import NO_DEFAULT, or_null, slots_of, without_null
from mcpgreen.schema.scalars import Shape
from mcpgreen.schema.validator import subschemas


def model_shape(kind: Any, output: bool, definitions: Json, encoders: Encoders) -> Shape:
    """Return the shape of a model or a Pydantic dataclass, or raise UnsupportedType."""
    if output and (fields := _untyped_fields(kind, encoders)):
        return Shape({"type": "object", "properties": fields})
    return Shape(_schema_of(kind, output, definitions), partial(_build, kind))


def _untyped_fields(model: Any, encoders: Encoders) -> Json | None:
    """Return a schema of any value for each field, if Pydantic's own schema would be wrong.

    That is so when the model holds, at any depth, a database model or a type with an encoder.
    """
    seen: list[Any] = []

    def differs(hint: Any) -> bool:
        origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
        if may_be_encoded(hint, encoders) or any(map(differs, args)):
            return True
        if not isinstance(origin, type) or origin in seen:
            return False
        seen.append(origin)
        if is_database_model(origin):
            return True
        if is_pydantic(origin):
            return any(differs(inner) for _, inner in pydantic_fields(origin).values())
        slots = slots_of(origin, True) or ()
        with contextlib.suppress(UnsupportedType):
            return any(differs(resolve(slot.annotation, slot.namespace)) for slot in slots)
        return False

    if not differs(model):
        return None
    if getattr(model, "__pydantic_root_model__", False):
        raise UnsupportedType(f"{model.__qualname__} may come out as anything")
    return {key: {} for key, _ in pydantic_fields(model).values()}


def _schema_of(kind: Any, output: bool, definitions: Json) -> Json:
    """Return a model's schema in our plain style, adding recursive parts to `definitions`."""
    try:
        if hasattr(kind, "model_json_schema"):
            schema = kind.model_json_schema(mode="serialization" if output else "validation")
        elif hasattr(kind, "__pydantic_validator__"):
            schema = sys.modules["pydantic"].TypeAdapter(kind).json_schema()
        else:
            schema = kind.schema(ref_template="#/$defs/{model}")
    except Exception as error:
        raise UnsupportedType(f"{kind.__name__} has no JSON Schema ({error})") from None
    schema = dict(schema)
    named = schema.pop("$defs", None) or schema.pop("definitions", {})

    def inline(node: Any, open_names: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, open_names) for item in node]
        if not isinstance(node, dict):
            return node
        if not isinstance(node.get("$ref"), str):
            return {key: inline(item, open_names) for key, item in node.items()}
        name = node["$ref"].rpartition("/")[2]
        if name in open_names:
            if name not in definitions:
                definitions[name] = {}
                definitions[name] = inline(named[name], (name,))
            return node
        beside = {key: item for key, item in node.items() if key != "$ref"}
        return {**inline(named[name], (*open_names, name)), **beside}

    plain: Json = inline(schema, ())
    # Innermost first, since taking null out of a union copies the member that is left.
    for node in reversed(list(subschemas([plain, list(definitions.values())]))):
        _make_plain(node, output)
    return plain


def _make_plain(node: Json, output: bool) -> None:
    node.pop("discriminator", None)
    if output:
        node.pop("format", None)
    if node.get("type") == "array":
        node.setdefault("items", {})
    if node.get("type") != "object":
        return
    properties = node.setdefault("properties", {})
    for name, field in properties.items():
        defaults_to_none = field.get("default", NO_DEFAULT) is None
        if output and defaults_to_none:
            properties[name] = or_null(field)
        elif not output and "anyOf" in field and name not in node.get("required", ()):
            if defaults_to_none:
                del field["default"]
            properties[name] = without_null(field)


def _build(kind: Any, value: Any) -> Any:
    """Make a model from JSON that fits its schema. Its own validators may still refuse."""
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
