import contextvars
import datetime
import enum
import functools
import json
import pathlib
import threading
import uuid
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal

import pytest

from mcpgreen import (
    Context,
    Image,
    ResourceNotFound,
    RpcError,
    Settings,
    Text,
    Tool,
    ToolError,
    ToolResult,
    current_context,
)
from tests.support import HANDSHAKE, STATELESS, VERSIONS
from tests.support.wire import code, text


@dataclass
class Price:
    amount: Decimal
    currency: str = "EUR"


class Colour(enum.Enum):
    RED = "red"


def plain():
    return "plain"


def test_each_way_of_registering_returns_the_function_unchanged(server):
    class Greeter:
        def __call__(self, who: str):
            """Greet."""

        def wave(self): ...

    assert server.tool(plain) is plain
    assert server.tool(name="second")(plain) is plain
    assert server.tool(plain, name="third") is plain
    assert server.prompt(plain) is plain
    assert server.resource("a://one")(plain) is plain
    assert server.resource(plain, uri="a://two") is plain
    assert server.resource("a://three", plain) is plain
    server.tool(Greeter())
    server.tool(Greeter().wave)
    assert list(server.tools) == ["plain", "second", "third", "Greeter", "wave"]
    assert server.tools["Greeter"].description == "Greet."


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": ""}, "empty"),
        ({"name": "a b"}, "cannot name a tool"),
        ({"name": "a\n"}, "cannot name a tool"),
        ({"name": "é"}, "cannot name a tool"),
        ({"name": "a" * 129}, "cannot name a tool"),
        ({"name": "taken"}, "already registered"),
        ({"input_schema": {"type": "string"}}, '"type": "object"'),
        ({"input_schema": {"type": "object", "required": 3}}, "not a valid schema"),
        ({"input_schema": json.loads('{"type":"object","not":' * 20 + "3" + "}" * 20)}, "at not"),
        ({"output_schema": {"type": "object", "$ref": "http://127.0.0.1/s"}}, "never fetched"),
        ({"input_schema": {"type": "object", "$ref": "#/$defs/gone"}}, "not in it"),
        ({"input_schema": {"type": "object", "$schema": "urn:mine"}}, "dialect"),
        ({"icons": [{"theme": "dark"}]}, "src"),
        ({"icons": [{"src": "https://example.com/i", "theme": "blue"}]}, "theme"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_a_bad_registration_raises_where_it_is_made(server, options, words):
    server.tool(plain, name="taken")
    server.tool(plain, name="A-z_0.9".ljust(128, "x"))
    with pytest.raises(ValueError, match=words):
        server.tool(plain, **options)


def test_async_functions_are_refused_with_the_reason(server):
    async def fetch(): ...

    async def stream():
        yield

    for register in (server.tool, server.prompt, server.middleware, server.lifespan):
        for function in (fetch, stream, functools.partial(fetch)):
            with pytest.raises(TypeError, match=r"async def.*no event loop"):
                register(function)


@pytest.mark.parametrize(
    "options", [{"page_size": 0}, {"ping_interval": -1}, {"protocol_versions": ["1"]}]
)
def test_bad_settings_name_the_field(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Settings(**options)


@pytest.mark.parametrize("version", VERSIONS)
def test_bad_arguments_take_the_form_of_their_revision(kitchen, version):
    wire = kitchen(version=version)
    assert code(wire.call("no_such_tool")) == -32602
    assert code(wire.ask("tools/call", name="add", arguments=[1])) == -32602
    for tool, arguments, words in [
        ("add", {}, "Missing argument 'a': expected integer."),
        ("add", {"a": "x"}, "Invalid argument 'a': expected integer, got \"x\"."),
        ("fill", {"size": 1, "szie": 1}, "Unknown argument 'szie'. Did you mean 'size'?"),
    ]:
        reply = wire.call(tool, **arguments)
        if version >= HANDSHAKE:
            assert (reply["result"]["isError"], text(reply)) == (True, words)
        else:
            assert reply["error"] == {"code": -32602, "message": words}


ID = uuid.UUID(int=1)


@pytest.mark.parametrize(
    ("value", "said", "structured"),
    [
        ("", "", None),
        ({"a": [1]}, '{"a":[1]}', {"a": [1]}),
        ({}, "{}", {}),
        (Price(Decimal("1.10")), '{"amount":"1.10","currency":"EUR"}', ...),
        (namedtuple("Pair", "a b")(1, 2), '{"a":1,"b":2}', ...),
        (3, "3", None),
        (2.5, "2.5", None),
        (True, "true", None),
        (None, "null", None),
        ([], "[]", None),
        (["a", "b"], '["a","b"]', None),
        ({3, 1}, "[1,3]", None),
        ((n for n in (1, 2**70)), f"[1,{2**70}]", None),
        (Decimal("1.10"), "1.10", None),
        (datetime.date(2026, 1, 31), "2026-01-31", None),
        (datetime.time(9, 30), "09:30:00", None),
        (datetime.datetime(2026, 1, 31, 9), "2026-01-31T09:00:00", None),
        (ID, str(ID), None),
        (pathlib.Path("/a/b"), "/a/b", None),
        (Colour.RED, "red", None),
        ([Colour.RED, ID, b"hi"], f'["red","{ID}","aGk="]', None),
        ({1: "a", Colour.RED: "b"}, '{"1":"a","red":"b"}', ...),
    ],
)
def test_the_table_of_returns(server, connect, value, said, structured):
    server.tool(lambda: value, name="give")
    result = connect(server).call_tool("give")
    assert result.content == [Text(said)]
    if structured is ...:
        structured = json.loads(said)
    assert result.structured_content == structured


def test_blocks_bytes_and_whole_results(server, connect):
    whole = ToolResult("no", structured_content={"at": Decimal(1)}, is_error=True, meta={"k": 1})
    server.tool(lambda: b"\0", name="bytes")
    server.tool(lambda: Image(b"i"), name="one")
    server.tool(lambda: ["a", Image(b"i")], name="mix")
    server.tool(lambda: whole, name="whole")
    client = connect(server, HANDSHAKE)
    assert client.call_tool("bytes").content[0].resource.blob == b"\0"
    assert client.call_tool("one").content == [Image(b"i")]
    assert client.call_tool("mix").content == [Text("a"), Image(b"i")]
    assert client.call_tool("whole").raw == {**whole.raw, "structuredContent": {"at": "1"}}


@pytest.mark.parametrize("version", [HANDSHAKE, STATELESS])
def test_the_table_of_errors(server, connect, version):
    errors = {
        "tool": ToolError("Try later."),
        "rpc": RpcError(42, "Mine.", {"at": Decimal(1)}),
        "missing": ResourceNotFound("a://b"),
        "bug": ValueError("hunter2"),
        "exit": SystemExit("hunter2"),
        "interrupt": KeyboardInterrupt("hunter2"),
        "unsendable": RpcError(1, "Mine.", object()),
    }
    seen = []
    server.on_error(seen.append)

    @server.tool
    @server.prompt
    def fail(kind: str):
        raise errors[kind]

    client = connect(server, version)
    with pytest.raises(ToolError, match=r"^Try later\.$"):
        client.call_tool("fail", {"kind": "tool"}).raise_for_error()
    with pytest.raises(RpcError) as caught:
        client.call_tool("fail", {"kind": "rpc"})
    assert caught.value.args == (42, "Mine.", {"at": "1"})
    with pytest.raises(RpcError) as caught:
        client.call_tool("fail", {"kind": "missing"})
    assert caught.value.code == (-32602 if version == STATELESS else -32002)
    assert seen == []
    for kind in ("bug", "exit", "interrupt", "unsendable"):
        result = client.call_tool("fail", {"kind": kind})
        assert result.is_error
        assert result.text.startswith("Internal error (reference")
        with pytest.raises(RpcError, match=r"^Internal error \(reference \w+\)\. \(code -32603\)$"):
            client.get_prompt("fail", {"kind": kind})
    assert seen[0] is errors["bug"]


def test_an_object_return_type_is_an_output_schema_that_is_enforced(server, connect):
    @server.tool
    def price(kind: str) -> Price:
        return {"good": Price(Decimal(1)), "bad": Price(1, ["hunter2"]), "text": "1"}[kind]

    client = connect(server)
    assert client.tools()[0].output_schema == {
        "type": "object",
        "properties": {"amount": {"type": "string"}, "currency": {"type": "string"}},
        "required": ["amount", "currency"],
    }
    assert not client.call_tool("price", {"kind": "good"}).is_error
    assert client.call_tool("price", {"kind": "text"}).is_error
    bad = client.call_tool("price", {"kind": "bad"})
    assert bad.is_error
    assert "'currency': expected string" in bad.text
    assert "hunter2" not in bad.text


def test_an_explicit_schema_goes_out_unchanged_and_is_enforced(server, connect):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"n": {"$ref": "#/definitions/small"}, "day": {"type": "string"}},
        "definitions": {"small": {"type": "integer", "maximum": 5}},
    }

    @server.tool(input_schema=schema)
    def take(day: datetime.date, **rest):
        """Take.

        Args:
            day: Not merged in.
        """
        return [day.year, rest]

    client = connect(server)
    assert client.tools()[0].input_schema == schema
    assert client.call_tool("take", {"n": "3", "day": "2026-01-01"}).text == '[2026,{"n":3}]'
    assert "maximum 5" in client.call_tool("take", {"n": 6, "day": "2026-01-01"}).text


def test_middleware_wraps_each_kind_of_call_on_its_own_stack(server, connect):
    seen = []

    @server.middleware
    def outer(call, proceed):
        seen.append((call.method, call.name, dict(call.arguments), threading.get_ident()))
        assert call.context == current_context()
        try:
            return proceed()
        except KeyError:
            return "caught"

    @server.middleware
    def inner(call, proceed):
        if call.arguments.get("word") == "stop":
            raise ToolError("Refused.")
        if call.method == "tools/call":
            call.arguments["word"] += "!"
            return proceed().text.upper()
        return proceed()

    @server.tool
    @server.prompt(complete={"word": ["hi"]})
    @server.resource("say://{word}")
    def say(word: str):
        assert seen[-1][3] == threading.get_ident()
        return {"hi": word, "hi!": word}[word]

    client = connect(server)
    assert client.call_tool("say", {"word": "hi"}).text == "HI!"
    assert client.read_resource("say://hi").text == "hi"
    assert client.get_prompt("say", {"word": "hi"}).messages[0].text == "hi"
    assert client.complete("say", "word", "h").values == ["hi"]
    assert [entry[:3] for entry in seen] == [
        ("tools/call", "say", {"word": "hi"}),
        ("resources/read", "say://hi", {"word": "hi"}),
        ("prompts/get", "say", {"word": "hi"}),
        ("completion/complete", "say", {"word": "h"}),
    ]
    assert client.call_tool("say", {"word": "other"}).text == "caught"
    assert client.call_tool("say", {"word": "stop"}).is_error


def test_lifespan_state_and_a_context_for_each_call(server, connect):
    variable, events = contextvars.ContextVar("variable"), []

    @server.lifespan
    def lifespan():
        variable.set("from the lifespan")
        yield {"pool": 3}
        events.append("closed")

    @server.tool
    def look(ctx: Context):
        seen = variable.get()
        variable.set("from a call")
        return [seen, ctx.state]

    client = connect(server)
    for _ in range(3):
        assert client.call_tool("look").text == '["from the lifespan",{"pool":3}]'
    client.close()
    assert events == ["closed"]
    with pytest.raises(LookupError, match="outside"):
        current_context()


def test_a_catalog_is_a_mapping(server):
    server.tools["plain"] = first = Tool.from_function(plain)
    server.tools["plain"] = second = Tool.from_function(plain, title="Again")
    assert dict(server.tools) == {"plain": second} != {"plain": first}
    with pytest.raises(ValueError, match="cannot be filed"):
        server.tools["other"] = second
    with pytest.raises(TypeError, match=r"Tool\.from_function"):
        server.tools["plain"] = plain
    del server.tools["plain"]
    assert not server.tools
