import contextlib
import hmac
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode
from werkzeug import Response
from werkzeug.test import Client as WsgiClient

from mcpgreen import JwtVerifier, MCPError, Principal
from mcpgreen.server.auth import keys
from tests.support import KITCHEN, SERVE, STATELESS, eventually, run, write
from tests.support.issuer import ALGORITHMS, AUDIENCE, jwk, private_key
from tests.support.web import Browser, Site
from tests.support.wire import hello

SOURCE = """
    import os
    from mcpgreen import Context, JwtVerifier, Server

    server = Server("test")

    @server.tool(scopes=["read"])
    def whoami(ctx: Context):
        return ctx.principal.subject

    def app():
        return server.wsgi_app(verify_token=JwtVerifier(os.environ["ISSUER"], os.environ["AUD"]))
"""


@pytest.fixture
def verify(issuer):
    return JwtVerifier(issuer.url, AUDIENCE, leeway=0)


@pytest.fixture
def on_http(stack, tmp_path):
    path = write(tmp_path / "verified.py", SOURCE)
    return lambda *flags: stack.enter_context(Site.serve(path, *flags))


def whoami(site, token):
    return Browser(site, STATELESS, token).call("whoami")


def by_hand(header, claims, sign=lambda signed: b""):
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + base64url_encode(sign(signed))).decode()


def test_each_kind_of_key_with_a_kid_or_without(issuer, verify):
    issuer.keys = [None, {"kty": "RSA"}, {"kty": "oct", "k": "YQ"}, *map(jwk, ALGORITHMS)]
    for algorithm in ALGORITHMS:
        for kid in (None, ""):
            assert verify(issuer.token(algorithm, kid, scope="a b")) == Principal(
                "clerk", ("a", "b")
            )
        assert verify(issuer.token(f"{algorithm} of another", algorithm)) is None


@pytest.mark.parametrize(
    "changes",
    [
        *({name: None} for name in ("iss", "aud", "exp", "sub")),
        {"iss": "https://other.example"},
        {"iss": "http"},
        {"aud": "https://shop.example"},
        {"aud": ["https://other.example/mcp"]},
        {"exp": 1},
        {"exp": "soon"},
        {"exp": [1]},
        {"exp": float("inf")},
        {"nbf": 4_000_000_000},
        {"cnf": {"jkt": "bound"}},
    ],
    ids=str,
)
def test_a_wrong_claim_is_refused(issuer, verify, changes):
    assert verify(issuer.token(aud=["other", AUDIENCE]))
    assert verify(issuer.token(**changes)) is None


def test_what_the_issuer_did_not_sign_is_refused(issuer, verify):
    head, _, signature = issuer.token().split(".")
    pem = (
        private_key("RS256")
        .public_key()
        .public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    claims = issuer.claims()
    for token in (
        ".".join([head, issuer.token(sub="boss").split(".")[1], signature]),
        by_hand({"alg": "none"}, claims),
        by_hand({"alg": "HS256", "kid": "RS256"}, claims, lambda s: hmac.digest(pem, s, "sha256")),
        *(by_hand(header, claims) for header in ({"alg": "RS256"}, {"alg": []}, {}, [])),
        by_hand({"alg": "RS256", "kid": []}, claims),
        by_hand({"alg": "RS256", "crit": 1, "b64": False}, claims),
        *("", "a.b.c", "é", "." * 40_000, base64url_encode(b"[" * 20_000).decode() + ".."),
    ):
        assert verify(token) is None


def test_only_the_algorithms_that_are_named(issuer):
    issuer.keys.append(jwk("ES256"))
    verify = JwtVerifier(issuer.url, AUDIENCE, algorithms=["ES256"])
    assert verify(issuer.token("ES256"))
    assert verify(issuer.token("RS256")) is None


@pytest.mark.parametrize("claims", [{"scp": "a b"}, {"scp": ["a", "b"]}])
def test_scopes_in_scp(issuer, verify, claims):
    assert verify(issuer.token(**claims)).scopes == ("a", "b")


def test_a_token_that_was_accepted_still_expires(issuer, verify):
    assert verify(issuer.token())
    token = issuer.token(exp=(expiry := int(time.time()) + 2))
    assert verify(token)
    eventually(lambda: time.time() > expiry)
    assert verify(token) is None


def test_one_call_cannot_change_the_claims_of_the_next(issuer, verify):
    token = issuer.token(groups=["staff"])
    verify(token).claims["groups"].append("admin")
    assert verify(token).claims["groups"] == ["staff"]


@pytest.mark.parametrize("kid", ["RS256 new", "RS256"])
def test_a_new_key_works_at_once_and_the_one_it_replaced_stops(issuer, verify, kid):
    old = issuer.token()
    assert verify(old)
    issuer.keys = [{**jwk("RS256 new"), "kid": kid}]
    assert verify(issuer.token("RS256 new", kid))
    assert verify(old) is None


def test_a_withdrawn_key_stops_once_the_keys_are_stale(issuer, verify, monkeypatch):
    monkeypatch.setattr(keys, "_FRESH_SECONDS", 0.2)
    token = issuer.token()
    assert verify(token)
    issuer.keys = [jwk("ES256")]
    eventually(lambda: verify(token) is None)


def test_unknown_kids_do_not_flood_the_issuer(issuer, verify):
    tokens = [issuer.token("EdDSA", f"unknown {n}") for n in range(1000)]
    with ThreadPoolExecutor(16) as pool:
        assert not any(pool.map(verify, tokens))
    assert verify(issuer.token())
    assert issuer.fetches <= 5


def test_an_outage_is_survived_but_not_for_ever(issuer, verify, monkeypatch):
    monkeypatch.setattr(keys, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(keys, "_PAUSE_SECONDS", 0)
    token = issuer.token()
    assert verify(token)
    issuer.is_up = False
    assert verify(token)
    assert verify(issuer.token(sub="buyer"))
    monkeypatch.setattr(keys, "_OUTAGE_SECONDS", 0)
    with pytest.raises(MCPError, match="cannot be fetched"):
        verify(token)
    issuer.is_up = True
    assert verify(token)


def test_with_no_keys_yet_an_outage_is_503_and_no_refusal(issuer, on_http):
    issuer.is_up = False
    site = on_http("--jwt-issuer", issuer.url, "--jwt-audience", AUDIENCE)
    response = whoami(site, token := issuer.token(scope="read"))
    assert (response.status, response.headers["Retry-After"]) == (503, "5")
    issuer.is_up = True
    assert whoami(site, token).status == 200
    assert "cannot be fetched" in site.stderr


def test_the_flags_and_the_metadata(issuer, on_http):
    site = on_http("--jwt-issuer", issuer.url, "--jwt-audience", "shop", "--jwt-audience", AUDIENCE)
    metadata = "/.well-known/oauth-protected-resource/mcp"
    assert f'"https://shop.example{metadata}"' in whoami(site, None).headers["WWW-Authenticate"]
    document = Browser(site).http("GET", path=metadata).json()
    assert (document["resource"], document["authorization_servers"]) == (AUDIENCE, [issuer.url])
    tokens = [issuer.token(aud="shop", scope="read"), issuer.token(), issuer.token(aud="other")]
    responses = [whoami(site, token) for token in tokens]
    assert [response.status for response in responses] == [200, 403, 401]
    assert f"its aud 'other', where {issuer.url} and shop or" in site.stderr
    said = site.stderr + "".join(f"{each.headers}{each.body}" for each in responses)
    assert not any(token.split(".")[2] in said for token in tokens)


def test_an_issuer_with_no_metadata(issuer, on_http):
    site = on_http(
        "--jwt-issuer",
        "head-office",
        "--jwt-keys",
        f"{issuer.url}/keys",
        "--resource-url",
        AUDIENCE,
    )
    assert whoami(site, issuer.token(iss="head-office", scope="read")).status == 200


@pytest.mark.parametrize("worker", ["gevent", "gthread"])
def test_under_gunicorn(issuer, tmp_path, worker):
    write(tmp_path / "verified.py", SOURCE)
    options = {"cwd": tmp_path, "ISSUER": issuer.url, "AUD": AUDIENCE}
    with Site.gunicorn("verified:app()", worker, **options) as site, ThreadPoolExecutor(8) as pool:
        for fetches, key in enumerate(("RS256", "ES256"), 1):
            issuer.keys = [jwk(key)]
            tokens = [issuer.token(key, sub=f"user {n}", scope="read") for n in range(16)]
            answers = pool.map(lambda token: whoami(site, token).json(), tokens)
            names = [answer["result"]["content"][0]["text"] for answer in answers]
            assert (names, issuer.fetches) == ([f"user {n}" for n in range(16)], fetches)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--jwt-issuer https://id.example --jwt-audience a", "need --http"),
        ("--http 0 --jwt-issuer https://id.example", "needs --jwt-audience"),
        ("--http 0 --jwt-audience a", "need --jwt-issuer"),
        ("--http 0 --jwt-issuer http://id.example --jwt-audience a", "must be an HTTPS URL"),
        ("--http 0 --django-auth", "needs --django"),
        ("--http 0 --principal boss", "is for stdio"),
        ("--principal-scopes read", "needs --principal"),
    ],
)
def test_flags_that_cannot_work(flags, words):
    done = run(*SERVE, KITCHEN, *flags.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    "options", [{"algorithms": ["HS256"]}, {"algorithms": ["none"]}, {"audience": ""}]
)
def test_options_that_would_check_nothing(options):
    with pytest.raises(ValueError, match=r"asymmetric|audience"):
        JwtVerifier("https://id.example", **{"audience": AUDIENCE, **options})


@pytest.mark.parametrize("module", ["jwt", "cryptography", "urllib3"])
def test_a_missing_extra_is_one_line(module):
    source = f"import sys, runpy; sys.modules[{module!r}] = None; "
    source += "runpy.run_module('mcpgreen', run_name='__main__')"
    flags = ["--http", "0", "--jwt-issuer", "https://id.example", "--jwt-audience", "a"]
    done = run(sys.executable, "-c", source, "serve", KITCHEN, *flags)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "mcpgreen[oauth]" in line) == (2, True)


@pytest.mark.parametrize(
    ("kind", "claims", "status"),
    [
        ("logout+jwt", {}, 401),
        ("secevent+jwt", {}, 401),
        ("application/Logout+JWT", {}, 401),
        ("JWT", {"token_use": "id"}, 401),
        ("JWT", {"typ": "Refresh"}, 401),
        ("JWT", {"events": {}}, 401),
        ("JWT", {"at_hash": "x"}, 401),
        ("JWT", {"typ": "Bearer", "nonce": "n"}, 200),
        ("application/at+jwt", {}, 200),
    ],
    ids=str,
)
def test_only_an_access_token_is_accepted(issuer, verify, server, kind, claims, status):
    header = {"kid": "RS256", "typ": kind}
    token = jwt.encode(issuer.claims(**claims), private_key("RS256"), "RS256", header)
    with contextlib.closing(server.wsgi_app(verify_token=verify)) as app:
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello()}
        assert (
            WsgiClient(app, Response).post("/mcp", json=message, headers=headers).status_code
            == status
        )
