"""Writes a value in a media type: for a body, for a parameter with `content`, or for a field."""

from __future__ import annotations

import contextlib
from typing import Any

from mcpgreen.expose.openapi import media_types
from mcpgreen.expose.openapi.media import Media
from mcpgreen.expose.openapi.values import as_json, as_text, invalid, is_untyped, may_be
from mcpgreen.expose.openapi.xml_writer import XmlWriter
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.schema.portability.keywords import listed


def from_json_text(argument: str, value: Any, schema: Json) -> Any:
    """Return the object or the list that a model has given as JSON text, as they often do."""
    is_like_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    if not is_like_json or may_be("string", schema):
        return value
    with contextlib.suppress(ValueError):
        return decode(value.encode("utf-8", "replace"), lenient=True)
    raise invalid(argument, "it is text, and not valid JSON")


def text_in(media: Media, argument: str, value: Any, schema: Json, root_name: str = "") -> str:
    """Write a value in a media type that is no form. Raises ToolError.

    `schema` is the converted one. `root_name` is for XML whose schema does not name its root.
    """
    media_type = media.media_type
    if media_types.is_json(media_type):
        return as_json(from_json_text(argument, value, schema))
    if media_types.is_xml(media_type):
        if not is_untyped(schema):
            value = from_json_text(argument, value, schema)
        text = XmlWriter(media.document, argument).write(value, media.schema, root_name)
        charset = media_types.charset_of(media_type)
        if charset == "utf-8" or text.startswith("<?xml"):
            return text
        return f'<?xml version="1.0" encoding="{charset}"?>{text}'
    if not isinstance(value, (list, dict)):
        return as_text(value)
    if media_types.is_json_lines(media_type):
        start = "\x1e" if media_types.essence(media_type).endswith("json-seq") else ""
        return "".join(f"{start}{as_json(item)}\n" for item in listed(value))
    if media_types.can_hold_json(media_type):
        return as_json(value)
    raise invalid(argument, f"give it as text, in the format {media_type:.100}")
