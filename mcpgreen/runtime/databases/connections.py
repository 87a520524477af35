"""Rolls back the DB-API connections in globals and thread-locals, after a call that fails.

In its own program the exception would have ended the process, and the transaction with it. A driver
does not say who is using a connection. So those in globals are rolled back only for code that runs
one call at a time.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import types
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
from mcpgreen.runtime.libraries import is_user_module

_MAX_OBJECTS = 10_000
# A longer container holds data, and no connection.
_MAX_ITEMS = 100
# The last two are a variable of a closure, and a function that caches its results.
_CONTAINERS = (dict, list, tuple, set, types.CellType, type(functools.cache(print)))


class _Place(NamedTuple):
    """Where a connection is, or may come to be: an attribute, or anywhere in a container."""

    owner: Any
    # None if `owner` is a container.
    attribute: str | None


class _ConnectionState(NamedTuple):
    """What a driver says of a connection. None means that it does not say."""

    in_transaction: bool | None = False
    # For SQLite, how many rows the connection has ever changed.
    total_changes: int | None = None


# By the id of a tool's function: the function, which keeps that id its own, and its places.
_places: BoundedTable[int, tuple[object, list[_Place]]] = BoundedTable(1000)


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

    def _find_places(self) -> list[_Place]:
        if not has_a_driver():
            return []
        places = list(_places_within_reach(self._function))
        _places.put(id(self._function), (self._function, places))
        return places

    def _connections(self) -> list[Any]:
        if not self._places:
            return []
        values = (value for place in self._places for value in _values_at(place))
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


def _places_within_reach(function: Any) -> Iterator[_Place]:
    """Yield the places that hold a connection, a cursor or None, in the program's own objects."""
    queue = _roots_of(function)
    seen = set(map(id, queue))
    packages = {each.__name__.partition(".")[0] for each in queue if type(each) is types.ModuleType}
    # A breadth-first search: the queue grows as it is read.
    for owner in queue:
        for name, value in _contents_of(owner):
            if (value is None and name is not None) or _connection_in(value) is not None:
                yield _Place(owner, name)
            elif len(queue) < _MAX_OBJECTS:
                for further in _owners_in(value, packages):
                    if id(further) not in seen:
                        seen.add(id(further))
                        queue.append(further)


def _is_a_container(value: Any) -> bool:
    return issubclass(type(value), _CONTAINERS)


def _contents_of(owner: Any) -> list[tuple[str | None, Any]]:
    """Return each value in an object, with the name of its attribute, or None in a container."""
    if _is_a_container(owner):
        return [(None, value) for value in _values_at(_Place(owner, None))]
    return [each for each in list(vars(owner).items()) if not str(each[0]).startswith("__")]


def _values_at(place: _Place) -> list[Any]:
    if place.attribute is not None:
        return [vars(place.owner).get(place.attribute)]
    # This runs none of the container's code, and sees into a function's cache.
    values = gc.get_referents(place.owner)
    return values if len(values) <= _MAX_ITEMS else []


def _roots_of(function: Any) -> list[Any]:
    """Return the module that defines a function, the object whose method it is, and its closure."""
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    roots = [module, getattr(function, "__self__", None), function]
    cells = getattr(function, "__closure__", None) or ()
    return [*(each for each in roots if hasattr(each, "__dict__")), *cells]


def _owners_in(value: Any, packages: set[str]) -> list[Any]:
    """Return what to look into next, given the value of a global or of an attribute."""
    kind = type(value)
    if kind is types.SimpleNamespace or _is_a_container(value):
        return [value]
    if kind is types.ModuleType:
        module = value.__name__
        found = [value]
    elif kind is types.FunctionType:
        module = value.__module__
        found = [sys.modules.get(module), *(value.__closure__ or ())]
    else:
        cls = value if issubclass(kind, type) else kind
        module = cls.__module__
        found = [value, cls, sys.modules.get(module)]
    if not isinstance(module, str):
        return []
    if module.partition(".")[0] not in packages and not is_user_module(module):
        return []
    return [each for each in found if type(each).__dictoffset__ or _is_a_container(each)]
