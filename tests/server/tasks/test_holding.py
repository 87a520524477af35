"""Polls that the server holds until a task ends or asks."""

import threading

import psutil
import pytest

from mcpgreen import Client, Extension, RequestTimeout, Server, Settings
from tests.support import ROOT, SERVE, STATELESS, eventually, run_python
from tests.support.tasks import HAS_TASKS, JOBS, Gate, on_stdio
from tests.support.web import Site

HOLD = "mcpgreen/hold"


def begin(wire, tool, gate):
    task = wire.call(tool, **gate.arguments)["result"]
    assert task["_meta"][HOLD] is True
    return task["taskId"]


def hold(wire, task_id, milliseconds=600_000):
    return wire.request("tasks/get", taskId=task_id, _meta={HOLD: milliseconds})


@pytest.mark.parametrize("flags", [[], ["--no-patch", "--max-threads", "2"]])
def test_news_ends_a_hold_which_keeps_no_call_waiting(spawn, tmp_path, flags):
    command = [*SERVE, JOBS, "--max-concurrency", "1", "--drain-timeout", "0.1", *flags]
    wire = spawn("env", "LONG_HOLDS=1", *command, version=STATELESS).open(HAS_TASKS)
    gates = [Gate(tmp_path / name) for name in "abcd"]
    quiet, ends, asks, cancelled = map(begin, [wire] * 4, ["job", "job", "asks", "job"], gates)
    earlier = hold(wire, quiet, 10**30)
    for task_id, act, status in [
        (ends, gates[1].open, "completed"),
        (asks, gates[2].open, "input_required"),
        (cancelled, lambda: wire.ask("tasks/cancel", taskId=cancelled), "cancelled"),
    ]:
        held = hold(wire, task_id)
        assert "result" in wire.call("pid")
        act()
        assert wire.reply(held)["result"]["status"] == status
    assert not wire.others
    wire.process.stdin.close()
    assert wire.reply(earlier)["result"]["status"] == "working"


@pytest.mark.parametrize("milliseconds", [1, 0, -(10**400), "5", None, [1], 1e308])
def test_an_odd_or_short_hold_is_a_poll(spawn, tmp_path, milliseconds):
    wire = spawn(*SERVE, JOBS, version=STATELESS).open(HAS_TASKS)
    task_id = begin(wire, "job", Gate(tmp_path / "gate"))
    assert wire.reply(hold(wire, task_id, milliseconds))["result"]["status"] == "working"


def test_a_client_has_only_so_many_polls_held(connect):
    server, released = Server("s", settings=Settings(max_threads=100)), threading.Event()
    server.tool(name="job", task=True)(lambda: released.wait(20))
    holding, most, polled = set(), [0], set()

    def note(request, proceed):
        if request.method != "tasks/get":
            return proceed()
        task_id = request.params["taskId"]
        polled.add(task_id)
        if HOLD in request.params["_meta"]:
            holding.add(task_id)
            most.append(len(holding))
        try:
            return proceed()
        finally:
            holding.discard(task_id)

    server.add_extension(Extension(wrap=note))
    client = connect(server)
    calls = [client.submit_tool("job") for _ in range(50)]
    eventually(lambda: len(polled) == 50)
    released.set()
    assert not any(each.result(10).is_error for each in calls)
    assert 0 < max(most) <= 32


def test_a_worker_with_one_thread_holds_nothing(tmp_path, stack):
    site = stack.enter_context(Site.gunicorn("jobs:app", "sync", cwd=JOBS.parent, LONG_HOLDS="1"))
    client = stack.enter_context(Client.http(site.url, auth="ann"))
    gate = Gate(tmp_path / "gate")
    task_id = client.submit_tool("job", gate.arguments).task_id
    params = {"taskId": task_id, "_meta": {HOLD: 600_000}}
    assert client.request("tasks/get", params, timeout=20)["status"] == "working"
    gate.open()


def test_the_applications_of_a_process_share_the_threads_for_holds():
    source = """
        from mcpgreen.server.http.capacity import Capacity
        from mcpgreen.server.http.wsgi_servers import WsgiServer

        one, other, closed = Capacity(), Capacity(), Capacity()
        one.wsgi_server = other.wsgi_server = closed.wsgi_server = WsgiServer(max_requests=4)
        closed.max_streams = 0
        with one.holding() as first, one.holding() as second, other.holding() as third:
            print(first, second, third)
        with closed.holding() as first, other.holding() as second:
            print(first, second)
    """
    assert run_python(source).stdout.splitlines() == ["True True False", "False True"]


def test_a_held_poll_gives_back_the_connection_that_a_hook_took(serve, tmp_path):
    wire = serve(
        f"""
        import threading, sqlalchemy, sqlalchemy.orm
        from mcpgreen import Extension, Server
        from mcpgreen.server.tasks import extension

        extension.MAX_HOLD_SECONDS = 600
        server = Server("tenants")
        pool = dict(poolclass=sqlalchemy.pool.QueuePool, pool_size=1, max_overflow=0)
        engine = sqlalchemy.create_engine("sqlite:///{tmp_path}/db", **pool)
        server.tool(name="job", task=True)(lambda: threading.Event().wait())

        def look_up_tenant(request, proceed):
            with sqlalchemy.orm.Session(engine) as session:
                session.execute(sqlalchemy.text("SELECT 1"))
                return proceed()

        server.add_extension(Extension(wrap=lambda request, proceed: (
            look_up_tenant(request, proceed) if request.method == "tasks/get" else proceed()
        )))
        """,
        version=STATELESS,
        opened=False,
    ).open(HAS_TASKS)
    task_id = wire.call("job")["result"]["taskId"]
    hold(wire, task_id)
    assert wire.reply(hold(wire, task_id, 0))["result"]["status"] == "working"


def test_tasks_that_wait_on_stdio_hold_no_threads_of_the_client():
    source = """
        import psutil
        from tests.support.tasks import on_stdio
        with on_stdio() as client:
            calls = [client.submit_tool("echo", {"word": "a", "seconds": 0.5}) for _ in range(200)]
            assert all(each.result(10).text == "a" for each in calls)
            print(psutil.Process().num_threads())
    """
    assert int(run_python(source, cwd=ROOT).stdout) < 10


def test_a_server_that_stops_answering_polls_is_given_up(tmp_path):
    with on_stdio() as client:
        process = psutil.Process(int(client.call_tool("pid").text))
        pending = client.submit_tool("job", Gate(tmp_path / "gate").arguments)
        assert pending.task_id
        client.connector.options.timeout = 0.3
        watcher = client.task(pending.task_id)
        process.suspend()
        try:
            with pytest.raises(RequestTimeout, match="cannot be followed"):
                watcher.result(10)
        finally:
            process.resume()
