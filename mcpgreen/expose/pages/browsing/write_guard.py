"""Stops a request at its first write to the application's own tables.

Old sites change things on a GET. While such a request runs, Django's and SQLAlchemy's statements
are shown to a WriteGuard just before they are sent. `sql_writes.py` says which may run.

Flask's `--api` uses it too, so neither file imports anything of the `pages` extra.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, Callable

from mcpgreen.expose.pages.browsing.sql_writes import ColumnsOf, HarmlessWrites, writes_in
from mcpgreen.runtime.libraries import after_import

# A program that uses one of these can write where no guard sees it.
_UNGUARDED_LIBRARIES = ("peewee", "pony", "pymongo", "sqlobject", "ZODB")


class WriteStopped(BaseException):
    """Ends a request that was about to write.

    It is no Exception, or the site would take it for a crash: it would mail its administrators, or
    go on as though the write had failed.
    """


class WriteGuard:
    """Judges the statements of one request. `writable` holds the operator's patterns of tables."""

    def __init__(self, writable: Iterable[str]) -> None:
        self.harmless = HarmlessWrites(writable)
        # The table of the first write. It is empty if that was not known to be to one table.
        self.stopped_at: str | None = None
        self._verb = ""

    def check(self, statement: str, columns_of: ColumnsOf) -> None:
        """Raise WriteStopped unless a statement may run. `columns_of` names a table's columns."""
        for write in writes_in(statement):
            # A view with a bare `except` goes on, and would save a message that is not true.
            raise_if_stopped(self)
            if not self.harmless.allows(write, columns_of):
                self.stopped_at, self._verb = write.table, write.verb
                raise WriteStopped

    def advice(self, subject: str) -> str:
        """Tell the operator where `subject`, such as "open_page", was stopped, and what to do."""
        if not self.stopped_at:
            return f"{subject} was stopped at {self._verb.upper()}, which may write to any table."
        return (
            f"{subject} was stopped at a write to {self.stopped_at}. If any visit may write "
            f"there, give --writable-table {self.stopped_at}."
        )


# The guard of the request that is running, if it has one.
current_guard: ContextVar[WriteGuard | None] = ContextVar("mcpgreen_write_guard", default=None)


def raise_if_stopped(guard: WriteGuard | None) -> None:
    """Raise WriteStopped again, if the site's code has caught it and gone on."""
    if guard is not None and guard.stopped_at is not None:
        raise WriteStopped


def guard_databases(expects_engine: bool = False) -> bool:
    """Show Django's and SQLAlchemy's statements to the current guard, from now on.

    Returns whether the program keeps its data through one of those, and is not seen to use another.
    `expects_engine` says that it will make an Engine of SQLAlchemy's, if it has none yet.
    """
    _watch_imports()
    if any(name in sys.modules for name in _UNGUARDED_LIBRARIES):
        return False
    return expects_engine or _has_django_database() or _has_sqlalchemy_engine()


@cache
def _watch_imports() -> None:
    after_import("sqlalchemy", _guard_engines)
    after_import("django.db.backends.utils", _guard_cursors)


def _has_django_database() -> bool:
    conf = sys.modules.get("django.conf")
    databases = conf.settings.DATABASES if conf and conf.settings.configured else {}
    return any(not each.get("ENGINE", "dummy").endswith("dummy") for each in databases.values())


def _has_sqlalchemy_engine() -> bool:
    """Whether an Engine has been made. Many libraries import SQLAlchemy merely if it is there."""
    module = sys.modules.get("sqlalchemy.engine")
    if module is None:
        return False
    # SQLAlchemy keeps no list of them, but each refers to its class.
    classes = (module.Engine, *module.Engine.__subclasses__())
    return any(type(each) in classes for each in gc.get_referrers(*classes))


@cache
def _guard_engines(sqlalchemy: Any) -> None:
    def before_execute(
        connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, is_many: bool
    ) -> None:
        guard = current_guard.get()
        if guard is not None:
            guard.check(statement, lambda table: _sqlalchemy_columns(context))

    def keep_connection(error: Any) -> None:
        # After any other BaseException it is closed, and a database in memory would go with it.
        if isinstance(error.original_exception, WriteStopped):
            error.is_disconnect = False

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", before_execute)
    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "handle_error", keep_connection)


def _sqlalchemy_columns(context: Any) -> list[str]:
    """Name the columns of the table that SQLAlchemy is writing to, if it knows them."""
    statement = getattr(getattr(context, "compiled", None), "statement", None)
    return [column.name for column in getattr(getattr(statement, "table", None), "columns", ())]


@cache
def _guard_cursors(utils: Any) -> None:
    """Patch Django's cursor. An `execute_wrapper` would miss a connection that a view opens."""
    for name, prefix in (("execute", ""), ("executemany", ""), ("callproc", "CALL ")):
        setattr(utils.CursorWrapper, name, _guarded(getattr(utils.CursorWrapper, name), prefix))


def _guarded(method: Callable[..., Any], prefix: str) -> Callable[..., Any]:
    @wraps(method)
    def check_and_run(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        guard = current_guard.get()
        if guard is not None:
            sql = args[0] if args else kwargs.get("sql", "")
            guard.check(prefix + _sql_of(sql, cursor.cursor), _django_columns)
        return method(cursor, *args, **kwargs)

    return check_and_run


def _sql_of(sql: Any, cursor: Any) -> str:
    """Return a statement's text. psycopg also takes bytes, and objects of its `sql` module."""
    if isinstance(sql, bytes):
        return sql.decode("utf-8", "replace")
    return str(sql.as_string(cursor) if hasattr(sql, "as_string") else sql)


def _django_columns(table: str) -> list[str]:
    models = sys.modules["django.apps"].apps.get_models()
    models = [model for model in models if model._meta.db_table.lower() == table]
    return [field.column for model in models for field in model._meta.concrete_fields]
