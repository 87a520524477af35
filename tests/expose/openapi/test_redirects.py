"""A write's redirect is a result if the application took the write, and otherwise an error."""

import json

import pytest

from mcpgreen import Client, Server
from tests.support.web import scripted_site

DOCUMENT = {"openapi": "3.1.0", "paths": {"/orders": {"get": {}, "post": {}}}}


@pytest.fixture(scope="module")
def redirect():
    answer = []

    def respond(request):
        head = "HTTP/1.1 {} Said\r\nLocation: {}\r\nContent-Length: 4\r\n\r\nGone"
        request.wfile.write(head.format(*answer).encode())

    with scripted_site(respond) as site:
        origin = "/".join(site.url.split("/")[:3])
        options = {"allow_writes": True, "headers": {"X-Key": "open-sesame"}}
        with Client.in_process(Server.from_openapi(DOCUMENT, base_url=origin, **options)) as client:

            def call(status, location, tool="post_orders"):
                answer[:] = status, location.format(origin=origin, host=origin.partition("//")[2])
                return client.call_tool(tool), answer[1]

            yield call


@pytest.mark.parametrize("status", [301, 302, 303])
@pytest.mark.parametrize(
    "location",
    [
        "/orders/7",
        "/orders",
        "?saved=1",
        "{origin}/orders",
        "/orders/login-kit",
        "/",
        "/bills?client_id=7",
    ],
)
def test_a_write_that_was_taken_gives_its_status_and_location(redirect, status, location):
    result, location = redirect(status, location)
    assert not result.is_error
    said = json.loads(result.text)["_response"]
    assert said == {"status": status, "headers": {"location": location}}


@pytest.mark.parametrize(
    ("status", "location", "words"),
    [
        (307, "/orders/7", "sent there instead, so nothing was done"),
        (308, "/orders/7", "sent there instead, so nothing was done"),
        (301, "/orders/", "final slash, so nothing was done"),
        (302, "https://{host}/orders", "scheme or the host, so nothing was done"),
        (301, "//www.shop.test/orders", "scheme or the host, so nothing was done"),
        (302, "/accounts/login/", "sign-in page, so nothing was done"),
        (302, "/door?next=%2Forders", "sign-in first, so nothing was done"),
        (302, "https://id.test/start?client_id=a", "sign-in first, so nothing was done"),
        (302, "/oauth2/authorize?client_id=a", "sign-in first, so nothing was done"),
        (302, "https://id.test/start?SAMLRequest=a", "sign-in first, so nothing was done"),
        (302, "/access-denied", "reports an error"),
        (302, "/error?code=3", "reports an error"),
        (302, "/en-us/orders", "check before trying again"),
        (302, "http://[", "check before trying again"),
        (300, "/orders/7", "check before trying again"),
    ],
)
def test_a_write_that_was_not_taken_is_an_error(redirect, status, location, words):
    result, location = redirect(status, location)
    assert result.is_error
    assert f"Redirected to {location}\n" in result.text
    assert words in result.text


def test_a_reads_redirect_is_an_error(redirect):
    assert redirect(302, "/orders/7", "get_orders")[0].is_error


def test_a_secret_in_the_location_is_masked(redirect):
    assert "/orders/7?key=***" in redirect(303, "/orders/7?key=open-sesame")[0].text
