"""What one caller sets in SQL never reaches another, though connections are kept."""

import contextlib
import sys
from pathlib import Path

import pytest

from tests.support import STATELESS, eventually
from tests.support.mariadb import mariadb  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
from tests.support.web import Browser, Site

HERE = Path(__file__).parent
POOL = pytest.param(
    "pool", marks=pytest.mark.skipif(sys.version_info < (3, 10), reason="It came in Django 5.1.")
)


def environment_for(engine, request):
    if engine == "sqlite":
        where = request.getfixturevalue("tmp_path_factory").mktemp("tenants") / "db"
    elif engine == "mariadb":
        where = request.getfixturevalue("mariadb")
    else:
        where = request.getfixturevalue("postgres").info.host
    return {"ENGINE": engine, "WHERE": str(where)}


@pytest.fixture(scope="module")
def site_on(request):
    sites = {}
    flags = ["--verify-token", "tenants:verify", "--max-db-connections", "2"]

    def site_on(engine):
        if engine not in sites:
            env = environment_for(engine, request)
            sites[engine] = stack.enter_context(Site.serve("tenants", *flags, cwd=HERE, **env))
        return sites[engine]

    with contextlib.ExitStack() as stack:
        yield site_on


def call(site, token, tool, **arguments):
    response = Browser(site, STATELESS, token).call(tool, **arguments)
    assert response.status == 200, site.stderr
    content = response.json()["result"]["content"]
    return content[0]["text"] if content else None


def browse(site, **headers):
    return Browser(site).http("GET", headers=headers, path="/rows/").json()["tenant"]


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite", POOL])
def test_a_tenant_reaches_neither_another_callers_tool_nor_the_check_of_a_token(site_on, engine):
    site = site_on(engine)
    for tool in ("tenant", "on_a_thread"):
        assert call(site, "ann", "rows") == '{"tenant":"ann"}'
        assert call(site, "bob", tool) == "none"
    call(site, "checked_first", "tenant")
    assert call(site, "cat", "tenant") == "none"


def test_each_caller_keeps_a_connection_within_the_limit(site_on, postgres):  # noqa: F811
    site, backend = site_on("postgres"), "SELECT pg_backend_pid()"
    seen = [call(site, name, "sql", statement=backend) for name in ("ann", "bob") * 3]
    assert seen[0] != seen[1]
    assert seen == seen[:2] * 3
    opened = {int(call(site, f"user{n}", "sql", statement=backend)) for n in range(12)}
    assert len(opened) == 12
    count = "SELECT count(*) FROM pg_stat_activity WHERE pid = ANY(%s)"
    # Two for calls, and four for the checks of tokens.
    eventually(lambda: postgres.execute(count, [list(opened)]).fetchone() == (6,))


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite"])
def test_a_cursor_that_outlives_its_call_is_closed(site_on, engine):
    site = site_on(engine)
    call(site, "ann", "rows")
    call(site, "ann", "keep_a_cursor")
    assert call(site, "bob", "use_the_cursor").startswith("Internal error")
    assert call(site, "ann", "rows") == '{"tenant":"ann"}'


@pytest.mark.parametrize("engine", [POOL])
def test_djangos_pool_keeps_its_connection_and_its_time_zone(site_on, engine):
    site = site_on(engine)
    statement = "SELECT pg_backend_pid() || ' ' || current_setting('TimeZone')"
    (seen,) = {call(site, name, "sql", statement=statement) for name in ("ann", "bob")}
    assert seen.endswith(" Asia/Tokyo")


@pytest.mark.parametrize("engine", ["postgres", POOL])
def test_a_worker_that_also_serves_the_site_keeps_browsers_and_callers_apart(request, engine):
    env = environment_for(engine, request)
    with Site.gunicorn("tenants:application", "sync", cwd=HERE, **env) as site:
        call(site, "checked_first", "rows")
        assert browse(site) == "none"
        assert browse(site, Authorization="Bearer browser") == "browser"
        assert call(site, "bob", "tenant") == "none"
