import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from mcpgreen import Server


class Recorder(BaseHTTPRequestHandler):
    """Keeps each request as it came, whatever its method, and gives the server's `answer`."""

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.record
        raise AttributeError(name)

    def record(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            method=self.command, target=self.path, headers=self.headers, body=body
        )
        self.server.seen.append(request)
        status, headers, body = self.server.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def recording_host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def two_hosts():
    with recording_host() as first, recording_host() as second:
        yield first, second


def reset(host):
    host.seen, host.answer = [], lambda request: (200, {}, b"fine")
    return host


@pytest.fixture
def host(two_hosts):
    return reset(two_hosts[0])


@pytest.fixture
def other_host(two_hosts):
    return reset(two_hosts[1])


@pytest.fixture
def serve(connect, host):
    """Return a client of one operation, called `it`, whose requests go to `host`."""

    def start(operation, path="/a", method="post", options=None, **root):
        version = {} if "swagger" in root else {"openapi": "3.1.1"}
        paths = {path: {method: {"operationId": "it", **operation}}}
        options = {"base_url": host.url, "allow_writes": True, **(options or {})}
        return connect(Server.from_openapi({**version, "paths": paths, **root}, **options))

    return start


@pytest.fixture
def sent(host):
    """Call `it`, and return the request that came."""

    def call(client, /, **arguments):
        client.call_tool("it", arguments).raise_for_error()
        return host.seen.pop()

    return call


@pytest.fixture
def refused(host):
    """Call `it`, and return why nothing was sent."""

    def call(client, /, **arguments):
        result = client.call_tool("it", arguments)
        assert result.is_error and "Internal error" not in result.text
        assert host.seen == []
        return result.text

    return call
