import json
import logging
import math

import pytest

from mcpgreen import CapabilityError, ElicitAnswer, ProtocolError, RpcError
from tests.support import HANDSHAKE, eventually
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
    odd(name="loud").call_tool("shout", {"words": "y" * 100, "times": 3000})
    eventually(lambda: caplog.messages.count("loud: " + "y" * 100) == 3000)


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
    assert say(client, error, DONE).text == "done"
    # With two in flight, it belongs to the one that is left when the other has been answered.
    with pytest.raises(RpcError, match="Too big"):
        other.result()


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
