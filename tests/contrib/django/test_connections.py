"""Django's connections pass from call to call, against a real PostgreSQL."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcpgreen import Client
from tests.contrib.django.test_postgres import DRIVER, SETUPS, YIELDING, sessions
from tests.support import SERVE, eventually, run_python, size
from tests.support.older import needs, older
from tests.support.wire import text

pytestmark = pytest.mark.postgres

LEDGER = Path(__file__).with_name("ledger.py")
GREEN = list(dict.fromkeys([(DRIVER, YIELDING), ("psycopg2", "wait_callback")]))
OVERLAPPING = [*SETUPS, (DRIVER, "no-patch")]
IN_GREENLETS = pytest.mark.parametrize(("driver", "setup"), GREEN)
EVERY_SETUP = pytest.mark.parametrize(("driver", "setup"), [*OVERLAPPING, ("psycopg2", "nothing")])
ONE_SETUP = pytest.mark.parametrize(("driver", "setup"), GREEN[:1])


@pytest.fixture
def environment(postgres, driver, setup):
    postgres.execute("SELECT pg_advisory_unlock_all(); TRUNCATE entries")
    eventually(lambda: sessions(postgres) == 0)
    chosen = {"PGHOST": postgres.info.host, "DRIVER": driver, "SETUP": setup}
    return {**os.environ, **chosen, "CONN_MAX_AGE": "300"}


@pytest.fixture
def start(spawn, environment, setup):
    def start(*flags, **env):
        flags += ("--no-patch",) * (setup == "no-patch")
        return spawn(*SERVE, LEDGER, *flags, env={**environment, **env}).open()

    return start


def pid(ledger, **arguments):
    return int(text(ledger.call("pid", **arguments)))


@EVERY_SETUP
def test_many_calls_in_a_row_open_one_connection(start, postgres):
    ledger = start()
    assert len({pid(ledger) for _ in range(size(200, 1000))}) == sessions(postgres) == 1
    assert ledger.finish() == []
    eventually(lambda: sessions(postgres) == 0)


@EVERY_SETUP
def test_a_burst_waits_for_connections(start):
    ledger = start()
    ids = [ledger.start("pid", sql="SELECT pg_sleep(0.001)") for _ in range(size(200, 1000))]
    assert len({int(text(ledger.reply(id))) for id in ids}) <= 20


@IN_GREENLETS
def test_a_burst_is_bounded_though_no_connection_is_kept(start, postgres):
    ledger = start("--max-db-connections", "3", CONN_MAX_AGE="0")
    postgres.execute("SELECT pg_advisory_lock(1)")
    ids = [ledger.start("pid", sql="SELECT pg_advisory_xact_lock(1)") for _ in range(30)]
    ledger.wait_for_stderr("max_db_connections is 3")
    assert sessions(postgres) == 3
    for id in ids[3:20]:
        ledger.cancel(id)
    ledger.ping()
    postgres.execute("SELECT pg_advisory_unlock(1)")
    assert len({int(text(ledger.reply(id))) for id in ids[:3] + ids[20:]}) == 13
    eventually(lambda: sessions(postgres) == 0)


@EVERY_SETUP
def test_a_killed_backend_fails_only_a_call_that_is_using_it(start, postgres):
    ledger = start()
    idle = pid(ledger)
    postgres.execute("SELECT pg_terminate_backend(%s)", [idle])
    eventually(lambda: sessions(postgres) == 0)
    busy = pid(ledger)
    id = ledger.start("pid", sql="SELECT pg_sleep(60)")
    eventually(lambda: sessions(postgres, "PgSleep") == 1)
    postgres.execute("SELECT pg_terminate_backend(%s)", [busy])
    assert ledger.reply(id)["result"]["isError"]
    assert pid(ledger) not in (idle, busy)


@ONE_SETUP
def test_health_checks_run_once_in_each_call(start, postgres):
    needs("django", "4.1", "CONN_HEALTH_CHECKS")
    ledger = start(HEALTH_CHECKS="1")
    backend = pid(ledger)
    assert text(ledger.call("open_a_cursor")) == "null"
    sql = "SELECT query FROM pg_stat_activity WHERE pid = %s"
    assert postgres.execute(sql, [backend]).fetchone() == ("SELECT 1",)


@EVERY_SETUP
def test_a_connection_is_not_passed_on_after_an_error_or_in_a_transaction(start, postgres):
    ledger = start()
    for sql, forgive in [
        ("SELECT 1 / 0", False),
        ("SELECT nonsense", True),
        ("BEGIN; INSERT INTO entries VALUES (1)", False),
    ]:
        before = pid(ledger)
        ledger.call("pid", sql=sql, forgive=forgive)
        assert pid(ledger) != before
    assert text(ledger.call("query", sql="SELECT count(*) FROM entries")) == "[[0]]"


@IN_GREENLETS
@pytest.mark.parametrize("way", ["cancelled", "interrupted", "swallowed", "impatient"])
def test_a_stopped_call_gives_the_next_neither_its_rows_nor_its_transaction(start, postgres, way):
    ledger = start("--max-db-connections", "1")
    before = pid(ledger)
    postgres.execute("SELECT pg_advisory_lock(1)")
    if way == "impatient":
        ledger.call("impatient")
    else:
        if way == "cancelled":
            id = ledger.start("transfer", batch=1, safe_point=True)
        else:
            id = ledger.start("interrupted", swallow=way == "swallowed")
        eventually(lambda: sessions(postgres, "advisory") == 1)
        ledger.cancel(id)
    sql = "SELECT count(*), 'mine', now() = statement_timestamp(), pg_backend_pid() FROM entries"
    following = ledger.start("query", sql=sql)
    ledger.ping()
    postgres.execute("SELECT pg_advisory_unlock(1)")
    ((*seen, backend),) = json.loads(text(ledger.reply(following)))
    assert seen == [0, "mine", True]
    assert backend != before


@ONE_SETUP
def test_an_idle_connection_is_closed_when_it_is_too_old(start, postgres):
    ledger = start(CONN_MAX_AGE="1")
    before = pid(ledger)
    eventually(lambda: sessions(postgres) == 0)
    assert pid(ledger) != before


@IN_GREENLETS
def test_nothing_but_the_connection_passes_to_the_next_call(start):
    ledger = start()
    first = text(ledger.call("remember"))
    assert first.startswith('[false,"America/Chicago",')
    assert text(ledger.call("remember")) == first
    assert text(ledger.call("use_what_was_kept")) == "refused"


@IN_GREENLETS
@pytest.mark.parametrize("how", ["nothing", "tenant", "wrapper", "debug"])
def test_a_connection_that_a_call_has_marked_is_not_passed_on(start, how):
    ledger = start()
    for _ in range(2):
        assert (int(text(ledger.call("mark", how=how))) == pid(ledger)) == (how == "nothing")


@ONE_SETUP
def test_databases_on_one_server_share_the_limit(start):
    ledger = start(OTHERS="5")
    ids = [ledger.start("everywhere") for _ in range(30)]
    assert len({each for id in ids for each in json.loads(text(ledger.reply(id)))}) == 18


@IN_GREENLETS
def test_a_forked_child_leaves_the_connections_alone(start):
    ledger = start()
    ids = [ledger.start("pid", sql="SELECT pg_sleep(0.1)") for _ in range(3)]
    idle = [int(text(ledger.reply(id))) for id in ids]
    assert int(text(ledger.call("forking", idle=idle))) == pid(ledger)


@IN_GREENLETS
def test_a_call_that_calls_another_server_does_not_wait_for_itself(start):
    ledger = start("--max-db-connections", "2")
    ids = [ledger.start("nested") for _ in range(10)]
    assert {text(ledger.reply(id)) for id in ids} == {"true"}


@ONE_SETUP
def test_a_connection_that_was_shared_with_a_thread_is_not_passed_on(start):
    ledger = start()
    assert int(text(ledger.call("share"))) != pid(ledger)


@pytest.mark.parametrize(("driver", "setup"), [(DRIVER, "no-patch")])
def test_a_thread_that_has_connected_outside_a_call_still_waits_its_turn(start):
    ledger = start("--max-db-connections", "1", "--max-threads", "4", TRACKER="1")
    for id in [ledger.start("pid", sql="SELECT nonsense") for _ in range(8)]:
        ledger.reply(id)
    ids = [ledger.start("pid", sql="SELECT pg_sleep(0.01)") for _ in range(12)]
    assert len({int(text(ledger.reply(id))) for id in ids}) == 1


def test_an_old_django_with_a_second_database(tmp_path):
    packages = older("django-3", tmp_path)
    source = f"""
        import sys
        sys.path.insert(0, {packages!r})
        import django
        from django.conf import settings
        from django.db import connection, connections
        from mcpgreen import Client, Server
        from mcpgreen.contrib.django import install

        sqlite = {{"ENGINE": "django.db.backends.sqlite3", "NAME": {str(tmp_path / "db")!r}}}
        kept = {{**sqlite, "CONN_MAX_AGE": 9}}
        settings.configure(DATABASES={{"default": kept, "other": sqlite}})
        server = Server("old")
        install(server)

        @server.tool
        def reused(close: bool):
            was_open = connection.connection is not None
            connection.cursor()
            if close:
                connections.close_all()
            return was_open

        with Client.in_process(server) as client:
            said = [client.call_tool("reused", {{"close": n == 1}}).text for n in range(3)]
        print(django.VERSION[0], *said)
        """
    assert run_python(source).stdout.split() == ["3", "false", "true", "false"]


@pytest.mark.parametrize(("driver", "setup"), [(DRIVER, "thread")])
def test_a_hook_and_a_thread_share_their_calls_connection(start):
    ledger = start("--max-db-connections", "1", "--max-threads", "1", AROUND="1")
    ids = [ledger.start("pid") for _ in range(20)]
    assert len({int(text(ledger.reply(id))) for id in ids}) == 1


@pytest.mark.skipif(sys.version_info < (3, 10), reason="The option came in Django 5.1.")
@pytest.mark.parametrize(("driver", "setup"), [(DRIVER, YIELDING), (DRIVER, "thread")])
def test_djangos_own_pool_keeps_working(start):
    ledger = start(POOL="1", CONN_MAX_AGE="0")
    ids = [ledger.start("pid", sql="SELECT pg_sleep(0.001)") for _ in range(200)]
    assert len({int(text(ledger.reply(id))) for id in ids}) <= 3


@ONE_SETUP
def test_a_token_is_checked_while_calls_hold_every_connection(spawn, environment, postgres):
    flags = ["--http", "0", "--verify-token", f"{LEDGER}:verify", "--max-db-connections", "1"]
    server = spawn(*SERVE, LEDGER, *flags, env=environment)
    server.wait_for_stderr("/mcp")
    url = server.stderr.partition("Serving on ")[2].split()[0]
    postgres.execute("SELECT pg_advisory_lock(1)")
    with Client.http(url, auth="token") as client, ThreadPoolExecutor() as threads:
        held = threads.submit(client.call_tool, "pid", {"sql": "SELECT pg_advisory_xact_lock(1)"})
        eventually(lambda: sessions(postgres, "advisory") == 1)
        for _ in range(10):
            client.ping()
        postgres.execute("SELECT pg_advisory_unlock(1)")
        assert not held.result().is_error
    assert sessions(postgres) == 2
