"""A Flask app's pages: its sessions, its CSRF check, the write guard and its secrets."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest

from mcpgreen import Client, ConnectionFailed
from tests.contrib.clerk import Clerk
from tests.support import SERVE
from tests.support.older import older
from tests.support.web import Site

HERE = Path(__file__).parent
PAGES = ["--pages", "*", "--allow-writes"]
BARE, DEPOT = ["--flask", "flask_bare:app", *PAGES], ["--flask", "flask_depot:app", *PAGES]
EDIT = "/admin/carrier/edit/?id=1"


@contextlib.contextmanager
def serve(*flags, **env):
    env = {**os.environ, **{name: str(value) for name, value in env.items()}}
    with Client.stdio(SERVE[0], [*SERVE[1:], *flags], env=env, cwd=HERE) as client:
        yield Clerk(client)


def sql(database, statement):
    with contextlib.closing(sqlite3.connect(database, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("depot") / "depot.sqlite3"


@pytest.fixture(scope="module")
def ann(database):
    with serve(*DEPOT, "--user", "ann", DEPOT=database) as clerk:
        yield clerk


@pytest.fixture(scope="module", params=[None, "flask-2"])
def bare(request, tmp_path_factory):
    env = (
        {"PYTHONPATH": older(request.param, tmp_path_factory.mktemp("p"))} if request.param else {}
    )
    with serve(*BARE, "--user", "ann", "--api", "--except", "wages", **env) as clerk:
        yield clerk


def test_a_session_lasts_between_calls(bare):
    assert "> Noted milk." in bare.submit("/staff/", {"note": "milk"})
    assert "Hello ann. Your note is milk." in bare.open("/staff/")


@pytest.mark.parametrize("how", ["redirect", "quietly"])
def test_a_session_that_the_app_ends_is_begun_again(bare, how):
    bare.open("/staff/", idle=how)
    assert "Hello ann. Your note is empty." in bare.open("/staff/")


def test_logout_is_refused_in_any_language(bare):
    assert "not served" in bare.refusal("/staff/abmelden")


def test_an_operation_that_is_left_out_is_not_a_page_either(bare):
    assert "left it out" in bare.refusal("/api/wages")


def test_open_page_is_marked_read_only_only_where_the_guard_applies(bare, ann):
    assert ann.is_read_only() and not bare.is_read_only()


def test_the_csrf_check_applies(ann):
    assert "> Noted tea." in ann.submit("/staff/", {"note": "tea"})
    assert "CSRF token is missing" in ann.rejection("/staff/tokenless", {"note": "tea"})


def test_a_crash_shows_nothing_in_debug_mode(ann):
    assert ann.refusal("/staff/crash") == "The site failed, with 500 Internal Server Error."


@pytest.mark.parametrize("act", ["orm", "many", "core", "text", "connection", "bare"])
def test_a_write_is_stopped_and_submit_form_makes_it(ann, database, act):
    # More often than the pool has connections.
    for _ in range(16):
        assert "would change the site's data" in ann.refusal(f"/staff/do/{act}")
    assert "failed" not in ann.open("/staff/")
    assert sql(database, "SELECT * FROM catalog") == []
    assert "Done." in ann.submit(f"/staff/do/{act}")
    assert len(sql(database, "SELECT * FROM catalog")) == (2 if act == "many" else 1)
    sql(database, "DELETE FROM catalog")


def test_a_link_is_followed_by_its_text(ann, database):
    assert "Done." in ann.submit("/staff/", button="Add a catalog")
    assert len(sql(database, "SELECT * FROM catalog")) == 1
    sql(database, "DELETE FROM catalog")


def test_a_visit_may_be_recorded(ann, database):
    assert "Done." in ann.open("/staff/do/seen")
    assert sql(database, "SELECT count(last_seen), count(updated_at) FROM user") == [(1, 1)]


def test_flask_admins_forms_validate_and_keep_a_secret(ann, database):
    assert "{name}: This field is required" in ann.rejection(EDIT, {"name": ""})
    texts = [ann.open(EDIT), ann.submit(EDIT, {"name": "Acme Ltd"}), ann.open("/staff/carrier")]
    assert "successfully saved" in texts[1] and "Acme Ltd uses [hidden]" in texts[2]
    assert "SECRET" not in "".join(texts)
    assert sql(database, "SELECT * FROM carrier") == [(1, "Acme Ltd", "SECRET-of-the-carrier")]


def test_nothing_is_filtered_or_sorted_by_a_secret(ann):
    assert "Acme" in ann.open("/admin/carrier/", search="Ac", sort=0, flt0_0="Ac")
    assert "by a secret" in ann.refusal("/admin/carrier/", sort=1)
    assert "by a secret" in ann.refusal("/admin/carrier/", flt0_7="SE")


@pytest.mark.parametrize("how", ["record", "columns", "label", "subquery", "text"])
def test_a_secret_is_kept_however_it_is_read(ann, how):
    text = ann.open(f"/staff/read/{how}")
    assert "[hidden]" in text and "SECRET" not in text
    assert "may have a secret" in ann.refusal(f"/staff/export/{how}")


def test_a_file_that_is_made_with_no_secret_is_given(ann):
    assert not ann.call("open_page", path="/staff/export/name").is_error


def test_a_form_may_look_a_secret_up_and_may_not_search_by_it(ann):
    assert "by a secret" in ann.rejection("/staff/find/part", {"q": "SEC"})
    assert "0 found" in ann.submit("/staff/find/whole", {"q": "SEC"})
    assert "by a secret" in ann.refusal("/staff/find/whole", q="SEC")


def test_the_apps_own_order_is_no_reason_to_refuse_a_page(ann):
    assert "For the scanner" in ann.open("/staff/read/note", state="open")
    assert "Acme" in ann.open("/staff/read/sorted", page=2)


def test_a_stored_session_is_deleted_at_the_end(tmp_path):
    database = tmp_path / "depot.sqlite3"
    flags = ["--user", "ann", "--thread", "--show-secrets", "api_key"]
    with serve(*DEPOT, *flags, DEPOT=database) as ann:
        assert "SECRET-of-the-carrier" in ann.open("/staff/carrier")
        assert "would change" in ann.refusal("/staff/do/orm")
        assert len(sql(database, "SELECT * FROM web_session")) == 1
    assert sql(database, "SELECT * FROM web_session") == []


def test_login_signs_in_through_the_apps_own_form():
    fields = ["--login-field", "name=bob", "--login-field", "password=a-passphrase"]
    with serve(*BARE, "--login", "/login", *fields) as bob:
        assert "Hello bob. Your note is that you have signed in." in bob.open("/staff/")


def test_each_caller_has_their_own_session_and_needs_the_write_scope(stack):
    flags = [*BARE, "--http", "0", "--verify-token", "flask_bare:verify"]
    site = stack.enter_context(Site(*SERVE, *flags, cwd=HERE))
    ann, bob = (
        Clerk(stack.enter_context(Client.http(site.url, auth=token)))
        for token in ("ann", "bob.read")
    )
    ann.submit("/staff/", {"note": "milk"})
    with pytest.raises(ConnectionFailed, match="needs these scopes: write"):
        bob.submit("/staff/", {"note": "tea"})
    assert "Hello bob. Your note is empty." in bob.open("/staff/")
    assert "Hello ann. Your note is milk." in ann.open("/staff/")


def test_the_guard_is_not_claimed_beside_another_orm(tmp_path):
    (tmp_path / "mixed.py").write_text("import peewee\nfrom flask_depot import app\n")
    flags = ["--flask", "mixed:app", *PAGES, "--user", "ann"]
    with serve(*flags, DEPOT=tmp_path / "depot.sqlite3", PYTHONPATH=tmp_path) as ann:
        assert not ann.is_read_only()
        assert "would change" in ann.refusal("/staff/do/orm")


def test_the_routes_of_an_api_with_no_document_are_stopped_at_a_write(tmp_path):
    # They need nothing of the `pages` extra.
    (tmp_path / "selectolax.py").write_text("raise ImportError")
    env = {"DEPOT": tmp_path / "depot.sqlite3", "PYTHONPATH": tmp_path}
    flags = ["--flask", "flask_depot:app", "--api", "--user", "ann"]
    with serve(*flags, **env) as ann:
        for act in ("orm", "connection", "bare"):
            result = ann.call("do", act=act)
            assert result.is_error and "--allow-writes" in result.text
        assert "Done" in ann.call("do", act="seen").text
    assert sql(env["DEPOT"], "SELECT * FROM catalog") == []
    for more in (["--allow-writes"], ["--writable-table", "catalog"]):
        with serve(*flags, *more, **env) as ann:
            assert "Done" in ann.call("do", act="orm").text
    assert len(sql(env["DEPOT"], "SELECT * FROM catalog")) == 2


def test_a_route_that_writes_on_a_get_needs_the_write_scope(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPOT", str(database := tmp_path / "depot.sqlite3"))
    flags = ["--flask", "flask_depot:app", "--api", "--allow-writes", "--http", "0"]
    site = stack.enter_context(
        Site(*SERVE, *flags, "--verify-token", "flask_bare:verify", cwd=HERE)
    )
    reader = Clerk(stack.enter_context(Client.http(site.url, auth="ann.read")))
    assert "Done" in reader.call("do", act="seen").text
    with pytest.raises(ConnectionFailed, match="write"):
        reader.call("do", act="orm")
    assert sql(database, "SELECT * FROM catalog") == []
