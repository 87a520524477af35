"""How workers are shared, cancelled, killed and ended."""

import os
import signal
import sys

import pytest

from mcpgreen import Client
from tests.support import PATIENCE, eventually, is_gone
from tests.support.web import Site
from tests.support.wire import code, text

BOTH = pytest.mark.parametrize("flags", [[], ["--no-patch"]], ids=["patched", "no-patch"])


def begin(wire, tool="hold", **arguments):
    """Start a call, and return its id and what it logs as it begins."""
    id = wire.start(tool, **{name: str(value) for name, value in arguments.items()})
    return id, wire.incoming("notifications/message")["params"]["data"]


@BOTH
def test_a_crash_fails_that_call_alone_and_says_how(workers, tmp_path, flags):
    wire = workers(*flags)
    other, pid = begin(wire, folder=tmp_path)
    for how, said in (("SIGKILL", "by SIGKILL"), ("exit", "code 7"), ("with a child", "code 7")):
        reply = wire.call("crash", how=how)
        assert reply["result"]["isError"]
        assert said in text(reply)
    (tmp_path / "go").touch()
    assert text(wire.reply(other)) == str(pid)
    assert "WorkerDied" in text(wire.call("errors"))


@BOTH
def test_a_worker_that_dies_while_idle_costs_no_call(workers, flags):
    wire = workers(*flags)
    for _ in range(4):
        os.kill(int(text(wire.call("pid"))), signal.SIGKILL)


def test_a_call_that_kills_its_worker_runs_once_though_the_server_is_slow(serve, tmp_path):
    source = """
        import os, sys, time

        def pause_after_each_send(frame, event, argument):
            if event == "return" and frame.f_code.co_name == "send":
                time.sleep(0.3)

        @server.middleware
        def as_on_a_busy_machine(call, proceed):
            sys.setprofile(pause_after_each_send if call.arguments else None)
            try:
                return proceed()
            finally:
                sys.setprofile(None)

        @server.tool(process=True)
        def charge(receipts: str = ""):
            if receipts:
                with open(receipts, "a") as file:
                    file.write("charged")
                os._exit(3)
    """
    wire = serve(source, "--no-patch")
    assert not wire.call("charge")["result"].get("isError")
    assert "code 3" in text(wire.call("charge", receipts=str(tmp_path / "receipts")))
    assert (tmp_path / "receipts").read_text() == "charged"


def test_four_workers_by_default(workers, tmp_path):
    wire = workers()
    assert len({begin(wire, folder=tmp_path)[1] for _ in range(4)}) == 4


@BOTH
def test_calls_past_the_pool_wait_in_a_bounded_queue_and_can_be_cancelled(workers, tmp_path, flags):
    wire = workers("--max-processes", "1", "--max-queue", "2", *flags)
    first, pid = begin(wire, folder=tmp_path)
    calls = {wire.start("pid") for _ in range(3)}
    refused = wire.take(lambda message: message.get("id") in calls)
    assert code(refused) == -31000
    cancelled, kept = calls - {refused["id"]}
    wire.cancel(cancelled)
    wire.ping()
    (tmp_path / "go").touch()
    assert text(wire.reply(first)) == text(wire.reply(kept)) == str(pid)
    assert cancelled not in [message.get("id") for message in wire.finish()]


@BOTH
def test_cancellation_waits_for_a_safe_point(workers, tmp_path, flags):
    wire = workers("--max-processes", "1", *flags)
    id, pid = begin(wire, folder=tmp_path)
    wire.cancel(id)
    assert text(wire.call("server_pid"))
    (tmp_path / "go").touch()
    assert text(wire.call("pid")) == str(pid)
    assert (tmp_path / "went on").exists()


def test_sleep_is_a_safe_point_under_a_patched_server(workers, tmp_path):
    wire = workers("--max-processes", "1")
    id, pid = begin(wire, folder=tmp_path, how="sleep")
    wire.cancel(id)
    assert text(wire.call("pid")) == str(pid)
    assert (tmp_path / "unwound").exists()


@BOTH
def test_interrupt_kills_the_worker_but_not_inside_a_shield(workers, tmp_path, flags):
    wire = workers(*flags)
    id, pid = begin(wire, "hold_interruptible", folder=tmp_path)
    wire.cancel(id)
    eventually(lambda: is_gone(pid))
    id, pid = begin(wire, "hold_interruptible", folder=tmp_path, how="shielded")
    wire.cancel(id)
    assert text(wire.call("pid")) != str(pid)
    (tmp_path / "go").touch()
    eventually((tmp_path / "went on").exists)


def test_a_timeout_kills_only_a_worker_that_does_not_stop(workers, tmp_path):
    wire = workers("--max-processes", "1")
    assert "Timed out" in text(wire.call("hold_briefly", folder=str(tmp_path), how="sleep"))
    eventually((tmp_path / "unwound").exists)
    pid = wire.incoming("notifications/message")["params"]["data"]
    assert text(wire.call("pid")) == str(pid)
    assert "Timed out" in text(wire.call("hold_briefly", folder=str(tmp_path)))
    assert text(wire.call("pid")) != str(pid)
    assert is_gone(pid)


def test_a_call_takes_over_a_worker_that_a_cancelled_call_left_loading(serve, tmp_path):
    source = """
        import os, time
        inner = Server("inner")
        server.mount(inner)
        SERVER = os.environ.setdefault("SERVER_PID", str(os.getpid()))

        @inner.lifespan
        def slow_in_a_worker():
            while SERVER != str(os.getpid()) and not os.path.exists("go"):
                open("loading", "w").close()
                time.sleep(0.01)
            yield

        @inner.tool(process=True)
        def second(): return "second"

        @server.tool(process=True)
        def first(): return "first"

        del inner
    """
    wire = serve(source, "--max-processes", "1", cwd=tmp_path)
    assert text(wire.call("first")) == "first"
    id = wire.start("second")
    eventually((tmp_path / "loading").exists)
    wire.cancel(id)
    wire.ping()
    id = wire.start("first")
    wire.ping()
    (tmp_path / "go").touch()
    assert (text(wire.reply(id)), text(wire.call("second"))) == ("first", "second")


def test_a_question_is_withdrawn_when_its_worker_dies(workers):
    wire = workers()
    pid, id = int(text(wire.call("pid"))), wire.start("order")
    wire.incoming("elicitation/create")
    os.kill(pid, signal.SIGKILL)
    assert "SIGKILL" in text(wire.reply(id))
    wire.incoming("notifications/cancelled")


@BOTH
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_worker_and_its_children_end_with_the_server(workers, number, flags):
    wire = workers(*flags)
    _, pids = begin(wire, "hog")
    pids.append(int(text(wire.call("pid"))))
    wire.process.send_signal(number)
    wire.process.wait(PATIENCE)
    eventually(lambda: all(map(is_gone, pids)))


def test_the_way_to_end_with_the_server_where_the_kernel_cannot_help(spawn):
    source = """if True:
        import subprocess, sys, time
        from mcpgreen.workers.child.main import have_shell_kill_group
        have_shell_kill_group(0)
        print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
        time.sleep(600)
    """
    process = spawn(sys.executable, "-c", source, reading=False, start_new_session=True).process
    child = int(process.stdout.readline())
    process.stdin.close()
    assert process.wait(PATIENCE) == -signal.SIGKILL
    eventually(lambda: is_gone(child))


@BOTH
def test_a_worker_cleans_up_when_the_server_stops(workers, tmp_path, flags):
    wire = workers(*flags, env={**os.environ, "CLEANED_UP": str(tmp_path)})
    pid = text(wire.call("pid"))
    wire.finish()
    assert (tmp_path / pid).exists()
    assert is_gone(int(pid))


@pytest.mark.parametrize("kind", ["gevent", "gthread"])
@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["", "preload"])
def test_under_gunicorn(kind, flags, tmp_path):
    principals = {"text": "ann", "dict": {"sub": "ann"}}
    principals["typed"] = {"subject": "ann", "scopes": ["read"], "claims": {}}
    with Site.gunicorn("workers:app", kind, *flags, CLEANED_UP=str(tmp_path)) as site:
        for token, principal in principals.items():
            with Client.http(site.url, auth=token, headers={"X-Team": "red"}) as client:
                seen = client.call_tool("whoami").structured_content
                assert (seen["principal"], seen["header"]) == (principal, "red")
        site.process.terminate()
        site.process.wait(PATIENCE)
        eventually(lambda: is_gone(seen["pid"]))
        assert (tmp_path / str(seen["pid"])).exists()
