"""Reads the `content` of a body or of a parameter: its media type, and how its fields are sent."""

from __future__ import annotations

from typing import Any, NamedTuple

from mcpgreen.expose.openapi import media_types
from mcpgreen.expose.openapi.document import Document, Unusable
from mcpgreen.expose.openapi.media_types import MULTIPART, OCTET_STREAM, essence
from mcpgreen.expose.openapi.schemas import FILE, SchemaConverter
from mcpgreen.expose.openapi.styles import Style, style_of
from mcpgreen.expose.openapi.uploads import FILE_HINT
from mcpgreen.expose.openapi.values import as_json, fixed_value, is_untyped, may_be
from mcpgreen.expose.openapi.xml_shapes import Shapes
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import HEADER_NAME
from mcpgreen.protocol.messages import object_at

_MAX_SHAPE_LENGTH = 3000
_FILE_KINDS = ("image/", "audio/", "video/", "font/", OCTET_STREAM)
# We write these for each part.
_OWN_PART_HEADERS = ("content-type", "content-disposition", "content-length")


class Encoding(NamedTuple):
    """How a form's field is sent: in a style, or else in a media type, or else by its value."""

    style: Style | None = None
    # The types and ranges that it may have.
    media_types: tuple[str, ...] = ()
    # The names and values of its part's further headers.
    headers: tuple[tuple[str, str], ...] = ()


class Media(NamedTuple):
    """One of the media types that a body or a parameter may have, with what is said of it."""

    # With its parameters. It is never a range.
    media_type: str
    schema: Any
    document: Document
    # By field, if it is a form.
    encodings: dict[str, Encoding]
    # All the types and ranges that it may have.
    offered: tuple[str, ...]
    # What the document describes, and is never sent. Each is a noun, and then the reason.
    omissions: tuple[tuple[str, str], ...] = ()
    # What takes its place when a field is a file, if the document offers a form in parts too.
    in_parts: Media | None = None

    @property
    def is_any(self) -> bool:
        """Whether its type was chosen from a range, so that a file may have its own."""
        return self.media_type not in self.offered

    def body_schema(self, converter: SchemaConverter) -> Json:
        """Return the JSON Schema of what a model gives for a body of this type."""
        media_type = self.media_type
        takes_parts = self.in_parts is not None or media_types.is_multipart(media_type)
        schema = converter.convert(self.schema, takes_parts or not _takes_data(media_type))
        in_parts = self.in_parts
        if in_parts is not None and in_parts.schema != self.schema and "properties" in schema:
            # A file may be described only in the type that can carry one.
            fields = in_parts.body_schema(converter).get("properties", {})
            files = {name: FILE for name, field in fields.items() if field is FILE}
            if files.keys() - schema["properties"].keys():
                schema = {**schema, "properties": {**files, **schema["properties"]}}
        if media_types.is_form(media_type):
            return self._form_schema(schema)
        if media_types.is_json(media_type) and not self.is_any:
            return schema
        is_binary = schema is FILE or schema.get("format") == "binary"
        if is_binary or (_is_for_files(media_type) and not _is_plain(schema)):
            return FILE
        return self.text_schema(schema)

    def text_schema(self, schema: Json, is_named: bool = False) -> Json:
        """Return a converted schema, or that of a text if we cannot write its data in this type.

        `is_named` says that XML has a name for its root, even if the schema gives none.
        """
        media_type = self.media_type
        if media_types.is_xml(media_type):
            shape = Shapes(self.document).of(self.schema)
            is_written_by_us = bool(is_named or shape.name or shape.component)
        else:
            is_written_by_us = _takes_data(media_type) or media_types.can_hold_json(media_type)
        if is_written_by_us or _is_plain(schema):
            return schema
        shown = f" Its data is like: {as_json(schema):.{_MAX_SHAPE_LENGTH}}" if schema else ""
        return {"type": "string", "description": f"Text in the format {media_type}.{shown}"}

    def _form_schema(self, schema: Json) -> Json:
        if schema is FILE or not (may_be("object", schema) or "type" not in schema):
            # Generators describe an upload so, and leave out the name of its field.
            description = f"The form's fields, by name. {FILE_HINT}"
            return {"type": "object", "properties": {}, "description": description}
        properties = dict(schema.get("properties", {}))
        for name in properties.keys() & self.encodings.keys():
            offered = self.encodings[name].media_types
            # Since OpenAPI 3.1, a file's schema has no type.
            if offered and _is_for_files(offered[0]) and is_untyped(properties[name]):
                properties[name] = FILE
        return {**schema, "properties": properties} if properties else schema


def choose_media(document: Document, content: Json) -> Media:
    """Take the media type of `content` that is easiest for a model to write. Raises Unusable."""
    # Some documents have an empty key, or a word such as "default".
    content = {key if "/" in key else "*/*": node for key, node in content.items()}
    offered = tuple(each.strip() for each in content if each.isascii() and each.isprintable())
    best = max(content, key=media_types.preference)
    media = _read_media(document, best, content[best], offered)
    with_parts = [each for each in content if essence(each) == MULTIPART]
    if with_parts and best not in with_parts:
        try:
            in_parts = _read_media(document, with_parts[0], content[with_parts[0]], offered)
        except Unusable as reason:
            return media._replace(omissions=(("the body in parts", str(reason)),))
        return media._replace(in_parts=in_parts, omissions=in_parts.omissions)
    return media


def _read_media(document: Document, key: str, node: Any, offered: tuple[str, ...]) -> Media:
    """Read the Media Type Object of the type or range `key`. Raises Unusable."""
    media_type = _checked(media_types.concrete(key))
    raw = _object_or_empty(document, node)
    schema = raw.get("schema")
    if schema is None and "itemSchema" in raw:
        schema = {"type": "array", "items": raw["itemSchema"]}
    _check_writable(document, media_type, raw, schema)
    declared = object_at(raw, "encoding") if media_types.is_form(media_type) else {}
    encodings, omissions = {}, []
    for name in declared:
        encodings[name] = _encoding_of(document, media_type, name, object_at(declared, name))
        sent = {*_OWN_PART_HEADERS, *(each.lower() for each, _ in encodings[name].headers)}
        omissions += [
            (f"the header '{each:.60}' of the part '{name:.60}'", "it has no fixed value")
            for each in _part_headers(media_type, object_at(declared, name))
            if each.lower() not in sent
        ]
    return Media(media_type, schema, document, encodings, offered, tuple(omissions))


def _object_or_empty(document: Document, node: Any) -> Json:
    return document.resolve(node) if isinstance(node, dict) else {}


def _checked(media_type: str) -> str:
    if not (media_type.isascii() and media_type.isprintable()):
        raise Unusable("its media type has a character that a header cannot carry")
    return media_type


def _takes_data(media_type: str) -> bool:
    """Whether we can write lists and objects in a media type."""
    tests = (media_types.is_json, media_types.is_json_lines, media_types.is_xml)
    return any(test(media_type) for test in (*tests, media_types.is_form))


def _is_plain(schema: Json) -> bool:
    """Whether a converted schema allows no list and no object."""
    return not (is_untyped(schema) or may_be("object", schema) or may_be("array", schema))


def _is_for_files(media_type: str) -> bool:
    is_text = essence(media_type).startswith("text/") or media_types.can_hold_json(media_type)
    return not (is_text or _takes_data(media_type))


def _check_writable(document: Document, media_type: str, raw: Json, schema: Any) -> None:
    """Raise Unusable if a schema describes data that we cannot write in its media type."""
    name = essence(media_type)
    if media_types.is_multipart(name):
        is_positional = "prefixEncoding" in raw or "itemEncoding" in raw
        if is_positional or (name != MULTIPART and not Shapes(document).of(schema).properties):
            raise Unusable(f"its {name:.100} has parts with no names")
    is_a_data_format = _is_for_files(name) and not name.startswith(_FILE_KINDS)
    if is_a_data_format and Shapes(document).of(schema).properties:
        raise Unusable(f"its fields cannot be written as {name:.100}")


def _encoding_of(document: Document, form_type: str, name: str, raw: Json) -> Encoding:
    """Read an Encoding Object. Raises Unusable."""
    declared = str(raw.get("contentType") or "").split(",")
    offered = tuple(_checked(each.strip()) for each in declared if each.strip())
    if offered and all(map(media_types.is_multipart, offered)):
        raise Unusable(f"its field '{name:.60}' has parts of its own")
    headers = []
    for header, node in _part_headers(form_type, raw).items():
        if header.lower() in _OWN_PART_HEADERS:
            continue
        described = document.resolve(node)
        value = fixed_value(_object_or_empty(document, described.get("schema")))
        if value and HEADER_NAME.fullmatch(header):
            headers.append((header, value))
        elif described.get("required") is True:
            raise Unusable(f"its part '{name:.60}' needs a header, '{header:.60}', with no value")
    has_style = not raw.keys().isdisjoint(("style", "explode", "allowReserved"))
    # A part's style outranks its type only since OpenAPI 3.1.
    if not has_style or (
        offered and media_types.is_multipart(form_type) and document.version < "3.1"
    ):
        return Encoding(None, offered, tuple(headers))
    style = style_of(raw, "query")
    if not style.is_defined_in("query"):
        raise Unusable(
            f"its field '{name:.60}' has the style '{style.name:.60}', which no form has"
        )
    return Encoding(style, offered, tuple(headers))


def _part_headers(form_type: str, encoding: Json) -> Json:
    return object_at(encoding, "headers") if media_types.is_multipart(form_type) else {}
