"""Only a very long page pauses the garbage collector, and it is always put back."""

import gc

from mcpgreen import Client, Server
from mcpgreen.expose.pages.parsing.collector import collector_paused
from mcpgreen.expose.pages.parsing.forms import Control
from mcpgreen.runtime.libraries import instances_of


def test_an_ordinary_page_leaves_the_collector_alone():
    with collector_paused(100_000):
        assert gc.isenabled()


def test_pauses_that_overlap_end_with_the_last():
    first, second = collector_paused(5 << 20), collector_paused(5 << 20)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not gc.isenabled()
    assert gc.isenabled()


def test_a_pages_forms_are_freed_without_the_collector():
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/html")])
        return [b"<form method=post><input name=freed><button>Save</button></form>"]

    server = Server("site")
    server.expose_pages("*", app=app)
    with Client.in_process(server) as client, collector_paused(5 << 20):
        assert "{freed:" in client.call_tool("open_page", {"path": "/"}).text
        assert not [each for each in instances_of(Control) if each.name == "freed"]
