import json
import signal
import socket
import wsgiref.util

import psutil
import pytest

from tests.support import ERAS, HANDSHAKE, KITCHEN, PATIENCE, SERVE, STATELESS, eventually, run
from tests.support.web import Browser, Site
from tests.support.wire import code, hello, text

EACH_ERA = pytest.mark.parametrize("version", ERAS)


@pytest.fixture(scope="module")
def site():
    with Site.serve("restaurant.py") as site:
        yield site


@pytest.fixture(params=["gevent", "gthread"])
def hasty(request):
    """A worker with short keep-alives and timeouts."""
    with Site.gunicorn("restaurant:open_app", request.param) as site:
        yield site


def held(site):
    return Browser(site, STATELESS).call("held").json()["result"]["structuredContent"]


def listen(browser):
    if browser.version == HANDSHAKE:
        return browser.http("GET")
    return browser.post("subscriptions/listen", notifications={"toolsListChanged": True})


def test_it_binds_to_loopback_and_needs_a_flag_to_go_further(site):
    listening = psutil.Process(site.process.pid).net_connections()
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    refused = run(*SERVE, KITCHEN, "--http", "0.0.0.0:0")
    assert refused.returncode == 2
    assert "--allow-unauthenticated" in refused.stderr
    taken = run(*SERVE, KITCHEN, "--http", site.port)
    assert (taken.returncode, taken.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(("allowed", "status"), [(False, "403"), (True, "405")])
def test_the_application_serves_other_machines_only_when_told_to(server, allowed, status):
    environ, statuses = {"REMOTE_ADDR": "192.0.2.1"}, []
    wsgiref.util.setup_testing_defaults(environ)
    app = server.wsgi_app(allow_unauthenticated=allowed)
    app(environ, lambda line, headers: statuses.append(line))
    app.close()
    assert statuses[0].startswith(status)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:6274"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://rebound.example"}, 403),
        ({"Origin": "http://localhost.rebound.example:80"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Accept": "text/html"}, 406),
        ({"Mcp-Method": "tools/call"}, 400),
        ({"Mcp-Method": None}, 400),
        ({"MCP-Protocol-Version": None}, 400),
    ],
)
def test_headers_are_checked(site, headers, status):
    assert Browser(site, STATELESS).post("tools/list", headers).status == status


def test_mirrored_arguments_must_match(site):
    def call(header):
        headers = {"Mcp-Param-Region": header}
        return browser.post("tools/call", headers, name="regional", arguments={"region": "é"})

    browser = Browser(site, STATELESS)
    assert text(call("=?base64?w6k=?=").json()) == "é"
    for wrong in (None, "e", "=?base64?!?="):
        response = call(wrong)
        assert (response.status, code(response.json())) == (400, -32020)


@EACH_ERA
def test_bad_bodies(site, version):
    browser = Browser(site, version).open()
    for body, error in [(b"{", -32700), (b"7", -32600), (b"[]", -32600)]:
        response = browser.http("POST", body)
        assert (response.status, code(response.json())) == (400, error)
        assert ("id" in response.json()) == (version == HANDSHAKE)
    assert browser.http("PUT").status == 405
    assert browser.http("POST", b"{}", path="/other").status == 404


def test_a_body_past_the_limit_is_refused_unread(site):
    response = Browser(site).http("POST", None, {"Content-Length": str(10**12)})
    assert (response.status, "1048576" in response.json()["error"]["message"]) == (413, True)
    assert Browser(site).http("POST", iter([b" " * 2_000_000])).status == 413


@EACH_ERA
def test_a_reply_is_json_unless_there_is_something_to_stream(site, version):
    browser = Browser(site, version).open()
    plain, streamed = browser.call("add", a=1), browser.call("chatter")
    assert (plain.headers["Content-Type"], text(plain.json())) == ("application/json", "1")
    assert streamed.is_stream
    assert ["result" in event for event in iter(streamed.event, None)] == [False, False, True]


def test_sessions(site):
    browser = Browser(site)
    assert browser.post("tools/list").status == 400
    token = browser.open().headers["Mcp-Session-Id"]
    assert browser.post("tools/list", {"Mcp-Session-Id": "x" + token}).status == 404
    assert browser.post("tools/list", {"MCP-Protocol-Version": "1999"}).status == 400
    assert browser.post("tools/list", {"MCP-Protocol-Version": None}).status == 200
    stream = browser.http("GET")
    assert browser.http("DELETE").status == 200
    assert stream.event() is None
    assert browser.post("tools/list").status == 404
    assert "Mcp-Session-Id" not in browser.post("initialize").headers
    assert "Mcp-Session-Id" in browser.post("initialize", **hello()).headers


def test_an_old_revision_may_post_a_batch(site):
    pings = [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in (8, 9)]
    response = Browser(site, "2025-03-26").open().http("POST", json.dumps(pings))
    assert [event["id"] for event in iter(response.event, None)] == [8, 9]


@EACH_ERA
def test_an_idle_stream_carries_keep_alives_and_a_closed_one_frees_its_listener(hasty, version):
    stream = listen(Browser(hasty, version).open())
    comments = (line for line in stream.raw if line.startswith(b":"))
    assert [next(comments) for _ in range(3)] == [b": keep-alive\n"] * 3
    assert held(hasty)["listeners"] == 1
    stream.close()
    eventually(lambda: held(hasty)["listeners"] == 0)


def test_closing_the_response_cancels_a_stateless_call(hasty):
    response = Browser(hasty, STATELESS).call("tick")
    response.event()
    response.close()
    eventually(lambda: held(hasty)["calls"] == 0)


def test_a_vanished_handshake_client_holds_nothing_for_ever(stack):
    site = stack.enter_context(Site.serve("restaurant.py", "--drain-timeout", "0.3"))
    for tool in ("nap", "order"):
        response = Browser(site).open().call(tool)
        response.event()
        response.close()
    eventually(lambda: held(site)["calls"] == 0)


def test_a_client_that_stops_reading_is_dropped(hasty):
    response = Browser(hasty, STATELESS).call("flood")
    assert response.is_stream
    eventually(lambda: held(hasty)["calls"] == 0)
    response.close()


def test_a_client_that_stops_sending_is_dropped(hasty):
    with socket.create_connection(("127.0.0.1", hasty.port), PATIENCE) as connection:
        connection.sendall(
            b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: 100\r\n\r\n{"
        )
        assert connection.recv(100) == b""


@pytest.mark.parametrize("flags", [[], ["--no-patch"]])
def test_sigterm_drains(stack, flags):
    site = stack.enter_context(Site.serve(KITCHEN, *flags))
    streams = [listen(Browser(site, version).open()) for version in ERAS]
    running = Browser(site, STATELESS).call("nap", seconds=0.5)
    running.event()
    site.process.send_signal(signal.SIGTERM)
    assert text(running.json()) == "rested"
    assert streams[0].event() is None
    assert "result" in streams[1].json()
    assert site.process.wait(PATIENCE) == 0
    assert site.stderr.count("\n") == 1


def test_a_worker_that_serves_one_request_at_a_time_holds_no_stream(stack):
    site = stack.enter_context(Site.gunicorn("restaurant:open_app", "sync"))
    for version in ERAS:
        browser = Browser(site, version).open()
        assert listen(browser).status == 405
        assert text(browser.call("add", a=1).json()) == "1"


@pytest.mark.parametrize(
    "fields",
    [
        b"No colon\r\n",
        b"Name : value\r\n",
        b"Name: value\r\n folded\r\n",
        b"Name: a\rb\r\n",
        b"Content-Length: 1\r\nContent-Length: 2\r\n",
        b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        b"Name: value\r\n" * 101,
        b"Name: a\r\r\nContent-Length: 5\r\n",
        b"Name: a\rContent-Length: 5\r\n",
        b"From nobody\r\n",
    ],
    ids=range(10),
)
def test_malformed_headers_are_refused(site, fields):
    with socket.create_connection(("127.0.0.1", site.port), PATIENCE) as connection:
        connection.sendall(b"GET /mcp HTTP/1.1\r\nHost: localhost\r\n" + fields + b"\r\n")
        assert b" 400 " in connection.recv(100)
