"""Our server reads headers by itself. For a head that it accepts, it must agree with gevent's."""

import random
import socket

from gevent import pywsgi

from mcpgreen.server.http.standalone import ConnectionHandler, StandaloneServer
from tests.support import PATIENCE, ROOT
from tests.support.web import Site

NAMES = ["Accept", "accept", "Cookie", "X-Cookie-Jar", "X_Real_IP", "X-Real-IP", "Content-Type"]
NAMES += ["Content_Length", "Expect", "Connection", "Mcp-Name", "a.b", "Authorization"]
VALUES = ["", " ", "a", " a b ", "\ta:b\t", "\xe9\xa0", "x" * 700, "keep-alive", "a_b, c"]


def headers_seen(handler_class, head):
    seen = {}

    def app(environ, start_response):
        seen.update({k: v for k, v in environ.items() if k.startswith(("HTTP_", "CONTENT_"))})
        start_response("204 No Content", [])
        return []

    server = StandaloneServer(("127.0.0.1", 0), app, io_timeout=0)
    listener = socket.create_server(("127.0.0.1", 0))
    with listener, socket.create_connection(listener.getsockname()) as client:
        client.sendall(head)
        client.shutdown(socket.SHUT_WR)
        handler_class(*listener.accept(), server).handle()
    return seen


def test_the_environ_is_what_gevent_would_give():
    rng = random.Random(1)
    for _ in range(200):
        lines = [f"{rng.choice(NAMES)}:{rng.choice(VALUES)}" for _ in range(rng.randrange(8))]
        end = rng.choice(["\r\n", "\n"])
        head = end.join(["GET / HTTP/1.1", "Host: here", *lines, "", ""]).encode("latin-1")
        ours = headers_seen(ConnectionHandler, head)
        assert ours["HTTP_HOST"] == "here"
        assert ours == headers_seen(pywsgi.WSGIHandler, head), head


def test_with_an_old_gevent_a_body_that_was_not_asked_for_is_no_request(peer, tmp_path):
    (tmp_path / "app.py").write_text("import mcpgreen\nserver = mcpgreen.Server('app')")
    serve = [peer("gevent-24") / "bin/python", "-m", "mcpgreen", "serve", "app.py", "--http", "0"]
    body = b"GET /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    head = (
        b"POST / HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    )
    site = Site(*serve, cwd=tmp_path, PYTHONPATH=str(ROOT))
    with site, socket.create_connection(("127.0.0.1", site.port), PATIENCE) as client:
        client.sendall(head % len(body) + body)
        assert client.makefile("rb").read().count(b"HTTP/1.1 ") == 1
