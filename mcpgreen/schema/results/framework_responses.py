"""Reads the responses of Django, Django REST framework and werkzeug, and a `WebResult`.

None of the frameworks is imported: a response is told by its attributes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.schema.results import responses
from mcpgreen.schema.results.jsonable import MAX_ITEMS, is_loaded_type

MAX_STREAMED_BYTES = 16 << 20


class ParsedResponse(NamedTuple):
    """What a response held. `body` is text, data or a content block."""

    body: Any
    status: int
    is_error: bool
    mime_type: str | None = None
    headers: Mapping[str, str] = {}

    def add_headers_to(self, body: Any) -> Any:
        """Return `body`, with what the headers say of paging, totals or a new record's place."""
        return responses.with_headers(body, self.status, self.headers, {})


def read_response(response: Any, source: str) -> ParsedResponse:
    """Read and close a response or a WebResult. A binary body gets the URI `blob://{source}`.

    Raises ToolError if the body is too long, cut short or damaged.
    """
    if not isinstance(response, responses.WebResult):
        return _read(response, response.status_code, source)
    if hasattr(response.body, "status_code") and hasattr(_headers_of(response.body), "items"):
        return _read(response.body, response.status, source)
    return _parsed(response.body, response.status, responses.header_dict(response.headers.items()))


def _headers_of(response: Any) -> Any:
    # Before Django 3.2, a response is itself the mapping of its headers.
    return getattr(response, "headers", response)


def _read(response: Any, status: int, source: str) -> ParsedResponse:
    try:
        headers = responses.header_dict(_headers_of(response).items())
        if 300 <= status < 400 and headers.get("location"):
            message = f"Redirected ({status}) to {headers['location']}"
            return ParsedResponse(message, status, is_error=True)
        is_rest_framework = is_loaded_type(response, "rest_framework.response", "Response")
        if is_rest_framework and not response.is_rendered:
            # Outside its view it has no renderer, and inside one it may have chosen HTML.
            return _parsed("" if response.data is None else response.data, status, headers)
        content_type = headers.get("content-type") or "application/octet-stream"
        data = responses.whole_body(status, headers, _bytes_of(response), MAX_STREAMED_BYTES)
        body = responses.decode_body(data, content_type, getattr(response, "charset", "utf-8"))
        if isinstance(body, bytes):
            body = responses.as_block(body, content_type, source)
        mime_type = responses.parse_content_type(content_type).get_content_type()
        return _parsed(body, status, headers, mime_type)
    finally:
        _close(response)


def _parsed(
    body: Any, status: int, headers: Mapping[str, str], mime_type: str | None = None
) -> ParsedResponse:
    """Make a ParsedResponse, in which an error with no body has the words of its status."""
    is_error = status >= 400
    if is_error and (body is None or (isinstance(body, str) and not body)):
        phrases = {known.value: known.phrase for known in HTTPStatus}
        body = f"{status} {phrases.get(status, 'Error')}"
    return ParsedResponse(body, status, is_error, mime_type, headers)


def _bytes_of(response: Any) -> Any:
    if hasattr(response, "iter_encoded"):  # werkzeug's.
        return response.get_data() if response.is_sequence else _joined(response.iter_encoded())
    if response.streaming:
        return _joined(response)
    if not getattr(response, "is_rendered", True):
        response = response.render()
    return response.content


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


def _close(response: Any) -> None:
    if hasattr(response, "iter_encoded"):
        response.close()
        return
    for close in django_closers(response):
        close()


def django_closers(response: Any) -> Iterable[Callable[[], None]]:
    """Return the functions that close the files of a Django response. It has no public way.

    Its `close` also says that a request has finished, which would close the database connection in
    mid-transaction.
    """
    # Older releases keep the files, and later ones their `close` methods.
    of_files = [each.close for each in getattr(response, "_closable_objects", ())]
    return getattr(response, "_resource_closers", of_files)
