"""Which statements the write guard stops."""

import pytest

from mcpgreen.expose.pages.browsing.write_guard import WriteGuard, WriteStopped
from tests.support import run_python

COLUMNS = {
    "training_session": ["id", "trainer", "expires_at"],
    "flask_sessions": ["id", "session_id", "data", "expiry"],
    "editing_session": ["id", "last_seen_at"],
}


def stopped_at(statement, *writable):
    guard = WriteGuard(writable)
    try:
        guard.check(statement, lambda table: COLUMNS.get(table, []))
    except WriteStopped:
        return guard.stopped_at
    return None


@pytest.mark.parametrize(
    "statement",
    [
        'INSERT INTO "orders" ("a") VALUES (%s)',
        'insert into"orders" default values',
        "INSERT OR REPLACE INTO main.orders VALUES (1)",
        "REPLACE INTO `shop`.`orders` VALUES (1)",
        "DELETE FROM [dbo].[orders]",
        "TRUNCATE TABLE ONLY orders",
        "drop table orders",
        "CREATE TABLE IF NOT EXISTS orders (a, b)",
        "CREATE UNIQUE INDEX by_a ON orders (a)",
        "MERGE INTO orders USING other ON true WHEN MATCHED THEN DELETE",
        "  -- it's a note\n/* and\nanother */ UPDATE orders SET a = 1",
        "SELECT 1; DELETE FROM orders",
        """SELECT "it's"; DELETE FROM orders WHERE a = 'b'""",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "WITH old AS (SELECT 1) UPDATE orders SET a = 1",
        "BEGIN UPDATE orders SET a = 1; END",
        "UPDATE orders SET views = views + 1, status = 'paid'",
        "UPDATE orders SET views = (SELECT 1 WHERE true), status = 'paid' WHERE id = 1",
        "UPDATE orders SET updated_at = now()",
        "UPDATE orders SET status = 'last_seen = 1'",
        "DELETE FROM page_cache; DELETE FROM orders",
    ],
)
def test_a_write_is_stopped_unless_its_table_is_writable(statement):
    assert stopped_at(statement) == "orders"
    assert stopped_at(statement, "Ord*") is None


@pytest.mark.parametrize(
    "table",
    [
        "catalog",
        "worklog",
        "training_session",
        "geocache",
        "visit_log",
        "cms_contenttype",
        "tokens",
    ],
)
def test_a_table_that_only_sounds_like_bookkeeping_is_guarded(table):
    assert stopped_at(f"INSERT INTO {table} VALUES (1)") == table


@pytest.mark.parametrize(
    "statement",
    ["CALL pay(1)", "drop table a_cache, orders", "COPY orders FROM STDIN", "CREATE SCHEMA a"],
)
def test_a_statement_that_could_write_anywhere_is_stopped_and_no_table_is_advised(statement):
    guard = WriteGuard(["call", "create"])
    with pytest.raises(WriteStopped):
        guard.check(statement, lambda table: [])
    verb = statement.split()[0].upper()
    assert guard.advice("It") == f"It was stopped at {verb}, which may write to any table."


@pytest.mark.parametrize("table", ["door_access_log", "page_views"])
@pytest.mark.parametrize("verb", ["DELETE FROM", "TRUNCATE", "DROP TABLE"])
def test_a_log_may_be_added_to_and_never_emptied(table, verb):
    assert stopped_at(f"INSERT INTO {table} VALUES (1)") is None
    assert stopped_at(f"INSERT INTO {table} VALUES (1); {verb} {table}") == table


def test_only_a_request_that_has_added_to_a_log_may_update_it():
    update = "UPDATE request_log SET status = 200 WHERE id = 1"
    assert stopped_at(update) == "request_log"
    assert stopped_at(f"INSERT INTO request_log VALUES (1); {update}") is None


def test_a_temporary_table_is_none_of_the_applications():
    create = "create temp table if not exists t(x)"
    use = "delete from t; insert into t select a, b from orders; create index i on t(x)"
    assert stopped_at(f"{create}; {use}; drop table t; insert into temp.u values (1)") is None
    for statement in (use, f"{create}; delete from main.t", f"{create}; drop table t; {use}"):
        assert stopped_at(statement) == "t"
    assert stopped_at(f"{create}; insert into orders select * from t") == "orders"
    assert stopped_at(f"{create}; update t join orders set orders.a = 1") == ""


@pytest.mark.parametrize(
    "statement",
    [
        "select * from orders for update of orders",
        "select (replace(a, 'x', 'y')), (truncate (a, 2)), (update_count) from orders",
        "SELECT '; DELETE FROM orders' -- ; DROP TABLE orders",
        "SAVEPOINT a",
        "SET search_path = tenant",
        "PRAGMA foreign_keys = ON",
        "DELETE FROM flask_sessions WHERE id = 1",
        "DELETE FROM sessions WHERE expiry < now()",
        "INSERT INTO editing_session VALUES (1)",
        "INSERT INTO my_cache_table VALUES (1)",
        "INSERT INTO images_rendition VALUES (1)",
        "INSERT INTO access_log VALUES (1)",
        'UPDATE "users" SET "last_seen_at" = %s, updated_at = now() WHERE "id" = 1 AND a = 2',
        "UPDATE posts SET view_count = view_count + 1",
    ],
)
def test_reads_and_bookkeeping_pass(statement):
    assert stopped_at(statement) is None


def test_after_a_stop_nothing_is_written_and_a_rollback_still_runs():
    guard = WriteGuard([])
    for statement in ("DELETE FROM orders", "DELETE FROM page_cache"):
        with pytest.raises(WriteStopped):
            guard.check(statement, lambda table: [])
    guard.check("ROLLBACK TO SAVEPOINT a", lambda table: [])
    assert guard.stopped_at == "orders"


def test_the_guard_is_vouched_for_only_where_it_sees_the_programs_database():
    program = """
import pytest
from mcpgreen.expose.pages.browsing.write_guard import *

assert not guard_databases()
import sqlalchemy
assert not guard_databases()
engine = sqlalchemy.create_engine("sqlite://")
with engine.begin() as connection:
    connection.exec_driver_sql("CREATE TABLE kept (a)")
current_guard.set(WriteGuard([]))
with engine.connect() as connection, pytest.raises(WriteStopped):
    connection.exec_driver_sql("CREATE TABLE orders (a)")
assert sqlalchemy.inspect(engine).get_table_names() == ["kept"]
assert guard_databases()
import peewee
assert not guard_databases()
"""
    run_python(program)
