"""Makes a tool's result of a page or a download, within the limit on its size."""

from __future__ import annotations

import email.message
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.browser import Page
from mcpgreen.expose.pages.browsing.navigation import Navigator, status_text
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.parsing.addresses import path_of
from mcpgreen.expose.pages.parsing.collector import collector_paused
from mcpgreen.expose.pages.parsing.markup import finished_line
from mcpgreen.expose.pages.parsing.masking import Masker
from mcpgreen.expose.pages.parsing.messages import Message
from mcpgreen.expose.pages.parsing.secret_columns import blank_csv
from mcpgreen.expose.pages.reading.excerpts import (
    Excerpt,
    excerpt,
    lines_with,
    one_record_to_a_line,
)
from mcpgreen.expose.pages.reading.reader import PageReader, Reading
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.results.responses import as_block, decode_text
from mcpgreen.server.seam import result_limit

MAX_TEXT_BYTES = 20_000
MAX_FILE_BYTES = 5 << 20
_MAX_REFUSAL_LENGTH = 500
_MAX_NAME_LENGTH = 200
_MAX_WORDS = 50
_MAX_MESSAGE_BYTES = 4000
# For the JSON around a result's text, and the line that says how to get the rest.
_SPARE_BYTES = 400
_MIN_TEXT_BYTES = 20
_TABLE_FILE = re.compile(r"csv|tab-separated|\.tsv\b", re.IGNORECASE)


class View(NamedTuple):
    """How to show a page."""

    find: str = ""
    offset: int = 0
    # What serves as `page` in a later call, if its address will not.
    reference: str | None = None
    # A sentence on the outcome, which comes before the site's own words.
    verdict: str = ""
    is_error: bool = False
    # Its messages, where they have been found already.
    messages: Sequence[Message] | None = None
    # False if it is read only for its links.
    is_seen: bool = True


def result_of(navigator: Navigator, visit: Visit, page: Page, view: View) -> ToolResult:
    """Return the result for a page that has no `problem_with` it. Raises ToolError."""
    masker = navigator.masker(visit)
    words = view.find.casefold().split()
    if len(words) > _MAX_WORDS:
        raise ToolError(f"`find` takes up to {_MAX_WORDS} words.")
    limit = result_limit(visit.ctx)
    view = view._replace(verdict=masker.mask(view.verdict))
    if page.is_html:
        with collector_paused(len(page.response.body)):
            reader = PageReader(navigator.browser, visit, page, masker, words)
            if view.is_seen:
                reader.note_forms()
            reading = reader.read(
                view.messages, min(_MAX_MESSAGE_BYTES, limit // 4 or _MAX_MESSAGE_BYTES)
            )
    else:
        decoded = decode_text(page.response.body, page.content_type)
        if decoded is None:
            return _file_result(page, view, masker, limit)
        reading = Reading(
            _download_text(page, decoded, masker, bool(words)), _file_line(page, masker)
        )
    messages = "" if view.offset else reading.messages
    head = list(filter(None, [view.verdict, messages, *reading.head]))
    text = reading.text
    if page.status >= 400 and not view.is_error:
        # With debugging on, the rest may be the site's settings or its routes.
        said = "\n".join([*head, text])[:_MAX_REFUSAL_LENGTH]
        raise ToolError(f"The site answered {status_text(page)}.\n{said}".strip())
    head.append(f"page: {view.reference or masker.mask(page.address)}")
    if reading.standing:
        head.append(reading.standing)
    if words:
        # The text is already masked, or `find` would spell a secret out.
        text = lines_with(text, words, is_markdown=page.is_html, has_headings=_is_a_table(page))
    return _text_result("\n".join(head), text, view, limit)


def _is_a_table(page: Page) -> bool:
    """Whether a response is CSV or the like. Sites give one any type, such as a spreadsheet's."""
    if page.is_html:
        return False
    disposition = page.response.headers.get("content-disposition", "")
    ending = path_of(page.address)[-4:]
    return bool(_TABLE_FILE.search(f"{page.content_type} {disposition} {ending}"))


def _download_text(page: Page, text: str, masker: Masker, is_searched: bool) -> str:
    text = text.removeprefix("\ufeff")
    if _is_a_table(page):
        text = blank_csv(text, masker.names)
    text = masker.mask(text)
    if "json" in page.content_type and (is_searched or len(text) > MAX_TEXT_BYTES):
        return one_record_to_a_line(text)
    return text


def _file_line(page: Page, masker: Masker) -> list[str]:
    """Return the line with a download's name, if the site has given it one."""
    disposition = page.response.headers.get("content-disposition")
    if not disposition:
        return []
    headers = email.message.Message()
    # A header is read as Latin-1, and browsers take this one for UTF-8.
    headers["Content-Disposition"] = disposition.encode("latin-1", "replace").decode(
        errors="replace"
    )
    name = masker.mask(finished_line(" ".join(headers.get_filename("").split())))
    return [f"file: {name[:_MAX_NAME_LENGTH]}"] if name else []


def _text_result(head: str, text: str, view: View, limit: int) -> ToolResult:
    if view.offset and view.offset >= len(text):
        raise ToolError(f"The page ends at the offset {len(text)}.")
    part = excerpt(text, view.offset, MAX_TEXT_BYTES)
    if limit:
        part = _within(limit - _SPARE_BYTES - _json_size(head), part, text, view.offset)
    whole = f"{head}\n{part.text}".rstrip("\n")
    if part.next_offset is None:
        return ToolResult(whole, is_error=view.is_error)
    same_words = " and the same `find`" if view.find else ", or `find` to pick parts"
    whole += (
        f"\n[This is up to character {part.next_offset} of {len(text)}. For more, call open_page "
        f"with offset={part.next_offset}{same_words}.]"
    )
    meta = {"mcpgreen/truncated": True, "mcpgreen/next_offset": part.next_offset}
    return ToolResult(whole, is_error=view.is_error, meta=meta)


def _within(room: int, part: Excerpt, text: str, offset: int) -> Excerpt:
    """Shorten a part of a text until it fits, as JSON, in which a quote takes two bytes."""
    while (size := _json_size(part.text)) > room:
        max_bytes = len(part.text.encode()) * room // size - 1
        if max_bytes < _MIN_TEXT_BYTES:
            raise ToolError("The limit on a result's size leaves no room for the page.")
        part = excerpt(text, offset, max_bytes)
    return part


def _json_size(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False).encode())


def _file_result(page: Page, view: View, masker: Masker, limit: int) -> ToolResult:
    if page.status >= 400:
        raise ToolError(f"The site answered {status_text(page)}.")
    if view.find or view.offset:
        raise ToolError("This is a file and no text, so `find` and `offset` do not apply.")
    size = len(page.response.body)
    # Base64 takes four bytes for three.
    most = min(MAX_FILE_BYTES, (limit - _SPARE_BYTES) * 3 // 4) if limit else MAX_FILE_BYTES
    if size > most:
        problem = f"The file has {size:,} bytes, and is not shown: the limit is {most:,}."
        if view.verdict:
            # The form was sent, whatever has become of its answer.
            return ToolResult(f"{view.verdict} {problem}", is_error=view.is_error)
        raise ToolError(problem)
    name = path_of(page.address).rstrip("/").rpartition("/")[2] or "download"
    block = as_block(masker.mask_file(page.response.body), page.content_type, masker.mask(name))
    words = "\n".join(filter(None, [view.verdict, *_file_line(page, masker)]))
    return ToolResult([words, block] if words else [block])
