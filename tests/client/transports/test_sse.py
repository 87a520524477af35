"""The HTTP+SSE transport of 2024."""

import json
import queue
import threading

import pytest

from mcpgreen import Client, ConnectionFailed, RequestTimeout, Status
from tests.support import KITCHEN, PATIENCE, ROOT, eventually, run, run_python
from tests.support.proxies import relay
from tests.support.web import Site, plain_server, scripted_site

THEIR_SERVER = ROOT / "tests" / "peers" / "programs" / "mcp_server.py"


def official(peer, name="mcp-1", port=0):
    site = Site(peer(name) / "bin" / "python", THEIR_SERVER, "sse", PORT=str(port))
    site.url = f"{site.root}/sse"
    return site


@pytest.fixture(scope="module")
def site(peer):
    with official(peer) as site:
        yield site


@pytest.fixture
def scripted(stack):
    """Start a server that announces `endpoint`. Its `stream` takes frames, or None to end it."""

    def start(endpoint="/post?session=hunter2", respond=plain_server):
        def serve(request):
            if request.command == "GET":
                stream = site.stream = queue.Queue()
                request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
                request.wfile.write(f"event: endpoint\r\ndata: {endpoint}\r\n\r\n".encode())
                for frame in iter(lambda: stream.get(timeout=PATIENCE), None):
                    request.wfile.write(b"data: %b\n\n" % frame)
                return None
            if not request.path.startswith("/post"):
                return 404, {}, b"Cannot POST"
            site.posted.append(request.message)
            status, _, body = respond(request) or (202, {}, b"")
            if status == 200:
                site.stream.put(body)
            return (202, {}, b"Accepted") if status < 300 else (status, {}, body)

        site = stack.enter_context(scripted_site(serve))
        site.posted = []
        stack.callback(lambda: site.stream.put(None))
        return site

    return start


def add(client, a=1):
    return client.call_tool("add", {"a": a, "b": 2}).text


@pytest.mark.parametrize("make", [Client.sse, Client.http])
def test_the_official_server(site, make):
    with make(site.url) as client:
        assert client.server_info.name == "official"
        calls = [client.submit_tool("add", {"a": a, "b": 2}) for a in range(20)]
        assert [call.result().text for call in calls] == [str(a + 2) for a in range(20)]
        assert client.read_resource("note://today").text == "sunny"


def test_from_the_command_and_from_a_patched_program(site):
    assert run("mcpgreen", "call", site.url, "add", "a=1", "b=2").stdout == "3\n"
    program = """
        import sys
        from mcpgreen import Client
        print(Client.sse(sys.argv[1]).call_tool("add", {"a": 1, "b": 2}).text)
    """
    done = run_python(program, site.url, patched=True)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_a_restart(peer):
    with official(peer, "mcp-1.12") as first:
        client = Client.http(first.url)
        assert add(client) == "3"
    eventually(lambda: client.status is Status.ERROR)
    with official(peer, "mcp-1.12", first.port), client:
        assert add(client) == "3"


def test_a_quiet_stream_is_kept_and_a_dead_one_is_replaced(scripted):
    site = scripted()
    with relay(lambda _: site.server_port) as middle:
        url = f"http://127.0.0.1:{middle.port}/sse"
        with Client.sse(url, idle_timeout=1.5, on_log=print) as client:
            first = site.stream
            eventually(lambda: sum(message["method"] == "ping" for message in site.posted) >= 2)
            assert site.stream is first
            middle.freeze()
            eventually(lambda: site.stream is not first)
            client.ping()
            first.put(None)


@pytest.mark.parametrize("make", [Client.sse, Client.http])
def test_an_endpoint_on_another_origin_is_refused(scripted, make):
    with scripted_site(plain_server) as other:
        site = scripted(f"{other.url}?session=hunter2")
        with pytest.raises(ConnectionFailed, match=r"HTTP\+SSE.*/mcp, .* another origin"):
            make(site.url, auth="token").connect()
        assert other.seen == []


def test_questions_credentials_and_cancellation(scripted):
    def respond(request):
        assert request.headers["Authorization"] == "Bearer token"
        if request.message.get("method") == "tools/call":
            return (
                200,
                {},
                json.dumps({"jsonrpc": "2.0", "id": "q", "method": "roots/list"}).encode(),
            )
        return plain_server(request) if "method" in request.message else None

    site = scripted(respond=respond)
    with Client.sse(site.url, auth="token", roots=["/srv"]) as client:
        with pytest.raises(RequestTimeout):
            client.call_tool("asks", timeout=0.5)
        eventually(lambda: len(site.posted) == 5)
    said = {message.get("method"): message for message in site.posted}
    assert said[None]["result"]["roots"][0]["uri"] == "file:///srv"
    assert said["notifications/cancelled"]["params"]["requestId"] == said["tools/call"]["id"]


def test_a_call_is_sent_again_only_if_it_was_turned_away(scripted):
    refusals, arrived = [(404, {}, b"Could not find session=hunter2")], threading.Event()

    def respond(request):
        name = request.message.get("params", {}).get("name")
        if name == "slow":
            return arrived.set()
        return refusals.pop() if name and refusals else plain_server(request)

    site = scripted(respond=respond)
    with Client.sse(site.url) as client:
        first = site.stream
        client.call_tool("quick")
        first.put(None)
        call = client.submit_tool("slow")
        assert arrived.wait(PATIENCE)
        site.stream.put(None)
        with pytest.raises(ConnectionFailed, match="ended its stream"):
            call.result()
        refusals.append((500, {}, b"Crashed in session=hunter2"))
        with pytest.raises(ConnectionFailed, match=r"Crashed in \*\*\*"):
            client.call_tool("crash")
    names = [m["params"]["name"] for m in site.posted if m["method"] == "tools/call"]
    assert names == ["quick", "quick", "slow", "crash"]


def test_a_wrong_guess_of_transport_is_explained():
    with Site.serve(KITCHEN) as site:
        with pytest.raises(ConnectionFailed, match=r"HTTP 405.*use Client\.http"):
            Client.sse(site.url).connect()
        with pytest.raises(ConnectionFailed, match="HTTP 404: The MCP endpoint is /mcp"):
            Client.http(f"{site.root}/wrong").connect()


def test_a_new_token_gets_a_stream_of_its_own(scripted):
    tokens, refused, streams = iter(["first-user", "second-user"]), set(), []

    def respond(request):
        if request.headers["Authorization"] in refused:
            return 401, {}, b""
        if request.message.get("method") == "tools/call":
            streams.append(site.stream)
        return plain_server(request)

    site = scripted(respond=respond)
    with Client.sse(site.url, auth=lambda: next(tokens)) as client:
        first = site.stream
        refused.add("Bearer first-user")
        client.call_tool("any")
        first.put(None)
    assert len(streams) == 1
    assert streams[0] is not first


def test_a_fallback_that_cannot_be_made_is_named(site):
    with pytest.raises(ConnectionFailed, match=r"HTTP 405.*HTTP\+SSE.*protocol_versions"):
        Client.http(site.url, protocol_versions="2026-07-28").connect()
