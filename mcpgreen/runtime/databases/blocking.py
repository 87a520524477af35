"""Says which database drivers wait inside C, where gevent cannot switch to another call."""

from __future__ import annotations

import sys

from mcpgreen.runtime.patching.apply import patch_for_threads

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


def is_blocking(driver: str) -> bool:
    """Whether a query to a server holds its thread, by the name of the driver's module."""
    module = sys.modules.get(driver)
    # PyMySQL can stand in for MySQLdb, under that name.
    if driver not in _SERVER_DRIVERS or getattr(module, "__name__", "") != driver:
        return False
    return driver != "psycopg2" or sys.modules["psycopg2.extensions"].get_wait_callback() is None


def has_a_blocking_driver() -> bool:
    """Whether the program has imported a driver whose queries hold their thread.

    sqlite3 does not count: many libraries import it, and its connections refuse other threads.
    """
    return any(map(is_blocking, _SERVER_DRIVERS))


def choose_thread(asked: bool | None, is_in_process: bool) -> bool:
    """Whether an application's calls run on threads: as `asked`, or else as its driver needs."""
    thread = (is_in_process and has_a_blocking_driver()) if asked is None else asked
    if thread:
        patch_for_threads(find_old_objects=True)
    return thread
