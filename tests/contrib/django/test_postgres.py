import os
from pathlib import Path

import pytest

from tests.support import SERVE, eventually, size
from tests.support.older import has
from tests.support.wire import text

pytestmark = pytest.mark.postgres

# The newest driver that this Django can use, and how calls come to overlap with it on greenlets.
DRIVER, YIELDING = ("psycopg", "nothing") if has("django", "4.2") else ("psycopg2", "wait_callback")
SETUPS = [("psycopg2", "thread"), ("psycopg2", "wait_callback")]
SETUPS = list(dict.fromkeys([*SETUPS, (DRIVER, "thread"), (DRIVER, YIELDING)]))
OVERLAPPING = pytest.mark.parametrize(("driver", "setup"), SETUPS)
EVERY_SETUP = pytest.mark.parametrize(("driver", "setup"), [*SETUPS, ("psycopg2", "nothing")])


@pytest.fixture
def ledger(spawn, postgres, driver, setup):
    eventually(lambda: sessions(postgres) == 0)
    env = {"PGHOST": postgres.info.host, "DRIVER": driver, "SETUP": setup, "CONN_MAX_AGE": "0"}
    command = [*SERVE, Path(__file__).with_name("ledger.py"), "--max-concurrency", "25"]
    return spawn(*command, env={**os.environ, **env}).open()


@pytest.fixture
def atomic_requests(monkeypatch):
    monkeypatch.setenv("ATOMIC_REQUESTS", "1")


def sessions(postgres, waiting_for="%"):
    sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'ledger' "
    sql += "AND coalesce(wait_event, '') LIKE %s"
    return postgres.execute(sql, [waiting_for]).fetchone()[0]


def wake_the_sleepers(postgres):
    postgres.execute(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    )


@EVERY_SETUP
def test_pings_are_answered_during_pg_sleep(ledger, postgres):
    id = ledger.start("query", sql="SELECT pg_sleep(60)")
    eventually(lambda: sessions(postgres, "PgSleep") == 1)
    ledger.ping()
    assert sessions(postgres, "PgSleep") == 1
    wake_the_sleepers(postgres)
    assert ledger.reply(id)["result"]["isError"]


@OVERLAPPING
def test_twenty_calls_overlap(ledger, postgres):
    ids = [ledger.start("query", sql="SELECT pg_sleep(60)") for _ in range(20)]
    eventually(lambda: sessions(postgres, "PgSleep") == 20)
    wake_the_sleepers(postgres)
    assert all(map(ledger.reply, ids))


@pytest.mark.parametrize(("driver", "setup"), [("psycopg2", "nothing")])
def test_psycopg2_left_alone_holds_up_other_calls_and_stderr_says_so(ledger, postgres):
    for _ in range(2):
        ledger.start("query", sql="SELECT pg_sleep(5)")
    ledger.wait_for_stderr("thread=True")
    assert sessions(postgres, "PgSleep") == 1
    wake_the_sleepers(postgres)


@EVERY_SETUP
def test_many_calls_leave_no_connection_open(ledger, postgres):
    for start in range(0, size(100, 1000), 100):
        ids = {ledger.start("query", sql=f"SELECT {n}"): n for n in range(start, start + 100)}
        assert all(text(ledger.reply(id)) == f"[[{n}]]" for id, n in ids.items())
    eventually(lambda: sessions(postgres) == 0)


@EVERY_SETUP
@pytest.mark.parametrize(("safe_point", "rows"), [(True, 0), (False, 2)])
def test_a_cancelled_transaction_commits_all_or_none(ledger, postgres, safe_point, rows):
    postgres.execute("TRUNCATE entries")
    postgres.execute("SELECT pg_advisory_lock(1)")
    id = ledger.start("transfer", batch=1, safe_point=safe_point)
    eventually(lambda: sessions(postgres, "advisory") == 1)
    ledger.cancel(id)
    ledger.ping()
    postgres.execute("SELECT pg_advisory_unlock(1)")
    eventually(lambda: sessions(postgres) == 0)
    assert (
        text(ledger.call("query", sql="SELECT count(*), 'mine' FROM entries"))
        == f'[[{rows},"mine"]]'
    )
    assert ledger.finish() == []


@pytest.mark.parametrize(("driver", "setup"), [(DRIVER, YIELDING)])
@pytest.mark.parametrize("way", ["greenlet", "thread", "process"])
def test_atomic_requests_keep_only_what_succeeds(atomic_requests, ledger, postgres, way):
    def rows():
        # The lock waits for every transaction that has written to the table.
        with postgres.transaction():
            postgres.execute("LOCK entries")
            return postgres.execute("SELECT count(*) FROM entries").fetchone()[0]

    postgres.execute("TRUNCATE entries")
    for ending in ("bad_sql", "tool_error", "refusal"):
        assert ledger.call(way, ending=ending)["result"]["isError"]
    for tool in (way, f"timed_{way}"):
        postgres.execute("SELECT pg_advisory_lock(1)")
        id = ledger.start(tool, ending="given_up")
        eventually(lambda: sessions(postgres, "advisory") == 1)
        if tool == way:
            ledger.cancel(id)
            ledger.ping()
        else:
            assert text(ledger.reply(id)).startswith("Timed out")
        postgres.execute("SELECT pg_advisory_unlock(1)")
        assert rows() == 0
    assert text(ledger.call(way, ending="fine")) == "ok"
    assert rows() == 1
