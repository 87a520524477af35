"""The flags for pages, through each command that takes them."""

import json
import os
import sys

import pytest

from mcpgreen import ConfigError, Server
from tests.expose.pages import old_site
from tests.expose.pages.old_site import page, redirect
from tests.support import ROOT, run, run_python, write

site, site_url, tools_for = old_site.site, old_site.site_url, old_site.tools_for

PASSWORD = "correct-horse"
WSGI = ["--wsgi", "wiki:application", "--pages", "*"]
LOGIN = ["--login", "/login", "--login-field", "pw=${CLERK_PASSWORD}"]


@pytest.fixture
def mcpgreen(tmp_path):
    """Run a command in a folder that has a WSGI application."""
    source = """
        def application(environ, start_response):
            start_response("200 OK", [("Content-Type", "text/html")])
            return [b"<h1>The wiki</h1>"]
    """
    write(tmp_path / "wiki.py", source)
    env = {**os.environ, "PYTHONPATH": str(ROOT), "CLERK_PASSWORD": PASSWORD}
    return lambda *words: run(sys.executable, "-m", "mcpgreen", *words, cwd=tmp_path, env=env)


def test_submit_form_is_listed_only_with_allow_writes(mcpgreen):
    listed = mcpgreen("list", *WSGI).stdout
    assert "find_pages" in listed
    assert "open_page" in listed
    assert "submit_form(" not in listed
    assert "submit_form" in mcpgreen("list", *WSGI, "--allow-writes").stdout


def test_call_opens_a_page(mcpgreen):
    done = mcpgreen("call", *WSGI, "--writable-table", "hits", "open_page", "path=/")
    assert "# The wiki" in done.stdout


def test_call_signs_in_and_sends_a_form(mcpgreen, site, site_url):
    site.form("/login", redirect("/"), '<form method="post"><input name="pw"></form>')
    site.form("/edit", page('<p class="success">Saved</p>'))
    flags = ["--base-url", site_url, "--pages", "/edit", "--pages", "/list", "--except", "/list"]
    flags += [*LOGIN, "--allow-writes", "--api-header", "X-Shop: 7", "--thread"]
    done = mcpgreen("call", *flags, "submit_form", "page=/edit", 'values={"name": "Ann"}')
    assert done.stdout.startswith("> Saved"), done.stderr
    assert site.posts() == [{"pw": PASSWORD}, {"name": "Ann"}]
    assert {each.headers["X-Shop"] for each in site.requests} == {"7"}


def test_check_approves_the_tools_and_asks_nothing_of_the_site(mcpgreen, site, site_url):
    login = ["--login", "/login", "--login-field", "name=clerk"]
    for flags in (WSGI, ["--base-url", site_url, "--pages", "*", *login]):
        done = mcpgreen("check", *flags, "--allow-writes")
        assert done.returncode == 0, done.stdout + done.stderr
        assert "warning" not in done.stdout.lower()
    assert not site.requests


def test_config_names_the_variable_and_not_its_value(mcpgreen):
    done = mcpgreen("config", *WSGI, *LOGIN)
    assert PASSWORD not in done.stdout + done.stderr
    arguments = json.loads(done.stdout)["mcpServers"]["wiki"]["args"]
    assert arguments[3:-2] == [*WSGI, *LOGIN]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--pages", "*"], "--pages needs a site"),
        (["--wsgi", "wiki:application"], "--wsgi needs --pages"),
        (["--wsgi", "wiki:app", "--pages", "*"], "wiki has no app"),
        (["--wsgi", "wiki", "--pages", "staff"], "Start it with / or *"),
        ([*WSGI, "--except", "staff"], "--except 'staff' matches nothing"),
        ([*WSGI, "--user", "ann"], "see --login"),
        ([*WSGI, "--login", "/login"], "--login and --login-field go together"),
        ([*WSGI, "--login-shared"], "--login-shared needs --login"),
        ([*WSGI, *LOGIN, "--http", "0"], "give --login-shared"),
        ([*WSGI, *LOGIN, "--login-field", PASSWORD], "--login-field is like"),
        ([*WSGI, *LOGIN, "--login-field", "a=${NOT_SET}"], "needs the variable NOT_SET"),
        ([*WSGI, *LOGIN, "--login", "//localhost:1/"], "a path of the site itself"),
        (["--base-url", "localhost", "--pages", "*"], "starts with http://"),
        (["--base-url", f"http://a:{PASSWORD}@localhost:1", "--pages", "*"], "has no password"),
        (["--base-url", "http://localhost:1", "--pages", "*", "--writable-table", "a"], "process"),
    ],
)
def test_a_wrong_command_line_gets_one_line(mcpgreen, flags, words):
    done = mcpgreen("serve", *flags)
    assert done.returncode == 2
    lines = [line for line in done.stderr.splitlines() if not line.startswith("usage:")]
    assert len(lines) == 1
    assert words in lines[0]
    assert PASSWORD not in done.stderr


def test_wrong_arguments_from_python(site):
    for options in ({}, {"app": site, "login_shared": True}, {"app": site, "login": "/login"}):
        with pytest.raises(ConfigError):
            Server("site").expose_pages("*", **options)
    with pytest.raises(TypeError, match="allow_write"):
        Server("site").expose_pages("*", app=site, allow_write=True)


@pytest.mark.parametrize("module", ["selectolax", "webencodings"])
def test_a_missing_extra_is_named(mcpgreen, tmp_path, module):
    write(tmp_path / f"{module}.py", f"raise ModuleNotFoundError(name={module!r})")
    done = mcpgreen("serve", *WSGI)
    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        f'mcpgreen-serve: Serving pages needs {module}. Install the "pages" extra: mcpgreen[pages].'
    ]


def test_a_server_with_no_pages_imports_none_of_it():
    source = """
        import sys
        import mcpgreen.cli.serve.applications, mcpgreen.cli.serve.launch
        from mcpgreen import Client, Server
        server = Server("plain")
        @server.tool
        def greet():
            "Say hello."
        with Client.in_process(server) as client:
            client.list_tools()
        print([name for name in sys.modules if "expose.pages" in name or "selectolax" in name])
    """
    assert run_python(source).stdout == "[]\n"


def test_the_list_of_tools_is_small(site_url, tools_for):
    listed = list(tools_for(base_url=site_url).client.tools())
    assert [each.name for each in listed] == ["find_pages", "open_page", "submit_form"]
    as_sent = json.dumps([each.raw for each in listed], separators=(",", ":"))
    assert len(as_sent) < 2600
    # Nothing can stop a running site's GET from writing.
    assert '"readOnlyHint":true' not in as_sent
