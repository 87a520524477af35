"""`--reload`."""

import queue
import socket

import psutil
import pytest

from mcpgreen import Client, RpcError
from tests.support import ERAS, SERVE, STATELESS, eventually, is_gone, run, write
from tests.support.web import Site
from tests.support.wire import hello

SOURCE = """
    import os, time
    from mcpgreen import Server

    server = Server("notes", instructions="Be brief.")
    server.tool(name="pid")(lambda: os.getpid())
    server.tool(name="hold")(lambda: time.sleep(60))
    server.resource("app://page", name="page")(lambda: "page")
    server.tool(name="touch")(lambda: server.resource_updated("app://page"))
    server.tool(name="{}")(lambda: "new")
"""


def save(folder, tool):
    return write(folder / "notes.py", SOURCE.format(tool))


def reloading(folder, **options):
    return Client.stdio(SERVE[0], [*SERVE[1:], "notes.py", "--reload"], cwd=folder, **options)


def names(client):
    return {tool.name for tool in client.tools()}


@pytest.mark.parametrize("version", ERAS)
def test_a_host_stays_connected_through_changes_and_a_syntax_error(tmp_path, version, caplog):
    save(tmp_path, "one")
    changes, updates = queue.Queue(), queue.Queue()
    caplog.set_level("INFO", "mcpgreen")
    with reloading(tmp_path, protocol_versions=[version], on_list_changed=changes.put) as client:
        assert "one" in names(client)
        assert client.instructions == "Be brief."
        client.subscribe("app://page", updates.put)
        first, held = psutil.Process(int(client.call_tool("pid").text)), client.submit_tool("hold")
        supervisor = first.ppid()
        client.ping()

        save(tmp_path, "two")
        with pytest.raises(RpcError, match="restarted"):
            held.result(20)
        changes.get(timeout=20)
        assert names(client) >= {"two"}
        assert is_gone(first.pid)

        save(tmp_path, '"(')
        eventually(lambda: "SyntaxError" in caplog.text and "Save a file" in caplog.text)
        with pytest.raises(RpcError, match="not running"):
            client.call_tool("two")
        changes.queue.clear()

        save(tmp_path, "six")
        changes.get(timeout=20)
        assert client.call_tool("six").text == "new"
        client.call_tool("touch")
        updates.get(timeout=20)
        last = psutil.Process(int(client.call_tool("pid").text))
        assert last.ppid() == supervisor
    assert is_gone(last.pid) and is_gone(supervisor)


def test_a_host_that_opens_on_a_broken_file_waits_for_the_next_save(tmp_path, spawn):
    save(tmp_path, '"(')
    wire = spawn(*SERVE, tmp_path / "notes.py", "--reload", cwd=tmp_path)
    opening = wire.request("initialize", **hello())
    wire.wait_for_stderr("Save a file")
    save(tmp_path, "one")
    assert wire.reply(opening)["result"]["serverInfo"]["name"] == "notes"
    wire.process.stdin.close()
    assert wire.process.wait(10) == 0


def test_over_http(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    with Site(*SERVE, save(tmp_path, "one"), "--http", port, "--reload", cwd=tmp_path) as site:
        save(tmp_path, "two")
        eventually(lambda: site.stderr.count("Serving on") == 2)
        with Client.http(site.url) as client:
            pid = int(client.call_tool("pid").text)
            assert "two" in names(client)
        site.process.terminate()
        assert site.process.wait(10) == 0
        assert is_gone(pid)


def test_a_server_over_http_stops_when_the_command_is_killed(tmp_path):
    with Site.serve(save(tmp_path, "one"), "--reload", cwd=tmp_path) as site:
        with Client.http(site.url) as client:
            pid = int(client.call_tool("pid").text)
        site.process.kill()
        eventually(lambda: is_gone(pid), 10)


def test_listening_that_has_ended_is_forgotten(tmp_path, spawn):
    wire = spawn(*SERVE, save(tmp_path, "one"), "--reload", cwd=tmp_path, version=STATELESS).open()
    for _ in range(2):
        wire.request("subscriptions/listen", id=7, notifications={"toolsListChanged": True})
        assert wire.read()["method"] == "notifications/subscriptions/acknowledged"
        wire.cancel(7)
        wire.ping()


def test_a_wrong_target_still_ends_the_command(tmp_path):
    done = run(*SERVE, "missing.py", "--reload", cwd=tmp_path)
    assert done.returncode == 2
    assert "missing.py" in done.stderr
