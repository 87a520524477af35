"""A site with no apps: importing the admin's or the API's modules must not need any."""

from tests.support import run_python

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
