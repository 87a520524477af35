"""The client inside other people's programs, each a real process."""

import pytest

from tests.support import run_python

BOTH = pytest.mark.parametrize("patched", [False, True], ids=["unpatched", "patched"])


def prints(program, **options):
    done = run_python(program, flags=["-W", "error"], **options)
    assert done.stderr == ""
    return done.stdout.strip()


def test_importing_changes_nothing_and_a_client_does_not_load_the_server():
    program = """
        import _thread, logging, signal, sys, time
        def state():
            handlers = [signal.getsignal(number) for number in range(1, 32)]
            return time.sleep, handlers, logging.root.handlers[:], logging.root.level
        before = state()
        import mcpgreen
        assert "gevent" not in sys.modules
        mcpgreen.Client
        assert not any(name.startswith("mcpgreen.server") for name in sys.modules)
        assert all(getattr(mcpgreen, name).__doc__ for name in mcpgreen.__all__)
        assert _thread._count() == 0
        with mcpgreen.Client.stdio(*KITCHEN) as client:
            client.call_tool("add", {"a": 1})
        print(state() == before, logging.getLogger("mcpgreen").handlers)
    """
    assert prints(program) == "True []"


@BOTH
def test_threads_and_greenlets_share_one_client(patched):
    program = """
        import gevent
        from concurrent.futures import ThreadPoolExecutor
        from mcpgreen import Client
        client = Client.stdio(*KITCHEN)

        def work(n):
            for i in range(50):
                assert client.call_tool("add", {"a": n, "b": i}).text == str(n + i)
            return client.call_tool("whoami").structured_content["pid"]

        with ThreadPoolExecutor(8) as pool:
            pids = set(pool.map(work, range(16)))
        holder = gevent.spawn(client.call_tool, "hold")
        jobs = [gevent.spawn(work, n) for n in range(8)]
        jobs += [gevent.get_hub().threadpool.spawn(work, n) for n in range(4)]
        pids |= {job.get() for job in jobs}
        client.call_tool("open_gate")
        print(len(pids), holder.get().text)
    """
    assert prints(program, patched=patched) == "1 passed"


def test_a_client_made_on_a_native_thread_of_a_patched_program():
    program = """
        import gevent
        from mcpgreen import Client
        client = Client.stdio(*KITCHEN)
        gevent.get_hub().threadpool.apply(client.connect)
        print(client.call_tool("add", {"a": 1}).text)
    """
    assert prints(program, patched=True) == "1"


def test_inside_a_running_asyncio_loop():
    program = """
        import asyncio
        from mcpgreen import Client

        async def main():
            with Client.stdio(*KITCHEN) as client:
                direct = client.call_tool("add", {"a": 1})
                threaded = await asyncio.to_thread(client.call_tool, "add", {"a": 2})
                child = await asyncio.create_subprocess_exec("sh", "-c", "exit 3")
                print(direct.text, threaded.text, await child.wait())

        asyncio.run(main())
    """
    assert prints(program) == "1 2 3"


@BOTH
def test_the_programs_own_children_keep_their_exit_codes(patched):
    program = """
        import subprocess
        from mcpgreen import Client
        with Client.stdio(*KITCHEN) as client:
            children = [subprocess.Popen(["sh", "-c", "exit 3"]) for _ in range(5)]
            client.call_tool("nap", {"seconds": 0.2})
            print({child.wait() for child in children})
    """
    assert prints(program, patched=patched) == "{3}"


def test_a_program_that_ignores_sigchld_or_lacks_pidfd():
    program = """
        import os, signal
        from mcpgreen import Client, ConnectionFailed
        vars(os).pop("pidfd_open", None)
        client = Client.stdio(*KITCHEN)
        for handler in (signal.SIG_DFL, signal.SIG_IGN):
            signal.signal(signal.SIGCHLD, handler)
            try:
                client.call_tool("fail", {"kind": "die"})
            except ConnectionFailed as error:
                print(error.exit_code, end=" ")
    """
    assert run_python(program).stdout == "7 None "


@BOTH
def test_a_forked_child_starts_its_own_server_and_leaves_the_parents_alone(patched):
    program = """
        import os, sys, warnings
        from mcpgreen import Client, Status
        client = Client.stdio(*KITCHEN)
        pid = lambda: client.call_tool("whoami").structured_content["pid"]
        ours, held = pid(), client.submit_tool("hold")
        warnings.simplefilter("ignore", DeprecationWarning)
        for uses_it in (True, False):
            if (child := os.fork()) == 0:
                assert client.status is Status.NOT_CONNECTED
                assert not uses_it or pid() != ours
                sys.exit(5)
            assert all(pid() == ours for _ in range(100))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end=" ", flush=True)
        client.call_tool("open_gate")
        print(pid() == ours, held.result().text)
    """
    assert prints(program, patched=patched) == "5 5 True passed"


@pytest.mark.parametrize(
    "set_up", ["sys.stderr = io.StringIO()", "sys.stderr = None", "os.close(0); os.close(2)"]
)
def test_where_stderr_has_no_descriptor(set_up):
    program = f"""
        import io, os, sys
        {set_up}
        from mcpgreen import Client
        with Client.stdio(*KITCHEN) as client:
            print(client.call_tool("fail", {{"kind": "bug"}}).is_error)
    """
    assert prints(program) == "True"


@BOTH
def test_dropped_clients_leave_nothing_behind(patched):
    program = """
        import gc, psutil, sys, time
        from mcpgreen import Client
        from tests.support import SERVERS, eventually
        me = psutil.Process()

        def use():
            Client.stdio(sys.executable, [SERVERS / "odd.py"]).submit_tool("facts").result()
            gc.collect()
            eventually(lambda: not me.children())

        use(), time.sleep(0.2)
        before = me.num_fds()
        for _ in range(10):
            use()
        print(bool(eventually(lambda: me.num_fds() <= before)))
    """
    assert prints(program, patched=patched) == "True"
