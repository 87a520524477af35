"""Finds the writes in a statement of SQL, and says which of them any visit may make.

What a site writes on any visit, such as a session or the time at which the user was last seen, is
no change to the application's data. Nor is what a report keeps in a temporary table.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Callable, NamedTuple

_NAME = r"""(?:[\w$#]+|"[^"]+"|`[^`]+`|\[[^\]]+\])"""
_TABLE = re.compile(rf"\s*(?:(?P<schema>{_NAME})\.)*(?P<table>{_NAME})")
# A quoted name is matched too, and kept, since it may have a quote or two dashes in it.
_LITERALS_AND_COMMENTS = re.compile(
    r"""("[^"]*"|`[^`]*`)|'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/""", re.DOTALL
)
# A change to rows begins a statement or a block, or stands in or after the parentheses of a WITH.
_WRITE = re.compile(
    r"(?:^|[;()]|\bbegin\b)\s*"
    r"""(?P<change>insert|replace|merge|update|delete|truncate)\b(?=\s*[\w"`\[#])"""
    r"(?:\s+(?:or\s+\w+|ignore|low_priority|into|from|table|only)\b)*"
    r"|(?:^|;)\s*(?P<definition>create|drop|alter)\s+(?:or\s+replace\s+)?"
    r"(?P<temporary>(?:(?:global|local)\s+)?temp(?:orary)?\s+)?"
    r"(?:(?:table|view)\b(?:\s+if(?:\s+not)?\s+exists\b)?|(?:unique\s+)?index\b[^;(]*?\bon\b)"
    # These may write to any table.
    r"|(?:^|;)\s*(?P<other>alter|call|copy|create|do|drop|exec|execute|grant|load|rename|revoke)\b"
)
_MORE_TABLES = re.compile(r"(\s+(as\s+)?\w+)?\s*(,|((inner|left|right|cross)\s+)?join\b)")
_TEMPORARY_SCHEMAS = ("temp", "pg_temp")
_ASSIGNED_COLUMN = re.compile(r"""(\w+)["`\]]?\)?\s*=""")

# Tables of what can be made again.
_CACHE_TABLE = re.compile(
    r"(^|_)caches?(_|$)|(thumbnail|thumbnaildimension|rendition|kvstore)s?$|^django_content_type$"
)
# Tables of who came by, and of how many did.
_LOG_TABLE = re.compile(r"(^|_)(access|request|page_?view)_?logs?$")
_COUNTER_TABLE = re.compile(r"(^|_)page_?views?$")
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

ColumnsOf = Callable[[str], Iterable[str]]


class Write(NamedTuple):
    """One write in a statement, in lower case."""

    verb: str
    # It is empty unless the write is known to be to one table.
    table: str = ""
    schema: str = ""
    says_temporary: bool = False
    # What follows the table's name.
    rest: str = ""


def writes_in(statement: str) -> Iterator[Write]:
    """Yield each write that a statement would make."""
    if statement.startswith("SELECT") and ";" not in statement:
        return
    statement = _LITERALS_AND_COMMENTS.sub(lambda found: found[1] or " ", statement).lower()
    for found in _WRITE.finditer(statement):
        verb = found["change"] or found["definition"] or found["other"]
        name = None if found["other"] else _TABLE.match(statement, found.end())
        if name is None or _MORE_TABLES.match(statement, name.end()):
            yield Write(verb, says_temporary=bool(found["temporary"]))
        else:
            table, schema = (each.strip('"`[]') for each in (name["table"], name["schema"] or ""))
            rest = statement[name.end() :].partition(";")[0]
            yield Write(verb, table, schema, bool(found["temporary"]), rest)


class HarmlessWrites:
    """Judges one request's writes, in order. `writable` holds the operator's patterns of tables."""

    def __init__(self, writable: Iterable[str]) -> None:
        self._writable = writable
        self._temporary_tables: set[str] = set()
        self._logs_added_to: set[str] = set()
        # Tables whose next UPDATE, though it sets every column, is known only to record a visit.
        self.updates: set[str] = set()

    def allows(self, write: Write, columns_of: ColumnsOf) -> bool:
        """Whether any visit may make a write. `columns_of` names a table's columns."""
        verb, table, rest = write.verb, write.table, write.rest
        if any(fnmatchcase(table, pattern.lower()) for pattern in self._writable):
            return True
        if self._is_temporary(write):
            if verb == "create" and table:
                self._temporary_tables.add(table)
            elif verb == "drop" or (verb == "alter" and "rename" in rest):
                # The name may now be that of one of the application's tables.
                self._temporary_tables.discard(table)
            return True
        if verb in ("drop", "alter"):
            return False
        if _CACHE_TABLE.search(table) or self._only_adds_to_a_log(write):
            return True
        is_named_as_sessions = table.removesuffix("s").endswith("session")
        if is_named_as_sessions and _holds_web_sessions(table, [rest, *columns_of(table)]):
            return True
        if verb != "update":
            return False
        if table in self.updates:
            self.updates.remove(table)
            return True
        # An earlier WHERE may be that of a subquery, with more assignments after it.
        assignments = " ".join(re.split(r"\bwhere\b", rest)[:-1]) or rest
        return only_record_a_visit(_ASSIGNED_COLUMN.findall(assignments))

    def _is_temporary(self, write: Write) -> bool:
        if write.schema:
            return write.schema in _TEMPORARY_SCHEMAS
        # SQL Server marks one by its name.
        is_marked = write.says_temporary or write.table.startswith("#")
        return is_marked or write.table in self._temporary_tables

    def _only_adds_to_a_log(self, write: Write) -> bool:
        if _COUNTER_TABLE.search(write.table):
            return write.verb not in ("delete", "truncate")
        if write.verb == "insert" and _LOG_TABLE.search(write.table):
            self._logs_added_to.add(write.table)
            return True
        # A request may finish its own entry, as with its status.
        return (
            write.verb == "update" and write.table in self._logs_added_to and "where" in write.rest
        )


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
