"""No cache of a site gives one user's response to another, and its middleware keeps the user."""

import html
import json
import os
import shutil

import pytest

from mcpgreen import Client
from tests.support import SERVE
from tests.support.applications import APPLICATIONS
from tests.support.older import older
from tests.support.web import Site

DESK = ["desk.tools", "--django", "desk.settings"]
CACHES = ["whole_site", "cache_page", "on_cookie", "on_header", "own_cache", "own_dict"]
CACHES.append("by_session")


@pytest.fixture(scope="module", params=["stdio", "http", "stdio django-3", "http django-4"])
def ann(request, filled_shop, tmp_path_factory):
    """Ann's client. Over HTTP, its `bob` is another user's."""
    folder = tmp_path_factory.mktemp("desk")
    env = {"SHOP": str(shutil.copy(filled_shop, folder))}
    transport, _, release = request.param.partition(" ")
    if release:
        env["PYTHONPATH"] = older(release, folder)
    if transport == "http":
        with (
            Site.serve(
                *DESK, "--verify-token", "desk.tools:verify", cwd=APPLICATIONS, **env
            ) as site,
            Client.http(site.url, auth="ann") as client,
            Client.http(site.url, auth="bob") as client.bob,
        ):
            yield client
        return
    env = {**os.environ, **env, "AS": "ann"}
    with Client.stdio(SERVE[0], [*SERVE[1:], *DESK], env=env, cwd=APPLICATIONS) as client:
        yield client


def user_in(client, tool, **arguments):
    return json.loads(client.call_tool(tool, arguments).raise_for_error().text)["user"]


@pytest.mark.parametrize("cache", CACHES)
def test_a_call_leaves_nothing_for_a_browser_or_another_caller(ann, cache):
    assert user_in(ann, cache, case="left") == "ann"
    if hasattr(ann, "bob"):
        assert user_in(ann.bob, cache, case="left") == "bob"
    assert user_in(ann, "browse", path=f"/{cache}/left/") == "visitor"


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("browser", ["visitor", "bob"])
def test_a_call_gets_nothing_that_a_browser_left(ann, cache, browser):
    user = "" if browser == "visitor" else browser
    assert user_in(ann, "browse", path=f"/{cache}/{browser}/", user=user) == browser
    assert user_in(ann, cache, case=browser) == "ann"


def test_browsers_keep_their_cache_and_calls_keep_what_is_no_page(ann):
    first = ann.call_tool("browse", {"path": "/count/"}).text
    counts = [ann.call_tool("count").structured_content["count"] for _ in range(2)]
    assert (first, counts) == ('{"count": 1}', [2, 3])
    assert ann.call_tool("browse", {"path": "/count/"}).text == first


def test_the_admin_leaves_no_blank_page_and_is_not_answered_by_a_cached_one(ann):
    for _ in range(2):
        assert "ann's hat" in ann.call_tool("admin_search", {"model": "shop.order"}).text
        page = ann.call_tool("browse", {"path": "/admin/shop/order/", "user": "ann"}).text
        assert "ANN'S HAT" in html.unescape(page)


def test_a_call_stores_no_session(ann):
    before = ann.call_tool("sessions").text
    assert user_in(ann, "whole_site", case="session") == "ann"
    assert ann.call_tool("sessions").text == before


@pytest.mark.parametrize("how", ["sign_out", "sign_out_and_answer", "swap"])
def test_a_call_that_middleware_takes_from_its_user_is_refused(ann, how):
    result = ann.call_tool("whole_site", {"case": "meddled", "meddle": how})
    assert (result.is_error, "signed the user out" in result.text) == (True, True)
