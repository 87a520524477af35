"""What people have reported of real HTTP servers, gateways and clients, rebuilt on loopback."""

import json
import queue
import ssl
import threading
import time
import zlib
from urllib.parse import urlsplit

import pytest
import trustme
from urllib3 import HTTPResponse

from mcpgreen import Client, ConnectionFailed, RpcError
from tests.support import HANDSHAKE, KITCHEN, PATIENCE, eventually
from tests.support.web import EVENTS, JSON, Browser, Site, answer, plain_server, scripted_site

STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


@pytest.fixture
def ended(stack):
    """An event that is set when the test is over."""
    event = threading.Event()
    stack.callback(event.set)
    return event


@pytest.fixture(scope="module")
def ours():
    with Site.serve(KITCHEN) as site:
        yield site


def on(method, respond):
    return lambda request: (
        respond(request) if request.message.get("method") == method else plain_server(request)
    )


def stream(request, frames, first=b""):
    request.wfile.write(STREAM_HEAD + first)
    for frame in iter(lambda: frames.get(timeout=PATIENCE), None):
        request.wfile.write(b"data: %b\n\n" % frame)


# modelcontextprotocol/python-sdk#1661
@pytest.mark.parametrize(("deferred", "words"), [({"tools/call"}, b""), (None, b"Accepted")])
def test_a_request_gets_202_and_its_answer_comes_on_the_stream(stack, deferred, words):
    def respond(request):
        if request.command == "GET":
            return stream(request, frames)
        status, headers, body = plain_server(request)
        if status != 200 or (deferred and request.message["method"] not in deferred):
            return status, headers, body
        frames.put(body)
        return 202, headers, words

    frames = queue.Queue()
    stack.callback(frames.put, None)
    with scripted_site(respond) as site, Client.http(site.url) as client:
        calls = [client.submit_tool("any") for _ in range(5)]
        assert [call.result().raw for call in calls] == [{"content": []}] * 5
        commands = [command for command, *_ in site.seen]
        assert (commands.count("POST"), commands.count("GET")) == (3 + 5, 1)


@pytest.mark.parametrize("session", ["one", ""])
def test_a_202_with_no_stream_to_answer_on_fails_at_once(session):
    def respond(request):
        is_call = request.message.get("method") == "tools/call"
        return (202, {}, b"") if is_call else plain_server(request, session)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        with pytest.raises(ConnectionFailed, match="HTTP 202"):
            client.call_tool("any")
        # Without a session, a stream might carry the answers of other clients.
        assert any(command == "GET" for command, *_ in site.seen) == bool(session)


# epam/ai-dial-core#1586
@pytest.mark.parametrize("form", [b"%b", b"data: %b\n\n"])
def test_an_answer_is_compressed_with_gzip(ended, form):
    def respond(request):
        packer = zlib.compressobj(wbits=31)
        body = packer.compress(form % answer(request.message["id"], a=1))
        if form == b"%b":
            return 200, {**JSON, "Content-Encoding": "gzip"}, body + packer.flush()
        head = STREAM_HEAD.replace(b"OK", b"OK\r\nContent-Encoding: gzip")
        request.wfile.write(head + body + packer.flush(zlib.Z_SYNC_FLUSH))
        ended.wait(PATIENCE)

    with scripted_site(on("tools/call", respond)) as site, Client.http(site.url) as client:
        assert client.call_tool("any", timeout=5).raw == {"a": 1}


# openai/codex#37228, modelcontextprotocol/python-sdk#2649
@pytest.mark.parametrize(("encoding", "body"), [("br", b"[\x19\x1e\xc1"), ("zstd", b"(\xb5/\xfd")])
def test_a_compression_that_cannot_be_read_is_not_asked_for_and_is_named(encoding, body):
    if encoding in HTTPResponse.CONTENT_DECODERS:
        pytest.skip(f"urllib3 reads {encoding} here.")

    def respond(request):
        # A proxy may unpack a body and leave the header.
        is_unpacked = request.message["params"]["name"] == "unpacked"
        sent = answer(request.message["id"], a=1) if is_unpacked else body
        return 200, {**JSON, "Content-Encoding": encoding}, sent

    with scripted_site(on("tools/call", respond)) as site, Client.http(site.url) as client:
        assert client.call_tool("unpacked").raw == {"a": 1}
        assert site.seen[-1][2]["Accept-Encoding"] == "identity"
        with pytest.raises(ConnectionFailed, match=rf"with {encoding}.*Install urllib3\["):
            client.call_tool("packed")


# modelcontextprotocol/go-sdk#633
def test_a_stream_whose_headers_never_come_is_waited_for_only_once(ended):
    def respond(request):
        if request.command == "GET":
            return ended.wait(PATIENCE) and None
        if request.message.get("method") != "initialize":
            return plain_server(request)
        offered = {"tools": {"listChanged": True}}
        body = answer(request.message["id"], protocolVersion=HANDSHAKE, capabilities=offered)
        return 200, JSON, body

    with scripted_site(respond) as site, Client.http(site.url, on_log=print) as client:
        began = time.monotonic()
        assert [client.tools() for _ in range(5)] == [[]] * 5
        # Each wait would be 2 s.
        assert time.monotonic() - began < 8


# awslabs/mcp#3295, modelcontextprotocol/rust-sdk#497
@pytest.mark.parametrize("response", [(200, JSON, b"null"), (200, {}, b""), (204, {}, b"")])
def test_a_notification_gets_another_status_than_202(response, caplog):
    respond = on("notifications/initialized", lambda _: response)
    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert not client.call_tool("any").is_error
    assert caplog.messages == []


# Neural-Harmonics/vcv-rack-plugin-mcp-server#22, chrisvel/tududi#1109
def test_a_connection_is_not_reused_when_the_server_is_about_to_close_it():
    def respond(request):
        now = time.monotonic()
        # The server's close crosses the request on the wire.
        if now - getattr(request, "used_at", now) > 0.9:
            return None
        request.used_at = now
        status, headers, body = plain_server(request)
        return status, {**headers, "Keep-Alive": "timeout=1, max=100"}, body

    with scripted_site(respond) as site, Client.http(site.url) as client:
        time.sleep(0.95)
        assert not client.call_tool("any").is_error


def test_a_call_whose_reused_connection_closes_is_not_sent_again():
    calls = []
    respond = on("tools/call", lambda request: calls.append(request.message))
    with scripted_site(respond) as site, Client.http(site.url) as client:
        with pytest.raises(ConnectionFailed):
            client.call_tool("any")
        client.ping()
    assert len(calls) == 1


# modelcontextprotocol/typescript-sdk#2469, modelcontextprotocol/typescript-sdk#2620
@pytest.mark.parametrize("status", [400, 200, 202, 204])
def test_the_probe_gets_an_empty_answer_with_a_session_id(status):
    respond = on("server/discover", lambda _: (status, {**JSON, "Mcp-Session-Id": "stray"}, b""))
    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert not client.call_tool("any").is_error
    assert {headers["Mcp-Session-Id"] for _, _, headers, _ in site.seen} == {None, "one"}


@pytest.fixture
def gateway(stack):
    """Start an HTTP+SSE server that announces one endpoint, and is really at another."""

    def start(announced, real):
        def respond(request):
            if request.command == "GET":
                return stream(request, frames, f"event: endpoint\ndata: {announced}\n\n".encode())
            if request.path != real:
                return (
                    401 if urlsplit(request.path).path == urlsplit(real).path else 404,
                    JSON,
                    missing,
                )
            if body := plain_server(request)[2]:
                frames.put(body)
            return 202, {}, b""

        frames, missing = queue.Queue(), b'{"error": "Not Found"}'
        site = stack.enter_context(scripted_site(respond))
        stack.callback(frames.put, None)
        return site

    return start


@pytest.mark.parametrize(
    ("path", "announced", "real"),
    [
        # modelcontextprotocol/python-sdk#412
        ("/mcp/sse", "/messages/?s=1", "/mcp/messages/?s=1"),
        ("/mcp/sse/", "/messages/?s=1", "/mcp/messages/?s=1"),
        # modelcontextprotocol/python-sdk#795
        ("/gateway/one/v1/sse", "/v1/messages?s=1", "/gateway/one/v1/messages?s=1"),
        # modelcontextprotocol/csharp-sdk#316
        ("/sse?code=k%2B", "messages?s=1", "/messages?s=1&code=k%2B"),
        ("/mcp/sse?code=k", "/messages?s=1", "/mcp/messages?s=1&code=k"),
        # What is announced comes first.
        ("/mcp/sse?code=k", "/messages?s=1", "/messages?s=1"),
    ],
)
def test_an_endpoint_lacks_the_prefix_or_the_key_of_the_url(gateway, path, announced, real):
    site = gateway(announced, real)
    with Client.sse(site.url.removesuffix("/mcp") + path) as client:
        assert not client.call_tool("any").is_error
    assert sum(seen == real for _, seen, _, _ in site.seen) == 3


def test_an_endpoint_that_is_nowhere_is_named(gateway):
    site = gateway("/messages?s=hunter2", "/elsewhere")
    with pytest.raises(ConnectionFailed, match=r"HTTP 404.*endpoint http\S+\d/messages$"):
        Client.sse(f"{site.url}/sse").connect()
    assert len(site.seen) == 3


# vercel/ai#16865
@pytest.mark.parametrize(
    ("form", "stays_open"),
    [
        (b"data: %b\n", True),
        (b"event: message\r\ndata: %b\r\n", True),
        (b'data: {"jsonrpc":"2.0","method":"other"}\ndata: %b\n', True),
        (b'data: {"jsonrpc":"2.0","method":"other"}\ndata: %b\n\n', True),
        (b"data: %b", False),
    ],
)
def test_an_event_lacks_its_blank_line(ended, form, stays_open):
    def respond(request):
        request.wfile.write(STREAM_HEAD + form % answer(request.message["id"], a=1))
        ended.wait(PATIENCE * stays_open)

    with scripted_site(on("tools/call", respond)) as site, Client.http(site.url) as client:
        assert client.call_tool("any", timeout=5).raw == {"a": 1}


@pytest.mark.parametrize("rest", [b'id: 2\ndata: {"jsonrpc":\n', b"id: 2\n", b"id: 2"])
def test_an_event_that_is_really_cut_short_is_asked_for_again(rest):
    def respond(request):
        if request.message.get("method") == "tools/call":
            calls.append(request.message["id"])
            return 200, EVENTS, b"id: 1\nretry: 10\ndata:\n\n" + rest
        if request.headers["Last-Event-ID"] == "1":
            return 200, EVENTS, b"data: %b\n\n" % answer(calls[0], a=1)
        return plain_server(request)

    calls = []
    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.call_tool("any").raw == {"a": 1}


# dbcls/togomcp#175, agentic-community/mcp-gateway-registry#1606
@pytest.mark.parametrize("status", [307, 301])
def test_a_redirect_for_a_slash_forgets_that_the_proxy_speaks_https(tmp_path, status):
    def respond(request):
        if request.path == "/mcp/":
            return plain_server(request)
        inner = plain.url + ("/" if request.path == "/mcp" else "/moved")
        return status, {"Location": inner}, b""

    tls, authority = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    with scripted_site(plain_server) as plain, scripted_site(respond, tls) as site:
        with Client.http(site.url, ca_file=ca_file, auth="token") as client:
            assert not client.call_tool("any").is_error
            assert site.seen[-1][2]["Authorization"] == "Bearer token"
        with pytest.raises(ConnectionFailed, match=f"{plain.url}/moved"):
            Client.http(f"{site.url}/other", ca_file=ca_file).connect()
        assert plain.seen == []


# xpzouying/xiaohongshu-mcp#697
@pytest.mark.parametrize("status", [400, 200])
def test_initialize_is_refused_for_its_version(status):
    def initialize(request):
        message, text = request.message, "Unsupported protocol version (supported: 2025-03-26)"
        offers.append((message["params"]["protocolVersion"], request.headers["Mcp-Session-Id"]))
        if offers[-1][0] == "2025-03-26":
            return 200, JSON, answer(message["id"], protocolVersion="2025-03-26")
        error = json.dumps({"id": message["id"], "error": {"code": -32602, "message": text}})
        return status, {"Mcp-Session-Id": "stray"}, (text if status == 400 else error).encode()

    offers = []
    with scripted_site(on("initialize", initialize)) as site, Client.http(site.url) as client:
        client.ping()
        assert site.seen[-1][2]["Mcp-Session-Id"] is None
    assert offers == [(HANDSHAKE, None), ("2025-03-26", None)]


# mthines/lorekit#130
@pytest.mark.parametrize("form", [b"%b", b"data: %b\n\n"])
def test_an_error_with_a_null_id_fails_the_request_that_it_came_back_on(form):
    def respond(request):
        if request.message["params"]["name"] == "slow":
            release.wait(PATIENCE)
            return plain_server(request)
        error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32001, "message": "Unauthorized"}}
        return 200, {}, form % json.dumps(error).encode()

    release = threading.Event()
    with scripted_site(on("tools/call", respond)) as site, Client.http(site.url) as client:
        slow = client.submit_tool("slow")
        eventually(lambda: len(site.seen) == 4)
        try:
            with pytest.raises(RpcError, match="Unauthorized"):
                client.call_tool("refused")
        finally:
            release.set()
        assert not slow.result().is_error


# modelcontextprotocol/python-sdk#1641
@pytest.mark.parametrize("accept", ["*/*", "application/*, text/event-stream", ""])
def test_our_server_takes_wildcards_in_accept(ours, accept):
    browser = Browser(ours)
    browser.headers = {"Accept": accept, "Content-Type": "application/json; charset=utf-8"}
    assert browser.open().call("add", a=1).json()["result"]["content"][0]["text"] == "1"


# apify/apify-mcp-server#1360
@pytest.mark.parametrize("rest", [{}, {"arguments": None}])
def test_our_server_takes_a_call_without_arguments(ours, rest):
    message = {"jsonrpc": "2.0", "id": 9, "method": "tools/call"}
    body = json.dumps({**message, "params": {"name": "whoami", **rest}})
    result = json.loads(Browser(ours).open().http("POST", body).body)["result"]
    assert result["structuredContent"]["version"] == HANDSHAKE


# junjiem/dify-plugin-tools-mcp_sse#121
def test_our_server_takes_arguments_that_are_written_as_a_string(ours):
    def call(arguments):
        message = {"jsonrpc": "2.0", "id": 9, "method": "tools/call"}
        body = json.dumps({**message, "params": {"name": "add", "arguments": arguments}})
        return json.loads(browser.http("POST", body).body)

    browser = Browser(ours).open()
    assert call('{"a": 1, "b": 2}')["result"]["content"][0]["text"] == "3"
    for wrong in ('{"a": ', "[1]", "1"):
        assert "arguments must be an object" in call(wrong)["error"]["message"]
