"""What a handshake over HTTP keeps, and its listening stream."""

import io
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import Server
from tests.support import PATIENCE, write
from tests.support.web import Browser, Site
from tests.support.wire import hello, text

DECLARED = {
    "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    "experimental": {"acme": {"depth": [1, 2]}},
    "roots": {"listChanged": True},
}
INFO = {"name": "wire", "version": "1", "title": "The Wire"}


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    source = """
        from mcpgreen import Context, Server
        server = Server("test")
        @server.tool
        def declared(ctx: Context):
            return [ctx.client_capabilities, ctx.client_info.raw]
    """
    path = write(tmp_path_factory.mktemp("sessions") / "served.py", source)
    with Site.serve(path, MCPGREEN_SECRET="s") as one, Site.serve(path, MCPGREEN_SECRET="s") as two:
        yield one, two


def seen_by(workers, capabilities):
    browsers = [Browser(site) for site in workers]
    opened = browsers[0].post(
        "initialize", **{**hello(capabilities=capabilities), "clientInfo": INFO}
    )
    assert len(opened.headers["Mcp-Session-Id"]) < 3000
    for browser in browsers:
        browser.headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
    return [json.loads(text(browser.call("declared").json())) for browser in browsers]


def test_every_worker_knows_all_that_the_client_declared(workers):
    assert seen_by(workers, DECLARED) == [[DECLARED, INFO]] * 2


def test_what_is_too_large_for_the_id_is_kept_by_one_worker_and_spoils_nothing_else(workers):
    def with_large(settings):
        return {**DECLARED, "extensions": {**DECLARED["extensions"], "com.example/large": settings}}

    large = with_large({"text": "x" * 5000})
    assert seen_by(workers, large) == [[large, INFO], [with_large({}), INFO]]
    assert "do not all fit" in workers[0].stderr


def test_a_stream_that_opens_while_the_last_one_closes_hears():
    server, closing, opened = Server("test"), threading.Event(), threading.Event()
    app, headers = server.wsgi_app(keep_alive=1), {}

    def send(method, message=None):
        body = json.dumps({"jsonrpc": "2.0", **(message or {})}).encode()
        environ = {
            "REQUEST_METHOD": method,
            "HTTP_HOST": "localhost",
            "CONTENT_TYPE": "application/json",
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_MCP_SESSION_ID": headers.get("Mcp-Session-Id", ""),
            "wsgi.input": io.BytesIO(body),
            "wsgi.multithread": True,
        }
        return app(environ, lambda status, given: headers.update(given))

    def pause_before_leaving(frame, event, argument):
        # The one moment at which the race is lost, held open until the new stream has had its turn.
        if event == "call" and frame.f_code.co_name == "discard":
            closing.set()
            opened.wait(0.5)

    def close(stream):
        sys.setprofile(pause_before_leaving)
        stream.close()

    send("POST", {"id": 1, "method": "initialize", "params": hello()})
    with ThreadPoolExecutor(1) as thread:
        thread.submit(close, send("GET"))
        assert closing.wait(PATIENCE)
        new = send("GET")
        opened.set()
    server.log("info", "Can you hear me?")
    assert b"Can you hear me?" in next(iter(new))
    new.close()
    app.close()


def test_a_refused_handshake_gets_no_session(tmp_path):
    source = """
        import time
        from mcpgreen import Extension, RpcError, Server
        def refuse(request, proceed):
            request.context.log("error", "Checking.")
            time.sleep(0.05)
            raise RpcError(403, "Not you.")
        server = Server("test")
        server.add_extension(Extension(wrap=refuse))
    """
    with Site.serve(write(tmp_path / "served.py", source)) as site:
        response = Browser(site).post("initialize", **hello())
        assert response.json()["error"]["code"] == 403
        assert "Mcp-Session-Id" not in response.headers
