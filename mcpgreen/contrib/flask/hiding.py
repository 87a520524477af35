"""Keeps the secret columns of an app's SQLAlchemy models out of its pages.

Each value that a request loads from such a column is blanked, wherever it stands. A page that the
caller has had searched, filtered or sorted by one is refused. So is a file that is no text, and was
made with a secret, since it cannot be searched for that.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from mcpgreen.contrib.flask.statements import column_names, names_of_plain_columns, watch_rows
from mcpgreen.contrib.site_pages import (
    COMPARES_A_SECRET,
    FILE_WITH_A_SECRET,
    came_from,
    can_be_blanked,
)
from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.senders import ApiResponse
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import blank_hashes
from mcpgreen.runtime.libraries import after_import
from mcpgreen.schema.secret_names import is_secret_name

_CLAUSE = re.compile(r"\b(SELECT|FROM|WHERE|HAVING|GROUP BY|ORDER BY|LIMIT)\b", re.IGNORECASE)
# A word before a dot is a table's name.
_COLUMN = re.compile(r"""\b[a-zA-Z_]\w*\b(?!["`]?\.)""")
# Whether there is a secret says nothing of it.
_NULL_TEST = re.compile(r"""\b\w+["`\]]? IS (NOT )?NULL""", re.IGNORECASE)
# A form may look up a secret that its user knows, or check that a new one is unique.
_WHOLE_COMPARISON = re.compile(r"""\b\w+["`\]]?\)?\s*(=|!=|<>|\sIN\b)""", re.IGNORECASE)
# Any other parameter may choose the order, as by the number of a column.
_PAGING_PARAMETER = re.compile(r"p|(per_?)?page(_?(size|no|num|number))?|offset|limit|start")


class Findings:
    """What one request has done with secrets.

    `show` has the names that the operator has asked to have shown, and `query` its parameters.
    """

    def __init__(self, show: Patterns, query: Iterable[tuple[str, str]]) -> None:
        self._show = show
        self.query = list(query)
        # Flask's request, once the hooks have run. One of those may look its user up by a token.
        self.request: Any = None
        # The secrets in the rows that the view has fetched, and those in any record.
        self.in_rows: set[str] = set()
        self.in_records: set[str] = set()
        # Those that were fetched for a hook, and those that the view has read from a record.
        self.in_hooks: set[str] = set()
        self.read: set[str] = set()
        self.compares_a_secret = False

    def is_secret(self, name: str) -> bool:
        """Whether a column's name is a secret's."""
        return is_secret_name(name) and not self._show.matches(name)

    @property
    def secrets(self) -> set[str]:
        """The texts to blank in the page."""
        found = self.in_rows | self.in_records | self.in_hooks | self.read
        # A hash is known by its form, which is quicker than to look for each of many.
        return {each for each in found if blank_hashes(each) == each}

    def judge(self, response: ApiResponse) -> None:
        """Raise ToolError if the response is not to be shown."""
        if self.compares_a_secret:
            raise ToolError(COMPARES_A_SECRET)
        is_text = can_be_blanked(response.headers.get("content-type", ""))
        is_a_file = response.body and not is_text and not 300 <= response.status < 400
        # A record is loaded whole, though the view may have no use for its secret.
        if is_a_file and (self.read or self.in_rows - self.in_records):
            raise ToolError(FILE_WITH_A_SECRET)


current_findings: ContextVar[Findings | None] = ContextVar("mcpgreen_page_findings", default=None)


@cache
def watch_sqlalchemy() -> None:
    """Show our requests' statements and records to their Findings, if the app uses SQLAlchemy."""
    after_import("sqlalchemy", _watch_engines)
    after_import("sqlalchemy.orm", _watch_records)


def _watch_engines(sqlalchemy: Any) -> None:
    engine, listen = sqlalchemy.engine, sqlalchemy.event.listen
    listen(engine.Engine, "before_cursor_execute", _judge_statement)
    listen(engine.Engine, "after_cursor_execute", _note_rows)


def _watch_records(orm: Any) -> None:
    listen = sys.modules["sqlalchemy.event"].listen
    for name in ("load", "refresh"):
        listen(orm.Mapper, name, _note_record)
    listen(orm.Mapper, "after_insert", lambda mapper, _, record: _note_record(record))
    # SQLAlchemy has no event for the reading of an attribute.
    descriptor = orm.attributes.InstrumentedAttribute
    get = descriptor.__get__

    @wraps(get)
    def get_and_note(attribute: Any, record: Any, owner: Any = None) -> Any:
        value, findings = get(attribute, record, owner), current_findings.get()
        if findings is None or findings.request is None or not isinstance(value, str):
            return value
        if value and findings.is_secret(attribute.key):
            findings.read.add(value)
        return value

    descriptor.__get__ = get_and_note


def _note_record(record: Any, *others: Any) -> None:
    findings = current_findings.get()
    if findings is None:
        return
    for name, value in vars(record).items():
        if isinstance(value, str) and findings.is_secret(name):
            findings.in_records.add(value)


def _note_rows(
    connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, is_many: bool
) -> None:
    findings = current_findings.get()
    if findings is None or context is None or not cursor.description:
        return
    columns = enumerate(column_names(cursor, context))
    indexes = [index for index, names in columns if any(map(findings.is_secret, names))]
    found = findings.in_hooks if findings.request is None else findings.in_rows

    def note(row: Any) -> None:
        found.update(row[index] for index in indexes if row[index] and isinstance(row[index], str))

    if indexes:
        watch_rows(context, note)


def _judge_statement(
    connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, is_many: bool
) -> None:
    findings = current_findings.get()
    if findings is None or findings.request is None or is_many:
        return
    asked = [value for _, value in findings.query]
    # To parse the body before the view does would use it up.
    form = vars(findings.request).get("form")
    posted = [value for _, values in form.lists() for value in values] if form else []
    if not (asked or posted):
        return
    may_choose_order = not all(_PAGING_PARAMETER.fullmatch(name) for name, _ in findings.query)
    values = parameters.values() if isinstance(parameters, dict) else parameters or ()
    # The numbers include those of LIMIT and OFFSET.
    texts = [each for each in values if isinstance(each, str)]

    def names_a_secret(clause: str) -> bool:
        names = set(filter(findings.is_secret, _COLUMN.findall(clause)))
        return bool(names and names - names_of_plain_columns(context))

    pieces = _CLAUSE.split(_NULL_TEST.sub("", statement))
    for keyword, clause in zip(map(str.upper, pieces[1::2]), pieces[2::2]):
        if keyword == "ORDER BY" and names_a_secret(clause):
            is_named_in_form = not set(_COLUMN.findall(clause)).isdisjoint(posted)
            findings.compares_a_secret |= may_choose_order or is_named_in_form
        if keyword in ("WHERE", "HAVING") and names_a_secret(clause):
            is_partial = names_a_secret(_WHOLE_COMPARISON.sub("", clause))
            if came_from(texts, asked + posted if is_partial else asked):
                findings.compares_a_secret = True
