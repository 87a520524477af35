"""The manual's examples run, and its tables match the code."""

import dataclasses
import re
import shutil
import sys
import venv

import pytest

import mcpgreen
from tests.support import ROOT, need, run, write
from tests.support.web import Site

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def follow(page, folder, python=sys.executable, **options):
    """Save and run a page's blocks in order, and return what they printed."""
    printed = ""
    for number, (language, name, source) in enumerate(BLOCK.findall(page.read_text())):
        path = write(folder / (name or f"example_{number}"), source)
        command = {"python": [python, path], "sh": ["sh", "-e", path]}.get(language)
        if command:
            done = run(*command, cwd=folder, **options)
            assert done.returncode == 0, f"{source}\n{done.stdout}{done.stderr}"
            printed += done.stdout
    return printed


@pytest.fixture
def django_settings(tmp_path, monkeypatch):
    write(tmp_path / "bare_settings.py", "SECRET_KEY = 'example'")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "bare_settings")


@pytest.mark.usefixtures("django_settings")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    if page.parent.parent.name == "examples" or page.name == "tutorial.md":
        monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    if page.parent.parent.name == "examples":
        shutil.copytree(page.parent, tmp_path, dirs_exist_ok=True)
    follow(page, tmp_path)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [each.lower().replace(" ", "-").replace("'", "") for each in headings]


def test_the_design_names_only_files_and_folders_that_exist():
    named = re.findall(
        r"[\w/]+\.py\b|(?<![\w/.])(?:\w+/)+(?![\w.])", (ROOT / "docs/design.md").read_text()
    )
    paths = [*ROOT.glob("mcpgreen/**/*"), *ROOT.glob("scripts/*")]
    existing = [
        str(path) + "/" * path.is_dir()
        for path in [ROOT / "mcpgreen", ROOT / "tests", ROOT / "scripts", *paths]
    ]
    assert len(named) > 50
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in existing)] == []


@pytest.mark.usefixtures("django_settings")
@pytest.mark.parametrize("module", ["web", "flask_site", "django_site"])
def test_the_deployments_answer_under_gunicorn(module, tmp_path):
    follow(ROOT / "docs/deploying.md", tmp_path)
    site = Site.gunicorn(f"{module}:app", "gevent", cwd=tmp_path, BILLING_TOKEN="open-sesame")
    with site, mcpgreen.Client.http(site.url, auth="open-sesame") as client:
        assert client.call_tool("whoami").text == "accounts"


def test_the_reference_is_current():
    done = run(sys.executable, ROOT / "scripts/reference.py")
    assert done.stdout == (ROOT / "docs/reference.md").read_text(), done.stderr
    assert not re.search(r"^(None|- .*: )$", done.stdout, re.M), "A public name has no docstring."


def test_the_demo():
    printed = run(sys.executable, ROOT / "examples/demo.py").stdout
    assert printed.index("[###### ") < printed.index("A ping during") < printed.index("[####### ")
    assert printed.endswith("ACME-7 now owes 80.10\n")


def test_the_settings_table_is_complete():
    rows = dict(
        re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/settings.md").read_text(), re.M)
    )
    assert list(rows) == [field.name for field in dataclasses.fields(mcpgreen.Settings)]
    for name, default in vars(mcpgreen.Settings()).items():
        if type(default) in (int, float):
            assert float(rows[name].replace(",", "")) == default


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_works_when_installed_outside_the_checkout(source, tmp_path):
    need((ROOT / ".git").exists(), "This is not a git checkout.")
    venv.create(tmp_path / "env")
    programs = tmp_path / "env/bin"
    pip, package = [sys.executable, "-m", "pip"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        assert run(*pip, "wheel", "--no-deps", "-w", tmp_path, package, timeout=300).returncode == 0
        (package,) = tmp_path.glob("*.whl")
    installed = run(
        *pip, "--python", programs / "python", "install", "--no-compile", package, timeout=300
    )
    assert installed.returncode == 0, installed.stderr
    assert list(tmp_path.glob("env/lib/*/site-packages/mcpgreen/py.typed"))
    env = {"PATH": f"{programs}:/usr/bin:/bin"}
    printed = follow(ROOT / "README.md", tmp_path / "work", programs / "python", env=env)
    assert "ACME-7 owes 430.00 for 2026\n" in printed
    assert '"serverInfo":{"name":"billing"' in printed
