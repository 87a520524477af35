"""Reads a parameter, in Swagger 2 or OpenAPI 3, and tells whether a model may give it."""

from __future__ import annotations

import re

from mcpgreen.expose.openapi.document import Document, Unusable
from mcpgreen.expose.openapi.media import Media, choose_media
from mcpgreen.expose.openapi.media_types import is_multipart
from mcpgreen.expose.openapi.schemas import SchemaConverter
from mcpgreen.expose.openapi.styles import collection_format_of, style_of
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import HEADER_NAME
from mcpgreen.protocol.messages import object_at

_LOCATIONS = ("path", "query", "querystring", "header", "cookie")
_PLAIN_TYPES = ("string", "number", "integer", "boolean")
# A request has these without any argument: from us, or from whoever gives the credentials.
_SUPPLIED_HEADERS = re.compile(
    r"authorization|host|accept(-encoding)?|content-(type|length)|connection"
)
# These say who is asking, where the request goes or how it is framed, so they are no arguments.
_RESERVED_HEADERS = re.compile(
    r"proxy-authorization|cookie|content-encoding"
    r"|transfer-encoding|upgrade|expect|te|forwarded|(x-)?remote-.*|script-name"
    r"|x-(forwarded-.*|real-ip|(http-)?method(-override)?|original-ur[il]|rewrite-url|script-name)"
)


class Parameter:
    """A parameter's object, `raw`, and how a value for it is written."""

    def __init__(self, name: str, location: str, raw: Json) -> None:
        self.name = name
        self.location = location
        self.raw = raw
        self.required = location == "path" or raw.get("required") is True
        # If it has a media type, a value is first made a text of that type.
        self.media: Media | None = None
        if "content" in raw:
            self.style = style_of({}, location)
        elif raw.keys().isdisjoint(("schema", "style", "explode", "allowReserved")):
            self.style = collection_format_of(raw)
        else:
            self.style = style_of(raw, location)

    @property
    def is_supplied(self) -> bool:
        """Whether it is a header that a request has anyway, or that OpenAPI says to ignore."""
        return self.location == "header" and bool(_SUPPLIED_HEADERS.fullmatch(dashed(self.name)))

    def prepare(self, document: Document) -> None:
        """Make it ready to be an argument. Raises Unusable if it cannot be one."""
        if self.location not in _LOCATIONS:
            raise Unusable(f"a request has no place called '{self.location:.60}'")
        if not self.name:
            raise Unusable("it has no name")
        if self.location in ("header", "cookie") and not HEADER_NAME.fullmatch(self.name):
            raise Unusable(f"no {self.location} can have that name")
        if self.location == "header" and _RESERVED_HEADERS.fullmatch(dashed(self.name)):
            raise Unusable("only --api-header may give that header")
        is_plain = object_at(self.raw, "schema").get("type", self.raw.get("type")) in _PLAIN_TYPES
        if not is_plain and not self.style.is_defined_in(self.location):
            raise Unusable(
                f"the style '{self.style.name:.60}' is not defined for a {self.location}"
            )
        if "content" in self.raw:
            content = object_at(self.raw, "content") or {"application/json": {}}
            self.media = choose_media(document, content)
            if is_multipart(self.media.media_type):
                raise Unusable("only a body can have parts")
        elif self.location == "querystring":
            raise Unusable("it has no content")

    def argument_schema(self, converter: SchemaConverter) -> Json:
        """Return the JSON Schema of what a model gives for it."""
        if self.media is None:
            # Swagger 2 writes the schema in the parameter itself.
            schema = converter.convert(self.raw.get("schema", self.raw))
        else:
            schema = self.media.text_schema(converter.convert(self.media.schema), is_named=True)
        if self.raw.get("description"):
            return {**schema, "description": str(self.raw["description"]).strip()}
        return schema


def dashed(header: str) -> str:
    """Return a header's name in the one spelling of all that WSGI takes for the same."""
    return header.lower().replace("_", "-")
