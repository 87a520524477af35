"""Makes one plain object of the top of an input schema, as every model's API requires."""

from __future__ import annotations

from typing import Any

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.portability.keywords import with_rules_described
from mcpgreen.schema.references import resolve_pointer

COMBINERS = ("allOf", "anyOf", "oneOf")
NOT_AT_THE_TOP = (*COMBINERS, "not", "enum", "const")
_MAX_HOPS = 10


def as_one_object(schema: Json) -> Json:
    """Return an object with the properties of all of a schema's parts and choices.

    The rules that join them go to its description.
    """
    top = resolved(schema, schema)
    parts = _parts_of(schema)
    # By the name of a property, each different schema that a part has for it.
    fields: dict[str, dict[bytes, Any]] = {}
    required: list[Any] = []
    for part, always_applies in parts:
        for name, field in object_at(part, "properties").items():
            fields.setdefault(name, {})[encode(field)] = field
        if always_applies and isinstance(part.get("required"), list):
            required += part["required"]
    properties = {name: _any_of(list(each.values())) for name, each in fields.items()}
    # What holds in every choice says the most.
    properties.update(object_at(top, "properties"))
    left_out = {key: top.pop(key) for key in NOT_AT_THE_TOP if key in top}
    top.pop("$ref", None)
    # It would refuse what only a part's own rules allowed.
    top.pop("unevaluatedProperties", None)
    top.update(type="object", properties=properties)
    if required:
        top["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
    return with_rules_described(top, left_out)


def resolved(schema: Any, root: Json) -> Json:
    """Return a copy in which a `$ref`, or an `allOf` of one, is replaced by what it stands for."""
    merged = dict(schema) if isinstance(schema, dict) else {}
    for _ in range(_MAX_HOPS):
        parts = merged.get("allOf")
        if _target_of(merged, root) is not None:
            key, inner = "$ref", _target_of(merged, root)
        elif isinstance(parts, list) and len(parts) == 1:
            key, inner = "allOf", parts[0]
        else:
            break
        if not isinstance(inner, dict) or ("properties" in inner and "properties" in merged):
            break
        del merged[key]
        merged = {**inner, **merged}
    return merged


def _target_of(schema: Json, root: Json) -> Any:
    reference = schema.get("$ref")
    is_pointer = isinstance(reference, str) and reference.partition("/")[0] == "#"
    return resolve_pointer(root, schema["$ref"]) if is_pointer else None


def _parts_of(root: Json) -> list[tuple[Json, bool]]:
    """List the schemas that describe the arguments as a whole, and whether each always applies."""
    parts = [(root, True)]
    seen = {id(root)}
    # The list grows as we go.
    for part, always_applies in parts:
        inner = [(_target_of(part, root), always_applies)]
        for key in COMBINERS:
            if isinstance(part.get(key), list):
                inner += [(each, always_applies and key == "allOf") for each in part[key]]
        for each in inner:
            if isinstance(each[0], dict) and id(each[0]) not in seen:
                seen.add(id(each[0]))
                parts.append(each)
    return parts


def _any_of(schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
