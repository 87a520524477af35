"""Follows what a call does with peewee's databases.

peewee commits each statement, and `atomic()` cleans up after itself. That leaves a transaction from
`begin()`, and a pooled connection, which only `close()` gives back.
"""

from __future__ import annotations

from typing import Any

from mcpgreen.runtime.databases.drivers import is_in_transaction
from mcpgreen.runtime.databases.ledger import Ledger, current_ledger
from mcpgreen.runtime.libraries import before_method


class _DatabaseUse:
    """One call's use of a peewee Database, as a `Holding` of its ledger."""

    def __init__(self, database: Any) -> None:
        self._database = database
        self._was_closed = database.is_closed()
        self._was_in_transaction = self._is_in_transaction()

    def expect_commit(self) -> None:
        """Do nothing. It is left to the call to end a transaction that it began by hand."""

    def is_only_reading(self) -> bool:
        return not self._is_in_transaction()

    def settle(self, ledger: Ledger, succeeded: bool) -> None:
        database = self._database
        # The second is an `atomic()` block that is still open, and so is the caller's.
        if self._was_in_transaction or database.in_transaction():
            return
        if self._is_in_transaction():
            ledger.has_lost_writes = True
            database.rollback()
        # Only a pool has `close_idle`. Any other connection goes with its greenlet, or serves
        # the next call on its thread.
        if self._was_closed and hasattr(database, "close_idle"):
            database.close()

    def _is_in_transaction(self) -> bool:
        return not self._database.is_closed() and bool(
            is_in_transaction(self._database.connection())
        )


def watch(peewee: Any) -> None:
    """Note each use of a Database in the running call's ledger."""
    # peewee 2 has other methods.
    if hasattr(peewee.Database, "connection_context"):
        for name in ("connect", "cursor", "execute_sql"):
            before_method(peewee.Database, name, _note_use)


def _note_use(database: Any) -> None:
    ledger = current_ledger()
    # Without `thread_safe`, all calls share one connection.
    if ledger is not None and database.thread_safe and id(database) not in ledger.holdings:
        ledger.holdings[id(database)] = _DatabaseUse(database)
