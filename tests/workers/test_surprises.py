"""Where a worker differs from its server, the difference is refused, reported or not charged."""

import sys

import pytest

from mcpgreen import Client
from tests.support import eventually, run, write
from tests.support.web import Site
from tests.support.wire import text

SLOW_TO_START = """
    import os, time
    if os.environ.get("AGAIN"):
        time.sleep({})
    os.environ["AGAIN"] = "1"

    @server.tool(process=True, timeout=1)
    def hi(): return "hi"
"""


@pytest.mark.parametrize("flags", [[], ["--no-patch"]], ids=["patched", "no-patch"])
def test_neither_start_up_nor_the_wait_for_a_worker_counts_towards_a_timeout(serve, flags):
    wire = serve(SLOW_TO_START.format(1.1), "--max-processes", "1", *flags)
    calls = [wire.start("hi") for _ in "ab"]
    assert [text(wire.reply(each)) for each in calls] == ["hi", "hi"]


def test_start_up_has_its_own_bound(serve):
    wire = serve(SLOW_TO_START.format(600), "--process-start-timeout", "0.2")
    for _ in "ab":
        assert "was not ready after 0.2 s" in text(wire.call("hi"))


def test_what_only_the_main_block_makes_is_copied_or_refused(tmp_path):
    source = """
        import functools, sqlite3, threading, mcpgreen
        server = mcpgreen.Server("script")

        class Holder:
            def __init__(self, held): self.held = held
            def get(self): return "ok"

        def use(held): return "ok"

        def register(name, fn):
            try:
                server.tool(fn, name=name, process=True)
            except ValueError as error:
                assert "cannot have process=True" in str(error)
                print(name, "refused")

        shared = Holder(threading.Lock())
        register("imported", Holder(threading.Lock()).get)
        if __name__ == "__main__":
            class Late: pass
            db, named, plain = sqlite3.connect(":memory:"), Holder(threading.Lock()), Holder(1)
            register("lock", Holder(threading.Lock()).get)
            register("named", named.get)
            register("db", functools.partial(use, db))
            register("class", functools.partial(use, Late()))
            register("plain", plain.get)
            register("shared", shared.get)
            with mcpgreen.Client.in_process(server) as client:
                for name in ("imported", "plain", "shared"):
                    print(name, client.call_tool(name).text)
    """
    done = run(sys.executable, write(tmp_path / "script.py", source))
    assert done.stdout.splitlines() == [
        *(f"{name} refused" for name in ("lock", "named", "db", "class")),
        *(f"{name} ok" for name in ("imported", "plain", "shared")),
    ], done.stderr


def test_a_django_test_never_reaches_the_real_database(tmp_path):
    settings = 'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real"}}'
    tests = """
        import pytest
        from django.db import connection
        from mcpgreen import Client, Server
        server = Server("site")

        @server.tool(process=True)
        def write(): connection.cursor().execute("CREATE TABLE t (n)")

        def test_with_no_database():
            with Client.in_process(server) as client:
                assert "inline=True" in client.call_tool("write").text

        @pytest.mark.parametrize("inline", [False, True])
        def test_with_one(transactional_db, inline):
            with Client.in_process(server, inline=inline) as client:
                assert client.call_tool("write").is_error != inline
    """
    write(tmp_path / "settings.py", f"{settings}\nSECRET_KEY = 'only for tests'")
    write(tmp_path / "test_site.py", tests)
    done = run(sys.executable, "-m", "pytest", "--ds", "settings", cwd=tmp_path)
    assert "3 passed" in done.stdout, done.stdout
    assert not (tmp_path / "real").exists()


def test_a_crash_is_one_line(workers):
    wire = workers()
    reference = text(wire.call("crash", how="exit")).split()[-1].rstrip(").")
    wire.wait_for_stderr("exited with code 7")
    (line,) = [line for line in wire.stderr.splitlines() if reference in line]
    assert "tools/call crash failed" in line


def test_an_orderly_stop_is_no_crash(tmp_path):
    source = """
        import mcpgreen, pathlib, time
        server = mcpgreen.Server("site")

        @server.tool(process=True)
        def spin():
            pathlib.Path("began").touch()
            time.sleep(600)

        @server.lifespan
        def lifespan():
            yield
            # Long enough for the call to see that its worker has gone.
            time.sleep(0.1)

        app = server.wsgi_app()
    """
    write(tmp_path / "shop.py", source)
    site = Site.gunicorn("shop:app", "gthread", "--graceful-timeout", "2", cwd=tmp_path)
    with site, Client.http(site.url) as client:
        client.submit_tool("spin")
        eventually((tmp_path / "began").exists)
        site.process.terminate()
        site.process.wait(30)
        assert "spin failed" not in site.stderr
