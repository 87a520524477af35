"""Cursors, and the lists that are kept while a client pages through them.

A provider or a source gives its whole list each time that it is asked. Asking again for every page
would take quadratic time, so the list is kept, and the cursor names it. A process that does not
have it asks again.
"""

from __future__ import annotations

import os
import re
from time import monotonic
from typing import Any, NamedTuple

from mcpgreen.errors import INVALID_PARAMS, RpcError
from mcpgreen.runtime.table import BoundedTable
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry

_KEPT_SECONDS = 30.0
_MAX_LISTS, _MAX_ENTRIES = 64, 250_000


class Cursor(NamedTuple):
    """The number of a page's first entry, and the token of a kept list, or ""."""

    start: int
    token: str

    @classmethod
    def read(cls, kind: str, given: Any) -> Cursor:
        """Read what a client sent, or raise RpcError."""
        if given is None:
            return cls(0, "")
        pattern = rf"{kind}:([0-9]{{1,18}})(?::([0-9a-f]{{32}}))?"
        try:
            found = re.fullmatch(pattern, bytes.fromhex(given).decode())
        except (TypeError, ValueError):
            found = None
        if found is None:
            raise RpcError(INVALID_PARAMS, "Invalid params: this server did not issue that cursor.")
        return cls(int(found[1]), found[2] or "")

    def write(self, kind: str) -> str:
        """Return what a client is sent."""
        return f"{kind}:{self.start}:{self.token}".rstrip(":").encode().hex()


class _Kept(NamedTuple):
    entries: list[Entry]
    owner: tuple[str, set[str]]
    expires_at: float


class KeptLists:
    """One catalog's lists. Each is only for the caller, and the scopes, that it was made for."""

    def __init__(self) -> None:
        self._lists: BoundedTable[str, _Kept] = BoundedTable(_MAX_LISTS, _MAX_ENTRIES)

    def get(self, token: str, ctx: Context) -> list[Entry] | None:
        """Return the list that a cursor names, if it is still kept and is this caller's."""
        kept = self._lists.get(token)
        if kept is None or kept.expires_at < monotonic() or kept.owner != _owner(ctx):
            return None
        return kept.entries

    def keep(self, entries: list[Entry], token: str, ctx: Context) -> str:
        """Keep a list for its next page, under its `token` or a new one. Returns the token."""
        now = monotonic()
        for other, kept in self._lists.items():
            if kept.expires_at < now:
                self.forget(other)
        token = token or os.urandom(16).hex()
        self._lists.put(token, _Kept(entries, _owner(ctx), now + _KEPT_SECONDS), len(entries))
        return token

    def forget(self, token: str) -> None:
        """Drop a list whose last page has been given."""
        self._lists.pop(token)


def _owner(ctx: Context) -> tuple[str, set[str]]:
    return ctx.call.request.identity, ctx.scopes
