"""Every operation and parameter of a document is served, or is named with a reason."""

import pytest

from mcpgreen import Client, Principal, RpcError, Server

FIELDS = {"properties": {"a": {}}}
ITEM = {
    "head": {"summary": "Is it there?"},
    "get": {},
    "options": {"description": "What it takes."},
    "query": {"requestBody": {"content": {"application/json": {}}}},
    "trace": {},
    "additionalOperations": {"COPY": {}, "Purge": {}, "CONNECT": {}, "get": {}, "A B": {}},
    "POST": {"responses": {}},
}


def document(paths):
    return {"openapi": "3.2.0", "paths": paths}


def test_every_method_is_served_or_skipped_aloud(connect, host, capsys):
    server = Server.from_openapi(document({"/a": ITEM}), base_url=host.url, allow_writes=True)
    client = connect(server)
    for tool in client.tools():
        arguments = {"body": {"a": 1}} if tool.name == "query_a" else {}
        client.call_tool(tool.name, arguments).raise_for_error()
    assert [(request.method, request.body) for request in host.seen] == [
        *((method, b"") for method in ("GET", "HEAD", "OPTIONS")),
        ("QUERY", b'{"a":1}'),
        *((method, b"") for method in ("COPY", "Purge")),
    ]
    skipped = [line.split("Skipped ")[1] for line in capsys.readouterr().err.splitlines()]
    assert [line.split(" /a")[0] for line in skipped] == ["TRACE", "POST", "CONNECT", "get", "A B"]


def test_an_operation_that_is_a_reference_has_its_own_name(connect, host):
    given = {**document({"/a": {"get": {"$ref": "#/x-it"}}}), "x-it": {"operationId": "it"}}
    assert connect(Server.from_openapi(given, base_url=host.url)).tools()[0].name == "it"


def test_only_the_safe_methods_are_reads(connect, host):
    reads = ["get_a", "head_a", "options_a", "query_a"]
    tools = connect(Server.from_openapi(document({"/a": ITEM}), base_url=host.url)).tools()
    assert [tool.name for tool in tools if tool.annotations["readOnlyHint"]] == reads
    assert len(tools) == len(reads)
    server = Server.from_openapi(document({"/a": ITEM}), base_url=host.url, allow_writes=True)
    with Client.in_process(server, principal=Principal("ann", ["read"])) as reader:
        assert not any(reader.call_tool(name).is_error for name in reads)
        with pytest.raises(RpcError, match="scopes: write"):
            reader.call_tool("copy_a")


def test_the_result_of_a_head_is_its_headers(serve, host):
    headers = {"ETag": "v1", "Set-Cookie": "id=1", "X-Echo": "hunter2"}
    host.answer = lambda request: (200, headers, b"not sent")
    client = serve({"summary": "Peek"}, method="head", options={"headers": {"X-Key": "hunter2"}})
    shown = client.call_tool("it").structured_content["_response"]["headers"]
    assert (shown["etag"], shown["content-length"], shown["x-echo"]) == ("v1", "8", "***")
    assert "set-cookie" not in shown


def test_a_head_takes_no_name_from_a_get_and_is_left_out_with_it(connect, host):
    paths = {"/a": {"head": {"operationId": "it"}}, "/b": {"get": {"operationId": "it"}}}
    paths["/c"] = {"get": {"operationId": "secret"}, "head": {"summary": "Peek"}}
    tools = connect(
        Server.from_openapi(document(paths), base_url=host.url, exclude="secret")
    ).tools()
    assert {tool.name: tool.description for tool in tools} == {"it": "GET /b", "it_2": "HEAD /a"}


@pytest.mark.parametrize(
    ("parameter", "reason"),
    [
        ({"in": "fragment"}, "no place called 'fragment'"),
        ({"in": "query", "name": ""}, "it has no name"),
        ({"in": "header", "name": "a b"}, "no header can have that name"),
        ({"in": "header", "name": "X-Forwarded-For"}, "only --api-header may give"),
        ({"in": "query", "style": "matrix", "schema": {"type": "array"}}, "style 'matrix'"),
        ({"in": "query", "type": "array", "collectionFormat": "dashes"}, "style 'dashes'"),
        ({"in": "querystring", "schema": {}}, "it has no content"),
        ({"in": "query", "content": {"multipart/form-data": {}}}, "only a body can have parts"),
        ({"in": "formData"}, "only one body"),
    ],
)
def test_a_parameter_that_cannot_be_sent_is_named(serve, capsys, parameter, reason):
    for required, start in ((False, "Skipped the parameter"), (True, "Skipped POST /a: it needs")):
        parameters = [{"name": "p", "required": required, **parameter}]
        tools = serve({"parameters": parameters, "requestBody": {"content": {}}}).tools()
        listed = [list(tool.input_schema["properties"]) for tool in tools]
        assert listed == ([] if required else [["body", "_select"]])
        line = capsys.readouterr().err.splitlines()[0]
        assert start in line and reason in line


def test_a_required_header_that_the_request_has_anyway_is_no_reason_to_skip(serve, sent, capsys):
    names = ["Authorization", "Content-Type", "Accept", "X-Forwarded-For"]
    parameters = [{"name": name, "in": "header", "required": True} for name in names]
    client = serve({"parameters": parameters}, options={"headers": {"x-forwarded-for": "::1"}})
    assert sent(client).headers["X-Forwarded-For"] == "::1"
    assert capsys.readouterr().err == ""


def taking(media_type, **media):
    return {"requestBody": {"content": {media_type: media}}}


@pytest.mark.parametrize(
    ("path", "operation", "reason"),
    [
        ("/a{?b}", {}, "template that cannot be filled in"),
        ("/a/#env/{b}", {}, "template that cannot be filled in"),
        ("/a?q=name:{b}", {}, "template that cannot be filled in"),
        ("/a", {"servers": [{"url": "https://{tenant}.invalid"}]}, "variable with no default"),
        ("/a", {"servers": [{"url": "wss://a.invalid"}]}, "is not http"),
        ("/a", {"servers": [{"url": "http://["}]}, "cannot be read"),
        ("/a", {"schemes": ["wss"]}, "neither http nor https"),
        ("/a", taking("application/x-protobuf", schema=FIELDS), "cannot be written as"),
        ("/a", taking("multipart/mixed", schema={"type": "array"}), "parts with no names"),
        (
            "/a",
            taking("multipart/form-data", encoding={"a": {"headers": {"X": {"required": True}}}}),
            "needs a header, 'X'",
        ),
        (
            "/a?fixed=1",
            {"parameters": [{"in": "querystring", "content": {"application/json": {}}}]},
            "leaves no room",
        ),
    ],
)
def test_an_operation_that_cannot_be_sent_is_named(serve, capsys, path, operation, reason):
    assert serve(operation, path, servers=[{"url": "/"}]).tools() == []
    line = capsys.readouterr().err.splitlines()[0]
    assert f"Skipped POST {path}: " in line and reason in line


def test_many_skips_keep_their_reasons_in_few_lines(host, capsys):
    stray = {"parameters": [{"name": "p", "in": "path"}]}
    paths = {f"/a{number}": {"trace": {}, "get": stray} for number in range(500)}
    Server.from_openapi(document(paths), base_url=host.url)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 22
    assert "Skipped 480 more operations: its response would repeat" in lines[20]
    assert "'p' of GET /a0 and 499 more: the path has no place for it" in lines[21]


def test_a_bare_options_for_browsers_is_no_tool(connect, host, capsys):
    paths = {"/a": {"get": {}, "options": {"responses": {"200": {"description": "CORS"}}}}}
    tools = connect(Server.from_openapi(document(paths), base_url=host.url)).tools()
    assert [tool.name for tool in tools] == ["get_a"]
    assert "Left out 1 operations" in capsys.readouterr().err


def test_the_paths_that_azure_keeps_apart_are_served(connect, host):
    more = {"x-ms-paths": {"/a?comp=list": {"get": {"operationId": "listed"}}}}
    client = connect(Server.from_openapi({**document({}), **more}, base_url=host.url))
    client.call_tool("listed").raise_for_error()
    assert len(host.seen) == 1
