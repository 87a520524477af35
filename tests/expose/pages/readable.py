"""A WSGI application that answers with whatever a test gives it, read through the real tools."""

from contextlib import contextmanager

from mcpgreen import Client, Server, Settings

HTML = "text/html; charset=utf-8"


class Reader:
    """Sets the site's answer, and opens it."""

    def __init__(self):
        self.client = None
        self._answer = None

    def application(self, environ, start_response):
        status, headers, body = self._answer
        start_response(status, headers)
        return [body]

    def serve(self, body, content_type=HTML, status="200 OK", headers=()):
        data = body.encode() if isinstance(body, str) else body
        self._answer = status, [("Content-Type", content_type), *headers], data

    def open(self, path="/staff/page/", **arguments):
        return self.client.call_tool("open_page", {"path": path, **arguments})

    def read(self, body, content_type=HTML, **arguments):
        """The text that follows the `page:` line."""
        self.serve(body, content_type)
        return content_of(self.open(**arguments))

    def parts(self, **arguments):
        """Each result, by following the offsets."""
        results = [self.open(**arguments)]
        while offset := (results[-1].meta or {}).get("mcpgreen/next_offset"):
            assert f"offset={offset}" in results[-1].text.splitlines()[-1]
            results.append(self.open(**arguments, offset=offset))
        return results


def content_of(result):
    assert not result.is_error, result.text
    return f"\n{result.text}".partition("\npage: ")[2].partition("\n")[2]


@contextmanager
def reading(max_result_bytes=0, **options):
    """A Reader of a site whose pages under /staff/ are served."""
    reader = Reader()
    server = Server("site", settings=Settings(max_result_bytes=max_result_bytes))
    server.expose_pages(["/staff/*"], app=reader.application, **options)
    with Client.in_process(server) as reader.client:
        yield reader


def post_form(controls):
    return f"<form method=post>{controls}</form>"
