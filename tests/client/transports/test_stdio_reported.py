"""What people have reported of real stdio servers, rebuilt with one that misbehaves as told."""

import json

import pytest

from mcpgreen import ConnectionFailed, RequestTimeout
from tests.support import HANDSHAKE, eventually


def frame(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).replace('"$ID"', "$ID")


def text_result(text):
    return frame(id="$ID", result={"content": [{"type": "text", "text": text}]})


DONE = text_result("done")


def say(client, *lines):
    return client.call_tool("say", {"lines": lines}, timeout=5)


def heard(client):
    return client.call_tool("heard").structured_content["heard"]


def test_a_frame_that_shares_its_line_is_not_read_and_the_timeout_says_so(odd, caplog):
    client = odd()
    with pytest.raises(RequestTimeout, match="same line as a frame"):
        client.call_tool("say", {"lines": ["Loading... " + DONE]}, timeout=1)
    eventually(lambda: "not MCP: Loading... " in caplog.text)
    assert say(client, DONE).text == "done"


@pytest.mark.parametrize("form", ["upstream said: %s", "[in] %s", "<<%s", "x=%s", '{"id": [%s'])
def test_a_frame_that_a_log_quotes_is_not_taken(odd, form):
    assert say(odd(), form % text_result("quoted"), DONE).text == "done"


# Azure/azure-mcp#644
def test_json_that_is_not_mcp_is_printed_over_several_lines(odd):
    noise = json.dumps({"status": 200, "message": "Success", "results": []}, indent=2)
    assert say(odd(), noise, DONE).text == "done"


# buildomator/buildomator#7, open-agreements/open-agreements#116
def test_frames_have_a_content_length_and_no_newline(odd):
    client = odd("lengths", connect_timeout=5)
    assert say(client, frame(method="other"), DONE).text == "done"
    calls = [client.submit_tool("say", {"lines": [text_result("é" * n)]}) for n in (1, 50_000, 2)]
    assert [len(call.result().text) for call in calls] == [1, 50_000, 2]


# strowk/mcp-k8s-go#40
def test_the_revision_is_the_draft_of_the_first_one(odd):
    assert odd("version=2024-10-07").protocol_version == "2024-11-05"
    with pytest.raises(ConnectionFailed, match=r"speaks 1\.0, and this client"):
        odd("version=1.0").connect()


@pytest.mark.parametrize(
    ("words", "offers"),
    [
        # ThinkInAIXYZ/go-mcp#164
        ("protocol version not supported, supported version is 2024-11-05", 2),
        # hkr04/cpp-mcp#10
        ("Unsupported protocol version", 4),
    ],
)
def test_initialize_is_refused_for_its_version(odd, words, offers):
    habits = ("only=2024-11-05", f"refusal={words}")
    client = odd(*habits, on_elicit=print)
    assert client.protocol_version == "2024-11-05"
    assert sum(message["method"] == "initialize" for message in heard(client)) == offers
    with pytest.raises(ConnectionFailed, match=words):
        odd(*habits, protocol_versions=[HANDSHAKE, "2025-06-18"]).connect()


def test_a_refusal_for_another_reason_brings_no_second_offer(odd):
    with pytest.raises(ConnectionFailed, match="No licence"):
        odd("only=2024-11-05", "refusal=No licence").connect()


# use-novamira/novamira#82
def test_php_writes_empty_properties_as_an_array(odd):
    tool = {"name": "a", "inputSchema": {"type": "object", "properties": []}}
    pages = f"pages={json.dumps({'first': {'tools': [tool]}})}"
    assert [tool.name for tool in odd(pages, 'capabilities={"tools": []}').tools()] == ["a"]


# cristianuibar/bricks-mcp#45
def test_php_writes_other_empty_objects_as_arrays(odd):
    empty = {"annotations": [], "_meta": []}
    listed = {"name": "a", "inputSchema": [], "outputSchema": [], **empty}
    client = odd(f"pages={json.dumps({'first': {'tools': [listed]}})}")
    assert say(client, frame(id="$ID", result=[])).raw == {}
    (tool,) = client.tools()
    assert (tool.input_schema, tool.output_schema) == ({"type": "object"}, None)
    block = {"type": "text", "text": "done", **empty}
    assert say(client, frame(id="$ID", result={"content": [block], "_meta": []})).text == "done"
