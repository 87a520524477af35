"""What a server or an issuer cannot make the client do."""

import json
import time
from urllib.parse import urlencode

import pytest
from werkzeug import Response

from mcpgreen import AuthorizationFailed, AuthorizationRequired, ConnectionFailed, OAuth
from mcpgreen.net import fetching
from mcpgreen.net.target import HttpTarget
from tests.client.auth.provider_browser import consent, query_of
from tests.client.auth.provider_scripted import (
    ISSUER_METADATA,
    RESOURCE_METADATA,
    Issuer,
    Notes,
    Web,
    reply,
    whoami,
)
from tests.support import ERAS

REMOTE, LOCAL = "https://mcp.example/mcp", "http://127.0.0.1:1/mcp"


def checked(home, url):
    """This only reads the URL. It makes no request."""
    return fetching.Fetcher(HttpTarget(home)).checked(url, "URL")


@pytest.mark.parametrize("home", [REMOTE, LOCAL])
@pytest.mark.parametrize(
    "url",
    [
        *("http://issuer.example/", "javascript:alert(1)", "file:///notes", "ftp://127.0.0.1/"),
        *("https://user@issuer.example/", "https://issuer.example\\.other.example/", "https://"),
        *("https://issuer.example/\x1b[2J", "https://issuer.example:port/", "https://[::1/", "/x"),
        *("http://localhost.example/", "https://169.254.0.1/", "https://[fe80::1]/", None, 7),
        pytest.param("https://issuer.example/" + "x" * 5000, id="long"),
    ],
)
def test_urls_that_no_server_may_name(home, url):
    with pytest.raises(AuthorizationFailed):
        checked(home, url)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.9.9.9", "localhost", "LOCALHOST.", "a.localhost", "0.0.0.0", "[::1]"),
        *(
            "[::ffff:127.0.0.1]",
            "127.1",
            "2130706433",
            "0x7f.0.0.1",
            "0177.0.0.1",
            "0",
            "127.0.0.1.",
        ),
    ],
)
def test_a_remote_server_may_not_name_this_machine(scheme, host):
    with pytest.raises(AuthorizationFailed, match="refused"):
        checked(REMOTE, f"{scheme}://{host}:8000/token")


def test_urls_that_are_allowed():
    for home, url in [
        (REMOTE, "https://issuer.example/a?b"),
        (REMOTE, "https://10.0.0.7/"),
        (LOCAL, "http://localhost:2/"),
        (LOCAL, "https://issuer.example/"),
    ]:
        assert checked(home, url) == url


@pytest.fixture
def refused(reach, person):
    """Check that a sign-in fails in these words."""

    def check(words, **options):
        with pytest.raises(AuthorizationFailed, match=words) as caught:
            whoami(reach(OAuth(**{"on_authorize": person, **options})))
        assert not isinstance(caught.value, AuthorizationRequired)

    return check


@pytest.mark.parametrize(
    "place",
    ["issuer", "redirect", "authorization_endpoint", "token_endpoint", "registration_endpoint"],
)
def test_every_url_that_is_given_is_checked(refused, notes, issuer, person, start, place):
    # If the check were missed, this would still lead nowhere but to the test's own site.
    other = start(Web())
    url = other.root.replace("http:", "ftp:")
    if place == "issuer":
        notes.describe(authorization_servers=[url])
    elif place == "redirect":
        issuer.routes[ISSUER_METADATA] = lambda request: reply(302, {"Location": url})
    else:
        issuer.metadata[place] = url
    refused("must be HTTPS")
    assert not (other.seen or person.pages)


def test_metadata_that_is_too_long(refused, issuer):
    issuer.metadata["padding"] = "x" * fetching.MAX_BYTES
    refused("sent more than 1048576 bytes")


def test_metadata_that_drips(refused, notes, monkeypatch):
    monkeypatch.setattr(fetching, "SECONDS", 0.5)

    def drip():
        for _ in range(600):
            time.sleep(0.05)
            yield " "

    notes.routes[f"{RESOURCE_METADATA}/mcp"] = lambda request: Response(drip())
    refused(r"did not answer within 0\.5 s")


def test_metadata_that_redirects_for_ever(refused, issuer):
    issuer.routes[ISSUER_METADATA] = lambda request: reply(302, {"Location": ISSUER_METADATA})
    refused("has no authorization server metadata")
    assert len(issuer.sent_to(ISSUER_METADATA)) == 4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"issuer": "https://other.example"}, "is for the issuer"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"code_challenge_methods_supported": None}, "PKCE"),
        ({"registration_endpoint": None}, "give its client_id"),
    ],
)
def test_an_issuer_that_will_not_do(refused, issuer, person, change, words):
    issuer.metadata.update(change)
    refused(words)
    assert not person.pages


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_of_the_token_endpoint_is_not_followed(refused, issuer, status):
    issuer.routes["/token"] = lambda request: reply(status, {"Location": "/elsewhere"})
    refused(f"answered HTTP {status}")
    assert not issuer.sent_to("/elsewhere")


@pytest.mark.parametrize(
    "answer",
    [
        {},
        {"access_token": 7},
        {"access_token": "a\r\nb"},
        {"access_token": "a", "token_type": "DPoP"},
    ],
)
def test_a_token_that_cannot_be_sent(refused, issuer, answer):
    issuer.routes["/token"] = lambda request: reply(**answer)
    refused("no access token|DPoP")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"state": "another"}, "not begun here"),
        ({"state": []}, "not begun here"),
        ({"iss": "https://other.example"}, "without the iss"),
        ({"iss": []}, "without the iss"),
        ({"iss": "https://other.example", "error": "call this number"}, "so it is refused.$"),
        ({"code": ["one", "two"]}, "twice"),
        ({"code": []}, "gave no code"),
    ],
)
def test_a_callback_that_is_not_right(reach, issuer, change, words):
    auth = OAuth(store={})
    with pytest.raises(AuthorizationRequired) as caught:
        whoami(reach(auth))
    back = {**query_of(consent(caught.value.url)), **change}
    with pytest.raises(AuthorizationFailed, match=words):
        auth.finish(f"/back?{urlencode(back, doseq=True)}")
    assert not issuer.sent_to("/token")


def test_a_callback_works_once_in_time_and_for_its_own_store(reach, issuer):
    auth = OAuth(store=(store := {}))
    with pytest.raises(AuthorizationRequired) as caught:
        whoami(reach(auth))
    back, late = consent(caught.value.url), json.loads(store["mcpgreen.tokens"])
    late["pending"][query_of(back)["state"]]["valid_until"] = time.time() - 1
    auth.finish(back)
    for other in store, {}, {"mcpgreen.tokens": json.dumps(late)}:
        with pytest.raises(AuthorizationFailed, match="Begin again"):
            OAuth(store=other).finish(back)
    assert len(issuer.sent_to("/token")) == 1


@pytest.mark.parametrize("resource", ["https://other.example/mcp", "{}/other", "{}/mc", "{}/mcp/x"])
def test_metadata_for_another_resource(refused, notes, issuer, resource):
    notes.describe(resource=resource.format(notes.root))
    refused("for another resource")
    assert not issuer.seen


def test_registered_credentials_stay_with_their_issuer(refused, notes, issuer, person, start):
    known = {"client_id": "known", "client_secret": issuer.clients["known"]}
    OAuth(on_authorize=person, issuer=issuer.root, **known).login(notes.url)
    notes.move_to(other := start(Issuer()))
    refused("these credentials are for", **known)
    refused("these credentials are for", store={}, issuer=issuer.root)
    assert {request.path for request in other.seen} == {ISSUER_METADATA}


def test_a_secret_is_not_lent_to_another_clients_sign_in(notes, issuer, person):
    OAuth(
        on_authorize=person,
        client_id="known",
        client_secret=issuer.clients["known"],
        issuer=issuer.root,
    ).login(notes.url)
    with pytest.raises(AuthorizationFailed, match="needs its secret"):
        OAuth(client_id="another", client_secret="for another issuer").logout(notes.url)
    assert not issuer.sent_to("/revoke")


def test_a_client_that_registered_itself_does_so_again_at_a_new_issuer(reach, notes, person, start):
    client = reach(OAuth(on_authorize=person))
    client.connect()
    notes.move_to(other := start(Issuer()))
    assert whoami(client) == "ann"
    assert (len(other.registered), other.forms("refresh_token")) == (1, [])


def test_issuer_chooses_among_several(reach, notes, issuer, person, start):
    notes.describe(authorization_servers=[(other := start(Issuer())).root, issuer.root])
    assert whoami(reach(OAuth(on_authorize=person, issuer=issuer.root))) == "ann"
    assert not other.seen


@pytest.mark.parametrize("version", [*ERAS, None])
def test_a_server_that_refuses_every_token(reach, notes, issuer, person, start, version):
    notes.describe()
    notes.issuer = start(Issuer())
    with pytest.raises(ConnectionFailed, match="401"):
        whoami(reach(OAuth(on_authorize=person), version))
    assert len(person.pages) == 1
    assert len(issuer.sent_to("/token")) <= 2


def test_a_server_that_wants_another_scope_each_time(reach, notes, person):
    client = reach(OAuth(on_authorize=person))
    client.connect()
    challenge = 'Bearer error="insufficient_scope", scope="more-{}"'
    notes.routes["/mcp"] = lambda request: reply(
        403, {"WWW-Authenticate": challenge.format(len(person.pages))}
    )
    with pytest.raises(ConnectionFailed, match="403"):
        whoami(client)
    assert len(person.pages) == 1 + 3


def test_a_token_goes_to_its_own_server_only(reach, notes, issuer, person, start):
    other, auth = start(Notes(issuer)), OAuth(on_authorize=person)
    client = reach(auth, headers={"X-Key": "for the server"})
    client.connect()
    (token,) = issuer.access
    notes.routes["/mcp"] = lambda request: reply(307, {"Location": other.url})
    with pytest.raises(ConnectionFailed, match="401"):
        whoami(client)
    assert other.seen and len(person.pages) == 1
    assert whoami(reach(auth, url=other.url)) == "ann"
    for request in other.seen + issuer.seen:
        assert token not in str(request.headers) and "X-Key" not in request.headers
