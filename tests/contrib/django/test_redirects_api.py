"""The API and the pages of a site whose middleware redirects."""

import pytest

from tests.contrib.django.test_redirects import run_site
from tests.support.older import has

PROGRAM = """
query = [{"name": "q", "in": "query", "schema": {"type": "string"}}]
body = {"content": {"application/json": {"schema": {"properties": {"text": {}}}}}}
operations = {
    "get": {"operationId": "read_notes", "parameters": query},
    "post": {"operationId": "add_note", "requestBody": body},
}
# It has neither the language nor the final slash.
document = {"openapi": "3.0.3", "info": {}, "paths": {"/notes": operations}}
django.expose_api(server, document, user="ann", allow_writes=True)
if HAS_NINJA:
    django.expose_api(server, user="ann")
django.expose_pages(server, ["/*"], user="ann", allow_writes=True)

read_the_admin()
assert not HAS_NINJA or '"ann"' in call("me")
assert '"user":"ann","q":"a b&c"' in call("read_notes", q="a b&c")
call("add_note", body={"text": "once"})
refused = client.call_tool("add_note", {"body": {"text": "private"}})
assert refused.is_error and "wants a sign-in first" in refused.text, refused.text
assert len(abroad.written) == 1 and b"once" in abroad.written[0], abroad.written
assert "Clerks" in call("open_page", path="/admin/auth/group")
path = ("" if "unprefixed" in abroad.CASES else "/en") + "/admin/auth/group/add/"
assert path.removesuffix("add/") in (found := call("find_pages", query="groups")), found
assert "Clerks" in call("submit_form", page=path, values={"name": "Porters"})
assert "Porters" in call("admin_search", model="auth.group")
"""


@pytest.mark.parametrize("cases", ["ssl www", "canonical unprefixed"])
def test_calls_reach_their_views(tmp_path, cases):
    run_site(tmp_path, f"HAS_NINJA = {has('django-ninja')}{PROGRAM}", *cases.split())


def test_a_pattern_that_lacks_the_language_stops_the_start(tmp_path):
    program = """
from mcpgreen import ConfigError
django.expose_pages(Server("german"), ["/de/admin/*"], user="ann")
try:
    django.expose_pages(server, ["/admin/*"], user="ann")
except ConfigError as error:
    assert "/admin/*" in str(error), error
else:
    raise AssertionError("It would serve nothing.")
"""
    run_site(tmp_path, program, "ssl")


NOTES = """
taken = [{"name": "taken", "in": "query", "schema": {"type": "string"}}]
operations = {"get": {"operationId": "read"}, "post": {"operationId": "add", "parameters": taken}}
document = {"openapi": "3.0.3", "info": {}, "paths": {"/en/notes/": operations}}

def connect(**options):
    server = Server("notes")
    django.expose_api(server, document, user="ann", allow_writes=True, **options)
    return Client.in_process(server)
"""


def test_a_write_that_middleware_takes_is_made_once(tmp_path):
    program = """
client = connect()
places = ["/en/notes/", "/en/notes", "/de/notes/", "https://example.com/en/notes/"]
for taken in ["307 /en/notes/", *(f"{status} {to}" for status in (302, 303) for to in places)]:
    abroad.written.clear()
    client.call_tool("add", {"taken": taken})
    assert len(abroad.written) == 1, taken
"""
    run_site(tmp_path, NOTES + program)


def test_only_this_sites_hosts_are_followed(tmp_path):
    program = """
def reached(client, origin):
    abroad.ORIGIN = origin
    abroad.written.clear()
    client.call_tool("add")
    return not client.call_tool("read").is_error, bool(abroad.written)

client = connect()
assert reached(client, "https://www.example.com") == (True, True)
assert reached(client, "https://shop.example.com") == (True, False)
assert reached(client, "https://example.org") == (False, False)
assert reached(client, "https://example.com:8443") == (False, False)
client = connect(headers={"Host": "example.com"})
assert reached(client, "https://example.com") == (True, True)
assert reached(client, "https://www.example.com") == (False, False)
"""
    run_site(tmp_path, NOTES + program, "canonical")
