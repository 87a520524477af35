"""Keeps Django's database connections between calls, and limits how many calls have one.

Django keeps a connection for the thread that opened it, and a call's greenlet ends with the call.
So a call that first touches a database takes a place, waiting its turn if there is none, and is
given an idle connection. When it ends, the connection becomes idle again if it is certainly sound.

What a call sets in SQL, such as a tenant, stays with the connection and cannot be seen from here.
So a connection has an owner, and is closed sooner than given to anyone else.

There is one pool for the process. Any thread may call any method, but not a hub.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import re
from collections import Counter, deque
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from django import db
from gevent import monkey

from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.waiting import Event, Mutex

_IDLE_SECONDS = 60
_SWEEP_SECONDS = 1
# The attributes of a connection that Django sets and changes by itself.
_DJANGOS_OWN = frozenset(
    re.findall(
        r"\w+",
        """alias atomic_blocks autocommit client close_at closed_in_transaction commit_on_exit
        connection creation errors_occurred features health_check_done health_check_enabled
        in_atomic_block introspection needs_rollback ops queries_log rollback_exc run_on_commit
        run_commit_hooks_on_set_autocommit_on savepoint_ids savepoint_state settings_dict
        validation""",
    )
)
_poll = monkey.get_original("select", "poll")
# The turn of everyone who finds a place free.
_AT_ONCE = Event()
_AT_ONCE.set()


class Places:
    """A limited number of places, given out in the order of asking."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._mutex = Mutex()
        self._taken = 0
        self._waiting: deque[Event] = deque()

    def ask(self) -> Event:
        """Return an event that is set once the caller has a place. Always follow with `leave`."""
        with self._mutex:
            if self._taken < self.limit:
                self._taken += 1
                return _AT_ONCE
            self._waiting.append(turn := Event())
            return turn

    def leave(self, turn: Event) -> None:
        """Give up a place, or the wait for one."""
        with self._mutex:
            if not turn.is_set:
                self._waiting.remove(turn)
            elif self._waiting:
                self._waiting.popleft().set()
            else:
                self._taken -= 1


class _Idle(NamedTuple):
    connection: Any
    owner: object
    close_at: float


class Pool:
    """The places and the idle connections of one process."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._places: WeakKeyDictionary[Any, Places] = WeakKeyDictionary()
        self._mutex = Mutex()
        # These two are by alias. The latest connection to be used is last.
        self._idle: dict[str, list[_Idle]] = {}
        self._lent: Counter[str] = Counter()
        self._sweeping: Event | None = None

    def places_of(self, holder: Any, limit: int) -> Places:
        """Return the places that last as long as `holder` does."""
        with self._mutex:
            if holder not in self._places:
                self._places[holder] = Places(limit)
            return self._places[holder]

    def take(self, alias: str, owner: object) -> Any:
        """Return a good idle connection of this owner's, or else a new one, not yet open.

        Always follow with `put` or `discard`.
        """
        with self._mutex:
            self._lent[alias] += 1
        try:
            connection = self._take_good(alias, owner)
            if connection is None:
                self._close_excess(alias, counting_lent=True)
                connection = _watched(db.connections.create_connection(alias))
        except BaseException:
            with self._mutex:
                self._lent[alias] -= 1
            raise
        return connection

    def put(self, connection: Any, owner: object) -> None:
        """Keep a connection for its owner if it is sound and young enough, or else close it."""
        now, close_at = monotonic(), connection.close_at
        close_at = min(now + _IDLE_SECONDS, float("inf") if close_at is None else close_at)
        if close_at <= now or not _is_sound(connection):
            self.discard(connection)
            return
        _close_cursors(connection)
        give(connection, None)
        with self._mutex:
            self._lent[connection.alias] -= 1
            self._idle.setdefault(connection.alias, []).append(_Idle(connection, owner, close_at))
            if self._sweeping is None:
                self._sweeping = stop = Event()
                in_background(lambda: self._sweep(stop))
        # SQLite's connections take no place, so any number may come back.
        self._close_excess(connection.alias, counting_lent=False)

    def discard(self, connection: Any) -> None:
        """Close a connection that was taken."""
        with self._mutex:
            self._lent[connection.alias] -= 1
        _close_cursors(connection)
        close(connection)

    def close_idle(self, due_by: float = float("inf")) -> None:
        """Close the idle connections whose time is up by then."""
        with self._mutex:
            due = [each for idle in self._idle.values() for each in idle if each.close_at <= due_by]
            for idle in self._idle.values():
                idle[:] = [each for each in idle if each.close_at > due_by]
            if self._sweeping is not None and not any(self._idle.values()):
                self._sweeping.set()
                self._sweeping = None
        for each in due:
            close(each.connection)

    def _take_good(self, alias: str, owner: object) -> Any:
        while True:
            found = self._take_idle(alias, owner)
            if found is None:
                return None
            connection = found.connection
            if monotonic() < found.close_at and not _has_hung_up(connection):
                # As at the start of a request: CONN_HEALTH_CHECKS then applies to its first use.
                connection.health_check_done = False
                connection.queries_log.clear()
                return connection
            close(connection)

    def _take_idle(self, alias: str, owner: object) -> _Idle | None:
        with self._mutex:
            idle = self._idle.get(alias, [])
            for at in reversed(range(len(idle))):
                if idle[at].owner == owner:
                    return idle.pop(at)
        return None

    def _close_excess(self, alias: str, counting_lent: bool) -> None:
        """Close the connections that have been idle longest, to leave one for each place."""
        with self._mutex:
            idle = self._idle.get(alias, [])
            places = sum(each.limit for each in self._places.values())
            lent = self._lent[alias] if counting_lent else 0
            count = max(len(idle) + lent - places, 0)
            excess = idle[:count]
            del idle[:count]
        for each in excess:
            close(each.connection)

    def _sweep(self, stop: Event) -> None:
        while not stop.wait(_SWEEP_SECONDS) and self.pid == os.getpid():
            self.close_idle(monotonic())


_pools = [Pool()]


def current_pool() -> Pool:
    """Return this process's pool."""
    if _pools[-1].pid != os.getpid():
        # The parent's is kept, since freeing a connection could close it for the parent too.
        _pools.append(Pool())
    return _pools[-1]


def _watched(connection: Any) -> Any:
    """Note what a new connection has once it is open, so that what a call adds can be seen."""
    expected, connect = _attributes(connection), connection.connect
    prepare_cursor = connection._prepare_cursor  # noqa: SLF001
    cursors: WeakSet[Any] = WeakSet()

    def connect_and_note() -> None:
        before = _attributes(connection)
        connect()
        after = _attributes(connection)
        # The receivers of `connection_created` may add wrappers that are meant to stay.
        expected["execute_wrappers"] += after.pop("execute_wrappers") - before["execute_wrappers"]
        expected.update({k: v for k, v in after.items() if before.get(k, before) is not v})

    def prepare_and_note(cursor: Any) -> Any:
        prepared = prepare_cursor(cursor)
        cursors.add(prepared)
        return prepared

    vars(connection).update(
        connect=connect_and_note,
        _prepare_cursor=prepare_and_note,
        _mcpgreen_expected=expected,
        _mcpgreen_cursors=cursors,
    )
    return connection


def _close_cursors(connection: Any) -> None:
    """Close the cursors that a call has kept, through which a later one could query as it."""
    cursors = vars(connection)["_mcpgreen_cursors"]
    if cursors:
        for cursor in list(cursors):
            with contextlib.suppress(Exception):
                cursor.close()
        cursors.clear()


def _attributes(connection: Any) -> dict[str, Any]:
    """Return the attributes that could carry something from call to call, such as a tenant."""
    kind: type = type(connection)
    own = vars(connection)
    found = {name: own[name] for name in _names_to_watch(kind, tuple(own))}
    found["execute_wrappers"] = len(connection.execute_wrappers)
    return found


# Cached, since this is asked after every call, and the names seldom change.
@lru_cache(maxsize=64)
def _names_to_watch(kind: type, names: tuple[str, ...]) -> list[str]:
    return [
        name
        for name in names
        if name not in _DJANGOS_OWN and name[0] != "_" and not hasattr(kind, name)
    ]


def give(connection: Any, thread: int | None) -> None:
    """Name the one thread or greenlet that Django lets use a connection.

    Django's public way would let all of them use it, such as a thread that an earlier call left.
    """
    vars(connection)["_thread_ident"] = thread


def close(connection: Any) -> None:
    """Close a connection, whatever state it is in."""
    give(connection, _thread.get_ident())
    with contextlib.suppress(Exception):
        connection.close()


def _is_sound(connection: Any) -> bool:
    """Whether it is open, has had no error, and is neither in a transaction nor in a query."""
    driver, settings = connection.connection, connection.settings_dict
    if driver is None or connection.errors_occurred or connection.in_atomic_block:
        return False
    if connection.allow_thread_sharing:
        # The call has handed it to a thread, which may still be running.
        return False
    if _attributes(connection) != vars(connection)["_mcpgreen_expected"]:
        return False
    if connection.autocommit != settings["AUTOCOMMIT"] or connection.needs_rollback:
        return False
    # Django knows nothing of a BEGIN in plain SQL, or of a query that was interrupted.
    if connection.vendor == "postgresql":
        # psycopg 3 also has `info`, but builds it anew at each use.
        status = getattr(driver, "pgconn", None) or driver.info
        return bool(status.transaction_status == 0)
    # Not every driver can say, but each can end a transaction as closing would.
    with contextlib.suppress(Exception):
        driver.rollback()
        return True
    return False


def _has_hung_up(connection: Any) -> bool:
    """Whether the server has said something unasked, as PostgreSQL does when it ends a session."""
    if connection.vendor != "postgresql":
        return False
    try:
        poll = _poll()
        poll.register(connection.connection.fileno(), 1)
    except Exception:
        return True
    return bool(poll.poll(0))
