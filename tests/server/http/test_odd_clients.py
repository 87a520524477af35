"""What real HTTP clients and proxies send."""

import contextlib
import json
import select
import socket
import struct
import sys

import pytest

from tests.support import ERAS, HANDSHAKE, PATIENCE, STATELESS, eventually, write
from tests.support.web import Browser, Site
from tests.support.wire import hello, text

EACH_ERA = pytest.mark.parametrize("version", ERAS)
SOURCE = """
    import sys
    import time

    from mcpgreen import Context, Server

    server = Server("odd")

    @server.tool
    def chatter(ctx: Context, seconds: float = 0, size: int = 1):
        ctx.log("error", "Working.")
        ctx.progress(1)
        time.sleep(seconds)
        return "x" * size

    @server.tool
    def stay(ctx: Context, label: str):
        print("began", label, file=sys.stderr)
        try:
            while True:
                time.sleep(0.01)
                ctx.check_cancelled()
        finally:
            print("ended", label, file=sys.stderr)

    @server.tool
    def ask(ctx: Context):
        return ctx.elicit("Sure?").action

    if __name__ == "__main__":
        from gevent.pywsgi import WSGIServer

        plain = WSGIServer(("127.0.0.1", 0), server.wsgi_app(keep_alive=0.05), log=None)
        plain.start()
        print(f"http://127.0.0.1:{plain.server_port}", file=sys.stderr)
        plain.serve_forever()
"""
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello()})
HEAD = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
REQUEST = f"{HEAD}Content-Length: {len(INITIALIZE)}\r\n\r\n{INITIALIZE}"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return write(tmp_path_factory.mktemp("odd") / "odd_site.py", SOURCE)


@pytest.fixture(scope="module")
def site(target):
    with Site.serve(target) as site:
        yield site


@pytest.fixture(scope="module")
def plain(target):
    """The application on gevent's server as it comes, with a short keep-alive."""
    with Site(sys.executable, target) as site:
        yield site


def accepting(site, accept, version=HANDSHAKE):
    browser = Browser(site, version)
    browser.headers["Accept"] = accept
    return browser.open()


def connect(site):
    return socket.create_connection(("127.0.0.1", site.port), PATIENCE)


def statuses(site, data):
    """Send on one connection, and read until the server closes it."""
    with connect(site) as connection, connection.makefile("rb") as answers:
        connection.sendall(data.encode())
        return [int(part[:3]) for part in answers.read().split(b"HTTP/1.1 ")[1:]]


# Accept


@pytest.mark.parametrize("between", [" ", ";", '", "'])
def test_the_accepted_types_may_have_other_marks_between_them(site, between):
    browser = accepting(site, f"application/json{between}text/event-stream")
    assert browser.post("tools/list").headers["Content-Type"] == "application/json"
    assert browser.call("chatter").headers["Content-Type"].startswith("text/event-stream")


@EACH_ERA
@pytest.mark.parametrize(
    "accept", ["application/json", "Application/*; q=0.5", "*/*, text/event-stream;q=0.0"]
)
def test_a_client_that_accepts_only_json_gets_json(site, version, accept):
    browser = accepting(site, accept, version)
    response = browser.post("tools/call", name="chatter", _meta={"progressToken": 1})
    assert response.headers["Content-Type"] == "application/json"
    assert text(response.json()) == "x"


@EACH_ERA
def test_a_slow_answer_is_json_too(plain, version):
    response = accepting(plain, "application/json", version).call("chatter", seconds=0.4)
    assert (response.is_stream, text(response.json())) == (False, "x")


@EACH_ERA
def test_a_client_that_accepts_only_a_stream_gets_a_stream(site, version):
    response = accepting(site, "text/event-stream", version).post("tools/list")
    assert response.is_stream
    assert response.json()["result"]["tools"]


def test_a_batch_is_answered_with_an_array(site):
    params = {"name": "chatter", "arguments": {"size": 1_100_000}}
    batch = [
        {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params} for n in range(3)
    ]
    response = accepting(site, "application/json", "2025-03-26").http("POST", json.dumps(batch))
    answers = {answer["id"]: len(text(answer)) for answer in json.loads(response.body)}
    assert answers == dict.fromkeys(range(3), 1_100_000)


def test_what_needs_a_stream_says_so(site):
    old, new = (accepting(site, "application/json", version) for version in ERAS)
    assert "does not list text/event-stream" in text(old.call("ask").json())
    assert new.call("ask").json()["result"]["resultType"] == "input_required"
    assert old.http("GET").status == 406
    assert new.post("subscriptions/listen", notifications={}).status == 406


@EACH_ERA
def test_a_call_for_json_can_be_cancelled(site, version):
    browser = accepting(site, "application/json", version)
    meta = {"protocolVersion": STATELESS, "clientCapabilities": {}} if version == STATELESS else {}
    params = {"name": "stay", "arguments": {"label": version}}
    params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    body = json.dumps({"jsonrpc": "2.0", "id": "s", "method": "tools/call", "params": params})
    headers = {**browser.headers, "MCP-Protocol-Version": version, "Content-Length": len(body)}
    headers.update({"Mcp-Method": "tools/call", "Mcp-Name": "stay"})
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with connect(site) as connection:
        connection.sendall(f"{HEAD}{fields}\r\n{body}".encode())
        eventually(lambda: f"began {version}" in site.stderr)
        if version == HANDSHAKE:
            browser.send({"method": "notifications/cancelled", "params": {"requestId": "s"}})
            assert b" 202 " in connection.recv(100)
    eventually(lambda: f"ended {version}" in site.stderr)


# PHP writes an empty object as []


def test_an_empty_array_stands_for_empty_params(site):
    browser = Browser(site).open()
    assert browser.send({"id": 1, "method": "tools/list", "params": []}).json()["result"]["tools"]
    assert browser.send({"id": 2, "method": "tools/list", "params": [1]}).status == 400


# Connections that break off


@pytest.mark.parametrize(
    "sent",
    [
        "POST /m",
        f"{HEAD}Content-Le",
        REQUEST[:-10],
        f"{HEAD}Transfer-Encoding: chunked\r\n\r\n9\r\n{{",
        "GET /mcp HTTP/1\r\n\r\n",
        HEAD + "A: b\r\n" * 101,
        "\x16\x03\x01\r\n",
    ],
    ids=["line", "head", "body", "chunk", "version", "many headers", "TLS"],
)
def test_a_connection_that_is_reset_costs_a_line_at_most(site, sent):
    before = len(site.stderr)
    connections = [connect(site) for _ in range(200 if sent.endswith("Content-Le") else 10)]
    for connection in connections:
        connection.sendall(sent.encode())
    # By the time that a later request is answered, the server has read what these sent.
    assert Browser(site).open().call("chatter").status == 200
    for connection in connections:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
    assert Browser(site).open().call("chatter").status == 200
    assert "Traceback" not in site.stderr[before:]
    assert site.stderr[before:].count("\n") <= len(connections)


# Slow clients


@pytest.fixture(scope="module")
def impatient(target):
    """The server of `--http`, which gives a head and a body half a second each."""
    source = f"""
        from gevent import monkey
        monkey.patch_all()
        from {target.stem} import server
        from mcpgreen.server.http.standalone import serve_http
        serve_http(server.wsgi_app(io_timeout=0.5), "127.0.0.1", 0)
    """
    with Site(sys.executable, write(target.with_name("impatient.py"), source)) as site:
        yield site


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (f"{HEAD}Slow: ", 400),
        (f"{HEAD}Content-Length: 60000\r\n\r\n", 400),
        (f"{HEAD}Transfer-Encoding: chunked\r\n\r\nea60\r\n", 400),
        (f"{HEAD}Origin: http://foreign.test\r\nContent-Length: 60000\r\n\r\n", 403),
    ],
    ids=["head", "body", "chunk", "refused body"],
)
def test_a_request_that_trickles_in_is_ended_and_its_rest_is_not_served(impatient, start, status):
    answers = b""
    with connect(impatient) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(start.encode())
        for _ in range(int(PATIENCE / 0.05)):
            if not select.select([connection], [], [], 0.05)[0]:
                connection.sendall(b"x")
            elif data := connection.recv(65_536):
                answers += data
            else:
                break
        else:
            pytest.fail("The connection is still open.")
    assert [int(part[:3]) for part in answers.split(b"HTTP/1.1 ")[1:]] == [status]


@pytest.mark.parametrize("io_timeout", [0, 60])
def test_the_rest_of_a_body_that_came_after_the_idle_limit_is_not_served(target, io_timeout):
    source = f"""
        from gevent import monkey
        monkey.patch_all()
        from {target.stem} import server
        from mcpgreen.server.http import standalone
        standalone._IDLE_SECONDS = 0.5
        standalone.serve_http(server.wsgi_app(io_timeout={io_timeout}), "127.0.0.1", 0)
    """
    program = write(target.with_name("idle.py"), source)
    with Site(sys.executable, program) as site, connect(site) as connection:
        connection.sendall(f"{HEAD}Content-Length: 10\r\n\r\n".encode())
        answers = connection.recv(65_536)
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"x" * 10 + REQUEST.encode())
            while data := connection.recv(65_536):
                answers += data
    assert [int(part[:3]) for part in answers.split(b"HTTP/1.1 ")[1:]] == [400]


def test_a_connection_may_idle_for_longer_than_a_request_may_take(impatient):
    with connect(impatient) as connection:
        for _ in range(2):
            assert not select.select([connection], [], [], 0.7)[0]
            connection.sendall(REQUEST.encode())
            answer = connection.recv(65_536)
            assert answer.startswith(b"HTTP/1.1 200 ")
            assert answer.count(b"\r\nDate: ") == 1


def test_a_content_type_of_email_is_only_unsupported(site):
    request = REQUEST.replace(
        "application/json", "multipart/mixed; boundary=x\r\nConnection: close"
    )
    assert statuses(site, request) == [415]


# Bodies whose end is in doubt


@pytest.mark.parametrize(
    "field",
    [
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: identity",
        "Transfer-Encoding:",
        "Content-Length: +0",
        "Content-Length: 0_0",
    ],
)
def test_a_body_of_unknown_length_is_never_a_second_request(site, field):
    assert statuses(site, f"{HEAD}{field}\r\n\r\n{REQUEST}") == [400]


def test_nor_is_it_under_gevents_own_server(plain):
    assert statuses(plain, f"{HEAD}Transfer-Encoding: gzip, chunked\r\n\r\n{REQUEST}") == [400]


@pytest.mark.parametrize(
    "fields",
    [
        "Content-Length: 0\r\ncontent-length: 0",
        "Content-Length: 0\r\nTransfer-Encoding: chunked",
        "Content-Length : 0",
        "Folded: a\r\n Content-Length: 0",
        "Cut: a\rContent-Length: 0",
        "No colon",
        ": no name",
        "\r\n".join(["Many: a"] * 98),
    ],
    ids=["twice", "both", "space", "folded", "lone CR", "no colon", "no name", "too many"],
)
def test_a_head_that_a_proxy_may_read_another_way_is_refused(site, fields):
    assert statuses(site, f"{HEAD}{fields}\r\n\r\n{REQUEST}") == [400]


def test_bodies_of_known_length_share_a_connection(site):
    chunks = f"{len(INITIALIZE):x}\r\n{INITIALIZE}\r\n0\r\n\r\n"
    chunked = f"{HEAD}Transfer-Encoding: Chunked\r\n\r\n{chunks}"
    proxied, last = (
        REQUEST.replace(HEAD, f"{HEAD}Connection: {v}\r\n") for v in ("upgrade", "close")
    )
    assert statuses(site, chunked + proxied + last) == [200] * 3
    assert statuses(site, chunked.replace("HTTP/1.1", "HTTP/1.0")) == [400]
