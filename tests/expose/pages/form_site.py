"""A WSGI application that serves any page it is given, and records the forms that it is sent."""

from urllib.parse import parse_qsl

import pytest
from werkzeug.wrappers import Request

from mcpgreen import Client, Server


def post(controls, attributes=""):
    return f"<form method=post action=/sent {attributes}>{controls}</form>"


class FormSite:
    def __init__(self):
        self.client = None
        self.html = ""
        # The method, the path and the entries of each request but those for the page.
        self.requests = []

    def __call__(self, environ, start_response):
        request = Request(environ)
        body = self.html
        if (request.method, request.full_path) != ("GET", "/page?"):
            self.requests.append((request.method, request.path, entries_of(request)))
            body = "<p>Recorded"
        start_response("200 OK", [("Content-Type", "text/html; charset=utf-8")])
        return [body.encode()]

    def submit(self, html, values, **arguments):
        self.html, self.requests = html, []
        self.client.call_tool("open_page", {"path": "/page"})
        return self.client.call_tool(
            "submit_form", {"page": "/page", "values": values, **arguments}
        )

    def request(self, html, values=None, **arguments):
        """Return the one request that `submit_form` makes."""
        result = self.submit(html, values, **arguments)
        assert not result.is_error, result.text
        [request] = self.requests
        return request

    def sent(self, html, values=None, **arguments):
        """Return that request's entries, as `a=1&b=2` with nothing escaped."""
        _, _, entries = self.request(html, values, **arguments)
        return "&".join(f"{name}={value}" for name, value in entries)

    def refusal(self, html, values=None, **arguments):
        """Return the error of a call that sends nothing."""
        result = self.submit(html, values, **arguments)
        assert result.is_error
        assert self.requests == []
        assert "Nothing was sent" in result.text
        return result.text


def entries_of(request):
    if request.mimetype == "multipart/form-data":
        files = request.files.items(multi=True)
        described = [(name, f"{f.filename} {f.mimetype} {f.read()}") for name, f in files]
        return [*request.form.items(multi=True), *described]
    encoded = request.get_data() if request.method == "POST" else request.query_string
    return parse_qsl(encoded.decode(), keep_blank_values=True)


@pytest.fixture(scope="module")
def site():
    site = FormSite()
    server = Server("test")
    server.expose_pages("*", app=site, exclude=["/private"], allow_writes=True)
    with Client.in_process(server) as site.client:
        yield site
