"""The site's messages come first, and none of a page's content is lost to them."""

import re

import flask
import pytest

from mcpgreen import Client, Server
from tests.expose.pages.readable import content_of, post_form, reading

REPLIES = "".join(
    f"<div><b>Author{n}</b><div class=message>Reply{n} {'and so on ' * 30}</div></div>"
    for n in range(30)
)


@pytest.fixture(scope="module")
def site():
    with reading() as reader:
        yield reader


def test_replies_stay_with_their_authors(site):
    pairs = re.findall(r"Author(\d+)\nReply\1 ", site.read(REPLIES))
    assert pairs == [str(number) for number in range(30)]
    assert "Reply25" in site.read(REPLIES, find="reply25")
    assert site.read("<b>Ann</b><div class=message>I agree</div>") == "Ann\nI agree"


def test_messages_that_do_not_fit_stay_in_the_page_and_find_searches_all(site):
    site.serve("".join(f"<p class=alert>Note{n} {'and so on ' * 30}" for n in range(30)))
    text = site.open().text
    assert "> There are more, in the page." in text
    assert re.findall(r"Note(\d+)", text) == [str(number) for number in range(30)]
    assert "Note0 " in content_of(site.open(find="note0"))


@pytest.mark.parametrize(
    ("html", "line"),
    [
        ("Line “<a href=/staff/1/>1</a>” of order 21.", "Line “[1](/staff/1/)” of order 21."),
        ("Order 1 has line <a href=/staff/1/>1</a>.", "Order 1 has line [1](/staff/1/)."),
        ("<a href=/staff/1/>a</a> <a href=/staff/2/>a</a>", "[a](/staff/1/) [a](/staff/2/)"),
        ("<p>No upload of .exe <b>files</b>.</p><p>Sorry", "No upload of .exe files. Sorry"),
        ("Saved<script>tell('all')</script>", "Saved"),
        ("Shipped.</div><div class=alert>Note: Shipped.", "Shipped. (2 times)"),
    ],
)
def test_a_message_is_written_as_it_stands(site, html, line):
    site.serve(f"<div class=alert>Note: {html}</div>")
    assert site.open().text.splitlines()[0] == f"> Note: {line}"


@pytest.mark.parametrize("kind", ["alert alert-success", "message"])
@pytest.mark.parametrize("redirects", [True, False])
def test_an_offset_from_submit_form_holds_in_open_page(kind, redirects):
    app = flask.Flask("site")
    app.secret_key = "example"

    @app.route("/list", methods=["GET", "POST"])
    def rows():
        if flask.request.method == "POST":
            flask.flash("It was saved. " * 9)
            if redirects:
                return flask.redirect("/list")
        flashes = "".join(f"<p class='{kind}'>{x}</p>" for x in flask.get_flashed_messages())
        table = "".join(f"<tr><td>R{number}R<td>a name" for number in range(1500))
        banner = f"<div class='alert alert-info'>{'We close on Monday. ' * 9}</div>"
        form = post_form("<input name=a>")
        return f"{banner}{flashes}{form}<table><tr><th>Id<th>Name{table}</table>"

    server = Server("site")
    server.expose_pages("/list", app=app, allow_writes=True)
    with Client.in_process(server) as client:
        first = client.call_tool("submit_form", {"page": "/list", "values": {"a": "1"}})
        path = re.search(r"^page: (.*)", first.text, re.MULTILINE)[1]
        offset = first.meta["mcpgreen/next_offset"]
        second = client.call_tool("open_page", {"path": path, "offset": offset})
    assert first.text.startswith("> It was saved.")
    assert "\nThe page also says: We close on Monday." in first.text
    found = re.findall(r"\|R(\d+)R\|", first.text + second.text)
    assert found == [str(number) for number in range(1500)]
