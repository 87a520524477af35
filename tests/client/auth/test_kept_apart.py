"""A token or a secret goes only where it was meant to."""

import json

import flask
import pytest
from django.contrib.sessions.backends import signed_cookies

from mcpgreen import (
    AuthorizationFailed,
    ClientCredentials,
    ClientManager,
    JwtBearer,
    OAuth,
)
from tests.client.auth.provider_browser import Person
from tests.client.auth.provider_scripted import ISSUER_METADATA, whoami


def test_entries_that_differ_only_in_their_query_each_sign_in(notes, person, token_file):
    entries = {name: {"url": f"{notes.url}?project={name}"} for name in ("north", "south")}
    with ClientManager({"mcpServers": entries}, auth=OAuth(on_authorize=person)) as servers:
        assert whoami(servers.client("north")) == "ann"
        person.user = "bob"
        assert whoami(servers.client("south")) == "bob"
        assert whoami(servers.client("north")) == "ann"
    assert len(json.loads(token_file.read_text())["grants"]) == 2
    # A query may hold a key.
    assert "north" not in token_file.read_text()


def test_a_sign_in_with_no_query_opens_that_url_alone(notes, reach, person):
    OAuth(on_authorize=person).login(notes.url)
    assert whoami(reach(OAuth())) == "ann"
    other = OAuth(on_authorize=Person("bob"))
    assert whoami(reach(other, url=f"{notes.url}?a=1&b=2")) == "bob"
    assert whoami(reach(OAuth(), url=f"{notes.url}?b=2&a=1")) == "bob"
    assert other.logout(f"{notes.url}?a=1&b=2")
    assert whoami(reach(OAuth())) == "ann"


@pytest.mark.parametrize(
    "make",
    [
        lambda: ClientCredentials("known", "its secret"),
        lambda: JwtBearer("an assertion"),
        lambda: OAuth(client_id="known", client_secret="its secret", on_authorize=Person()),
    ],
)
def test_no_secret_is_shown_to_an_issuer_that_only_the_server_names(reach, issuer, make):
    with pytest.raises(AuthorizationFailed, match=f"pass issuer='{issuer.root}'"):
        whoami(reach(make()))
    assert {request.path for request in issuer.seen} == {ISSUER_METADATA}


def test_a_session_that_is_a_cookie_is_no_store():
    app = flask.Flask("shop")
    app.secret_key = "only for tests"
    with app.test_request_context():
        # Django's is made without `__init__`, which needs a project's settings.
        for session in (flask.session, object.__new__(signed_cookies.SessionStore)):
            with pytest.raises(ValueError, match="This session is a cookie"):
                OAuth(redirect_uri="https://shop.example/back", store=session)
