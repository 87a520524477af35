"""How a request reaches its application, and what is said when it does not."""

import socket

import pytest

from mcpgreen import Server
from tests.support import run_python
from tests.support.web import scripted_site

QUERY = [{"name": "q", "in": "query"}]
DOCUMENT = {"openapi": "3.1.0", "paths": {"/a": {"get": {}, "post": {}}}}


def answering(*lines):
    def respond(request):
        request.wfile.write("\r\n".join([*lines, "", "fine"]).encode())

    return respond


@pytest.fixture
def call_at(connect):
    def make(url, document=DOCUMENT, **options):
        server = Server.from_openapi(document, base_url=url, allow_writes=True, **options)
        return connect(server).call_tool

    return make


def test_a_cookie_that_one_call_was_given_is_not_sent_with_the_next(call_at):
    cookies = []

    def respond(request):
        cookies.append(request.headers.get("Cookie"))
        answering("HTTP/1.1 200 OK", "Set-Cookie: session=anns; Path=/")(request)

    with scripted_site(respond) as site:
        call = call_at(site.url)
        assert [call("get_a").text for _ in range(2)] == ["fine", "fine"]
    assert cookies == [None, None]


@pytest.mark.parametrize("status", [301, 302, 307, 308])
@pytest.mark.parametrize("location", ["/b", "http://[bad"])
def test_no_redirect_is_followed(call_at, status, location):
    with scripted_site(answering(f"HTTP/1.1 {status} Moved", f"Location: {location}")) as site:
        assert call_at(site.url)("get_a").text.endswith(f"Redirected to {location}")
        assert len(site.seen) == 1


def test_a_write_may_be_done_only_if_it_was_sent(call_at):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        said = call_at(f"http://127.0.0.1:{unlistening.getsockname()[1]}", timeout=5)("post_a").text
    assert "did not answer" in said and "may have carried out" not in said
    with scripted_site(answering("no status but hunter2-hunter2")) as site:
        said = call_at(site.url)("post_a").text
        assert len(site.seen) == 1
    assert "did not answer: BadStatusLine. It may have carried out" in said


def test_a_stray_percent_sign_in_the_document_spoils_no_argument(call_at):
    document = {**DOCUMENT, "paths": {"/a?like=5%": {"get": {"parameters": QUERY}}}}
    paths = []

    def respond(request):
        paths.append(request.path)
        answering("HTTP/1.1 200 OK")(request)

    with scripted_site(respond) as site:
        call_at(site.url, document)("get_a_like_5", {"q": "a b"})
    assert paths[0].endswith("/a?like=5%&q=a%20b")


def test_an_application_may_use_the_write_callable(connect):
    def app(environ, start_response):
        start_response("200 OK", [])(b"written, ")
        return [b"returned"]

    client = connect(Server.from_openapi(DOCUMENT, app=app))
    assert client.call_tool("get_a").text == "written, returned"


def test_an_api_over_http_needs_no_extra():
    program = """
        import sys
        sys.modules["urllib3"] = None
        from mcpgreen import Client, Server
        document = {"openapi": "3.1.0", "paths": {"/a": {"get": {}}}}
        with Client.in_process(Server.from_openapi(document, base_url=sys.argv[1])) as client:
            print(client.call_tool("get_a").text)
    """
    with scripted_site(answering("HTTP/1.1 200 OK")) as site:
        assert run_python(program, site.url).stdout == "fine\n"
