"""Chooses whether the calls that we make to a Flask app run on threads."""

from __future__ import annotations

from typing import Any

from mcpgreen.runtime.databases.blocking import has_own_connections, is_blocking


def with_thread_chosen(app: Any, options: Any) -> Any:
    """Return the options of the API or the pages, with `thread` chosen unless it was given."""
    if options.get("thread") is not None or options.get("base_url"):
        return options
    return {**options, "thread": _needs_threads(app)}


def _needs_threads(app: Any) -> bool:
    """Whether a query would hold up other calls, and each request has its own connection."""
    extension: Any = app.extensions.get("sqlalchemy")
    # Flask-SQLAlchemy has this from its version 3.
    if not hasattr(type(extension), "engines"):
        return False
    with app.app_context():
        engines = list(extension.engines.values())
    return (
        any(is_blocking(engine.dialect.dbapi.__name__) for engine in engines)
        and all(map(_allows_overlap, engines))
        and not has_own_connections(app.import_name, app)
    )


def _allows_overlap(engine: Any) -> bool:
    # SQLite fails one of two transactions that write at once. Other pools share a connection.
    return engine.name != "sqlite" and type(engine.pool).__name__ in ("NullPool", "QueuePool")
