"""The page tools on a site with the real packages that store credentials."""

import shutil
import sqlite3

import pytest

from mcpgreen import Client
from tests.contrib.clerk import Clerk
from tests.contrib.django.office.serving import FLAGS, FOLDER, environment
from tests.support import SERVE
from tests.support.older import has


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    env = environment(tmp_path_factory)
    database = shutil.copy(env["OFFICE"], tmp_path_factory.mktemp("office"))
    arguments = [*SERVE[1:], *FLAGS, "--pages", "/admin/*", "--allow-writes"]
    with Client.stdio(SERVE[0], arguments, env={**env, "OFFICE": database}, cwd=FOLDER) as client:
        yield database, Clerk(client)


@pytest.fixture
def root(served):
    return served[1]


@pytest.mark.parametrize(
    "model",
    [
        *("authtoken/tokenproxy", "sessions/session", "knox/authtoken", "otp_totp/totpdevice"),
        *("otp_static/staticdevice", "oauth2_provider/accesstoken", "oauth2_provider/application"),
        *("token_blacklist/outstandingtoken", "office/badge", "office/pass"),
    ],
)
def test_the_pages_of_credentials_are_refused(root, model):
    for page in ("", "add/", "1/change/", "1/history/", "1/delete/"):
        assert "not served" in root.refusal(f"/admin/{model}/{page}")
    assert model not in root.call("find_pages", query=model.replace("/", " ")).text


def test_autocomplete_does_not_list_credentials(root):
    query = {"app_label": "oauth2_provider", "model_name": "refreshtoken"}
    # Before Django 3.2, each model has a view of its own.
    path = "/admin/" if has("django", "3.2") else "/admin/oauth2_provider/accesstoken/"
    assert "not served" in root.refusal(f"{path}autocomplete/", **query, field_name="access_token")


@pytest.mark.parametrize(
    "path",
    [
        *("", "auth/user/", "auth/user/1/change/", "auth/user/1/history/", "auth/user/1/delete/"),
        *("admin/logentry/", "admin/logentry/5/change/", "office/coupon/", "office/hook/"),
        *("office/hook/1/change/", "office/setting/", "office/setting/2/change/"),
        *(f"office/integration/{page}" for page in ("", "1/change/", "1/delete/")),
    ],
)
def test_no_other_page_shows_a_secret(root, path):
    text = root.open(f"/admin/{path}")
    assert "up to character" not in text
    assert [each for each in ("SECRET", "U0VDUkVU", "4321") if each in text] == []


def test_what_is_no_secret_is_shown(root):
    assert "ROOT OWNS MAILER" in root.open("/admin/office/integration/")
    assert "green" in root.open("/admin/office/setting/")
    assert "[Cups](/admin/office/invoice/4/change/)" in root.open("/admin/")


@pytest.mark.parametrize(
    "path",
    [
        "integration/?prefix=SE",
        "integration/?o=5",
        "integration/?api_key=SECRET-api-key",
        "integration/?config__icontains=SE",
        "lookup/?q=SE",
        "hook/?q=SE",
        "hook/?key__startswith=SE",
        "coupon/?o=2",
        "setting/?value__startswith=SE",
    ],
)
def test_a_list_is_not_narrowed_or_sorted_by_a_secret(root, path):
    assert "by a secret" in root.refusal(f"/admin/office/{path}")


def test_a_search_of_the_log_does_not_spell_out_a_secret(root):
    assert "0 log entries" in root.open("/admin/admin/logentry/", q="SECRET")


def test_secrets_are_unchanged_by_a_save(served):
    database, root = served

    def secrets():
        tables = ["office_hook", "office_setting", "authtoken_token"]
        queries = [f"SELECT {'key' if 'token' in each else '*'} FROM {each}" for each in tables]
        queries += [
            "SELECT api_key, smtp_password, pin, login_id, endpoint FROM office_integration"
        ]
        queries += ["SELECT object_repr, object_id, change_message FROM django_admin_log LIMIT 6"]
        connection = sqlite3.connect(database)
        try:
            return [connection.execute(each).fetchall() for each in queries]
        finally:
            connection.close()

    before = secrets()
    for page, values in [
        ("auth/user/1/change/", {"first_name": "Ruth"}),
        ("office/integration/1/change/", {"author": "Bob"}),
        ("office/setting/2/change/", {"key": "SMTP_PASSWORD"}),
    ]:
        text = root.submit(f"/admin/{page}", values)
        assert "changed successfully" in text and "SECRET" not in text
    assert secrets() == before
