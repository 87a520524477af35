"""Finds the files in a body that a model has given, and chooses the media type of each."""

from __future__ import annotations

import base64
import dataclasses
import mimetypes
from collections.abc import Sequence
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.media_types import OCTET_STREAM, essence, is_in_range, is_range
from mcpgreen.expose.openapi.schemas import FILE
from mcpgreen.expose.openapi.values import as_text, may_be, properties_of
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.portability.keywords import listed

FILE_HINT = 'A file is {"filename": ..., "text": ...}, or has "base64" in place of "text".'


@dataclasses.dataclass
class Upload:
    """A file. `given_type` is empty unless the model named one."""

    name: str
    given_type: str
    data: bytes

    def media_type(self, offered: Sequence[str]) -> str:
        """Return its media type, of the types and ranges that the document offers, if any."""
        own = self.given_type or mimetypes.guess_type(self.name)[0] or OCTET_STREAM
        for each in offered:
            if is_in_range(own, each):
                return own if is_range(each) else each
        if self.given_type and offered and OCTET_STREAM not in map(essence, offered):
            raise ToolError(f"The file's type must be {' or '.join(offered):.500}.")
        named = [each for each in offered if not is_range(each)]
        return min(named, key=lambda each: essence(each) != OCTET_STREAM, default=own)


def has_an_upload(field: Any) -> bool:
    """Whether a field's value is an Upload, or a list that has one."""
    return any(isinstance(item, Upload) for item in listed(field))


def with_uploads(value: Any, schema: Json) -> Any:
    """Return a body with an Upload for each file, and a list wherever only a list is declared."""
    if value is None:
        return None
    # Generators often describe a file by the URL that it is read back as.
    is_a_file = isinstance(value, dict) and "filename" in value and may_be("string", schema)
    if schema is FILE or (is_a_file and not may_be("object", schema)):
        return read_file(value)
    if schema.get("type") in ("array", ["array", "null"]):
        return [with_uploads(item, schema["items"]) for item in listed(value)]
    if not isinstance(value, dict):
        return value
    known = properties_of(schema)
    return {name: with_uploads(item, known.get(name, {})) for name, item in value.items()}


def looks_like_a_file(value: Any) -> bool:
    """Whether an object has a filename, and one or more of FILE's other keys, and no others."""
    return isinstance(value, dict) and {"filename"} < value.keys() <= FILE["properties"].keys()


def read_file(given: Any) -> Upload:
    """Read what was given for FILE. Any value but an object is the file's text."""
    given = given if isinstance(given, dict) else {"text": as_text(given)}
    has_both = given.get("text") and given.get("base64")
    if has_both or not given.keys() <= FILE["properties"].keys():
        raise ToolError(FILE_HINT)
    name, kind = str(given.get("filename") or "upload"), str(given.get("type") or "")
    if not (kind.isascii() and kind.isprintable()):
        raise ToolError("A file's type takes printable ASCII only.")
    try:
        if "base64" in given and not given.get("text"):
            return Upload(name, kind, base64.b64decode(given["base64"], validate=True))
        return Upload(name, kind, given["text"].encode("utf-8", "replace"))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise ToolError(FILE_HINT) from None
