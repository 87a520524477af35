"""Our client and our server, where both have tasks."""

import contextlib
import queue
import runpy
import threading
import time

import psutil
import pytest

from mcpgreen import (
    Client,
    ConnectionFailed,
    Context,
    Extension,
    RequestCancelled,
    RequestTimeout,
    RpcError,
    Server,
    Settings,
)
from tests.support import SERVE, STATELESS, eventually, run_python
from tests.support.tasks import HAS_TASKS, JOBS, Gate, named, on_stdio
from tests.support.web import Site
from tests.support.wire import code


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.open()


@pytest.fixture(scope="module")
def site():
    with Site.gunicorn("jobs:app", "gthread", cwd=JOBS.parent) as site:
        yield site


@pytest.fixture(scope="module", params=["stdio", "http", "gunicorn", "in process"])
def client(request):
    with contextlib.ExitStack() as stack:
        if request.param == "stdio":
            client = on_stdio(on_elicit=named)
        elif request.param == "http":
            client = Client.http(stack.enter_context(Site.serve(JOBS)).url, on_elicit=named)
        elif request.param == "gunicorn":
            client = Client.http(request.getfixturevalue("site").url, auth="ann", on_elicit=named)
        else:
            client = Client.in_process(runpy.run_path(str(JOBS))["server"], on_elicit=named)
        yield stack.enter_context(client)


def follows_to_the_end(client, tool, gate):
    reports = []
    pending = client.submit_tool(tool, gate.arguments, on_progress=lambda *p: reports.append(p))
    assert len(pending.task_id) == 32
    eventually(lambda: pending.done() or reports)
    gate.open()
    assert (pending.result(10).text, reports) == ("done", [(1, 3, "reading")])
    assert client.task(pending.task_id).result(10).text == "done"


@pytest.mark.parametrize("tool", ["job", "strict", "threaded"])
def test_a_task_reports_and_ends(client, tool, gate):
    follows_to_the_end(client, tool, gate)


def test_a_task_in_a_worker_process(tmp_path):
    with on_stdio() as client:
        for tool in ("elsewhere", "elsewhere_later"):
            follows_to_the_end(client, tool, Gate(tmp_path / tool))
        pending = client.submit_tool("elsewhere", (gate := Gate(tmp_path / "g")).arguments)
        gate.wait_until("began")
        assert pending.cancel()
        gate.wait_until("stopped")


def test_questions_before_and_after_it_is_a_task(client, gate):
    assert client.submit_tool("pid").task_id is None
    later = client.submit_tool("later", gate.arguments)
    assert later.task_id
    gate.open()
    assert later.result(10).text == "Ann"
    assert client.call_tool("asks", gate.arguments).text == "Ann Ann"


def test_failures_are_what_a_call_would_give(client):
    result = client.call_tool("fails", {"how": "tool"})
    assert result.is_error
    assert "No rows." in result.text
    assert "so far" in result.text
    assert client.call_tool("echo", {"word": []}).is_error
    with pytest.raises(RpcError) as caught:
        client.call_tool("fails", {"how": "rpc"})
    assert (caught.value.code, caught.value.data) == (4001, [1])
    with pytest.raises(RpcError, match="No such task"):
        client.task("0" * 32).result(10)


def test_a_tools_timeout_holds(client, gate):
    assert "Timed out" in client.call_tool("limited", gate.arguments).text
    gate.wait_until("stopped")


def test_cancelling_stops_the_handler_and_other_waiters(client, gate):
    pending = client.submit_tool("job", gate.arguments)
    other = client.task(pending.task_id)
    gate.wait_until("began")
    assert pending.cancel()
    gate.wait_until("stopped")
    for each in (pending, other):
        with pytest.raises(RequestCancelled):
            each.result(10)


def test_cancelling_before_the_id_has_come(client, tmp_path):
    gates = [Gate(tmp_path / str(number)) for number in range(5)]
    for gate in gates:
        assert client.submit_tool("job", gate.arguments).cancel()
    client.call_tool("echo", {"word": "after"})
    eventually(lambda: all(gate.has("began") == gate.has("stopped") for gate in gates), 10)


def test_cancelling_when_the_id_is_slow_to_come(gate):
    def has_room():
        with contextlib.suppress(RpcError):
            return client.call_tool("echo", {"word": "next"}).text

    with on_stdio("--max-tasks", "1") as client:
        process = psutil.Process(int(client.call_tool("pid").text))
        process.suspend()
        try:
            pending = client.submit_tool("job", gate.arguments)
            time.sleep(0.6)
            assert pending.cancel()
        finally:
            process.resume()
        # It may be cancelled before it begins, so the sign is that its place comes free.
        eventually(has_room, 10)


def test_only_limits_that_were_asked_for_end_a_task(site, gate):
    with Client.http(site.url, auth="ann", timeout=0.5) as client:
        patient = client.submit_tool("echo", {"word": "late", "seconds": 1})
        with pytest.raises(RequestTimeout):
            client.call_tool("job", gate.arguments, timeout=0.4)
        gate.wait_until("stopped")
        assert patient.result(10).text == "late"


def test_max_timeout_ends_a_task(site, gate):
    with Client.http(site.url, auth="ann", timeout=0.4, max_timeout=0.5) as client:
        with pytest.raises(RequestTimeout, match="max_timeout"):
            client.call_tool("job", gate.arguments)
        gate.wait_until("stopped")


def test_a_client_that_cannot_answer_leaves_anothers_task_waiting(site, gate, stack):
    is_seen = threading.Event()
    owner = stack.enter_context(
        Client.http(site.url, auth="ann", on_elicit=lambda asked: is_seen.wait(10) and named(asked))
    )
    gate.open()
    pending = owner.submit_tool("asks", gate.arguments)
    with Client.http(site.url, auth="ann") as watcher, pytest.raises(RpcError, match="form"):
        watcher.task(pending.task_id).result(10)
    is_seen.set()
    assert pending.result(10).text == "Ann Ann"


def test_closing_leaves_the_task_for_another_process(site, gate):
    with Client.http(site.url, auth="ann") as client:
        pending = client.submit_tool("job", gate.arguments)
        task_id = pending.task_id
    with pytest.raises(ConnectionFailed, match="closed"):
        pending.result(10)
    gate.open()
    source = """
        import sys, mcpgreen
        print(mcpgreen.Client.http(sys.argv[1], auth="ann").task(sys.argv[2]).result().text)
    """
    assert run_python(source, site.url, task_id).stdout == "done\n"


@pytest.mark.parametrize(
    "taken",
    [
        "Client.http(url, auth='ann').task(task_id)",
        "Client.http(url, auth='ann', extensions=[passing]).task(task_id)",
        "Client.http(url, auth='ann').submit_tool('job', {'gate': gate})",
        "Client.http(url, auth='ann', extensions=[passing]).submit_tool('job', {'gate': gate})",
    ],
)
def test_a_program_that_keeps_no_client_and_exits_has_still_cancelled(site, gate, stack, taken):
    owner = stack.enter_context(Client.http(site.url, auth="ann"))
    begun = "" if "submit_tool" in taken else owner.submit_tool("job", gate.arguments).task_id
    source = f"""
        import os, sys
        from mcpgreen import Client, Extension

        url, task_id, gate = sys.argv[1:]
        passing = Extension(wrap=lambda request, proceed: proceed())
        pending = {taken}
        print(pending.task_id, pending.cancel(), flush=True)
        os._exit(0)
    """
    task_id, was_cancelled = run_python(source, site.url, begun, gate.path).stdout.split()
    assert was_cancelled == "True"
    with pytest.raises(RequestCancelled):
        owner.task(task_id).result(10)


def test_a_timeout_cancels_the_task_of_a_client_that_was_not_kept(site, gate, stack):
    owner = stack.enter_context(Client.http(site.url, auth="ann"))
    pending = owner.submit_tool("job", gate.arguments)
    with pytest.raises(RequestTimeout):
        Client.http(site.url, auth="ann").task(pending.task_id, timeout=0.1).result(10)
    with pytest.raises(RequestCancelled):
        pending.result(10)


def test_cancelling_warns_when_the_server_refuses(site, gate, stack, caplog):
    owner = stack.enter_context(Client.http(site.url, auth="ann"))
    other = stack.enter_context(Client.http(site.url, auth="bob"))
    pending = owner.submit_tool("job", gate.arguments)
    assert other.task(pending.task_id).cancel()
    assert "The task was not cancelled" in caplog.text
    gate.open()
    assert pending.result(10).text == "done"


@pytest.mark.parametrize("wraps", [False, True])
def test_a_refusal_to_cancel_passes_back_through_an_extension(server, connect, caplog, wraps):
    def refuse(request, proceed):
        if request.method == "tasks/cancel":
            raise RpcError(-32000, "Not now.")
        return proceed()

    server.add_extension(Extension(wrap=refuse))
    released = threading.Event()
    server.tool(name="job", task=True)(lambda: released.wait(10))
    passing = Extension(wrap=lambda request, proceed: proceed())
    pending = connect(server, extensions=[passing] * wraps).submit_tool("job")
    assert pending.task_id
    assert pending.cancel()
    assert "may still be running" in caplog.text and "Not now." in caplog.text
    released.set()


def test_a_server_that_is_slow_to_start_keeps_its_tasks(gate):
    with Client.stdio("sh", ["-c", 'sleep 2.2; exec "$@"', "sh", *SERVE, JOBS]) as client:
        assert client.protocol_version == STATELESS
        pending = client.submit_tool("job", gate.arguments)
        assert pending.task_id
        gate.open()
        assert pending.result(10).text == "done"


@pytest.mark.parametrize(
    ("tool", "token"),
    [("job", "bob.jobs.chosen"), ("guarded", "ann.chosen"), ("chosen", "ann.jobs")],
)
def test_a_task_is_only_for_its_caller_while_allowed(site, gate, stack, tool, token):
    owner = stack.enter_context(Client.http(site.url, auth="ann.jobs.chosen"))
    other = stack.enter_context(Client.http(site.url, auth=token))
    pending = owner.submit_tool(tool, gate.arguments)
    refusal = "scope" if tool == "guarded" else "No such task"
    with pytest.raises((RpcError, ConnectionFailed), match=refusal):
        other.task(pending.task_id).result(10)
    for name in ("wait_for_task", "cancel_task"):
        try:
            words = other.call_tool(name, {"task_id": pending.task_id}).text
        except (RpcError, ConnectionFailed) as error:
            words = str(error)
        assert refusal in words
    gate.open()
    assert pending.result(10).text == "done"


@pytest.mark.parametrize("flags", [[], ["--no-patch", "--max-threads", "1"]])
def test_tasks_have_a_limit_of_their_own(flags, gate):
    limits = ["--max-concurrency", "1", "--max-tasks", "3", "--task-ttl", "1"]
    with on_stdio(*flags, *limits) as client:
        calls = [client.submit_tool("job", gate.arguments) for _ in range(3)]
        assert all(each.task_id for each in calls)
        assert not client.call_tool("pid").is_error
        with pytest.raises(RpcError, match="too many tasks"):
            client.call_tool("job", gate.arguments)
        gate.open()
        assert [each.result(10).text for each in calls] == ["done"] * 3
        assert client.call_tool("job", gate.arguments).text == "done"
        eventually(
            lambda: client.call_tool("wait_for_task", {"task_id": calls[0].task_id}).is_error
        )


def test_a_cancelled_task_that_goes_on_is_still_counted(connect):
    server = Server("s", settings=Settings(max_concurrency=2, max_queue=0))
    began, finish = queue.Queue(), threading.Event()

    @server.tool(task=True)
    def deaf():
        began.put(None)
        finish.wait(10)

    client = connect(server)
    with pytest.raises(RpcError, match="busy"):
        try:
            for _ in range(5):
                pending = client.submit_tool("deaf")
                if pending.task_id is None:
                    pending.result()
                began.get(timeout=10)
                pending.cancel()
        finally:
            finish.set()


ASKING = """
    @server.tool(task=True)
    def both(ctx: Context):
        ask = Question.elicit
        rounds = [ctx.ask({"a": ask("A?"), "b": ask("B?")}) for _ in range(2)]
        return " ".join(answer.action for each in rounds for answer in each.values())
"""


def when(wire, task_id, condition):
    def look():
        task = wire.ask("tasks/get", taskId=task_id)["result"]
        return condition(task) and task

    return eventually(look, 10)


def test_questions_are_answered_in_parts_and_time_out(serve):
    wire = serve(ASKING, "--elicitation-timeout", "1", version=STATELESS, opened=False)
    task_id = wire.open(HAS_TASKS).call("both")["result"]["taskId"]

    def answer(key, action):
        wire.ask("tasks/update", taskId=task_id, inputResponses={key: {"action": action}})

    a, b = when(wire, task_id, lambda task: task["status"] == "input_required")["inputRequests"]
    answer(a, "decline")
    answer(a, "accept")
    assert list(wire.ask("tasks/get", taskId=task_id)["result"]["inputRequests"]) == [b]
    answer(b, "accept")
    second = when(wire, task_id, lambda task: len(task.get("inputRequests", ())) == 2)
    assert not {a, b} & set(second["inputRequests"])
    answer(a, "accept")
    result = when(wire, task_id, lambda task: "result" in task)["result"]
    assert result["content"][0]["text"] == "decline accept cancel cancel"


def test_shutdown_waits_for_work_but_not_for_an_answer(spawn, gate):
    wire = spawn(*SERVE, JOBS, "--drain-timeout", "100", version=STATELESS).open(HAS_TASKS)
    gate.open()
    task_id = wire.call("asks", **gate.arguments)["result"]["taskId"]
    when(wire, task_id, lambda task: task["status"] == "input_required")
    task_id = wire.call("stages", **gate.arguments)["result"]["taskId"]
    when(wire, task_id, lambda task: task.get("statusMessage") == "writing")
    assert code(wire.ask("tasks/get", taskId=5)) == -32602
    wire.process.stdin.close()
    gate.open("2")
    assert wire.process.wait(10) == 0
    assert not Gate(f"{gate.path}2").has("stopped")


def test_hooks_at_both_ends_see_the_real_result(server, connect):
    seen = []

    class Noting(Extension):
        def wrap(self, request, proceed):
            result = proceed()
            if request.method == "tools/call":
                seen.append(result["content"][0]["text"])
            return result

    server.add_extension(Noting())
    server.middleware(lambda call, proceed: proceed().text.upper())
    server.tool(name="job", task=True)(lambda: "done")
    pending = connect(server, extensions=[Noting()]).submit_tool("job")
    assert pending.task_id
    assert (pending.result(10).text, seen) == ("DONE", ["DONE", "DONE"])


def test_later_is_for_a_handler_that_hides_its_become_task(server, connect):
    def helper(ctx):
        ctx.become_task()

    @server.tool(task="later")
    def job(is_long: bool, ctx: Context):
        return is_long and helper(ctx)

    client = connect(server)
    assert client.submit_tool("job", {"is_long": False}).task_id is None
    assert client.submit_tool("job", {"is_long": True}).task_id


def test_an_inline_client_runs_a_task_as_a_call(gate):
    gate.open()
    with Client.in_process(runpy.run_path(str(JOBS))["server"], inline=True) as client:
        assert client.call_tool("job", gate.arguments).text == "done"
        pending = client.submit_tool("strict", gate.arguments)
        assert (pending.task_id, pending.result().text) == (None, "done")
        with pytest.raises(RpcError, match="No such task"):
            client.task("0" * 32).result(10)


def test_a_task_is_one_of_djangos_atomic_requests(tmp_path):
    pytest.importorskip("django")
    source = """
        import sys, django
        from django.conf import settings
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}
        settings.configure(DATABASES={"default": {**database, "ATOMIC_REQUESTS": True}})
        django.setup()
        from django.db import connection
        from mcpgreen import Client, Server, ToolError
        from mcpgreen.contrib.django import install
        install(server := Server("s"))
        connection.cursor().execute("create table t (n)")

        @server.tool(task=True)
        def add(n: int):
            connection.cursor().execute("insert into t values (%s)", [n])
            if n == 2:
                raise ToolError("No.")

        with Client.in_process(server) as client:
            print([client.call_tool("add", {"n": n}).is_error for n in (1, 2, 3)])
        print(connection.cursor().execute("select n from t").fetchall())
    """
    assert run_python(source, tmp_path / "db").stdout == "[False, True, False]\n[(1,), (3,)]\n"


def test_a_server_with_no_tasks_loads_and_offers_none():
    source = """
        import sys
        from mcpgreen import Client, Server
        (server := Server("s")).tool(name="one")(lambda: 1)
        server.wsgi_app()
        with Client.in_process(server) as client:
            client.call_tool("one")
            print([tool.name for tool in client.tools()])
        folders = ("mcpgreen.server.tasks", "mcpgreen.server.store", "mcpgreen.server.cluster")
        print([name for name in sys.modules if name.startswith(folders)])
    """
    assert run_python(source).stdout == "['one']\n[]\n"
