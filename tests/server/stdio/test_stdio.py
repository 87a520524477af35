import json
import os
import re
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from mcpgreen.rpc import pipes
from tests.support import ERAS, KITCHEN, PATIENCE, SERVE, SERVERS, eventually, run, write
from tests.support.wire import code, hello, text

OPENING = (
    json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello()})
    + '\n{"jsonrpc":"2.0","method":"notifications/initialized"}\n'
)
WITH_LIFESPAN = f"""
    import sys
    sys.path.insert(0, {str(SERVERS)!r})
    from kitchen import server, journal

    @server.lifespan
    def lifespan():
        yield
        print("cleaned up", journal)
"""
BOTH_MODES = pytest.mark.parametrize("flags", [[], ["--no-patch"]], ids=["patched", "unpatched"])


@BOTH_MODES
def test_nothing_can_spoil_or_eat_the_stream(serve, flags):
    source = """
        import ctypes, os, subprocess, sys
        print("at import")

        @server.tool
        def noisy():
            print("from print")
            os.write(1, b"from write\\n")
            ctypes.CDLL(None).puts(b"from C")
            ctypes.CDLL(None).fflush(None)
            os.system("echo from a child; cat")
            strays = "for n in 3 4 5 6 7 8 9; do (echo stray >&$n) 2>/dev/null; done; true"
            os.system(strays)
            return sys.stdin.read()
    """
    wire = serve(source, *flags)
    assert text(wire.call("noisy")) == ""
    assert wire.finish() == []
    for noise in ("at import", "from print", "from write", "from C", "from a child"):
        assert noise in wire.stderr


def test_a_forked_child_neither_serves_nor_stops_its_parent(serve):
    wire = serve("""
        import os, signal, time

        @server.tool
        def fork():
            ready, tell = os.pipe()
            if (pid := os.fork()) == 0:
                os.write(tell, b".")
                time.sleep(60)
                os._exit(0)
            os.read(ready, 1)
            return pid

        @server.tool
        def end(pid: int):
            os.kill(pid, signal.SIGTERM)
            return os.waitpid(pid, 0)[1]
    """)
    pid = int(text(wire.call("fork")))
    for _ in range(50):
        wire.ping()
    assert text(wire.call("end", pid=pid)) == str(int(signal.SIGTERM))
    wire.ping()


@BOTH_MODES
@pytest.mark.parametrize("thread", [False, True])
def test_a_child_that_is_terminated_at_once_ends_and_its_parent_goes_on(serve, flags, thread):
    source = f"""
        import sys
        sys.path.insert(0, {str(SERVERS)!r})
        from hosted import terminate_children_at_once

        server.tool(thread={thread})(terminate_children_at_once)
    """
    wire = serve(source, *flags)
    assert text(wire.call("terminate_children_at_once")) == "{-15}"
    wire.ping()


def test_a_program_that_starts_while_another_call_forks_can_be_terminated(serve):
    wire = serve("""
        import logging, os, subprocess, threading, time

        @server.tool
        def start_during_a_fork():
            forking = threading.Thread(target=lambda: os.waitpid(os.fork() or os._exit(0), 0))
            # The fork hook of logging waits for this lock, as it would during dictConfig().
            with logging._lock:
                forking.start()
                time.sleep(0)
                program = subprocess.Popen(["sleep", "5"])
            forking.join()
            program.terminate()
            return program.wait()
    """)
    assert text(wire.call("start_during_a_fork")) == "-15"


def test_run_puts_the_streams_and_signal_handlers_back(tmp_path):
    program = """
        import signal, sys
        from mcpgreen import Server
        server = Server("plain")
        server.tool(lambda: print("inside"), name="talk")
        before = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
        server.run()
        assert before == (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT))
        assert "gevent.monkey" not in sys.modules or not sys.modules["gevent.monkey"].saved
        print("after")
    """
    call = '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"talk"}}'
    done = run(sys.executable, write(tmp_path / "plain.py", program), input=OPENING + call)
    *frames, last = done.stdout.splitlines()
    assert ([json.loads(frame)["id"] for frame in frames], last) == ([1, 2], "after")
    assert (done.returncode, done.stderr) == (0, "inside\n")


def test_stdin_and_stdout_may_be_files_or_null(tmp_path):
    given, taken = write(tmp_path / "in", OPENING), tmp_path / "out"
    with given.open() as stdin, taken.open("w") as stdout:
        assert subprocess.call([*SERVE, KITCHEN], stdin=stdin, stdout=stdout, timeout=PATIENCE) == 0
    assert json.loads(taken.read_text())["id"] == 1
    null = subprocess.DEVNULL
    assert subprocess.call([*SERVE, KITCHEN], stdin=null, stdout=null, timeout=PATIENCE) == 0


def test_a_terminal_shared_with_the_parent_stays_blocking():
    keyboard, terminal = os.openpty()
    with subprocess.Popen([*SERVE, KITCHEN], stdin=terminal, stdout=terminal) as server:
        os.write(keyboard, OPENING.encode())
        screen = b""
        while b"serverInfo" not in screen:
            screen += os.read(keyboard, 4096)
        assert os.get_blocking(terminal)
        os.write(keyboard, b"\x04")
        assert server.wait(PATIENCE) == 0
    os.close(keyboard)
    os.close(terminal)


def test_large_replies_where_the_system_cannot_write_without_waiting(serve):
    assert hasattr(pipes, "_NO_WAIT")
    wire = serve("""
        from mcpgreen.rpc import pipes
        pipes._NO_WAIT = 0
        server.tool(lambda: "x" * 3_000_000, name="big")
    """)
    assert len(text(wire.call("big"))) == 3_000_000


@BOTH_MODES
def test_at_end_of_input_running_calls_finish_and_answer(serve, flags):
    wire = serve(WITH_LIFESPAN, *flags)
    wire.begin("nap", seconds=0.3)
    assert [text(reply) for reply in wire.finish()] == ["rested"]
    assert "cleaned up ['woke']" in wire.stderr


@pytest.mark.parametrize(
    ("tool", "noted"), [("nap", "['woke']"), ("hold", "['left']"), ("spin", "['stopped']")]
)
def test_a_call_past_the_drain_is_answered_and_unwound(serve, tool, noted):
    wire = serve(WITH_LIFESPAN, "--drain-timeout", "0.2")
    wire.begin(tool)
    assert [code(reply) for reply in wire.finish()] == [-32603]
    assert f"cleaned up {noted}" in wire.stderr


def test_an_open_question_does_not_hold_up_the_end_of_input(wire):
    wire.start("order")
    wire.incoming("elicitation/create")
    assert [text(reply) for reply in wire.finish()] == ["cancel"]


@BOTH_MODES
@pytest.mark.parametrize("tool", [None, "nap", "spin", "query"])
def test_sigterm_stops_it_cleanly_whatever_is_running(serve, tool, flags):
    wire = serve(WITH_LIFESPAN, *flags)
    id = tool and wire.begin(tool)
    wire.process.send_signal(signal.SIGTERM)
    assert wire.process.wait(PATIENCE) == 0
    assert "cleaned up" in wire.stderr
    assert not tool or code(wire.reply(id)) == -32603


def test_a_broken_pipe_stops_it_cleanly(serve):
    wire = serve(WITH_LIFESPAN, opened=False, reading=False)
    wire.process.stdout.close()
    wire.write(OPENING.encode())
    assert wire.process.wait(PATIENCE) == 0
    assert wire.stderr == "cleaned up []\n"


def test_a_failed_lifespan_cleans_up_the_ones_before_it(serve):
    source = """
        @server.lifespan
        def first():
            try:
                yield
            finally:
                print("cleaned up")

        @server.lifespan
        def second():
            yield 1 / 0
    """
    wire = serve(source, opened=False)
    assert wire.process.wait(PATIENCE) == 1
    assert "cleaned up" in wire.stderr
    assert "ZeroDivisionError" in wire.stderr


@BOTH_MODES
def test_a_client_that_stops_reading_slows_the_server(kitchen, flags):
    wire = kitchen("--ping-interval", "0", *flags, opened=False, reading=False)
    wire.write(OPENING.encode())
    wire.process.stdout.readline()
    process = psutil.Process(wire.process.pid)
    before, ids = process.memory_info().rss, []
    sender = threading.Thread(
        target=lambda: ids.extend(wire.start("fill", size=200_000) for _ in range(1500))
    )
    sender.start()
    eventually(lambda: process.cpu_percent(0.3) < 15)
    assert process.memory_info().rss - before < 60_000_000
    wire.start_reading()
    assert all(len(text(wire.read())) == 200_000 for _ in range(1500))
    sender.join()


@BOTH_MODES
def test_calls_past_the_limit_wait_and_then_are_refused_but_pings_skip(kitchen, flags):
    wire = kitchen("--max-concurrency", "2", "--max-queue", "2", *flags)
    wire.begin("hold"), wire.begin("hold")
    waiting = [wire.start("add", a=n) for n in range(2)]
    assert "busy" in wire.call("add", a=9)["error"]["message"]
    wire.ping()
    assert wire.others == []
    wire.cancel(waiting[0])
    wire.start("add", a=5)
    wire.ping()
    assert wire.others == []


def test_queued_calls_run_in_order_when_a_place_is_free(kitchen):
    wire = kitchen("--max-concurrency", "1")
    running = wire.begin("nap")
    waiting = [wire.start("add", a=n) for n in range(5)]
    wire.cancel(running)
    assert [wire.read()["id"] for _ in waiting] == waiting


@pytest.mark.parametrize("version", ERAS)
@pytest.mark.parametrize("tool", ["nap", "spin", "query"])
def test_a_ping_is_answered_during_a_tool_that_never_ends(kitchen, tool, version):
    wire = kitchen(version=version)
    wire.begin(tool)
    for _ in range(3):
        wire.ping()


def test_what_shares_a_read_with_a_stalling_call_is_not_held_up(wire, tmp_path):
    release = tmp_path / "release"
    messages = [
        wire.message("tools/call", id="before", name="add", arguments={"a": 1}),
        wire.message("tools/call", id="spin", name="spin", arguments={"until": str(release)}),
        wire.message("tools/call", id="after", name="add", arguments={"a": 2}),
        wire.message("ping", id="ping"),
    ]
    wire.write("".join(json.dumps(message) + "\n" for message in messages).encode())
    assert text(wire.reply("before")) == "1"
    wire.reply("ping")
    late = wire.start("add", a=3)
    wire.wait_for_stderr("thread=True")
    release.touch()
    assert [text(wire.reply(id)) for id in ("spin", "after", late)] == ["spun", "2", "3"]
    assert wire.stderr.count("tools/call spin") == 1


def test_an_unexpected_exception_shows_no_secret(wire):
    reply = wire.call("fail", kind="bug")
    reference = re.fullmatch(r"Internal error \(reference (\w+)\)\.", text(reply))[1]
    assert reply["result"]["isError"]
    assert re.search(rf"{reference}.*KeyError at kitchen:\d+.*--debug", wire.stderr)
    assert "hunter2" not in wire.stderr
    assert str(SERVERS) not in wire.stderr


def test_debug_prints_the_traceback_but_the_client_still_sees_none(kitchen):
    wire = kitchen("--debug")
    assert "hunter2" not in text(wire.call("fail", kind="bug"))
    assert "KeyError: 'hunter2'" in wire.stderr
