"""Converts an application's response to a tool's result or error, with its secrets masked."""

from __future__ import annotations

import html
import http.client
import json
import re
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.html_text import has_markup, shortened, strip_tags
from mcpgreen.expose.openapi.masking import SecretMasker
from mcpgreen.expose.openapi.operations import Operation
from mcpgreen.expose.openapi.redirects import why_not_taken
from mcpgreen.expose.openapi.selecting import Selection
from mcpgreen.expose.openapi.senders import MAX_BODY_BYTES, ApiRequest, ApiResponse
from mcpgreen.schema.results.responses import (
    as_block,
    decode_body,
    is_partial,
    whole_body,
    with_headers,
)
from mcpgreen.schema.secret_names import is_secret_name

_TEXT_ELEMENT = re.compile(r"<(title|h1|p)\b[^<>]*>([^<]*(?:<(?!/?\1\b)[^<]*)*)", re.IGNORECASE)


class ApplicationFailed(Exception):
    """The application answered 5xx. Its words are not for the client."""


def result_of(
    request: ApiRequest,
    response: ApiResponse,
    operation: Operation,
    selection: Selection,
    masker: SecretMasker,
    origin: str,
) -> Any:
    """Return the result of an operation: the response's body, and what must be said beside it.

    Raises ToolError for a 4xx, with the application's words, and for a 3xx unless it says that a
    write was taken. Raises ApplicationFailed for a 5xx, whose words stay private. `origin` is the
    scheme and host that the request went to, if they are known.
    """
    heading = f"{response.status} {http.client.responses.get(response.status, '')}".strip()
    headers = {key: masker.mask(value) for key, value in response.headers.items()}
    if request.method == "HEAD":
        # Its length is that of a body that was not sent.
        response = response._replace(headers={**response.headers, "content-length": "0"}, body=b"")
    if response.status >= 400:
        raise _error_for(response, heading, masker)
    if response.status >= 300:
        is_write = request.is_a_write or operation.is_a_get_that_writes
        reason = why_not_taken(request, response, origin) if is_write else ""
        if reason is not None:
            place = response.headers.get("location", "nowhere")
            raise ToolError(masker.mask(f"{heading}: Redirected to {place}\n{reason}".strip()))
        # Its body only repeats the location, for a browser.
        headers = {"location": headers["location"]}
        response = response._replace(headers=headers, body=b"")
    try:
        body, notes = _read(request, response)
    except ToolError as error:
        done = f" The API did take the request: {heading}." if request.is_a_write else ""
        raise ToolError(masker.mask(f"{error}{done}")) from None
    content_type = response.headers.get("content-type", "")
    if isinstance(body, bytes):
        body = as_block(masker.mask_file(body), masker.mask(content_type), operation.route.name)
    elif operation.is_undocumented and isinstance(body, str) and has_markup(body, content_type):
        # Masked before the cut, which could leave a part of a secret.
        body, page_notes = shortened(masker.mask(strip_tags(masker.mask(body))), request.method)
        notes += page_notes
    body, missing = selection.apply(masker.mask(body))
    facts = masker.mask({"notes": notes, "missing_fields": missing})
    if request.method in ("HEAD", "OPTIONS"):
        # The headers are the answer.
        facts["headers"] = {key: value for key, value in headers.items() if not is_secret_name(key)}
    return with_headers(heading if body == "" else body, response.status, headers, facts)


def _read(request: ApiRequest, response: ApiResponse) -> tuple[Any, list[str]]:
    """Return a successful response's data, text or bytes, and what must be said beside it."""
    asked_for_a_range = any(name.lower() == "range" for name in request.headers)
    if is_partial(response.status, response.headers) and not asked_for_a_range:
        raise ToolError("The API sent only a part of its response, with the status 206.")
    data = whole_body(response.status, response.headers, response.body, MAX_BODY_BYTES)
    body = decode_body(data, response.headers.get("content-type", ""))
    notes = list(response.notes)
    if request.unknown_fields:
        names = ", ".join(f"'{name:.60}'" for name in request.unknown_fields[:20])
        notes.append(f"The operation declares no field {names}, so it may have ignored that.")
    if isinstance(body, str) and "\ufffd" in body and "\ufffd".encode() not in data:
        notes.append(
            "Some bytes are not in the charset that the API declared, and are shown as \ufffd."
        )
    return body, notes


def _error_for(response: ApiResponse, heading: str, masker: SecretMasker) -> Exception:
    """Return the exception for a status of 400 or more. `heading` is like "404 Not Found"."""
    content_type = response.headers.get("content-type", "")
    data = b""
    try:
        data = whole_body(response.status, response.headers, response.body, MAX_BODY_BYTES)
        body = decode_body(data, content_type)
    except ToolError:
        # The status matters more than what is wrong with the words.
        body = data.decode("utf-8", "replace")
    # Before any cut, which could leave a part of a secret.
    body = "" if isinstance(body, bytes) else masker.mask(body)
    words = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    if response.status >= 500:
        return ApplicationFailed(f"{heading}: {words[:2000]!r}")
    if "html" in content_type:
        words = masker.mask(_text_of_page(words, heading))[:500]
    lines = [f"{heading}: {words}" if words else heading, *map(masker.mask, response.notes)]
    return ToolError("\n".join(lines))


def _text_of_page(page: str, heading: str) -> str:
    """Pick out what a page says. It is mostly markup, and with DEBUG on lists the site's URLs."""
    found = [re.sub("<[^<>]*>", "", each[1]) for each in _TEXT_ELEMENT.findall(page[:20_000])]
    said = dict.fromkeys(" ".join(html.unescape(each).split()) for each in found[:3] or [page])
    return ". ".join(each.rstrip(".") for each in said if each not in heading)
