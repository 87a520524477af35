"""Whatever happens to the server, the call after the failed one works, and none runs twice."""

import contextlib
import itertools
import json
import queue
import socket
import threading

import pytest

from mcpgreen import (
    CapabilityError,
    Client,
    ConnectionFailed,
    ElicitAnswer,
    Extension,
    MCPError,
    RequestTimeout,
    RpcError,
    Status,
)
from tests.support import (
    ERAS,
    HANDSHAKE,
    KITCHEN,
    PATIENCE,
    ROOT,
    SERVE,
    STATELESS,
    eventually,
    run_python,
    write as write_file,
)
from tests.support.proxies import free_port, relay, sticky_balancer
from tests.support.web import EVENTS, JSON, Site, answer, plain_server, scripted_site

THEIR_SERVER = ROOT / "tests" / "peers" / "programs" / "mcp_server.py"


def ours(port, *flags, target=KITCHEN):
    return Site(*SERVE, target, "--http", port, *flags)


@pytest.fixture
def theirs(peer):
    def start(name, port=0, transport="http"):
        return Site(peer(name) / "bin" / "python", THEIR_SERVER, transport, PORT=str(port))

    return start


def add(client):
    return client.call_tool("add", {"a": 1, "b": 2}).text


def error(id, code, message):
    return json.dumps({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})


def stateless_server(request, **capabilities):
    message = request.message
    if message["method"] == "server/discover":
        offered = {"tools": {}, "resources": {}, **capabilities}
        return 200, JSON, answer(message["id"], supportedVersions=[STATELESS], capabilities=offered)
    if message["method"] == "initialize":
        return 400, JSON, error(message["id"], -32022, "Unsupported protocol version").encode()
    return 200, JSON, answer(message["id"], content=[])


def methods(site):
    return [headers["Mcp-Method"] for _, _, headers, _ in site.seen]


@pytest.mark.parametrize("version", ERAS)
def test_the_cache_ends_with_its_token(version):
    tokens, valid = iter(["first-user", "second-user"]), ["first-user", "second-user"]

    def respond(request):
        user, message = request.headers["Authorization"].split()[1], request.message
        if user not in valid:
            return 401, {}, b""
        private = {"ttlMs": 600_000, "cacheScope": "private"}
        if message.get("method") == "resources/read":
            contents = [{"uri": "me://", "text": f"{user} {request.headers['Cookie']}"}]
            body = answer(message["id"], contents=contents, **private)
            return 200, {**JSON, "Set-Cookie": f"user={user}"}, body
        if message.get("method") == "tools/list":
            return 200, JSON, answer(message["id"], tools=[{"name": user}], **private)
        return (stateless_server if version == STATELESS else plain_server)(request)

    with scripted_site(respond) as site, Client.http(site.url, auth=lambda: next(tokens)) as client:
        assert client.tools()[0].name == "first-user"
        if version == STATELESS:
            assert client.read_resource("me://").text == "first-user None"
        del valid[0]
        client.call_tool("any")
        assert client.tools()[0].name == "second-user"
        if version == STATELESS:
            assert client.read_resource("me://").text == "second-user None"


def test_a_token_that_changes_during_a_question_does_not_lose_the_call():
    tokens, valid = iter(["first-token", "second-token"]), ["first-token", "second-token"]

    def respond(request):
        message = request.message
        if request.headers["Authorization"].split()[1] not in valid:
            return 401, {}, b""
        if message["params"].get("name") == "ask" and "inputResponses" not in message["params"]:
            asked = {"q": {"method": "elicitation/create", "params": {"message": "Sure?"}}}
            return (
                200,
                JSON,
                answer(message["id"], resultType="input_required", inputRequests=asked),
            )
        return stateless_server(request)

    def on_elicit(request):
        del valid[0]
        client.call_tool("any"), client.call_tool("any")
        return ElicitAnswer.accept()

    with scripted_site(respond) as site:
        with Client.http(site.url, auth=lambda: next(tokens), on_elicit=on_elicit) as client:
            assert not client.call_tool("ask").is_error
        assert methods(site).count("server/discover") == 2


@pytest.mark.parametrize("name", ["mcp-1.12", "mcp-1"])
def test_a_restarted_official_server_gets_a_new_session(theirs, name):
    with theirs(name) as first:
        client = Client.http(first.url)
        assert add(client) == "3"
    with theirs(name, first.port), client:
        assert add(client) == "3"
        assert client.status is Status.CONNECTED


@pytest.mark.parametrize(
    ("status", "body", "is_sent_again"),
    [
        (400, error(None, -32000, "Bad Request: No valid session ID provided"), True),
        (400, error(None, -32000, "Bad Request: Server not initialized"), True),
        (400, "Invalid session ID", True),
        (401, "Unauthorized: Session not found", True),
        (403, "session user mismatch", True),
        (410, "", True),
        (400, "", False),
        (500, "Internal Server Error", False),
        (503, "<html>No server is available</html>", False),
        (200, error("$ID", -32002, "Server not initialized"), False),
        (400, error("$ID", -32600, "Invalid session"), False),
        (404, error("$ID", -32001, "Session not found"), True),
        # Each of these may come from an application that has run the call.
        (404, error("$ID", -32602, "Order not found"), False),
        (400, '{"detail": "Checkout session expired"}', False),
        (408, "upstream session timed out", False),
        (400, error(None, -32603, "This Session's transaction has been rolled back"), False),
    ],
)
def test_however_a_server_tells_of_a_lost_session(status, body, is_sent_again):
    valid, calls = ["first"], []

    def respond(request):
        if request.message.get("method") == "tools/call":
            calls.append(request.message["params"]["name"])
        if request.headers.get("Mcp-Session-Id", valid[0]) != valid[0]:
            return status, JSON, body.replace('"$ID"', str(request.message.get("id"))).encode()
        return plain_server(request, valid[0])

    with scripted_site(respond) as site, Client.http(site.url) as client:
        valid[0] = "second"
        with contextlib.nullcontext() if is_sent_again else pytest.raises(MCPError):
            client.call_tool("one")
        client.call_tool("two")
        assert calls == ["one"] * (1 + is_sent_again) + ["two"]
        assert (client.status, client.last_error) == (Status.CONNECTED, None)


@pytest.mark.parametrize("failure", [None, (502, {}, b"")])
def test_a_session_outlasts_an_outage_and_the_status_tells_of_it(failure):
    is_down, sessions = [False], []

    def respond(request):
        if is_down[0]:
            return failure
        if request.message.get("method") == "initialize":
            sessions.append(f"session-{len(sessions)}")
        return plain_server(request, sessions and sessions[-1])

    with scripted_site(respond) as site, Client.http(site.url, reconnect=False) as client:
        is_down[0] = True
        for _ in range(2):
            with pytest.raises(ConnectionFailed):
                client.call_tool("any")
            assert client.status is Status.ERROR
            assert isinstance(client.last_error, ConnectionFailed)
        is_down[0] = False
        client.call_tool("any")
        assert (client.status, sessions) == (Status.CONNECTED, ["session-0"])


def test_a_tools_own_error_about_a_session_costs_no_session():
    def respond(request):
        if request.message.get("method") == "tools/call":
            return 200, JSON, error(request.message["id"], 1, "Browser session not found").encode()
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        for _ in range(2):
            with pytest.raises(RpcError, match="Browser"):
                client.call_tool("any")
            assert client.status is Status.CONNECTED
        assert sum("Mcp-Session-Id" not in headers for _, _, headers, _ in site.seen) == 2


def test_a_server_is_rolled_back_and_forward(theirs):
    port = free_port()
    client = Client.http(f"http://127.0.0.1:{port}/mcp")
    for start, version in [
        (lambda: theirs("mcp-2", port), STATELESS),
        (lambda: theirs("mcp-1.12", port), "2025-06-18"),
        (lambda: ours(port, "--protocol-versions", STATELESS), STATELESS),
        (lambda: ours(port, "--protocol-versions", HANDSHAKE), HANDSHAKE),
    ]:
        with start():
            assert (add(client), client.protocol_version) == ("3", version)
    client.close()


@pytest.mark.parametrize("version", ERAS)
def test_a_server_gains_prompts(tmp_path, version):
    source = "from mcpgreen import Server\nserver = Server('s')\nserver.tool(lambda: 1, name='t')\n"
    target = write_file(tmp_path / "growing.py", source)
    with ours(0, target=target) as first:
        client = Client.http(first.url, protocol_versions=version)
        for _ in range(2):
            with pytest.raises(CapabilityError):
                client.prompts()
    write_file(target, source + "server.prompt(lambda: 'Hello.', name='greet')")
    with ours(first.port, target=target), client:
        assert [prompt.name for prompt in client.prompts()] == ["greet"]


def test_a_server_without_sessions_gains_prompts():
    offered = {}

    def respond(request):
        message = request.message
        if message.get("method") == "initialize":
            return 200, JSON, answer(message["id"], protocolVersion=HANDSHAKE, capabilities=offered)
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        offered["prompts"] = {}
        assert client.prompts() == []


def test_a_running_stateless_server_gains_prompts(server, connect):
    client = connect(server)
    server.prompt(lambda: "Hello.", name="greet")
    assert client.get_prompt("greet").messages[0].text == "Hello."


@pytest.mark.parametrize("failure", [(503, {}, b""), (429, {}, b""), None])
def test_a_passing_failure_of_the_probe_is_not_taken_for_an_old_server(failure):
    failures = [failure]

    def respond(request):
        return failures.pop() if failures else stateless_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.protocol_version == STATELESS
        failures += [(503, {}, b"")] * 3
        with pytest.raises(ConnectionFailed, match="HTTP 503"):
            Client.http(site.url).connect()


@pytest.mark.parametrize("status", [403, 500, 503])
def test_a_gateway_that_refuses_only_the_probe(status):
    def respond(request):
        is_probe = request.message.get("method") == "server/discover"
        return (status, {}, b"") if is_probe else plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.protocol_version == HANDSHAKE


def test_a_balancers_cookie_keeps_a_session_on_its_server_until_that_dies(theirs, stack):
    sites = [stack.enter_context(theirs("mcp-1.12")) for _ in range(2)]
    # With no retries and no checks, the cookie goes on leading to the dead one.
    port = stack.enter_context(sticky_balancer([site.port for site in sites], "retries 0"))
    with Client.http(f"http://127.0.0.1:{port}/mcp") as client:
        assert [add(client) for _ in range(20)] == ["3"] * 20
        (used,) = [site for site in sites if "CallToolRequest" in site.stderr]
        used.process.kill(), used.process.wait()
        with pytest.raises(ConnectionFailed):
            add(client)
        assert client.status is Status.ERROR
        assert [add(client) for _ in range(20)] == ["3"] * 20


@pytest.mark.parametrize("version", ERAS)
def test_a_stream_that_dies_silently_is_opened_again(version):
    updates = queue.Queue()
    with ours(0) as site, relay(lambda _: site.port) as middle, Client.http(site.url) as other:
        url = f"http://127.0.0.1:{middle.port}/mcp"
        with Client.http(url, protocol_versions=version, idle_timeout=0.5) as client:
            client.subscribe("note://today", updates.put)
            middle.freeze()
            eventually(
                lambda: other.call_tool("touch", {"uri": "note://today"}) and updates.qsize()
            )
            assert updates.get(timeout=PATIENCE) == "note://today"


@pytest.mark.parametrize(("before", "after"), [ERAS, ERAS[::-1]])
def test_a_client_that_only_listens_follows_a_change_of_era(before, after):
    updates = queue.Queue()
    with ours(0, "--protocol-versions", before) as first:
        client = Client.http(first.url)
        client.subscribe("note://today", updates.put)
    eventually(lambda: client.status is Status.ERROR)
    with ours(first.port, "--protocol-versions", after), Client.http(first.url) as other:
        eventually(lambda: other.call_tool("touch", {"uri": "note://today"}) and updates.qsize())
        eventually(lambda: client.status is Status.CONNECTED)
        assert (client.status, client.protocol_version) == (Status.CONNECTED, after)
        client.close()


@pytest.mark.parametrize(("before", "after"), [ERAS, ERAS[::-1]])
def test_the_check_after_an_outage_notices_a_change_of_era(before, after):
    with ours(0, "--protocol-versions", before) as first:
        client = Client.http(first.url)
        client.connect()
    with pytest.raises(ConnectionFailed):
        add(client)
    with ours(first.port, "--protocol-versions", after):
        assert client.protocol_version == after
        client.close()


def test_a_listener_follows_a_rollback_to_a_server_that_refuses_with_status_200():
    stage, has_subscribed = ["stateless"], threading.Event()

    def respond(request):
        method, id = request.message.get("method"), request.message.get("id")
        if stage[0] == "stateless" and method == "subscriptions/listen":
            stage[0] = "down"
            meta = {"io.modelcontextprotocol/subscriptionId": id}
            frame = {
                "method": "notifications/subscriptions/acknowledged",
                "params": {"_meta": meta},
            }
            return 200, EVENTS, f"data: {json.dumps({'jsonrpc': '2.0', **frame})}\n\n".encode()
        if stage[0] == "stateless":
            return stateless_server(request, resources={"subscribe": True})
        if method == "subscriptions/listen":
            # The listener's own retry is the first request to reach the older server.
            stage[0] = "older"
        if stage[0] == "down":
            return 502, {}, b""
        if method in ("subscriptions/listen", "server/discover"):
            return 200, JSON, error(id, -32601, "Method not found").encode()
        if method == "initialize":
            offered = {"resources": {"subscribe": True}}
            return 200, JSON, answer(id, protocolVersion=HANDSHAKE, capabilities=offered)
        if method == "resources/subscribe":
            has_subscribed.set()
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        client.subscribe("note://today", print)
        assert has_subscribed.wait(PATIENCE)
        assert client.protocol_version == HANDSHAKE


@pytest.mark.parametrize("code", [-32020, -32022])
def test_a_handlers_error_cannot_have_its_call_sent_again(tmp_path, code):
    source = f"""
        from mcpgreen import RpcError, Server
        server, runs = Server("s"), []
        server.tool(lambda: len(runs), name="runs")

        @server.tool
        def pay():
            runs.append(1)
            raise RpcError({code}, "From an upstream.", {{"supported": ["2025-11-25"]}})
    """
    with ours(0, target=write_file(tmp_path / "paying.py", source)) as site:
        for count, version in enumerate(ERAS, 1):
            with Client.http(site.url, protocol_versions=version) as client:
                with pytest.raises(RpcError, match="upstream"):
                    client.call_tool("pay")
                assert client.call_tool("runs").text == str(count)


def test_in_a_patched_program():
    program = """
        import sys
        from mcpgreen import Client, ConnectionFailed
        with Client.http(sys.argv[1]) as client:
            try:
                client.call_tool("breaks")
            except ConnectionFailed:
                print(client.status.name, client.call_tool("works").is_error)
    """

    def respond(request):
        breaks = request.message.get("params", {}).get("name") == "breaks"
        return None if breaks else plain_server(request)

    with scripted_site(respond) as site:
        done = run_python(program, site.url, patched=True)
    assert (done.stdout, done.stderr) == ("ERROR False\n", "")


def tokens():
    return map("token-{}".format, itertools.count()).__next__


def test_a_cookie_ends_with_its_token_even_if_it_is_set_late():
    refused, arrived, released = set(), threading.Event(), threading.Event()

    def respond(request):
        token = request.headers["Authorization"].split()[1]
        if token in refused:
            return 401, {}, b""
        if request.message.get("params", {}).get("name") == "slow":
            arrived.set(), released.wait(PATIENCE)
        status, headers, body = plain_server(request)
        return status, {**headers, "Set-Cookie": f"user={token}"}, body

    with scripted_site(respond) as site, Client.http(site.url, auth=tokens()) as client:
        slow = client.submit_tool("slow")
        assert arrived.wait(PATIENCE)
        refused.add("token-0")
        client.call_tool("any"), released.set(), slow.result(), client.call_tool("any")
        assert client.status is Status.CONNECTED
        sent = {(headers["Authorization"], headers["Cookie"]) for _, _, headers, _ in site.seen}
    assert ("Bearer token-1", "user=token-1") in sent
    assert ("Bearer token-1", "user=token-0") not in sent


@pytest.mark.parametrize("status", [401, 403])
def test_a_server_that_ties_a_session_to_its_token_and_does_not_say_so(status):
    owners, refused = {}, set()

    def respond(request):
        token, session = request.headers["Authorization"], request.headers["Mcp-Session-Id"]
        if token in refused or owners.get(session, token) != token:
            return status, {}, b"Unauthorized"
        session = session or str(len(owners))
        owners[session] = token
        return plain_server(request, session)

    with scripted_site(respond) as site, Client.http(site.url, auth=tokens()) as client:
        refused.add("Bearer token-0")
        with pytest.raises(ConnectionFailed):
            client.call_tool("any")
        assert not client.call_tool("any").is_error


@pytest.mark.parametrize("statuses", [[502, 429], [502, 502]])
def test_a_brief_failure_costs_no_session(statuses):
    failures, numbers, used = [], itertools.count(), set()

    def respond(request):
        if failures:
            return failures.pop(0), {}, b""
        if request.message.get("method") == "tools/call":
            used.add(request.headers["Mcp-Session-Id"])
        is_opening = request.message.get("method") == "initialize"
        return plain_server(request, f"session-{next(numbers)}" if is_opening else None)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        failures += statuses
        for _ in range(3):
            with contextlib.suppress(ConnectionFailed):
                client.call_tool("any")
        assert client.status is Status.CONNECTED
        assert used == {"session-0"}


@pytest.mark.parametrize("is_first", [True, False])
def test_an_extension_may_use_the_client_while_the_session_is_checked(is_first):
    valid = ["first"]

    def audit(request, proceed):
        def note():
            with contextlib.suppress(MCPError):
                request.client.call_tool("audit")

        if request.method != "ping":
            return proceed()
        with contextlib.ExitStack() as afterwards:
            note() if is_first else afterwards.callback(note)
            return proceed()

    def respond(request):
        if request.message.get("params", {}).get("name") == "restart":
            valid[0] = "second"
            return 502, {}, b""
        if request.headers.get("Mcp-Session-Id", valid[0]) != valid[0]:
            return 404, {}, b""
        return plain_server(request, valid[0])

    with scripted_site(respond) as site:
        client = Client.http(site.url, extensions=[Extension(wrap=audit)])
        with client:
            with pytest.raises(ConnectionFailed):
                client.call_tool("restart")
            assert not client.call_tool("any").is_error


@pytest.mark.parametrize("losses", [1, 2])
def test_a_lost_end_of_the_handshake_is_sent_again(losses):
    heard = []

    def respond(request):
        heard.append(method := request.message.get("method"))
        is_initialized = heard.count("notifications/initialized") > losses
        if method == "notifications/initialized" and not is_initialized:
            return 503, {}, b""
        if method == "tools/call" and not is_initialized:
            return 200, JSON, error(request.message["id"], -32602, "Invalid parameters").encode()
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        with pytest.raises(RpcError) if losses == 2 else contextlib.nullcontext():
            client.call_tool("any")
        assert not client.call_tool("any").is_error


def test_connections_that_died_in_a_failover_cost_one_call():
    all_here = threading.Barrier(4, timeout=PATIENCE)

    def respond(request):
        if request.message["params"].get("name") == "meet":
            all_here.wait()
        return stateless_server(request)

    with scripted_site(respond) as site, relay(lambda _: site.server_port) as middle:
        url = f"http://127.0.0.1:{middle.port}/mcp"
        with Client.http(url) as client:
            for call in [client.submit_tool("meet") for _ in range(4)]:
                call.result()
            middle.freeze()
            with pytest.raises(RequestTimeout):
                client.call_tool("any", timeout=0.3)
            assert not client.call_tool("any", timeout=PATIENCE).is_error


@pytest.mark.parametrize(
    "refusal",
    [
        (400, JSON, error("server-error", -32600, "Bad Request: Missing session ID").encode()),
        (200, JSON, error(None, -32603, "Internal error").encode()),
        (401, {}, b""),
    ],
)
def test_a_listener_outlasts_refusals_and_hears_each_change_once(refusal):
    refusals, streams, updates = [], queue.Queue(), queue.Queue()

    def notification(method, **params):
        frame = json.dumps(
            {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}
        )
        return f"data: {frame}\n\n".encode()

    def respond(request):
        if request.message["method"] != "subscriptions/listen":
            return stateless_server(request, resources={"subscribe": True})
        if refusals:
            return refusals.pop()
        meta = {"io.modelcontextprotocol/subscriptionId": request.message["id"]}
        acknowledgement = notification("subscriptions/acknowledged", _meta=meta)
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + acknowledgement)
        streams.put(request.connection)
        with contextlib.suppress(OSError):
            request.connection.recv(1)
        return None

    def is_open(connection):
        return connection.fileno() >= 0

    with scripted_site(respond) as site, Client.http(site.url, auth=tokens()) as client:
        client.subscribe("note://today", updates.put)
        refusals += [refusal] * 2
        streams.get().shutdown(socket.SHUT_RDWR)

        def is_heard():
            for connection in filter(is_open, list(streams.queue)):
                with contextlib.suppress(OSError):
                    connection.sendall(notification("resources/updated", uri="note://today"))
            return updates.qsize() and sum(map(is_open, list(streams.queue))) == 1

        eventually(is_heard)


def test_a_stream_that_has_worked_is_never_given_up():
    streams = []

    def respond(request):
        if request.command != "GET":
            return plain_server(request)
        streams.append(request)
        pages = {2: (200, {"Content-Type": "text/html"}, b"<p>Back soon"), 3: (404, {}, b"")}
        return pages.get(len(streams), (200, EVENTS, b"retry: 10\n\n"))

    def without_session(request):
        status, headers, body = respond(request)
        return status, {k: v for k, v in headers.items() if k != "Mcp-Session-Id"}, body

    with scripted_site(without_session) as site, Client.http(site.url, on_log=print):
        eventually(lambda: len(streams) > 3)
