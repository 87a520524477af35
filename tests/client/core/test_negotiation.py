import json
import queue

import pytest

from mcpgreen import Client, ConnectionFailed
from tests.support import HANDSHAKE, KITCHEN, SERVE, STATELESS, VERSIONS


def methods(client):
    heard = client.call_tool("heard").structured_content["heard"]
    return [message["method"] for message in heard][:-1]


@pytest.mark.parametrize(
    "habit",
    ['error={"code": -32601}', 'error={"code": -32602}', 'error={"code": 1}', "probe=silence"],
)
def test_it_falls_back_on_an_error_or_on_silence(odd, habit):
    client = odd(habit)
    assert methods(client) == ["server/discover", "initialize", "notifications/initialized"]
    assert client.protocol_version == HANDSHAKE


def test_a_server_that_exits_on_the_probe_is_started_again_without_one(odd):
    assert methods(odd("probe=exit", reconnect=False)) == [
        "initialize",
        "notifications/initialized",
    ]


def test_a_stateless_only_server_may_take_five_seconds_to_start():
    slow = ["-c", 'sleep 5; exec "$@"', "sh", *SERVE, KITCHEN, "--protocol-versions", STATELESS]
    with Client.stdio("sh", slow) as client:
        assert client.protocol_version == STATELESS
        assert client.call_tool("add", {"a": 1}).text == "1"


def test_a_slow_server_of_both_eras_works_in_whichever_it_entered():
    with Client.stdio("sh", ["-c", 'sleep 2.2; exec "$@"', "sh", *SERVE, KITCHEN]) as client:
        said = client.call_tool("whoami").structured_content
        assert said["version"] == client.protocol_version


def test_an_error_of_the_stateless_revision_is_no_reason_to_fall_back(odd):
    error = {"code": -32022, "data": {"supported": ["2099-01-01"], "requested": STATELESS}}
    with pytest.raises(ConnectionFailed, match="speaks 2099-01-01"):
        odd(f"error={json.dumps(error)}").connect()
    with pytest.raises(ConnectionFailed, match="refused server/discover"):
        odd('error={"code": -32021}').connect()


@pytest.mark.parametrize("version", VERSIONS)
def test_either_end_can_be_pinned(connect, version):
    assert connect(flags=["--protocol-versions", version]).protocol_version == version


@pytest.mark.parametrize(
    ("ours", "theirs"), [(STATELESS, HANDSHAKE), (HANDSHAKE, STATELESS), (HANDSHAKE, "2024-11-05")]
)
def test_no_common_revision_is_a_clear_failure(connect, ours, theirs):
    with pytest.raises(ConnectionFailed, match="speaks"):
        connect(version=ours, flags=["--protocol-versions", theirs])


def test_a_slow_server_may_refuse_the_probe_with_no_id():
    class Slow:
        """Says nothing until `initialize` has been sent beside the probe."""

        frames = queue.SimpleQueue()
        read = frames.get

        def write(self, frame):
            message = json.loads(frame)
            if message["method"] == "initialize":
                refusal = {"id": None, "error": {"code": -32601, "message": "Method not found"}}
                for answer in (
                    refusal,
                    {"id": message["id"], "result": {"protocolVersion": HANDSHAKE}},
                ):
                    self.frames.put(json.dumps({"jsonrpc": "2.0", **answer}).encode())

        def close(self):
            self.frames.put(None)

    with Client(Slow()) as client:
        assert client.protocol_version == HANDSHAKE
