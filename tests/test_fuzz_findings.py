"""Inputs of the kinds that scripts/fuzz looks for, each of which once caused a fault."""

import gc
import json
import socket
import sys
import weakref
from decimal import Decimal

import pytest

from mcpgreen import Client, ConfigError, ConnectionFailed, Context, ProtocolError, Server
from mcpgreen.protocol.codec import BOM
from mcpgreen.protocol.framing import OVERSIZE, LineSplitter
from mcpgreen.protocol.uris import normal_form
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.forms import Form
from mcpgreen.schema.arguments.signature import BadArguments, Signature
from mcpgreen.schema.validation.validator import check_schema
from tests.support import (
    PATIENCE,
    SERVERS,
    STATELESS,
    eventually,
    run,
    run_python,
    write,
)
from tests.support.web import JSON, Browser, Site, plain_server, scripted_site
from tests.support.wire import code, text

# orjson reads this, but before Python 3.12 `str` and `json` cannot follow it.
DEEP = "[" * 1000 + "]" * 1000
ODD = [sys.executable, SERVERS / "odd.py"]


def nested(depth, key=None):
    value = {}
    for _ in range(depth):
        value = [value] if key is None else {key: value}
    return value


def frame(**members):
    """Write a message, with DEEP in place of "$DEEP"."""
    written = json.dumps({"jsonrpc": "2.0", **members})
    return written.replace('"$DEEP"', DEEP).replace('"$ID"', "$ID")


def answering(**results):
    """Serve the stateless era, with a result for each method, by the last word of its name."""
    capabilities = {"tools": {}, "resources": {}}
    results["discover"] = {"supportedVersions": [STATELESS], "capabilities": capabilities}

    def respond(request):
        result = results.get(request.message["method"].rpartition("/")[2], {})
        return 200, JSON, frame(id=request.message["id"], result=result).encode()

    return scripted_site(respond)


def mcpgreen(*arguments):
    return run(sys.executable, "-m", "mcpgreen", *arguments)


def test_a_line_is_the_same_however_it_is_cut():
    splitter = LineSplitter(4)
    assert splitter.feed(b"a") + splitter.feed(BOM + b"bc\n") == [OVERSIZE]


def test_a_uri_with_half_a_character_has_one_normal_form():
    assert normal_form("a://b/\udc8e/~") == normal_form("a://b/\udc8e/%7E")


def test_a_long_text_that_is_nearly_a_decimal_is_refused_quickly():
    def pay(amount: Decimal): ...

    with pytest.raises(BadArguments):
        Signature(pay, Context).bind({"amount": "1" * 500_000 + "x"})


def test_references_that_multiply_are_followed_once():
    schema = {"anyOf": [{"$ref": "#"} for _ in range(30)] + [{"type": "integer"}]}
    assert coerce("7", schema, schema) == 7


def test_a_deeply_nested_answer_does_not_fit_a_form():
    with pytest.raises(ValueError, match=r"nested too deeply|Invalid field"):
        Form({"n": int}).read({"n": nested(1000)})


@pytest.mark.parametrize(
    "part",
    [
        nested(240, "items"),
        {"$schema": 1},
        {"$ref": "#/x", "x": {"properties": 1}},
        {"$ref": "#/x", "x": {"allOf": 1}},
    ],
)
def test_a_schema_that_cannot_be_checked_raises_value_error(part):
    with pytest.raises(ValueError, match=r"[sS]chema"):
        check_schema({**part, "type": "object"}, "The schema")


def test_a_deeply_nested_version_is_no_internal_error(wire):
    meta = {"io.modelcontextprotocol/protocolVersion": "$DEEP"}
    wire.write(frame(id="deep", method="tools/list", params={"_meta": meta}).encode() + b"\n")
    assert code(wire.reply("deep")) == -32602


def test_a_deeply_nested_argument_of_a_command_or_an_operation_is_refused(serve):
    wire = serve("""
        import argparse
        parser = argparse.ArgumentParser("command")
        parser.add_argument("--a")
        server.expose_cli(parser, main=print)
        parameter = {"name": "a", "in": "query", "style": "deepObject", "schema": {}}
        paths = {"/": {"get": {"operationId": "operation", "parameters": [parameter]}}}
        server.expose_openapi({"openapi": "3", "paths": paths}, app=print)
    """)
    for name in ("command", "operation"):
        params = {"name": name, "arguments": {"a": "$DEEP"}}
        deep = '{"a":' * 1000 + "1" + "}" * 1000
        line = frame(id=name, method="tools/call", params=params).replace(DEEP, deep)
        wire.write(line.encode() + b"\n")
        assert "argument" in text(wire.reply(name))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source = "from mcpgreen import Server\nserver = Server('s')"
    with Site.serve(write(tmp_path_factory.mktemp("site") / "empty.py", source)) as site:
        yield site


@pytest.mark.parametrize(
    ("method", "rest", "status"),
    [
        ("OPTIONS", "Access-Control-Request-Headers: a\r b\r\n\r\n", 400),
        ("POST", "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n\r\n", 400),
        ("OPTIONS", "Transfer-Encoding: chunked\r\n\r\n\r\n", 204),
    ],
)
def test_a_malformed_request_gets_one_answer_and_no_traceback(site, method, rest, status):
    with socket.create_connection(("127.0.0.1", site.port), PATIENCE) as connection:
        connection.sendall(f"{method} /mcp HTTP/1.1\r\nHost: localhost\r\n{rest}".encode())
        with connection.makefile("rb") as answers:
            assert [int(each[:3]) for each in answers.read().split(b"HTTP/1.1 ")[1:]] == [status]
    assert "Traceback" not in site.stderr


def test_a_host_with_stray_brackets_is_challenged_like_any_other(server, stack):
    options = {"authorization_servers": ["https://id.own.test"], "allowed_hosts": ["*.own.test"]}
    app, started = server.wsgi_app(verify_token=str, **options), []
    stack.callback(app.close)
    environ = {"REQUEST_METHOD": "POST", "HTTP_HOST": "[].own.test", "PATH_INFO": "/mcp"}
    app(environ, lambda status, headers: started.extend([status, dict(headers)]))
    assert started[0] == "401 Unauthorized"
    assert "http://[].own.test/" in started[1]["WWW-Authenticate"]


def test_progress_and_notifications_of_any_shape_reach_no_callback_as_a_fault(stack, caplog):
    client, reports = stack.enter_context(Client.stdio(ODD[0], ODD[1:])), []
    progress = [("2", 10**400, {}), ([], float("nan"), "m")]
    lines = [
        *(
            frame(
                method="notifications/progress",
                params={"progressToken": "$ID", "progress": done, "total": total, "message": words},
            )
            for done, total, words in progress
        ),
        frame(method="notifications/message", params={"level": "error", "data": "$DEEP"}),
        frame(method="notifications/resources/updated", params={"uri": "$DEEP"}),
        frame(id="$DEEP", result={}),
        frame(id="$ID", result={"resultType": "$DEEP"}),
    ]
    with pytest.raises(ProtocolError, match="resultType"):
        client.call_tool(
            "say", {"lines": lines}, timeout=PATIENCE, on_progress=lambda *r: reports.append(r)
        )
    assert reports == [(2, None, None), (0, None, "m")]
    assert "RecursionError" not in caplog.text


def test_what_is_too_deep_to_encode_is_neither_cached_nor_sent_back():
    read = {"contents": [], "ttlMs": 60_000, "more": "$DEEP"}
    call = {"resultType": "input_required", "requestState": "$DEEP"}
    with answering(read=read, call=call) as site, Client.http(site.url) as client:
        assert client.read_resource("a://b").contents == []
        with pytest.raises(ProtocolError, match="requestState"):
            client.call_tool("t")


def test_a_patched_client_is_told_of_a_broken_connection():
    def respond(request):
        return None if request.message.get("method") == "tools/call" else plain_server(request)

    source = """
        import sys
        from mcpgreen import Client, MCPError
        try:
            Client.http(sys.argv[1], timeout=10).call_tool("t")
        except MCPError as error:
            print(type(error).__name__)
    """
    with scripted_site(respond) as site:
        assert run_python(source, site.url, patched=True).stdout == "ConnectionFailed\n"


def test_a_client_that_was_refused_its_stream_is_freed():
    def fail(url):
        with pytest.raises(ConnectionFailed):
            (client := Client.sse(url)).connect()
        return weakref.ref(client)

    with scripted_site(lambda request: (405, {}, b"")) as site:
        client = fail(site.url)
        assert eventually(lambda: gc.collect() >= 0 and client() is None, 5)


def test_a_malformed_url_does_not_show_its_password():
    with pytest.raises(ValueError, match="malformed") as caught:
        Client.http("https://me:hunter2\u2100@example.test/")
    assert "hunter2" not in str(caught.value)


def test_the_commands_survive_a_wrong_schema_and_a_deep_result():
    fields = {"a": {"type": 1.5}, "b": {"type": "object", "properties": []}}
    listed = {"tools": [{"name": "t", "inputSchema": {"properties": fields}}], "nextCursor": None}
    with answering(list=listed, call={"structuredContent": "$DEEP"}) as site:
        done = mcpgreen("call", site.url, "t", "a=1", 'b={"c": 1}')
    assert "nested too deeply" in done.stderr or done.stdout.startswith("[")
    assert "Traceback" not in done.stderr


def test_a_question_that_cannot_be_shown_is_not_accepted():
    source = """
        from mcpgreen import ElicitRequest
        from mcpgreen.cli.subcommands.terminal import Terminal
        for field in ({"oneOf": ["a"]}, {"type": 1.5}):
            form = {"message": "m", "requestedSchema": {"properties": {"a": field}}}
            print(Terminal()._ask_form(ElicitRequest.wrap(form)).action)
        for url in ("http://[", "http://a..b/"):
            print(Terminal()._ask_url(ElicitRequest.wrap({"message": "m", "url": url})).action)
    """
    assert run_python(source).stdout.split() == ["cancel", "cancel", "decline", "decline"]


class Application:
    """Answers as told, and keeps the last request."""

    def __init__(self, status="200 OK", kind="text/plain", body=b"words"):
        self.answer = status, kind, body

    def __call__(self, environ, start_response):
        self.environ = environ
        start_response(self.answer[0], [("Content-Type", self.answer[1])])
        return [self.answer[2]]


@pytest.fixture
def api(connect):
    def make(paths, app):
        server = Server.from_openapi({"openapi": "3", "paths": paths}, app=app, allow_writes=True)
        return connect(server, raise_errors=True)

    return make


@pytest.mark.parametrize(
    ("status", "kind", "body", "words"),
    [
        ("404 No", "image/html", b"x", "404 Not Found"),
        ("200 OK", "text/plain; charset=a\0", b"words", "words"),
        ("200 OK", "text/plain; charset=idna", b"words", "words"),
        ("200 OK", "text/plain; charset*=\0''a", b"words", "words"),
        ("400 No", "application/json", DEEP.encode(), "400"),
    ],
    ids=range(5),
)
def test_an_api_may_answer_with_any_content_type(api, status, kind, body, words):
    client = api({"/": {"get": {}}}, Application(status, kind, body))
    assert words in client.call_tool("get").text


def test_a_documents_own_text_cannot_break_a_request(api, capsys):
    body = {"requestBody": {"content": {"text/plain\r\nA: b": {}}}}
    client = api(
        {"/\ud800?q=a \xe9": {"get": {"operationId": "t"}, "put": body}}, app := Application()
    )
    assert [tool.name for tool in client.tools()] == ["t"]
    assert client.call_tool("t").text == "words"
    assert app.environ["QUERY_STRING"] == "q=a%20%C3%A9"
    assert "its media type" in capsys.readouterr().err


def test_a_file_is_refused_inside_a_body_that_is_no_form(api):
    schema = {"properties": {"file": {"format": "binary"}}}
    put = {"requestBody": {"content": {"text/plain": {"schema": schema}}}}
    result = api({"/": {"put": put}}, Application()).call_tool("put", {"body": {"file": "x"}})
    assert "only a form" in result.text


def test_a_long_argument_is_compared_with_other_paths_quickly(api):
    paths = {"/{id}": {"get": {"operationId": "t"}}, "/{a}-{b}-{c}-{d}.csv": {"get": {}}}
    client = api(paths, Application())
    assert client.call_tool("t", {"id": "-" * 20_000}).text == "words"
    assert "another operation" in client.call_tool("t", {"id": "1-2-3-4.csv"}).text


def test_capabilities_nested_just_as_deeply_as_can_be_written():
    with Site.serve(SERVERS / "kitchen.py") as site:
        for depth in range(244, 260):
            declared = {"elicitation": nested(depth)}
            hello = {"protocolVersion": "2025-11-25", "capabilities": declared}
            body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
            assert Browser(site).http("POST", body).headers["Mcp-Session-Id"]


@pytest.mark.parametrize("url", ["//[", "////["])
def test_a_server_url_with_a_stray_bracket_is_no_crash(url):
    document = {"openapi": "3", "servers": [{"url": url}], "paths": {}}
    with pytest.raises(ConfigError):
        Server.from_openapi(document)


ALIASES = "".join(f"\n  - &a{n + 1} [{f'*a{n}, ' * 10}]" for n in range(12))


@pytest.mark.parametrize(
    "value",
    [
        "!!bool 7",
        "!!timestamp x",
        "!!int ''",
        "[" * 200_000,
        "\n  - &a0 x" + ALIASES,
        f"&a [{'*a, ' * 12}]",
    ],
    ids=range(6),
)
def test_yaml_that_is_no_json_data_is_refused(tmp_path, value):
    path = write(tmp_path / "api.yaml", f"openapi: '3'\nx: {value}")
    with pytest.raises(ConfigError, match=r"api\.yaml"):
        Server.from_openapi(path, app=Application())


def test_very_deep_arrays_can_be_told_apart(serve):
    wire = serve("""
        schema = {"type": "object", "properties": {"tags": {"uniqueItems": True}}}
        server.tool(lambda tags: len(tags), name="t", input_schema=schema)
    """)
    assert not wire.call("t", tags=[nested(30), nested(31)])["result"].get("isError")
    assert wire.call("t", tags=[nested(30), nested(30)])["result"]["isError"]


def test_a_document_with_very_deep_arrays_is_refused_at_the_start():
    document = {"openapi": "3", "paths": {}, "x-deep": nested(30)}
    with pytest.raises(ConfigError, match="nested too deeply"):
        Server.from_openapi(document)


def test_a_response_with_very_deep_arrays_stays_text(server, connect):
    from werkzeug.wrappers import Response

    server.tool(lambda: Response(json.dumps(nested(30)), mimetype="application/json"), name="t")
    assert connect(server).call_tool("t").text == json.dumps(nested(30))
