"""Chooses whether the calls that we make to a Django site run on threads."""

from __future__ import annotations

from typing import Any

from django.conf import settings
from django.db.utils import load_backend

from mcpgreen.runtime.databases.blocking import is_blocking


def needs_threads(overlapping_writes: bool = False) -> bool:
    """Whether a query to any of the site's databases would hold up all other calls.

    With `overlapping_writes` SQLite does not count, since it fails one of two such transactions.
    """
    return any(_holds_its_thread(each, overlapping_writes) for each in settings.DATABASES.values())


def with_thread_chosen(options: Any) -> Any:
    """Return the options of the API or the pages, with `thread` chosen unless it was given."""
    if options.get("thread") is not None:
        return options
    is_in_process = not options.get("base_url")
    return {**options, "thread": is_in_process and needs_threads(bool(options.get("allow_writes")))}


def _holds_its_thread(database: dict[str, Any], overlapping_writes: bool) -> bool:
    backend = load_backend(database.get("ENGINE") or "django.db.backends.dummy").DatabaseWrapper
    if backend.vendor == "sqlite":
        # A database in memory locks whole tables between threads, and does not wait for them.
        name = str(database.get("NAME"))
        return not (overlapping_writes or name == ":memory:" or "mode=memory" in name)
    driver = getattr(backend, "Database", None)
    return is_blocking(getattr(driver, "__name__", ""))
