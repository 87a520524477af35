import pytest

from mcpgreen import ProtocolError, RpcError
from tests.client.core.test_odd_servers import DONE, frame, heard, say
from tests.support import ERAS, PATIENCE

HUGE = "x" * 1_100_000
NAMELESS = frame(id=None, error={"code": -32600, "message": "Too big."})


def unanswered(client):
    """Leave a call in flight, and return it with the line that would answer it."""
    call = client.submit_tool("say", {"lines": []})
    request_id = [m["id"] for m in heard(client) if m.get("method") == "tools/call"][-2]
    return call, DONE.replace("$ID", str(request_id))


@pytest.mark.parametrize("version", ERAS)
def test_oversize_requests_all_fail_and_spare_a_slow_call(connect, version):
    client = connect(version=version)
    slow = client.submit_tool("hold")
    for call in [client.submit_tool("echo", {"value": HUGE}) for _ in range(5)]:
        with pytest.raises(RpcError, match="frame exceeds"):
            call.result(PATIENCE)
    client.call_tool("open_gate")
    assert slow.result(PATIENCE).text == "passed"


@pytest.mark.parametrize("version", ERAS)
def test_an_oversize_frame_that_nothing_waits_for_harms_no_call(connect, version):
    client = connect(version=version)
    slow = client.submit_tool("hold")
    client.notify("acme/note", {"text": HUGE})
    client.submit_tool("echo", {"value": HUGE}).cancel()
    client.call_tool("open_gate")
    assert slow.result(PATIENCE).text == "passed"


@pytest.mark.parametrize("version", ERAS)
@pytest.mark.parametrize("beside_a_slow_call", [False, True])
def test_oversize_responses_all_fail(connect, version, beside_a_slow_call):
    client = connect(version=version, max_frame_bytes=50_000)
    slow = client.submit_tool("hold") if beside_a_slow_call else None
    calls = [client.submit_tool("fill", {"size": 500_000}) for _ in range(5)]
    client.call_tool("open_gate")
    for call in calls:
        with pytest.raises(ProtocolError, match="max_frame_bytes"):
            call.result(PATIENCE)
    assert slow is None or slow.result(PATIENCE).text == "passed"


def test_errors_that_state_no_limit_are_counted_against_their_suspects(odd):
    client = odd()
    (first, _), (second, _), (innocent, its_answer) = (unanswered(client) for _ in range(3))
    say(client, NAMELESS, NAMELESS, DONE)
    later, later_answer = unanswered(client)
    assert not first.done()
    say(client, its_answer, DONE)
    for call in (first, second):
        with pytest.raises(RpcError, match="Too big"):
            call.result(PATIENCE)
    say(client, later_answer, DONE)
    assert innocent.result().text == later.result().text == "done"


def test_a_cancelled_suspect_does_not_pass_the_blame_on(odd):
    client = odd()
    (cancelled, _), (innocent, its_answer) = unanswered(client), unanswered(client)
    say(client, NAMELESS, DONE)
    cancelled.cancel()
    client.ping()
    say(client, its_answer, DONE)
    assert innocent.result().text == "done"
    with pytest.raises(RpcError, match="Too big"):
        say(client, NAMELESS)
