"""Divides a list into pages that each fit in a result, so that paging misses no record.

Each of the site's pages is split into the same number of parts. That number comes from the first
page, so it is the same in every call. Where later rows are longer, their values are shortened.
"""

from __future__ import annotations

import json
from math import ceil
from typing import Any

from mcpgreen.contrib.django.admin.changelist import ListPage
from mcpgreen.contrib.django.admin.links import PATH
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

# In a row, the names of the values that are not whole.
_SHORTENED = "_shortened"
# For the result's own fields, and the numbers of the page.
_OVERHEAD_BYTES = 400
# The share of a result that the first page's rows may fill. Later rows may be longer.
_PLANNED_SHARE = 0.8
# A value is left out sooner than cut to fewer characters.
_MIN_VALUE_LENGTH = 40
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def page_of(listing: ListPage, page: int, limit: int) -> Json:
    """Return one page of a list, in at most `limit` bytes. Raises ToolError past the last."""
    first = listing.first
    room = room_for_rows(limit, listing.notes)
    rows = listing.rows(first, slice(None))
    site_page_size, site_pages = first.paginator.per_page, first.paginator.num_pages
    if len(rows) >= first.result_count:
        # It is all there, though perhaps only because the site has turned its paging off.
        site_page_size, site_pages = max(site_page_size, len(rows)), 1
    planned_room = room if site_pages == 1 else room * _PLANNED_SHARE
    part_size = _rows_per_part(rows, site_page_size, planned_room)
    parts = ceil(site_page_size / part_size)
    on_last_site_page = first.result_count - (site_pages - 1) * site_page_size
    pages = (site_pages - 1) * parts + min(max(ceil(on_last_site_page / part_size), 1), parts)
    if page > pages:
        raise ToolError(f"There is no page {page}. The last is {pages}.")

    site_pages_before, part = divmod(page - 1, parts)
    # The last part has no end, since a paginator may add a few last records to the page before.
    chosen = slice(part * part_size, None if part == parts - 1 else (part + 1) * part_size)
    if site_pages_before:
        rows = listing.rows(listing.open(site_pages_before + 1), chosen)
    else:
        rows = rows[chosen]
    numbers = {"count": first.result_count, "page": page, "pages": pages}
    return {**numbers, "rows": _fit_rows(rows, room), **listing.notes}


def room_for_rows(limit: int, others: Json) -> int:
    """Return the bytes that are left for rows in a result of `limit` that also has `others`."""
    return limit - _OVERHEAD_BYTES - result_size(others)


def _rows_per_part(rows: list[Json], most: int, room: float) -> int:
    """Return a number of rows, up to `most`, such that each run of that many fits in `room`."""
    if result_size(rows) <= room:
        return most
    # A row that would not fit by itself is shortened anyway, and need not have a page of its own.
    sizes = [size if size <= room else room / 10 for size in map(result_size, rows)]
    count = most
    # Halving gives the same answer though a column such as "3 minutes ago" changes a little.
    while count > 1:
        if all(sum(sizes[at : at + count]) <= room for at in range(0, len(sizes), count)):
            break
        count = ceil(count / 2)
    return count


def _fit_rows(rows: list[Json], room: int) -> list[Json]:
    """Shorten the longest values until all the rows fit in `room` bytes."""
    fitted = rows
    max_length = room // 2
    while result_size(fitted) > room:
        if max_length < _MIN_VALUE_LENGTH:
            return [{"pk": row["pk"], _SHORTENED: list(row)[1:]} for row in rows]
        fitted = [_shorten_row(row, max_length) for row in rows]
        max_length = max_length * 3 // 4
    return fitted


def _shorten_row(row: Json, max_length: int) -> Json:
    cut = {}
    for name, value in row.items():
        text = value if isinstance(value, str) else _json(value)
        if name not in ("pk", PATH) and len(text) > max_length:
            cut[name] = text[:max_length] + "…"
    return {**row, **cut, _SHORTENED: list(cut)} if cut else row


def result_size(data: Any) -> int:
    """Count the bytes that data takes in a result, which has it both as data and as text."""
    text = _json(data).encode(errors="surrogatepass")
    # As text it is in quotes, and each quote and backslash in it is escaped.
    return 2 * len(text) + 2 + text.count(b'"') + text.count(b"\\")
