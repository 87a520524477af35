"""Rolls back the DB-API connections in globals and thread-locals, after a call that fails.

In its own program the exception would have ended the process, and the transaction with it. A driver
does not say who is using a connection. So those in globals are rolled back only for code that runs
one call at a time.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from gevent import monkey

from mcpgreen.runtime import threadlocals
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.databases.drivers import (
    has_a_driver,
    has_pending_writes,
    is_connection,
    is_cursor,
    is_in_transaction,
)
from mcpgreen.runtime.databases.ledger import Ledger, current_ledger
from mcpgreen.runtime.databases.reach import Place, values_at, within_reach


class _ConnectionState(NamedTuple):
    """What a driver says of a connection. None means that it does not say."""

    in_transaction: bool | None = False
    # For SQLite, how many rows the connection has ever changed.
    total_changes: int | None = None


# By the id of a tool's function: the function, which keeps that id its own, and its places.
_places: BoundedTable[int, tuple[object, list[Place]]] = BoundedTable(1000)


class _ReachableConnections:
    """The connections within a function's reach, as a `Holding` of a call's ledger."""

    def __init__(self, function: object) -> None:
        self._function = function
        known = _places.get(id(function))
        self._places = self._find_places() if known is None else known[1]
        # By its id, how each connection was when the call began.
        self._before = {id(each): _state_of(each) for each in self._connections()}

    def expect_commit(self) -> None:
        """Do nothing, since no driver says whether a transaction ended by a commit."""

    def is_only_reading(self) -> bool:
        return False

    def settle(self, ledger: Ledger, succeeded: bool) -> None:
        if succeeded and ledger.can_keep_writes:
            return
        if not succeeded:
            self._places = self._find_places()
        for connection in self._connections():
            before = self._before.get(id(connection), _ConnectionState())
            now = _state_of(connection)
            is_unchanged = (
                now.total_changes is not None and now.total_changes == before.total_changes
            )
            if now.in_transaction is False or (before.in_transaction and is_unchanged):
                continue
            if succeeded and not has_pending_writes(connection):
                continue
            ledger.has_lost_writes = True
            if before.in_transaction:
                ledger.note_earlier_changes()
            _roll_back(connection)

    def _find_places(self) -> list[Place]:
        if not has_a_driver():
            return []
        places = list(_places_within_reach(self._function))
        _places.put(id(self._function), (self._function, places))
        return places

    def _connections(self) -> list[Any]:
        if not self._places:
            return []
        values = (value for place in self._places for value in values_at(place))
        found = (_connection_in(value) for value in values if value is not None)
        return list({id(each): each for each in found if each is not None}.values())


def watch_connections(function: Any) -> None:
    """Have the running call roll back the connections that `function` can reach, if it fails."""
    ledger = current_ledger()
    # An inline client's connections are its caller's.
    if ledger is not None and not ledger.is_inline and _ReachableConnections not in ledger.holdings:
        ledger.holdings[_ReachableConnections] = _ReachableConnections(function)


def roll_back_thread_locals(ledger: Ledger) -> None:
    """Roll back the connections in this thread's locals, which its next call would commit."""
    by_local = threadlocals.greenlet_values()
    if not monkey.is_module_patched("threading"):
        by_local.update(threadlocals.native_values())
    for values in by_local.values():
        for connection in map(_connection_in, list(values.values())):
            if connection is not None and _state_of(connection).in_transaction is not False:
                ledger.note_earlier_changes()
                _roll_back(connection)


def _state_of(connection: Any) -> _ConnectionState:
    try:
        total_changes = getattr(connection, "total_changes", None)
        return _ConnectionState(is_in_transaction(connection), total_changes)
    except Exception:
        # It is closed or broken, and so has no transaction.
        return _ConnectionState()


def _connection_in(value: Any) -> Any:
    """Return the connection that a value is, or whose cursor it is, or None."""
    if is_cursor(value):
        value = getattr(value, "connection", None)
    return value if is_connection(value) else None


def _roll_back(connection: Any) -> None:
    # It may have been closed or broken, and then it has no transaction.
    with contextlib.suppress(Exception):
        connection.rollback()


def _places_within_reach(function: Any) -> Iterator[Place]:
    """Yield the places that hold a connection, a cursor or None, in the program's own objects."""
    for place, value in within_reach(_roots_of(function)):
        if (value is None and place.attribute is not None) or _connection_in(value) is not None:
            yield place


def _roots_of(function: Any) -> list[Any]:
    """Return the module that defines a function, the object whose method it is, and its closure."""
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    roots = [module, getattr(function, "__self__", None), function]
    cells = getattr(function, "__closure__", None) or ()
    return [*(each for each in roots if hasattr(each, "__dict__")), *cells]
