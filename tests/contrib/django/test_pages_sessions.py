"""A page's request passes all of a Django site's middleware, with a real session and CSRF."""

import json
import re

import pytest

from tests.contrib.django.depot.serving import DJANGO, EVERY_PAGE, RELEASES, Depot
from tests.support import write

ENGINES = "django.contrib.sessions.backends"
REMOTE_USER = {
    "MORE_MIDDLEWARE": ["django.contrib.auth.middleware.RemoteUserMiddleware"],
    "AUTHENTICATION_BACKENDS": [
        "depot.views.OnlyPermissions",
        "django.contrib.auth.backends.RemoteUserBackend",
    ],
}
SECURE = {
    "CSRF_USE_SESSIONS": True,
    "SECURE_SSL_REDIRECT": True,
    "SESSION_COOKIE_SECURE": True,
    "SESSION_COOKIE_DOMAIN": ".shop.example.org",
    "ALLOWED_HOSTS": ["internal.example.com", "*"],
}
SETTINGS = {
    "secure": SECURE,
    "secure CSRF cookie": {"CSRF_COOKIE_SECURE": True, "CSRF_COOKIE_DOMAIN": ".example.com"},
    "signed cookies": {"SESSION_ENGINE": f"{ENGINES}.signed_cookies"},
    "cache": {"SESSION_ENGINE": f"{ENGINES}.cache"},
    "remote user": REMOTE_USER,
    "own backend": {
        "AUTHENTICATION_BACKENDS": ["depot.views.OnlyPermissions", "depot.views.NoBob"]
    },
}
SETUPS = [(name, None) for name in SETTINGS]
SETUPS += [(name, each) for name in ("secure", "remote user") for each in RELEASES[1:]]


@pytest.mark.parametrize(("name", "release"), SETUPS)
def test_a_session_is_real_records_no_sign_in_and_is_deleted(tmp_path_factory, name, release):
    depot = Depot(tmp_path_factory, release, **SETTINGS[name])
    with depot.serve(*EVERY_PAGE) as ann:
        assert "Hello ann" in ann.open("/staff/")
        assert "> Noted milk." in ann.submit("/staff/", {"note": "milk"})
        assert "Your note is milk." in ann.open("/staff/")
    assert depot.sql("SELECT * FROM django_session") == depot.sql("SELECT * FROM scratch") == []
    assert depot.one("SELECT count(last_login) FROM auth_user") == 0


@pytest.fixture(scope="module", params=RELEASES)
def served(request, tmp_path_factory):
    depot = Depot(tmp_path_factory, request.param, DEBUG=True)
    with depot.serve(*EVERY_PAGE) as ann:
        yield depot, ann


def test_a_form_with_no_csrf_token_is_refused_as_a_browsers_is(served):
    assert served[1].rejection("/staff/tokenless/", {"note": "a"}).endswith("403 Forbidden.")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/staff/crash/now/", "500 Internal Server Error"),
        ("/staff/crash/suspicious/", "400 Bad Request"),
        ("/staff/nowhere/", "404 Not Found"),
    ],
)
def test_a_debug_page_shows_nothing(served, path, status):
    assert re.fullmatch(f"The site (failed, with|answered) {status}.", served[1].refusal(path))


def test_a_session_that_the_site_ends_is_begun_again(served):
    depot, ann = served
    ann.open("/staff/", idle=1)
    assert "Hello ann" in ann.open("/staff/")
    depot.sql("UPDATE auth_user SET password = 'md5$changed$' WHERE username = 'ann'")
    assert "> Noted tea." in ann.submit("/staff/", {"note": "tea"})
    assert depot.one("SELECT count(*) FROM django_session") == 1


def test_a_user_who_is_made_inactive_is_refused_at_once(served):
    depot, ann = served
    depot.sql("UPDATE auth_user SET is_active = false")
    try:
        assert "active user" in ann.refusal("/staff/")
    finally:
        depot.sql("UPDATE auth_user SET is_active = true")


@pytest.mark.parametrize(
    "path",
    [
        "/admin/logout/",
        "/admin/password_change/",
        "/admin/auth/user/2/password/",
        "/staff/abmelden/",
        "/staff/kennwort/",
    ],
)
def test_logout_and_the_pages_of_passwords_are_refused_in_any_language(served, path):
    assert "not served" in served[1].refusal(path)
    assert "not served" in served[1].rejection(path)


def test_a_file_is_read_only_after_a_page_has_shown_it(served):
    ann = served[1]
    assert "no page has shown you" in ann.refusal("/media/ann.txt")
    assert "(/media/ann.txt)" in ann.open("/staff/receipts/")
    assert "Paid by ann" in ann.open("/media/ann.txt")
    assert "no page has shown you" in ann.refusal("/media/bob.txt")


def test_a_user_whom_the_sites_backend_refuses_is_refused(tmp_path_factory):
    depot = Depot(tmp_path_factory, **SETTINGS["own backend"])
    with depot.serve(*EVERY_PAGE, site=[*DJANGO, "--user", "bob"]) as bob:
        assert "backends accepts the user" in bob.refusal("/staff/")


@pytest.mark.parametrize("release", RELEASES[:2])
def test_a_site_under_a_prefix(tmp_path_factory, release):
    depot = Depot(tmp_path_factory, release, FORCE_SCRIPT_NAME="/app", SESSION_COOKIE_PATH="/app")
    flags = ["--pages", "/app/staff/*", "--pages", "/admin/*", "--allow-writes", "--admin"]
    with depot.serve(*flags) as ann:
        assert "> Noted milk." in ann.submit("/app/staff/", {"note": "milk"})
        ann.open("/staff/", cycle=1)
        assert "Your note is milk." in ann.open("/app/staff/")
        order = ann.call("admin_get", model="depot.order", pk=1).structured_content
        assert "changed successfully" in ann.submit(order["_path"], {"total": 5})
    assert depot.sql("SELECT * FROM django_session") == []


@pytest.mark.parametrize("release", RELEASES[:2])
def test_what_is_left_out_stays_out_in_every_language(tmp_path_factory, release):
    depot = Depot(tmp_path_factory, release, HAS_LANGUAGES=True)
    flags = ["--except", "/en/staff/receipts/", "--except", "depot.Customer"]
    with depot.serve(*EVERY_PAGE, "--pages", "/fr/staff/*", *flags) as ann:
        assert "page: /en/staff/" in ann.open("/staff/")
        assert "> Noted lait." in ann.submit("/fr/staff/", {"note": "lait"})
        assert "(/en/admin/depot/order/)" in ann.call("find_pages", query="orders").text
        assert "left it out" in ann.refusal("/fr/staff/receipts/")
        assert "left out" in ann.refusal("/de/admin/depot/customer/add/")
        assert "not served" in ann.refusal("/nl/staff/abmelden/")


def test_thread_takes_the_requests_off_the_main_thread(tmp_path_factory):
    depot = Depot(tmp_path_factory)
    with depot.serve(*EVERY_PAGE, "--thread") as ann:
        assert "> Noted milk." in (text := ann.submit("/staff/", {"note": "milk"}))
        assert "on a thread" in text
        assert "would change" in ann.refusal("/staff/do/create/")
        assert "SECRET" not in ann.open("/staff/carriers/values/")
    assert depot.sql("SELECT * FROM django_session") == []


def test_login_signs_in_through_the_sites_own_form(tmp_path_factory):
    depot = Depot(tmp_path_factory)
    fields = ["--login-field", "username=bob", "--login-field", "password=bob-passphrase"]
    with depot.serve(*EVERY_PAGE, "--login", "/admin/login/", *fields, site=DJANGO) as bob:
        assert "Hats for ann" in bob.open("/admin/depot/order/")
        assert "Hello bob" in bob.open("/staff/")
        depot.sql("DELETE FROM django_session")
        assert "changed successfully" in bob.submit("/admin/depot/order/1/change/", {"total": 5})
    assert depot.sql("SELECT user_id FROM django_admin_log") == [(2,)]
    assert depot.sql("SELECT * FROM django_session") == []


@pytest.mark.parametrize(
    ("flags", "nearest"),
    [
        (["--pages", "/admin/depot/ordr/*"], "/admin/depot/order/"),
        (["--pages", "/staf/*"], "/staff/"),
        (["--pages", "*", "--except", "/admin/depo/"], "/admin/depot/"),
        (["--pages", "*", "--except", "depot.Paymnt"], "depot.Payment"),
        (["--pages", "*", "--writable-table", "depot_catalg"], "depot_catalog"),
    ],
)
def test_a_pattern_that_fits_nothing_stops_the_start(tmp_path_factory, flags, nearest):
    status, stderr = Depot(tmp_path_factory).start(*flags)
    assert status == 2
    assert f"The nearest is {nearest}." in stderr


def test_good_patterns_start(tmp_path_factory):
    patterns = ["/admin/depot/order/1/*", "/admin/depot/", "/old/7/", "/old/7/page/2/", "/api/a/b"]
    flags = [each for pattern in patterns for each in ("--pages", pattern)]
    status, stderr = Depot(tmp_path_factory).start(*flags, "--except", "/media/private/*")
    assert status == 0, stderr


def test_an_operation_that_is_left_out_is_not_a_page_either(tmp_path_factory, tmp_path):
    def operation(name, *tags):
        return {"get": {"operationId": name, "tags": tags, "responses": {}}}

    paths = {
        "/api/wages": operation("wages"),
        "/api/people/{id}": operation("person", "private"),
        "/api/people/me": operation("me"),
    }
    document = write(tmp_path / "api.json", json.dumps({"openapi": "3.0.0", "paths": paths}))
    flags = ["--openapi", str(document), "--except", "wages", "--except", "private"]
    with Depot(tmp_path_factory).serve(*EVERY_PAGE, *flags) as ann:
        for path in (
            "/api/wages",
            "/api/wages/",
            "/api/wages.json",
            "/api/w%61ges",
            "/api/people/7",
        ):
            assert "left it out" in ann.refusal(path)
        assert '"size": 7' in ann.open("/api/people/me")
