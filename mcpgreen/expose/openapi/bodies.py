"""Writes the argument `body` in the media type that its operation takes."""

from __future__ import annotations

from typing import Any

from mcpgreen.expose.openapi import media_types
from mcpgreen.expose.openapi.content import from_json_text, text_in
from mcpgreen.expose.openapi.forms import FormWriter
from mcpgreen.expose.openapi.media import Media
from mcpgreen.expose.openapi.schemas import FILE
from mcpgreen.expose.openapi.styles import query_of
from mcpgreen.expose.openapi.uploads import Upload, has_an_upload, looks_like_a_file, with_uploads
from mcpgreen.expose.openapi.values import invalid, is_untyped, overrides_method
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.portability.keywords import listed


def encode_body(media: Media, value: Any, schema: Json) -> tuple[str, bytes]:
    """Return a body's Content-Type and bytes. `schema` is the converted one. Raises ToolError."""
    media_type = media.media_type
    is_form = media_types.is_form(media_type)
    takes_fields = is_form or media_types.is_json(media_type)
    if takes_fields:
        value = from_json_text("body", value, schema)
    check_fields("body", value, schema)
    is_a_merge_patch = media_types.essence(media_type).endswith("merge-patch+json")
    if is_a_merge_patch and isinstance(value, list) and media_types.JSON_PATCH in media.offered:
        media_type = media_types.JSON_PATCH
    if looks_like_a_file(value) and not is_form and _may_be_a_file(media, schema):
        schema = FILE
    elif takes_fields and isinstance(value, dict) and schema is not FILE and "properties" in schema:
        schema = _with_undeclared_files(media, value, schema)
    # In any other media type, a text is the whole body already.
    if takes_fields or schema is FILE or not isinstance(value, str):
        value = with_uploads(value, schema)
    if isinstance(value, Upload):
        return value.media_type(media.offered), value.data
    fields = value.values() if takes_fields and isinstance(value, dict) else ()
    if any(map(has_an_upload, fields)) or media_types.is_multipart(media_type):
        return FormWriter(media.in_parts or media, "body", value, schema).multipart()
    charset = media_types.charset_of(media_type)
    if is_form:
        pairs = FormWriter(media, "body", value, schema).pairs()
        return media_type, query_of(pairs, charset).encode()
    return media_type, text_in(media, "body", value, schema).encode(charset)


def check_fields(argument: str, value: Any, schema: Json) -> None:
    """Raise ToolError for a field that is not declared, and would change the request's method."""
    for name in value if isinstance(value, dict) else ():
        if overrides_method(name) and name not in schema.get("properties", {}):
            raise invalid(argument, f"it cannot have '{name}'")


def _may_be_a_file(media: Media, schema: Json) -> bool:
    """Whether a whole body may be a file, though its schema does not say so."""
    return media.is_any and is_untyped(schema)


def _with_undeclared_files(media: Media, value: Json, schema: Json) -> Json:
    """Return a schema that has FILE for each field that looks like one, and has no other type."""
    properties = dict(schema["properties"])
    in_parts = media_types.is_multipart(media.media_type)
    for name, item in value.items():
        # drf-yasg calls a file read-only, so the schema may lack it. OpenAPI 3.1 gives it no type.
        declared = properties.get(name)
        is_open = declared is None or (in_parts and is_untyped(declared.get("items", declared)))
        if is_open and looks_like_a_file(item):
            properties[name] = FILE
        elif is_open and in_parts and item and all(map(looks_like_a_file, listed(item))):
            properties[name] = {"type": "array", "items": FILE}
    return {**schema, "properties": properties}
