"""Programs that sign in with no person, at scripted issuers."""

import itertools
import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from mcpgreen import AuthorizationFailed, ClientCredentials, EnterpriseExchange, JwtBearer
from tests.client.auth.provider_scripted import (
    ISSUER_METADATA,
    READ,
    WRITE,
    Issuer,
    aged,
    reply,
    whoami,
)
from tests.support import ERAS

ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"


@pytest.fixture
def known(issuer):
    return {"client_id": "known", "client_secret": issuer.clients["known"], "issuer": issuer.root}


@pytest.mark.parametrize("version", ERAS)
@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_client_credentials_are_shown_again_for_each_token(reach, issuer, known, method, version):
    issuer.metadata["token_endpoint_auth_methods_supported"] = [method]
    client = reach(ClientCredentials(**known), version)
    assert whoami(client) == "known"
    issuer.expire()
    assert (whoami(client), client.call_tool("write").text) == ("known", "written")
    forms = issuer.forms("client_credentials")
    assert [set(form["scope"].split()) for form in forms] == [{READ}, {READ}, {READ, WRITE}]
    assert {"client_secret" in form for form in forms} == {method == "client_secret_post"}


def test_a_store_shares_a_token_between_runs(reach, issuer, known):
    store = {}
    for _ in range(2):
        assert whoami(reach(ClientCredentials(**known, store=store))) == "known"
    (text,) = store.values()
    assert len(issuer.access) == 1
    assert known["client_secret"] not in text and "refresh_token" not in text
    assert whoami(reach(ClientCredentials(**known, store={"mcpgreen.tokens": aged(text)})))
    assert len(issuer.access) == 2


def test_credentials_stay_with_their_issuer(reach, notes, known, start):
    client = reach(ClientCredentials(**known))
    client.connect()
    notes.move_to(other := start(Issuer()))
    with pytest.raises(AuthorizationFailed, match="these credentials are for"):
        whoami(client)
    assert {request.path for request in other.seen} == {ISSUER_METADATA}


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
        ("ES384", lambda: ec.generate_private_key(ec.SECP384R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
    ],
)
def test_a_key_signs_a_short_lived_assertion_for_the_issuer(reach, issuer, algorithm, make):
    client = reach(
        ClientCredentials("public", private_key=(key := make()), key_id="one", issuer=issuer.root)
    )
    client.call_tool("write")
    tokens = [form["client_assertion"] for form in issuer.forms("client_credentials")]
    claims = [
        jwt.decode(each, key.public_key(), [algorithm], audience=issuer.root) for each in tokens
    ]
    assert {(c["iss"], c["sub"], c["exp"] - c["iat"]) for c in claims} == {("public", "public", 60)}
    assert len({each["jti"] for each in claims}) == 2
    assert jwt.get_unverified_header(tokens[0])["kid"] == "one"


def test_a_jwt_bearer_asks_its_function_for_each_token(reach, issuer):
    numbers = itertools.count()
    client = reach(JwtBearer(lambda: f"workload-{next(numbers)}\n", issuer=issuer.root))
    assert [whoami(client), whoami(client)] == ["workload-0"] * 2
    issuer.expire()
    assert whoami(client) == "workload-1"
    assert issuer.forms("")[0]["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"


def test_a_refused_or_missing_assertion(reach, issuer):
    with pytest.raises(AuthorizationFailed, match="returned no JWT"):
        whoami(reach(JwtBearer(lambda: None, issuer=issuer.root)))
    issuer.routes["/token"] = lambda request: reply(400, error="invalid_grant")
    with pytest.raises(AuthorizationFailed, match="invalid_grant"):
        whoami(reach(JwtBearer("expired", issuer=issuer.root)))
    assert len(issuer.sent_to("/token")) == 1


@pytest.mark.parametrize("kind", [ID_JAG, "urn:ietf:params:oauth:token-type:access_token"])
def test_an_enterprise_exchange(reach, notes, issuer, known, start, kind):
    company = start(Issuer())
    company.routes["/token"] = lambda request: reply(access_token="for-ann", issued_token_type=kind)
    at_company = {"idp_client_id": "desk", "idp_client_secret": "the company's secret"}
    client = reach(
        EnterpriseExchange("anns-id-token", idp_issuer=company.root, **at_company, **known)
    )
    if kind != ID_JAG:
        with pytest.raises(AuthorizationFailed, match="no identity assertion"):
            whoami(client)
        assert not issuer.forms("")
        return
    assert whoami(client) == "for-ann"
    (asked,) = company.sent_to("/token")
    assert asked.authorization.username == "desk"
    wanted = {"subject_token": "anns-id-token", "audience": issuer.root, "resource": notes.url}
    assert wanted.items() <= asked.form.to_dict().items()
    assert "anns-id-token" not in json.dumps(issuer.forms(""))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ClientCredentials("id"), "needs a client_secret or a private_key"),
        (lambda: ClientCredentials("id", ""), "not an empty one"),
        (lambda: ClientCredentials("id", "secret", private_key="key"), "not both"),
        (lambda: ClientCredentials("id", private_key="no such file"), "unencrypted PEM"),
        (lambda: ClientCredentials("id", private_key=object()), "cannot sign"),
        (lambda: JwtBearer(""), "takes a JWT"),
    ],
)
def test_options_that_cannot_work(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
