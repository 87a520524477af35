"""Describes the methods of a boto3 client, whose signatures say only `**kwargs`."""

from __future__ import annotations

import html
import re
from typing import Any

from mcpgreen.protocol.codec import Json

_TYPES = {
    **dict.fromkeys(["string", "blob", "timestamp"], "string"),
    **dict.fromkeys(["integer", "long"], "integer"),
    **dict.fromkeys(["float", "double"], "number"),
    **dict.fromkeys(["structure", "map"], "object"),
    "boolean": "boolean",
    "list": "array",
}
# Some operations nest without end, or would fill a model's context.
_LEVELS_DESCRIBED = 4
_LONGEST_DESCRIPTION = 1000


def options_for(client: Any, name: str) -> dict[str, Any]:
    """Return the description and input schema of an operation; nothing for another method."""
    if name not in client.meta.method_to_api_mapping:
        return {}
    operation = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[name])
    schema: Json = {"type": "object", "properties": {}}
    if operation.input_shape is not None:
        schema.update(_schema(operation.input_shape, 0))
    if client.meta.service_model.service_name == "glacier":
        # botocore fills in its required account id, which the model does not mark.
        schema.pop("required", None)
    return {
        "description": _text(operation.documentation) or operation.name,
        "input_schema": {**schema, "additionalProperties": False},
    }


def _schema(shape: Any, level: int) -> Json:
    if level > _LEVELS_DESCRIBED or getattr(shape, "is_document_type", False):
        return {}
    schema: Json = {"type": _TYPES[shape.type_name]} if shape.type_name in _TYPES else {}
    if level == 1 and shape.documentation:
        schema["description"] = _text(shape.documentation.partition("</p>")[0])
    if shape.type_name == "list":
        schema["items"] = _schema(shape.member, level + 1)
    elif shape.type_name == "map":
        schema.update(properties={}, additionalProperties=_schema(shape.value, level + 1))
    elif shape.type_name == "structure":
        members = shape.members
        schema["properties"] = {name: _schema(each, level + 1) for name, each in members.items()}
        if required := [
            name
            for name in shape.required_members
            if not members[name].metadata.get("idempotencyToken")
        ]:
            schema["required"] = required
    return schema


def _text(markup: str) -> str:
    paragraphs = (re.sub(r"<[^>]*>", "", part) for part in markup.split("</p>"))
    text = "\n\n".join(" ".join(html.unescape(p).split()) for p in paragraphs if p.strip())
    if len(text) <= _LONGEST_DESCRIPTION:
        return text
    return text[:_LONGEST_DESCRIPTION].rpartition(" ")[0] + " ..."
