"""What is kept for each caller between calls, and for one call while it runs.

Nothing here is shared between callers. Every table has a bound, and a caller who stays away is
forgotten.
"""

from __future__ import annotations

import secrets
from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING, Callable, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.senders import ApiResponse
from mcpgreen.net.cookies import Cookies
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report_exception
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.server.context import Context

if TYPE_CHECKING:
    from mcpgreen.expose.pages.filling.versions import FormVersion

MAX_VISITORS = 1000
IDLE_SECONDS = 30 * 60
REFERENCE_PREFIX = "ref:"
_HELD_SECONDS = 10 * 60
_MAX_HELD_PAGES = 8
_MAX_HELD_PAGES_IN_ALL = 2000
_MAX_HELD_BYTES = 64 << 20
_MAX_LINKS = 2000
_MAX_FILES = 2000
_MAX_MENUS = 200
_MAX_PAGES_SEEN = 200
_MAX_OUTCOMES = 20


class Visitor:
    """One caller's browser: their cookies, and what they have been shown."""

    def __init__(self) -> None:
        self.cookies = Cookies()
        self.last_call = monotonic()
        # The text of each link, by its address. Menus are kept apart, so long lists leave them be.
        self.links: BoundedTable[str, str] = BoundedTable(_MAX_LINKS)
        self.menu_links: BoundedTable[str, str] = BoundedTable(_MAX_LINKS)
        # The decoded paths of the uploaded files that pages have shown.
        self.files: BoundedTable[str, bool] = BoundedTable(_MAX_FILES)
        # By the hash of a menu's links, the address at which it was first seen.
        self.menus: BoundedTable[int, str] = BoundedTable(_MAX_MENUS)
        # By address, its forms as they were last shown.
        self.forms: BoundedTable[str, list[FormVersion]] = BoundedTable(_MAX_PAGES_SEEN)
        # The addresses that they have given to `open_page`, and so take for pages that only read.
        self.pages_read: BoundedTable[str, bool] = BoundedTable(_MAX_PAGES_SEEN)
        # By a form's path, what the site said when it was last sent.
        self.outcomes: BoundedTable[str, frozenset[str]] = BoundedTable(_MAX_OUTCOMES)
        # Python's name for the charset of the last page with a form. A query is sent in it.
        self.codec = "utf-8"
        self.has_read_starts = False
        # How many times they have been signed in through the site's form.
        self.sign_ins = 0
        self.signing_in = Mutex()
        # A form is sent with all its fields, so of two that overlapped, one would undo the other.
        self.submitting = Mutex()


@dataclass
class Visit:
    """One call of a tool. A site notes in it what the result must not show."""

    ctx: Context
    visitor: Visitor
    # Texts to blank wherever they stand.
    secrets: set[str] = field(default_factory=set)
    # The ids of elements to leave out.
    hidden_ids: set[str] = field(default_factory=set)
    # What to run as the call ends.
    cleanups: list[Callable[[], None]] = field(default_factory=list)


class Visitors:
    """Every caller's Visitor. `on_end` is given each one that is forgotten."""

    def __init__(self, on_end: Callable[[Visitor], None]) -> None:
        self._on_end = on_end
        self._by_key: OrderedDict[str, Visitor] = OrderedDict()
        self._lock = native.allocate_lock()

    def of(self, ctx: Context) -> Visitor:
        """Return the caller's Visitor, and end those that are idle or too many."""
        key = ctx.call.caller_key
        caller = ctx.call.request.caller
        if caller is not None and ctx.principal is None:
            # With no tokens, a session or an address is all that tells two clients apart.
            key += caller.headers.get("Mcp-Session-Id") or caller.address or ""
        now = monotonic()
        ended = []
        with self._lock:
            while self._by_key:
                is_full = len(self._by_key) >= MAX_VISITORS and key not in self._by_key
                oldest = next(iter(self._by_key.values()))
                if not is_full and now - oldest.last_call < IDLE_SECONDS:
                    break
                ended.append(self._by_key.popitem(last=False)[1])
            visitor = self._by_key[key] = self._by_key.get(key) or Visitor()
            self._by_key.move_to_end(key)
            visitor.last_call = now
        self._end(ended)
        return visitor

    def end_all(self) -> None:
        """Forget every caller."""
        with self._lock:
            ended = list(self._by_key.values())
            self._by_key.clear()
        self._end(ended)

    def _end(self, visitors: list[Visitor]) -> None:
        for visitor in visitors:
            try:
                self._on_end(visitor)
            except Exception as error:
                # It is no fault of the caller whose call this is.
                report_exception("Ending a caller's session", error, False)


def is_reference(page: str) -> bool:
    """Whether a tool's argument names a held page, and not a path."""
    return page.startswith(REFERENCE_PREFIX)


class _HeldPage(NamedTuple):
    visit: Visit
    address: str
    response: ApiResponse
    expires: float


class HeldPages:
    """The pages that only a POST leads to, each under a reference that serves one caller."""

    def __init__(self) -> None:
        self._pages: dict[str, _HeldPage] = {}
        self._lock = native.allocate_lock()

    def hold(self, visit: Visit, address: str, response: ApiResponse) -> str:
        """Keep a page, and return its reference. Older ones go if there are too many."""
        reference = REFERENCE_PREFIX + secrets.token_hex(6)
        now = monotonic()
        with self._lock:
            self._pages[reference] = _HeldPage(visit, address, response, now + _HELD_SECONDS)
            size = count = own_count = 0
            for key, page in reversed(list(self._pages.items())):
                is_own = page.visit.visitor is visit.visitor
                is_surplus = (
                    count >= _MAX_HELD_PAGES_IN_ALL
                    or (is_own and own_count >= _MAX_HELD_PAGES)
                    or size + len(page.response.body) > _MAX_HELD_BYTES
                )
                if is_surplus or page.expires < now:
                    del self._pages[key]
                else:
                    size += len(page.response.body)
                    count += 1
                    own_count += is_own
        return reference

    def get(self, visit: Visit, reference: str) -> tuple[str, ApiResponse]:
        """Return a page's address and response, and note in `visit` what it must not show.

        Raises ToolError unless it is this caller's and still kept.
        """
        page = self._pages.get(reference)
        if page is None or page.visit.visitor is not visit.visitor or page.expires < monotonic():
            raise ToolError(
                "That reference has been used or has lapsed, and nothing was sent. Open the page "
                "that led to it, and see what is still to do."
            )
        visit.secrets |= page.visit.secrets
        visit.hidden_ids |= page.visit.hidden_ids
        return page.address, page.response

    def discard(self, reference: str) -> None:
        """Forget a page, so that its form cannot be sent twice."""
        with self._lock:
            self._pages.pop(reference, None)
