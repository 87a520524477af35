"""Who a call counts as, and what the operator is told when that is not what they meant."""

import json
import sys

import pytest

from tests.support import SERVE, STATELESS, eventually, run, write
from tests.support.applications import APPLICATIONS
from tests.support.older import needs_ninja
from tests.support.web import Browser, Site

DJANGO = ["--django", "shop.settings"]
PLAIN = """
    from mcpgreen import Server

    server = Server("plain")
    server.tool(name="once", rate_limit="1/hour")(lambda: "ran")
"""


@pytest.mark.parametrize("verify", ["user_of", "key_of", "pair_of"])
def test_each_form_of_principal_counts_as_its_user(environment, tmp_path, verify):
    flags = [*DJANGO, "--access-log", "--verify-token", f"shop.access:{verify}"]
    target = write(tmp_path / "plain.py", PLAIN)
    with Site.serve(target, *flags, cwd=APPLICATIONS, SHOP=environment["SHOP"]) as site:
        assert Browser(site, STATELESS, "gone").call("once").status == 401
        replies = [
            Browser(site, STATELESS, token).call("once").json()
            for token in ("ann", "ann-reads", "bob")
        ]
        assert ["result" in reply for reply in replies] == [True, False, True]
        eventually(lambda: site.stderr.count('"outcome"') == 4)
        lines = [json.loads(line) for line in site.stderr.splitlines() if line.startswith("{")]
        assert sorted(line.get("principal", "") for line in lines) == ["", "ann", "ann", "bob"]


@pytest.mark.parametrize(
    ("generator", "flags", "words"),
    [
        ("ninja", [], None),
        ("bearer", [], "--api-header"),
        ("optional", [], "--user does not say who calls it, and nothing was done"),
        ("bearer", ["--api-header", "Authorization: Bearer bob"], "took the call for another's"),
        ("bearer", ["--api-header", "Authorization: Bearer ann"], None),
    ],
)
def test_an_api_that_would_ignore_the_named_user_fails(environment, generator, flags, words):
    needs_ninja()
    env = {**environment, "GENERATOR": "ninja", "NINJA_AUTH": generator}
    command = [sys.executable, "-m", "mcpgreen", "call", *DJANGO, "--api", "--user", "ann", *flags]
    done = run(*command, "orders_list", cwd=APPLICATIONS, env=env)
    said = done.stdout + done.stderr
    assert done.returncode == (1 if words else 0), said
    assert (words or "") in said


@pytest.mark.parametrize(
    "settings", ["mysite.settings", "mysite.nothing", "mysite/settings/dev.py"]
)
@pytest.mark.parametrize("flags", [["--api"], ["--admin", "--user", "ann"]])
def test_wrong_settings_get_one_line_that_says_what_to_give(tmp_path, settings, flags):
    write(tmp_path / "mysite/settings/__init__.py", "")
    done = run(*SERVE, "--django", settings, *flags, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert "manage.py, and give the DJANGO_SETTINGS_MODULE" in done.stderr


@pytest.mark.parametrize(
    ("verify", "words"),
    [("shop.access.key_of", "Write MODULE:NAME"), ("shop.access", "MODULE:FUNCTION")],
)
def test_a_function_named_with_no_colon(refusal, verify, words):
    assert words in refusal(*DJANGO, "--api", "--http", "0", "--verify-token", verify)
