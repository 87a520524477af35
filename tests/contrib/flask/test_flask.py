"""What Flask raises and returns, and its request context."""

import json

import flask
import pytest

from mcpgreen import Server, ToolError
from mcpgreen.contrib.flask import install
from tests.support import SERVE, SERVERS
from tests.support.wire import Wire, text

CREATED = '{"_response":{"status":201,"headers":{"location":"/there"}},"status":201}'


@pytest.fixture(
    scope="module", params=[[], ["--thread"], ["--process"]], ids=["greenlet", "thread", "process"]
)
def site(request, tmp_path_factory):
    path = SERVERS / "flask_site.py"
    command = [*SERVE, path, "--expose", "--flask", path, *request.param]
    wire = Wire(command, cwd=tmp_path_factory.mktemp("site"))
    yield wire.open()
    wire.kill()


def call(site, tool, **arguments):
    reply = site.ask("tools/call", name=tool, arguments=arguments)
    return reply["result"].get("isError", False), text(reply)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("with_status", {"status": 403}, (True, '{"status":403}')),
        ("with_status", {"status": 201}, (False, CREATED)),
        ("with_status", {"status": 303}, (True, "Redirected (303) to /there")),
        ("with_headers", {}, (False, '{"a":1}')),
        ("items_method", {}, (True, '{"error":"forbidden"}')),
        ("items_view", {}, (True, '{"error":"forbidden"}')),
        ("api_view", {"name": "x"}, (True, "/api/x is /api/x")),
        ("api_view", {"name": "gone"}, (True, "The api says: gone.")),
        ("account", {}, (True, "Redirected (302) to /login/?next=%2Faccount")),
        ("payroll", {}, (True, "Redirected (302) to /login/")),
        ("pair", {}, (False, '[{"error":"forbidden"},403]')),
        ("anonymous", {}, (False, '["/login/",true,"GET",1]')),
        ("anonymous", {}, (False, '["/login/",true,"GET",1]')),
        ("download", {"name": "rows.csv"}, (False, "a,b")),
        ("stream", {}, (False, "mainmain")),
    ],
)
def test_what_a_function_returns(site, tool, arguments, expected):
    assert call(site, tool, **arguments) == expected


def test_an_image_is_an_image_and_its_file_is_closed(site):
    reply = site.ask("tools/call", name="download", arguments={"name": "chart.png"})
    assert reply["result"]["content"][0]["type"] == "image"
    assert set(json.loads(call(site, "files_closed")[1])) == {True}


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("missing", "404 Not Found: There is no such order."),
        ("410", "410 Gone: The requested URL is no longer available"),
        ("argument", "400 Bad Request: The browser"),
        ("response", '{"error":"No."}'),
        ("stock", '{"error":"Tea is sold out at main"}'),
        *[(ending, "Internal error") for ending in ("503", "crash", "worse", "other")],
    ],
)
def test_the_model_is_told_what_a_web_user_would_be(site, ending, said):
    is_error, message = call(site, "order", ending=ending)
    assert is_error
    assert message.startswith(said)
    assert "secret" not in message
    assert call(site, "orders") == (False, "0")


def test_hooks_get_the_error_itself_and_may_raise_the_frameworks(server, connect):
    app, inner, crashes = flask.Flask("site"), Server("inner"), []
    app.before_request(lambda: ("Sign in.", 401))
    app.register_error_handler(Exception, lambda e: (str(e), getattr(e, "code", 500)))
    server.on_error(crashes.append)

    @server.around
    def translate():
        try:
            yield
        except LookupError:
            raise ToolError("Ours.") from None

    @server.middleware
    def guard(call, proceed):
        return flask.abort(403, "Not you.") if call.name == "guarded" else proceed()

    inner.tool(lambda: flask.abort(404, "Not here."), name="missing")
    server.mount(inner)
    server.tool(lambda: "ok", name="guarded")
    server.tool(lambda: "ok", name="plain")
    server.tool(lambda: flask.request.args["key"], name="translated")
    server.tool(lambda: 1 / 0, name="crash")
    install(server, app)
    client = connect(server)
    said = [client.call_tool(name).text for name in ("plain", "guarded", "missing", "translated")]
    assert said == ["ok", "403 Forbidden: Not you.", "404 Not Found: Not here.", "Ours."]
    assert client.call_tool("crash").text.startswith("Internal error")
    assert [type(error) for error in crashes] == [ZeroDivisionError]
