"""A server over HTTP that is slow to answer `server/discover`, or never does."""

import json
import threading

import pytest

from mcpgreen import Client, ConnectionFailed
from mcpgreen.client.core import negotiation
from tests.support import HANDSHAKE, PATIENCE, STATELESS, eventually
from tests.support.web import JSON, answer, plain_server, scripted_site


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(negotiation, "_PROBE_SECONDS", 0.05)
    monkeypatch.setattr(negotiation, "_LATE_ANSWER_SECONDS", 0.05)


def ignoring_the_probe(respond, hung_up, head=b""):
    def ignore_or_respond(request):
        if request.message.get("method") != "server/discover":
            return respond(request)
        request.wfile.write(head)
        request.rfile.read()
        hung_up.set()
        return None

    return ignore_or_respond


@pytest.mark.parametrize(
    "head",
    [b"", b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: ping\n\n"],
    ids=["nothing", "an empty stream"],
)
def test_the_client_falls_back_and_hangs_up_on_the_probe(head):
    hung_up = threading.Event()
    respond = ignoring_the_probe(plain_server, hung_up, head)
    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.protocol_version == HANDSHAKE
        assert not client.call_tool("any").is_error
        assert site.seen[-1][2]["Mcp-Session-Id"] == "one"
        assert hung_up.wait(PATIENCE)


def test_an_older_revision_is_offered_though_the_probe_is_unanswered():
    def respond(request):
        message = request.message
        if message.get("method") != "initialize":
            return plain_server(request)
        if message["params"]["protocolVersion"] != "2025-03-26":
            return 400, {}, b"Unsupported protocol version. Use 2025-03-26."
        return 200, JSON, answer(message["id"], protocolVersion="2025-03-26", capabilities={})

    respond = ignoring_the_probe(respond, threading.Event())
    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.protocol_version == "2025-03-26"


def test_a_demand_for_a_token_is_not_hidden_by_the_probes_silence():
    respond = ignoring_the_probe(lambda request: (401, {}, b""), threading.Event())
    with scripted_site(respond) as site, pytest.raises(ConnectionFailed) as raised:
        Client.http(site.url).connect()
    assert raised.value.http_status == 401


def test_a_server_that_answers_neither_fails_in_time():
    with scripted_site(lambda request: request.rfile.read() and None) as site:
        client = Client.http(site.url, connect_timeout=0.3)
        with pytest.raises(ConnectionFailed, match=r"did not answer within 0\.3 s"):
            client.connect()


@pytest.mark.parametrize("has_a_handshake", [True, False])
def test_a_server_that_was_only_slow_stays_stateless(monkeypatch, has_a_handshake):
    monkeypatch.setattr(negotiation, "_LATE_ANSWER_SECONDS", PATIENCE)
    was_greeted = threading.Event()

    def respond(request):
        message = request.message
        if message.get("method") == "server/discover":
            assert was_greeted.wait(PATIENCE)
            result = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}
            return 200, JSON, answer(message["id"], **result)
        if message.get("method") == "tools/list":
            return 200, JSON, answer(message["id"], tools=[])
        was_greeted.set()
        if message.get("method") == "initialize" and not has_a_handshake:
            error = {"code": -32601, "message": "No such method in this version."}
            return 404, JSON, json.dumps({"id": message["id"], "error": error}).encode()
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.protocol_version == STATELESS
        client.list_tools()
        eventually(lambda: len(site.seen) == 3 + has_a_handshake)
    in_a_session = [method for method, _, headers, _ in site.seen if "Mcp-Session-Id" in headers]
    assert in_a_session == ["DELETE"] * has_a_handshake
