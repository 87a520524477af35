"""The options that `Client.in_process` has for tests."""

import os
import queue
import statistics
import threading
import time
from typing import Annotated

import pytest

from mcpgreen import (
    Context,
    ElicitAnswer,
    Extension,
    Field,
    Principal,
    RpcError,
    Server,
    Tool,
    ToolError,
)
from tests.support import ERAS, PATIENCE, STATELESS, run_python

eras = pytest.mark.parametrize("version", ERAS)
either_way = pytest.mark.parametrize("inline", [False, True])


@eras
@either_way
def test_the_principal_is_who_calls(server, connect, version, inline):
    @server.tool
    def whoami(ctx: Context, region: Annotated[str, Field(header="Region")]):
        return [ctx.principal.subject, dict(ctx.headers)]

    server.tools.provider(lambda ctx: [Tool(lambda: 1, name=f"for_{ctx.principal.subject}")])
    server.resource("app://a", lambda: "a")
    server.resource("app://b", lambda: "b", name="b")
    ann = connect(server, version, principal=Principal("ann"), inline=inline)
    assert ann.call_tool("whoami", {"region": "eu"}).text == '["ann",{}]'
    assert [tool.name for tool in ann.tools()] == ["whoami", "for_ann"]
    heard = queue.Queue()
    for uri in ("app://a", "app://b"):
        ann.subscribe(uri, heard.put)
    server.resource_updated("app://a", to="bob")
    server.resource_updated("app://b", to="ann")
    assert heard.get(timeout=PATIENCE) == "app://b"


@eras
@either_way
def test_raise_errors_raises_what_would_have_been_hidden(server, connect, version, inline):
    inner, error = Server("inner"), ZeroDivisionError("mine")

    def crash():
        raise error

    @server.tool
    def refuse():
        raise ToolError("No.")

    server.tool(crash)
    server.resource("app://crash", crash)
    inner.tool(crash)
    server.mount(inner, "inner_")
    client = connect(server, version, raise_errors=True, inline=inline)
    for ask, target in [
        (client.call_tool, "crash"),
        (client.call_tool, "inner_crash"),
        (client.read_resource, "app://crash"),
        (lambda name: client.submit_tool(name).result(), "crash"),
    ]:
        with pytest.raises(ZeroDivisionError) as raised:
            ask(target)
        assert raised.value is error
    assert client.call_tool("refuse").is_error


@eras
@pytest.mark.parametrize("options", [{}, {"thread": True}, {"replay": True}], ids=str)
def test_inline_runs_everything_in_the_caller(server, connect, version, options):
    threads, progress, logs = set(), [], queue.Queue()
    server.tools.provider(lambda ctx: threads.add(threading.get_ident()))

    @server.tool(**options)
    def ask(ctx: Context):
        threads.add(threading.get_ident())
        name = ctx.elicit("Who?", {"name": str}).content["name"]
        ctx.progress(1, 1)
        ctx.log("error", "asked")
        return [name, ctx.call.is_inline]

    answers = {
        "on_elicit": lambda request: ElicitAnswer.accept({"name": "Ann"}),
        "on_log": logs.put,
    }
    client = connect(server, version, inline=True, **answers)
    client.set_log_level("info")
    client.tools()
    result = client.call_tool("ask", on_progress=lambda *report: progress.append(report))
    assert (result.text, progress) == ('["Ann",true]', [(1, 1, None)])
    assert logs.get(timeout=PATIENCE).data == "asked"
    assert client.submit_tool("ask").result().text == '["Ann",true]'
    assert threads == {threading.get_ident()}


def test_a_process_tool_runs_inline_or_raises_from_its_worker(server, connect):
    server.tool(os.getpid, process=True)
    server.tool(statistics.mean, process=True)
    assert connect(server, inline=True).call_tool("getpid").text == str(os.getpid())
    with pytest.raises(statistics.StatisticsError):
        connect(server, raise_errors=True).call_tool("mean", {"data": []})


def test_inline_holds_for_a_client_with_extensions(server, connect):
    class Wrapping(Extension):
        def wrap(self, request, proceed):
            return proceed()

    server.tool(lambda: threading.get_ident(), name="where")
    server.add_extension(Wrapping())
    client = connect(server, inline=True, extensions=[Wrapping()])
    assert client.call_tool("where").text == str(threading.get_ident())


def test_an_inline_question_that_fails_frees_the_caller(server, connect):
    def refuse(request):
        raise RpcError(-1, "No.")

    @server.tool
    def ask(ctx: Context):
        return ctx.sample("Hello").text

    with pytest.raises(RpcError):
        connect(server, STATELESS, inline=True, on_sample=refuse).call_tool("ask")


def test_a_question_is_answered_though_the_callbacks_error_cannot_be_sent(server, connect):
    def refuse(request):
        raise RpcError(-1, "No.", {"why": object()})

    @server.tool
    def ask(ctx: Context):
        try:
            return ctx.sample("Hello").text
        except RpcError as error:
            return error.message

    pending = connect(server, "2025-11-25", on_sample=refuse).submit_tool("ask")
    assert pending.result(PATIENCE).text == "The client's callback was interrupted."


def test_an_inline_call_times_out_and_can_be_interrupted(server, connect):
    @server.tool(timeout=0.01)
    def slow(ctx: Context):
        while True:
            ctx.check_cancelled()
            time.sleep(0.005)

    @server.tool
    def interrupted():
        raise KeyboardInterrupt

    client = connect(server, inline=True)
    assert client.call_tool("slow").text.startswith("Timed out")
    with pytest.raises(KeyboardInterrupt):
        client.call_tool("interrupted")


def test_inline_in_a_patched_program():
    source = """
        from greenlet import getcurrent
        from mcpgreen import Client, Context, ElicitAnswer, Server
        server = Server("test")

        @server.tool(thread=True)
        def where(ctx: Context):
            ctx.elicit("Sure?")
            return id(getcurrent())

        agree = lambda request: ElicitAnswer.accept()
        with Client.in_process(server, inline=True, on_elicit=agree) as client:
            assert client.call_tool("where").text == str(id(getcurrent()))
    """
    run_python(source, patched=True)
