import json
import threading

import pytest

from tests.support import SERVE, write
from tests.support.wire import text

OLD = '''
    """Reports of the old kind."""
    import functools, sys, threading, time
    from os.path import join
    from decorators import logged
    from flask import request
    from django.urls import path
    from contextlib import contextmanager

    assert len(sys.argv) == 1
    local = threading.local()
    LIMIT = 3

    class Report: ...

    def _private(): ...

    async def modern(): ...

    def needs(connection: threading.Thread): ...

    @contextmanager
    def connected(): yield

    def view(request): ...

    @logged
    def rows(count=2):
        """Give some rows."""
        for n in range(count):
            yield {"n": n}

    def remember(value):
        local.value = value
        time.sleep(0.05)
        return local.value

    five_rows = functools.partial(rows, count=5)

    class Service:
        def total(self, a=1): return a + 1
        @property
        def explosive(self): raise SystemExit
        @staticmethod
        def version(): return "1"
        def _hidden(self): ...
'''
DECORATORS = """
    def logged(function):
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)
        return wrapper
"""


@pytest.fixture
def expose(spawn, tmp_path):
    def start(target, *flags, extra=""):
        write(tmp_path / "old.py", OLD + extra)
        write(tmp_path / "decorators.py", DECORATORS)
        return spawn(*SERVE, target, "--expose", *flags, cwd=tmp_path).open()

    return start


def names(wire):
    return [tool["name"] for tool in wire.ask("tools/list")["result"]["tools"]]


@pytest.mark.parametrize("target", ["old", "old.py"])
def test_it_serves_what_the_module_defines_and_says_what_it_skipped(expose, target):
    wire = expose(target)
    assert names(wire) == ["rows", "remember", "five_rows"]
    assert wire.greeting["instructions"] == "Reports of the old kind."
    assert text(wire.call("rows", count="1")) == '[{"n":0}]'
    assert len(json.loads(text(wire.call("five_rows")))) == 5
    for reason in (
        "not define: join, logged",
        "async def",
        "Thread has no JSON",
        "context manager",
        "a view",
    ):
        assert reason in wire.stderr


def test_all_or_a_list_chooses_the_functions(expose):
    wire = expose("old", extra="\n    __all__ = ['join', 'LIMIT', 'Report']")
    assert names(wire) == ["join"]
    assert "old.LIMIT: it is a value" in wire.stderr
    assert names(expose("old", "remember,rows")) == ["remember", "rows"]


def test_a_service_object(expose):
    wire = expose("old:Service")
    assert names(wire) == ["total", "version"]
    assert text(wire.call("total", a=2)) == "3"


@pytest.mark.parametrize("flags", [[], ["--thread"], ["--no-patch"]])
def test_thread_locals_stay_apart(expose, flags):
    wire = expose("old", *flags)
    ids = [wire.start("remember", value=n) for n in range(20)]
    assert [text(wire.reply(id)) for id in ids] == [str(n) for n in range(20)]


def test_from_python(server, connect):
    assert server.expose(threading.Event(), ["set", "is_set"], prefix="flag_") == [
        "flag_set",
        "flag_is_set",
    ]
    client = connect(server)
    client.call_tool("flag_set")
    assert client.call_tool("flag_is_set").text == "true"


@pytest.mark.parametrize(("flags", "thread"), [([], True), (["--no-patch"], False)])
def test_the_pool_is_bounded_and_a_blocked_thread_blocks_only_itself(serve, flags, thread):
    source = f"""
        from gevent import monkey
        sleep = monkey.get_original("time", "sleep")
        ident = monkey.get_original("_thread", "get_ident")

        @server.tool(thread={thread})
        def block(ctx: Context):
            assert current_context() == ctx
            sleep(0.1)
            return ident()
    """
    wire = serve(source, "--max-threads", "3", *flags)
    ids = [wire.start("block") for _ in range(12)]
    wire.ping()
    assert len(wire.others) < 12
    assert len({text(wire.reply(id)) for id in ids}) == 3


@pytest.mark.parametrize("flags", [[], ["--no-patch"]])
def test_each_call_has_its_own_context(serve, flags):
    source = """
        import contextvars, decimal
        variable = contextvars.ContextVar("variable", default="clean")

        @server.tool
        @server.tool(name="on_thread", thread=True)
        def dirty():
            seen = variable.get()
            variable.set("dirty")
            return seen
    """
    wire = serve(source, *flags)
    assert {text(wire.call(tool)) for tool in ("dirty", "on_thread") * 3} == {"clean"}


def test_threads_and_greenlets_can_share_a_patched_lock(serve):
    wire = serve("""
        import threading, time
        from gevent import monkey
        lock, inside = threading.Lock(), []

        @server.tool
        @server.tool(name="on_thread", thread=True)
        def take_turns(native: bool):
            for _ in range(5):
                with lock:
                    inside.append(1)
                    (monkey.get_original("time", "sleep") if native else time.sleep)(0.0005)
                    assert inside.pop() and not inside
            return "done"
    """)
    wire.call("on_thread", native=False)
    kinds = [("on_thread", True), ("on_thread", False), ("take_turns", False)]
    ids = [wire.start(tool, native=native) for tool, native in kinds * 40]
    assert {text(wire.reply(id)) for id in ids} == {"done"}


def test_a_child_forked_by_one_call_does_not_run_the_others(serve):
    wire = serve("""
        import multiprocessing, subprocess, time

        @server.tool
        def charge(ctx: Context):
            ctx.log("info", "started")
            time.sleep(0.2)
            print("charged")

        def work():
            time.sleep(0.5)
            raise SystemExit(subprocess.call(["sh", "-c", "exit 3"]))

        @server.tool
        def report():
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start(), child.join()
            return child.exitcode
    """)
    wire.begin("charge")
    assert text(wire.call("report")) == "3"
    assert wire.stderr.count("charged") == 1
