"""Real HTTP servers on loopback, and a raw client for them."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support import HANDSHAKE, PATIENCE, SERVE, SERVERS, STATELESS, eventually
from tests.support.schemas import Conversation
from tests.support.wire import hello, stateless_meta


class Site:
    """A server in a process group of its own, which says on stderr where it listens."""

    def __init__(self, *command, cwd=SERVERS, **env):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stderr=self._log,
            start_new_session=True,
        )
        found = eventually(
            lambda: re.search(r"http://127.0.0.1:(\d+)", self.stderr) or self.process.poll()
        )
        assert isinstance(found, re.Match), self.stderr
        self.port = int(found[1])
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/mcp"

    @classmethod
    def serve(cls, target, *flags, **options):
        return cls(*SERVE, target, "--http", "0", *flags, **options)

    @classmethod
    def gunicorn(cls, app, worker, *flags, workers=1, **options):
        command = [sys.executable, "-m", "gunicorn", "--bind", "127.0.0.1:0", "-k", worker]
        threads = ["--threads", "16"] * (worker == "gthread")
        return cls(*command, *threads, "-w", workers, *flags, app, **options)

    @property
    def stderr(self):
        return Path(self._log.name).read_text(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._log.close()


class Response:
    def __init__(self, connection, conversation):
        self._connection, self._conversation = connection, conversation
        self.raw = connection.getresponse()
        self.status, self.headers = self.raw.status, self.raw.headers
        self.is_stream = "event-stream" in self.headers.get("Content-Type", "")
        if not self.is_stream:
            self.body = self.raw.read()
            self.close()

    def json(self):
        if self.is_stream:
            return [*iter(self.event, None)][-1]
        return self._checked(self.body)

    def event(self):
        for line in self.raw:
            if line.startswith(b"data:"):
                return self._checked(line[5:])
        self.close()
        return None

    def _checked(self, data):
        message = json.loads(data)
        if "jsonrpc" in message:
            self._conversation.check(message)
        return message

    def close(self):
        self.raw.close()
        self._connection.close()


class Browser:
    """Makes each request on a new connection, with the headers of one revision."""

    def __init__(self, site, version=HANDSHAKE, token=None, path="/mcp"):
        self._port, self._path, self.version = site.port, path, version
        self._conversation = Conversation(version)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._last_id = 0

    def open(self):
        if self.version != STATELESS:
            response = self.post("initialize", **hello(self.version))
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
            assert self.send({"method": "notifications/initialized"}).status == 202
        return self

    def http(self, method, body=None, headers=None, path=None):
        sent = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": self.version,
            **self.headers,
            **(headers or {}),
        }
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)
        # A server may answer and hang up before it has read a long body.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(
                method, path or self._path, body, {k: v for k, v in sent.items() if v}
            )
        return Response(connection, self._conversation)

    def send(self, message, headers=None):
        self._conversation.note(message)
        return self.http("POST", json.dumps({"jsonrpc": "2.0", **message}), headers)

    def post(self, method, headers=None, **params):
        self._last_id += 1
        if self.version == STATELESS:
            params["_meta"] = {**stateless_meta(), **params.get("_meta", {})}
            name = params.get("name") or params.get("uri")
            headers = {"Mcp-Method": method, "Mcp-Name": name, **(headers or {})}
        return self.send({"id": self._last_id, "method": method, "params": params}, headers)

    def call(self, tool, /, **arguments):
        return self.post("tools/call", name=tool, arguments=arguments)


JSON, EVENTS = {"Content-Type": "application/json"}, {"Content-Type": "text/event-stream"}


def answer(id, **result):
    return json.dumps({"jsonrpc": "2.0", "id": id, "result": result}).encode()


def plain_server(request, session="one"):
    """The least that a handshake-era server does."""
    message = request.message
    if message.get("method") == "server/discover":
        return 400, {}, b"Bad Request"
    if "id" not in message:
        return 202 if request.command == "POST" else 405, {}, b""
    if message["method"] == "initialize":
        body = answer(message["id"], protocolVersion=HANDSHAKE, capabilities={"tools": {}})
        return 200, {**JSON, "Mcp-Session-Id": session}, body
    return 200, JSON, answer(message["id"], content=[])


@contextlib.contextmanager
def scripted_site(respond, tls=None):
    """Serve `respond(request)`, which gives a status, headers and a body. Keeps the requests."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.message = json.loads(self.body) if self.body else {}
            server.seen.append((self.command, self.path, self.headers, self.client_address))
            if (response := respond(self)) is None:
                # It has written its own, or none.
                self.close_connection = True
                return
            status, headers, body = response
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_DELETE = do_POST

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        # A client that hangs up is no fault of the script's.
        report = server.handle_error
        server.handle_error = lambda *args: isinstance(sys.exc_info()[1], OSError) or report(*args)
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
