"""Content blocks, and the contents of resources."""

from __future__ import annotations

import binascii
from typing import Any, ClassVar

from mcpgreen.errors import ProtocolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.protocol.record import Member, Nested, Record, T


def to_base64(data: bytes | bytearray | memoryview) -> str:
    """Encode bytes as base64 text, as the protocol carries them."""
    return binascii.b2a_base64(data, newline=False).decode("ascii")


class _Binary(Member[T]):
    """A member that is base64 in the JSON, and reads as bytes."""

    def load(self, value: Any) -> bytes:
        try:
            return binascii.a2b_base64(value)
        except ValueError:
            raise ProtocolError(f"{self.key} is not base64.") from None


class Content(Record):
    """A content block. One of a type that this library does not know has `type` and `raw`."""

    type: Member[str] = Member("type", str, required=True)
    annotations: Member[Json | None] = Member("annotations", dict)

    @classmethod
    def check(cls, raw: Any, where: str) -> None:
        """Raise ProtocolError if `raw` is no block. Most are bare text, which is quick to tell."""
        is_bare = type(raw) is dict and len(raw) == 2 and raw.get("type") == "text"
        if not (is_bare and type(raw.get("text")) is str):
            super().check(raw, where)

    @classmethod
    def _class_for(cls: Any, raw: Json) -> Any:
        kind = raw.get("type")
        return _BLOCKS.get(kind, Content) if isinstance(kind, str) else Content


class Text(Content):
    """A block of text."""

    text: Member[str] = Member("text", str, required=True)

    def __init__(
        self, text: str, *, annotations: Json | None = None, meta: Json | None = None
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"Text takes a str, not {type(text).__name__}.")
        self.raw = drop_none(type="text", text=text, annotations=annotations, _meta=meta)


class _Media(Content):
    """A block of binary data. A subclass gives its `type`, and its default MIME type."""

    _kind: ClassVar[str]
    _default_mime_type: ClassVar[str]
    data: Member[bytes] = _Binary("data", str, required=True)
    mime_type: Member[str] = Member("mimeType", str, required=True)

    def __init__(
        self,
        data: bytes | str,
        mime_type: str | None = None,
        *,
        annotations: Json | None = None,
        meta: Json | None = None,
    ) -> None:
        self.raw = drop_none(
            type=self._kind,
            data=data if isinstance(data, str) else to_base64(data),
            mimeType=mime_type or self._default_mime_type,
            annotations=annotations,
            _meta=meta,
        )


class Image(_Media):
    """An image, from bytes or base64 text. PNG unless `mime_type` says otherwise."""

    _kind = "image"
    _default_mime_type = "image/png"


class Audio(_Media):
    """A sound, from bytes or base64 text. WAV unless `mime_type` says otherwise."""

    _kind = "audio"
    _default_mime_type = "audio/wav"


class ResourceContents(Record):
    """What one URI holds: `text`, or `blob` as bytes."""

    uri: Member[str] = Member("uri", str, required=True)
    mime_type: Member[str | None] = Member("mimeType", str)
    text: Member[str | None] = Member("text", str)
    blob: Member[bytes | None] = _Binary("blob", str)

    def __init__(
        self, uri: str, data: str | bytes, mime_type: str | None = None, *, meta: Json | None = None
    ) -> None:
        body = {"text": data} if isinstance(data, str) else {"blob": to_base64(data)}
        self.raw = drop_none(uri=uri, mimeType=mime_type, **body, _meta=meta)

    @classmethod
    def check(cls, raw: Any, where: str) -> None:
        """Raise ProtocolError unless `raw` has a URI, and text or a blob."""
        super().check(raw, where)
        if raw.get("text") is None and raw.get("blob") is None:
            raise ProtocolError(f"{where} has neither text nor blob.")


class EmbeddedResource(Content):
    """A resource carried whole inside a result. `resource` holds its contents."""

    resource: Member[ResourceContents] = Nested("resource", ResourceContents)

    def __init__(
        self,
        uri: str,
        data: str | bytes,
        mime_type: str | None = None,
        *,
        annotations: Json | None = None,
        meta: Json | None = None,
    ) -> None:
        self.raw = drop_none(
            type="resource",
            resource=ResourceContents(uri, data, mime_type).raw,
            annotations=annotations,
            _meta=meta,
        )


class ResourceLink(Content):
    """A pointer to a resource that the client may read."""

    uri: Member[str] = Member("uri", str, required=True)
    name: Member[str] = Member("name", str, required=True)
    title: Member[str | None] = Member("title", str)
    description: Member[str | None] = Member("description", str)
    mime_type: Member[str | None] = Member("mimeType", str)
    size: Member[int | None] = Member("size", int)

    def __init__(
        self,
        uri: str,
        name: str | None = None,
        *,
        title: str | None = None,
        description: str | None = None,
        mime_type: str | None = None,
        size: int | None = None,
        annotations: Json | None = None,
        meta: Json | None = None,
    ) -> None:
        self.raw = drop_none(
            type="resource_link",
            uri=uri,
            name=name or uri,
            title=title,
            description=description,
            mimeType=mime_type,
            size=size,
            annotations=annotations,
            _meta=meta,
        )


_BLOCKS: dict[str, type[Content]] = {
    "text": Text,
    "image": Image,
    "audio": Audio,
    "resource": EmbeddedResource,
    "resource_link": ResourceLink,
}


def block_json(block: str | Content) -> Json:
    """Return the JSON of a block, taking a string as text."""
    return (block if isinstance(block, Content) else Text(block)).raw


def joined_text(blocks: list[Content]) -> str:
    """Join the text of the text blocks, one to a line."""
    return "\n".join(block.text for block in blocks if isinstance(block, Text))
