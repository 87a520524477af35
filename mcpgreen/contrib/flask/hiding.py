"""Keeps the secret columns of an app's SQLAlchemy models out of its pages.

Each value that a request loads from such a column is blanked, wherever it stands. A page that the
caller has had searched, filtered or sorted by one is refused.
"""

from __future__ import annotations

import re
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from mcpgreen.contrib.site_pages import came_from
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import blank_hashes, is_secret_name
from mcpgreen.runtime.libraries import after_import

_CLAUSE = re.compile(r"\b(SELECT|FROM|WHERE|HAVING|GROUP BY|ORDER BY|LIMIT)\b", re.IGNORECASE)
_is_secret_name = lru_cache(4096)(is_secret_name)


@dataclass
class Findings:
    """What one request has done with secrets. `asked` are the values in its query."""

    # The names that the operator has asked to have shown.
    show: Patterns
    asked: list[str]
    secrets: set[str] = field(default_factory=set)
    compares_a_secret: bool = False
    # A hook may look its user up by a token.
    is_in_view: bool = False

    def is_secret(self, name: str) -> bool:
        """Whether a column's name is a secret's."""
        return _is_secret_name(name) and not self.show.matches(name)


current_findings: ContextVar[Findings | None] = ContextVar("mcpgreen_page_findings", default=None)


@cache
def watch_sqlalchemy() -> None:
    """Show our requests' statements and records to their Findings, if the app uses SQLAlchemy."""
    after_import("sqlalchemy.orm", _listen)


def _listen(orm: Any) -> None:
    engine, event = sys.modules["sqlalchemy.engine"], sys.modules["sqlalchemy.event"]
    event.listen(engine.Engine, "before_cursor_execute", _judge_statement)
    for name in ("load", "refresh"):
        event.listen(orm.Mapper, name, _note_record)
    event.listen(orm.Mapper, "after_insert", lambda mapper, _, record: _note_record(record))


def _note_record(record: Any, *others: Any) -> None:
    findings = current_findings.get()
    if findings is None:
        return
    for name, value in vars(record).items():
        # A hash is known by its form, which is quicker than to look for each of many.
        if isinstance(value, str) and findings.is_secret(name) and blank_hashes(value) == value:
            findings.secrets.add(value)


def _judge_statement(
    connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, is_many: bool
) -> None:
    findings = current_findings.get()
    if findings is None or not (findings.is_in_view and findings.asked) or is_many:
        return
    pieces = _CLAUSE.split(statement)
    for keyword, clause in zip(map(str.upper, pieces[1::2]), pieces[2::2]):
        if keyword == "ORDER BY" and _names_a_secret(findings, clause):
            findings.compares_a_secret = True
        if keyword in ("WHERE", "HAVING"):
            values = parameters.values() if isinstance(parameters, dict) else parameters or ()
            # The numbers include those of LIMIT and OFFSET.
            texts = [each for each in values if isinstance(each, str)]
            # Whether there is a secret says nothing of it.
            clause = re.sub(r"\S+ IS (NOT )?NULL", "", clause)
            if _names_a_secret(findings, clause) and came_from(texts, findings.asked):
                findings.compares_a_secret = True


def _names_a_secret(findings: Findings, clause: str) -> bool:
    # A word before a dot is a table's name.
    return any(map(findings.is_secret, re.findall(r"""\b[a-zA-Z_]\w*\b(?!["`]?\.)""", clause)))
