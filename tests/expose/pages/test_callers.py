"""Nothing that one caller sees or leaves behind reaches another, and what is kept has bounds."""

import secrets

import pytest

from mcpgreen import Client, Principal, RpcError, Server
from mcpgreen.expose.pages.browsing import visitors
from mcpgreen.expose.pages.browsing.sites import WsgiSite
from mcpgreen.expose.pages.tools import add_pages
from tests.expose.pages import old_site
from tests.expose.pages.old_site import Tools, page, reference_in
from tests.support import HANDSHAKE, write
from tests.support.web import Site

site, site_url = old_site.site, old_site.site_url

ANN = {"name": "Ann"}


@pytest.fixture(autouse=True)
def _pages(site):
    def who(request):
        name = request.cookies.get("visitor") or secrets.token_hex(4)
        return page(f"You are {name}", **{"Set-Cookie": f"visitor={name}"})

    site.pages["/who"] = who
    site.pages["/letters"] = '<a href="/letters/resignation">Resignation</a>'
    site.form("/edit", '<form method="post" action="/pay"><button>Pay</button></form>')
    site.form("/pay", "Paid")


@pytest.fixture
def caller(site, stack):
    """Give the Tools of each principal on one server."""
    server = Server("site")
    server.expose_pages("*", app=site, allow_writes=True)

    def connect(name, scopes=()):
        client = Client.in_process(server, principal=Principal(name, scopes))
        return Tools(stack.enter_context(client))

    return connect


def require_apart(site, ann, bob):
    assert ann.open("/who").text == ann.open("/who").text != bob.open("/who").text
    ann.open("/letters")
    assert "/letters/resignation" in ann.find("resignation").text
    assert "/letters/resignation" not in bob.find("resignation").text
    reference = reference_in(ann.submit("/edit", ANN))
    assert bob.open(reference).is_error
    assert bob.submit(reference).is_error
    assert not site.posts("/pay")
    assert "Paid" in ann.submit(reference).text


def test_principals_are_kept_apart(site, caller):
    require_apart(site, caller("ann"), caller("bob"))


@pytest.mark.parametrize("has_tokens", [True, False])
def test_callers_over_http_are_kept_apart(site, site_url, stack, tmp_path, has_tokens):
    write(tmp_path / "tokens.py", "def verify(token):\n    return token\n")
    flags = ["--pages", "*", "--allow-writes", *["--verify-token", "tokens:verify"] * has_tokens]
    server = stack.enter_context(Site.serve(f"--base-url={site_url}", *flags, cwd=tmp_path))

    def connect(name):
        options = {"auth": name} if has_tokens else {"protocol_versions": [HANDSHAKE]}
        return Tools(stack.enter_context(Client.http(server.url, **options)))

    require_apart(site, connect("ann"), connect("bob"))
    assert not any("Authorization" in each.headers for each in site.requests)


def test_an_uploaded_file_is_read_only_by_a_caller_who_was_shown_it(site, stack):
    class WithUploads(WsgiSite):
        media_prefix = "/media/"

    site.pages.update({"/staff/": '<a href="/media/cv.html">CV</a>', "/media/cv.html": "Ann's CV"})
    server = Server("site")
    add_pages(server, WithUploads(site), ["/staff/*"], {})
    clients = [Client.in_process(server, principal=Principal(name)) for name in ("ann", "bob")]
    ann, bob = (Tools(stack.enter_context(each)) for each in clients)
    ann.open("/staff/")
    assert "Ann's CV" in ann.open("/media/cv.html").text
    assert "no page has shown you" in bob.open("/media/cv.html").text


def test_a_token_that_may_only_read_sends_no_form(site, caller):
    reader = caller("ann", ("read",))
    assert not reader.open("/edit").is_error
    with pytest.raises(RpcError, match="write"):
        reader.submit("/edit", ANN)
    assert not site.posts()


def test_a_login_is_shared_only_if_the_operator_says_so(site, stack):
    server = Server("site")
    server.expose_pages("*", app=site, login="/edit", login_fields=ANN)
    client = stack.enter_context(Client.in_process(server, principal=Principal("bob")))
    assert "--login-shared" in Tools(client).open("/who").text
    assert not site.requests


def test_callers_of_a_shared_login_each_have_a_session(site, site_url, stack):
    flags = ["--pages", "*", "--allow-writes", "--login", "/edit", "--login-field", "name=clerk"]
    server = stack.enter_context(Site.serve(f"--base-url={site_url}", *flags, "--login-shared"))
    clients = [Client.http(server.url, protocol_versions=[HANDSHAKE]) for _ in range(2)]
    ann, bob = (Tools(stack.enter_context(each)) for each in clients)
    assert ann.open("/who").text == ann.open("/who").text != bob.open("/who").text
    assert site.posts() == [{"name": "clerk"}] * 2


def test_the_longest_absent_of_too_many_callers_is_forgotten(caller, monkeypatch):
    monkeypatch.setattr(visitors, "MAX_VISITORS", 2)
    ann, bob, cy = map(caller, ["ann", "bob", "cy"])
    bobs, anns = bob.open("/who").text, ann.open("/who").text
    cy.open("/who")
    assert ann.open("/who").text == anns
    assert bob.open("/who").text != bobs


def test_an_idle_caller_is_forgotten(caller, monkeypatch):
    ann = caller("ann")
    before, reference = ann.open("/who").text, reference_in(ann.submit("/edit", ANN))
    monkeypatch.setattr(visitors, "IDLE_SECONDS", 0)
    assert ann.open("/who").text != before
    assert "lapsed" in ann.submit(reference).text


def test_a_callers_held_pages_push_out_only_their_own(caller):
    ann, bob = caller("ann"), caller("bob")
    bobs = reference_in(bob.submit("/edit", ANN))
    anns = [reference_in(ann.submit("/edit", ANN)) for _ in range(9)]
    assert [ann.open(each).is_error for each in anns] == [True] + [False] * 8
    assert not bob.open(bobs).is_error
