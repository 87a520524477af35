"""With no verifier, only what began on this machine is served."""

import pytest

from mcpgreen import ConfigError
from tests.support import KITCHEN, SERVE, STATELESS, run
from tests.support.proxies import haproxy
from tests.support.web import Browser, Site


@pytest.fixture(scope="module")
def site():
    with Site.serve(KITCHEN) as site:
        yield site


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "X-Real-IP", "Via"])
def test_a_request_that_a_proxy_has_marked_is_refused(site, header):
    browser = Browser(site, STATELESS)
    assert browser.post("tools/list").status == 200
    response = browser.post("tools/list", {header: "127.0.0.1"})
    assert (response.status, b"allow_unauthenticated" in response.body) == (403, True)


def test_a_real_proxy_needs_allow_unauthenticated(site, stack):
    allowing = stack.enter_context(Site.serve(KITCHEN, "--allow-unauthenticated"))
    for behind, status in ((site, 403), (allowing, 200)):
        with haproxy("option forwardfor", f"server one 127.0.0.1:{behind.port}") as port:
            browser = Browser(behind, STATELESS)
            browser._port = port
            assert browser.post("tools/list").status == status


def test_a_public_allowed_host_stops_the_start():
    done = run(*SERVE, KITCHEN, "--http", "0", "--allowed-host", "mcp.example.com")
    assert done.returncode == 2
    assert "mcp.example.com is beyond loopback" in done.stderr
    assert "--allow-unauthenticated" in done.stderr


@pytest.mark.parametrize("options", [{"allowed_hosts": ["*"]}, {"allowed_origins": ["*"]}], ids=str)
def test_so_does_a_wildcard(server, options):
    with pytest.raises(ConfigError, match="no token is verified"):
        server.wsgi_app(**options)
    server.wsgi_app(**options, allow_unauthenticated=True).close()
    server.wsgi_app(allowed_hosts=["shop.localhost:8000"]).close()
