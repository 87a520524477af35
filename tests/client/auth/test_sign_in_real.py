"""Signing in at an authorization server that we did not write: npm's oidc-provider."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import urlencode

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcpgreen import (
    AuthorizationFailed,
    AuthorizationRequired,
    ClientCredentials,
    JwtVerifier,
    OAuth,
)
from tests.client.auth.provider_browser import Browser, Person, query_of
from tests.client.auth.provider_scripted import READ, WRITE, Notes, age, grant_in, whoami
from tests.support import ERAS, PATIENCE
from tests.support.web import Site

pytestmark = pytest.mark.peers
KEY = ec.generate_private_key(ec.SECP256R1())
SECRET = "a secret: with/odd+signs%"


@pytest.fixture(scope="module")
def running(peer):
    jwk = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key())
    with Site("node", Path(__file__).with_name("provider.mjs"), peer("oidc-provider"), jwk) as site:
        yield site


@pytest.fixture
def provider(running):
    """Tell the provider something. Returns the grants and refusals of this test so far."""

    def tell(what="grants", **settings):
        return json.loads(Browser().open(f"{running.root}/test/{what}?{urlencode(settings)}")[2])

    tell("reset")
    return tell


@pytest.fixture
def notes(start, running, provider):
    return start(Notes(verifier=lambda url: JwtVerifier(running.root, url, leeway=0)))


def refresh_by_hand(grant):
    form = {name: grant[name] for name in ("client_id", "refresh_token", "resource")}
    return Browser().open(grant["token_endpoint"], {"grant_type": "refresh_token", **form})[0]


@pytest.mark.parametrize("version", ERAS)
def test_a_person_signs_in_and_allows_more_when_a_tool_needs_it(reach, notes, person, version):
    client = reach(OAuth(on_authorize=person), version)
    assert whoami(client) == "ann"
    assert [client.call_tool("write").text for _ in "ab"] == ["written"] * 2
    assert len(notes.written) == 2
    first, second = map(query_of, person.pages)
    assert set(first["scope"].split()) == {READ, "offline_access"}
    assert set(second["scope"].split()) == {READ, WRITE, "offline_access"}
    assert (first["client_id"], first["resource"]) == (second["client_id"], notes.url)
    assert reach(OAuth(), version).call_tool("write").text == "written"


def test_each_refresh_keeps_the_next_refresh_token(reach, notes, person, provider, token_file):
    OAuth(on_authorize=person).login(notes.url)
    used = set()
    for _ in range(3):
        used.add(grant_in(token_file, notes.url)["refresh_token"])
        age(token_file)
        assert whoami(reach(OAuth())) == "ann"
    assert len(used) == 3
    assert provider() == ["authorization_code"] + ["refresh_token"] * 3


def test_a_revoked_sign_in_is_made_again(reach, notes, person, provider, token_file):
    OAuth(on_authorize=person).login(notes.url)
    grant = grant_in(token_file, notes.url)
    form = {"client_id": grant["client_id"], "token": grant["refresh_token"]}
    assert Browser().open(grant["revocation_endpoint"], form)[0] == 200
    age(token_file)
    with pytest.raises(AuthorizationRequired):
        whoami(reach(OAuth()))
    assert whoami(reach(OAuth(on_authorize=Person("bob")))) == "bob"
    assert provider() == ["authorization_code", "invalid_grant", "authorization_code"]


def test_logout_revokes(reach, notes, person, token_file):
    client = reach(auth := OAuth(on_authorize=person))
    assert whoami(client) == "ann"
    grant = grant_in(token_file, notes.url)
    assert auth.logout(notes.url) is True
    assert refresh_by_hand(grant) == 400
    assert auth.logout(notes.url) is False
    person.user = "bob"
    assert whoami(client) == "bob"


def test_the_issuer_changes_its_keys(reach, notes, person, running, provider, token_file):
    old = reach(OAuth(on_authorize=person))
    assert whoami(old) == "ann"
    provider("rotate")
    assert whoami(reach(ClientCredentials("by-secret", SECRET, issuer=running.root))) == "by-secret"
    # The server has now dropped the key of the first token, so that one is refreshed.
    assert whoami(old) == "ann"
    assert provider() == ["authorization_code", "client_credentials", "refresh_token"]


@pytest.mark.parametrize("way", ["secret", "key", "pem", "file"])
def test_a_program_signs_in_as_itself(reach, running, provider, way, tmp_path, token_file):
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (path := tmp_path / "key.pem").write_bytes(
        KEY.private_bytes(serialization.Encoding.PEM, *plain)
    )
    key = {"key": KEY, "pem": path.read_text(), "file": path}.get(way)
    name = "by-key" if key else "by-secret"
    client = reach(
        ClientCredentials(name, None if key else SECRET, private_key=key, issuer=running.root)
    )
    assert whoami(client) == name
    assert client.call_tool("write").text == "written"
    assert provider() == ["client_credentials"] * 2
    assert not token_file.exists()


def test_wrong_credentials_are_tried_once(reach, running, provider):
    other_key = ec.generate_private_key(ec.SECP256R1())
    for auth in (
        ClientCredentials("by-secret", "no", issuer=running.root),
        ClientCredentials("by-key", private_key=other_key, issuer=running.root),
    ):
        with pytest.raises(AuthorizationFailed, match="invalid_client"):
            whoami(reach(auth))
    assert provider() == ["invalid_client"] * 2


CROWD = """
    import sys, threading, time
    from concurrent.futures import ThreadPoolExecutor
    from mcpgreen import Client, OAuth

    url, size, sharing = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    shared, barrier = Client.http(url, auth=OAuth()), threading.Barrier(size)
    print("ready", flush=True)
    expires_at = float(input())
    shared.connect()

    def call(_):
        client = shared if sharing == "shared" else Client.http(url, auth=OAuth())
        time.sleep(max(expires_at - time.time(), 0))
        barrier.wait()
        return client.call_tool("whoami").text

    print(*ThreadPoolExecutor(size).map(call, range(size)))
"""


@pytest.mark.parametrize("patched", [False, True], ids=["plain", "patched"])
@pytest.mark.parametrize(
    ("processes", "threads", "sharing"), [(1, 50, "shared"), (1, 50, "each"), (4, 5, "shared")]
)
def test_a_crowd_refreshes_once(
    notes, person, provider, token_file, stack, processes, threads, sharing, patched
):
    source = "from gevent import monkey; monkey.patch_all()\n" * patched + textwrap.dedent(CROWD)
    command = [sys.executable, "-c", source, notes.url, str(threads), sharing]
    crowd = []
    for _ in range(processes):
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        stack.enter_context(child)
        stack.callback(child.kill)
        crowd.append(child)
    assert [child.stdout.readline() for child in crowd] == ["ready\n"] * processes
    provider(lifetime=2)
    OAuth(on_authorize=person).login(notes.url)
    # A slow answer gives the others time to try too.
    provider(lifetime=3600, delay=300)
    for child in crowd:
        print(grant_in(token_file, notes.url)["expires_at"], file=child.stdin, flush=True)
    for child in crowd:
        assert child.communicate(timeout=2 * PATIENCE)[0].split() == ["ann"] * threads
    assert provider() == ["authorization_code", "refresh_token"]
    assert refresh_by_hand(grant_in(token_file, notes.url)) == 200
