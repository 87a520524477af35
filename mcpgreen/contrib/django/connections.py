"""Lends Django's database connections to each call.

Django keeps its connections by thread. Here `django.db.connections` is changed to look in the
running call's `_Loan` instead, which takes them from `pool.py` on first use and returns them at the
end. Code outside a call still gets its thread's own.
"""

from __future__ import annotations

import _thread
import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from django import db
from greenlet import getcurrent

from mcpgreen.contrib.django.old_connections import ConnectionHandler
from mcpgreen.contrib.django.pool import (
    ConnectionPool,
    ConnectionSlots,
    assign_to_thread,
    close,
    current_pool,
    reset_between_callers,
)
from mcpgreen.runtime.callerkeys import current_caller_key
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.context import current_context
from mcpgreen.server.seam import Call

# For `verify_token` and the handlers of notifications. They have slots of their own, since an
# answer or a cancellation must get in while calls hold all of theirs.
_SLOTS_OUTSIDE_CALLS = 4
_REPORT_AFTER_SECONDS = 2
# On a connection that a thread keeps for itself, the key of the caller who last used it.
_LAST_CALLER_KEY = "_mcpgreen_last_key"


class _Loan:
    """The connections of one call, by alias. They belong to the greenlet that last entered it.

    A `thread=True` call enters it twice: on its own greenlet, and then on its thread.
    """

    # These two are set by `borrow`.
    _pool: ConnectionPool | None = None
    owner: object = None
    # Where it has its slot, and what to release that with.
    _slot: tuple[ConnectionSlots, Event] | None = None
    _has_failed = False

    def __init__(self, call: Call | None) -> None:
        self._call = call
        # What `db.connections` shows, which the call may change.
        self.connections: dict[str, Any] = {}
        self._borrowed: list[Any] = []
        self._threads: list[int] = []

    def __enter__(self) -> None:
        _loans[getcurrent()] = self
        self._threads.append(_thread.get_ident())
        for connection in self._borrowed:
            assign_to_thread(connection, self._threads[-1])

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """Give the connections back to the call's greenlet, or at its end to the pool."""
        del _loans[getcurrent()]
        if error is not None:
            self._has_failed = True
        self._threads.remove(_thread.get_ident())
        if self._threads:
            for connection in self._borrowed:
                assign_to_thread(connection, self._threads[-1])
        elif self._pool is not None and self._pool is current_pool():
            # A child that the call forked has another pool, and leaves the parent's alone.
            self._end(self._pool)

    def borrow(self, alias: str) -> Any:
        """Return a connection for the call, waiting for a slot if this is its first."""
        pool = self._pool = current_pool()
        call = self._call
        if self.owner is None:
            # Where the caller is unknown, nobody else is this owner.
            self.owner = current_caller_key() or object()
        # Each running server has its own, or one that calls another would wait for itself.
        holder = _Loan if call is None else call.service.scheduler
        slots = pool.slots_of(holder, partial(_slot_limit, call))
        if self._slot is None and _needs_a_slot(db.connections.settings[alias]):
            self._wait_for_slot(slots)
        connection = pool.take(alias, self.owner)
        assign_to_thread(connection, _thread.get_ident())
        self.connections[alias] = connection
        self._borrowed.append(connection)
        return connection

    def give_back(self) -> None:
        """Close the connections, unless one is in a transaction. A later query borrows another."""
        if self._pool is None or any(each.in_atomic_block for each in self._borrowed):
            return
        # `_end` closes those that are no longer in `connections`, and does not keep them.
        for alias, connection in list(self.connections.items()):
            if connection in self._borrowed:
                del self.connections[alias]
        self._end(self._pool)
        self._borrowed = []
        self._slot = None

    def _end(self, pool: ConnectionPool) -> None:
        """Return the connections to the pool, and free the slot."""
        may_be_broken = self._has_failed or (self._call is not None and self._call.cancelled)
        try:
            for connection in self._borrowed:
                if may_be_broken or self.connections.get(connection.alias) is not connection:
                    pool.discard(connection)
                else:
                    pool.put(connection, self.owner)
        finally:
            if self._slot is not None:
                slots, turn = self._slot
                slots.leave(turn)

    def _wait_for_slot(self, slots: ConnectionSlots) -> None:
        """Take a slot. For a call, the wait is a safe point."""
        call = self._call
        turn = slots.ask()
        try:
            if call is None:
                turn.wait()
            elif not turn.is_set and not wait_safely(turn, _REPORT_AFTER_SECONDS):
                setting = call.service.settings.max_db_connections
                report_once(f"Calls are waiting for the database: max_db_connections is {setting}.")
                # A call that has a slot may itself be waiting for a thread.
                with call.service.scheduler.not_counting_this_thread():
                    wait_safely(turn)
        except BaseException:
            slots.leave(turn)
            raise
        self._slot = (slots, turn)


# By the greenlet that each is for. A thread has a greenlet of its own too.
_loans: dict[Any, _Loan] = {}


class _LendingConnections(ConnectionHandler):  # type: ignore[misc]
    """Django's `connections`, which inside a loan holds the loan's and not the thread's own."""

    def __getitem__(self, alias: str) -> Any:
        loan = _loans.get(getcurrent())
        if loan is None or alias not in self.settings:
            return super().__getitem__(alias)
        return loan.connections.get(alias) or loan.borrow(alias)

    def __setitem__(self, alias: str, connection: Any) -> None:
        loan = _loans.get(getcurrent())
        if loan is None:
            super().__setitem__(alias, connection)
        else:
            loan.connections[alias] = connection

    def __delitem__(self, alias: str) -> None:
        loan = _loans.get(getcurrent())
        if loan is None:
            super().__delitem__(alias)
        elif loan.connections.pop(alias, None) is None:
            raise AttributeError(alias)

    def create_connection(self, alias: str) -> Any:
        connection = super().create_connection(alias)
        reset_between_callers(connection, _current_owner)
        return connection

    def close_all(self) -> None:
        for connection in self.all(initialized_only=True):
            connection.close()

    def all(self, initialized_only: bool = False) -> list[Any]:
        if not initialized_only:
            return [self[alias] for alias in self]
        loan = _loans.get(getcurrent())
        if loan is not None:
            return list(loan.connections.values())
        return [self[alias] for alias in self if hasattr(self._connections, alias)]


def _lending_connections() -> Any:
    """Return `db.connections`, as our class. Before Django 4.1, its own lacks what we use."""
    if type(db.connections) is not _LendingConnections:
        db.connections.__class__ = _LendingConnections
    return db.connections


def lend_connections() -> contextlib.AbstractContextManager[None]:
    """An `around` hook that lends connections to a request while it runs. It opens none."""
    connections = _lending_connections()
    greenlet = getcurrent()
    call = _current_call()
    if greenlet in _loans or (call and call.is_inline):
        # They belong to the server that this one is mounted on, or to the caller.
        return contextlib.nullcontext()
    if call is None:
        # The thread may also serve the site, whose connections are not for this caller.
        return contextlib.nullcontext() if is_in_a_transaction() else _Loan(None)
    # Only the server that this one is mounted on comes before this hook.
    if _is_main_thread(greenlet) or (call.service.parent is not None and connections.all(True)):
        return _using_own_connections(
            current_caller_key(), ends_with_call=greenlet.parent is not None
        )
    return _loans.get(call.greenlet) or _Loan(call)


@contextlib.contextmanager
def closing_new_connections() -> Iterator[None]:
    """Close the connections that a block opens at the start, outside any call.

    Calls have their own connections, and a forked worker must not inherit these.
    """
    unopened = [each for each in db.connections.all() if each.connection is None]
    try:
        yield
    finally:
        for connection in unopened:
            connection.close()


def is_in_a_transaction() -> bool:
    """Whether this thread has a transaction open, as a test's has."""
    return any(each.in_atomic_block for each in _lending_connections().all(True))


def _current_call() -> Call | None:
    try:
        return current_context().call
    except LookupError:
        return None


def _current_owner() -> object:
    """Return whom a connection is being opened for, or None for one of the site's own requests."""
    loan = _loans.get(getcurrent())
    return current_caller_key() if loan is None else loan.owner


@contextlib.contextmanager
def _using_own_connections(key: str | None, ends_with_call: bool) -> Iterator[None]:
    """Use the thread's own connections, and close them when Django would around a request.

    This is for a worker process, or a server that is mounted on one that has connected. With
    `ends_with_call`, the code runs on a greenlet that ends with the call, so all are closed.
    """
    if is_in_a_transaction():
        yield
        return
    db.reset_queries()
    db.close_old_connections()
    if not ends_with_call:
        _drop_unless_used_for(key)
    try:
        yield
    finally:
        if ends_with_call:
            db.connections.close_all()
        else:
            db.close_old_connections()
            for connection in db.connections.all(True):
                vars(connection)[_LAST_CALLER_KEY] = key


def _drop_unless_used_for(key: str | None) -> None:
    """Drop the thread's connections that another caller has used, with what was set on them."""
    for connection in db.connections.all(True):
        if vars(connection).get(_LAST_CALLER_KEY) != key:
            close(connection)
            # SQLite does not close a database that is only in memory.
            if connection.connection is None:
                del db.connections[connection.alias]


def _is_main_thread(greenlet: Any) -> bool:
    return greenlet.parent is None and threading.current_thread() is threading.main_thread()


def give_back() -> None:
    """Free the running call's connections and its slot, since it is about to wait for long."""
    loan = _loans.get(getcurrent())
    if loan is not None:
        loan.give_back()


def close_idle_on_exit() -> Iterator[None]:
    """A lifespan that closes the idle connections when the server stops."""
    try:
        yield
    finally:
        current_pool().close_idle()


def _slot_limit(call: Call | None) -> int:
    """Return how many calls may hold connections at once. `call` is None for other requests."""
    if call is None:
        return _SLOTS_OUTSIDE_CALLS
    return max(int(call.service.settings.max_db_connections) // _max_databases_per_server(), 1)


def _max_databases_per_server() -> int:
    """Return the most databases that share a server, since a call may connect to each of them."""
    if len(db.connections.settings) == 1:
        return 1
    counted = filter(_needs_a_slot, db.connections.settings.values())
    servers = Counter((each.get("HOST") or "", str(each.get("PORT") or "")) for each in counted)
    return max(servers.values(), default=1)


def _needs_a_slot(settings: dict[str, Any]) -> bool:
    """Whether a database's connections count towards `max_db_connections`."""
    # Before Django 4.1, a database has its defaults only once it has been used.
    is_sqlite = settings.get("ENGINE", "").endswith(("sqlite3", "spatialite"))
    # SQLite has no server to exhaust, and Django's own pool has its own limit.
    return not (is_sqlite or settings.get("OPTIONS", {}).get("pool"))
