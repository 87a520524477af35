import datetime
import json
import pickle
import queue
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest

import mcpgreen
from mcpgreen import (
    Client,
    ConnectionFailed,
    ElicitAnswer,
    RequestCancelled,
    RequestTimeout,
    Server,
    Settings,
    Tool,
)
from tests.support import (
    ERAS,
    HANDSHAKE,
    KITCHEN,
    PATIENCE,
    SERVE,
    STATELESS,
    eventually,
    run_python,
)
from tests.support.wire import CheckedPipes


def journal(client, at_least):
    return json.loads(client.call_tool("entries", {"at_least": at_least}).text)


@pytest.mark.parametrize("version", ERAS)
def test_a_slow_call_times_out_and_is_cancelled(connect, version):
    client = connect(version=version)
    with pytest.raises(RequestTimeout, match=r"nap within 0\.5 s") as caught:
        client.call_tool("nap", timeout=0.5)
    assert isinstance(caught.value, TimeoutError)
    assert journal(client, 1) == ["woke"]


def test_progress_restarts_the_clock_up_to_a_ceiling(connect):
    steps = {"steps": list(range(1, 31)), "pause": 0.05}
    assert connect().call_tool("count", steps, timeout=1).text == "counted"
    with pytest.raises(RequestTimeout, match="max_timeout"):
        connect(max_timeout=1.1).call_tool("count", steps, timeout=1)


@pytest.mark.parametrize("version", ERAS)
def test_the_clock_stands_while_a_person_answers(connect, version):
    def ponder(request):
        client.call_tool("nap", {"seconds": 1})
        return ElicitAnswer.decline()

    client = connect(version=version, on_elicit=ponder)
    assert client.call_tool("order", timeout=0.7).text == "decline"


@pytest.mark.parametrize(
    ("patched", "interruption"),
    [(False, "KeyboardInterrupt"), (True, "KeyboardInterrupt"), (True, "gevent.Timeout")],
)
def test_an_interruption_cancels_the_call_and_leaves_the_client_usable(patched, interruption):
    program = f"""
        import gevent, os, signal
        from mcpgreen import Client
        signal.signal(signal.SIGINT, signal.default_int_handler)
        press = lambda message: os.kill(os.getpid(), signal.SIGINT)
        by_key = {interruption} is KeyboardInterrupt
        with Client.stdio(*KITCHEN, on_log=press if by_key else None) as client:
            try:
                if not by_key:
                    gevent.Timeout(0.3).start()
                client.call_tool("nap")
            except {interruption}:
                print(client.call_tool("entries", {{"at_least": 1}}).text)
    """
    assert run_python(program, patched=patched).stdout == '["woke"]\n'


@pytest.mark.parametrize("patched", [False, True])
def test_pings_are_answered_while_the_program_is_idle(patched):
    program = """
        import time
        from mcpgreen import Client
        command, args = KITCHEN
        options = {"protocol_versions": ["2025-11-25"], "reconnect": False}
        with Client.stdio(command, [*args, "--ping-interval", "0.15"], **options) as client:
            time.sleep(1.2)
            print(client.call_tool("add", {"a": 1}).text)
    """
    assert run_python(program, patched=patched).stdout == "1\n"


def test_submitted_calls(connect):
    client = connect()
    held, doomed = client.submit_tool("hold"), client.submit_tool("nap")
    with pytest.raises(RequestTimeout, match="still running"):
        held.result(0.01)
    assert not held.done()
    assert doomed.cancel()
    with pytest.raises(RequestCancelled):
        doomed.result()
    client.call_tool("open_gate")
    assert held.result().text == held.result().text == "passed"
    assert held.done()
    assert not held.cancel()
    unwatched = client.submit_tool("nap", timeout=0.1)
    eventually(unwatched.done)
    with pytest.raises(RequestTimeout):
        unwatched.result()
    cut_short = client.submit_tool("nap", {"seconds": 0.2})
    client.close()
    with pytest.raises(ConnectionFailed, match="closed"):
        cut_short.result()


def test_the_oldest_unread_progress_is_dropped():
    server = Server("inline", settings=Settings(progress_interval=0))

    @server.tool
    def count(ctx: mcpgreen.Context):
        for done in range(1, 1501):
            ctx.progress(done)
        return "counted"

    reports = []
    with Client.in_process(server, inline=True) as client:
        result = client.call_tool("count", on_progress=lambda done, *_: reports.append(done))
    assert (result.text, reports) == ("counted", list(range(501, 1501)))


def test_on_progress_runs_in_the_caller_and_may_raise(connect, caplog):
    threads = []

    def note(done, total, message):
        threads.append(threading.get_ident())
        raise ValueError("careless")

    assert connect().call_tool("count", {"steps": [1, 2]}, on_progress=note).text == "counted"
    assert threads == [threading.get_ident()] * 2
    assert "careless" in caplog.text


@pytest.mark.parametrize("version", ERAS)
def test_a_callback_may_call_the_client(connect, version):
    seen = queue.Queue()
    client = connect(
        version=version, on_list_changed=lambda kind: seen.put(client.tools()[-1].name)
    )
    client.call_tool("grow", {"names": ["fresh"]})
    assert seen.get(timeout=PATIENCE) == "fresh"


@dataclass
class Line:
    day: datetime.date
    price: Decimal


def test_arguments_may_hold_what_a_tool_may_return_and_in_process_still_encodes(server, connect):
    given = Line(datetime.date(2026, 1, 2), Decimal("1.10"))
    received = []

    @server.tool
    def take(typed: Line, untyped):
        received.extend([typed, untyped])

    client = connect(server)
    client.call_tool("take", {"typed": given, "untyped": given})
    assert received == [given, {"day": "2026-01-02", "price": "1.10"}]
    assert received[0] is not given
    with pytest.raises(TypeError, match="type object"):
        client.call_tool("take", {"typed": object()})


@pytest.mark.parametrize(
    ("version", "ttl", "fetches"), [(HANDSHAKE, 0, 1), (STATELESS, 600, 1), (STATELESS, 0, 3)]
)
def test_lists_are_cached_until_a_change_or_for_their_ttl(connect, version, ttl, fetches):
    server, asked = Server("cached", settings=Settings(cache_ttl=ttl)), []
    server.tools.provider(lambda ctx: asked.append(1))
    server.tool(lambda: server.tools.add(Tool.from_function(len, name="new")), name="grow")
    client = connect(server, version)
    assert [len(client.tools()) for _ in range(3)] == [1, 1, 1]
    assert len(asked) == fetches
    client.call_tool("grow")
    assert len(client.tools()) == 2
    client.tools(refresh=True)
    assert len(asked) == fetches + 2


def test_a_resource_is_cached_for_its_ttl_or_until_updated(server, connect):
    reads, updated = [], threading.Event()
    server.resource("a://{x}", cache_ttl=600)(lambda x: reads.append(x) or len(reads))
    server.resource("b://brief", cache_ttl=0.05)(lambda: reads.append("b") or len(reads))
    client = connect(server, STATELESS)
    client.subscribe("a://1", lambda uri: updated.set())
    assert [client.read_resource(f"a://{x}").text for x in (1, 1, 2)] == ["1", "1", "2"]
    server.resource_updated("a://1")
    assert updated.wait(PATIENCE)
    assert client.read_resource("a://1").text == "3"
    eventually(lambda: client.read_resource("b://brief").text == "5")


def test_trace_context_is_passed_on_by_a_nested_call(server, connect):
    inner = connect()
    server.tool(lambda: inner.call_tool("whoami").structured_content["trace"], name="outer")
    trace = {"traceparent": "00-ab-cd-01", "tracestate": "a=b", "baggage": "c=d"}
    result = connect(server).call_tool("outer", meta={**trace, "example.com/private": 1})
    assert result.structured_content == trace


def test_a_custom_transport_reconnects():
    with Client(CheckedPipes([*SERVE, KITCHEN], STATELESS)) as client:
        with pytest.raises(ConnectionFailed, match="closed the connection"):
            client.call_tool("fail", {"kind": "die"})
        assert client.request("tools/call", {"name": "add", "arguments": {"a": 1}})["content"]
    with pytest.raises(TypeError, match=r"Client\.stdio"):
        Client("npx")


@pytest.mark.parametrize(
    "error",
    [
        mcpgreen.RpcError(1, "m", {"a": 1}),
        mcpgreen.ResourceNotFound("a://b"),
        mcpgreen.UrlElicitationRequired("m", "https://example.com"),
        mcpgreen.ConnectionFailed("m", 3, "tail"),
        mcpgreen.RequestTimeout("m"),
        mcpgreen.CapabilityError("m", {"roots": {}}),
    ],
)
def test_errors_cross_process_boundaries(error):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, mcpgreen.MCPError)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_an_interruption_at_any_moment_never_sends_a_call_twice():
    program = """
        import collections, random, signal, sys
        from mcpgreen import Client
        from tests.support import SERVERS
        client, moments = Client.stdio(sys.executable, [SERVERS / "odd.py"]), random.Random(1)
        client.connect()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 1e-4))
                client.call_tool("say", {"lines": []})
            except KeyboardInterrupt:
                pass
        heard = client.call_tool("heard").structured_content["heard"]
        print(max(collections.Counter(m["id"] for m in heard if "id" in m).values()))
    """
    assert run_python(program).stdout == "1\n"


def test_an_answer_that_lies_unread_is_no_timeout():
    program = """
        from gevent import monkey
        from mcpgreen import Client
        client = Client.stdio(*KITCHEN)
        client.call_tool("add", {"a": 1})
        call = client.submit_tool("add", {"a": 1}, timeout=0.5)
        monkey.get_original("time", "sleep")(1)
        print(call.result().text)
    """
    assert run_python(program, patched=True).stdout == "1\n"


def test_a_callback_cannot_reopen_a_closed_client(connect):
    closed, outcomes = threading.Event(), queue.Queue()

    def refresh(kind):
        closed.wait(PATIENCE)
        with pytest.raises(ConnectionFailed, match="closed"):
            client.tools()
        outcomes.put(client.status)

    client = connect(on_list_changed=refresh)
    client.call_tool("grow", {"names": ["fresh"]})
    client.close()
    closed.set()
    assert outcomes.get(timeout=PATIENCE) is mcpgreen.Status.NOT_CONNECTED


def test_an_unclosed_in_process_client_is_cleaned_up_at_exit():
    program = """
        from mcpgreen import Client, Server
        server = Server("left open")

        @server.lifespan
        def lifespan():
            yield
            print("cleaned up")

        client = Client.in_process(server)
        client.connect()
    """
    assert run_python(program).stdout == "cleaned up\n"
