"""`--api` on a Flask app that has no document, or Flask-RESTX's."""

import contextlib
import json

import flask
import flask_login
import flask_restx
import pytest
from flask import request
from flask.views import MethodView

from mcpgreen import Client, ConfigError, Server
from mcpgreen.contrib.flask import expose_api
from tests.support.older import has, needs

KEY = "0b9e8e0c-5f0e-4d5b-9d55-1f3a5c1f2e10"


def plain_app():
    app = flask.Flask("depot")
    app.secret_key = "only for tests"
    stock = flask.Blueprint("stock", __name__, static_folder="static", url_prefix="/stock")

    def echo(**values):
        return {name: str(value) for name, value in values.items()}

    app.add_url_rule("/typed/<int:n>/<float:x>/<uuid:key>/<any(a, b):kind>", "typed", echo)
    app.add_url_rule("/files/<path:name>", "file", echo)
    app.add_url_rule("/files/private/<path:name>", "private", echo)
    app.add_url_rule("/item/<int:number>", "by_number", echo)
    app.add_url_rule("/item/<number>", "by_name", echo)
    app.add_url_rule("/list/", "listing", echo, defaults={"page": 1, "salt": "pepper"})
    app.add_url_rule("/list/<int:page>", "listing", echo)
    app.add_url_rule("/me/<action>", "act", echo, methods=["POST"])
    app.add_url_rule("/closed", "closed", echo, methods=["POST"])
    for path, endpoint in (("/login", "a"), ("/bye", "logout"), ("/me/password", "b")):
        app.add_url_rule(path, endpoint, echo, methods=["GET", "POST"])
    app.add_url_rule("/rows/<int:n>/delete", "drop_row", lambda n: flask.redirect("/list/"))

    @app.before_request
    def hook():
        request.args.get("lang")
        return flask.redirect("/list/") if request.path == "/closed" else None

    @stock.route("/")
    def search():
        """Find stock."""
        return {"status": request.args.get("status"), "n": request.args.get("n", 5, type=int)}

    @stock.route("/", methods=["POST"])
    def add():
        flask.flash(f"Added {request.form['name']}.")
        return flask.redirect("/stock/")

    @stock.route("/photo", methods=["POST"])
    def photo():
        return {"text": request.files["photo"].read().decode(), "alt": request.form["alt"]}

    class Shelf(MethodView):
        def get(self):
            """Show the shelf."""
            rows = "<tr><td>hat</td><td>R&amp;D</td></tr>" * 5000
            return f"<html><script>var hidden;</script><h1>Shelf</h1><table>{rows}</table></html>"

        def put(self):
            """Rename the shelf."""
            return {"name": request.json.get("name")}

        def post(self):
            return {"raw": request.get_data(as_text=True)}

        def patch(self):
            return {"is_plain": type(request.json) is dict}

        def delete(self):
            return json.dumps(dict(**request.json))

    stock.add_url_rule("/shelf", view_func=Shelf.as_view("shelf"))
    app.register_blueprint(stock)
    return app


@contextlib.contextmanager
def serving(app, **options):
    server = Server("depot")
    expose_api(server, app, **options)
    with Client.in_process(server) as client:
        yield client


def tools_of(client):
    return {tool.name: tool for tool in client.list_tools().items}


@pytest.fixture(scope="module")
def client():
    with serving(plain_app(), allow_writes=True, exclude=["private"]) as client:
        yield client


def data(client, tool, **arguments):
    result = client.call_tool(tool, arguments)
    assert not result.is_error, result.text
    return json.loads(result.text)


def error(client, tool, **arguments):
    result = client.call_tool(tool, arguments)
    assert result.is_error, result.text
    return result.text


def notes(client, tool, **arguments):
    return " ".join(data(client, tool, **arguments)["_response"]["notes"])


def test_by_default_only_harmless_looking_gets_are_served_and_none_is_called_read_only(capfd):
    with serving(plain_app()) as client:
        tools = tools_of(client)
    assert set(tools) == {
        *("typed", "file", "private", "by_number", "by_name", "listing", "listing_2"),
        *("stock_search", "stock_shelf_get"),
    }
    assert {tool.annotations["readOnlyHint"] for tool in tools.values()} == {False}
    said = capfd.readouterr().err
    assert "Skipped GET /rows/{n}/delete: it seems to change something" in said
    assert "Skipped GET /bye: it seems to sign in or out" in said


def test_sensitive_routes_are_not_served_with_writes_either(client):
    assert not [name for name in tools_of(client) if name.startswith(("a_", "b_", "logout"))]
    assert "not served" in error(client, "act", action="change-password")


def test_a_blueprint_is_a_tag():
    with serving(plain_app(), only=["stock"]) as client:
        assert set(tools_of(client)) == {"stock_search", "stock_shelf_get"}


def test_descriptions_come_from_docstrings_and_defaults(client):
    described = {tool.description for tool in client.list_tools().items}
    assert described >= {
        "GET /stock/\nFind stock.",
        "GET /stock/shelf\nShow the shelf.",
        "PUT /stock/shelf\nRename the shelf.",
        "POST /stock/shelf",
        "GET /list/\nCalled with page=1.",
    }


def test_variables_are_typed_by_their_converters(client):
    needs("werkzeug", "2.2", "list of an `any` converter's items")
    schemas = tools_of(client)["typed"].input_schema["properties"]
    assert [schemas[name] for name in ("n", "x", "key", "kind")] == [
        {"type": "integer", "minimum": 0},
        {"type": "number", "minimum": 0},
        {"type": "string", "format": "uuid"},
        {"type": "string", "enum": ["a", "b"]},
    ]
    assert data(client, "typed", n=1, x=2, key=KEY, kind="a")["x"] == "2.0"
    assert data(client, "file", name="a b/c.txt") == {"name": "a b/c.txt"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("private/a/b", "another operation's"),
        ("a/../private/b", "'..'"),
        ("/root", "start with a slash"),
        ("a//b", "two slashes"),
    ],
)
def test_a_path_variable_stays_in_its_own_route(client, name, words):
    assert words in error(client, "file", name=name)


def test_rules_that_differ_only_in_a_converter_are_kept_apart(client):
    assert data(client, "by_number", number=7) == {"number": "7"}
    assert data(client, "by_name", number="hat") == {"number": "hat"}
    assert "another operation's" in error(client, "by_name", number="7")


def test_a_query_parameter_is_obeyed_or_refused(client):
    query = {"status": "open", "n": 2}
    assert data(client, "stock_search", _query={**query, "lang": "en"}) == query
    said = error(client, "stock_search", _query={"state": "open"})
    assert "never read the query parameters 'state'. It looked for 'lang', 'n', 'status'" in said
    assert "first value of 'status'" in error(client, "stock_search", _query={"status": ["a", "b"]})
    assert "could not convert" in error(client, "stock_search", _query={"n": "many"})


def test_a_body_goes_as_the_view_reads_it(client):
    assert data(client, "stock_add", body={"name": "hat"})["_response"] == {
        "status": 302,
        # Before 2.1, Werkzeug makes it absolute.
        "headers": {"location": "/stock/" if has("werkzeug", "2.1") else "http://localhost/stock/"},
        "notes": ["The app's message (message): Added hat."],
    }
    assert data(client, "stock_shelf_put", body={"name": "top"}) == {"name": "top"}
    body = {"photo": {"filename": "a.txt", "text": "hi"}, "alt": "A"}
    assert data(client, "stock_photo", body=body) == {"text": "hi", "alt": "A"}
    assert data(client, "stock_shelf_post", body="a,b", _body_as="text") == {"raw": "a,b"}
    assert data(client, "stock_shelf_post", body={"a": 1}, _body_as="form") == {"raw": "a=1"}
    assert data(client, "stock_shelf_post", body=[1]) == {"raw": "[1]"}
    assert data(client, "stock_shelf_patch", body={"a": 1}) == {"is_plain": True}
    assert data(client, "stock_shelf_delete", body={"a": "<b>"}) == {"a": "<b>"}
    assert "'_body_as'" in error(client, "stock_add", body={}, _body_as="xml")


def test_what_a_write_never_read_is_named(client):
    assert "form fields 'size'" in notes(client, "stock_add", body={"name": "hat", "size": 7})
    said = notes(client, "stock_shelf_put", body={"title": "top"}, _query={"dry": 1})
    assert "query parameters 'dry'" in said
    assert "fields 'title'. It looked for 'name'" in said
    assert "never read the body" in notes(client, "act", action="wave", body={"a": 1})
    assert "looked for a form" in error(client, "stock_add", body={"name": "a"}, _body_as="json")


def test_a_redirect_is_a_result_only_if_the_view_ran(client):
    assert "before the view ran, so nothing was done" in error(client, "closed")
    assert data(client, "drop_row", n=1)["_response"]["status"] == 302


def test_flask_logins_own_sign_in_page_is_known_whatever_its_path():
    app = flask.Flask("depot")
    app.config.update(SECRET_KEY="only for tests", USE_SESSION_FOR_NEXT=True)
    logins = flask_login.LoginManager(app)
    logins.user_loader(lambda user_id: None)
    logins.login_view = "door"
    app.add_url_rule("/door", "door", lambda: "Who is it?")
    app.add_url_rule("/pay", "pay", flask_login.login_required(lambda: "Paid"), methods=["POST"])
    with serving(app, allow_writes=True) as client:
        assert list(tools_of(client)) == ["pay"]
        assert "nothing was done" in error(client, "pay")


def test_a_page_is_cut_to_the_start_of_its_text(client):
    page = data(client, "stock_shelf_get")
    assert page["body"].startswith("Shelf\nhat | R&D |\n")
    assert len(page["body"]) == 4000
    assert "first 4,000 of" in page["_response"]["notes"][0]
    assert "--pages" in page["_response"]["notes"][0]


def add_hats(api):
    parser = api.parser().add_argument("colour", location=["values"])

    @api.route("/hats")
    class Hats(flask_restx.Resource):
        def get(self):
            return {"path": request.path, **parser.parse_args()}

        def post(self):
            return {"name": api.payload["name"]}

    @api.route("/hidden", doc=False)
    class Hidden(flask_restx.Resource):
        def get(self):
            return {}


@pytest.mark.parametrize("options", [{}, {"doc": False, "add_specs": False}])
def test_each_restx_api_is_found(options):
    needs("flask", "2.0", "nested blueprints")
    app = flask.Flask("depot")
    add_hats(flask_restx.Api(app, prefix="/top", **options))
    outer, inner, other = (flask.Blueprint(name, __name__) for name in ("outer", "inner", "other"))
    add_hats(flask_restx.Api(inner, **options))
    add_hats(flask_restx.Api(other, prefix="/v2", **options))
    outer.register_blueprint(inner, url_prefix="/inner")
    app.register_blueprint(outer, url_prefix="/outer")
    app.register_blueprint(other, url_prefix="/other")
    with serving(app) as client:
        tools = tools_of(client)
        paths = [data(client, name)["path"] for name in tools]
    assert sorted(paths) == ["/other/v2/hats", "/outer/inner/hats", "/top/hats"]
    assert tools["get_hats"].annotations["readOnlyHint"]


def test_a_restx_resource_takes_what_it_does_not_declare():
    app = flask.Flask("depot")
    add_hats(flask_restx.Api(app))
    with serving(app, allow_writes=True) as client:
        assert data(client, "post_hats", body={"name": "cap"}) == {"name": "cap"}
        assert data(client, "get_hats", _query={"colour": "red"})["colour"] == "red"
        assert "'color'. It looked for 'colour'" in error(client, "get_hats", _query={"color": "r"})


@pytest.mark.parametrize("fault", ["unregistered model", "failing default"])
def test_a_resource_that_defeats_restx_loses_only_itself(fault, capfd):
    app = flask.Flask("depot")
    api = flask_restx.Api(app)
    add_hats(api)
    model = "Odd"
    if fault == "failing default":
        model = api.model("Odd", {"a": flask_restx.fields.String(default=lambda: 1 / 0)})

    @api.route("/odd")
    class Odd(flask_restx.Resource):
        @api.response(200, "It", model)
        def get(self):
            return {}

    with serving(app) as client:
        assert list(tools_of(client)) == ["get_hats"]
    assert "Skipped GET /odd: its view could not be described" in capfd.readouterr().err


def test_values_named_as_secrets_are_blanked_unless_they_are_to_be_shown():
    app = flask.Flask("hooks")
    hook = {"name": "Billing", "api_key": "sk_live_1", "mail": {"password": "hunter22"}}
    app.add_url_rule("/hook/<int:status>", "hook", lambda status: (hook, status))
    with serving(app) as client:
        blanked = {**hook, "api_key": "[hidden]", "mail": {"password": "[hidden]"}}
        assert data(client, "hook", status=200) == blanked
        assert "sk_live" not in error(client, "hook", status=400)
    with serving(app, show_secrets=["api_key"]) as client:
        assert data(client, "hook", status=200) == {**blanked, "api_key": "sk_live_1"}
    document = {"openapi": "3.1.0", "info": {"title": "Hooks"}, "paths": {}}
    with pytest.raises(ConfigError, match="--show-secrets"):
        expose_api(Server("hooks"), app, document, show_secrets=["api_key"])
