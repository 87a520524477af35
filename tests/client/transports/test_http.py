import json
import queue
import socket
import ssl

import pytest
import trustme

from mcpgreen import Client, ClientManager, ConnectionFailed, RequestTimeout, Status
from tests.support import ERAS, HANDSHAKE, KITCHEN, PATIENCE, SERVE, eventually, run, run_python
from tests.support.web import EVENTS, JSON, Site, answer, plain_server, scripted_site


@pytest.fixture(scope="module")
def site():
    with Site.serve("restaurant.py") as site:
        yield site


def test_connections_are_pooled_and_the_session_is_ended():
    with scripted_site(plain_server) as site:
        with Client.http(site.url) as client:
            for _ in range(20):
                client.call_tool("any")
        assert len({address for *_, address in site.seen}) <= 3
        method, _, headers, _ = site.seen[-1]
        assert (method, headers["Mcp-Session-Id"]) == ("DELETE", "one")
        assert headers["MCP-Protocol-Version"] == HANDSHAKE


def test_tls_is_verified(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with scripted_site(plain_server, context) as site:
        with pytest.raises(ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
            Client.http(site.url).connect()
        with Client.http(site.url, ca_file=tmp_path / "ca.pem") as client:
            client.ping()


def test_proxy_variables_are_honoured(monkeypatch):
    with scripted_site(plain_server) as proxy, scripted_site(plain_server) as site:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:word@").removesuffix("/mcp"))
        monkeypatch.setenv("no_proxy", "")
        with Client.http(site.url):
            assert (proxy.seen[0][1], site.seen) == (site.url, [])
            assert proxy.seen[0][2]["Proxy-Authorization"] == "Basic bWU6d29yZA=="
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with Client.http(site.url):
            assert site.seen


def test_a_cut_stream_is_resumed_and_the_call_is_not_sent_again():
    calls = []

    def respond(request):
        if request.message.get("method") == "tools/call":
            calls.append(request.message["id"])
            return 200, EVENTS, b"id: e1\nretry: 10\ndata:\n\nid: e2\ndata: {cut"
        if request.headers.get("Last-Event-ID") == "e1":
            return 200, EVENTS, b"data: %b\n\n" % answer(calls[0], isError=True)
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url) as client:
        assert client.call_tool("any").is_error
        assert len(calls) == 1


def test_a_new_session_is_started_after_a_404():
    valid = ["first"]

    def respond(request):
        if request.headers.get("Mcp-Session-Id", valid[0]) != valid[0]:
            return 404, {}, b""
        return plain_server(request, valid[0])

    with scripted_site(respond) as site, Client.http(site.url) as client:
        valid[0] = "second"
        calls = [client.submit_tool("any") for _ in range(5)]
        assert not any(call.result().is_error for call in calls)


@pytest.mark.parametrize("same_origin", [True, False])
def test_credentials_follow_a_redirect_only_within_the_origin(same_origin):
    def redirect(request):
        if request.path == "/moved":
            return plain_server(request)
        return 307, {"Location": "/moved" if same_origin else other.url}, b""

    with scripted_site(plain_server) as other, scripted_site(redirect) as site:
        with Client.http(site.url, auth="token", headers={"X-Key": "key"}) as client:
            client.ping()
        headers = (site if same_origin else other).seen[-1][2]
        for name in ("Authorization", "X-Key", "Mcp-Session-Id"):
            assert (name in headers) == same_origin


def test_auth_is_asked_again_after_a_401():
    tokens, valid = iter(["old", "new", "newer", "wrong"]), ["new"]

    def respond(request):
        if request.headers["Authorization"] != f"Bearer {valid[0]}":
            return 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'}, b""
        return plain_server(request)

    with scripted_site(respond) as site, Client.http(site.url, auth=lambda: next(tokens)) as client:
        client.ping()
        valid[0] = "newer"
        client.ping()
        valid[0] = "never"
        with pytest.raises(ConnectionFailed, match=r"HTTP 401.*invalid_token") as caught:
            client.ping()
        assert caught.value.http_status == 401


def test_failures_are_clear_and_show_no_secret():
    def respond(request):
        echoed = {"error": {"code": 1, "message": f"{request.headers['X-Key']} {request.path}"}}
        return 403, JSON, json.dumps(echoed).encode()

    with scripted_site(respond) as site, pytest.raises(ConnectionFailed, match="403") as caught:
        Client.http(f"{site.url}?key=hunter2", headers={"X-Key": "hunter3"}).connect()
    assert "hunter" not in repr(caught.value)
    page = (200, {"Content-Type": "text/html"}, b"<html>")
    with scripted_site(lambda _: page) as site, pytest.raises(ConnectionFailed, match="not MCP"):
        Client.http(site.url).connect()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = Client.http(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp")
        with pytest.raises(ConnectionFailed, match="refused"):
            client.connect()
    assert client.status is Status.ERROR


@pytest.mark.parametrize("version", ERAS)
def test_a_timeout_cancels_the_call(site, version):
    with Client.http(site.url, protocol_versions=version) as client:
        with pytest.raises(RequestTimeout):
            client.call_tool("nap", timeout=0.3)
        eventually(lambda: client.call_tool("held").structured_content["calls"] == 0, timeout=10)


@pytest.mark.parametrize("version", ERAS)
def test_it_listens_again_after_the_server_restarts(version):
    updates = queue.Queue()
    with Site.serve(KITCHEN) as first:
        client = Client.http(first.url, protocol_versions=version)
        client.subscribe("note://today", updates.put)
    with Site(*SERVE, KITCHEN, "--http", first.port), client:
        # Another client makes the change, so this one has to notice the restart by itself.
        touch = Client.http(first.url).call_tool
        eventually(lambda: touch("touch", {"uri": "note://today"}) and updates.qsize())
    assert updates.get(timeout=PATIENCE) == "note://today"


def test_in_a_patched_program(site):
    program = """
        import gevent, sys
        from mcpgreen import Client, RequestTimeout
        with Client.http(sys.argv[1]) as client:
            naps = [gevent.spawn(client.call_tool, "nap", {"seconds": 0.1}) for _ in range(50)]
            try:
                client.call_tool("nap", timeout=0.2)
            except RequestTimeout:
                print({nap.get().text for nap in naps})
    """
    done = run_python(program, site.url, patched=True)
    assert (done.stdout, done.stderr) == ("{'rested'}\n", "")


def test_urls_work_in_config_files_and_in_the_command(site, monkeypatch):
    monkeypatch.setenv("AGENT", "config")
    entry = {"type": "streamable-http", "url": site.url, "headers": {"X-Agent": "${AGENT}"}}
    with ClientManager({"servers": {"typed": entry, "bare": {"url": site.url}}}) as manager:
        assert manager.call_tool("typed__whoami").structured_content["agent"] == "config"
        assert manager.call_tool("bare__add", {"a": 1}).text == "1"
    assert (
        "shell" in run("mcpgreen", "call", site.url, "whoami", "--header", "X-Agent: shell").stdout
    )


def test_without_the_extra_the_error_says_what_to_install():
    program = """
        import sys
        sys.modules["urllib3"] = None
        from mcpgreen import Client
        try:
            Client.http("http://127.0.0.1/mcp")
        except ImportError as error:
            print(error)
    """
    assert "mcpgreen[http]" in run_python(program).stdout


def test_on_the_native_threads_of_a_patched_program(site):
    program = """
        import gevent, sys
        from mcpgreen import Client
        client = Client.http(sys.argv[1])
        add = lambda n: client.call_tool("add", {"a": n}).text == str(n)
        print(all(gevent.get_hub().threadpool.map(add, range(200))))
    """
    assert run_python(program, site.url, patched=True).stdout == "True\n"


@pytest.mark.parametrize("version", ERAS)
def test_a_forked_child_does_not_take_the_parents_stream(site, version):
    program = """
        import os, queue, sys, time
        from mcpgreen import Client
        client, updates = Client.http(sys.argv[1], protocol_versions=sys.argv[2]), queue.Queue()
        client.subscribe("note://today", updates.put)
        if (child := os.fork()) == 0:
            time.sleep(0.5)
            os._exit(updates.qsize())
        for _ in range(20):
            client.call_tool("touch", {"uri": "note://today"})
            updates.get(timeout=20)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(program, site.url, version, patched=True).stdout == "0\n"
