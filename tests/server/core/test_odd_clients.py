"""What real clients send, and what they need back. Those over HTTP are in tests/server/http/."""

import json
import queue
import sys
from typing import Annotated, Optional

import pytest

from mcpgreen import (
    Context,
    ElicitAnswer,
    Entry,
    Extension,
    Field,
    Question,
    Resource,
    RpcError,
    Server,
    Source,
    Tool,
    ToolError,
    ToolResult,
)
from tests.support import ERAS, HANDSHAKE, PATIENCE, STATELESS, VERSIONS, run, run_python, write
from tests.support.wire import code, hello, text

EACH_ERA = pytest.mark.parametrize("version", ERAS)


def is_found(client, uri):
    try:
        return bool(client.read_resource(uri).contents)
    except RpcError as error:
        assert "not found" in error.message
        return False


# Other spellings of a URI. tests/peers/ has the same with mcp 1.


@pytest.mark.parametrize(
    ("listed", "asked"),
    [
        ("doc://x/café", "doc://x/caf%C3%A9"),
        ("doc://x/caf%c3%a9", "doc://x/café"),
        ("file:///my notes.txt", "file://localhost/my%20notes.txt"),
        ("file:/a", "file:///a"),
        ("doc://x/a%2fb?q=a b", "DOC://X/%61%2Fb?q=a%20b"),
        ("doc://x/100%", "doc://x/100%25"),
        ("doc://x/a/c", "doc://x/a/./b/../c"),
        ("https://Café.example:443", "https://xn--caf-dma.example/"),
        ("urn:a b", "URN:a%20b"),
    ],
)
def test_an_equivalent_uri_is_read_under_the_spelling_asked_for(server, connect, listed, asked):
    server.resource("doc://x/{+anything}", lambda anything: "template")
    server.resource(listed, lambda: "fixed")
    (part,) = connect(server).read_resource(asked).contents
    assert (part.uri, part.text) == (asked, "fixed")


@pytest.mark.parametrize(
    "asked", ["doc://Me@x/a%2Fb", "doc://Me@x/A/b", "doc://me@x/a/b", "doc://Me@x/a/b/", "%"]
)
def test_a_different_uri_is_not_found(server, connect, asked):
    server.resource("doc://Me@x/a/b", lambda: "fixed")
    assert not is_found(connect(server), asked)


def test_the_exact_spelling_wins(server, connect):
    (inner := Server("inner")).resource("user://ANN", lambda: "third")
    server.resource("user://ann", lambda: "first")
    server.resource("user://Ann", lambda: "second")
    server.mount(inner)
    client = connect(server)
    read = [client.read_resource(f"user://{name}").text for name in ("ann", "Ann", "ANN", "aNN")]
    assert read == ["first", "second", "third", "first"]


@EACH_ERA
@pytest.mark.parametrize("way", ["own", "provider", "source", "server", "client"])
def test_equivalent_uris_are_read_and_watched_wherever_they_come_from(
    server, connect, version, way
):
    class Listed(Source):
        kinds = ("resources",)

        def entries(self, kind, ctx):
            return [Entry({"name": "café", "uri": "doc://x/café"}, lambda call: call.name)]

    owner = Server("inner") if way in ("server", "client") else server
    owner.resource("Doc://Menú/del día/{dish}", lambda dish: dish)
    fixed = Resource.from_function(lambda: "doc://x/café", "doc://x/café")
    if way == "provider":
        owner.resources.provider(lambda ctx: [fixed])
    elif way == "source":
        owner.add_source(Listed())
    else:
        owner.resources.add(fixed)
    if owner is not server:
        server.mount(owner if way == "server" else connect(owner))
    client, heard = connect(server, version), queue.Queue()
    assert client.read_resource("doc://x/caf%C3%A9").text == "doc://x/café"
    assert client.read_resource("doc://men%C3%BA/del%20d%C3%ADa/A%2F%2541").text == "A/%41"
    client.subscribe("doc://x/caf%C3%A9", heard.put)
    owner.resource_updated("doc://x/café")
    assert heard.get(timeout=PATIENCE) == "doc://x/caf%C3%A9"


def test_another_spelling_ends_a_subscription(serve):
    wire = serve("""
        server.resource("doc://x/é", lambda: "")
        server.tool(lambda: server.resource_updated("doc://x/é"), name="touch")
    """)
    wire.ask("resources/subscribe", uri="doc://x/%C3%A9")
    wire.call("touch")
    wire.ask("resources/unsubscribe", uri="doc://x/%c3%a9")
    wire.call("touch")
    assert wire.heard("notifications/resources/updated") == [{"uri": "doc://x/%C3%A9"}]


@pytest.mark.parametrize("guard", ["middleware", "extension"])
@pytest.mark.parametrize("uri", ["doc://x/%61dmin", "doc://x/a/../admin", "DOC://X/%61dmin/7"])
def test_another_spelling_does_not_get_past_a_guard(server, connect, guard, uri):
    def check(uri, proceed):
        if uri.startswith("doc://x/admin"):
            raise ToolError("Not for you.")
        return proceed()

    class Guard(Extension):
        def wrap(self, request, proceed):
            return check(request.params.get("uri", ""), proceed)

    server.resource("doc://x/admin", lambda: "secret")
    server.resource("doc://x/admin/{page}", lambda page: "secret")
    if guard == "middleware":
        server.middleware(lambda call, proceed: check(call.name, proceed))
    else:
        server.add_extension(Guard())
    with pytest.raises(RpcError, match="Not for you"):
        connect(server).read_resource(uri)


def test_another_spelling_of_a_query_does_not_get_past_a_guard(server, connect):
    server.resource("doc://x{?raw}", lambda raw="": raw)
    server.middleware(lambda call, proceed: f"{call.name} gives {proceed().text}")
    assert connect(server).read_resource("doc://x?r%61w=1").text == "doc://x?raw=1 gives 1"


@EACH_ERA
def test_another_spelling_does_not_get_a_subscription_past_a_guard(serve, version):
    source = """
        GUARDED = ["doc://x/admin", "doc://x/admin/7", "user://root"]
        for uri in ("doc://x/admin", "doc://x/admin/{page}", "user://{page}", "doc://x/open"):
            server.resource(uri, lambda page="": "")

        def guard(request, proceed):
            if request.params.get("uri") in GUARDED:
                raise RpcError(-32602, "Not for you.")
            if wanted := request.params.get("notifications"):
                uris = wanted["resourceSubscriptions"]
                wanted["resourceSubscriptions"] = [uri for uri in uris if uri not in GUARDED]
            return proceed()

        @server.tool
        def touch():
            for uri in [*GUARDED, "doc://x/open"]:
                server.resource_updated(uri)

        server.add_extension(Extension(wrap=guard))
    """
    wire = serve(source, version=version)
    uris = ["doc://x/%61dmin", "DOC://X/admin/7", "doc://x/a/../admin/7", "user://ROOT"]
    uris.append("DOC://x/%6fpen")
    if version == STATELESS:
        wanted = {"resourceSubscriptions": uris}
        wire.request("subscriptions/listen", notifications=wanted)
        wire.incoming("notifications/subscriptions/acknowledged")
    else:
        for uri in uris:
            wire.ask("resources/subscribe", uri=uri)
    wire.call("touch")
    assert wire.incoming("notifications/resources/updated")["params"]["uri"] == uris[-1]


def test_the_exact_spelling_of_a_template_wins(server, connect):
    server.resource("doc://A/{x}", lambda x: "first")
    server.resource("doc://{+rest}", lambda rest: "any")
    server.resource("doc://a/{y}", lambda y: "second")
    client = connect(server)
    read = [client.read_resource(f"doc://{host}/1").text for host in ("A", "a", "%61")]
    assert read == ["first", "second", "first"]


# Templates with lists and empty values


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("a://x{/path*}", "a://x/b/c%2Fd", {"path": ["b", "c/d"]}),
        ("a://x{/path*}", "a://x", {"path": []}),
        ("a://x{/path*}", "a://xy", None),
        ("a://x{/path*}", "a://x/b/%2e%2e/c", None),
        ("a://x{/top,path*}/end", "a://x/1/2/3/end", {"top": "1", "path": ["2", "3"]}),
        ("a://x{?tags*,n}", "a://x?tags=a&n=1&tags=b%26", {"tags": ["a", "b&"], "n": "1"}),
        ("a://x{?tags*}", "a://x?tags=a&tags=..", None),
        ("a://x{?tags*}", "a://x", {}),
        ("a://x/{ids*}{.kinds*}", "a://x/1,2", {"ids": ["1", "2"], "kinds": []}),
        ("a://x/n{.kinds*}", "a://x/n.tar.gz", {"kinds": ["tar", "gz"]}),
        ("a://x/{name}/end", "a://x//end", {"name": ""}),
        ("a://x/{+path}{?q}", "a://x/?q=", {"path": "", "q": ""}),
    ],
)
def test_a_template_with_a_list_or_an_empty_value(server, connect, template, uri, values):
    server.resource(template, lambda **values: values)
    client = connect(server)
    assert (json.loads(client.read_resource(uri).text) if is_found(client, uri) else None) == values


def test_a_list_arrives_as_its_annotation_asks(server, connect):
    @server.resource("a://x{/path*}{?ids*}")
    def page(path: str, ids: Optional[list[int]] = None):
        return [path, ids]

    assert connect(server).read_resource("a://x/b/c?ids=1&ids=2").text == '["b/c",[1,2]]'
    with pytest.raises(ValueError, match=r"write \{\+path\}"):
        server.resource("b://{path*}", page)


def test_a_template_that_needs_an_empty_value_comes_last(server, connect):
    server.resource("a://x/{name}", lambda name: "name")
    server.resource("a://{+path}", lambda path: "path")
    client = connect(server)
    assert [client.read_resource(uri).text for uri in ("a://x/1", "a://x/")] == ["name", "path"]


# Patterns, multiples and references


def takes(server, connect, schema):
    """Return a function that says whether a tool with this schema runs for some arguments."""
    server.tool(lambda **given: "ran", name="take", input_schema={"type": "object", **schema})
    client = connect(server)

    def call(**arguments):
        said = client.call_tool("take", arguments).text
        assert said == "ran" or said.startswith(("Invalid argument", "Unknown argument")), said
        return said == "ran"

    return call


PATTERNS = [
    (r"^\p{L}+$", "Zoë", "Z0"),
    (r"^\p{L}+$", "Zoë", "Zoë\n"),
    (r"^\d+$", "١٢", "12\n"),
    (r"^\w+$", "é_1", "a b"),
    (r"^(a$|b$)", "b", "a\n"),
    (r"^[$]\$$", "$$", "$$\n"),
    (r"^[]$]+$", "]$", "]\n"),
    (r"(?m)^a$", "a\nb", "ab"),
    (r"(?i)^(?P<x>a)(?P=x)\Z", "aA", "ab"),
    (r"^\p{Lu}\w\d\b", "Éé١", "Éé١é"),
    (r"^[\p{Lu}\W]+\_\-$", "É ‿_-", "É__-"),
    (r"^(?<word>[\w-.]+)$", "é-.", "a/"),
    (r"^[^]\u{1F600}$", "\n😀", "😀"),
]


@pytest.mark.parametrize(("pattern", "good", "bad"), PATTERNS)
def test_a_pattern_holds_in_every_place(server, connect, pattern, good, bad):
    fits, names = {"type": "string", "pattern": pattern}, {"patternProperties": {pattern: {}}}
    fields = {
        "quick": fits,
        "column": {"type": "array", "items": fits},
        "slow": {"allOf": [fits]},
        "again": {"$ref": "#"},
        "older": {"$schema": "http://json-schema.org/draft-07/schema#", "$id": "urn:old", **fits},
        "closed": {**names, "additionalProperties": False},
        "typed": {"patternProperties": {pattern: {"type": "null"}}},
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    call = takes(server, connect, {"$schema": dialect, "properties": fields})
    for value, wanted in ((good, True), (bad, False)):
        assert call(quick=value) is call(slow=value) is call(column=[value] * 20) is wanted
        assert call(again={"quick": value}) is call(older=value) is wanted
        assert call(closed={value: 1}) is (not call(typed={value: 1})) is wanted


def test_a_final_newline_does_not_get_past_unevaluated_properties(server, connect):
    schema = {"patternProperties": {"^a$": {"type": "integer"}}, "unevaluatedProperties": False}
    call = takes(server, connect, schema)
    assert call(a=1)
    assert not call(**{"a\n": "text"})
    schema = {**schema, "type": "object", "patternProperties": {r"\p{L}": {}}}
    with pytest.raises(ValueError, match="Use additionalProperties"):
        Tool(dict, input_schema=schema)


def test_a_pattern_in_an_annotation(serve):
    wire = serve(r"""
        from typing import Annotated

        @server.tool
        def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]):
            return name
    """)
    assert text(wire.call("greet", name="Zoë")) == "Zoë"
    assert "satisfy pattern" in text(wire.call("greet", name="a\ud83d"))


def test_a_pattern_that_nothing_can_read_fails_only_the_calls_that_need_it(server, connect, capfd):
    @server.tool
    def greet(name: Annotated[str, Field(pattern="(")] = "you"):
        return name

    assert "greet() cannot be enforced. The pattern '(' is not valid" in capfd.readouterr().err
    client = connect(server)
    assert client.call_tool("greet").text == "you"
    assert client.call_tool("greet", {"name": "("}).is_error
    server.tool(
        lambda: 1, name="glob", input_schema={"type": "object", "example": {"pattern": "*"}}
    )


def test_without_the_extra_only_a_pattern_that_needs_it_is_reported():
    done = run_python(r"""
        import sys
        from typing import Annotated, TypedDict

        sys.modules["regress"] = None
        from mcpgreen import Client, Field, Question, Server

        server, Letters = Server("bare"), Annotated[str, Field(pattern=r"^\p{L}+$")]
        schema = {"type": "object", "patternProperties": {r"\p{L}": {}}}

        def takes(name: Letters): ...
        def gives() -> TypedDict("Named", {"name": Letters}): ...
        def digits(text: Annotated[str, Field(pattern=r"^\d+$")]): ...

        for register in (
            lambda: server.tool(takes),
            lambda: server.tool(gives),
            lambda: server.tool(digits, input_schema=schema),
            lambda: Question.elicit("Who?", {"name": Letters}),
        ):
            try:
                register()
            except ValueError as error:
                print(error, file=sys.stderr)
        server.tool(digits)
        with Client.in_process(server) as client:
            assert not client.call_tool("digits", {"text": "12"}).is_error
            assert client.call_tool("digits", {"text": "12\n"}).is_error
    """)
    assert ["mcpgreen[formats]" in line for line in done.stderr.splitlines()] == [True] * 4


def test_an_openapi_tool_describes_a_pattern_that_only_javascript_reads(connect):
    name = {"name": "name", "in": "query", "schema": {"type": "string", "pattern": r"^\p{L}+$"}}
    paths = {"/people": {"get": {"parameters": [name]}}}
    server = Server.from_openapi({"openapi": "3.1.0", "paths": paths}, app=lambda *request: [])
    # OpenAI and Vertex refuse the whole list for such a pattern.
    described = {"type": "string", "description": r'(pattern: "^\\p{L}+$")'}
    assert connect(server).tools()[0].input_schema["properties"]["name"] == described


@pytest.mark.parametrize(
    ("step", "good", "bad"),
    [(0.01, 19.99, 19.995), (0.1, 0.3, 0.1 + 0.2), (1 / 3, 1, 0.5), (0.3, 3 * 10**400, 10**400)],
    ids=range(4),
)
def test_multiples_are_decimal(server, connect, step, good, bad):
    call = takes(server, connect, {"properties": {"n": {"multipleOf": step}}})
    assert (call(n=good), call(n=bad)) == (True, False)


@pytest.mark.parametrize(
    "reference", ["urn:example:count", "parts/count", "#count", "parts/count#"]
)
def test_a_reference_to_a_bundled_part(server, connect, reference):
    count = {"$ref": "#/$defs/n", "$defs": {"n": {"type": "integer"}}}
    schema = {
        "$id": "urn:example:root" if "urn" in reference else "file:///bundled/root",
        "properties": {"n": {"$ref": reference}},
        "$defs": {
            "a": {"$id": "urn:example:count", **count},
            "b": {"$id": "file:///bundled/parts/count", **count},
            "c": {"$anchor": "count", "type": "integer"},
            "n": {"type": "string"},
        },
    }
    call = takes(server, connect, schema)
    assert (call(n=7), call(n="many")) == (True, False)


@pytest.mark.parametrize("reference", ["urn:example:other", "other.json", "#nowhere", "#/$defs/b"])
def test_a_reference_to_anything_else_is_refused(reference):
    schema = {"type": "object", "$ref": "#/parts/a", "parts": {"a": {"$ref": reference}}}
    with pytest.raises(ValueError, match=r"never fetched|not in it"):
        Tool(dict, input_schema=schema)


@pytest.mark.parametrize(("draft", "keyword"), [("04", "id"), ("07", "$id")])
def test_a_bundled_part_in_an_older_draft(server, connect, draft, keyword):
    schema = {
        "$schema": f"http://json-schema.org/draft-{draft}/schema#",
        "properties": {"n": {"$ref": "urn:example:price"}},
        "definitions": {"a": {keyword: "urn:example:price", "multipleOf": 0.01}},
    }
    call = takes(server, connect, schema)
    assert (call(n=19.99), call(n=19.995)) == (True, False)


# The formats of a form

ANSWERS = {
    "date-time": (
        ["2026-01-31T09:30:00Z", "2026-12-31t23:59:60.5+05:30", "2026-01-31T09:30"],
        ["banana", "2026-01-31", "2026-02-30T09:30:00Z", "2026-01-31T24:00:00Z", ""],
    ),
    "date": (["2028-02-29"], ["2026-02-29", "20260131", "2026-01-31\n"]),
    "email": (
        ["a.b+c@x-y.example", "é@bücher.example", "a@host"],
        ["@", "a@", "a b@x", "a@b@c", "a@" + "b" * 400],
    ),
    "uri": (["https://x.example/é?q#f", "urn:a:b"], ["banana", "/path", "https://x.example/a b"]),
}


@pytest.mark.parametrize("kind", ANSWERS)
def test_an_answer_must_have_its_format(server, connect, kind):
    field = {"type": "string", "format": kind}
    form = {"type": "object", "properties": {"a": field, "b": field}, "required": ["a"]}

    @server.tool
    def ask(ctx: Context, answer: str):
        return ctx.elicit(answer, form).content

    client = connect(server, on_elicit=lambda it: ElicitAnswer.accept({"a": it.message, "b": ""}))
    good, bad = ANSWERS[kind]
    for answer in good:
        assert client.call_tool("ask", {"answer": answer}).structured_content == {"a": answer}
    for answer in bad:
        assert f'format "{kind}"' in client.call_tool("ask", {"answer": answer}).text


def test_a_pattern_in_a_form():
    question = Question.elicit("Who?", {"name": Annotated[str, Field(pattern=r"^\p{L}+$")]})
    assert question.read({"action": "accept", "content": {"name": "Zoë"}}).accepted
    with pytest.raises(ToolError, match="pattern"):
        question.read({"action": "accept", "content": {"name": "Zoë\n"}})


# PHP writes an empty object as []

FOR_PHP = """
    @server.tool
    @server.prompt
    def count(filters: dict = {"a": 1}):
        return len(filters)

    @server.tool
    def ask(ctx: Context):
        return ctx.elicit("Sure?").action

    class Counts(Extension):
        def wrap(self, request, proceed):
            request.params.get("arguments", {}).keys()
            return proceed()

    server.tool(lambda: server.add_extension(Counts()), name="extend")
"""


@EACH_ERA
def test_an_empty_array_stands_for_empty_arguments(serve, version):
    wire = serve(FOR_PHP, version=version, opened=False).open(capabilities=[])
    assert wire.ask("prompts/get", name="count", arguments=[])["result"]["messages"]
    assert text(wire.ask("tools/call", name="count", arguments=[])) == "1"
    assert code(wire.ask("tools/call", name="count", arguments=[{}])) == -32602
    assert text(wire.call("count", filters=[])) == "0"
    assert "expected object" in text(wire.call("count", filters=[1]))
    wire.call("extend")
    assert text(wire.ask("tools/call", name="count", arguments=[])) == "1"


def test_an_empty_array_stands_for_empty_params_capabilities_and_results(serve):
    wire = serve(FOR_PHP, opened=False)
    wire.ask("initialize", **hello(capabilities={"elicitation": []}))
    wire.send({"jsonrpc": "2.0", "method": "notifications/initialized", "params": []})
    for id, params in enumerate([[], [{}]]):
        wire.send({"jsonrpc": "2.0", "id": id, "method": "tools/list", "params": params})
    assert wire.reply(0)["result"]["tools"]
    assert code(wire.reply(1)) == -32600
    for result, said in (
        ({"action": "accept", "content": [], "_meta": []}, "accept"),
        ([], ".action"),
    ):
        call, question = wire.start("ask"), wire.incoming("elicitation/create")
        wire.send({"jsonrpc": "2.0", "id": question["id"], "result": result})
        assert said in text(wire.reply(call))


# A request that comes too early


def test_an_early_request_is_told_what_is_missing(kitchen):
    wire = kitchen(opened=False)
    refusal = {"code": -32600, "message": "Method [tools/list] is not allowed."}
    missing = ["initialize", "notifications/initialized"]
    assert wire.ask("tools/list")["error"] == {**refusal, "data": {"missing": missing}}
    wire.ask("initialize", **hello())
    assert wire.ask("tools/list")["error"] == {**refusal, "data": {"missing": missing[1:]}}
    wire.notify("notifications/initialized")
    assert "data" not in wire.ask("initialize", **hello())["error"]


# Hosts that read only the first page, and headers that never arrive


def check(tmp_path, source, *flags):
    opening = "from mcpgreen import *\nserver = Server('checked')\n"
    target = write(tmp_path / "checked.py", source)
    target.write_text(opening + target.read_text())
    command = [sys.executable, "-m", "mcpgreen"]
    done = run(*command, "check", "--strict", "--json", "--", *command, "serve", target, *flags)
    findings = [f for f in json.loads(done.stdout)["findings"] if "Slow" not in f["problem"]]
    assert done.returncode == 1 or not findings
    return findings


def test_check_warns_of_a_second_page(tmp_path):
    source = """
        for n in range(51):
            server.tool(lambda: [], name=f"t{n}", description="A.", output_schema={"type": "array"})
            server.prompt(lambda: "", name=f"p{n}")
    """
    tools, prompts = check(tmp_path, source)
    assert (tools["severity"], prompts["severity"]) == ("warning", "warning")
    assert "50 of its 51 tools" in tools["problem"]
    assert "page_size" in tools["remedy"]
    assert check(tmp_path, source, "--page-size", "51") == []


def test_a_header_that_servers_drop_is_warned_of(server, capfd, tmp_path):
    def good(tenant: Annotated[str, Field(header="Tenant-Id")]): ...
    def bad(tenant: Annotated[str, Field(header="tenant_id")]): ...

    server.tool(good)
    assert capfd.readouterr().err == ""
    server.tool(bad)
    assert "bad needs the header Mcp-Param-tenant_id" in capfd.readouterr().err
    source = """
        schema = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "a.b"}}}
        server.tool(lambda a: a, name="t", description="A.", input_schema=schema)
    """
    (finding,) = check(tmp_path, source)
    assert "Mcp-Param-a.b" in finding["problem"]


# Structured results

STRUCTURES = """
    ROWS = {"type": "array", "items": {"type": "integer"}}

    def echo(value=None):
        return value

    server.tool(echo, name="rows", output_schema=ROWS)
    server.tool(echo, name="any", output_schema={"type": ["string", "integer", "null", "object"]})
    server.tool(lambda: iter(range(999)), name="cut", output_schema=ROWS, max_result_bytes=500)
    server.tool(lambda: ToolResult("Two.", structured_content=[1, 2]), name="told")
    server.tool(lambda value: ToolResult(structured_content=value), name="alone")
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_any_structure_is_served_and_is_text_to_older_clients(serve, version):
    wire, is_new = serve(STRUCTURES, version=version), version == STATELESS

    def call(tool, **arguments):
        result = wire.call(tool, **arguments)["result"]
        return [block["text"] for block in result["content"]], result.get("structuredContent", ...)

    assert ("outputSchema" in wire.ask("tools/list")["result"]["tools"][0]) is is_new
    for tool, value, said in [
        ("rows", [1, 2], "[1,2]"),
        ("rows", [], "[]"),
        ("any", "a b", "a b"),
        ("any", 0, "0"),
        ("any", None, "null"),
        ("alone", [1], "[1]"),
    ]:
        assert call(tool, value=value) == ([said], value if is_new else ...)
    assert call("told") == ((["Two."], [1, 2]) if is_new else (["Two.", "[1,2]"], ...))
    for wrong in (["a"], {"a": 1}, None):
        assert "breaks its output schema" in call("rows", value=wrong)[0][0]
    (refusal,), data = call("cut")
    assert "cannot be cut" in refusal
    assert data is ...


@pytest.mark.parametrize("version", VERSIONS)
def test_structured_content_alone_is_text_too(server, connect, version):
    server.tool(lambda: ToolResult(structured_content={"a": 1}), name="alone")
    assert [block.text for block in connect(server, version).call_tool("alone").content] == [
        '{"a":1}'
    ]


# Error codes that 2026-07-28 forbids

RAISES = """
    @server.tool
    def fail(code: int, data=None):
        raise RpcError(code, "Sign in.", data)
"""


@EACH_ERA
def test_a_reserved_code_is_sent_only_in_the_handshake_era(serve, version):
    wire = serve(RAISES, version=version)
    for raised in (-32042, -32023, -32099):
        sent = raised if version == HANDSHAKE else -32603
        error = wire.call("fail", code=raised, data=[1])["error"]
        assert error == {"code": sent, "message": "Sign in.", "data": [1]}
    assert ("forbids the error code -32042" in wire.stderr) is (version == STATELESS)
    assert [code(wire.call("fail", code=n)) for n in (-32019, -32100)] == [-32019, -32100]


def test_the_pages_of_a_raw_32042_become_questions(serve):
    pages = [{"mode": "url", "message": "Go.", "url": f"https://x.example/{n}"} for n in (1, 2)]
    data = {"elicitations": [{**page, "elicitationId": "e"} for page in pages]}
    result = serve(RAISES, version=STATELESS).call("fail", code=-32042, data=data)["result"]
    assert [question["params"] for question in result["inputRequests"].values()] == pages


# Python 3.14. Its annotations are in tests/schema/arguments/test_deferred_annotations.py.


@pytest.mark.parametrize(
    "patch", ["import mcpgreen; mcpgreen.patch()", "from gevent import monkey; monkey.patch_all()"]
)
def test_a_forkserver_whose_main_script_patches(spawn, tmp_path, patch):
    source = f"""
        {patch}
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        from mcpgreen import Server

        server, forkserver = Server("script"), multiprocessing.get_context("forkserver")

        def square(n):
            return n * n

        @server.tool
        def squares():
            with forkserver.Pool(2) as pool, ProcessPoolExecutor(1, forkserver) as executor:
                with forkserver.Manager() as manager:
                    shared = manager.list([executor.submit(square, 3).result()])
                    return [*pool.map(square, [1, 2]), *shared]

        if __name__ == "__main__":
            server.run()
    """
    wire = spawn(sys.executable, write(tmp_path / "script.py", source)).open()
    assert text(wire.call("squares")) == "[1,4,9]", wire.stderr
    wire.finish()
    assert "Traceback" not in wire.stderr


# Windows

AS_ON_WINDOWS = """
import runpy, sys
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["posix", "fcntl", "termios", "pwd", "grp", "resource"]))
"""
NOT_SUPPORTED = "mcpgreen: Windows is not supported. Use WSL."


def test_on_windows_every_import_says_what_to_do():
    source = """
import mcpgreen
imports = [f"from mcpgreen import {name}" for name in mcpgreen.__all__ if name != "__version__"]
for statement in [*imports, "import mcpgreen.contrib.django", "import mcpgreen.contrib.flask"]:
    try:
        exec(statement)
        print(statement)
    except ImportError as error:
        print(error)
"""
    assert set(run_python(AS_ON_WINDOWS + source).stdout.splitlines()) == {NOT_SUPPORTED}


@pytest.mark.parametrize(
    "start",
    [
        "from mcpgreen.cli.main import main; main(['new', 'x'])",
        "from mcpgreen.cli.serve import main; main(['x.py'])",
        "runpy.run_module('mcpgreen', run_name='__main__')",
    ],
)
def test_on_windows_each_command_prints_one_line(start, tmp_path):
    done = run(sys.executable, "-c", AS_ON_WINDOWS + start, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", NOT_SUPPORTED + "\n")
