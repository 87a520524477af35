"""The admin's pages through the page tools, with its validation and its log."""

import json

import pytest

from tests.contrib.clerk import reference_in
from tests.contrib.django.depot.serving import RELEASES, Depot
from tests.support import write
from tests.support.older import has

# Before Django 3.2, each model has a view of its own.
AUTOCOMPLETE = f"/admin/{'' if has('django', '3.2') else 'depot/customer/'}autocomplete/"
ORDERS = "/admin/depot/order/"
CARRIER = "/admin/depot/carrier/1/change/"
# How the carrier's key begins, as it is and in base64, and its PIN.
SECRETS = ("SECRET", "U0VDUkVU", "4321")


@pytest.fixture(scope="module", params=RELEASES)
def served(request, tmp_path_factory):
    depot = Depot(tmp_path_factory, request.param)
    with depot.serve(
        "--admin", "--pages", "/admin/*", "--pages", "/staff/*", "--allow-writes"
    ) as a:
        yield depot, a


@pytest.fixture
def order(served):
    """The key and the page of a new order with one payment, which the form has added."""
    depot, ann = served
    values = {"Title": "Caps", "total": 3, "customer": 2, "payment_set-0-amount": 30}
    assert "was added successfully" in ann.submit(f"{ORDERS}add/", values)
    pk = depot.one("SELECT max(id) FROM depot_order")
    return pk, f"{ORDERS}{pk}/change/"


def row(depot, pk):
    return depot.sql(f"SELECT title, status, total, customer_id FROM depot_order WHERE id = {pk}")


def amounts(depot, pk):
    rows = depot.sql(f"SELECT amount FROM depot_payment WHERE order_id = {pk} ORDER BY id")
    return [amount for (amount,) in rows]


def test_a_change_keeps_the_other_fields_and_is_in_the_history(served, order):
    (depot, ann), (pk, page) = served, order
    assert ann.call("admin_get", model="depot.order", pk=pk).structured_content["_path"] == page
    values = {"Status": "Shipped", "payment_set-1-amount": 5}
    assert "was changed successfully" in ann.submit(page, values)
    assert row(depot, pk) == [("Caps", "s", 3, 2)]
    assert amounts(depot, pk) == [30, 5]
    history = ann.open(f"{ORDERS}{pk}/history/")
    assert "|ann|Added." in history.replace(" | ", "|")
    assert "changed status. added payment" in history.lower()


def test_the_admins_validation_applies(served, order):
    (depot, ann), (pk, page) = served, order
    rejection = ann.rejection(page, {"total": -1, "payment_set-0-amount": "", "customer": 99})
    for field in ("{total}: Ensure", "{payment_set-0-amount}: This field", "{customer}: Select"):
        assert field in rejection
    assert row(depot, pk) == [("Caps", "o", 3, 2)]


def test_rows_that_have_changed_since_the_caller_saw_them_are_refused(served, order):
    (depot, ann), (pk, page) = served, order
    ann.open(page)
    depot.sql(f"UPDATE depot_payment SET id = id + 1000 WHERE order_id = {pk}")
    assert "has changed since you saw it" in ann.rejection(page, {"payment_set-0-amount": 1})
    assert amounts(depot, pk) == [30]
    ann.submit(page, {"payment_set-0-DELETE": True})
    assert amounts(depot, pk) == []


def test_a_file_is_uploaded_kept_and_read(served, order):
    ann, page = served[1], order[1]
    ann.submit(page, {"receipt": {"filename": "note.txt", "text": "Thanks"}})
    ann.submit(page, {"total": 4})
    assert "(/media/note.txt)" in ann.open(page)
    assert "Thanks" in ann.open("/media/note.txt")


def test_an_autocomplete_fields_choices_can_be_searched(served):
    query = {"app_label": "depot", "model_name": "order", "field_name": "customer", "term": "ye"}
    assert '"text": "Yew"' in served[1].open(AUTOCOMPLETE, **query)


def test_a_list_is_edited(served):
    depot, ann = served
    assert "changed successfully" in ann.submit(f"{ORDERS}?q=bob", {"form-0-total": 12}, "Save")
    assert row(depot, 2) == [("Hats for bob", "o", 12, 1)]


def test_actions_run_with_and_without_a_page_between(served, order):
    (depot, ann), (pk, _) = served, order

    def act(name):
        return ann.submit(ORDERS, {"action": name, "_selected_action": [pk]}, "index")

    assert "> Shipped 1." in act("Ship")
    assert "> Renamed 1." in ann.submit(reference_in(act("Rename")), {"New title": "Cups"})
    assert row(depot, pk) == [("Cups", "s", 3, 2)]
    asked = act("delete_selected")
    assert "Are you sure" in asked and row(depot, pk)
    assert "Successfully deleted 1 order" in ann.submit(reference_in(asked))
    assert row(depot, pk) == []


def test_a_record_is_deleted_and_that_is_logged(served, order):
    (depot, ann), (pk, _) = served, order
    assert "was deleted successfully" in ann.submit(f"{ORDERS}{pk}/delete/")
    assert row(depot, pk) == []
    last = "SELECT user_id, action_flag, object_id FROM django_admin_log ORDER BY id DESC"
    assert depot.sql(last)[0] == (1, 3, str(pk))


def test_the_list_of_tools_is_under_5_kb(served):
    tools = [tool.raw for tool in served[1].client.tools()]
    assert len(tools) == 7
    assert len(json.dumps(tools, separators=(",", ":"))) < 5000


def test_the_admin_alone_is_never_written_to(tmp_path_factory, tmp_path):
    paths = {"/api/hat": {"post": {"operationId": "hat", "responses": {}}}}
    document = write(tmp_path / "api.json", json.dumps({"openapi": "3.0.0", "paths": paths}))
    flags = ["--admin", "--openapi", str(document), "--allow-writes"]
    with Depot(tmp_path_factory).serve(*flags) as ann:
        tools = ann.client.tools()
        assert [each.name for each in tools if not each.raw["annotations"]["readOnlyHint"]] == [
            "hat"
        ]
        assert "_path" not in ann.call("admin_get", model="depot.order", pk=1).text


def test_a_secret_is_in_no_page_and_is_unchanged_by_a_save(served):
    depot, ann = served
    texts = [ann.submit(CARRIER, {"name": "Acme"}), ann.open(CARRIER), ann.open("/admin/")]
    texts += [ann.open(f"/admin/depot/carrier/1/{page}/") for page in ("history", "delete")]
    texts += [ann.rejection(CARRIER, {"name": ""}), ann.call("find_pages", query="acme").text]
    assert [secret for secret in SECRETS if secret in "".join(texts)] == []
    assert "changed successfully" in texts[0] and "[Acme](" in texts[0]
    assert depot.sql("SELECT api_key, pin FROM depot_carrier") == [("SECRET-of-the-carrier", 4321)]
    assert (
        depot.one("SELECT object_repr FROM django_admin_log ORDER BY id DESC") == "Acme SECRET-of"
    )


@pytest.mark.parametrize("how", ["records", "values", "annotated", "aggregate", "csv"])
def test_a_secret_is_blanked_however_a_view_gets_it(served, how):
    text = served[1].open(f"/staff/carriers/{how}/")
    assert "Acme" in text and "[hidden]" in text and "SECRET" not in text


def test_a_secret_is_blanked_in_a_message_that_a_later_call_shows(served):
    served[1].open("/staff/carriers/message/")
    assert "Acme uses [hidden] now." in served[1].open("/staff/")


def test_a_file_that_cannot_be_blanked_is_refused(served):
    assert "may have a secret" in served[1].refusal("/staff/carriers/zip/", of="api_key")
    assert not served[1].call("open_page", path="/staff/carriers/zip/?of=name").is_error


def test_nothing_is_searched_filtered_or_sorted_by_a_secret(served):
    ann = served[1]
    assert "Acme" in ann.open("/admin/depot/carrier/", q="Ac", o="1")
    assert "Acme" not in ann.open("/admin/depot/carrier/", q="of-the")
    assert "Acme" in ann.open("/staff/carriers/names/", by="name", q="Ac", sort="-name")
    for path in [
        "/admin/depot/carrier/?o=4",
        "/admin/depot/carrier/?pin=4321",
        "/admin/depot/carrier/?api_key__gt=S",
        "/staff/carriers/names/?by=api_key&q=S",
        "/staff/carriers/names/?sort=-api_key",
    ]:
        assert "by a secret" in ann.refusal(path)


def test_show_secrets_shows_only_what_it_names(tmp_path_factory):
    flags = ["--pages", "/admin/*", "--show-secrets", "depot.carrier.api_key"]
    with Depot(tmp_path_factory).serve(*flags) as ann:
        text = ann.open(CARRIER)
        assert "SECRET-of-the-carrier" in text and "4321" not in text
        assert "Acme" in ann.open("/admin/depot/carrier/", q="of-the")


@pytest.mark.parametrize("release", RELEASES[:2])
def test_a_model_that_is_left_out_is_shown_nowhere(tmp_path_factory, release):
    depot = Depot(tmp_path_factory, release)
    with depot.serve("--pages", "*", "--allow-writes", "--except", "depot.Payment") as ann:
        counts, conditions = ("count", "exists", "length"), ("filter", "exclude", "order")
        for how in ("records", "joined", "total", "raw", *counts, *conditions):
            assert "depot.Payment, which is left out" in ann.refusal(f"/staff/payments/{how}/")
        assert "777" not in ann.open(f"{ORDERS}1/change/")
        assert "777" not in ann.rejection(f"{ORDERS}1/change/", {"payment_set-0-amount": 1})
        assert "changed successfully" in ann.submit(f"{ORDERS}1/change/", {"total": 11})
        assert amounts(depot, 1) == [777]
        ann.submit("/admin/depot/customer/1/change/", {"name": "Zed"})
    with depot.serve("--pages", "*", "--except", "depot.Customer", "--except", "auth.User") as ann:
        assert "Hats for ann" in (text := ann.open(ORDERS))
        assert "Zed" not in text + ann.open("/admin/")
        search = f"{AUTOCOMPLETE}?app_label=depot&model_name=order&field_name=customer"
        for path in ("/admin/depot/customer/", f"{ORDERS}1/change/", search):
            assert "left out" in ann.refusal(path)
