"""`--django-auth`, on a site that has every kind of token."""

import json
import os
import sys
from base64 import b64encode
from importlib.metadata import version
from pathlib import Path

import pytest

from mcpgreen import Client, RpcError
from tests.support import SERVE, STATELESS, run, run_python
from tests.support.issuer import AUDIENCE
from tests.support.web import Browser, Site

HERE = Path(__file__).parent
SITE = ["tokensite.tools", "--django", "tokensite.settings"]
ALL = "session basic remote drf toolkit"
with_audiences = pytest.mark.skipif(
    sys.version_info < (3, 10) and not version("django-oauth-toolkit").startswith("3.4"),
    reason="django-oauth-toolkit 3.4, which has resource indicators, needs Python 3.10.",
)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return str(tmp_path_factory.mktemp("tokens") / "site.sqlite3")


@pytest.fixture(scope="module")
def tokens(database):
    env = {"DJANGO_SETTINGS_MODULE": "tokensite.settings", "CLASSES": ALL, "DATABASE": database}
    done = run(sys.executable, "-m", "tokensite.fill", cwd=HERE, env={**os.environ, **env})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def start(stack, database, tokens):
    def start(classes, *flags):
        site = Site.serve(
            *SITE, "--django-auth", *flags, cwd=HERE, CLASSES=classes, DATABASE=database
        )
        return stack.enter_context(site)

    return start


def call(site, token, tool="whoami", **headers):
    """Return the tool's text, or the status of a refusal."""
    response = Browser(site, STATELESS, token).post("tools/call", headers, name=tool)
    return (
        response.json()["result"]["content"][0]["text"]
        if response.status == 200
        else response.status
    )


@pytest.mark.parametrize(
    ("classes", "kind"),
    [
        ("session basic drf", "drf"),
        ("Keyword", "drf"),
        ("drf knox", "knox"),
        ("simplejwt", "simplejwt"),
        ("simplejwt toolkit", "toolkit"),
        ("", "toolkit"),
    ],
)
def test_each_kind_of_token_gives_its_user_if_active(start, tokens, classes, kind):
    site, token = start(classes), tokens["clerk"][kind]
    expected = "clerk read write" if kind == "toolkit" else "clerk"
    assert call(site, token) == call(site, token, "in_a_worker") == expected
    for bad in (tokens["gone"][kind], token[:-4], "ÿé", "a b", "x" * 5000):
        assert call(site, bad) == 401, site.stderr
    assert token not in site.stderr


def test_a_user_who_is_only_in_the_token(start, tokens):
    assert call(start("stateless"), tokens["clerk"]["simplejwt"]) == "nameless"


@pytest.mark.parametrize("classes", ["toolkit", ""])
def test_the_toolkits_scopes_and_expiry(start, classes):
    site = start(classes)
    assert call(site, "toolkit-clerk", "guarded") == "clerk read write"
    assert call(site, "read-only", "guarded") == 403
    assert call(site, "expired") == call(site, "of-no-user") == 401


@with_audiences
@pytest.mark.parametrize("classes", ["toolkit", ""])
def test_the_toolkits_audience(start, classes):
    site = start(classes, "--resource-url", AUDIENCE)
    assert call(site, "for-mcp") == "clerk read write"
    assert call(site, "for-another") == call(start(classes), "for-mcp") == 401


@with_audiences
def test_the_verifier_can_be_called_with_a_token_alone(database, tokens):
    source = f"""
        from mcpgreen.contrib.django import verifier
        print(*(verifier()(token) for token in ("read-only", "for-mcp")))
        print(verifier(audience={AUDIENCE!r})("for-mcp"))
    """
    env = {"DJANGO_SETTINGS_MODULE": "tokensite.settings", "CLASSES": ALL, "DATABASE": database}
    assert run_python(source, cwd=HERE, env={**os.environ, **env}).stdout == "clerk None\nclerk\n"


def test_nothing_but_a_token_signs_anyone_in(start, tokens):
    site = start("OwnSession Cookie Everyone basic session remote Office")
    assert call(site, tokens["clerk"]["drf"]) == "clerk", site.stderr
    password = b64encode(b"boss:sesame").decode()
    assert call(site, password) == call(site, None, Authorization=f"Basic {password}") == 401
    for name, value in {
        "Cookie": "sessionid=1",
        "X-User": "boss",
        "Remote-User": "boss",
        "X-Real-Ip": "10.0.0.1",
    }.items():
        assert call(site, "made-up", **{name: value}) == 401, name


@pytest.mark.parametrize(
    ("classes", "flags", "words"),
    [
        ("basic session remote", "", "no tokens of its own"),
        ("basic session remote", "", "give --verify-token"),
        ("drf", "--jwt-issuer https://id.example --jwt-audience a --jwt-user sub=x", "no field"),
    ],
)
def test_it_does_not_start_if_nobody_could_sign_in(database, classes, flags, words):
    env = {**os.environ, "CLASSES": classes, "DATABASE": database}
    done = run(*SERVE, *SITE, "--django-auth", "--http", "0", *flags.split(), cwd=HERE, env=env)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_the_api_takes_a_token_as_the_site_itself_would(start, tokens):
    site = start(ALL, "--api", "--allow-writes")
    for tool in ("write_create", "either_create"):
        assert "clerk" in call(site, "toolkit-clerk", tool)
        assert "403" in call(site, "read-only", tool)
    for kind, by in (("drf", "TokenAuthentication"), ("toolkit", "OAuth2Authentication")):
        seen = json.loads(call(site, tokens["clerk"][kind], "who_create"))
        assert (seen["user"], seen["by"]) == ("clerk", by)
        assert "403" in call(site, tokens["clerk"][kind], "browser_create")


@with_audiences
def test_a_token_for_the_mcp_endpoint_works_through_the_api(start):
    site = start(ALL, "--api", "--allow-writes", "--resource-url", AUDIENCE)
    seen = json.loads(call(site, "for-mcp", "write_create"))
    assert (seen["user"], seen["url"]) == ("clerk", "http://127.0.0.1/write/")


def test_a_jwts_subject_is_a_user(start, issuer, tokens):
    site = start(
        ALL, "--jwt-issuer", issuer.url, "--jwt-audience", AUDIENCE, "--api", "--allow-writes"
    )
    assert call(site, issuer.token(scope="write"), "guarded") == "clerk write"
    assert json.loads(call(site, issuer.token(), "who_create"))["user"] == "clerk"
    assert call(site, tokens["boss"]["drf"]) == "boss"
    for claims in (
        {"sub": "gone"},
        {"sub": "nobody"},
        {"aud": "other"},
        {"sub": None, "client_id": "boss"},
        {"sub": "boss", "client_id": "boss"},
    ):
        assert call(site, issuer.token(**claims)) == 401, claims


def test_an_email_address_must_have_been_verified(start, issuer):
    flags = ["--jwt-issuer", issuer.url, "--jwt-audience", AUDIENCE, "--jwt-user", "email=email"]
    site = start("basic", *flags)
    assert call(site, issuer.token(email="boss@example.com", email_verified=True)) == "boss"
    assert call(site, issuer.token(email="boss@example.com")) == 401


def test_over_stdio_the_named_user_is_the_principal_while_active(database, tokens):
    flags = [*SERVE[1:], *SITE, "--user", "leaving", "--principal-scopes", "write"]
    env = {**os.environ, "CLASSES": "drf", "DATABASE": database}
    with Client.stdio(SERVE[0], flags, cwd=HERE, env=env) as client:
        for tool in ("guarded", "in_a_worker", "from_a_thread"):
            assert client.call_tool(tool).text == "leaving write", tool
        client.call_tool("leave")
        with pytest.raises(RpcError, match="Unknown tool"):
            client.call_tool("guarded")


@with_audiences
def test_a_token_for_any_application_runs_no_command_without_a_required_scope(start):
    def sees_it(site, token):
        listed = Browser(site, STATELESS, token).post("tools/list").json()["result"]["tools"]
        return "check" in [tool["name"] for tool in listed]

    flags = ["--command", "check", "--resource-url", AUDIENCE]
    site = start("toolkit", *flags)
    assert (sees_it(site, "roots-for-any"), sees_it(site, "roots-for-mcp")) == (False, True)
    assert sees_it(start("toolkit", *flags, "--required-scope", "read"), "roots-for-any")
