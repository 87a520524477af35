"""Which operations are served, and who may use those that write."""

import json

import pytest
from werkzeug.serving import make_server

from mcpgreen import Client, ConfigError, Principal, RpcError, Server, Settings
from mcpgreen.expose.openapi.senders import to_wsgi
from mcpgreen.expose.openapi.source import Api
from tests.support import serve_in_a_thread

GET = {"get": {}}
PATHS = {
    "/api/me/": {"get": {"operationId": "me", "tags": ["Private"]}, "delete": {}},
    "/api/{name}/": {"get": {"operationId": "page"}},
}


class Application:
    def __init__(self):
        self.requests = []

    def __call__(self, environ, start_response):
        self.requests.append(f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}")
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps(self.requests[-1]).encode()]


@pytest.fixture
def app():
    return Application()


def document(paths, **rest):
    return {"openapi": "3.1.0", "paths": paths, **rest}


@pytest.fixture
def served(connect, app):
    def names(paths, **options):
        server = Server.from_openapi(document(paths), app=app, **options)
        return [tool.name for tool in connect(server).tools()]

    return names


@pytest.mark.parametrize("pattern", ["/api/me", "/api/me/", "/API/Me", "ME", "private"])
def test_neither_case_nor_a_final_slash_matters(served, pattern):
    assert served(PATHS, exclude=[pattern]) == ["page"]
    assert served(PATHS, only=[pattern]) == ["me"]


@pytest.mark.parametrize("option", ["only", "exclude"])
def test_a_pattern_that_matches_nothing_stops_the_start(served, option):
    with pytest.raises(ConfigError, match=r"'/api/mee' matches nothing\. The nearest is /api/me/"):
        served(PATHS, **{option: ["page", "/api/mee"]})


def test_what_is_not_served_anyway_still_matches(served):
    paths = {**PATHS, "/gone": {"$ref": "#/nowhere"}, "/odd": {"get": None}}
    assert served(paths, only=["page"], exclude=["delete_*", "/gone", "/odd", "me"]) == ["page"]


def test_a_pattern_may_have_the_base_path(connect, app):
    given = document(PATHS, servers=[{"url": "/shop"}])
    client = connect(Server.from_openapi(given, app=app, exclude=["/shop/api/me"]))
    assert [tool.name for tool in client.tools()] == ["page"]
    assert "another operation's" in client.call_tool("page", {"name": "me"}).text


def test_what_is_left_out_is_neither_found_nor_run(connect, app):
    paths = {**PATHS, "/other": GET}
    settings = Settings(search_above=1)
    client = connect(Server.from_openapi(document(paths), app=app, exclude="me", settings=settings))
    found = client.call_tool("find_tools", {"query": "private me page"}).structured_content
    assert [tool["name"] for tool in found["tools"]] == ["page"]
    for way in ("describe_tool", "run_tool", "run_write_tool"):
        assert "There is no tool" in client.call_tool(way, {"name": "me"}).text
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call_tool("me")
    assert app.requests == []


@pytest.mark.parametrize("choice", [{"exclude": ["me", "*secret"]}, {"only": ["page", "get_u*"]}])
def test_no_argument_leads_to_what_is_left_out(connect, app, choice):
    paths = {**PATHS, "/{kind}/secret": GET, "/users/{id}": GET}
    client = connect(Server.from_openapi(document(paths), app=app, **choice))
    for name in ("me", "ME", "me.json", "me;v=1", "me ", "me.", "%6De"):
        assert "another operation's" in client.call_tool("page", {"name": name}).text, name
    assert "another operation's" in client.call_tool("get_users_id", {"id": "secret"}).text
    assert not client.call_tool("page", {"name": "men.json"}).is_error
    assert app.requests == ["GET /api/men.json/"]


@pytest.mark.parametrize(
    "alias",
    ["/v2/users/{id}/key", "/{version}/users/{id}/key", "/v1/users/{name}/key/"]
    + [f"/v1/users/{{id}}/key{suffix}" for suffix in (".json", "{format}", ".{format}/")],
)
def test_an_operation_is_left_out_in_every_version_and_format(served, capsys, alias):
    paths = {"/v1/users/{id}/key": {"get": {"operationId": "key"}}, alias: GET, "/v1/ok": GET}
    assert served(paths, exclude=["key"]) == ["get_v1_ok"]
    assert "another way to /v1/users/{id}/key" in capsys.readouterr().err


def test_a_whole_version_or_one_format_can_be_left_out(served):
    paths = dict.fromkeys(["/v1/a", "/v1/b", "/v2/a", "/v2/a.xml"], GET)
    assert served(paths, exclude=["/v1/*", "*.xml"]) == ["get_v2_a"]


def test_an_operation_is_left_out_of_each_document_that_has_it(connect, app):
    def version(name):
        return document({f"/{name}/me": {"get": {"operationId": "me"}}, f"/{name}/ok": GET})

    for pattern in ("me", "/beta/me", "accounts.user"):
        server, api = Server("versions"), Api(to_wsgi(app), exclude=[pattern])
        api.models_of = lambda method, path: ["accounts.User"] if path == "/stable/me" else []
        api.add_documents([version("stable"), version("beta")])
        api.add_to(server)
        assert [tool.name for tool in connect(server).tools()] == ["get_stable_ok", "get_beta_ok"]


def test_a_django_sites_patterns_are_checked_and_hold_in_every_version(refusal, on_stdio):
    flags = ["--django", "shop.settings", "--api", "--user", "ann", "--except"]
    assert "The nearest is /api/orders/." in refusal(*flags, "/api/order")
    client = on_stdio(*flags, "/V1/orders", VERSIONS="1")
    paths = [tool.description.split()[1] for tool in client.tools()]
    assert paths == ["/v2/orders/{id}/", "/v1/orders/{id}/"]


def test_an_api_whose_document_cannot_be_generated_is_no_empty_list(connect, app):
    server, api = Server("broken"), Api(to_wsgi(app))
    server.lifespan(api.generate(lambda: [{}]))
    api.add_to(server)
    with pytest.raises(RpcError, match="could not be generated"):
        connect(server).tools()


def generated(app, expected_count, pattern):
    server, api = Server("late"), Api(to_wsgi(app), exclude=[pattern])
    api.expected_count = expected_count
    server.lifespan(api.generate(lambda: [document(PATHS)]))
    api.add_to(server)
    return server


def test_a_small_sites_patterns_are_checked_at_the_start(app):
    with pytest.raises(ConfigError, match="matches nothing"):
        generated(app, 2, "/api/mee")


def test_nothing_of_a_large_site_is_served_until_its_patterns_have_matched(connect, app):
    client = connect(generated(app, 1000, "/api/mee"))
    for use in (client.tools, lambda: client.call_tool("me")):
        with pytest.raises(RpcError, match="matches nothing"):
            use()
    assert [tool.name for tool in connect(generated(app, 1000, "/api/me")).tools()] == ["page"]


@pytest.fixture
def url(app):
    server = make_server("127.0.0.1", 0, app)
    serve_in_a_thread(server)
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


@pytest.mark.parametrize("way", ["app", "base_url", "servers"])
def test_a_token_that_has_scopes_needs_the_write_scope(app, url, way):
    options = {"app": {"app": app}, "base_url": {"base_url": url}, "servers": {}}[way]
    given = document(PATHS, servers=[{"url": url}])
    settings = Settings(search_above=1)
    server = Server.from_openapi(given, allow_writes=True, settings=settings, **options)
    with Client.in_process(server, principal=Principal("ann", ["read"])) as reader:
        assert not reader.call_tool("me").is_error
        for call in (("delete_api_me",), ("run_write_tool", {"name": "delete_api_me"})):
            with pytest.raises(RpcError, match="scopes: write"):
                reader.call_tool(*call)
    assert app.requests == ["GET /api/me/"]
    for scopes in ([], ["read", "write"]):
        with Client.in_process(server, principal=Principal("ann", scopes)) as writer:
            assert writer.call_tool("delete_api_me").text == "DELETE /api/me/"
