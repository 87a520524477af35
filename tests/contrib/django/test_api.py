import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import ConnectionFailed
from tests.support.older import needs_ninja

API = ["--django", "shop.settings", "--api"]
EVERY_GENERATOR = pytest.mark.parametrize("generator", ["plain", "spectacular", "yasg", "ninja"])


def names_in(client):
    """Return the tools' names by what they do, since each generator has its own."""
    endings = {"list": "list", "retrieve": "get", "read": "get", "create": "create"}
    listed = [tool.name for tool in client.tools() if "orders" in tool.name]
    return {endings.get(name.rpartition("_")[2], name): name for name in listed}


def items(client, name):
    return [order["item"] for order in json.loads(client.call_tool(name).raise_for_error().text)]


def sql(environment, statement):
    with contextlib.closing(sqlite3.connect(environment["SHOP"])) as database, database:
        return [row[0] for row in database.execute(statement)]


@EVERY_GENERATOR
def test_a_call_passes_through_the_site_as_its_user(on_stdio, environment, generator):
    ann = on_stdio(*API, "--user", "ann", "--allow-writes", GENERATOR=generator)
    names = names_in(ann)
    assert ann.call_tool(names["create"], {"body": {"item": "cap"}}).structured_content["id"] == 6
    assert items(ann, names["list"]) == ["ann's hat", "cap"]
    assert ann.call_tool(names["get"], {"id": 1, "_select": ["item"]}).text == (
        '{"item":"ann\'s hat"}'
    )
    assert ann.call_tool(names["get"], {"id": 2}).text.startswith("404 Not Found")
    assert "required" in ann.call_tool(names["create"], {"body": {}}).text
    crashed = ann.call_tool(names["create"], {"body": {"item": "bomb"}})
    assert crashed.text.startswith("Internal error")
    assert "another operation's" in ann.call_tool(names["get"], {"id": "everything"}).text
    visits = sql(environment, "SELECT said FROM shop_visit")
    assert visits[1] == "ann GET https://shop.example.com/api/orders/ 200"
    assert [visit[-3:] for visit in visits[3::2]] == ["404", "500"]
    sql(environment, "UPDATE auth_user SET is_active = 0")
    assert "no active user" in ann.call_tool(names["list"]).text


@EVERY_GENERATOR
def test_two_users_at_once_see_only_their_own_rows_and_one_may_only_read(on_http, generator):
    flags = ["--allow-writes", "--verify-token", "shop.access:user_of"]
    connect = on_http(*API, *flags, GENERATOR=generator)
    clients = {name: connect(name) for name in ("ann", "bob")}
    names = names_in(clients["ann"])
    with ThreadPoolExecutor(8) as threads:
        order = ["ann", "bob"] * 15
        seen = threads.map(lambda name: items(clients[name], names["list"]), order)
        assert list(seen) == [[f"{name}'s hat"] for name in order]
    new = {"body": {"item": "cap"}}
    reader = connect("ann-reads")
    assert "This key may only read." in reader.call_tool(names["create"], new).text
    assert items(reader, names["list"]) == ["ann's hat"]
    assert not clients["ann"].call_tool(names["create"], new).is_error
    with pytest.raises(ConnectionFailed, match="401"):
        connect("gone").call_tool(names["list"])


@pytest.mark.parametrize(
    "flags",
    [["shop.access:key_of"], ["shop.access:name_of", "--user-from", "shop.access:user_named"]],
)
def test_a_principal_may_be_a_token_or_be_made_a_user(on_http, flags):
    connect = on_http(*API, "--allow-writes", "--verify-token", *flags)
    name, new = names_in(connect("bob"))["create"], {"body": {"item": "cap"}}
    assert connect("bob-reads").call_tool(name, new).text.startswith("403")
    assert not connect("bob").call_tool(name, new).is_error


@pytest.mark.parametrize("verify", ["user_of_another_issuers", "key_of"])
def test_a_token_that_the_site_refuses_is_not_signed_in(on_http, verify):
    flags = ["--allow-writes", "--verify-token", f"shop.access:{verify}"]
    connect = on_http(*API, *flags, PAYROLL="1")
    names, new = names_in(connect("ann")), {"body": {"item": "cap"}}
    assert items(connect("ann-gets"), names["list"]) == ["ann's hat"]
    assert connect("ann-gets").call_tool(names["create"], new).text.startswith("401")
    assert "expired" in connect("ann-old").call_tool(names["list"]).text
    (payroll,) = [tool.name for tool in connect("root").tools() if "payroll" in tool.name]
    assert connect("root").call_tool(payroll).text.startswith("403")
    if verify != "key_of":
        assert not connect("sso-ann").call_tool(names["create"], new).is_error


def test_a_caller_never_acts_with_the_operators_credentials(on_http):
    needs_ninja()
    flags = ["--api-header", "Authorization: Bearer root", "--verify-token", "shop.access:user_of"]
    assert items(on_http(*API, *flags, GENERATOR="ninja")("ann"), "orders_list") == ["ann's hat"]


def test_a_principal_that_is_no_user_is_refused(on_http):
    client = on_http(*API, "--verify-token", "shop.access:name_of")("root")
    assert "no active user" in client.call_tool(names_in(client)["list"]).text


def test_only_get_is_served_unless_writes_are_allowed(on_stdio):
    client = on_stdio(*API, "--user", "root", "--except", "*_retrieve")
    (tool,) = client.tools()
    assert tool.annotations["readOnlyHint"]
    assert json.loads(client.call_tool(tool.name, {"item__in": "root's hat"}).text)
    assert client.call_tool(tool.name, {"item__icontains": "cap"}).text == "[]"


@pytest.mark.parametrize("generator", ["plain", "yasg"])
def test_what_a_generator_cannot_see_can_still_be_sent(on_stdio, generator):
    flags = ["--user", "ann", "--allow-writes", "--only", "*loose*", "--only", "*scans*"]
    client = on_stdio(*API, *flags, GENERATOR=generator, LOOSE="1")
    loose, scans = (tool.name for tool in client.tools())
    said = client.call_tool(loose, {"_query": {"year": 2020}, "body": {"a": 1}}).text
    assert said == '[{"year":"2020"},{"a":1},null]'
    scan = {"name": "a", "page": {"filename": "a.txt", "text": "Hello"}}
    result = client.call_tool(scans, {"body": scan})
    # drf-yasg does not declare the file, so its result has a note.
    assert (result.structured_content["body"] if generator == "yasg" else result.text) == "Hello"


def test_each_version_with_its_own_urls_is_served(on_stdio):
    flags = ["--user", "ann", "--allow-writes", "--only", "*loose*"]
    client = on_stdio(*API, *flags, LOOSE="1", VERSIONS="1")
    assert [json.loads(client.call_tool(t.name).text)[2] for t in client.tools()] == ["v2", "v1"]


def test_a_large_api_is_listed_before_its_document_is_ready(on_stdio, tmp_path):
    client = on_stdio(*API, "--user", "ann", COPIES="45", GATE=str(tmp_path / "open"))
    assert [tool.name for tool in client.tools()] == ["find_tools", "describe_tool", "run_tool"]
    search = client.submit_tool("find_tools", {"query": "what has been ordered"})
    client.ping()
    assert not search.done()
    (tmp_path / "open").touch()
    name = search.result().structured_content["tools"][0]["name"]
    assert "ann's hat" in client.call_tool("run_tool", {"name": name}).text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Give --user NAME"),
        (["--user", "gone"], "no active user named 'gone'"),
        (["--user", "ann", "--http", "0"], "--user is for stdio"),
        (["--http", "0"], "Give --verify-token"),
        (["--user", "ann", "--api-header", "X-Key: ${NOT_SET}"], "variable NOT_SET"),
    ],
)
def test_it_does_not_start_without_knowing_who_calls(refusal, flags, words):
    assert words in refusal(*API, *flags)


@pytest.mark.parametrize("generator", ["spectacular", "yasg", "ninja"])
def test_what_is_left_out_of_a_generated_api_is_no_page_either(on_stdio, generator):
    name = names_in(on_stdio(*API, "--user", "ann", GENERATOR=generator))["get"]
    ann = on_stdio(*API, "--user", "ann", "--pages", "*", "--except", name, GENERATOR=generator)
    for path in ("/api/orders/1/", "/api/orders/1.json", "/api/orders/1/?format=json"):
        assert "left it out" in ann.call_tool("open_page", {"path": path}).text
    assert "left it out" not in ann.call_tool("open_page", {"path": "/api/orders/"}).text
