import queue
from pathlib import Path

import pytest

from mcpgreen import Client, ElicitAnswer
from tests.support import HANDSHAKE, PATIENCE, STATELESS, eventually, run
from tests.support.web import Site

pytestmark = pytest.mark.peers

OFFICIAL = Path(__file__).with_name("programs") / "mcp_server.py"


@pytest.fixture(params=["stdio", "http"])
def official(request, peer, stack):
    def connect(name, **options):
        python = peer(name) / "bin/python"
        if request.param == "stdio":
            return stack.enter_context(Client.stdio(python, [OFFICIAL], **options))
        site = stack.enter_context(Site(python, OFFICIAL, "http"))
        return stack.enter_context(Client.http(site.url, **options))

    return connect


@pytest.mark.parametrize("pinned", [None, HANDSHAKE])
def test_mcp_2(official, pinned):
    client = official(
        "mcp-2",
        protocol_versions=pinned,
        on_elicit=lambda request: ElicitAnswer.accept({"name": "you"}),
    )
    assert client.protocol_version == (pinned or STATELESS)
    client.ping()
    assert [tool.name for tool in client.tools()] == ["add", "greet", "touch"]
    assert client.call_tool("add", {"a": 2, "b": 3}).structured_content == {"result": 5}
    assert client.call_tool("greet").text == "Hello, you."
    if pinned is None:
        updates = queue.Queue()
        client.subscribe("note://today", updates.put)
        client.call_tool("touch")
        assert updates.get(timeout=PATIENCE) == "note://today"


def test_mcp_1(official):
    client = official("mcp-1")
    assert (client.protocol_version, client.tools()[0].name) == (HANDSHAKE, "add")
    assert client.call_tool("add", {"a": 2, "b": 3}).text == "5"
    assert client.read_resource("note://today").text == "sunny"


def test_filesystem(peer, tmp_path):
    (tmp_path / "terms.txt").write_text("Thirty days.")
    command = peer("filesystem") / "node_modules/.bin/mcp-server-filesystem"
    with Client.stdio(command, [tmp_path]) as client:
        assert "read_text_file" in [tool.name for tool in client.tools()]
        result = client.call_tool("read_text_file", {"path": tmp_path / "terms.txt"})
        assert result.text == "Thirty days."
        assert client.call_tool("read_text_file", {"path": tmp_path / "none.txt"}).is_error


@pytest.fixture
def everything_command(peer):
    return peer("everything") / "node_modules/.bin/mcp-server-everything"


def test_everything(everything_command, stack):
    logs, updates, changes, steps = queue.Queue(), queue.Queue(), queue.Queue(), []
    client = Client.stdio(
        everything_command,
        roots=["/srv/docs"],
        on_log=logs.put,
        on_list_changed=changes.put,
        on_sample=lambda request: "Sampled by us.",
        on_elicit=lambda request: ElicitAnswer.accept({"name": "Filled by us"}),
        on_elicit_url=lambda request: ElicitAnswer.accept(),
        shutdown_grace=0.2,
    )
    call = stack.enter_context(client).call_tool
    eventually(lambda: "trigger-sampling-request" in [tool.name for tool in client.tools()])
    assert "5" in call("get-sum", {"a": 2, "b": 3}).text
    assert call("get-tiny-image").content[1].data.startswith(b"\x89PNG")
    assert call("get-resource-links", {"count": 1}).content[1].uri.startswith("demo://")
    assert (
        "temperature" in call("get-structured-content", {"location": "Chicago"}).structured_content
    )
    slow = {"duration": 0.3, "steps": 3}
    call("trigger-long-running-operation", slow, on_progress=lambda *step: steps.append(step[:2]))
    assert steps == [(1, 3), (2, 3), (3, 3)]

    document = client.resources()[0].uri
    assert client.read_resource(document).text
    template = client.resource_templates()[0]
    assert client.complete(template, "resourceId", "1").values == ["1"]
    assert client.read_resource("demo://resource/dynamic/blob/1").contents[0].blob
    client.subscribe(document, updates.put)
    call("toggle-subscriber-updates")
    assert updates.get(timeout=PATIENCE) == document
    client.unsubscribe(document)
    call("gzip-file-as-resource", {"name": "new.gz", "data": "data:text/plain,hello"})
    assert "resources" in iter(lambda: changes.get(timeout=PATIENCE), None)
    assert "new.gz" in [resource.name for resource in client.resources()]

    assert "args-prompt" in [prompt.name for prompt in client.prompts()]
    assert "Oslo" in client.get_prompt("args-prompt", {"city": "Oslo"}).messages[0].text
    assert client.complete("completable-prompt", "department", "E").values == ["Engineering"]
    assert client.complete("completable-prompt", "name", "", {"department": "Sales"}).values

    client.set_log_level("debug")
    call("toggle-simulated-logging")
    assert any(
        "level" in str(m.data).lower() for m in iter(lambda: logs.get(timeout=PATIENCE), None)
    )
    assert "Filled by us" in call("trigger-elicitation-request").text
    assert "accept" in call("trigger-url-elicitation", {"url": "https://example.com"}).text
    assert "Sampled by us." in call("trigger-sampling-request", {"prompt": "Hi"}).text
    assert "file:///srv/docs" in call("get-roots-list").text


def test_check_works_on_a_server_that_is_not_ours(everything_command):
    done = run("mcpgreen", "check", "--", everything_command)
    assert "tools: 1" in done.stdout
