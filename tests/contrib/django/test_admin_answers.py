import pytest

from tests.contrib.django.office import serving
from tests.support.older import needs


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with serving.serve(tmp_path_factory) as admin:
        yield admin


def all_rows(admin, model):
    first = admin.search(model)
    rest = [admin.search(model, page=page) for page in range(2, first["pages"] + 1)]
    assert {(page["count"], page["pages"]) for page in rest} == {(150, first["pages"])}
    assert f"The last is {first['pages']}." in admin.refusal(model, page=first["pages"] + 1)
    return [row for page in (first, *rest) for row in page["rows"]]


def test_the_pages_of_long_rows_give_every_row_whole(admin):
    rows = all_rows(admin, "office.remark")
    text = 'A "long" remark, déjà vu. ' * 25
    assert rows == [{"pk": pk, "text": text} for pk in range(1, 151)]


def test_later_rows_that_are_longer_are_all_there_and_say_what_is_shortened(admin):
    rows = all_rows(admin, "office.growing")
    assert [row["pk"] for row in rows] == list(range(1, 151))
    assert [row.get("_shortened") for row in rows] == [None] * 100 + [["body"]] * 50
    assert rows[-1]["body"].startswith('A "long" remark')


def test_the_pages_of_a_list_in_random_order_give_every_row_once(admin):
    assert sorted(row["pk"] for row in all_rows(admin, "office.shuffled")) == list(range(1, 151))


def test_a_site_that_turns_its_paging_off_gives_every_row_once(admin):
    assert [row["pk"] for row in all_rows(admin, "office.endless")] == list(range(1, 151))


def test_a_page_past_the_end_of_a_short_list_is_refused(admin):
    assert admin.refusal("office.invoice", page=2) == "There is no page 2. The last is 1."


def test_a_record_says_what_it_lacks(admin):
    tags = admin.get("office.invoice", 2)["tags"]
    assert (len(tags), tags[-1]) == (101, {"not_shown": 30})
    record = admin.get("office.invoice", 4)
    assert list(record["inlines"]) == ["remarks", "remarks 2"]
    shown = len(record["inlines"]["remarks"])
    assert 0 < shown < 150
    assert f"{shown} of 150" in record["_truncated"]


@pytest.mark.parametrize(
    ("filters", "keys"),
    [
        ({"status": ["open", "paid"]}, [1, 2, 4]),
        ({"title": ["Hats, red", "Ink"]}, [1, 3]),
        ({"title__in": ["Hats, red"]}, [1]),
        ({"status__in": "paid,void"}, [2, 3]),
        ({"title__startswith": ["H", "I"], "total__gt": 10}, [3]),
        ({"tags__id__exact": [1, 2]}, [1, 2]),
        ({"vip": "yes"}, [4]),
        ({"size": ["small", "large"]}, [1, 4]),
        ({"above": 25}, [3, 4]),
        ({"is_sent": False}, [3, 4]),
        ({"is_sent__exact": "true"}, [1, 2]),
        ({"paid_on__isnull": False}, [2]),
        ({"paid_on__isempty": True}, [1, 3, 4]),
        ({"title": ""}, []),
        # A day stands for all of it, in the site's time zone.
        ({"placed": "2024-02-15"}, [2]),
        ({"placed__lte": "2024-02-15"}, [1, 2]),
        ({"placed__gt": "2024-02-15"}, [3, 4]),
        ({"placed__month": [1, 3]}, [1, 3]),
        # Django's own page drops each of these from its URL.
        ({"placed__year": 2024, "placed__gte": "2024-03-01"}, [3, 4]),
        ({"supplier__id__exact": 99}, []),
        ({"p": 3}, [3]),
    ],
)
def test_a_filter_is_obeyed(admin, filters, keys):
    if "paid_on__isempty" in filters:
        needs("django", "3.1", "EmptyFieldListFilter")
    found = admin.search("office.invoice", filters=filters)
    assert ([row["pk"] for row in found["rows"]], found["count"]) == (keys, len(keys))
    assert "default_filters" not in found


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ({"vip": True}, "takes one of: yes."),
        ({"vip": ""}, "takes one of: yes."),
        ({"size": ["small", "huge"]}, "small, medium, large"),
        ({"above": "many"}, "ignores 'many'"),
        ({"above": [1, 2]}, "one value at a time"),
        ({"status": []}, "from 1 to"),
        ({"vip": []}, "from 1 to"),
        ({"status": None}, "isnull"),
        ({"status": ["open", None]}, "isnull"),
        ({"status": ["open", "Paid"]}, "takes one of: open, paid, void."),
        ({"status": True}, "open, paid, void"),
        ({"paid_on__isnull": "no"}, "true or false"),
        ({"paid_on__isempty": "perhaps"}, "does not suit"),
        ({"total": "ten"}, "cannot take"),
        ({"total__year": 2024}, "cannot take"),
        ({"placed__gte": "yesterday"}, "cannot take"),
        ({"placed": "2024-13-45"}, "cannot take"),
        ({"all": ""}, "You cannot filter by"),
    ],
)
def test_a_filter_that_would_be_ignored_or_misread_is_refused(admin, filters, words):
    if "paid_on__isempty" in filters:
        needs("django", "3.1", "EmptyFieldListFilter")
    assert words in admin.refusal("office.invoice", filters=filters)


def test_a_filter_that_is_on_by_default_is_named(admin):
    found = admin.search("office.due")
    assert [row["pk"] for row in found["rows"]] == [1, 4]
    assert found["default_filters"] == {"state": {"value": None, "choices": ["paid", "all"]}}
    found = admin.search("office.due", filters={"state": "all"})
    assert found["count"] == 4 and "default_filters" not in found


def test_a_default_in_one_of_djangos_own_filters_is_named(admin):
    found = admin.search("office.unsent")
    assert (found["count"], list(found["default_filters"])) == (2, ["is_sent__exact"])
    assert admin.keys("office.unsent", filters={"is_sent__exact": True}) == [2, 1]


def test_a_filter_that_the_view_adds_or_redirects_to_is_named(admin):
    found = admin.search("office.sent")
    assert [row["pk"] for row in found["rows"]] == [1]
    expected = {"is_sent__exact": {"value": "1"}, "status__exact": {"value": "open"}}
    assert found["default_filters"] == expected
    assert admin.keys("office.sent", filters={"is_sent__exact": False}) == [4]


def test_a_sites_own_search_keeps_to_the_filters(admin):
    assert admin.keys("office.found", query="20") == [2]
    assert admin.keys("office.found", query="20", filters={"status": "open"}) == []
    assert admin.keys("office.found", query="20", filters={"vip": "yes"}) == []


def test_a_query_that_the_page_ignores_is_refused(admin):
    assert "ignores this query" in admin.refusal("office.deaf", query="Ink")
    needs("django", "3.1", "check of the query")
    assert "ignores this query" in admin.refusal("office.invoice", query="Ink\0")


def test_a_list_that_is_the_sites_own_report_says_so(admin):
    for model in ("office.report", "office.chart"):
        assert "the site's own" in admin.refusal(model)
        assert "the site's own" in admin.refusal(model, filters={"total": 10})
    assert admin.keys("office.banner") == [1, 2, 3, 4]
