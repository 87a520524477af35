"""What a tool shares with other calls, or leaves running, on stdio and under gunicorn."""

import textwrap

import pytest

from mcpgreen import Client
from tests.support import PATIENCE, SERVE, eventually, run_python, write
from tests.support.web import Site
from tests.support.wire import text

TOOLS = """
    import concurrent.futures, pathlib, subprocess, threading, time

    EXECUTOR = concurrent.futures.ThreadPoolExecutor(4)
    CONDITION, READY = threading.Condition(threading.Lock()), []
    CONSUMERS = threading.Semaphore(0)

    def echo():
        return subprocess.run(["echo", "hi"], capture_output=True, text=True).stdout.strip()

    def write_later(path: str, seconds: float = 0.05):
        def work():
            time.sleep(seconds)
            pathlib.Path(path).write_text("written")
        threading.Thread(target=work).start()

    def through_the_executor(n: int):
        return EXECUTOR.submit(lambda: time.sleep(0.01) or n).result()

    def consume():
        CONDITION.acquire()
        CONSUMERS.release()
        while not READY:
            CONDITION.wait()
        CONDITION.release()
        return READY.pop()

    def produce():
        CONSUMERS.acquire()
        CONDITION.acquire()
        READY.append("woken")
        time.sleep(0.01)
        CONDITION.notify()
        CONDITION.release()

    for fn in (echo, write_later, through_the_executor, consume, produce):
        server.tool(fn)
        server.tool(fn, name=f"{fn.__name__}_on_thread", thread=True)
"""
KINDS = ["", "_on_thread"]


@pytest.fixture(scope="module", params=["mcpgreen-serve", "gevent's patch_all", "gunicorn"])
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    source = f"from mcpgreen import *\nserver = Server('test')\n{textwrap.dedent(TOOLS)}"
    if request.param == "gunicorn":
        write(folder / "app.py", f"{source}\napp = server.wsgi_app()")
        with (
            Site.gunicorn("app:app", "gevent", cwd=folder) as site,
            Client.http(site.url) as client,
        ):
            yield client
        return
    arguments = [*SERVE[1:], write(folder / "app.py", source)]
    if request.param != "mcpgreen-serve":
        patch = "from gevent import monkey; monkey.patch_all()"
        arguments = [write(folder / "main.py", f"{patch}\n{source}\nserver.run()")]
    with Client.stdio(SERVE[0], arguments, inherit_env=True, timeout=PATIENCE) as client:
        yield client


@pytest.mark.parametrize("kind", KINDS)
def test_a_child_process(client, kind):
    assert client.call_tool(f"echo{kind}").text == "hi"


@pytest.mark.parametrize("kind", KINDS)
def test_a_thread_goes_on_after_its_call_has_returned(client, kind, tmp_path):
    client.call_tool(f"write_later{kind}", {"path": str(tmp_path / "file")})
    eventually((tmp_path / "file").exists)


@pytest.mark.parametrize("kinds", [["_on_thread"], [""], KINDS], ids=str)
def test_thirty_calls_share_an_executor(client, kinds):
    names = [f"through_the_executor{kind}" for kind in kinds] * 30
    calls = [client.submit_tool(names[n], {"n": n}) for n in range(30)]
    assert [call.result().text for call in calls] == [str(n) for n in range(30)]


@pytest.mark.parametrize("consumer", KINDS)
@pytest.mark.parametrize("producer", KINDS)
def test_a_condition_wakes_after_a_call_on_a_thread(client, consumer, producer):
    client.call_tool("echo_on_thread")
    call = client.submit_tool(f"consume{consumer}")
    client.call_tool(f"produce{producer}")
    assert call.result().text == "woken"


@pytest.mark.parametrize("flags", [[], ["--no-patch"]], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_the_end_of_input_waits_for_a_thread(serve, kind, flags, tmp_path):
    wire = serve(TOOLS, *flags)
    wire.call(f"write_later{kind}", path=str(tmp_path / "file"), seconds=0.3)
    wire.finish()
    assert (tmp_path / "file").read_text() == "written"


def test_a_call_that_is_cancelled_while_another_spins_does_not_run_to_its_end(serve, tmp_path):
    wire = serve(f"""
        import os

        @server.tool
        def spin(ctx: Context):
            ctx.log("info", "begun")
            while not os.path.exists({str(tmp_path / "go")!r}):
                pass

        @server.tool
        def poll(ctx: Context):
            for _ in range(1000):
                ctx.check_cancelled()
            print("ran to its end")
    """)
    spinning = wire.begin("spin")
    wire.cancel(wire.start("poll"))
    wire.ping()
    (tmp_path / "go").touch()
    wire.reply(spinning)
    assert wire.finish() == []
    assert "ran to its end" not in wire.stderr


def test_each_greenlet_has_its_own_alarm(serve):
    wire = serve("""
        import signal, time

        def expire(number, frame):
            raise ToolError("too slow")

        signal.signal(signal.SIGALRM, expire)

        def limited(ctx: Context, limit: float, work: float = 30, spins: bool = False):
            signal.setitimer(signal.ITIMER_REAL, limit)
            ctx.log("info", "begun")
            while spins:
                pass
            time.sleep(work)
            return signal.alarm(0)

        server.tool(limited)
        server.tool(limited, name="on_thread", thread=True)
    """)
    patient = wire.begin("limited", limit=600, work=0.3)
    assert text(wire.call("limited", limit=0.02)) == "too slow"
    assert text(wire.call("limited", limit=0.02, spins=True)) == "too slow"
    assert 500 < int(text(wire.reply(patient))) <= 600
    wire.start("on_thread", limit=0.02)
    wire.wait_for_stderr("process=True")
    wire.ping()


def test_overlapping_calls_may_be_the_first_to_import_asyncio(serve):
    wire = serve("""
        import threading

        BOTH = threading.Barrier(2)

        @server.tool
        def late():
            BOTH.wait()
            import asyncio
            return asyncio.run(asyncio.sleep(0.3, "slept"))
    """)
    calls = [wire.start("late"), wire.start("late")]
    assert [text(wire.reply(id)) for id in calls] == ["slept", "slept"]


def test_switches_are_traced_only_once_the_main_thread_has_run_a_loop(serve):
    wire = serve("""
        import asyncio, greenlet, threading

        BOTH = threading.Barrier(2)

        @server.tool
        def is_traced():
            return greenlet.gettrace() is not None

        @server.tool(thread=True)
        def on_a_thread():
            return asyncio.run(asyncio.sleep(0, "slept"))

        @server.tool
        def overlap():
            async def main():
                ours = asyncio.get_running_loop()
                BOTH.wait()
                return asyncio.get_running_loop() is ours
            return asyncio.run(main())
    """)
    assert text(wire.call("on_a_thread")) == "slept"
    assert text(wire.call("is_traced")) == "false"
    calls = [wire.start("overlap"), wire.start("overlap")]
    assert [text(wire.reply(id)) for id in calls] == ["true", "true"]
    assert text(wire.call("is_traced")) == "true"


@pytest.mark.parametrize("first", ["", "import uvloop"])
def test_each_greenlet_has_its_own_uvloop(first):
    run_python(f"""
        {first}
        import mcpgreen
        mcpgreen.patch()
        import asyncio, gevent, uvloop

        async def main():
            ours = asyncio.get_running_loop()
            gevent.sleep(0)
            return asyncio.get_running_loop() is ours

        both = [gevent.spawn(uvloop.new_event_loop().run_until_complete, main()) for _ in "ab"]
        assert [each.get() for each in both] == [True, True]
    """)


def test_the_first_loop_may_run_under_a_tracer_that_then_leaves(serve):
    wire = serve("""
        import asyncio, gevent.util

        with gevent.util.assert_switches():
            asyncio.run(asyncio.sleep(0.01))

        @server.tool
        def nap():
            return asyncio.run(asyncio.sleep(0.3, "slept"))
    """)
    calls = [wire.start("nap"), wire.start("nap")]
    assert [text(wire.reply(id)) for id in calls] == ["slept", "slept"]


def test_setting_an_event_lets_no_other_greenlet_run():
    run_python("""
        import mcpgreen
        mcpgreen.patch()
        import gevent, queue, threading

        other = gevent.spawn(int)
        threading.Event().set()
        queue.Queue().put(1)
        assert not other.dead
    """)


def test_a_forked_child_does_not_wait_for_the_parents_executor(serve):
    wire = serve("""
        import concurrent.futures, contextlib, multiprocessing

        @server.tool(thread=True)
        def forks():
            with concurrent.futures.ProcessPoolExecutor(1) as executor:
                executor.submit(abs, 1).result()
                child = multiprocessing.get_context("fork").Process(target=int)
                # As another thread may hold it, in the versions that have it.
                wakeup = executor._executor_manager_thread_wakeup
                with getattr(wakeup, "_lock", contextlib.nullcontext()):
                    child.start()
                child.join(10)
                return child.exitcode
    """)
    assert text(wire.call("forks")) == "0"


@pytest.mark.parametrize("size", [1, 1_000_000])
def test_a_call_that_yields_while_it_asks_the_fork_server_holds_up_no_other(serve, size):
    wire = serve("""
        import multiprocessing, time
        from multiprocessing import reduction

        send, pauses = reduction.sendfds, [0.2]

        def send_late(*args):
            # As when a thread holds the resource tracker's lock.
            time.sleep(pauses.pop() if pauses else 0)
            send(*args)

        reduction.sendfds = send_late

        @server.tool
        def start(size: int):
            child = multiprocessing.get_context("forkserver").Process(target=len, args=["x" * size])
            child.start()
            child.join()
            return child.pid > 0
    """)
    calls = [wire.start("start", size=size) for _ in range(2)]
    assert [text(wire.reply(id)) for id in calls] == ["true", "true"]
