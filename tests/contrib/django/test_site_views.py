"""What a view of REST framework's or Ninja's makes of a call, and a generator of the view."""

import json
import os
import shutil
import sys

import pytest

from mcpgreen import Client
from tests.support import SERVE, STATELESS, run
from tests.support.applications import APPLICATIONS
from tests.support.older import has, needs_ninja
from tests.support.web import Browser, Site

API = ["--django", "desk.settings", "--api"]


@pytest.fixture(scope="module")
def env(filled_shop, tmp_path_factory):
    shop = shutil.copy(filled_shop, tmp_path_factory.mktemp("desk"))
    return {**os.environ, "SHOP": str(shop), "GENERATOR": "spectacular"}


@pytest.fixture(scope="module")
def ann(env):
    flags = [*SERVE[1:], *API, "--user", "ann", "--allow-writes"]
    with Client.stdio(SERVE[0], flags, env=env, cwd=APPLICATIONS) as client:
        yield client


@pytest.fixture(scope="module")
def site(env):
    flags = ["--allow-writes", "--verify-token", "desk.tools:verify", "--http", "0"]
    with Site(*SERVE, *API, *flags, cwd=APPLICATIONS, **env) as site:
        yield site


def command(env, *words, **more):
    words = [sys.executable, "-m", "mcpgreen", *words, *API, "--user", "ann"]
    return run(*words, cwd=APPLICATIONS, env={**env, **more})


def as_a_host(env, name, *flags, copies):
    """`check` passes on none of its environment."""
    variables = [f"SHOP={env['SHOP']}", f"GENERATOR={env['GENERATOR']}", f"COPIES={copies}"]
    server = ["env", *variables, *SERVE, *API, "--user", "ann", *flags]
    return run(sys.executable, "-m", "mcpgreen", name, "--", *server, cwd=APPLICATIONS)


def reads(ann, how, **query):
    return ann.call_tool("reads_retrieve", {"how": how, "_query": query})


@pytest.mark.parametrize("how", ["get", "copy", "cast", "list", "flag"])
def test_a_parameter_that_the_view_never_read_is_an_error(ann, how):
    assert reads(ann, how, status="open").structured_content["read"] in ("open", ["open"], True)
    result = reads(ann, how, state="open")
    assert result.is_error
    assert "never read the query parameters 'state'" in result.text
    assert ("'status'" in result.text) == (how != "cast")


@pytest.mark.parametrize("how", ["all", "raw"])
def test_a_view_that_reads_the_whole_query_has_read_each_parameter(ann, how):
    assert list(reads(ann, how, state="open").structured_content) == ["read"]


def test_middleware_reads_a_parameter_by_its_name_and_not_by_logging_it(ann):
    assert reads(ann, "get", tenant="a").structured_content == {"read": None}
    logged = reads(ann, "get", logged=1, state="open").structured_content
    assert "never read the query parameters 'state'" in json.dumps(logged)


def test_a_link_to_the_next_page_is_no_reading(ann):
    assert "'state'" in ann.call_tool("orders_list", {"_query": {"state": "open"}}).text
    assert ann.call_tool("orders_list", {"page": 2}).structured_content["count"] == 5


def test_several_values_of_which_the_view_takes_one_are_an_error(ann):
    assert "only the last value of 'status'" in reads(ann, "get", status=["a", "b"]).text
    assert reads(ann, "list", status=["a", "b"]).structured_content == {"read": ["a", "b"]}


def test_a_write_that_ignored_a_parameter_says_so_and_that_it_was_done(ann):
    result = ann.call_tool("reads_create", {"how": "get", "_query": {"dry_run": True}})
    data = json.dumps(result.structured_content)
    assert not result.is_error
    assert "'dry_run'" in data and "carried out" in data and '"done": 1' in data


@pytest.mark.parametrize("how", ["sign_out", "swap"])
def test_rest_framework_does_not_overrule_middleware_that_took_the_user(ann, how):
    assert "signed the user out" in reads(ann, "get", meddle=how).text


def test_a_view_that_does_not_accept_the_user_says_that_it_answered_a_visitor(ann):
    assert ann.call_tool("who_retrieve").structured_content == {"user": "ann"}
    data = json.dumps(ann.call_tool("machine_retrieve").structured_content)
    assert '"user": "visitor"' in data and "as it would a visitor" in data


@pytest.mark.parametrize("tool", ["optional", "lenient"])
def test_an_operation_that_cannot_see_the_named_user_does_not_run(ann, tool):
    needs_ninja()
    before = ann.call_tool("done_retrieve").text
    result = ann.call_tool(tool)
    assert (result.is_error, "--api-header" in result.text) == (True, True)
    assert ann.call_tool("done_retrieve").text == before


@pytest.mark.parametrize(
    ("tool", "token", "runs"),
    [
        ("reads_create", "ann:read", False),
        ("reads_create", "ann:read:write", True),
        ("reads_create", "ann", True),
        ("session", "ann:read", False),
        ("session", "ann:write", True),
        # The operation knows these tokens, which could do the same at the site.
        ("bearer", "ann:read", True),
        ("optional", "ann:read", True),
        ("optional", "sso-ann:read", False),
        ("lenient", "sso-ann:read", False),
    ],
)
def test_a_token_with_scopes_needs_the_write_scope_unless_the_view_judges_it(
    site, tool, token, runs
):
    if tool != "reads_create":
        needs_ninja()
    caller = Browser(site, STATELESS, token)

    def count():
        return caller.call("done_retrieve").json()["result"]["structuredContent"]["done"]

    before = count()
    response = caller.call(tool, **({"how": "get"} if tool == "reads_create" else {}))
    assert (response.status, count() - before) == ((200, 1) if runs else (403, 0))
    assert ("insufficient_scope" in response.headers.get("WWW-Authenticate", "")) != runs


@pytest.mark.parametrize("generator", ["spectacular", "yasg"])
def test_a_view_that_defeats_its_generator_or_shows_an_excluded_model_is_lost_alone(env, generator):
    done = command(env, "list", "--json", "--except", "shop.order", GENERATOR=generator)
    assert done.returncode == 0, done.stderr
    listed = json.loads(done.stdout)
    paths = {tool["description"].split()[1].strip("/").split("/")[-1] for tool in listed["tools"]}
    assert paths == {"{how}", "who", "machine", "done", "by_key"}
    lost = sorted(note.split(":")[0].strip("/").split("/")[-1] for note in listed["notes"])
    assert lost == ["odd"] * has("django-ninja") + ["personal", "personal_too", "unmade"]


def test_check_says_what_is_lost_though_the_api_is_listed_before_it_is_read(env):
    done = as_a_host(env, "check", copies=90)
    assert done.returncode == 0, done.stdout
    assert "warning: Skipped GET /api/copy0/: its view could not be described" in done.stdout
    assert "Nothing that a host would trip over" not in done.stdout


@pytest.mark.parametrize(("name", "copies"), [("list", "90"), ("check", "0")])
def test_list_and_check_fail_if_the_whole_api_is_lost(env, name, copies):
    done = as_a_host(env, name, "--only", "*personal*", copies=copies)
    assert done.returncode == 1
    assert "The API is not served" in done.stdout + done.stderr
