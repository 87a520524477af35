"""What a tool does to the whole process does not outlast it, or harm the server."""

import sys

import psutil
import pytest

from tests.support import PATIENCE, eventually, is_gone
from tests.support.wire import text

TOOLS = """
    import gevent.event, gevent.queue, gevent.subprocess
    import os, signal, subprocess, sys, threading, time

    @server.around
    def transaction():
        try:
            yield
        finally:
            print("left by", os.getpid(), file=sys.stderr)

    def fork():
        if (pid := os.fork()) == 0:
            sys.exit(7)
        assert os.WEXITSTATUS(os.waitpid(pid, 0)[1]) == 7
        return pid

    def forget_an_alarm():
        signal.setitimer(signal.ITIMER_REAL, 0.1)

    @server.tool
    def handle_alarms():
        signal.signal(signal.SIGALRM, lambda *_: print("rang", file=sys.stderr))

    @server.tool
    def outlast():
        time.sleep(0.2)
        return "alive"

    @server.tool
    def ignore_sigterm():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return signal.getsignal(signal.SIGTERM) is signal.SIG_IGN

    @server.tool
    def handle_a_signal_in_asyncio():
        import asyncio
        loop = asyncio.new_event_loop()
        loop.add_signal_handler(signal.SIGUSR1, print)
        loop.close()
        return True

    def run_a_child():
        subprocess.run(["sh", "-c", "trap '' TERM; echo begun >&2; exec sleep 60"])

    @server.tool
    def use_gevent():
        items, child = gevent.queue.LifoQueue(), gevent.subprocess.Popen(["true"])
        threading.Timer(0.01, items.put, [1]).start()
        assert items.peek() == 1
        items.put(2)
        assert gevent.wait([child]) == [child]
        return [items.peek_nowait(), items.qsize(), child.returncode]

    @server.tool
    def leave_stdout_closed():
        with open(os.devnull, "w") as sys.stdout:
            pass

    @server.tool(capture_output=True)
    def say():
        print("said", flush=True)

    @server.tool
    def hog():
        turn = gevent.event.Event()
        threading.Thread(target=lambda: turn.wait() and compute(0.3), name="bystander").start()
        turn.set()
        compute(0.85)

    @server.tool
    def compute(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end: pass

    for fn in (fork, forget_an_alarm, run_a_child):
        server.tool(fn)
        server.tool(fn, name=f"{fn.__name__}_on_thread", thread=True)
"""
both_ways = pytest.mark.parametrize("way", ["", "_on_thread"])


@both_ways
def test_a_forked_child_leaves_no_hook(serve, way):
    wire = serve(TOOLS)
    child = int(text(wire.call(f"fork{way}")))
    wire.finish()
    assert f"left by {child}" not in wire.stderr


@both_ways
def test_an_alarm_ends_with_its_call(serve, way):
    wire = serve(TOOLS)
    for _ in ("with no handler", "with one"):
        wire.call(f"forget_an_alarm{way}")
        assert text(wire.call("outlast")) == "alive"
        wire.call("handle_alarms")
    assert "rang" not in wire.stderr


@pytest.mark.parametrize("tool", ["ignore_sigterm", "handle_a_signal_in_asyncio"])
def test_a_tool_cannot_turn_sigterm_off(serve, tool):
    wire = serve(TOOLS)
    assert text(wire.call(tool)) == "true"
    wire.process.terminate()
    assert wire.process.wait(PATIENCE) == 0


@both_ways
def test_the_child_of_a_running_call_ends_with_the_server(serve, way):
    wire = serve(TOOLS)
    wire.start(f"run_a_child{way}")
    wire.wait_for_stderr("begun")
    (child,) = psutil.Process(wire.process.pid).children()
    wire.process.terminate()
    assert wire.process.wait(PATIENCE) == 0
    eventually(lambda: is_gone(child.pid))


def test_gevents_own_queues_and_children_work(serve):
    assert text(serve(TOOLS).call("use_gevent")) == "[2,2,0]"


def test_capturing_survives_a_redirection_that_was_never_undone(serve):
    wire = serve(TOOLS)
    for _ in range(2):
        wire.call("leave_stdout_closed")
        assert text(wire.call("say")) == "said\n"


def test_a_thread_that_runs_as_a_stall_ends_is_not_blamed(serve):
    wire = serve(TOOLS)
    wire.call("hog")
    wire.finish()
    assert "bystander" not in wire.stderr


def test_a_call_that_does_not_yield_is_blamed(serve):
    wire = serve(TOOLS)
    wire.start("compute", seconds=60)
    wire.wait_for_stderr("tools/call compute has run for 1 s without yielding")
    wire.kill()


PROGRAM = """
import threading
from mcpgreen import Server, Settings

server = Server("poller", settings=Settings(drain_timeout=0.2))
server.tool(lambda: threading.Thread(target=threading.Event().wait).start(), name="start")
server.run()
raise ValueError
"""


def test_a_forced_exit_keeps_the_status_of_a_crash(spawn):
    wire = spawn(sys.executable, "-c", PROGRAM).open()
    wire.call("start")
    wire.process.stdin.close()
    assert wire.process.wait(PATIENCE) == 1
