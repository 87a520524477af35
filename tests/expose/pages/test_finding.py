"""find_pages, on a site whose routes are not known."""

import pytest

from tests.expose.pages import old_site
from tests.expose.pages.old_site import page

site, site_url, tools_for = old_site.site, old_site.site_url, old_site.tools_for
serve_site = old_site.serve_site

MENU = {
    "/staff/orders": "Orders",
    "/staff/products": "Products",
    "/staff/products/new": "New product",
    "/staff/companyview/list": "List",
    "/staff/payroll": "Payroll",
    "/staff/logout": "Log out",
    "/public": "Shop",
    "http://localhost:1/staff/": "Partner",
}
HOME = "<nav>" + "".join(f'<a href="{k}">{v}</a>' for k, v in MENU.items()) + "</nav><h1>Home</h1>"


@pytest.fixture
def tools(site, serve_site):
    site.pages["/staff/"] = HOME
    rows = "".join(f'<tr><td><a href="/staff/orders/{n}">Order {n}</a>' for n in range(100))
    site.pages["/staff/orders"] = f'<a href="/staff/refunds">Refunds</a><table>{rows}</table>'
    return serve_site("/staff/*", exclude=["/staff/payroll"])


def test_with_no_words_it_lists_only_what_is_served(site, tools):
    text = tools.find().text
    assert [path for path in MENU if f"({path})" in text] == list(MENU)[:4]
    tools.find("orders")
    assert site.paths() == ["/staff/"]


def test_the_best_page_comes_first(tools):
    for query, path in [
        ("order", "/staff/orders"),
        ("the list of products", "/staff/products"),
        ("add a product", "/staff/products/new"),
        ("companies", "/staff/companyview/list"),
    ]:
        assert tools.find(query).text.splitlines()[0].endswith(f"({path})"), query


def test_it_learns_the_links_of_pages_seen(tools):
    assert "No page fits" in tools.find("refunds").text
    tools.open("/staff/orders")
    assert tools.find("refunds").text == "[Refunds](/staff/refunds)"
    assert tools.find("order 57").text.startswith("[Order 57](/staff/orders/57)")
    lines = tools.find("orders").text.splitlines()
    assert lines[0] == "[Orders](/staff/orders)"
    assert len(lines) <= 16


def test_a_start_that_has_failed_is_read_again(site, tools):
    site.pages["/staff/"] = page("Down", 503)
    assert "(/staff/)" in tools.find().text
    site.pages["/staff/"] = HOME
    assert "(/staff/orders)" in tools.find().text


def test_with_nowhere_to_start_it_names_the_patterns(site, serve_site):
    assert "a path that fits *.php" in serve_site("*.php").find().text
    assert not site.requests
