"""A refresh token is sent once and is not thrown away, and a store's tokens go to their owner."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import (
    AuthorizationFailed,
    AuthorizationRequired,
    ClientCredentials,
    ConnectionFailed,
    JwtBearer,
    OAuth,
    Server,
)
from tests.client.auth.provider_scripted import (
    WRITE,
    Issuer,
    Notes,
    Web,
    age,
    aged,
    grant_in,
    reply,
    whoami,
)
from tests.support import PATIENCE, SERVE, run, run_python

KEY, COMMAND = "mcpgreen.tokens", SERVE[:-1]


@pytest.fixture
def expired(reach, person, tmp_path):
    """A file with a sign-in whose access token has expired."""
    path = tmp_path / "tokens.json"
    whoami(reach(OAuth(store=path, on_authorize=person)))
    age(path)
    return path


def test_copies_of_a_session_spend_its_refresh_token_once(reach, issuer, expired):
    copies = [{KEY: expired.read_text()} for _ in range(3)]
    assert len({whoami(reach(OAuth(store=copy))) for copy in copies}) == 1
    assert len(issuer.forms("refresh_token")) == 1
    assert len({copy[KEY] for copy in copies}) == 1


def test_a_refresh_token_that_stays_the_same_is_used_again(reach, issuer, notes, expired):
    store, same = {KEY: expired.read_text()}, grant_in(expired, notes.url)["refresh_token"]
    kept = issuer.refresh[same]

    def not_rotating(request):
        issuer.refresh[same] = kept
        return reply(**{**json.loads(issuer.respond(request).data), "refresh_token": same})

    issuer.routes["/token"] = not_rotating
    for _ in range(2):
        whoami(reach(OAuth(store=store)))
        store[KEY] = aged(store[KEY])
    assert len(issuer.forms("refresh_token")) == 2


def test_an_interrupted_refresh_is_not_lost(issuer, notes, expired):
    asked, interrupted = expired.with_name("asked"), threading.Event()

    def slow(request):
        asked.touch()
        interrupted.wait(PATIENCE)

    issuer.routes["/token"] = slow
    issuer.routes["/interrupted"] = lambda request: interrupted.set()
    source = """
        import os, sys, urllib.request, gevent
        from mcpgreen import Client, OAuth
        url, store, asked, signal = sys.argv[1:]
        client = Client.http(url, auth=OAuth(store=store))
        caller = gevent.spawn(client.call_tool, "whoami")
        while not os.path.exists(asked):
            gevent.sleep(0.01)
        caller.kill()
        gevent.spawn(urllib.request.urlopen, signal).link_exception(bool)
        print(client.call_tool("whoami").text)
    """
    done = run_python(source, notes.url, expired, asked, f"{issuer.root}/interrupted", patched=True)
    assert done.stdout.strip()
    assert len(issuer.forms("refresh_token")) == 1


def test_a_token_endpoint_that_has_moved_is_found_again(reach, issuer, notes, expired):
    issuer.metadata["token_endpoint"] = f"{issuer.root}/new"
    issuer.routes.update({"/token": lambda request: reply(404), "/new": issuer._do_token})
    assert whoami(reach(OAuth(store=expired)))
    assert grant_in(expired, notes.url)["token_endpoint"] == f"{issuer.root}/new"


def test_a_gateways_refusal_offers_a_sign_in_and_keeps_the_tokens(reach, issuer, expired):
    issuer.routes["/token"] = lambda request: reply(403, error="Forbidden by gateway")
    with pytest.raises(AuthorizationRequired):
        whoami(reach(OAuth(store=expired)))
    del issuer.routes["/token"]
    assert whoami(reach(OAuth(store=expired)))


def test_one_store_keeps_subjects_and_scopes_apart(reach, issuer):
    store, names = {}, ["first", "second", "first"]
    assert [
        whoami(reach(JwtBearer(name, store=store, issuer=issuer.root))) for name in names
    ] == names
    assert len(issuer.access) == 2
    for scopes in ([], [WRITE]):
        auth = ClientCredentials(
            "known", issuer.clients["known"], scopes=scopes, store=store, issuer=issuer.root
        )
        whoami(reach(auth))
    assert len(json.loads(store[KEY])["grants"]) == 4


def test_a_stored_grant_binds_credentials_to_its_issuer(reach, issuer, start):
    store, secret, other = {}, issuer.clients["known"], start(Issuer())
    whoami(reach(ClientCredentials("known", secret, store=store, issuer=issuer.root)))
    whoami(reach(auth := ClientCredentials("known", secret, store=store)))
    with pytest.raises(AuthorizationFailed, match="these credentials are for"):
        whoami(reach(auth, url=start(Notes(other)).url))
    assert not other.sent_to("/token")


def test_the_commands_offer_a_secret_only_for_its_own_sign_in(
    reach, issuer, notes, person, tmp_path
):
    path, secret = tmp_path / "tokens.json", issuer.clients["known"]
    whoami(
        reach(
            OAuth(
                client_id="known",
                client_secret=secret,
                store=path,
                issuer=issuer.root,
                on_authorize=person,
            )
        )
    )
    age(path)
    for given, refreshes in (("another client's", 0), (secret, 1)):
        env = {**os.environ, "MCPGREEN_TOKENS": str(path), "MCPGREEN_CLIENT_SECRET": given}
        assert run(*COMMAND, "call", notes.url, "whoami", env=env).returncode == 1 - refreshes
        assert len(issuer.forms("refresh_token")) == refreshes


def test_an_open_server_needs_no_token_file(start, tmp_path):
    server, site = Server("open"), start(Web())
    server.tool(lambda: "ok", name="hello")
    app = server.wsgi_app()
    site.routes["/mcp"] = lambda request: app
    env = {**os.environ, "MCPGREEN_TOKENS": str(tmp_path)}
    assert run(*COMMAND, "call", f"{site.root}/mcp", "hello", env=env).stdout == "ok\n"


def test_closing_the_client_ends_the_wait_for_a_person(reach):
    shown = threading.Event()
    client = reach(OAuth(store={}, on_authorize=lambda url: shown.set()))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(whoami, client)
        assert shown.wait(PATIENCE)
        client.close()
        assert isinstance(waiting.exception(PATIENCE), ConnectionFailed)


def test_a_client_that_registers_itself_puts_its_secret_in_the_form(reach, issuer, person):
    methods = ["client_secret_basic", "client_secret_post"]
    issuer.metadata["token_endpoint_auth_methods_supported"] = methods
    assert whoami(reach(OAuth(store={}, on_authorize=person)))
    assert {"client_id", "client_secret"} <= set(issuer.forms("authorization_code")[0])


def test_login_refuses_a_url_that_is_no_server(issuer, person):
    with pytest.raises(AuthorizationFailed, match="answers 404"):
        OAuth(store={}, on_authorize=person).login(f"{issuer.root}/mpc")
