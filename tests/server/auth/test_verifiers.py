"""What a `verify_token` of one's own raises, and where a refusal points."""

import re
from urllib.parse import urlsplit

import pytest

from tests.support import STATELESS, write
from tests.support.web import Browser, Site

METADATA = "/.well-known/oauth-protected-resource"
SOURCE = """
    import itsdangerous, jwt
    from django.conf import settings
    from django.core import signing
    from mcpgreen import Server

    server = Server("test")
    KEY = "k" * 32
    settings.configure()

    def out_of_reach():
        raise jwt.PyJWKClientConnectionError("down")

    def verify(token):
        return {
            "expired": lambda: jwt.decode(jwt.encode({"exp": 1}, KEY), KEY, ["HS256"]),
            "garbled": lambda: jwt.decode(token, KEY, ["HS256"]),
            "itsdangerous": lambda: itsdangerous.Signer(KEY).unsign(token),
            "django": lambda: signing.Signer(key=KEY).unsign(token),
            "down": out_of_reach,
            "scp": lambda: {"sub": "clerk", "scp": ["read"]},
        }[token]()
"""


@pytest.fixture
def start(stack, tmp_path):
    path = write(tmp_path / "own.py", SOURCE)
    flags = ["--verify-token", "own:verify"]
    return lambda *more: stack.enter_context(Site.serve(path, *flags, *more, cwd=tmp_path))


def test_a_librarys_refusal_is_401_and_a_crash_is_500(start):
    site = start("--required-scope", "read")
    expected = dict.fromkeys(["expired", "garbled", "itsdangerous", "django"], 401)
    expected.update(down=500, crash=500, scp=200)
    assert {
        t: Browser(site, STATELESS, t).post("server/discover").status for t in expected
    } == expected


def test_a_401_points_at_metadata_that_is_served_when_a_proxy_changes_the_path(start):
    public = "https://x.example/api/mcp"
    site = start("--resource-url", public, "--authorization-server", "https://id.example")
    challenge = Browser(site).post("ping").headers["WWW-Authenticate"]
    path = urlsplit(re.search('resource_metadata="(.*?)"', challenge)[1]).path
    for passed_on in (path, path.removeprefix("/api"), f"{METADATA}/api/mcp"):
        assert Browser(site).http("GET", path=passed_on).json()["resource"] == public


def test_with_no_issuer_there_is_no_metadata_and_the_operator_is_told(start):
    site = start()
    assert Browser(site).post("ping").headers["WWW-Authenticate"] == 'Bearer realm="mcp"'
    assert Browser(site).http("GET", path=f"{METADATA}/mcp").status == 404
    assert "Give authorization_servers" in site.stderr
