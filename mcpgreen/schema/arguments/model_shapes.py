"""The shape of a Pydantic model: Pydantic's own schema, simplified, and its own validation."""

from __future__ import annotations

import contextlib
import copy
import sys
import typing
from functools import partial
from typing import Any, Literal

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.defaults import NO_DEFAULT, is_harmless
from mcpgreen.schema.arguments.pydantic_inputs import (
    build_from_raw,
    build_model,
    check_defaults,
    sees_raw_values,
    v1_models,
)
from mcpgreen.schema.arguments.records import (
    NULL,
    or_null,
    slots_of,
    with_null_as_a_type,
    without_null,
)
from mcpgreen.schema.arguments.scalars import Shape
from mcpgreen.schema.arguments.unions import guarded_for_pydantic
from mcpgreen.schema.encoders import Encoders, may_be_encoded
from mcpgreen.schema.hints import UnsupportedType, resolve
from mcpgreen.schema.models import is_database_model, is_pydantic, pydantic_fields
from mcpgreen.schema.validation.validator import Validator, subschemas

Use = Literal["result", "listed", "enforced"]


def result_shape(kind: Any, definitions: Json, encoders: Encoders) -> Shape:
    """Return the shape of a model in a result, or raise UnsupportedType."""
    if fields := _untyped_fields(kind, encoders):
        return Shape({"type": "object", "properties": fields})
    return Shape(_schema_of(kind, "result", definitions))


def argument_shape(kind: Any, root: Json, enforces: bool) -> Shape:
    """Return the shape of a model or a Pydantic dataclass, or raise UnsupportedType.

    With `enforces`, its schema also has what the model accepts and hosts are not shown.
    """
    is_raw = enforces and sees_raw_values(kind)
    if is_raw:
        root = {"$defs": {}}
    schema = _schema_of(kind, "enforced" if enforces else "listed", root["$defs"])
    check_defaults(kind)
    build = guarded_for_pydantic(partial(build_model, kind), schema, root)
    if not is_raw:
        return Shape(schema, build)
    anything = {"type": ["string", "number", "boolean", "array", "object"]}
    return Shape(anything, partial(build_from_raw, build, Validator(schema, root=root)))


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


def _schema_of(kind: Any, use: Use, definitions: Json) -> Json:
    """Return a model's schema in our plain style, adding recursive parts to `definitions`."""
    mode = "serialization" if use == "result" else "validation"
    try:
        if hasattr(kind, "model_json_schema"):
            schema = kind.model_json_schema(mode=mode)
        elif hasattr(kind, "__pydantic_validator__"):
            schema = sys.modules["pydantic"].TypeAdapter(kind).json_schema()
        else:
            schema = _v1_schema(kind)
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
        if name in open_names or (open_names and name in definitions.keys() - known):
            if name not in definitions:
                definitions[name] = {}
                definitions[name] = inline(named[name], (name,))
            return node
        beside = {key: item for key, item in node.items() if key != "$ref"}
        return {**inline(named[name], (*open_names, name)), **beside}

    known = set(definitions)
    plain: Json = inline(schema, ())
    added = [definitions[name] for name in definitions.keys() - known]
    # Innermost first, since taking null out of a union copies the member that is left.
    for node in reversed(list(subschemas([plain, added]))):
        _make_plain(node, use)
    return plain


def _v1_schema(kind: Any) -> Json:
    """Return the schema of a model of Pydantic 1, with the nulls that it leaves out."""
    schema: Json = copy.deepcopy(kind.schema(ref_template="#/$defs/{model}"))
    for model in v1_models(kind):
        node = schema.get("definitions", {}).get(model.__name__, schema if model is kind else {})
        properties = node.get("properties", {})
        for field in model.__fields__.values():
            if field.allow_none and field.alias in properties:
                union = {"anyOf": [properties[field.alias], NULL]}
                if field.default is None and not (field.default_factory or field.required):
                    union["default"] = None  # type: ignore[assignment]
                properties[field.alias] = union
    return schema


def _make_plain(node: Json, use: Use) -> None:
    node.pop("discriminator", None)
    if use == "result":
        node.pop("format", None)
    if node.get("type") == "array":
        node.setdefault("items", {})
    if node.get("type") != "object":
        return
    properties = node.setdefault("properties", {})
    for name, field in properties.items():
        if not isinstance(field, dict):
            continue
        default = field.get("default", NO_DEFAULT)
        if use == "result":
            field = or_null(field) if default is None else field
        elif use == "listed" and (default is None or "x-mcp-header" in field):
            field = without_null(field)
        else:
            # Null is enforced even where None is the default: a model knows which fields were set.
            field = with_null_as_a_type(field, for_hosts=use == "listed")
        if not is_harmless(name, default):
            field.pop("default", None)
        properties[name] = field
