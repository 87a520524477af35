"""Divides a list into pages that each fit in a result, so that paging misses no record.

Each of the site's pages is split into the same number of parts. That number comes from the first
page, so it is the same in every call. Where later rows are longer, their values are shortened.
"""

from __future__ import annotations

import json
from math import ceil
from typing import Any

from mcpgreen.contrib.django.adminlists import ListPage
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

# In a row, the names of the values that are not whole.
_SHORTENED = "_shortened"
# For the result's own fields, and the numbers of the page.
_FRAME_BYTES = 400
# The rest is for later rows, which may be longer than those of the first page.
_SHARE_PLANNED = 0.8
_SHORTEST_CUT = 40


def page_of(listing: ListPage, page: int, limit: int) -> Json:
    """Return one page of a list, in at most `limit` bytes."""
    first = listing.first
    room = limit - _FRAME_BYTES - _size(listing.notes)
    rows = _rows(listing, first, list(first.result_list))
    per_page, site_pages = first.paginator.per_page, first.paginator.num_pages
    if len(rows) >= first.result_count:
        # It is all there, though perhaps only because the site has turned its paging off.
        per_page, site_pages = max(per_page, len(rows)), 1
    size = _rows_per_page(rows, per_page, room if site_pages == 1 else room * _SHARE_PLANNED)
    parts = ceil(per_page / size)
    on_last_page = first.result_count - (site_pages - 1) * per_page
    pages = (site_pages - 1) * parts + min(max(ceil(on_last_page / size), 1), parts)
    if page > pages:
        raise ToolError(f"There is no page {page}. The last is {pages}.")

    pages_before, part = divmod(page - 1, parts)
    # A paginator may add a few last records to the page before them.
    chosen = slice(part * size, None if part == parts - 1 else (part + 1) * size)
    if pages_before:
        changelist = listing.open(pages_before + 1)
        rows = _rows(listing, changelist, list(changelist.result_list)[chosen])
    else:
        rows = rows[chosen]
    numbers = {"count": first.result_count, "page": page, "pages": pages}
    return {**numbers, "rows": _fitted(rows, room), **listing.notes}


def _rows(listing: ListPage, changelist: Any, records: list[Any]) -> list[Json]:
    values, admin = listing.values, changelist.model_admin
    columns = [each for each in changelist.list_display if each != "action_checkbox"]
    return [
        {"pk": values.key(each), **values.columns(each, columns, admin, changelist.queryset)}
        for each in records
    ]


def _rows_per_page(rows: list[Json], most: int, room: float) -> int:
    # A row that would not fit by itself is shortened anyway, and need not have a page of its own.
    sizes = [size if size <= room else room / 10 for size in map(_size, rows)]
    count = most
    # Halving gives the same answer though a column such as "3 minutes ago" changes a little.
    while count > 1:
        if all(sum(sizes[at : at + count]) <= room for at in range(0, len(sizes), count)):
            break
        count = ceil(count / 2)
    return count


def _fitted(rows: list[Json], room: int) -> list[Json]:
    """Shorten the longest values until all the rows fit."""
    fitted, longest = rows, room // 2
    while _size(fitted) > room:
        if longest < _SHORTEST_CUT:
            return [{"pk": row["pk"], _SHORTENED: list(row)[1:]} for row in rows]
        fitted = [_shortened(row, longest) for row in rows]
        longest = longest * 3 // 4
    return fitted


def _shortened(row: Json, longest: int) -> Json:
    cut = {}
    for name, value in row.items():
        text = value if isinstance(value, str) else _json(value)
        if name != "pk" and len(text) > longest:
            cut[name] = text[:longest] + "…"
    return {**row, **cut, _SHORTENED: list(cut)} if cut else row


def _size(data: Any) -> int:
    """Count the bytes that data takes in a result, which has it both as data and as text."""
    text = _json(data)
    return len((text + _json(text)).encode(errors="surrogatepass"))


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=str)
