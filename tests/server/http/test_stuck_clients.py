"""A client that does not read, drips or floods holds up nobody else, on each real WSGI server."""

import contextlib
import http.client
import json
import select
import socket
import sys
import threading
import time

import pytest

from tests.server.http.test_wsgi_servers import uwsgi_command
from tests.support import PATIENCE, SERVE, STATELESS, eventually, write
from tests.support.web import Browser, Site
from tests.support.wire import stateless_meta, text

LONG = 20_000_000
SOURCE = """
    import os
    import sys

    if sys.argv[1:] == ["http"]:
        from gevent import monkey
        monkey.patch_all()

    from mcpgreen import Context, Server

    server = Server("stuck")

    @server.tool
    def fill(ctx: Context, size: int, logs: int = 0):
        for _ in range(logs):
            ctx.log("error", "x" * 1_000_000)
        return "x" * size

    mcp = server.wsgi_app(io_timeout=0.6)

    def app(environ, start_response):
        body = mcp(environ, start_response)
        try:
            yield from body
        finally:
            getattr(body, "close", bool)()
            if "HTTP_X_LABEL" in environ:
                os.write(2, f"ended {environ['HTTP_X_LABEL']}\\n".encode())

    def announce(port):
        os.write(2, f"http://127.0.0.1:{port}\\n".encode())

    if sys.argv[1:] == ["http"]:
        from mcpgreen.server.http.standalone import serve_http
        mcp.mount = lambda *_: app
        serve_http(mcp, "127.0.0.1", 0)
    elif sys.argv[1:] == ["waitress"]:
        import waitress
        site = waitress.create_server(app, host="127.0.0.1", port=0, threads=2)
        announce(site.effective_port)
        site.run()
    elif sys.argv[1:] == ["wsgiref"]:
        from wsgiref.simple_server import make_server
        site = make_server("127.0.0.1", 0, app)
        announce(site.server_port)
        site.serve_forever()
"""
HOSTS = ["gthread", "gevent", "http", "waitress", "wsgiref"]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Gives the site on a server, which is started at first need. A pool has two threads."""
    folder = write(tmp_path_factory.mktemp("stuck") / "hosted.py", SOURCE).parent
    started = {}

    def start(host):
        if host in ("gthread", "gevent"):
            threads = ["--threads", "2"] * (host == "gthread")
            return Site.gunicorn("hosted:app", host, *threads, cwd=folder)
        command = uwsgi_command([]) if host == "uwsgi" else [sys.executable, "hosted.py", host]
        return Site(*command, cwd=folder)

    with contextlib.ExitStack() as stack:

        def site_on(host):
            if host not in started:
                started[host] = stack.enter_context(start(host))
            return started[host]

        yield site_on


def request(method, headers=None, **params):
    params["_meta"] = stateless_meta()
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    headers = {
        "Host": "localhost",
        "Content-Type": "application/json",
        "Content-Length": len(body),
        "MCP-Protocol-Version": STATELESS,
        "Mcp-Method": method,
        "Mcp-Name": params.get("name"),
        **(headers or {}),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    return f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode()


def connect(site):
    return socket.create_connection(("127.0.0.1", site.port), PATIENCE)


def is_serving(site):
    return text(Browser(site, STATELESS).call("fill", size=1).json()) == "x"


@contextlib.contextmanager
def flooding(site, start, again):
    """Send `again` for as long as the block lasts, and read whatever comes back."""
    has_begun = threading.Event()

    def send():
        with contextlib.suppress(OSError):
            connection.sendall(start)
            while True:
                connection.sendall(again)
                has_begun.set()

    def read():
        with contextlib.suppress(OSError):
            while connection.recv(1 << 20):
                pass

    with connect(site) as connection:
        threads = [threading.Thread(target=each) for each in (send, read)]
        for thread in threads:
            thread.start()
        try:
            assert has_begun.wait(PATIENCE)
            yield threads[0]
        finally:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            for thread in threads:
                thread.join()


@pytest.mark.parametrize("host", HOSTS)
def test_clients_that_read_neither_json_nor_a_stream_are_let_go(sites, host):
    site = sites(host)
    with connect(site) as first, connect(site) as second:
        for connection, label, arguments in (
            (first, "json", {"size": LONG}),
            (second, "stream", {"size": 1, "logs": 40}),
        ):
            sent = request("tools/call", {"X-Label": label}, name="fill", arguments=arguments)
            connection.sendall(sent)
        eventually(lambda: "ended json" in site.stderr and "ended stream" in site.stderr)
        assert is_serving(site)
    assert "Traceback" not in site.stderr


def test_a_client_that_reads_none_of_many_short_answers_is_let_go(sites):
    sent = request("tools/call", name="fill", arguments={"size": 100_000})
    with connect(sites("gthread")) as connection, pytest.raises(ConnectionError):
        while True:
            connection.sendall(sent * 100)


@pytest.mark.parametrize("host", ["gthread", "http"])
def test_a_client_that_keeps_reading_may_take_longer_than_the_timeout(sites, host):
    with connect(sites(host)) as connection:
        connection.sendall(request("tools/call", name="fill", arguments={"size": LONG}))
        response = http.client.HTTPResponse(connection)
        response.begin()
        body = b""
        while data := response.read(1_000_000):
            body += data
            time.sleep(0.045)
    assert len(text(json.loads(body))) == LONG


def test_a_slow_reader_is_not_blamed_for_the_kernels_large_buffer(sites):
    with connect(sites("http")) as connection:
        connection.sendall(request("tools/call", name="fill", arguments={"size": LONG}))
        response = http.client.HTTPResponse(connection)
        response.begin()
        body = b""
        # About three times the least rate, for several timeouts.
        for _ in range(40):
            body += response.read(65_536)
            time.sleep(0.05)
        body += response.read()
    assert len(text(json.loads(body))) == LONG


def drip(connection, start):
    """Send a byte at a time until the server closes, and return what it said."""
    answer = b""
    connection.sendall(start)
    with contextlib.suppress(ConnectionError):
        for _ in range(int(PATIENCE / 0.05)):
            if not select.select([connection], [], [], 0.05)[0]:
                connection.sendall(b"x")
            elif data := connection.recv(65_536):
                answer += data
            else:
                break
        else:
            pytest.fail("The connection is still open.")
    return answer


@pytest.mark.parametrize("host", ["gthread", "wsgiref", "uwsgi"])
def test_a_body_that_drips_is_ended(sites, host):
    with connect(sites(host)) as connection:
        assert b" 200 " not in drip(connection, request("ping", {"Content-Length": 60_000}))
    assert is_serving(sites(host))


@pytest.mark.parametrize("before", [b"", request("server/discover")], ids=["first", "second"])
def test_a_request_line_that_drips_gets_400(sites, before):
    with connect(sites("http")) as connection:
        answers = drip(connection, before + b"POST /").split(b"HTTP/1.1 ")[1:]
    assert [int(answer[:3]) for answer in answers] == [200] * bool(before) + [400]


@pytest.mark.parametrize("host", ["http", "gevent"])
def test_a_connection_that_pipelines_takes_turns(sites, host):
    site = sites(host)
    assert is_serving(site)
    with flooding(site, b"", request("server/discover") * 2000) as sender:
        for _ in range(5):
            assert is_serving(site)
        assert sender.is_alive()


def test_bad_requests_cost_a_bounded_number_of_lines(sites):
    site = sites("http")
    for _ in range(40):
        with connect(site) as connection:
            assert drip(connection, b"nonsense\r\n").startswith(b"HTTP/1.1 400")
    assert 0 < site.stderr.count("nonsense") <= 20


def test_a_batch_too_long_to_take_in_at_once_is_refused(sites):
    browser = Browser(sites("http"), "2025-03-26").open()
    pings = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(10_001)]
    assert browser.http("POST", json.dumps(pings)).status == 413
    response = browser.http("POST", json.dumps(pings[1:]), {"Accept": "application/json"})
    assert len(json.loads(response.body)) == 10_000


def test_idle_connections_make_room_for_a_new_client_and_a_stream_stays(stack):
    command = ["sh", "-c", 'ulimit -n 100; exec "$@"', "sh", *SERVE, "hosted.py", "--http", "0"]
    site = stack.enter_context(Site(*command))
    stream = Browser(site, STATELESS).post(
        "subscriptions/listen", notifications={"resourceSubscriptions": ["note://a"]}
    )
    stack.callback(stream.close)
    assert stream.event()["method"] == "notifications/subscriptions/acknowledged"
    idle = [stack.enter_context(connect(site)) for _ in range(105)]
    assert Browser(site, STATELESS).call("touch", uri="note://a").status == 200
    assert stream.event()["params"]["uri"] == "note://a"
    assert idle[0].recv(1) == b""


def test_a_draining_server_asks_a_client_to_give_up_its_connection(stack):
    site = stack.enter_context(Site.serve("hosted.py", "--health-path", "/healthz"))
    busy, kept = stack.enter_context(connect(site)), stack.enter_context(connect(site))
    busy.sendall(request("tools/call", name="wait"))
    eventually(lambda: "waiting" in site.stderr)
    site.process.terminate()
    eventually(lambda: Browser(site).http("GET", path="/healthz").status == 503)
    kept.sendall(request("tools/call", name="pid"))
    with kept.makefile("rb") as answer:
        assert b"\r\nConnection: close\r\n" in answer.read()
