import pytest

from tests.support import HANDSHAKE, PATIENCE, VERSIONS
from tests.support.wire import code, hello, text


def not_allowed(wire, method, **params):
    error = wire.ask(method, **params).get("error", {})
    return (error.get("code"), error.get("message")) == (
        -32600,
        f"Method [{method}] is not allowed.",
    )


def test_each_state_accepts_its_own_methods(kitchen):
    wire = kitchen(opened=False)
    wire.notify("notifications/initialized")
    assert all(not_allowed(wire, method) for method in ("ping", "tools/list", "logging/setLevel"))
    assert code(wire.ask("no/such")) == -32601

    for _ in range(2):
        assert "result" in wire.ask("initialize", **hello())
    wire.ping()
    assert wire.ask("logging/setLevel", level="error")["result"] == {}
    assert not_allowed(wire, "tools/list")
    assert code(wire.ask("no/such")) == -32601

    wire.notify("notifications/initialized")
    assert "result" in wire.ask("tools/list")
    assert not_allowed(wire, "initialize", **hello())
    assert code(wire.ask("no/such")) == -32601


def test_a_supported_version_is_echoed_and_any_other_gets_the_latest(kitchen):
    wire = kitchen(opened=False)
    for asked in [*VERSIONS, "1999-01-01", ""]:
        agreed = wire.ask("initialize", **hello(asked))["result"]["protocolVersion"]
        assert agreed == (asked if asked in VERSIONS[:4] else HANDSHAKE)
    assert code(wire.ask("initialize")) == -32602


def test_an_unfinished_handshake_times_out(kitchen):
    wire = kitchen("--handshake-timeout", "0.1", opened=False)
    wire.ask("initialize", **hello())
    assert wire.process.wait(PATIENCE) == 0
    assert "notifications/initialized" in wire.stderr


@pytest.mark.parametrize("finishes_handshake", [True, False])
def test_a_client_that_misses_pings_is_given_up_on(kitchen, finishes_handshake):
    wire = kitchen("--ping-interval", "0.2", opened=finishes_handshake)
    if not finishes_handshake:
        wire.ask("initialize", **hello())
    assert wire.process.wait(PATIENCE) == 0
    assert [message["method"] for message in wire.finish()] == ["ping"] * 3
    assert "did not answer 3 pings" in wire.stderr
    assert "--ping-interval 0" in wire.stderr


def test_an_idle_server_does_not_ping(serve):
    source = """
        import gevent, sys
        gevent.spawn_later(0.5, print, "waited", file=sys.stderr)
    """
    wire = serve(source, "--ping-interval", "0.02", opened=False)
    wire.wait_for_stderr("waited")
    assert wire.finish() == []


def test_any_frame_is_proof_of_life(kitchen):
    wire = kitchen("--ping-interval", "0.2")
    for _ in range(6):
        wire.incoming("ping")
        wire.notify("notifications/roots/list_changed")
    assert text(wire.call("add", a=1)) == "1"


def test_misses_do_not_count_while_a_call_runs(kitchen):
    wire = kitchen("--ping-interval", "0.1")
    id = wire.begin("hold")
    for _ in range(8):
        wire.incoming("ping")
    wire.call("open_gate")
    assert text(wire.reply(id)) == "passed"


def test_on_notification_runs_off_the_reader(serve):
    wire = serve("""
        import time
        @server.on_notification("test/poke")
        def poked(params):
            time.sleep(0.01)
            server.log("info", 1 / params["n"])
    """)
    wire.notify("test/poke", n=0)
    wire.notify("test/poke", n=2)
    assert wire.incoming("notifications/message")["params"]["data"] == 0.5
    wire.wait_for_stderr("ZeroDivisionError")
