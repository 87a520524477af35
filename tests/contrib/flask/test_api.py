from concurrent.futures import ThreadPoolExecutor

import pytest

API = ["--flask", "flask_shop:app", "--api", "--allow-writes"]
NEW = {"body": {"item": "cap"}}
pytestmark = pytest.mark.parametrize("generator", ["smorest", "flasgger"])


def test_a_call_passes_through_the_app_as_its_user(on_stdio, generator):
    ann = on_stdio(*API, "--user", "ann", GENERATOR=generator)
    assert ann.call_tool("post_orders", NEW).text == "204 No Content"
    assert ann.call_tool("get_orders").text == '["ann\'s hat","cap"]'
    said = {
        n: ann.call_tool("get_orders_number", {"number": n}).text for n in (7, "x", "everything")
    }
    assert said[7].startswith(
        "404 Not Found: " + ("{" if generator == "smorest" else "No such hat")
    )
    assert said["x"].startswith("Internal error")
    assert "ValueError" in ann.call_tool("get_orders").text
    assert "another operation's" in said["everything"]
    assert on_stdio(*API, GENERATOR=generator).call_tool("get_orders").text.startswith("401")


def test_two_users_at_once_see_only_their_own_rows_and_one_may_only_read(on_http, generator):
    connect = on_http(*API, "--verify-token", "flask_shop:verify", GENERATOR=generator)
    clients = [connect("ann"), connect("bob"), connect("ann-reads")]
    with ThreadPoolExecutor(8) as threads:
        seen = threads.map(lambda client: client.call_tool("get_orders").text, clients * 10)
        assert list(seen) == [f'["{name}\'s hat"]' for name in ("ann", "bob", "ann")] * 10
    assert clients[2].call_tool("post_orders", NEW).text.startswith("401")
    assert connect("sso-ann").call_tool("get_orders").text.startswith("401")
    assert not connect("ann").call_tool("post_orders", NEW).is_error
    assert clients[0].call_tool("get_orders").text == '["ann\'s hat","cap"]'


def test_a_token_from_elsewhere_is_signed_in_only_by_a_function_of_the_operators(
    on_http, generator
):
    flags = ["--verify-token", "flask_shop:verify", "--user-from", "flask_shop:as_it_is"]
    bob = on_http(*API, *flags, "--api-header", "Authorization: ann", GENERATOR=generator)(
        "sso-bob"
    )
    assert bob.call_tool("get_orders").text == '["bob\'s hat"]'
