"""Servers, proxies and environments that bend the rules of HTTP."""

import contextlib
import json
import os
import queue
import select
import socket
import ssl
import threading

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from mcpgreen import Client, ConnectionFailed, RequestTimeout, RpcError, Server
from tests.support import HANDSHAKE, KITCHEN, PATIENCE, STATELESS, run_python, write
from tests.support.older import needs
from tests.support.proxies import haproxy, read_connect, read_socks5, relay
from tests.support.tasks import HAS_TASKS
from tests.support.web import EVENTS, JSON, Site, answer, plain_server, scripted_site


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)


@pytest.fixture
def tls(tmp_path):
    """A server's context, with its authority's certificate in ca.pem and its own in own.pem."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.authority = trustme.CA()
    own = context.authority.issue_cert("127.0.0.1")
    own.configure_cert(context)
    own.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    context.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


def on_call(respond):
    return lambda request: (
        respond(request) if request.message.get("method") == "tools/call" else plain_server(request)
    )


def test_cookies_go_back_to_their_own_origin_only():
    def respond(request):
        if request.message.get("method") == "ping":
            return 307, {"Location": other.url}, b""
        status, headers, body = plain_server(request)
        return status, {**headers, "Set-Cookie": f"c{len(site.seen)}={'x' * 3000}; Path=/"}, body

    def elsewhere(request):
        return 200, {**JSON, "Set-Cookie": "planted=1; Path=/"}, answer(request.message["id"])

    with scripted_site(elsewhere) as other, scripted_site(respond) as site:
        with Client.http(site.url, headers={"cookie": "mine=1"}) as client:
            client.ping(), client.call_tool("any")
            sent = site.seen[-1][2].get_all("Cookie")
        assert other.seen[0][2]["Cookie"] is None
        # The oldest has made room.
        assert [pair[:2] for pair in sent[0].split("; ")] == ["mi", "c2", "c3"]


def test_a_301_is_followed_within_the_origin():
    def respond(request):
        return (
            plain_server(request) if request.path == "/mcp/" else (301, {"Location": "mcp/"}, b"")
        )

    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert not client.call_tool("any").is_error


@pytest.mark.parametrize(
    ("status", "location"), [(301, "http://127.0.0.1:1/new"), (302, "/new"), (307, "/new")]
)
def test_a_redirect_that_is_not_followed_is_named(status, location):
    with scripted_site(lambda _: (status, {"Location": f"{location}?key=hunter2"}, b"")) as site:
        with pytest.raises(
            ConnectionFailed, match=rf"HTTP {status}, which leads to http\S+/new\. "
        ):
            Client.http(site.url).connect()
        assert (status == 307) == any(path != "/mcp" for _, path, _, _ in site.seen)


def test_informational_responses_are_passed_over():
    def respond(request):
        request.wfile.write(
            b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 102 On\r\n\r\n"
        )
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert not client.call_tool("any").is_error


@pytest.mark.parametrize(
    ("headers", "form"),
    [
        (EVENTS, b"%b"),
        (EVENTS, b"\xef\xbb\xbf\n %b\n"),
        (JSON, b"event: message\ndata: %b\n\n"),
        ({"Content-Type": "text/plain"}, b"%b"),
        ({}, b"[%b]"),
    ],
)
def test_a_body_is_read_for_what_it_is(headers, form):
    respond = on_call(lambda request: (200, headers, form % answer(request.message["id"], a=1)))
    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.call_tool("any").raw == {"a": 1}


@pytest.mark.parametrize("agreed", [{}, {"resourceSubscriptions": ["doc://a%20b"]}])
def test_a_declined_subscription_raises(agreed):
    ended, heard = threading.Event(), queue.Queue()

    def respond(request):
        message = request.message
        if message["method"] == "server/discover":
            offered = {"resources": {"subscribe": True}}
            body = answer(message["id"], supportedVersions=[STATELESS], capabilities=offered)
            return 200, JSON, body
        meta = {"io.modelcontextprotocol/subscriptionId": message["id"]}
        method = "notifications/subscriptions/acknowledged"
        ack = {
            "jsonrpc": "2.0",
            "method": method,
            "params": {"_meta": meta, "notifications": agreed},
        }
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\ndata: %b\n\n" % json.dumps(ack).encode())
        change = {**ack, "method": "notifications/resources/updated"}
        change["params"] = {"uri": "doc://a%20b"}
        request.wfile.write(b"data: %b\n\n" % json.dumps(change).encode())
        ended.wait(PATIENCE)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        with contextlib.nullcontext() if agreed else pytest.raises(RpcError, match="declined"):
            client.subscribe("doc://a b", heard.put)
            assert heard.get(timeout=PATIENCE) == "doc://a b"
        with pytest.raises(RpcError, match="declined to watch doc://other"):
            client.subscribe("doc://other", print)
        ended.set()


def test_haproxy_as_the_proxy(monkeypatch):
    as_a_proxy = "http-request set-uri %[pathq]"
    with (
        Site.serve(KITCHEN) as site,
        haproxy(as_a_proxy, f"server s 127.0.0.1:{site.port}") as port,
    ):
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{port}")
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            with Client.http(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp") as client:
                assert client.call_tool("add", {"a": 1, "b": 2}).text == "3"


def test_a_timeout_through_an_https_proxy(tls, tmp_path, monkeypatch, stack):
    needs("urllib3", "1.26.9", "HTTPS proxy by its IP address")
    ended = threading.Event()
    site = stack.enter_context(scripted_site(on_call(lambda _: ended.wait(PATIENCE) and None), tls))
    stack.callback(ended.set)
    tunnel = stack.enter_context(relay(read_connect))
    lines = ["mode tcp", f"server tunnel 127.0.0.1:{tunnel.port}"]
    port = stack.enter_context(haproxy(*lines, bind=f"ssl crt {tmp_path / 'own.pem'}"))
    monkeypatch.setenv("https_proxy", f"https://127.0.0.1:{port}")
    with Client.http(site.url, ca_file=tmp_path / "ca.pem") as client:
        with pytest.raises(RequestTimeout):
            client.call_tool("slow", timeout=0.2)
        client.ping()
    assert set(tunnel.ports) == {site.server_port}


@pytest.mark.parametrize(
    ("exceptions", "is_direct"),
    [
        ("127.0.0.0/8", True),
        ("example.com, 127.0.0.1:{port}", True),
        ("*", True),
        ("10.0.0.0/8,::1,127.0.0.1:1,localhost,127.0.0.1/99", False),
    ],
)
def test_no_proxy(monkeypatch, exceptions, is_direct):
    with scripted_site(plain_server) as proxy, scripted_site(plain_server) as site:
        monkeypatch.setenv("ALL_PROXY", proxy.url.removesuffix("/mcp"))
        monkeypatch.setenv("NO_PROXY", exceptions.format(port=site.server_port))
        with Client.http(site.url):
            assert (bool(site.seen), bool(proxy.seen)) == (is_direct, not is_direct)


def test_a_socks_proxy(monkeypatch):
    with scripted_site(plain_server) as site, relay(read_socks5) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.port}")
        with Client.http(site.url) as client:
            client.ping()
        assert set(proxy.ports) == {site.server_port}
        program = """
            import sys
            sys.modules["socks"] = None
            from mcpgreen import Client, ConnectionFailed
            try:
                Client.http(sys.argv[1]).connect()
            except ConnectionFailed as error:
                print(error)
        """
        assert "needs PySocks" in run_python(program, site.url).stdout


def test_an_openapi_tool_does_not_use_all_proxy(monkeypatch, connect):
    document = {"openapi": "3.1.0", "paths": {"/a": {"get": {"operationId": "a"}}}}
    with scripted_site(plain_server) as site, relay(read_socks5) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.port}")
        connect(Server.from_openapi(document, base_url=site.url)).call_tool("a")
        assert (len(site.seen), list(proxy.ports)) == (1, [])


@pytest.mark.parametrize(("exception", "is_direct"), [("169.254/16", False), ("127/8", True)])
def test_the_proxies_of_macos_are_read_outside_the_process(tmp_path, exception, is_direct):
    program = """
        import os, sys, urllib.request
        from mcpgreen import Client
        Client.http(sys.argv[1], disabled=True)
        sys.platform = "darwin"
        urllib.request.getproxies = urllib.request.proxy_bypass = os.abort
        if os.fork() == 0:
            with Client.http(sys.argv[1]):
                os._exit(0)
        print(os.wait()[1])
    """
    with scripted_site(plain_server) as proxy, scripted_site(plain_server) as site:
        settings = f"""
            #!/bin/sh
            echo '<dictionary> {{
              ExceptionsList : <array> {{
                0 : *.local
                1 : {exception}
              }}
              HTTPEnable : 1
              HTTPPort : {proxy.server_port}
              HTTPProxy : 127.0.0.1
            }}'
        """
        write(tmp_path / "scutil", settings).chmod(0o755)
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        assert run_python(program, site.url, env=env).stdout == "0\n"
        assert (bool(site.seen), bool(proxy.seen)) == (is_direct, not is_direct)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_bundle_that_requests_would_trust(tls, tmp_path, monkeypatch, variable):
    with scripted_site(plain_server, tls) as site:
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        with Client.http(site.url) as client:
            client.ping()
        monkeypatch.setenv(variable, str(tmp_path / "gone.pem"))
        with pytest.raises(ConnectionFailed, match=rf"{variable} names \S+gone.pem"):
            Client.http(site.url).connect()
        Client.http(site.url, ca_file=tmp_path / "ca.pem").ping()


def test_a_client_certificate(tls, tmp_path):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.authority.configure_trust(tls)
    issued = tls.authority.issue_cert("client.example")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    encrypted = key.private_bytes(*form, serialization.BestAvailableEncryption(b"word"))
    (tmp_path / "key.pem").write_bytes(encrypted)
    files = {f"{name}_file": tmp_path / f"{name}.pem" for name in ("ca", "cert", "key")}
    respond = on_call(lambda _: (307, {"Location": other.url}, b""))
    with scripted_site(respond, tls) as site, scripted_site(plain_server, tls) as other:
        with pytest.raises(ConnectionFailed, match="as ca_file"):
            Client.http(site.url).connect()
        with pytest.raises(ConnectionFailed):
            Client.http(site.url, ca_file=files["ca_file"]).connect()
        with pytest.raises(ConnectionFailed, match="key_password"):
            Client.http(site.url, **files).connect()
        with Client.http(site.url, **files, key_password="word") as client:
            with pytest.raises(ConnectionFailed):
                client.call_tool("is sent elsewhere")
            assert other.seen == []


def test_no_part_of_a_login_or_a_key_is_repeated():
    def respond(request):
        return 403, {}, f"No: {request.headers['Authorization']} me:hunter@2 hunter3".encode()

    with scripted_site(respond) as site:
        url = site.url.replace("//", "//me:hunter%402@") + "?key=hunter3&v=1"
        with pytest.raises(ConnectionFailed, match=r"403: No: \*\*\* me:\*\*\* \*\*\*$"):
            Client.http(url).connect()


def test_what_an_auth_function_gives_or_raises():
    with scripted_site(plain_server) as site:
        Client.http(site.url, auth=lambda: "from a file\n").ping()
        assert site.seen[0][2]["Authorization"] == "Bearer from a file"
        with pytest.raises(ConnectionFailed, match="its auth function raised KeyError"):
            Client.http(site.url, auth=lambda: {}["vault"]).connect()


@pytest.mark.parametrize("version", [HANDSHAKE, STATELESS])
def test_with_urllib3_1(peer, version):
    program = """
        import queue, sys
        sys.path.insert(0, sys.argv[3])
        import urllib3
        from mcpgreen import Client, RequestTimeout
        heard = queue.Queue()
        with Client.http(sys.argv[1], protocol_versions=sys.argv[2], auth="token") as client:
            client.subscribe("note://today", heard.put)
            client.call_tool("touch", {"uri": "note://today"})
            try:
                client.call_tool("nap", timeout=0.1)
            except RequestTimeout:
                print(urllib3.__version__[:4], heard.get(timeout=20))
        with Client.http(sys.argv[4]) as client:
            print(client.call_tool("any").raw)
    """
    ended = threading.Event()

    def unchunked_stream(request):
        body = answer(request.message["id"], a=1)
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\ndata: %b\n\n" % body)
        ended.wait(PATIENCE * 3)

    (packages,) = peer("urllib3-1").glob("lib/*/site-packages")
    with Site.serve(KITCHEN) as site, scripted_site(on_call(unchunked_stream)) as scripted:
        done = run_python(program, site.url, version, packages, scripted.url)
        ended.set()
    assert done.stdout == "1.26 note://today\n{'a': 1}\n"


def test_a_client_whose_roots_are_empty_at_first_can_be_asked_for_them():
    has_changed, answers = threading.Event(), queue.Queue()

    def respond(request):
        if request.command == "GET":
            has_changed.wait(PATIENCE)
            return 200, EVENTS, b'data: {"jsonrpc": "2.0", "id": 1, "method": "roots/list"}\n\n'
        if request.message.get("method") == "notifications/roots/list_changed":
            has_changed.set()
        if request.command == "POST" and "method" not in request.message:
            answers.put(request.message.get("result"))
            return 202, {}, b""
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url, roots=[]) as client:
        client.set_roots(["/srv"])
        assert answers.get(timeout=PATIENCE) == {"roots": [{"uri": "file:///srv", "name": "srv"}]}


class TaskServer:
    """Answers a call with a task, at once or when the client has hung up, and may lose a cancel."""

    def __init__(self, is_late, lost_cancels=0):
        self.is_late, self.lost_cancels = is_late, lost_cancels
        self.has_call, self.cancelled = threading.Event(), queue.Queue()

    def __call__(self, request):
        id, method = request.message["id"], request.message["method"]
        if method == "server/discover":
            offered = {"tools": {}, "extensions": HAS_TASKS["extensions"]}
            return 200, JSON, answer(id, supportedVersions=[STATELESS], capabilities=offered)
        if method == "tools/call":
            self.has_call.set()
            if self.is_late:
                select.select([request.connection], [], [], PATIENCE)
            return 200, JSON, answer(id, resultType="task", taskId="one", status="working")
        if method == "tasks/cancel":
            if self.lost_cancels:
                self.lost_cancels -= 1
                return None
            self.cancelled.put(request.message["params"]["taskId"])
        return 200, JSON, answer(id, tools=[], status="working")


@pytest.mark.parametrize("is_secure", [False, True])
def test_a_task_that_is_made_after_the_client_has_hung_up_is_cancelled(is_secure, tls, tmp_path):
    server = TaskServer(is_late=True)
    with (
        scripted_site(server, tls if is_secure else None) as site,
        Client.http(site.url, ca_file=tmp_path / "ca.pem") as client,
    ):
        pending = client.submit_tool("job")
        assert server.has_call.wait(PATIENCE)
        assert pending.cancel()
        assert server.cancelled.get(timeout=PATIENCE) == "one"


@pytest.mark.parametrize("is_late", [False, True])
def test_a_tasks_cancellation_is_sent_again_if_its_connection_is_lost(is_late):
    server = TaskServer(is_late, lost_cancels=1)
    with scripted_site(server) as site, Client.http(site.url) as client:
        pending = client.submit_tool("job")
        assert server.has_call.wait(PATIENCE)
        assert is_late or pending.task_id == "one"
        assert pending.cancel()
        assert server.cancelled.get(timeout=PATIENCE) == "one"
