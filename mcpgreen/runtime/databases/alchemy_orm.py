"""Follows the transactions of SQLAlchemy's Sessions, whatever makes or scopes them."""

from __future__ import annotations

import sys
from typing import Any

from mcpgreen.runtime.databases.alchemy_core import (
    ConnectionTransaction,
    can_hold_writes,
    is_supported,
)
from mcpgreen.runtime.databases.transactions import (
    Transaction,
    forward_to,
    note_creator,
    open_transactions,
)
from mcpgreen.runtime.libraries import before_method, instances_of


class _SessionTransaction(Transaction):
    """The outermost transaction of a Session, with those of the Connections that it uses."""

    # Whether it has joined a Connection's transaction that no call began, as a test's fixture does.
    has_joined_outside_transaction = False

    def __init__(self, holder: Any) -> None:
        super().__init__(holder)
        self.connections: list[ConnectionTransaction] = []

    def add(self, connection: ConnectionTransaction) -> None:
        connection.session = self
        self.connections.append(connection)

    def has_writes(self) -> bool:
        if any(each.has_writes() for each in self.connections):
            return True
        session = self.holder()
        # One whose flush has failed is not active, and has told its user so.
        if session is None or not session.is_active:
            return False
        return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))

    def may_have_writes(self) -> bool:
        return self.has_writes() or any(each.may_have_writes() for each in self.connections)

    def can_be_borrowed(self) -> bool:
        return not self.has_writes()

    def is_part_of_another(self) -> bool:
        return self.has_joined_outside_transaction

    def roll_back(self, holder: Any, is_new: bool) -> None:
        # A rollback expires every object. If the program has cached one, and its Session goes with
        # the call's greenlet, it could never be loaded again.
        loaded = _loaded_values(holder) if is_new and not self.has_writes() else []
        # Before SQLAlchemy 2, a rollback ends only the innermost savepoint.
        while holder.in_transaction():
            holder.rollback()
        for instance, name, value in loaded:
            sys.modules["sqlalchemy.orm"].attributes.set_committed_value(instance, name, value)

    def on_connection(self, session_transaction: object, connection: Any) -> None:
        part = open_transactions.get(connection)
        if _is_bound_to_a_connection(self.holder()) and (part is None or not part.is_owned):
            self.has_joined_outside_transaction = True
        elif isinstance(part, ConnectionTransaction) and part.session is not self:
            self.add(part)

    def on_commit(self) -> None:
        self.is_commit_expected = False

    def on_end(self, session_transaction: Any) -> None:
        if session_transaction.parent is None:
            self.end()


def watch(orm: Any) -> None:
    """Listen to the events of every Session, and note the transactions that are open already."""
    sqlalchemy = sys.modules["sqlalchemy"]
    if not is_supported(sqlalchemy):
        return
    before_method(orm.Session, "__init__", note_creator)
    # These may send no statement and fire no event.
    for name in ("get", "delete"):
        before_method(orm.Session, name, forward_to(Transaction.use))
    listeners = {
        "after_transaction_create": _on_create,
        "after_begin": forward_to(_SessionTransaction.on_connection),
        "before_attach": forward_to(Transaction.use),
        "after_commit": forward_to(_SessionTransaction.on_commit),
        "after_transaction_end": forward_to(_SessionTransaction.on_end),
    }
    for name, listener in listeners.items():
        sqlalchemy.event.listen(orm.Session, name, listener)
    for session in instances_of(orm.Session):
        if session.in_transaction():
            _note_earlier_transaction(session)


def _note_earlier_transaction(session: Any) -> None:
    """Record a transaction that began before we listened. It may have written."""
    transaction = _SessionTransaction(session)
    transaction.has_joined_outside_transaction = _is_bound_to_a_connection(session)
    # SQLAlchemy has no public way to ask for these without opening one.
    for connection, *_ in set(getattr(session.get_transaction(), "_connections", {}).values()):
        if not (connection.closed or connection.invalidated):
            part = ConnectionTransaction(connection)
            part.has_written = can_hold_writes(connection)
            transaction.add(part)


def _is_bound_to_a_connection(session: Any) -> bool:
    return isinstance(session.bind, sys.modules["sqlalchemy"].engine.Connection)


def _on_create(session: Any, transaction: Any) -> None:
    if transaction.parent is None:
        _SessionTransaction(session).begin()


def _loaded_values(session: Any) -> list[tuple[Any, str, Any]]:
    """Return each loaded attribute of a Session's objects, with its object and its name."""
    found = []
    for instance in session:
        state = sys.modules["sqlalchemy"].inspect(instance)
        for attribute in (*state.mapper.column_attrs, *state.mapper.relationships):
            if attribute.key in state.dict:
                value = state.dict[attribute.key]
                if getattr(attribute, "uselist", False):
                    value = list(value.values() if isinstance(value, dict) else value)
                found.append((instance, attribute.key, value))
    return found
