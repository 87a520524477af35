"""`on_call` and `--access-log`."""

import json
import queue
import threading
from types import SimpleNamespace

import pytest

from mcpgreen import Client, Context, ElicitAnswer, Principal, RpcError, Server, Settings, ToolError
from mcpgreen.server.auth.principal import NamedCaller
from tests.support import ERAS, HANDSHAKE, SERVERS, STATELESS, eventually, write
from tests.support.web import Browser, Site

OPERATED = SERVERS / "operated.py"


def recording(server):
    records = queue.Queue()
    server.on_call(lambda record: record.method == "tools/call" and records.put(record))
    return records


@pytest.mark.parametrize("version", ERAS)
def test_each_request_has_the_outcome_that_its_client_got(server, version):
    records, began, over = recording(server), threading.Event(), threading.Event()

    @server.tool(timeout=0.05)
    def late():
        over.wait(10)
        return "too late"

    @server.tool
    def held():
        began.set()
        over.wait(10)

    @server.tool
    def take(items: list[int]):
        return items.pop()

    @server.tool
    def refuse():
        raise ToolError("No.")

    server.tool(name="crash")(lambda: 1 / 0)
    server.tool(name="guarded", scopes=["other"])(lambda: 1)

    def outcome(tool, **arguments):
        try:
            shown = client.call_tool(tool, arguments).text
        except RpcError as error:
            shown = error.message
        record = records.get(timeout=10)
        assert (record.name, record.arguments, record.principal) == (tool, arguments, ann)
        assert record.reference is None or record.reference in shown
        return record.outcome, bool(record.reference)

    ann = Principal("ann")
    with Client.in_process(server, principal=ann, protocol_versions=[version]) as client:
        assert outcome("take", items=[1, 2]) == ("ok", False)
        assert outcome("refuse") == ("error", False)
        assert outcome("crash") == ("error", True)
        assert outcome("late") == ("timeout", False)
        for refused in (outcome("take", items="x"), outcome("unknown"), outcome("guarded")):
            assert refused == ("refused", False)
        pending = client.submit_tool("held")
        assert began.wait(10)
        pending.cancel()
        assert records.get(timeout=10).outcome == "cancelled"
        over.set()
    assert records.empty()


def test_a_call_that_finds_no_room_is_refused(connect):
    server, over = Server("s", settings=Settings(max_concurrency=1, max_queue=0)), threading.Event()
    records = recording(server)
    server.tool(name="held")(lambda: over.wait(10))
    client = connect(server)
    calls = [client.submit_tool("held") for _ in range(2)]
    assert (record := records.get(timeout=10)).error_code == -31000
    assert record.outcome == "refused"
    over.set()
    assert eventually(lambda: all(each.done() for each in calls))


def test_a_retry_a_task_and_a_mount_are_each_recorded_once(server, connect):
    inner = Server("inner")
    server.mount(inner, "in_")
    outer_records, inner_records = recording(server), recording(inner)

    @inner.tool
    def ask(ctx: Context):
        return ctx.elicit("Sure?").action

    server.tool(name="job", task=True)(lambda: "done")
    client = connect(server, STATELESS, on_elicit=lambda asked: ElicitAnswer.accept({}))
    assert (client.call_tool("in_ask").text, client.call_tool("job").text) == ("accept", "done")
    client.close()
    seen = sorted((each.name, each.outcome) for each in outer_records.queue)
    assert seen == [("in_ask", "ok"), ("in_ask", "ok"), ("job", "ok")]
    assert {each.name for each in inner_records.queue} == {"in_ask"}


def test_a_hook_runs_inside_around_and_its_failure_costs_no_answer(server, connect):
    events, crashes = [], queue.Queue()
    server.on_error(crashes.put)
    server.tool(name="one")(lambda: 1)

    @server.around
    def around():
        events.append("in")
        yield

    server.on_call(lambda record: record.name == "one" and 1 / 0)
    client = connect(server)
    eventually(lambda: len(events) == 1)
    assert client.call_tool("one").text == "1"
    assert isinstance(crashes.get(timeout=10), ZeroDivisionError)
    assert events == ["in"] * 3


def lines_of(stderr):
    return [json.loads(line) for line in stderr.splitlines() if line.startswith("{")]


def test_the_access_log_over_http():
    with Site.serve(
        OPERATED, "--access-log", "--verify-token", "operated:verify", cwd=OPERATED.parent
    ) as site:
        Browser(site, STATELESS, "ann").call("free", password="hunter2").json()
        assert Browser(site, STATELESS, "wrong").call("free").status == 401
        assert Browser(site, HANDSHAKE, "ann").call("free").status == 400
        Browser(site, STATELESS, "ann").post("tools/call", {"Mcp-Name": "x"}, name="free")
        Browser(site, STATELESS, "ann").post("no/such")
        eventually(lambda: len(lines_of(site.stderr)) == 5)
        fields = ("outcome", "name", "principal", "http_status", "error_code")
        assert {tuple(map(line.get, fields)) for line in lines_of(site.stderr)} == {
            ("ok", "free", "ann", None, None),
            ("refused", "free", None, 401, -32600),
            ("refused", None, "ann", 400, -32600),
            ("refused", "free", "ann", None, -32020),
            ("refused", None, "ann", None, -32601),
        }
        assert "hunter2" not in site.stderr
        assert "wrong" not in site.stderr


def test_the_access_log_has_no_hash_of_a_token_and_no_password_of_a_uri():
    with Site.serve(
        OPERATED, "--access-log", "--verify-token", "operated:verify", cwd=OPERATED.parent
    ) as site:
        uri = "db://ann:hunter2@host/a@b?key=hunter2"
        Browser(site, STATELESS, "nameless").post("resources/read", uri=uri).json()
        (line,) = eventually(lambda: lines_of(site.stderr))
        assert (line["name"], line.get("principal")) == ("db://host/a@b", None)


def test_the_access_log_leaves_out_a_principal_that_is_named_by_its_token():
    with Site.serve(
        OPERATED, "--access-log", "--verify-token", "operated:verify", cwd=OPERATED.parent
    ) as site:
        Browser(site, STATELESS, token := "5e" * 10).call("free").json()
        (line,) = eventually(lambda: lines_of(site.stderr))
        assert (line["outcome"], line.get("principal")) == ("ok", None)
        assert token not in site.stderr


def test_a_slow_hook_takes_no_calls_place(connect):
    server, over = Server("s", settings=Settings(max_concurrency=1)), threading.Event()
    server.tool(name="one")(lambda: 1)
    server.on_call(lambda record: over.wait(30))
    client = connect(server)
    try:
        assert [client.submit_tool("one").result(10).text for _ in range(3)] == ["1"] * 3
    finally:
        over.set()


@pytest.mark.parametrize("flags", [[], ["--no-patch"]])
def test_the_access_log_over_stdio_is_whole_at_the_exit(serve, flags):
    wire = serve("server.tool(name='one')(lambda: 1)", "--access-log", *flags)
    for request_id in [wire.start("one") for _ in range(200)]:
        wire.reply(request_id)
    wire.ping()
    wire.finish()
    methods = sorted(line["method"] for line in lines_of(wire.stderr))
    assert methods == ["initialize", "ping", *["tools/call"] * 200]


def test_the_access_log_names_the_tool_that_ran_and_the_start_of_a_tasks_id(tmp_path):
    source = """
        import time
        from mcpgreen import Server

        server = Server("jobs")
        server.tool(name="one")(lambda: 1)
        server.tool(name="long", task=True)(lambda: time.sleep(30))
        verify = {"ann": "ann"}.get
    """
    flags = ["--access-log", "--search-above", "1", "--verify-token", "jobs:verify"]
    flags += ["--drain-timeout", "0.1"]
    with Site.serve(write(tmp_path / "jobs.py", source), *flags, cwd=tmp_path) as site:
        with Client.http(site.url, auth="ann") as client:
            client.call_tool("run_write_tool", {"name": "one"})
            task_id = client.submit_tool("long").task_id
            client.call_tool("cancel_task", {"task_id": task_id})
        for token, method in [("ann", "tasks/get"), ("ann", "tasks/cancel"), ("no", "tasks/get")]:
            Browser(site, STATELESS, token).post(method, {"Mcp-Name": task_id}, taskId=task_id)
        expected = {
            ("tools/call", "run_write_tool", "one", None, None),
            ("tools/call", "long", None, task_id[:8], None),
            ("tools/call", "cancel_task", None, task_id[:8], None),
            ("tasks/get", None, None, task_id[:8], None),
            ("tasks/cancel", None, None, task_id[:8], None),
            ("tasks/get", None, None, task_id[:8], 401),
        }
        fields = ("method", "name", "tool", "task", "http_status")
        eventually(lambda: expected <= {tuple(map(e.get, fields)) for e in lines_of(site.stderr)})
        assert task_id not in site.stderr


def test_a_token_is_reached_as_its_user_and_an_anonymous_one_has_no_account():
    ann = SimpleNamespace(is_authenticated=True, pk=1, get_username=lambda: "ann")
    for principal in (ann, (ann, "key"), SimpleNamespace(pk="key", user=ann)):
        caller = NamedCaller(principal, is_remote=True)
        assert (caller.account.name, caller.is_principal(ann)) == ("ann", True)
        assert not caller.is_principal(SimpleNamespace(pk=2))
    nobody = SimpleNamespace(is_authenticated=False, is_anonymous=True, is_active=False)
    assert NamedCaller((nobody, "key"), is_remote=True).account is None
