"""Programs that count on having no more of Flask or Django than an application's context."""

import flask
import pytest

from mcpgreen.contrib.flask import install
from tests.support.older import needs


@pytest.fixture
def app(server):
    app = flask.Flask("site")
    app.add_url_rule("/orders/<int:key>", "order", lambda key: "")
    install(server, app)
    return app


@pytest.mark.parametrize("is_view", [False, True])
def test_urls_are_absolute_when_the_host_is_known(server, app, connect, is_view):
    needs("flask", "2.2", "app.url_for")
    app.config.update(SERVER_NAME="shop.example", PREFERRED_URL_SCHEME="https")

    @server.tool
    def links():
        in_template = flask.render_template_string("{{ url_for('order', key=2) }}")
        relative = flask.url_for("order", key=3, _external=False)
        return f"{flask.url_for('order', key=1)} {in_template} {relative}"

    app.add_url_rule("/links", "links", links if is_view else lambda: links())
    said = connect(server).call_tool("links").text
    assert said == "https://shop.example/orders/1 https://shop.example/orders/2 /orders/3"
    assert app.test_client().get("/links").text == "/orders/1 /orders/2 /orders/3"


def test_a_plain_function_sets_off_only_the_teardown_hooks(server, app, connect):
    ran = []
    app.before_request(lambda: ran.append("before"))
    app.teardown_request(lambda error: ran.append("teardown"))
    app.teardown_appcontext(lambda error: ran.append("app"))
    server.tool(lambda: "ok", name="plain")
    client = connect(server)
    client.list_tools()
    ran.clear()
    assert client.call_tool("plain").text == "ok"
    assert ran == ["teardown", "app"]


@pytest.mark.parametrize("is_view", [False, True])
def test_what_middleware_put_in_g_stays(server, app, connect, is_view):
    app.before_request(lambda: setattr(flask.g, "user", "nobody"))

    @server.middleware
    def sign_in(call, proceed):
        flask.g.user = "ann"
        return proceed()

    @server.tool
    def who():
        return flask.g.user

    if is_view:
        app.add_url_rule("/who", view_func=who)
    assert connect(server).call_tool("who").text == "ann"


def test_a_request_of_the_programs_own_is_kept(server, app, connect):
    app.before_request(lambda: ("Sign in.", 401))
    server.around(lambda: app.test_request_context(headers={"X-User": "ann"}))

    @server.tool
    @app.route("/who")
    def who():
        return flask.request.headers["X-User"]

    assert connect(server).call_tool("who").text == "ann"
