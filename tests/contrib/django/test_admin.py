from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import ConnectionFailed

ADMIN = ["--django", "shop.settings", "--admin"]


@pytest.fixture
def connect(on_http):
    return on_http(*ADMIN, "--verify-token", "shop.access:user_of")


def search(client, model="shop.order", **arguments):
    return client.call_tool("admin_search", {"model": model, **arguments})


def get(client, pk, model="shop.order"):
    return client.call_tool("admin_get", {"model": model, "pk": pk})


def test_each_user_gets_what_their_own_pages_show(connect):
    ann, bob, root = map(connect, ["ann", "bob", "root"])
    assert ann.call_tool("admin_models").structured_content == {
        "models": [{"model": "shop.order", "name": "orders", "searchable": True}]
    }
    with ThreadPoolExecutor(8) as threads:
        pages = list(threads.map(lambda each: search(each).structured_content, [ann, bob] * 10))
    assert [[row["pk"] for row in page["rows"]] for page in pages] == [[1], [2]] * 10
    assert pages[0]["rows"][0] == {
        "pk": 1,
        "item": "ann's hat",
        "owner": {"pk": 1, "text": "ann"},
        "state": {"value": 1, "text": "Open"},
        "loud": "ANN'S HAT",
    }
    record = {"pk": 1, "item": "ann's hat", "note": "Red", "loud": "ANN'S HAT"}
    assert get(ann, "1").structured_content == record
    assert get(root, 1).structured_content == {
        **record,
        "inlines": {"lines": [{"pk": 1, "text": "Brim"}]},
    }
    assert get(ann, 2).text == get(ann, 99).text == get(ann, "1/history").text
    assert get(ann, 2).is_error
    assert "no model 'auth.user'" in search(ann, "auth.user").text
    assert "no model 'auth.user'" in get(ann, 1, "auth.user").text
    guest = connect("guest")
    refused = [guest.call_tool("admin_models"), search(guest), get(guest, 5)]
    assert all(result.is_error and "'s hat" not in result.text for result in refused)
    with pytest.raises(ConnectionFailed, match="HTTP 401"):
        connect("gone")


def test_searching_paging_and_filtering_by_what_may_be_seen(on_stdio):
    root = on_stdio(*ADMIN, "--user", "root")

    def keys(**arguments):
        found = search(root, **arguments).raise_for_error().structured_content
        return [row["pk"] for row in found["rows"]]

    assert (keys(), keys(page=3), keys(query="bob")) == ([1, 2], [5], [2])
    assert search(root, page=9).is_error
    assert keys(filters={"owner": 2}) == keys(filters={"item__startswith": "b", "note": "Red"})
    assert keys(filters={"owner__id__in": [3, 4]}) == [3, 4]
    assert keys(filters={"owner__is_staff__exact": False}) == [5]
    for name in ("margin", "owner__password__startswith", "owner__username", "item__regex", "o"):
        assert "You cannot filter by" in search(root, filters={name: "7"}).text
    assert search(root, filters={"state": "open"}).is_error
    assert "cannot filter" in search(root, "auth.user", filters={"password__startswith": "p"}).text
    assert "cannot search" in search(root, "shop.key", query="ann").text


def test_password_hashes_never_go_out(on_stdio):
    root = on_stdio(*ADMIN, "--user", "root")
    results = [get(root, 1, "auth.user"), search(root, "auth.user"), search(root, "shop.key")]
    assert results[0].structured_content["username"] == "ann"
    assert "Signs in with [a password hash]" in results[2].text
    assert not any("pbkdf2" in result.text or "hhh" in result.text for result in results)


def test_what_a_page_masks_or_does_not_offer_is_not_shown(on_stdio):
    root = on_stdio(*ADMIN, "--user", "root")
    assert search(root, "shop.key").structured_content["rows"][0]["card"] == "**** 1111"
    users = [get(root, pk, "shop.key").structured_content["user"] for pk in (1, 5)]
    assert users == [{"pk": 1, "text": "ann"}, None]


def test_a_model_can_be_left_out(on_stdio):
    root = on_stdio(*ADMIN, "--user", "root", "--except", "shop.k*")
    assert "shop.key" not in root.call_tool("admin_models").text
    assert search(root, "shop.key").is_error and get(root, 1, "shop.key").is_error
