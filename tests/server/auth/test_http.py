import re
import urllib.request

import pytest

from mcpgreen import Client
from mcpgreen.server.auth.principal import identity_of
from tests.support import ERAS, STATELESS
from tests.support.web import Browser, Site
from tests.support.wire import code, text

EACH_ERA = pytest.mark.parametrize("version", ERAS)


@pytest.fixture(scope="module")
def site():
    with Site.gunicorn("restaurant:guarded", "gevent") as site:
        yield site


def metadata_of(response):
    pointer = re.search(r'resource_metadata="(.*?)"', response.headers["WWW-Authenticate"])[1]
    return re.sub("^http://[^/]*", "", pointer)


@pytest.mark.parametrize(
    ("token", "status", "error"),
    [
        (None, 401, None),
        ("nobody", 401, "invalid_token"),
        ("stranger", 401, "invalid_token"),
        ("chef:eat", 403, "insufficient_scope"),
    ],
)
def test_a_refusal_points_at_the_metadata(site, token, status, error):
    browser = Browser(site, STATELESS, token)
    response = browser.post("tools/list")
    assert response.status == status
    assert re.findall('error="(.*?)"', response.headers["WWW-Authenticate"]) == [error] * bool(
        error
    )
    assert browser.http("GET", path=metadata_of(response)).json() == {
        "resource": site.url,
        "authorization_servers": ["https://login.example.com"],
        "scopes_supported": ["cook"],
        "bearer_methods_supported": ["header"],
    }


def test_a_verifier_that_fails_shows_no_token(site):
    response = Browser(site, STATELESS, "bug:hunter2").post("tools/list")
    assert response.status == 500
    assert "KeyError" in site.stderr
    assert "hunter2" not in site.stderr + response.body.decode()


def test_allowed_hosts_and_origins(site):
    browser, page = Browser(site, STATELESS, "chef"), {"Origin": "https://app.example.com"}
    response = browser.post("tools/list", {"Host": "MCP.example.com:443", **page})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (
        200,
        page["Origin"],
    )
    assert Browser(site).http("OPTIONS", headers=page).status == 204
    local_page = {"Host": "mcp.example.com", "Origin": "http://localhost"}
    assert browser.post("tools/list", local_page).status == 403


@EACH_ERA
def test_a_tool_hidden_from_a_caller_cannot_be_called_by_them(site, version):
    for name, sees_it in (("chef", True), ("guest", False)):
        browser = Browser(site, version, name).open()
        assert text(browser.call("principal").json()) == name
        listed = [tool["name"] for tool in browser.post("tools/list").json()["result"]["tools"]]
        assert ("safe" in listed) == ("result" in browser.call("safe").json()) == sees_it


def test_a_session_is_bound_to_its_principal_and_not_to_one_token(site):
    session = {"Mcp-Session-Id": Browser(site, token="chef").open().headers["Mcp-Session-Id"]}
    guest = Browser(site, token="guest")
    assert guest.post("ping", session).status == 404
    assert [guest.http(method, headers=session).status for method in ("GET", "DELETE")] == [
        404,
        404,
    ]
    assert Browser(site, token="chef:cook,eat").post("ping", session).status == 200


@pytest.mark.parametrize("tool", ["order", "order_replayed"])
def test_a_request_state_is_bound_to_its_principal(site, tool):
    chef, guest = (Browser(site, STATELESS, name) for name in ("chef", "guest"))
    asked = chef.call(tool).json()["result"]
    answers = dict.fromkeys(asked["inputRequests"], {"action": "decline"})  # noqa: RUF024
    retry = {"name": tool, "requestState": asked["requestState"], "inputResponses": answers}
    assert code(guest.post("tools/call", **retry).json()) == -32602
    assert text(chef.post("tools/call", **retry).json()) == "decline"


def test_one_caller_does_not_hear_anothers_notifications(site):
    chef, guest = (Browser(site, token=name).open() for name in ("chef", "guest"))
    chefs, guests = chef.http("GET"), guest.http("GET")
    assert "result" in chef.post("resources/subscribe", uri="note://safe").json()
    assert code(guest.post("resources/subscribe", uri="note://safe").json()) == -32002
    chef.call("chatter").json()
    chef.call("touch", uri="note://safe")
    chef.call("whisper", to="chef")
    assert guests.event()["params"]["data"] == "for all"
    heard = [chefs.event()["params"] for _ in range(3)]
    assert [each.get("uri") or each["data"] for each in heard] == [
        "note://safe",
        "for chef",
        "for all",
    ]
    wanted = {"resourceSubscriptions": ["note://safe", "note://today"]}
    stream = Browser(site, STATELESS, "guest").post("subscriptions/listen", notifications=wanted)
    assert stream.event()["params"]["notifications"] == {"resourceSubscriptions": ["note://today"]}
    for each in (chefs, guests, stream):
        each.close()


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_mounted_in_an_application(stack, framework):
    site = stack.enter_context(Site.gunicorn(f"restaurant:in_{framework}()", "gthread"))
    with urllib.request.urlopen(site.root) as home:
        assert home.read() == b"home"
    browser = Browser(site, STATELESS, path="/api/mcp")
    document = browser.http("GET", path=metadata_of(browser.post("tools/list"))).json()
    with Client.http(document["resource"], auth="chef", headers={"X-Agent": "me"}) as client:
        assert client.call_tool("whoami").structured_content["agent"] == "me"


def test_tokens_from_the_command_line(stack):
    flags = ["--verify-token", "restaurant:verify", "--required-scope", "eat"]
    site = stack.enter_context(Site.serve("restaurant.py", *flags))
    statuses = [Browser(site, STATELESS, t).post("tools/list").status for t in ("chef", "chef:eat")]
    assert statuses == [403, 200]


def test_principals_that_only_share_a_number_are_not_the_same():
    staff, customer = (type(name, (), {"pk": 1})() for name in ("Staff", "Customer"))
    issued = [{"sub": "1", "iss": issuer} for issuer in "ab"]
    assert len(set(map(identity_of, [staff, customer, "1", *issued]))) == 5
    assert identity_of({"id": 1, "tenant": "a"}) is None
