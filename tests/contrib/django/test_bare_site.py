"""A site with no apps: importing the admin's or the API's modules must not need any."""

from tests.support import run_python
from tests.support.older import needs_ninja

SITE = """
import pytest
from django.conf import settings
from mcpgreen import Client, ConfigError, Server
from mcpgreen.contrib import django

settings.configure(ROOT_URLCONF="__main__", SECRET_KEY="x", ALLOWED_HOSTS=["localhost"])
django.setup()
urlpatterns = []
server = Server("bare")
"""


def test_what_needs_an_admin_or_users_says_so():
    program = """
with pytest.raises(ConfigError, match="no Django admin"):
    django.expose_admin(server)
with pytest.raises(ConfigError, match="has no users"):
    django.expose_api(server, user="ann")
with pytest.raises(ConfigError, match="has no users"):
    django.verifier()
"""
    run_python(SITE + program)


def test_its_api_is_served_to_anyone():
    needs_ninja()
    program = """
from django.urls import path
from ninja import NinjaAPI

api = NinjaAPI()
api.get("/hat", operation_id="hat")(lambda request: {"size": 7})
api.get("/cap", operation_id="cap")(lambda request: {"size": 6})
urlpatterns.append(path("api/", api.urls))
django.expose_api(server, exclude=["cap"])
with Client.in_process(server) as client:
    assert [tool.name for tool in client.tools()] == ["hat"]
    assert client.call_tool("hat").structured_content == {"size": 7}
"""
    run_python(SITE + program)


def test_a_records_link_is_the_path_that_django_gives():
    program = """
import random, types, uuid
from django.contrib.admin.utils import quote
from django.urls import include, path, re_path
from mcpgreen.contrib.django.admin.links import RecordLinks, ServedPages, reverse_or_none

routes = {"any": "<path:key>", "slug": "<slug:key>", "int": "<int:key>", "uuid": "<uuid:key>"}
pages = [path(f"{n}/{route}/edit/", print, name=f"a_{n}_change") for n, route in routes.items()]
pages.append(re_path(r"^short/(\\w{1,3})/$", print, name="a_short_change"))
urlpatterns.append(path("admin/", include((pages, "admin"))))
served = ServedPages()
served.allows = lambda path: True
policy = types.SimpleNamespace(hides_field=lambda model, field: False)
rng = random.Random(1)
keys = [uuid.UUID(int=7), *("".join(rng.choices("07aZ-_/ %é", k=n % 6)) for n in range(300))]
for name in (*routes, "short", "unserved"):
    admin = types.SimpleNamespace(
        admin_site=types.SimpleNamespace(name="admin"),
        opts=types.SimpleNamespace(app_label="a", model_name=name),
    )
    links = RecordLinks(served, policy, admin)
    for key in keys:
        record = types.SimpleNamespace(pk=key, _meta=types.SimpleNamespace(pk=None))
        expected = reverse_or_none(f"admin:a_{name}_change", [quote(str(key))])
        assert links.of(record).get("_path") == expected, (name, key)
"""
    run_python(SITE + program)
