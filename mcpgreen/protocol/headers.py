"""The HTTP headers that mirror a stateless request's body, so that proxies can route by them.

The client writes them with `encode_value`, and the server holds them to the body with
`check_mirror`. A tool's schema marks the arguments to mirror with `x-mcp-header`.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

from mcpgreen.errors import HEADER_MISMATCH, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import as_text

VERSION_HEADER = "MCP-Protocol-Version"
SESSION_HEADER = "Mcp-Session-Id"

# A header's name, and the path of argument names to the value that it mirrors.
Mirrors = dict[str, tuple[str, ...]]

DROPPED_HEADER = (
    "HTTP servers and proxies drop a header with such a name. Use only letters, digits and -."
)

# What any HTTP header may be called, and the printable ASCII that it may hold.
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER_VALUE = re.compile(r"[\t -~]*")

_MARK = "x-mcp-header"
_NEEDS_NO_DECODING = re.compile(r"[!-<>-~]*")
_BASE64 = re.compile(r"=\?base64\?(.*)\?=")
_DATA_KEYWORDS = ("default", "const", "enum", "examples")


class HeaderMismatch(RpcError):
    """Raised before the handler runs, which is why a client may send the request again."""


def encode_value(value: Any) -> str:
    """Write an argument or a name as a header value."""
    text = _to_text(value)
    if HEADER_VALUE.fullmatch(text) and text == text.strip() and not _BASE64.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode('utf-8', 'replace')).decode()}?="


def check_mirror(name: str, header: str | None, value: Any) -> None:
    """Raise the header-mismatch error unless `header` says what the body's `value` says."""
    if header == value and (header is None or _NEEDS_NO_DECODING.fullmatch(header)):
        return
    if header is None:
        why = f" {DROPPED_HEADER}" if is_dropped_by_proxies(name) else ""
        raise HeaderMismatch(HEADER_MISMATCH, f"Header mismatch: {name} is missing.{why}")
    try:
        text = _decode_value(header.strip(" \t"))
        # An integer may be written with a fraction of zero, such as 42.0.
        agrees = value is not None and (
            text == _to_text(value) or (type(value) is int and text.rstrip("0") == f"{value}.")
        )
    except ValueError:
        agrees = False
    if not agrees:
        raise HeaderMismatch(HEADER_MISMATCH, f"Header mismatch: {name} does not match the body.")


def is_dropped_by_proxies(name: str) -> bool:
    """Whether a header's name is legal, but has an underscore or other punctuation."""
    return not name.replace("-", "").isalnum()


def mirrors_in(schema: Json) -> Mirrors:
    """Find a tool's `x-mcp-header` marks. Raises ValueError for one that is not allowed."""
    try:
        marks = list(_find_marks(schema, ()))
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    mirrors: Mirrors = {}
    for marked, path in marks:
        name = marked[_MARK]
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ValueError(f"{_MARK} {name!r:.40} is not a header name")
        if not path:
            raise ValueError(f"{_MARK} {name} is not on a property reached by properties alone")
        if marked.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{_MARK} {name} is not on a string, integer or boolean")
        header = f"Mcp-Param-{name}"
        if header.lower() in map(str.lower, mirrors):
            raise ValueError(f"{_MARK} {name} is used twice")
        mirrors[header] = path
    return mirrors


def _find_marks(
    node: Any, path: tuple[str, ...] | None
) -> Iterator[tuple[Json, tuple[str, ...] | None]]:
    """Yield each marked schema, with its path if only `properties` lead to it, or else None."""
    if isinstance(node, list):
        for item in node:
            yield from _find_marks(item, None)
    elif isinstance(node, dict):
        for keyword, child in node.items():
            if keyword == _MARK:
                yield node, path
            elif keyword == "properties" and isinstance(child, dict):
                for name, schema in child.items():
                    yield from _find_marks(schema, None if path is None else (*path, name))
            elif keyword not in _DATA_KEYWORDS:
                yield from _find_marks(child, None)


def _to_text(value: Any) -> str:
    """Write a value as a header has it, before any base64."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


def _decode_value(header: str) -> str:
    """Return the text that a header carries, or raise ValueError."""
    if not HEADER_VALUE.fullmatch(header):
        raise ValueError("not a header value")
    wrapped = _BASE64.fullmatch(header)
    return base64.b64decode(wrapped[1], validate=True).decode() if wrapped else header
