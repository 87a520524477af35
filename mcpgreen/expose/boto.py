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
_MAX_DEPTH = 4
_MAX_DESCRIPTION_LENGTH = 1000


def options_for(client: Any, name: str) -> dict[str, Any]:
    """Return the description and input schema of an operation; nothing for another method."""
    if name not in client.meta.method_to_api_mapping:
        return {}
    operation = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[name])
    schema = _schema(operation.input_shape, 0) if operation.input_shape else {}
    return {
        "description": _plain_text(operation.documentation) or operation.name,
        "input_schema": {
            "type": "object",
            "properties": {},
            **schema,
            "additionalProperties": False,
        },
    }


def _schema(shape: Any, depth: int) -> Json:
    """Describe one of botocore's shapes. The operation's own arguments are at depth 1."""
    if depth > _MAX_DEPTH or getattr(shape, "is_document_type", False):
        return {}
    schema: Json = {"type": _TYPES[shape.type_name]} if shape.type_name in _TYPES else {}
    if depth == 1 and shape.documentation:
        schema["description"] = _plain_text(shape.documentation.partition("</p>")[0])
    if shape.type_name == "list":
        schema["items"] = _schema(shape.member, depth + 1)
    elif shape.type_name == "map":
        schema.update(properties={}, additionalProperties=_schema(shape.value, depth + 1))
    elif shape.type_name == "structure":
        schema["properties"] = {
            name: _schema(each, depth + 1) for name, each in shape.members.items()
        }
        # botocore fills in an idempotency token.
        required = [
            name
            for name in shape.required_members
            if not shape.members[name].metadata.get("idempotencyToken")
        ]
        if required:
            schema["required"] = required
    return schema


def _plain_text(markup: str) -> str:
    """Return the text of botocore's HTML documentation, cut to a length that suits a list."""
    paragraphs = (re.sub(r"<[^>]*>", "", part) for part in markup.split("</p>"))
    text = "\n\n".join(" ".join(html.unescape(p).split()) for p in paragraphs if p.strip())
    if len(text) <= _MAX_DESCRIPTION_LENGTH:
        return text
    return text[:_MAX_DESCRIPTION_LENGTH].rpartition(" ")[0] + " ..."
