"""Follows the transactions of SQLAlchemy's Connections, and whether each has written."""

from __future__ import annotations

import re
from typing import Any

from mcpgreen.runtime.databases.drivers import has_pending_writes, is_in_transaction
from mcpgreen.runtime.databases.transactions import (
    Transaction,
    forward_to,
    note_creator,
)
from mcpgreen.runtime.libraries import before_method

_FIRST_WORD = re.compile(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*(\w*)", re.DOTALL)
_WRITE_KEYWORDS = {
    "INSERT",
    "UPDATE",
    "DELETE",
    "REPLACE",
    "MERGE",
    "TRUNCATE",
    "CREATE",
    "ALTER",
    "DROP",
}
_WRITE_AFTER_WITH = re.compile(r"[()]\s*(INSERT|UPDATE|DELETE)\s", re.IGNORECASE)


class ConnectionTransaction(Transaction):
    """The transaction of a Connection."""

    # The transaction of the Session that uses the connection.
    session: Transaction | None = None
    has_written = False
    # Whether a statement such as CALL has run, which may have written.
    has_more_than_selects = False

    def __init__(self, holder: Any) -> None:
        super().__init__(holder)
        # For each open savepoint, whether anything had been written before it.
        self.savepoints: list[bool] = []

    def has_writes(self) -> bool:
        return self.has_written and not self.has_ended

    def may_have_writes(self) -> bool:
        connection = self.holder()
        if self.has_ended or connection is None or connection.closed or connection.invalidated:
            return False
        answer = self.has_written or has_pending_writes(connection.connection)
        return self.has_more_than_selects if answer is None else answer

    def is_part_of_another(self) -> bool:
        return self.session is not None and not self.session.has_ended

    def expect_commit(self) -> None:
        """Leave that to its Session. No framework ends a bare Connection's transaction."""

    def roll_back(self, holder: Any, is_new: bool) -> None:
        transaction = holder.get_transaction()
        if transaction is not None:
            transaction.rollback()

    def on_savepoint(self, name: object) -> None:
        self.savepoints.append(self.has_written)

    def on_release_savepoint(self, name: object, context: object) -> None:
        if self.savepoints:
            self.savepoints.pop()

    def on_rollback_savepoint(self, name: object, context: object) -> None:
        if self.savepoints:
            self.has_written = self.savepoints.pop()

    def before_statement(self, *event_arguments: object) -> None:
        self.use()
        if self.session is not None:
            self.session.use()

    def after_statement(self, cursor: object, statement: str, *event_arguments: object) -> None:
        keyword = _first_word(statement)
        self.has_more_than_selects |= keyword != "SELECT"
        if self.has_written:
            # In SQLite, releasing a savepoint that began the transaction commits it.
            may_change = statement.startswith("RELEASE")
        elif keyword == "WITH":
            may_change = _WRITE_AFTER_WITH.search(statement) is not None
        else:
            may_change = keyword in _WRITE_KEYWORDS
        if may_change:
            self.has_written = can_hold_writes(self.holder())


def is_supported(sqlalchemy: Any) -> bool:
    """Whether this is SQLAlchemy 1.4 or later. Before that, a Session is always in transaction."""
    return hasattr(sqlalchemy.engine.Connection, "get_transaction")


def watch(sqlalchemy: Any) -> None:
    """Listen to the events of every Engine."""
    if not is_supported(sqlalchemy):
        return
    before_method(sqlalchemy.engine.Connection, "__init__", note_creator)
    listeners = {
        "begin": lambda connection: ConnectionTransaction(connection).begin(),
        "commit": forward_to(Transaction.end),
        "rollback": forward_to(Transaction.end),
        "savepoint": forward_to(ConnectionTransaction.on_savepoint),
        "release_savepoint": forward_to(ConnectionTransaction.on_release_savepoint),
        "rollback_savepoint": forward_to(ConnectionTransaction.on_rollback_savepoint),
        "before_cursor_execute": forward_to(ConnectionTransaction.before_statement),
        "after_cursor_execute": forward_to(ConnectionTransaction.after_statement),
    }
    for name, listener in listeners.items():
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, name, listener)


def can_hold_writes(connection: Any) -> bool:
    """Whether a Connection's driver is in a transaction, which under AUTOCOMMIT it never is."""
    return is_in_transaction(connection.connection) is not False


def _first_word(statement: str) -> str:
    """Return the first word of some SQL, after any comments, in upper case."""
    match = _FIRST_WORD.match(statement)
    return match[1].upper() if match else ""
