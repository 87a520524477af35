"""Under Django, open_page is stopped at its first write, and submit_form follows the link."""

import pytest

from tests.contrib.django.depot.serving import EVERY_PAGE, Depot

TABLES = ["catalog", "worklog", "trainingsession", "order", "payment"]
SETUPS = [("sqlite", None), ("sqlite", "django-3"), ("sqlite", "django-4", "atomic")]
SETUPS += [
    pytest.param(each, marks=pytest.mark.postgres)
    for each in [("postgres", None), ("postgres", "django-3", "atomic")]
]
ACTS = ["create", "worklog", "training", "update", "delete", "bulk", "raw", "many", "unmodelled"]
ACTS += ["archive", "atomic", "caught", "bare", "motto"]
WRITES = [*(f"/staff/do/{act}/" for act in ACTS), "/staff/onward/", "/staff/stream/"]
WRITES += ["/staff/?middleware=before", "/staff/?middleware=after"]


@pytest.fixture(scope="module", params=SETUPS, ids=lambda setup: "-".join(filter(None, setup)))
def served(request, tmp_path_factory):
    database, release, *atomic = request.param
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    depot = Depot(tmp_path_factory, release, postgres, {"ATOMIC_REQUESTS": "1"} if atomic else {})
    with depot.serve(*EVERY_PAGE) as ann:
        yield depot, ann


def contents(depot):
    return [
        *(depot.sql(f"SELECT * FROM depot_{table}") for table in TABLES),
        depot.sql("SELECT motto FROM depot_profile"),
        depot.sql("SELECT * FROM tally"),
        depot.sql("SELECT * FROM depot_catalog", "archive"),
    ]


@pytest.mark.parametrize("path", WRITES)
def test_a_write_is_stopped_and_leaves_nothing(served, path):
    depot, ann = served
    before = contents(depot)
    refusal = ann.refusal(path)
    assert "would change the site's data" in refusal and "submit_form" in refusal
    assert contents(depot) == before
    # This would fail, or wait, if a lock were still held.
    depot.sql("UPDATE depot_order SET total = total WHERE id = 1")
    assert "failed" not in ann.open("/staff/") + depot.mail()


@pytest.mark.postgres
def test_psycopgs_other_kinds_of_statement_are_stopped(tmp_path_factory, postgres):
    depot = Depot(tmp_path_factory, postgres=postgres)
    with depot.serve(*EVERY_PAGE) as ann:
        for count, act in enumerate(["bytes", "composed"], 1):
            assert "would change" in ann.refusal(f"/staff/do/{act}/")
            assert "Done." in ann.submit(f"/staff/do/{act}/")
            assert depot.one("SELECT count(*) FROM depot_catalog") == count


@pytest.mark.parametrize("act", ["cache", "session", "seen", "saved"])
def test_what_any_visit_may_write_passes(served, act):
    depot, ann = served
    depot.sql("UPDATE depot_profile SET last_seen = NULL")
    assert "Done." in ann.open(f"/staff/do/{act}/")
    assert bool(depot.one("SELECT count(last_seen) FROM depot_profile")) == (
        act in ("seen", "saved")
    )


@pytest.mark.parametrize(
    ("page", "button"),
    [("/staff/", "Add a catalog"), ("/staff/do/create/", None), ("/staff/onward/", None)],
)
def test_submit_form_follows_the_link_once(served, page, button):
    depot, ann = served
    before = depot.one("SELECT count(*) FROM depot_catalog")
    assert "Done." in ann.submit(page, button=button)
    assert depot.one("SELECT count(*) FROM depot_catalog") == before + 1


def test_the_operator_can_name_more_tables(tmp_path_factory):
    names = ["depot.catalog", "depot_work*", "tally"]
    flags = [each for name in names for each in ("--writable-table", name)]
    with Depot(tmp_path_factory).serve("--pages", "/staff/*", *flags) as ann:
        assert ann.is_read_only()
        for act in ("create", "worklog", "unmodelled"):
            assert "Done." in ann.open(f"/staff/do/{act}/")
        assert "--allow-writes" in ann.refusal("/staff/do/training/")


def test_a_django_site_that_is_served_as_any_wsgi_application_is_guarded(tmp_path_factory):
    depot = Depot(tmp_path_factory, env={"DJANGO_SETTINGS_MODULE": "depot.settings"})
    flags = ["--api-header", "Host: depot.example.com", *EVERY_PAGE]
    with depot.serve(*flags, site=["--wsgi", "depot.wsgi:application"]) as visitor:
        assert visitor.is_read_only()
        assert "would change" in visitor.refusal("/staff/do/create/")
        assert "Done." in visitor.open("/staff/do/session/")
    assert depot.sql("SELECT * FROM depot_catalog") == []
