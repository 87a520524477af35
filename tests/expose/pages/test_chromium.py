"""What `submit_form` sends is what headless Chromium sends, as one loopback server records both."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from mcpgreen import Client, Server
from tests.expose.pages.chromium_cases import LIBRARIES, SCRIPTED, STANDARD, post, typed
from tests.support import PATIENCE, program
from tests.support.web import Site

pytestmark = pytest.mark.peers

HERE = Path(__file__).parent
PAGE = "/site/folder/page?id=7"
CSRF_TOKEN = re.compile(rb'((?:csrfmiddlewaretoken|csrf_token)(?:=|"\r\n\r\n))[\w.-]{32,}')


class Request(NamedTuple):
    method: str
    path: str
    query: str
    content_type: str
    body: bytes


class Recorder(BaseHTTPRequestHandler):
    """Serves the present case's page, or the libraries' site, and keeps each form that is sent."""

    def do_GET(self):
        # Only a page that another has led to is asked for with both of these.
        if "Referer" in self.headers and self.headers["Accept"].startswith("text/html"):
            self.server.requests.append(self.read_request())
            self.answer(200, [("Content-Type", "text/html")], b"<p id=recorded>Recorded")
        elif isinstance(self.server.case.page, bytes):
            self.answer(
                200, [("Content-Type", self.server.case.content_type)], self.server.case.page
            )
        else:
            self.forward()

    do_POST = do_GET

    def read_request(self):
        """Return the request, less what is random: its boundary, and any CSRF token."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content_type, _, boundary = self.headers.get("Content-Type", "").partition("; boundary=")
        if boundary:
            body = body.replace(boundary.encode(), b"BOUNDARY")
        path, _, query = self.path.partition("?")
        return Request(self.command, path, query, content_type, CSRF_TOKEN.sub(rb"\1TOKEN", body))

    def forward(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request("GET", self.path, headers=dict(self.headers))
            response = connection.getresponse()
            kept = ("content-type", "set-cookie", "location")
            headers = [each for each in response.getheaders() if each[0].lower() in kept]
            if "/static/" in self.path:
                headers.append(("Cache-Control", "max-age=600"))
            self.answer(response.status, headers, response.read())

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        # Chromium hangs up on what the page before had asked for.
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def recorder():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def library_site(recorder, tmp_path_factory):
    with Site(sys.executable, HERE / "library_site.py", tmp_path_factory.mktemp("site")) as site:
        recorder.upstream = site.port
        yield


@pytest.fixture(scope="module")
def chromium(peer):
    library = peer("playwright") / "node_modules" / "playwright-core"
    command = [program("node"), HERE / "chromium_driver.js", library, program("chromium")]
    # It closes the browser at the end of its input.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:

        def act(**job):
            print(json.dumps(job), file=node.stdin, flush=True)
            error = json.loads(node.stdout.readline())
            assert error is None, error

        yield act


@pytest.fixture(scope="module")
def client(recorder):
    server = Server("test")
    # By default, the pages of OAuth's applications are refused.
    server.expose_pages("*", base_url=recorder.url, allow_writes=True, show_secrets=["/o/*"])
    with Client.in_process(server) as client:
        yield client


@pytest.fixture
def send_both(recorder, chromium, client):
    """Return our request for a case, and Chromium's."""

    def send(case, scripts):
        recorder.case, recorder.requests = case, []
        path = PAGE if isinstance(case.page, bytes) else case.page
        chromium(url=recorder.url + path, scripts=scripts, steps=case.steps)
        [theirs] = recorder.requests
        arguments = {"page": path, "values": case.values, "button": case.button, "form": case.form}
        client.call_tool("open_page", {"path": path})
        result = client.call_tool("submit_form", arguments)
        assert "Recorded" in result.text
        [ours] = recorder.requests[1:]
        return ours, theirs

    return send


@pytest.mark.parametrize("name", STANDARD)
def test_the_html_standard(send_both, name):
    ours, theirs = send_both(STANDARD[name], scripts=False)
    assert ours == theirs


@pytest.mark.parametrize("name", SCRIPTED)
def test_scripts_that_only_send_a_form(send_both, name):
    ours, theirs = send_both(SCRIPTED[name], scripts=True)
    assert ours == theirs


@pytest.mark.parametrize("name", LIBRARIES)
def test_libraries_forms(send_both, library_site, name):
    ours, theirs = send_both(LIBRARIES[name], scripts=True)
    assert ours == theirs


def test_undeclared_utf8_is_recognised_where_chromium_garbles_it(send_both):
    case = typed("<input name=a value=é><input name=b>", {"b": "é"}, content_type="text/html")
    ours, theirs = send_both(case, scripts=False)
    assert (ours.body, theirs.body) == (b"a=%C3%A9&b=%C3%A9", b"a=%C3%A9&b=%E9")


def test_a_value_that_chromium_would_blank_is_kept(send_both):
    case = post("<input type=date name=a value=06/05/2024><input type=number name=b value=1,5>")
    ours, theirs = send_both(case, scripts=False)
    assert (ours.body, theirs.body) == (b"a=06%2F05%2F2024&b=1%2C5", b"a=&b=")
