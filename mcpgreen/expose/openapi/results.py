"""Makes a tool's result of an application's response."""

from __future__ import annotations

import html
import json
import re
from http import HTTPStatus
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.masking import Secrets
from mcpgreen.expose.openapi.requests import Request
from mcpgreen.expose.openapi.selecting import Selection
from mcpgreen.expose.openapi.senders import MAX_BODY_BYTES, MAY_BE_DONE, Response
from mcpgreen.schema.results.responses import (
    as_block,
    decode_body,
    is_partial,
    whole_body,
    with_headers,
)

_PAGE_WORDS = re.compile(r"<(title|h1|p)\b[^<>]*>([^<]*(?:<(?!/?\1\b)[^<]*)*)", re.IGNORECASE)
_TAG = re.compile("<[^<>]*>")
_UNDECODED = "Some bytes are not in the charset that the API declared, and are shown as \ufffd."


class ApplicationFailed(Exception):
    """The application answered 5xx. Its words are not for the client."""


def result_of(
    request: Request, response: Response, name: str, selection: Selection, secrets: Secrets
) -> Any:
    """Return the body. Raises ToolError with the words of a 4xx, and keeps a 5xx private."""
    phrase = next((known.phrase for known in HTTPStatus if known == response.status), "")
    heading = f"{response.status} {phrase}".strip()
    if response.status >= 300:
        raise _failure(request, response, heading, secrets)
    try:
        body, notes = _read(request, response)
    except ToolError as error:
        done = "" if request.method == "GET" else f" The API did take the request: {heading}."
        raise ToolError(secrets.mask(f"{error}{done}")) from None
    if isinstance(body, bytes):
        content_type = secrets.mask(response.headers.get("content-type", ""))
        body = as_block(secrets.mask_file(body), content_type, name)
    body, missing = selection.apply(secrets.mask(body))
    facts = secrets.mask({"notes": notes, "missing_fields": missing})
    headers = {key: secrets.mask(value) for key, value in response.headers.items()}
    return with_headers(heading if body == "" else body, response.status, headers, facts)


def _read(request: Request, response: Response) -> tuple[Any, list[str]]:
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
        notes.append(_UNDECODED)
    return body, notes


def _failure(request: Request, response: Response, heading: str, secrets: Secrets) -> Exception:
    if response.status < 400:
        place = secrets.mask(response.headers.get("location", "nowhere"))
        words = f"{heading}: Redirected to {place}"
        if request.method != "GET" and response.status in (302, 303):
            # That is how many applications answer a write that worked.
            words += f"\n{MAY_BE_DONE}"
        return ToolError(words)
    content_type = response.headers.get("content-type", "")
    data = b""
    try:
        data = whole_body(response.status, response.headers, response.body, MAX_BODY_BYTES)
        body = decode_body(data, content_type)
    except ToolError:
        # The status matters more than what is wrong with the words.
        body = data.decode("utf-8", "replace")
    # Before any cut, which could leave a part of a secret.
    body = "" if isinstance(body, bytes) else secrets.mask(body)
    words = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    if response.status >= 500:
        return ApplicationFailed(f"{heading}: {words[:2000]!r}")
    if "html" in content_type:
        words = secrets.mask(_words_of_page(words, heading))[:500]
    return ToolError(f"{heading}: {words}" if words else heading)


def _words_of_page(page: str, heading: str) -> str:
    """Pick out what a page says. It is mostly markup, and with DEBUG on lists the site's URLs."""
    found = [_TAG.sub("", each[1]) for each in _PAGE_WORDS.findall(page[:20_000])]
    said = dict.fromkeys(" ".join(html.unescape(each).split()) for each in found[:3] or [page])
    return ". ".join(each.rstrip(".") for each in said if each not in heading)
