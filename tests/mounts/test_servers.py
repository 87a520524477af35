"""A Server mounted on another in the same process."""

import itertools
import sys

import pytest

from mcpgreen import Client, Context, Extension, RpcError, Server, Settings, Tool, ToolError
from mcpgreen.mounts.servers import NestedServer
from mcpgreen.runtime.waiting import Event
from tests.support import ERAS, STATELESS, write
from tests.support.web import Site
from tests.support.wire import text


def traced(name, trace):
    server = Server(name)

    @server.lifespan
    def lifespan():
        trace.append(f"{name} starts")
        yield name
        trace.append(f"{name} stops")

    @server.around
    def around():
        try:
            yield
        except KeyError:
            trace.append(f"{name} rolls back")
            raise

    @server.middleware
    def middleware(call, proceed):
        result = proceed()
        trace.append(f"{call.context.state} saw {call.name}")
        return result

    server.on_error(lambda error: trace.append(f"{name} tracks {type(error).__name__}"))
    return server


@pytest.mark.parametrize("version", ERAS)
def test_each_server_keeps_its_own_hooks_and_state(version):
    trace = []
    outer, middle, inner = (traced(name, trace) for name in ("outer", "middle", "inner"))
    outer.mount(middle, "m_")
    middle.mount(inner, "i_")

    @inner.tool
    def where(ctx: Context, fail: bool = False):
        return {}["bug"] if fail else f"{ctx.server.name} {ctx.state}"

    with Client.in_process(outer, protocol_versions=version) as client:
        assert [tool.name for tool in client.tools()] == ["m_i_where"]
        assert client.call_tool("m_i_where").text == "inner inner"
        assert client.call_tool("m_i_where", {"fail": True}).text.startswith("Internal error")
    inside_out = ("inner", "middle", "outer")
    assert trace == [
        *(f"{name} starts" for name in reversed(inside_out)),
        *("inner saw where", "middle saw i_where", "outer saw m_i_where"),
        *(f"{name} rolls back" for name in inside_out),
        *(f"{name} tracks KeyError" for name in inside_out),
        *(f"{name} stops" for name in inside_out),
    ]


def test_mounting_while_serving_starts_the_lifespan_and_pages_hold(server, connect):
    server.settings, trace = Settings(page_size=2), []
    server.tool(lambda: "own", name="own")
    client, late = connect(server), traced("late", trace)
    for name in "abcde":
        late.tool(lambda: "late", name=name)
    server.mount(late)
    assert [tool.name for tool in client.tools()] == ["own", *"abcde"]
    client.close()
    assert trace == ["late starts", "late stops"]


def test_its_extensions_guard_it(server, connect):
    def guard(request, proceed):
        if request.method == "tools/call":
            raise ToolError("Closed.")
        return {**proceed(), "tools": []}

    inner = Server("inner")
    inner.tool(lambda: "secret", name="tool")
    inner.add_extension(Extension(wrap=guard))
    server.mount(inner)
    client = connect(server)
    assert (client.tools(), client.call_tool("tool").text) == ([], "Closed.")


def test_clashes_and_circles_are_refused_at_once(server, connect):
    left, right = Server("left"), Server("right")
    for each in (left, right):
        each.tool(lambda: "", name="same")
    server.mount(left)
    for attempt, words in [
        (lambda: server.mount(right), "'left' and mounted server 'right' offer 'same'"),
        (lambda: left.mount(right), "Both server 'left' and mounted server 'right'"),
        (lambda: left.mount(server, "a_"), "inside itself"),
        (lambda: server.mount("right"), "takes a Server, a Client or a ClientManager"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            attempt()
    server.mount(right, "right_")
    server.tools.add(Tool.from_function(lambda: "", name="right_same"))
    with pytest.raises(RpcError, match="'test' and mounted server 'right' offer 'right_same'"):
        connect(server).tools()


@pytest.mark.parametrize("version", ERAS)
def test_it_sees_the_principal_and_not_the_token(tmp_path, version):
    source = """
        from mcpgreen import Context, Server, Tool
        server, inner = Server("outer"), Server("inner")
        def seen(ctx: Context):
            return {"principal": ctx.principal, "headers": dict(ctx.headers)}
        inner.tools.provider(lambda ctx: [Tool.from_function(seen)] * (ctx.principal == "ann"))
        server.mount(inner)
        def verify(token):
            return token[:3]
    """
    write(tmp_path / "both.py", source)
    with Site.serve("both:server", "--verify-token=both:verify", cwd=tmp_path) as site:
        options = {"protocol_versions": version, "headers": {"X-Team": "a"}}
        with Client.http(site.url, auth="ann-s3cret", **options) as ann:
            said = ann.call_tool("seen")
        with Client.http(site.url, auth="bob-s3cret", **options) as bob:
            assert bob.tools() == []
            with pytest.raises(RpcError, match="Unknown tool"):
                bob.call_tool("seen")
    assert said.structured_content["principal"] == "ann"
    assert said.structured_content["headers"]["x-team"] == "a"
    assert "s3cret" not in said.text


def test_on_a_thread_each_around_hook_sees_its_own_server(serve):
    wire = serve("""
        inner, seen = Server("inner"), []
        def around():
            seen.append(current_context().server.name)
            yield
        server.around(around)
        inner.around(around)
        inner.tool(lambda: [*seen[-4:], current_context().server.name], name="t", thread=True)
        server.mount(inner)
        del inner
    """)
    assert text(wire.call("t")) == '["test","inner","test","inner","inner"]'


@pytest.mark.parametrize("line", range(8))
def test_a_recorded_call_may_be_stopped_at_any_point_on_its_way_in(line):
    outer, inner, errors = Server("outer"), Server("inner"), []
    inner.tool(lambda: "done", name="work")
    outer.mount(inner)
    outer.on_call(lambda record: None)
    outer.on_error(errors.append)

    @outer.middleware
    def stop_as_another_thread_would(invocation, proceed):
        lines = itertools.count()

        def trace(frame, event, argument):
            if event == "line" and next(lines) == line:
                invocation.context.call.stop(RpcError(1, "Stopped."))
            return trace if frame.f_code is NestedServer._forward.__code__ else None

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            return proceed()
        finally:
            sys.settrace(previous)

    with Client.in_process(outer) as client, pytest.raises(RpcError, match="Stopped"):
        client.call_tool("work")
    assert errors == []


def test_a_timeout_in_a_mounted_server_names_the_server_that_was_called(connect):
    inner, outer = Server("inner"), Server("outer")

    @inner.tool(timeout=0.05)
    def slow(ctx: Context):
        ctx.call.wait(Event())

    outer.mount(inner)
    result = connect(outer, STATELESS).call_tool("slow")
    assert "Timed out" in result.text
    assert result.meta["io.modelcontextprotocol/serverInfo"]["name"] == "outer"


@pytest.mark.parametrize("reader", [None, "outer", "middle", "inner"])
def test_a_result_is_cut_and_is_plain_data_for_middleware_at_any_level(connect, reader):
    servers = {name: Server(name) for name in ("middle", "inner")}
    outer = servers["outer"] = Server("outer", settings=Settings(max_result_bytes=2000))
    outer.mount(servers["middle"])
    servers["middle"].mount(servers["inner"])
    servers["inner"].tool(lambda count: {"rows": list(range(count))}, name="rows")
    seen = []

    def note(call, proceed):
        result = proceed()
        seen.append(result.structured_content)
        return result

    if reader:
        servers[reader].middleware(note)
    client = connect(outer)
    assert client.call_tool("rows", {"count": 2}).structured_content == {"rows": [0, 1]}
    assert seen == ([{"rows": [0, 1]}] if reader else [])
    rows = client.call_tool("rows", {"count": 5000}).structured_content["rows"]
    assert 50 < len(rows) < 500 and rows == list(range(len(rows)))
