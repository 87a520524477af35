"""No path, link, form or redirect leaves the patterns or the origin, or touches a credential."""

import pytest
from werkzeug import Response

from tests.expose.pages import old_site
from tests.expose.pages.old_site import page, redirect
from tests.support import run_python

site, site_url, tools_for = old_site.site, old_site.site_url, old_site.tools_for
serve_site, tools = old_site.serve_site, old_site.tools

WAYS_OUT = [
    "/private",
    "/staffroom",
    "/staff/../private",
    "/staff/%2e%2e/private",
    "/staff/%252e%252e/private",
    "/staff/..%2fprivate",
    "/staff/..;/private",
    "/staff\\..\\private",
    "/staff/%5c../private",
    "/staff/.\t./private",
    "/staff/%00",
    "/staff%2Fx",
    "/private?/staff/",
    "/private#/staff/",
    "//localhost:1/staff/",
    "/\\localhost:1/staff/",
    "http://localhost:1/staff/",
    "http://localhost@127.0.0.1:1/staff/",
    "file:///staff/",
]


def test_no_path_link_or_form_leads_out(site, serve_site):
    tools = serve_site("/staff/*")
    for way in WAYS_OUT:
        site.pages["/staff/"] = (
            f'<p><a href="{way}">Out</a></p><form method="post" action="{way}">'
            '<button>Send</button></form><form method="post">'
            f'<button formaction="{way}">Other</button></form>'
        )
        assert "not served" in tools.open(way).text, way
        assert tools.submit(way).is_error, way
        assert "[Out](" not in tools.open("/staff/").text, way
        for button in ("Out", "Send", "Other"):
            assert "Nothing was sent" in tools.submit("/staff/", button=button).text, way
    assert set(site.paths()) == {"/staff/"}
    assert not site.posts()


def test_no_redirect_leads_out(site, serve_site):
    def go(request):
        return lambda environ, start: (start("302 Found", [("Location", way)]), [b""])[1]

    site.pages["/staff/go"] = go
    tools = serve_site("/staff/*")
    for way in WAYS_OUT:
        assert "not followed" in tools.open("/staff/go").text, way
    assert set(site.paths()) == {"/staff/go"}


def test_redirects_that_never_end(site, serve_site):
    site.pages["/a"] = redirect("/a")
    assert "do not end" in serve_site().open("/a").text


def test_what_is_left_out_stays_out_however_it_is_spelt(site, serve_site):
    left_out = ["/staff/payroll", "/hr/index.php?page=pay"]
    tools = serve_site("*", exclude=left_out)
    for path in [
        *("/staff/payroll/", "/staff/payroll/7", "/Staff/PAYROLL", "/staff/%70ayroll"),
        *("/staff//payroll", "/staff/payroll;x=1", "/staff/payroll.csv", "/staff/payroll."),
        *("/staff%2Fpayroll", "/staff/payroll%20", "/hr/index.php?a=1&page=pay", "/hr/?page=pay"),
        *("/hr/index.php?page=a&page=pay", "/hr/index.php?a=1;page=pay", "/hr/index.php?+page=pay"),
        "/hr/index.php?page[]=pay",
    ]:
        assert "left it out" in tools.open(path).text, path
    assert "left it out" in tools.open("/hr/index.php", query={"page": "pay"}).text
    assert not site.requests
    site.pages["/staff/payroll-help"] = site.pages["/hr/index.php"] = "Help"
    assert not tools.open("/staff/payroll-help").is_error
    assert not tools.open("/hr/index.php?page=staff").is_error


def test_a_pattern_with_a_query_serves_the_forms_that_name_their_page(site, serve_site):
    def form(method, name):
        return (
            f'<form method="{method}" action="index.php"><input name="{method}_{name}">'
            f'<input type="hidden" name="page" value="{name}"><button>Go</button></form>'
        )

    site.pages["/index.php"] = form("get", "orders") + form("post", "orders") + form("post", "pay")
    tools = serve_site("/index.php?page=orders")
    for query in ("", "?page=pay", "?page=orders&page=pay", "?page=orders&a=1;page=pay"):
        assert "outside" in tools.open(f"/index.php{query}").text
    start = "/index.php?page=orders"
    assert "post_orders" in tools.open(start).text
    assert not tools.submit(start, {"get_orders": "a"}).is_error
    assert not tools.submit(start, {"post_orders": "b"}).is_error
    assert "outside" in tools.submit(start, {"post_pay": "c"}).text
    assert site.posts() == [{"post_orders": "b", "page": "orders"}]


@pytest.mark.parametrize("pattern", ["/staff/*", "/shop/staff/*"])
def test_a_base_url_with_a_path(site, site_url, tools_for, pattern):
    site.pages["/shop/staff/"] = '<a href="7">Seven</a> and <a href="/staff/">another site</a>'
    site.pages["/shop/staff/go"] = redirect("/staff/")
    tools = tools_for(pattern, base_url=f"{site_url}/shop/")
    for path in ("/staff/", "/shop/staff/", f"{site_url}/shop/staff/"):
        assert "[Seven](/shop/staff/7) and another site" in tools.open(path).text
    assert "not followed" in tools.open("/staff/go").text
    assert tools.open("/shop/../private").is_error
    assert all(path.startswith("/shop/staff/") for path in site.paths())


def test_a_host_header_names_the_site(site, serve_site):
    site.form("/edit", redirect("http://shop.test/done"))
    site.pages["/done"] = "All done"
    result = serve_site(headers={"Host": "shop.test"}).submit("/edit", {"name": "Ann"})
    assert "All done" in result.text
    assert site.requests[1].headers["Origin"] == "http://shop.test"


def test_credential_pages_are_refused(site, tools):
    for path in [
        *("/logout", "/logout.php", "/Account/LogOff", "/users/sign_out", "/session/destroy"),
        *("/j_spring_security_logout", "/logout.action", "/%6cogout", "/index.php?do=logout"),
        *(
            "/?logout",
            "/?@action=logout",
            "/cgi?a=1;action=logout",
            "/doku.php?do[logout]=1",
            "/?q=user/logout",
        ),
        *("/index.php?/auth/logout", "/index.php?r=site/logout", "/?title=Special:UserLogout"),
        *("/wp-login.php?action=lostpassword", "/changepass.php", "/users/password/edit"),
        *("/Manage/TwoFactorAuthentication", "/Manage/ShowRecoveryCodes", "/me/2fa", "/api-keys/"),
    ]:
        assert "not served" in tools.open(path).text, path
    assert not site.requests


def test_ordinary_pages_with_such_words_are_served(site, tools):
    for path in [
        *("/wiki/PasswordPolicy", "/help/how-to-reset-a-password", "/catalog/outlet", "/passes"),
        *("/search?q=logout", "/search?q=password+reset", "/tickets?title=Password", "/sign-off"),
        *("/blog/two-factor-theory", "/sessions/7/delete", "/tickets?summary=logout"),
    ]:
        site.pages[path.partition("?")[0]] = "An ordinary page"
        assert "An ordinary page" in tools.open(path).text, path
    fields = '<input name="title"><input name="task"><input name="event[password]">'
    site.form("/new", redirect("/passes"), f'<form method="post">{fields}</form>')
    assert not tools.submit("/new", {"title": "Password reset", "task": "Log out"}).is_error


PROFILE = '<input name="email" value="ann@shop.test">'


@pytest.mark.parametrize(
    ("fields", "values", "button"),
    [
        ('<input type="hidden" name="action" value="logout"><button>Go</button>', {}, "Go"),
        ('<input type="submit" name="ctl00$btnLogout" value="Leave">', {}, "Leave"),
        ('<input type="hidden" name="_method" value="delete"><button>Log out</button>', {}, None),
        ("<button>Disable two-factor authentication</button>", {}, None),
        ('<input type="password" name="a"><input type="password" name="b">', {"a": "x"}, None),
        (PROFILE + '<input type="password" name="secret">', {"secret": "x"}, None),
        (PROFILE + '<input type="checkbox" name="user[mfa]" checked>', {"user[mfa]": False}, None),
    ],
)
def test_credential_forms_are_refused(site, tools, fields, values, button):
    site.pages["/me"] = f'<form method="post">{fields}</form>'
    for path in ("/me", "/me?new=1"):
        result = tools.submit(path, values, button=button)
        assert result.is_error
        assert "Nothing was sent" in result.text
    assert not site.posts()


def test_a_new_user_may_be_given_a_password_and_a_profile_changed(site, tools):
    form = '<form method="post">{}<input type="password" name="pw"><button>{}</button></form>'
    site.form("/users/add", "Added", form.format('<input name="email">', "Add"))
    site.form("/me", "Saved", form.format(PROFILE, "Save"))
    assert not tools.submit("/users/add", {"email": "bob@shop.test", "pw": "x"}).is_error
    assert not tools.submit("/me", {"email": "a@shop.test"}).is_error
    assert [each["pw"] for each in site.posts()] == ["x", ""]


def test_a_query_is_sent_in_the_sites_charset(site, serve_site):
    html = '<form><input name="q"></form>'
    site.pages["/list"] = Response(html, content_type="text/html; charset=iso-8859-1")
    tools = serve_site()
    tools.open("/list")
    tools.open("/list?town=K%F6ln&page=1", query={"q": "Müller", "page": 2})
    assert site.requests[-1].query_string == b"town=K%F6ln&q=M%FCller&page=2"


def test_secure_cookies_work_where_there_is_no_wire(site, serve_site):
    site.pages["/"] = page("Hello", **{"Set-Cookie": "visit=1; Secure; HttpOnly"})
    tools = serve_site()
    tools.open("/")
    tools.open("/")
    assert site.requests[-1].cookies["visit"] == "1"


@pytest.mark.parametrize(
    ("path", "is_new"),
    [
        ("/users/7/edit", False),
        ("/users/7?from=new", False),
        ("/new-york/users/7", False),
        ("/index.php?action=add", True),
    ],
)
def test_only_an_address_says_that_a_user_is_new(site, tools, path, is_new):
    form = '<input name="city"><input type="password" name="pw"><button>Save and add another'
    site.form(path.partition("?")[0], "Saved", f'<form method="post">{form}')
    assert tools.submit(path, {"pw": "x"}).is_error != is_new
    assert len(site.posts()) == is_new


@pytest.mark.parametrize("path", ["/timesheet/sign-out", "/tokens/gift", "/credentials/nurse/3"])
def test_the_operator_may_say_that_a_path_is_an_ordinary_one(site, tools_for, path):
    site.form(path, "Saved", '<form method="post"><button>Sign out</button></form>')
    assert "not served" in tools_for(app=site).open(path).text
    tools = tools_for(app=site, show_secrets=[path])
    assert "Saved" in tools.submit(path, button="Sign out").text
    assert "not served" in tools.open("/logout").text
    assert "not served" in tools_for(app=site, show_secrets=["*"]).open("/logout").text


def test_the_operator_is_told_of_that_once():
    program = """
        from mcpgreen import Client, Server
        server = Server("site")
        server.expose_pages("*", app=lambda environ, start: [])
        with Client.in_process(server) as client:
            for path in ("/timesheet/sign-out", "/tokens/gift"):
                client.call_tool("open_page", {"path": path})
    """
    assert run_python(program).stderr.count("give that path to --show-secrets") == 1


def test_a_setting_that_is_a_password_leaves_its_page_readable(site, tools):
    site.pages["/mail"] = '<form method="post"><input type="password" name="smtp_password"></form>'
    assert "{smtp_password: " in tools.open("/mail").text
