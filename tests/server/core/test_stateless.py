import pytest

from tests.support import HANDSHAKE, STATELESS, VERSIONS
from tests.support.wire import code, hello, stateless_meta, text

VERSION = "io.modelcontextprotocol/protocolVersion"


def test_discovery_and_the_fields_of_each_result(kitchen):
    wire = kitchen("--cache-ttl", "1.5", "--cache-scope", "public", version=STATELESS)
    assert wire.greeting["supportedVersions"] == VERSIONS[::-1]
    for method, params in [("tools/list", {}), ("resources/read", {"uri": "note://today"})]:
        result = wire.ask(method, **params)["result"]
        assert (result["resultType"], result["ttlMs"], result["cacheScope"]) == (
            "complete",
            1500,
            "public",
        )
        assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "kitchen"


def test_the_errors_of_the_revision(kitchen):
    wire = kitchen(version=STATELESS)
    error = wire.ask("tools/list", _meta={VERSION: "2099-01-01"})["error"]
    assert error["code"] == -32022
    assert error["data"] == {"supported": VERSIONS[::-1], "requested": "2099-01-01"}
    lacking = {"io.modelcontextprotocol/clientCapabilities": None}
    assert code(wire.ask("tools/list", _meta=lacking)) == -32602
    for removed in ("initialize", "ping", "logging/setLevel", "resources/subscribe"):
        assert code(wire.ask(removed)) == -32601


def test_a_stateless_request_needs_no_opening(kitchen):
    assert text(kitchen(version=STATELESS, opened=False).call("add", a=2)) == "2"


def test_a_server_limited_to_the_handshake_does_not_know_discover(kitchen):
    wire = kitchen("--protocol-versions", HANDSHAKE, opened=False)
    assert code(wire.ask("server/discover", _meta=stateless_meta())) == -32601
    assert text(wire.open().call("add", a=2)) == "2"


def test_a_stateless_only_server_tells_an_old_client_what_it_speaks(kitchen):
    error = kitchen("--protocol-versions", STATELESS, opened=False).ask("initialize", **hello())
    assert STATELESS in error["error"]["message"]


@pytest.mark.parametrize("chosen", [HANDSHAKE, STATELESS])
def test_a_client_that_sent_both_openings_may_go_on_with_either(kitchen, chosen):
    wire = kitchen("--handshake-timeout", "1", opened=False)
    wire.ask("server/discover", _meta=stateless_meta())
    wire.ask("initialize", **hello())
    meta = stateless_meta() if chosen == STATELESS else {}
    if chosen == HANDSHAKE:
        wire.notify("notifications/initialized")
    assert (
        text(wire.ask("tools/call", name="nap", arguments={"seconds": 1.2}, _meta=meta)) == "rested"
    )
