"""Makes data of an HTTP response's body and headers, whether an API or a framework gave them.

`whole_body` checks and unpacks a body, `decode_body` parses it, `as_block` wraps a binary one,
and `with_headers` adds what the headers say. Where a function takes `headers`, their names are in
lower case, as `header_dict` gives them.
"""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from email.message import Message
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, encode, mark_deep_arrays
from mcpgreen.protocol.content import Audio, Content, EmbeddedResource, Image
from mcpgreen.protocol.results import ToolResult

# The key under which a result has what the response said besides its body.
RESPONSE_KEY = "_response"
# A header or a field with one of these words in its name speaks of paging or of totals.
PAGING_WORDS = frozenset(
    {"total", "totals", "totalpages", "totalcount", "count", "offset", "limit", "remaining"}
    | {"page", "pages", "paging", "pagination", "cursor", "cursors", "continuation", "marker"}
    | {"next", "nextlink", "prev", "previous", "after", "before", "more", "truncated", "partial"}
)
# And these, of where a new record is, or of which part of the data this is.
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
_MAX_CONTENT_TYPE_LENGTH = 1000
# Any other name is no compression: Wagtail writes "None", and some servers a charset.
_UNSUPPORTED_COMPRESSIONS = ("br", "zstd", "compress", "x-compress", "bzip2", "xz")
_TEXT_ENDINGS = ("json", "jsonl", "xml", "yaml", "javascript", "csv", "sql", "urlencoded")
_NOT_IN_TEXT = re.compile(rb"\A%PDF|[\x00-\x08\x0e-\x1f]")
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
    encoding = headers.get("content-encoding", "").strip().lower()
    return _uncompressed(body, encoding, limit) if body else body


def _uncompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in _UNSUPPORTED_COMPRESSIONS or "," in encoding:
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


def decode_body(body: bytes, content_type: str, default_charset: str = "utf-8") -> Any:
    """Return a body as data or text, as its Content-Type says, or else as its bytes.

    Raises ToolError for JSON that is malformed or not in its charset.
    """
    if not body:
        return ""
    header = parse_content_type(content_type or "text/plain")
    media_type = header.get_content_type()
    if "json" in media_type:
        return _from_json(_decode_text(body, header, "utf-8", "strict").removeprefix("\ufeff"))
    if _is_text(media_type):
        return _decode_text(body, header, default_charset, "replace")
    return body


def decode_text(body: bytes, content_type: str) -> str | None:
    """Return a body as text, or None if it is binary. Sites give any type to an uploaded text."""
    header = parse_content_type(content_type or "text/plain")
    if _is_text(header.get_content_type()):
        return _decode_text(body, header, "utf-8", "replace")
    if header.get_content_maintype() != "application" or _NOT_IN_TEXT.search(body):
        return None
    text = body.decode("utf-8", "replace")
    return None if "\ufffd" in text else text


def _is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)


def parse_content_type(content_type: str) -> Message:
    """Parse the value of a Content-Type header. Its `get_content_type()` is the media type."""
    header = Message()
    # The parser's time grows with the square of the length.
    header["Content-Type"] = content_type[:_MAX_CONTENT_TYPE_LENGTH]
    return header


def _decode_text(body: bytes, header: Message, default_charset: str, errors: str) -> str:
    # A label that names no charset, such as "utf8mb4", is read as UTF-8. The default may be such a
    # label too, since Django takes a response's `charset` from its header.
    charset = "utf-8"
    with contextlib.suppress(LookupError, TypeError, ValueError):
        named = codecs.lookup(header.get_content_charset() or default_charset).name
        # These two are no charsets, and their time grows with the square of the length.
        if named not in ("punycode", "idna"):
            # This raises for a codec that gives no text, such as "hex".
            b"a".decode(named, "replace")
            charset = named
    with contextlib.suppress(UnicodeError):
        return body.decode(charset, errors)
    raise ToolError(f"The response is not valid {charset}. Its Content-Type must name its charset.")


def _from_json(text: str) -> Any:
    try:
        value = json.loads(text, parse_float=_exact_number, strict=False)
        # Very deep arrays could be neither masked nor encoded, so they stay text.
        return text if mark_deep_arrays(text.encode("utf-8", "replace"), value) else value
    except json.JSONDecodeError as error:
        # JSON Lines is read as text, and so are plain words that were labelled as JSON.
        if text.lstrip().startswith(("{", "[")) and error.msg != "Extra data":
            raise ToolError(f"The response's JSON is malformed or cut short: {error}.") from None
    except (ValueError, ArithmeticError, RecursionError):
        # It has too long an integer or an exponent, or nests too deeply.
        pass
    return text


def _exact_number(text: str) -> float | str:
    """Return a float or, where that would change the number, its text, as a Decimal goes out."""
    number = float(text)
    if len(text) <= _SAFE_FLOAT_LENGTH and "e" not in text and "E" not in text:
        return number
    return number if Decimal(repr(number)) == Decimal(text) else text


def as_block(body: bytes, content_type: str, source: str) -> Content:
    """Return the content block for a binary body. A blob gets the URI `blob://{source}`."""
    media_type = parse_content_type(content_type).get_content_type()
    if media_type.startswith("image/"):
        return Image(body, media_type)
    if media_type.startswith("audio/"):
        return Audio(body, media_type)
    return EmbeddedResource(f"blob://{source}", body, media_type)


def with_headers(body: Any, status: int, headers: Mapping[str, str], facts: Json) -> Any:
    """Add the headers that a model needs to a body, with those `facts` that are not empty.

    They go under RESPONSE_KEY, beside an object's own fields or else beside `body`. With nothing
    to add, the body stays as it is.
    """
    known = {"headers": needed_headers(headers), **facts}
    extras = {key: value for key, value in known.items() if value}
    if not extras:
        return body
    data = {RESPONSE_KEY: {"status": status, **extras}}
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
