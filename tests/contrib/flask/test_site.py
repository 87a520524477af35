"""A Flask app's caches, hooks and generator, when we call it as one of its users."""

import json
import os
import sys
from pathlib import Path

import pytest

from mcpgreen import Client
from tests.support import SERVE, STATELESS, run, write
from tests.support.older import older
from tests.support.web import Browser, Site

HERE = Path(__file__).parent
DESK = ["flask_desk:server", "--flask", "flask_desk:app", "--api", "--allow-writes"]
CACHES = ["cached", "by_query", "memoized", "by_cookie", "whole_response"]


@pytest.fixture(scope="module")
def ann():
    flags = [*SERVE[1:], *DESK, "--user", "ann", "--principal", "ann", "--principal-scopes", "read"]
    with Client.stdio(SERVE[0], flags, cwd=HERE) as client:
        yield client


@pytest.fixture(scope="module")
def site():
    with Site.serve(*DESK, "--verify-token", "flask_desk:verify", cwd=HERE) as site:
        yield site


def data(site, token, tool, **arguments):
    result = Browser(site, STATELESS, token).call(tool, **arguments).json()["result"]
    return json.loads(result["content"][0]["text"])


@pytest.mark.parametrize("cache", CACHES)
def test_a_call_and_a_browser_leave_nothing_for_each_other(ann, cache):
    for _ in range(2):
        assert ann.call_tool(f"get_{cache}_case", {"case": cache}).text == '{"user":"ann"}'
        assert ann.call_tool("browse", {"path": f"/{cache}/{cache}"}).text == '{"user":"visitor"}'


@pytest.mark.parametrize("cache", CACHES)
def test_one_caller_leaves_nothing_for_another(site, cache):
    for name in ("ann", "bob"):
        assert data(site, name, f"get_{cache}_case", case=cache) == {"user": name}


@pytest.mark.parametrize("how", ["sign_out", "swap"])
def test_a_call_that_a_hook_takes_from_its_user_is_refused(ann, how):
    assert "signed the user out" in ann.call_tool("get_plain_case", {"case": how}).text


def test_a_token_that_the_loader_does_not_know_is_said_to_be_a_visitors(site):
    assert "as it would a visitor" in json.dumps(data(site, "sso-ann", "get_plain_case", case="a"))


@pytest.mark.parametrize(
    ("token", "runs"), [("ann:read", True), ("sso-ann:read", False), ("sso-ann:write", True)]
)
def test_a_token_with_scopes_needs_the_write_scope_unless_the_loader_judges_it(site, token, runs):
    before = data(site, "ann", "done")
    status = Browser(site, STATELESS, token).call("delete_write_case", case="a").status
    assert (status, data(site, "ann", "done") - before) == ((200, 1) if runs else (403, 0))


def test_a_user_whom_we_sign_in_needs_the_write_scope(ann):
    with pytest.raises(Exception, match="needs these scopes: write"):
        ann.call_tool("delete_write_case", {"case": "a"})
    assert ann.call_tool("done").text == "0"


def test_a_view_that_defeats_flasgger_is_lost_alone():
    listed = run(sys.executable, "-m", "mcpgreen", "list", *DESK, cwd=HERE).stdout
    assert "get_plain_case" in listed
    assert "Skipped GET /odd/{number}: its view could not be described" in listed


def test_the_user_is_signed_in_with_flask_login_0_6_1(tmp_path):
    source = """
        import flask, flask_login

        assert flask_login.__version__ == "0.6.1"
        app = flask.Flask(__name__)
        app.secret_key = "only for tests"

        @flask_login.LoginManager(app).user_loader
        class User(flask_login.UserMixin):
            def __init__(self, id):
                self.id = id

        app.get("/me")(lambda: {"user": flask_login.current_user.get_id()})
    """
    write(tmp_path / "old.py", source)
    document = {"openapi": "3.1.0", "paths": {"/me": {"get": {"operationId": "me"}}}}
    write(tmp_path / "api.json", json.dumps(document))
    env = {**os.environ, "PYTHONPATH": older("flask-2", tmp_path)}
    flags = ["--flask", "old:app", "--openapi", "api.json", "--user", "ann"]
    done = run(sys.executable, "-m", "mcpgreen", "call", *flags, "me", cwd=tmp_path, env=env)
    assert json.loads(done.stdout or "null") == {"user": "ann"}, done.stderr
