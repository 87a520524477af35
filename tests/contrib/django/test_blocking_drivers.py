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


def test_only_reads_run_on_a_thread_under_sqlite(tmp_path):
    options = filled(tmp_path, DRIVER="sqlite3")
    for flag, place in (("--admin", "thread"), ("--allow-writes", "hub")):
        with on_stdio("--openapi", "api.json", "--command", "place", flag, **options) as client:
            assert client.call_tool("api").structured_content["on"] == place
            assert client.call_tool("place").text.strip() == "hub"


def test_a_site_whose_views_keep_a_connection_stays_on_the_hub(tmp_path):
    options = filled(tmp_path, DRIVER="sqlite3")
    source = """
    import sqlite3
    from slow.site import urlpatterns
    """
    write(tmp_path / "own.py", source)
    with on_stdio("--openapi", "api.json", URLS="own", **options) as client:
        assert client.call_tool("api").structured_content["on"] == "hub"


@pytest.mark.postgres
def test_a_command_that_sets_a_signals_handler(on_psycopg2):
    with on_stdio("--command", "place,stoppable,late", **on_psycopg2) as client:
        assert client.call_tool("place").text.strip() == "thread"
        assert "Handling." in client.call_tool("stoppable").text
        assert "--no-thread" in client.call_tool("late").text


TENANTS = """
import threading
from django.db.backends.signals import connection_created
from mcpgreen.server.http.app import WsgiApp
from slow.site import place, server

local, seen = threading.local(), []
serve = WsgiApp.__call__

def with_tenant(app, environ, start_response):
    local.tenant = "acme"
    return serve(app, environ, start_response)

def note(*args, **kwargs):
    seen.append(f"{getattr(local, 'tenant', None)} {place()}")
    return "ann"

WsgiApp.__call__ = with_tenant
connection_created.connect(note)
server.tool(name="seen")(lambda: seen[-1])
"""


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("flags", "place"),
    [
        (["--django-auth"], "thread"),
        (["--django-auth", "--no-thread"], "hub"),
        (["--verify-token", "tenants:note"], "hub"),
    ],
)
def test_a_token_check_has_the_requests_thread_locals(on_psycopg2, flags, place):
    write(on_psycopg2["cwd"] / "tenants.py", TENANTS)
    site = Site.serve("tenants:server", "--django", "slow.settings", *flags, **on_psycopg2)
    with site, Client.http(site.url, auth="ann") as client:
        assert client.call_tool("seen").text == f"acme {place}"


def test_a_token_check_under_sqlite_beside_a_database_with_no_driver(tmp_path):
    write(tmp_path / "tenants.py", TENANTS)
    options = {**filled(tmp_path, DRIVER="sqlite3"), "LEGACY": "1"}
    flags = ["--django", "slow.settings", "--django-auth"]
    site = Site.serve("tenants:server", *flags, **options)
    with site, Client.http(site.url, auth="ann") as client:
        assert client.call_tool("seen").text == "acme hub"


FLASK_APP = """
import os, threading, flask, flask_sqlalchemy

app = flask.Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = "postgresql+psycopg2://postgres@/postgres"
db = flask_sqlalchemy.SQLAlchemy(app)

@app.route("/groups/")
def groups():
    db.session.execute(db.text("SELECT 1"))
    return {"on": "hub" if threading.get_native_id() == os.getpid() else "thread"}
"""


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("kind", "more", "place"),
    [
        ("--flask", "", "thread"),
        ("--flask", "del app.extensions['sqlalchemy']", "hub"),
        ("--flask", "from psycopg2 import connect", "hub"),
        ("--flask", "app.cache = __import__('sqlite3').connect(':memory:')", "hub"),
        ("--flask", "with app.app_context(): shared = [db.engine.connect()]", "hub"),
        ("--wsgi", "", "hub"),
    ],
)
def test_another_app_gets_threads_only_if_no_connection_can_be_shared(
    postgres, tmp_path, kind, more, place
):
    needs("flask-sqlalchemy", "3.0", "engines")
    write(tmp_path / "other.py", FLASK_APP + more)
    (tmp_path / "api.json").write_text(json.dumps(DOCUMENT))
    arguments = [*SERVE[1:], kind, "other:app", "--openapi", "api.json"]
    env = {**os.environ, "PGHOST": postgres.info.host}
    with Client.stdio(SERVE[0], arguments, env=env, cwd=str(tmp_path)) as client:
        assert client.call_tool("api").structured_content["on"] == place
