"""Follows the transactions of SQLAlchemy's Connections, and whether each has written."""

from __future__ import annotations

import re
from typing import Any

from mcpgreen.runtime.databases.drivers import has_pending_writes, is_in_transaction
from mcpgreen.runtime.databases.hooks import before_method
from mcpgreen.runtime.databases.transactions import (
    Transaction,
    note_end,
    note_maker,
    open_transactions,
)

_FIRST_WORD = re.compile(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*(\w*)", re.DOTALL)
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "TRUNCATE", "CREATE", "ALTER", "DROP"}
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
        if (transaction := holder.get_transaction()) is not None:
            transaction.rollback()


def is_supported(sqlalchemy: Any) -> bool:
    """Whether this is SQLAlchemy 1.4 or later. Before that, a Session is always in transaction."""
    return hasattr(sqlalchemy.engine.Connection, "get_transaction")


def watch(sqlalchemy: Any) -> None:
    """Listen to every Engine."""
    if not is_supported(sqlalchemy):
        return
    before_method(sqlalchemy.engine.Connection, "__init__", note_maker)
    listeners = {
        "begin": _on_begin,
        "commit": note_end,
        "rollback": note_end,
        "savepoint": _on_savepoint,
        "release_savepoint": _on_release_savepoint,
        "rollback_savepoint": _on_rollback_savepoint,
        "before_cursor_execute": _before_statement,
        "after_cursor_execute": _after_statement,
    }
    for name, listener in listeners.items():
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, name, listener)


def can_hold_writes(connection: Any) -> bool:
    """Whether a Connection's driver is in a transaction, which under AUTOCOMMIT it never is."""
    return is_in_transaction(connection.connection) is not False


def _transaction_of(connection: Any) -> ConnectionTransaction | None:
    transaction = open_transactions.get(connection)
    return transaction if isinstance(transaction, ConnectionTransaction) else None


def _on_begin(connection: Any) -> None:
    ConnectionTransaction(connection).begin()


def _on_savepoint(connection: Any, name: Any) -> None:
    if (transaction := _transaction_of(connection)) is not None:
        transaction.savepoints.append(transaction.has_written)


def _on_release_savepoint(connection: Any, name: Any, context: Any) -> None:
    if (transaction := _transaction_of(connection)) is not None and transaction.savepoints:
        transaction.savepoints.pop()


def _on_rollback_savepoint(connection: Any, name: Any, context: Any) -> None:
    if (transaction := _transaction_of(connection)) is not None and transaction.savepoints:
        transaction.has_written = transaction.savepoints.pop()


def _before_statement(connection: Any, *details: Any) -> None:
    if (transaction := _transaction_of(connection)) is not None:
        transaction.use()
        if transaction.session is not None:
            transaction.session.use()


def _after_statement(connection: Any, cursor: Any, statement: str, *details: Any) -> None:
    transaction = _transaction_of(connection)
    if transaction is None:
        return
    transaction.has_more_than_selects |= _first_word(statement) != "SELECT"
    # In SQLite, releasing a savepoint that began the transaction commits it.
    may_change = (
        statement.startswith("RELEASE") if transaction.has_written else _is_a_write(statement)
    )
    if may_change:
        transaction.has_written = can_hold_writes(connection)


def _first_word(statement: str) -> str:
    match = _FIRST_WORD.match(statement)
    return match[1].upper() if match else ""


def _is_a_write(statement: str) -> bool:
    word = _first_word(statement)
    return word in _WRITES or (word == "WITH" and _WRITE_AFTER_WITH.search(statement) is not None)
