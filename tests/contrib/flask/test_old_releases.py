"""An app on Flask 1.1 with Flask-Login 0.5 and no blinker, and on Flask 2.1."""

import os

import pytest

from mcpgreen import Client
from tests.support import SERVE, write
from tests.support.older import older

APP = """
    import flask, flask_login, peewee
    from mcpgreen import Server

    app = flask.Flask(__name__)
    app.secret_key = "only for tests"
    # A request that fails is then kept for the debugger, and not torn down.
    app.debug = True
    logins = flask_login.LoginManager(app)
    db = peewee.SqliteDatabase("shop.db")
    events = []

    @logins.user_loader
    class User(flask_login.UserMixin):
        def __init__(self, id):
            self.id = id

    @app.before_first_request
    def make_tables():
        events.append("first")
        db.execute_sql("CREATE TABLE hats (name)")
        db.execute_sql("INSERT INTO hats VALUES ('bowler')")

    app.teardown_request(lambda error: error and events.append("request ended"))

    @app.route("/hats")
    @flask_login.login_required
    def hats():
        flask.g.visits = flask.g.get("visits", 0) + 1
        name = db.execute_sql("SELECT name FROM hats").fetchone()[0]
        return f"{flask_login.current_user.id} sees {name} on visit {flask.g.visits}"

    @app.route("/moved")
    def moved():
        flask.g.visits = 5
        return flask.redirect("/hats")

    @app.route("/fresh")
    @flask_login.fresh_login_required
    def fresh():
        return "secret"

    @app.route("/crash")
    def crash():
        raise ValueError

    logins.refresh_view = "moved"
    server = Server("shop")
    server.tool(lambda: db.execute_sql("SELECT name FROM hats").fetchone()[0], name="plain")
    server.tool(lambda: " ".join(events), name="events")
    server.tool(crash, name="crash_as_a_tool")
"""
FIRST_CALLS = {
    "plain": ({}, "bowler"),
    "hats": ({}, "ann sees bowler on visit 1"),
    # Each of a call's requests has its own `g`.
    "open_page": ({"path": "/moved"}, "ann sees bowler on visit 1"),
}


@pytest.fixture
def client(release, tmp_path):
    env = {**os.environ, "PYTHONPATH": older(release, tmp_path)}
    write(tmp_path / "blinker.py", "raise ImportError")
    write(tmp_path / "shop.py", APP)
    flags = ["shop:server", "--flask", "shop:app", "--api", "--pages", "*", "--user", "ann"]
    with Client.stdio(SERVE[0], [*SERVE[1:], *flags], env=env, cwd=tmp_path) as client:
        yield client


@pytest.mark.parametrize("first", FIRST_CALLS)
@pytest.mark.parametrize("release", ["flask-1"])
def test_the_first_call_of_any_kind_sets_the_app_up(client, first):
    for name in (first, *FIRST_CALLS):
        arguments, expected = FIRST_CALLS[name]
        assert expected in client.call_tool(name, arguments).text
    assert client.call_tool("events").text == "first"


@pytest.mark.parametrize("release", ["flask-1", "flask-2"])
def test_a_request_that_is_turned_away_or_crashes(client):
    turned_away = client.call_tool("fresh")
    assert turned_away.is_error and "secret" not in turned_away.text
    assert client.call_tool("crash").is_error
    assert client.call_tool("events").text == "first request ended"
    assert client.call_tool("crash_as_a_tool").is_error
    assert client.call_tool("events").text.count("request ended") == 2
    assert "ann sees bowler" in client.call_tool("hats").text


@pytest.mark.parametrize("release", ["flask-1", "flask-2"])
def test_an_apps_own_command_finds_the_app(release, tmp_path):
    env = {**os.environ, "PYTHONPATH": older(release, tmp_path)}
    command = "app.cli.command('hi')(lambda: print(flask.current_app.name, app.debug))"
    write(tmp_path / "shop.py", f"{APP}    {command}\n")
    flags = ["--flask", "shop:app", "--cli", "shop:app.cli"]
    with Client.stdio(SERVE[0], [*SERVE[1:], *flags], env=env, cwd=tmp_path) as client:
        assert client.call_tool("hi").text.strip() == "shop True"
