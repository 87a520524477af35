"""What a response becomes: whole, exact, with its paging, and with no secret."""

import base64
import gzip
import html
import json
import logging
import zlib
from urllib.parse import quote

import flask
import pytest

from mcpgreen import Client, ConfigError, Server, Settings, WebResult
from mcpgreen.contrib.flask import install
from tests.support import write
from tests.support.web import scripted_site

JSON = ("Content-Type", "application/json")
DOCUMENT = {"openapi": "3.1.0", "paths": {"/a": {"get": {}, "post": {}}}}
KEY = 'k3y/with+odd="ch&rs\\'
NEXT = '</a?page=2>; rel="next"'


class Site:
    """Gives the answer that it was last told, byte for byte, through WSGI or over HTTP."""

    def answer(self, body, *headers, status=200):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), (JSON, *headers)
        self.status, self.headers, self.body = status, list(headers), body

    def __call__(self, environ, start_response):
        start_response(f"{self.status} Said", self.headers)
        return [self.body]

    def respond(self, request):
        lines = [f"HTTP/1.1 {self.status} Said", *map(": ".join, self.headers), "", ""]
        request.wfile.write("\r\n".join(lines).encode() + self.body)


@pytest.fixture(scope="module")
def site():
    site = Site()
    with scripted_site(site.respond) as server:
        site.url = server.url
        yield site


@pytest.fixture(scope="module")
def clients(site):
    headers = {
        "X-Key": KEY,
        "Authorization": "Basic " + base64.b64encode(b"clerk:open-sesame").decode(),
        "Cookie": "theme=red; session=abcdef123456",
        "X-Pin": "20261234",
        "Host": "shop.example.com",
        "Accept": "application/json",
        "Stripe-Version": "2026-01-31",
    }

    def client(**way):
        server = Server.from_openapi(DOCUMENT, allow_writes=True, headers=headers, **way)
        return Client.in_process(server)

    with client(app=site) as in_process, client(base_url=site.url) as over_http:
        yield {"WSGI": in_process, "HTTP": over_http}


def caller(site, client):
    def call(body, *headers, status=200, select=None, tool="get_a"):
        site.answer(body, *headers, status=status)
        return client.call_tool(tool, {"_select": select})

    return call


@pytest.fixture
def call(site, clients):
    return caller(site, clients["WSGI"])


@pytest.fixture(params=["WSGI", "HTTP"])
def call_each_way(request, site, clients):
    return caller(site, clients[request.param])


def data_of(result):
    data = json.loads(result.raise_for_error().text)
    assert result.structured_content == (data if isinstance(data, dict) else None)
    return data


def test_a_secret_is_masked_in_keys_and_values(call_each_way):
    body = {"echo": [f"got {KEY}!"], KEY: 1, "open-sesame": 2, "pin": 20261234, "c": "abcdef123456"}
    masked = {"echo": ["got ***!"], "***": 1, "*** (3)": 2, "pin": "***", "c": "***"}
    assert data_of(call_each_way(body)) == masked


@pytest.mark.parametrize(
    "spelling",
    [
        KEY,
        quote(KEY),
        quote(quote(KEY, safe=""), safe=""),
        json.dumps(KEY)[1:-1].replace("/", "\\/"),
        json.dumps(json.dumps(KEY)[1:-1])[1:-1],
        "".join(f"\\u{ord(each):04X}" for each in KEY),
        "".join(f"%{ord(each):02x}" for each in KEY),
        html.escape(KEY),
    ],
)
def test_a_secret_is_masked_however_it_is_escaped(call, spelling):
    text = f"a%20b &amp; {spelling} c%2F"
    assert data_of(call([text])) == ["a%20b &amp; *** c%2F"]
    assert call(text.encode(), ("Content-Type", "text/csv")).text == "a%20b &amp; *** c%2F"
    assert call(text.encode(), status=404).text == "404 Not Found: a%20b &amp; *** c%2F"


def test_a_secret_is_masked_in_files_and_headers(call):
    file = b"\x00\xff" + KEY.encode() + KEY.encode("utf-16-le")
    result = call(file, ("Content-Type", "application/pdf"), ("Location", f"/a?key={quote(KEY)}"))
    stars = "*" * len(KEY)
    assert result.content[0].resource.blob == b"\0\xff" + stars.encode() + stars.encode("utf-16-le")
    assert result.structured_content["_response"]["headers"] == {"location": "/a?key=***"}
    moved = call(b"", ("Location", f"/in?key={quote(KEY)}"), status=302)
    assert moved.text == "302 Found: Redirected to /in?key=***"


def test_a_secret_is_masked_in_the_log_of_a_5xx(site, connect, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    settings = Settings(debug=True)
    server = Server.from_openapi(DOCUMENT, app=site, headers={"X-Key": KEY}, settings=settings)
    page = gzip.compress(json.dumps({"broke on": KEY}).encode())
    caller(site, connect(server))(page, JSON, ("Content-Encoding", "gzip"), status=500)
    logged = capsys.readouterr().err + caplog.text
    assert '{"broke on": "***"}' in logged
    assert "k3y" not in logged


def test_the_callers_own_token_is_masked(on_http, tmp_path, site):
    path = write(tmp_path / "api.json", json.dumps(DOCUMENT))
    connect = on_http("--openapi", path, "--base-url", site.url, "--verify-token", "builtins:str")
    listed = caller(site, connect("anns-token"))(["anns-token", "Bearer of news"])
    assert data_of(listed) == ["***", "Bearer of news"]


def test_a_secret_is_masked_in_a_document_that_was_fetched_with_it(site, connect):
    key = {"name": "key", "in": "query", "schema": {"default": KEY}}
    site.answer({**DOCUMENT, "paths": {"/a": {"get": {"summary": KEY, "parameters": [key]}}}})
    (tool,) = connect(Server.from_openapi("/spec", app=site, headers={"X-Key": KEY})).tools()
    assert tool.description == "GET /a\n***"
    assert tool.input_schema["properties"]["key"] == {"default": "***"}


def test_a_fetched_document_does_not_choose_who_gets_the_secret(site):
    elsewhere = site.url.replace("127.0.0.1", "localhost")
    site.answer({**DOCUMENT, "servers": [{"url": elsewhere}]})
    with pytest.raises(ConfigError, match=f"another host, at {elsewhere}"):
        Server.from_openapi(site.url, headers={"X-Key": KEY})
    Server.from_openapi(site.url, headers={"X-Key": KEY}, base_url=elsewhere)
    Server.from_openapi(site.url, headers={"Accept": "application/json"})


def test_the_values_of_harmless_headers_stay(call):
    body = {"url": "https://shop.example.com/1", "type": "application/json", "on": "2026-01-31"}
    assert data_of(call(body)) == body


@pytest.mark.parametrize(
    "header",
    [
        ("Link", NEXT),
        ("X-Total-Count", "57"),
        ("X-WP-TotalPages", "3"),
        ("X-Pagination", '{"total": 57}'),
        ("X-Next-Page", "2"),
        ("x-ms-continuation", "abc"),
        ("Content-Range", "items 0-0/57"),
    ],
)
def test_what_the_headers_say_of_paging_is_in_the_data(call, header):
    said = {"status": 200, "headers": {header[0].lower(): header[1]}}
    rows = [{"id": 1, "name": "a"}]
    assert data_of(call(rows, header)) == {"_response": said, "body": rows}
    assert data_of(call(rows, header, select=["id"])) == {"_response": said, "body": [{"id": 1}]}
    assert data_of(call({"rows": rows}, header)) == {"_response": said, "rows": rows}
    assert data_of(call(b"a,b", header)) == {"_response": said, "body": "a,b"}


def test_a_repeated_header_loses_nothing(call_each_way):
    last = "</a?page=9>; rel=last"
    said = data_of(call_each_way([], ("Link", NEXT), ("Link", last)))["_response"]
    assert said["headers"] == {"link": f"{NEXT}, {last}"}


def test_the_place_of_a_new_record_is_in_the_data(call):
    made = data_of(call(b"", ("Location", "/a/7"), status=201, tool="post_a"))
    assert made["_response"] == {"status": 201, "headers": {"location": "/a/7"}}
    assert data_of(call({"_response": 1}, ("Location", "/a/7")))["body"] == {"_response": 1}


def test_a_result_with_nothing_to_add_is_the_body(call):
    others = [
        ("X-RateLimit-Limit", "60"),
        ("X-Rate-Limit-Remaining", "59"),
        ("X-Query-Count", "3"),
        ("Accept-Ranges", "bytes"),
        ("Link", "</next.css>; rel=preload"),
    ]
    assert data_of(call([1], *others)) == [1]


def test_paging_outlasts_a_cut(call):
    result = call([{"words": "x" * 90}] * 2000, ("Link", NEXT))
    assert result.structured_content["_response"]["headers"] == {"link": NEXT}
    assert 0 < len(result.structured_content["body"]) < 2000


ROWS = [{"a": 1, "b": 2}]
A = [{"a": 1}]


@pytest.mark.parametrize(
    ("body", "select", "kept"),
    [
        ({"id": 1, "a": {"b": 2, "c": 3}, "d": 4}, ["id", "a.b"], {"id": 1, "a": {"b": 2}}),
        ({"a": {"b": 2, "c": 3}}, ["a", "a.b"], {"a": {"b": 2, "c": 3}}),
        (ROWS, "a", A),
        ([{"b": 1}] * 30 + ROWS, "a", [{}] * 30 + A),
        ({"count": 1, "rows": ROWS}, ["a"], {"count": 1, "rows": A}),
        ({"count": 1, "name": "n", "rows": ROWS}, ["rows.a"], {"count": 1, "rows": A}),
        ({"count": 1, "rows": ROWS}, ["count"], {"count": 1}),
        ({"b": "ok", "rows": ROWS}, ["a", "b"], {"b": "ok", "rows": ROWS}),
        ({"id": 1, "total": 9, "lines": ROWS}, ["lines.a"], {"lines": A}),
        ({"count": 0, "rows": []}, ["a"], {"count": 0, "rows": []}),
        ([], ["a"], []),
        ([{"owner": None}], ["owner.name"], [{"owner": None}]),
    ],
)
def test_select_keeps_the_named_fields(call, body, select, kept):
    assert data_of(call(body, select=select)) == kept


@pytest.mark.parametrize(
    "paging",
    [
        {"meta": {"total": 57}, "links": {"next": "/a?page=2"}},
        {"links": [{"rel": "next", "href": "/a?page=2"}]},
        {"has_more": True, "nextPageToken": "abc", "@odata.nextLink": "/a?skip=1"},
        {"info": {"count": 57, "next": "/a?page=2"}},
        {"response_metadata": {"next_cursor": "abc"}},
    ],
)
@pytest.mark.parametrize("select", ["a", "data.a"])
def test_select_keeps_a_bodys_own_paging(call, paging, select):
    body = {"data": ROWS, "included": [{"c": 3}], **paging}
    assert data_of(call(body, select=[select])) == {"data": A, **paging}


def test_select_keeps_paging_at_any_depth(call):
    more = {"pageInfo": {"hasNextPage": True}}
    body = {"_embedded": {"users": {"nodes": ROWS, **more}}, "_links": {"next": "/2"}, "x": 1}
    kept = {"_embedded": {"users": {"nodes": A, **more}}, "_links": {"next": "/2"}}
    assert data_of(call(body, select=["_embedded.users.nodes.a"])) == kept


@pytest.mark.parametrize(
    ("body", "select", "missing", "kept"),
    [
        ({"a": 1, "b": 2}, ["a", "c", "a.d"], ["c", "a.d"], {"a": 1}),
        ({"a": 1}, ["nothing"], ["nothing"], {"a": 1}),
        (ROWS, ["a", "c"], ["c"], {"body": A}),
        ({"rows": ROWS, "errors": []}, ["a", "c"], ["c"], {"rows": A}),
        ({"name": "n", "tags": []}, ["name", "c"], ["c"], {"name": "n"}),
        ([{"o": None}, {"o": {"a": 1}}], ["o.c"], ["o.c"], {"body": [{"o": None}, {"o": A[0]}]}),
        (b"a,b", ["a"], ["a"], {"body": "a,b"}),
    ],
)
def test_select_names_the_fields_that_are_not_there(call, body, select, missing, kept):
    said = {"status": 200, "missing_fields": missing}
    assert data_of(call(body, select=select)) == {"_response": said, **kept}


def test_a_long_selection_of_a_wide_body_ends(site, connect):
    names = [f"f{number}" for number in range(50_000)]
    body = {"rows": [{"f0": 1, "other": 2}], **dict.fromkeys(names[1:], 1)}
    server = Server.from_openapi(DOCUMENT, app=site, settings=Settings(max_result_bytes=1 << 24))
    kept = caller(site, connect(server))(body, select=names).structured_content
    assert kept == {**body, "rows": [{"f0": 1}]}


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"a,b\n1,2\n3,4\n", [("Content-Length", "1000")], 200, "12 of its 1000 bytes"),
        (b"a,b\n", [("Content-Range", "bytes 0-3/1000")], 206, "only a part"),
        (b"a,b\n", [], 206, "only a part"),
        (b'[{"a": 1}, {"a"', [JSON], 200, "cut short"),
        (
            gzip.compress(b"a,b\n" * 99, mtime=0)[:-9],
            [("Content-Encoding", "gzip")],
            200,
            "cut short",
        ),
        (zlib.compress(b"a,b\n" * 99)[:-9], [("Content-Encoding", "deflate")], 200, "cut short"),
        (b"\x0b\x01\x80a,b\x03", [("Content-Encoding", "br")], 200, "compressed with br"),
        ('["é"]'.encode("latin-1"), [JSON], 200, "not valid utf-8"),
    ],
)
def test_a_body_that_is_not_whole_is_an_error(call_each_way, body, headers, status, words):
    result = call_each_way(body, *headers, status=status)
    assert result.is_error
    assert words in result.text


def test_a_write_whose_answer_is_cut_says_that_it_may_be_done(site, clients):
    call = caller(site, clients["HTTP"])
    chunked = (b"4\r\na,b\n\r\n", ("Transfer-Encoding", "chunked"))
    assert call(*chunked).text.endswith("cut its response short.")
    assert "may have carried out" in call(*chunked, tool="post_a").text
    assert "may have carried out" in call(b"", status=303, tool="post_a").text
    cut = call(b"{", ("Content-Length", "9"), status=201, tool="post_a")
    assert cut.is_error
    assert "did take the request: 201 Created" in cut.text


def test_a_206_that_is_a_page_of_rows_is_data(call):
    page = data_of(call([1], ("Content-Range", "0-0/57"), status=206))
    assert page["_response"] == {"status": 206, "headers": {"content-range": "0-0/57"}}


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress('["é"]'.encode(), mtime=0), [JSON, ("Content-Encoding", "GZIP")]),
        (zlib.compress('["é"]'.encode()), [JSON, ("Content-Encoding", "deflate")]),
        ('["é"]'.encode(), [JSON, ("Content-Encoding", "UTF-8")]),
        ('["é"]'.encode("latin-1"), [("Content-Type", "application/json; charset=ISO-8859-1")]),
        ('["é"]'.encode("utf-16"), [("Content-Type", "application/json; charset=utf-16")]),
        ('["é"]'.encode("utf-8-sig"), [("Content-Type", "application/json; charset=utf-8")]),
    ],
)
def test_a_body_is_read_in_its_encoding_and_charset(call_each_way, body, headers):
    assert data_of(call_each_way(body, *headers)) == ["é"]


def test_text_that_is_not_in_its_charset_says_so(call):
    data = data_of(call("é,b".encode("latin-1"), ("Content-Type", "text/csv")))
    assert data["body"] == "\ufffd,b"
    assert "charset" in data["_response"]["notes"][0]


def test_a_gzip_bomb_is_refused(call):
    bomb = gzip.compress(bytes(1 << 20)) * 10_000
    assert "runs past 16 MiB" in call(bomb, ("Content-Encoding", "gzip")).text


def test_a_fetched_document_is_unpacked_and_must_be_whole(site, connect):
    site.answer(gzip.compress(json.dumps(DOCUMENT).encode()), ("Content-Encoding", "gzip"))
    assert [tool.name for tool in connect(Server.from_openapi(site.url)).tools()] == ["get_a"]
    site.answer(b"openapi: 3.1.0\npaths:\n", ("Content-Length", "1000"))
    with pytest.raises(ConfigError, match="cut short"):
        Server.from_openapi(site.url)


@pytest.mark.parametrize(
    "number",
    ["1234567890123456.78", "0.1234567890123456789", "9007199254740993.0", "1e400", "1E-400"],
)
def test_a_number_that_a_float_would_change_keeps_its_digits(call, number):
    row = f'{{"n": {number}, "price": 19.90, "third": 0.3333333333333333, "big": {2**70}}}'
    exact = {"n": number, "price": 19.9, "third": 1 / 3, "big": 2**70}
    assert data_of(call(row.encode(), JSON)) == exact
    cut = call(f'{{"rows": [{",".join([row] * 4000)}]}}'.encode(), JSON, select=["n"])
    assert cut.structured_content["rows"][0] == {"n": number}
    assert len(cut.structured_content["rows"]) < 4000
    assert number in cut.text
    assert number in call(row.encode(), JSON, status=409).text


def test_a_response_that_a_tool_returns_is_read_in_the_same_way(connect):
    app, server = flask.Flask("shop"), Server("shop")
    install(server, app)

    @server.tool
    @app.route("/rows")
    def rows():
        return [1], 200, {"X-Total-Count": "57"}

    @server.tool
    def packed():
        body = gzip.compress(b'{"n": 1234567890123456.78}')
        return flask.Response(body, headers=[JSON, ("Content-Encoding", "gzip")])

    @server.tool
    def cut():
        return flask.Response(iter([b"a,b"]), headers={"Content-Length": "1000"})

    server.tool(lambda: WebResult({"id": 7}, 201, {"Location": "/a/7"}), name="made")
    server.tool(rows, name="typed", output_schema={"type": "array"})
    client = connect(server)
    said = {"status": 200, "headers": {"x-total-count": "57"}}
    typed = client.call_tool("typed")
    assert (typed.structured_content, json.loads(typed.content[1].text)) == (
        [1],
        {"_response": said},
    )
    assert data_of(client.call_tool("rows")) == {"_response": said, "body": [1]}
    assert data_of(client.call_tool("packed")) == {"n": "1234567890123456.78"}
    assert "3 of its 1000 bytes" in client.call_tool("cut").text
    assert data_of(client.call_tool("made"))["_response"]["headers"] == {"location": "/a/7"}


def test_a_field_of_the_body_that_is_not_declared_is_named(connect):
    app = flask.Flask("shop")
    app.route("/a", methods=["PATCH"])(lambda: {"name": "Ann"})
    fields = {"name": {"type": "string"}, "id": {"type": "integer", "readOnly": True}}
    body = {"content": {"application/json": {"schema": {"type": "object", "properties": fields}}}}
    document = {"openapi": "3.1.0", "paths": {"/a": {"patch": {"requestBody": body}}}}
    call = connect(Server.from_openapi(document, app=app, allow_writes=True)).call_tool
    assert data_of(call("patch_a", {"body": {"name": "Ann"}})) == {"name": "Ann"}
    (note,) = data_of(call("patch_a", {"body": {"nmae": "Bo", "id": 2}}))["_response"]["notes"]
    assert "no field 'nmae', 'id'" in note
