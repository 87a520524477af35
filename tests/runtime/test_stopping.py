"""A server stops when it is told to, whatever its tools do."""

import signal
import socket
import textwrap
import time

import psutil
import pytest

from mcpgreen import Client
from tests.support import PATIENCE, eventually, is_gone, write
from tests.support.web import Site

TOOLS = """
    import concurrent.futures, os, re, sys, threading

    def spin():
        print("begun", file=sys.stderr)
        while True: pass

    def stubborn():
        while True:
            try:
                spin()
            except BaseException:
                pass

    def backtrack():
        print("begun", file=sys.stderr)
        re.match("(a+)+$", "a" * 99 + "b")

    def add_up():
        print("begun", file=sys.stderr)
        sum(range(10**15))

    def leave_a_thread():
        threading.Timer(0.05, spin).start()

    def leave_an_executor():
        concurrent.futures.ThreadPoolExecutor(1).submit(spin)

    for fn in (spin, stubborn, backtrack, leave_a_thread, leave_an_executor):
        server.tool(fn)
        server.tool(fn, name=f"{fn.__name__}_on_thread", thread=True)

    server.tool(add_up, process=True)

    @server.lifespan
    def lifespan():
        yield
        print("cleaned up", file=sys.stderr)

    POOL = concurrent.futures.ProcessPoolExecutor(1)

    def use_a_pool():
        return POOL.submit(os.getpid).result()

    server.tool(use_a_pool)
    server.tool(use_a_pool, name="use_a_pool_on_thread", thread=True)
"""
QUICKLY = ["--drain-timeout", "0.3"]


@pytest.fixture
def site(stack, tmp_path):
    source = f"from mcpgreen import *\nserver = Server('test')\n{textwrap.dedent(TOOLS)}"
    return stack.enter_context(Site.serve(write(tmp_path / "app.py", source), *QUICKLY))


@pytest.mark.parametrize(
    ("tool", "flags"),
    [
        ("spin", []),
        ("spin", ["--no-patch"]),
        ("spin_on_thread", []),
        ("stubborn", []),
        ("backtrack", []),
        ("leave_a_thread", []),
        ("leave_a_thread", ["--no-patch"]),
        ("leave_a_thread_on_thread", []),
        ("leave_an_executor", []),
        ("leave_an_executor_on_thread", []),
    ],
    ids=str,
)
def test_end_of_input_and_sigterm_stop_it_and_name_the_tool(serve, tool, flags):
    wire = serve(TOOLS, *flags)
    wire.start(tool)
    wire.wait_for_stderr("begun")
    wire.process.stdin.close()
    wire.process.send_signal(signal.SIGTERM)
    assert wire.process.wait(PATIENCE) == 0
    assert wire.stderr.count("cleaned up") == 1
    assert tool in wire.stderr


def tool_that_spins_in(loop):
    return f"""
import itertools, sys

@server.tool
def spin(busy: bool = True):
    print("begun", file=sys.stderr)
    try:
{textwrap.indent(loop, " " * 8)}
    finally:
        print("unwound", file=sys.stderr)
"""


@pytest.mark.parametrize(
    "loop",
    [
        "while True: turn = 1",
        "while busy: turn = 1",
        "for turn in itertools.count():\n    if not busy: turn = 1",
        "[turn for turn in itertools.count() if not busy]",
        "while True:\n    try: abs(1)\n    finally: turn = 1",
    ],
    ids=["endless", "while", "for-if", "comprehension", "inner-try"],
)
@pytest.mark.parametrize("by_signal", [False, True], ids=["end-of-input", "sigterm"])
def test_an_interrupted_loop_runs_the_finally_around_it(serve, loop, by_signal):
    wire = serve(tool_that_spins_in(loop), *QUICKLY)
    wire.start("spin")
    wire.wait_for_stderr("begun")
    if by_signal:
        wire.process.terminate()
    wire.finish()
    assert "unwound" in wire.stderr


def test_a_tool_is_interrupted_though_the_server_was_paused_past_the_time_for_that(serve):
    wire = serve(tool_that_spins_in("while True: pass"), *QUICKLY)
    id = wire.start("spin")
    wire.wait_for_stderr("begun")
    wire.process.terminate()
    # The call is answered as the escalation begins.
    assert "shutting down" in wire.reply(id)["error"]["message"]
    wire.process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)
    wire.process.send_signal(signal.SIGCONT)
    wire.finish()
    assert "unwound" in wire.stderr


def test_a_tool_is_interrupted_inside_a_debugger_too(serve):
    source = """
        import itertools, sys

        def debugger(*event):
            print("begun", file=sys.stderr)
            for turn in itertools.count():
                pass

        @server.tool
        def debugged():
            try:
                sys.settrace(debugger)
                (lambda: None)()
            finally:
                print("unwound", file=sys.stderr)
    """
    wire = serve(source, *QUICKLY)
    wire.start("debugged")
    wire.wait_for_stderr("begun")
    wire.finish()
    assert "unwound" in wire.stderr


def test_c_code_that_never_checks_for_signals_is_stopped_in_a_worker(serve):
    wire = serve(TOOLS)
    wire.start("add_up")
    wire.wait_for_stderr("begun")
    workers = psutil.Process(wire.process.pid).children()
    wire.process.terminate()
    assert wire.process.wait(PATIENCE) == 0
    eventually(lambda: all(is_gone(worker.pid) for worker in workers))


@pytest.mark.parametrize("tool", ["spin", "leave_a_thread", "leave_a_thread_on_thread"])
def test_end_of_input_alone_stops_it(serve, tool):
    wire = serve(TOOLS, *QUICKLY)
    wire.start(tool)
    wire.wait_for_stderr("begun")
    wire.finish()
    assert "cleaned up" in wire.stderr
    assert tool in wire.stderr


@pytest.mark.parametrize(
    ("tool", "number"),
    [
        ("spin", signal.SIGTERM),
        ("spin", signal.SIGINT),
        ("spin_on_thread", signal.SIGTERM),
        ("stubborn", signal.SIGTERM),
        ("backtrack", signal.SIGINT),
        ("leave_a_thread", signal.SIGTERM),
    ],
)
def test_a_signal_stops_an_http_server(site, stack, tool, number):
    stack.enter_context(Client.http(site.url)).submit_tool(tool)
    eventually(lambda: "begun" in site.stderr)
    site.process.send_signal(number)
    assert site.process.wait(PATIENCE) == 0
    assert "cleaned up" in site.stderr
    assert tool in site.stderr


@pytest.mark.parametrize("tool", ["use_a_pool", "use_a_pool_on_thread"])
def test_the_children_of_a_pool_hold_none_of_our_sockets(site, tool):
    with Client.http(site.url, timeout=PATIENCE) as client:
        pid = int(client.call_tool(tool).text)
        assert psutil.Process(pid).net_connections("tcp") == []
        assert int(client.call_tool(tool).text) == pid
    site.process.terminate()
    assert site.process.wait(PATIENCE) == 0
    eventually(lambda: is_gone(pid))
    socket.create_server(("127.0.0.1", site.port)).close()
