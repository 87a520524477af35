"""Signing in through a site's own form, and again when the site forgets."""

import secrets
import threading
from html import escape

import pytest

from tests.expose.pages import old_site
from tests.expose.pages.old_site import NAME_FORM, page, redirect
from tests.support import PATIENCE

site, site_url, tools_for = old_site.site, old_site.site_url, old_site.tools_for
serve_site = old_site.serve_site

PASSWORD = "c0rrect & <horse>"


class Members:
    """Gives a site a login with a CSRF token, and pages that need it."""

    def __init__(self, site):
        self.password = PASSWORD
        self.sessions = set()
        self.to_strangers = lambda request: redirect(f"/login?next={request.path}")
        self.to_a_wrong_password = lambda request: self.login_form(request, "Wrong password")
        self.to_a_right_password = lambda request: redirect("/staff/")
        site.pages["/login"] = self._login
        site.pages["/"] = "Welcome to the shop"
        site.pages["/staff/"] = self.private(lambda request: "Staff only")
        site.pages["/staff/orders"] = self.private(lambda request: "The orders")
        site.pages["/staff/boss"] = lambda request: self.to_strangers(request)
        site.pages["/staff/edit"] = self.private(
            lambda request: "Saved" if request.method == "POST" else NAME_FORM
        )

    def private(self, view):
        def guarded(request):
            is_member = request.cookies.get("sid") in self.sessions
            return view(request) if is_member else self.to_strangers(request)

        return guarded

    def login_form(self, request, error=""):
        token = secrets.token_hex(4)
        echo = escape(request.form.get("pw", ""))
        body = (
            f'<p class="error">{error} {echo}</p><form method="post" action="/login">'
            f'<input type="hidden" name="csrf" value="{token}"><input name="user">'
            '<input type="password" name="pw"><button name="search">Search</button>'
            '<button name="go">Log in</button></form>'
        )
        return page(body, **{"Set-Cookie": f"csrf={token}; Path=/"})

    def _login(self, request):
        if request.method == "GET":
            return self.login_form(request)
        assert request.form["csrf"] == request.cookies["csrf"]
        assert "go" in request.form
        if request.form["pw"] != self.password:
            return self.to_a_wrong_password(request)
        session = secrets.token_hex(16)
        self.sessions.add(session)
        response = self.to_a_right_password(request)
        response.set_cookie("sid", session)
        return response


@pytest.fixture
def members(site):
    return Members(site)


@pytest.fixture
def clerk(members, serve_site):
    return serve_site("/staff/*", login="/login", login_fields={"user": "clerk", "pw": PASSWORD})


@pytest.fixture
def log(caplog, capfd):
    """Give all that the operator has been told so far."""
    return lambda: caplog.text + capfd.readouterr().err


TO_STRANGERS = {
    "a redirect": lambda members: members.to_strangers,
    "the form in place": lambda members: members.login_form,
    "a bare 403": lambda members: lambda request: page("No", 403),
    "only a link": lambda members: lambda request: 'Public text <a href="/login">Log in</a>',
}
TO_A_RIGHT_PASSWORD = {
    "a private page": lambda request: redirect("/staff/"),
    "a public page": lambda request: redirect("/"),
    "no redirect": lambda request: page("Hello"),
}


@pytest.mark.parametrize("landing", TO_A_RIGHT_PASSWORD)
@pytest.mark.parametrize("lapse", TO_STRANGERS)
def test_it_signs_in_once_and_again_after_a_lapse(site, members, clerk, lapse, landing):
    members.to_strangers = TO_STRANGERS[lapse](members)
    members.to_a_right_password = TO_A_RIGHT_PASSWORD[landing]
    assert not site.requests
    assert "The orders" in clerk.open("/staff/orders").text
    # A page that this user may not see is no lapse.
    clerk.open("/staff/boss")
    assert "Staff only" in clerk.open("/staff/").text
    assert len(site.posts("/login")) == 1
    members.sessions.clear()
    assert "Saved" in clerk.submit("/staff/edit", {"name": "Ann"}).text
    assert len(site.posts("/login")) == 2
    assert site.posts("/staff/edit") == [{"name": "Ann"}]


def test_a_site_with_no_page_at_the_start_of_its_pattern(site, members, clerk):
    del site.pages["/staff/"]
    members.to_a_right_password = TO_A_RIGHT_PASSWORD["a public page"]
    for _ in range(3):
        assert "The orders" in clerk.open("/staff/orders").text
        members.sessions.clear()


@pytest.mark.parametrize("lapse", ["a redirect", "the form in place", "a bare 403"])
def test_a_lapse_between_the_get_and_the_post_is_not_sent_again(site, members, clerk, lapse):
    members.to_strangers = TO_STRANGERS[lapse](members)
    site.pages["/staff/edit"] = members.private(lambda _: members.sessions.clear() or NAME_FORM)
    assert clerk.submit("/staff/edit", {"name": "Ann"}).is_error
    assert len(site.posts("/staff/edit")) == 1
    assert "The orders" in clerk.open("/staff/orders").text


TO_A_WRONG_PASSWORD = {
    "the form again": None,
    "a redirect to the form": lambda request: redirect("/login?error=1"),
    "a 401": lambda request: page("No", 401),
    "words alone": lambda request: f"Wrong password {escape(request.form['pw'])}",
    "words in German": lambda request: "Falsches Kennwort",
    "a redirect home": lambda request: redirect("/"),
}


@pytest.mark.parametrize("answer", TO_A_WRONG_PASSWORD)
def test_a_wrong_password_is_tried_once(site, members, clerk, log, answer):
    members.password = "another"
    members.to_a_wrong_password = TO_A_WRONG_PASSWORD[answer] or members.to_a_wrong_password
    results = [clerk.open("/staff/orders"), clerk.find(), clerk.submit("/staff/edit")]
    assert all("could not be signed in to" in each.text for each in results)
    assert len(site.posts()) == 1
    told = log()
    assert "Signing in at /login failed" in told
    assert "not tried again for" in told
    assert "horse" not in told


def test_a_password_that_is_changed_later_is_tried_once(site, members, clerk):
    assert not clerk.open("/staff/").is_error
    members.password = "another"
    members.to_a_wrong_password = TO_A_WRONG_PASSWORD["a redirect home"]
    members.sessions.clear()
    assert all(clerk.open("/staff/orders").is_error for _ in range(3))
    assert len(site.posts()) == 2


def test_a_short_password_is_not_logged(members, serve_site, log):
    assert serve_site(login="/login", login_fields={"user": "a", "pw": "zq1"}).open("/").is_error
    told = log()
    assert "Wrong password" in told
    assert "zq1" not in told


def test_a_field_that_the_form_lacks_is_named(site, members, serve_site, log):
    assert serve_site(login="/login", login_fields={"email": "a"}).open("/").is_error
    assert "no form has email. The page has: user, pw." in log()
    assert not site.posts()


def test_a_form_for_another_site_is_not_given_the_password(site, serve_site, log):
    site.pages["/login"] = '<form method="post" action="//localhost:1/"><input name="pw"></form>'
    assert serve_site(login="/login", login_fields={"pw": PASSWORD}).open("/").is_error
    assert "sent to another site" in log()


def test_first_calls_at_once_share_one_sign_in(site, site_url, members, tools_for):
    has_begun, may_end = threading.Event(), threading.Event()

    def slowly(request):
        has_begun.set()
        assert may_end.wait(PATIENCE)
        return redirect("/staff/")

    members.to_a_right_password = slowly
    fields = {"user": "clerk", "pw": PASSWORD}
    client = tools_for(base_url=site_url, login="/login", login_fields=fields, thread=True).client
    calls = [client.submit_tool("open_page", {"path": "/staff/orders"}) for _ in range(3)]
    assert has_begun.wait(PATIENCE)
    may_end.set()
    assert all("The orders" in each.result().text for each in calls)
    assert len(site.posts()) == 1


def test_the_password_and_the_session_never_reach_the_model(site, members, clerk):
    def echo(request):
        word, session = escape(PASSWORD), request.cookies["sid"]
        return (
            f'<h1>{word}</h1><p class="alert">{word}</p><a href="/staff/x?s={session}">{word}</a>'
            f'<form method="post"><input name="a" value="{word}"><select name="b"><option>{word}'
            f"</select></form><pre>{session}</pre>"
        )

    site.pages["/staff/"] = site.pages["/staff/echo"] = members.private(echo)
    results = [
        clerk.find(),
        clerk.open("/staff/echo"),
        clerk.open("/staff/echo", find="c0rrect"),
        clerk.submit("/staff/echo", {"b": "none"}),
        clerk.submit("/staff/echo", {"a": "x"}),
    ]
    for result in results:
        assert "horse" not in result.text
        assert not any(session in result.text for session in members.sessions)


def test_with_no_login_the_site_is_said_to_want_one(site, members, serve_site):
    for tools in (serve_site("*"), serve_site("/staff/*")):
        result = tools.open("/staff/orders")
        assert result.is_error
        assert "asks for a sign-in" in result.text
    site.form("/edit", members.login_form)
    assert "asks for a sign-in" in serve_site().submit("/edit", {"name": "Ann"}).text
