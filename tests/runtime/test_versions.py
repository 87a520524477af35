"""The least versions are said alike everywhere, and what is older is refused in one line."""

import configparser
import os
import re
import sys

import pytest

from mcpgreen.runtime.versions import EXTRAS, FRAMEWORKS, REDIS_SERVER, is_older
from tests.support import ROOT, SERVE, run, write
from tests.support.older import linked, needs_peers_python
from tests.support.redis import Redis

DJANGO = {
    "shop.py": """
        SECRET_KEY = "only for tests"
        INSTALLED_APPS = ["rest_framework"]
        ROOT_URLCONF = "shop"
        urlpatterns = []
    """
}
FLASK = {
    "shop.py": """
        import flask, flask_login

        app = flask.Flask(__name__)
        flask_login.LoginManager(app)
    """
}


def program(statement):
    return {"app.py": f"from mcpgreen import *\nserver = Server('app')\n{statement}\n"}


def refusal(folder, files, *flags, path=""):
    for name, source in files.items():
        write(folder / name, source)
    done = run(*SERVE, *flags, cwd=folder, env={**os.environ, "PYTHONPATH": path})
    assert done.returncode == 2, done.stderr
    (line,) = done.stderr.splitlines()
    return line


def test_the_readme_names_the_least_frameworks():
    readme = " ".join((ROOT / "README.md").read_text().split())
    names = {"djangorestframework": "REST framework", "redis": "redis-py"}
    least = [*FRAMEWORKS.values(), EXTRAS["redis"], ("Redis", REDIS_SERVER)]
    for package, version in least:
        named = re.findall(rf"(?<![\w-]){names.get(package, package)} (\d+(?:\.\d+)+)", readme)
        assert named == [version], package


def test_the_extras_ask_for_the_least_libraries():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    floors = re.findall(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", setup["options.extras_require"]["all"])
    assert set(floors) == set(EXTRAS.values())


@pytest.mark.parametrize(
    ("version", "least", "expected"),
    [
        ("2.9", "2.12", True),
        ("2.12", "2.12.0", False),
        ("1.26", "1.26.5", True),
        ("10.0", "5.0", False),
        ("2.2.dev20190101", "2.2", False),
        ("2.1rc1", "2.2", True),
        ("1.26.4+ubuntu1", "1.26.5", True),
        ("", "1.0", False),
        ("unknown", "1.0", False),
    ],
)
def test_versions_are_compared_by_their_numbers(version, least, expected):
    assert is_older(version, least) == expected


@pytest.mark.parametrize(
    ("module", "files", "flags", "words"),
    [
        ("django", DJANGO, "--django shop --api", "Django 2.2 or later, and this is 2.1.15"),
        (
            "rest_framework",
            DJANGO,
            "--django shop --api",
            "djangorestframework 3.10.3 or later, and this is 3.9.4",
        ),
        ("flask", FLASK, "--flask shop:app --api", "Flask 1.1 or later, and this is 1.0.4"),
        (
            "flask_login",
            FLASK,
            "--flask shop:app --pages *",
            "Flask-Login 0.5 or later, and this is 0.4.1",
        ),
        (
            "jwt",
            program("JwtVerifier('https://127.0.0.1', 'app')"),
            "app.py",
            "PyJWT 2.12 or later, and this is 2.10.1",
        ),
        (
            "urllib3",
            program("Client.http('http://127.0.0.1:1/mcp')"),
            "app.py",
            "urllib3 1.26.5 or later, and this is 1.26.4",
        ),
        (
            "redis",
            program(""),
            "app.py --store redis://127.0.0.1:1",
            "redis 5.0 or later, and this is 4.6.0",
        ),
    ],
    ids=["django", "rest_framework", "flask", "flask_login", "jwt", "urllib3", "redis"],
)
def test_an_older_release_is_refused(tmp_path, module, files, flags, words):
    if sys.version_info >= (3, 12):
        pytest.skip("It is older than this Python.")
    linked("too-old", [module], tmp_path)
    if module.startswith("flask"):
        others = {"flask", "flask_login", "itsdangerous", "jinja2", "werkzeug"} - {module}
        linked("flask-1", others, tmp_path)
    if module == "redis":
        # It reads its own version from there.
        linked("too-old", ["redis-4.6.0.dist-info"], tmp_path)
    if module == "django":
        linked("django-2", ["pytz"], tmp_path)
    said = refusal(tmp_path, files, *flags.split(), path=str(tmp_path))
    assert said == f"mcpgreen-serve: mcpgreen needs {words}."


def test_an_older_regress_is_named_with_the_pattern_that_needs_it(tmp_path):
    needs_peers_python("too-old")
    linked("too-old", ["regress", "regress-2024.8.1.dist-info"], tmp_path)
    source = r"""
        from mcpgreen.schema.validation.patterns import compile_pattern

        assert compile_pattern("^a$")("a")
        try:
            compile_pattern(r"^\p{L}$")
        except ValueError as error:
            print(error)
    """
    done = run(sys.executable, write(tmp_path / "program.py", source))
    assert done.stdout.endswith("needs regress 2024.11.1 or later, and this is 2024.8.1.\n")


def test_a_copy_that_says_no_version_is_accepted(tmp_path):
    write(tmp_path / "vendored.py", "")
    source = """
        import vendored
        from mcpgreen.runtime import versions

        versions.LEAST["vendored"] = versions.Least("vendored", "1")
        versions.require_version("vendored")
    """
    assert run(sys.executable, write(tmp_path / "program.py", source)).returncode == 0


# No older Celery imports on Python 3.11, and no older Redis is packaged, so these raise the floor.


def test_an_older_celery_is_refused(tmp_path):
    files = program(
        "import celery\n"
        "from mcpgreen.runtime import versions\n"
        "versions.LEAST['celery'] = versions.Least('Celery', '99')\n"
        "app = celery.Celery()"
    )
    said = refusal(tmp_path, files, "app.py", "--celery", "app:app", "--task", "add")
    assert "mcpgreen needs Celery 99 or later, and this is " in said


RAISED = program("from mcpgreen.runtime import versions\nversions.REDIS_SERVER = '99'")


@pytest.mark.parametrize("flags", [[], ["--http", "0"]])
def test_an_older_redis_is_refused(tmp_path, flags):
    with Redis() as redis:
        found = redis.client.info("server")["redis_version"]
        said = refusal(tmp_path, RAISED, "app.py", "--store", redis.url, *flags)
    assert said == f"mcpgreen-serve: mcpgreen needs Redis 99 or later, and this is {found}."


def test_a_redis_that_keeps_its_version_to_itself_is_used(tmp_path):
    write(tmp_path / "app.py", RAISED["app.py"])
    with Redis("--rename-command", "INFO", "") as redis:
        done = run(*SERVE, "app.py", "--store", redis.url, cwd=tmp_path)
        assert (done.returncode, "Redis" in done.stderr) == (0, False)
        assert redis.client.keys("mcpgreen:app:node:*")
