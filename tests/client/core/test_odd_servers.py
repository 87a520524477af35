import json
import logging
import math
import sys

import pytest

from mcpgreen import (
    CapabilityError,
    ConnectionFailed,
    ElicitAnswer,
    ProtocolError,
    RpcError,
    Server,
    Settings,
)
from tests.support import HANDSHAKE, SERVERS, eventually, run
from tests.support.schemas import Conversation


def frame(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).replace('"$ID"', "$ID")


def result(**members):
    return frame(id="$ID", result=members)


DONE = result(content=[{"type": "text", "text": "done"}])


def say(client, *lines):
    return client.call_tool("say", {"lines": lines})


def heard(client):
    return client.call_tool("heard").structured_content["heard"]


def replies(client, count):
    def found():
        messages = [message for message in heard(client) if "method" not in message]
        return len(messages) >= count and messages

    return eventually(found)


def test_what_the_client_writes_fits_the_schema(odd):
    client = odd(protocol_versions=[HANDSHAKE])
    client.tools(), client.ping(), client.set_log_level("info")
    client.submit_tool("say", {"lines": []}).cancel()
    messages = heard(client)
    assert len(messages) == 8
    for message in messages:
        Conversation(HANDSHAKE).check(message)


def test_noise_before_the_first_answer_is_logged(odd, caplog):
    assert say(odd("banner"), DONE).text == "done"
    eventually(lambda: "Welcome to odd 1.0" in caplog.text)


def test_a_flood_on_stderr_is_drained_into_the_logger(odd, caplog):
    odd().call_tool("shout", {"words": "x" * 100, "times": 50_000})
    caplog.set_level(logging.INFO, "mcpgreen")
    loud = odd(name="loud")
    loud.call_tool("shout", {"words": "y" * 100, "times": 20_000})
    loud.close()
    eventually(lambda: "Further lines like it are left out" in caplog.text)
    assert 199 <= caplog.messages.count("loud: " + "y" * 100) < 1000


def test_it_copes_with_sloppy_answers(odd):
    client = odd()
    assert say(client, DONE, result(content=[])).text == "done"
    assert say(client, DONE.replace("$ID", '"$ID"')).text == "done"
    assert say(client, DONE.replace('"jsonrpc": "2.0"', '"error": null')).text == "done"
    assert say(client, f"[{DONE}]").text == "done"
    assert say(client, DONE.replace("done", "caf$BAD")).text == "caf\ufffd"
    loose = say(client, result(content=None, isError=None, structuredContent={"a": math.nan}))
    assert (loose.content, loose.is_error) == ([], False)
    assert math.isnan(loose.structured_content["a"])


@pytest.mark.parametrize(
    ("members", "field"),
    [
        ({"content": "text"}, r"result\.content should be an array"),
        ({"content": [3]}, r"result\.content\[0\] should be an object"),
        ({"content": [{"type": "text"}]}, r"content\[0\]\.text should be a string"),
        ({"content": [{"type": "image", "data": 1}]}, r"content\[0\]\.data"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:"}}]}, "neither text nor blob"),
        ({"content": [], "isError": "yes"}, "isError"),
        ({"resultType": "later"}, "resultType"),
    ],
)
def test_content_of_the_wrong_shape_names_the_field(odd, members, field):
    with pytest.raises(ProtocolError, match=field):
        say(odd(), result(**members))


def test_unknown_fields_and_types_are_kept(odd):
    members = {"content": [{"type": "hologram", "depth": 3}], "novel": 1}
    kept = say(odd(), result(**members))
    assert (kept.raw, kept.content[0].type) == (members, "hologram")


def test_one_odd_tool_does_not_spoil_a_list(odd, caplog):
    tools = [{"name": "good", "novel": 1, "title": None}, {"name": 3}, "junk", {"name": "fine"}]
    listed = odd("pages=" + json.dumps({"first": {"tools": tools}})).tools()
    assert [tool.name for tool in listed] == ["good", "fine"]
    assert listed[0].raw["novel"] == 1
    assert "tools[1].name" in caplog.text


def test_an_empty_cursor_is_followed_and_a_repeated_one_is_not(odd, caplog):
    pages = {
        "first": {"tools": [{"name": "a"}], "nextCursor": ""},
        "": {"tools": [{"name": "b"}], "nextCursor": "x"},
        "x": {"tools": [{"name": "c"}], "nextCursor": ""},
    }
    assert [tool.name for tool in odd(f"pages={json.dumps(pages)}").tools()] == ["a", "b", "c"]
    assert "repeated a cursor" in caplog.text


def test_a_null_id_error_fails_the_only_request_in_flight(odd):
    client, error = odd(), frame(id=None, error={"code": -32600, "message": "Too big."})
    with pytest.raises(RpcError, match="Too big"):
        say(client, error)
    other = client.submit_tool("say", {"lines": []})
    # With two in flight it may be either's, so neither is left to wait for its timeout.
    for wait in (lambda: say(client, error, DONE), other.result):
        with pytest.raises(ProtocolError, match=r"One of 2 requests.*Too big"):
            wait()
    assert say(client, DONE).text == "done"


def test_a_frame_past_the_limit_fails_its_call_and_no_other(connect):
    client = connect(max_frame_bytes=50_000)
    with pytest.raises(ProtocolError, match="max_frame_bytes"):
        client.call_tool("fill", {"size": 500_000})
    with pytest.raises(RpcError, match="frame exceeds"):
        client.call_tool("echo", {"value": "x" * 2_000_000})
    assert client.call_tool("add", {"a": 1}).text == "1"


def test_pings_are_answered_and_a_used_id_is_refused(odd):
    client = odd()
    say(client, *[frame(id="p", method="ping")] * 2, frame(id="q", method="no/such"), DONE)
    pong, reused, unknown = replies(client, 3)
    assert pong == {"jsonrpc": "2.0", "id": "p", "result": {}}
    assert (reused["error"]["code"], unknown["error"]["code"]) == (-32600, -32601)


def test_logs_go_to_logging_at_their_level(odd, caplog):
    caplog.set_level(logging.DEBUG, "mcpgreen")
    levels = {"debug": 10, "notice": 20, "warning": 30, "error": 40, "emergency": 50}
    logs = [frame(method="notifications/message", params={"level": n, "data": n}) for n in levels]
    say(odd(name="odd"), *logs, DONE)
    eventually(lambda: "odd: emergency" in caplog.text)
    assert caplog.record_tuples == [("mcpgreen", n, f"odd: {name}") for name, n in levels.items()]


def test_nothing_is_sent_without_the_capability(odd):
    client = odd('capabilities={"tools": {}, "resources": {}}', protocol_versions=[HANDSHAKE])
    for action in (
        client.prompts,
        lambda: client.get_prompt("p"),
        lambda: client.subscribe("a://b", print),
        lambda: client.complete("p", "a"),
        lambda: client.set_log_level("info"),
    ):
        with pytest.raises(CapabilityError, match="did not declare"):
            action()
    assert len(heard(client)) == 3
    with pytest.raises(CapabilityError, match="tools"):
        odd("capabilities={}").call_tool("heard")


def test_a_capability_is_declared_only_with_its_callback(odd):
    def declared(**options):
        return heard(odd(protocol_versions=[HANDSHAKE], **options))[0]["params"]["capabilities"]

    assert declared() == {}
    assert declared(on_elicit_url=print) == {"elicitation": {"url": {}}}
    assert declared(on_elicit=print, on_sample=print, roots=[]) == {
        "elicitation": {"form": {}},
        "sampling": {},
        "roots": {"listChanged": True},
    }


def test_form_defaults_are_filled_in(odd):
    client = odd(on_elicit=lambda request: ElicitAnswer.accept({"b": "mine"}))
    fields = {"a": {"default": 0}, "b": {"default": "theirs"}, "c": {}}
    params = {"message": "?", "requestedSchema": {"properties": fields}}
    say(client, frame(id=1, method="elicitation/create", params=params), DONE)
    assert replies(client, 1)[0]["result"]["content"] == {"a": 0, "b": "mine"}


def test_a_callback_that_raises_is_logged_and_answered_with_an_error(odd, caplog):
    client = odd(on_sample=lambda request: {}["hunter2"], on_log=lambda message: 1 / 0)
    sample = frame(id=1, method="sampling/createMessage", params={"messages": []})
    say(client, sample, frame(method="notifications/message", params={"data": 1}), DONE)
    (reply,) = replies(client, 1)
    assert reply["error"]["code"] == -32603
    assert "hunter2" not in str(reply)
    eventually(lambda: "KeyError" in caplog.text and "ZeroDivisionError" in caplog.text)


def test_rounds_of_questions_are_bounded(odd):
    client = odd(max_rounds=3, roots=[])
    asking = result(resultType="input_required", inputRequests={"r": {"method": "roots/list"}})
    with pytest.raises(ProtocolError, match="max_rounds=3"):
        say(client, asking)
    assert sum("inputResponses" in message.get("params", {}) for message in heard(client)) == 3


@pytest.mark.parametrize("cursor", ["", "again"])
def test_an_entry_is_listed_once(odd, cursor):
    page = {"tools": [{"name": "a"}], "nextCursor": cursor}
    client = odd(f"pages={json.dumps({'first': page, cursor: page})}")
    assert [tool.name for tool in client.tools()] == ["a"]


def listing_say(schema):
    return f"pages={json.dumps({'first': {'tools': [{'name': 'say', 'outputSchema': schema}]}})}"


COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
WRONG = result(content=[], structuredContent={"n": "private"})


def test_a_result_that_breaks_its_schema_is_warned_of_once(odd, caplog):
    client, unchecked = odd(listing_say(COUNTED)), odd(listing_say(COUNTED), validate_results=False)
    client.tools(), unchecked.tools()
    say(unchecked, WRONG)
    say(client, result(content=[], structuredContent={"n": 1}))
    say(client, result(content=[], isError=True))
    assert caplog.messages == []
    assert say(client, WRONG).structured_content == say(client, WRONG).structured_content
    (warning,) = caplog.messages
    assert warning.endswith("say breaks its output schema. Invalid field 'n': expected integer.")


def test_with_validate_results_it_is_an_error_though_nothing_was_listed(odd):
    client = odd(listing_say(COUNTED), validate_results=True)
    with pytest.raises(ProtocolError, match="field 'n'"):
        say(client, WRONG)
    with pytest.raises(ProtocolError, match="no structured content"):
        client.submit_tool("say", {"lines": [DONE]}).result()


@pytest.mark.parametrize("odd_part", [{"$ref": "other.json"}, {"required": True}, {"type": 7}])
def test_an_output_schema_that_cannot_be_used_fails_no_call(odd, caplog, odd_part):
    assert say(odd(listing_say(odd_part), validate_results=True), WRONG).structured_content
    eventually(lambda: "an output schema that cannot be used" in caplog.text)


def test_a_request_from_a_stateless_server_is_not_answered(odd, caplog):
    client = odd("probe=stateless", roots=[])
    say(client, frame(id=1, method="ping"), frame(id=2, method="roots/list"), frame(id=3), DONE)
    eventually(lambda: "roots/list, which 2026-07-28 forbids" in caplog.text)
    assert all("method" in message for message in heard(client))


def test_only_a_file_is_sent_as_a_root(odd, caplog):
    client = odd(roots=["https://example.com/repo", "/srv", {"uri": "s3://bucket"}])
    say(client, frame(id=1, method="roots/list"), DONE)
    assert replies(client, 1)[0]["result"]["roots"] == [{"uri": "file:///srv", "name": "srv"}]
    assert "a root is a path or a file:// URI" in caplog.text


def test_only_the_first_completion_of_a_known_question_is_reported(odd):
    def completion(visit):
        return frame(method="notifications/elicitation/complete", params={"elicitationId": visit})

    completed = []
    client = odd(on_elicitation_complete=completed.append)
    data = {"elicitations": [{"elicitationId": "first"}, {"elicitationId": "last"}]}
    with pytest.raises(RpcError):
        say(client, frame(id="$ID", error={"code": -32042, "message": "Visit.", "data": data}))
    say(client, *map(completion, ["unknown", "first", "first", "last"]), DONE)
    eventually(lambda: "last" in completed)
    assert completed == ["first", "last"]


def test_escape_sequences_never_reach_the_logger(odd, caplog):
    caplog.set_level(logging.DEBUG, "mcpgreen")
    words = "\x1b[31mred\x1b[0m \x1b]0;title\x07 \x1b[2J\rover \x9b1A \u202e end"
    client = odd()
    client.call_tool("shout", {"words": words, "times": 1})
    log = frame(method="notifications/message", params={"logger": words, "data": words})
    say(client, words, log, frame(method=words), DONE)
    eventually(lambda: sum(" end" in text for text in caplog.messages) == 4)
    with pytest.raises(RpcError) as refused:
        say(client, frame(id="$ID", error={"code": 1, "message": words}))
    with pytest.raises(ConnectionFailed) as died:
        client.call_tool("die", {"words": words})
    for text in [*caplog.messages, str(refused.value), died.value.stderr_tail]:
        assert text.replace("\n", "").isprintable()
    assert str(refused.value).startswith("red ")


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({"required": True, "properties": {"a": {"required": True}, "b": {}}}, "a [b]"),
        ({"required": [{}, "b"], "properties": {"a": True, "b": {"type": "object"}}}, "[a] b"),
    ],
)
def test_the_commands_take_an_old_kind_of_schema(schema, shown):
    pages = {"first": {"tools": [{"name": "heard", "inputSchema": schema}]}}
    server = ["--", sys.executable, SERVERS / "odd.py", f"pages={json.dumps(pages)}"]
    assert f"heard  {shown}" in run("mcpgreen", "list", *server).stdout
    assert run("mcpgreen", "call", "heard", "a=1", "b={}", *server).returncode == 0
    assert "Traceback" not in run("mcpgreen", "check", *server).stderr


def test_a_list_with_too_many_pages_is_an_error_and_no_short_list(connect, monkeypatch):
    server = Server("long", settings=Settings(page_size=1))
    for number in range(10):
        server.tool(lambda: None, name=f"t{number}")
    monkeypatch.setattr("mcpgreen.client.core.lists.MAX_PAGES", 5)
    with pytest.raises(ProtocolError, match="pages without end"):
        connect(server).tools()
