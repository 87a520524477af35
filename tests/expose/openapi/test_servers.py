"""Which host and path a request goes to, and which credentials go with it."""

import json

import pytest

from mcpgreen import ConfigError, Server
from tests.support import write

HEADERS = {"Authorization": "Bearer hunter2", "X-Pin": "1", "X-Api-Version": "2", "Host": "a.test"}


def at(*urls):
    return {"servers": [{"url": url} for url in urls]}


def document(own, root=None, item=None):
    paths = {"/a": {"get": {"operationId": "it", **own}, **(item or {})}, "/b": {"get": {}}}
    return {"openapi": "3.1.0", "paths": paths, **(root or {})}


@pytest.fixture
def call(connect):
    def start(given, **options):
        return connect(Server.from_openapi(given, **options)).call_tool

    return start


@pytest.mark.parametrize("has_base_url", [False, True])
@pytest.mark.parametrize("where", ["operation", "path"])
def test_an_own_server_is_called_without_the_credentials(
    call, host, other_host, capsys, where, has_base_url
):
    own = at(f"{other_host.url}/up")
    own, item = (own, at(host.url)) if where == "operation" else (at(), own)
    options = {"base_url": f"{host.url}?key=hunter3"} if has_base_url else {}
    call = call(document(own, at(f"{host.url}/v1"), item), headers=HEADERS, **options)
    other_host.answer = lambda request: (401, {}, b"")
    assert f"--api-host {other_host.url}" in call("it").text
    assert call("get_b").text == "fine"
    (there,), (here,) = other_host.seen, host.seen
    assert there.target == "/up/a" and here.target.startswith("/v1/b")
    assert [name for name, value in HEADERS.items() if there.headers[name] == value] == [
        "X-Api-Version"
    ]
    assert all(here.headers[name] == value for name, value in HEADERS.items())
    said = capsys.readouterr().err
    assert f"1 operation goes to {other_host.url}" in said and "hunter" not in said


def test_a_host_that_the_operator_names_is_preferred_and_gets_them(call, host, other_host):
    given = document(at(f"{host.url.replace('127.0.0.1', 'localhost')}/no", other_host.url))
    call(given, base_url=f"{host.url}?key=k", headers=HEADERS, api_hosts=[other_host.url])("it")
    (there,) = other_host.seen
    assert (there.target, there.headers["Authorization"]) == ("/a?key=k", "Bearer hunter2")
    assert there.headers["Host"] != "a.test"


def test_a_named_host_is_named_for_https_only(call, host, other_host):
    named = other_host.url.removeprefix("http://")
    call(document(at(other_host.url)), base_url=host.url, headers=HEADERS, api_hosts=named)("it")
    assert other_host.seen[0].headers["Authorization"] is None


@pytest.mark.parametrize("named", ["", "*.a.test", "a.test/v1", "ftp://a.test", "me@a.test"])
def test_what_is_no_host_stops_the_start(host, named):
    with pytest.raises(ConfigError, match="An API's host is like"):
        Server.from_openapi(document({}), base_url=host.url, api_hosts=[named])


@pytest.mark.parametrize(
    ("own", "base_path", "target"),
    [
        ("https://api.invalid/v1", "", "/v1/a"),
        ("https://API.invalid:443/v1/", "/test", "/test/a"),
        ("https://sandbox.invalid/v1", "", "/v1/a"),
        ("https://api.invalid/oauth", "", "/oauth/a"),
        ("https://api.invalid", "/v1", "/a"),
        ("https://api.invalid/oauth", "/gateway/v1", "/gateway/oauth/a"),
        ("https://api.invalid/v1/files", "/v2", "/v2/files/a"),
        ("/v3", "", "/v3/a"),
    ],
)
def test_a_base_url_takes_the_place_of_the_documents_own_hosts(call, host, own, base_path, target):
    given = document(at(own), at("https://api.invalid/v1", "https://sandbox.invalid/v1"))
    call(given, base_url=host.url + base_path, headers=HEADERS)("it").raise_for_error()
    assert (host.seen[0].target, host.seen[0].headers["X-Pin"]) == (target, "1")


def test_a_document_whose_only_servers_are_its_operations(call, host, other_host):
    given = document(at(f"{other_host.url}/v1"))
    with pytest.raises(ConfigError, match="Give a base URL"):
        Server.from_openapi(given)
    del given["paths"]["/b"]
    call(given, headers=HEADERS)("it")
    call(given, headers=HEADERS, base_url=host.url)("it")
    seen = [(each.target, each.headers["X-Pin"]) for each in (*other_host.seen, *host.seen)]
    assert seen == [("/v1/a", None), ("/v1/a", "1")]


def test_a_relative_server_with_variables_in_a_fetched_document(call, host):
    server = {"url": "../{version}", "variables": {"version": {"default": "v2"}}}
    given = json.dumps(document({"servers": [server]})).encode()
    host.answer = lambda request: (200, {}, given)
    call(f"{host.url}/api/docs/spec.json?token=hunter2", headers=HEADERS)("it")
    assert (host.seen[1].target, host.seen[1].headers["X-Pin"]) == ("/api/v2/a", "1")


def test_swagger_2s_own_schemes(call, host):
    root = {"swagger": "2.0", "host": host.url.removeprefix("http://"), "schemes": ["https"]}
    given = {"paths": {"/a": {"get": {"schemes": ["http"]}}}, **root}
    call(given, headers=HEADERS)("get_a").raise_for_error()
    assert host.seen[0].headers["Authorization"] is None


def test_nothing_leaves_the_process_unless_its_host_is_named(connect, other_host, capsys):
    def app(environ, start_response):
        start_response("200 OK", [])
        return [environ["PATH_INFO"].encode()]

    given = document(at(other_host.url), at("https://api.invalid/v1"))
    given["paths"]["/b"].update(at("https://api.invalid/v2"))
    client = connect(Server.from_openapi(given, app=app))
    assert [client.call_tool(tool.name).text for tool in client.tools()] == ["/v2/b"]
    assert "Skipped GET /a: its server is not this application" in capsys.readouterr().err
    client = connect(Server.from_openapi(given, app=app, api_hosts=[other_host.url]))
    assert client.call_tool("it").text == "fine"


def test_a_pattern_with_the_main_base_path_still_leaves_an_operation_out(connect, host):
    given = document(at("/up"), at(f"{host.url}/v1"))
    assert connect(Server.from_openapi(given, exclude=["/v1/*"])).tools() == []


def test_a_base_urls_query_is_sent_and_cannot_be_replaced(serve, sent, refused, host):
    parameters = [
        {"name": "api_key", "in": "query", "required": True},
        {"name": "any", "in": "query", "schema": {"type": "object"}},
    ]
    client = serve(
        {"parameters": parameters}, options={"base_url": f"{host.url}/v1/?api_key=k&a b"}
    )
    assert sent(client, any={"x": 1}).target == "/v1/a?api_key=k&a%20b&x=1"
    assert "Unknown argument" in refused(client, api_key="theirs")
    assert "cannot have 'api_key'" in refused(client, any={"api_key": "theirs"})


@pytest.mark.parametrize("key", ["k", "hunter2%2Bhunter3"])
@pytest.mark.parametrize("status", [200, 302, 404, 500])
def test_a_base_urls_key_is_never_shown(call, host, capsys, key, status):
    def answer(request):
        if request.target.startswith("/spec"):
            return 200, {}, json.dumps(document({"summary": request.target})).encode()
        headers = {"Location": request.target, "Link": f'<{request.target}>; rel="next"'}
        return status, headers, f"{request.target} hunter2+hunter3"[: 30 + 9 * len(key)].encode()

    host.answer = answer
    call = call("/spec", base_url=f"{host.url}?api_key={key}&api-version=2024-01")
    shown = json.dumps([call("it").raw, call.__self__.tools()[0].raw]) + capsys.readouterr().err
    assert all(f"?api_key={key}&" in request.target for request in host.seen)
    assert f"api_key={key}" not in shown and (key == "k" or "hunter" not in shown)
    assert "2024-01" in shown


def test_the_command_line_names_hosts_and_prints_no_key(on_stdio, host, other_host, tmp_path):
    path = write(tmp_path / "api.json", json.dumps(document(at(other_host.url))))
    flags = ["--base-url", f"{host.url}?key=hunter2", "--api-host", other_host.url]
    other_host.answer = lambda request: (200, {}, request.target.encode())
    assert on_stdio("--openapi", path, *flags).call_tool("it").text == "/a?key=***"


def test_a_value_that_the_document_lists_may_share_a_path_with_other_methods(call, host):
    slug = {"name": "slug", "in": "path", "schema": {"enum": ["asana", "jira", "keys"]}}
    paths = {f"/hooks/{name}": {"put": {}} for name in ("asana", "keys", "other")}
    paths |= {"/hooks/jira": {"get": {}}, "/hooks/{slug}": {"get": {"parameters": [slug]}}}
    call = call({"openapi": "3.1.0", "paths": paths}, base_url=host.url, exclude=["*/keys"])
    for name in ("asana", "jira", "keys", "other"):
        assert call("get_hooks_slug", {"slug": name}).is_error == (name != "asana")


@pytest.fixture
def projects(call, host):
    paths = ["/projects/{id}", "/projects/{id}/keys", "/projects/{id}/hooks/{n}", "/projects/all"]
    given = {"openapi": "3.1.0", "paths": {path: {"get": {}} for path in [*paths, "/projects"]}}
    call = call(given, base_url=host.url, exclude=["*/keys"])
    return lambda id: call("get_projects_id", {"id": id})


def test_a_slash_in_a_remote_apis_path_is_escaped(projects, host):
    for id in ("team/app", "team/sub/app", "main...topic/x", "https://a.test/"):
        projects(id).raise_for_error()
    assert [request.target.removeprefix("/projects/") for request in host.seen] == [
        *("team%2Fapp", "team%2Fsub%2Fapp", "main...topic%2Fx", "https%3A%2F%2Fa.test%2F")
    ]


def test_a_slash_leads_to_no_other_path(projects, host):
    for id in ("../admin", "a/..", "a/./b", "a/..;x/b", "a/%2e%2e/b", "a%2F..", "a%5C..%5Cb"):
        assert "'..'" in projects(id).text, id
    for id in ("1/keys", "1/KEYS/", "1//keys", "1/keys.json", "1/hooks/2", "all/", "/all", "/"):
        assert "another operation's" in projects(id).text, id
    assert host.seen == []
