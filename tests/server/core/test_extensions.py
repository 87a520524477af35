"""The server's seams: methods, the chain and sources."""

import queue
import threading

import pytest

from mcpgreen import (
    Context,
    ElicitAnswer,
    Entry,
    Extension,
    RequestTimeout,
    RpcError,
    Server,
    Settings,
    Source,
    ToolError,
)
from tests.support import ERAS, HANDSHAKE, PATIENCE, ROOT, STATELESS, VERSIONS, need, run, write
from tests.support.wire import code, hello, text

EACH_ERA = pytest.mark.parametrize("version", ERAS)
BOTH_MODES = pytest.mark.parametrize("flags", [(), ("--no-patch",)], ids=["patched", "threads"])


def recorder(seen):
    return Extension(wrap=lambda request, proceed: seen.append(request.method) or proceed())


@pytest.mark.parametrize("version", VERSIONS)
def test_a_method_is_served_in_every_revision(server, connect, version):
    @server.method("acme/sum")
    def total(params, ctx):
        return {"sum": sum(params["of"]), "set": {2, 1}, "by": ctx.method}

    server.method("acme/nothing")(lambda params, ctx: None)
    client = connect(server, version)
    result = client.request("acme/sum", {"of": [1, 2]})
    assert (result["sum"], result["set"], result["by"]) == (3, [1, 2], "acme/sum")
    assert client.request("acme/nothing").keys() <= {"resultType", "_meta"}


@EACH_ERA
def test_a_method_fails_times_out_and_is_cancelled_as_a_tool_is(server, connect, version):
    stopped = queue.Queue()

    def wait(params, ctx):
        try:
            while not threading.Event().wait(0.01):
                ctx.check_cancelled()
        finally:
            stopped.put(ctx.method)

    server.method("acme/wait")(wait)
    server.method("acme/limited", timeout=0.05)(wait)
    server.method("acme/bug")(lambda params, ctx: {}["s3cret"])
    server.method("acme/list")(lambda params, ctx: [])
    client = connect(server, version)
    with pytest.raises(RequestTimeout):
        client.request("acme/wait", timeout=0.5)
    assert stopped.get(timeout=PATIENCE) == "acme/wait"
    for method, words in [
        ("acme/limited", "Timed out after 0.05 s"),
        ("acme/bug", r"^Internal error \(reference \w+\)"),
        ("acme/list", "must return a dict, not list"),
    ]:
        with pytest.raises(RpcError, match=words):
            client.request(method)


def test_a_method_waits_for_the_handshake(serve):
    wire = serve("server.method('test/x')(lambda params, ctx: {})", opened=False)
    assert wire.ask("test/x")["error"]["message"] == "Method [test/x] is not allowed."
    assert wire.open().ask("test/x")["result"] == {}


def test_mistakes_are_refused_where_they_are_made(server):
    async def awaits(params, ctx): ...

    server.add_extension(Extension("com.example/a", methods={"a/b": lambda params, ctx: {}}))
    for attempt, words in [
        (lambda: server.method("tools/list")(lambda params, ctx: {}), "already served"),
        (lambda: server.method("a/c")(awaits), "async def"),
        (lambda: server.method("a/c")(lambda params: {}), r"must take \(params, ctx\)"),
        (lambda: server.method(awaits), "needs a request's name"),
        (lambda: server.add_extension(Extension("audit")), "com.example/audit"),
        (lambda: server.add_extension(Extension("com.example/a")), "added already"),
        (lambda: server.add_extension(Extension(methods={"a/b": print})), "com.example/a.*a/b"),
        (lambda: server.add_extension(Extension(wrap=awaits)), "async def"),
        (lambda: server.add_extension(Extension), "an instance"),
        (lambda: server.add_source([]), "Expected a Source"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            attempt()


@EACH_ERA
def test_every_request_passes_the_chain_and_middleware_sees_only_calls(server, connect, version):
    seen, invoked = [], []
    server.add_extension(recorder(seen))
    server.middleware(lambda call, proceed: invoked.append(call.name) or proceed())
    server.tool(lambda: "ok", name="known")
    server.resource("a://b")(lambda: "b")
    client = connect(server, version)
    client.ping()
    client.list_tools()
    client.call_tool("known")
    client.subscribe("a://b", print)
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call_tool("unknown")
    with pytest.raises(RpcError, match="-32601"):
        client.request("no/such")
    opening, ping, subscribe = {
        HANDSHAKE: ("initialize", "ping", "resources/subscribe"),
        STATELESS: ("server/discover", "server/discover", "subscriptions/listen"),
    }[version]
    assert seen == [opening, ping, "tools/list", "tools/call", subscribe, "tools/call", "no/such"]
    assert invoked == ["known"]


@EACH_ERA
def test_the_order_of_the_hooks_and_what_a_wrapper_may_change(server, connect, version):
    order = []

    def wrapper(name):
        def wrap(request, proceed):
            if request.method != "tools/call":
                return proceed()
            order.append(name)
            said = request.params["arguments"]["said"]
            request.params = {**request.params, "arguments": {"said": said + name}}
            return {**proceed(), "_meta": {"last": name}}

        return Extension(wrap=wrap)

    @server.around
    def around():
        order.append("around")
        yield

    server.add_extension(wrapper("1"))
    server.add_extension(wrapper("2"))
    server.middleware(lambda call, proceed: order.append("middleware") or proceed())
    server.tool(lambda said: said, name="echo")
    result = connect(server, version).call_tool("echo", {"said": "0"})
    assert (result.text, result.meta["last"]) == ("012", "1")
    assert order[-4:] == ["around", "1", "2", "middleware"]


@pytest.mark.parametrize("replay", [False, True])
def test_changing_the_arguments_does_not_spoil_a_retry(server, connect, replay):
    @server.middleware
    def stamp(call, proceed):
        call.arguments["who"] = "ann"
        return proceed()

    @server.tool(replay=replay)
    def ask(ctx: Context, who: str = ""):
        return f"{who}: {ctx.elicit('Sure?').action}"

    client = connect(server, STATELESS, on_elicit=lambda request: ElicitAnswer.accept())
    assert client.call_tool("ask", {"who": "bob"}).text == "ann: accept"


@BOTH_MODES
def test_with_a_chain_pings_still_skip_a_full_server(serve, flags):
    source = """
        import time
        server.add_extension(Extension(wrap=lambda r, proceed: {**proceed(), "_meta": {"seen": 1}}))
        @server.tool
        def nap(ctx: Context):
            ctx.log("info", "started")
            time.sleep(60)
    """
    wire = serve(source, "--max-concurrency=1", "--max-queue=0", "--max-threads=1", *flags)
    wire.begin("nap")
    assert wire.ask("ping")["result"] == {"_meta": {"seen": 1}}
    assert code(wire.call("nap")) == -31000


@BOTH_MODES
def test_a_ping_in_the_chain_takes_no_calls_place(serve, flags):
    source = """
        import time
        def hold_pings(request, proceed):
            if request.method == "ping":
                request.context.log("info", "started")
                time.sleep(60)
            return proceed()
        server.add_extension(Extension(wrap=hold_pings))
        server.tool(lambda: "done", name="work")
    """
    wire = serve(source, "--max-concurrency=1", "--max-queue=0", *flags)
    wire.send({"jsonrpc": "2.0", "id": "held", "method": "ping"})
    wire.incoming("notifications/message")
    assert wire.call("work")["result"]["content"][0]["text"] == "done"


def test_with_a_chain_pings_are_answered_while_a_tool_spins(serve):
    wire = serve("""
        server.add_extension(Extension(wrap=lambda request, proceed: proceed()))
        @server.tool
        def spin(ctx: Context):
            ctx.log("info", "started")
            while not ctx.cancelled:
                pass
    """)
    spinning = wire.begin("spin")
    wire.ping()
    wire.cancel(spinning)


@BOTH_MODES
def test_a_handshake_may_be_pipelined_or_refused(serve, flags):
    source = """
        import time
        def wrap(request, proceed):
            time.sleep(0.05)
            if request.params.get("clientInfo", {}).get("name") == "banned":
                raise RpcError(403, "Not you.")
            return proceed()
        server.add_extension(Extension(wrap=wrap))
        server.tool(lambda: "ok", name="probe")
    """
    wire = serve(source, *flags, opened=False)
    assert code(wire.ask("initialize", **{**hello(), "clientInfo": {"name": "banned"}})) == 403
    wire.notify("notifications/initialized")
    assert code(wire.call("probe")) == -32600
    wire.request("initialize", **hello())
    wire.notify("notifications/initialized")
    assert text(wire.call("probe")) == "ok"


@EACH_ERA
def test_capabilities_and_notifications(connect, version):
    heard = queue.Queue()

    class Echo(Extension):
        identifier = "com.example/echo"
        capabilities = {"loud": True}
        notifications = {"notifications/echo": heard.put}

    server = Server("test", capabilities={"extensions": {"com.example/by-hand": {}}})
    server.add_extension(Echo())
    client = connect(server, version)
    declared = {"com.example/echo": {"loud": True}, "com.example/by-hand": {}}
    assert client.server_capabilities["extensions"] == declared
    client.notify("notifications/echo", {"n": 1})
    assert heard.get(timeout=PATIENCE)["n"] == 1


class Shelf(Source):
    kinds = ("tools", "prompts", "resources", "resourceTemplates")

    def __init__(self, *tools):
        self.tools = list(tools)

    def entries(self, kind, ctx):
        listings = {
            "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in self.tools],
            "prompts": [{"name": "greet"}],
            "resources": [{"name": "index", "uri": "shelf://index", "mimeType": "text/csv"}],
            "resourceTemplates": [{"name": "book", "uriTemplate": "shelf://book/{id}"}],
        }
        return [Entry(listing, self.run) for listing in listings[kind]]

    def run(self, call):
        if call.arguments.get("fail"):
            raise ToolError("As asked.")
        return f"{call.name} {call.arguments}"


@EACH_ERA
def test_a_source_serves_every_kind(connect, version):
    server, changes = Server("test", settings=Settings(page_size=2)), queue.Queue()
    server.tool(lambda: "", name="own")
    server.add_source(shelf := Shelf("a", "b", "c"))
    client = connect(server, version, on_list_changed=changes.put)
    assert [tool.name for tool in client.tools()] == ["own", "a", "b", "c"]
    assert client.call_tool("c", {"n": 1}).text == "c {'n': 1}"
    assert client.call_tool("c", {"fail": 1}).is_error
    assert client.get_prompt("greet").messages[0].text == "greet {}"
    assert client.read_resource("shelf://index").contents[0].mime_type == "text/csv"
    assert client.read_resource("shelf://book/7").text == "shelf://book/7 {'id': '7'}"
    assert client.complete("greet", "x").values == []
    shelf.tools.append("own")
    shelf.changed()
    assert changes.get(timeout=PATIENCE) == "tools"
    with pytest.raises(RpcError, match="Both server 'test' and Shelf offer 'own'"):
        client.tools()


def test_a_type_checker_finds_misspelt_options(tmp_path):
    mypy = need(next(ROOT.glob(".envs/lint-*/bin/mypy"), None), "Run scripts/lint first.")
    wrong = [
        "server.tool(timout=1)",
        "server.tool(f, timeout='1')",
        "server.resource('a://b', mimetype='x')",
        "server.prompt(titel='x')",
        "server.app('ui://a', border=True)",
        "server.method('a/b', threads=True)",
        "server.expose(f, treads=True)",
        "server.wsgi_app(secrets='x')",
        "Tool.from_function(f, nmae='x')",
        "Client.stdio('x', timout=1)",
    ]
    right = [
        "from mcpgreen import Client, Server, Tool",
        "server = Server('x')",
        "@server.tool(name='g', timeout=1, app='ui://a')",
        "@server.resource('a://b', mime_type='text/plain')",
        "@server.prompt",
        "def f() -> int: return 1",
        "n: int = f()",
    ]
    program = write(tmp_path / "program.py", "\n".join([*right, *wrong]))
    flags = ["--strict", "--follow-imports=silent", "--cache-dir", tmp_path / "cache"]
    printed = run(mypy, *flags, program, cwd=ROOT, timeout=85).stdout
    lines = {int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line}
    assert lines == {len(right) + 1 + at for at in range(len(wrong))}, printed
