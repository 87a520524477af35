import json

import pytest

from mcpgreen import Client, Extension, Server, Settings, Tool, ToolError
from mcpgreen.server.search.describing import describe
from tests.support import SERVE, STATELESS, write

READS = {"readOnlyHint": True}
SUBJECTS = ["invoices", "invoice_lines", "customers", "categories", "purchaseOrders", "addresses"]


@pytest.fixture
def server():
    server = Server("many", settings=Settings(search_above=5))
    for subject in SUBJECTS:
        for verb in ("list", "get", "create", "update", "delete"):
            hints = READS if verb in ("list", "get") else None
            server.tool(lambda id=0: id, name=f"{verb}_{subject}", annotations=hints)
    return server


def found(client, query):
    tools = client.call_tool("find_tools", {"query": query}).structured_content["tools"]
    return [tool["name"] for tool in tools]


def run(client, way, name, **arguments):
    return client.call_tool(way, {"name": name, "arguments": arguments})


def test_a_long_list_gives_way_to_four_tools_and_the_pinned(server, connect):
    server.tool(lambda: "hello", name="greet", pinned=True)
    client = connect(server)
    assert [tool.name for tool in client.tools()] == [
        *("find_tools", "describe_tool", "run_tool", "run_write_tool", "greet")
    ]
    assert client.call_tool("get_invoices", {"id": 3}).text == "3"
    assert run(client, "run_tool", "get_invoices", id=4).text == "4"
    assert "run_write_tool" in run(client, "run_tool", "delete_invoices").text
    assert run(client, "run_write_tool", "delete_invoices", id=5).text == "5"
    assert "Invalid argument 'id'" in run(client, "run_tool", "get_invoices", id="x").text
    for name in ("nope", "run_write_tool"):
        assert "There is no tool" in run(client, "run_tool", name).text


def test_a_short_list_stays_and_one_that_only_reads_has_no_way_to_write(connect):
    server = Server("few", settings=Settings(search_above=1))
    server.tool(lambda: 1, name="one", annotations=READS)
    assert [tool.name for tool in connect(server).tools()] == ["one"]
    server.tool(lambda: 2, name="two", annotations=READS)
    assert [tool.name for tool in connect(server).tools()][-1] == "run_tool"


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("show me all the invoices", "list_invoices"),
        ("get rid of a category", "delete_categories"),
        ("add a line to an invoice", "create_invoice_lines"),
        ("rename a customer", "update_customers"),
        ("which purchase order is late", "list_purchaseOrders"),
        ("fix the address", "update_addresses"),
        ("get_customers", "get_customers"),
    ],
)
def test_search_knows_plurals_and_everyday_verbs(server, connect, query, best):
    assert found(connect(server), query)[0] == best


def test_providers_guards_and_middleware_apply_to_the_tool_that_really_runs(server):
    seen = []

    @server.tools.provider
    def for_the_boss(ctx):
        if ctx.principal == "boss":
            yield Tool(lambda: "plenty", name="show_salaries", annotations=READS)

    @server.middleware
    def note(call, proceed):
        seen.append((call.name, call.arguments))
        return proceed()

    def guard(request, proceed):
        if request.params.get("name") == "list_customers":
            raise ToolError("Guarded.")
        result = proceed()
        if request.method == "tools/list":
            result["tools"] = [each for each in result["tools"] if "invoice" not in each["name"]]
        return result

    server.add_extension(Extension(wrap=guard))
    with Client.in_process(server, principal="boss") as boss:
        assert run(boss, "run_tool", "get_addresses", id=1).text == "1"
        assert seen == [("get_addresses", {"id": 1})]
        assert found(boss, "salary") == ["show_salaries"]
        assert run(boss, "run_tool", "show_salaries").text == "plenty"
    with Client.in_process(server, principal="clerk") as clerk:
        assert found(clerk, "salary") == found(clerk, "invoices") == []
        assert run(clerk, "run_tool", "show_salaries").is_error
        assert clerk.call_tool("describe_tool", {"name": "get_invoices"}).is_error
        assert run(clerk, "run_tool", "list_customers").text == "Guarded."


@pytest.mark.parametrize("as_a_client", [False, True])
def test_the_tools_of_a_mount_are_found_and_run(server, connect, as_a_client):
    outer = Server("outer", settings=Settings(search_above=5 * as_a_client))
    if as_a_client:
        server.settings = Settings()

    def hide(request, proceed):
        result = proceed()
        shown = [each for each in result.get("tools", ()) if "invoice" not in each["name"]]
        return {**result, "tools": shown} if request.method == "tools/list" else result

    server.add_extension(Extension(wrap=hide))
    outer.mount(connect(server) if as_a_client else server, "erp_")
    client = connect(outer)
    assert len(client.tools()) == 4
    assert found(client, "delete an address")[0] == "erp_delete_addresses"
    assert run(client, "run_tool", "erp_get_addresses", id=2).text == "2"
    assert client.call_tool("describe_tool", {"name": "erp_get_invoices"}).is_error
    assert run(client, "run_tool", "erp_delete_addresses").is_error


def test_a_result_is_cut_to_fit_a_model_unless_a_limit_is_given(server, connect):
    server.tool(lambda: "x" * 60_000, name="long", annotations=READS)
    server.tool(lambda: "x" * 60_000, name="whole", annotations=READS, max_result_bytes=0)
    client = connect(server)
    assert len(run(client, "run_tool", "long").text) < 50_000
    assert (
        len(run(client, "run_tool", "whole").text) == len(client.call_tool("long").text) == 60_000
    )


def test_a_description_folds_families_and_is_never_long(server, connect):
    properties = {}
    for number in range(150):
        field = {"type": "string", "description": "Words. " * 40, "enum": list("abcdefghij")}
        properties |= {f"f{number}{suffix}": field for suffix in ("", "__ic", "__n")}
        properties[f"f{number}__empty"] = {"type": "boolean"}
    schema = {"type": "object", "properties": properties}
    server.tool(lambda **given: given, name="wide", input_schema=schema)
    client = connect(server)
    result = client.call_tool("describe_tool", {"name": "wide"})
    described = json.loads(result.text)
    assert len(json.dumps(result.raw)) < 20_000
    assert list(described["inputSchema"]["properties"]) == [f"f{n}" for n in range(150)]
    assert described["families"][0]["suffixes"] == ["__ic", "__n", "__empty (boolean)"]
    one = client.call_tool("describe_tool", {"name": "wide", "argument": "f7"})
    assert json.loads(one.text)["inputSchema"]["properties"] == {"f7": properties["f7"]}


@pytest.mark.parametrize("odd", [None, 3, True])
def test_an_argument_of_a_peers_odd_schema_is_only_not_found(odd):
    listing = {"name": "odd", "inputSchema": {"properties": {"body": {"anyOf": odd}}}}
    with pytest.raises(ToolError, match="no argument"):
        describe(listing, "body.site")


def test_each_caller_searches_only_its_own_list_as_that_is_now(server):
    allowed = {"boss"}
    server.tool(lambda: 1, name="list_salaries", allow=lambda ctx: ctx.principal in allowed)
    boss, clerk = (Client.in_process(server, principal=name) for name in ("boss", "clerk"))
    with boss, clerk:
        assert (found(boss, "salary"), found(clerk, "salary")) == (["list_salaries"], [])
        allowed ^= {"boss", "clerk"}
        assert (found(boss, "salary"), found(clerk, "salary")) == ([], ["list_salaries"])
        del server.tools["list_salaries"]
        assert found(clerk, "salary") == []


def test_matches_are_found_behind_many_that_an_extension_hides(server, connect):
    for number in range(60):
        server.tool(lambda: 1, name=f"list_parcels_{number}")

    def keep_the_last(request, proceed):
        result = proceed()
        if request.method == "tools/list":
            result["tools"] = [each for each in result["tools"] if each["name"].endswith("_59")]
        return result

    server.add_extension(Extension(wrap=keep_the_last))
    assert found(connect(server), "parcels") == ["list_parcels_59"]


def test_a_mounted_server_does_not_run_what_its_guard_keeps_out_of_lists(server):
    server.tool(
        lambda: 1, name="unlisted", annotations=READS, allow=lambda ctx: ctx.method != "tools/list"
    )
    server.tool(lambda: 2, name="listed", annotations=READS, allow=lambda ctx: True)
    middle, outer = Server("middle"), Server("outer")
    middle.mount(server, "a_")
    outer.mount(middle, "b_", scopes=["erp"])
    with Client.in_process(outer, principal={"sub": "ann", "scope": "erp"}) as client:
        assert client.call_tool("b_a_unlisted").text == "1"
        assert "There is no tool" in run(client, "run_tool", "b_a_unlisted").text
        assert run(client, "run_tool", "b_a_listed").text == "2"
    with Client.in_process(outer) as nobody:
        assert "There is no tool" in run(nobody, "run_tool", "b_a_get_invoices").text


def gateway_to(upstream, connect):
    """Return a client of a gateway that searches, and a list that grows as `upstream` lists."""
    lists = []
    upstream.tools.provider(lambda ctx: lists.append(1) if ctx.method == "tools/list" else ())
    gateway = Server("gateway", settings=Settings(search_above=1))
    gateway.mount(mounted := connect(upstream))
    return connect(gateway), mounted, lists


def upstream_with(**options):
    upstream = Server("upstream", **options)
    for name in ("peek", "other"):
        upstream.tool(lambda: "seen", name=name, annotations=READS)
    return upstream


def test_an_upstream_whose_list_is_cached_is_not_listed_for_each_run(connect):
    upstream = upstream_with(settings=Settings(cache_ttl=600))
    client, mounted, lists = gateway_to(upstream, connect)
    assert run(client, "run_tool", "peek").text == "seen"
    lists.clear()
    assert run(client, "run_tool", "peek").text == "seen"
    assert not lists
    assert len(client.tools()) == 3 and len(lists) <= 1
    # The change is made while the gateway has no connection on which to hear of it.
    mounted.close()
    upstream.tools["peek"] = Tool(lambda: "changed", name="peek")
    assert "run_write_tool" in run(client, "run_tool", "peek").text


def test_an_upstream_with_no_cache_is_asked_for_the_page_of_the_tool(connect):
    upstream = upstream_with(settings=Settings(page_size=1))
    offered = {"annotations": READS}
    cursors = []

    @upstream.tools.provider
    def unannounced(ctx):
        return [Tool(lambda: "ran", name="sync", **offered)] if offered else []

    def note(request, proceed):
        if request.method == "tools/list":
            cursors.append(request.params.get("cursor"))
        return proceed()

    upstream.add_extension(Extension(wrap=note))
    gateway = Server("gateway", settings=Settings(search_above=1))
    gateway.mount(connect(upstream, STATELESS))
    client = connect(gateway)
    assert run(client, "run_tool", "other").text == "seen"
    cursors.clear()
    assert run(client, "run_tool", "other").text == "seen"
    assert len(cursors) == 1 and cursors[0]
    assert run(client, "run_tool", "sync").text == "ran"
    offered["annotations"] = {}
    assert "run_write_tool" in run(client, "run_tool", "sync").text
    offered.clear()
    assert "There is no tool" in run(client, "run_write_tool", "sync").text


def test_an_upstream_that_announces_nothing_is_asked_whether_a_tool_still_only_reads(connect):
    upstream = upstream_with(capabilities={"tools": {}})
    client, _, _ = gateway_to(upstream, connect)
    assert run(client, "run_tool", "peek").text == "seen"
    upstream.tools["peek"] = Tool(lambda: "changed", name="peek")
    assert "run_write_tool" in run(client, "run_tool", "peek").text


@pytest.mark.parametrize("server_name", ["own", "gateway"])
def test_run_tool_cuts_the_result_of_a_worker_process(tmp_path, server_name):
    program = write(
        tmp_path / "long_rows.py",
        """
        from mcpgreen import Server, Settings

        own = Server("own", settings=Settings(search_above=1))
        gateway = Server("gateway")
        gateway.mount(own)

        @own.tool(process=True, annotations={"readOnlyHint": True})
        def rows() -> dict:
            return {"rows": list(range(20_000))}
        """,
    )
    with Client.stdio(SERVE[0], [*SERVE[1:], f"{program}:{server_name}"]) as client:
        assert len(client.call_tool("rows").structured_content["rows"]) == 20_000
        assert 1000 < len(run(client, "run_tool", "rows").structured_content["rows"]) < 10_000
