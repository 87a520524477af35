"""Writes an object as a form: as a query is written, or in parts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus

from mcpgreen.expose.openapi import media_types
from mcpgreen.expose.openapi.content import text_in
from mcpgreen.expose.openapi.media import Encoding, Media
from mcpgreen.expose.openapi.styles import Escape, Pair, Style, StyleWriter
from mcpgreen.expose.openapi.uploads import Upload, has_an_upload
from mcpgreen.expose.openapi.values import (
    as_text,
    bounded,
    check_values,
    invalid,
    may_be,
    overrides_method,
    properties_of,
)
from mcpgreen.expose.openapi.xml_shapes import Shapes
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.portability.keywords import listed

# A part's filename, if it is a file; its media type, unless it is plain text; and its bytes.
Part = tuple["str | None", str, bytes]

_BY_VALUE = Encoding()
# For an object that the document does not describe, and so gives no way to write.
_BRACKETS = Style("deepObject", explode=True)


class FormWriter:
    """Writes `value`, the argument that errors call `argument`. Raises ToolError.

    `schema` is the converted one.
    """

    def __init__(self, media: Media, argument: str, value: Any, schema: Json) -> None:
        if not isinstance(value, dict):
            raise invalid(argument, "a form is an object")
        self._media = media
        self._argument = argument
        self._declared = properties_of(schema)
        self._shapes = Shapes(media.document)
        for name, item in value.items():
            if item is None and may_be("null", self._declared.get(name, {})):
                raise invalid(f"{argument}.{name}", "a form cannot say null")
        self._fields = {name: item for name, item in value.items() if item is not None}

    def pairs(self) -> list[Pair]:
        """Return its pairs, for `styles.query_of`."""
        charset = media_types.charset_of(self._media.media_type)
        return bounded(pair for name in self._fields for pair in self._pairs_of(name, charset))

    def multipart(self) -> tuple[str, bytes]:
        """Return its Content-Type and its bytes, in parts."""
        boundary = os.urandom(16).hex()
        chunks = []
        for field in self._in_order():
            headers = self._encoding_of(field).headers
            more = "".join(f"\r\n{name}: {value}" for name, value in headers)
            for name, (filename, media_type, data) in bounded(self._parts_of(field)):
                head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
                head += "" if filename is None else f'; filename="{_quoted(filename)}"'
                head += f"\r\nContent-Type: {media_type}" if media_type else ""
                chunks.append(b"%b\r\n\r\n%b\r\n" % (f"{head}{more}".encode(), data))
        declared = self._media.media_type
        pieces = declared.split(";") if media_types.is_multipart(declared) else []
        kept = [each for each in pieces if not each.strip().lower().startswith("boundary=")]
        content_type = f"{';'.join(kept) or media_types.MULTIPART}; boundary={boundary}"
        return content_type, b"".join([*chunks, f"--{boundary}--\r\n".encode()])

    def _in_order(self) -> list[str]:
        """Return the fields as the schema has them, but files last, as streaming servers need."""
        places = {name: place for place, name in enumerate(self._declared)}

        def place_of(name: str) -> tuple[bool, int]:
            return has_an_upload(self._fields[name]), places.get(name, len(places))

        return sorted(self._fields, key=place_of)

    def _encoding_of(self, name: str) -> Encoding:
        return self._media.encodings.get(name, _BY_VALUE)

    def _pairs_of(self, name: str, charset: str) -> Iterable[Pair]:
        encoding, value = self._encoding_of(name), self._fields[name]
        escape = partial(quote_plus, encoding=charset)
        if encoding.style is not None:
            return self._styled(
                name, encoding.style, encoding.style.escape_for("query", "", charset)
            )
        if not encoding.media_types and name not in self._declared:
            return self._styled(name, _BRACKETS, escape)
        # Before OpenAPI 3.2, a field's type is that of its whole list, as a parameter's is.
        is_whole = self._media.document.version < "3.2" and encoding.media_types
        if is_whole and media_types.is_json(encoding.media_types[0]):
            return [(name, escape(self._typed_text(name, value, is_item=False)[1]))]
        is_item = isinstance(value, list)
        return [
            (name, escape(self._typed_text(name, each, is_item)[1])) for each in self._items(name)
        ]

    def _parts_of(self, name: str) -> Iterator[tuple[str, Part]]:
        encoding, value = self._encoding_of(name), self._fields[name]
        if encoding.style is not None and not has_an_upload(value):
            for each, text in self._styled(name, encoding.style, str):
                yield each, (None, "", text.encode())
            return
        for item in self._items(name):
            if isinstance(item, Upload):
                yield name, (item.name, item.media_type(encoding.media_types), item.data)
            else:
                media_type, text = self._typed_text(name, item, isinstance(value, list))
                yield name, (None, media_type, text.encode(media_types.charset_of(media_type)))

    def _items(self, name: str) -> list[Any]:
        """Return the values that a field is sent with, one after another."""
        items = listed(self._fields[name])
        # An object or a list among them is sent as its JSON, which can say anything.
        outline = [None if item is None else True for item in items]
        check_values(f"{self._argument}.{name}", outline)
        return items

    def _styled(self, name: str, style: Style, escape: Escape) -> Iterable[Pair]:
        argument, value = f"{self._argument}.{name}", self._fields[name]
        check_values(argument, value, is_nested=True)
        writer = StyleWriter(argument, style, escape)
        for member in value if writer.names_members(value) else ():
            is_a_field = member in self._declared or member in self._fields
            if overrides_method(member) or (is_a_field and member != name):
                raise invalid(argument, f"it cannot have '{member:.60}'")
        return writer.pairs(name, value, is_indexed=style is not _BRACKETS)

    def _typed_text(self, name: str, value: Any, is_item: bool) -> tuple[str, str]:
        """Return the media type and the text of a field's value, or of an item of its list."""
        offered = self._encoding_of(name).media_types
        if not offered or all(map(media_types.is_range, offered)):
            return media_types.JSON if isinstance(value, (list, dict)) else "", as_text(value)
        media_type = media_types.concrete(max(offered, key=media_types.preference))
        schema = self._declared.get(name, {})
        declared = self._shapes.of(self._media.schema, self._fields).properties.get(name)
        if is_item:
            schema, declared = schema.get("items", {}), self._shapes.of(declared).other_items
        media = self._media._replace(media_type=media_type, schema=declared)
        return media_type, text_in(media, f"{self._argument}.{name}", value, schema, name)


def _quoted(text: str) -> str:
    """Percent-encode what would end a quoted string, or a line, in a part's header."""
    return "".join(quote(each) if each in '"\\\r\n' else each for each in text)
