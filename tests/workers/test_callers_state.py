"""What hooks set reaches the tool wherever it runs, and what a caller leaves reaches no other."""

import importlib.metadata
import json
import threading

import pytest

from mcpgreen import Client
from mcpgreen.runtime.threadpool import ThreadPool
from tests.support import PATIENCE, ROOT, SERVE, eventually, run_python, write
from tests.support.web import Site

CHOSEN = ["acme"] * 5 + ["Ja", "Asia/Tokyo", 7]


@pytest.fixture(scope="module", params=[[], ["--no-patch"]], ids=["patched", "plain"])
def site(request):
    flags = ["--verify-token", "tenants:verify", "--max-processes", "1", "--max-threads", "1"]
    with Site.serve("tenants:server", *flags, *request.param) as site:
        yield site


def call(site, token, tool, **arguments):
    with Client.http(site.url, headers={"Authorization": f"Bearer {token}"}) as client:
        return client.call_tool(tool, arguments)


@pytest.mark.parametrize(
    "tool", ["process_look", "thread_look", "in_process_look", "in_thread_look"]
)
@pytest.mark.parametrize("hook", ["middleware", "wrap"])
def test_the_tool_has_what_a_hook_set(site, tool, hook):
    for _ in "ab":
        assert json.loads(call(site, "ann", tool, set_by=hook).text) == CHOSEN
    assert json.loads(call(site, "ann", tool).text) == [None] * 5 + ["Yes", "UTC", 28]


@pytest.mark.parametrize("hook", ["middleware", "wrap"])
@pytest.mark.parametrize(
    ("how", "name", "why"),
    [("with a lock", "tenant", "cannot be pickled"), ("in secret", "secret", "no module holds")],
)
def test_the_call_fails_if_a_worker_cannot_have_it(site, hook, how, name, why):
    result = call(site, "ann", "process_look", set_by=f"{hook} {how}")
    assert result.is_error
    assert f"cannot be given '{name}' (context variable)" in result.text
    assert why in site.stderr


def test_a_principal_that_cannot_be_pickled_is_not_taken_for_nobody(site):
    result = call(site, "odd", "process_who")
    assert result.is_error
    assert "ctx.principal cannot reach a worker process" in result.text


@pytest.mark.parametrize("way", ["thread", "process"])
def test_what_a_call_leaves_is_seen_only_by_its_own_caller(site, way):
    names = [f"{way}-{name}" for name in ("ann", "ann", "bob", "ann")]
    said = [call(site, name, f"{way}_swap").structured_content for name in names]
    fresh, her_own = [None, None, ["new"]], [None, names[0], ["new", names[0]]]
    assert [each["found"] for each in said] == [fresh, her_own, fresh, fresh]
    assert len({each["pid"] for each in said}) == 1
    if way == "process":
        assert {each["import"] for each in said} == {"kept"}


def test_no_thread_of_a_busy_pool_serves_two_owners():
    pool, local, seen, done = ThreadPool(3, "test"), threading.local(), [], threading.Semaphore(0)

    def job(owner):
        seen.append(vars(local).setdefault("owner", owner) == owner)
        done.release()

    for number in range(300):
        owner = str(number * number % 7)
        pool.submit(lambda owner=owner: job(owner), owner=owner)
    assert all(done.acquire(timeout=PATIENCE) for _ in range(300))
    assert seen == [True] * 300
    pool.close()


def test_a_workers_django_connection_is_reused_only_for_the_same_caller(tmp_path):
    (tmp_path / "settings.py").write_text(
        'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db",'
        ' "CONN_MAX_AGE": 600}}\nSECRET_KEY = "only for tests"'
    )
    (tmp_path / "app.py").write_text(
        """
from mcpgreen import Context, Server, Settings
from mcpgreen.contrib.django import install, setup

setup("settings")
server = Server("site", settings=Settings(max_processes=1))
install(server)

@server.tool(process=True)
def visit(ctx: Context):
    from django.db import connection
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMP TABLE IF NOT EXISTS tenant (name)")
        cursor.execute("INSERT INTO tenant VALUES (%s)", [ctx.principal])
        return [name for name, in cursor.execute("SELECT name FROM tenant")]

def verify(token):
    return token
"""
    )
    with Site.serve("app", "--verify-token", "app:verify", cwd=tmp_path) as site:
        said = [call(site, name, "visit").text for name in ("ann", "ann", "bob")]
    assert said == ['["ann"]', '["ann","ann"]', '["bob"]']


@pytest.mark.parametrize("patched", [False, True])
def test_a_child_that_cannot_start_for_want_of_descriptors_leaks_none(patched):
    source = """
        import functools, logging, os, resource, sys, time
        import psutil
        from mcpgreen import Client, ConnectionFailed, Server

        logging.disable()
        server, us = Server("test"), psutil.Process()
        server.tool(os.getpid, name="pid", process=True, capture_output=True)
        server.tool(functools.partial(os._exit, 0), name="end", process=True)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)

        def works_with(spare, start):
            before = us.num_fds()
            taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(40)]
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(taken) + 1 + spare, limits[1]))
            try:
                worked = start()
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
                for fd in taken:
                    os.close(fd)
            deadline = time.monotonic() + 10
            while not worked and us.num_fds() > before:
                assert time.monotonic() < deadline, (spare, us.num_fds() - before)
                time.sleep(0.01)
            return worked

        def connect():
            try:
                Client.stdio("sh", ["-c", "exit 3"]).list_tools()
            except ConnectionFailed as error:
                return error.exit_code == 3

        with Client.in_process(server) as client:
            client.call_tool("end")
            for start in (lambda: not client.call_tool("pid").is_error, connect):
                if start is connect:
                    connect()
                print(next(spare for spare in range(30) if works_with(spare, start)))
    """
    for_a_worker, for_a_server = map(int, run_python(source, patched=patched).stdout.split())
    assert for_a_worker > 10
    assert for_a_server > 6


def test_with_the_least_gevent_a_workers_start_runs_no_other_call_twice(peer, tmp_path):
    required = importlib.metadata.requires("mcpgreen")
    assert 'gevent>=24.10.3; python_version >= "3.10"' in required
    source = """
        import os, time
        from mcpgreen import Server

        server = Server("test")
        server.tool(os.getpid, name="pid", process=True)

        @server.tool
        def count():
            for number in range(300):
                time.sleep(0.001)
                with open("counted", "a") as file:
                    file.write(f"{number} ")
    """
    write(tmp_path / "app.py", source)
    python, env = str(peer("gevent-24") / "bin/python"), {"PYTHONPATH": str(ROOT)}
    with Client.stdio(python, [*SERVE[1:], "app.py"], env=env, cwd=tmp_path) as client:
        counting = client.submit_tool("count")
        eventually((tmp_path / "counted").exists)
        for call in [*(client.submit_tool("pid") for _ in range(4)), counting]:
            call.result().raise_for_error()
    assert (tmp_path / "counted").read_text().split() == list(map(str, range(300)))


def test_an_object_that_a_hook_fills_in_and_a_session_from_import(tmp_path):
    source = """
        from contextvars import ContextVar
        from sqlalchemy import orm
        from mcpgreen import Context, Server, Settings

        class State:
            tenant = None

        server, state = Server("site", settings=Settings(max_processes=1)), ContextVar("state")
        session = orm.scoped_session(orm.sessionmaker())
        session()

        @server.around
        def start():
            state.set(State())
            yield

        @server.middleware
        def choose(call, proceed):
            state.get().tenant = call.context.principal
            return proceed()

        @server.tool(process=True)
        def visit(ctx: Context):
            return [state.get().tenant, session.info.setdefault("first", ctx.principal)]
    """
    with Site.serve(write(tmp_path / "app.py", source), "--verify-token", "builtins:str") as site:
        said = [call(site, name, "visit").text for name in ("ann", "bob")]
    assert said == ['["ann","ann"]', '["bob","bob"]']
