"""Totals, sorting and links, on each database and on the oldest Django."""

import json
import os
import sys

import pytest

from mcpgreen import Client
from tests.contrib.django.office.serving import FOLDER, Admin
from tests.support import run
from tests.support.older import older

SALE = "trade.sale"
HIDDEN = "[hidden]"
OPEN, PAID = {"value": "o", "text": "Open"}, {"value": "p", "text": "Paid"}
C1, C2 = ({"pk": n, "text": f"C{n} of R{n}"} for n in (1, 2))
SETUPS = [("sqlite", None), ("sqlite", "django-3"), ("sqlite", "django-4")]
SETUPS += [
    pytest.param(("postgres", each), marks=pytest.mark.postgres) for each in (None, "django-3")
]


@pytest.fixture(scope="module", params=SETUPS, ids=lambda setup: "-".join(filter(None, setup)))
def setup(request):
    return request.param


@pytest.fixture(scope="module")
def client(request, setup, tmp_path_factory):
    database, release = setup
    env = {**os.environ, "DJANGO_SETTINGS_MODULE": "trade.settings"}
    env["TRADE"] = str(tmp_path_factory.mktemp("trade") / "trade.sqlite3")
    if database == "postgres":
        postgres = request.getfixturevalue("postgres")
        postgres.execute("DROP DATABASE IF EXISTS trade WITH (FORCE)")
        postgres.execute("CREATE DATABASE trade")
        env["TRADE"] = postgres.info.host
    if release:
        env["PYTHONPATH"] = older(release, tmp_path_factory.mktemp("packages"))
    done = run(sys.executable, "-m", "trade.fill", cwd=FOLDER, env=env)
    assert done.returncode == 0, done.stderr
    with Client.stdio(sys.executable, ["-m", "trade.server"], env=env, cwd=FOLDER) as client:
        yield client


@pytest.fixture
def admin(client):
    return Admin(client)


def table(admin, model=SALE, **arguments):
    return [tuple(row.values()) for row in admin.report(model, **arguments)["rows"]]


def test_a_report_totals_the_users_own_rows(admin):
    assert admin.report(SALE) == {"rows": [{"count": 4}]}
    assert admin.report(SALE, group_by=["status"], metrics=["count", "sum:total"]) == {
        "groups": 2,
        "rows": [
            {"status": OPEN, "count": 2, "sum:total": "10.15"},
            {"status": PAID, "count": 2, "sum:total": "40.10"},
        ],
        "totals": {"count": 4, "sum:total": "50.25"},
    }


def test_each_kind_of_value_has_its_metrics(admin):
    expected = {
        "avg:total": "12.5625",
        "min:total": "0.05",
        "max:total": "30.00",
        "sum:discount": 7,
        "avg:discount": 3.5,
        "sum:took": "1 day, 2:00:00",
        "avg:took": "13:00:00",
        "min:due": "2021-01-03",
        "max:placed": "2025-01-10T12:00:00+00:00",
        "sum:lines": 6,
        "sum:worth": "7.60",
        "avg:worth": "2.533333",
    }
    (row,) = admin.report(SALE, metrics=list(expected))["rows"]
    assert row == expected


def test_metrics_takes_one_name(admin):
    assert table(admin, metrics="sum:total") == [("50.25",)]


@pytest.mark.parametrize("name", ["owed", "net", "doubled", "area", "buyer", "masked", "pan"])
def test_a_column_is_not_taken_for_what_it_is_sorted_by(admin, name):
    for arguments in ({"metrics": f"sum:{name}"}, {"group_by": name}):
        refusal = admin.refusal(SALE, "admin_report", **arguments)
        assert "outside the database" in refusal and "card" not in refusal
        assert ("sorted by 'total'" in refusal) == (name in ("owed", "net"))


def test_no_values_give_null_and_no_records_give_no_groups(admin):
    metrics = ["count", "sum:total", "avg:total", "max:took"]
    assert table(admin, metrics=metrics, query="nothing") == [(0, None, None, None)]
    assert table(admin, group_by="customer", query="nothing") == []
    found = table(admin, group_by="customer", metrics=["sum:worth"], order_by="-sum:worth")
    assert [row[0] for row in found] == [C2, C1, None] and found[2][1] is None


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("placed__year", [(2024, 3), (2025, 1)]),
        ("placed__month", [("2024-01", 2), ("2024-12", 1), ("2025-01", 1)]),
        ("placed__week", [("2024-W01", 1), ("2024-W03", 1), ("2025-W01", 1), ("2025-W02", 1)]),
        (
            "placed__day",
            [("2024-01-01", 1), ("2024-01-20", 1), ("2024-12-30", 1), ("2025-01-10", 1)],
        ),
        ("latest__year", [(2024, 3), (2025, 1)]),
        ("due__week", [("2020-W53", 1), (None, 3)]),
        ("total", [("0.05", 1), ("10.10", 2), ("30.00", 1)]),
        ("is_sent", [(False, 3), (True, 1)]),
        ("customer", [(C1, 2), (C2, 1), (None, 1)]),
        ("lines", [(0, 1), (1, 1), (2, 1), (3, 1)]),
        ("note", [("", 2), (f"Use {HIDDEN}", 1), (f'{{"token": "{HIDDEN}"}}', 1)]),
    ],
)
def test_groups_are_named_and_in_order(admin, name, rows):
    found = admin.report(SALE, group_by=[name])
    assert [(row[name], row["count"]) for row in found["rows"]] == rows
    assert found["groups"] == len(rows)
    has_zone = name.startswith(("placed", "latest"))
    assert found.get("time_zone") == ("Europe/Paris" if has_zone else None)


def test_groups_that_overlap_say_so_and_name_only_what_the_form_offers(admin):
    found = admin.report(SALE, group_by="tags", metrics=["sum:total"])
    assert [tuple(row.values()) for row in found["rows"]] == [
        ({"pk": 1, "text": "red"}, "20.20"),
        ({"pk": 2, "text": "round"}, "10.10"),
        (HIDDEN, "10.10"),
        (None, "30.05"),
    ]
    assert found["totals"] == {"sum:total": "50.25"} and "overlap" in found


@pytest.mark.parametrize(
    ("model", "arguments", "figures"),
    [
        ("sale", {"query": "hat"}, (2, "20.20")),
        ("sale", {"filters": {"line__item": "hat"}}, (2, "20.20")),
        ("sale", {"filters": {"tags": [1, 2]}}, (2, "20.20")),
        ("sale", {"filters": {"state": "p", "total__ne": 30}, "query": "hat"}, (1, "10.10")),
        ("joined", {}, (3, "50.20")),
        ("distinct", {}, (3, "50.20")),
        ("sliced", {}, (3, "50.20")),
        ("busy", {}, (2, "20.20")),
        ("raw", {}, (3, "50.20")),
        ("export", {}, (1, "5.00")),
        ("open", {}, (2, "10.15")),
    ],
)
def test_a_record_counts_once_whatever_the_queryset(admin, model, arguments, figures):
    asked = {"metrics": ["count", "sum:total"], **arguments}
    assert table(admin, f"trade.{model}", **asked) == [figures]
    groups = table(admin, f"trade.{model}", group_by="total", **asked)
    assert sum(row[1] for row in groups) == figures[0]


def test_distinct_on_keeps_its_records(admin, setup):
    if setup[0] != "postgres":
        pytest.skip("Only PostgreSQL has DISTINCT ON.")
    assert table(admin, "trade.firsts", metrics=["count", "sum:total"]) == [(2, "20.20")]
    assert admin.keys("trade.firsts", order_by="-pk") == [2, 1]


def test_a_search_does_not_multiply_an_annotation(admin):
    assert table(admin, query="hat", metrics=["sum:lines", "sum:worth"]) == [(5, "3.60")]


def test_a_default_filter_is_named(admin):
    assert list(admin.report("trade.open")["default_filters"]) == ["state"]


def test_groups_are_sorted_by_either_kind_of_name_and_a_cut_is_marked(admin):
    asked = {"group_by": ["status", "placed__year"], "metrics": ["sum:total"]}
    rows = [(PAID, 2024, "40.10"), (OPEN, 2024, "10.10"), (OPEN, 2025, "0.05")]
    assert table(admin, order_by="-sum:total", **asked) == rows
    assert table(admin, order_by=["-placed__year", "sum:total"], **asked) == rows[::-1]
    found = admin.report(SALE, limit=2, **asked)
    assert "first 2 of 3 groups" in found["_truncated"]
    assert (len(found["rows"]), found["totals"]) == (2, {"sum:total": "50.25"})


def test_many_rows_and_groups_take_no_more_queries_and_lose_no_digit(admin):
    def report(batch):
        asked = {"group_by": "customer", "metrics": ["count", "sum:amount"], "limit": 1000}
        found = admin.report("trade.payment", filters={"batch": batch}, **asked)
        return found, len(json.loads(admin.call("queries").text))

    (small, few), (large, many) = report(1), report(2)
    assert (small["groups"], small["totals"]) == (3, {"count": 100, "sum:amount": "10.00"})
    assert large["totals"] == {"count": 100_000, "sum:amount": "987654321098761000.00"}
    assert large["rows"][1] == {"customer": C2, "count": 100, "sum:amount": "987654321098761.00"}
    assert f"first {len(large['rows'])} of 1000 groups" in large["_truncated"]
    assert many == few < 20


@pytest.mark.parametrize(
    "name", ["margin", "card", "api_key", "keyed", "unseen", "shout", "tagged", "customer__name"]
)
def test_what_is_secret_unseen_or_not_in_the_database_is_refused(admin, name):
    for refusal in (
        admin.refusal(SALE, "admin_report", group_by=[name]),
        admin.refusal(SALE, "admin_report", metrics=[f"max:{name}"]),
        admin.refusal(SALE, order_by=[name]),
    ):
        assert "discount" in refusal and refusal.count(name) == 1


@pytest.mark.parametrize(
    ("model", "arguments", "words"),
    [
        ("sale", {"group_by": "masked"}, "outside the database"),
        ("sale", {"group_by": "total__month"}, "placed__year|month|week|day"),
        ("sale", {"group_by": "line__item"}, "You cannot group by"),
        ("sale", {"metrics": ["sum:placed"]}, "min:NAME or max:NAME, of"),
        ("sale", {"metrics": ["sum:customer"]}, "There is no metric"),
        ("sale", {"metrics": ["median:total"]}, "There is no metric"),
        ("sale", {"metrics": []}, "takes a metric"),
        ("sale", {"group_by": "status", "order_by": "total"}, "by: status, count."),
        ("trimmed", {}, "picks its rows"),
    ],
)
def test_a_report_that_cannot_be_made_says_why(admin, model, arguments, words):
    assert words in admin.refusal(f"trade.{model}", "admin_report", **arguments)


@pytest.mark.parametrize(
    ("order_by", "keys"),
    [
        ("total", [4, 1, 2, 3]),
        ("-total", [3, 1, 2, 4]),
        (["-status", "-pk"], [3, 2, 4, 1]),
        ("discount", [2, 1, 3, 4]),
        ("-doubled", [1, 2, 3, 4]),
        ("-worth", [3, 2, 1, 4]),
        ("lines", [4, 3, 2, 1]),
        ("-area", [3, 1, 2, 4]),
    ],
)
def test_a_list_is_sorted_across_its_pages_with_nulls_last(admin, order_by, keys):
    assert [pk for n in (1, 2) for pk in admin.keys(SALE, order_by=order_by, page=n)] == keys


def test_a_list_of_any_shape_is_sorted_or_says_that_it_is_not(admin):
    assert admin.keys("trade.sliced", order_by="total") == [1, 2, 3]
    assert admin.keys("trade.distinct", order_by="-total") == [3, 1, 2]
    assert admin.keys(SALE, order_by="-pk", query="hat") == [2, 1]
    assert "You cannot sort by" in admin.refusal(SALE, order_by="tags")


def test_columns_are_chosen_from_the_list_and_the_records_page(admin):
    fields = ["shout", "discount", "tags", "note", "api_key"]
    assert admin.search(SALE, fields=fields, filters={"pk": 2})["rows"] == [
        {
            "pk": 2,
            "shout": "P",
            "discount": 2,
            "tags": [{"pk": 1, "text": "red"}],
            "note": f"Use {HIDDEN}",
            "api_key": HIDDEN,
        }
    ]
    for name in ("margin", "unseen", "delete", "customer__name"):
        assert "You can show: " in admin.refusal(SALE, fields=[name])


@pytest.mark.parametrize(
    ("filters", "keys"),
    [
        ({"status__ne": "o"}, [2, 3]),
        ({"discount__ne": 5}, [2, 3, 4]),
        ({"discount__ne": [5, 2]}, [3, 4]),
        ({"customer__ne": 1}, [3, 4]),
        ({"tags__ne": 2}, [2, 3, 4]),
        ({"line__item__ne": "hat"}, [3, 4]),
        ({"is_sent__ne": True}, [2, 3, 4]),
        ({"placed__ne": "2024-01-01"}, [2, 3, 4]),
        ({"due__year__ne": 2021}, [2, 3, 4]),
        ({"state__ne": "p"}, [1, 4]),
    ],
)
def test_a_filter_that_ends_in_ne_gives_all_the_other_records(admin, filters, keys):
    assert table(admin, group_by="pk", filters=filters) == [(pk, 1) for pk in keys]
    assert admin.keys(SALE, order_by="pk", filters=filters) == keys[:2]


def test_ne_is_checked_as_other_filters_are(admin):
    assert "You cannot filter by" in admin.refusal(SALE, filters={"api_key__ne": "x"})
    assert "takes one of" in admin.refusal(SALE, filters={"status__ne": "Open"})
    assert "isnull" in admin.refusal(SALE, filters={"discount__ne": None})


def test_results_give_the_paths_of_the_pages_that_are_served(admin):
    def paths():
        row = admin.search(SALE, order_by="pk", fields=["total"])["rows"][0]
        assert row.get("_path") == admin.get(SALE, 1).get("_path")
        models = admin.models()
        lists = [models[SALE].get(name) for name in ("path", "add_path")]
        return [row.get("_path"), *lists, models["trade.payment"].get("add_path")]

    assert paths() == [None] * 4
    try:
        admin.call("offer", {"pattern": "/admin/*"})
        sales = "/admin/trade/sale/"
        assert paths() == [f"{sales}1/change/", sales, None, "/admin/trade/payment/add/"]
        assert "SECRET" not in json.dumps(admin.search("trade.voucher"))
        admin.call("offer", {"pattern": "/admin/trade/payment/*"})
        assert paths() == [None, None, None, "/admin/trade/payment/add/"]
    finally:
        admin.call("offer", {"pattern": ""})


def test_the_list_of_tools_is_short(client):
    tools = [tool for tool in client.request("tools/list")["tools"] if "admin_" in tool["name"]]
    assert len(tools) == 4
    assert len(json.dumps(tools, separators=(",", ":"))) < 2600


def test_sums_that_cancel_out_are_exactly_zero(admin):
    asked = {"filters": {"batch": 3}, "metrics": ["sum:amount", "avg:amount"]}
    assert table(admin, "trade.payment", **asked) == [("0.00", "0.00")]
