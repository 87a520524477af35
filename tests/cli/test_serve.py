import dataclasses
import os

import pytest

from mcpgreen import Settings
from tests.support import SERVE, run, write
from tests.support.wire import text

SOURCE = """
    from mcpgreen import Server
    from helper import GREETING

    def make(name="made"):
        server = Server(name)
        server.tool(lambda: GREETING, name="greet")
        return server

    def needy(argument): ...

    server = alias = make("one")
    number = 3

    if __name__ == "__main__":
        raise SystemExit("This must not run.")
"""


@pytest.fixture
def project(tmp_path):
    for folder in (tmp_path, tmp_path / "elsewhere"):
        write(folder / "helper.py", f"GREETING = {folder.name!r}")
        write(folder / "app.py", SOURCE)
    write(tmp_path / "elsewhere/json.py", SOURCE)
    write(tmp_path / "pkg/__init__.py", "")
    write(tmp_path / "pkg/helper.py", "GREETING = 'relative'")
    write(tmp_path / "pkg/mcp.py", SOURCE.replace("from helper", "from .helper"))
    write(tmp_path / "pkg/time.py", "raise SystemExit('A package folder must not shadow.')")
    write(tmp_path / "two.py", "from app import make\nfirst, second = make(), make()")
    write(tmp_path / "none.py", "def report(): ...")
    write(tmp_path / "broken.py", "import no_such_dependency")
    write(tmp_path / "site/billing-1.dist-info/METADATA", "Name: billing\nVersion: 1")
    write(
        tmp_path / "site/billing-1.dist-info/entry_points.txt",
        "[mcpgreen.servers]\nbilling = app:make",
    )
    return {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}


@pytest.mark.parametrize(
    ("target", "name", "greeting"),
    [
        ("app.py", "one", None),
        ("app", "one", None),
        ("app:server", "one", None),
        ("app:make", "made", None),
        ("app.py:make()", "made", None),
        ("billing", "made", None),
        ("elsewhere/app.py", "one", "elsewhere"),
        ("elsewhere/json.py", "one", "elsewhere"),
        ("pkg.mcp", "one", "relative"),
        ("pkg/mcp.py", "one", "relative"),
    ],
)
def test_targets(spawn, project, target, name, greeting):
    wire = spawn("mcpgreen-serve", target, **project).open()
    assert wire.greeting["serverInfo"]["name"] == name
    assert text(wire.call("greet")) == (greeting or project["cwd"].name)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "app.py, broken.py"),
        (["missing"], "Installed servers: billing"),
        (["app:missing"], "It defines: alias, make, needy"),
        (["app:number"], "of type int, not a Server"),
        (["app:needy"], "takes arguments"),
        (["none:report"], "returned is of type NoneType"),
        (["two.py"], "several Servers: first, second"),
        (["none.py"], "It defines: report"),
        (["none.py", "--expose", "missing"], "none.missing"),
        (["helper.py", "--expose"], "no public function"),
        (["app.py", "--flask", "app:number"], "not a Flask app"),
    ],
)
def test_a_wrong_target_gets_one_line_that_says_what_was_found(project, arguments, words):
    done = run(*SERVE, *arguments, **project)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


@pytest.mark.parametrize("target", ["broken.py", "broken"])
def test_a_target_that_fails_to_import_gets_a_traceback(project, target):
    done = run(*SERVE, target, **project)
    assert done.returncode == 1
    assert "Traceback" in done.stderr
    assert "no_such_dependency" in done.stderr


def test_each_setting_is_a_flag_that_overrides_only_itself(serve):
    usage = run("mcpgreen-serve", "--help").stdout
    assert all(f"--{f.name.replace('_', '-')}" in usage for f in dataclasses.fields(Settings))
    source = """
        server.settings = Settings(page_size=7, ping_misses=9)
        server.tool(lambda: server.settings, name="settings")
    """
    settings = serve(source, "--page-size", "8").call("settings")["result"]["structuredContent"]
    assert (settings["page_size"], settings["ping_misses"]) == (8, 9)
    wire = serve(source, "--page-size", "0", opened=False)
    assert wire.process.wait() == 2
    assert "page_size must be" in wire.stderr
