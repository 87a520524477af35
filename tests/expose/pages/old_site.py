"""A WSGI application whose pages each test writes, and the fixtures that serve it as tools."""

import re

import pytest
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from mcpgreen import Client, Server
from tests.support import serve_in_a_thread

NAME_FORM = (
    '<form method="post"><label>Name <input name="name"></label><button>Save</button></form>'
)


class OldSite:
    """`pages` has, by path, a page's body or a function of the request. Each request is kept."""

    def __init__(self):
        self.pages = {}
        self.requests = []

    def __call__(self, environ, start_response):
        request = Request(environ)
        request.get_data(parse_form_data=True)
        self.requests.append(request)
        answer = self.pages.get(request.path) or page("Not found", 404)
        if callable(answer) and not isinstance(answer, Response):
            answer = answer(request)
        return (page(answer) if isinstance(answer, str) else answer)(environ, start_response)

    def form(self, path, answer, html=NAME_FORM):
        """Add a form, and what is answered to it."""

        def view(request):
            given = answer if request.method == "POST" else html
            is_a_function = callable(given) and not isinstance(given, Response)
            return given(request) if is_a_function else given

        self.pages[path] = view

    def posts(self, path=None):
        """Return the fields of each POST."""
        posts = [each for each in self.requests if each.method == "POST"]
        return [each.form.to_dict() for each in posts if path in (None, each.path)]

    def paths(self):
        return [each.path for each in self.requests]


class Tools:
    """The three tools, as one caller has them."""

    def __init__(self, client):
        self.client = client

    def find(self, query=""):
        return self.client.call_tool("find_pages", {"query": query})

    def open(self, path, **arguments):
        return self.client.call_tool("open_page", {"path": path, **arguments})

    def submit(self, page, values=None, **arguments):
        return self.client.call_tool("submit_form", {"page": page, "values": values, **arguments})


class _QuietHandler(WSGIRequestHandler):
    def log(self, *arguments):
        pass


def page(body, status=200, **headers):
    html = f"<!doctype html><title>Shop</title><body>{body}</body>"
    return Response(html, status, headers, mimetype="text/html")


def redirect(location, status=302):
    return Response("", status, {"Location": location})


def reference_in(result):
    return re.search(r"page: (ref:\w+)", result.text)[1]


@pytest.fixture
def site():
    return OldSite()


@pytest.fixture
def site_url(site, stack):
    """Run the site on loopback."""
    server = make_server("127.0.0.1", 0, site, threaded=True, request_handler=_QuietHandler)
    serve_in_a_thread(server)
    stack.callback(server.shutdown)
    return f"http://127.0.0.1:{server.port}"


@pytest.fixture
def tools_for(stack):
    """Give the Tools for the arguments of `expose_pages`."""

    def start(patterns="*", **options):
        server = Server("site")
        server.expose_pages(patterns, **{"allow_writes": True, **options})
        return Tools(stack.enter_context(Client.in_process(server)))

    return start


@pytest.fixture(params=["in process", "running"])
def serve_site(request, site, tools_for):
    """Give the Tools for the site, reached in each way."""
    if request.param == "running":
        where = {"base_url": request.getfixturevalue("site_url")}
    else:
        where = {"app": site}
    return lambda patterns="*", **options: tools_for(patterns, **where, **options)


@pytest.fixture
def tools(site, tools_for):
    """The Tools for all of the site, for what does not depend on how it is reached."""
    return tools_for(app=site)
