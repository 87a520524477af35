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
from typing import Any, Optional

from gevent import monkey

from mcpgreen.runtime import threadlocals
from mcpgreen.runtime.databases.drivers import (
    has_a_driver,
    has_pending_writes,
    is_connection,
    is_cursor,
    is_in_transaction,
)
from mcpgreen.runtime.databases.ledger import Ledger, current_ledger
from mcpgreen.runtime.instances import is_programs_own
from mcpgreen.runtime.table import BoundedTable

# An object and the name of one of its attributes, or a container and None.
Place = tuple[Any, Optional[str]]

_MAX_OBJECTS = 10_000
# A longer container holds data, and no connection.
_MAX_ITEMS = 100
_COLLECTIONS = (dict, list, tuple, set)
# A variable of a closure, and a function that caches its results.
_OTHER_CONTAINERS = (types.CellType, type(functools.cache(print)))
# By the id of a tool's function: it, and the places where a connection is or may come to be.
_places: BoundedTable[int, tuple[Any, list[Place]]] = BoundedTable(1000)


class _Globals:
    """The connections within a function's reach, and how each was when the call began."""

    def __init__(self, function: Any) -> None:
        self._function = function
        known = _places.get(id(function))
        self._places = self._find_places() if known is None else known[1]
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
            was_open, changes_before = self._before.get(id(connection), (False, None))
            is_open, changes = _state_of(connection)
            if is_open is False or (was_open and changes is not None and changes == changes_before):
                continue
            if succeeded and not has_pending_writes(connection):
                continue
            ledger.has_lost_writes = True
            if was_open:
                ledger.note_earlier_changes()
            _roll_back(connection)

    def _find_places(self) -> list[Place]:
        if not has_a_driver():
            return []
        places = list(_walk(self._function))
        _places.put(id(self._function), (self._function, places))
        return places

    def _connections(self) -> list[Any]:
        values = (value for place in self._places for value in _values_at(place))
        found = (_connection_in(value) for value in values if value is not None)
        return list({id(each): each for each in found if each is not None}.values())


def watch_connections(function: Any) -> None:
    """Have the running call roll back the connections that `function` can reach, if it fails."""
    ledger = current_ledger()
    # An inline client's connections are its caller's.
    if ledger is not None and not ledger.is_inline and _Globals not in ledger.holdings:
        ledger.holdings[_Globals] = _Globals(function)


def roll_back_thread_locals(ledger: Ledger) -> None:
    """Roll back the connections in this thread's locals, which its next call would commit."""
    by_local = threadlocals.greenlet_values()
    if not monkey.is_module_patched("threading"):
        by_local.update(threadlocals.native_values())
    for values in by_local.values():
        for connection in map(_connection_in, list(values.values())):
            if connection is not None and _state_of(connection)[0] is not False:
                ledger.note_earlier_changes()
                _roll_back(connection)


def _state_of(connection: Any) -> tuple[bool | None, int | None]:
    """Return whether it is in a transaction and, for SQLite, how many rows it has ever changed."""
    try:
        return is_in_transaction(connection), getattr(connection, "total_changes", None)
    except Exception:
        return False, None


def _connection_in(value: Any) -> Any:
    """Return the connection that a value is, or whose cursor it is, or None."""
    if is_cursor(value):
        value = getattr(value, "connection", None)
    return value if is_connection(value) else None


def _roll_back(connection: Any) -> None:
    # It may have been closed or broken, and then it has no transaction.
    with contextlib.suppress(Exception):
        connection.rollback()


def _walk(function: Any) -> Iterator[Place]:
    """Yield the places that hold a connection, a cursor or None, in the program's own objects."""
    own = _homes_of(function)
    waiting, seen = list(own), set(map(id, own))
    packages = {each.__name__.partition(".")[0] for each in own if type(each) is types.ModuleType}
    for owner in waiting:
        for name, value in _contents_of(owner):
            if (value is None and name is not None) or _connection_in(value) is not None:
                yield owner, name
            elif len(waiting) < _MAX_OBJECTS:
                for further in _owners_in(value, packages):
                    if id(further) not in seen:
                        seen.add(id(further))
                        waiting.append(further)


def _is_a_container(value: Any) -> bool:
    return issubclass(type(value), _COLLECTIONS + _OTHER_CONTAINERS)


def _contents_of(owner: Any) -> list[tuple[str | None, Any]]:
    if _is_a_container(owner):
        return [(None, value) for value in _values_at((owner, None))]
    return [each for each in list(vars(owner).items()) if not str(each[0]).startswith("__")]


def _values_at(place: Place) -> list[Any]:
    owner, name = place
    if name is not None:
        return [vars(owner).get(name)]
    # This runs none of the container's code, and sees into a function's cache.
    values = gc.get_referents(owner)
    return values if len(values) <= _MAX_ITEMS else []


def _homes_of(function: Any) -> list[Any]:
    """Return the module that defines a function, the object whose method it is, and its closure."""
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    homes = [module, getattr(function, "__self__", None), function]
    cells = getattr(function, "__closure__", None) or ()
    return [*(each for each in homes if hasattr(each, "__dict__")), *cells]


def _owners_in(value: Any, packages: set[str]) -> list[Any]:
    """Return what to look into next, given the value of a global or of an attribute."""
    kind = type(value)
    if kind is types.SimpleNamespace or _is_a_container(value):
        return [value]
    if kind is types.ModuleType:
        module, found = value.__name__, [value]
    elif kind is types.FunctionType:
        module, found = value.__module__, [sys.modules.get(value.__module__)]
        found += value.__closure__ or ()
    elif issubclass(kind, type):
        module, found = value.__module__, [value, sys.modules.get(value.__module__)]
    else:
        module, found = kind.__module__, [value, kind, sys.modules.get(kind.__module__)]
    if not isinstance(module, str):
        return []
    if module.partition(".")[0] not in packages and not is_programs_own(module):
        return []
    return [each for each in found if type(each).__dictoffset__ or _is_a_container(each)]
