import pytest

from mcpgreen import Context, ProtocolError, RpcError
from tests.support import ERAS, HANDSHAKE, PATIENCE

HUGE = "x" * 1_100_000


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
def test_an_oversize_response_ends_every_call_in_flight(connect, version):
    client = connect(version=version, max_frame_bytes=50_000)
    for call in [client.submit_tool("hold"), client.submit_tool("fill", {"size": 500_000})]:
        with pytest.raises(ProtocolError, match=r"One of 2 requests.*max_frame_bytes.*may still"):
            call.result(PATIENCE)
    client.call_tool("open_gate")


def test_an_oversize_answer_to_a_question_fails_the_call_that_asked(server, connect):
    @server.tool
    def ask(ctx: Context):
        return ctx.sample("Say a lot.").text

    client = connect(server, version=HANDSHAKE, on_sample=lambda request: HUGE)
    with pytest.raises(RpcError, match="frame exceeds"):
        client.call_tool("ask", timeout=PATIENCE)
