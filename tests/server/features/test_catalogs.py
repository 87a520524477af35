import pytest

from mcpgreen import (
    Client,
    Extension,
    Prompt,
    Resource,
    ResourceContents,
    ResourceTemplate,
    RpcError,
    Server,
    Settings,
    Tool,
)


def nothing():
    return "nothing"


def error_code(action, *args):
    with pytest.raises(RpcError) as caught:
        action(*args)
    return caught.value.code


def test_pages_are_stable_while_the_catalog_changes(connect):
    server = Server("paged", settings=Settings(page_size=3))
    for name in "zyxwvut":
        server.tool(nothing, name=name)
    server.tools.provider(lambda ctx: [Tool.from_function(nothing, name=n) for n in "abcd"])
    client = connect(server)
    first = client.list_tools()
    assert [tool.name for tool in first.items] == list("zyx")
    del server.tools["z"], server.tools["w"]
    server.tool(nothing, name="s")
    assert [tool.name for tool in client.list_tools(first.next_cursor).items] == list("vut")
    assert [tool.name for tool in client.tools()] == list("yxvutsabcd")


def test_every_list_is_paged_and_refuses_a_bad_cursor(connect):
    server = Server("paged", settings=Settings(page_size=2))
    for n in range(5):
        server.tool(nothing, name=f"n{n}")
        server.prompt(nothing, name=f"n{n}")
        server.resource(f"a://{n}")(nothing)
        server.resource(f"a://{n}/{{x}}")(lambda x: x)
    client = connect(server)
    for kind in ("prompts", "resources", "resource_templates"):
        page = getattr(client, f"list_{kind}")
        assert (len(page().items), len(getattr(client, kind)())) == (2, 5)
        for cursor in ("", "nonsense", "00", 7, client.list_tools().next_cursor):
            assert error_code(page, cursor) == -32602


def test_providers_work_entries_out_for_each_request(server, connect):
    def for_cooks(definition):
        return lambda ctx: [definition] if ctx.client_info.name == "cook" else []

    server.tools.provider(for_cooks(Tool.from_function(nothing)))
    server.prompts.provider(for_cooks(Prompt.from_function(nothing)))
    server.resources.provider(for_cooks(Resource.from_function(nothing, "a://fixed")))
    template = ResourceTemplate.from_function(lambda x: x, "b://{x}", complete={"x": ["one"]})
    server.resource_templates.provider(for_cooks(template))
    cook, guest = (connect(server, client_info={"name": name}) for name in ("cook", "guest"))
    for action, arguments in [
        ("call_tool", ["nothing"]),
        ("get_prompt", ["nothing"]),
        ("read_resource", ["a://fixed"]),
        ("read_resource", ["b://x"]),
        ("complete", ["b://{x}", "x"]),
    ]:
        assert getattr(cook, action)(*arguments)
        assert error_code(getattr(guest, action), *arguments) == -32602
    assert (len(cook.tools()), len(guest.tools())) == (1, 0)


def test_capabilities_follow_what_is_offered_and_can_be_overridden(server, connect):
    assert connect(server).server_capabilities == {"logging": {}}
    server.resource("a://b")(nothing)
    assert connect(server).server_capabilities.keys() == {"logging", "resources"}
    chosen = Server("chosen", capabilities={"logging": None, "tools": {"listChanged": True}})
    assert connect(chosen).server_capabilities == {"tools": {"listChanged": True}}


def test_a_resource_returns_text_bytes_data_or_contents(server, connect):
    parts = [ResourceContents("a://1", "one"), ResourceContents("a://2", b"two", "image/png")]
    values = {"text": "t", "bytes": b"b", "data": [{"a": 1}], "parts": parts, "none": None}
    server.resource("a://{kind}")(lambda kind: values[kind])
    server.resource("a://fixed")(nothing)
    read = connect(server).read_resource
    assert read("a://text").contents == [ResourceContents("a://text", "t", "text/plain")]
    assert read("a://bytes").contents[0].blob == b"b"
    assert read("a://data").contents == [
        ResourceContents("a://data", '[{"a":1}]', "application/json")
    ]
    assert read("a://parts").contents == parts
    assert read("a://fixed").text == "nothing"
    assert error_code(read, "a://none") == -32602


@pytest.mark.parametrize(
    ("uri", "function", "options", "words"),
    [
        ("no-scheme", nothing, {}, "scheme"),
        ("a://{x}", nothing, {}, "takes no such thing"),
        ("a://fixed", lambda x: x, {}, "needs a default"),
        ("a://b{?x}", lambda x: x, {}, "needs a default"),
        ("a://{x", lambda x: x, {}, "brace"),
        ("a://{x}", lambda x: x, {"complete": {"y": []}}, "complete names 'y'"),
    ],
)
def test_a_bad_resource_raises_where_it_is_registered(server, uri, function, options, words):
    with pytest.raises(ValueError, match=words):
        server.resource(uri, **options)(function)


def test_completion_is_rate_limited(connect):
    server = Server("limited", settings=Settings(completion_rate=0.001))
    server.prompt(lambda x: x, name="p")
    client = connect(server)
    assert client.complete("p", "x").values == []
    with pytest.raises(RpcError, match="rate limit"):
        client.complete("p", "x")


def test_what_an_extension_changes_in_one_callers_list_does_not_reach_the_next():
    server = Server("shop")
    server.tool(lambda price, cost: 1, name="sell")

    def hide_cost(request, proceed):
        result = proceed()
        if request.method == "tools/list" and request.context.principal == "guest":
            del result["tools"][0]["inputSchema"]["properties"]["cost"]
        return result

    server.add_extension(Extension(wrap=hide_cost))
    for principal, expected in (("guest", ["price"]), ("owner", ["price", "cost"])):
        with Client.in_process(server, principal=principal) as client:
            assert list(client.tools()[0].input_schema["properties"]) == expected
