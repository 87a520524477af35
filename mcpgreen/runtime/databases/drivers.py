"""What a DB-API connection can say of itself without a query."""

from __future__ import annotations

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
_POSTGRESQL_IDLE = 0


def has_a_driver() -> bool:
    """Whether the program has imported a driver that we know."""
    return any(name in sys.modules for name in _DRIVERS)


def is_connection(value: Any) -> bool:
    """Whether a value is a connection of a driver that we know."""
    kind: type = type(value)
    return _is_a_drivers(kind, "rollback")


def is_cursor(value: Any) -> bool:
    """Whether a value is a cursor of a driver that we know."""
    kind: type = type(value)
    return _is_a_drivers(kind, "fetchone")


@functools.lru_cache(maxsize=1000)
def _is_a_drivers(kind: type, method: str) -> bool:
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return not _DRIVERS.isdisjoint(packages) and hasattr(kind, method)


def is_in_transaction(connection: Any) -> bool | None:
    """Whether a connection is in a transaction, or None if its driver does not say."""
    # sqlite3 and MySQL's Connector.
    if isinstance(status := getattr(connection, "in_transaction", None), bool):
        return status
    # psycopg2 and psycopg 3.
    if isinstance(status := getattr(_info(connection), "transaction_status", None), int):
        return status != _POSTGRESQL_IDLE
    # PyMySQL.
    if isinstance(status := getattr(connection, "server_status", None), int):
        return bool(status & _MYSQL_IN_TRANSACTION)
    return None


def is_postgresql(connection: Any) -> bool:
    """Whether it is psycopg's, which a mere read puts in a transaction."""
    return hasattr(_info(connection), "transaction_status")


def _info(connection: Any) -> Any:
    # SQLAlchemy's proxy has an `info` of its own.
    return getattr(getattr(connection, "dbapi_connection", connection), "info", None)
