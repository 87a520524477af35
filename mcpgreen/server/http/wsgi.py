"""WSGI's two halves: a request's headers and body, and the response or error that it gets."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from mcpgreen.errors import INVALID_REQUEST, RpcError
from mcpgreen.server.http.fairness import yield_if_turn_is_over

Environ = dict[str, Any]

_MAX_DISCARDED_BYTES = 16 << 20
_CHUNK_BYTES = 65_536
# Little enough to read in a moment, even if each byte comes as a chunk of its own.
_CHUNKED_READ_BYTES = 8192
_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")


class WsgiResponse(NamedTuple):
    """A response whose headers may still be changed."""

    status: int
    headers: dict[str, str]
    body: Iterable[bytes] = ()


class HttpError(RpcError):
    """Turns a request away. It is sent as a JSON-RPC error, under an HTTP status."""

    def __init__(
        self,
        status: int,
        message: str,
        headers: dict[str, str] | None = None,
        code: int = INVALID_REQUEST,
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers or {}


def json_response(status: int, body: bytes, headers: dict[str, str] | None = None) -> WsgiResponse:
    """Make a response of one JSON text, with any further headers."""
    described = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    return WsgiResponse(status, described | headers if headers else described, [body])


def empty_response(status: int) -> WsgiResponse:
    """Make a response with no body."""
    return WsgiResponse(status, {"Content-Length": "0"})


class Headers(Mapping[str, str]):
    """A request's headers, found in any letter case."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> Headers:
        """Make the headers from a plain mapping of names to values."""
        return cls({_environ_key(name): value for name, value in headers.items()})

    def __getitem__(self, name: str) -> str:
        return self._environ[_environ_key(name)]

    def __iter__(self) -> Iterator[str]:
        for key in self._environ:
            if key.startswith("HTTP_") or key in _UNPREFIXED:
                yield key.removeprefix("HTTP_").replace("_", "-").lower()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Headers {', '.join(self)}>"


@lru_cache(64)
def accepts(header: str, media_type: str) -> bool:
    """Whether an Accept header allows a media type. An empty header allows any."""
    allowed: dict[str, bool] = {}
    last_type = ""
    # Clients also put spaces or semicolons between the types, and quotes around them.
    for word in re.findall(r"[\w*/.=+-]+", header.lower()) or ["*/*"]:
        if "=" not in word:
            last_type = word
            allowed[word] = True
        elif re.fullmatch(r"q=0(\.0*)?", word):
            allowed[last_type] = False
    for pattern in (media_type, media_type.partition("/")[0] + "/*", "*/*"):
        if pattern in allowed:
            return allowed[pattern]
    return False


def read_request_body(environ: Environ, limit: int) -> bytes:
    """Return the body. Raises HttpError if it is malformed, or is longer than `limit` bytes."""
    declared = environ.get("CONTENT_LENGTH")
    if declared:
        if not (declared.isdecimal() and len(declared) < 20):
            raise HttpError(400, "Content-Length is not a number.")
        if int(declared) > limit:
            raise _too_large(limit)
    elif environ.get("HTTP_TRANSFER_ENCODING", "chunked").lower() != "chunked":
        raise HttpError(400, "The only Transfer-Encoding that is supported is chunked.")
    elif not environ.get("wsgi.input_terminated"):
        raise HttpError(411, "Content-Length is required.")
    try:
        stream = environ["wsgi.input"]
        body: bytes = stream.read(int(declared)) if declared else _read_chunked(stream, limit)
    except (OSError, ValueError):
        # gevent's server raises ValueError for a chunk that has no size.
        raise HttpError(400, "The body did not arrive, or its chunks are malformed.") from None
    if len(body) > limit:
        raise _too_large(limit)
    if declared and len(body) < int(declared):
        raise HttpError(400, "The body is shorter than its Content-Length.")
    return body


def _read_chunked(stream: Any, limit: int) -> bytes:
    """Read a body of unknown length, to its end or to just past `limit` bytes."""
    body = bytearray()
    while len(body) <= limit and (data := stream.read(_CHUNKED_READ_BYTES)):
        body += data
        yield_if_turn_is_over()
    return bytes(body)


def discard_request_body(environ: Environ) -> None:
    """Read what is left of a refused body, up to a bound."""
    with contextlib.suppress(OSError):
        for _ in range(_MAX_DISCARDED_BYTES // _CHUNK_BYTES):
            if not environ["wsgi.input"].read(_CHUNK_BYTES):
                return


def _environ_key(header_name: str) -> str:
    key = header_name.upper().replace("-", "_")
    return key if key in _UNPREFIXED else f"HTTP_{key}"


def _too_large(limit: int) -> HttpError:
    return HttpError(413, f"Invalid Request: frame exceeds {limit} bytes.")
