"""Arguments that cannot be sent, and documents and requests that would cost too much."""

import json
import tracemalloc

import pytest

from mcpgreen import ConfigError, Server, Settings
from mcpgreen.expose.openapi.names import distinct_name
from tests.support import write

LIST = {"type": "array", "items": {"type": "string"}}
OBJECT = {"type": "object"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def app(environ, start_response):
    start_response("200 OK", [])
    return [b"sent ", environ["QUERY_STRING"].encode(), environ["wsgi.input"].read()]


def document(paths, **rest):
    return {"openapi": "3.1.0", "paths": paths, **rest}


def ref(name):
    return {"$ref": f"#/x/{name}"}


@pytest.fixture
def client(connect):
    parameters = [
        {"name": "ids", "in": "query", "schema": LIST},
        {"name": "joined", "in": "query", "schema": LIST, "explode": False},
        {"name": "deep", "in": "query", "schema": OBJECT, "style": "deepObject"},
        {"name": "_query", "in": "query", "schema": OBJECT},
        {"name": "as_json", "in": "query", "content": {"application/json": {}}},
        {"name": "X-Ids", "in": "header", "schema": LIST},
        {"name": "crumbs", "in": "cookie", "schema": LIST},
    ]
    fields = {"note": {"type": ["string", "null"]}, "scan": {"type": "string", "format": "binary"}}
    fields["scans"] = {"items": {"items": {"type": "file"}}}

    def post(kind):
        return {"post": {"requestBody": {"content": {kind: {"schema": {"properties": fields}}}}}}

    paths = {
        "/a": {"get": {"parameters": parameters}},
        "/form": post(FORM),
        "/parts": post(MULTIPART),
        "/json": post("application/json"),
    }
    return connect(Server.from_openapi(document(paths), app=app, allow_writes=True))


def test_a_filter_with_no_values_is_refused(client):
    for arguments in [
        *({name: []} for name in ("ids", "joined", "deep", "X-Ids", "crumbs")),
        {"_query": {"status": []}},
        {"deep": {"owner": {"in": []}}},
        {"deep": {"owner": {}}},
    ]:
        refused = client.call_tool("get_a", arguments)
        assert refused.is_error
        assert "has no values" in refused.text
    given = {"as_json": [], "_query": {}, "ids": None}
    assert client.call_tool("get_a", given).text == "sent as_json=%5B%5D"


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("get_a", {"ids": ["a", None]}, "null cannot be sent"),
        ("get_a", {"_select": 0}, "expected a list"),
        ("post_form", {"body": {"tags": []}}, "'body.tags': it has no values"),
        ("post_parts", {"body": {"tags": []}}, "'body.tags': it has no values"),
        ("post_form", {"body": {"note": None}}, "a form cannot say null"),
        ("post_parts", {"body": {"scan": {"text": "a", "base64": "Yg=="}}}, "A file is"),
        ("post_parts", {"body": {"scan": {"text": "a", "name": "a.txt"}}}, "A file is"),
        ("post_parts", {"body": {"a": {"b": 1}, "scans": [[{"text": "a"}]]}}, "own fields"),
        ("post_json", {"body": {"scans": [[{"text": "a"}]]}}, "own fields"),
        ("post_form", {"body": {"_method": "DELETE"}}, "cannot have '_method'"),
        ("post_json", {"body": {"_METHOD": "DELETE"}}, "cannot have '_METHOD'"),
    ],
)
def test_an_argument_that_would_be_dropped_or_misread_is_refused(client, name, arguments, words):
    refused = client.call_tool(name, arguments)
    assert refused.is_error
    assert words in refused.text


def test_a_header_that_a_site_would_not_be_sent_is_refused(on_http, tmp_path):
    headers = [{"name": name, "in": "header"} for name in ("X-Auth-User", "X-Note")]
    given = document({"/api/orders/": {"get": {"operationId": "orders", "parameters": headers}}})
    flags = ["--django", "shop.settings", "--verify-token", "shop.access:user_of"]
    ann = on_http(*flags, "--openapi", write(tmp_path / "api.json", json.dumps(given)))("ann")
    assert "ann's hat" in ann.call_tool("orders", {"X-Note": "hi"}).text
    assert "X-Auth-User could name" in ann.call_tool("orders", {"X-Auth-User": "bob"}).text


def test_json_can_say_null_and_an_empty_list(client):
    body = {"note": None, "tags": []}
    result = client.call_tool("post_json", {"body": body})
    assert result.structured_content["body"] == 'sent {"note":null,"tags":[]}'


def test_yaml_may_nest_objects_as_deeply_as_json(tmp_path, connect):
    text = "openapi: 3.1.0\npaths: {/a: {get: {}}}\nx: " + "{a: " * 150 + "1" + "}" * 150
    server = Server.from_openapi(write(tmp_path / "api.yaml", text), app=app)
    assert [tool.name for tool in connect(server).tools()] == ["get_a"]


def test_a_long_name_over_many_values_is_refused(client):
    wide = {"k" * 400_000: [1] * 50_000}
    for name, arguments in [
        ("get_a", {"deep": wide}),
        ("get_a", {"_query": wide}),
        ("post_form", {"body": wide}),
        ("post_parts", {"body": wide}),
    ]:
        refused = client.call_tool(name, arguments)
        assert refused.is_error
        assert " name" in refused.text


@pytest.mark.parametrize(
    "first",
    ["x" * 19_000, "[" + "x" * 19_000 + "]", "{? " + "x" * 19_000 + "}"],
    ids=["value", "item", "key"],
)
def test_yaml_whose_aliases_repeat_a_long_string_is_refused(tmp_path, first):
    lines = ["openapi: 3.1.0", f"a0: &a0 {first}"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 6)]
    with pytest.raises(ConfigError, match="aliases that repeat"):
        Server.from_openapi(write(tmp_path / "api.yaml", "\n".join(lines)), app=app)


def test_yaml_whose_merge_keys_repeat_is_refused(tmp_path):
    lines = ["openapi: 3.1.0", "a0: &a0 {k: v}"]
    lines += [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 10)}]}}" for n in range(1, 12)]
    with pytest.raises(ConfigError, match="aliases that repeat"):
        Server.from_openapi(write(tmp_path / "api.yaml", "\n".join(lines)), app=app)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("&a [*a]", "contains itself"),
        ("[" * 300 + "]" * 300, "nests past"),
        ("1" * 5000, "a number of over"),
    ],
    ids=["a circle", "deep", "a long number"],
)
def test_yaml_that_would_never_load_is_refused(tmp_path, value, words):
    with pytest.raises(ConfigError, match=words):
        Server.from_openapi(write(tmp_path / "api.yaml", f"openapi: 3.1.0\nx: {value}"), app=app)


def test_such_data_is_refused_when_it_is_already_loaded():
    value = "x" * 19_000
    for _ in range(12):
        value = [value] * 10
    with pytest.raises(ConfigError, match="shared objects that repeat"):
        Server.from_openapi(document({}, x=value), app=app)


def test_references_that_repeat_a_large_part_are_refused():
    item = {"get": {"description": "x" * 200_000}}
    paths = {f"/a{number}": ref("item") for number in range(2000)}
    with pytest.raises(ConfigError, match="references that repeat"):
        Server.from_openapi(document(paths, x={"item": item}), app=app)


def test_references_that_fan_out_give_a_small_schema(connect):
    shared = {
        f"s{n}": {"properties": {f"p{p}": ref(f"s{n + 1}") for p in range(9)}} for n in range(3)
    }
    shared["s3"] = {"type": "string", "description": "x" * 19_000}
    shared |= {f"c{n}": {"allOf": [ref(f"c{n + 1}")]} for n in range(1400)}
    parameters = [{"name": "chain", "in": "query", "schema": ref("c0")}]
    parameters += [{"name": f"q{n}", "in": "query", "schema": ref("s0")} for n in range(300)]
    given = document({"/a": {"get": {"parameters": parameters}}}, x=shared)
    (tool,) = connect(Server.from_openapi(given, app=app)).tools()
    assert len(tool.input_schema["properties"]) == 302
    assert len(json.dumps(tool.raw)) < 10 * len(json.dumps(given))


def test_a_servers_variables_do_not_multiply(connect):
    variables = {f"v{n}": {"default": f"{{v{n + 1}}}" * 10} for n in range(20)}
    given = document({"/a": {"get": {}}}, servers=[{"url": "/{v0}", "variables": variables}])
    assert connect(Server.from_openapi(given, app=app)).call_tool("get_a").text == "sent "


def test_many_operations_with_one_name_load(connect):
    class Counting(dict):
        lookups = 0

        def __contains__(self, name):
            self.lookups += 1
            return super().__contains__(name)

    taken = Counting(same_3=1)
    names = [distinct_name("same", taken) for _ in range(10_000)]
    assert names[:3] == ["same", "same_2", "same_4"]
    assert taken.lookups < 30_000
    paths = {f"/a{number}": {"get": {"operationId": "same"}} for number in range(10_000)}
    client = connect(Server.from_openapi(document(paths), app=app))
    assert client.call_tool("same_10000").text == "sent "


def test_a_search_keeps_none_of_its_long_words(connect):
    server = Server("many", settings=Settings(search_above=1))
    for name in ("list_orders", "list_order_lines"):
        server.tool(lambda: 1, name=name)
    client = connect(server)

    def find(query):
        return client.call_tool("find_tools", {"query": query, "limit": 1}).structured_content

    assert find("orders")["has_more"]
    assert "first 40 words" in find("orders " * 41)["note"]
    tracemalloc.start()
    try:
        for letter in "abcdefgh":
            assert find(f"orders {letter * 900_000}")["tools"][0]["name"] == "list_orders"
        find("orders")
        assert tracemalloc.get_traced_memory()[0] < 2_000_000
    finally:
        tracemalloc.stop()
