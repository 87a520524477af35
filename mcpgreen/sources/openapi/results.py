"""Makes a tool's result of an application's response."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.schema.responses import decode_body
from mcpgreen.sources.openapi.senders import Response

_PAGE_WORDS = re.compile(r"<(title|h1|p)\b[^>]*>(.*?)</\1>", re.DOTALL | re.IGNORECASE)
_SHORTEST_SECRET = 6


class ApplicationFailed(Exception):
    """The application answered 5xx. Its words are not for the client."""


def result_of(response: Response, name: str, select: Any, secrets: Collection[str]) -> Any:
    """Return the body. Raises ToolError with the words of a 4xx, and keeps a 5xx private."""
    status, content_type = response.status, response.headers.get("content-type", "")
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    heading = f"{status} {phrase}".strip()
    if status >= 500:
        page = _without(secrets, response.body.decode("utf-8", "replace"))
        raise ApplicationFailed(f"{heading}: {page[:2000]!r}")
    body = decode_body(response.body, content_type, name)
    if status < 300:
        return heading if body == "" else _selected(body, select) if select else body
    if status < 400:
        words = f"Redirected to {response.headers.get('location', 'nowhere')}"
    elif "html" in content_type and isinstance(body, str):
        words = _without(secrets, _words_of_page(body, heading))[:500]
    else:
        is_data = isinstance(body, (dict, list))
        words = json.dumps(body, ensure_ascii=False) if is_data else body
    text = f"{heading}: {words}" if words and isinstance(words, str) else heading
    raise ToolError(_without(secrets, text))


def _words_of_page(page: str, heading: str) -> str:
    """Pick out what a page says. It is mostly markup, and with DEBUG on lists the site's URLs."""
    found = [re.sub("<[^>]*>", "", each[1]) for each in _PAGE_WORDS.findall(page[:20_000])]
    said = dict.fromkeys(" ".join(html.unescape(each).split()) for each in found[:3] or [page])
    return ". ".join(each.rstrip(".") for each in said if each not in heading)


def _without(secrets: Collection[str], text: str) -> str:
    """Mask each header's value, and the token in one such as "Bearer abc". Do it before cutting."""
    pieces = {piece for each in secrets for piece in (each, each.rpartition(" ")[2])}
    # The longest first, since one may be a part of another.
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET:
            text = text.replace(piece, "***")
    return text


def selection(given: Any) -> list[list[str]]:
    """Read the `_select` argument, before anything is sent."""
    names = given.split(",") if isinstance(given, str) else given or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ToolError("Invalid argument '_select': expected a list of the names of fields.")
    return [name.strip().split(".") for name in names if name.strip()]


def _selected(value: Any, paths: list[list[str]]) -> Any:
    """Keep the fields that `paths` name. In a page, they may name the fields of its rows."""
    if isinstance(value, dict):
        of_rows = [path for path in paths if path[0] not in value]
        rows = {key: _kept(item, of_rows) for key, item in value.items() if _has(item, of_rows)}
        if rows and not value.keys() & {"id", "pk"}:
            # It is a page and not one object, so its count and its links stay.
            plain = {k: v for k, v in value.items() if not isinstance(v, (dict, list))}
            return {**plain, **_kept(value, paths), **rows}
    kept = _kept(value, paths)
    # If no name fits, the model should see what there is.
    return kept if any(kept if isinstance(kept, list) else [kept]) else value


def _kept(value: Any, paths: list[list[str]]) -> Any:
    if isinstance(value, list):
        return [_kept(item, paths) for item in value]
    if not isinstance(value, dict) or [] in paths:
        return value
    inner = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: _kept(value[key], below) for key, below in inner.items() if below}


def _has(rows: Any, paths: list[list[str]]) -> bool:
    first = rows[:20] if isinstance(rows, list) else []
    return any(isinstance(row, dict) and path[0] in row for row in first for path in paths)
