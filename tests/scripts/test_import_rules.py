"""Each rule that scripts/lint holds can fail, shown on small made-up packages."""

import os
import shutil
import sys

import pytest

from tests.support import ROOT, need, run, write

FOLDERS = (
    "cli contrib workers expose mounts client server net rpc runtime schema protocol "
    "schema/arguments schema/portability schema/results schema/validation "
    "server/stdio server/http server/tasks server/features server/questions server/core "
    "server/cluster server/search server/records server/auth "
    "client/toolbox client/config client/auth client/core client/transports "
    "expose/pages expose/pages/sending expose/pages/reading expose/pages/browsing "
    "expose/pages/filling expose/pages/parsing"
)
SERVER_MODULES = "seam inprocess watchdog holds store signing listeners settings"
PAGES_MODULES = "tools finding route_patterns options"
FOR_TYPES = "if TYPE_CHECKING:\n    "
SERVER = "from mcpgreen.app import Server"
CONTEXT = "server/context"
SOUND = {
    **{f"{folder}/__init__": "" for folder in FOLDERS.split()},
    "__init__": f"{FOR_TYPES}{SERVER}, Unlisted\n__all__ = ['Server']",
    "errors": "",
    "client/client": "",
    "client/manager": "",
    "client/toolwatch": "",
    "rpc/extension": f"{FOR_TYPES}from mcpgreen.client.client import Client\n"
    "    from mcpgreen.server.context import Context",
    "protocol/codec": "",
    "protocol/messages": "",
    "runtime/fork": "import os\nos.register_at_fork(after_in_child=print)",
    CONTEXT: FOR_TYPES + SERVER,
    **{f"server/{name}": "" for name in SERVER_MODULES.split()},
    **{f"expose/pages/{name}": "" for name in PAGES_MODULES.split()},
    "server/seam": "__all__ = ['Listed']",
    "app": "import mcpgreen.server.context, mcpgreen.server.http",
}


@pytest.fixture
def package(tmp_path):
    """Write a package that keeps every rule, but for the given files."""

    def make(files):
        for name, source in {**SOUND, **files}.items():
            write(tmp_path / "mcpgreen" / f"{name}.py", source)
        return tmp_path / "mcpgreen"

    return make


@pytest.fixture
def faults(package):
    """Return what check_imports.py prints for a package that it fails, and "" otherwise."""

    def check(files):
        done = run(sys.executable, ROOT / "scripts/check_imports.py", package(files))
        assert not done.stderr
        assert done.returncode == done.stdout.count("BROKEN")
        return done.stdout if done.returncode else ""

    return check


@pytest.fixture
def linter(package, tmp_path):
    """Run one of the linters on a package, with this project's settings."""

    def check(files, program, *arguments):
        found = need(sorted(ROOT.glob(f".envs/lint-*/bin/{program}")), "Run scripts/lint first.")
        package(files)
        shutil.copy(ROOT / "pyproject.toml", tmp_path)
        env = {**os.environ, "PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
        return run(found[0], *arguments, "--no-cache", cwd=tmp_path, env=env)

    return check


def ring(names):
    return {f"rpc/{a}": f"from . import {b}" for a, b in zip(names, names[1:] + names[0])}


def test_a_circle_may_have_three_files_but_not_four(faults):
    assert not faults(ring("abc"))
    assert "A circle of 4 files" in faults(ring("abcd"))
    assert "A circle of 4 files" in faults(
        {**ring("abc"), **ring("ad"), "rpc/a": "from . import b, d"}
    )


@pytest.mark.parametrize(
    "source",
    [
        "import mcpgreen.schema.b",
        "from mcpgreen.schema import b",
        "from mcpgreen.schema.b import thing",
        "from ..schema import b",
        f"{FOR_TYPES}from mcpgreen.schema.b import Thing",
        "def f():\n    from mcpgreen.schema.b import thing",
        "importlib.import_module('mcpgreen.schema.b')",
    ],
)
def test_no_circle_joins_two_folders(faults, source):
    assert "rpc.a -> schema.b" in faults({"rpc/a": source, "schema/b": "import mcpgreen.rpc.a"})


def test_a_circle_may_pass_through_an_init_file(faults):
    files = {
        "rpc/a": "import mcpgreen.protocol.codec",
        "protocol/__init__": "import mcpgreen.rpc.a",
    }
    assert "A circle of 2 files" in faults(files)


@pytest.mark.parametrize(
    "files",
    [
        {CONTEXT: SERVER},
        {CONTEXT: f"{FOR_TYPES}pass\nelse:\n    {SERVER}"},
        {CONTEXT: f"{FOR_TYPES}{SERVER}, Unlisted"},
        {CONTEXT: "from .features import tools", "server/features/tools": FOR_TYPES + SERVER},
    ],
)
def test_only_the_annotation_of_ctx_server_is_excused(faults, files):
    assert "A circle of" in faults(files)


def test_add_ons_may_use_public_names_seams_and_their_own_folder(faults):
    source = f"""
        {SERVER}
        from mcpgreen.errors import Anything
        from mcpgreen.protocol import messages
        from mcpgreen.protocol.codec import Json
        from mcpgreen.expose.b import helper
        from mcpgreen.server.seam import Listed
        from mcpgreen.server.tasks.jobs import JobRunner
    """
    assert not faults({"expose/a": source, "expose/b": ""})


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("contrib/a", "from mcpgreen.app import Unlisted"),
        ("contrib/a", "from mcpgreen import app"),
        ("contrib/a", "from mcpgreen.server.context import Server"),
        ("contrib/a", "from mcpgreen import Server"),
        ("contrib/a", "from mcpgreen.expose import helper"),
        ("contrib/a", "from mcpgreen.server.seam import Unlisted"),
        ("contrib/a", "from mcpgreen.server import seam"),
        ("expose/deep/a", "from ...server.tasks.jobs import JobRunner, JobPoller"),
        ("mounts/a", f"{FOR_TYPES}import mcpgreen.client.core"),
        ("mounts/a", "from mcpgreen.rpc.extension import run_layers"),
    ],
)
def test_add_ons_may_use_nothing_else(faults, name, source):
    assert f"mcpgreen/{name}.py:" in faults({name: source})


@pytest.mark.parametrize(
    "source", ["call.task = 1", "class RunningTask: ...", "# For a worker.", "has_rate_limit = 1"]
)
def test_the_core_names_no_feature(faults, source):
    assert "mcpgreen/server/core/a.py:1:" in faults({"server/core/a": source})
    assert not faults({"server/features/a": source, "server/core/a": "amount = 1"})


@pytest.mark.parametrize(
    "source",
    [
        "from gevent.hub import _get_hub as hub",
        "from urllib3._collections import HTTPHeaderDict",
        "import gevent._util",
        "import gevent.hub\ngevent.hub._get_hub()",
        "import urllib3.util as util\nutil._x",
        "def f():\n    from gevent import monkey as m\n    return getattr(m, '_x')",
        "from gevent.subprocess import Popen\nclass P(Popen):\n    def f(self): super()._x()",
    ],
)
def test_only_one_module_uses_the_private_names_of_libraries(faults, source):
    assert "mcpgreen/rpc/a.py:" in faults({"rpc/a": source})
    assert not faults({"rpc/a": "", "runtime/internals": source})


def test_other_underscores_are_not_a_librarys_private_names(faults):
    assert not faults({"rpc/a": "import os, gevent as _g\n_g.__version__, _g.sleep, os._exit"})


def test_there_is_one_fork_hook(faults):
    found = faults({"rpc/a": "from os import register_at_fork\nregister_at_fork(before=print)"})
    assert "rpc/a.py:2" in found and "runtime/fork.py:2" in found


def test_private_members_are_guarded_in_the_package_alone(linter, tmp_path):
    source = "print(object()._hidden)"
    for outside in ("tests/a.py", "scripts/a.py"):
        write(tmp_path / outside, source)
    files = {"rpc/a": source, "runtime/internals": source}
    printed = linter(files, "ruff", "check", "--output-format=concise").stdout
    found = [line.partition(":")[0] for line in printed.splitlines() if "SLF001" in line]
    assert found == ["mcpgreen/rpc/a.py"]


def test_the_layers_excuse_the_annotation_of_ctx_server(linter):
    done = linter({}, "lint-imports")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        ("workers", "contrib"),
        ("expose", "app"),
        ("expose", "mounts"),
        ("server", "expose"),
        ("client", "server"),
        ("server/stdio", "server.http"),
        ("server/features", "server.stdio"),
        ("server/questions", "server.features"),
        ("server/core", "server.questions"),
        ("server/http", "server.cluster"),
        ("server", "workers"),
        ("client/transports", "client.core"),
    ],
)
def test_a_layer_imports_only_from_those_below(linter, importer, imported):
    done = linter({f"{importer}/a": f"import mcpgreen.{imported}"}, "lint-imports")
    assert done.returncode == 1
    assert f"is not allowed to import mcpgreen.{imported}" in done.stdout


def test_a_new_folder_must_be_given_a_layer(linter):
    done = linter({"stray/__init__": ""}, "lint-imports")
    assert done.returncode == 1 and "mcpgreen.stray" in done.stdout
