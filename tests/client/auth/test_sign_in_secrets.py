"""No token, code, verifier or secret is shown, even where a server echoes what it was sent."""

import logging
import traceback
from urllib.parse import quote, quote_plus, unquote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from werkzeug import Response

from mcpgreen import (
    ClientCredentials,
    EnterpriseExchange,
    JwtBearer,
    MCPError,
    OAuth,
)
from tests.client.auth.provider_scripted import Issuer, reply, whoami
from tests.support import ERAS

SENT = (
    "code code_verifier refresh_token token assertion subject_token client_secret client_assertion"
)
ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"


def echo(request):
    login = request.authorization
    password = (login and login.password) or ""
    parts = [request.headers.get("Authorization", ""), password, unquote(password)]
    if request.form:
        parts += [request.get_data(as_text=True), *request.form.values()]
    return "ECHO " + " ".join(parts)


def as_rpc_error(status):
    def respond(request):
        error = {"code": -32000, "message": echo(request), "data": echo(request)}
        return reply(
            status, jsonrpc="2.0", id=(request.get_json(silent=True) or {}).get("id"), error=error
        )

    return respond


def as_challenge(request):
    challenge = f'Bearer error="invalid_token", error_description="{echo(request)}"'
    return Response(echo(request), 401, {"WWW-Authenticate": challenge})


def as_pointer(request):
    token = request.headers["Authorization"].removeprefix("Bearer ")
    challenge = f'Bearer resource_metadata="{request.host_url}ECHO/{token}"'
    return Response("", 401, {"WWW-Authenticate": challenge})


AT_THE_ISSUER = [
    lambda request: reply(400, error="invalid_request", error_description=echo(request)),
    lambda request: reply(503, error=echo(request)),
    lambda request: Response(echo(request), 500),
]
AT_THE_SERVER = [as_rpc_error(200), as_rpc_error(400), as_challenge, as_pointer]


@pytest.mark.parametrize("version", ERAS)
def test_nothing_shows_a_secret(reach, notes, issuer, person, start, caplog, capfd, version):
    caplog.set_level(logging.DEBUG)
    shown, company = [], start(Issuer())
    known = {"client_id": "known", "client_secret": issuer.clients["known"], "issuer": issuer.root}
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    at_company = {
        "idp_issuer": company.root,
        "idp_client_id": "known",
        "idp_client_secret": "idp secret",
    }
    ways = [
        lambda: OAuth(on_authorize=person, store={}),
        lambda: OAuth(on_authorize=person, store={}, **known),
        lambda: OAuth(store={}),
        lambda: ClientCredentials(**known),
        lambda: ClientCredentials("public", private_key=pem, issuer=issuer.root),
        lambda: JwtBearer("a-workloads-jwt", issuer=issuer.root),
        lambda: EnterpriseExchange("an-id-token", **at_company, **known),
    ]

    def attempt(action, *arguments):
        try:
            action(*arguments)
        except (MCPError, ValueError) as error:
            lines = traceback.format_exception(type(error), error, error.__traceback__)
            shown.extend([str(error), repr(error), *lines])

    def use(auth, client):
        attempt(whoami, client)
        shown.extend(map(repr, [auth, vars(auth), client, vars(client), client.last_error]))

    def exchange(request):
        return reply(access_token="an-id-jag", issued_token_type=ID_JAG)

    faults = [(issuer, each) for each in AT_THE_ISSUER] + [(company, AT_THE_ISSUER[0])]
    for make in ways:
        for site, respond in faults + [(notes, each) for each in AT_THE_SERVER]:
            company.routes["/token"] = exchange
            use(auth := make(), client := reach(auth, version))
            site.routes.update(dict.fromkeys(("/token", "/revoke"), respond))
            site.routes["/mcp"] = lambda request, respond=respond: (
                respond(request) if "Authorization" in request.headers else None
            )
            if isinstance(other := make(), OAuth) and make is not ways[2]:
                routes, site.routes = site.routes, {}
                other.login(notes.url)
                site.routes = routes
                attempt(other.logout, notes.url)
            issuer.expire()
            use(auth, client)
            use(other, fresh := reach(other, version))
            site.routes.clear()
            client.close()
            fresh.close()
    attempt(lambda: ClientCredentials("id", private_key=pem[:-40]))
    attempt(lambda: ClientCredentials("id", private_key=pem.splitlines()[1]))

    secrets = {*issuer.secrets, at_company["idp_client_secret"], pem.decode().splitlines()[1]}
    for request in issuer.seen + company.seen:
        secrets.update(filter(None, map(request.form.get, SENT.split())))
        secrets.update(request.headers.get("Authorization", "").split()[1:])
    secrets |= {*map(quote_plus, secrets), *(quote(each, safe="") for each in secrets)}
    text = "\n".join([*shown, caplog.text, *capfd.readouterr()])
    assert text.count("ECHO") > 100 and "DEBUG" in text
    leaks = {
        line[:300] for each in secrets if each in text for line in text.splitlines() if each in line
    }
    assert not leaks, sorted(leaks)[:5]
