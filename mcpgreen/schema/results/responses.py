"""Reads HTTP responses: an API's, and those of Django, Django REST framework and werkzeug.

Where a function takes `headers`, their names are in lower case, as `header_dict` gives them.
"""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from email.message import Message
from http import HTTPStatus
from typing import Any, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.content import Audio, Content, EmbeddedResource, Image
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.results.plain import MAX_ITEMS, is_loaded_type

MAX_STREAMED_BYTES = 16 << 20
# The key under which a result has what the response said besides its body.
RESPONSE_KEY = "_response"
# A header or a field with one of these words in its name speaks of paging or of totals.
PAGING_WORDS = frozenset(
    {"total", "totals", "totalpages", "totalcount", "count", "offset", "limit", "remaining"}
    | {"page", "pages", "paging", "pagination", "cursor", "cursors", "continuation", "marker"}
    | {"next", "nextlink", "prev", "previous", "after", "before", "more", "truncated", "partial"}
)
_PLACE_WORDS = frozenset({"location", "range", "locator", "entityid", "results", "records"})
# These make a header one about rates, timing or caches, whatever else its name has.
_OTHER_WORDS = frozenset(
    {"rate", "ratelimit", "quota", "retry", "call", "calls", "request", "requests", "usage"}
    | {"time", "duration", "query", "queries", "cache", "speed", "edge", "server"}
)
_NOT_NEEDED = ("content-location", "onion-location", "sforce-limit-info")
_PAGING_LINK = re.compile(
    r"""rel\s?=\s?["']?[\w ]{0,40}\b(next|prev|previous|first|last)\b""", re.I
)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONGEST_CONTENT_TYPE = 1000
# Any other name is no compression: Wagtail writes "None", and some servers a charset.
_UNREAD_COMPRESSIONS = ("br", "zstd", "compress", "x-compress", "bzip2", "xz")
_MOST_COMPRESSIONS = 3
_TEXT_ENDINGS = ("json", "jsonl", "xml", "yaml", "javascript", "csv", "sql", "urlencoded")
# A float keeps the value of any number that is written in this many characters, with no exponent.
_SAFE_FLOAT_LENGTH = 16


class WebResult:
    """A body with an HTTP status, which from 400 makes it an error.

    The body is a framework's response, or anything else that a tool could return. Of the
    `headers`, those about paging, totals or a new record's place go into a tool's result.
    """

    def __init__(
        self, body: Any, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        self.body = body
        self.status = status
        self.headers = headers or {}


class Page(NamedTuple):
    """What a response held. `body` is text, data or a content block."""

    body: Any
    status: int
    is_error: bool
    mime_type: str | None = None
    headers: Mapping[str, str] = {}

    def with_its_headers(self) -> Any:
        """Return the body, with what the headers say of paging, totals or a new record's place."""
        return with_headers(self.body, self.status, self.headers, {})

    def said_in_headers(self) -> Json:
        """Return only what `with_its_headers` would add."""
        said: Json = with_headers({}, self.status, self.headers, {})
        return said


def read_response(response: Any, source: str) -> Page:
    """Read and close a response or a WebResult. A binary body gets the URI `blob://{source}`."""
    if not isinstance(response, WebResult):
        return _read(response, response.status_code, source)
    if hasattr(response.body, "status_code") and hasattr(response.body, "headers"):
        return _read(response.body, response.status, source)
    return _page(response.body, response.status, None, header_dict(response.headers.items()))


def _read(response: Any, status: int, source: str) -> Page:
    try:
        headers = header_dict(response.headers.items())
        if 300 <= status < 400 and headers.get("location"):
            return Page(f"Redirected ({status}) to {headers['location']}", status, True)
        is_rest = is_loaded_type(response, "rest_framework.response", "Response")
        if is_rest and not response.is_rendered:
            # Outside its view it has no renderer, and inside one it may have chosen HTML.
            return _page("" if response.data is None else response.data, status, None, headers)
        content_type = headers.get("content-type") or "application/octet-stream"
        data = whole_body(status, headers, _bytes_of(response), MAX_STREAMED_BYTES)
        body = decode_body(data, content_type, getattr(response, "charset", "utf-8"))
        if isinstance(body, bytes):
            body = as_block(body, content_type, source)
        return _page(body, status, _type_of(content_type)[0], headers)
    finally:
        _close(response)


def _page(body: Any, status: int, mime_type: str | None, headers: Mapping[str, str]) -> Page:
    if status >= 400 and (body is None or (isinstance(body, str) and not body)):
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        body = f"{status} {phrase}"
    return Page(body, status, status >= 400, mime_type, headers)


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


def header_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """Return headers by their names in lower case. The values of a repeated one are joined."""
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name.lower(), []).append(str(value))
    for name in values.keys() & {"content-type", "content-length", "location"}:
        # These cannot be lists.
        del values[name][:-1]
    return {name: ", ".join(each) for name, each in values.items()}


def is_partial(status: int, headers: Mapping[str, str]) -> bool:
    """Whether a body is a range of bytes. Some APIs also answer 206 with a whole page of rows."""
    unit = headers.get("content-range", "bytes").lower()
    return status == 206 and unit.startswith("bytes") and "next-range" not in headers


def whole_body(status: int, headers: Mapping[str, str], body: bytes, limit: int) -> bytes:
    """Return a body, uncompressed. Raises ToolError if it was cut, or unpacks past `limit`."""
    length = headers.get("content-length", "").strip()
    has_length = status not in (204, 304) and "transfer-encoding" not in headers
    if has_length and re.fullmatch("[0-9]{1,20}", length) and len(body) < int(length):
        raise ToolError(f"The response was cut short: {len(body)} of its {length} bytes came.")
    encodings = headers.get("content-encoding", "").lower().split(",", _MOST_COMPRESSIONS)
    for encoding in reversed(encodings):
        if body:
            body = _uncompressed(body, encoding.strip(), limit)
    return body


def _uncompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in _UNREAD_COMPRESSIONS or "," in encoding:
        raise ToolError(f"The response is compressed with {encoding:.40}, which cannot be read.")
    try:
        if encoding in ("gzip", "x-gzip"):
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
                data = file.read(limit + 1)
        elif encoding == "deflate":
            unpacker = zlib.decompressobj()
            data = unpacker.decompress(body, limit + 1)
            if len(data) <= limit and not unpacker.eof:
                raise EOFError
        else:
            return body
    except (OSError, EOFError, zlib.error):
        raise ToolError(f"The response's {encoding} data is damaged or cut short.") from None
    if len(data) > limit:
        raise ToolError(f"The response runs past {limit >> 20} MiB. Ask for less.")
    return data


def decode_body(body: bytes, content_type: str, usual_charset: str = "utf-8") -> Any:
    """Return a body as data or text, as its Content-Type says, or else as its bytes.

    Raises ToolError for JSON that is cut short, or is not in its charset.
    """
    if not body:
        return ""
    kind, charset = _type_of(content_type or "text/plain")
    if "json" in kind:
        # With no charset, `json` knows UTF-8 from UTF-16.
        return _from_json(body, charset or json.detect_encoding(body))
    if kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS):
        return body.decode(charset or _codec_for(usual_charset) or "utf-8", "replace")
    return body


def _type_of(content_type: str) -> tuple[str, str | None]:
    """Return the media type, and the charset if it names one that we have."""
    header = Message()
    # The parser's time grows with the square of the length.
    header["Content-Type"] = content_type[:_LONGEST_CONTENT_TYPE]
    try:
        return header.get_content_type(), _codec_for(header.get_content_charset() or "")
    except (TypeError, ValueError):
        return header.get_content_type(), None


def _codec_for(charset: str) -> str | None:
    try:
        name = codecs.lookup(charset).name
        b" ".decode(name, "replace")  # To see that it is a codec for text.
    except (ValueError, LookupError):
        return None
    # That is no charset, and its time grows with the square of the length.
    return None if name == "punycode" else name


def _from_json(body: bytes, charset: str) -> Any:
    try:
        text = body.decode(charset).removeprefix("\ufeff")
    except ValueError:
        raise ToolError(
            f"The response is not valid {charset}. Its Content-Type must name its charset."
        ) from None
    try:
        return json.loads(text, parse_float=_exact_number, strict=False)
    except json.JSONDecodeError as error:
        # JSON Lines is read as text, and so are plain words that were labelled as JSON.
        if text.lstrip().startswith(("{", "[")) and error.msg != "Extra data":
            raise ToolError(f"The response's JSON is malformed or cut short: {error}.") from None
    except (ValueError, RecursionError):
        pass
    return text


def _exact_number(text: str) -> float | str:
    """Return a float or, where that would change the number, its text, as a Decimal goes out."""
    number = float(text)
    if len(text) <= _SAFE_FLOAT_LENGTH and "e" not in text and "E" not in text:
        return number
    try:
        return number if Decimal(repr(number)) == Decimal(text) else text
    except ArithmeticError:
        return text


def as_block(body: bytes, content_type: str, source: str) -> Content:
    """Return the content block for a binary body."""
    kind = _type_of(content_type)[0]
    if kind.startswith(("image/", "audio/")):
        return (Image if kind.startswith("image/") else Audio)(body, kind)
    return EmbeddedResource(f"blob://{source}", body, kind)


def with_headers(body: Any, status: int, headers: Mapping[str, str], facts: Json) -> Any:
    """Add the headers that a model needs to a body, with those `facts` that are not empty.

    They go under RESPONSE_KEY, beside an object's own fields or else beside `body`. With nothing
    to add, the body stays as it is.
    """
    known = {"headers": needed_headers(headers), **facts}
    said = {key: value for key, value in known.items() if value}
    if not said:
        return body
    data = {RESPONSE_KEY: {"status": status, **said}}
    if isinstance(body, Content):
        return ToolResult([body, encode(data).decode()], structured_content=data)
    if isinstance(body, dict) and RESPONSE_KEY not in body:
        return {**data, **body}
    return {**data, "body": body}


def needed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that speak of paging, of totals, or of the place of a new record."""
    return {name: value for name, value in headers.items() if _is_needed(name, value)}


def _is_needed(name: str, value: str) -> bool:
    if name == "link":
        return bool(_PAGING_LINK.search(value))
    words = words_in(name)
    is_about_the_body = not (PAGING_WORDS.isdisjoint(words) and _PLACE_WORDS.isdisjoint(words))
    return is_about_the_body and _OTHER_WORDS.isdisjoint(words) and name not in _NOT_NEEDED


def words_in(name: str) -> list[str]:
    """Return the words of a header's or a field's name, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def _close(response: Any) -> None:
    if hasattr(response, "iter_encoded"):
        response.close()
        return
    # Django's close() also says that a request has finished, which would close the database
    # connection in mid-transaction. It has no public way to close only the files.
    for close in getattr(response, "_resource_closers", ()):
        close()
