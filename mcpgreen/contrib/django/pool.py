"""Keeps Django's database connections between calls, and limits how many calls have one.

Django keeps a connection for the thread that opened it, and a call's greenlet ends with the call.
So a call that first touches a database takes a slot, waiting its turn if there is none, and is
given an idle connection. When it ends, the connection becomes idle again if it is certainly sound.
`connections.py` does that borrowing for each call.

What a call sets in SQL, such as a tenant, stays with the connection and cannot be seen from here.
So a connection has an owner, and is closed sooner than given to anyone else. One from Django's own
"pool" option is reset instead.

There is one pool for the process. Any thread may call any method, but not a hub.
"""

from __future__ import annotations

import _thread
import contextlib
import os
from collections import Counter, deque
from functools import lru_cache, partial
from time import monotonic, time
from typing import Any, Callable, NamedTuple, cast
from weakref import WeakKeyDictionary, WeakSet

from django import db
from gevent import monkey

from mcpgreen.runtime import native
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.versions import is_before
from mcpgreen.runtime.waiting import Event

_IDLE_SECONDS = 60
_SWEEP_SECONDS = 1
# The attributes of a connection that Django sets and changes by itself.
_DJANGO_ATTRIBUTES = frozenset(
    """alias atomic_blocks autocommit client close_at closed_in_transaction commit_on_exit
    connection creation errors_occurred features health_check_done health_check_enabled
    in_atomic_block introspection needs_rollback ops queries_log rollback_exc run_on_commit
    run_commit_hooks_on_set_autocommit_on savepoint_ids savepoint_state settings_dict
    validation""".split()  # noqa: SIM905
)
# On a connection of the pool's, its `_StateTracker`.
_TRACKER = "_mcpgreen_tracker"
_poll = monkey.get_original("select", "poll")
# What `ConnectionSlots.ask` returns to everyone who finds a slot free.
_GRANTED = Event()
_GRANTED.set()


class ConnectionSlots:
    """A limited number of slots, given out in the order of asking: a fair semaphore."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._lock = native.allocate_lock()
        self._taken = 0
        self._waiting: deque[Event] = deque()

    def ask(self) -> Event:
        """Return an event that is set once the caller has a slot. Always follow with `leave`."""
        with self._lock:
            if self._taken < self.limit:
                self._taken += 1
                return _GRANTED
            self._waiting.append(Event())
            return self._waiting[-1]

    def leave(self, turn: Event) -> None:
        """Give up a slot, or the wait for one. `turn` is what `ask` returned."""
        with self._lock:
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


class ConnectionPool:
    """The slots and the idle connections of one process."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._slots: WeakKeyDictionary[object, ConnectionSlots] = WeakKeyDictionary()
        self._lock = native.allocate_lock()
        # These two are by alias. The latest connection to be used is last.
        self._idle: dict[str, list[_Idle]] = {}
        self._lent: Counter[str] = Counter()
        # While any connection is idle a job closes those that are due, until this is set.
        self._stop_sweeping: Event | None = None

    def slots_of(self, holder: object, limit: Callable[[], int]) -> ConnectionSlots:
        """Return the slots of `holder`, which last as long as it does. `limit()` counts them."""
        slots = self._slots.get(holder)
        if slots is None:
            slots = ConnectionSlots(limit())
            with self._lock:
                slots = self._slots.setdefault(holder, slots)
        return slots

    def take(self, alias: str, owner: object) -> Any:
        """Return a good idle connection of this owner's, or else a new one, not yet open.

        Always follow with `put` or `discard`.
        """
        with self._lock:
            self._lent[alias] += 1
        try:
            while idle := self._pop_idle(alias, owner):
                if monotonic() < idle.close_at and not _has_hung_up(idle.connection):
                    # As when a request starts: CONN_HEALTH_CHECKS then applies to its first use.
                    idle.connection.health_check_done = False
                    idle.connection.queries_log.clear()
                    return idle.connection
                close(idle.connection)
            self._close_excess(alias, counting_lent=True)
            connection = db.connections.create_connection(alias)
            setattr(connection, _TRACKER, _StateTracker(connection))
            return connection
        except BaseException:
            with self._lock:
                self._lent[alias] -= 1
            raise

    def put(self, connection: Any, owner: object) -> None:
        """Keep a connection for its owner if it is sound and young enough, or else close it."""
        now = monotonic()
        close_at = now + _IDLE_SECONDS
        if connection.close_at is not None:
            close_at = min(close_at, _as_monotonic(connection.close_at))
        if close_at <= now or not _is_reusable(connection):
            self.discard(connection)
            return
        _tracker_of(connection).close_cursors()
        assign_to_thread(connection, None)
        alias, stop = connection.alias, None
        with self._lock:
            self._lent[alias] -= 1
            idle = self._idle.setdefault(alias, [])
            idle.append(_Idle(connection, owner, close_at))
            if self._stop_sweeping is None:
                self._stop_sweeping = stop = Event()
        if stop is not None:
            in_background(partial(self._sweep, stop))
        # SQLite's connections take no slot, so any number may come back. One always has a slot.
        if len(idle) > 1:
            self._close_excess(alias, counting_lent=False)

    def discard(self, connection: Any) -> None:
        """Close a connection that was taken."""
        with self._lock:
            self._lent[connection.alias] -= 1
        _tracker_of(connection).close_cursors()
        close(connection)

    def close_idle(self, due_by: float = float("inf")) -> None:
        """Close the idle connections whose time is up by `due_by`: by default, all of them."""
        with self._lock:
            due = [each for idle in self._idle.values() for each in idle if each.close_at <= due_by]
            for idle in self._idle.values():
                idle[:] = [each for each in idle if each.close_at > due_by]
            if self._stop_sweeping is not None and not any(self._idle.values()):
                self._stop_sweeping.set()
                self._stop_sweeping = None
        for each in due:
            close(each.connection)

    def _pop_idle(self, alias: str, owner: object) -> _Idle | None:
        """Take the owner's most recently used idle connection out of the pool."""
        with self._lock:
            idle = self._idle.get(alias, [])
            for index in reversed(range(len(idle))):
                if idle[index].owner == owner:
                    return idle.pop(index)
        return None

    def _close_excess(self, alias: str, counting_lent: bool) -> None:
        """Close the connections that have been idle longest, to leave one for each slot."""
        with self._lock:
            idle = self._idle.get(alias, [])
            slot_count = sum(slots.limit for slots in self._slots.values())
            lent = self._lent[alias] if counting_lent else 0
            excess = idle[: max(len(idle) + lent - slot_count, 0)]
            del idle[: len(excess)]
        for each in excess:
            close(each.connection)

    def _sweep(self, stop: Event) -> None:
        while not stop.wait(_SWEEP_SECONDS) and self.pid == os.getpid():
            self.close_idle(monotonic())


_pools = [ConnectionPool()]


def current_pool() -> ConnectionPool:
    """Return this process's pool."""
    if _pools[-1].pid != os.getpid():
        # The parent's is kept, since freeing a connection could close it for the parent too.
        _pools.append(ConnectionPool())
    return _pools[-1]


def assign_to_thread(connection: Any, thread: int | None) -> None:
    """Name the one thread or greenlet that Django lets use a connection.

    Django's public way would let all of them use it, such as a thread that an earlier call left.
    """
    vars(connection)["_thread_ident"] = thread


def close(connection: Any) -> None:
    """Close a connection, whatever state it is in."""
    assign_to_thread(connection, _thread.get_ident())
    with contextlib.suppress(Exception):
        connection.close()


class _StateTracker:
    """Wraps two methods of a new connection, to see what calls leave on it."""

    def __init__(self, connection: Any) -> None:
        # Its `_custom_attributes` once it is open, if no call has changed them.
        self.expected = _custom_attributes(connection)
        self._cursors: WeakSet[Any] = WeakSet()
        self._connection = connection
        self._connect = connection.connect
        self._prepare_cursor = connection._prepare_cursor  # noqa: SLF001
        vars(connection).update(connect=self._note_connect, _prepare_cursor=self._note_cursor)

    def close_cursors(self) -> None:
        """Close the cursors that a call has kept, through which a later one could query as it."""
        if self._cursors:
            for cursor in list(self._cursors):
                with contextlib.suppress(Exception):
                    cursor.close()
            self._cursors.clear()

    def _note_connect(self) -> None:
        """Connect. What the receivers of `connection_created` then add is meant to stay."""
        before = _custom_attributes(self._connection)
        self._connect()
        after = _custom_attributes(self._connection)
        added_wrappers = after.pop("execute_wrappers") - before["execute_wrappers"]
        self.expected["execute_wrappers"] += added_wrappers
        changed = [name for name in after if name not in before or before[name] is not after[name]]
        self.expected.update({name: after[name] for name in changed})

    def _note_cursor(self, cursor: Any) -> Any:
        prepared = self._prepare_cursor(cursor)
        self._cursors.add(prepared)
        return prepared


def _tracker_of(connection: Any) -> _StateTracker:
    return cast(_StateTracker, vars(connection)[_TRACKER])


def _custom_attributes(connection: Any) -> dict[str, Any]:
    """Return the attributes that could carry something from call to call, such as a tenant."""
    kind: type = type(connection)
    attributes = vars(connection)
    custom = {name: attributes[name] for name in _custom_names(kind, tuple(attributes))}
    custom["execute_wrappers"] = len(connection.execute_wrappers)
    return custom


# Cached, since this is asked after every call, and the names seldom change.
@lru_cache(maxsize=64)
def _custom_names(kind: type, names: tuple[str, ...]) -> list[str]:
    return [
        name
        for name in names
        if name not in _DJANGO_ATTRIBUTES and name[0] != "_" and not hasattr(kind, name)
    ]


def _as_monotonic(close_at: float) -> float:
    """Return a connection's `close_at` on our clock. Django 2 goes by the time of day."""
    return close_at - time() + monotonic() if is_before("django", "3.0") else close_at


def _is_reusable(connection: Any) -> bool:
    """Whether a connection is open and unchanged, with no error, transaction or running query."""
    driver = connection.connection
    if (
        driver is None
        or connection.errors_occurred
        or connection.in_atomic_block
        or connection.needs_rollback
        or connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
        # The call has handed it to a thread, which may still be running.
        or connection.allow_thread_sharing
        or _custom_attributes(connection) != _tracker_of(connection).expected
    ):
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
    """Whether the server has sent something unasked, as PostgreSQL does when it ends a session."""
    if connection.vendor != "postgresql":
        return False
    try:
        poll = _poll()
        # 1 is POLLIN.
        poll.register(connection.connection.fileno(), 1)
    except Exception:
        return True
    return bool(poll.poll(0))


def reset_between_callers(connection: Any, current_owner: Callable[[], object]) -> None:
    """Have Django's psycopg pool, if a connection has one, reset what passes to another owner.

    `current_owner()` says who is asking for a connection. It gives None for the site's own
    requests, which share that pool if the server is mounted in the site.
    """
    if connection.vendor != "postgresql" or not connection.settings_dict["OPTIONS"].get("pool"):
        return
    pool = connection.pool
    if hasattr(pool, "mcpgreen_resets"):
        return
    getconn = pool.getconn

    def getconn_and_reset(*args: Any, **kwargs: Any) -> Any:
        driver = getconn(*args, **kwargs)
        owner = current_owner()
        if getattr(driver, "mcpgreen_owner", None) != owner:
            _reset(pool, driver)
            driver.mcpgreen_owner = owner
        return driver

    vars(pool).update(getconn=getconn_and_reset, mcpgreen_resets=True)


def _reset(pool: Any, driver: Any) -> None:
    """Make a psycopg connection as its pool first made it. Django then sends its signal."""
    try:
        driver.autocommit = True
        driver.execute("DISCARD ALL", prepare=False)
        # Django's function, which sets the time zone and the role.
        vars(pool)["_configure"](driver)
    except BaseException:
        driver.close()
        pool.putconn(driver)
        raise
