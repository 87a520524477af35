"""Documents, mounts and the Toolbox give lists that hosts accept, and calls find their way back."""

import json
import sys

import pytest

from mcpgreen import Client, Server, Toolbox, ToolError
from tests.client.toolbox.providers import check_tools
from tests.support import SERVERS, run, write

LONG = "list_" + "very_" * 12 + "long"
ARGUMENTS = {
    "ids[]": {"type": ["array", "null"], "items": {"type": "int"}},
    "email": {"type": "string", "pattern": "^(?!\\.).+@.+$"},
    "range": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]},
}
SCHEMA = {"type": "object", "properties": ARGUMENTS, "required": ["ids[]"]}
OLD_OUTPUT = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"heard": True},
}
OWN_NAMES = ["Mower Status", LONG, "a.b", "a_b"]


def odd_server(tools):
    return [
        sys.executable,
        str(SERVERS / "odd.py"),
        f"pages={json.dumps({'first': {'tools': tools}})}",
    ]


ODD = odd_server(
    [
        {"name": name, "description": "Does.", "inputSchema": SCHEMA, "outputSchema": OLD_OUTPUT}
        for name in OWN_NAMES
    ]
)


def check(*arguments):
    done = run("mcpgreen", "check", "--json", "--strict", *arguments)
    problems = [each["problem"] for each in json.loads(done.stdout)["findings"]]
    return [problem for problem in problems if not problem.startswith("Slow start")]


def assert_accepted(tools):
    """Hold names and schemas to the stand-in for the APIs, which shares no code with us."""
    check_tools([(name, schema, False) for name, schema in tools], is_openai=False)
    for _, schema in tools:
        assert schema["properties"]["ids"]["type"] == "array"
        assert "pattern" not in schema["properties"]["email"]


def last_call(result):
    params = result.structured_content["heard"][-1]["params"]
    return params["name"], params["arguments"]


@pytest.fixture
def odd(stack):
    return stack.enter_context(Client.stdio(ODD[0], ODD[1:]))


def test_a_gateway_fits_an_upstreams_tools_and_maps_calls_back(server, connect, odd):
    server.mount(odd, "garden__")
    client = connect(server)
    tools = client.tools()
    assert_accepted([(tool.name, tool.input_schema) for tool in tools])
    assert (tools[0].name, tools[3].name) == ("garden__Mower_Status", "garden__a_b")
    assert tools[0].output_schema == {"type": "object", "properties": {"heard": {}}}
    for own, tool in zip(OWN_NAMES, tools):
        assert last_call(client.call_tool(tool.name, {"ids": [1]})) == (own, {"ids[]": [1]})


def test_middleware_cannot_be_passed_by_another_spelling(server, connect, odd):
    @server.middleware
    def guard(call, next):
        if call.name == "Mower_Status" or call.arguments.get("ids[]") == [13]:
            raise ToolError("Refused.")
        return next(call)

    server.mount(odd)
    client = connect(server)
    for name in ("ids", "ids[]"):
        assert client.call_tool("a_b", {name: [13]}).text == "Refused."
    assert "the same argument" in client.call_tool("a_b", {"ids": [13], "ids[]": [1]}).text
    assert client.call_tool("Mower_Status").text == "Refused."
    with pytest.raises(Exception, match="Unknown tool"):
        client.call_tool("Mower Status")
    assert last_call(client.call_tool("not listed", {"a": 1})) == ("not listed", {"a": 1})


def test_no_call_goes_unmapped_to_a_server_that_has_never_listed(server, connect, stack):
    command = odd_server("no list")
    upstream = stack.enter_context(Client.stdio(command[0], command[1:]))
    server.mount(upstream)
    assert "is unavailable" in connect(server).call_tool("purge", {"ids": [1]}).text
    heard = upstream.call_tool("heard").structured_content["heard"]
    assert "purge" not in json.dumps(heard)


def test_a_name_in_another_alphabet_stays_in_the_description(server, connect, stack, capfd):
    command = odd_server([{"name": "删除用户", "description": "Does."}])
    upstream = stack.enter_context(Client.stdio(command[0], command[1:]))
    server.mount(upstream)
    (tool,) = connect(server).tools()
    (offered,) = Toolbox(upstream, "anthropic").definitions()
    assert tool.description == offered["description"] == "删除用户: Does."
    assert tool.name.strip("_") and f"is {tool.name}" in capfd.readouterr().err


def test_what_the_official_sdks_write_crosses_a_gateway_unchanged(server, connect, stack):
    usual = {
        "type": "object",
        "$defs": {"Free": {"type": "object"}},
        "properties": {"a": {"anyOf": [{"$ref": "#/$defs/Free"}, {"type": "null"}]}},
    }
    command = odd_server([{"name": "usual", "inputSchema": usual}])
    server.mount(stack.enter_context(Client.stdio(command[0], command[1:])))
    assert connect(server).tools()[0].input_schema == usual


@pytest.mark.parametrize("prefix", ["shop_", "p" * 60])
def test_a_users_own_names_and_schemas_go_out_unchanged(server, connect, prefix):
    shop = Server("shop")
    schema = {"type": "object", "properties": {"ids[]": {"type": ["array", "null"]}}}
    shop.tool(name="a.b", input_schema=schema)(lambda **given: given)
    shop.tool(name="x" * 62)(lambda: "reached")
    server.mount(shop, prefix)
    client = connect(server)
    own, long = client.tools()
    assert (own.name, own.input_schema) == (f"{prefix}a.b", schema)
    # The join of a prefix and a name is ours.
    assert (len(long.name), client.call_tool(long.name).text) == (64, "reached")
    with pytest.raises(Exception, match="Unknown tool"):
        client.call_tool(prefix + "x" * 62)


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
def test_a_toolbox_fits_them_and_maps_calls_back(odd, api):
    toolbox = Toolbox(odd, api)
    tools = toolbox.definitions()
    assert_accepted(
        [(each["name"], each.get("input_schema") or each["parameters"]) for each in tools]
    )
    for own, tool in zip(OWN_NAMES, tools):
        kind = "tool_use" if api == "anthropic" else "function_call"
        given = {"input": {"ids": [1]}, "arguments": '{"ids": [1]}'}
        toolbox.run([{"type": kind, "id": "1", "call_id": "1", "name": tool["name"], **given}])
        called = odd.call_tool("a_b").structured_content["heard"][-2]["params"]
        assert (called["name"], called["arguments"]) == (own, {"ids[]": [1]})


def document():
    parameters = [{"name": k, "in": "query", "schema": v} for k, v in ARGUMENTS.items()]
    paths = {
        f"/{number}": {"get": {"operationId": name, "parameters": parameters}}
        for number, name in enumerate(OWN_NAMES)
    }
    return {"openapi": "3.1.0", "paths": paths}


def echo(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}".encode()]


def test_a_documents_operations_are_fitted_and_mapped_back(connect):
    client = connect(Server.from_openapi(document(), app=echo))
    tools = client.tools()
    assert_accepted([(tool.name, tool.input_schema) for tool in tools])
    assert (tools[0].name, tools[3].name) == ("Mower_Status", "a_b")
    for number, tool in enumerate(tools):
        assert client.call_tool(tool.name, {"ids": [1]}).text == f"/{number}?ids%5B%5D=1"


@pytest.mark.parametrize(("option", "count"), [("only", 2), ("exclude", 2)])
def test_a_pattern_matches_an_operation_as_the_document_names_it(connect, option, count):
    server = Server.from_openapi(document(), app=echo, **{option: ["a.b", "*_long"]})
    assert len(connect(server).tools()) == count


def test_check_names_what_a_gateway_and_a_document_mend(tmp_path):
    old = {**OLD_OUTPUT, "properties": {**ARGUMENTS, "ids[]": {"type": ["array", "null"]}}}
    tool = {"name": LONG, "description": "Does.", "inputSchema": old, "outputSchema": OLD_OUTPUT}
    found = " ".join(check("--", *odd_server([tool])))
    for words in (LONG, "argument 'ids[]'", "list of types", "the pattern", "list as its items"):
        assert words in found
    assert "an older draft" in found and "true or false" in found

    config = {"mcpServers": {"my.garden": {"command": ODD[0], "args": ODD[1:]}}}
    assert check("--mount-config", write(tmp_path / "mcp.json", json.dumps(config))) == []
    path = write(tmp_path / "api.json", json.dumps(document()))
    assert check("--openapi", path, "--base-url", "http://127.0.0.1:9") == []
