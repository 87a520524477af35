"""Stops a request at its first write to the application's own tables.

Old sites change things on a GET. While `open_page` runs, Django's and SQLAlchemy's statements are
shown to a WriteGuard just before they are sent. What a site writes on any visit, such as a session
or the time at which the user was last seen, is let through.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Callable

_NAME = r"""(?:[\w$]+|"[^"]+"|`[^`]+`|\[[^\]]+\])"""
_LITERALS_AND_COMMENTS = re.compile(r"'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
# A write begins a statement, or stands in or after the parentheses of a WITH.
_WRITE = re.compile(
    r"(?:^|[;()])\s*(?P<verb>(?:INSERT|REPLACE|MERGE|UPDATE|DELETE|TRUNCATE)(?=\s+[^\s(]))"
    r"(?:\s+(?:OR\s+\w+|IGNORE|LOW_PRIORITY|INTO|FROM|TABLE|ONLY)\b)*"
    rf"\s+(?:{_NAME}\.)*(?P<table>{_NAME})"
    r"|(?:^|;)\s*(?P<other>CREATE|ALTER|DROP|CALL|EXEC|EXECUTE|DO|COPY|GRANT|REVOKE|LOAD)\b",
    re.IGNORECASE,
)
_ASSIGNMENTS = re.compile(r"\bSET\b(.*?)(?:\bWHERE\b|$)", re.IGNORECASE | re.DOTALL)
_ASSIGNED_COLUMN = re.compile(r"""(\w+)["`\]]?\s*=""")

# Tables of what can be made again, and of who came by.
_BOOKKEEPING_TABLE = re.compile(
    r"(^|_)caches?(_|$)|(cache|thumbnail|thumbnaildimension|rendition|kvstore|content_?type)s?$"
    r"|(access|request|visit|page_?view)_?logs?$|(^|_)page_?views?$"
)
# A table of a web session has one of these. That of a training session does not.
_SESSION_COLUMN = re.compile(
    r"expir(y|es|e_date|es_at)|last_?(seen|activ|access)|session_(key|data)"
)
_BOOKKEEPING_COLUMN = re.compile(
    r"last_?(seen|login|activ(e|ity)|access(ed)?|visit(ed)?|viewed|request)(_?(at|on|time|date|ip))?"
    r"|(num_?)?(views|hits)|(view|hit)s?_?count"
)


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

    def check(self, statement: str, columns_of: Callable[[str], Iterable[str]]) -> None:
        """Raise WriteStopped unless a statement may run. `columns_of` names a table's columns."""
        if statement.startswith("SELECT") and ";" not in statement:
            return
        statement = _LITERALS_AND_COMMENTS.sub(" ", statement)
        for write in _WRITE.finditer(statement):
            table = (write["table"] or write["other"]).strip('"`[]').lower()
            if any(fnmatchcase(table, pattern.lower()) for pattern in self._writable):
                continue
            verb = (write["verb"] or "").upper()
            if not (verb and _is_bookkeeping(verb, table, statement[write.end() :], columns_of)):
                self.stopped_at = self.stopped_at or table
                raise WriteStopped


def _is_bookkeeping(
    verb: str, table: str, rest: str, columns_of: Callable[[str], Iterable[str]]
) -> bool:
    """Whether a write is one that any visit may make. `rest` is what follows the table's name."""
    if _BOOKKEEPING_TABLE.search(table):
        return True
    if table.removesuffix("s").endswith("session"):
        return bool(_SESSION_COLUMN.search(" ".join([rest, *columns_of(table)]).lower()))
    assignments = _ASSIGNMENTS.search(rest) if verb == "UPDATE" else None
    columns = _ASSIGNED_COLUMN.findall(assignments[1].lower()) if assignments else []
    return bool(columns) and all(map(_BOOKKEEPING_COLUMN.fullmatch, columns))


# The guard of the request that is running, if it has one.
current_guard: ContextVar[WriteGuard | None] = ContextVar("mcpgreen_write_guard", default=None)


@cache
def _listen_to(sqlalchemy: Any) -> None:
    def before_execute(
        connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, is_many: bool
    ) -> None:
        guard = current_guard.get()
        if guard is not None:
            guard.check(statement, lambda table: _columns_in(context))

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", before_execute)


def guard_sqlalchemy() -> bool:
    """Show SQLAlchemy's statements to the current guard. Returns whether the program uses it."""
    sqlalchemy = sys.modules.get("sqlalchemy")
    if sqlalchemy is not None:
        _listen_to(sqlalchemy)
    return sqlalchemy is not None


def _columns_in(context: Any) -> list[str]:
    """Name the columns of the table that SQLAlchemy is writing to, if it knows them."""
    statement = getattr(getattr(context, "compiled", None), "statement", None)
    return [column.name for column in getattr(getattr(statement, "table", None), "columns", ())]
