import click
import pytest

from mcpgreen import Client, ConfigError, RpcError, Server
from tests.servers.applications import programs

STOCKTAKE = ["--django", "shop.settings", "--command", "stocktake,check"]


def caller(client, name):
    def call(**arguments):
        result = client.call_tool(name, arguments)
        return "Error: " * result.is_error + result.text.strip()

    return call


def test_djangos_commands(on_stdio):
    client = on_stdio(*STOCKTAKE)
    tools = {tool.name: tool for tool in client.tools()}
    assert (list(tools), tools["stocktake"].description) == (
        ["stocktake", "check"],
        "Count the stock.",
    )
    arguments = tools["stocktake"].input_schema["properties"]
    assert list(arguments) == ["shelves", "label", "times", "interactive"]
    stocktake = caller(client, "stocktake")
    assert (
        stocktake(shelves=["--settings=evil", "-h"], label="--pythonpath=/", times="2")
        == "['--settings=evil', '-h'] --pythonpath=/ 2 None"
    )
    assert stocktake(shelves="one") == "['one'] None 1 None"
    assert stocktake(settings="evil").startswith("Error: Unknown argument 'settings'")
    assert stocktake(label="bad") == "Error: Shelf 3 fell.\n\nThe count is off."
    assert "asks for input" in stocktake(label="ask")
    assert stocktake(label="ask", interactive=False) == "[] ask 1 None"
    assert "no issues" in caller(client, "check")()
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call_tool("flush")


@pytest.mark.parametrize(
    ("flags", "allowed"), [([], "root"), (["--allow-commands", "shop.access:is_ann"], "ann")]
)
def test_over_http_commands_are_for_superusers_or_whom_the_operator_says(on_http, flags, allowed):
    flags = [*flags, "--cli", "programs:parser", "--verify-token", "shop.access:user_of"]
    connect = on_http(*STOCKTAKE, *flags)
    for name in ("root", "ann", "bob"):
        client = connect(name)
        if name == allowed:
            assert [tool.name for tool in client.tools()] == ["stocktake", "check", "add"]
            assert "asks for input" in caller(client, "stocktake")(label="ask")
        else:
            assert client.tools() == []
            with pytest.raises(RpcError, match="Unknown tool"):
                client.call_tool("stocktake")


def test_over_http_with_no_token_nobody_has_them(on_http):
    assert on_http("--cli", "programs:tools")(None).tools() == []


@pytest.mark.parametrize("flags", [[], ["--thread"], ["--no-patch"]])
def test_a_click_group(on_stdio, flags):
    client = on_stdio("--cli", "programs:tools", *flags)
    tools = {tool.name: tool.input_schema["properties"] for tool in client.tools()}
    assert list(tools) == ["db_drop", "fail", "pack"]
    assert list(tools["pack"]) == ["verbose", "names", "tags", "size", "fast", "colour"]
    pack, fail, drop = (caller(client, name) for name in ("pack", "fail", "db_drop"))
    assert pack() == "v0 () () 1 True None None"
    assert (
        pack(verbose=2, names=["--secret=x"], tags=["--help", ""], size=3, fast=False, colour="red")
        == "v2 ('--secret=x',) ('--help', '') 3 False red None"
    )
    assert pack(size=9).startswith("Error: Invalid argument 'size'")
    assert fail(how="usage") == "Error: v0\nThat will not do."
    assert fail(how="status").endswith("Exit status 3.")
    assert "Internal error" in fail(how="crash")
    assert all(
        "asks for input" in said for said in (fail(how="prompt"), fail(how="password"), drop())
    )
    assert drop(yes=True) == "v0 dropped"


def test_click_options_that_share_a_name_get_its_value_once():
    @click.command()
    @click.option("--label", "tags", multiple=True)
    @click.option("--tag", "tags", multiple=True)
    def mark(tags):
        print(tags)

    server = Server("marks")
    server.expose_cli(mark)
    with Client.in_process(server) as client:
        assert caller(client, "mark")(tags=["a"]) == "('a',)"


def test_an_argparse_parser_with_commands(on_stdio):
    client = on_stdio("--cli", "programs:parser")
    assert [(tool.name, tool.description) for tool in client.tools()] == [("add", "Add stock.")]
    add = caller(client, "add")
    assert (
        add(dry_run=True, item="--big", count=-2, shelves=["a", "-1"], note="x", size="small")
        == "True --big -2 ['a', '-1'] x small"
    )
    assert add(item="hat", note="--big") == "False hat None None --big None"
    assert add(item="hat", shelves=["a", "--big"]).startswith("Error: Invalid argument 'shelves'")
    assert add(item="--").startswith("Error: Invalid argument 'item'")
    assert "cannot start with '@'" in add(item="@file")
    assert add(count=1).startswith("Error: Missing argument 'item'")


def test_a_function_that_makes_its_own_parser(on_stdio):
    client = on_stdio("--cli", "programs:report")
    assert [(each.name, each.description) for each in client.tools()] == [
        ("programs", "Print a report.")
    ]
    report = caller(client, "programs")
    assert report(title="Sales", year=2026) == "Sales 2026"
    assert report(title="Sales", year=2025) == "Error: Sales 2025\n\nExit status 4."
    assert "cannot start with '@'" in report(title="@/etc/passwd")
    assert "asks for input" in report(title="secret")


def test_where_a_dash_would_be_misread_it_is_refused(on_stdio):
    client = on_stdio("--cli", "programs:maybe", "--cli", "programs:rest")
    maybe, rest = caller(client, "maybe"), caller(client, "rest")
    assert (maybe(n="x"), rest(words=["a", "b"])) == ("x", "['a', 'b']")
    assert all("cannot start" in said for said in (maybe(n="--help"), rest(words=["--help"])))


def test_from_python(server):
    assert server.expose_cli(programs.tools, exclude=["db_*", "fail"]) == ["pack"]
    with Client.in_process(server, principal="someone") as client:
        assert client.tools() == []
    with pytest.raises(ConfigError, match="Nothing runs the parser of idle"):
        server.expose_cli(programs.idle)


def test_a_command_is_chosen_and_returned_by_its_tools_name(server):
    group = click.Group("db", [click.Command(name) for name in ("db:load", "db:drop", "db:wipe")])
    assert server.expose_cli(group, exclude=["db_drop", "db:wipe"]) == ["db_load"]
    with Client.in_process(server) as client:
        assert [tool.name for tool in client.tools()] == ["db_load"]


def test_an_unknown_command_is_named(refusal):
    assert "no command 'nope'" in refusal("--django", "shop.settings", "--command", "nope")


@pytest.mark.parametrize("other", ["db_drop", "db:drop"])
def test_two_commands_that_would_be_one_tool_are_named(server, connect, caplog, other):
    group = click.Group("db", [click.Command("drop")])
    program = click.Group("shop", [group, click.Command(other, help="The later")])
    assert Server("chosen").expose_cli(program, exclude=["db drop"]) == ["db_drop"]
    assert caplog.messages == []
    server.expose_cli(program)
    (warning,) = caplog.messages
    assert f"'db drop' is not served, because '{other}' is the tool db_drop" in warning
    assert [tool.description for tool in connect(server).tools()] == ["The later"]
