"""Says which database drivers wait inside C, and whether threads could safely make up for that.

Such a driver never lets another call in, so calls can share one of its connections. On threads one
would roll back another's writes.
"""

from __future__ import annotations

import functools
import sys
import types

from mcpgreen.runtime.databases.drivers import is_connection, is_cursor, is_pool, ways_to_connect
from mcpgreen.runtime.databases.reach import within_reach
from mcpgreen.runtime.libraries import is_user_module

# By module. Those in pure Python yield, and so does psycopg 3. Oracle's and MySQL's own drivers
# have both kinds of code, and choose as they connect.
_SERVER_DRIVERS = frozenset(
    (
        "MySQLdb",
        "cx_Oracle",
        "ibm_db",
        "mariadb",
        "mysql.connector",
        "oracledb",
        "psycopg2",
        "pymssql",
        "pyodbc",
    )
)
# By package and name, the classes of other libraries that hold one connection.
_HOLDERS = frozenset(
    (
        ("sqlalchemy", "Connection"),
        ("sqlalchemy", "Session"),
        ("sqlalchemy", "_ConnectionFairy"),
        ("peewee", "Database"),
    )
)


def is_blocking(driver: str) -> bool:
    """Whether a query to a server holds its thread, by the name of the driver's module."""
    module = sys.modules.get(driver)
    # PyMySQL can stand in for MySQLdb, under that name.
    if driver not in _SERVER_DRIVERS or getattr(module, "__name__", "") != driver:
        return False
    return driver != "psycopg2" or sys.modules["psycopg2.extensions"].get_wait_callback() is None


def has_own_connections(module: str, *objects: object) -> bool:
    """Whether the program's code holds a connection, or has imported a driver to open one with.

    That code is what is not installed as a library, the package of `module`, and `objects`.
    """
    package = module.partition(".")[0]
    modules = [
        each
        for name, each in sys.modules.copy().items()
        if type(each) is types.ModuleType
        and (name.partition(".")[0] == package or is_user_module(name))
    ]
    openers = set(map(id, ways_to_connect()))
    return any(
        id(value) in openers or _holds_a_connection(value)
        for _, value in within_reach([*modules, *objects])
    )


def _holds_a_connection(value: object) -> bool:
    kind: type = type(value)
    return is_connection(value) or is_cursor(value) or is_pool(value) or _is_a_holder(kind)


@functools.lru_cache(maxsize=1000)
def _is_a_holder(kind: type) -> bool:
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return not _HOLDERS.isdisjoint(names)
