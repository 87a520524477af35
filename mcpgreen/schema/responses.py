"""Reads the responses of Django, Django REST framework and werkzeug."""

from __future__ import annotations

from collections.abc import Iterable
from email.message import Message
from http import HTTPStatus
from typing import Any, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import decode
from mcpgreen.protocol.content import Audio, EmbeddedResource, Image
from mcpgreen.schema.plain import MAX_ITEMS, is_loaded_type

MAX_STREAMED_BYTES = 16 << 20
_LONGEST_CONTENT_TYPE = 1000
_UNCOMPRESSED = ("", "identity", "none")
_TEXT_ENDINGS = ("json", "jsonl", "xml", "yaml", "javascript", "csv", "sql", "urlencoded")


class WebResult:
    """A body with an HTTP status, which from 400 makes it an error.

    The body is a framework's response, or anything else that a tool could return.
    """

    def __init__(self, body: Any, status: int = 200) -> None:
        self.body = body
        self.status = status


class Page(NamedTuple):
    """What a response held. `body` is text, data or a content block."""

    body: Any
    status: int
    is_error: bool
    mime_type: str | None = None


def read_response(response: Any, source: str) -> Page:
    """Read and close a response or a WebResult. A binary body gets the URI `blob://{source}`."""
    if not isinstance(response, WebResult):
        return _read(response, response.status_code, source)
    if hasattr(response.body, "status_code") and hasattr(response.body, "headers"):
        return _read(response.body, response.status, source)
    return _page(response.body, response.status, None)


def _read(response: Any, status: int, source: str) -> Page:
    try:
        if 300 <= status < 400 and (location := response.headers.get("Location")):
            return Page(f"Redirected ({status}) to {location}", status, True)
        is_rest = is_loaded_type(response, "rest_framework.response", "Response")
        if is_rest and not response.is_rendered:
            # Outside its view it has no renderer, and inside one it may have chosen HTML.
            return _page("" if response.data is None else response.data, status, None)
        kind, charset = _type_of(response.headers.get("Content-Type") or "application/octet-stream")
        # Wagtail writes "None" here for a file that is not compressed.
        is_compressed = response.headers.get("Content-Encoding", "").lower() not in _UNCOMPRESSED
        mime_type = "application/octet-stream" if is_compressed else kind
        charset = charset or getattr(response, "charset", "utf-8")
        return _page(_decoded(_bytes_of(response), mime_type, charset, source), status, mime_type)
    finally:
        _close(response)


def _page(body: Any, status: int, mime_type: str | None) -> Page:
    if status >= 400 and (body is None or (isinstance(body, str) and not body)):
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        body = f"{status} {phrase}"
    return Page(body, status, status >= 400, mime_type)


def _bytes_of(response: Any) -> bytes:
    if hasattr(response, "iter_encoded"):
        return response.get_data() if response.is_sequence else _joined(response.iter_encoded())
    if response.streaming:
        return _joined(response)
    if not getattr(response, "is_rendered", True):
        response = response.render()
    return response.content  # type: ignore[no-any-return]


def _joined(chunks: Iterable[bytes]) -> bytes:
    body = bytearray()
    for count, chunk in enumerate(chunks):
        body += chunk
        if len(body) > MAX_STREAMED_BYTES or count >= MAX_ITEMS:
            raise ToolError(
                f"The response runs past {MAX_STREAMED_BYTES >> 20} MiB or {MAX_ITEMS:,} pieces. "
                "Ask for less."
            )
    return bytes(body)


def decode_body(body: bytes, content_type: str, source: str) -> Any:
    """Return a body as data, text or a content block, as its Content-Type says."""
    kind, charset = _type_of(content_type or "text/plain")
    return _decoded(body, kind, charset or "utf-8", source)


def _type_of(content_type: str) -> tuple[str, str | None]:
    """Return the media type, and the charset if one can be read."""
    header = Message()
    # The parser's time grows with the square of the length.
    header["Content-Type"] = content_type[:_LONGEST_CONTENT_TYPE]
    try:
        return header.get_content_type(), header.get_content_charset()
    except (TypeError, ValueError):
        return header.get_content_type(), None


def _decoded(body: bytes, mime_type: str, charset: str, source: str) -> Any:
    if not body:
        return ""
    if "json" in mime_type:
        try:
            return decode(body, lenient=True)
        except ValueError:
            pass
    if mime_type.startswith("text/") or mime_type.endswith(_TEXT_ENDINGS):
        try:
            return body.decode(charset, "replace")
        except (LookupError, ValueError):
            return body.decode("utf-8", "replace")
    if mime_type.startswith(("image/", "audio/")):
        return (Image if mime_type.startswith("image/") else Audio)(body, mime_type)
    return EmbeddedResource(f"blob://{source}", body, mime_type)


def _close(response: Any) -> None:
    if hasattr(response, "iter_encoded"):
        response.close()
        return
    # Django's close() also says that a request has finished, which would close the database
    # connection in mid-transaction. It has no public way to close only the files.
    for close in getattr(response, "_resource_closers", ()):
        close()
