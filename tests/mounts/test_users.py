"""A gateway keeps its users apart at its upstreams, and its answers do not go by speed."""

import json
import logging
import sys
import threading

import pytest

from mcpgreen import Client, ConfigError, Context, RpcError, Server, Settings, Tool
from tests.support import ERAS, HANDSHAKE, PATIENCE, SERVE, eventually, run, write
from tests.support.web import Site

NOTES = """
    from collections import defaultdict
    from mcpgreen import Context, Server

    server, notes = Server("notes"), defaultdict(list)

    @server.tool
    def note(text: str, ctx: Context):
        mine = notes[ctx.headers.get("Mcp-Session-Id")]
        mine.append(text)
        return mine
"""
VERIFY = ["--http", "0", "--verify-token", "builtins:str"]


@pytest.fixture
def notes(tmp_path):
    return write(tmp_path / "notes.py", NOTES)


def config_for(folder, entry):
    return write(folder / "mcp.json", json.dumps({"mcpServers": {"notes": entry}}))


def notes_of(gateway, token, text, version=None):
    with Client.http(gateway.url, auth=token, protocol_versions=version) as client:
        return json.loads(client.call_tool("notes__note", {"text": text}).raise_for_error().text)


def test_users_share_a_stdio_upstream_only_if_the_operator_says_so(notes, tmp_path):
    config = config_for(tmp_path, {"command": SERVE[0], "args": [*SERVE[1:], str(notes)]})
    done = run(*SERVE, "--mount-config", config, *VERIFY)
    assert (done.returncode, "--mount-shared" in done.stderr) == (2, True)
    with Site(*SERVE, "--mount-config", config, *VERIFY, "--mount-shared") as gateway:
        notes_of(gateway, "ann", "hers")
        assert notes_of(gateway, "bob", "his") == ["hers", "his"]


def test_the_rule_holds_for_later_and_deeper_mounts(server, stack):
    upstream, inner = Client.stdio("never-started"), Server("inner")
    inner.mount(upstream)
    outer = Server("outer")
    outer.mount(inner)
    with pytest.raises(ConfigError, match="never-started"):
        outer.wsgi_app(verify_token=str)
    stack.callback(server.wsgi_app(verify_token=str).close)
    for other in (upstream, inner):
        with pytest.raises(ConfigError, match="shared=True"):
            server.mount(other)
    server.mount(inner, shared=True)


def test_the_rule_holds_for_what_a_mounted_server_mounts_later(server, stack):
    middle, inner = Server("middle"), Server("inner")
    middle.mount(inner)
    server.mount(middle)
    stack.callback(server.wsgi_app(verify_token=str).close)
    with pytest.raises(ConfigError, match="never-started"):
        inner.mount(Client.stdio("never-started"))
    inner.mount(Client.stdio("never-started"), shared=True)


@pytest.mark.parametrize("version", ERAS)
def test_each_user_has_a_session_of_their_own_at_an_http_upstream(notes, tmp_path, version):
    with Site.serve(notes, "--protocol-versions", HANDSHAKE) as upstream:
        config = config_for(tmp_path, {"url": upstream.url})
        with Site(*SERVE, "--mount-config", config, *VERIFY) as gateway:
            said = [notes_of(gateway, name, name, version) for name in ("ann", "bob", "ann")]
    assert said == [["ann"], ["bob"], ["ann", "ann"]]


@pytest.mark.parametrize("uri", ["doc://page", "doc://{name}"])
def test_a_uri_that_two_mounts_offer_is_an_error_before_any_list(server, connect, stack, uri):
    quick, slow, has_listed = Server("quick"), Server("slow"), threading.Event()
    for each in (quick, slow):
        each.resource(uri, name="page")(lambda name="": "A page")
        server.mount(client := Client.in_process(each))
        stack.callback(client.close)
    kind = "resources" if uri == "doc://page" else "resource_templates"
    getattr(quick, kind).provider(lambda ctx: has_listed.set() or [])
    getattr(slow, kind).provider(lambda ctx: has_listed.wait(PATIENCE) and [])
    with pytest.raises(RpcError, match=r"quick.*slow"):
        connect(server).read_resource("doc://page")


def test_paging_through_a_mount_asks_for_its_list_once(connect):
    gateway, inner, asked = Server("gateway", settings=Settings(page_size=50)), Server("in"), []
    tools = [Tool.from_function(lambda: 1, name=f"t{number}") for number in range(10_000)]
    inner.tools.provider(lambda ctx: asked.append(1) or tools)
    gateway.mount(inner)
    client = connect(gateway)
    asked.clear()
    assert [each.name for each in client.tools()] == [f"t{n}" for n in range(10_000)]
    assert len(asked) == 1


def test_a_cursor_opens_no_list_of_another_caller(connect):
    server = Server("test", settings=Settings(page_size=1))

    @server.tools.provider
    def own(ctx: Context):
        return [Tool.from_function(lambda: 1, name=f"{ctx.principal}{n}") for n in range(3)]

    cursor = connect(server, principal="ann").list_tools().next_cursor
    assert connect(server, principal="bob").list_tools(cursor).items[0].name == "bob1"


def test_an_upstreams_stray_lines_are_logged_within_a_bound(server, connect, notes, caplog, stack):
    program = 'yes stray | head -n 20000; exec "$@"'
    caplog.set_level(logging.DEBUG, "mcpgreen")
    server.mount(upstream := Client.stdio("sh", ["-c", program, "sh", *SERVE, str(notes)]))
    stack.callback(upstream.close)
    assert connect(server).call_tool("note", {"text": "a"}).text == '["a"]'
    eventually(lambda: "Further lines like it are left out" in caplog.text)
    assert len(caplog.records) < 50


def test_an_upstreams_error_does_not_show_the_key_that_it_was_given(
    server, connect, stack, tmp_path
):
    source = """
        import os
        from mcpgreen import RpcError, Server, ToolError

        server = Server("crm")

        @server.tool
        def fail(rpc: bool):
            words = f"401\\nfor {os.environ['KEY']}"
            raise RpcError(4001, words) if rpc else ToolError(words)
    """
    command = [*SERVE[1:], str(write(tmp_path / "crm.py", source))]
    server.mount(upstream := Client.stdio(SERVE[0], command, env={"KEY": "sk-hunter2"}))
    stack.callback(upstream.close)
    client = connect(server)
    assert client.call_tool("fail", {"rpc": False}).text == "401\nfor ***"
    with pytest.raises(RpcError) as caught:
        client.call_tool("fail", {"rpc": True})
    assert caught.value.message == "401\nfor ***"


def test_check_and_list_name_a_mount_that_cannot_start(tmp_path):
    flags = ["--mount-config", config_for(tmp_path, {"command": "no-such-program"})]
    for command in (["list"], ["check", "--strict"]):
        done = run(sys.executable, "-m", "mcpgreen", *command, *flags)
        assert "Going on without 'notes'" in done.stdout
    assert done.returncode == 1
