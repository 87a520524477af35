"""Chooses whether the calls that we make to a Django site run on threads."""

from __future__ import annotations

import contextlib
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.utils import load_backend

from mcpgreen.runtime.databases.blocking import has_own_connections, is_blocking


def needs_threads(may_write: bool) -> bool:
    """Whether a query would hold up all other calls, and the site's calls can safely overlap."""
    is_held_up = False
    for database in settings.DATABASES.values():
        backend = _backend_of(database)
        if getattr(backend, "vendor", None) != "sqlite":
            driver = getattr(backend, "Database", None)
            is_held_up |= is_blocking(getattr(driver, "__name__", ""))
        elif may_write or _is_in_memory(database):
            # SQLite fails one of two transactions that write at once. In memory, a read too.
            return False
        else:
            is_held_up = True
    return is_held_up and not _has_own_connections()


def with_thread_chosen(options: Any) -> Any:
    """Return the options of the API or the pages, with `thread` chosen unless it was given."""
    if options.get("thread") is not None:
        return options
    is_in_process = not options.get("base_url")
    return {**options, "thread": is_in_process and needs_threads(bool(options.get("allow_writes")))}


def _backend_of(database: dict[str, Any]) -> Any:
    """Return a database's class of connection, or None if its driver is not installed."""
    try:
        return load_backend(database.get("ENGINE") or "django.db.backends.dummy").DatabaseWrapper
    except (ImproperlyConfigured, ImportError):
        # Django minds only when that database is used.
        return None


def _is_in_memory(database: dict[str, Any]) -> bool:
    name = str(database.get("NAME"))
    return name == ":memory:" or "mode=memory" in name


def _has_own_connections() -> bool:
    """Whether the site's code has connections besides Django's. It imports the views, to see."""
    urls = getattr(settings, "ROOT_URLCONF", None)
    if not isinstance(urls, str):
        return has_own_connections("")
    # If they are broken, the first request says so.
    with contextlib.suppress(Exception):
        import_module(urls)
    return has_own_connections(urls)
