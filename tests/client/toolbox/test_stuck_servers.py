"""A Toolbox over several servers, of which one does not answer."""

import os
import signal
import sys

import psutil
import pytest

from mcpgreen import ClientManager, Status, Toolbox
from tests.support import SERVERS, eventually, is_gone

PAGES = 'pages={"first": {"tools": [{"name": "say"}]}}'


def entry(*habits):
    return {"command": sys.executable, "args": [str(SERVERS / "odd.py"), PAGES, *habits]}


def offered(toolbox):
    return [tool["name"] for tool in toolbox.definitions()]


@pytest.mark.parametrize("first", [ClientManager.tools, ClientManager.connect_all])
def test_a_stuck_server_is_tried_in_the_background(tmp_path, stack, first):
    # It answers nothing until three files are in the folder, of which each start makes one.
    config = {"good": entry(), "stuck": {**entry(f"meet={tmp_path}:3"), "startup_timeout_sec": 2}}
    servers = stack.enter_context(ClientManager({"mcpServers": config}, shutdown_grace=0.1))
    toolbox = Toolbox(servers, "anthropic")
    first(servers)
    assert servers.client("stuck").status is Status.ERROR

    assert offered(toolbox) == ["good__say"]
    # That turn ended while its attempt went on.
    eventually(lambda: servers.client("stuck").status is Status.CONNECTING)
    assert offered(toolbox) == ["good__say"]

    (tmp_path / "go").touch()
    eventually(lambda: offered(toolbox) == ["good__say", "stuck__say"])


def test_a_server_that_has_since_connected_is_waited_for_again(tmp_path, stack):
    config = {"late": {**entry(f"meet={tmp_path}:2"), "startup_timeout_sec": 2}}
    servers = stack.enter_context(ClientManager({"mcpServers": config}, shutdown_grace=0.1))
    assert servers.tools() == []
    servers.client("late").connect()
    assert [tool.name for tool in servers.tools()] == ["late__say"]


def test_closing_ends_the_attempt_that_nobody_waits_for(tmp_path):
    config = {"stuck": entry(f"meet={tmp_path}:99")}
    with ClientManager({"mcpServers": config}, connect_timeout=0.5, shutdown_grace=0.1) as servers:
        assert servers.tools() == []
        eventually(lambda: servers.tools() == [] and len(os.listdir(tmp_path)) > 1)
    assert all(is_gone(int(pid)) for pid in os.listdir(tmp_path))


def test_the_last_list_stands_in_for_a_server_that_has_begun_to_hang(stack):
    config = {"hangs": entry("probe=stateless")}
    servers = stack.enter_context(ClientManager({"mcpServers": config}, timeout=None))
    toolbox = Toolbox(servers, "anthropic")
    assert offered(toolbox) == ["hangs__say"]
    (pid,) = servers.call_tool("hangs__facts", {}).structured_content["pids"]
    stack.callback(os.kill, pid, signal.SIGCONT)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    assert offered(toolbox) == offered(toolbox) == ["hangs__say"]
