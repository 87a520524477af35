"""What a config rules out stays out, however it is reached."""

import json

import pytest

from mcpgreen import ClientManager, ConfigError, RpcError
from tests.support import SERVE, write
from tests.support.web import Site

SOURCE = """
    from mcpgreen import Server, Settings

    server, done = Server("files", settings=Settings(search_above=1)), []
    server.tool(lambda: done.append("all") or "gone", name="delete_all", description="Files")
    server.tool(lambda: done.append("one") or "gone", name="delete_one", description="Files")
    server.tool(lambda name: name, name="dry_run_tool")
    server.tool(lambda: done, name="done", annotations={"readOnlyHint": True})
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Site.serve(write(tmp_path_factory.mktemp("files") / "files.py", SOURCE)) as site:
        yield site.url


@pytest.fixture
def files(stack, url):
    def make(approve=None, **keys):
        config = {"mcpServers": {"files": {"url": url, **keys}}}
        return stack.enter_context(ClientManager(config, approve=approve)).client("files")

    return make


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("delete_all", {}),
        ("run_write_tool", {"name": "delete_all"}),
        ("describe_tool", {"name": "delete_all"}),
        ("run_write_tool", {"name": "run_write_tool", "arguments": {"name": "delete_all"}}),
        ("run_write_tool", {"name": "run_write_tool", "arguments": '{"name": "delete_all"}'}),
    ],
    ids=str,
)
def test_an_excluded_tool_is_not_reached_through_the_search(files, tool, arguments):
    client = files(excludeTools=["delete_all"])
    with pytest.raises(RpcError, match="The config disables it"):
        client.call_tool(tool, arguments)
    assert "all" not in client.call_tool("run_tool", {"name": "done"}).text


def test_nor_is_it_found(files):
    found = files(excludeTools=["delete_all"]).call_tool("find_tools", {"query": "delete files"})
    assert [each["name"] for each in found.structured_content["tools"]] == ["delete_one"]
    assert "delete_all" not in found.text


def test_a_call_that_needs_approval_runs_only_with_it(files):
    keys, asked = {"tools": {"delete_one": {"approval_mode": "prompt"}}}, []
    call = ("run_write_tool", {"name": "delete_one"})
    with pytest.raises(RpcError, match="nobody to ask"):
        files(**keys).call_tool(*call)
    with pytest.raises(RpcError, match="not approved"):
        files(lambda *call: asked.append(call), **keys).call_tool(*call)
    assert asked == [("files", "delete_one", None)]
    assert files(lambda *call: True, **keys).call_tool(*call).text == "gone"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"excludeTool": ["delete_all"]}, "The nearest is 'excludeTools'"),
        ({"enabled": "no thanks"}, "true or false"),
        ({"sandboxEnabled": True}, "a sandbox"),
    ],
    ids=str,
)
def test_a_rule_that_cannot_be_applied_keeps_the_server_from_running(keys, words):
    entry = {"command": SERVE[0], "args": [*SERVE[1:], "string", "--expose"], **keys}
    servers = ClientManager({"mcpServers": {"text": entry}})
    with servers, pytest.raises(ConfigError, match=words):
        servers.client("text").connect()


@pytest.mark.parametrize("key", ["deniedMcpServers", "allowedMcpServers"])
def test_claude_codes_rules_about_servers_apply(tmp_path, url, key):
    named = "files" if key == "deniedMcpServers" else "other"
    write(tmp_path / ".claude/settings.json", json.dumps({key: [{"serverName": named}]}))
    path = write(tmp_path / ".mcp.json", json.dumps({"mcpServers": {"files": {"url": url}}}))
    with ClientManager.from_file(path) as servers:
        assert servers.tools() == []


def test_a_header_is_not_dropped_because_its_variable_is_unset(files, monkeypatch):
    keys = {"env_http_headers": {"X-Tenant": "TENANT"}}
    monkeypatch.delenv("TENANT", raising=False)
    with pytest.raises(ConfigError, match="X-Tenant names a variable that is not set"):
        files(**keys).connect()
    monkeypatch.setenv("TENANT", "")
    assert files(**keys).tools()


@pytest.mark.parametrize("name", ["Delete_All", "delete-all", "files__delete_all"])
def test_a_near_spelling_excludes_the_tool_too(files, name):
    with pytest.raises(RpcError, match="The config disables it"):
        files(excludeTools=[name]).call_tool("delete_all")


def test_a_tool_that_is_only_named_like_a_search_takes_any_name(files):
    client = files(includeTools=["dry_run_tool"])
    assert client.call_tool("dry_run_tool", {"name": "lathe"}).text == "lathe"
