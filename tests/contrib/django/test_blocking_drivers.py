"""A slow query of a call that we make holds up no other call, whatever the driver."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcpgreen import Client
from tests.support import PATIENCE, SERVE, eventually, run_python, write
from tests.support.older import needs
from tests.support.web import Browser, Site

HERE = Path(__file__).parent
DOCUMENT = {"openapi": "3.0.3", "info": {}, "paths": {"/groups/": {"get": {"operationId": "api"}}}}
EVERYTHING = ["--admin", "--openapi", "api.json", "--pages", "/groups/", "--command", "dumpdata"]


def filled(folder, **env):
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    env["DJANGO_SETTINGS_MODULE"] = "slow.settings"
    program = "import django; django.setup(); from slow import site; site.fill()"
    run_python(program, cwd=folder, env={**os.environ, **env})
    (folder / "api.json").write_text(json.dumps(DOCUMENT))
    return {"cwd": folder, **env}


@pytest.fixture(scope="module")
def on_psycopg2(postgres, tmp_path_factory):
    return filled(tmp_path_factory.mktemp("slow"), DRIVER="psycopg2", PGHOST=postgres.info.host)


@pytest.fixture(scope="module")
def site(on_psycopg2):
    flags = ["--django", "slow.settings", "--django-auth", *EVERYTHING]
    with Site.serve("slow.site:server", *flags, **on_psycopg2) as site:
        yield site


def on_stdio(*flags, cwd, **env):
    arguments = [
        *SERVE[1:],
        "slow.site:server",
        "--django",
        "slow.settings",
        "--user",
        "ann",
        *flags,
    ]
    return Client.stdio(SERVE[0], arguments, env={**os.environ, **env}, cwd=str(cwd))


def while_locked(postgres, table, slow, quick):
    """Do `quick` while `slow` waits for a table. Returns what `slow` then gives."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(1) as pool:
        with postgres.transaction():
            postgres.execute(f"LOCK {table}")
            pending = pool.submit(slow)
            eventually(lambda: pending.done() or postgres.execute(waiting).fetchone()[0])
            quick()
            assert not pending.done(), pending.result()
        return pending.result(PATIENCE)


def call_quick(client):
    assert client.call_tool("quick", timeout=PATIENCE).text == "quick"


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("admin_search", {"model": "auth.group"}, "Clerks"),
        ("api", {}, "groups"),
        ("open_page", {"path": "/groups/"}, "groups"),
        ("dumpdata", {"args": ["auth.group"]}, "Clerks"),
    ],
)
def test_psycopg2_gets_a_thread_unasked(site, postgres, tool, arguments, expected):
    with Client.http(site.url, auth="ann") as client:
        result = while_locked(
            postgres,
            "auth_group",
            lambda: client.call_tool(tool, arguments),
            lambda: call_quick(client),
        )
    assert expected in result.text


@pytest.mark.postgres
def test_a_slow_token_check_holds_up_nobody_else(site, postgres):
    def a_stranger_is_refused():
        assert Browser(site).post("ping").status == 401

    with Client.http(site.url, auth="ann") as client:
        while_locked(postgres, "authtoken_token", lambda: call_quick(client), a_stranger_is_refused)


@pytest.mark.postgres
def test_finding_the_named_user_holds_up_nobody_else(on_psycopg2, postgres):
    with on_stdio("--admin", "--thread", **on_psycopg2) as client:
        call_quick(client)
        result = while_locked(
            postgres,
            "auth_user",
            lambda: client.call_tool("admin_search", {"model": "auth.group"}),
            lambda: call_quick(client),
        )
    assert "Clerks" in result.text


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("driver", "flags", "place"),
    [
        ("psycopg", [], "hub"),
        ("psycopg", ["--thread"], "thread"),
        ("psycopg2", ["--no-thread"], "hub"),
    ],
)
def test_a_flag_overrules_the_driver(on_psycopg2, driver, flags, place):
    if driver == "psycopg":
        needs("django", "4.2", "psycopg 3")
    with on_stdio("--openapi", "api.json", *flags, **{**on_psycopg2, "DRIVER": driver}) as client:
        assert client.call_tool("api").structured_content["on"] == place


def test_what_runs_on_a_thread_under_sqlite(tmp_path):
    options = filled(tmp_path, DRIVER="sqlite3")
    for flag, place in (("--admin", "thread"), ("--allow-writes", "hub")):
        flags = ["--openapi", "api.json", "--command", "dumpdata,stoppable", flag]
        with on_stdio(*flags, **options) as client:
            assert client.call_tool("api").structured_content["on"] == place
            assert "Handling." in client.call_tool("stoppable").text
            assert "Clerks" in client.call_tool("dumpdata", {"args": ["auth.group"]}).text


@pytest.mark.postgres
@pytest.mark.parametrize("kind", ["--flask", "--wsgi"])
def test_another_framework_gets_a_thread_if_it_imports_psycopg2(on_psycopg2, postgres, kind):
    source = """
    import contextlib, flask, mcpgreen, psycopg2

    app = flask.Flask("app")
    server = mcpgreen.Server("app")
    server.tool(name="quick")(lambda: "quick")

    @app.route("/groups/")
    def groups():
        with contextlib.closing(psycopg2.connect(user="postgres")) as connection:
            cursor = connection.cursor()
            cursor.execute("SELECT name FROM auth_group")
            return {"name": cursor.fetchone()[0]}
    """
    folder = write(on_psycopg2["cwd"] / "other.py", source).parent
    arguments = [*SERVE[1:], "other:server", kind, "other:app", "--openapi", "api.json"]
    env = {**os.environ, "PGHOST": postgres.info.host}
    with Client.stdio(SERVE[0], arguments, env=env, cwd=str(folder)) as client:
        result = while_locked(
            postgres, "auth_group", lambda: client.call_tool("api"), lambda: call_quick(client)
        )
    assert "Clerks" in result.text
