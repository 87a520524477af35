"""Stops a request at its first write to the application's own tables.

Old sites change things on a GET. While `open_page` runs, Django's and SQLAlchemy's statements are
shown to a WriteGuard just before they are sent. What a site writes on any visit, such as a session
or the time at which the user was last seen, is let through.
"""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import cache, wraps
from typing import Any, Callable

from mcpgreen.runtime.libraries import after_import

# Statements that may write to any table. Each is known by its verb, in place of a table's name.
OTHER_WRITES = ["alter", "call", "copy", "create", "do", "drop", "exec", "execute", "grant"]
OTHER_WRITES += ["load", "rename", "revoke"]

_NAME = r"""(?:[\w$]+|"[^"]+"|`[^`]+`|\[[^\]]+\])"""
# A quoted name is matched too, and kept, since it may have a quote or two dashes in it.
_LITERALS_AND_COMMENTS = re.compile(
    r"""("[^"]*"|`[^`]*`)|'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/""", re.DOTALL
)
# A write begins a statement or a block, or stands in or after the parentheses of a WITH.
_WRITE = re.compile(
    r"(?:^|[;()]|\bBEGIN\b)\s*"
    r"""(?P<verb>INSERT|REPLACE|MERGE|UPDATE|DELETE|TRUNCATE)\b(?=\s*[\w"`\[])"""
    r"(?:\s+(?:OR\s+\w+|IGNORE|LOW_PRIORITY|INTO|FROM|TABLE|ONLY)\b)*"
    rf"\s*(?:{_NAME}\.)*(?P<table>{_NAME})"
    rf"|(?:^|;)\s*(?P<other>{'|'.join(OTHER_WRITES)})\b",
    re.IGNORECASE,
)
_ASSIGNED_COLUMN = re.compile(r"""(\w+)["`\]]?\)?\s*=""")

# Tables of what can be made again, and of who came by.
_BOOKKEEPING_TABLE = re.compile(
    r"(^|_)caches?(_|$)|(thumbnail|thumbnaildimension|rendition|kvstore)s?$|^django_content_type$"
    r"|(^|_)((access|request|page_?view)_?logs?|page_?views?)$"
)
# A table of web sessions has such columns. One of training sessions may expire, and no more.
_SESSION_COLUMN = re.compile(r"last_?(seen|activity|access)|session_?(key|data)")
_EXPIRY_COLUMN = re.compile(r"expir(y|es|e_date)")
_DATA_COLUMN = re.compile(r"\b(data|payload)\b")
_VISIT_COLUMN = re.compile(
    r"last_?(seen|login|activ(e|ity)|access(ed)?|visit(ed)?|viewed|request)(_?(at|on|time|date|ip))?"
    r"|(num_?)?(views|hits)|(view|hit)s?_?count"
)
# These are set by every update, and say nothing of what it is for.
_MODIFIED_COLUMN = re.compile(r"(last_?|date_?)?(updated|modified|changed)(_?(at|on|time|date))?")
# A program that uses one of these can write where no guard sees it.
_UNGUARDED_LIBRARIES = ("peewee", "pony", "pymongo", "sqlobject", "ZODB")

ColumnsOf = Callable[[str], Iterable[str]]


class WriteStopped(BaseException):
    """Ends a request that was about to write.

    It is no Exception, or the site would take it for a crash: it would mail its administrators, or
    go on as though the write had failed.
    """


class WriteGuard:
    """Judges the statements of one request. `writable` holds the operator's patterns of tables."""

    def __init__(self, writable: Iterable[str]) -> None:
        self._writable = writable
        # What the first write was to: a table, or else the statement's verb.
        self.stopped_at: str | None = None
        # Tables whose next UPDATE, though it sets every column, is known only to record a visit.
        self.harmless_updates: set[str] = set()

    def check(self, statement: str, columns_of: ColumnsOf) -> None:
        """Raise WriteStopped unless a statement may run. `columns_of` names a table's columns."""
        if statement.startswith("SELECT") and ";" not in statement:
            return
        statement = _LITERALS_AND_COMMENTS.sub(lambda found: found[1] or " ", statement)
        for write in _WRITE.finditer(statement):
            # A view with a bare `except` goes on, and would save a message that is not true.
            raise_if_stopped(self)
            table = (write["table"] or write["other"]).strip('"`[]').lower()
            rest = statement[write.end() :].partition(";")[0].lower()
            if not self._allows((write["verb"] or "").upper(), table, rest, columns_of):
                self.stopped_at = table
                raise WriteStopped

    def _allows(self, verb: str, table: str, rest: str, columns_of: ColumnsOf) -> bool:
        """Whether any visit may make a write. `rest` is what follows the table's name."""
        if any(fnmatchcase(table, pattern.lower()) for pattern in self._writable):
            return True
        if _BOOKKEEPING_TABLE.search(table):
            return True
        is_named_as_sessions = table.removesuffix("s").endswith("session")
        if is_named_as_sessions and _holds_web_sessions(table, [rest, *columns_of(table)]):
            return True
        if verb != "UPDATE":
            return False
        if table in self.harmless_updates:
            self.harmless_updates.remove(table)
            return True
        # An earlier WHERE may be that of a subquery, with more assignments after it.
        assignments = " ".join(re.split(r"\bwhere\b", rest)[:-1]) or rest
        return only_record_a_visit(_ASSIGNED_COLUMN.findall(assignments))


# The guard of the request that is running, if it has one.
current_guard: ContextVar[WriteGuard | None] = ContextVar("mcpgreen_write_guard", default=None)


def raise_if_stopped(guard: WriteGuard | None) -> None:
    """Raise WriteStopped again, if the site's code has caught it and gone on."""
    if guard is not None and guard.stopped_at is not None:
        raise WriteStopped


def only_record_a_visit(columns: Iterable[str]) -> bool:
    """Whether to change these columns only notes a visit, as `last_seen` and `views` do."""
    telling = [name for name in columns if not _MODIFIED_COLUMN.fullmatch(name)]
    return bool(telling) and all(map(_VISIT_COLUMN.fullmatch, telling))


def _holds_web_sessions(table: str, columns: list[str]) -> bool:
    text = " ".join(columns).lower()
    if _SESSION_COLUMN.search(text):
        return True
    has_no_other_subject = table.removesuffix("s") == "session"
    return bool(_EXPIRY_COLUMN.search(text) and (has_no_other_subject or _DATA_COLUMN.search(text)))


def guard_databases() -> bool:
    """Show Django's and SQLAlchemy's statements to the current guard, from now on.

    Returns whether the program keeps its data through one of those, and is not seen to use another.
    """
    _watch_imports()
    if any(name in sys.modules for name in _UNGUARDED_LIBRARIES):
        return False
    return _has_django_database() or _has_sqlalchemy_engine()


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

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", before_execute)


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
            guard.check(prefix + _text_of(sql, cursor.cursor), _django_columns)
        return method(cursor, *args, **kwargs)

    return check_and_run


def _text_of(sql: Any, cursor: Any) -> str:
    """Return a statement's text. psycopg also takes bytes, and objects of its `sql` module."""
    if isinstance(sql, bytes):
        return sql.decode("utf-8", "replace")
    return str(sql.as_string(cursor) if hasattr(sql, "as_string") else sql)


def _django_columns(table: str) -> list[str]:
    models = sys.modules["django.apps"].apps.get_models()
    models = [model for model in models if model._meta.db_table.lower() == table]
    return [field.column for model in models for field in model._meta.concrete_fields]
