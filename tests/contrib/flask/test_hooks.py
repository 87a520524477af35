"""Flask's `after_request` and `teardown_request` hooks, and the databases that rely on them."""

import contextlib
import dataclasses
import json
import sqlite3

import flask
import pytest
from flask_sqlalchemy import SQLAlchemy
from playhouse.flask_utils import FlaskDB
from playhouse.pool import PooledSqliteDatabase

from mcpgreen.contrib.flask import install


@pytest.fixture
def app(server):
    app = flask.Flask("site")
    install(server, app)
    return app


@pytest.fixture
def view(server, app):
    return lambda function: server.tool(app.route(f"/{function.__name__}")(function))


@pytest.fixture
def db(app, tmp_path):
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/site.db"
    db = SQLAlchemy(app)

    class Order(db.Model):
        name = db.Column(db.String, primary_key=True)

    def rows():
        with contextlib.closing(sqlite3.connect(tmp_path / "site.db")) as connection:
            return [name for (name,) in connection.execute('SELECT name FROM "order"')]

    db.add, db.rows = lambda name: db.session.add(Order(name=name)), rows
    with app.app_context():
        db.create_all()
        engine = db.engine
    yield db
    engine.dispose()


def test_a_view_whose_after_request_commits(server, app, view, db, connect):
    app.register_error_handler(ZeroDivisionError, lambda error: ("Oops.", 500))

    @app.after_request
    def commit(response):
        db.session.commit()
        return response

    @view
    def create(name: str):
        db.add(name)
        return {"crash": lambda: {}["key"], "handled": lambda: 1 / 0}.get(name, lambda: "created")()

    @server.tool
    def helper():
        db.add("by a helper")
        return "created"

    client = connect(server)
    assert client.call_tool("create", {"name": "tea"}).text == "created"
    # The first has a name that is taken, so it is the commit that fails.
    for name in ("tea", "crash", "handled"):
        assert client.call_tool("create", {"name": name}).text.startswith("Internal error")
    assert "did not commit" in client.call_tool("helper").text
    assert db.rows() == ["tea"]


def test_the_hooks_run_once_in_flasks_order_and_see_each_answer(server, app, connect):
    seen, part = [], flask.Blueprint("part", __name__)

    def note(name):
        def hook(response):
            body = json.loads(response.data) if response.mimetype == "application/json" else None
            seen.append((name, response.status_code, body))
            return response

        return hook

    app.after_request(note("app"))
    part.after_request(note("part"))
    app.teardown_request(lambda error: seen.append(type(error).__name__))
    app.register_error_handler(KeyError, lambda error: ({"handled": True}, 409))
    part.before_request(lambda: ({}, 401) if flask.request.view_args["how"] == "refused" else None)

    @server.tool
    @part.route("/<how>")
    def answer(how: str):
        flask.after_this_request(note("this"))
        if how == "abort":
            flask.abort(404)
        return {"data": {"a": 1}, "status": ([2], 201), "number": 7, "text": "hi"}[how]

    app.register_blueprint(part)
    client = connect(server)
    for how, said, status, body, error in [
        ("data", '{"a":1}', 200, {"a": 1}, "NoneType"),
        ("status", "[2]", 201, [2], "NoneType"),
        ("number", "7", 200, None, "NoneType"),
        ("text", "hi", 200, None, "NoneType"),
        ("abort", "404 Not Found", 404, None, "NotFound"),
        ("other", '{"handled":true}', 409, {"handled": True}, "KeyError"),
        ("refused", "{}", 401, {}, "_HookAnswered"),
    ]:
        seen.clear()
        assert client.call_tool("answer", {"how": how}).text.startswith(said)
        hooks = ["part", "app"] if how == "refused" else ["this", "part", "app"]
        assert seen == [*[(name, status, body) for name in hooks], error]


@pytest.mark.parametrize("value", [{"card": "4111"}, "card 4111", ({"card": "4111"}, 201)])
def test_what_a_hook_makes_of_the_response_is_the_result(server, app, view, connect, value):
    @view
    def card(how: str):
        flask.g.how = how
        return value

    @app.after_request
    def change(response):
        if flask.g.how == "replace":
            return flask.make_response("Not for you.", 403)
        response.set_data(response.get_data().replace(b"4111", b"****"))
        return response

    client = connect(server)
    masked, replaced = (client.call_tool("card", {"how": how}) for how in ("mask", "replace"))
    assert (masked.is_error, masked.text in ('{"card":"****"}', "card ****")) == (False, True)
    assert (replaced.is_error, replaced.text) == (True, "Not for you.")


def test_flaskdb_gets_its_connection_back_from_a_function_that_is_no_view(
    server, app, connect, tmp_path
):
    database = PooledSqliteDatabase(
        tmp_path / "site.db", max_connections=4, check_same_thread=False
    )
    FlaskDB(app, database)
    errors = []
    app.teardown_request(lambda error: errors.append((type(error), database.is_closed())))
    app.before_request(lambda: setattr(flask.g, "timer", []))
    app.teardown_request(lambda error: flask.g.timer.clear())
    app.teardown_appcontext(lambda error: errors.append(database.is_closed()))

    @server.tool
    def divide(by: int):
        return database.execute_sql("SELECT 6").fetchone()[0] // by

    client = connect(server)
    assert [client.call_tool("divide", {"by": 2}).text for _ in range(6)] == ["3"] * 6
    assert client.call_tool("divide", {"by": 0}).is_error
    assert errors[-2:] == [(ZeroDivisionError, False), True]
    database.close_all()


def test_a_teardown_whose_commit_fails_fails_the_call(server, app, db, connect):
    app.teardown_request(lambda error: db.session.commit())
    server.tool(lambda: db.add("tea"), name="add")
    client = connect(server)
    assert [client.call_tool("add").is_error for _ in "ab"] == [False, True]
    assert db.rows() == ["tea"]


def test_a_hook_that_wraps_each_body_does_not_replace_an_object(app, view, connect, server):
    app.after_request(lambda response: flask.jsonify(data=response.get_json(silent=True)))

    @view
    def me():
        return dataclasses.make_dataclass("User", ["name"])("ann")

    assert connect(server).call_tool("me").text == '{"name":"ann"}'
