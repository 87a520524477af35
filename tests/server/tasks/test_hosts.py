"""Hosts that have no tasks, and tasks behind mounts."""

import json
import runpy

import pytest

from mcpgreen import Client, Principal, Server, Settings
from tests.support import ERAS, HANDSHAKE, SERVE, STATELESS, eventually, run
from tests.support.tasks import JOBS, Gate, id_in, named, on_stdio
from tests.support.wire import text


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.open()


def id_of(reply):
    return text(reply).split('task_id "')[1][:32]


@pytest.mark.parametrize("flags", [[], ["--no-patch"]])
@pytest.mark.parametrize("version", ERAS)
def test_a_host_waits_again_and_again(spawn, version, flags, gate, tmp_path):
    wire = spawn(*SERVE, JOBS, *flags, version=version).open()
    assert text(wire.call("echo", word="quick")) == "quick"
    refusal = wire.call("strict", **gate.arguments)
    assert "tasks extension" in json.dumps(refusal)
    reply = wire.call("stages", **gate.arguments)
    assert "isError" not in reply["result"]
    task_id = id_of(reply)
    assert id_of(wire.call("wait_for_task", task_id=task_id)) == task_id
    gate.open()
    eventually(lambda: "(writing)" in text(wire.call("wait_for_task", task_id=task_id)), 5)
    gate.open("2")
    eventually(lambda: text(wire.call("wait_for_task", task_id=task_id)) == "done")
    assert "already ended" in text(wire.call("cancel_task", task_id=task_id))

    task_id = id_of(wire.call("job", **(other := Gate(tmp_path / "other")).arguments))
    other.wait_until("began")
    assert text(wire.call("cancel_task", task_id=task_id)) == "The job is cancelled."
    other.wait_until("stopped")
    assert text(wire.call("wait_for_task", task_id=task_id)) == "The job was cancelled."

    # Each ends about when `task_wait` does.
    ids = [wire.start("echo", word=str(n), seconds=0.18 + n / 2500) for n in range(100)]
    for n, reply in enumerate(map(wire.reply, ids)):
        while "still running" in text(reply):
            reply = wire.call("wait_for_task", task_id=id_of(reply))
        assert text(reply) == str(n)
    assert wire.finish() == []


def outcome(client, task_id):
    def look():
        result = client.call_tool("wait_for_task", {"task_id": task_id})
        return "still running" not in result.text and [result]

    return eventually(look, 10)[0]


def test_waiting_relays_questions_and_keeps_the_id_whole(gate):
    with on_stdio(protocol_versions=[HANDSHAKE], on_elicit=named) as client:
        ids = [id_in(client.call_tool(tool, gate.arguments)) for tool in ("asks", "later")]
        typed = client.call_tool("typed", gate.arguments)
        assert typed.is_error
        assert typed.text.endswith("call cancel_task.")
        gate.open()
        assert [outcome(client, each).text for each in ids] == ["Ann Ann", "Ann"]
        assert outcome(client, id_in(typed)).raw["structuredContent"] == {"rows": 7}


def test_the_two_tools_stay_listed_under_search(gate):
    with on_stdio("--search-above", "3", protocol_versions=[HANDSHAKE]) as client:
        names = {tool.name for tool in client.tools()}
        assert {"wait_for_task", "cancel_task", "run_tool"} <= names
        assert "job" not in names
        result = client.call_tool("run_tool", {"name": "typed", "arguments": gate.arguments})
        gate.open()
        assert outcome(client, id_in(result)).raw["structuredContent"] == {"rows": 7}


OFFICIAL = """
import asyncio, pathlib, sys
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ElicitResult

async def named(context, params):
    return ElicitResult(action="accept", content={"name": "Ann"})

async def main(folder, command, *args):
    for mode in ("legacy", "auto"):
        gate = pathlib.Path(folder, mode)
        transport = stdio_client(StdioServerParameters(command=command, args=list(args)))
        async with Client(transport, mode=mode, elicitation_callback=named) as client:
            await client.list_tools()
            results = [await client.call_tool(t, {"gate": str(gate)}) for t in ("typed", "asks")]
            gate.touch()
            for result in results:
                task_id = result.content[0].text.split('task_id "')[1][:32]
                while "still running" in result.content[0].text:
                    result = await client.call_tool("wait_for_task", {"task_id": task_id})
                print(result.structured_content or result.content[0].text)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.peers
def test_the_official_client_gets_its_results(peer, tmp_path):
    done = run(peer("mcp-2") / "bin/python", "-c", OFFICIAL, tmp_path, *SERVE, JOBS)
    assert done.stdout == "{'rows': 7}\nAnn Ann\n" * 2, done.stderr


@pytest.fixture(params=["server", "client", "older client"])
def gateway(request, stack):
    inner = runpy.run_path(str(JOBS))["server"]
    if request.param != "server":
        versions = [HANDSHAKE] if request.param == "older client" else None
        inner = stack.enter_context(on_stdio(protocol_versions=versions))
    outer = Server("gateway", settings=Settings(task_wait=0.2))
    outer.mount(inner, prefix="up_")
    return outer


def test_a_mounted_task_for_a_host_without_tasks(gateway, connect, gate, tmp_path):
    client = connect(gateway, HANDSHAKE, on_elicit=named)
    listed = [tool.name for tool in client.tools() if tool.name.endswith("_task")]
    assert listed == ["wait_for_task", "cancel_task"]
    result = client.call_tool("up_asks", gate.arguments)
    gate.open()
    assert outcome(client, id_in(result)).text == "Ann Ann"
    result = client.call_tool("up_job", (other := Gate(tmp_path / "other")).arguments)
    assert id_in(client.call_tool("wait_for_task", {"task_id": id_in(result)})) == id_in(result)
    client.call_tool("cancel_task", {"task_id": id_in(result)})
    other.wait_until("stopped")


def test_a_mounted_task_for_a_client_with_tasks(gateway, connect, gate, tmp_path):
    client, reports = connect(gateway, STATELESS, on_elicit=named), []
    pending = client.submit_tool("up_asks", gate.arguments)
    assert pending.task_id
    gate.open()
    assert pending.result(10).text == "Ann Ann"
    other = Gate(tmp_path / "other")
    pending = client.submit_tool(
        "up_job", other.arguments, on_progress=lambda *p: reports.append(p)
    )
    eventually(lambda: pending.done() or reports)
    assert reports == [(1, 3, "reading")]
    assert pending.cancel()
    other.wait_until("stopped")


def test_two_mounts_and_a_search_leave_one_pair_of_tools(connect, gate):
    gateway = Server("gateway", settings=Settings(search_above=1))
    for name in ("one", "two"):
        inner = Server(name, settings=Settings(task_wait=0.05))
        inner.tool(name=name, task=True)(runpy.run_path(str(JOBS))["work"])
        gateway.mount(connect(inner))
    client = connect(gateway, HANDSHAKE)
    assert {"wait_for_task", "cancel_task"} <= {tool.name for tool in client.tools()}
    ids = [id_in(client.call_tool(name, gate.arguments)) for name in ("one", "two")]
    gate.open()
    assert [outcome(client, each).text for each in ids] == ["done", "done"]


def test_a_guarded_task_of_a_mounted_server(server, gate):
    server.mount(runpy.run_path(str(JOBS))["server"], prefix="up_", scopes=["mount"])
    gate.open()
    principal = Principal("ann", scopes=["mount", "jobs", "chosen"])
    with Client.in_process(server, principal=principal) as client:
        for tool in ("up_guarded", "up_chosen"):
            assert client.call_tool(tool, gate.arguments).text == "done"
