"""A worker finds the function and its server, however the program made them."""

import functools
import json
import os
import sqlite3
import sys
import threading

import pytest

from mcpgreen import Client, Context, Server, Settings, Tool
from tests.support import SERVE, run, run_python, write
from tests.support.web import Site
from tests.support.wire import text

MCPGREEN = [sys.executable, "-m", "mcpgreen"]


def where(n: int = 0):
    return [n, os.getpid()]


def state(ctx: Context):
    return [ctx.state, ctx.server.name, ctx.is_mounted, os.environ.get("AROUND")]


def undocumented_decorator(fn):
    def wrapper(n):
        return [-fn(n)[0], os.getpid()]

    return wrapper


@undocumented_decorator
def decorated(n: int):
    return [n]


cached = functools.lru_cache(where)
wrapped = undocumented_decorator(where)


class Counter:
    def __init__(self, start):
        self.start = start

    def add(self, n: int):
        return [self.start + n, os.getpid()]


SHARED = Counter(10)
SHARED.lock = threading.Lock()


def test_each_kind_of_function(server, connect):
    kinds = {
        "plain": (where, 1),
        "decorated": (decorated, -1),
        "cached": (cached, 1),
        "wrapped": (wrapped, -1),
        "method": (SHARED.add, 11),
        "copied": (Counter(20).add, 21),
        "partial": (functools.partial(Counter.add, SHARED), 11),
    }
    for name, (fn, _) in kinds.items():
        server.tool(fn, name=name, process=True)
    server.expose(Counter(30), process=True)
    server.tools.provider(lambda ctx: [Tool.from_function(Counter(40).add, name="p", process=True)])
    client = connect(server)
    for name, (_, expected) in {**kinds, "add": (None, 31), "p": (None, 41)}.items():
        value, pid = json.loads(client.call_tool(name, {"n": 1}).text)
        assert (name, value, pid != os.getpid()) == (name, expected, True)


def lifespan():
    yield "inner state"


def around():
    os.environ["AROUND"] = "outer"
    yield
    del os.environ["AROUND"]


def test_mounted_servers_bring_their_hooks_and_middleware_stays_behind(server, connect):
    inner, pids = Server("inner"), []
    inner.tool(state, process=True)
    server.mount(inner, "in_")
    inner.lifespan(lifespan)
    server.around(around)
    inner.middleware(lambda call, proceed: pids.append(os.getpid()) or proceed())
    client = connect(server)
    for _ in "ab":
        assert json.loads(client.call_tool("in_state").text) == [
            "inner state",
            "inner",
            True,
            "outer",
        ]
    assert pids == [os.getpid()] * 2


def test_a_hook_that_cannot_reach_a_worker_is_named(server, connect, capfd):
    lock = threading.Lock()
    server.tool(where, process=True)
    server.around(lambda: lock)
    assert "could not load" in connect(server).call_tool("where").text
    assert "at the top level of a module" in capfd.readouterr().err


def test_a_local_hook_fails_the_call_and_is_not_left_out(server, connect):
    @server.around
    def check_tenant():
        yield

    server.tool(where, process=True)
    assert "<locals>.check_tenant" in connect(server).call_tool("where").text


@pytest.mark.parametrize("decorator", [functools.lru_cache, undocumented_decorator])
def test_a_decorator_that_a_worker_would_not_apply_is_refused(server, decorator):
    with pytest.raises(ValueError, match="apply that decorator"):
        server.tool(decorator(where), process=True)


def test_a_lifespan_may_register_what_cannot_be_copied(spawn, tmp_path):
    source = """
        import threading, mcpgreen
        server = mcpgreen.Server("script")

        class Shop:
            def __init__(self): self.lock = threading.Lock()
            def name(self): return "shop"

        @server.lifespan
        def lifespan():
            server.tool(Shop().name, process=True)
            yield

        if __name__ == "__main__":
            server.run()
    """
    wire = spawn(sys.executable, write(tmp_path / "script.py", source)).open()
    assert text(wire.call("name")) == "shop"


def test_a_factory_in_the_main_script_is_called_again(spawn, tmp_path):
    source = """
        import threading, mcpgreen

        def state(ctx: mcpgreen.Context): return ctx.state

        def create_server():
            server, lock = mcpgreen.Server("script"), threading.Lock()
            server.tool(state, process=True)

            @server.lifespan
            def lifespan():
                with lock:
                    yield "made"

            return server

        if __name__ == "__main__":
            create_server().run()
    """
    wire = spawn(sys.executable, write(tmp_path / "script.py", source)).open()
    assert text(wire.call("state")) == "made"


def test_a_mounted_client_stays_in_the_server(server, connect):
    server.mount(Client.in_process(Server("upstream")))
    server.tool(where, process=True)
    assert not connect(server).call_tool("where").is_error


def test_the_main_script_after_another_module_has_imported_multiprocessing(tmp_path):
    write(tmp_path / "shop.py", "import multiprocessing, mcpgreen\nserver = mcpgreen.Server('s')")
    source = """
        import mcpgreen
        from shop import server

        @server.tool(process=True)
        def hi(): return "hi"

        if __name__ == "__main__":
            with mcpgreen.Client.in_process(server) as client:
                print(client.call_tool("hi").text)
    """
    assert run(sys.executable, write(tmp_path / "script.py", source)).stdout == "hi\n"


def test_what_a_worker_could_not_import_is_refused_where_it_is_registered(server, tmp_path):
    def local():
        pass

    class Local:
        def method(self):
            pass

    for fn in (lambda: 1, local, functools.partial(local), Local().method):
        with pytest.raises(ValueError, match="at the top level of a module"):
            server.tool(fn, name="x", process=True)
    assert not server.tools
    source = """
        import mcpgreen
        if __name__ == "__main__":
            def f(): pass
            try:
                mcpgreen.Tool.from_function(f, process=True)
            except ValueError as error:
                print(error)
    """
    assert "typed in" in run_python(source).stdout
    assert "under `if __name__" in run(sys.executable, write(tmp_path / "a.py", source)).stdout


def test_options_that_make_no_sense(server):
    with pytest.raises(ValueError, match="not both"):
        server.tool(where, thread=True, process=True)
    with pytest.raises(ValueError, match="max_processes"):
        Settings(max_processes=-1)
    for flags in (["--process"], ["--expose", "--process", "--thread"]):
        assert "--process goes with" in run(*SERVE, "math", *flags).stderr


SCRIPT = """
    from gevent import monkey; monkey.patch_all()
    import os, sys, mcpgreen
    mcpgreen.patch()
    server = mcpgreen.Server("script")

    class Mistake(Exception): pass

    def check(fail: bool = False):
        if fail:
            raise Mistake("Try again.")
        return [monkey.is_anything_patched(), sys.argv[1:], os.path.basename(os.getcwd())]
"""


@pytest.mark.parametrize("guard", ["True", '__name__ == "__main__"'])
@pytest.mark.parametrize(
    "start", [["the-script"], ["-m", "package.script"]], ids=["file", "module"]
)
def test_the_main_script_even_if_it_patches_and_has_no_guard(spawn, tmp_path, guard, start):
    ending = f"""
    if {guard}:
        server.tool(check, process=True)
        server.user_errors(Mistake)
        server.run()
    """
    write(tmp_path / "the-script", SCRIPT + ending)
    write(tmp_path / "package/script.py", SCRIPT + ending)
    wire = spawn(sys.executable, *start, "argument", cwd=tmp_path).open()
    assert json.loads(text(wire.call("check"))) == [False, ["argument"], tmp_path.name]
    assert text(wire.call("check", fail=True)) == "Try again."


def test_a_script_with_no_guard_that_calls_itself(tmp_path):
    ending = """
    server.tool(check, process=True)
    with mcpgreen.Client.in_process(server) as client:
        print(client.call_tool("check").text[:6])
    """
    done = run(sys.executable, write(tmp_path / "script.py", SCRIPT + ending))
    assert (done.stdout, done.stderr) == ("[false\n", "")


def test_expose_from_the_command_line(tmp_path):
    source = """
        import threading
        class Shop:
            def __init__(self): self.lock = threading.Lock()
            def where(self): return threading.current_thread().name
    """
    # It is named like a module that is loaded already.
    write(tmp_path / "sub/signal.py", source)
    flags = ["--expose", "--process", "--directory", "sub"]
    done = run(*MCPGREEN, "call", "./signal.py:Shop", *flags, "where", cwd=tmp_path)
    assert done.stdout == "MainThread\n", done.stderr
    assert "where" in run(*MCPGREEN, "list", "./signal.py:Shop", *flags, cwd=tmp_path).stdout


FLASK = """
    import os, threading, flask, mcpgreen
    from mcpgreen.contrib.flask import install

    def look(fail: bool = False):
        if fail:
            flask.abort(404, "No such order.")
        return [flask.current_app.name, flask.g.pid == os.getpid()]

    def create_app():
        app = flask.Flask("shop")
        app.before_request(lambda: setattr(flask.g, "pid", os.getpid()))
        app.add_url_rule("/look", view_func=look)
        return app

    def create_server(app=None):
        server, lock = mcpgreen.Server("shop"), threading.Lock()
        server.tool(look, process=True)
        server.around(lambda: lock)
        install(server, app or create_app())
        return server

    def create_site():
        return create_server().wsgi_app()
"""
FLASK_WAYS = {
    "flag": ("", [*SERVE, "shop", "--expose=look", "--process", "--flask", "shop", "--http", "0"]),
    "factory": ("", [*SERVE, "shop:create_server", "--http", "0"]),
    "wsgi factory": ("", "shop:create_site()"),
    "wsgi module": ("site = create_server(create_app()).wsgi_app()", "shop:site"),
}


@pytest.mark.parametrize("way", FLASK_WAYS)
def test_flask(tmp_path, way):
    ending, start = FLASK_WAYS[way]
    write(tmp_path / "shop.py", f"{FLASK}\n    {ending}")
    is_wsgi = isinstance(start, str)
    site = Site.gunicorn(start, "gthread", cwd=tmp_path) if is_wsgi else Site(*start, cwd=tmp_path)
    with site, Client.http(site.url) as client:
        assert client.call_tool("look").text == '["shop",true]', site.stderr
        assert "No such order." in client.call_tool("look", {"fail": True}).text


@pytest.fixture
def django_project(tmp_path):
    settings = """
        SECRET_KEY = "x"
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
        ENGINE = "django.db.backends.sqlite3"
        DATABASES = {"default": {"ENGINE": ENGINE, "NAME": "db", "ATOMIC_REQUESTS": True}}
    """
    tools = """
        from django.contrib.auth.models import Group
        import mcpgreen

        def add(name: str, fail: bool = False):
            Group.objects.create(name=name)
            return Group.objects.get(name="none") if fail else Group.objects.values_list("name")

        def who():
            user = mcpgreen.current_context().principal
            return [user.username, user.groups.count()]
    """
    write(tmp_path / "settings.py", settings)
    write(tmp_path / "tools.py", tools)
    assert not run(
        sys.executable, "-m", "django", "migrate", "--settings=settings", cwd=tmp_path
    ).returncode
    return tmp_path


def test_django_by_flag(spawn, django_project):
    flags = ["--expose", "--process", "--django", "settings"]
    wire = spawn(*SERVE, "tools", *flags, cwd=django_project).open()
    assert text(wire.call("add", name="a", fail=True)) == "No Group matches the given query."
    assert text(wire.call("add", name="b")) == '[["b"]]'
    database = sqlite3.connect(django_project / "db")
    assert database.execute("SELECT name FROM auth_group").fetchall() == [("b",)]
    database.close()


def test_django_from_python_with_a_user_as_the_principal(django_project):
    source = """
        import mcpgreen
        from mcpgreen.contrib import django
        server = mcpgreen.Server("shop")
        django.install(server, "settings")
        import tools
        from django.contrib.auth.models import User
        from django.utils.functional import SimpleLazyObject
        server.expose(tools, process=True)
        user = User.objects.create(username="ann")
        with mcpgreen.Client.in_process(server, principal=SimpleLazyObject(lambda: user)) as client:
            client.call_tool("add", {"name": "a", "fail": True})
            print(client.call_tool("add", {"name": "b"}).text, client.call_tool("who").text)
    """
    assert run_python(source, cwd=django_project).stdout == '[["b"]] ["ann",0]\n'


def test_a_program_that_cannot_be_imported_again_fails_the_call(serve):
    wire = serve("""
        import os
        if os.environ.get("AGAIN"):
            raise RuntimeError("Only once.")
        os.environ["AGAIN"] = "1"
        @server.tool(process=True)
        def f(): pass
    """)
    for _ in "ab":
        assert "Internal error" in text(wire.call("f"))
    wire.wait_for_stderr("RuntimeError at served_0:")


def test_a_server_without_such_tools_loads_none_of_this(serve):
    wire = serve("""
        import sys
        @server.tool
        def loaded(): return [m for m in sys.modules if m.startswith("mcpgreen.workers")]
    """)
    assert text(wire.call("loaded")) == "[]"
