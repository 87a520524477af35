"""A person's sign-in over a client's life, at a scripted issuer."""

import queue
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from mcpgreen import (
    AuthorizationFailed,
    AuthorizationRequired,
    Client,
    ConnectionFailed,
    ElicitAnswer,
    OAuth,
    RequestTimeout,
)
from tests.client.auth.provider_browser import Browser, Person, consent, query_of
from tests.client.auth.provider_scripted import (
    READ,
    WRITE,
    Issuer,
    Notes,
    OldNotes,
    age,
    grant_in,
    reply,
    whoami,
)
from tests.support import ERAS, HANDSHAKE, PATIENCE, eventually

both_eras = pytest.mark.parametrize("version", ERAS)


@both_eras
def test_a_refused_token_is_refreshed_and_the_call_runs_once(reach, notes, issuer, person, version):
    client = reach(OAuth(scopes=[WRITE], on_authorize=person), version)
    client.connect()
    issuer.expire()
    assert client.call_tool("write").text == "written"
    assert (len(notes.written), len(person.pages), len(issuer.forms("refresh_token"))) == (1, 1, 1)


@both_eras
def test_threads_that_are_refused_together_refresh_once(reach, issuer, person, version):
    auth = OAuth(on_authorize=person)
    clients = [reach(auth, version), reach(OAuth(), version)]
    assert list(map(whoami, clients)) == ["ann"] * 2
    issuer.expire()
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(whoami, clients * 10)) == ["ann"] * 20
    assert len(issuer.forms("refresh_token")) == 1


@pytest.mark.parametrize("kind", [Client.sse, Client.http])
def test_a_server_of_2024(reach, start, issuer, person, kind):
    client = reach(OAuth(on_authorize=person), url=start(OldNotes(issuer)).url, kind=kind)
    assert whoami(client) == "ann"
    issuer.expire()
    assert (whoami(client), len(person.pages)) == ("ann", 1)
    issuer.expire()
    issuer.refresh.clear()
    person.user = "bob"
    assert (whoami(client), len(person.pages)) == ("bob", 2)


@pytest.mark.parametrize("kind", [Client.sse, Client.http])
def test_a_server_of_2024_with_no_person(reach, start, issuer, kind):
    client = reach(auth := OAuth(store={}), url=start(OldNotes(issuer)).url, kind=kind)
    with pytest.raises(AuthorizationRequired) as caught:
        whoami(client)
    auth.finish(consent(caught.value.url))
    assert whoami(client) == "ann"


@both_eras
def test_a_submitted_call_refreshes_and_steps_up_with_nobody_waiting(
    reach, notes, issuer, person, version
):
    client = reach(OAuth(on_authorize=person), version)
    client.connect()
    issuer.expire()
    pending = client.submit_tool("write")
    eventually(lambda: notes.written or pending.done())
    assert (pending.result().text, len(person.pages)) == ("written", 2)


@both_eras
@pytest.mark.parametrize("how", ["refused", "expired"])
def test_a_subscription_lasts_through_a_refresh(reach, notes, issuer, person, version, how):
    issuer.lifetime = 1 if how == "expired" else 3600
    client, heard = reach(OAuth(on_authorize=person), version), queue.Queue()
    client.subscribe("notes://today", heard.put)
    issuer.lifetime = 3600
    if how == "refused":
        issuer.expire()
    eventually(lambda: whoami(client) and issuer.forms("refresh_token"))
    notes.server.resource_updated("notes://today")
    assert heard.get(timeout=PATIENCE)
    assert len(person.pages) == 1


@both_eras
def test_a_question_is_answered_after_the_token_has_expired(reach, notes, issuer, person, version):
    def answer(question):
        issuer.expire()
        return ElicitAnswer.accept({})

    client = reach(OAuth(on_authorize=person), version, on_elicit=answer)
    assert client.call_tool("confirm").text == "accept by ann"
    assert (notes.written, len(issuer.forms("refresh_token"))) == (["asked"], 1)


@both_eras
def test_with_no_person_a_step_up_fails_alone_and_can_be_finished(reach, notes, person, version):
    OAuth(on_authorize=person, store=(store := {})).login(notes.url)
    client = reach(auth := OAuth(store=store), version)
    with pytest.raises(AuthorizationRequired, match="allow more") as caught:
        client.call_tool("write")
    assert (caught.value.http_status, whoami(client)) == (403, "ann")
    assert auth.finish(consent(caught.value.url)) == notes.url
    assert client.call_tool("write").text == "written"


def test_a_program_that_fails_again_and_again_registers_once(reach, issuer):
    urls = set()
    for _ in range(3):
        with pytest.raises(AuthorizationRequired, match="mcpgreen login http") as caught:
            whoami(reach(OAuth()))
        urls.add(caught.value.url)
    assert (len(urls), len(issuer.registered)) == (1, 1)


def test_on_authorize_may_leave_the_redirect_to_the_browser(reach):
    def open_in_a_browser(url):
        back = consent(url)
        assert Browser().open(back.replace("state=", "state=another"))[0] == 404
        assert Browser().open(back)[0] == 200

    assert whoami(reach(OAuth(on_authorize=open_in_a_browser))) == "ann"


def test_a_person_who_never_comes_back(reach):
    with pytest.raises(AuthorizationFailed, match=r"Nobody signed in .* within 0\.2 s"):
        whoami(reach(OAuth(on_authorize=lambda url: None, timeout=0.2)))


@both_eras
def test_the_exception_of_on_authorize_reaches_the_caller(reach, version):
    failures = [KeyError("no window")]

    def on_authorize(url):
        if failures:
            raise failures.pop()
        return consent(url)

    client = reach(OAuth(on_authorize=on_authorize), version)
    with pytest.raises(KeyError, match="no window"):
        whoami(client)
    assert whoami(client) == "ann"


def test_who_the_client_says_it_is(reach, issuer, person):
    document = "https://app.example/client.json"
    issuer.clients[document] = None
    options = {"on_authorize": person, "client_metadata_url": document, "client_name": "Desk"}
    whoami(reach(OAuth(store={}, **options)))
    issuer.metadata["client_id_metadata_document_supported"] = True
    whoami(reach(OAuth(store={}, **options)))
    whoami(
        reach(
            OAuth(
                client_id="known",
                client_secret=issuer.clients["known"],
                issuer=issuer.root,
                **options,
            )
        )
    )
    assert [query_of(page)["client_id"] for page in person.pages] == ["client-1", document, "known"]
    assert [each["client_name"] for each in issuer.registered] == ["Desk"]


def test_an_issuer_that_is_down_costs_no_sign_in(reach, notes, issuer, person, token_file):
    OAuth(on_authorize=person).login(notes.url)
    age(token_file)
    issuer.routes["/token"] = lambda request: reply(503, error="server_error")
    client = reach(OAuth(on_authorize=person))
    with pytest.raises(AuthorizationFailed, match="server_error"):
        whoami(client)
    issuer.routes.clear()
    assert (whoami(client), len(person.pages)) == ("ann", 1)


def test_a_wrong_secret_costs_no_sign_in(reach, notes, issuer, person, token_file):
    right = {"client_id": "known", "client_secret": issuer.clients["known"]}
    OAuth(on_authorize=person, issuer=issuer.root, **right).login(notes.url)
    assert right["client_secret"] not in token_file.read_text()
    age(token_file)
    with pytest.raises(AuthorizationFailed, match="invalid_client"):
        whoami(reach(OAuth(client_id="known", client_secret="mistyped")))
    with pytest.raises(AuthorizationFailed, match="needs its secret"):
        whoami(reach(OAuth()))
    assert whoami(reach(OAuth(**right))) == "ann"


def test_ca_file_covers_the_issuer_too(reach, start, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    issuer = start(Issuer(tls))
    url, store = start(Notes(issuer)).url, {}
    with pytest.raises(AuthorizationFailed, match="ca_file"):
        whoami(reach(OAuth(store=store), url=url))
    with pytest.raises(AuthorizationRequired) as caught:
        whoami(reach(OAuth(store=store), url=url, ca_file=ca_file))
    asked = query_of(caught.value.url)
    issuer.codes["the-code"] = {**asked, "user": "ann"}
    OAuth(store=store).finish(f"/back?code=the-code&state={asked['state']}&iss={issuer.root}")
    assert whoami(reach(OAuth(store=store), url=url)) == "ann"


@both_eras
@pytest.mark.parametrize("way", ["function", "person"])
def test_the_time_that_a_sign_in_takes_is_not_counted(
    reach, notes, issuer, token_file, version, way
):
    def slowly(url):
        time.sleep(2.2)
        return consent(url)

    def function():
        OAuth(on_authorize=slowly).login(notes.url)
        return grant_in(token_file, notes.url)["access_token"]

    auth = function if way == "function" else OAuth(on_authorize=slowly)
    client = reach(auth, version, connect_timeout=2, timeout=2, max_timeout=2)
    assert whoami(client) == "ann"
    issuer.expire()
    issuer.refresh.clear()
    assert whoami(client) == "ann"
    assert len(issuer.forms("authorization_code")) == 2
    client.connect()
    release = threading.Event()
    notes.routes["/mcp"] = lambda request: release.wait(PATIENCE) and None
    with pytest.raises(RequestTimeout):
        client.call_tool("whoami", timeout=0.2)
    release.set()


@both_eras
def test_a_scope_that_is_withheld_is_asked_for_once(reach, issuer, person, version):
    issuer.withheld = {WRITE}
    client = reach(OAuth(on_authorize=person), version)
    for _ in range(3):
        with pytest.raises(ConnectionFailed, match=f"insufficient_scope.*{WRITE}") as caught:
            client.call_tool("write")
    assert (caught.value.http_status, whoami(client)) == (403, "ann")
    assert [set(query_of(page)["scope"].split()) for page in person.pages] == [
        {READ},
        {READ, WRITE},
    ]


@both_eras
@pytest.mark.parametrize("when", ["connecting", "connected", "a client each"])
def test_threads_share_one_denial(reach, notes, issuer, version, when):
    person, barrier = Person(), threading.Barrier(10)

    def on_authorize(url):
        if person.user == "unwilling":
            # A person takes long enough for every thread to be waiting.
            time.sleep(1)
        return person(url)

    auth = OAuth(on_authorize=on_authorize)
    clients = [reach(auth, version) for _ in range(10 if when == "a client each" else 1)]
    if when == "connected":
        clients[0].connect()
        issuer.expire()
        issuer.refresh.clear()
    person.user, person.pages = "unwilling", []

    def call(number):
        barrier.wait()
        with pytest.raises(AuthorizationFailed, match="access_denied: They said no"):
            whoami(clients[number % len(clients)])

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(call, range(10)))
    assert len(person.pages) == 1
    person.user = "bob"
    assert whoami(clients[0]) == "bob"


@both_eras
def test_listening_in_the_background_never_prompts(reach, notes, issuer, person, version):
    client = reach(OAuth(on_authorize=person), version)
    client.subscribe("notes://today", lambda *change: None)
    issuer.expire()
    issuer.refresh.clear()
    person.user = "unwilling"
    with pytest.raises(AuthorizationFailed):
        whoami(client)
    before = len(notes.sent_to("/mcp"))
    eventually(lambda: len(notes.sent_to("/mcp")) >= before + 2)
    assert len(person.pages) == 2


def test_closing_spends_no_refresh_token(reach, notes, issuer, person):
    client = reach(OAuth(on_authorize=person), HANDSHAKE)
    client.connect()
    issuer.expire()
    client.close()
    assert notes.seen[-1].method == "DELETE"
    assert not issuer.forms("refresh_token")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"redirect_uri": "http://app.example/back", "store": {}}, "must be HTTPS"),
        ({"redirect_uri": "https://app.example/back"}, "a store= for each user"),
        ({"client_metadata_url": "http://app.example/client.json"}, "must be HTTPS"),
        ({"client_secret": "alone"}, "needs its client_id"),
        ({"store": 7}, "store is a path"),
    ],
)
def test_options_that_cannot_work(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        OAuth(**options)
