"""Recognises the connections of DB-API drivers, and asks them about their transactions.

DB-API has no standard way to ask, so each driver's own attribute is read. None is imported.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

_DRIVERS = frozenset(
    (
        "MySQLdb",
        "cx_Oracle",
        "mariadb",
        "mysql",
        "oracledb",
        "pg8000",
        "psycopg",
        "psycopg2",
        "pymssql",
        "pymysql",
        "pyodbc",
        "sqlite3",
    )
)
_MYSQL_IN_TRANSACTION = 1
_POSTGRESQL_IDLE, _POSTGRESQL_FAILED = 0, 3
# The first that has `txid_current_if_assigned`.
_POSTGRESQL_10 = 100_000


def has_a_driver() -> bool:
    """Whether the program has imported a driver that we know."""
    return not sys.modules.keys().isdisjoint(_DRIVERS)


def ways_to_connect() -> list[object]:
    """Return the module of each driver that has been imported, and its `connect`."""
    modules = [
        sys.modules[name] for name in (*_DRIVERS, "mysql.connector") if sys.modules.get(name)
    ]
    return [*modules, *filter(None, (vars(module).get("connect") for module in modules))]


def is_pool(value: object) -> bool:
    """Whether a value is one of psycopg2's pools of connections."""
    kind: type = type(value)
    return _is_driver_class(kind, "getconn")


def is_connection(value: object) -> bool:
    """Whether a value is a connection of a driver that we know."""
    kind: type = type(value)
    return _is_driver_class(kind, "rollback")


def is_cursor(value: object) -> bool:
    """Whether a value is a cursor of a driver that we know."""
    kind: type = type(value)
    return _is_driver_class(kind, "fetchone")


@functools.lru_cache(maxsize=1000)
def _is_driver_class(kind: type, method: str) -> bool:
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return not _DRIVERS.isdisjoint(packages) and hasattr(kind, method)


def is_in_transaction(connection: Any) -> bool | None:
    """Whether a connection is in a transaction, or None if its driver does not say."""
    # sqlite3 and MySQL's Connector.
    if isinstance(getattr(connection, "in_transaction", None), bool):
        return bool(connection.in_transaction)
    # psycopg2 and psycopg 3.
    info = _postgresql_info(connection)
    if info is not None:
        return bool(info.transaction_status != _POSTGRESQL_IDLE)
    # PyMySQL.
    if isinstance(getattr(connection, "server_status", None), int):
        return bool(connection.server_status & _MYSQL_IN_TRANSACTION)
    return None


def has_pending_writes(connection: Any) -> bool | None:
    """Whether a connection's transaction has written, or None if that cannot be told.

    PostgreSQL is asked, since a mere read begins a transaction there and a SELECT may write.
    """
    if is_in_transaction(connection) is False:
        return False
    info = _postgresql_info(connection)
    if info is not None:
        if info.transaction_status == _POSTGRESQL_FAILED:
            return False
        if info.server_version < _POSTGRESQL_10:
            return None
        with contextlib.closing(connection.cursor()) as cursor:
            cursor.execute("SELECT 1 WHERE txid_current_if_assigned() IS NOT NULL")
            return cursor.fetchone() is not None
    # sqlite3 and PyMySQL say that they are in a transaction only from its first write.
    is_sqlite = hasattr(connection, "total_changes")
    is_lazy_sqlite = is_sqlite and getattr(connection, "autocommit", None) is not False
    return True if is_lazy_sqlite or hasattr(connection, "server_status") else None


def _postgresql_info(connection: Any) -> Any:
    """Return the `info` of a psycopg2 or psycopg 3 connection, and None for any other."""
    # SQLAlchemy's proxy has an `info` of its own.
    info = getattr(getattr(connection, "dbapi_connection", connection), "info", None)
    return info if isinstance(getattr(info, "transaction_status", None), int) else None
