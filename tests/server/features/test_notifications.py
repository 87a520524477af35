import pytest

from tests.support import ERAS, STATELESS
from tests.support.wire import code

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def progress(wire, steps, **meta):
    wire.others.clear()
    wire.ask("tools/call", name="count", arguments={"steps": steps}, _meta=meta)
    return [params["progress"] for params in wire.heard("notifications/progress")]


@pytest.mark.parametrize("version", ERAS)
def test_progress_needs_a_token_and_only_rises(kitchen, version):
    wire = kitchen("--progress-interval", "0", version=version)
    assert progress(wire, [1, 2]) == []
    assert progress(wire, [0, 2, 2, 1, 3], progressToken=0) == [0, 2, 3]
    last = {"progressToken": 0, "progress": 3, "total": 3, "message": "at 3"}
    assert wire.heard("notifications/progress")[-1] == last


def test_progress_is_thinned_and_the_last_value_is_never_dropped(kitchen):
    wire = kitchen("--progress-interval", "600")
    assert progress(wire, list(range(1, 500)), progressToken="t") == [1, 499]


def test_held_progress_goes_out_while_the_tool_is_quiet(serve):
    wire = serve("""
        import time
        @server.tool
        def slow(ctx: Context):
            ctx.progress(1), ctx.progress(2), time.sleep(600)
    """)
    wire.request("tools/call", name="slow", _meta={"progressToken": 1})
    assert [wire.incoming("notifications/progress")["params"]["progress"] for _ in "ab"] == [1, 2]


def levels(wire, **meta):
    wire.others.clear()
    wire.ask("tools/call", name="chatter", _meta=meta)
    return [params["level"] for params in wire.heard("notifications/message")]


def test_logs_are_filtered_by_the_level_of_the_session(kitchen):
    wire = kitchen()
    assert levels(wire) == ["info", "error"]
    wire.ask("logging/setLevel", level="debug")
    assert levels(wire) == ["debug", "info", "error"]
    assert code(wire.ask("logging/setLevel", level="loud")) == -32602
    assert levels(kitchen("--log-level", "error")) == ["error"]


def test_a_stateless_request_brings_its_own_level(kitchen):
    wire, key = kitchen(version=STATELESS), "io.modelcontextprotocol/logLevel"
    assert levels(wire, **{key: "error"}) == ["error"]
    assert levels(wire, **{key: None}) == []
    assert code(wire.ask("tools/list", _meta={key: "loud"})) == -32602


@pytest.mark.parametrize("kind", ["tool", "prompt", "resource"])
def test_a_burst_of_changes_makes_one_notification(wire, kind):
    wire.call("grow", names=[f"new{n}" for n in range(30)], kind=kind)
    assert [m["method"] for m in wire.finish()] == [f"notifications/{kind}s/list_changed"]


def test_a_change_from_any_thread_is_announced_but_only_if_advertised(serve):
    wire = serve("""
        from gevent import monkey
        server.capabilities["prompts"] = {}

        def change():
            server.prompt(lambda: "", name="unadvertised")
            server.resource("a://unadvertised")(lambda: "")
            del server.tools["later"]

        @server.tool
        def later():
            monkey.get_original("_thread", "start_new_thread")(change, ())
    """)
    assert wire.greeting["capabilities"].keys() == {"tools", "prompts", "logging"}
    wire.call("later")
    wire.incoming("notifications/tools/list_changed")
    assert wire.finish() == []


def test_updates_reach_subscribers_only(wire):
    wire.call("touch", uri="note://today")
    wire.ask("resources/subscribe", uri="note://today")
    wire.call("touch", uri="note://today")
    wire.call("touch", uri="note://logo")
    wire.ask("resources/unsubscribe", uri="note://today")
    wire.call("touch", uri="note://today")
    assert [message["params"] for message in wire.finish()] == [{"uri": "note://today"}]


def test_each_listen_hears_what_it_asked_for_until_it_ends(kitchen):
    wire = kitchen(version=STATELESS)
    filters = {"tools": {"toolsListChanged": True}, "note": {"resourceSubscriptions": ["note://a"]}}
    for id, wanted in filters.items():
        wire.request("subscriptions/listen", id=id, notifications=wanted)
        assert wire.read()["params"] == {"notifications": wanted, "_meta": {SUBSCRIPTION: id}}
    wire.call("grow", names=["a"])
    wire.call("grow", names=["a"], kind="prompt")
    wire.call("touch", uri="note://a")
    wire.cancel("note")
    wire.call("touch", uri="note://a")
    changed, updated, ended = wire.finish()
    assert changed["params"]["_meta"] == {SUBSCRIPTION: "tools"}
    assert updated["params"] == {"uri": "note://a", "_meta": {SUBSCRIPTION: "note"}}
    assert (ended["id"], ended["result"]["_meta"][SUBSCRIPTION]) == ("tools", "tools")
