import json

import pytest

from tests.support import ERAS
from tests.support.wire import text


def journal(wire, at_least=0):
    return json.loads(text(wire.call("entries", at_least=at_least)))


@pytest.mark.parametrize("version", ERAS)
@pytest.mark.parametrize("tool", ["nap", "nap_on_thread"])
def test_a_cancelled_call_stops_in_its_sleep_and_gets_no_answer(kitchen, tool, version):
    wire = kitchen(version=version)
    wire.cancel(wire.begin(tool))
    assert journal(wire, 1) == ["woke"]
    assert wire.finish() == []


def test_a_wait_that_is_no_safe_point_is_left_alone(wire):
    wire.cancel(wire.begin("hold"))
    assert journal(wire) == []
    wire.call("open_gate")
    assert journal(wire, 2) == ["passed", "left"]
    assert wire.finish() == []


def test_interrupt_stops_any_wait(wire):
    wire.cancel(wire.begin("hold_interruptibly"))
    assert journal(wire, 1) == ["left"]


def test_a_spinning_tool_sees_its_cancellation(wire):
    wire.cancel(wire.begin("spin", checking=True))
    assert journal(wire, 1) == ["stopped"]
    assert wire.finish() == []


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_shield_holds_it_off_and_except_exception_does_not_swallow_it(serve, interrupt):
    wire = serve(f"""
        import time

        @server.tool(interrupt={interrupt})
        def careful(ctx: Context):
            try:
                with ctx.shield():
                    ctx.log("info", "started")
                    while not ctx.cancelled:
                        time.sleep(0.01)
                    time.sleep(0.01)
                    ctx.progress(1)
                    print("committed")
                print("went on")
            except Exception:
                print("swallowed")
            finally:
                print("finally")
    """)
    wire.cancel(wire.begin("careful"))
    assert wire.finish() == []
    assert wire.stderr.split() == ["committed", "finally"]


def test_a_nested_client_call_is_a_safe_point_and_passes_the_cancellation_on(serve):
    wire = serve("""
        import time
        def inner(): return Server("inner")
        nested = {"server": inner()}

        @nested["server"].tool
        def wait():
            try:
                server.log("info", "started")
                time.sleep(600)
            finally:
                server.log("info", "inner stopped")

        client = Client.in_process(nested["server"])
        server.tool(lambda: client.call_tool("wait").text, name="outer")
    """)
    wire.cancel(wire.begin("outer"))
    assert wire.incoming("notifications/message")["params"]["data"] == "inner stopped"


def test_cancelling_an_unknown_or_finished_id_does_nothing(wire):
    for id in (wire.call("add", a=1)["id"], "unknown", None, [], True):
        wire.cancel(id)
    assert wire.finish() == []
    assert wire.stderr == ""


@pytest.mark.parametrize("flags", [[], ["--no-patch"]])
@pytest.mark.parametrize("tool", ["nap_briefly", "spin_briefly"])
def test_a_tool_past_its_timeout_answers_though_it_has_not_stopped(kitchen, tool, flags):
    result = kitchen(*flags).call(tool)["result"]
    assert result["isError"]
    assert result["content"][0]["text"].startswith("Timed out after 0.2 s. The call may still")
