import json
import re

import flask
import pytest
from jsonschema import Draft202012Validator
from werkzeug.serving import make_server

from mcpgreen import ConfigError, Server, Settings
from tests.support import ROOT, need, serve_in_a_thread, write

echo = flask.Flask("echo")
STRING = {"type": "string"}
STRINGS = {"type": "array", "items": STRING}
OBJECT = {"type": "object"}


@echo.route("/<path:path>", methods=["GET", "POST", "PUT", "DELETE"])
def anything(path):
    request = flask.request
    if path.startswith("status/"):
        return {"why": request.headers.get("X-Key")}, int(path[7:]), {"Location": "/elsewhere"}
    if path == "page":
        return f"<p>{'x' * 490} {request.headers['X-Key']}</p>", 403
    if path == "spec":
        return document({"/ok": {"get": {}}}, servers=[{"url": "/v2"}])
    return {
        "path": request.path,
        "query": [list(pair) for pair in request.args.items(multi=True)],
        "headers": {k: v for k, v in request.headers if k.startswith(("X-", "Cookie", "Auth"))},
        "type": request.mimetype,
        "form": request.form.to_dict(flat=False),
        "files": {k: [f.filename, f.read().decode()] for k, f in request.files.items()},
        "body": request.get_data(as_text=True),
    }


def document(paths, **rest):
    return {"openapi": "3.0.3", "info": {"title": "Echo"}, "paths": paths, **rest}


def parameter(name, place="query", schema=STRING, **rest):
    return {"name": name, "in": place, "schema": schema, **rest}


def body(schema, kind="application/json"):
    return {"requestBody": {"content": {kind: {"schema": schema}}}}


@pytest.fixture(scope="module")
def echo_url():
    server = make_server("127.0.0.1", 0, echo, threaded=True)
    serve_in_a_thread(server)
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


@pytest.fixture(params=["in process", "over HTTP"])
def api(request, connect, echo_url):
    way = {"app": echo} if request.param == "in process" else {"base_url": echo_url}
    return lambda given, **options: connect(
        Server.from_openapi(given, **{"allow_writes": True, **way, **options})
    )


def sent(client, name, /, **arguments):
    return client.call_tool(name, arguments).raise_for_error().structured_content


@pytest.mark.parametrize(
    ("declared", "value", "query"),
    [
        ({"schema": STRINGS}, ["a", "b&c=d"], [["q", "a"], ["q", "b&c=d"]]),
        ({"schema": STRINGS}, "one", [["q", "one"]]),
        ({"schema": STRINGS, "explode": False}, ["a", "b"], [["q", "a,b"]]),
        ({"schema": STRINGS, "style": "pipeDelimited"}, ["a", "b"], [["q", "a|b"]]),
        ({"schema": OBJECT, "style": "deepObject"}, {"a": {"b": 1}}, [["q[a][b]", "1"]]),
        ({"schema": STRINGS, "style": "deepObject"}, ["a"], [["q[0]", "a"]]),
        ({"schema": OBJECT}, {"a": True}, [["a", "true"]]),
        ({"content": {"application/json": {}}}, {"a": [1]}, [["q", '{"a":[1]}']]),
        ({"type": "array"}, [1, 2.0], [["q", "1,2"]]),
        ({"type": "array", "collectionFormat": "multi"}, [1, 2], [["q", "1"], ["q", "2"]]),
        ({"schema": STRING}, None, []),
    ],
)
def test_parameter_styles(api, declared, value, query):
    client = api(
        document({"/a": {"get": {"parameters": [{"name": "q", "in": "query", **declared}]}}})
    )
    assert sent(client, "get_a", q=value)["query"] == query


def test_an_argument_stays_in_its_own_place(api):
    headers = ["X-Note", "X_Key", "Host", "Authorization", "X-Forwarded-For", "Remote-User"]
    parameters = [parameter(name, "header") for name in headers]
    parameters += [parameter("id"), parameter("c", "cookie"), parameter("any", schema=OBJECT)]
    paths = {"/a/{id}/b": {"get": {"parameters": parameters}}, "/a/all/b": {"delete": {}}}
    client = api(document(paths), headers={"X-Key": "ours"}, allow_writes=False)
    (tool,) = client.tools()
    arguments = ["id", "X-Note", "id_query", "c", "any", "_select"]
    assert list(tool.input_schema["properties"]) == arguments
    seen = sent(client, tool.name, id="é?x=1#%2F", id_query="q", c="1; admin=1", **{"X-Note": "hi"})
    assert (seen["path"], seen["query"]) == ("/a/é?x=1#%2F/b", [["id", "q"]])
    assert seen["headers"] == {"X-Key": "ours", "X-Note": "hi", "Cookie": "c=1%3B%20admin%3D1"}
    for wrong in [
        *({"id": id} for id in ("..", ".", "", "1/../2", "a\\b", "a\n", "all", "ALL", None)),
        {"id": 1, "X-Note": "a\r\nX-Key: theirs"},
        {"id": 1, "X_Key": "theirs"},
        {"id": 1, "id_query": {"admin": 1}},
        {"id": 1, "any": {"id": 1}},
        {"id": 1, "_select": 5},
    ]:
        refused = client.call_tool(tool.name, wrong)
        assert refused.is_error and "Internal" not in refused.text, wrong


def test_a_query_that_is_written_in_the_path(api):
    parameters = [parameter("any", schema=OBJECT), parameter("do")]
    client = api(document({"/a?do=get&id={n}": {"get": {"parameters": parameters}}}))
    name = client.tools()[0].name
    assert sent(client, name, id=1)["query"] == [["do", "get"], ["id", "1"]]
    for wrong in ({"do": "delete"}, {"any": {"do": "delete"}}, {"any": {"_method": "DELETE"}}):
        assert client.call_tool(name, wrong).is_error


def test_bodies_forms_and_files(api):
    file = {"type": "string", "format": "binary"}
    fields = {"properties": {"tags": STRINGS, "scan": file}}
    paths = {
        "/json": {"post": body({"properties": {"tags": STRINGS}})},
        "/form": {"post": body(fields, "application/x-www-form-urlencoded")},
        "/upload": {"post": body(fields, "multipart/form-data")},
        "/raw": {"put": body(file, "image/*")},
        "/old": {"post": {"parameters": [{"name": "scan", "in": "formData", "type": "file"}]}},
    }
    client = api(document(paths))
    for given in ({"tags": "a", "n": 2**70}, '{"tags": ["a"], "n": 1180591620717411303424}'):
        assert json.loads(sent(client, "post_json", body=given)["body"]) == {
            "tags": ["a"],
            "n": 2**70,
        }
    assert sent(client, "post_form", body={"tags": ["a", "b"]})["form"] == {"tags": ["a", "b"]}
    nested = sent(client, "post_form", body={"items": [{"price": "p"}]})
    assert nested["form"] == {"items[0][price]": ["p"]}
    scan = {"filename": "a.txt", "base64": "aGk="}
    seen = sent(client, "post_upload", body={"tags": "a", "scan": scan})
    assert (seen["form"], seen["files"]) == ({"tags": ["a"]}, {"scan": ["a.txt", "hi"]})
    assert sent(client, "post_old", body={"scan": {"text": "hi"}})["files"]["scan"][1] == "hi"
    assert sent(client, "put_raw", body=scan)["body"] == "hi"
    assert "A file is" in client.call_tool("put_raw", {"body": {"base64": "!"}}).text
    assert "go inside 'body'" in client.call_tool("post_json", {"tags": []}).text


def test_a_4xx_has_the_applications_words_and_a_5xx_has_none(api):
    client = api(document({"/status/{n}": {"get": {}}}), headers={"X-Key": "hunter2"})
    said = {n: client.call_tool("get_status_n", {"n": n}) for n in (302, 409, 503)}
    assert all(result.is_error for result in said.values())
    assert re.fullmatch(r"302 Found: Redirected to (http://[\w.:]+)?/elsewhere", said[302].text)
    assert said[409].text == '409 Conflict: {"why": "***"}'
    assert said[503].text.startswith("Internal error")


def test_no_part_of_a_secret_is_left_where_a_page_is_cut(api):
    headers = {"X-Key": "hunter2-and-more", "X-Id": "hunter2"}
    client = api(document({"/page": {"get": {}}}), headers=headers)
    assert client.call_tool("get_page").text == f"403 Forbidden: {'x' * 490} ***"


def test_schemas_as_generators_write_them(connect):
    def ref(name):
        return {"$ref": f"#/components/schemas/{name}"}

    schemas = {
        "Base": {"properties": {"id": {"readOnly": True}, "name": STRING}, "required": ["id"]},
        "Node": {"allOf": [ref("Base"), {"properties": {"child": {"allOf": [ref("Node")]}}}]},
        "Loop": ref("Loop"),
        "Selfish": {"allOf": [ref("Selfish")]},
        **{f"L{n}": {"properties": dict.fromkeys("abcdef", ref(f"L{n + 1}"))} for n in range(30)},
    }
    odd = {
        "node": ref("Node"),
        "maybe": {"type": "string", "enum": ["a"], "nullable": True, "required": True},
        "bounded": {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "maximum": "9"},
        "outside": {"$ref": "other.yaml#/Thing"},
        "loop": ref("Loop"),
        "selfish": ref("Selfish"),
        "list": {"type": "array", "pattern": "("},
        "nonsense": 7,
    }
    paths = {"/a": {"post": body({"properties": odd})}, "/b": {"post": body(ref("L0"))}}
    given = document(paths, components={"schemas": schemas})
    first, second = connect(Server.from_openapi(given, app=echo, allow_writes=True)).tools()
    again = {"description": "A Node again, as above."}
    schema = first.input_schema["properties"]["body"]
    assert schema["required"] == ["maybe"]
    assert schema["properties"] == {
        "node": {"type": "object", "properties": {"name": STRING, "child": again}},
        "maybe": {"type": ["string", "null"], "enum": ["a", None]},
        "bounded": {"type": "integer", "exclusiveMinimum": 0},
        **{name: {} for name in ("outside", "loop", "nonsense")},
        "selfish": {"description": "A Selfish again, as above."},
        "list": {"type": "array", "items": {}},
    }
    assert len(json.dumps(second.raw)) < 50_000


def test_names_choices_and_odd_operations(connect, capsys):
    paths = {
        "/a": {"get": {"operationId": "list things"}, "put": {"operationId": "list things"}},
        "/b/{id}": {"delete": {"tags": ["danger"]}, "head": {}, "x-note": "", "summary": "B"},
        "/c#Action=Go": {"get": {"operationId": "名前"}},
        "/outside": {"get": {"parameters": [{"$ref": "https://example.invalid/p.json"}]}},
        "/null": {"get": None},
        "/gone": {"$ref": "#/nowhere"},
        "@evil.invalid/": {"get": {}},
    }

    def tools(**options):
        server = Server.from_openapi(document(paths), app=echo, allow_writes=True, **options)
        return {tool.name: tool.annotations for tool in connect(server).tools()}

    listed = tools()
    assert list(listed) == ["list_things", "list_things_2", "delete_b_id", "get_c_Action_Go"]
    assert listed["delete_b_id"]["destructiveHint"] and listed["list_things"]["readOnlyHint"]
    skipped = [line.split()[2:4] for line in capsys.readouterr().err.splitlines()]
    assert [words[-1 if words[0] == "GET" else 0] for words in skipped] == [
        *("/outside:", "/null:", "/gone:", "@evil.invalid/:")
    ]
    assert list(tools(only="danger")) == list(tools(only=["/b/*"])) == ["delete_b_id"]
    assert list(tools(only=["list_*"], exclude=["*_2"])) == ["list_things"]


def test_a_document_from_yaml_a_url_or_the_app_itself(connect, tmp_path, echo_url):
    text = """
        swagger: "2.0"
        basePath: /v1/
        paths:
          /ok:
            get:
              parameters: [{name: on, in: query, type: string, default: 2026-01-31, enum: [=, no]}]
              responses: {200: {description: Fine}}
    """
    client = connect(Server.from_openapi(write(tmp_path / "api.yml", text), base_url=echo_url))
    schema = client.tools()[0].input_schema["properties"]["on"]
    assert schema == {"type": "string", "enum": ["=", "no"], "default": "2026-01-31"}
    assert sent(client, "get_ok")["path"] == "/v1/ok"
    for server in Server.from_openapi(f"{echo_url}/spec"), Server.from_openapi("/spec", app=echo):
        assert (server.name, sent(connect(server), "get_ok")["path"]) == ("Echo", "/v2/ok")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON"),
        ("a: [", "neither JSON nor YAML"),
        ("[1]", "no OpenAPI document"),
        ('{"openapi": "3.1.0", "servers": [{"url": "http://[x"}]}', "Give a base URL"),
    ],
)
def test_a_bad_document_is_explained(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        Server.from_openapi(write(tmp_path / "api", text))


def test_the_callers_token_never_goes_to_another_server(on_http, tmp_path, echo_url):
    path = write(tmp_path / "api.json", json.dumps(document({"/a": {"get": {}}})))
    flags = ["--openapi", path, "--base-url", echo_url, "--api-header", "X-Key: ${KEY}!"]
    client = on_http(*flags, "--verify-token", "builtins:str", KEY="ours")("theirs")
    assert sent(client, "get_a")["headers"] == {"X-Key": "ours!"}


def test_public_documents_load(connect):
    folder = ROOT / ".envs/oas-examples/node_modules/@readme/oas-examples"
    need(folder.exists(), "The public documents are missing: run scripts/peers.")
    paths = [
        path for kind in ("json", "yaml") for path in folder.glob(f"[23].[01]/{kind}/*.{kind}")
    ]
    assert len(paths) > 40
    count = 0
    for path in paths:
        server = Server.from_openapi(path, app=echo, allow_writes=True)
        server.settings = Settings()
        with connect(server) as client:
            for tool in client.tools():
                Draft202012Validator.check_schema(tool.input_schema)
                given = dict.fromkeys(tool.input_schema["properties"], "1")
                said = client.call_tool(tool.name, given).text
                assert "Internal error" not in said or "_status_5" in tool.name, path
                count += 1
    assert count > 400
