"""The options of `expose_pages`, which are the same for every kind of site."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypedDict

from mcpgreen.runtime.libraries import require


class PageOptions(TypedDict, total=False):
    """What every way of serving pages takes. docs/pages.md explains each."""

    allow_writes: bool
    exclude: Iterable[str]
    show_secrets: Iterable[str]
    writable_tables: Iterable[str]
    headers: Mapping[str, str] | None
    login: str | None
    login_fields: Mapping[str, str] | None
    login_shared: bool
    thread: bool | None


def require_pages_extra() -> None:
    """Raise MissingExtra unless what the rest of this folder imports is installed."""
    for module in ("selectolax", "webencodings"):
        require(module, "Serving pages", "pages")
