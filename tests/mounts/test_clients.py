"""Mounted clients: fidelity, isolation of callers, and upstreams that fail."""

import json
import os
import queue
import signal
import sys
import threading

import psutil
import pytest

from mcpgreen import (
    Client,
    ClientManager,
    Context,
    ElicitAnswer,
    Entry,
    Extension,
    Resource,
    RpcError,
    Server,
    Settings,
    Source,
    ToolResult,
)
from tests.support import (
    ERAS,
    HANDSHAKE,
    KITCHEN,
    PATIENCE,
    SERVE,
    SERVERS,
    STATELESS,
    eventually,
    is_gone,
    run,
    write,
)
from tests.support.web import Site

EACH_ERA = pytest.mark.parametrize("version", ERAS)
EACH_UPSTREAM = pytest.mark.parametrize("theirs", ERAS)
ODD = SERVERS / "odd.py"


@pytest.fixture
def mount(server, stack):
    """Mount a client of a Server, of a command, or by default of the kitchen."""

    def start(upstream=(*SERVE, KITCHEN), version=None, prefix="", **options):
        options["protocol_versions"] = version
        if isinstance(upstream, Server):
            client = Client.in_process(upstream, **options)
        else:
            client = Client.stdio(upstream[0], upstream[1:], **options)
        stack.callback(client.close)
        server.mount(client, prefix)
        return client

    return start


def named(name, *tools, uri=None):
    server = Server(name)
    for tool in tools:
        server.tool(lambda: name, name=tool)
    if uri:
        server.resource(uri, name="page")(lambda: name)
    return server


def names(entries):
    return [entry.name for entry in entries]


@EACH_ERA
@EACH_UPSTREAM
def test_unknown_fields_cross_both_ways(server, mount, connect, version, theirs):
    future = {"x-future": {"a": [1]}, "_meta": {"example.com/k": 1}}
    block = {"type": "text", "text": "hi", **future}
    listings = {
        "tools": {"name": "t", "inputSchema": {"type": "object"}, **future},
        "prompts": {"name": "p", **future},
        "resources": {"name": "r", "uri": "a://r", **future},
        "resourceTemplates": {"name": "u", "uriTemplate": "a://u{/path*}", **future},
    }
    results = {
        "tools/call": {"content": [block, {"type": "hologram"}], **future},
        "prompts/get": {"messages": [{"role": "user", "content": block, **future}], **future},
        "resources/read": {"contents": [{"uri": "a://r", "text": "hi", **future}], **future},
        "completion/complete": {"completion": {"values": ["v"], **future}, **future},
    }
    received = []

    class Listed(Source):
        kinds = tuple(listings)

        def entries(self, kind, ctx):
            return [Entry(listings[kind])]

    def answer(request, proceed):
        if request.method not in results:
            return proceed()
        received.append(request.params)
        return results[request.method]

    upstream = Server("future")
    upstream.add_source(Listed())
    upstream.add_extension(Extension(wrap=answer))
    mount(upstream, theirs, "up_")
    client = connect(server, version)
    listed = client.tools(), client.prompts(), client.resources(), client.resource_templates()
    assert [each[0].raw for each in listed] == [
        {**listing, "name": f"up_{listing['name']}"} for listing in listings.values()
    ]
    completing = {"ref": {"type": "ref/prompt", "name": "up_p"}, "argument": {"name": "a"}}
    for method, params in [
        ("tools/call", {"name": "up_t"}),
        ("prompts/get", {"name": "up_p"}),
        ("resources/read", {"uri": "a://r"}),
        ("resources/read", {"uri": "a://u/which/we/cannot/match"}),
        ("completion/complete", completing),
    ]:
        result = client.request(method, {**params, **future})
        server_info = result["_meta"].pop("io.modelcontextprotocol/serverInfo", {"name": "test"})
        assert server_info["name"] == "test"
        assert {key: result[key] for key in results[method]} == results[method]
        assert received[-1]["x-future"] == {"a": [1]}
        assert received[-1]["_meta"]["example.com/k"] == 1
    assert (received[0]["name"], received[-1]["ref"]["name"]) == ("t", "p")


def test_a_structure_that_only_the_newest_revision_allows(server, mount, connect):
    class Rows(Source):
        def entries(self, kind, ctx):
            listing = {"name": "rows", "inputSchema": {}, "outputSchema": {"type": "array"}}
            return [Entry(listing, lambda call: ToolResult(structured_content=[1]))]

    (upstream := Server("rows")).add_source(Rows())
    mount(upstream, STATELESS)
    new, old = connect(server, STATELESS), connect(server, HANDSHAKE)
    assert (new.tools()[0].output_schema, old.tools()[0].output_schema) == ({"type": "array"}, None)
    assert new.call_tool("rows").structured_content == [1]
    assert old.call_tool("rows").raw == {"content": [{"type": "text", "text": "[1]"}]}


@EACH_ERA
@EACH_UPSTREAM
def test_cancellation_crosses(server, mount, connect, version, theirs):
    upstream, logs = mount(version=theirs), queue.Queue()
    call = connect(server, version, on_log=logs.put).submit_tool("nap")
    assert logs.get(timeout=PATIENCE).data == "started"
    call.cancel()
    assert upstream.call_tool("entries", {"at_least": 1}).text == '["woke"]'


@EACH_ERA
@EACH_UPSTREAM
def test_subscribers_share_one_subscription_until_the_last_leaves(
    server, mount, connect, version, theirs
):
    upstream = named("up", uri="a://b")
    mounted = mount(upstream, theirs)
    heard = [queue.Queue(), queue.Queue()]
    clients = [connect(server, version) for _ in heard]
    for client, updates in zip(clients, heard):
        client.subscribe("a://b", updates.put)
    upstream.resource_updated("a://b")
    assert [updates.get(timeout=PATIENCE) for updates in heard] == ["a://b"] * 2
    clients[0].unsubscribe("a://b")
    upstream.resource_updated("a://b")
    assert heard[1].get(timeout=PATIENCE) == "a://b"
    clients[1].close()
    stray = queue.Queue()
    mounted.add_extension(Extension(notifications={"notifications/resources/updated": stray.put}))

    def is_unheard():
        upstream.resource_updated("a://b")
        mounted.ping()
        return stray.empty() or not stray.get()

    eventually(is_unheard)


def asking_server():
    server, both_running = Server("asks"), threading.Barrier(2)

    @server.tool
    def ask(ctx: Context, who: str, together: bool = False):
        if together:
            both_running.wait(PATIENCE)
        try:
            ctx.log("info", who)
            return ctx.elicit(who, {"name": str}).content["name"]
        finally:
            if together:
                both_running.wait(PATIENCE)

    return server


def answering(name, seen):
    def on_elicit(request):
        seen.append((name, request.message))
        return ElicitAnswer.accept({"name": name})

    return {"on_elicit": on_elicit, "on_log": lambda entry: seen.append((name, entry.data))}


def outcome(call):
    try:
        return call.result().text
    except RpcError as error:
        return error.message


@EACH_ERA
@EACH_UPSTREAM
def test_a_question_or_a_log_never_reaches_another_caller(server, mount, connect, version, theirs):
    mount(asking_server(), theirs)
    seen = []
    clients = {name: connect(server, version, **answering(name, seen)) for name in ("ann", "bob")}
    calls = [c.submit_tool("ask", {"who": name, "together": True}) for name, c in clients.items()]
    said = [outcome(call) for call in calls]
    if theirs == STATELESS:
        assert said == ["ann", "bob"]
    else:
        assert all("several" in each.lower() for each in said), said
    assert {("ann", "ann"), ("bob", "bob")} <= set(seen)
    assert clients["bob"].call_tool("ask", {"who": "bob"}).text == "bob"
    assert all(name == about for name, about in seen)


def test_callers_are_told_apart_through_two_gateways(server, connect, stack):
    inner, seen = Server("inner"), []
    for gateway, upstream, version in ((inner, asking_server(), HANDSHAKE), (server, inner, None)):
        gateway.mount(client := Client.in_process(upstream, protocol_versions=version))
        stack.callback(client.close)
    clients = {name: connect(server, **answering(name, seen)) for name in ("ann", "bob")}
    calls = [c.submit_tool("ask", {"who": name, "together": True}) for name, c in clients.items()]
    assert all("several callers" in outcome(call) for call in calls)
    assert sorted(seen) == [("ann", "ann"), ("bob", "bob")]


def test_an_odd_list_costs_no_other_upstream_its_own(server, mount, connect):
    deep = json.loads("[" * 300 + "]" * 300)
    for tools in ([{"name": "deep", "x": deep}], [{"name": name, "uri": {}} for name in "ab"]):
        mount([sys.executable, ODD, f"pages={json.dumps({'first': {'tools': tools}})}"])
    listed = connect(server).tools()
    assert (names(listed), listed[0].raw["inputSchema"]) == (["a", "b"], {"type": "object"})


@pytest.mark.parametrize("version", ERAS)
def test_a_source_that_is_slow_to_stop_is_unheard_after_unsubscribing(server, connect, version):
    notifiers = []

    class Watched(Entry):
        def subscribe(self, uri, notify):
            notifiers.append((notify, uri))
            return lambda: None

    class Notes(Source):
        kinds = ("resources",)

        def entries(self, kind, ctx):
            return [Watched({"name": name, "uri": f"a://{name}"}) for name in ("left", "kept")]

    @server.tool
    def touch() -> None:
        for notify, uri in notifiers:
            notify(uri)

    server.add_source(Notes())
    heard = queue.Queue()
    recorder = Extension(notifications={"notifications/resources/updated": heard.put})
    client = connect(server, version, extensions=[recorder])
    for uri in ("a://left", "a://kept"):
        client.subscribe(uri, len)
    client.unsubscribe("a://left")
    client.call_tool("touch")
    assert heard.get(timeout=PATIENCE)["uri"] == "a://kept"


def test_a_stopped_upstream_holds_up_no_other_read_or_subscription(server, mount, connect):
    server.settings = Settings(mount_timeout=3)
    stopped, well = mount(version=HANDSHAKE), named("well", uri="a://listed")
    well.resources.provider(lambda ctx: [hidden] * (ctx.method != "resources/list"))
    hidden = Resource.from_function(lambda: "found", "a://unlisted")
    mount(well)
    client, pid = connect(server, HANDSHAKE), stopped.call_tool("whoami").structured_content["pid"]
    eventually(lambda: len(client.resources(refresh=True)) == 4)
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        assert client.read_resource("a://unlisted").text == "found"
        for words in ("is unavailable", "is not answering"):
            with pytest.raises(RpcError, match=words):
                client.subscribe("note://today", print)
        client.subscribe("a://listed", print)
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_question_that_the_upstream_withdraws_is_withdrawn(server, mount, connect):
    mount((*SERVE, KITCHEN, "--elicitation-timeout=0.2"), HANDSHAKE)
    finished = threading.Event()
    client = connect(
        server, HANDSHAKE, on_elicit=lambda _: finished.wait(PATIENCE) and ElicitAnswer.decline()
    )
    assert client.call_tool("order").text == "cancel"
    finished.set()


@EACH_UPSTREAM
def test_what_the_caller_lacks_is_told_in_the_callers_era(server, mount, connect, theirs):
    mount(version=theirs)
    assert "did not declare" in connect(server, HANDSHAKE).call_tool("order").text
    with pytest.raises(RpcError, match="-32021"):
        connect(server, STATELESS).call_tool("order")


@EACH_UPSTREAM
def test_a_client_that_is_already_connected_can_be_mounted(server, connect, theirs):
    server.mount(connect(asking_server(), theirs))
    assert connect(server, **answering("ann", [])).call_tool("ask", {"who": "ann"}).text == "ann"


@EACH_ERA
def test_the_callers_token_stays_at_the_gateway(tmp_path, version):
    echo = """
        from mcpgreen import Context, Server
        server = Server("echo")
        @server.tool
        def seen(ctx: Context):
            return {"headers": dict(ctx.headers), "params": ctx.params, "principal": ctx.principal}
        def verify(token):
            return "ann"
    """
    write(tmp_path / "echo.py", echo)
    with Site.serve("echo.py", cwd=tmp_path) as upstream:
        entry = {"url": upstream.url, "headers": {"X-Key": "the-gateways-own"}}
        write(tmp_path / "mcp.json", json.dumps({"mcpServers": {"up": entry}}))
        flags = ["--mount-config=mcp.json", "--verify-token=echo:verify"]
        with Site.serve(*flags, cwd=tmp_path) as site:
            options = {"auth": "s3cret", "headers": {"Cookie": "s3cret"}}
            with Client.http(site.url, protocol_versions=version, **options) as client:
                said = client.call_tool("up__seen").text
    assert "the-gateways-own" in said
    assert "s3cret" not in said
    assert '"principal":null' in said


def test_dead_and_hung_upstreams_cost_only_their_own_entries(server, mount, connect, capfd):
    server.settings = Settings(mount_timeout=1)
    server.tool(lambda: "own", name="own")
    mount(["/no/such/program"], prefix="dead_", name="dead")
    mount(
        [sys.executable, "-c", "print('pass' + 'word', file=__import__('sys').stderr)"], prefix="x_"
    )
    for number in range(3):
        mount([sys.executable, ODD, "mute"], prefix=f"hung{number}_", connect_timeout=None)
    mount(named("well", "tool", uri="a://b"), prefix="well_")
    client = connect(server)
    assert client.call_tool("well_tool").text == "well"
    assert client.read_resource("a://b").text == "well"
    assert names(client.tools()) == ["own", "well_tool"]
    assert client.call_tool("dead_tool").text == "The mounted server 'dead' is unavailable."
    assert "password" not in client.call_tool("x_tool").text
    with pytest.raises(RpcError, match="not found"):
        client.read_resource("a://nowhere")
    assert "Going on without 'dead'" in capfd.readouterr().err


@EACH_ERA
def test_a_late_list_is_announced(server, mount, connect, version):
    server.settings = Settings(mount_timeout=0.05)
    upstream, ready, changes = named("slow", "tool"), threading.Event(), queue.Queue()
    upstream.tools.provider(lambda ctx: ready.wait(PATIENCE) and [])
    mount(upstream)
    client = connect(server, version, on_list_changed=changes.put)
    assert client.tools() == []
    ready.set()
    assert changes.get(timeout=PATIENCE) == "tools"
    eventually(lambda: names(client.tools()) == ["tool"])


@EACH_UPSTREAM
def test_an_upstream_that_dies_fails_its_call_and_is_started_again(server, mount, connect, theirs):
    mount(version=theirs, name="kitchen")
    client = connect(server)
    assert "'kitchen' is unavailable" in client.call_tool("fail", {"kind": "die"}).text
    assert client.call_tool("add", {"a": 1}).text == "1"
    assert "add" in names(client.tools())


def test_calls_to_a_stuck_upstream_do_not_use_up_the_threads(server, mount, connect):
    server.settings = Settings(max_threads=2)
    server.tool(lambda: "own", name="own")
    mount()
    client = connect(server)
    stuck = [client.submit_tool("hold") for _ in range(5)]
    assert client.call_tool("own").text == "own"
    client.call_tool("open_gate")
    assert [call.result().text for call in stuck] == ["passed"] * 5


def test_a_clash_of_names_names_both(server, mount, connect):
    mount(named("left", "same", "other"))
    mount(named("right", "same"))
    client = connect(server)
    for attempt in (lambda: client.call_tool("same"), client.tools):
        with pytest.raises(RpcError, match=r"'left' and mounted server 'right' offer 'same'"):
            attempt()
    assert client.call_tool("other").text == "left"
    with pytest.raises(RpcError, match="Unknown tool: none"):
        client.call_tool("none")


def test_a_clash_of_uris_costs_only_that_uri(server, mount, connect, capfd):
    mount(named("one", uri="a://same"), prefix="a_")
    mount(named("two", uri="a://same"), prefix="b_")
    mount(named("three", uri="a://other"), prefix="c_")
    client = connect(server)
    assert [each.uri for each in client.resources()] == ["a://same", "a://other"]
    assert "'one' and mounted server 'two'" in capfd.readouterr().err
    with pytest.raises(RpcError, match="'one' and mounted server 'two'"):
        client.read_resource("a://same")


def test_paging_asks_each_upstream_once(server, mount, connect):
    server.settings = Settings(page_size=2)
    upstream, asked = named("many", *(f"t{n}" for n in range(9))), []
    upstream.add_extension(Extension(wrap=lambda r, proceed: asked.append(r.method) or proceed()))
    mount(upstream, STATELESS)
    client = connect(server)
    client.tools()
    asked.clear()
    assert len(client.tools()) == 9
    assert asked.count("tools/list") == 1


def test_middleware_sees_and_changes_what_is_forwarded(server, mount, connect):
    @server.middleware
    def double(call, proceed):
        call.arguments = {"a": call.arguments["a"] * 2}
        return f"{call.name} gave {proceed().text}"

    mount(prefix="k_")
    assert connect(server).call_tool("k_add", {"a": 2}).text == "k_add gave 4"


def kitchen_entry(**more):
    return {"command": SERVE[0], "args": [*SERVE[1:], str(KITCHEN)], **more}


def test_a_manager_is_mounted_by_its_servers_names(server, connect):
    config = {"my kitchen": kitchen_entry(), "off": kitchen_entry(disabled=True), "bad": {"x": 1}}
    with ClientManager({"mcpServers": config}) as manager:
        server.mount(manager, "all.")
        client = connect(server)
        assert client.call_tool("all.my_kitchen__add", {"a": 3}).text == "3"
        assert {name.partition("__")[0] for name in names(client.tools())} == {"all.my_kitchen"}
        assert "unavailable" in client.call_tool("all.bad__x").text


@pytest.mark.parametrize("how", ["end of input", "SIGTERM", "both"])
def test_the_gateways_children_end_with_it(spawn, tmp_path, how):
    odd = {
        "command": sys.executable,
        "args": [str(ODD), "stubborn", "grandchild", f"farewell={tmp_path}/eof"],
    }
    config = write(tmp_path / "mcp.json", json.dumps({"mcpServers": {"odd": odd}}))
    wire = spawn(*SERVE, KITCHEN, "--mount-config", config).open()
    pids = wire.call("odd__facts")["result"]["structuredContent"]["pids"]
    assert "result" in wire.call("add", a=1)
    if how == "both":
        wire.process.stdin.close()
        eventually((tmp_path / "eof").exists)
    if how != "end of input":
        wire.process.send_signal(signal.SIGTERM)
        wire.process.wait(PATIENCE)
    wire.finish()
    assert all(eventually(lambda pid=pid: is_gone(pid)) for pid in pids)


def test_a_config_that_lists_its_own_gateway_starts_it_once(spawn, tmp_path):
    config = tmp_path / "mcp.json"
    printed = run(*SERVE[:-1], "config", "--mount-config", "mcp.json", cwd=tmp_path).stdout
    servers = {**json.loads(printed)["mcpServers"], "k": kitchen_entry()}
    write(config, json.dumps({"mcpServers": servers}))
    wire = spawn(servers["gateway"]["command"], *servers["gateway"]["args"], cwd="/").open()
    assert {tool["name"][:3] for tool in wire.ask("tools/list")["result"]["tools"]} == {"k__"}
    wire.wait_for_stderr("lists the gateway that serves it")


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (None, [], "Cannot read"),
        ("{", [], "line 1"),
        ("{}", [], "has no servers"),
        ('{"a": {"command": "x"}}', ["--mount-prefix=a b"], "A prefix is made of"),
    ],
)
def test_a_bad_config_gets_one_line(tmp_path, content, flags, words):
    if content is not None:
        write(tmp_path / "mcp.json", content)
    done = run(*SERVE, "--mount-config", tmp_path / "mcp.json", *flags)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr
